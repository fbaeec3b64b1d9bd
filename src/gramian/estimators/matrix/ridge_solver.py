"""Ridge from the smaller of ZZ' and Z'Z in doubles, or by iteration where both are too costly.

A slope's penalty is one number over its *variance*, which is 1 by default.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.matrix.cholesky import upper_factor
from gramian.estimators.matrix.columns import Columns, Dense, Lines
from gramian.estimators.matrix.conjugate import iterated_slopes
from gramian.estimators.matrix.progress import DeclinedError, Progress, Stop
from gramian.formula.layout import Indices
from gramian.gram.solutions.spectrum import Shrinkage
from gramian.linalg.interrupts import interruptibly
from gramian.linalg.lapack import one_thread
from gramian.linalg.matrices import Floats

_CONDITION = 1e5
"""Up to this condition of the products, doubles keep 11 digits."""
_REFINABLE, _REFINABLE_TALL = 1e11, 1e8
_WIDEST_RANGE = 1e10
"""Of the columns' spreads, at which a singular value decomposition keeps six digits."""
_FLOPS_PER_ENTRY = 60
"""An iteration spends on a stored value about what LAPACK does on this many operations."""


class Singular(NamedTuple):
    """The scaled Z's squared singular values that rounding does not explain, and their vectors."""

    squares: Floats
    vectors: Floats
    """Columns: the left ones if Z is wide, and otherwise the right ones."""
    directions: Floats | None = None
    """From a singular value decomposition: the right vectors times their values."""
    columns: Indices | None = None
    """Those that the directions are given for, if not for all."""


@dataclass(frozen=True, eq=False)
class RowSpectrum(Shrinkage):
    solver: RidgeSolver

    def slopes(self, penalties: Floats) -> Floats:
        """A row for each penalty."""
        return self.solver.along(np.asarray(self.effects / np.add.outer(penalties, self.squares)))


def _trace(products: Callable[[], Floats], penalty: float, free: int, most: int) -> float:
    def squares() -> Floats:
        with one_thread():
            return np.asarray(np.linalg.eigvalsh(products())[-most:], float)

    own = interruptibly(squares, most)
    own = own[own > own[-1] * len(own) * np.finfo(float).eps]
    return free + float((own / (own + penalty)).sum())


