"""Ridge by conjugate gradients, along its rows or along its columns."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gramian.estimators.matrix.columns import Columns, Lines, Sparse
from gramian.estimators.matrix.progress import Progress, Stop
from gramian.linalg.matrices import Floats

Map = Callable[[Floats], Floats]

_TIGHT, _STALLED = 1e-10, 1e-8
"""The goal; and what will do if rounding keeps the bound from falling further."""
_ROUNDING = 3e-15
"""A gradient under this share of its scale is rounding."""
_MOST_ITERATIONS = 10_000
_MOST_DOMINANCE = 1e9
_HEAVY, _MOST_HEAVY = 8, 1000


def _solved(
    apply: Map,
    precondition: Map,
    right: Floats,
    distance: Callable[[Floats, Floats], float],
    stop: Stop,
) -> tuple[Floats, Progress]:
    """`distance` takes the point and its residual.

    The running residual drifts, so the end is checked on the true one.
    """
    from scipy.linalg.blas import daxpy

    point, residual, count, before = np.zeros_like(right), right.copy(), 0, math.inf
    goal, most = (
        _TIGHT if stop.tolerance is None else stop.tolerance,
        stop.iterations or _MOST_ITERATIONS,
    )
    while True:
        direction = turned = precondition(residual)
        product, left = residual @ turned, distance(point, residual)
        if left <= goal or count >= most or (count and not left < before / 2):
            return point, Progress(
                max(count, 1), left, left <= (goal if count >= most else max(goal, _STALLED))
            )
        before, direction = left, direction.copy()
        while left > max(goal / 2, 1e-15) and count < most:
            stop.check()
            if not (curvature := direction @ (image := apply(direction))) > 0:
                break
            daxpy(direction, point, a=product / curvature)
            daxpy(image, residual, a=-product / curvature)
            turned, count, last = precondition(residual), count + 1, product
            product, left = residual @ turned, distance(point, residual)
            direction *= product / last
            direction += turned
        residual, count = right - apply(point), max(count, 1)


def _along_columns(Z: Columns, y: Floats, penalties: Floats, stop: Stop) -> tuple[Floats, Progress]:
    """With the gradient g, the slopes are within |g / √λ| of the minimum's, in the norm |√λ w|.

    Without any penalty there is no preconditioner, so that the slopes have the least norm.
    """
    products = Z.normal_operator()
    diagonal = np.where(Z.squares + penalties > 0, Z.squares + penalties, np.inf)
    is_plain, noise = not penalties.any(), _ROUNDING * math.sqrt(y @ y) * np.sqrt(diagonal)
    variances = 1 / np.where(penalties > 0, penalties, np.inf)
    noise[~np.isfinite(noise)] = 1.0

    def apply(slopes: Floats) -> Floats:
        return products(slopes) + penalties * slopes

    def distance(slopes: Floats, gradient: Floats) -> float:
        steepest = float(np.abs(gradient / noise).max())
        if steepest <= 10 or not penalties.all():
            return 0.0 if steepest <= 10 else steepest * _ROUNDING * 1e3
        size = slopes @ (penalties * slopes)
        return math.sqrt(gradient @ (variances * gradient) / size) if size else math.inf

    return _solved(
        apply, np.copy if is_plain else lambda g: g / diagonal, Z.pulls(y), distance, stop
    )


def _row_preconditioner(Z: Sparse, variances: Floats) -> Map:
    """The inverse of a diagonal plus the fullest columns' products, by Woodbury's identity.

    A few words or levels are in most rows, and those would make the largest eigenvalues. The
    intercept is one more such column, with no penalty.
    """
    from scipy import sparse
    from scipy.linalg.blas import dsymv

    counts = np.diff(Z.csc.indptr)
    heavy = np.argsort(-Z.squares * variances * (counts > _HEAVY))[: min(_MOST_HEAVY, Z.rows // 20)]
    light = variances.copy()
    light[heavy] = 0.0
    squared = sparse.csc_array((Z.csc.data**2, Z.csc.indices, Z.csc.indptr), Z.csc.shape)
    inverse = 1 / (1 + squared @ light)
    border = sparse.hstack(
        [Z.csc[:, heavy], *[sparse.csc_array(Z.level[:, None])] * Z.first], "csc"
    )
    border = border.tocsr()
    core = Lines.of(border).products(inverse)
    core[range(len(heavy)), range(len(heavy))] += (
        1 / variances[heavy] + 1e-10 * core.diagonal()[: len(heavy)]
    )
    core = np.asfortranarray(np.linalg.inv(core))

    def precondition(residual: Floats) -> Floats:
        amounts = dsymv(1.0, core, border.T @ (inverse * residual))
        return Z.centred(inverse * (residual - border @ amounts))

    return precondition


def _along_rows(Z: Columns, y: Floats, penalties: Floats, stop: Stop) -> tuple[Floats, Progress]:
    """The residuals solve (I + Z Z' / λ) r = y. If that leaves ρ, the slopes are within |ρ| / 2."""
    variances = 1 / penalties
    products: Map
    if isinstance(Z, Sparse):
        products = Lines.of(Z.csc).operator(variances, Z.threads)
        precondition = _row_preconditioner(Z, variances)
    else:
        products, precondition = lambda r: Z.fitted(variances * Z.pulls(r)), np.copy

    def distance(residuals: Floats, left: Floats) -> float:
        size, misfit = residuals @ y - residuals @ left - residuals @ residuals, left @ left
        return math.sqrt(misfit / size) / 2 if size > 0 else math.inf if misfit else 0.0

    residuals, progress = _solved(
        lambda r: Z.centred(products(r)) + r, precondition, y, distance, stop
    )
    return variances * Z.pulls(residuals), progress


def iterated_slopes(
    Z: Columns, y: Floats, penalties: Floats, stop: Stop
) -> tuple[Floats, Progress]:
    # Along the rows, the slope of a column that dwarfs its penalty is a product that cancels.
    is_even = (Z.squares < _MOST_DOMINANCE * penalties).all()
    if np.count_nonzero(Z.squares) > Z.rows >= 20 and is_even:
        return _along_rows(Z, y, penalties, stop)
    return _along_columns(Z, y, penalties, stop)
