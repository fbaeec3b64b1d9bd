"""Rows in groups: the labels of clusters, and the units and order of a panel."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian.design.expressions import as_labels, missing_rows
from gramian.design.keys import GroupNumbers
from gramian.errors import GramianError
from gramian.gram.algebra import Floats
from gramian.inference.whitening import Slab
from gramian.kernels.grouping import previous_in_unit
from gramian.sources.chunk import Blank, Chunk, Column, Labels, Mask, Numbers, Times

Codes = NDArray[np.int64]
Names = NDArray[Any]
"""Groups' labels: whole numbers, which are much the quicker, or else strings."""


def _require_present(chunk: Chunk, name: str, missing: Mask | None, slab: Slab) -> None:
    if missing is not None and (missing := missing[slab.rows]).any():
        raise GramianError(
            f"{name} is missing at {slab.place(chunk, int(missing.argmax()))}, a row that the fit "
            "uses. Give the row a value there, or leave it out of the data."
        )


def coded_names(names: Names) -> tuple[Codes, Names]:
    """A code for each name, and the distinct names in the order of their codes."""
    if names.dtype != object and int(names.max()) - int(least := names.min()) < 8 * len(names):
        seen = np.zeros(names.max() - least + 1, bool)
        seen[offsets := names - least] = True
        return (np.cumsum(seen) - 1)[offsets], np.flatnonzero(seen) + least
    import pyarrow as pa

    found = pa.array(names).dictionary_encode()
    return found.indices.to_numpy().astype(np.int64), found.dictionary.to_numpy(False)


def _spelled(names: Names) -> list[str]:
    return list(map(str, names.tolist()))


def joined_names(parts: list[Names]) -> Names:
    """One file may hold as text what another holds as numbers."""
    if len({part.dtype for part in parts}) > 1:
        parts = [np.array(_spelled(part), object) for part in parts]
    return np.concatenate(parts)


def _whole_numbers(column: Column, missing: Mask | None) -> Names | None:
    if not isinstance(column, Numbers) or column.values.dtype == bool:
        return None
    values = column.values if missing is None else np.where(missing, 0, column.values)
    if values.dtype.kind != "i":
        most = 2**24 if values.dtype == np.float32 else 2**62  # beyond, `as_labels` rounds
        if not ((np.abs(values) < most) & (values == np.trunc(values))).all():
            return None
    return values.astype(np.int64, copy=False)


class Grouping:
    """One chunk's labels in one column. A row that lacks one has any code."""

    def __init__(self, chunk: Chunk, name: str) -> None:
        column = chunk.columns[name]
        if isinstance(column, Blank):
            column = Labels(np.full(chunk.rows, -1, np.int32), ())
        self._chunk, self._name, self._missing = chunk, name, missing_rows(column)
        if (numbers := _whole_numbers(column, self._missing)) is not None:
            self.codes, self.names = coded_names(numbers)
        else:
            codes, levels, _ = as_labels(column)
            self.codes, used = coded_names(np.maximum(codes, 0, dtype=np.int64))
            self.names = np.array(list(map((levels or ("",)).__getitem__, used.tolist())), object)

    def require_present(self, slab: Slab) -> None:
        _require_present(self._chunk, self._name, self._missing, slab)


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
        self._numbers = GroupNumbers()
        self._earlier = Earlier(2)

    def enter(self, chunk: Chunk) -> None:
        self._chunk, self._grouping = chunk, None
        if self._by is not None and chunk.rows:
            self._grouping = Grouping(chunk, self._by)
            self._units = self._numbers.of(_spelled(self._grouping.names))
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
