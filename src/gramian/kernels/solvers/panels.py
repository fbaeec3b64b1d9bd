"""Cholesky factors with their inverses, which leave out columns that earlier ones explain.

The factorisation works on *rows* shaped (2, 2 * half + SLACK, stride). The top half becomes L and
the bottom half the inverse of L', as if the identity stood under the matrix. A column that is left
out is zero in L, and in the inverse holds its dependency: the combination, with 1 on itself, whose
sum of squares is its pivot. A response is a column that is always left out, so its dependency holds
the coefficients and its pivot is the sum of squared errors.

*Rules* have a column for each of the matrix's, and the rows `FLOOR`, a share of the diagonal to
take away first; `NOISE`, the norm of its rounding error, or -1 if it is always to be left out; and
`TOLERANCE`, the pivot at or under which it is left out whatever the noise.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import (
    add,
    add_multiple,
    divide,
    multiply,
    square_root,
    squared,
    two_sum,
)
from gramian.kernels.arithmetic.lanes import at, keep_alive
from gramian.kernels.compiler import Pointer, helper, kernel_with
from gramian.kernels.rowwise.maps import Sparse, combine_rows

PANEL = 64
FLOOR, NOISE, TOLERANCE = range(3)
PIVOT, THRESHOLD, KEPT = range(3)
"""The rows of a *verdict*: what earlier columns leave of each column's sum of squares, the least
that counts as more than rounding, and 1 where the column is kept."""


@helper
def _subtract(
    target: Pointer, source: Pointer, low: int, by: int, start: int, stop: int, exact: bool
) -> None:
    """target[start:stop] -= source[by] * source[start:stop]."""
    factor, to, taken = -source[by], at(target, start), at(source, start)
    if exact:
        add_multiple(to, low, factor, -source[low + by], taken, low, stop - start)
    else:
        for i in range(stop - start):
            to[i] += factor * taken[i]


@helper
def _subtract_four(
    target: Pointer, sources: Pointer, width: int, by: int, half: int, size: int
) -> None:
    """A plain `_subtract` of four columns in one sweep, over the inverse too unless `half` is 0."""
    to, a = at(target, by), at(sources, by)
    b, c, d = at(a, width), at(a, 2 * width), at(a, 3 * width)
    by_a, by_b, by_c, by_d = a[0], b[0], c[0], d[0]
    for i in range(half if half else size - by):
        to[i] -= (by_a * a[i] + by_b * b[i]) + (by_c * c[i] + by_d * d[i])


@helper
def factor_panel(
    matrix: Pointer,
    size: int,
    rules: Pointer,
    first: int,
    panel: NDArray[np.float64],
    exact: bool,
    invert: bool,
    rows: Pointer,
    shape: tuple[int, int],
    verdict: Pointer,
) -> None:
    """Finish the columns from `first`, given in `panel` the products of the earlier ones."""
    half, width = panel.shape[2] // 2, panel.shape[2]
    low, last = panel.shape[1] * width, min(first + panel.shape[1], size)
    for j in range(first, last):
        column, given = at(panel, (j - first) * width), at(matrix, j * size + j)
        rest = at(column, j)
        for i in range(size - j):
            given_low = given[size * size + i] if exact else 0.0
            rest[i], rest[low + i] = add(given[i], given_low, -rest[i], -rest[low + i])
        column[j] -= rules[FLOOR * size + j] * given[0]
        if invert:
            above = at(column, half)
            for i in range(first):
                above[i], above[low + i] = two_sum(-above[i], -above[low + i])
            column[half + j] = 1.0
        done = first
        while not exact and done + 4 <= j:
            _subtract_four(column, at(panel, (done - first) * width), width, j, half * invert, size)
            done += 4
        for c in range(done, j):
            earlier = at(panel, (c - first) * width)
            if earlier[j] != 0.0:
                _subtract(column, earlier, low, j, j, size, exact)
                if invert:
                    _subtract(column, earlier, low, j, half, half + c + 1, exact)
        threshold = 0.0
        if invert:
            for i in range(j + 1):
                error = column[half + i] * rules[NOISE * size + i]
                threshold += error * error
        threshold = max(threshold, rules[TOLERANCE * size + j])
        kept = rules[NOISE * size + j] >= 0.0 and column[j] > threshold
        verdict[PIVOT * size + j], verdict[THRESHOLD * size + j] = column[j], threshold
        verdict[KEPT * size + j] = kept
        if kept:
            root, root_low = square_root(column[j], column[low + j])
            by, by_low = divide(1.0, 0.0, root, root_low)
            for i in range(half + 1 if invert else size - j):
                rest[i], rest[low + i] = multiply(rest[i], rest[low + i], by, by_low)
        else:
            for i in range(j, size):
                column[i] = column[low + i] = 0.0
    row_low, stride = shape
    for i in range(first, size):
        for j in range(first, min(i + 1, last)):
            rows[i * stride + j] = panel[0, j - first, i]
            if exact:
                rows[row_low + i * stride + j] = panel[1, j - first, i]
    for i in range(half, half + last if invert else half):
        for j in range(max(first, i - half), last):
            rows[i * stride + j] = panel[0, j - first, i]
            if exact:
                rows[row_low + i * stride + j] = panel[1, j - first, i]


@helper
def _clear(panel: NDArray[np.float64], first: int) -> None:
    """Zero what this panel used: its part of L, and of the inverse, which follows it."""
    width = panel.shape[2]
    for row in range(2 * panel.shape[1]):
        used = at(panel, row * width + first)
        for i in range(min(width // 2 + PANEL, width - first)):
            used[i] = 0.0


@kernel_with(
    work=lambda matrices, *rest: matrices.size * matrices.shape[2] / (2 if rest[3] else 20)
)
def factor_panels(
    matrices: NDArray[np.float64],
    rules: NDArray[np.float64],
    first: int,
    panel: NDArray[np.float64],
    exact: bool,
    invert: bool,
    rows: NDArray[np.float64],
    verdicts: NDArray[np.float64],
) -> None:
    """Factor a batch of matrices of at most `PANEL` columns, or one panel of a wider matrix."""
    size = matrices.shape[2]
    shape = (rows.shape[2] * rows.shape[3], rows.shape[3])
    for item in range(len(matrices)):
        factor_panel(
            at(matrices, item * 2 * size * size),
            size,
            at(rules, item * 3 * size),
            first,
            panel,
            exact,
            invert,
            at(rows, item * 2 * shape[0]),
            shape,
            at(verdicts, item * 3 * size),
        )
        _clear(panel, first)


@kernel_with(work=lambda rows, *_: rows.shape[2])
def assess(
    rows: NDArray[np.float64],
    half: int,
    verdict: NDArray[np.float64],
    squares: NDArray[np.float64],
    centred: bool,
    response: int,
) -> tuple[int, float, float, float]:
    """The rank; the response's pivot; the size of its residual before anything cancels; and the
    smallest share of a kept column's sum of squares, about its mean if `centred`, that is left."""
    rank, scale, least_share = 0, 0.0, 1.0
    for j in range(response + 1):
        spread = abs(squares[j] - centred * squared(rows[0, j, 0]))
        scale += abs(rows[0, half + j, response]) * math.sqrt(spread)
        if verdict[KEPT, j]:
            rank += 1
            if verdict[PIVOT, j] < least_share * spread:
                least_share = verdict[PIVOT, j] / spread
    return rank, verdict[PIVOT, response], scale, least_share


@kernel_with(work=lambda back, rows, *_: 2 * len(back[1]) * rows.shape[2])
def read_solution(
    back: Sparse,
    rows: NDArray[np.float64],
    half: int,
    verdict: NDArray[np.float64],
    exponents: NDArray[np.float64],
    response: int,
) -> NDArray[np.float64]:
    """Coefficients, and standard errors at a sum of squares of 1, through the map `back`."""
    starts, indices, values = back
    size, count = verdict.shape[1], len(starts) - 1
    out, row = np.empty((2, count)), np.empty(2 * size)
    inverse = (starts, indices + half, values)
    for i in range(count):
        for j in range(2 * size):
            row[j] = 0.0
        combine_rows(inverse, i, rows, size, at(row, 0), size)
        squares = 0.0
        for j in range(size):
            squares += verdict[KEPT, j] * row[j] * row[j]
        shift = int(exponents[response] - exponents[i])
        out[0, i] = math.ldexp(0.0 - row[response], shift)
        out[1, i] = math.ldexp(math.sqrt(squares), shift)
    keep_alive(row)
    return out
