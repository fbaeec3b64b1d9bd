"""The shape of the cost: its curvatures, and the directions in which it has none."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gramian.gram.solutions.collinearity import explaining
from gramian.gram.solutions.solution import Solution
from gramian.linalg.matrices import Floats, rescaled
from gramian.pickles import portable


@portable
class Convexity(NamedTuple):
    """The Hessian X'X / m has no negative eigenvalue, so every local minimum is a global one."""

    smallest: float
    """The Hessian's least eigenvalue; 0 if the minimum is not unique."""
    largest: float
    unique: bool
    flat_directions: tuple[dict[str, float], ...]
    """Changes of the named coefficients that leave the cost as it is."""
    max_rate: float
    """Batch descent converges at any rate below this one, 2 / `largest`, and at no other."""


def _norm(matrix: Floats) -> float:
    """The largest singular value, less the last bits, which depend on LAPACK's threads."""
    if not np.isfinite(matrix).all():
        return math.inf
    return float(f"{np.linalg.norm(matrix, 2):.13g}")


def convexity_of(solution: Solution) -> Convexity:
    gram, size = solution.gram, solution.size
    exponents = gram.design.exponents[:size, None].astype(np.int64) + gram.weight_exponent
    root, unique = rescaled(solution.root[0, :size, :size], -exponents), solution.rank == size
    top = _norm(rescaled(solution.lower[0, :size, :size], exponents))
    # The least eigenvalue keeps its digits as the largest of the inverse.
    bottom = 1 / _norm(root) if unique and size else 0.0
    flat = tuple(
        {gram.names[i]: float(root[i, column] / root[column, column]) for i in (*others, column)}
        for column, others in explaining(solution, solution.aliased.tolist()).items()
    )
    smallest, largest = (value / gram.nobs * value for value in (bottom, top))
    return Convexity(smallest, largest, unique, flat, 2 / largest if largest else math.inf)
