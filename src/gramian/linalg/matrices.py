"""Small pieces of double-double linear algebra on arrays whose first axis is (high, low)."""

from __future__ import annotations

from fractions import Fraction
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import add
from gramian.kernels.arithmetic.lanes import LINE, round_up
from gramian.kernels.arithmetic.products import SLACK, add_row_products
from gramian.kernels.rowwise.maps import Sparse, sparse_product
from gramian.threads import Threads

Floats = NDArray[np.float64]

Scalar = TypeVar("Scalar", bound=np.generic)


def widened(values: Floats) -> Floats:
    """Doubles as double-doubles."""
    return np.stack([values, np.zeros_like(values)])


def transposed(matrix: Floats) -> Floats:
    return np.ascontiguousarray(matrix.transpose(0, 2, 1))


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


def row_products(matrix: Floats, threads: Threads) -> Floats:
    """matrix @ matrix.T in doubles, with the same bits on any number of threads."""
    count, length = matrix.shape
    padded, depth = round_up(count, 4), round_up(length, LINE)
    rows, out = np.zeros((1, padded + SLACK, depth)), np.zeros((2, count, padded))
    rows[0, :count, :length] = matrix
    threads.each(
        lambda b: add_row_products(rows, 0, count, b, min(b + 96, padded), 0, depth, False, out),
        range(0, padded, 96),
    )
    products: Floats = out[0, :, :count] + out[1, :, :count]
    return products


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
