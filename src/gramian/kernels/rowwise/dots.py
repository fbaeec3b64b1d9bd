"""One plain combination of unpacked float64 columns: predictions at the speed of memory."""

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.lanes import (
    WIDTH,
    at,
    keep_alive,
    lane_sum,
    load,
    multiply_add,
    splat,
    store,
)
from gramian.kernels.compiler import Pointer, helper, kernel_with
from gramian.kernels.rowwise.addresses import ADDRESS, STRIDE, doubles_at

_BLOCK = 1024


@helper
def _along_rows(
    table: NDArray[np.int64],
    start: int,
    rows: int,
    origins: Pointer,
    factors: Pointer,
    out: Pointer,
) -> None:
    """The last lanes of a row overlap the ones before, so their repeated factors are zero."""
    count = len(table)
    whole = (count - 1) // WIDTH * WIDTH
    stride, quarter = table[0, STRIDE], (rows + 3) // 4
    first = table[0, ADDRESS] + start * stride
    for r in range(quarter):  # four streams keep more reads in flight
        s, t = min(r + quarter, rows - 1), min(r + 2 * quarter, rows - 1)
        u = min(r + 3 * quarter, rows - 1)
        a, b = doubles_at(first + r * stride), doubles_at(first + s * stride)
        c, d = doubles_at(first + t * stride), doubles_at(first + u * stride)
        sum_a = sum_b = sum_c = sum_d = splat(0.0)
        for j in range(0, count, WIDTH):
            i = min(j, count - WIDTH)
            origin, factor = load(origins, i), load(factors, j if j < whole else count)
            sum_a = multiply_add(load(a, i) - origin, factor, sum_a)
            sum_b = multiply_add(load(b, i) - origin, factor, sum_b)
            sum_c = multiply_add(load(c, i) - origin, factor, sum_c)
            sum_d = multiply_add(load(d, i) - origin, factor, sum_d)
        out[r], out[s] = lane_sum(sum_a), lane_sum(sum_b)
        out[t], out[u] = lane_sum(sum_c), lane_sum(sum_d)


@helper
def _down_columns(
    table: NDArray[np.int64],
    start: int,
    rows: int,
    origins: Pointer,
    factors: Pointer,
    out: Pointer,
) -> None:
    count, whole = len(table), rows - rows % WIDTH
    for r in range(rows):
        out[r] = 0.0
    for j in range(0, count, 4):
        k, m, n = min(j + 1, count - 1), min(j + 2, count - 1), min(j + 3, count - 1)
        a, b = doubles_at(table[j, ADDRESS] + 8 * start), doubles_at(table[k, ADDRESS] + 8 * start)
        c, d = doubles_at(table[m, ADDRESS] + 8 * start), doubles_at(table[n, ADDRESS] + 8 * start)
        shifts = splat(origins[j]), splat(origins[k]), splat(origins[m]), splat(origins[n])
        by = splat(factors[j]), splat(factors[k] * (k > j))
        more = splat(factors[m] * (m > k)), splat(factors[n] * (n > m))
        for r in range(0, whole, WIDTH):
            total = multiply_add(load(a, r) - shifts[0], by[0], load(out, r))
            total = multiply_add(load(b, r) - shifts[1], by[1], total)
            total = multiply_add(load(c, r) - shifts[2], more[0], total)
            store(out, r, multiply_add(load(d, r) - shifts[3], more[1], total))
    for r in range(whole, rows):
        for j in range(count):
            out[r] += (doubles_at(table[j, ADDRESS])[start + r] - origins[j]) * factors[j]


@kernel_with(work=lambda table, *others: 2 * len(table) * len(others[-1]))
def dot_rows(
    table: NDArray[np.int64],
    origins: NDArray[np.float64],
    slopes: NDArray[np.float64],
    constant: float,
    out: NDArray[np.float64],
) -> int:
    """out = constant + (columns - origins) @ slopes.

    Returns 1 if all is finite, 0 if not, and -1, with nothing done, unless the columns are each
    contiguous or lie side by side and fill the lanes.
    """
    count, by_column, by_row = len(table), True, len(table) >= WIDTH
    factors = np.zeros(count + WIDTH)
    for j in range(count):
        by_column &= table[j, STRIDE] == 8
        by_row &= table[j, STRIDE] == table[0, STRIDE]
        by_row &= table[j, ADDRESS] == table[0, ADDRESS] + 8 * j
        factors[j] = slopes[j]
        if by_row and j >= (count - 1) // WIDTH * WIDTH:
            factors[WIDTH + j] = slopes[j]
    if not (by_column or by_row):
        return -1
    finite = True
    for start in range(0, len(out), _BLOCK):
        rows, part = min(_BLOCK, len(out) - start), at(out, start)
        if by_column:
            _down_columns(table, start, rows, at(origins, 0), at(factors, 0), part)
        else:
            _along_rows(table, start, rows, at(origins, 0), at(factors, 0), part)
        for r in range(rows):
            part[r] += constant
            finite &= part[r] - part[r] == 0.0
    keep_alive(factors)
    return int(finite)
