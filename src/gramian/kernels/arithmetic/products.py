"""All dot products between two sets of vectors, blocked for the caches."""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.lanes import (
    WIDTH,
    address_of,
    at,
    keep_alive,
    lane_sum,
    larger_magnitude,
    load,
    multiply_add,
    splat,
)
from gramian.kernels.arithmetic.tiles import (
    ACROSS,
    EXACT,
    EXACT_DOWN,
    EXACT_WITH_LOW,
    MIDDLE_DOWN,
    PLAIN,
    PLAIN_DOWN,
    exact_tile,
    exact_tile_with_low,
    middle_plain_tile,
    plain_tile,
    short_plain_tile,
)
from gramian.kernels.compiler import Pointer, helper, kernel

DEPTH = 512
"""The longest stretch that is summed in registers: at most 128 terms to a lane."""
SLACK = 4
"""Vectors that must be readable past the last: tiles overhang."""
_PANEL = 96  # vectors kept in the second-level cache while the others stream past
_GRID = 2.0**-21
_SHORT_SQUARES = 2.0**53 * _GRID * _GRID


@helper
def measure(
    vectors: Pointer, count: int, layout: tuple[int, int, int], norms: Pointer
) -> tuple[int, int]:
    """Store the vectors' norms. Give the cheapest exact mode, and how many leading ones are short.

    A *short* vector, such as a column of counts, lies on a grid and has a small norm. By
    Cauchy-Schwarz every partial sum of two such fits a double, so their plain product is exact.
    """
    stride, low, depth = layout
    mode, short, rounder = EXACT, 0, splat(1.5 * 2.0**52 * _GRID)
    for j in range(count):
        vector = at(vectors, j * stride)
        squares = lows = off_grid = splat(0.0)
        for r in range(0, depth, WIDTH):  # all at once, since each sum waits for its last term
            value = load(vector, r)
            squares = multiply_add(value, value, squares)
            lows = larger_magnitude(lows, load(vector, low + r))
            if short == j:
                off_grid = larger_magnitude(off_grid, value + rounder - rounder - value)
        norms[j] = math.sqrt(lane_sum(squares))
        if lane_sum(lows) != 0.0:
            mode = EXACT_WITH_LOW
        elif (short == j) & (lane_sum(off_grid) == 0.0) & (lane_sum(squares) < _SHORT_SQUARES):
            short += 1
    return mode, short


@helper
def add_products(
    a: tuple[Pointer, Pointer],
    a_start: int,
    a_stop: int,
    b: tuple[Pointer, Pointer],
    b_count: int,
    layout: tuple[int, int, int],
    out: tuple[Pointer, int, int],
    mode: int,
    diagonal_from: int,
    ahead: Pointer,
    stretches: int,
) -> None:
    """out[i, j] += a[i] @ b[j], with the arguments as tiles take them.

    Unless `diagonal_from` is 0, only the lower triangle is wanted, and from that column on only
    its diagonal. `b` and the rows of `out` are padded with zeros to a multiple of four. The
    stretches of memory in `ahead` are prefetched evenly, so that reading overlaps arithmetic.
    """
    stride, down = layout[0], PLAIN_DOWN if mode == PLAIN else EXACT_DOWN
    tiles = ((a_stop - a_start) // down + 1) * ((a_start + b_count) // ACROSS + 1) // 2
    credit = fetched = 0
    for panel in range(0, b_count if a_stop > a_start else 0, _PANEL):
        # The tile that is not full goes at the top, where a triangle's rows are shortest.
        for end in range(a_start + (a_stop - a_start - 1) % down + 1, a_stop + 1, down):
            i = max(end - down, a_start)
            rows = end - i
            left = (at(a[0], i * stride), at(a[1], i))
            stop = min(panel + _PANEL, i + rows if diagonal_from else b_count)
            for j in range(panel, stop, ACROSS):
                if (0 < diagonal_from <= j) & (j + ACROSS <= i):
                    continue
                credit += stretches
                # An idle prefetch needs a mapped address, or it walks the page tables each time.
                first = second = address_of(ahead)
                first_size = second_size = 0
                if (credit > 0) & (fetched < stretches):
                    first, first_size = ahead[2 * fetched], ahead[2 * fetched + 1]
                    credit, fetched = credit - tiles, fetched + 1
                if (credit > 0) & (fetched < stretches):
                    second, second_size = ahead[2 * fetched], ahead[2 * fetched + 1]
                    credit, fetched = credit - tiles, fetched + 1
                coming = (first, first_size, second, second_size)
                right = (at(b[0], j * stride), at(b[1], j))
                totals = (at(out[0], i * out[1] + j), out[1], out[2])
                if mode == EXACT:
                    exact_tile(left, right, layout, totals, coming, rows)
                elif mode == EXACT_WITH_LOW:
                    exact_tile_with_low(left, right, layout, totals, coming, rows)
                elif rows > MIDDLE_DOWN:
                    plain_tile(left, right, layout, totals, coming, rows)
                elif rows > 2:
                    middle_plain_tile(left, right, layout, totals, coming, rows)
                else:
                    short_plain_tile(left, right, layout, totals, coming, rows)


@kernel
def add_row_products(
    rows: NDArray[np.float64],
    a_start: int,
    a_stop: int,
    b_start: int,
    b_stop: int,
    start: int,
    stop: int,
    exact: bool,
    out: NDArray[np.float64],
) -> None:
    """out[i - a_start, j] += rows[i, start:stop] @ rows[j, start:stop] for i in a and j in b.

    `rows` ends in `SLACK` spare rows; `b` spans a multiple of four, and `start:stop` of a line.
    """
    stride, low = rows.shape[2], rows.shape[1] * rows.shape[2]
    a_count, b_count = a_stop - a_start, b_stop - b_start
    norms, nothing = np.zeros(a_count + b_count + SLACK), np.zeros(1, np.int64)
    totals = (at(out, b_start), out.shape[2], out.shape[1] * out.shape[2])
    for first in range(start, stop, DEPTH):
        layout = (stride, low, min(DEPTH, stop - first))
        a = (at(rows, a_start * stride + first), at(norms, 0))
        b = (at(rows, b_start * stride + first), at(norms, a_count))
        mode = PLAIN
        if exact:
            mode = measure(a[0], a_count, layout, a[1])[0]
            mode = max(mode, measure(b[0], b_count, layout, b[1])[0])
        add_products(a, 0, a_count, b, b_count, layout, totals, mode, 0, at(nothing, 0), 0)
    keep_alive((norms, nothing))
