"""Rows in groups: the labels of clusters, and the units and order of a panel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian.design.expressions import as_labels, missing_rows
from gramian.errors import GramianError
from gramian.gram.algebra import Floats
from gramian.inference.whitening import Slab
from gramian.kernels.grouping import previous_in_unit
from gramian.sources.chunk import Blank, Chunk, Labels, Mask, Numbers, Times

Codes = NDArray[np.int64]


def _require_present(chunk: Chunk, name: str, missing: Mask | None, slab: Slab) -> None:
    if missing is not None and (missing := missing[slab.rows]).any():
        raise GramianError(
            f"{name} is missing at {slab.place(chunk, int(missing.argmax()))}, a row that the fit "
            "uses. Give the row a value there, or leave it out of the data."
        )


class Grouping:
    """One chunk's labels in one column."""

    def __init__(self, chunk: Chunk, name: str) -> None:
        column = chunk.columns[name]
        blank = Labels(np.full(chunk.rows, -1, np.int32), ())
        labels = blank if isinstance(column, Blank) else as_labels(column)
        self._chunk, self._name, self.levels = chunk, name, labels.levels
        self._missing = missing if (missing := labels.codes < 0).any() else None
        self.codes: Codes = labels.codes.astype(np.int64)
        if len(self.levels) > chunk.rows:
            used, self.codes = np.unique(np.maximum(self.codes, 0), return_inverse=True)
            self.levels = tuple(self.levels[code] for code in used.tolist())

    def require_present(self, slab: Slab) -> None:
        _require_present(self._chunk, self._name, self._missing, slab)


def numbered(numbers: dict[str, int], levels: Sequence[str]) -> Codes:
    """Each level's number, where new levels take the next free ones."""
    return np.array([numbers.setdefault(level, len(numbers)) for level in levels], np.int64)


def grown(array: NDArray[Any], length: int, fill: float) -> NDArray[Any]:
    """With at least `length` entries, and room to spare if it had to grow."""
    if len(array) >= length:
        return array
    larger = np.full((max(length, len(array) * 3 // 2), *array.shape[1:]), fill, array.dtype)
    larger[: len(array)] = array
    return larger


class Earlier:
    """Remembers each unit's latest row. Before a unit's first row stands NaN."""

    def __init__(self, count: int) -> None:
        self._last = np.empty((0, count))

    def __call__(self, values: Floats, units: Codes) -> Floats:
        self._last = grown(self._last, int(units.max()) + 1, np.nan)
        before: Floats = previous_in_unit(np.ascontiguousarray(values), units, self._last)
        return before


def _instants(column: Numbers | Times, rows: Any) -> Floats:
    """Times as two doubles that sort as they do, since one cannot hold nanoseconds."""
    values = column[0][rows]
    if isinstance(column, Times):
        days, rest = np.divmod(values, column.ticks_per_day)
        return np.stack([days, rest / column.ticks_per_day])
    if values.dtype.kind not in "iu":
        whole, rest = np.divmod(values.astype(float), 4096.0)
    else:
        whole, rest = np.divmod(values.astype(f"{values.dtype.kind}8"), 4096)
    return np.stack([whole, rest]).astype(float)


class Panel:
    """Follows rows in their order: which unit each is in, and that its time moves on."""

    def __init__(self, time: str | None, by: str | None) -> None:
        self._time, self._by = time, by
        self._numbers: dict[str, int] = {}
        self._earlier = Earlier(2)

    def enter(self, chunk: Chunk) -> None:
        self._chunk, self._grouping = chunk, None
        if self._by is not None and chunk.rows:
            self._grouping = Grouping(chunk, self._by)
            self._units = numbered(self._numbers, self._grouping.levels)
        if self._time is not None:
            self._untimed = missing_rows(chunk.columns[self._time])

    def units(self, slab: Slab) -> Codes:
        units = np.zeros(slab.values.shape[1], np.int64)
        if self._grouping is not None:
            self._grouping.require_present(slab)
            units = self._units[self._grouping.codes[slab.rows]]
        if self._time is not None:
            self._require_order(self._time, slab, units)
        return units

    def _require_order(self, name: str, slab: Slab, units: Codes) -> None:
        chunk, column = self._chunk, self._chunk.columns[name]
        _require_present(chunk, name, self._untimed, slab)
        if not isinstance(column, Numbers | Times):
            raise GramianError(f"The time ({name}) in {chunk.origin} must be numbers or dates.")
        now = _instants(column, slab.rows)
        before = self._earlier(now, units)
        stalls = (now[0] < before[0]) | ((now[0] == before[0]) & (now[1] <= before[1]))
        if stalls.any():
            advice = "If the rows are a panel, name its units with by= (--by)."
            raise GramianError(
                f"The rows are not in order of time: {name} at "
                f"{slab.place(chunk, int(stalls.argmax()))} is not later than in the row before"
                f"{f' with the same {self._by}' if self._by else ''}. Sort the rows by {name}. "
                f"{'' if self._by else advice}".rstrip()
            )
