"""Cross-products of derived columns, their roots, and orthonormal bases, all without LAPACK."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.absorbed.tables import over_first_column, paired_products
from gramian.kernels.arithmetic.double_double import two_sum
from gramian.kernels.arithmetic.lanes import LINE, round_up
from gramian.kernels.arithmetic.products import SLACK, add_row_products
from gramian.kernels.rowwise.maps import GRAM_ROUNDING
from gramian.linalg.cholesky import Factor, factorize, rules_of
from gramian.linalg.lapack import one_thread
from gramian.linalg.matrices import (
    LARGE_PRODUCT,
    Floats,
    dense_product,
    from_upper,
    plus,
    product,
    row_products,
    transposed,
    widened,
)
from gramian.linalg.tall import padded
from gramian.threads import ONE_THREAD

_BAND = 48


class CrossProducts:
    """A running sum of v v' over the columns v that it is given, kept in double-double."""

    def __init__(self, count: int, exact: bool) -> None:
        self._count, self._exact = count, exact
        self._totals = np.zeros((2, count, round_up(count, 4)))
        self._rows = np.zeros((1, count, 0))

    def room(self, length: int) -> Floats:
        """Where to put that many vectors, as the first columns, before `add_placed`."""
        if (depth := round_up(length, LINE)) > self._rows.shape[2]:
            self._rows = np.zeros((1 + self._exact, round_up(self._count, 4) + SLACK, depth | LINE))
        return self._rows[0, : self._count]

    def add(self, vectors: Floats, factors: Floats | float = 1.0) -> None:
        length = vectors.shape[1]
        np.multiply(vectors, factors, out=self.room(length)[:, :length])
        self.add_placed(length)

    def add_placed(self, length: int) -> None:
        count, depth = self._count, round_up(length, LINE)
        self._rows[0, :count, length:depth] = 0.0
        for band in range(0, count, _BAND):  # the upper triangle, a band of columns at a time
            stop = min(band + _BAND, count)
            last = round_up(stop, 4)
            add_row_products(self._rows, 0, stop, band, last, 0, depth, self._exact, self._totals)

    @property
    def total(self) -> Floats:
        return np.stack(two_sum(*from_upper(self._totals, self._count)))


def cross_products(vectors: Floats) -> Floats:
    """vectors @ vectors.T, exactly."""
    products, step = CrossProducts(len(vectors), True), max(2**17 // max(len(vectors), 1), 512)
    for start in range(0, vectors.shape[1], step):
        products.add(vectors[:, start : start + step])
    return products.total


def factor_of(matrix: Floats, noise: Floats | float | None = None) -> Factor:
    """A factor without the columns that earlier ones explain but for `noise`, a norm for each."""
    noise = GRAM_ROUNDING * np.sqrt(np.abs(matrix[0].diagonal())) if noise is None else noise
    return factorize(np.ascontiguousarray(matrix), rules_of(matrix.shape[1], noise), ONE_THREAD)


def plain_factor(root: Floats, noise: float) -> Factor | None:
    """The factor of root root' in doubles, if it is large and that keeps 9 digits."""
    if len(root) * root.size <= LARGE_PRODUCT:
        return None
    matrix = widened(row_products(root, ONE_THREAD))
    factor = factorize(matrix, rules_of(len(root), noise), ONE_THREAD, exact=False)
    inflation = np.einsum("ij,ij,i", factor.inverse[0], factor.inverse[0], matrix[0].diagonal())
    return factor if factor.kept.all() and inflation < 1e7 else None


def root_of(matrix: Floats) -> Floats:
    """C with C C' = a semidefinite matrix. Doubles hold a root's small directions; not its own."""
    if not matrix[0].any():
        return np.zeros((matrix.shape[1], 0))
    factor = factor_of(matrix)
    return np.ascontiguousarray(factor.lower[0][:, factor.kept])


def root_with_diagonal(matrix: Floats, diagonal: slice) -> Floats:
    """A sparse root of a semidefinite matrix, if its block for these columns is diagonal."""
    numbers = np.arange(matrix.shape[1])
    own, others = numbers[diagonal], np.delete(numbers, diagonal)
    own = own[matrix[0, own, own] > 0]
    table = np.concatenate([matrix[:, own, own, None], matrix[:, own[:, None], others]], axis=2)
    table, size = padded(table.swapaxes(0, 1)), len(others)
    taken = paired_products(over_first_column(table), table).swapaxes(0, 1)
    taken = from_upper(taken, size + 1)[:, 1:, 1:]
    rest = matrix[:, others[:, None], others]
    factor = factor_of(plus(rest, -taken), GRAM_ROUNDING * np.sqrt(np.abs(rest[0].diagonal())))
    root = np.zeros((len(numbers), len(own) + np.count_nonzero(factor.kept)))
    root[:, : len(own)] = matrix[0][:, own] / np.sqrt(matrix[0, own, own])
    root[others, len(own) :] = factor.lower[0][:, factor.kept]
    return root


def _times_transposed(first: Floats, second: Floats) -> Floats:
    if first[0].size * second.shape[1] > LARGE_PRODUCT:
        return dense_product(first, second, True, ONE_THREAD)
    return product(first, transposed(second))


def orthonormal(
    rows: Floats, noise: float | None = None
) -> tuple[Floats, NDArray[np.bool_], Floats]:
    """Gram-Schmidt in double-double: the basis, the rows that added to it, and the map to it."""
    factor = factor_of(_times_transposed(rows, rows), noise)
    mapping = transposed(factor.inverse[:, :, factor.kept])
    basis = _times_transposed(mapping, transposed(rows))
    if (np.abs(mapping[0]) * np.abs(rows[0]).max(axis=1, initial=0.0) > 1e6).any():
        # The products squared the rows' condition; a second round wins the digits back.
        again = transposed(factor_of(product(basis, transposed(basis))).inverse)
        basis, mapping = product(again, basis), product(again, mapping)
    return basis[0], factor.kept, mapping


def complement(inner: Floats, outer: Floats) -> Floats:
    """An orthonormal basis of what the unit rows of `outer` add to those of `inner`."""
    rows = np.vstack([inner, outer])
    if not rows.size:
        return rows[:0]
    basis, kept, _ = orthonormal(widened(rows), 1e-8)
    return basis[np.count_nonzero(kept[: len(inner)]) :]


def orthogonal_to(basis: Floats) -> Floats:
    """An orthonormal basis of all that is orthogonal to some orthonormal rows."""
    with one_thread():
        return np.ascontiguousarray(np.linalg.qr(basis.T, "complete")[0][:, len(basis) :].T)
