"""Linear combinations of each row's functions: predictions, residuals and whitened rows."""

from collections.abc import Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import add_product
from gramian.kernels.arithmetic.lanes import (
    LINE,
    WIDTH,
    aligned,
    at,
    keep_alive,
    lane_sum,
    load,
    multiply_add,
    round_up,
    splat,
    store,
)
from gramian.kernels.arithmetic.prefetch import prefetch
from gramian.kernels.compiler import Pointer, helper, kernel_with
from gramian.kernels.rowwise.addresses import doubles_at
from gramian.kernels.rowwise.moments import COLUMN, FIRST, TABLE, scales_of
from gramian.kernels.rowwise.packing import pack

_BLOCK = 128
_STRIDE = _BLOCK + LINE


@helper
def _combine_plain(
    factors: Pointer, count: int, packed: Pointer, rows: int, sums: Pointer, ahead: Pointer
) -> None:
    """Meanwhile, prefetch the stretch of memory whose address and item size are in `ahead`."""
    for r in range(0, rows, 4 * WIDTH):
        prefetch(doubles_at(ahead[0] + r * ahead[1]), WIDTH * ahead[1] // 2)
        a = b = c = d = splat(0.0)
        for j in range(count - 1, -1, -1):  # the constant, often the largest, comes last
            factor, values = splat(factors[j]), at(packed, j * _STRIDE + r)
            a = multiply_add(factor, load(values, 0), a)
            b = multiply_add(factor, load(values, WIDTH), b)
            c = multiply_add(factor, load(values, 2 * WIDTH), c)
            d = multiply_add(factor, load(values, 3 * WIDTH), d)
        store(sums, r, a)
        store(sums, r + WIDTH, b)
        store(sums, r + 2 * WIDTH, c)
        store(sums, r + 3 * WIDTH, d)


@helper
def _combine_exact(
    factors: Pointer, below: int, count: int, packed: Pointer, low: int, rows: int, sums: Pointer
) -> None:
    for r in range(2 * _BLOCK):
        sums[r] = 0.0
    for j in range(count):
        factor, factor_low = splat(factors[j]), splat(factors[below + j])
        values = at(packed, j * _STRIDE)
        for r in range(0, rows, WIDTH):
            high, rest = add_product(
                load(sums, r),
                load(sums, _BLOCK + r),
                factor,
                factor_low,
                load(values, r),
                load(values, low + r),
            )
            store(sums, r, high)
            store(sums, _BLOCK + r, rest)


def _work(table: Sized, _: object, parents: Sized, entries: Sized, *others: Any) -> float:
    start, stop, combinations = others[1:4]
    columns = len(table) + len(parents) + len(entries)
    return columns * max(stop - start, 4 * WIDTH) * (1 + combinations.shape[1])


@kernel_with(work=_work)
def project(
    table: NDArray[np.int64],
    frame: NDArray[np.float64],
    parents: NDArray[np.int64],
    entries: NDArray[np.int64],
    cells: NDArray[np.int32],
    start: int,
    stop: int,
    combinations: NDArray[np.float64],
    written: int,
    exact: bool,
    out: NDArray[np.float64],
    offset: int,
) -> bool:
    """Apply each combination to rows `start:stop`, and say whether every result is finite.

    The first `written` results go to the rows of `out`, from column `offset`. If there are more,
    the sum of their squares goes to the next row. The first combination reads every variable, so
    that it is NaN where one is.
    """
    variables, columns = len(table), len(table) + len(parents)
    count, size = combinations.shape[1:]
    low, below = columns * _STRIDE, count * size
    buffer, small = np.zeros(2 * low + 3 * _BLOCK + LINE), np.zeros(variables + 3)
    ahead, ends = np.empty(2 * variables, np.int64), np.full(count, columns)
    packed = aligned(at(buffer, 0))
    sums, squares = at(packed, 2 * low), at(packed, 2 * low + 2 * _BLOCK)
    scales_of(frame, at(small, 3))
    for m in range(1, count):
        while ends[m] and combinations[0, m, ends[m] - 1] == 0.0:
            ends[m] -= 1
    check = splat(0.0)
    for first in range(start, stop, _BLOCK):
        rows = min(_BLOCK, stop - first)
        padded = round_up(rows, WIDTH)
        pack(
            at(table, 0),
            variables,
            at(frame, 0),
            at(small, 3),
            at(parents, 0),
            columns,
            first,
            rows,
            packed,
            _STRIDE,
            low,
            exact,
            at(small, 0),
            at(ahead, 0),
        )
        for m in range(count):
            factors = at(combinations, m * size)
            if exact:
                _combine_exact(factors, below, ends[m], packed, low, padded, sums)
            else:
                coming = at(ahead, 2 * min(m + 1, variables - 1))
                _combine_plain(factors, ends[m], packed, padded, sums, coming)
            for e in range(len(entries)):
                codes = at(cells, entries[e, TABLE] * cells.shape[1] + first)
                by_cell = at(factors, entries[e, FIRST])
                values = at(packed, entries[e, COLUMN] * _STRIDE)
                for r in range(rows):
                    factor = at(by_cell, codes[r])
                    if exact:
                        sums[r], sums[_BLOCK + r] = add_product(
                            sums[r],
                            sums[_BLOCK + r],
                            factor[0],
                            factor[below],
                            values[r],
                            values[low + r],
                        )
                    else:
                        sums[r] += factor[0] * values[r]
            for r in range(0, padded, WIDTH):
                value = load(sums, r)
                check = check + (value - value)
                if m >= written:
                    so_far = load(squares, r) if m > written else splat(0.0)
                    store(squares, r, multiply_add(value, value, so_far))
            if m < written or m == count - 1:
                result = sums if m < written else squares
                target = at(out, min(m, written) * out.shape[1] + offset + first - start)
                for r in range(rows):
                    target[r] = result[r]
    keep_alive((buffer, small, ahead))
    return bool(lane_sum(check) == 0.0)
