"""What a mixed model needs of a Gram's sums by level, as plain doubles.

Each block of random terms is made orthonormal over all the rows, which leaves the model as it is.
Arrays have the levels along their last axis.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.formula.parts import Effect
from gramian.gram.absorbed.level_sums import variables_of
from gramian.gram.absorbed.links import joined_links
from gramian.gram.absorbed.terms import terms_of
from gramian.gram.gram import Gram
from gramian.kernels.rowwise.frame import EXPONENT
from gramian.kernels.rowwise.maps import GRAM_ROUNDING
from gramian.linalg.cross_products import factor_of
from gramian.linalg.matrices import (
    Floats,
    from_upper,
    plus,
    product,
    quadratic,
    transposed,
    widened,
)
from gramian.rows.keys import Codes
from gramian.threads import Threads


class Coding(NamedTuple):
    """A grouping's orthonormal terms."""

    slopes: tuple[int, ...]
    """Its variables, by their place among the formula's `slopes`."""
    origins: Floats
    """Theirs, in two parts."""
    matrix: Floats
    """The terms, from 1 and the variables less their origins."""
    to_raw: Floats
    """The effects of the terms as they were written, from those of these."""

    def terms(self, slopes: Floats) -> Floats:
        """A row for each term, from all the formula's slopes, shaped (slopes, 2, rows)."""
        shifted = (slopes[list(self.slopes)] - self.origins.T[:, :, None]).sum(axis=1)
        return np.asarray(self.matrix[:, :1] + np.einsum("ts,sr->tr", self.matrix[:, 1:], shifted))


class Grouping(NamedTuple):
    effect: Effect
    blocks: list[Effect]
    coding: Coding
    rows: Floats
    """The terms, as rows that combine the functions."""


class Leading(NamedTuple):
    """The largest grouping, in an orthonormal basis Q of each level's terms Z."""

    roots: Floats
    """Q'Z."""
    products: Floats
    """Q'C, for the model's columns C."""
    within: Floats
    """C'C less what the Qs explain, in double-double."""
    rank: int


class Linked(NamedTuple):
    """A grouping's level and terms in each link."""

    codes: Codes
    terms: Floats


def _block(gram: Gram, block: Effect) -> tuple[Floats, Floats]:
    """Its orthonormal terms as rows that combine the functions, and their `to_raw`."""
    sums, first = gram.filled, int(block.intercept)
    variables = variables_of(sums.layout, block)[1 - first :]
    scales = np.exp2(-sums.frame[EXPONENT, variables] * (variables > 0))
    origins = sums.frame[:EXPONENT, variables] * scales * (variables > 0)
    rows, to_raw = widened(np.eye(sums.numbering.size)[variables]), np.diag(scales)
    if block.intercept:
        to_raw[0] -= origins[0]
    else:  # with no intercept to take it up, a slope keeps its origin
        rows[:, :, 0] = origins
    squares = quadratic(rows, sums.moments)
    sizes = (
        np.sqrt(squares[0].diagonal()) + np.abs(origins[0]) * math.sqrt(sums.moments[0, 0, 0]) / 100
    )
    factor = factor_of(squares, GRAM_ROUNDING * sizes)
    if not factor.kept.all():
        raise GramianError(
            f"The random slope on {block.term_names[factor.kept.argmin()]} by {block.group} is "
            "constant, or repeats the terms before it. Take it out."
        )
    whitener = product(
        widened(np.eye(len(variables)) * math.sqrt(gram.nobs)), transposed(factor.inverse)
    )
    return product(whitener, rows), np.einsum("ij,kj->ik", to_raw, whitener[0])


def _grouping(gram: Gram, effect: Effect) -> Grouping:
    from scipy.linalg import block_diag

    blocks = [each for each in gram.formula.random if each.key_texts == effect.key_texts]
    parts, to_raw = zip(*(_block(gram, block) for block in blocks), strict=True)
    rows, variables = np.concatenate(parts, axis=1), variables_of(gram.layout, effect)
    frame, texts = gram.filled.frame[:, variables[1:]], [node.text for node in gram.formula.slopes]
    matrix = rows[0][:, variables] * np.exp2(np.append(0, -frame[EXPONENT]))
    places = tuple(texts.index(node.text) for node in effect.slopes)
    coding = Coding(places, frame[:EXPONENT].copy(), matrix, block_diag(*to_raw))
    return Grouping(effect, blocks, coding, rows)


def _combined(rows: Floats, table: Floats, terms: int) -> Floats:
    """From a paired table with a line for each term of each level: (terms, rows, levels)."""
    sums = table.reshape(-1, terms, *table.shape[1:])[..., : rows.shape[2]].transpose(2, 3, 1, 0)
    found = product(rows, sums.reshape(2, rows.shape[2], -1))[0]
    return np.asarray(found.reshape(len(found), terms, -1).swapaxes(0, 1))


class Grouped:
    def __init__(self, gram: Gram, threads: Threads) -> None:
        self.gram, self.by_level, self.threads = gram, gram.links(), threads
        self.groupings = [_grouping(gram, effect) for effect in gram.formula.groupings]
        self.levels = self.by_level.levels
        self.sizes = [len(each.coding.matrix) for each in self.groupings]
        self.lead = lead = int(np.multiply(self.levels, self.sizes).argmax())
        self.others = [number for number in range(len(self.levels)) if number != lead]
        effect, table = self.groupings[lead].effect, self.by_level.tables[lead]
        self._terms = terms_of(effect, table, gram.filled, threads)
        norms = self._terms.norms[:, 0].reshape(self.levels[lead], -1).T
        self._scales = 1 / np.sqrt(np.where(norms > 0, norms, np.inf))

    def leading(self, columns: Floats) -> Leading:
        grouping, terms, size = self.groupings[self.lead], self._terms, columns.shape[2]
        rows = np.concatenate([grouping.rows, columns], axis=1)
        both = _combined(rows, terms.sums, grouping.effect.terms) * self._scales[:, None]
        taken = from_upper(terms.explained().swapaxes(0, 1), size)
        within = quadratic(columns, plus(self.gram.filled.moments, -taken))
        roots, products = np.split(both, [self.sizes[self.lead]], axis=1)
        return Leading(roots, products, within, int(np.count_nonzero(self._scales)))

    def products(self, number: int, rows: Floats, step: int = 1) -> Floats:
        """Of a grouping's terms with these combinations, in every `step`-th level."""
        grouping, table = self.groupings[number], self.by_level.tables[number][::step]
        sums = _combined(rows, table.reshape(-1, *table.shape[2:]), table.shape[1])
        terms = grouping.rows[0][:, variables_of(self.gram.layout, grouping.effect)]
        return np.asarray(np.einsum("tv,vkl->tkl", terms, sums))

    @cached_property
    def linked(self) -> Sequence[Linked]:
        """Times the weights' roots. The leading grouping has its Q in the place of its terms."""
        codes, weights, slopes = joined_links(self.by_level.links)
        roots = np.sqrt(self.gram.filled.scaled_weights(weights if len(weights) else np.ones(1)))
        found = []
        for number, (own, grouping) in enumerate(zip(codes, self.groupings, strict=True)):
            if number == self.lead:
                terms, values = self._scales[:, own], slopes[list(grouping.coding.slopes)]
                for term in range(1, len(terms)):
                    assert self._terms.slopes is not None
                    terms[term] *= self._terms.slopes.evaluate(term, own, values)[0]
            else:
                terms = grouping.coding.terms(slopes)
            found.append(Linked(own, terms * roots))
        return found
