"""Ridge at every penalty from one factorisation.

With singular values s and the response's effects z along their directions, a penalty λ takes the
share f = λ / (s² + λ) of each effect out of the fit, so SSE = (least-squares SSE) + Σ f² z².
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gramian.gram.solutions.centred import Centred
from gramian.gram.solutions.shrinkage import scaled_penalties, shrink
from gramian.kernels.arithmetic.double_double import add
from gramian.kernels.arithmetic.lanes import LINE, round_up
from gramian.kernels.solvers.jacobi import orthogonalize
from gramian.linalg.interrupts import interruptibly
from gramian.linalg.lapack import one_thread
from gramian.linalg.matrices import Floats, widened
from gramian.threads import Threads

_ROTATE_UP_TO = 24
_LAPACK_CONDITION = 1e4
"""LAPACK's errors go with the largest value, so up to this ratio the least keeps 12 digits."""


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """All that the choice of a penalty needs."""

    squares: Floats
    effects: Floats
    least_sse: float
    nobs: int
    free: int
    """The coefficients that were profiled out."""

    def shares(self, penalties: Floats) -> tuple[Floats, Floats]:
        """What each penalty takes of each effect, and what it leaves."""
        total = np.add.outer(penalties, self.squares)
        return penalties[:, None] / total, self.squares / total

    @property
    def spare_rows(self) -> int:
        return self.nobs - self.free - len(self.squares)

    def effective_df(self, penalties: Floats) -> Floats:
        df: Floats = self.free + self.shares(penalties)[1].sum(axis=1)
        return df

    def sse(self, penalties: Floats) -> Floats:
        sse: Floats = self.least_sse + ((self.shares(penalties)[0] * self.effects) ** 2).sum(1)
        return sse

    def span(self, below: float, above: float) -> tuple[float, float]:
        """Penalties at these multiples of the least and the greatest squared singular value."""
        squares = self.squares if len(self.squares) else np.ones(1)
        return max(float(squares.min()) * below, 1e-300), min(float(squares.max()) * above, 1e300)


@dataclass(frozen=True, eq=False)
class Spectrum(Shrinkage):
    """Penalties are raw, and sums of squares in the Gram's scaled units."""

    centred: Centred
    mean: Floats
    directions: Floats
    """A row for each singular value: scaled slopes, per unit of z / (s² + λ)."""

    def slopes(self, penalties: Floats) -> Floats:
        """Double-double columns, one for each penalty."""
        amounts = self.effects / np.add.outer(penalties, self.squares)
        steps = widened(np.einsum("kj,mk->jm", self.directions, amounts))
        return np.array(add(self.mean[:, None], 0.0, *steps))


def _by_eigenvalues(centred: Centred, mean: Floats, roots: Floats) -> Spectrum | None:
    """The quick way, for many columns that are far from collinear and alike in spread."""
    products = centred.about(mean)[0]
    with np.errstate(over="ignore"):
        spreads = products.diagonal()[:-1] / roots / roots
    if not spreads.max() / _LAPACK_CONDITION < spreads.min() < 1e290:
        return None
    with one_thread():
        squares, vectors = np.linalg.eigh(products[:-1, :-1] / roots / roots[:, None])
    noise = centred.noise[:-1] / roots
    if not squares[0] > max(squares[-1] / _LAPACK_CONDITION, (noise * noise).sum()):
        return None
    directions = vectors.T * np.sqrt(squares)[:, None] / roots
    effects = np.einsum("kj,j->k", directions, products[-1, :-1]) / squares
    spectrum = Spectrum(
        squares, effects, 0.0, centred.gram.nobs, centred.free, centred, mean, directions
    )
    return replace(spectrum, least_sse=float(centred.sse(spectrum.slopes(np.zeros(1)))[0]))


def _orthogonal(vectors: Floats, effects: Floats) -> tuple[Floats, Floats]:
    """Both, with their rows turned alike until the vectors are orthogonal.

    LAPACK's turn loses the columns in small units. If there are such, Jacobi's rotations finish it.
    """
    if len(effects) > _ROTATE_UP_TO:
        with one_thread():
            left, values, _ = np.linalg.svd(vectors, full_matrices=False)
            vectors, effects = left.T @ vectors, effects @ left
        if values[-1] > values[0] / _LAPACK_CONDITION:
            return vectors, effects
    orthogonalize(vectors, effects)
    return vectors, effects


def spectrum_of(
    centred: Centred, standardize: bool, mean: Floats | None = None, threads: Threads | None = None
) -> Spectrum:
    """The singular values of the double-double Cholesky factor, so that none is squared away."""
    mean = np.zeros(centred.size) if mean is None else mean
    roots = np.sqrt(np.maximum(scaled_penalties(centred, 1.0, standardize), 1e-303))
    size, free_rows = centred.size, centred.gram.counts.rows - centred.free
    by_eigenvalues = partial(_by_eigenvalues, centred, mean, roots)
    if _ROTATE_UP_TO < size < free_rows and (quick := interruptibly(by_eigenvalues, size)):
        return quick
    unpenalised = shrink(centred, np.zeros(centred.size), mean, threads)
    lower = unpenalised.factor.lower[0][:, unpenalised.factor.kept]
    vectors = np.zeros((lower.shape[1], round_up(centred.size, LINE)))
    vectors[:, : centred.size] = lower[:-1].T / roots
    vectors, effects = interruptibly(partial(_orthogonal, vectors, lower[-1].copy()), size)
    squares, directions = (vectors * vectors).sum(axis=1), vectors[:, : centred.size] / roots
    least_sse = 0.0 if len(effects) >= free_rows else unpenalised.minimum
    return Spectrum(
        squares, effects, least_sse, centred.gram.nobs, centred.free, centred, mean, directions
    )
