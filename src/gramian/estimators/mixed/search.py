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
_GAIN, _FINEST_GAIN, _NOISY_GAIN = 1e-10, 1e-15, 1e-7
"""What a Newton step would still take off the deviance."""
_SLIGHT = 1e-3
_FLAT = 1e-7
_CHEAP = 2e6
_INSIDE = 0.03
"""Nearer than this to a boundary, the Hessian must confirm a minimum."""
_SINGULAR = 1e-4
"""A deviation under this share of a level's standard error is zero."""


class Probe(NamedTuple):
    place: Floats
    deviance: float
    gradient: Floats
    factor: Floats
    log_volume: float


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

    def at(self, place: Floats) -> Probe:
        try:
            point = self.likelihood.at(self.roots(place))
        except np.linalg.LinAlgError:
            return Probe(place, math.inf, place, place, math.nan)
        return Probe(place, point.deviance, self.gradient(point), point.factor, point.log_volume)

    def at_origin(self) -> Probe:
        return self.at(np.zeros(self.size))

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

    def is_noiseless(self, deviance: float) -> bool:
        """Whether the effects dwarf the noise, and it would make no difference to halve that."""
        if max(shares[0] for shares in self.shares) < 1 - _SINGULAR:
            return False
        try:
            further = self.likelihood.at([2 * root for root in self.origin]).deviance
        except np.linalg.LinAlgError:
            return False
        return abs(further - deviance) < _SINGULAR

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
    """About the maximum of the likelihood."""
    probe: Probe
    derivatives: tuple[Floats, Floats] | None
    """If they were needed already."""


def _along(axes: Axes, here: Probe, step: Floats) -> Probe | None:
    """A step that gains, or None. Where rounding may hide the gain, the slope must have eased."""
    slope, noise = here.gradient @ step, 1e-12 * (abs(here.deviance) + axes.likelihood.divisor)
    for _ in range(14):
        rise = (new := axes.at(here.place + step)).deviance - here.deviance
        is_level = rise <= max(noise, _SLIGHT if -slope < _SLIGHT else 0.0)
        if rise < 1e-4 * slope - noise or (is_level and abs(new.gradient @ step) < -0.99 * slope):
            break
        step, slope = step / 3, slope / 3
    else:
        return None
    while new.gradient @ step < 0.7 * slope and axes.longest(step) < 1e3:
        step, slope = 3 * step, 3 * slope
        if not (further := axes.at(here.place + step)).deviance < new.deviance:
            break
        new = further
    return new


def _descend(axes: Axes, here: Probe, inverse: Floats, goal: float) -> tuple[Probe, bool]:
    """BFGS, until it is done or far from the origin. Where it ends, and whether it is done."""
    for _ in range(12 + 3 * axes.size):
        if -here.gradient @ (step := -inverse @ here.gradient) < goal:
            return here, math.isfinite(here.deviance)
        if (new := _along(axes, here, step / max(axes.longest(step) / 0.7, 1.0))) is None:
            break
        step, change, here = new.place - here.place, new.gradient - here.gradient, new
        if (curvature := change @ step) > 0:
            mixed = np.eye(axes.size) - step[:, None] * (change / curvature)
            inverse = mixed @ inverse @ mixed.T + step[:, None] * (step / curvature)
        if axes.longest(here.place) > 3:
            break
    return here, False


def _from(likelihood: Likelihood, start: Roots) -> Optimum | None:
    axes, least = Axes(likelihood, start), math.inf
    goal = _FINEST_GAIN if likelihood.cost < _CHEAP else _GAIN
    here, done = _descend(axes, axes.at_origin(), np.eye(axes.size), goal)
    axes = Axes(likelihood, axes.roots(here.place))
    if done and min(shares[-1] for shares in axes.shares) > _INSIDE:
        return Optimum(axes, here, None)
    for _ in range(_ROUNDS):
        here, derivatives = axes.at_origin(), axes.derivatives()
        values, vectors = np.linalg.eigh(derivatives[0])
        inverse = vectors / np.maximum(np.abs(values), _FLAT) @ vectors.T
        gain = here.gradient @ inverse @ here.gradient
        is_level = gain < 10 * goal or least / 4 < gain < _NOISY_GAIN
        least, away = min(gain, least), None
        if is_level and values[0] < -10 * _FLAT:  # a saddle, as at a variance that was held at zero
            down = vectors[:, 0] / axes.longest(vectors[:, 0])
            probes = (axes.at(down * size) for size in (0.3, 0.1, 0.02))
            away = next((each for each in probes if each.deviance < here.deviance - 1e-9), None)
        if (is_level and away is None) or (gain < _SINGULAR and axes.is_noiseless(here.deviance)):
            return Optimum(axes, here, derivatives)
        axes = Axes(likelihood, axes.roots((away or _descend(axes, here, inverse, goal)[0]).place))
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
            if other and (not best or other.probe.deviance < best.probe.deviance - 1e-7):
                best = other
    if not best:
        raise GramianError(
            "The likelihood has no maximum that could be found. That happens when the random "
            "effects can fit nearly every row, and leave no noise. Take out some random terms."
        )
    return best
