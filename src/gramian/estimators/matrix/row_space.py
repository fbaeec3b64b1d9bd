"""Ridge on more columns than rows, from the products of the rows with each other.

With Z the centred rows times the roots of their weights, the slopes are Z'a for (ZZ' + λI) a = y.
That is n² numbers where the Gram has p². Where even that is too many, sparse rows are solved by
iteration. All of it is in doubles, and in raw units.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, lsqr

from gramian.io.memory.sparse import is_sparse
from gramian.linalg.matrices import Floats

if TYPE_CHECKING:
    from scipy.sparse import sparray

_CONDITION = 1e5
"""Up to this condition of ZZ', doubles keep 11 digits."""
_REFINABLE = 1e11
_ITERATE_FROM, _ITERATIONS, _SETTLED = 2000, 2000, 1e-13
_OFFSET = 10
"""Rows this much longer, squared, than their centred selves are centred before any product."""


class StalledError(Exception):
    """An iteration fell short of the answer's digits, so the Gram must give them."""


def suits_iteration(X: Floats | sparray) -> bool:
    """Whether X is sparse, and so large both ways that neither of its products is cheap."""
    return is_sparse(X) and min(X.shape) > _ITERATE_FROM


class Singular(NamedTuple):
    """Z's squared singular values that rounding does not explain, and their left vectors."""

    squares: Floats
    left: Floats
    directions: Floats
    """A row for each: its right vector times its singular value."""


def _column_squares(X: Floats | sparray) -> Floats:
    squares = np.einsum("ij,ij->j", X, X) if isinstance(X, np.ndarray) else X.power(2).sum(axis=0)
    return np.asarray(squares).ravel()


