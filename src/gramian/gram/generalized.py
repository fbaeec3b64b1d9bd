"""Least squares under correlated noise, whose Gram is [X y]' V⁻¹ [X y].

V⁻¹ is applied in doubles, so not to the model's columns, but to orthonormal ones with their span:
the whitened predictors, and last the least-squares residual. Units and origins then cost no digit.
"""

from __future__ import annotations

import math

import numpy as np

from gramian.errors import GramianError
from gramian.gram.projection.predictor import directions
from gramian.gram.solutions.solution import Solution
from gramian.linalg.cross_products import factor_of
from gramian.linalg.matrices import Floats, plus, product, quadratic, transposed


def orthonormal_columns(plain: Solution) -> Floats:
    """As rows that combine the functions. Each is made of itself and earlier ones."""
    if not plain.sse:
        raise GramianError(
            "The fixed terms fit every row exactly, so there is no noise to describe. Use fit."
        )
    rows = directions(plain, [*np.flatnonzero(plain.factor.kept).tolist(), plain.response])
    factor = factor_of(quadratic(rows, plain.gram.moments), 0.0)
    return product(transposed(factor.inverse), rows)


def generalized_moments(plain: Solution, columns: Floats, root: Floats) -> Floats:
    """The functions' products, if those of the orthonormal `columns` are root root'."""
    moments = plain.gram.moments
    along = transposed(product(columns, moments))
    weighed = product(along, root)
    outside = plus(moments, -product(along, transposed(along)))
    return plus(outside, product(weighed, transposed(weighed)))


def log_determinant(solution: Solution) -> float:
    """Of X' V⁻¹ X, for the kept columns in their own units."""
    gram, kept = solution.gram, np.flatnonzero(solution.factor.kept)
    exponents = gram.design.exponents[kept] + gram.weight_exponent
    return float(np.log(solution.factor.pivots[kept]).sum() + exponents.sum() * math.log(4))
