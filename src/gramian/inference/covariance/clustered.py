"""Scores summed by cluster. With two columns, the sums are kept for each pair of labels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gramian.execution.rows import Rows
from gramian.gram.projection.whitening import RowsSeen, Whitening
from gramian.inference.panel import require_present
from gramian.io.chunk import Chunk
from gramian.linalg.matrices import Floats
from gramian.rows.keys import Codes, Keys, add_by_key, coded, crossed, joined, keys_of

ClusterNames = np.ndarray


def _crossed(ways: list[Keys]) -> tuple[Codes, list[ClusterNames]]:
    """A code for each row's cluster or pair of clusters, and each code's name in each column."""
    if len(ways) == 1:
        return ways[0].codes, [ways[0].values]
    codes, *pairs = crossed(*ways)
    return codes, [way.values[own] for way, own in zip(ways, pairs, strict=True)]


class _ClusterPart(NamedTuple):
    names: list[ClusterNames]
    """For each column, the cluster that each sum belongs to."""
    sums: Floats


def _added(parts: list[_ClusterPart], ways: list[int]) -> _ClusterPart:
    """One sum for each cluster of these columns."""
    columns = [coded(joined([part.names[way] for part in parts])) for way in ways]
    (codes, names), start = _crossed(columns), 0
    totals = np.zeros((len(names[0]), parts[0].sums.shape[1]))
    for _, sums in parts:
        add_by_key(totals, codes[start : start + len(sums)], sums.T)
        start += len(sums)
    return _ClusterPart(names, totals)


@dataclass
class ClusterSums:
    seen: RowsSeen
    parts: list[_ClusterPart]
    """A cluster may stand in several parts."""

    def __add__(self, other: ClusterSums) -> ClusterSums:
        """In place, as the sums may be many. Parts are joined once they outweigh the first."""
        self.seen = self.seen.plus(other.seen)
        self.parts += other.parts
        sizes = [part.sums.size + len(part.sums) for part in self.parts]
        if sum(sizes[1:]) > max(sum(sizes[:1]), 2**22) or len(sizes) > 4096:
            self.parts = [self._joined()]
        return self

    def _joined(self) -> _ClusterPart:
        first, *rest = self.parts
        return _added(self.parts, list(range(len(first.names)))) if rest else first

    def by_way(self) -> list[Floats]:
        """The sums for each column's clusters, and after two columns', for their pairs."""
        whole = self._joined()
        if len(whole.names) == 1:
            return [whole.sums]
        return [_added([whole], [0]).sums, _added([whole], [1]).sums, whole.sums]


def _sums_of_chunk(whitening: Whitening, columns: tuple[str, ...], chunk: Chunk) -> ClusterSums:
    if not chunk.rows:
        return ClusterSums(RowsSeen(), [])
    seen, ways = RowsSeen(), [keys_of(chunk.columns[name]) for name in columns]
    gaps = [way.codes < 0 if way.codes.min() < 0 else None for way in ways]
    codes, names = _crossed(
        [way if len(way.values) else way._replace(values=np.zeros(1)) for way in ways]
    )
    sums, used = np.zeros((len(names[0]), whitening.rank)), np.zeros(len(names[0]), bool)
    for slab in whitening.slabs(chunk):
        for name, missing in zip(columns, gaps, strict=True):
            require_present(chunk, name, missing, slab)
        seen, own = seen.with_rows(slab.values[0], slab.weights), codes[slab.rows]
        add_by_key(sums, own, slab.values[1:], slab.pulls)
        used[own] = True
    if not used.all():
        names, sums = [each[used] for each in names], sums[used]
    return ClusterSums(seen, [_ClusterPart(names, sums)] if seen.rows else [])


def cluster_sums(rows: Rows, whitening: Whitening, columns: tuple[str, ...]) -> ClusterSums:
    return rows.reduce(partial(_sums_of_chunk, whitening, columns), ClusterSums(RowsSeen(), []))
