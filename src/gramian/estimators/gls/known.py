"""Noise whose covariance matrix is known, but for its scale."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.wide.problem import matrix_of
from gramian.execution.rows import Rows
from gramian.formula.layout import Indices
from gramian.gram.projection.whitening import RowsSeen, Whitening
from gramian.io.chunk import same
from gramian.io.memory.sparse import is_sparse
from gramian.linalg.interrupts import interruptibly
from gramian.linalg.lapack import one_thread
from gramian.linalg.matrices import Floats
from gramian.options import Data

_LEAST_PIVOT = 1e-13
"""Of a row's variance, the share that the other rows must leave."""


def covariance_matrix(given: Data) -> Any:
    matrix = matrix_of(given, "covariance")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        hint = " For independent rows, give fit weights of 1 / variance." * (matrix.ndim == 1)
        raise GramianError(
            f"covariance must be a square matrix, not of the shape {matrix.shape}.{hint}"
        )
    return matrix.astype(np.float64, copy=False)


def whitened_rows(rows: Rows, whitening: Whitening) -> tuple[Floats, Indices]:
    """The orthonormal columns, the residual last; and the positions of the rows that they have."""
    parts, positions, first, seen = [], [], 0, RowsSeen()
    for chunk in rows.in_sequence().map(same):
        for slab in whitening.slabs(chunk):
            seen = seen.with_rows(slab.values[0], slab.weights)
            parts.append(np.roll(slab.values, -1, axis=0))
            positions.append(first + np.arange(chunk.rows)[slab.rows])
        first += chunk.rows
    whitening.require(seen)
    values = np.hstack(parts) * math.sqrt(whitening.unit)
    values[-1] /= math.sqrt(whitening.expected.sse)
    return values, np.concatenate(positions)


def _not_definite(row: int | None) -> GramianError:
    place = "" if row is None else f": it leaves row {row:,} no variance of its own"
    return GramianError(f"covariance is not positive definite{place}.")


def _dense(correlations: Floats, columns: Floats, positions: Indices) -> tuple[Floats, Floats]:
    from scipy.linalg import solve_triangular

    try:
        lower = np.linalg.cholesky(correlations)
    except np.linalg.LinAlgError:
        raise _not_definite(None) from None
    if (pivots := lower.diagonal() ** 2).min() < _LEAST_PIVOT:
        raise _not_definite(positions[pivots.argmin()])
    return solve_triangular(lower, columns, lower=True, check_finite=False), pivots


def _sparse(correlations: Any, columns: Floats, positions: Indices) -> tuple[Floats, Floats]:
    """Without pivoting, the factors of a symmetric matrix are L and D L'."""
    from scipy.sparse.linalg import splu

    try:
        factor = splu(correlations.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    except RuntimeError:
        raise _not_definite(None) from None
    pivots = (upper := factor.U).diagonal()
    if pivots.min() < _LEAST_PIVOT or (factor.perm_r != factor.perm_c).any():
        raise _not_definite(positions[np.argsort(factor.perm_c)[pivots.argmin()]])
    solved = factor.solve(np.asfortranarray(columns))[np.argsort(factor.perm_c)]
    return upper @ solved / np.sqrt(pivots)[:, None], pivots


def decorrelated(
    matrix: Any, values: Floats, positions: Indices, read: int
) -> tuple[Floats, float, float]:
    """The columns under V^(-1/2), log |V|, and the mean variance: V is the matrix over that."""
    import scipy.linalg  # noqa: F401  (its BLAS must be limited too)

    if matrix.shape[0] != read:
        raise GramianError(
            f"covariance is {matrix.shape[0]:,} × {matrix.shape[0]:,}, but the source has {read:,} "
            "rows. It needs a line for each, also for those that are dropped."
        )
    matrix = matrix if len(positions) == read else matrix[positions][:, positions]
    if not np.isfinite(matrix.data if is_sparse(matrix) else matrix).all():
        raise GramianError("covariance must be finite.")
    if (variances := matrix.diagonal()).min() <= 0:
        raise _not_definite(positions[variances.argmin()])
    units, scale = variances**-0.5, float(variances.mean())
    correlations = matrix * units * units[:, None]
    if abs(correlations - correlations.T).max() > 1e-6:
        raise GramianError("covariance must be symmetric.")
    whiten, columns = (
        _sparse if is_sparse(matrix) else _dense,
        (values * units).T * math.sqrt(scale),
    )
    with one_thread():
        found, pivots = interruptibly(
            partial(whiten, correlations, columns, positions), len(units) // 6
        )
    return found.T, float(np.log(pivots).sum() + np.log(variances / scale).sum()), scale
