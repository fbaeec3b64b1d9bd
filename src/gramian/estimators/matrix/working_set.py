"""The lasso on more columns than rows, from the Grams of the few columns that it may select.

A minimum on some of the columns is the minimum on all, if no other column's pull on the residuals
is above the penalty. Those whose pull is are let in, and those that stayed at zero go.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gramian.estimators.lasso.elastic_net import NetPenalty
from gramian.estimators.matrix.row_space import RowSpace
from gramian.gram.gram import Gram
from gramian.gram.solutions.centred import centred_of
from gramian.linalg.matrices import Floats, rescaled

_STEP = 64
"""Sets grow in multiples of this, since a Gram's layout is worked out once for each width."""
_PRUNINGS = 30
_STAGE, _DEEPEST = 3, 1e-6

GramOf = Callable[[NDArray[np.intp]], Gram]
"""Sums some of the columns with the target."""


def _pulls(space: RowSpace, net: NetPenalty, residuals: Floats) -> Floats:
    pulls: Floats = space.pulls(residuals) / space.weights.sum()
    return pulls if net.positive else np.abs(pulls)


def largest_penalty(space: RowSpace, net: NetPenalty) -> float:
    """As `NetPenalty.largest`."""
    return net.penalty_against(float(_pulls(space, net, space.targets).max(initial=0.0)))


class _WorkingSet:
    """The columns in play, and the latest minima on them: a column of raw slopes for each."""

    def __init__(self, space: RowSpace, target: int, net: NetPenalty, gram_of: GramOf) -> None:
        self._space, self._net, self._gram_of = space, net, gram_of
        self._y = space.targets[:, target, None]
        self.pulls = _pulls(space, net, self._y)
        self.slopes, self._chosen = np.zeros_like(self.pulls), np.zeros(0, np.intp)

    def improve(self, penalties: Floats, solved: bool, prune: bool) -> bool:
        """Solve on a better set, unless the last was `solved` at these penalties and is optimal."""
        limits = np.maximum(penalties * self._net.l1_ratio, 1e-300)
        if not solved:
            self.pulls, self.slopes = self.pulls[:, -1:], self.slopes[:, -1:]
        with np.errstate(over="ignore"):
            urgency = np.minimum((self.pulls / limits).max(axis=1), 1e308)
        urgency[self._chosen] = np.minimum(urgency[self._chosen], 1.0 if solved else np.inf)
        kept = np.flatnonzero(self.slopes.any(axis=1)) if prune else self._chosen
        urgency[kept] = np.inf
        wanting = int((urgency > 1 + 1e-11).sum()) - len(kept)
        if solved and not wanting:
            return False
        count = len(kept) + min(wanting, max(len(kept), _STEP)) + 1
        self._chosen = np.sort(
            np.argsort(-urgency, kind="stable")[: math.ceil(count / _STEP) * _STEP]
        )
        centred = centred_of(self._gram_of(self._chosen))
        start = rescaled(self.slopes[self._chosen, 0], -centred.shifts)
        scaled = self._net.slopes(centred, penalties[:, None], start)[0]
        self.slopes = np.zeros((len(urgency), len(penalties)))
        self.slopes[self._chosen] = rescaled(scaled, centred.shifts[:, None])
        self.pulls = _pulls(self._space, self._net, self._y - self._space.fitted(self.slopes))
        return True


def net_slopes(
    space: RowSpace, target: int, net: NetPenalty, penalties: Floats, gram_of: GramOf
) -> Floats:
    """A column of raw slopes for each of the falling penalties.

    They are approached in stages, since the set changes little over each.
    """
    search, found = _WorkingSet(space, target, net, gram_of), []
    level = top = float(search.pulls.max()) / (net.l1_ratio or np.inf)
    while len(penalties):
        level = level / _STAGE if level > top * _DEEPEST else 0.0
        if not (count := int((penalties >= level).sum())):
            search.improve(np.array([level]), False, True)
            continue
        turn = 0
        # In the end the set only grows, so that rounding cannot make it go round in circles.
        while search.improve(penalties[:count], turn > 0, turn < _PRUNINGS):
            turn += 1
        found.append(search.slopes)
        penalties = penalties[count:]
    return np.hstack(found)