class RowSpace:
    """`X` is dense or sparse, the weights are positive, and `Y` has a column for each target."""

    def __init__(
        self, X: Floats | sparray, Y: Floats, weights: Floats | None, intercept: bool
    ) -> None:
        self.weights = np.ones(len(Y)) if weights is None else weights
        self.first, self.roots = int(intercept), np.sqrt(self.weights)[:, None]
        self._shares = self.weights / self.weights.sum() * self.first
        self._X, self.means, self._y_means = X, self._shares @ X, self._shares @ Y
        self.targets = (Y - self._y_means) * self.roots
        self._squares, offset = _column_squares(X), len(Y) * float(self.means @ self.means)
        self._far_off = self._squares.sum() > _OFFSET * (self._squares.sum() - offset)
        if self._far_off and isinstance(X, np.ndarray):
            self._X = X - self.means
            self._squares, self._far_off = _column_squares(self._X), False

    @property
    def sum_of_squares(self) -> float:
        """About Z's. It shows a value that is not finite, or out of range."""
        return float(self._squares.sum() * self.weights.mean())

    @property
    def is_balanced(self) -> bool:
        """Whether ZZ' keeps enough columns' digits beside the largest column and the means."""
        ratio = _CONDITION**2 if isinstance(self._X, np.ndarray) else _CONDITION
        alike = np.count_nonzero(self._squares * ratio > self._squares.max())
        return not self._far_off and bool(alike >= len(self.weights))

    def _centred(self, columns: Floats) -> Floats:
        centred: Floats = (columns - self._shares @ columns) * self.roots
        return centred

    def fitted(self, slopes: Floats) -> Floats:
        """Z @ slopes."""
        return self._centred(self._X @ slopes)

    def pulls(self, residuals: Floats) -> Floats:
        """Z' @ residuals."""
        weighted = residuals * self.roots
        pulls: Floats = self._X.T @ (weighted - np.outer(self._shares, weighted.sum(axis=0)))
        return pulls

    def coef(self, slopes: Floats, target: int | slice = slice(None)) -> Floats:
        """A row for each column of slopes, with any intercept first."""
        intercepts = self._y_means[target] - self.means @ slopes
        return np.vstack([intercepts, slopes]).T if self.first else slopes.T

    def products_of(self, columns: NDArray[np.intp] | None) -> Floats:
        """ZZ', over these columns or all."""
        X = self._X if columns is None else self._X[:, columns]
        products = X @ X.T
        products = products if isinstance(products, np.ndarray) else products.toarray()
        return self._centred(self._centred(products).T)

    @cached_property
    def _products(self) -> Floats:
        return self.products_of(None)

    @cached_property
    def singular(self) -> Singular:
        squares, left = np.linalg.eigh(self._products)
        count, noise = len(squares) - self.first, max(self._X.shape) * np.finfo(float).eps
        if isinstance(self._X, np.ndarray) and not squares[-count] > squares[-1] / _CONDITION:
            left, values, right = np.linalg.svd(self._centred(self._X), full_matrices=False)
            kept = slice(min(count, int((values > noise * values[0]).sum())))
            return Singular(values[kept] ** 2, left[:, kept], values[kept, None] * right[kept])
        kept = slice(-1, -1 - min(count, int((squares > noise * squares[-1]).sum())), -1)
        left = np.ascontiguousarray(left[:, kept])
        return Singular(squares[kept], left, self.pulls(left).T)

    def path(self, penalties: Floats, target: int) -> Floats:
        """A column of slopes for each penalty."""
        squares, left, directions = self.singular
        amounts = self.targets[:, target] @ left / np.add.outer(penalties, squares)
        slopes: Floats = (amounts @ directions).T
        return slopes

    def _by_cholesky(self, penalty: float, targets: Floats) -> Floats | None:
        matrix, size = self._products.copy(), len(targets)
        if self.first:  # centring leaves one flat direction, in which no target has a part
            level = np.sqrt(self._shares * (matrix.trace() / size))
            matrix += np.outer(level, level)
        matrix.flat[:: size + 1] += penalty
        norm = np.abs(matrix).sum(axis=1).max()
        try:
            upper = np.linalg.cholesky(matrix).T
        except np.linalg.LinAlgError:
            return None
        if not (inverse_condition := lapack.dpocon(upper, norm)[0]) > 1 / _REFINABLE:
            return None
        amounts = lapack.dpotrs(upper, targets)[0]
        slopes = self.pulls(amounts)
        for _ in range(2 * (inverse_condition < 1 / _CONDITION)):
            step = lapack.dpotrs(upper, targets - self.fitted(slopes) - penalty * amounts)[0]
            amounts, slopes = amounts + step, slopes + self.pulls(step)
        return slopes

    def _by_iteration(self, penalty: float, y: Floats) -> Floats:
        """LSQR, which from zero leads to the least norm. Each column's gradient is then checked."""
        operator = LinearOperator(
            self._X.shape,
            lambda slopes: self.fitted(slopes[:, None]),
            lambda residuals: self.pulls(residuals[:, None]),
            dtype=float,
        )
        slopes = lsqr(operator, y, penalty**0.5, 1e-15, 1e-15, 0, _ITERATIONS)[0][:, None]
        gradient = self.pulls(y[:, None] - self.fitted(slopes)) - penalty * slopes
        norms = np.sqrt(self._squares * self.weights.mean() + penalty) * np.linalg.norm(y)
        if self._far_off or not (np.abs(gradient[:, 0]) <= _SETTLED * norms).all():
            raise StalledError
        return np.asarray(slopes)

    def ridge(self, penalties: Floats) -> tuple[Floats, int | None]:
        """Columns of slopes, for one penalty or one for each target; and the rank, if known."""
        if suits_iteration(self._X):
            pairs = zip(np.resize(penalties, self.targets.shape[1]), self.targets.T, strict=True)
            return np.hstack([self._by_iteration(*pair) for pair in pairs]), None
        if "singular" not in vars(self) and len(penalties) == 1:
            slopes = self._by_cholesky(float(penalties[0]), self.targets)
            if slopes is not None:
                return slopes, len(self.targets) - self.first
        squares, left, directions = self.singular
        amounts = left.T @ self.targets / np.add.outer(squares, penalties)
        return directions.T @ amounts, len(squares)

    def leave_one_out(self, penalties: Floats, target: int) -> Floats:
        """Each row's error when it is left out, a row for each penalty."""
        (squares, left, _), y = self.singular, self.targets[:, target]
        taken, effects = penalties[:, None] / np.add.outer(penalties, squares), y @ left
        residuals, room = (taken * effects) @ left.T, taken @ (left * left).T
        if len(squares) + self.first < len(y):  # least squares leaves something too
            residuals += y - left @ effects
            room += 1 - self._shares - (left * left).sum(axis=1)
        errors: Floats = residuals / room / self.roots[:, 0]
        return errors
