"""Work on rows that belong to groups: sums by cluster, and each unit's earlier rows.

`values` has a column for each row of data, and `codes` says which group each is in.
"""

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import add
from gramian.kernels.arithmetic.lanes import at
from gramian.kernels.compiler import kernel


@kernel
def add_by_code(
    values: NDArray[np.float64],
    factors: NDArray[np.float64],
    codes: NDArray[np.int32],
    totals: NDArray[np.float64],
) -> None:
    """totals[codes[r]] += factors[r] * values[:, r]."""
    for r in range(len(codes)):
        code, factor = np.uintp(codes[r]), factors[r]
        for j in range(len(values)):
            totals[code, j] += factor * values[j, r]


@kernel
def previous_in_unit(
    values: NDArray[np.float64], codes: NDArray[np.int64], last: NDArray[np.float64]
) -> NDArray[np.float64]:
    """For each row, the row before it in its unit. `last` carries each unit's latest row."""
    before = np.empty(values.shape)
    for r in range(len(codes)):
        code = np.uintp(codes[r])
        for j in range(len(values)):
            before[j, r], last[code, j] = last[code, j], values[j, r]
    return before


@kernel
def sum_windows(
    values: NDArray[np.float64],
    codes: NDArray[np.int64],
    windows: NDArray[np.float64],
    sums: NDArray[np.float64],
    places: NDArray[np.int64],
) -> None:
    """Replace each row by the sum of the window that it ends, within its unit.

    Each unit has a ring of rows in `windows`, the next place in it, and its sum. The sum is in
    double-double, so that a large value leaves no rounding behind when it has passed.
    """
    for r in range(len(codes)):
        code = np.uintp(codes[r])
        place = np.uintp(places[code])
        for j in range(len(values)):
            high, low = add(sums[code, 0, j], sums[code, 1, j], values[j, r], 0.0)
            high, low = add(high, low, -windows[code, place, j], 0.0)
            windows[code, place, j], values[j, r] = values[j, r], high
            sums[code, 0, j], sums[code, 1, j] = high, low
        places[code] = (places[code] + 1) % windows.shape[1]


@kernel
def add_products_by_code(
    values: NDArray[np.float64], codes: NDArray[np.int32], totals: NDArray[np.float64]
) -> None:
    """Add the lower triangle of each *row* of values times itself to the totals for its code."""
    for r in range(len(codes)):
        row, out = at(values, r * values.shape[1]), at(totals, codes[r] * totals.shape[1])
        for i in range(values.shape[1]):
            target = at(out, i * (i + 1) // 2)
            for j in range(i + 1):
                target[j] += row[i] * row[j]
