"""The arguments and options that several commands share."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from gramian.errors import GramianError
from gramian.options import LagOptions, Missing, ReadOptions, RowOptions, RunOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gramian.present.printable import Sections

FormulaText = Annotated[str, Parameter(help="The model in R's notation, in quotes.")]
Files = Annotated[
    str,
    Parameter(
        name="FILE",
        allow_leading_hyphen=False,
        help="Text, Excel, Parquet, Arrow, JSON Lines, Stata, SPSS or SAS files, globs or "
        "folders; - is standard input.",
    ),
]
RankTolerance = Annotated[
    float | None,
    Parameter(help="Leave out a column if earlier ones explain all but this share of its spread."),
]
OutFile = Annotated[
    str, Parameter(help="A CSV or Parquet file to write; CSV on standard output by default.")
]
Kept = Annotated[
    list[str] | None,
    Parameter(help="A column to copy to the output, such as an ID. May be repeated."),
]
Step = Annotated[
    str | None,
    Parameter(help='The length of a period, such as 2 or "1 month"; "row" closes up gaps in time.'),
]
Style = Literal["text", "markdown", "latex", "html"]


def given(*groups: object) -> dict[str, Any]:
    """The options that were set, under the names that the Python functions take."""
    return {name: v for group in groups for name, v in vars(group).items() if v is not None}


def source_of(files: tuple[str, ...]) -> list[str]:
    if not files and sys.stdin.isatty():
        raise GramianError("Name a file to read, or - for standard input.")
    return list(files) or ["-"]


def count_or_text(text: str | None) -> Any:
    return int(text) if text and text.removeprefix("-").isdecimal() else text


def require_apart_from(path: str | None, inputs: list[str]) -> None:
    """Refuse, before the work is done, to write over an input."""
    from gramian.io.files.paths import expand
    from gramian.io.output import refuse_overwriting

    if path is not None:
        refuse_overwriting(path, [e.path for e in expand(inputs) if not (e.unread or e.optional)])


def styled(result: "Sections", style: Style, fold: bool) -> str:
    return str(getattr(result, f"to_{style}")(fold)).rstrip()


def assignments(option: str, texts: list[str] | None) -> dict[str, str]:
    """Texts such as age=40. The name may hold = within brackets, as ns(x, df=3) does."""
    found = {}
    for text in texts or ():
        signs = [at for at, sign in enumerate(text) if sign == "="]
        if not signs:
            raise GramianError(f"{option} takes a name, = and a value, not {text!r}.")
        at = next((n for n in signs if text.count("(", 0, n) == text.count(")", 0, n)), signs[-1])
        found[text[:at].strip()] = text[at + 1 :].strip()
    return found


def check_picture(path: str | None) -> None:
    if path and Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise GramianError(f"The plot's name must end in .png, .svg or .pdf: {path}.")


def write_picture(figure: "Figure", path: str) -> None:
    from gramian.io.output import atomic_path

    with atomic_path(path) as temporary:
        figure.savefig(temporary, dpi=150)


@Parameter(name="*", group="Reading files (each is worked out if not given)")
@dataclass(frozen=True)
class Reading(RunOptions, ReadOptions):
    na: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    """Another spelling of a missing value, such as -999. May be repeated."""
    sheet: str | None = None
    """The Excel sheet, by name."""
    client: Annotated[str | None, Parameter(name="--scheduler")] = None
    """A Dask scheduler's address, such as tcp://127.0.0.1:8786. Its workers read the files."""

    def __post_init__(self) -> None:
        """The values are checked where they are used, as errors of input and not of usage."""


@Parameter(name="*", group="Rows")
@dataclass(frozen=True)
class Selection(RowOptions):
    intercept: bool = field(default=True, init=False)
    weights: str | None = None
    """A column of weights, or an expression such as '1 / variance'."""
    where: str | None = None
    """Use only rows that meet a condition, such as 'year >= 2020', or have 1 in a 0/1 column."""
    missing: Missing | None = None
    """Drop and count rows with a missing value (the default), or stop at the first."""


@Parameter(name="*", group="Order in time")
@dataclass(frozen=True)
class Lagging(LagOptions):
    by: list[str] | None = None
    """A column of a panel's units, which lags stay within."""
    step: Step = None


@Parameter(name="*", group="Output")
@dataclass(frozen=True)
class Output:
    json: bool = False
    """Print one JSON object instead of the table."""
    all_levels: bool = False
    """Print every coefficient; by default a term of over 20 takes one line."""
    save: str | None = None
    """Also write the model to this file."""
    save_sums: bool = False
    """Save the sums, which merge and intervals need, even where they spell out a single row."""

    def check(self, inputs: list[str]) -> None:
        if self.save_sums and self.save is None:
            raise GramianError("--save-sums says what --save writes, so give that too.")
        require_apart_from(self.save, inputs)

    def write(self, result: Any) -> None:
        if self.save is not None:
            result.save(self.save, sums=self.save_sums or None)

    def deliver(self, result: "Sections", style: Style = "text") -> None:
        self.write(result)
        if self.json:
            print(json.dumps(result.to_dict(), allow_nan=False))
        else:
            print(styled(result, style, not self.all_levels))


READING, SELECTION, LAGGING, OUTPUT = Reading(), Selection(), Lagging(), Output()


@Parameter(name="*")
@dataclass(frozen=True)
class Common:
    """What every command that fits a model takes."""

    selection: Selection = SELECTION
    lagging: Lagging = LAGGING
    output: Output = OUTPUT
    reading: Reading = READING

    def run(
        self,
        estimator: Callable[..., "Sections"],
        formula: str,
        files: tuple[str, ...],
        /,
        **own: object,
    ) -> None:
        self.output.check(source := source_of(files))
        self.output.deliver(
            estimator(formula, source, **own, **given(self.selection, self.lagging, self.reading))
        )


COMMON = Common()
