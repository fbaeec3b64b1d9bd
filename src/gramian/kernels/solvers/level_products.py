"""Products of the sparse rows that join each level of a grouping to the terms of other groupings.

A level's entries run from `starts[level]`, and have `columns` and, for each term, `values`. The
square matrix is kept in a flat array, with the entry (i, j) at `bases[i] + j`.
"""

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.lanes import at
from gramian.kernels.compiler import kernel_with

Floats = NDArray[np.float64]
Whole = NDArray[np.int64]


def _work(starts: Whole, columns: Whole, values: Floats, levels: Whole, *_: object) -> float:
    return float(len(values) * np.diff(starts)[levels].sum())


@kernel_with(work=_work)
def add_level_products(
    starts: Whole,
    columns: Whole,
    values: Floats,
    levels: Whole,
    bases: Whole,
    factors: Floats,
    out: Floats,
) -> None:
    """To the row at each of `bases`, add the row of one of `levels` times one of `factors`."""
    for term in range(len(values)):
        for i, level in enumerate(levels):
            row, factor, first = at(out, bases[i]), factors[term, i], starts[level]
            own, places = at(values, term * len(columns) + first), at(columns, first)
            for j in range(starts[level + 1] - first):
                row[places[j]] += factor * own[j]


@kernel_with(work=_work)
def level_dots(
    starts: Whole, columns: Whole, values: Floats, levels: Whole, bases: Whole, matrix: Floats
) -> Floats:
    """For each term, the product of the row at each of `bases` with that of one of `levels`."""
    out = np.empty((len(values), len(levels)))
    for term in range(len(values)):
        for i, level in enumerate(levels):
            row, first, count = (
                at(matrix, bases[i]),
                starts[level],
                starts[level + 1] - starts[level],
            )
            own, places = at(values, term * len(columns) + first), at(columns, first)
            even = odd = 0.0
            for j in range(0, count - 1, 2):
                even += row[places[j]] * own[j]
                odd += row[places[j + 1]] * own[j + 1]
            out[term, i] = (
                even + odd + (row[places[count - 1]] * own[count - 1] if count % 2 else 0.0)
            )
    return out
