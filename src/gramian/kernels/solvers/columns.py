"""Passes over a matrix that is kept in memory. A *line* is a row of CSR, or a column of CSC."""

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import squared
from gramian.kernels.arithmetic.lanes import WIDTH, at, lane_sum, load, multiply_add, splat
from gramian.kernels.compiler import kernel

Floats = NDArray[np.float64]
Starts = NDArray[np.int64]
Places = NDArray[np.uint32]
"""Unsigned, so that no index is checked for being negative."""


@kernel
def add_moments(lines: Floats, are_rows: bool, weights: Floats, first: int, out: Floats) -> None:
    """For columns from `first`: the weighted sums of x - x₀ and of its square, x₀ being row 0."""
    count, rows = out.shape[1], len(weights)
    sums, squares = at(out, 0), at(out, count)
    for i in range(rows if are_rows else 0):
        row, top, weight = at(lines, i * lines.shape[1] + first), at(lines, first), weights[i]
        for j in range(count):
            sums[j] += weight * (row[j] - top[j])
            squares[j] += weight * squared(row[j] - top[j])
    for j in range(0 if are_rows else count):
        column, whole = at(lines, (first + j) * rows), rows - rows % WIDTH
        total = square = splat(0.0)
        for i in range(0, whole, WIDTH):
            offset = load(column, i) - splat(column[0])
            weighted = offset * load(at(weights, 0), i)
            total, square = total + weighted, multiply_add(weighted, offset, square)
        sums[j], squares[j] = lane_sum(total), lane_sum(square)
        for i in range(whole, rows):
            sums[j] += weights[i] * (column[i] - column[0])
            squares[j] += weights[i] * squared(column[i] - column[0])


@kernel
def add_line_products(
    starts: Starts, places: Places, values: Floats, factors: Floats, out: Floats
) -> None:
    """Add each line's products with itself, times its factor, to the lower triangle."""
    for line in range(len(factors)):
        for a in range(starts[line], starts[line + 1]):
            row, value = at(out, places[a] * len(out)), values[a] * factors[line]
            for b in range(np.uint64(starts[line]), np.uint64(a + 1)):
                row[places[b]] += value * values[b]


@kernel
def apply_line_products(
    starts: Starts, places: Places, values: Floats, factors: Floats, vector: Floats, out: Floats
) -> None:
    """Put those same products, times the vector, in `out`."""
    out[:] = 0.0
    for line in range(len(factors)):
        first, last, total = np.uint64(starts[line]), np.uint64(starts[line + 1]), 0.0
        for a in range(first, last):
            total += values[a] * vector[places[a]]
        total *= factors[line]
        for a in range(first, last):
            out[places[a]] += total * values[a]


@kernel
def copy_centred(
    lines: Floats, by_row: bool, chosen: NDArray[np.int64], means: Floats, out: Floats
) -> None:
    """Some columns less their means, into the rows of `out`."""
    rows = out.shape[1]
    step = 32 if by_row else rows  # so that the rows being read stay in the cache
    down, across = (lines.shape[1], 1) if by_row else (1, rows)
    for start in range(0, rows, step):
        for k, j in enumerate(chosen):
            source, target = at(lines, start * down + j * across), at(out, k * rows + start)
            for i in range(min(step, rows - start)):
                target[i] = source[i * down] - means[j]
