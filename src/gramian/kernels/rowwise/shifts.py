"""Each row's value in another period."""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.compiler import kernel


@kernel
def rows_back(units: NDArray[np.int32], periods: NDArray[np.int64], back: int) -> NDArray[np.int32]:
    """For rows sorted by unit and period, the unit's row `back` periods earlier, or -1."""
    found, other, last = np.empty(len(units), np.int32), 0, len(units) - 1
    for r in range(len(units)):
        unit, wanted, usual = units[r], periods[r] - back, min(max(r - back, 0), last)
        if units[usual] == unit and periods[usual] == wanted:  # there is no gap between them
            found[r] = other = usual
            continue
        while other < last and (
            units[other] < unit or (units[other] == unit and periods[other] < wanted)
        ):
            other += 1
        found[r] = other if units[other] == unit and periods[other] == wanted else -1
    return found


@kernel
def taken_from(
    values: NDArray[np.float64], others: NDArray[np.int32], subtract: bool
) -> NDArray[np.float64]:
    """The other rows' values, or the differences from them. Only a missing one gives NaN."""
    out = np.empty(len(values))
    for r in range(len(values)):
        out[r] = then = values[others[r]] if others[r] >= 0 else math.nan
        if subtract:
            out[r] = math.inf if then == values[r] and math.isinf(then) else values[r] - then
    return out
