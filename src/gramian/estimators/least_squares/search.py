"""The terms that minimise AIC or BIC, found from the Gram: by steps, or among all subsets."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.least_squares.submodels import submodel
from gramian.estimators.ols import LeastSquares
from gramian.formula.algebra import Formula, term_numbers, with_terms
from gramian.formula.terms import relatives, term_label
from gramian.gram.solutions.collinearity import condition_number
from gramian.gram.solutions.solution import Solution
from gramian.linalg.cholesky import ALWAYS_OUT, Factor, factorize, rules_of
from gramian.linalg.matrices import product, squares_of, transposed
from gramian.options import Names, choice, column_names
from gramian.threads import ONE_THREAD

Subset = frozenset[int]
MOST_SUBSET_TERMS = 30
_TIE = 1e-9


class _Measure(NamedTuple):
    misfit: float
    """n log SSE, which is -2 log-likelihood but for a constant."""
    rank: int
    score: float


def _recodes(formula: Formula) -> bool:
    """Whether leaving out a term could change the columns that a factor gives another."""
    terms = {frozenset(atom.label for atom in term) for term in formula.terms}
    margins = {term - {atom} for term in terms for atom in term} - {frozenset()}
    return not formula.has_constant or not margins <= terms


class _SubsetSquares:
    """Where every subset is a part of one centred matrix, and its rank is beyond doubt."""

    def __init__(self, solution: Solution) -> None:
        formula = solution.gram.formula
        self._first = first = int(formula.intercept)
        rows = solution.lower[:, first:, first:].copy()
        rows[0, -1, -1] = math.sqrt(solution.sse)
        self._products = product(rows, transposed(rows))
        rounding = 1e-18 * self._products[0].diagonal()
        self._tolerances = np.maximum(rounding, solution.factor.thresholds[first:])
        terms = np.array(solution.gram.design.terms[first:], object)
        self.columns = [np.flatnonzero(terms == term_label(t)).tolist() for t in formula.terms]

    def _factor(self, subset: Subset, beyond: list[int] | None = None) -> Factor:
        """The subset's columns and the response; inverted, if there are columns `beyond` those."""
        own = [column for term in sorted(subset) for column in self.columns[term]]
        columns = np.array([*own, -1, *(beyond or ())])
        noise, tolerances = np.zeros(len(columns)), self._tolerances[columns]
        noise[len(own) + 1 :], tolerances[len(own)] = ALWAYS_OUT, 0.0
        rules = rules_of(len(columns), noise, tolerances)
        part = self._products.take(columns, 1).take(columns, 2)
        return factorize(part, rules, ONE_THREAD, invert=beyond is not None)

    def __call__(self, subset: Subset) -> tuple[float, int]:
        factor = self._factor(subset)
        return factor.pivots[-1], self._first + int(np.count_nonzero(factor.kept[:-1]))

    def around(self, subset: Subset, terms: list[int]) -> dict[int, tuple[float, int]]:
        """What dropping or adding each term of one column gives, all from one factor."""
        single = [term for term in terms if len(self.columns[term]) == 1]
        added = [term for term in single if term not in subset]
        beyond = [self.columns[term][0] for term in added]
        factor = self._factor(subset, beyond)
        size = len(factor.kept) - len(added) - 1
        if not factor.kept[: size + 1].all():
            return {}
        sse, rank = factor.pivots[size], self._first + size
        inverse, left = factor.inverse[0, :size], factor.pivots[size + 1 :]
        growth = 1 + inverse[:, size] ** 2 / squares_of(inverse[:, :size])
        places = accumulate((len(self.columns[term]) for term in sorted(subset)), initial=0)
        starts = dict(zip(sorted(subset), places, strict=False))
        found = {t: (sse * growth[starts[t]], rank - 1) for t in single if t in subset}
        # An added column's remainder, before and after the response is taken out of it too.
        before = left + factor.lower[0, size + 1 :, size] ** 2
        for at in np.flatnonzero(before > self._tolerances[beyond]):
            found[added[at]] = sse * left[at] / before[at], rank + 1
        return found


