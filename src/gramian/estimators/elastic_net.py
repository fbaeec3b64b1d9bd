"""The lasso, the elastic net and bounded least squares, in the Gram's scaled units."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.gram.projection.held_out import Fitter, penalised
from gramian.gram.solutions.centred import Centred
from gramian.gram.solutions.shrinkage import HEAVIEST, shrink
from gramian.kernels.solvers.active_set import minimize_along
from gramian.linalg.interrupts import interruptibly
from gramian.linalg.matrices import Floats, rescaled
from gramian.options import real
from gramian.pickles import portable

_MOST_PENALTIES = 500
_MOST_CANCELLATION = 1e26


def minimize(
    centred: Centred,
    l1: Floats,
    l2: Floats,
    lower: Floats | float,
    upper: Floats | float,
    start: Floats | float = 0.0,
) -> Floats:
    """Columns of slopes that minimise SSE / 2 + Σ l1 |w| + Σ l2 w² / 2, for each row of l1 and l2.

    It is quickest if the penalties fall from row to row.
    """
    if (lost := centred.cancellation > _MOST_CANCELLATION).any():
        column = int(lost.argmax())
        raise GramianError(
            f"With no intercept, {centred.names[column]} differs from earlier columns only past "
            "its 13th digit, which the lasso and bounds cannot resolve. Add an intercept, or give "
            "the difference as a column."
        )
    limits, out = np.empty((4, centred.size)), np.empty((2, *l1.shape))
    limits[0], limits[1], limits[2], limits[3] = lower, upper, centred.noise[:-1], start
    if not interruptibly(
        partial(minimize_along, centred.matrix, l1, l2, limits, out), centred.size
    ):
        raise GramianError(
            "No solution met the optimality conditions: the columns are too nearly collinear. "
            "Leave some out, or raise the penalty."
        )
    return out.transpose(0, 2, 1)


def undetermined(centred: Centred, held: np.ndarray) -> list[str]:
    """The columns that earlier ones explain, among those that nothing else holds in place."""
    return [] if held.all() else shrink(centred, held * HEAVIEST).undetermined


@portable
class NetPenalty(NamedTuple):
    """SSE / 2n + penalty * (l1_ratio Σ |w| + (1 - l1_ratio) Σ w² / 2), n being the total weight."""

    l1_ratio: float = 1.0
    standardize: bool = False
    positive: bool = False

    @classmethod
    def checked(cls, l1_ratio: object, standardize: object, positive: object) -> NetPenalty:
        if (ratio := real("l1_ratio", l1_ratio)) > 1:
            raise GramianError(f"l1_ratio must lie from 0 to 1, not {l1_ratio!r}.")
        return cls(ratio, bool(standardize), bool(positive))

    @property
    def kind(self) -> str:
        return "Lasso" if self.l1_ratio == 1 else "Elastic net"

    def __str__(self) -> str:
        columns = "standardised" if self.standardize else "raw"
        signs = ", no slope negative" if self.positive else ""
        return f"on {columns} columns, l1_ratio {self.l1_ratio:g}{signs}"

    def fitter(self, penalties: Floats) -> Fitter:
        return partial(penalised, self.slopes, penalties[:, None])

    def _units(self, centred: Centred) -> tuple[Floats | float, np.ndarray | int]:
        """A scaled slope is penalised as if multiplied by the first, and by 2 to the second."""
        return (centred.spreads[:-1], 0) if self.standardize else (1.0, -centred.exponents[:-1])

    def slopes(self, centred: Centred, penalties: Floats, start: Floats | float = 0.0) -> Floats:
        """A column for each row of raw penalties, which has one for all slopes or for each."""
        order = np.argsort(-penalties.max(axis=1, initial=0.0), kind="stable")
        falling = np.broadcast_to(penalties[order], (len(order), centred.size))
        factor, exponents = self._units(centred)
        with np.errstate(over="ignore"):
            l1 = np.ldexp(falling * self.l1_ratio * factor, exponents - centred.exponents[-1])
            l2 = np.ldexp(falling * (1 - self.l1_ratio) * factor * factor, 2 * exponents)
            l1, l2 = (np.minimum(each * centred.weight, HEAVIEST, order="C") for each in (l1, l2))
        slopes = minimize(centred, l1, l2, 0.0 if self.positive else -np.inf, np.inf, start)
        return slopes[:, :, np.argsort(order)]

    def penalty_against(self, pull: float) -> float:
        """The least penalty that holds at zero a slope with this pull."""
        if not self.l1_ratio:
            raise GramianError(
                "With l1_ratio 0 no penalty makes all slopes zero, so there is no default range. "
                "Give the penalties, or use ridge."
            )
        return min(pull / self.l1_ratio, 1e308)

    def largest(self, centred: Centred) -> float:
        """The least penalty at which every slope is zero."""
        (factor, exponents), products = self._units(centred), centred.matrix[0, -1, :-1]
        pulls = (products if self.positive else np.abs(products)) / centred.weight
        pulls = np.divide(pulls, factor, out=np.zeros_like(pulls), where=pulls > 0)
        largest = float(rescaled(pulls, centred.exponents[-1] - exponents).max(initial=0.0))
        return self.penalty_against(largest)

    def grid(self, centred: Centred, count: int | None = None) -> Floats:
        varies = (spreads := centred.spreads[:-1]) > 0
        logs = np.log10(spreads[varies]) + centred.exponents[:-1][varies] * math.log10(2)
        return self.falling_from(self.largest(centred), logs, count)

    def falling_from(self, largest: float, log_spreads: Floats, count: int | None) -> Floats:
        """Penalties that are evenly spaced in their logarithms.

        They span three decades, and one more for each that the columns' spreads differ by: a column
        in small units is held at zero long after the others.
        """
        decades = 3 + (int(np.ptp(log_spreads)) if len(log_spreads) and not self.standardize else 0)
        count = count or min(33 * decades + 1, _MOST_PENALTIES)
        penalties: Floats = (largest or 1.0) * np.logspace(0, -decades, count)
        return penalties
