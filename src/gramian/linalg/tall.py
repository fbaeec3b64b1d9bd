"""Products of tall tables in doubles, with bits that do not depend on BLAS and its threads."""

import numpy as np

from gramian.kernels.absorbed.tables import add_product
from gramian.kernels.arithmetic.lanes import QUAD, round_up
from gramian.linalg.matrices import Floats


def padded(table: Floats) -> Floats:
    """With columns of zeros up to a width that kernels take."""
    wide = np.zeros((len(table), round_up(max(table.shape[1], 1), QUAD)))
    wide[:, : table.shape[1]] = table
    return wide


def multiplied(left: Floats, right: Floats) -> Floats:
    """left[:, :len(right)] @ right, which must be `padded`."""
    out = np.zeros((len(left), right.shape[1]))
    add_product(out, np.ascontiguousarray(left), right)
    return out
