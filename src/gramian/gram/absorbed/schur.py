"""The normal equations of the other effects, once the leading one is eliminated."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gramian.gram.absorbed.level_sums import LevelSums
from gramian.gram.absorbed.links import count_of, weights_of
from gramian.gram.absorbed.terms import EffectTerms
from gramian.kernels.absorbed import elimination
from gramian.kernels.absorbed.elimination import Grouped, Whole
from gramian.kernels.absorbed.tables import add_paired, paired_products
from gramian.kernels.arithmetic.lanes import QUAD, round_up
from gramian.linalg.cholesky import ALWAYS_OUT, Factor, factorize, rules_of
from gramian.linalg.matrices import Floats, plus, widened
from gramian.linalg.tall import padded, tall
from gramian.threads import Threads

_SHARED_FROM = 50_000
_ROUNDING = 1e-13
"""What rounding can leave of a redundant level's pivot, as a share of its weight."""
_PLAIN_FROM = 128
_NO_TABLE = np.zeros((0, QUAD))


def _part_count(work: int, size: int) -> int:
    """It depends on the problem alone, as the bits do on it. Each part has a table of `size`."""
    return 1 if work < _SHARED_FROM else 2 * min(max(work // (2 * size + 500_000), 1), 4)


def cross_sums(left: Floats, right: Floats, threads: Threads) -> Floats:
    """left' right for paired tables, in double-double; right on and above the diagonal."""
    count = _part_count(len(left) * left.shape[2], 0)
    cuts = [len(left) * part // count for part in range(count + 1)]
    rows = (slice(*pair) for pair in pairwise(cuts))
    total, *others = threads.each(lambda own: paired_products(left[own], right[own]), rows)
    for part in others:
        add_paired(total, part, 1.0)
    return np.asarray(total.swapaxes(0, 1))


def _level_starts(summary: LevelSums, effect: int, levels: int) -> tuple[Whole, bool]:
    """Where each level's links start once they are sorted, and whether they are sorted already."""
    starts, rising, last = tall((levels + 1,), np.int64), True, 0
    for part in summary.links:
        own = part.codes[effect]
        rising &= elimination.count_codes(own, starts[1:]) and own[0] >= last
        last = own[-1]
    np.cumsum(starts, out=starts)
    return starts, rising


def _term_table(
    terms: Sequence[EffectTerms], order: list[int], linked: bool
) -> tuple[Whole, list[tuple[int, int]]]:
    """A row as in `Grouped.terms` for every term, and the effect and term of each slope."""
    rows: list[tuple[int, int, int, int]] = []
    sloped: list[tuple[int, int]] = []
    first = 0
    for place, index in enumerate(order):
        effect = terms[index].effect
        for term in range(effect.terms):
            is_slope = linked and (term > 0 or not effect.intercept)
            rows.append((place - 1, first + term, effect.terms, len(sloped) if is_slope else -1))
            if is_slope:
                sloped.append((index, term))
        if place:
            first += len(terms[index].norms)
    return np.array(rows, np.int64), sloped


def _grouped(summary: LevelSums, terms: Sequence[EffectTerms], order: list[int]) -> Grouped:
    """The links, sorted by the level of the first effect in `order`."""
    leading, links = order[0], summary.links
    starts, rising = _level_starts(summary, leading, terms[leading].levels)
    table, sloped = _term_table(terms, order, bool(links))
    variables = [node.text for node in summary.outline.layout.formula.slopes]
    codes = tall((len(order) - 1, count_of(links)), np.int32, zeros=False)
    multipliers = np.empty((len(sloped), 2, count_of(links)))
    unsorted = summary.outline.scaled_weights(weights_of(links))
    weights = unsorted if rising else np.empty_like(unsorted)
    free, done = starts if rising else starts.copy(), 0
    for part in links:
        span = slice(done, done + part.codes.shape[1])
        done = span.stop
        places = span if rising else elimination.take_places(part.codes[leading], free)
        for row, effect in zip(codes, order[1:], strict=True):
            row[places] = part.codes[effect]
        if len(weights) and not rising:
            weights[places] = unsorted[span]
        for values, (effect, term) in zip(multipliers, sloped, strict=True):
            bases = terms[effect].slopes
            assert bases is not None
            own_rows = [variables.index(node.text) for node in terms[effect].effect.slopes]
            values[:, places] = bases.evaluate(term, part.codes[effect], part.slopes[own_rows])
    own, others = np.split(table, [terms[leading].effect.terms])
    leading_slopes = own[:, elimination.SLOPE].copy()
    return Grouped(
        starts, codes, weights, multipliers, leading_slopes, terms[leading].norms, others
    )


class DenseBlock(NamedTuple):
    """The first unknowns of the Schur complement, factored."""

    root: Floats
    """K, with K K' a generalised inverse of their block."""
    coupling: Floats
    """The later unknowns' block with them, times K."""
    dependencies: Floats
    """A column for each direction in which their block is singular."""


class Schur:
    """The unknowns are those of the effects after the leading one, the smallest effect's first."""

    def __init__(
        self, summary: LevelSums, terms: Sequence[EffectTerms], leading: int, threads: Threads
    ) -> None:
        others = sorted(set(range(len(terms))) - {leading}, key=lambda e: (len(terms[e].norms), e))
        self.terms, self.leading, self.others, self.threads = terms, leading, others, threads
        self.firsts = np.cumsum([0, *(len(terms[effect].norms) for effect in others)]).tolist()
        self.size: int = self.firsts[-1]
        self.links = _grouped(summary, terms, [leading, *others])

    @cached_property
    def diagonal(self) -> Floats:
        """Each unknown's sum of squares, before the leading effect is eliminated."""
        return np.concatenate([np.zeros(0), *(self.terms[e].norms[:, 0] for e in self.others)])

    @cached_property
    def sums(self) -> Floats:
        """Paired: the unknowns' products with the functions."""
        tables = [self.terms[self.leading].sums[:0], *(self.terms[e].sums for e in self.others)]
        return np.concatenate(tables)

    def _in_parts(self, work: Callable[[int, int, Floats], None], *shape: int) -> Floats:
        """Share out the leading levels. Each part adds to a table of its own, plain or paired."""
        starts, size = self.links.starts, int(np.prod(shape))
        levels, links = len(starts) - 1, int(starts[-1])
        count = _part_count(links or 8 * levels, size)
        cuts = [levels * part // count for part in range(count + 1)]
        if links:
            cuts[1:-1] = np.searchsorted(starts, np.arange(1, count) * links // count).tolist()

        def run(span: tuple[int, int]) -> Floats:
            work(*span, out := tall(shape))
            return out

        total, *others = self.threads.each(run, pairwise(cuts))
        for part in others:
            if len(shape) == 3:
                add_paired(total, part, 1.0)
            else:
                total += part
        return total

    def _terms_in(self, unknowns: range) -> tuple[int, int]:
        firsts = self.links.terms[:, elimination.FIRST]
        return int((firsts < unknowns.start).sum()), int((firsts < unknowns.stop).sum())

    def times(self, x: Floats, columns: range, rows: range) -> Floats:
        """A block of the Schur complement times x. Each range holds whole effects' unknowns."""
        whole = tall((self.size, x.shape[1]))
        whole[columns.start : columns.stop] = x
        sources, targets = self._terms_in(columns), self._terms_in(rows)

        def work(start: int, stop: int, out: Floats) -> None:
            elimination.multiply_schur(
                self.links, start, stop, sources, whole, targets, out, _NO_TABLE
            )

        return self._in_parts(work, *whole.shape)[rows.start : rows.stop]

    def by_effect(self, x: Floats, leading: Floats | None = None) -> list[Floats]:
        """Each effect's table (levels, terms, width). The leading one's is less its part of D x."""
        if leading is None:
            leading = np.zeros((len(self.links.norms), x.shape[1]))

        def work(start: int, stop: int, _: Floats) -> None:
            every = self._terms_in(range(self.size))
            elimination.multiply_schur(
                self.links, start, stop, every, x, (0, 0), _NO_TABLE, leading
            )

        if self.size:
            self._in_parts(work, 0, 0)
        tables = dict(zip(self.others, np.split(x, self.firsts[1:-1]), strict=False))
        tables[self.leading] = leading
        return [tables[e].reshape(t.levels, t.effect.terms, -1) for e, t in enumerate(self.terms)]

    def _fitted(self, sums: Floats, x: Floats) -> tuple[Floats, Floats]:
        coef = tall((len(sums), width := sums.shape[2]), zeros=False)

        def work(start: int, stop: int, out: Floats) -> None:
            elimination.fit_leading(self.links, start, stop, sums, x, coef, out)

        return coef, self._in_parts(work, self.size + width, 2, width)

    def fit_leading(self, x: Floats | None) -> tuple[Floats, Floats, Floats]:
        """Given the others' coefficients: the leading effect's best ones, what is then left of the
        normal equations, and what all of them take from the functions' products."""
        sums, left = self.terms[self.leading].sums, self.sums.copy()
        coef, out = self._fitted(sums, sums[:0] if x is None else x)
        add_paired(left, out, -1.0)
        explained = out[self.size :].swapaxes(0, 1)
        if x is not None:
            explained = plus(explained, cross_sums(x, self.sums, self.threads))
            explained = plus(explained, cross_sums(left, x, self.threads))
        return coef, left, explained

    def dense_block(self, count: int) -> DenseBlock:
        if not count:
            return DenseBlock(np.zeros((0, 0)), np.zeros((self.size, 0)), np.zeros((0, 0)))

        def work(start: int, stop: int, out: Floats) -> None:
            elimination.add_schur_block(self.links, start, stop, terms, out)

        terms, diagonal = self._terms_in(range(count))[1], self.diagonal[:count]
        block = self._in_parts(work, count, 2, round_up(count, QUAD))[:, :, :count]
        matrix = plus(block.swapaxes(0, 1), widened(np.diag(diagonal)))
        rules = self._rules(count, math.sqrt(_ROUNDING))
        factor = factorize(matrix, rules, self.threads, exact=count < _PLAIN_FROM)
        root = padded(factor.inverse[0][:, factor.kept])
        coupling = root[:0]
        if count < self.size:
            coupling = self.times(root, range(count), range(count, self.size))
        return DenseBlock(root, coupling, factor.inverse[0][:, ~factor.kept])

    def _rules(self, count: int, rounding: float) -> Floats:
        norms = np.sqrt(self.diagonal[:count])
        return rules_of(count, np.where(norms > 0, rounding * norms, ALWAYS_OUT))

    def exact_factor(self) -> Factor:
        """Of the whole Schur complement in double-double. It takes a pass for every few columns."""
        matrix, nothing = (
            np.zeros((2, self.size, self.size)),
            np.zeros((len(self.links.norms), 2, 16)),
        )
        for start in range(0, self.size, 16):
            x, own = np.zeros((self.size, 2, 16)), slice(start, min(start + 16, self.size))
            x[:, 0] = np.eye(self.size, 16, -start)
            columns = self._fitted(nothing, x)[1][: self.size, :, : own.stop - start]
            matrix[:, :, own] = columns.swapaxes(0, 1)
        rounding = max(terms.rounding for terms in self.terms)
        return factorize(matrix, self._rules(self.size, rounding), self.threads)
