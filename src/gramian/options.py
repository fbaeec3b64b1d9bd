"""The options that Python, the command and scikit-learn share, and checks of values.

Each group is a frozen dataclass, whose docstring is also the command's help. Its `Keywords` twin
shows the same names to editors and type checkers. Nothing here imports NumPy: --help must be quick.
"""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache, wraps
from numbers import Integral, Real
from typing import Any, Literal, ParamSpec, TypedDict, TypeVar, cast, get_args

from gramian.errors import GramianError, listed, nearest

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Function = TypeVar("Function", bound=Callable[..., object])

Data = object
"""Anything that holds rows: `docs/data.md` lists the files, tables and arrays."""
Names = str | Sequence[str]
"""One name, or several."""
Format = Literal["csv", "parquet", "ipc", "jsonl", "excel", "dta", "sav", "sas7bdat", "xpt"]
WeightKind = Literal["precision", "frequency", "sampling"]
Missing = Literal["drop", "error"]
IntervalKind = Literal["prediction", "confidence"]
Unseen = Literal["error", "nan", "reference"]

FORMATS, WEIGHT_KINDS = get_args(Format), get_args(WeightKind)


@dataclass(frozen=True)
class ReadOptions:
    """How to read files. Whatever is None is worked out from each file.

    Parameters
    ----------
    delimiter
        The character between fields: a space for aligned text, "tab" for a tab.
    decimal
        The decimal mark.
    na
        Further spellings of a missing value, such as -999.
    date_format
        How dates are written, such as %d/%m/%Y.
    header_row
        The line with the column names, counted from 1; 0 if there is none.
    sheet
        The Excel sheet, by name; in Python also by position, counted from 1.
    encoding
        The text encoding, such as cp1252.
    format
        The kind of file.
    comment
        Skip the lines that start with this, such as '#', even if they are full rows.
    """

    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    na: Names | None = None
    date_format: str | None = None
    header_row: int | None = None
    sheet: str | int | None = None
    encoding: str | None = None
    format: Format | None = None
    comment: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        mark = self.delimiter
        if mark is not None and (
            not isinstance(mark, str) or len(mark.encode()) != 1 or mark in '"\r\n'
        ):
            raise GramianError(f"The delimiter must be one ASCII character, not {mark!r}.")
        if self.decimal not in (None, ".", ","):
            raise GramianError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        row = self.header_row
        if row is not None and (not isinstance(row, int) or row < 0):
            raise GramianError(f"The header row is counted from 1, or 0 for none, not {row!r}.")
        for name in ("comment", "date_format", "encoding"):
            if not isinstance(value := getattr(self, name), str | None):
                raise GramianError(f"{name} must be text, not {value!r:.60}.")
        if self.format not in (None, *FORMATS):
            raise GramianError(f"The format must be one of {listed(FORMATS)}, not {self.format!r}.")

    @property
    def sentinels(self) -> tuple[str, ...]:
        """`na` as a tuple of spellings."""
        if self.na is None:
            return ()
        several = isinstance(self.na, list | tuple | set | frozenset)
        return tuple(map(str, self.na)) if several else (str(self.na),)


@dataclass(frozen=True)
class RunOptions:
    """What runs the passes.

    Parameters
    ----------
    threads
        How many threads to use. The result is the same for any number.
    client
        A Dask client, or its scheduler's address. Its workers read the files.
    """

    threads: int | None = None
    client: object = None


@dataclass(frozen=True)
class RowOptions:
    """How rows enter a model.

    Parameters
    ----------
    intercept
        Whether to add an intercept.
    weights
        A column of weights, or an expression such as '1 / variance'; in Python also an array.
    weight_kind
        Precisions (the default, as in R), counts of repeated rows, or survey weights.
    where
        Use only rows that meet a condition, such as 'year >= 2020', or that have 1 in a column of
        0 and 1; in Python also a boolean array.
    missing
        Drop and count rows with a missing value, or stop at the first. Only bare arrays stop by
        default.
    exact
        Use extended precision throughout, also where double precision is certified.
    max_columns
        The most columns that a model may have: 10,000 by default, and 300 for groups and windows.
    """

    intercept: bool = True
    weights: Data = None
    weight_kind: WeightKind | None = None
    where: Data = None
    missing: Missing | None = None
    exact: bool = False
    max_columns: int | None = None


