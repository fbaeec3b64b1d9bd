"""The groups of options that several commands share."""

import json
import sys
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from gramian.errors import GramianError

Files = Annotated[str, Parameter(name="FILE", allow_leading_hyphen=False)]


def given(*groups: Any) -> dict[str, Any]:
    """The options that were set, under the names that the Python functions take."""
    merged = {name: value for group in groups for name, value in asdict(group).items()}
    return {name: value for name, value in merged.items() if value is not None}


def source_of(files: tuple[str, ...]) -> list[str]:
    if not files and sys.stdin.isatty():
        raise GramianError("Name a file to read, or - for standard input.")
    return list(files) or ["-"]


@Parameter(name="*", group="Reading files (each is worked out if not given)")
@dataclass(frozen=True)
class Reading:
    delimiter: str | None = None
    """The character between fields: a space for aligned text, "tab" for a tab."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    na: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    """A further spelling of a missing value, such as -999. May be repeated."""
    date_format: str | None = None
    """How dates are written, such as %d/%m/%Y."""
    header_row: int | None = None
    """The line with the column names, counted from 1; 0 if there is none."""
    sheet: str | None = None
    """The Excel sheet, by name."""
    encoding: str | None = None
    """The text encoding, such as cp1252."""
    format: (
        Literal["csv", "parquet", "ipc", "jsonl", "excel", "dta", "sav", "sas7bdat", "xpt"] | None
    ) = None
    """The kind of file."""
    comment: str | None = None
    """Skip the lines that start with this, such as '#', even if they are full rows."""
    threads: int | None = None
    """How many threads to use. The result is the same for any number."""
    client: Annotated[str | None, Parameter(name="--scheduler")] = None
    """A Dask scheduler's address, such as tcp://127.0.0.1:8786. Its workers read the files."""


@Parameter(name="*", group="Rows")
@dataclass(frozen=True)
class Selection:
    weights: str | None = None
    """A column of weights."""
    weight_kind: Literal["precision", "frequency", "sampling"] | None = None
    """Precisions (the default, as in R), counts of repeated rows, or survey weights."""
    where: str | None = None
    """Use only rows that meet a condition, such as 'year >= 2020'."""
    missing: Literal["drop", "error"] | None = None
    """Drop and count rows with a missing value (the default), or stop at the first."""
    exact: bool = False
    """Use extended precision throughout, also where double precision is certified."""
    max_columns: int | None = None
    """The most columns that a model may have; 10,000 by default."""


@Parameter(name="*", group="Output")
@dataclass(frozen=True)
class Output:
    json: bool = False
    """Print one JSON object instead of the table."""
    save: str | None = None
    """Also write the model to this file."""

    def check(self, inputs: list[str]) -> None:
        """Refuse, before the work is done, to write over an input."""
        from gramian.sources.paths import expand
        from gramian.sources.writing import refuse_overwriting

        if self.save is not None:
            paths = [entry.path for entry in expand(inputs) if not (entry.unread or entry.optional)]
            refuse_overwriting(self.save, paths)

    def deliver(self, result: Any) -> None:
        if self.save is not None:
            result.save(self.save)
        print(json.dumps(result.to_dict(), allow_nan=False) if self.json else result)


READING, SELECTION, OUTPUT = Reading(), Selection(), Output()
