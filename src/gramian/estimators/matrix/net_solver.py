"""The lasso and the elastic net on a matrix in memory, by working sets.

A minimum on some of the columns is the minimum on all, if no other column's pull on the residuals
is above its penalty. The duality gap bounds how far the objective is above its minimum; it is
measured against |y|², as scikit-learn's is.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from gramian.estimators.matrix.columns import Columns, Dense, Sparse
from gramian.estimators.matrix.newton import by_residuals
from gramian.estimators.matrix.progress import DeclinedError, Progress, Stop
from gramian.estimators.matrix.working_set import (
    WorkingSet,
    by_active_set,
    working_set_of,
)
from gramian.formula.layout import MAX_COLUMNS
from gramian.kernels.solvers.coordinates import SLOPE
from gramian.linalg.matrices import Floats

_TIGHT_IF_LARGE = 1e-10
_ROUNDING = 1e-14
_MOST_SWEEPS = 20_000
_STAGE = 4
_FEW_ROWS = 450
_RUN = 12
"""So many penalties of a path are checked against all the columns at once."""


class Shape(NamedTuple):
    """Each slope's penalties, per unit of a path's own. The objective has SSE / 2."""

    l1: Floats
    l2: Floats
    positive: bool

    def sizes(self, pulls: Floats) -> Floats:
        return pulls if self.positive else np.abs(pulls)

    def largest(self, pulls: Floats) -> float:
        """The least penalty that holds every slope at zero."""
        held = self.l1 > 0
        return float((self.sizes(pulls)[held] / self.l1[held]).max(initial=0.0))


class Minimum(NamedTuple):
    slopes: Floats
    residuals: Floats
    progress: Progress


def _gap(l1: Floats, l2: Floats, slopes: Floats, pulls: Floats, sizes: Floats, sse: float) -> float:
    """Over the slopes that are not zero or would not be. The dual point is a share of r."""
    primal, work = l1 @ np.abs(slopes) + l2 @ slopes**2 / 2, slopes @ pulls
    hard, soft = (l2 == 0) & (l1 > 0), l2 > 0

    def at(share: float) -> float:
        excess = np.maximum(share * sizes[soft] - l1[soft], 0.0)
        return float(
            (1 - share) ** 2 * sse / 2 + primal - share * work + excess @ (excess / l2[soft]) / 2
        )

    shares = (1 / (sizes[own] / l1[own]).max(initial=1.0) for own in (hard, l1 > 0))
    return max(min(map(at, set(shares))), 0.0)


class _Solver:
    """Goes from one penalty's minimum to the next."""

    def __init__(
        self,
        Z: Columns,
        y: Floats,
        shape: Shape,
        stop: Stop,
        start: Floats | None,
        shared: WorkingSet | None = None,
    ) -> None:
        self.Z, self.y, self.shape, self.stop, self.total = Z, y, shape, stop, float(y @ y)
        self._set = shared or working_set_of(Z, shape.positive, stop)
        self.slopes = np.zeros(Z.size) if start is None else start * (Z.squares > 0)
        self.slopes = np.maximum(self.slopes, 0.0) if shape.positive else self.slopes
        self.residuals = y - Z.fitted(self.slopes) if self.slopes.any() else y
        self.pulls = Z.pulls(self.residuals)
        self._norms = np.sqrt(np.where(Z.squares > 0, Z.squares, np.inf))
        self._may_use_residuals = isinstance(Z, Dense) and bool(shape.l2.all())
        # Newton's method on the residuals passes over all the columns, which may cost more.
        self._most_free = max(1.1 * Z.used, min(3 * Z.used, 3000) * (Z.size > 6 * Z.used > 1200))

    def _state(self, penalty: float) -> tuple[np.ndarray, Floats, float, float]:
        """The columns that want to enter and by how much, the most that any is off, and the gap."""
        shape, sizes = self.shape, self.shape.sizes(self.pulls)
        own = np.flatnonzero((sizes > penalty * shape.l1) | (self.slopes != 0))
        own = own[self._norms[own] < np.inf]
        l1, l2, slopes, pulls = (
            penalty * shape.l1[own],
            penalty * shape.l2[own],
            self.slopes[own],
            self.pulls[own],
        )
        off = np.where(slopes, np.abs(pulls - l1 * np.sign(slopes) - l2 * slopes), sizes[own] - l1)
        off /= self._norms[own]
        gap = _gap(l1, l2, slopes, pulls, sizes[own], float(self.residuals @ self.residuals))
        unbounded = off[(l1 == 0) & (l2 == 0)].max(initial=0.0) * math.sqrt(self.total)
        gap = (gap + unbounded) / (self.total or 1.0)
        return own[slopes == 0], off[slopes == 0], float(off.max(initial=0.0)), gap

    def minimize(self, penalty: float, tolerance: float, rounds: float = math.inf) -> Progress:
        Z, shape, most = self.Z, self.shape, self.stop.iterations or _MOST_SWEEPS
        count, stalls, best = 0, 0, math.inf
        while True:
            outside, wishes, worst, gap = self._state(penalty)
            free = np.flatnonzero(self.slopes)
            noise = _ROUNDING * (
                math.sqrt(self.total) + np.linalg.norm(self.slopes[free] * self._norms[free])
            )
            stalls, best = (stalls + 1) * (0.9 * best < worst < 1e3 * noise), min(best, worst)
            converged = gap < tolerance or worst <= noise or stalls > 2
            if converged or count >= most or not rounds:
                return Progress(max(count, 1), gap, converged)
            rounds -= 1
            if self._may_use_residuals and len(free) > self._most_free:
                found = by_residuals(
                    Z,
                    self.y,
                    penalty * shape.l1,
                    penalty * shape.l2,
                    shape.positive,
                    self.residuals,
                    self.stop,
                )
                if found is not None:
                    self.slopes, self.residuals, self.pulls = found
                    return Progress(count + 1, self._state(penalty)[3], True)
                self._may_use_residuals = False
            room = self._room(len(free))
            if crowded := len(outside) > room:
                outside = outside[np.argpartition(-wishes, room)[:room]]
            self._set.admit(np.union1d(free, outside))
            own = self._set.chosen
            means = Z.means[own] * math.sqrt(Z.weight)
            table = np.stack(
                [
                    self.slopes[own],
                    penalty * shape.l1[own],
                    penalty * shape.l2[own],
                    Z.squares[own],
                    means,
                ]
            )
            share = max(
                0.3 * tolerance / (gap or 1),
                0.1 if crowded else self._depth(len(outside), len(free)),
            )
            count += self._set.minimize(
                table, self.pulls[own], self.residuals, max(worst * share, noise / 4), most - count
            )
            self.slopes[own] = table[SLOPE]
            self.residuals = self.y - self._set.fitted(table[SLOPE])
            self.pulls = Z.pulls(self.residuals)

    def _room(self, free: int) -> int:
        """How many columns may enter at once."""
        Z = self.Z
        if isinstance(Z, Sparse):
            return max(4 * free, 2000)
        if Z.size < Z.rows:
            return max(4 * free, 512)
        return max(
            min(free, Z.used // 2) if free < 1.5 * Z.used else free, min(Z.rows // 4, 256), 32
        )

    def _depth(self, entering: int, free: int) -> float:
        """How far it is worth going on one set, as a share of how far off it is now."""
        if isinstance(self.Z, Dense):
            return 0.0 if entering <= 2 else 1e-4 if self._set.has_products else 0.01
        return 1e-3 if 100 * entering <= free else 0.02


def _tolerance(Z: Columns, stop: Stop) -> float:
    if stop.tolerance is not None:
        return stop.tolerance
    return 0.0 if min(Z.rows, Z.size) <= MAX_COLUMNS else _TIGHT_IF_LARGE


def _each(solver: _Solver, penalties: Floats, level: float, tolerance: float) -> Iterator[Minimum]:
    """Far-off penalties are approached in stages from `level`, so few columns enter in vain."""
    stages = solver.Z.size > solver.Z.rows and solver.stop.iterations != 1
    for penalty in penalties.tolist():
        lowest = max(penalty * 1.5, level * 1e-8)
        while stages and (level := level / _STAGE) > lowest:
            solver.minimize(level, 1e-3, 2)
        progress, level = solver.minimize(penalty, tolerance), penalty
        if not progress.converged and solver.stop.has_gram and solver.stop.iterations is None:
            raise DeclinedError
        yield Minimum(solver.slopes.copy(), solver.residuals, progress)


class FewColumns:
    """So few that their products are made at once, and each path takes one call."""

    def __init__(self, Z: Dense) -> None:
        self._block, self._norms = Z.block(slice(None)), np.sqrt(Z.squares)
        self._products = self._block.T @ self._block

    @property
    def is_well_conditioned(self) -> bool:
        own = np.flatnonzero(self._norms)
        scaled = self._products[np.ix_(own, own)] / np.outer(self._norms[own], self._norms[own])
        return bool(np.linalg.eigvalsh(scaled).min(initial=1.0) > 1e-4)

    def minima(
        self, y: Floats, shape: Shape, penalties: Floats, start: Floats
    ) -> list[Minimum] | None:
        """None unless they meet their conditions to rounding."""
        block, l1, l2 = self._block, penalties[:, None] * shape.l1, penalties[:, None] * shape.l2
        left = y - block @ start
        slopes = by_active_set(
            self._products, left @ block, left @ left, start, l1, l2, shape.positive
        )
        if slopes is None:
            return None
        pulls = (residuals := y - slopes @ block.T) @ block
        off = np.where(
            slopes, np.abs(pulls - l1 * np.sign(slopes) - l2 * slopes), shape.sizes(pulls) - l1
        )
        if (off > 100 * _ROUNDING * math.sqrt(y @ y) * self._norms).any():
            return None
        return [Minimum(*pair, Progress()) for pair in zip(slopes, residuals, strict=True)]


def _screened(
    Z: Columns, y: Floats, shape: Shape, penalties: Floats, stop: Stop
) -> Iterator[Minimum]:
    """Runs of penalties are solved on the likeliest columns, and then checked at once."""
    slopes, pulls, tolerance = np.zeros(Z.size), Z.pulls(y), _tolerance(Z, stop)
    level, forced, run = shape.largest(pulls), np.zeros(Z.size, bool), _RUN
    limits = np.maximum(shape.l1, 1e-300)
    while len(penalties):
        with np.errstate(over="ignore"):
            urgency = np.where(forced | (slopes != 0), np.inf, shape.sizes(pulls) / limits)
        urgent = int(np.isinf(urgency).sum())
        is_small = Z.used <= _FEW_ROWS and urgent <= 1.1 * Z.used
        count = urgent + Z.used if is_small else 2 * urgent + max(Z.size // 16, 3 * Z.rows)
        own = np.sort(np.argpartition(-urgency, min(count, Z.size) - 1)[:count])
        part, some = Shape(shape.l1[own], shape.l2[own], shape.positive), cast(Dense, Z.subset(own))
        stop.check()
        found = FewColumns(some).minima(y, part, penalties[:run], slopes[own]) if is_small else None
        if found is None:
            solver = _Solver(some, y, part, stop, slopes[own])
            found = list(_each(solver, penalties[:run], level, tolerance))
        every = Z.pulls(np.stack([each.residuals for each in found], axis=1)).T
        wanting = shape.sizes(every) > np.multiply.outer(penalties[:run] * (1 + 1e-12), shape.l1)
        wanting[:, own] = False
        right = int(np.append(wanting.any(axis=1), True).argmax())
        for each in found[: max(right, 1)]:
            slopes, level = np.zeros(Z.size), penalties[0]
            slopes[own] = each.slopes
            if right:
                penalties = penalties[1:]
                yield each._replace(slopes=slopes)
        pulls, forced = (
            every[min(right, len(found) - 1)],
            wanting.any(axis=0) | forced * (not right),
        )
        run = _RUN if right == len(found) else max(right, 3)


def net_path(
    Z: Columns,
    y: Floats,
    shape: Shape,
    penalties: Floats,
    stop: Stop,
    start: Floats | None = None,
    shared: WorkingSet | None = None,
) -> Iterator[Minimum]:
    """The minimum at each of the falling penalties. Targets may take turns with a `shared` set."""
    if (
        isinstance(Z, Dense)
        and len(penalties) > 3
        and Z.size > (Z.rows if Z.used <= _FEW_ROWS else max(12 * Z.rows, 4000))
        and shape.l1.all()
    ):
        return _screened(Z, y, shape, penalties, stop)
    solver = _Solver(Z, y, shape, stop, start, shared)
    level = shape.largest(solver.pulls)
    return _each(solver, np.asarray(penalties), level, _tolerance(Z, stop))