class RidgeSolver:
    def __init__(self, Z: Columns, variances: Floats | None, limit: int, stop: Stop) -> None:
        self.Z, self.variances, self.stop = Z, variances, stop
        self.is_wide, self.side = Z.size >= Z.rows, min(Z.rows, Z.size)
        self.has_spectrum: bool = self.side <= limit
        self.scales: Floats = np.ones(Z.size) if variances is None else np.sqrt(variances)

    def _new_products(self) -> Floats:
        if self.is_wide:
            return self.Z.row_products(self.variances)
        products = self.Z.column_products()
        return products if self.variances is None else products * self.scales * self.scales[:, None]

    @cached_property
    def _products(self) -> Floats:
        return interruptibly(self._new_products, self.side // 3)

    @cached_property
    def singular(self) -> Singular:
        if not self.has_spectrum:
            raise GramianError(
                f"This needs the products of {self.side:,} rows or columns with each other, past "
                "the limit. Choose the penalty by folds."
            )
        Z, products = self.Z, self._products
        squares, vectors = interruptibly(partial(np.linalg.eigh, products), self.side)
        count = min(Z.rows - Z.first, int(np.count_nonzero(Z.squares)))
        noise = max(Z.rows, Z.size) * np.finfo(float).eps
        if count and not squares[-count] > squares[-1] / _CONDITION:
            if self.stop.has_gram and not (self.is_wide and self.is_balanced):
                raise DeclinedError
            self._require_range()
            if isinstance(Z, Dense):
                return interruptibly(partial(self._decomposed, Z, count, noise), self.side)
            if not self.is_balanced:
                return interruptibly(partial(self._beside_large_columns, count, noise), self.side)
        kept = slice(-1, -1 - min(count, int((squares > noise * squares[-1]).sum())), -1)
        return Singular(squares[kept], np.ascontiguousarray(vectors[:, kept]))

    def _decomposed(self, Z: Dense, count: int, noise: float) -> Singular:
        left, values, right = np.linalg.svd(Z.block(slice(None)) * self.scales, False)
        least = noise * values[0] / max(math.sqrt(self._dominance.max()) / 1e3, 1.0)
        kept = slice(min(count, int((values > max(least, 1e-14 * values[0])).sum())))
        vectors = left[:, kept] if self.is_wide else right[kept].T
        return Singular(values[kept] ** 2, vectors, values[kept, None] * right[kept])

    def _beside_large_columns(self, count: int, noise: float) -> Singular:
        """From those as they are, and a root of the others' products."""
        large = np.flatnonzero(self._dominance > _CONDITION**0.5)
        variances = self.scales**2
        variances[large] = 0.0
        squares, vectors = np.linalg.eigh(self.Z.row_products(variances))
        root = vectors * np.sqrt(squares * (squares > noise * squares[-1]))
        own = self.Z.subset(large).fitted(np.diag(self.scales[large]))
        left, values, right = np.linalg.svd(np.hstack([own, root]), False)
        kept = slice(min(count, int((values > 1e-14 * values[0]).sum())))
        directions = values[kept, None] * right[kept, : len(large)]
        return Singular(values[kept] ** 2, left[:, kept], directions, large)

    @cached_property
    def _dominance(self) -> Floats:
        """Each column's sum of squares over that of the least of as many large ones as are rows."""
        squares = self.Z.squares * self.scales**2
        count = max(min(self.Z.rows, int(np.count_nonzero(squares))), 1)
        return np.asarray(squares / (np.partition(squares, -count)[-count] or 1.0))

    @property
    def is_balanced(self) -> bool:
        """Whether the products keep enough columns' digits beside the largest column."""
        return bool(self._dominance.max() < _CONDITION ** (1 + isinstance(self.Z, Dense)))

    def _require_range(self) -> None:
        if (ratio := math.sqrt(self._dominance.max())) > _WIDEST_RANGE:
            raise GramianError(
                f"Column {self._dominance.argmax() + 1:,} spreads {ratio:.0e} times as widely as "
                "the others: too much for so wide a model. Rescale it, or standardise them all."
            )

    def along(self, amounts: Floats) -> Floats:
        """Raw slopes from rows of amounts of each right vector times its singular value."""
        squares, vectors, directions, columns = self.singular
        if directions is not None and columns is None:
            return np.asarray(amounts @ directions * self.scales)
        if self.is_wide:
            slopes = self.Z.pulls(vectors @ amounts.T).T * self.scales**2
            if directions is not None:  # a large column's product with the vectors would cancel
                slopes[..., columns] = amounts @ directions * self.scales[columns]
            return slopes
        return np.asarray(amounts * np.sqrt(squares) @ vectors.T * self.scales)

    @cached_property
    def left(self) -> Floats:
        squares, vectors, *_ = self.singular
        return (
            vectors
            if self.is_wide
            else self.Z.fitted(vectors * self.scales[:, None]) / np.sqrt(squares)
        )

    def spectrum(self, y: Floats, nobs: int) -> RowSpectrum:
        Z, (squares, vectors, *_) = self.Z, self.singular
        if self.is_wide:
            rest = y - vectors @ (effects := y @ vectors)
        else:
            effects = Z.pulls(y) * self.scales @ vectors / np.sqrt(squares)
            rest = y - Z.fitted(self.along(effects / squares))
        least = float(rest @ rest) if len(squares) + Z.first < Z.rows else 0.0
        return RowSpectrum(squares, effects, least, nobs, Z.first, self)

    def leave_one_out(self, y: Floats, penalties: Floats) -> Floats:
        """Each row's error when it is left out, a row for each penalty."""
        Z, left, squares = self.Z, self.left, self.singular.squares
        taken, effects = penalties[:, None] / np.add.outer(penalties, squares), y @ left
        residuals, room = (taken * effects) @ left.T, taken @ (left * left).T
        if len(squares) + Z.first < len(y):  # least squares leaves something too
            residuals += y - left @ effects
            room += 1 - Z.level**2 - (left * left).sum(axis=1)
        return np.asarray(residuals / room / Z.roots)

    def effective_df(self, penalty: float) -> Callable[[], float]:
        """What gives the trace of the hat matrix later, when the user's rows may have changed."""
        if not self.has_spectrum:
            return lambda: math.nan
        if "singular" in vars(self):
            squares = self.singular.squares
            value = self.Z.first + float((squares / (squares + penalty)).sum())
            return lambda: value
        if isinstance(self.Z, Dense):
            make: Callable[[], Floats] = self._products.copy
        else:
            kept = self.Z.subset(np.arange(self.Z.size)) if not self.stop.has_gram else self.Z
            make = RidgeSolver(kept, self.variances, self.side, self.stop)._new_products
        return partial(_trace, make, penalty, self.Z.first, self.Z.rows - self.Z.first)

    def _factored(self, penalty: float) -> tuple[Floats, Floats, float] | None:
        """The upper factor at a unit diagonal, the scales to that, and the condition number."""
        from scipy.linalg import lapack

        Z, matrix = self.Z, self._products.copy()
        if self.is_wide and Z.first:  # centring leaves a flat direction, in which y has no part
            matrix += np.multiply.outer(Z.level * (matrix.trace() / Z.rows), Z.level)
        matrix.flat[:: self.side + 1] += penalty
        if not (matrix.diagonal() > 0).all():
            return None
        units = 1 / np.sqrt(matrix.diagonal())
        matrix *= units
        matrix *= units[:, None]
        matrix = matrix.T if matrix.flags.c_contiguous else matrix
        norm = lapack.dlange("1", matrix)
        if (upper := upper_factor(matrix)) is None:
            return None
        return upper, units, 1 / max(lapack.dpocon(upper, norm)[0], 1e-300)

    def _by_cholesky(self, Y: Floats, penalty: float) -> Floats | None:
        """Columns of slopes."""
        from scipy.linalg import lapack

        found = interruptibly(partial(self._factored, penalty), self.side // 3)
        if found is None or found[2] > (_REFINABLE if self.is_wide else _REFINABLE_TALL):
            return None
        (upper, units, condition), Z, scales = found, self.Z, self.scales[:, None]
        amounts, slopes, left = np.zeros((self.side, Y.shape[1])), np.zeros((Z.size, Y.shape[1])), Y
        for turn in range(1 + 2 * (condition > _CONDITION)):
            left = Y - Z.fitted(slopes) if turn else left
            right = (left if self.is_wide else Z.pulls(left) * scales) - penalty * amounts
            step = lapack.dpotrs(upper, right * units[:, None])[0] * units[:, None]
            amounts += step
            slopes += Z.pulls(step) * scales**2 if self.is_wide else step * scales
        return slopes

    def _iterations_worth_trying(self, Z: Any) -> int:
        """As many as a factorisation would cost."""
        if isinstance(Z, Dense):  # a few suffice only at a loose tolerance, on far more columns
            is_hopeful = (self.stop.tolerance or 0.0) > 1e-6 and Z.size > 20 * Z.rows
            return self.side // 60 if is_hopeful else 0
        pairs = Lines.of(Z.csc if self.is_wide else Z.csr).product_work
        flops = self.side**3 / 3 + 100 * self.side**2 + 30 * pairs
        return int(flops / (_FLOPS_PER_ENTRY * (Z.stored + 5 * self.side) + 2e6))

    def prefers_spectrum(self, penalties: int) -> bool:
        """For a path. An eigendecomposition costs some twenty factorisations."""
        if isinstance(self.Z, Dense) or not self.has_spectrum:
            return self.has_spectrum
        return 20 * self._iterations_worth_trying(self.Z) < 200 * penalties or penalties > 20

    def _by_iteration(
        self, Z: Columns, Y: Floats, penalties: Floats, stop: Stop
    ) -> tuple[Floats, Progress]:
        found = [iterated_slopes(Z, np.ascontiguousarray(y), penalties, stop) for y in Y.T]
        slopes, progress = zip(*found, strict=True)
        return np.stack(slopes, axis=1), reduce(Progress.joined, progress)

    def solve(self, Y: Floats, penalty: float) -> tuple[Floats, Progress, int | None]:
        """A column of slopes for each of Y's; how the iteration went; and the rank, if known."""
        Z, stop = self.Z, self.stop
        is_uneven = self.is_wide and self.has_spectrum and not self.is_balanced
        if is_uneven and stop.has_gram:
            raise DeclinedError
        by_spectrum = is_uneven or "singular" in vars(self)
        if not by_spectrum:
            worth = (
                self._iterations_worth_trying(Z) // Y.shape[1] if self.has_spectrum else math.inf
            )
            if worth >= (300 if not penalty else 6 if isinstance(Z, Dense) else 15):
                most = min(worth, stop.iterations or math.inf)
                own = replace(stop, iterations=None if math.isinf(most) else int(most))
                slopes, progress = self._by_iteration(Z, Y, penalty / self.scales**2, own)
                if progress.converged or not self.has_spectrum or most == stop.iterations:
                    return slopes, progress, None
        if not by_spectrum and (direct := self._by_cholesky(Y, penalty)) is not None:
            return direct, Progress(), min(Z.rows - Z.first, Z.size)
        slopes = np.stack([self.spectrum(y, Z.rows).slopes(np.array([penalty]))[0] for y in Y.T], 1)
        return slopes, Progress(), len(self.singular.squares)
