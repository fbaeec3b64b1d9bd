"""The cluster jackknife: the spread of the fits that each leave one cluster out.

A cluster's cross-products are taken from those of all rows. That is safe in whitened columns,
where the whole is the identity. An effect that is nested in the clusters leaves with them, and any
other is fitted again, as further columns.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError, listed
from gramian.execution.rows import Rows
from gramian.gram.gram import Gram
from gramian.gram.projection.whitening import Slab, Whitening
from gramian.gram.projection.within_rows import EffectSpace, can_whiten, space_of
from gramian.inference.covariance.clustered import cluster_sums, require_clusters
from gramian.inference.sandwich import ErrorKind, Sandwich
from gramian.linalg.cholesky import solve_many
from gramian.linalg.cross_products import cross_products, factor_of, root_of
from gramian.linalg.matrices import Floats, widened
from gramian.rows.encoder import Block
from gramian.rows.keys import Codes, add_products_by_key

_MOST_LEVELS = 500
"""Of the effects that are fitted again for each cluster."""
_LEAST_PIVOT = 1e-10
_BATCH_VALUES = 2**20


class _Products(NamedTuple):
    """Of the effects' columns, any instruments, the regressors and the residual, in this order."""

    space: EffectSpace | None
    with_leading: bool
    own: int
    """The combinations, with the residual."""

    @property
    def effects(self) -> int:
        if self.space is None:
            return 0
        others = self.space.tables[0].shape[2] if self.space.tables else 0
        return others + self.with_leading * self.space.inverse_norms.size

    @property
    def width(self) -> int:
        return math.comb(self.effects + self.own + 1, 2)

    def _effect_columns(self, block: Block, rows: slice) -> list[Floats]:
        if (space := self.space) is None:
            return []
        columns = [space.columns(block, rows)]
        codes, terms = block.located[space.leading]
        for inverse, values in zip(space.inverse_norms.T, terms, strict=True):
            if self.with_leading:
                own = (codes[rows] == np.arange(len(inverse))[:, None]) * np.sqrt(inverse)[:, None]
                columns.append(own * values[rows] if len(values) else own)
        return columns

    def add(self, sums: Floats, codes: Codes, block: Block, slab: Slab) -> None:
        rows = slab.rows
        span = rows if isinstance(rows, slice) else slice(int(rows[0]), int(rows[-1]) + 1)
        picks = slice(None) if isinstance(rows, slice) else rows - span.start
        columns = [each[:, picks] for each in self._effect_columns(block, span)]
        values = np.vstack([*columns, slab.values[1:], slab.values[:1]])
        if slab.weights is not None:
            values *= np.sqrt(slab.weights)
        add_products_by_key(sums, codes, values)


def _refitted(
    gram: Gram, rows: Rows, whitening: Whitening, columns: tuple[str, ...]
) -> tuple[EffectSpace | None, bool]:
    """The effects that are fitted again, and whether the leading one is among them."""
    if gram.within is None:
        return None, False
    absorption, effects = gram.absorption, gram.formula.effects
    found = cluster_sums(rows, whitening, columns).nesting.nested()
    nested = [e for e in range(len(effects)) if all((e, name) in found for name in columns)]
    if len(nested) == len(effects):
        return None, False
    sizes = [len(terms.norms) for terms in absorption.terms]
    leading = max(nested or range(len(effects)), key=sizes.__getitem__)
    again = [e for e in range(len(effects)) if e != leading or not nested]
    if sum(sizes[e] for e in again) > _MOST_LEVELS or not can_whiten(absorption, leading):
        raise GramianError(
            f"The jackknife would have to fit {listed(effects[e].label for e in again)} again for "
            f"each cluster, and does that for up to {_MOST_LEVELS} levels. Take clusters that hold "
            'all the effects\' levels whole, or leave out se="cr3" for CR1 errors.'
        )
    return space_of(absorption, leading), not nested


def _shifts(sums: Floats, effects: int, instruments: int, rank: int) -> tuple[Floats, Floats]:
    """How far the whitened coefficients move without each cluster, and the cross-products of the
    directions in which they are then not determined."""
    size = effects + instruments + rank + 1
    numbers = np.arange(size)
    larger, smaller = np.maximum.outer(numbers, numbers), np.minimum.outer(numbers, numbers)
    places = larger * (larger + 1) // 2 + smaller
    # The regressors and the residual; and what they are projected on.
    x, z = np.r_[:effects, effects + instruments : size], numbers[: effects + instruments]
    total, shifts, unknown = sums.sum(axis=0), [], np.zeros((len(x) - 1,) * 2)
    for part in np.array_split(sums, -(-len(sums) * size**2 // _BATCH_VALUES)):
        left = (total - part)[:, places]
        if instruments:
            across = left[:, x[:, None], z]
            first_stages = solve_many(left[:, z[:, None], z], across, _LEAST_PIVOT)[0]
            left = np.einsum("giz,gjz->gij", across, first_stages)
        shift, nulls = solve_many(left[:, :-1, :-1], left[:, -1:, :-1], _LEAST_PIVOT)
        shifts.append(shift[:, 0, effects:])
        unknown += nulls
    return np.concatenate(shifts), unknown[effects:, effects:]


def jackknife(gram: Gram, rows: Rows, whitening: Whitening, errors: ErrorKind) -> Sandwich:
    """About the fit on all rows, and scaled by (G - 1) / G."""
    space, with_leading = _refitted(gram, rows, whitening, errors.cluster)
    rank, instruments = whitening.rank, 0
    if whitening.instruments is not None and whitening.regressors is not None:
        instruments = whitening.instruments.shape[1]
        whitening = whitening.along(whitening.instruments, whitening.regressors)
    summand = _Products(space, with_leading, instruments + rank + 1)
    ways = cluster_sums(rows, whitening, errors.cluster, summand).by_way()
    errors, roots = errors._replace(counts=require_clusters(errors.cluster, ways)), []
    unknown = np.zeros((rank, rank))
    for sums in ways:
        shifts, nulls = _shifts(sums, summand.effects, instruments, rank)
        roots.append(root_of(cross_products(shifts.T)) * math.sqrt(1 - 1 / len(sums)))
        unknown += nulls
    factor = factor_of(widened(unknown), 1e-7 * math.sqrt(max(unknown.max(initial=0), 1)))
    overlap = roots[2] if len(roots) > 1 else np.zeros((rank, 0))
    return Sandwich(errors, np.hstack(roots[:2]), overlap, factor.lower[0][:, factor.kept])
