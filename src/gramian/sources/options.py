"""The options that settle what a file leaves ambiguous."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gramian.errors import GramianError, listed

FORMATS = ("csv", "parquet", "ipc", "jsonl", "excel", "dta", "sav", "sas7bdat", "xpt")


@dataclass(frozen=True)
class ReadOptions:
    """How to read files. Whatever is None is worked out from each file."""

    delimiter: str | None = None
    """One character; a space means any run of spaces."""
    decimal: str | None = None
    na: str | Sequence[str] | None = None
    """Further spellings of a missing value."""
    date_format: str | None = None
    header_row: int | None = None
    """The line or spreadsheet row with the column names, counted from 1; 0 if there is none."""
    sheet: str | int | None = None
    """A name, or a position counted from 1."""
    encoding: str | None = None
    format: str | None = None
    comment: str | None = None
    """Lines that start with this are skipped, even if they are full rows."""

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
    def missing(self) -> tuple[str, ...]:
        """`na` as a tuple of spellings."""
        if self.na is None:
            return ()
        several = isinstance(self.na, list | tuple | set | frozenset)
        return tuple(map(str, self.na)) if several else (str(self.na),)


def option(name: str) -> str:
    """An option as a message names it, for users of both the command and Python."""
    return f"--{name.replace('_', '-')} ({name}= in Python)"