class Search:
    """Subsets of a fit's terms. As in R's `step`, an interaction keeps the terms that it holds."""

    def __init__(
        self, solution: Solution, rank_tol: float | None, penalty: float, keep: Subset
    ) -> None:
        self._solution, self._rank_tol, self._penalty = solution, rank_tol, penalty
        formula = solution.gram.formula
        self._terms = formula.terms
        self._held = {term: higher for term, higher in enumerate(relatives(self._terms)) if higher}
        self.everything = frozenset(range(len(self._terms)))
        self.fixed = keep | {term for term, higher in self._held.items() if higher & keep}
        recodes = solution.gram.layout.factors and _recodes(formula)
        doubtful = rank_tol is not None or condition_number(solution) > 1e6
        self._sse_and_rank = self._solved if recodes or doubtful else _SubsetSquares(solution)

    def _solved(self, subset: Subset) -> tuple[float, int]:
        found = submodel(self._solution, (self._terms[i] for i in sorted(subset)), self._rank_tol)
        return found.sse, found.rank

    def formula_of(self, subset: Subset) -> Formula:
        formula = self._solution.gram.formula
        return with_terms(formula, (self._terms[i] for i in sorted(subset)), formula.intercept)

    def _measure(self, subset: Subset, known: tuple[float, int] | None = None) -> _Measure:
        sse, rank = known or self._sse_and_rank(subset)
        misfit = self._solution.gram.nobs * math.log(max(sse / self._solution.sse, 1.0))
        return _Measure(misfit, rank, misfit + self._penalty * rank)

    def _changes(self, subset: Subset, terms: list[int]) -> Iterator[tuple[_Measure, int]]:
        """The subset measured with each of these terms dropped or added."""
        parts = self._sse_and_rank
        known = parts.around(subset, terms) if isinstance(parts, _SubsetSquares) and terms else {}
        return ((self._measure(subset ^ {term}, known.get(term)), term) for term in terms)

    def _least_rank(self, subset: Subset) -> int:
        parts, solution = self._sse_and_rank, self._solution
        if not isinstance(parts, _SubsetSquares):
            return parts(subset)[1]
        columns = solution.gram.formula.intercept + sum(len(parts.columns[t]) for t in subset)
        return columns - (solution.size - solution.rank)

    def _allows(self, subset: Subset) -> bool:
        return all(term in subset or not higher & subset for term, higher in self._held.items())

    def _moves(self, subset: Subset, direction: str) -> list[int]:
        terms = [] if direction == "forward" else sorted(subset - self.fixed, reverse=True)
        terms += [] if direction == "backward" else sorted(self.everything - subset)
        return [term for term in terms if not self._held or self._allows(subset ^ {term})]

    def stepwise(self, direction: str) -> Subset:
        best = self.fixed if direction == "forward" else self.everything
        least = self._measure(best)
        while True:
            start, rank = best, least.rank
            for found, term in self._changes(start, self._moves(start, direction)):
                if term in start and found.rank == rank:
                    best, least = start - {term}, found  # the term was aliased, and so goes first
                    break
                if found.score < least.score - _TIE:
                    best, least = start ^ {term}, found
            if best is start:
                return best

    def best_subset(self) -> Subset:
        """Branch and bound: leaving out more terms never lowers the SSE."""
        best = self.stepwise("both")
        least = self._measure(best).score
        whole = self._measure(self.everything)
        pending = [(self.everything, sorted(self.everything - self.fixed), whole)]
        while pending:
            subset, free, found = pending.pop()
            if found.score < least - _TIE and self._allows(subset):
                best, least = subset, found.score
            if found.misfit + self._penalty * self._least_rank(subset.difference(free)) >= least:
                continue
            # The most useful term goes first, so that the largest branch is the first to be cut.
            children = sorted(self._changes(subset, free), reverse=True)
            order = [term for _, term in children]
            for at, (found, term) in enumerate(children):
                pending.append((subset - {term}, order[at + 1 :], found))
        return best


def _search(estimate: LeastSquares, criterion: str, keep: Names) -> Search:
    by_aic = choice("criterion", criterion, ("aic", "bic")) == "aic"
    if not estimate.sse:
        raise GramianError("The fit is perfect, so it has no AIC or BIC for a search to go by.")
    fixed = term_numbers(estimate.gram.formula, column_names("keep", keep))
    penalty = 2.0 if by_aic else math.log(estimate.gram.nobs)
    return Search(estimate.solution, estimate.rank_tol, penalty, fixed)


def stepwise_formula(
    estimate: LeastSquares, criterion: str, direction: str, keep: Names
) -> Formula:
    search = _search(estimate, criterion, keep)
    direction = choice("direction", direction, ("both", "backward", "forward"))
    return search.formula_of(search.stepwise(direction))


def best_formula(estimate: LeastSquares, criterion: str, keep: Names) -> Formula:
    search = _search(estimate, criterion, keep)
    if (count := len(search.everything - search.fixed)) > MOST_SUBSET_TERMS:
        raise GramianError(
            f"{count:,} terms have too many subsets; the limit is {MOST_SUBSET_TERMS}. Use "
            "stepwise search or the lasso, or settle some terms with keep=."
        )
    return search.formula_of(search.best_subset())
