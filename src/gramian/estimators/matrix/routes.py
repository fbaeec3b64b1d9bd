"""The two ways to solve a matrix's problem: from its Gram, or from its rows if those are fewer.

Both answer the same questions. Coefficients come as rows, with any intercept first.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from gramian.estimators.descent.descent import Descent, DescentSettings
from gramian.estimators.lasso.elastic_net import NetPenalty
from gramian.estimators.matrix.mackay import (
    Precisions,
    Problem,
    problem_of_rows,
    problem_of_spectrum,
)
from gramian.estimators.matrix.newton import newton_slopes
from gramian.estimators.matrix.row_space import RowSpace, StalledError, suits_iteration
from gramian.estimators.matrix.training_data import Matrices
from gramian.estimators.matrix.working_set import largest_penalty, net_slopes
from gramian.formula.layout import MAX_COLUMNS
from gramian.gram.gram import Gram
from gramian.gram.projection.leave_one_out import LeftOutErrors, leave_one_out
from gramian.gram.solutions.centred import Centred, centred_of
from gramian.gram.solutions.minimum_norm import minimum_norm, singular_values
from gramian.gram.solutions.penalty_rows import with_penalty
from gramian.gram.solutions.solution import solve
from gramian.gram.solutions.spectrum import spectrum_of
from gramian.linalg.matrices import Floats
from gramian.threads import Threads

_RANGE = 1e100


class ByGram:
    def __init__(self, gram: Gram, threads: Threads) -> None:
        self.summary, self.threads, self.targets = gram, threads, len(gram.formula.responses)

    @cached_property
    def _centred(self) -> list[Centred]:
        return list(map(centred_of, self.summary.by_response()))

    def ridge(self, penalties: Floats) -> tuple[Floats, int | None]:
        """For one penalty, or one for each target; and the slopes' rank. Ties go to the least norm.

        A penalty enters as further rows, so that all targets share one factorisation.
        """
        grams, rows = [self.summary] if len(penalties) == 1 else self.summary.by_response(), []
        for gram, penalty in zip(grams, penalties.tolist(), strict=True):
            solution = solve(with_penalty(gram, penalty), None, False, self.threads)
            rows.append(minimum_norm(solution, self.threads).T)
        return np.concatenate(rows), solution.rank - self.summary.formula.intercept

    def ridge_path(self, penalties: Floats, target: int) -> Floats:
        centred = self._centred[target]
        return centred.coef(spectrum_of(centred, False).slopes(penalties))

    def net_path(self, net: NetPenalty, penalties: Floats, target: int) -> Floats:
        centred = self._centred[target]
        return centred.coef(net.slopes(centred, penalties[:, None]))

    def largest_penalty(self, net: NetPenalty) -> float:
        return net.largest(self._centred[0])

    def leave_one_out(self, data: Matrices, penalties: Floats, keep: bool) -> list[LeftOutErrors]:
        pairs = zip(self.summary.by_response(), data.targets.T, strict=True)
        return [
            leave_one_out(data._replace(y=y).rows(), gram, penalties, keep) for gram, y in pairs
        ]

    def evidence(self, iterate: Callable[[Problem], Precisions]) -> tuple[Precisions, Floats]:
        spectrum = spectrum_of(self._centred[0], False, None, self.threads)
        found = iterate(problem_of_spectrum(spectrum))
        return found, spectrum.centred.coef(spectrum.slopes(np.array([found.slopes / found.noise])))

    def descent(self, settings: DescentSettings, penalty: float) -> Descent:
        """`penalty` is per unit of weight."""
        return settings.solve(
            with_penalty(self.summary, penalty * self.summary.counts.weight), self.threads
        )

    @property
    def means(self) -> Floats:
        return self._centred[0].means

    @property
    def singular_values(self) -> Floats:
        return singular_values(self._centred[0])


class ByRows:
    """For rows that are their own best summary: fewer than the features, or very sparse."""

    def __init__(self, data: Matrices) -> None:
        self.summary, self.targets = data, data.targets.shape[1]
        self.space = RowSpace(data.X, data.targets, data.weights, data.intercept)

    def ridge(self, penalties: Floats) -> tuple[Floats, int | None]:
        slopes, rank = self.space.ridge(penalties)
        return self.space.coef(slopes), rank

    def ridge_path(self, penalties: Floats, target: int) -> Floats:
        return self.space.coef(self.space.path(penalties, target), target)

    def net_path(self, net: NetPenalty, penalties: Floats, target: int) -> Floats:
        slopes = newton_slopes(self.space, target, net, penalties)
        if slopes is None:
            gram_of = partial(self.summary.gram_of_some, target)
            slopes = net_slopes(self.space, target, net, penalties, gram_of)
        return self.space.coef(slopes, target)

    def largest_penalty(self, net: NetPenalty) -> float:
        return largest_penalty(self.space, net)

    def leave_one_out(self, data: Matrices, penalties: Floats, keep: bool) -> list[LeftOutErrors]:
        errors = (self.space.leave_one_out(penalties, j) for j in range(self.targets))
        return [LeftOutErrors(each**2 @ self.space.weights, each) for each in errors]

    def evidence(self, iterate: Callable[[Problem], Precisions]) -> tuple[Precisions, Floats]:
        found = iterate(problem_of_rows(self.space))
        return found, self.space.coef(found.coef[:, None])

    @property
    def means(self) -> Floats:
        return np.asarray(self.space.means)


Route = ByGram | ByRows


def by_rows(data: Matrices, least_features: float, may_iterate: bool = False) -> ByRows | None:
    """None if the Gram serves better, or must judge a value that is not finite or is extreme."""
    rows, features = data.X.shape
    is_wide = 2 < rows < features and features >= least_features and rows <= MAX_COLUMNS
    iterates = may_iterate and suits_iteration(data.X)
    if not (is_wide or iterates):
        return None
    if data.weights is not None and not 0 < data.weights.min() <= data.weights.max() < _RANGE:
        return None
    with np.errstate(all="ignore"):
        route = ByRows(data.detached())
        if not (1 / _RANGE < route.space.sum_of_squares < _RANGE and np.abs(data.y).max() < _RANGE):
            return None
    return route if iterates or features >= MAX_COLUMNS or route.space.is_balanced else None


def solve_by_shape(data: Matrices, rows: ByRows | None, work: Callable[[Route], None]) -> None:
    """By the rows if they suit, and by the Gram if they do not or their iteration stalls."""
    if rows is not None:
        with suppress(StalledError):
            return work(rows)
    return work(ByGram(data.gram(), Threads(data.threads)))
