"""The elastic net on the few columns that are in play: coordinate descent, finished by Newton."""

from __future__ import annotations

import math
from functools import partial
from typing import cast

import numpy as np

from gramian.estimators.matrix.cholesky import upper_factor
from gramian.estimators.matrix.columns import Columns, Dense, Lines, Sparse
from gramian.estimators.matrix.progress import Stop
from gramian.formula.layout import Indices
from gramian.kernels.solvers.active_set import minimize_along
from gramian.kernels.solvers.coordinates import (
    L1,
    L2,
    MEAN,
    SLOPE,
    SQUARES,
    sweep_columns,
    sweep_products,
    sweep_sparse,
)
from gramian.linalg.interrupts import interruptibly
from gramian.linalg.matrices import Floats
from gramian.threads import ONE_THREAD

_DAMPING = 1e-11
_MEMORY = 5
SMALL_SET = 1000
_COLUMNS_PER_SWEEP = 10
"""The products cost about one sweep over the columns for each so many columns."""
_MOST_FACTORED = 4000


def _factor(products: Floats, l2: Floats) -> Floats | None:
    """Damped a little, since the columns may be collinear. It overwrites the products."""
    products.flat[:: len(l2) + 1] += l2 + _DAMPING * products.diagonal()
    return interruptibly(partial(upper_factor, products), len(l2) // 7)


def newton_step(upper: Floats, slopes: Floats, gradient: Floats) -> Floats:
    """The step to the minimum at these signs, with any slope that would change sign held at 0.

    If that does not go downhill, the plain step as far as the first such slope.
    """
    from scipy.linalg import blas, lapack

    step = free = lapack.dpotrs(upper, -gradient)[0]
    held, inverse = np.zeros(0, np.int64), np.zeros((len(slopes), 0))
    while len(crossing := np.setdiff1d(np.flatnonzero(step / slopes < -1), held)):
        if 8 * (len(held) + len(crossing)) > len(slopes) + 64:
            step = np.where(step / slopes < -1, -slopes, step)
            break
        units = np.zeros((len(slopes), len(crossing)), order="F")
        units[crossing, range(len(crossing))] = 1.0
        held, inverse = np.r_[held, crossing], np.c_[inverse, lapack.dpotrs(upper, units)[0]]
        step = free - inverse @ np.linalg.lstsq(inverse[held], (free + slopes)[held], 1e-15)[0]
        step[held] = -slopes[held]
    ratios = -free / slopes
    reach = max(ratios.max(), 1.0)
    safe = np.where(ratios >= reach, -slopes, free / reach)

    def change(move: Floats) -> float:
        return float(move @ gradient + np.square(blas.dtrmv(upper, move)).sum() / 2)

    if reach == 1:
        return np.asarray(free)
    clipped = (np.where(ratios * share > 1, -slopes, free * share) for share in (0.5, 0.2, 0.05))
    return np.asarray(min([step, safe, *clipped], key=change))


def _gradient(table: Floats, pulls: Floats) -> Floats:
    return np.asarray(table[L1] * np.sign(table[SLOPE]) + table[L2] * table[SLOPE] - pulls)


def by_active_set(
    products: Floats,
    pulls: Floats,
    sse: Floats | float,
    start: Floats,
    l1: Floats,
    l2: Floats,
    positive: bool,
) -> Floats | None:
    """The minimum for each row of penalties, given the pulls and the SSE at `start`.

    This is the Gram's solver, which is quicker where slopes must enter and leave one at a time.
    """
    size, fitted = len(pulls), products @ start
    matrix, limits = np.zeros((2, size + 1, size + 1)), np.empty((4, size))
    matrix[0, :-1, :-1], matrix[0, -1, -1] = products, sse + start @ (2 * pulls + fitted)
    matrix[0, -1, :-1] = matrix[0, :-1, -1] = pulls + fitted
    limits[0], limits[1] = 0.0 if positive else -np.inf, np.inf
    limits[2], limits[3] = 1e-7 * np.sqrt(products.diagonal().clip(0)), start
    out = np.empty((2, *l1.shape))
    found = interruptibly(partial(minimize_along, matrix, l1, l2, limits, out), size // 2)
    return out[0] if found else None


def _leap(
    products: Floats, table: Floats, pulls: Floats, residuals: Floats, positive: bool, is_full: bool
) -> Floats:
    """A step for these slopes. If they are about as many as the rows, Newton's would crawl."""
    if is_full and len(pulls) <= SMALL_SET:
        l1, l2 = (np.array(table[row : row + 1], order="C") for row in (L1, L2))
        found = by_active_set(
            products, pulls, residuals @ residuals, table[SLOPE], l1, l2, positive
        )
        if found is not None:
            return np.asarray(found[0] - table[SLOPE])
    if not table[SLOPE].all() or (upper := _factor(products, table[L2])) is None:
        return np.zeros(len(pulls))
    return newton_step(upper, table[SLOPE], _gradient(table, pulls))


class DenseSet:
    """Sweeps over the columns until that has cost as much as their products would, and then over
    those. The products of columns that have been in play are kept, so that few are made twice.
    """

    def __init__(self, Z: Dense, positive: bool, stop: Stop, targets: int) -> None:
        self._Z, self._positive, self._stop = Z, positive, stop
        self.chosen, self._block = np.zeros(0, np.int64), np.zeros((0, Z.rows))
        self._products, self._multiplied = np.zeros((0, 0)), 0
        self._plain_sweeps = 0.0 if Z.size < Z.rows and targets < 4 else math.inf

    def admit(self, wanted: Indices) -> None:
        kept = np.flatnonzero(np.isin(self.chosen, wanted))
        count, new = len(self.chosen), np.setdiff1d(wanted, self.chosen[kept], True)
        if count - len(kept) > 32 + len(wanted) // (4 if self._multiplied else 1):
            known = kept[kept < self._multiplied]
            self._block[: len(kept)] = self._block[kept]
            self._products[: len(known), : len(known)] = self._products[known][:, known]
            self.chosen, count, self._multiplied = self.chosen[kept], len(kept), len(known)
        if (total := count + len(new)) > len(self._block):
            room = self._Z.size if self._Z.size < self._Z.rows else total + total // 2
            block = np.empty((min(room, self._Z.size), self._Z.rows))
            block[:count], self._block = self._block[:count], block
        self.chosen = np.r_[self.chosen, new]
        self._Z.copy_columns(new, self._block[count:total])

    @property
    def has_products(self) -> bool:
        return bool(self._multiplied) or math.isinf(self._plain_sweeps)

    def _multiply(self) -> None:
        known, total = self._multiplied, len(self.chosen)
        if total > len(self._products):
            products = np.empty((min(total + total // 2, self._Z.size),) * 2)
            products[:known, :known], self._products = self._products[:known, :known], products
        bands = [(a, min(a + 128, total)) for a in range(known, total, 128)]
        is_long = (total - known) * total * self._Z.rows > 2e7
        (self._Z.threads if is_long else ONE_THREAD).each(self._fill, bands)
        self._multiplied = total

    def _fill(self, band: tuple[int, int]) -> None:
        start, stop = band
        own = self._block[start:stop] @ self._block[:stop].T
        self._products[start:stop, :stop], self._products[:start, start:stop] = (
            own,
            own[:, :start].T,
        )

    def fitted(self, slopes: Floats) -> Floats:
        return np.asarray(slopes @ self._block[: len(slopes)])

    def minimize(
        self, table: Floats, pulls: Floats, residuals: Floats, calm: float, most: int
    ) -> int:
        """Change the slopes in the table until the stir is under `calm`, and count the sweeps."""
        size, count, before = len(pulls), 0, math.inf
        if not self.has_products and self._plain_sweeps < size / _COLUMNS_PER_SWEEP:
            residuals, stir = residuals.copy(), math.inf
            while self._plain_sweeps < size / _COLUMNS_PER_SWEEP:
                self._stop.check()
                last, stir = stir, sweep_columns(self._block, table, residuals, self._positive)
                count, self._plain_sweeps = count + 1, self._plain_sweeps + 1
                if stir <= calm or count >= most:
                    return count
                if count > 3 and stir * min(stir / last, 1) ** (size / _COLUMNS_PER_SWEEP) > calm:
                    break
            pulls = self._block[:size] @ residuals
        self._multiply()
        is_small = size <= SMALL_SET
        while count < most:
            self._stop.check()
            turn = min(most - count, 4 + size // 150)
            done, stir = sweep_products(self._products, table, pulls, self._positive, turn, calm)
            count += done
            if stir <= calm or count >= most:
                break
            # A factorisation costs as much as some dozens of sweeps.
            is_slow = before < math.inf and stir * (stir / before) ** 5 > calm
            before, free = stir, np.flatnonzero(table[SLOPE])
            if is_small and len(free) > 0.7 * self._Z.used:
                free, is_small = np.arange(size), False
            elif not (is_slow and len(free)):
                continue
            products, step = self._products[np.ix_(free, free)], np.zeros(size)
            is_full = len(free) > 0.7 * self._Z.used
            step[free] = _leap(
                products, table[:, free], pulls[free], residuals, self._positive, is_full
            )
            table[SLOPE] += step
            pulls -= self._products[:size, :size] @ step
            before = stir * 1e-9
        return count


def _extrapolated(points: Floats) -> Floats | None:
    """Anderson's weights for the points after the first."""
    steps = np.diff(points, axis=0)
    products = steps @ steps.T
    weights = np.linalg.lstsq(products / (products.trace() or 1), np.ones(len(steps)), 1e-14)[0]
    return weights / total if (total := weights.sum()) > 0 else None


class SparseSet:
    """Sweeps over the columns themselves, with Anderson's extrapolation."""

    has_products = False

    def __init__(self, Z: Sparse, positive: bool, stop: Stop) -> None:
        self._Z, self._positive, self._stop = Z, positive, stop
        self.chosen, self._lines = np.zeros(0, np.int64), Lines.of(Z.csc)
        self._residuals = np.zeros(Z.rows + 1)
        self._trail = np.empty((_MEMORY, Z.rows + 1))

    def admit(self, wanted: Indices) -> None:
        self.chosen = wanted

    def fitted(self, slopes: Floats) -> Floats:
        return self._Z.centred(self._Z.csc[:, self.chosen] @ slopes)

    def _newton(self, table: Floats, residuals: Floats) -> None:
        Z = self._Z.subset(self.chosen[free := np.flatnonzero(table[SLOPE])])
        if not len(free):
            return
        products, own, pulls = Z.column_products(), table[:, free], Z.pulls(residuals[:-1])
        is_full = len(free) > 0.7 * Z.used
        step = _leap(products, own, pulls, residuals[:-1], self._positive, is_full)
        table[SLOPE, free] += step
        residuals[:-1] -= Z.X @ step
        residuals[-1] += own[MEAN] @ step

    def minimize(
        self, table: Floats, pulls: Floats, residuals: Floats, calm: float, most: int
    ) -> int:
        own, trail, points = self._residuals, self._trail, np.empty((_MEMORY + 1, len(pulls)))
        own[:-1], own[-1], norms = residuals, 0.0, np.sqrt(table[SQUARES])
        stored, since = int(np.diff(self._lines.starts)[self.chosen].sum()) + len(own) // 4, 0

        def cost(slopes: Floats, errors: Floats) -> float:
            squares = errors[:-1] @ errors[:-1] - errors[-1] ** 2 + table[L2] @ slopes**2
            return float(squares / 2 + table[L1] @ np.abs(slopes))

        for count in range(1, most + 1):
            self._stop.check()
            points[turn := (count - 1) % _MEMORY] = table[SLOPE]
            if sweep_sparse(*self._lines[:3], self.chosen, table, own, self._positive) <= calm:
                break
            trail[turn], points[-1] = own, table[SLOPE]
            if turn + 1 < _MEMORY:
                continue
            free = np.count_nonzero(table[SLOPE])
            if (
                free <= _MOST_FACTORED
                and (count - since - 8) * (stored + 2e4) > free**3 / 100 + 5 * free**2
            ):
                self._newton(table, own)
                since = count
            elif (weights := _extrapolated(points * norms)) is not None:
                slopes, errors = weights @ points[1:], weights @ trail
                if cost(slopes, errors) < cost(table[SLOPE], own) and not (
                    self._positive and slopes.min() < 0
                ):
                    table[SLOPE], own[:] = slopes, errors
        return count


WorkingSet = DenseSet | SparseSet


def working_set_of(Z: Columns, positive: bool, stop: Stop, targets: int = 1) -> WorkingSet:
    if isinstance(Z, Dense):
        return DenseSet(Z, positive, stop, targets)
    return SparseSet(cast(Sparse, Z), positive, stop)
