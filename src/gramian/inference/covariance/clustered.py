"""Scores summed by cluster. With two columns, the sums are kept for each pair of labels."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from gramian.errors import GramianError
from gramian.execution.rows import Rows
from gramian.gram.projection.whitening import RowsSeen, Slab, Whitening
from gramian.inference.covariance.nested_effects import Nesting
from gramian.inference.panel import require_present
from gramian.io.chunk import Chunk
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import Block
from gramian.rows.keys import Codes, Keys, add_by_key, coded, crossed, joined, keys_of
from gramian.threads import memory_limit

ClusterNames = np.ndarray


def _crossed(ways: list[Keys]) -> tuple[Codes, list[ClusterNames]]:
    """A code for each row's cluster or pair of clusters, and each code's name in each column."""
    if len(ways) == 1:
        return ways[0].codes, [ways[0].values]
    codes, *pairs = crossed(*ways)
    return codes, [way.values[own] for way, own in zip(ways, pairs, strict=True)]


class ClusterPart(NamedTuple):
    names: list[ClusterNames]
    """For each column, the cluster that each sum belongs to."""
    sums: Floats


def require_room(clusters: int, width: int) -> None:
    if 4 * 8 * clusters * width > memory_limit():
        raise GramianError(
            f"The sums of {clusters:,} clusters or more, {width:,} for each, do not fit in memory. "
            "Take coarser clusters, or absorb a large factor: y ~ x | factor."
        )


def _added(parts: list[ClusterPart], ways: list[int]) -> ClusterPart:
    """One sum for each cluster of these columns."""
    columns = [coded(joined([part.names[way] for part in parts])) for way in ways]
    (codes, names), start = _crossed(columns), 0
    require_room(len(names[0]), parts[0].sums.shape[1])
    totals = np.zeros((len(names[0]), parts[0].sums.shape[1]))
    for _, sums in parts:
        add_by_key(totals, codes[start : start + len(sums)], sums.T)
        start += len(sums)
    return ClusterPart(names, totals)


@dataclass
class ClusterSums:
    seen: RowsSeen
    parts: list[ClusterPart]
    """A cluster may stand in several parts."""
    nesting: Nesting = field(default_factory=Nesting)

    def __add__(self, other: ClusterSums) -> ClusterSums:
        """In place, as the sums may be many. Parts are joined once they outweigh the first."""
        self.seen = self.seen.plus(other.seen)
        self.parts += other.parts
        self.nesting.add(other.nesting)
        sizes = [part.sums.size + len(part.sums) for part in self.parts]
        if sum(sizes[1:]) > max(sum(sizes[:1]), 2**22) or len(sizes) > 4096:
            self.parts = [self._joined()]
        return self

    def _joined(self) -> ClusterPart:
        first, *rest = self.parts
        return _added(self.parts, list(range(len(first.names)))) if rest else first

    def by_name(self) -> tuple[ClusterNames, Floats]:
        """For one column."""
        (names,), sums = self._joined()
        return names, sums

    def by_way(self) -> list[Floats]:
        """The sums for each column's clusters, and after two columns', for their pairs."""
        whole = self._joined()
        if len(whole.names) == 1:
            return [whole.sums]
        return [_added([whole], [0]).sums, _added([whole], [1]).sums, whole.sums]


class Summand(Protocol):
    """What is summed by cluster."""

    @property
    def width(self) -> int: ...

    def add(self, sums: Floats, codes: Codes, block: Block, slab: Slab) -> None: ...


class _ScoreSummand(NamedTuple):
    width: int

    def add(self, sums: Floats, codes: Codes, block: Block, slab: Slab) -> None:
        add_by_key(sums, codes, slab.values[1:], slab.pulls)


def _clusters(block: Block, chunk: Chunk, name: str) -> Keys:
    """The levels of an absorbed effect have their numbers already."""
    for effect, located in zip(
        block.functions[0].formula.effects, block.located or (), strict=True
    ):
        if effect.keys[0].kind == "name" and effect.name == name and len(effect.keys) == 1:
            least, most = located.codes.min(), located.codes.max()
            if most - least > block.rows:
                return coded(located.codes)
            return Keys(located.codes - least, np.arange(least, most + 1, dtype=np.int32))
    return keys_of(chunk.columns[name])


def _sums_of_chunk(
    whitening: Whitening, columns: tuple[str, ...], summand: Summand, chunk: Chunk
) -> ClusterSums:
    seen, (block, weights) = RowsSeen(), whitening.encode(chunk)
    if block.layout is None:
        return ClusterSums(seen, [])
    ways = [_clusters(block, chunk, name) for name in columns]
    gaps = [way.codes < 0 if way.codes.min() < 0 else None for way in ways]
    codes, names = _crossed(
        [way if len(way.values) else way._replace(values=np.zeros(1)) for way in ways]
    )
    require_room(len(names[0]), summand.width)
    sums, used = np.zeros((len(names[0]), summand.width)), np.zeros(len(names[0]), bool)
    for slab in whitening.slabs_of(block, weights):
        for name, missing in zip(columns, gaps, strict=True):
            require_present(chunk, name, missing, slab)
        seen, own = seen.with_rows(slab.values[0], slab.weights), codes[slab.rows]
        summand.add(sums, own, block, slab)
        used[own] = True
    if not seen.rows:
        return ClusterSums(seen, [])
    if not used.all():
        names, sums = [each[used] for each in names], sums[used]
    nesting = Nesting.of(block, weights, dict(zip(columns, ways, strict=True)))
    return ClusterSums(seen, [ClusterPart(names, sums)], nesting)


def cluster_sums(
    rows: Rows, whitening: Whitening, columns: tuple[str, ...], summand: Summand | None = None
) -> ClusterSums:
    step = partial(_sums_of_chunk, whitening, columns, summand or _ScoreSummand(whitening.rank))
    found = rows.reduce(step, ClusterSums(RowsSeen(), []))
    whitening.require(found.seen)
    return found


def require_clusters(columns: tuple[str, ...], ways: list[Floats]) -> tuple[int, ...]:
    """How many each column has."""
    for name, sums in zip(columns, ways, strict=False):
        if len(sums) < 2:
            raise GramianError(
                f"All the rows used lie in one cluster of {name}, and clustered standard errors "
                "need at least two. With fewer than about 30 they are unreliable."
            )
    return tuple(map(len, ways[:2]))
