"""AR(1) noise, whose likelihood needs only the products of each row with the one before, by gap.

A row a whose unit had the row b some periods before adds the square of (a - φ b) / √(1 - φ²), with
φ = ρ^gap. That is summed as (a - b) + (1 - φ) b, which keeps its digits as φ nears 1.

Most rows have a gap of 1. For those only (a - b)² is summed: a² - b² cancels but at the ends of
each run, and as the columns are orthonormal, Σ b² is I less the squares of the runs' last rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.formula.layout import Indices
from gramian.gram.projection.whitening import RowsSeen, Whitening
from gramian.inference.panel import Stretch
from gramian.io.chunk import Numbers
from gramian.linalg.cross_products import CrossProducts, cross_products
from gramian.linalg.lapack import one_thread
from gramian.linalg.matrices import Floats
from gramian.rows.key_index import KeyIndex
from gramian.rows.order import Earlier, grown
from gramian.threads import memory_limit

_SLAB_VALUES = 2**20
_NEAREST_ONE = 1e-9
"""How near to 1 the correlation over the shortest gap may come."""


class GapSums:
    """The state of the pass. The products are of (a - b, b), with the residual last in each."""

    def __init__(self, whitening: Whitening, stretches: Iterable[Stretch]) -> None:
        self.count = count = whitening.rank + 1
        self._unit, self._earlier = whitening.expected.sse**-0.5, Earlier(count)
        self.seen, self._firsts = RowsSeen(), CrossProducts(count, False)
        self._adjacent, self._neighbours = CrossProducts(count, False), 0
        self._gaps, self._rows = KeyIndex(), np.zeros(0)
        self._products = np.zeros((0, 2 * count, 2 * count))
        for stretch in stretches:
            self._add(stretch)
        whitening.require(self.seen)

    def _add(self, stretch: Stretch) -> None:
        slab, units, gaps = stretch
        self.seen, count = self.seen.with_rows(slab.values[0], slab.weights), self.count
        slab.values[0] *= self._unit
        values = slab.values if slab.weights is None else slab.values * np.sqrt(slab.weights)
        earlier, steps = self._earlier(values, units), self._adjacent.room(len(units))
        np.subtract(values, earlier, out=steps[:, : len(units)])
        if len(apart := np.flatnonzero((first := np.isnan(earlier[0])) | (gaps > 1))):
            starts, later = apart[first[apart]], apart[~first[apart]]
            if len(starts):
                self._firsts.add(values[:, starts])
            for part in np.array_split(later, 1 + 4 * len(later) * count**2 // _SLAB_VALUES):
                self._add_after_gaps(np.vstack([steps[:, part], earlier[:, part]]), gaps[part])
            steps[:, apart] = 0.0
        self._adjacent.add_placed(len(units))
        self._neighbours += len(units) - len(apart)

    def _add_after_gaps(self, both: Floats, gaps: Indices) -> None:
        if not len(gaps):
            return
        order = np.argsort(gaps, kind="stable")
        lengths, starts, rows = np.unique(gaps[order], return_index=True, return_counts=True)
        numbers, both = self._gaps.numbers(Numbers(lengths), True), both[:, order]
        if 40 * len(self._gaps) * len(both) ** 2 > memory_limit():
            raise GramianError(
                f"The times have over {len(self._gaps):,} different gaps, whose sums would not fit "
                "in memory. Give a longer step= (--step)."
            )
        self._products = grown(self._products, len(self._gaps), 0)
        self._rows = grown(self._rows, len(self._gaps), 0)
        self._products[numbers] += np.add.reduceat(both[:, None] * both, starts, axis=2).T
        self._rows[numbers] += rows

    def closed(self) -> Autoregression:
        count, order = len(self._gaps), np.roll(np.arange(self.count), -1)
        gaps, rows = np.append(1, self._gaps.keys), np.append(self._neighbours, self._rows[:count])
        if not rows.any():
            raise GramianError(
                "No row has an earlier one of its own unit, so nothing shows the correlation. Does "
                "by= name the units, whose rows form a series each?"
            )
        parts = self._products[:count].reshape(count, 2, self.count, 2, self.count)
        later = [parts[:, 0, :, 0], parts[:, 0, :, 1] + parts[:, 1, :, 0], parts[:, 1, :, 1]]
        firsts, squares = self._firsts.total[0], self._adjacent.total[0]
        starts = firsts + np.sum(later, axis=(0, 1))
        ends = cross_products(self._earlier.latest)[0] + later[2].sum(axis=0)
        adjacent = np.array([squares, ends - starts - squares, np.eye(self.count) - ends])
        by_power = np.concatenate([adjacent[:, None], later], axis=1)[:, rows > 0]
        firsts, by_power = (each[..., order][..., order, :] for each in (firsts, by_power))
        return Autoregression(firsts, by_power, gaps[rows > 0], rows[rows > 0], self.seen.rows)


class Autoregression(NamedTuple):
    """Its parameter is z = atanh(ρ)."""

    firsts: Floats
    by_power: Floats
    """For each gap, the products that go with 1, with 1 - φ and with its square."""
    gaps: Indices
    rows: Floats
    total: int

    def at(self, z: Floats) -> tuple[Floats, Floats]:
        """C' V⁻¹ C and log |V|, for each z."""
        logs = np.outer(-np.log1p(2 / np.expm1(np.maximum(2 * abs(z), 1e-300))), self.gaps)
        rest, left = -np.expm1(logs), -np.expm1(2 * logs)
        rest = np.where((z[:, None] < 0) & (self.gaps % 2 == 1), 2 - rest, rest)
        weights = np.array([1 / left, rest / left, rest * rest / left])
        products = self.firsts + np.einsum("pzg,pgij->zij", weights, self.by_power)
        return products, (self.rows * np.log(left)).sum(axis=1)

    def deviances(self, z: Floats, restricted: bool) -> Floats:
        """Infinite where rounding leaves the products indefinite."""
        if len(z) == 1 or len(z) * (self.firsts.size + len(self.gaps)) <= _SLAB_VALUES:
            products, log_volumes = self.at(z)
            with suppress(np.linalg.LinAlgError):
                logs = 2 * np.log(np.linalg.cholesky(products).diagonal(axis1=1, axis2=2))
                rows = self.total - restricted * (len(self.firsts) - 1)
                return np.asarray(
                    log_volumes + rows * logs[:, -1] + restricted * logs[:, :-1].sum(axis=1)
                )
        if len(z) == 1:
            return np.array([math.inf])
        return np.concatenate([self.deviances(half, restricted) for half in np.array_split(z, 2)])

    def maximum(self, restricted: bool) -> tuple[float, float]:
        """z and its standard error, which is NaN if the likelihood rises all the way to ρ = ±1."""
        from scipy import optimize

        def deviance(z: float) -> float:
            return float(self.deviances(np.array([z]), restricted)[0])

        reach = math.log(2 * int(self.gaps.min()) / _NEAREST_ONE) / 2
        # If every gap is even, the sign of ρ makes no difference.
        grid = np.linspace(-reach if (self.gaps % 2).any() else 0.0, reach, 61)
        with one_thread():
            values = self.deviances(grid, restricted)
            best, noise = int(values.argmin()), 1e-7 + 1e-14 * self.total
            for end in (len(grid) - 1, 0):
                if values[end] < values[best] + noise and grid[end]:
                    return float(grid[end]), math.nan
            bounds = grid[max(best - 1, 0)], grid[best + 1]
            z = optimize.minimize_scalar(deviance, bounds=bounds, options={"xatol": 1e-10}).x
            behind, here, ahead = self.deviances(z + np.array([-1e-3, 0.0, 1e-3]), restricted)
        curvature = (ahead - 2 * here + behind) / 1e-6
        return float(z), math.sqrt(2 / curvature) if curvature > 0 else math.inf
