"""Whether a Gram's raw sums spell out one row, though no factor has a level with only one."""

import numpy as np

from gramian.linalg.matrices import Floats


def has_a_lone_cell(products: Floats) -> bool:
    """Whether columns of 0 and 1 single out a row: alone, by a difference, or as a reference level.

    `products` are the raw sums of the intercept, the columns and the responses.
    """
    counts, total = products[0], products[0, 0]
    binary = np.flatnonzero((counts == products.diagonal()) & (counts > 0) & (counts < total))
    counts, both = counts[binary], products[np.ix_(binary, binary)]
    nested = both == counts  # the row's column is 1 wherever the column's is
    if (counts == 1).any() or (nested & (counts[:, None] - counts == 1)).any():
        return True
    rest, first = total, 0
    for at, count in enumerate(counts):  # a run of columns that exclude each other is a factor
        if both[at, first:at].any():
            rest, first = total, at
        if (rest := rest - count) == 1:
            return True
    return False
