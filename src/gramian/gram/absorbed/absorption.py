"""From sums by level to the effects' rank, and to their least-squares fit to each function."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cached_property

import numpy as np

from gramian.errors import GramianError, listed
from gramian.gram.absorbed.conjugate_gradients import Solver, UnsolvedError, unsolved
from gramian.gram.absorbed.connections import NULLS, connections_of
from gramian.gram.absorbed.level_sums import LevelSums
from gramian.gram.absorbed.links import count_of
from gramian.gram.absorbed.locator import Locator
from gramian.gram.absorbed.refinement import Solved, solve_exactly, solve_in_doubles
from gramian.gram.absorbed.schur import Schur, cross_sums
from gramian.gram.absorbed.singletons import singletons_of
from gramian.gram.absorbed.terms import terms_of
from gramian.gram.basis import Design
from gramian.gram.sums import Sums
from gramian.kernels.absorbed.elimination import VECTOR_UP_TO
from gramian.kernels.absorbed.tables import over_first_column
from gramian.kernels.rowwise.frame import EXPONENT, ORIGIN
from gramian.linalg.matrices import Floats, from_upper, times
from gramian.linalg.tall import padded
from gramian.threads import Behind, Threads

_DENSE_UP_TO = 2000
"""The unknowns that are factored, where only that gives their rank."""
_QUICK, _AFFORDABLE = 3e7, 5e9
"""Of the links times the unknowns, to which the cost of an exact factor is in proportion."""
_UNEQUAL, _CRUSHING = 1e6, 1e10
"""Of the heaviest weight over a light one, and over a typical one."""
_INFLATED = 1e10


def _flatness(total: Sums) -> float:
    """A slope without a level is nearly one, if its variable is far from zero: by this factor."""
    formula, moments, factor = total.layout.formula, total.moments[0], 1.0
    for node in (node for e in formula.effects if not e.intercept for node in e.slopes):
        v = total.layout.variable_numbers[node.text]
        origin = math.ldexp(total.frame[ORIGIN, v], -int(total.frame[EXPONENT, v]))
        factor = max(
            factor, origin * origin * moments[0, 0] / moments[v, v] if moments[v, v] else 1
        )
    return float(min(factor, 1e16))


class Absorption:
    """The effects' least-squares fit to each function. It holds the links, and is never saved."""

    def __init__(self, summary: LevelSums, total: Sums, design: Design, threads: Threads) -> None:
        self.summary, self.threads, effects = summary, threads, summary.effects
        pairs = zip(effects, summary.tables, strict=True)
        self.terms = [terms_of(effect, table, total, threads) for effect, table in pairs]
        self.locator = Locator(summary.indexes, [terms.slopes for terms in self.terms])
        self.singletons = singletons = singletons_of(summary)
        if not singletons.alive[0].any():
            raise GramianError(
                "Every row is a singleton: it is alone in a level, or left alone by rows that are. "
                f"So {listed(e.label for e in effects)} would fit them all. Absorb coarser effects."
                " If they are meant as instruments, write y ~ x | endogenous ~ instruments."
            )
        self.with_levels = [number for number, effect in enumerate(effects) if effect.intercept]
        self.leading = max(range(len(effects)), key=lambda e: len(self.terms[e].norms))
        with Behind(threads.count > 1) as beside:
            beside.start(self._find_connections, count_of(summary.links))
            self._schur = Schur(summary, self.terms, self.leading, threads)
        slopes = sum(
            np.count_nonzero(terms.determined[own, int(terms.effect.intercept) :])
            for terms, own in zip(self.terms, singletons.alive, strict=True)
        )
        self.rank = self.connections.rank + int(slopes)
        self.exact_rank = self.connections.exact and not total.layout.formula.slopes
        self._solved = self._solve(total, design)
        self.within, self.rounding = self._solved.within, self._solved.rounding

    def _find_connections(self) -> None:
        kept = self.singletons
        self.connections = connections_of(kept.links, kept.alive, self.with_levels)

    def _solve(self, total: Sums, design: Design) -> Solved:
        """In doubles, or where those are in doubt and the unknowns are few, exactly.

        Elimination may lower the rank that the links gave, and show that it is exact.
        """
        schur, links = self._schur, self._schur.links
        weights = links.weights[links.weights > 0] if len(links.weights) else np.ones(1)
        cost = links.codes.shape[1] * schur.size if schur.size <= _DENSE_UP_TO else math.inf
        is_unequal = weights.max() > _UNEQUAL * weights.min()
        is_crushing = is_unequal and weights.max() > _CRUSHING * np.median(weights)
        if not (is_crushing or (is_unequal and cost <= _QUICK)):
            dense = max(first for first in schur.firsts if first <= VECTOR_UP_TO)
            dense = schur.size if cost < math.inf and not self.exact_rank else dense
            # Two halves of the rows may be joined by no more than the lightest link.
            thinness = links.codes.shape[1] * weights.mean() / weights.min()
            solver = Solver(schur, dense, float(np.clip(thinness, 1e6, 1e14)) * _flatness(total))
            root, _, self._dependencies = solver.block
            rank = self._rank_by_elimination(dense)
            inflation = np.einsum("ij,ij,i", root, root, schur.diagonal[:dense])
            in_doubt = dense == schur.size and (rank != self.rank or inflation > _INFLATED)
            if not (in_doubt and cost <= (_AFFORDABLE if self.exact_rank else _QUICK)):
                with suppress(UnsolvedError):
                    solved = solve_in_doubles(solver, total, design)
                    self._settle_rank(rank, dense == schur.size)
                    return solved
        if cost > _AFFORDABLE:
            raise unsolved(schur)
        factor = schur.exact_factor()
        self._dependencies = factor.inverse[0][:, ~factor.kept]
        self._settle_rank(self._rank_by_elimination(schur.size), True)
        return solve_exactly(schur, factor, total)

    def _settle_rank(self, rank: int, is_exact: bool) -> None:
        if not self.exact_rank:
            self.rank, self.exact_rank = rank if is_exact else min(rank, self.rank), is_exact

    def _rank_by_elimination(self, dense: int) -> int:
        """A bound, which is exact if all unknowns are in the dense block."""
        schur = self._schur
        kept = np.count_nonzero(schur.links.norms[:, 0]) + np.count_nonzero(schur.diagonal[dense:])
        rank = int(kept) + dense - self._dependencies.shape[1] - len(self.singletons.rows)
        starts = zip(schur.others, schur.firsts, strict=False)
        large = {schur.leading, *(effect for effect, start in starts if start >= dense)}
        return int(rank - sum(p.number for p in self.connections.pairs if large >= set(p.effects)))

    @cached_property
    def coef(self) -> list[Floats]:
        """For each effect, shaped (levels, terms, functions). The functions are padded."""
        (_, leading, earlier, last, _), schur = self._solved, self._schur
        tables = schur.by_effect(last.copy(), leading.copy())
        for effect, part in zip(schur.others, np.split(earlier, schur.firsts[1:-1]), strict=False):
            tables[effect] += part.reshape(tables[effect].shape)
        return tables

    def singleton_products(self, size: int) -> Floats:
        """The singletons' part of the functions' total cross-products."""
        rows = self.singletons.rows
        if not len(rows):
            return np.zeros((2, size, size))
        return from_upper(cross_sums(over_first_column(rows), rows, self.threads), size)

    @cached_property
    def nulls(self) -> list[Floats]:
        """Random values for the levels' terms, shaped like `coef`, that add up to zero in each row.

        They do so in a new row only if the effects determine it.
        """
        rng, schur = np.random.default_rng(0), self._schur
        tables = [np.zeros((terms.levels, terms.effect.terms, NULLS)) for terms in self.terms]
        if self.summary.outline.layout.formula.slopes or not self.connections.exact:
            x = np.zeros((schur.size, NULLS))
            shares = rng.random((self._dependencies.shape[1], NULLS))
            sizes = np.abs(self._dependencies).max(axis=0, initial=1.0)
            x[: len(self._dependencies)] = times(self._dependencies / sizes, shares)
            tables = [table[:, :, :NULLS].copy() for table in schur.by_effect(padded(x))]
        for table, terms in zip(tables, self.terms, strict=True):
            free = ~terms.determined
            table[free] += rng.random((np.count_nonzero(free), NULLS))
        for effect, values in self.connections.nulls.items():
            tables[effect][:, 0] += values
        for pair in self.connections.pairs:
            values = rng.random((pair.number, NULLS))
            for effect, labels, sign in zip(pair.effects, pair.labels, (1, -1), strict=True):
                tables[effect][:, 0] += sign * values[labels]
        return tables

    def joint_rank(self, effects: list[int]) -> int:
        """Of some effects' intercepts."""
        if effects == self.with_levels:
            has_slopes = self.summary.outline.layout.formula.slopes
            return self.connections.rank if has_slopes else self.rank
        return connections_of(self.singletons.links, self.singletons.alive, effects).rank

    def unknowns_beside(self, leading: int) -> int:
        return sum(len(terms.norms) for e, terms in enumerate(self.terms) if e != leading)

    def whitened_beside(self, leading: int) -> list[Floats]:
        """Tables like `coef`, of orthonormal columns that span what the others add to one."""
        schur = self._schur
        if leading != schur.leading:
            schur = Schur(self.summary, self.terms, leading, self.threads)
        return schur.by_effect(padded(schur.dense_block(schur.size).root))
