"""Each function's total over the rows of each group, in double-double."""

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import add_product
from gramian.kernels.arithmetic.lanes import LINE, aligned, at, keep_alive
from gramian.kernels.compiler import Pointer, helper, kernel_with
from gramian.kernels.rowwise.moments import COLUMN, FIRST, TABLE, scales_of
from gramian.kernels.rowwise.packing import pack

_BLOCK = 128
_STRIDE = _BLOCK + LINE


@helper
def _add(total: Pointer, below: int, weight: float, value: Pointer, low: int) -> None:
    total[0], total[below] = add_product(total[0], total[below], weight, 0.0, value[0], value[low])


@kernel_with(
    work=lambda table, *rest: 8 * len(rest[4]) * (len(table) + len(rest[1]) + len(rest[2]))
)
def add_totals(
    table: NDArray[np.int64],
    frame: NDArray[np.float64],
    parents: NDArray[np.int64],
    entries: NDArray[np.int64],
    cells: NDArray[np.int32],
    groups: NDArray[np.int32],
    weights: NDArray[np.float64],
    totals: NDArray[np.float64],
) -> None:
    """`totals` is shaped (2, groups, functions). A row of weight zero is not looked at."""
    variables, columns = len(table), len(table) + len(parents)
    low, size, below = columns * _STRIDE, totals.shape[2], totals.shape[1] * totals.shape[2]
    buffer, small = np.zeros(2 * low + LINE), np.zeros(variables + 3)
    ahead, packed = np.empty(2 * variables, np.int64), aligned(at(buffer, 0))
    scales_of(frame, at(small, 3))
    layout = (at(table, 0), variables, at(frame, 0), at(small, 3), at(parents, 0), columns)
    place = (packed, _STRIDE, low, True, at(small, 0), at(ahead, 0))
    for first in range(0, len(groups), _BLOCK):
        rows = min(_BLOCK, len(groups) - first)
        pack(*(layout + (first, rows) + place))  # noqa: RUF005  (Numba joins tuples only so)
        for r in range(rows):
            weight = weights[first + r]
            if weight == 0.0:
                continue
            own = at(totals, groups[first + r] * size)
            for j in range(columns):
                _add(at(own, j), below, weight, at(packed, j * _STRIDE + r), low)
            for e in range(len(entries)):
                function = entries[e, FIRST] + cells[entries[e, TABLE], first + r]
                value = at(packed, entries[e, COLUMN] * _STRIDE + r)
                _add(at(own, function), below, weight, value, low)
    keep_alive((buffer, small, ahead))
