"""From sums by level to the within products Z'WMZ, where M projects off all the effects.

The leading effect is eliminated exactly. The others are solved for in doubles, and that stands if
its error is small beside every pivot of the result. If not, it is refined on exact residuals until
the error is under the rounding that the rank rule allows for.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gramian.errors import GramianError, listed
from gramian.gram.absorbed.conjugate_gradients import Solver, unsolved
from gramian.gram.absorbed.connections import NULLS, connections_of
from gramian.gram.absorbed.level_sums import LevelSums
from gramian.gram.absorbed.locator import Locator
from gramian.gram.absorbed.schur import Schur, cross_sums
from gramian.gram.absorbed.singletons import singletons_of
from gramian.gram.absorbed.terms import terms_of
from gramian.gram.basis import Design
from gramian.gram.sums import Sums
from gramian.io.chunk import Mask
from gramian.kernels.absorbed.elimination import VECTOR_UP_TO
from gramian.kernels.absorbed.tables import add_paired, column_dots, over_first_column
from gramian.linalg.cholesky import factorize, rules_of
from gramian.linalg.matrices import Floats, congruent, from_upper, plus, times, widened
from gramian.linalg.tall import padded
from gramian.threads import Threads

_DENSE_UP_TO = 2000
"""The unknowns that are factored, where only that gives their rank."""
_FIRST_SHARE = 1e-12
"""The first solve's error, as a share of each column's within sum of squares."""
_ACCEPTED = 1e-9
"""The error that may stand, as a share of each pivot."""
_ROUNDING = 1e-14
_FLOOR = 1e-30
"""An error that is under the rank rule's notice, as a share of a column's total sum of squares."""
_MOST_ROUNDS = 8


def _needed(total: Sums, width: int) -> Mask:
    """The functions that a model's columns can hold: not the variables that only slopes use."""
    formula, needed = total.layout.formula, np.arange(width) < total.numbering.size
    used = {node.text for node in (*(atom.input for atom in formula.atoms), *formula.offsets)}
    needed[
        [total.layout.variable_numbers[n.text] for n in formula.slopes if n.text not in used]
    ] = 0
    return needed


def _is_accurate(within: Floats, errors: Floats, design: Design, threads: Threads) -> bool:
    """Whether errors of these sums of squares leave each working column's pivot its digits."""
    noise = np.sqrt(errors[: within.shape[1]] / _ACCEPTED) + 1e-150
    if design.basis is not None:
        starts, indices, values = design.basis
        noise = np.add.reduceat(noise[indices] * np.abs(values[0]), starts[:-1])
    noise[len(design.names) :] *= -1  # each response is judged with the predictors alone
    factor = factorize(congruent(design.basis, within), rules_of(len(noise), noise), threads)
    return bool((factor.pivots > factor.thresholds).all())


class Absorption:
    """The effects' least-squares fit to each function. It holds the links, and is never saved."""

    def __init__(self, summary: LevelSums, total: Sums, design: Design, threads: Threads) -> None:
        self.summary, self.threads, effects = summary, threads, summary.effects
        pairs = zip(effects, summary.tables, strict=True)
        self.terms = [terms_of(effect, table, summary.outline, threads) for effect, table in pairs]
        self.locator = Locator(summary.indexes, [terms.slopes for terms in self.terms])
        self.singletons = singletons = singletons_of(summary)
        if not singletons.alive[0].any():
            raise GramianError(
                "Every row is a singleton: it is alone in a level, or left alone by rows that are. "
                f"So {listed(e.label for e in effects)} would fit them all. Absorb coarser effects."
            )
        self.with_levels = [number for number, effect in enumerate(effects) if effect.intercept]
        self.connections = connections_of(singletons.links, singletons.alive, self.with_levels)
        self.leading = max(range(len(effects)), key=lambda e: len(self.terms[e].norms))
        self._schur = schur = Schur(summary, self.terms, self.leading, threads)

        is_known = self.connections.exact and not total.layout.formula.slopes
        dense = max(first for first in schur.firsts if first <= VECTOR_UP_TO)
        if not is_known and schur.size <= _DENSE_UP_TO:
            dense = schur.size
        solver = Solver(schur, dense, self._thinness(total))
        self._dependencies = solver.block.dependencies
        self.rank, self.exact_rank = self.connections.rank, is_known or dense == schur.size
        if not is_known:
            self.rank = self._rank_by_elimination(dense)
        self.within = self._solved(solver, total, design)

    def _thinness(self, total: Sums) -> float:
        """Two halves of the rows may be joined by no more than the lightest link."""
        weights = self._schur.links.weights
        lightest = weights[weights > 0].min() if len(weights) else total.moments[0, 0, 0]
        links = self._schur.links.codes.shape[1]
        return float(np.clip(max(total.moments[0, 0, 0] / lightest, links), 1e6, 1e14))

    def _rank_by_elimination(self, dense: int) -> int:
        """The lesser of two bounds. The first is exact if all unknowns are in the dense block."""
        schur, alive = self._schur, self.singletons.alive
        kept = np.count_nonzero(schur.links.norms[:, 0]) + np.count_nonzero(schur.diagonal[dense:])
        rank = int(kept) + dense - self._dependencies.shape[1] - len(self.singletons.rows)
        if dense == schur.size:
            return int(rank)
        for pair in self.connections.pairs:
            sparse = [
                e for e, first in zip(schur.others, schur.firsts, strict=False) if first >= dense
            ]
            rank -= pair.number * set(pair.effects).issubset([schur.leading, *sparse])
        slopes = sum(
            np.count_nonzero(terms.determined[own, int(terms.effect.intercept) :])
            for terms, own in zip(self.terms, alive, strict=True)
        )
        return min(rank, self.connections.rank + int(slopes))

    def _solved(self, solver: Solver, total: Sums, design: Design) -> Floats:
        schur, size, x = self._schur, total.numbering.size, None
        width = schur.sums.shape[2]
        floor = padded(_FLOOR * total.moments[0].diagonal())
        floor[~_needed(total, width)] = np.inf
        for _ in range(_MOST_ROUNDS):
            leading, left, explained = schur.fit_leading(x)
            within = plus(total.moments, -from_upper(explained, size))
            if not schur.size:
                self._parts = leading, np.zeros((0, width)), np.zeros((0, width))
                return within
            squares, share = padded(within[0].diagonal()), _FIRST_SHARE * (x is None)
            found = solver.solve(np.ascontiguousarray(left[:, 0]), squares, share, floor)
            within = plus(within, -from_upper(widened(found.gain), size))
            rounding = _ROUNDING * column_dots(found.x * schur.diagonal[:, None], found.x)
            errors, x = found.shortfall + rounding, np.zeros_like(left) if x is None else x
            if (errors <= 2 * floor).all() or _is_accurate(within, errors, design, self.threads):
                self._parts = leading, x[:, 0], found.x
                return within
            add_paired(x, np.stack([found.x, np.zeros_like(found.x)], axis=1), 1.0)
        raise unsolved(schur)

    @cached_property
    def coef(self) -> list[Floats]:
        """For each effect, shaped (levels, terms, functions). The functions are padded."""
        leading, earlier, last = self._parts
        tables = self._schur.by_effect(last, leading.copy())
        starts = dict(zip(self._schur.others, self._schur.firsts, strict=False))
        for effect, start in starts.items():
            own = tables[effect]
            tables[effect] = own + earlier[start : start + len(own) * own.shape[1]].reshape(
                own.shape
            )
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
            x[: len(self._dependencies)] = times(self._dependencies, shares)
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