@dataclass(frozen=True)
class LagOptions:
    """Which row comes before which, for `lag`, `lead` and `diff`.

    Parameters
    ----------
    time
        The column of times, in whose periods lags are counted; by default they count rows.
    by
        The column, or columns, of a panel's units, which lags stay within.
    step
        The length of a period, such as 2 or "1 month"; "row" closes up gaps in time.
    """

    time: str | None = None
    by: Names | None = None
    step: str | float | None = None


@dataclass(frozen=True)
class Options(LagOptions, RowOptions, RunOptions, ReadOptions):
    """All the shared options of one call."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weight_kind is not None:
            choice("weight_kind", self.weight_kind, WEIGHT_KINDS)
        if self.missing is not None:
            choice("missing", self.missing, get_args(Missing))
        if self.max_columns is not None:
            whole("max_columns", self.max_columns)
        if self.where is not None and not hasattr(self.where, "__len__"):
            raise GramianError(
                "where must be text, such as 'year >= 2020 & region == \"north\"', or a boolean "
                "array with a value for each row."
            )

    @property
    def reading(self) -> ReadOptions:
        """Without the arrays and the client, so that it can be sent to a worker."""
        return ReadOptions(*(getattr(self, name) for name in ReadOptions.__annotations__))

    @property
    def given(self) -> list[str]:
        return [each.name for each in fields(self) if getattr(self, each.name) is not each.default]


DEFAULTS = Options()


class SourceKeywords(TypedDict, total=False):
    threads: int | None
    client: object
    delimiter: str | None
    decimal: Literal[".", ","] | None
    na: Names | None
    date_format: str | None
    header_row: int | None
    sheet: str | int | None
    encoding: str | None
    format: Format | None
    comment: str | None


class WeightedKeywords(SourceKeywords, total=False):
    weights: Data


class RefitKeywords(WeightedKeywords, total=False):
    """For a fit's own rows, whose arrays must be given again."""

    where: Data


class RobustKeywords(RefitKeywords, total=False):
    cluster: Data
    time: Data
    by: Data


class RowKeywords(RefitKeywords, total=False):
    intercept: bool
    weight_kind: WeightKind | None
    missing: Missing | None
    exact: bool
    max_columns: int | None


class Keywords(RowKeywords, total=False):
    time: str | None
    by: Names | None
    step: str | float | None


_KEYWORDS = {
    kind.__name__: kind
    for kind in (
        SourceKeywords,
        WeightedKeywords,
        RefitKeywords,
        RobustKeywords,
        RowKeywords,
        Keywords,
    )
}
_OTHER_LIBRARIES_NAMES = {
    **dict.fromkeys(("alpha", "lam", "lambda_"), "penalty"),
    **dict.fromkeys(("learning_rate", "lr"), "rate"),
    "sample_weight": "weights",
    "fit_intercept": "intercept",
    "random_state": "seed",
    "cov_type": "se",
    "subset": "where",
    "cv": "folds",
    "n_jobs": "threads",
    "sep": "delimiter",
}


def options_of(keywords: Mapping[str, Any], allowed: type = Keywords) -> Options:
    for name in keywords:
        if name not in allowed.__annotations__:
            own = _OTHER_LIBRARIES_NAMES.get(name)
            hint = f"Gramian calls it {own!r}." if own else nearest(name, allowed.__annotations__)
            if name in ("data", "source", "X", "y"):
                hint = "Give (formula, source) or (X, y) by position, or formula= and data=."
            raise GramianError(f"There is no option {name!r} here. {hint}".rstrip())
    return Options(**keywords) if keywords else DEFAULTS


