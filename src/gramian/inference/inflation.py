"""Variance inflation by term: Fox and Monette's generalised factor, for one column the VIF."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gramian.gram.algebra import Floats, product, transposed
from gramian.inference.products import factor_of
from gramian.kernels.cholesky import PIVOT
from gramian.solvers.least_squares import Solution


def _log_volume(rows: Floats) -> float:
    """The logarithm of the determinant of rows @ rows.T."""
    pivots = factor_of(product(rows, transposed(rows)), 0.0).verdict[PIVOT]
    return float(np.log(pivots).sum()) if (pivots > 0).all() else math.nan


def inflation_factors(solution: Solution) -> Iterator[tuple[str, int, float]]:
    """Each term with its kept columns' number and factor, det(C_tt) det((C⁻¹)_tt) for centred C."""
    first = int(solution.gram.formula.intercept)
    kept, terms = np.flatnonzero(solution.factor.kept)[first:], solution.gram.design.terms
    columns: dict[str, list[int]] = {term: [] for term in terms[first:]}
    for column in kept.tolist():
        columns[terms[column]].append(column)
    for term, own in columns.items():
        volumes = (_log_volume(m[:, own][:, :, kept]) for m in (solution.lower, solution.root))
        yield term, len(own), math.exp(min(sum(volumes), 700.0)) if own else math.nan
