"""The order of a panel's rows: the row before, the time between, and sums of windows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gramian.formula.layout import Indices
from gramian.io.chunk import Numbers, Times
from gramian.io.times import NANOSECONDS_PER_DAY
from gramian.kernels.rowwise.group_sums import previous_in_unit, sum_windows
from gramian.linalg.matrices import Floats
from gramian.rows.periods import Periods


def grown(array: np.ndarray, length: int, fill: float) -> np.ndarray:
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

    def __call__(self, values: Floats, units: Indices) -> Floats:
        self._last = grown(self._last, int(units.max()) + 1, np.nan)
        before: Floats = previous_in_unit(np.ascontiguousarray(values), units, self._last)
        return before

    @property
    def latest(self) -> Floats:
        """A column for each unit that has had a row."""
        return np.asarray(self._last[~np.isnan(self._last[:, 0])].T)


def _in_two_doubles(values: np.ndarray) -> Floats:
    """One double cannot hold a count of nanoseconds."""
    out = np.empty((2, len(values)))
    if values.dtype.kind == "f":
        out[0], out[1] = np.divmod(values.astype(float), 4096)
    else:
        whole = values.astype(np.int64, copy=False)
        out[0], out[1] = whole >> 12, whole & 4095
    return out


def sortable(column: Numbers | Times) -> np.ndarray:
    """Values that sort as the times do, in any unit of ticks."""
    if isinstance(column, Numbers):
        return column.values
    factor = NANOSECONDS_PER_DAY // column.ticks_per_day
    fits = np.abs(column.ticks).max() < 2**63 // factor
    return column.ticks * (factor if fits else float(factor))


def instants(column: Numbers | Times, periods: Periods | None = None) -> Floats:
    """Times, or their periods, as two rows of doubles that sort as they do."""
    return _in_two_doubles(periods.numbers(column) if periods else sortable(column))


class Clocks:
    """Follows each unit's time."""

    def __init__(self) -> None:
        self._earlier = Earlier(2)

    def advance(self, times: Floats, units: Indices) -> Floats:
        """How far each of these `instants` is past its unit's last; NaN for a unit's first."""
        steps = times - self._earlier(times, units)
        return np.asarray(4096 * steps[0] + steps[1])


class WindowSums:
    """Each unit's last `length` rows."""

    def __init__(self, length: int, columns: int) -> None:
        self._rings, self._sums = np.zeros((0, length, columns)), np.zeros((0, 2, columns))
        self._places = np.zeros(0, np.int64)

    def replace(self, values: Floats, units: Indices) -> None:
        """Replace each row by the sum of the window that it ends."""
        count = int(units.max()) + 1
        self._rings, self._sums = grown(self._rings, count, 0), grown(self._sums, count, 0)
        self._places = grown(self._places, count, 0)
        sum_windows(values, units, self._rings, self._sums, self._places)


class Order(NamedTuple):
    """What says which rows are neighbours. Without a `time`, it is their order."""

    time: str | None = None
    by: str | None = None
    step: str | None = None
