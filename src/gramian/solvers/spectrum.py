"""Ridge at every penalty from one factorisation, and the penalty that a criterion prefers.

With singular values s and the response's effects z along their directions, a penalty λ takes the
share f = λ / (s² + λ) of each effect out of the fit, so SSE = (least-squares SSE) + Σ f² z².
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gramian.gram.algebra import Floats, widened
from gramian.kernels.double_double import add
from gramian.kernels.lanes import LINE, round_up
from gramian.kernels.rotations import orthogonalize
from gramian.passes import Threads
from gramian.solvers.centred import Centred
from gramian.solvers.ridge import penalty_units, shrink

_ROTATE_UP_TO = 64
_BELOW, _ABOVE = 1e-12, 1e6
"""How far a search goes past the squared singular values; beyond that the fit no longer changes."""

Criterion = Callable[[Floats], tuple[Floats, Floats]]
"""For each penalty, a value to minimise, and a number without units that has its slope's sign."""


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Penalties are raw, and sums of squares in the Gram's scaled units."""

    centred: Centred
    mean: Floats
    squares: Floats
    effects: Floats
    directions: Floats
    """A row for each singular value: scaled slopes, per unit of z / (s² + λ)."""
    least_sse: float

    def _shares(self, penalties: Floats) -> tuple[Floats, Floats]:
        """What each penalty takes of each effect, and what it leaves."""
        total = np.add.outer(penalties, self.squares)
        return penalties[:, None] / total, self.squares / total

    @property
    def _spare_rows(self) -> int:
        return self.centred.gram.nobs - self.centred.first - len(self.squares)

    def slopes(self, penalties: Floats) -> Floats:
        """Double-double columns, one for each penalty."""
        amounts = self.effects / np.add.outer(penalties, self.squares)
        steps = widened(np.einsum("kj,mk->jm", self.directions, amounts))
        return np.array(add(self.mean[:, None], 0.0, *steps))

    def effective_df(self, penalties: Floats) -> Floats:
        df: Floats = self.centred.first + self._shares(penalties)[1].sum(axis=1)
        return df

    def sse(self, penalties: Floats) -> Floats:
        sse: Floats = self.least_sse + ((self._shares(penalties)[0] * self.effects) ** 2).sum(1)
        return sse

    def gcv(self, penalties: Floats) -> tuple[Floats, Floats]:
        """Generalised cross-validation, n SSE / (n - df)², as a `Criterion`."""
        (taken, left), sse = self._shares(penalties), self.sse(penalties)
        free = self._spare_rows + taken.sum(axis=1)
        rise = ((taken * self.effects) ** 2 * left).sum(axis=1) / np.maximum(sse, 1e-300)
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.centred.gram.nobs * sse / free**2, rise - (taken * left).sum(axis=1) / free

    def evidence(self, penalties: Floats) -> tuple[Floats, Floats]:
        """-2 log evidence, but for a constant, under p(σ²) ∝ 1/σ², as a `Criterion`."""
        (taken, left), degrees = self._shares(penalties), self._spare_rows + len(self.squares)
        parts = taken * self.effects**2
        minimum = np.maximum(self.least_sse + parts.sum(axis=1), 1e-300)
        value = degrees * np.log(minimum) - np.log(taken).sum(axis=1)
        return value, degrees * (parts * left).sum(axis=1) / minimum - left.sum(axis=1)

    def span(self, below: float, above: float) -> tuple[float, float]:
        """Penalties at these multiples of the least and the greatest squared singular value."""
        squares = self.squares if len(self.squares) else np.ones(1)
        return max(float(squares.min()) * below, 1e-300), min(float(squares.max()) * above, 1e300)

    def best(self, criterion: Criterion) -> float:
        """The penalty at the criterion's least value, to 6 digits, which LAPACK's bits miss."""
        low, high = map(math.log, self.span(_BELOW, _ABOVE))
        grid = np.linspace(low, high, round(4 * (high - low)))
        values, rises = criterion(np.exp(grid))
        if (
            not np.abs(rises).max() > 1e-9
        ):  # as with two rows, the data prefer no penalty to another
            return float(f"{self.span(1, 1)[0]:.6g}")
        # A criterion is too flat at its minimum to place it, so follow its derivative's sign.
        turns = np.flatnonzero(np.diff(np.concatenate([[False], rises > 0, [True]]) * 1) == 1)
        turn = turns[np.argmin(values[np.minimum(turns, len(grid) - 1)])]
        low, high = grid[max(turn - 1, 0)], grid[min(turn, len(grid) - 1)]
        for _ in range(6):
            grid = low + (high - low) / 32 * np.arange(33)
            turn = min(max(int((criterion(np.exp(grid))[1] <= 0).sum()), 1), 32)
            low, high = grid[turn - 1], grid[turn]
        return float(f"{math.exp(low):.6g}")


def spectrum_of(
    centred: Centred,
    standardize: bool,
    mean: Floats | None = None,
    threads: Threads | None = None,
    only_to_choose: bool = False,
) -> Spectrum:
    """The singular values of the double-double Cholesky factor, so that none is squared away.

    LAPACK is faster on wide data, but its last bits depend on its threads and it loses columns in
    small units; so it serves `only_to_choose` a penalty for standardised columns.
    """
    unpenalised = shrink(centred, np.zeros(centred.size), mean, threads)
    lower = unpenalised.factor.lower[0][:, unpenalised.factor.kept]
    roots, effects = np.sqrt(np.maximum(penalty_units(centred, standardize), 1e-303)), lower[-1]
    vectors = np.zeros((len(effects), round_up(centred.size, LINE)))
    vectors[:, : centred.size], effects = lower[:-1].T / roots, effects.copy()
    if only_to_choose and standardize and len(effects) > _ROTATE_UP_TO:
        left, values, right = np.linalg.svd(vectors, full_matrices=False)
        vectors, effects = values[:, None] * right, effects @ left
    else:
        orthogonalize(vectors, effects)
    squares, directions = (vectors * vectors).sum(axis=1), vectors[:, : centred.size] / roots
    saturated = len(effects) + centred.first >= centred.gram.counts.rows
    least_sse = 0.0 if saturated else unpenalised.minimum
    return Spectrum(centred, unpenalised.mean, squares, effects, directions, least_sse)
