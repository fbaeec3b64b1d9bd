"""Whole numbers multiply exactly at the plain cost, if they come before the other packed columns.

So some pairs of columns are exchanged in each block, and their products put back at the end.
"""

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.lanes import WIDTH, at, load, store
from gramian.kernels.compiler import Pointer, helper


@helper
def choose_exchanges(rounding: Pointer, variables: int, pairs: Pointer) -> int:
    """Pair early variables that have fractions with late ones that have none; count the pairs."""
    count, early, late = 0, 1, variables - 1
    while early < late:
        if rounding[early] == 0.0:
            early += 1
        elif rounding[late] != 0.0:
            late -= 1
        else:
            pairs[2 * count], pairs[2 * count + 1] = early, late
            count, early, late = count + 1, early + 1, late - 1
    return count


@helper
def exchange_columns(
    packed: Pointer, layout: tuple[int, int, int], pairs: Pointer, count: int
) -> None:
    stride, low, depth = layout
    for k in range(2 * count):
        pair, part = at(pairs, k // 2 * 2), at(packed, k % 2 * low)
        first, second = at(part, pair[0] * stride), at(part, pair[1] * stride)
        for r in range(0, depth, WIDTH):
            value = load(first, r)
            store(first, r, load(second, r))
            store(second, r, value)


@helper
def exchange_products(
    totals: NDArray[np.float64], columns: int, pairs: Pointer, count: int
) -> None:
    """The same exchanges of both rows and columns, in lower triangles."""
    for k in range(2 * count):
        a, b, part = pairs[k // 2 * 2], pairs[k // 2 * 2 + 1], k % 2
        totals[part, a, a], totals[part, b, b] = totals[part, b, b], totals[part, a, a]
        for j in range(columns):
            if (j != a) & (j != b):
                first, second = (part, max(a, j), min(a, j)), (part, max(b, j), min(b, j))
                totals[first], totals[second] = totals[second], totals[first]
