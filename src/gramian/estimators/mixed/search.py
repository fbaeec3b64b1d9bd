"""The search for the roots: quasi-Newton steps, with the true Hessian to restart and to confirm.

A root has no bounds, so a variance of zero is an ordinary minimum. Each round moves the roots along
their own axes, in units of their own spreads, so that no step depends on the scale of a variance.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.mixed.likelihood import Likelihood, Point, Roots
from gramian.io.chunk import Mask
from gramian.linalg.matrices import Floats

_ROUNDS = 60
_GAIN, _FINEST_GAIN, _NOISY_GAIN = 1e-10, 1e-14, 1e-7
"""What a Newton step would still take off the deviance."""
_SLIGHT = 1e-3
_FLAT = 1e-7
_CHEAP = 2e6
_SINGULAR = 1e-4
"""A deviation under this share of a level's standard error is zero."""


class Axes:
    """Coordinates about some roots. Each block moves by its axes times a lower triangle."""

    def __init__(self, likelihood: Likelihood, roots: Roots) -> None:
        grouped, self.likelihood = likelihood.grouped, likelihood
        self.origin, self.shares = [np.zeros_like(root) for root in roots], list[Floats]()
        """For each block, its deviations as shares of those of a level's estimates."""
        self._moves, curvatures = list[tuple[int, slice, Floats, Mask]](), []
        for number, own in blocks_of(likelihood):
            levels = grouped.levels[number]
            vectors, values, _ = np.linalg.svd(roots[number][own, own])
            spreads = np.sqrt(values**2 + levels / grouped.gram.nobs)
            self.origin[number][own, own], lower = vectors * values, np.tri(len(values), dtype=bool)
            self.shares.append(values / spreads)
            self._moves.append((number, own, vectors * spreads, lower))
            information = (
                2 * levels * np.maximum(self.shares[-1] ** 2, 0.05) * (1 + np.eye(len(values)))
            )
            curvatures.append(information[lower])
        self._units = np.concatenate(curvatures) ** -0.5  # so that the Hessian is about I
        self.size = len(self._units)

    def roots(self, place: Floats) -> Roots:
        roots, steps, first = [root.copy() for root in self.origin], place * self._units, 0
        for number, own, axes, lower in self._moves:
            triangle = np.zeros(lower.shape)
            triangle[lower] = steps[first : (first := first + len(axes) * (len(axes) + 1) // 2)]
            roots[number][own, own] += axes @ triangle
        return roots

    def gradient(self, point: Point) -> Floats:
        parts = [
            (axes.T @ point.gradients[n][own, own])[lower] for n, own, axes, lower in self._moves
        ]
        return np.asarray(np.concatenate(parts) * self._units)

    def longest(self, step: Floats) -> float:
        """In units of the spreads."""
        return float(np.abs(step * self._units).max())

    def at(self, place: Floats) -> tuple[float, Floats]:
        try:
            point = self.likelihood.at(self.roots(place))
        except np.linalg.LinAlgError:
            return math.inf, place
        return point.deviance, self.gradient(point)

    def derivatives(self) -> tuple[Floats, Floats]:
        """The Hessian, and the derivatives of M's factor, by central differences."""
        rows, factors = [], []
        for step, length in zip(np.diag(lengths := 1e-4 / self._units), lengths, strict=True):
            ahead, behind = (self.likelihood.at(self.roots(each)) for each in (step, -step))
            rows.append((self.gradient(ahead) - self.gradient(behind)) / (2 * length))
            factors.append((ahead.factor - behind.factor) / (2 * length))
        return (np.array(rows) + np.transpose(rows)) / 2, np.array(factors)

    @property
    def is_singular(self) -> bool:
        return bool(min(shares[-1] for shares in self.shares) < _SINGULAR)

    def snapped(self) -> Roots:
        """With the deviations that are zero but for rounding set to zero."""
        roots = [root.copy() for root in self.origin]
        for (number, own, _, _), shares in zip(self._moves, self.shares, strict=True):
            roots[number][own, own] *= shares >= _SINGULAR
        return roots


def blocks_of(likelihood: Likelihood) -> Iterator[tuple[int, slice]]:
    """Each block's grouping, and its terms among that one's."""
    for number, grouping in enumerate(likelihood.grouped.groupings):
        first = 0
        for block in grouping.blocks:
            yield number, slice(first, first := first + block.terms)


class Optimum(NamedTuple):
    axes: Axes
    deviance: float
    derivatives: tuple[Floats, Floats] | None
    """If they were needed already."""


def _along(
    axes: Axes, place: Floats, deviance: float, gradient: Floats, step: Floats
) -> tuple[Floats, float, Floats] | None:
    """A step that gains, or None. Where rounding hides the gain, the slope must have eased."""
    slope, noise = gradient @ step, 1e-12 * (abs(deviance) + axes.likelihood.divisor)
    for _ in range(14):
        value, new = axes.at(place + step)
        is_level = value <= deviance + max(noise, _SLIGHT if -slope < _SLIGHT else 0.0)
        if value < deviance + 1e-4 * slope - noise or (
            is_level and abs(new @ step) < -0.99 * slope
        ):
            break
        step, slope = step / 3, slope / 3
    else:
        return None
    while new @ step < 0.7 * slope and axes.longest(step) < 1e3:
        further = axes.at(place + 3 * step)
        if not further[0] < value:
            break
        (value, new), step, slope = further, 3 * step, 3 * slope
    return step, value, new


def _descend(
    axes: Axes, deviance: float, gradient: Floats, inverse: Floats, goal: float
) -> tuple[Floats, float, bool]:
    """BFGS, until it is done or far from the origin. The place, its deviance, and if it is done."""
    place = np.zeros(axes.size)
    for _ in range(12 + 3 * axes.size):
        if -gradient @ (step := -inverse @ gradient) < goal:
            return place + step, deviance, True
        step /= max(axes.longest(step) / 0.7, 1.0)
        if (found := _along(axes, place, deviance, gradient, step)) is None:
            break
        step, deviance, change = found[0], found[1], found[2] - gradient
        place, gradient = place + step, found[2]
        if (curvature := change @ step) > 0:
            mixed = np.eye(axes.size) - np.outer(step, change / curvature)
            inverse = mixed @ inverse @ mixed.T + np.outer(step, step / curvature)
        if axes.longest(place) > 3:
            break
    return place, deviance, False


def _from(likelihood: Likelihood, start: Roots) -> Optimum | None:
    axes, is_cheap = Axes(likelihood, start), likelihood.cost < _CHEAP
    goal, least = _FINEST_GAIN if is_cheap else _GAIN, math.inf
    place, deviance, done = _descend(axes, *axes.at(np.zeros(axes.size)), np.eye(axes.size), goal)
    axes = Axes(likelihood, axes.roots(place))
    if done and not is_cheap and min(shares[-1] for shares in axes.shares) > 0.03:
        return Optimum(axes, deviance, None)
    for _ in range(_ROUNDS):
        (deviance, gradient), derivatives = axes.at(np.zeros(axes.size)), axes.derivatives()
        values, vectors = np.linalg.eigh(derivatives[0])
        inverse = vectors / np.maximum(np.abs(values), _FLAT) @ vectors.T
        gain = gradient @ inverse @ gradient
        is_level = gain < 100 * goal or least / 4 < gain < _NOISY_GAIN
        least, away = min(gain, least), None
        if is_level and values[0] < -10 * _FLAT:  # a saddle, as at a variance that was held at zero
            steps = (
                vectors[:, 0] * size / axes.longest(vectors[:, 0]) for size in (0.3, 0.1, 0.02)
            )
            away = next((step for step in steps if axes.at(step)[0] < deviance - 1e-9), None)
        if is_level and away is None:
            return Optimum(axes, deviance, derivatives)
        place = _descend(axes, deviance, gradient, inverse, goal)[0] if away is None else away
        axes = Axes(likelihood, axes.roots(place))
    return None


def search(likelihood: Likelihood, start: Roots) -> Optimum:
    """With few levels there can be several minima, so a small model gets more starts."""

    def attempt(roots: Roots) -> Optimum | None:
        try:
            return _from(likelihood, roots)
        except np.linalg.LinAlgError:
            return None

    best, grouped = attempt(start), likelihood.grouped
    pairs = zip(grouped.levels, grouped.sizes, strict=True)
    is_doubtful = not best or best.axes.is_singular or any(n < 5 * t for n, t in pairs)
    if not best or (is_doubtful and likelihood.cost < _CHEAP):
        for size in (0.1, 1.0, 10.0):
            other = attempt([size * np.eye(len(root)) for root in start])
            if other and (not best or other.deviance < best.deviance - 1e-7):
                best = other
    if not best:
        raise GramianError(
            "The likelihood has no maximum that could be found. That happens when the random "
            "effects can fit nearly every row, and leave no noise. Take out some random terms."
        )
    return best
