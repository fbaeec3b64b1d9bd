"""Epochs of stochastic descent on a matrix in memory, each from where the last left off."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gramian.estimators.matrix.columns import Lines
from gramian.formula.layout import Indices
from gramian.kernels.solvers.row_descent import (
    AVERAGED,
    INTERCEPT,
    INTERCEPT_TOTAL,
    LOSS,
    OWED,
    PAID,
    SLOPES,
    TIME,
    TOTALS,
    visit_rows,
)
from gramian.linalg.matrices import Floats

_VALUES = 2**25
"""Between so many, Ctrl-C is heard."""


class Rule(NamedTuple):
    """In the order that `kernels.solvers.row_descent` describes."""

    rate: float
    power: float = 0.0
    delay: float = 0.0
    l1: float = 0.0
    l2: float = 0.0
    intercept_share: float = 1.0
    average_from: float = 0.0
    capped: bool = False


def lines_of(X: Any) -> Lines:
    if not isinstance(X, np.ndarray):
        return Lines.of(X.tocsr().astype(np.float64, copy=False))
    values, (rows, width) = np.require(X, np.float64, ["C", "A", "W"]).ravel(), X.shape
    return Lines(np.arange(rows + 1) * width, np.arange(width, dtype=np.uint32), values, width)


class Walker:
    """Its two arrays are all that must be kept between calls."""

    def __init__(self, vectors: Floats, state: Floats) -> None:
        self.vectors, self.state = vectors, state

    @classmethod
    def at(cls, intercept: float, slopes: Floats) -> Walker:
        walker = cls(np.zeros((3, len(slopes))), np.zeros(6))
        walker.vectors[SLOPES], walker.state[INTERCEPT], walker.state[TIME] = slopes, intercept, 1
        return walker

    @property
    def time(self) -> float:
        """The number of the next step."""
        return float(self.state[TIME])

    @property
    def point(self) -> Floats:
        """The intercept, and then the slopes."""
        return np.append(self.state[INTERCEPT], self.vectors[SLOPES])

    @property
    def average(self) -> Floats:
        """The point, until the averaging starts."""
        if not (count := self.state[AVERAGED]):
            return self.point
        return np.asarray(np.append(self.state[INTERCEPT_TOTAL], self.vectors[TOTALS]) / count)

    def forgive(self) -> None:
        """Forget what the slopes owe to an absolute penalty."""
        self.vectors[PAID] = self.state[OWED] = 0.0

    def visit(
        self, lines: Lines, y: Floats, weights: Floats, order: Indices, rule: Rule, batch: int = 1
    ) -> float:
        """Returns the mean of half the squared errors, each before its own step."""
        y, weights = (np.require(each, np.float64, ["C", "A", "W"]) for each in (y, weights))
        step, self.state[LOSS] = (
            batch * max(_VALUES * len(y) // (batch * max(len(lines.values), 1)), 1),
            0.0,
        )
        for first in range(0, len(order), step):
            own = order[first : first + step].astype(np.int64)
            visit_rows(
                *lines[:3], y, weights, own, batch, np.array(rule, float), self.vectors, self.state
            )
        return float(self.state[LOSS]) / max(len(order), 1)
