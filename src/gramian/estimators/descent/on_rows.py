"""Descent without a Gram. A point is the intercept, fitted or not, and then the raw slopes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.descent.online import Rule, Walker, lines_of
from gramian.estimators.descent.walk import History, Outcome, StepRule
from gramian.estimators.matrix.routes import ByRows
from gramian.io.memory.sparse import is_sparse
from gramian.linalg.matrices import Floats

_MOST_STEPS, _MOST_EPOCHS = 5000, 100
_TIGHT, _LOOSE = 1e-16, 1e-3
_HISTORY_VALUES = 2**22
_FAR = 1e12


class _Stage(NamedTuple):
    steps: int
    point: Floats
    cost: float
    rate: float
    momentum: float = 0.0
    settled: bool = False
    """Whether the gradient is rounding."""


class RowCost:
    """SSE / 2m. With `standardize`, steps are taken as if the columns were centred and scaled."""

    def __init__(self, route: ByRows, standardize: bool, nobs: int) -> None:
        self.route, self.Z, self.standardize, self.nobs = route, route.Z, standardize, nobs
        self.mean_weight = self.Z.weight / nobs
        self._variances = self.Z.spreads() ** -2
        self.total = float(route.y[0] @ route.y[0]) / 2 / nobs

    def errors(self, point: Floats, of_change: bool = False) -> tuple[Floats, float]:
        """The centred errors, and their mean."""
        fitted, level = (
            self.Z.fitted(point[1:]),
            (point[0] + self.Z.raw_means @ point[1:]) * self.Z.first,
        )
        return (
            (fitted, level)
            if of_change
            else (fitted - self.route.y[0], level - self.route.y_means[0])
        )

    def cost(self, errors: Floats, level: float) -> float:
        return float(errors @ errors / self.nobs + self.mean_weight * level * level) / 2

    def downhill(self, errors: Floats, level: float) -> tuple[Floats, float]:
        """The way that a step goes, and the gradient's squared length."""
        gradient, means = self.Z.pulls(errors) / self.nobs, self.Z.raw_means
        level *= self.mean_weight
        if not self.standardize:
            return -(whole := np.append(level, gradient + means * level)), float(whole @ whole)
        slopes = gradient * self._variances
        return -np.append(level - means @ slopes, slopes), float(level * level + slopes @ gradient)

    def largest_curvature(self, rng: np.random.Generator) -> float:
        point, growth = rng.standard_normal(self.Z.size + 1), 1.0
        for _ in range(50):
            point = self.downhill(*self.errors(point, True))[0]
            point /= (growth := float(np.linalg.norm(point)))
        return growth


def _conjugate(cost: RowCost, point: Floats) -> Iterator[_Stage]:
    """Each step has the best rate and momentum, which makes this conjugate gradients."""
    (errors, level), velocity, before, rate, momentum = (
        cost.errors(point),
        0.0 * point,
        math.inf,
        0.0,
        0.0,
    )
    first = cost.downhill(errors, level)[1]
    for step in count():
        way, slope = cost.downhill(errors, level)
        now = cost.cost(errors, level)
        yield _Stage(
            step, point, now, rate, momentum, slope <= 1e-22 * first or now <= 1e-22 * cost.total
        )
        if slope > 1e-30 * first:
            velocity, before = way + (momentum := slope / before) * velocity, slope
            change, shift = cost.errors(velocity, True)
            rate = slope / (2 * cost.cost(change, shift))
            point, errors, level = (
                point + rate * velocity,
                errors + rate * change,
                level + rate * shift,
            )


def _plain(cost: RowCost, point: Floats, rate: float, momentum: float) -> Iterator[_Stage]:
    velocity = np.zeros_like(point)
    for step in count():
        errors = cost.errors(point)
        yield _Stage(step, point, cost.cost(*errors), rate, momentum)
        point = point + (velocity := momentum * velocity + rate * cost.downhill(*errors)[0])


