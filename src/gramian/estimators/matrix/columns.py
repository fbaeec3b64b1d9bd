"""A matrix in memory as Z: its centred columns, with each row times the root of its weight.

Z itself is never formed, so a sparse matrix stays sparse. All is in doubles and in raw units. The
work is cut into pieces by the shape alone, and BLAS must be on one thread, so that no bit depends
on the threads.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import cached_property, reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from gramian.formula.layout import Indices
from gramian.kernels.solvers.columns import (
    Places,
    add_line_products,
    add_moments,
    apply_line_products,
    copy_centred,
)
from gramian.linalg.matrices import Floats
from gramian.threads import ONE_THREAD, Threads

if TYPE_CHECKING:
    from scipy.sparse import sparray

_PIECE = 2**19
_BLOCK = 2**19
_FAR = 100
"""A column whose mean square is this many times its variance is shifted before any product."""


def pieces(length: int, work: float, most: int = 8) -> list[slice]:
    """One piece, or an even number."""
    count = min(2 * int(work / _PIECE / 2), most, length) or 1
    return [slice(a, b) for a, b in pairwise(length * n // count for n in range(count + 1))]


def _mirrored(lower: Floats) -> Floats:
    whole: Floats = lower + lower.T
    np.fill_diagonal(whole, lower.diagonal())
    return whole


class Columns(ABC):
    """Vectors along the rows are weighted, as Z's columns are."""

    X: Any
    means: Floats
    """Those of `X`; zero without an intercept."""
    squares: Floats
    """Z's sums of squares. A value that is not finite shows here."""

    def __init__(self, X: Any, weights: Floats | None, intercept: bool, threads: Threads) -> None:
        self.rows, self.size = X.shape
        self.weights = np.ones(self.rows) if weights is None else weights
        self.is_weighted, self.first, self.threads = weights is not None, int(intercept), threads
        self.weight, self.roots = float(self.weights.sum()), np.sqrt(self.weights)
        self.level = self.roots * (self.first / np.sqrt(self.weight))
        """The unit vector that centring takes out."""
        self.used = int(np.count_nonzero(self.weights))
        self.offsets = np.zeros(self.size)
        """What was taken from each column to give `X`."""

    @property
    def raw_means(self) -> Floats:
        return self.offsets + self.means

    def spreads(self) -> Floats:
        """Standard deviations, or without an intercept root mean squares; 1 for a constant."""
        return np.where(self.squares > 0, np.sqrt(self.squares / self.weight), 1.0)

    def centred(self, vectors: Floats) -> Floats:
        return np.asarray(vectors - np.multiply.outer(self.level, self.level @ vectors))

    def response(self, y: Floats) -> tuple[Floats, float]:
        """Centred and weighted, and its mean."""
        origin = y[self.weights.argmax()] * self.first
        shifted = y - origin
        mean = float(self.weights @ shifted) / self.weight * self.first
        return (shifted - mean) * self.roots, origin + mean

    def coef(self, slopes: Floats, mean: float) -> Floats:
        """With any intercept first, for one row of slopes or for several."""
        if not self.first:
            return slopes
        return np.concatenate([(mean - slopes @ self.raw_means)[..., None], slopes], axis=-1)

    def subset(self, chosen: Indices) -> Self:
        part = copy(self)
        vars(part).pop("csr", None), vars(part).pop("csc", None)
        part.X, part.size = self._taken(chosen), len(chosen)
        part.means, part.squares = self.means[chosen], self.squares[chosen]
        part.offsets = self.offsets[chosen]
        return part

    @property
    @abstractmethod
    def stored(self) -> int: ...

    @abstractmethod
    def _taken(self, chosen: Indices) -> Any: ...

    @abstractmethod
    def fitted(self, slopes: Floats) -> Floats:
        """Z @ slopes, for a vector or columns."""

    @abstractmethod
    def pulls(self, residuals: Floats) -> Floats:
        """Z' @ residuals."""

    @abstractmethod
    def row_products(self, variances: Floats | None) -> Floats:
        """Z diag(variances) Z'."""

    @abstractmethod
    def column_products(self) -> Floats:
        """Z'Z."""

    def normal_operator(self) -> Callable[[Floats], Floats]:
        """What multiplies a vector by Z'Z."""
        return lambda slopes: self.pulls(self.fitted(slopes))

    def _less_means(self, products: Floats) -> Floats:
        """Of columns that are not centred; in place."""
        from scipy.linalg.blas import dger

        own = products.T if products.flags.c_contiguous else products
        return np.asarray(dger(-self.weight, self.means, self.means, a=own, overwrite_a=True).T)

    def _centred_products(self, products: Floats) -> Floats:
        """Of weighted rows that are not centred; in place."""
        if self.first:
            half = products @ self.level
            half -= self.level * (self.level @ half / 2)
            sides = np.stack([self.level, half])
            products -= sides.T @ sides[::-1]
        return products


