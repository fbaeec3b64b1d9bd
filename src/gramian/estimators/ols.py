"""Least squares as an `Estimate`."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import Predictor, least_squares_predictor, whitener
from gramian.gram.projection.whitening import Whitening, whitening_of
from gramian.gram.projection.within_rows import at_mean_effect
from gramian.gram.solutions.collinearity import explaining, nearly_explained
from gramian.gram.solutions.solution import Solution, solve
from gramian.inference.estimate import Estimate
from gramian.linalg.matrices import Floats
from gramian.present.wording import aliased_caution, near_caution
from gramian.rows.encoder import Encoder
from gramian.threads import Threads


@dataclass(frozen=True, eq=False)
class LeastSquares(Estimate):
    solution: Solution
    rank_tol: float | None = None
    exact: bool = False

    @property
    def coef(self) -> Floats:
        return np.asarray(self.solution.estimates[0])

    @property
    def unit_errors(self) -> Floats:
        return np.asarray(self.solution.estimates[1])

    @property
    def root(self) -> Floats:
        return self.solution.root[:, : self.solution.size]

    @property
    def effects(self) -> Floats:
        return self.solution.effects

    @property
    def sse(self) -> float:
        return self.solution.sse

    @property
    def rank(self) -> int:
        return self.solution.rank

    @property
    def unprojected(self) -> Solution:
        """Least squares on the columns as they are, which tells how they explain each other."""
        return self.solution

    @property
    def explained(self) -> float:
        """The response's sum of squares, about its mean or within any effects, less the SSE."""
        return self.solution.explained

    @property
    def dependencies(self) -> dict[int, list[int]]:
        aliased = self.solution.aliased.tolist()
        return explaining(self.solution, aliased) if aliased else {}

    def classical_predictor(self) -> tuple[Predictor, Floats]:
        if self.gram.within is not None:
            return at_mean_effect(self.solution)
        return least_squares_predictor(self.solution), whitener(self.solution)

    def whitening(self, encoder: Encoder) -> Whitening:
        return whitening_of(self.solution, encoder, self.exact)

    def on(self, gram: Gram, threads: Threads) -> LeastSquares:
        """The same estimator, on another Gram of the same rows."""
        return replace(self, gram=gram, solution=solve(gram, self.rank_tol, self.exact, threads))

    def by_name(self, columns: dict[int, list[int]]) -> dict[str, tuple[str, ...]]:
        names = self.names
        return {names[j]: tuple(names[i] for i in others) for j, others in columns.items()}

    def cautions(self) -> list[str]:
        solution, cautions = self.solution, []
        if solution.rank < solution.size:
            too_few = self.gram.counts.rows if self.df_resid <= 0 else None
            absorbed = self.gram.within is not None
            cautions.append(aliased_caution(self.by_name(self.dependencies), too_few, absorbed))
        if near := nearly_explained(solution):
            cautions.append(near_caution(self.by_name(explaining(solution, near))))
        return cautions