def _by_epoch(
    cost: RowCost, point: Floats, plan: StepRule, rng: np.random.Generator | None
) -> Iterator[_Stage]:
    """Columns are scaled but not centred, so that sparse rows stay sparse."""
    Z, data, batch = cost.Z, cost.route.summary, plan.batch_size
    squares = Z.squares / Z.weight + Z.raw_means**2
    units = np.where(cost.standardize & (squares > 0), np.sqrt(squares), 1.0)
    lines = lines_of(data.X.multiply(1 / units) if is_sparse(data.X) else data.X / units)
    walker, weights = Walker.at(point[0], point[1:] * units), Z.weights * Z.rows / cost.nobs
    rate = (
        plan.rate or min(batch, 4) / float(Z.first + (squares / units**2).sum()) / cost.mean_weight
    )
    for epoch in count():
        point, steps = walker.point / np.append(1.0, units), int(walker.time) - 1
        yield _Stage(steps, point, cost.cost(*cost.errors(point)), rate)
        order = np.arange(Z.rows) if rng is None else rng.permutation(Z.rows)
        own = rate if plan.rate or Z.size >= Z.rows else rate / (1 + epoch / 2)
        rule = Rule(own, intercept_share=Z.first, capped=plan.rate is None)
        rows = None if plan.steps is None else (plan.steps - steps) * batch
        walker.visit(lines, data.y, weights, order[:rows], rule, batch)


def _followed(
    stages: Iterator[_Stage], steps: int | None, most: int, goal: float, first: int
) -> tuple[_Stage, History, bool]:
    """The last stage, a history of bounded size, and whether the descent diverged."""
    kept, every = list[_Stage](), 1
    for number, stage in enumerate(stages):
        diverged = bool(kept) and not stage.cost < _FAR * (kept[0].cost + 1e-290)
        ended = (
            stage.steps >= steps
            if steps is not None
            else stage.settled or stage.cost <= goal or number >= most
        )
        if ended or diverged or number % every == 0:
            kept.append(stage)
        if ended or diverged:
            break
        if len(kept) > max(_HISTORY_VALUES // len(stage.point), 8):
            kept, every = kept[::2], 2 * every
    numbers, points, costs, *_ = map(np.array, zip(*kept, strict=True))
    return stage, History(numbers, costs, points[:, 1 - first :]), diverged


def descend_without_gram(
    cost: RowCost,
    plan: StepRule,
    start: Floats,
    rng: np.random.Generator,
    shuffle: bool,
    is_batch: bool,
) -> tuple[Outcome, float]:
    """Also the gap, for which conjugate gradients find the least cost; NaN if they cannot."""
    first = cost.Z.first
    start = np.append([0.0] * (1 - first), start)
    if plan.momentum and not is_batch:
        raise GramianError("Past the column limit, only the batch method takes a momentum.")
    is_free = is_batch and plan.rate is None and plan.momentum is None
    best, history, _ = _followed(
        _conjugate(cost if is_free else RowCost(cost.route, True, cost.nobs), start),
        None,
        _MOST_STEPS,
        0.0,
        first,
    )
    least = best.cost if best.settled else math.nan
    goal = least + (
        plan.tol**2 if is_batch and plan.tol else plan.tol or (_TIGHT if is_batch else _LOOSE)
    ) * (cost.total if is_batch else least + _LOOSE * cost.total)
    last, diverged = best, False
    if not is_free or plan.steps is not None:
        if is_free:
            stages = _conjugate(cost, start)
        elif is_batch:
            stages = _plain(
                cost, start, plan.rate or 1 / cost.largest_curvature(rng), plan.momentum or 0.0
            )
        else:
            stages = _by_epoch(cost, start, plan, rng if shuffle else None)
        with np.errstate(all="ignore"):
            last, history, diverged = _followed(
                stages, plan.steps, _MOST_STEPS if is_batch else _MOST_EPOCHS, goal, first
            )
    limit = None
    if diverged:
        curvature = (
            cost.largest_curvature(rng)
            if is_batch
            else float(first + (cost.Z.squares / cost.Z.weight + cost.Z.raw_means**2).sum())
            * cost.mean_weight
            / plan.batch_size
        )
        limit = 2 * (1 + last.momentum) / curvature
    outcome = Outcome(
        np.zeros((2, 0)), history, last.rate, last.momentum, bool(last.cost <= goal), limit
    )
    return outcome, max(last.cost - least, 0.0) if best.settled else math.nan
