"""Scores summed by cluster. With two columns, the sums are kept for each pair of labels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from gramian.gram.algebra import Floats
from gramian.inference.units import Codes, Grouping, numbered
from gramian.inference.whitening import Seen, Whitening
from gramian.kernels.grouping import add_by_code
from gramian.passes import Rows
from gramian.sources.chunk import Chunk

_BITS = 32


def _key(codes: list[Codes]) -> Codes:
    return codes[0] if len(codes) == 1 else codes[0] | codes[1] << _BITS


def _way(keys: Codes, way: int) -> Codes:
    return keys >> _BITS if way else keys & (1 << _BITS) - 1


def _grouped(keys: Codes, sums: Floats) -> tuple[Codes, Floats]:
    distinct, codes = np.unique(keys, return_inverse=True)
    totals = np.zeros((len(distinct), sums.shape[1]))
    add_by_code(np.ascontiguousarray(sums.T), np.ones(len(codes)), codes, totals)
    return distinct, totals


@dataclass
class ClusterSums:
    seen: Seen
    labels: list[dict[str, int]]
    """For each column, its labels' numbers."""
    parts: list[tuple[Codes, Floats]]
    """Keys made of those numbers, and a sum for each. A key may stand in several parts."""

    def __add__(self, other: ClusterSums) -> ClusterSums:
        """In place, as the sums may be many."""
        self.seen = self.seen.plus(other.seen)
        numbers = [
            numbered(own, list(new)) for own, new in zip(self.labels, other.labels, strict=True)
        ]
        for keys, sums in other.parts:
            self.parts.append((_key([n[_way(keys, i)] for i, n in enumerate(numbers)]), sums))
        sizes = [sums.size for _, sums in self.parts]
        if sum(sizes[1:]) > max(sum(sizes[:1]), 2**20):
            self.parts = [self._joined()]
        return self

    def _joined(self) -> tuple[Codes, Floats]:
        keys, sums = (np.concatenate(each) for each in zip(*self.parts, strict=True))
        return _grouped(keys, sums)

    def by_way(self) -> list[Floats]:
        """The sums for each column's clusters, and after two columns', for their pairs."""
        keys, sums = self._joined()
        if len(self.labels) == 1:
            return [sums]
        return [*(_grouped(_way(keys, way), sums)[1] for way in range(2)), sums]


def _sums_of_chunk(whitening: Whitening, names: tuple[str, ...], chunk: Chunk) -> ClusterSums:
    if not chunk.rows:
        return ClusterSums(Seen(), [{} for _ in names], [])
    seen, groupings = Seen(), [Grouping(chunk, name) for name in names]
    codes = _key([grouping.codes for grouping in groupings])
    keys = np.arange(len(groupings[0].levels))
    if len(names) > 1:
        keys, codes = np.unique(codes, return_inverse=True)
    sums, used = np.zeros((len(keys), whitening.rank)), np.zeros(len(keys), bool)
    for slab in whitening.slabs(chunk):
        for grouping in groupings:
            grouping.require_present(slab)
        seen, own = seen.with_rows(slab.values[0], slab.weights), codes[slab.rows]
        add_by_code(slab.values[1:], slab.pulls, own, sums)
        used[own] = True
    labels = [dict(zip(each.levels, range(len(each.levels)), strict=True)) for each in groupings]
    return ClusterSums(seen, labels, [(keys[used], sums[used])])


def cluster_sums(rows: Rows, whitening: Whitening, names: tuple[str, ...]) -> ClusterSums:
    nothing = ClusterSums(Seen(), [{} for _ in names], [])
    return rows.reduce(partial(_sums_of_chunk, whitening, names), nothing)
