"""What a plot needs of any number of rows, in bounded memory. Each piece adds with `+`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramian.linalg.matrices import Floats

ALL_POINTS = 5000
"""Up to this many rows are drawn one by one."""
EXTREMES = 200
_CELLS = 160
_BINS, _BINS_PER_UNIT = 8192, 256


def largest(values: Floats, count: int) -> Any:
    """The positions of the largest values, in no order."""
    if len(values) <= count:
        return np.arange(len(values))
    if len(values) < 64 * count:
        return np.argpartition(values, -count)[-count:]
    # A sample's `count` largest bound the whole's from below, which spares ordering the rest.
    near = np.flatnonzero(values >= np.partition(values[::16], -count)[-count])
    return near[np.argpartition(values[near], -count)[-count:]]


def _exponent(low: float, high: float) -> int:
    width = max((high / 2 - low / 2) / (_CELLS / 2), max(abs(low), abs(high)) * 2.0**-45, 1e-300)
    return math.frexp(width)[1]


@dataclass(frozen=True)
class Grid:
    """Counts in cells whose sides are powers of two, so that a finer grid falls into a coarser."""

    exponents: tuple[int, ...]
    corner: tuple[int, ...]
    counts: Floats

    @classmethod
    def of(cls, points: Any, counts: Floats | None = None, least: Any = (-2000, -2000)) -> Grid:
        exponents, corner, cells = [], [], []
        for values, finest in zip(points, least, strict=True):
            exponents.append(max(_exponent(values.min(), values.max()), finest))
            own = np.floor(values * math.ldexp(1.0, -exponents[-1])).astype(np.int64)
            corner.append(int(own.min()))
            cells.append(own - corner[-1])
        shape = (int(cells[0].max()) + 1, int(cells[1].max()) + 1)
        totals = np.bincount(cells[0] * shape[1] + cells[1], counts, shape[0] * shape[1])
        return cls(tuple(exponents), tuple(corner), totals.reshape(shape).astype(float))

    def edges(self, axis: int) -> Floats:
        cells: Floats = self.corner[axis] + np.arange(self.counts.shape[axis] + 1.0)
        return cells * math.ldexp(1.0, self.exponents[axis])

    def occupied(self) -> Floats:
        """Rows of the cells' centres across, their centres up, and their counts."""
        cells = np.nonzero(self.counts)
        centres = [np.ldexp(self.corner[i] + cells[i] + 0.5, self.exponents[i]) for i in range(2)]
        return np.stack([*centres, self.counts[cells]])

    def __add__(self, other: Grid) -> Grid:
        both = np.hstack([self.occupied(), other.occupied()])
        return Grid.of(both[:2], both[2], tuple(map(max, self.exponents, other.exponents)))


@dataclass(frozen=True)
class Cloud:
    """A scatter plot: all its points, or a grid of them with the extreme ones."""

    rows: int
    points: Floats
    """Rows of x, y and how much each point matters."""
    grid: Grid | None

    @classmethod
    def of(cls, x: Floats, y: Floats, importance: Floats) -> Cloud:
        if not (finite := np.isfinite(x + y + importance)).all():
            x, y, importance = x[finite], y[finite], importance[finite]
        grid = Grid.of((x, y)) if len(x) else None
        return cls(len(x), _extremes((x, y, importance), len(x)), grid)

    @property
    def binned(self) -> bool:
        return self.rows > ALL_POINTS

    def __add__(self, other: Cloud) -> Cloud:
        if self.grid is None or other.grid is None:
            return self if self.rows else other
        rows, points = self.rows + other.rows, np.hstack([self.points, other.points])
        return Cloud(rows, _extremes(points, rows), self.grid + other.grid)

    def weighted(self) -> Floats:
        """Rows of x, y and the number of rows there."""
        if self.binned and self.grid is not None:
            return self.grid.occupied()
        return np.vstack([self.points[:2], np.ones(self.rows)])


NO_CLOUD = Cloud(0, np.zeros((3, 0)), None)


def _extremes(points: Any, rows: int) -> Floats:
    if rows <= ALL_POINTS or not len(points[0]):
        return np.stack(points)
    ends = [end for values in points[:2] for end in (values.argmin(), values.argmax())]
    kept = np.union1d(ends, largest(points[2], EXTREMES))
    return np.stack([values[kept] for values in points])


@dataclass(frozen=True)
class Quantiles:
    """Standardized values in order: all of them, or both tails and a histogram of asinh(value)."""

    tails: Floats
    counts: Any

    @classmethod
    def of(cls, values: Floats) -> Quantiles:
        values = values[np.isfinite(values)]
        bins = (np.arcsinh(values) * _BINS_PER_UNIT + _BINS // 2).astype(np.int64)
        counts = np.bincount(np.clip(bins, 0, _BINS - 1), minlength=_BINS)
        return cls(_tails(values, len(values)), counts)

    def __add__(self, other: Quantiles) -> Quantiles:
        counts = self.counts + other.counts
        return Quantiles(_tails(np.append(self.tails, other.tails), counts.sum()), counts)

    def ranked(self) -> tuple[Floats, Floats]:
        """Plotting positions between 0 and 1, as R's `ppoints`, and the values there."""
        rows, ranks, values = (
            int(self.counts.sum()),
            np.arange(1.0, len(self.tails) + 1),
            self.tails,
        )
        if rows > ALL_POINTS:
            below = np.cumsum(self.counts)
            inner = np.flatnonzero(
                (below > EXTREMES) & (below < rows - EXTREMES) & (self.counts > 0)
            )
            edges = np.sinh((inner + 1 - _BINS // 2) / _BINS_PER_UNIT)
            ranks = np.r_[
                ranks[:EXTREMES], below[inner] + 0.5, ranks[EXTREMES:] + rows - len(ranks)
            ]
            values = np.r_[values[:EXTREMES], edges, values[EXTREMES:]]
        shift = 3 / 8 if rows <= 10 else 1 / 2
        return (ranks - shift) / (rows + 1 - 2 * shift), values


def _tails(values: Floats, rows: int) -> Floats:
    if rows > ALL_POINTS and len(values) > 2 * EXTREMES:
        values = values[np.append(largest(-values, EXTREMES), largest(values, EXTREMES))]
    return np.sort(values)
