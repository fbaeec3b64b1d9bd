"""Coordinate descent for SSE / 2 + Σ l1 |w| + Σ l2 w² / 2, in doubles.

A *pull* is a column's product with the residuals. A sweep's *stir* is the most by which one of its
steps moved the fitted values, in norm.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.lanes import WIDTH, at, lane_sum, load, multiply_add, splat
from gramian.kernels.compiler import Pointer, helper, kernel
from gramian.kernels.solvers.columns import Floats, Places, Starts

SLOPE, L1, L2, SQUARES, MEAN = range(5)
"""The rows of a *table*, which has a column for each slope in play."""


@helper
def _step(table: Floats, j: int, pull: float, positive: bool) -> float:
    """Move a slope to its best value, and return the change."""
    target = pull + table[SQUARES, j] * table[SLOPE, j]
    size = max((target if positive else abs(target)) - table[L1, j], 0.0)
    new = math.copysign(size, target) / (table[SQUARES, j] + table[L2, j]) + 0.0
    change, table[SLOPE, j] = new - table[SLOPE, j], new
    return change


@kernel
def sweep_products(
    products: Floats, table: Floats, pulls: Floats, positive: bool, most: int, calm: float
) -> tuple[int, float]:
    """On the columns' products, until the stir is under `calm`. Returns the sweeps and the stir."""
    size, own, stir = len(pulls), at(pulls, 0), 0.0
    for sweep in range(most):
        stir = 0.0
        for j in range(size):
            change = _step(table, j, pulls[j], positive)
            if change != 0.0:
                stir = max(stir, change * change * (table[SQUARES, j] + table[L2, j]))
                column = at(products, j * products.shape[1])
                for i in range(size):
                    own[i] -= change * column[i]
        if stir <= calm * calm:
            return sweep + 1, math.sqrt(stir)
    return most, math.sqrt(stir)


@kernel
def sweep_columns(block: Floats, table: Floats, residuals: Floats, positive: bool) -> float:
    """One sweep over centred columns, which are the block's rows. Returns the stir."""
    rows, own, stir = len(residuals), at(residuals, 0), 0.0
    whole = rows - rows % (2 * WIDTH)
    for j in range(table.shape[1]):
        column, even, odd = at(block, j * rows), splat(0.0), splat(0.0)
        for i in range(0, whole, 2 * WIDTH):
            even = multiply_add(load(column, i), load(own, i), even)
            odd = multiply_add(load(column, i + WIDTH), load(own, i + WIDTH), odd)
        pull = lane_sum(even + odd)
        for i in range(whole, rows):
            pull += column[i] * own[i]
        change = _step(table, j, pull, positive)
        if change != 0.0:
            stir = max(stir, change * change * (table[SQUARES, j] + table[L2, j]))
            for i in range(rows):
                own[i] -= change * column[i]
    return math.sqrt(stir)


@helper
def _dot(places: Pointer, values: Pointer, count: int, vector: Pointer) -> float:
    a = b = c = d = 0.0
    for k in range(0, count - 3, 4):
        a += values[k] * vector[places[k]]
        b += values[k + 1] * vector[places[k + 1]]
        c += values[k + 2] * vector[places[k + 2]]
        d += values[k + 3] * vector[places[k + 3]]
    for k in range(count - count % 4, count):
        a += values[k] * vector[places[k]]
    return (a + b) + (c + d)


@kernel
def sweep_sparse(
    starts: Starts,
    places: Places,
    values: Floats,
    chosen: NDArray[np.int64],
    table: Floats,
    residuals: Floats,
    positive: bool,
) -> float:
    """One sweep over some columns of a CSC matrix. Returns the stir.

    The columns are not centred, and neither are the residuals; so their last entry holds what
    centring adds, Σ mean · slope. The means are times the root of the total weight.
    """
    own, shift, stir = at(residuals, 0), residuals[-1], 0.0
    for j in range(len(chosen)):
        first, count = starts[chosen[j]], starts[chosen[j] + 1] - starts[chosen[j]]
        rows, entries = at(places, first), at(values, first)
        change = _step(table, j, _dot(rows, entries, count, own) + table[MEAN, j] * shift, positive)
        if change != 0.0:
            stir = max(stir, change * change * (table[SQUARES, j] + table[L2, j]))
            shift += table[MEAN, j] * change
            for k in range(count):
                own[rows[k]] -= change * entries[k]
    residuals[-1] = shift
    return math.sqrt(stir)