@cache
def _entries() -> dict[str, str]:
    """Each option's paragraph in the docstrings above."""
    text = "\n".join(inspect.getdoc(kind) or "" for kind in Options.__bases__)
    return {found[1]: found[0] for found in re.finditer(r"^(\w+)(\n {4}.*)+", text, re.MULTILINE)}


def _by_name(function: Function) -> Function:
    """Let an estimator take `formula=` and `data=`, as R's and statsmodels' do."""

    @wraps(function)
    def estimator(*arguments: object, **options: object) -> object:
        if len(arguments) < 2 and ("formula" in options or "data" in options):
            if not arguments and "formula" not in options:
                raise GramianError("data= goes with a formula: give formula= too.")
            arguments = arguments or (options.pop("formula"),)
            arguments += (options.pop("data", None),)
        return function(*arguments, **options)

    return cast(Function, estimator)


def documented(function: Function) -> Function:
    """Spell out `**options: Unpack[...]` in the signature and the docstring, for `help`."""
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    if own[0].name in ("data", "formula") and own[0].kind == own[0].POSITIONAL_ONLY:
        function = _by_name(function)
    kinds = _KEYWORDS[str(rest.annotation).removeprefix("Unpack[")[:-1]].__annotations__
    robust = "cluster" in kinds  # whose time= and by= are its own to describe
    names = [n for n in _entries() if n in kinds and not (robust and n in ("time", "by"))]
    for name in dict.fromkeys((*names, *kinds)):
        default = getattr(DEFAULTS, name, None)
        own.append(
            rest.replace(name=name, kind=rest.KEYWORD_ONLY, default=default, annotation=kinds[name])
        )
    function.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
    if text := inspect.getdoc(function):
        entries = "\n".join(_entries()[name] for name in names)
        function.__doc__ = text.replace("\n\nExamples\n", f"\n{entries}\n\nExamples\n")
    return function


def option(name: str) -> str:
    """An option as a message names it, for users of both the command and Python."""
    return f"--{name.replace('_', '-')} ({name}= in Python)"


def choice(name: str, value: object, allowed: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise GramianError(f"{name} must be one of {listed(map(repr, allowed))}, not {value!r}.")
    return value


def real(name: str, value: object, least: float = 0.0, strictly: bool = False) -> float:
    """A finite number that is at least, or strictly above, `least`."""
    number = float(value) if isinstance(value, Real) else math.nan
    if not least <= number < math.inf or (strictly and number == least):
        bound = f"above {least:g}" if strictly else f"of at least {least:g}"
        raise GramianError(f"{name} must be a finite number {bound}, not {value!r}.")
    return number


def whole(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise GramianError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def column_names(option: str, given: object) -> tuple[str, ...]:
    if given is None:
        return ()
    names = list(given) if isinstance(given, list | tuple | set) else [given]
    if not all(isinstance(name, str) for name in names):
        raise GramianError(
            f"{option} must be a column's name or a list of them, not {given!r:.60}."
        )
    return tuple(dict.fromkeys(map(str, names)))


def checked_tolerance(rank_tol: object) -> float | None:
    return None if rank_tol is None else real("rank_tol", rank_tol)


def refuses_alpha(method: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Elsewhere a small number in the place of `level` is 1 - level, so it must be named."""
    position = list(inspect.signature(method).parameters).index("level")

    @wraps(method)
    def checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Returned:
        given = options.get("alpha", arguments[position] if len(arguments) > position else None)
        if isinstance(given, Real) and (0 < float(given) < 0.5 or "alpha" in options):
            alpha = min(float(given), 1 - float(given))
            raise GramianError(
                f"Gramian takes the coverage, not alpha: write {1 - alpha:g} for the usual "
                f"interval. If you do mean a coverage of {alpha:g}, write level={alpha:g}."
            )
        return method(*arguments, **options)

    return checked
