"""The groupings beside the largest: what is left of them once that one is eliminated.

Their terms are joined only through its levels, so their matrix has a dense block for each connected
part: many small ones if the groupings are nested, and one large one if they are crossed.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gramian.errors import GramianError, listed
from gramian.estimators.mixed.blocks import Bands, Blocks
from gramian.formula.layout import Indices
from gramian.gram.grouped import Grouped
from gramian.kernels.solvers.level_products import add_level_products, level_dots
from gramian.linalg.matrices import Floats
from gramian.threads import memory_limit

_COPIES = 8


def _require_room(grouped: Grouped, blocks: Blocks) -> None:
    if (needed := 8 * _COPIES * blocks.entries) > memory_limit():
        names = listed(grouped.groupings[number].effect.group for number in grouped.others)
        raise GramianError(
            f"The groupings are crossed, so that {blocks.stacks[-1].size:,} random effects of "
            f"{names} must be solved for together. That needs {needed / 1e9:,.0f} GB, more than "
            "this machine has. Use fewer levels or terms, or absorb the effects with fit."
        )


class Crossing:
    def __init__(self, grouped: Grouped) -> None:
        from scipy import sparse

        self.grouped, lead, count = (
            grouped,
            grouped.linked[grouped.lead],
            grouped.levels[grouped.lead],
        )
        self._lay_out()
        terms = [
            (places[grouped.linked[number].codes] + term, values)
            for number, places in zip(grouped.others, self.places, strict=True)
            for term, values in enumerate(grouped.linked[number].terms)
        ]
        columns, own = (np.concatenate(each) for each in zip(*terms, strict=True))
        at, shape = (np.tile(lead.codes, len(terms)), columns), (count, self.blocks.rows)
        # Adding up repeats keeps zeros, so every term has the same entries.
        joins = [sparse.csr_array((own * np.tile(q, len(terms)), at), shape) for q in lead.terms]
        self.starts, self.columns = (
            joins[0].indptr.astype(np.int64),
            joins[0].indices.astype(np.int64),
        )
        self.values: Floats = np.array([each.data for each in joins])
        """For each of a leading level's orthonormal terms, its products with the others' terms."""
        self.levels = np.repeat(np.arange(count), np.diff(self.starts))
        self._order = np.argsort(self.columns, kind="stable")  # a row at a time stays in the cache
        self._pairs = self.levels[self._order], self.blocks.bases[self.columns[self._order]]
        work, ordered = np.square(np.diff(self.starts)).sum(), self.columns[self._order]
        cuts = np.searchsorted(ordered, ordered[:: -(-len(ordered) // (4 if work > 1e6 else 1))])
        self._pieces = [slice(*pair) for pair in pairwise([*cuts, len(ordered)])]
        """For threads. No two have entries of the same row."""
        self.within = np.zeros(self.blocks.entries)
        links = np.tile(np.arange(len(lead.codes)), len(terms))
        design = sparse.csr_array((own, (links, columns)), (len(lead.codes), self.blocks.rows))
        squares = (design.T @ design).tocoo()
        self.within[self.blocks.bases[squares.row] + squares.col] = squares.data
        self.add_products(self.values, self.within, -1.0)

    def _lay_out(self) -> None:
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        grouped, others = self.grouped, self.grouped.others
        firsts = np.cumsum([0, *(grouped.levels[number] for number in (*others, grouped.lead))])
        ends = np.concatenate(
            [grouped.linked[n].codes + f for n, f in zip(others, firsts, strict=False)]
        )
        leads = np.tile(grouped.linked[grouped.lead].codes + firsts[-2], len(others))
        graph = sparse.coo_array((np.ones(len(ends), bool), (leads, ends)), (firsts[-1],) * 2)
        labels = connected_components(graph, directed=False)[1]
        *self.parts, self.lead_parts = np.split(labels, firsts[1:-1])
        """Each level's block."""
        labels = labels[: firsts[-2]]
        sizes = np.repeat([grouped.sizes[n] for n in others], np.diff(firsts[:-1]))
        totals = np.bincount(labels, sizes).astype(np.int64)
        self.blocks = Blocks(totals)
        _require_room(grouped, self.blocks)
        order, places = np.argsort(labels, kind="stable"), np.empty(len(labels), np.int64)
        places[order] = np.cumsum(sizes[order]) - sizes[order]
        places += (self.blocks.firsts - np.cumsum(totals) + totals)[labels]
        self.places: list[Indices] = np.split(places, firsts[1:-2])
        """For each of the groupings, where each level's first term stands."""

    def add_products(self, values: Floats, flat: Floats, sign: float = 1.0) -> None:
        factors = values.take(self._order, axis=1) * sign

        def add(own: slice) -> None:
            levels, bases = (each[own] for each in self._pairs)
            own_factors = np.ascontiguousarray(factors[:, own])
            add_level_products(self.starts, self.columns, values, levels, bases, own_factors, flat)

        self.grouped.threads.each(add, self._pieces)

    def dots(self, values: Floats, flat: Floats, levels: Indices, rows: Indices) -> Floats:
        """Rows of a matrix times leading levels' rows. Each pair must be of one block."""
        bases = self.blocks.bases[rows]
        return np.asarray(level_dots(self.starts, self.columns, values, levels, bases, flat))

    def quadratic(self, values: Floats, flat: Floats) -> Floats:
        """For each leading level, its rows times the matrix times its rows."""
        dots = np.empty_like(values)

        def fill(own: slice) -> None:
            pairs = (each[own] for each in self._pairs)
            dots[:, self._order[own]] = level_dots(self.starts, self.columns, values, *pairs, flat)

        self.grouped.threads.each(fill, self._pieces)
        return np.asarray(np.add.reduceat(values[:, None] * dots, self.starts[:-1], axis=2))

    def matrices(self, values: Floats) -> list[Any]:
        from scipy import sparse

        shape = len(self.starts) - 1, self.blocks.rows
        return [sparse.csr_array((each, self.columns, self.starts), shape) for each in values]

    def products_within(self, columns: Floats, leading: Floats) -> Floats:
        """Of the terms with the columns, less what the leading levels explain."""
        found = np.zeros((self.blocks.rows, columns.shape[1]))
        for number, places in zip(self.grouped.others, self.places, strict=True):
            for term, own in enumerate(self.grouped.products(number, columns)):
                found[places + term] = own.T
        for matrix, own in zip(self.matrices(self.values), leading, strict=True):
            found -= matrix.T @ own.T
        return found

    def bands(self, roots: Sequence[Floats]) -> Bands:
        """The matrix that has its grouping's root for each level."""
        bands: Bands = {}
        for root, places in zip(roots, self.places, strict=True):
            for (a, b), value in np.ndenumerate(root):
                bands.setdefault(b - a, np.zeros(self.blocks.rows))[places + a] = value
        return bands

    def by_level(self, bands: Bands, number: int) -> Floats:
        """The blocks of one of the groupings, shaped (terms, terms, levels)."""
        places, terms = self.places[number], range(self.grouped.sizes[self.grouped.others[number]])
        return np.array([[bands[b - a][places + a] for b in terms] for a in terms])
