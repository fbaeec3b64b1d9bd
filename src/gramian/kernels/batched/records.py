"""Rows laid out one after another, and sorted by group, for many small fits.

A *record* holds the weight, the variables and the cell codes, as doubles. In a *wide* record the
variables' low parts follow. Lanes may read past the last record, so a spare `LINE` comes after it.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.lanes import LINE, at, keep_alive
from gramian.kernels.compiler import kernel
from gramian.kernels.rowwise.addresses import ADDRESS, fetch

_BLOCK = 256


@kernel
def sort_by_code(
    codes: NDArray[np.int32], count: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """A stable counting sort that leaves out code -1.

    Gives each row's place or -1, the row in each place, and the bounds of the runs of equal codes.
    """
    ends = np.zeros(count + 1, np.int64)
    for code in codes:
        ends[code + 1] += 1
    bounds, runs, total = np.zeros(count + 1, np.int64), 0, 0
    for code in range(count):
        size, ends[code + 1] = ends[code + 1], total
        if size:
            total, runs = total + size, runs + 1
            bounds[runs] = total
    places, order = np.empty(len(codes), np.int64), np.empty(total, np.int64)
    for row, code in enumerate(codes):
        places[row] = -1
        if code >= 0:
            places[row], order[ends[code + 1]] = ends[code + 1], row
            ends[code + 1] += 1
    return places, order, bounds[: runs + 1]


@kernel
def fill_records(
    table: NDArray[np.int64],
    cells: NDArray[np.int32],
    places: NDArray[np.int64],
    records: NDArray[np.float64],
) -> bool:
    """Copy each row to its place. False if a value is not finite, or a weight is negative."""
    variables, width = len(table), records.shape[1]
    narrow, stride = variables + len(cells), _BLOCK + LINE
    low = variables * stride
    block, ahead = np.zeros(2 * low), np.empty(2 * variables, np.int64)
    packed, sound = at(block, 0), True
    for start in range(0, len(places), _BLOCK):
        rows = min(_BLOCK, len(places) - start)
        fetch(at(table, 0), variables, start, rows, packed, stride, low, at(ahead, 0))
        if not table[0, ADDRESS]:
            for r in range(rows):
                packed[r] = 1.0
        for r in range(rows):
            sound &= packed[r] >= 0.0
        for j in range(variables):
            values = at(packed, j * stride)
            for r in range(rows):
                sound &= abs(values[r]) < math.inf
        for r in range(rows):
            if places[start + r] < 0:
                continue
            record = at(records, places[start + r] * width)
            for j in range(variables):
                record[j] = packed[j * stride + r]
            for j in range(len(cells)):
                record[variables + j] = cells[j, start + r]
            for j in range(width - narrow):
                record[narrow + j] = packed[low + j * stride + r]
    keep_alive((block, ahead))
    return sound
