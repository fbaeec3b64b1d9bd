"""The coordinates in which a descent moves: raw, standardised or decorrelated coefficients.

A point u is the way come from the start, so its residual is (the start's residual) - Z u, in the
response's scaled units. The update is linear in y, so those units change no step.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gramian.errors import GramianError
from gramian.gram.solutions.centred import Centred
from gramian.gram.solutions.quadratic import Quadratic
from gramian.linalg.matrices import Floats, product, quadratic, rescaled, transposed, widened

RAW, STANDARDISED, DECORRELATED = "raw", "standardised", "decorrelated"


@dataclass(frozen=True, eq=False)
class Coordinates:
    kind: str
    cost: Quadratic
    centred: Centred
    columns: Floats
    """Z and then the start's residual, as combinations (2, k, size + 1) of the working columns."""

    @property
    def size(self) -> int:
        return int(self.columns.shape[2]) - 1

    @property
    def per_row(self) -> float:
        """What turns a sum in the Gram's scaled weights into a mean over the m rows."""
        gram = self.cost.gram
        return float(rescaled(1 / gram.nobs, 2 * gram.weight_exponent))

    @cached_property
    def products(self) -> Floats:
        """The columns' cross-products, in double-double."""
        return quadratic(transposed(self.columns), self.cost.gram.working)

    @cached_property
    def hessian(self) -> Floats:
        with np.errstate(over="ignore"):
            hessian: Floats = self.products[0, :-1, :-1] * self.per_row
        if not (np.isfinite(hessian).all() and np.isfinite(self.products).all()):
            raise GramianError(
                f"The cost overflows in {self.kind} coordinates. Pass standardize=True "
                "(--standardize), or a start nearer to the answer."
            )
        return hessian

    @cached_property
    def curvatures(self) -> tuple[float, float]:
        """The Hessian's least eigenvalue outside its flat directions, and its largest.

        They are rounded, since LAPACK's last bits depend on its threads.
        """
        values, rank = np.linalg.eigvalsh(self.hessian), self.cost.solution.rank
        largest = float(f"{values[-1]:.11g}") or 1.0
        return float(f"{max(values[-max(rank, 1)], 1e-12 * largest):.3g}"), largest

    def residuals(self, points: Floats) -> Floats:
        """The columns (-u, 1) for double-double points (2, count, size)."""
        residuals = np.zeros((2, self.size + 1, points.shape[1]))
        residuals[:, :-1], residuals[0, -1] = -points.transpose(0, 2, 1), 1.0
        return residuals

    def dependencies(self, points: Floats) -> Floats:
        return product(self.columns, self.residuals(points))

    def excess(self, point: Floats) -> float:
        return float(self.cost.excess(self.dependencies(widened(point[None])))[0])


def _directions(kind: str, cost: Quadratic, centred: Centred) -> Floats:
    size = len(cost.gram.names)
    if kind == RAW:
        return cost.in_working(np.eye(size + 1, size) * rescaled(1.0, cost.exponents[:-1]))
    if kind == DECORRELATED:
        factor = cost.solution.factor
        unit = round(math.log2(centred.weight) / 2)
        return np.ldexp(factor.inverse[:, :, factor.kept], unit)
    spreads = centred.spreads[:-1]
    scales = np.divide(1.0, spreads, out=np.zeros(centred.size), where=spreads > 0)
    slopes = centred.in_working(widened(np.eye(centred.size + 1, centred.size) * scales))
    return np.concatenate([widened(np.eye(size + 1, centred.first)), slopes], axis=2)


def coordinates_of(
    kind: str, cost: Quadratic, centred: Centred, start: Floats | None
) -> Coordinates:
    """`start` holds raw coefficients; without it, the slopes are 0 and the intercept the mean."""
    if start is None:
        residual = centred.dependency(np.zeros(centred.size))[:, :, None]
    else:
        residual = cost.dependencies(start[None])
    columns = np.concatenate([_directions(kind, cost, centred), residual], axis=2)
    return Coordinates(kind, cost, centred, columns)
