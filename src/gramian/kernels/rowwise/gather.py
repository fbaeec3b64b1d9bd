"""Scattered runs of a block's rows, written out row by row for a loop that visits them."""

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.lanes import (
    LINE,
    WIDTH,
    aligned,
    at,
    keep_alive,
    load,
    multiply_add,
    round_up,
    splat,
    store,
)
from gramian.kernels.compiler import kernel
from gramian.kernels.rowwise.maps import Sparse
from gramian.kernels.rowwise.moments import COLUMN, FIRST, TABLE, scales_of
from gramian.kernels.rowwise.packing import pack


@kernel
def gather_rows(
    table: NDArray[np.int64],
    frame: NDArray[np.float64],
    parents: NDArray[np.int64],
    entries: NDArray[np.int64],
    cells: NDArray[np.int32],
    runs: NDArray[np.int64],
    shares: Sparse,
    out: NDArray[np.float64],
) -> int:
    """Fill `out` with the rows of positive weight in each (start, stop) run, and count them.

    `shares` has a row for each function: what it adds to each column of `out`. They are sparse, so
    that a row costs its length, where `project` would cost the square of that.
    """
    starts, targets, values = shares
    variables, columns, width = len(table), len(table) + len(parents), out.shape[1]
    stride, filled = round_up((runs[:, 1] - runs[:, 0]).max(), LINE) | LINE, 0
    buffer, small = np.zeros((2 * columns + width) * stride + LINE), np.zeros(variables + 3)
    ahead, packed = np.empty(2 * variables, np.int64), aligned(at(buffer, 0))
    sums, scales, tally = at(packed, 2 * columns * stride), at(small, 3), at(small, 0)
    scales_of(frame, scales)
    layout = (at(table, 0), variables, at(frame, 0), scales, at(parents, 0), columns)
    place = (packed, stride, columns * stride, False, tally, at(ahead, 0))
    for run in range(len(runs)):
        first, rows = runs[run, 0], runs[run, 1] - runs[run, 0]
        pack(*(layout + (first, rows) + place))  # noqa: RUF005  (Numba joins tuples only so)
        for r in range(0, width * stride, WIDTH):
            store(sums, r, splat(0.0))
        for j in range(columns):
            for item in range(starts[j], starts[j + 1]):
                share, to = splat(values[0, item]), at(sums, targets[item] * stride)
                for r in range(0, rows, WIDTH):
                    store(to, r, multiply_add(share, load(packed, j * stride + r), load(to, r)))
        for r in range(rows):
            if packed[r] > 0.0:  # the root of the weight
                row = at(out, filled * width)
                for j in range(width):
                    row[j] = sums[j * stride + r]
                for e in range(len(entries)):
                    function = entries[e, FIRST] + cells[entries[e, TABLE], first + r]
                    for item in range(starts[function], starts[function + 1]):
                        row[targets[item]] += (
                            values[0, item] * packed[entries[e, COLUMN] * stride + r]
                        )
                filled += 1
    keep_alive((buffer, small, ahead))
    return filled
