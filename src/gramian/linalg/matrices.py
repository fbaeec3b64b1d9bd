"""Small pieces of double-double linear algebra on arrays whose first axis is (high, low)."""

from __future__ import annotations

from fractions import Fraction
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import add, two_sum
from gramian.kernels.arithmetic.lanes import LINE, round_up
from gramian.kernels.arithmetic.products import SLACK, add_row_products
from gramian.kernels.rowwise.maps import Sparse, sparse_product
from gramian.threads import ONE_THREAD, Threads

Floats = NDArray[np.float64]
LARGE_PRODUCT = 2**24
"""From this many multiplications, a product is worth blocking for the caches."""

Scalar = TypeVar("Scalar", bound=np.generic)


def widened(values: Floats) -> Floats:
    """Doubles as double-doubles."""
    return np.stack([values, np.zeros_like(values)])


def transposed(matrix: Floats) -> Floats:
    return np.ascontiguousarray(matrix.transpose(0, 2, 1))


def from_upper(matrix: Floats, size: int) -> Floats:
    """The symmetric matrix that has this one's first rows and columns on and above the diagonal."""
    numbers, part = np.arange(size), matrix[:, :size, :size]
    return np.where(numbers >= numbers[:, None], part, part.swapaxes(1, 2))


def mapped(sparse: Sparse | None, matrix: Floats) -> Floats:
    """sparse @ matrix, where None is the identity."""
    if sparse is None:
        return matrix
    product: Floats = sparse_product(sparse, np.ascontiguousarray(matrix))
    return product


def congruent(sparse: Sparse | None, matrix: Floats) -> Floats:
    """sparse @ matrix @ sparse.T, for a symmetric matrix."""
    return matrix if sparse is None else mapped(sparse, transposed(mapped(sparse, matrix)))


def sparse_rows(matrix: Floats) -> Sparse:
    """A dense matrix in the sparse form, without its zeros."""
    rows, columns = np.nonzero(matrix[0])
    starts = np.searchsorted(rows, np.arange(matrix.shape[1] + 1))
    return starts, columns.copy(), np.ascontiguousarray(matrix[:, rows, columns])


def sparse_transposed(sparse: Sparse, columns: int) -> Sparse:
    starts, indices, values = sparse
    order = np.argsort(indices, kind="stable")
    rows = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    new_starts = np.searchsorted(indices[order], np.arange(columns + 1))
    return new_starts, rows[order], np.ascontiguousarray(values[:, order])


def product(left: Floats, right: Floats) -> Floats:
    """left @ right, each entry right to 31 digits of the sum of its terms' sizes."""
    return mapped(sparse_rows(left), right)


def quadratic(vectors: Floats, matrix: Floats) -> Floats:
    """vectors @ matrix @ vectors.T."""
    return congruent(sparse_rows(vectors), matrix)


def dense_product(first: Floats, second: Floats, exact: bool, threads: Threads) -> Floats:
    """first @ second.T for double-doubles, with the same bits on any number of threads.

    Each entry is right to 16 digits, or if `exact` to 29, of its two rows' lengths. Columns in
    which a band of `second` is zero are skipped. Unless `exact`, there are no low parts.
    """
    planes, counts, length = 1 + exact, (first.shape[1], second.shape[1]), first.shape[2]
    padded, depth = round_up(counts[1], 4), round_up(length, LINE)
    start = 0 if first is second else padded
    rows = np.zeros((planes, start + round_up(counts[0], 4) + SLACK, depth))
    rows[:, : counts[1], :length] = second[:planes]
    rows[:, start : start + counts[0], :length] = first[:planes]
    out = np.zeros((2, counts[0], padded))

    def add_band(top: int) -> None:
        bottom = min(top + 96, padded)
        if len(used := np.flatnonzero(rows[0, top:bottom].any(axis=0))):
            span = used[0] // LINE * LINE, round_up(used[-1] + 1, LINE)
            add_row_products(rows, start, start + counts[0], top, bottom, *span, exact, out)

    threads.each(add_band, range(0, padded, 96))
    high, low = out[:, :, : counts[1]]
    return np.stack(two_sum(high, low)) if exact else np.add(high, low, out=high)[None]


def row_products(matrix: Floats, threads: Threads) -> Floats:
    """matrix @ matrix.T in doubles."""
    return np.asarray(dense_product(rows := matrix[None], rows, False, threads)[0])


def rescaled(values: Floats | float, exponents: NDArray[np.int64] | int) -> Floats:
    """values * 2**exponents, quietly infinite where that overflows."""
    with np.errstate(over="ignore"):
        return np.asarray(np.ldexp(values, exponents))


def frozen(array: NDArray[Scalar]) -> NDArray[Scalar]:
    array.flags.writeable = False
    return array


def aligned_zeros(rows: int, width: int) -> Floats:
    """A matrix that starts on a cache line."""
    flat = np.zeros(rows * width + LINE)
    start = -flat.ctypes.data // 8 % LINE
    return flat[start : start + rows * width].reshape(rows, width)


def plus(first: Floats, second: Floats) -> Floats:
    return np.stack(add(*first, *second))


def times(left: Floats, right: Floats) -> Floats:
    """left @ right in doubles, with bits that do not depend on BLAS and its threads."""
    if right.ndim == 2 and len(left) * right.size > LARGE_PRODUCT:
        return np.asarray(dense_product(right.T[None], left[None], False, ONE_THREAD)[0].T)
    result: Floats = np.einsum("ij,j...->i...", left, right)
    return result


def squares_of(rows: Floats) -> Floats:
    result: Floats = np.einsum("ij,ij->i", rows, rows)
    return result


def as_pair(value: Fraction) -> tuple[float, float]:
    """The nearest double-double. It raises `OverflowError` past the range of doubles."""
    top, bottom = value.numerator, value.denominator
    high = top / bottom
    high_top, high_bottom = high.as_integer_ratio()
    return high, (top * high_bottom - high_top * bottom) / (bottom * high_bottom)
