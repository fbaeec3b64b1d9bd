"""Tall tables, and products of them whose bits do not depend on BLAS and its threads."""

import math

import numpy as np
from numpy.typing import DTypeLike

from gramian.kernels.absorbed.tables import add_product
from gramian.kernels.arithmetic.lanes import QUAD, round_up
from gramian.linalg.matrices import Floats

_HUGE_PAGE = 2**21


def padded(table: Floats) -> Floats:
    """With columns of zeros up to a width that kernels take."""
    *others, width = table.shape
    wide = np.zeros((*others, round_up(max(width, 1), QUAD)))
    wide[..., :width] = table
    return wide


def multiplied(left: Floats, right: Floats) -> Floats:
    """left[:, :len(right)] @ right, which must be `padded`."""
    out = tall((len(left), right.shape[1]))
    add_product(out, np.ascontiguousarray(left), right)
    return out


def tall(shape: tuple[int, ...], dtype: DTypeLike = np.float64, zeros: bool = True) -> np.ndarray:
    """A new array that starts on a cache line; a large one, on a huge page.

    Faulting in small pages can cost as much as the sums. NumPy asks for huge ones from 4 MB on.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    boundary = _HUGE_PAGE if size > _HUGE_PAGE // 4 else 64
    flat = (np.zeros if zeros else np.empty)(round_up(size, boundary) + boundary, np.uint8)
    return flat[-flat.ctypes.data % boundary :][:size].view(dtype).reshape(shape)
