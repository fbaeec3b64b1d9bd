"""The terms that minimise AIC or BIC, found from the Gram: by steps, or among all subsets."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gramian.design.formula import Formula, term_label
from gramian.gram.algebra import product, transposed
from gramian.gram.factor import factorize
from gramian.inference.collinearity import condition_number
from gramian.inference.submodels import relatives, submodel, with_terms
from gramian.kernels.cholesky import NOISE, PIVOT
from gramian.passes import Threads
from gramian.solvers.least_squares import Solution

Subset = frozenset[int]
_TIE = 1e-9


class Search:
    """Subsets of a fit's terms. As in R's `step`, an interaction keeps the terms that it holds."""

    def __init__(
        self, solution: Solution, rank_tol: float | None, penalty: float, keep: Subset
    ) -> None:
        self._solution, self._rank_tol, self._penalty = solution, rank_tol, penalty
        formula = solution.gram.formula
        self._terms, self._higher = formula.terms, relatives(formula.terms)
        self.everything = frozenset(range(len(self._terms)))
        self.fixed = keep | {term for term in self.everything if self._higher[term] & keep}
        self._products = None
        recodes = not formula.intercept and solution.gram.filled.layout.factors
        if solution.rank == solution.size and not recodes and condition_number(solution) < 1e6:
            # No subset needs a decision on rank, so each is a part of one centred matrix.
            first = int(formula.intercept)
            rows = solution.lower[:, first:, first:].copy()
            rows[0, -1, -1] = math.sqrt(solution.sse)
            self._products = product(rows, transposed(rows))
            terms = np.array(solution.gram.design.terms[first:], object)
            self._columns = [np.flatnonzero(terms == term_label(t)).tolist() for t in self._terms]

    def _rank(self, subset: Subset) -> int:
        if self._products is None:
            return self._solved(subset).rank
        return sum(len(self._columns[term]) for term in subset)

    def _solved(self, subset: Subset) -> Solution:
        return submodel(self._solution, (self._terms[i] for i in sorted(subset)), self._rank_tol)

    def formula_of(self, subset: Subset) -> Formula:
        formula = self._solution.gram.formula
        return with_terms(formula, (self._terms[i] for i in sorted(subset)), formula.intercept)

    def _misfit(self, subset: Subset) -> float:
        """n log SSE, which is -2 log-likelihood but for a constant."""
        if self._products is None:
            sse = self._solved(subset).sse
        else:
            columns = np.array([*(c for term in sorted(subset) for c in self._columns[term]), -1])
            rules = np.zeros((3, len(columns)))
            rules[NOISE, -1] = -1.0
            part = self._products.take(columns, 1).take(columns, 2)
            sse = factorize(part, rules, Threads(1), invert=False).verdict[PIVOT, -1]
        return self._solution.gram.nobs * math.log(
            max(sse, self._solution.sse) / self._solution.sse
        )

    def _score(self, subset: Subset) -> float:
        return self._misfit(subset) + self._penalty * self._rank(subset)

    def _allows(self, subset: Subset) -> bool:
        return not any(self._higher[term] & subset for term in self.everything - subset)

    def _neighbours(self, subset: Subset, direction: str) -> Iterator[Subset]:
        changes = [] if direction == "forward" else sorted(subset - self.fixed, reverse=True)
        changes += [] if direction == "backward" else sorted(self.everything - subset)
        return filter(self._allows, (subset ^ {term} for term in changes))

    def stepwise(self, direction: str) -> Subset:
        best = self.fixed if direction == "forward" else self.everything
        least = self._score(best)
        while True:
            start, rank = best, self._rank(best)
            for subset in self._neighbours(start, direction):
                score = self._score(subset)
                if self._products is None and subset < start and self._rank(subset) == rank:
                    best, least = subset, score  # the term was aliased, and so goes first
                    break
                if score < least - _TIE:
                    best, least = subset, score
            if best is start:
                return best

    def best_subset(self) -> Subset:
        """Branch and bound: leaving out more terms never lowers the SSE."""
        best = self.stepwise("both")
        least = self._score(best)
        pending = [(self.everything, sorted(self.everything - self.fixed), 0.0)]
        while pending:
            subset, free, misfit = pending.pop()
            score = misfit + self._penalty * self._rank(subset)
            if score < least - _TIE and self._allows(subset):
                best, least = subset, score
            if misfit + self._penalty * self._rank(subset.difference(free)) >= least:
                continue
            # The most useful term goes first, so that the largest branch is the first to be cut.
            children = sorted(((self._misfit(subset - {t}), t) for t in free), reverse=True)
            order = [term for _, term in children]
            for at, (misfit, term) in enumerate(children):
                pending.append((subset - {term}, order[at + 1 :], misfit))
        return best
