"""A further pass over the rows of a fit with absorbed effects, which each combination loses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gramian.gram.absorbed.absorption import Absorption
from gramian.gram.absorbed.locator import Locator, combined, subtract
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import Predictor, nulls_of, on_functions, whitener
from gramian.gram.projection.whitening import Whitening
from gramian.gram.solutions.solution import Solution
from gramian.io.chunk import Chunk, Mask
from gramian.linalg.matrices import Floats, product
from gramian.rows.encoder import Block

_MOST_UNKNOWNS = 4000
_MOST_ENTRIES = 2**27
_SLAB_VALUES = 2**17


class EffectSpace(NamedTuple):
    """The effects' span: the leading one's orthogonal terms, and the others' whitened columns."""

    leading: int
    inverse_norms: Floats
    """Shaped (levels, terms)."""
    tables: list[Floats]
    """Empty if the others are left out."""

    def columns(self, block: Block, rows: slice) -> Floats:
        """The whitened columns, but for their sign."""
        width = self.tables[0].shape[2] if self.tables else 0
        values = np.zeros((width, rows.stop - rows.start))
        if self.tables:
            subtract(self.tables, block.located, values, rows)
        return values


def can_whiten(absorption: Absorption, leading: int) -> bool:
    unknowns, own = absorption.unknowns_beside(leading), len(absorption.terms[leading].norms)
    return unknowns <= _MOST_UNKNOWNS and unknowns * (own + unknowns) <= _MOST_ENTRIES


def space_of(absorption: Absorption, leading: int, others: bool = True) -> EffectSpace:
    terms = absorption.terms[leading]
    norms = terms.norms[:, 0].reshape(terms.levels, -1)
    others = others and len(absorption.terms) > 1
    tables = absorption.whitened_beside(leading) if others else []
    return EffectSpace(leading, 1 / np.where(norms > 0, norms, np.inf), tables)


@dataclass(frozen=True, eq=False, kw_only=True)
class WithinWhitening(Whitening):
    locator: Locator
    coef: Sequence[Floats]
    functions: Floats | None
    """These functions in terms of those of `coef`, if they differ."""
    alive: Sequence[Mask]
    """The levels that are not singletons'; empty if all rows are to be used."""
    space: EffectSpace | None = None
    """If leverage is wanted."""

    @cached_property
    def _tables(self) -> list[Floats]:
        rows = self.combinations.copy()
        if self.fitted_at is not None:  # the fitted mean has the residual's effects, and no others
            rows[0, self.fitted_at, self.sums.layout.first_response] = -1.0
        if self.fitted_at:  # the probes that follow it are the variables as they are
            rows[:, self.fitted_at + 1 :] = 0.0
        return combined(
            self.coef, rows if self.functions is None else product(rows, self.functions)
        )

    def encode(self, chunk: Chunk) -> tuple[Block, Floats | None]:
        block, weights = super().encode(chunk)
        if block.layout is None:
            return block, weights
        located = self.locator.locate(block)
        # A row of a level that is not known is left out, and `require` then finds the rows changed.
        masks = [each.codes >= 0 for each in located if each.codes.min() < 0]
        masks += [own[each.codes] for own, each in zip(self.alive, located, strict=False)]
        if masks:
            used = np.logical_and.reduce(masks)
            weights = np.where(used, self.unit if weights is None else weights, 0.0)
            earlier = block.screening.usable
            screening = block.screening._replace(usable=used if earlier is None else used & earlier)
            block = block._replace(screening=screening)
        return block._replace(located=located), weights

    def project(
        self,
        block: Block,
        written: int,
        out: Floats,
        at: int = 0,
        span: tuple[int, int] | None = None,
    ) -> None:
        count, rows = self.combinations.shape[1], slice(*span or (0, block.rows))
        length = rows.stop - rows.start
        values = (
            out if out.shape == (count, length) and written == count else np.empty((count, length))
        )
        super().project(block, count, values, 0, span)
        subtract(self._tables, block.located, values, rows)
        if values is not out:
            out[:written, at : at + length] = values[:written]
            if written < count:
                out[written, at : at + length] = np.einsum("ij,ij->j", *[values[written:]] * 2)

    def further_leverage(self, block: Block, rows: slice) -> Floats | None:
        if (space := self.space) is None:
            return None
        (codes, terms), leverage = block.located[space.leading], np.zeros(rows.stop - rows.start)
        for inverse, values in zip(space.inverse_norms.T, terms, strict=True):
            leverage += inverse[codes[rows]] * (values[rows] ** 2 if len(values) else 1.0)
        step = _SLAB_VALUES // space.tables[0].shape[2] if space.tables else len(leverage)
        for start in range(rows.start, rows.stop, step):
            columns = space.columns(block, slice(start, min(start + step, rows.stop)))
            leverage[start - rows.start :][:step] += np.einsum("ij,ij->j", columns, columns)
        return leverage


def within_effects(plain: Whitening, gram: Gram) -> Whitening:
    """`gram` is the one whose functions the whitening combines."""
    if (within := gram.within) is None:
        return plain
    absorption = gram.absorption
    sse, norms = plain.expected.sse, np.sqrt(gram.filled.moments[0].diagonal())
    rounding = 1e-13 * float((np.abs(plain.combinations[0, 0]) * norms).sum())
    plain = replace(
        plain,
        by_levels=False,
        mean_weight=plain.unit * gram.counts.weight / gram.counts.rows,
        tolerance=plain.tolerance + 1e-8 * sse + rounding * (rounding + math.sqrt(sse)),
    )
    return WithinWhitening(
        **{each.name: getattr(plain, each.name) for each in fields(plain)},
        locator=absorption.locator,
        coef=absorption.coef,
        functions=within.functions,
        alive=absorption.singletons.alive if gram.singletons else (),
    )


def at_mean_effect(solution: Solution) -> tuple[Predictor, Floats]:
    """The fit without its effects, through the rows' means; and its whitener about those."""
    gram, total = solution.gram, solution.gram.filled
    pooled = total.reduced_to(gram.formula.pooled)
    places = pooled.layout.places(pooled.levels, total.layout, total.levels)
    residual = on_functions(gram, solution.dependency[:, :, None])
    nulls, rank = nulls_of(solution), solution.rank
    rows = np.concatenate([residual, whitener(solution), *([] if nulls is None else [nulls])], 1)
    rows = rows[:, :, places]
    rows[:, :, 0] = 0.0
    rows[0, :, 0] = -product(rows, pooled.moments[:, :, :1])[0, :, 0] / pooled.moments[0, 0, 0]
    residual, own, centred = map(np.ascontiguousarray, np.split(rows, [1, 1 + rank], axis=1))
    return Predictor(pooled.outline(), residual, True, None if nulls is None else centred), own
