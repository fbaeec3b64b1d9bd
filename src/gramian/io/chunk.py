"""What every source yields: chunks of typed columns that know where their rows came from."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gramian.io.lazy_polars import pl
from gramian.io.skipped import NOTHING, Skipped

Mask = NDArray[np.bool_]


class Numbers(NamedTuple):
    """Floats, integers or booleans in native byte order, with any stride.

    A missing float is NaN. Other types mark missing rows in `missing`, so that they keep every bit.
    """

    values: np.ndarray
    missing: Mask | None = None


class Times(NamedTuple):
    """Dates, instants (since 1970-01-01 UTC), times of day or durations, as whole ticks."""

    ticks: NDArray[np.int64]
    ticks_per_day: int
    missing: Mask | None = None
    dated: bool = True
    """False for durations and times of day."""
    zone: str | NDArray[np.int64] | None = None
    """The name of a time zone, or for each row the ticks by which its clock is ahead of UTC."""


class Labels(NamedTuple):
    """Categories as positions in `levels`, -1 where missing. Levels are distinct, used or not.

    `declared` says that the order of `levels` is the user's own.
    """

    codes: NDArray[np.int32]
    levels: Sequence[str]
    """A tuple, but for a column that was asked for among `keys`."""
    declared: bool = False


class Blank(NamedTuple):
    """A column with no value in this chunk, and so no type."""

    rows: int
    unusable: str | None = None
    """In a lenient pass, the type of values that no model could take."""


Column = Numbers | Times | Labels | Blank


def missing_rows(column: Column) -> Mask | None:
    if isinstance(column, Blank):
        return np.ones(column.rows, bool)
    if isinstance(column, Labels):
        return column.codes < 0
    if isinstance(column, Numbers) and column.values.dtype.kind == "f":
        missing: Mask = np.isnan(column.values)
        return missing
    return column.missing


def label_of(number: float | Decimal) -> str:
    """The level that a number stands for as a category, whatever type stored it."""
    if isinstance(number, bool):
        return "TRUE" if number else "FALSE"
    if isinstance(number, Decimal) and number.is_finite() and number != int(number):
        return format(number, "f").rstrip("0")
    if isinstance(number, float) and not (abs(number) < 2**64 and number.is_integer()):
        return repr(number)
    return str(int(number)) if abs(number) != math.inf else repr(float(number))


class _Apart(str):
    """A name that equals no column's."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return ~str.__hash__(self)


class StandIn(_Apart):
    """The name under which an array stands beside a table."""

    __slots__ = ()


class Computed(_Apart):
    """An expression's text, under which its values stand beside a table's own columns."""

    __slots__ = ()


@dataclass(frozen=True)
class Request:
    """The columns that a pass needs."""

    columns: tuple[str, ...]
    categories: frozenset[str] = frozenset()
    """Those to be used only as categories: text in them is never a stray word among numbers."""
    verbatim: tuple[str, ...] = ()
    """Columns to copy to an output untouched, in `Chunk.verbatim`."""
    sparse: bool = False
    """Whether the pass can take the rows of a sparse matrix or a device's array as they are."""
    lenient: bool = False
    """Whether a column of an unusable type comes as `Blank`, and not as an error."""
    keys: frozenset[str] = frozenset()
    """Categories whose levels may be very many, and whose order does not matter."""


@dataclass(slots=True)
class Chunk:
    """Consecutive rows of one file or table."""

    columns: Mapping[str, Column]
    rows: int
    origin: str
    """The file's path, or words such as "the table"."""
    place: Callable[[int], str]
    """Words that locate a row of this chunk for the user, such as "sales.csv, line 1042"."""
    verbatim: pl.DataFrame | None = None
    share: float | None = None
    """How much of the whole source this chunk is, where that is known."""
    first: int = -1
    """The position of its first row in the whole source, in a pass that numbers the rows."""
    skipped: Skipped = NOTHING


Partition = Callable[[], Chunk]
"""Reads one chunk. The costly work happens in the call, which any thread may make."""


def same(chunk: Chunk) -> Chunk:
    """With `partial`, the partition of a chunk that has been read."""
    return chunk


class Source(Protocol):
    """Rows in a fixed order, cut into partitions that do not depend on the thread count."""

    @property
    def names(self) -> tuple[str, ...]:
        """The columns, in order; those that the opener asked for are spelled as it spelled them."""

    @property
    def repeatable(self) -> bool:
        """Whether `partitions` may be called again."""

    @property
    def paths(self) -> tuple[str, ...]:
        """The files that are read, if any."""

    def partitions(self, request: Request) -> Iterator[Partition]: ...
