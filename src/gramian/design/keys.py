"""Group keys: each chunk's rows sorted by them, and the groups' numbers."""

from __future__ import annotations

from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramian.design.expressions import decide, missing_rows
from gramian.design.layout import Indices
from gramian.design.screening import Screening, screen
from gramian.design.syntax import Node
from gramian.kernels.records import sort_by_code
from gramian.sources.chunk import Blank, Chunk, Column, Labels, Times

_NANOSECONDS_PER_DAY = 86_400 * 10**9


class Runs(NamedTuple):
    """A chunk's rows in order of group. Those of no group are left out."""

    places: Indices
    order: Indices
    bounds: Indices
    """As `kernels.records.sort_by_code` gives them."""
    keys: list[Any]
    """Each run's key, which compares equal to that of the same group in any chunk."""
    screening: Screening

    @property
    def first_rows(self) -> Indices:
        return self.order[self.bounds[:-1]]


def _coded(values: NDArray[Any]) -> tuple[NDArray[np.int32], int]:
    """Codes that are equal where the values are, and a bound on them."""
    if values.dtype.kind in "iu":
        least = values.min()
        if (count := int(values.max()) - int(least) + 1) <= 8 * len(values):
            codes = np.empty(len(values), np.int32)
            return np.subtract(values, least, codes, dtype=np.int64, casting="unsafe"), count
    import pyarrow as pa

    coded = pa.array(values + 0).dictionary_encode()  # -0.0 + 0 is 0.0
    return coded.indices.to_numpy().astype(np.int32), len(coded.dictionary)


def _codes_of(column: Column, rows: int) -> tuple[NDArray[np.int32], int]:
    if isinstance(column, Blank):
        return np.zeros(rows, np.int32), 1
    return (column.codes, len(column.levels)) if isinstance(column, Labels) else _coded(column[0])


def values_at(column: Column, rows: Indices) -> list[Any]:
    """Some rows' values, none of them missing, as Python's. Times are in nanoseconds."""
    if isinstance(column, Blank):
        return []
    values: list[Any] = column[0][rows].tolist()
    if isinstance(column, Labels):
        return list(map(column.levels.__getitem__, values))
    if isinstance(column, Times):
        return [ticks * (_NANOSECONDS_PER_DAY // column.ticks_per_day) for ticks in values]
    return values


def runs_of(chunk: Chunk, by: tuple[str, ...], where: Node | None, refuse_missing: bool) -> Runs:
    """A row is in no group if a key is missing, or if it does not meet the condition."""
    columns = [chunk.columns[name] for name in by]
    codes, count = _codes_of(columns[0], chunk.rows) if by else (np.zeros(chunk.rows, np.int32), 1)
    for column in columns[1:]:
        more, their_count = _codes_of(column, chunk.rows)
        codes, count = _coded(codes.astype(np.int64) * (their_count + 1) + more)
    screening = Screening(None)
    if any(missing_rows(column) is not None for column in columns):
        screening = screen(chunk, by, where, refuse_missing)
    elif where is not None:
        screening = Screening(decide(where, chunk.columns, chunk.rows)[0])
    if screening.usable is not None:
        codes = np.where(screening.usable, codes, np.int32(-1))
    places, order, bounds = sort_by_code(np.require(codes, np.int32, ["C", "W"]), count)
    values = [values_at(column, order[bounds[:-1]]) for column in columns]
    keys = values[0] if len(by) == 1 else list(zip(*values, strict=True))
    return Runs(places, order, bounds, keys if by else [()] * (len(bounds) - 1), screening)


class GroupNumbers:
    """Numbers the groups as they come."""

    def __init__(self) -> None:
        self.by_key: dict[Any, int] = {}
        self._last: tuple[list[Any], Indices] = [], np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self.by_key)

    def of(self, keys: list[Any]) -> Indices:
        """The numbers of distinct keys."""
        if keys != self._last[0]:  # chunks often hold the same groups
            numbers = np.fromiter(map(self.by_key.get, keys, repeat(-1)), np.int64, len(keys))
            new = numbers < 0
            numbers[new] = fresh = np.arange(len(self), len(self) + np.count_nonzero(new))
            self.by_key.update(zip(compress(keys, new.tolist()), fresh.tolist(), strict=True))
            self._last = keys, numbers
        return self._last[1]