def _lines(X: Floats) -> tuple[Floats, bool]:
    """As kernels take a dense matrix, and whether the lines are its rows."""
    lines = (X if X.flags.c_contiguous else X.T).view()
    lines.flags.writeable = False  # so that one compilation serves
    return lines, X.flags.c_contiguous


class Dense(Columns):
    def __init__(
        self, X: Floats, weights: Floats | None, intercept: bool, threads: Threads
    ) -> None:
        super().__init__(X, weights, intercept, threads)
        self.X = X = np.require(X, np.float64, ["A"] if X.flags.forc else ["A", "C"])

        def moments(own: slice) -> Floats:
            out = np.zeros((2, own.stop - own.start))
            add_moments(*_lines(X), self.weights, own.start, out)
            return out

        sums, squares = np.hstack(threads.each(moments, pieces(self.size, X.size / 2, 16)))
        self.means = X[0] + sums / self.weight
        self.squares = np.maximum(squares - sums * sums / self.weight, 0.0) + 0 * squares
        if not intercept:
            self.squares, self.means = self.squares + self.weight * self.means**2, 0 * self.means
        elif (self.weight * self.means**2 > _FAR * self.squares).any():
            self.X, self.offsets = X - self.means, self.means
            self.means = self.weights @ self.X / self.weight

    @property
    def stored(self) -> int:
        return int(self.X.size)

    def _taken(self, chosen: Indices) -> Floats:
        return np.asarray(
            self.X.take(chosen, 1) if self.X.flags.c_contiguous else self.X.T[chosen].T
        )

    def _weighted(self, vectors: Floats) -> Floats:
        return (vectors.T * self.roots).T if self.is_weighted else vectors

    def block(self, chosen: Indices | slice) -> Floats:
        """Some of Z's columns."""
        own = self.X[:, chosen] if isinstance(chosen, slice) else self._taken(chosen)
        return self._weighted(own - self.means[chosen])

    def copy_columns(self, chosen: Indices, out: Floats) -> None:
        """Some of Z's columns, into the rows of `out`."""
        copy_centred(*_lines(self.X), chosen, self.means, out)
        if self.is_weighted:
            out *= self.roots

    def _in_pieces(self, work: Callable[[slice], Floats], length: int, cost: float) -> list[Floats]:
        return self.threads.each(work, pieces(length, cost))

    def fitted(self, slopes: Floats) -> Floats:
        used = np.flatnonzero(slopes if slopes.ndim == 1 else slopes.any(axis=1))
        if 10 * len(used) < self.size:
            return self.block(used) @ slopes[used]
        parts = self._in_pieces(
            lambda own: self.X[:, own] @ slopes[own], self.size, self.stored / 2
        )
        return self.centred(self._weighted(sum(parts[1:], parts[0])))

    def pulls(self, residuals: Floats) -> Floats:
        across = np.ascontiguousarray(self._weighted(self.centred(residuals)).T)
        parts = self._in_pieces(lambda own: across @ self.X[:, own], self.size, self.stored / 2)
        return np.concatenate(parts, axis=-1).T

    def _summed(self, piece: Callable[[slice], Floats], length: int, side: int) -> Floats:
        """Each piece has a square of its own, so there are few if those are large."""
        most = max(min(2 * (length // side // 4), 8), 2)
        parts = self.threads.each(piece, pieces(length, length * side * side / 64, most))
        return reduce(np.ndarray.__iadd__, parts)

    def row_products(self, variances: Floats | None) -> Floats:
        def piece(own: slice) -> Floats:
            if variances is None:
                return np.asarray((block := self.X[:, own]) @ block.T)
            total, step = np.zeros((self.rows, self.rows)), max(_BLOCK // self.rows, 1024)
            for start in range(own.start, own.stop, step):
                span = slice(start, min(start + step, own.stop))
                block = self.X[:, span] * np.sqrt(variances[span])
                total += block @ block.T
            return total

        products = self._summed(piece, self.size, self.rows)
        return self._centred_products(self._weighted(self._weighted(products).T))

    def column_products(self) -> Floats:
        def piece(own: slice) -> Floats:
            block = self.X[own] * self.roots[own, None] if self.is_weighted else self.X[own]
            return np.asarray(block.T @ block)

        products = self._summed(piece, self.rows, self.size)
        return self._less_means(products)


class Lines(NamedTuple):
    """A compressed matrix, as kernels take it."""

    starts: Indices
    places: Places
    values: Floats
    length: int

    @classmethod
    def of(cls, matrix: sparray) -> Lines:
        places = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
        arrays = (np.require(each, None, ["C", "A", "W"]) for each in (places, matrix.data))
        length = matrix.shape[matrix.format == "csr"]
        return cls(matrix.indptr.astype(np.int64), next(arrays), next(arrays), length)

    @property
    def product_work(self) -> float:
        return float(np.square(np.diff(self.starts), dtype=float).sum() / 2)

    def products(self, factors: Floats) -> Floats:
        """The sum of each line's products with itself, times its factor."""
        out = np.zeros((self.length, self.length))
        for own in pieces(len(factors), self.product_work / 100, 1000):  # Ctrl-C is heard between
            add_line_products(self.starts[own.start :], *self[1:3], factors[own], out)
        return _mirrored(out)

    def operator(self, factors: Floats, threads: Threads) -> Callable[[Floats], Floats]:
        """What multiplies a vector by those products, without forming them."""
        count = len(pieces(len(factors), 2 * len(self.values), 2 + 2 * (len(self.values) > 10**7)))
        cuts = np.searchsorted(self.starts, np.linspace(0, self.starts[-1], count + 1))
        parts = list(zip(pairwise(cuts), np.empty((count, self.length)), strict=True))

        def apply(vector: Floats) -> Floats:
            def piece(part: tuple[tuple[int, int], Floats]) -> Floats:
                (a, b), out = part
                apply_line_products(self.starts[a:], *self[1:3], factors[a:b], vector, out)
                return out

            return reduce(np.ndarray.__iadd__, threads.each(piece, parts))

        return apply


def less_offsets(X: Any, offsets: Floats) -> Any:
    """A sparse matrix is filled in only where they are not zero."""
    if isinstance(X, np.ndarray):
        return X - offsets
    return X - type(X)(np.ones((X.shape[0], 1))) @ type(X)(offsets[None])


class Sparse(Columns):
    """`X` is canonical CSR or CSC. Here it has the weights in it."""

    def __init__(
        self, X: sparray, weights: Floats | None, intercept: bool, threads: Threads
    ) -> None:
        super().__init__(X, weights, intercept, threads)
        self._measure(X := X.astype(np.float64, copy=False))
        far = np.flatnonzero(self.weight * self.means**2 > _FAR * self.squares)
        if len(far):  # these columns are nearly full, so little is filled in
            self.offsets[far] = np.median(X[:, far].toarray(), axis=0)
            self._measure(less_offsets(X, self.offsets))

    def _measure(self, X: sparray) -> None:
        if self.is_weighted:
            by_row = X.format == "csr"
            roots = self.roots.repeat(np.diff(X.indptr)) if by_row else self.roots[X.indices]
            X = type(X)((X.data * roots, X.indices, X.indptr), X.shape)
        self.X, self.means = X, X.T @ self.level / np.sqrt(self.weight)
        squares = type(X)((X.data**2, X.indices, X.indptr), X.shape).T @ np.ones(self.rows)
        self.squares = np.maximum(squares - self.weight * self.means**2, 0.0)

    @cached_property
    def csr(self) -> sparray:
        return self.X.tocsr()

    @cached_property
    def csc(self) -> sparray:
        return self.X.tocsc()

    @property
    def stored(self) -> int:
        return int(self.X.nnz)

    def _taken(self, chosen: Indices) -> sparray:
        return self.csc[:, chosen]

    def fitted(self, slopes: Floats) -> Floats:
        return self.centred(self.X @ slopes)

    def pulls(self, residuals: Floats) -> Floats:
        return np.asarray(vars(self).get("csc", self.X).T @ self.centred(residuals))

    def normal_operator(self) -> Callable[[Floats], Floats]:
        products = Lines.of(self.csr).operator(np.ones(self.rows), self.threads)
        return lambda slopes: products(slopes) - self.means * (self.weight * (self.means @ slopes))

    def row_products(self, variances: Floats | None) -> Floats:
        factors = np.ones(self.size) if variances is None else variances
        return self._centred_products(Lines.of(self.csc).products(factors))

    def column_products(self) -> Floats:
        products = Lines.of(self.csr).products(np.ones(self.rows))
        return self._less_means(products)


def columns_of(
    X: Any, weights: Floats | None, intercept: bool, threads: Threads = ONE_THREAD
) -> Columns:
    with np.errstate(all="ignore"):
        return (Dense if isinstance(X, np.ndarray) else Sparse)(X, weights, intercept, threads)
