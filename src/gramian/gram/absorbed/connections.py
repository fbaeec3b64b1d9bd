"""The rank of effects without slopes, from how their levels are linked.

Two effects are redundant once in each component of their graph. With more, such pairs give a bound,
and where all but the two largest effects are small, the cycles of those two make it exact.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gramian.formula.layout import Indices
from gramian.gram.absorbed.links import Links
from gramian.io.chunk import Mask
from gramian.kernels.absorbed.connections import add_cycles, flatten, join
from gramian.linalg.cholesky import Factor
from gramian.linalg.cross_products import factor_of
from gramian.linalg.matrices import Floats, times, widened

_MOST_SMALL_LEVELS = 512
_MOST_POTENTIALS = 2**25
_STRETCH = 2**13
NULLS = 2
"""The random null vectors that are kept. A row passes one by chance once in ten million."""


class Components(NamedTuple):
    """Of the graph of two effects' levels."""

    effects: tuple[int, int]
    labels: tuple[Indices, Indices]
    """For each effect, each level's component, from 0."""

    @property
    def number(self) -> int:
        return int(min(self.labels, key=len).max()) + 1


class Connections(NamedTuple):
    rank: int
    exact: bool
    """If not, `rank` is an upper bound."""
    pairs: list[Components]
    """A tree: each pair's second effect is new, and has most components with its first."""
    nulls: dict[int, Floats]
    """By effect: further values for the levels, which add up to zero in every row."""


def _components(links: Sequence[Links], alive: Sequence[Mask], pair: tuple[int, int]) -> Components:
    small, large = sorted(pair, key=lambda effect: len(alive[effect]))
    met = np.full(len(alive[large]), -1, np.int32)
    parents, sets = np.arange(len(alive[small]), dtype=np.int32), np.count_nonzero(alive[small])
    for part in links:
        sets = join(part.codes[large], part.codes[small], met, parents, sets)
    labels = {effect: np.broadcast_to(np.int64(0), len(alive[effect])) for effect in pair}
    if sets > 1:
        flatten(parents)
        roots = (parents == np.arange(len(parents))) & alive[small]
        labels[small] = np.where(alive[small], roots.cumsum()[parents] - 1, 0)
        labels[large] = labels[small][met]
    return Components(pair, (labels[pair[0]], labels[pair[1]]))


def _tree(found: Mapping[tuple[int, int], Components], effects: Sequence[int]) -> list[Components]:
    """Prim's algorithm."""
    reached, pairs = set(effects[:1]), list[Components]()
    while len(reached) < len(effects):
        options = (each for pair, each in found.items() if len(reached.intersection(pair)) == 1)
        best = max(options, key=lambda each: each.number)
        if best.effects[1] in reached:
            best = Components(best.effects[::-1], best.labels[::-1])
        reached.add(best.effects[1])
        pairs.append(best)
    return pairs


def _null_vectors(
    factor: Factor, parents: np.ndarray, potentials: Floats, codes: np.ndarray, firsts: Indices
) -> list[Floats]:
    """`codes` are those of each leading level's first link."""
    dependencies = factor.inverse[0][:, ~factor.kept]
    small = times(dependencies, np.random.default_rng(0).random((dependencies.shape[1], NULLS)))
    second = times(potentials, small)
    while (parents != parents[parents]).any():  # a root's potential is zero
        second, parents = second + second[parents], parents[parents]
    leading = -second[codes[1]] - small[codes[2:] + firsts[:-1, None]].sum(axis=0)
    return [leading, second, *np.split(small, firsts[1:-1])]


def _cycle_rank(
    links: Sequence[Links], levels: Sequence[int], effects: list[int], bound: int
) -> tuple[int, dict[int, Floats]]:
    """What the small effects add to the first two. It stops as soon as that reaches the bound."""
    firsts = np.cumsum([0, *(levels[effect] for effect in effects[2:])])
    size, count = int(firsts[-1]), levels[effects[1]]
    parents, sizes = np.arange(count, dtype=np.int32), np.ones(count, np.int32)
    potentials, products = np.zeros((count, size)), np.zeros((size, size))
    earlier = np.full((len(effects), levels[effects[0]]), -1, np.int32)
    done, goal = 0, 4096
    for part in links:
        for start in range(0, part.codes.shape[1], _STRETCH):
            codes = part.codes[effects, start : start + _STRETCH]
            add_cycles(codes, firsts[:-1], earlier, parents, sizes, potentials, products)
            if (done := done + codes.shape[1]) >= goal:
                if np.count_nonzero(factor_of(widened(products)).kept) >= bound:
                    return bound, {}
                goal = 2 * done
    factor = factor_of(widened(products))
    if (rank := int(np.count_nonzero(factor.kept))) >= bound:
        return bound, {}
    nulls = _null_vectors(factor, parents, potentials, earlier, firsts)
    return rank, dict(zip(effects, nulls, strict=True))


def connections_of(
    links: Sequence[Links], alive: Sequence[Mask], effects: list[int]
) -> Connections:
    """Of these effects, by number, as if each had only an intercept."""
    counts = {effect: int(np.count_nonzero(alive[effect])) for effect in effects}
    found = {(a, b): _components(links, alive, (a, b)) for a, b in combinations(effects, 2)}
    pairs = _tree(found, effects)
    bound = sum(counts.values()) - sum(each.number for each in pairs)
    if len(effects) < 3:
        return Connections(bound, True, pairs, {})
    first, second, *small = by_size = sorted(effects, key=counts.__getitem__, reverse=True)
    shared = found[min(first, second), max(first, second)].number
    two, levels = counts[first] + counts[second] - shared, list(map(len, alive))
    size = sum(levels[effect] for effect in small)
    if bound == two or size > _MOST_SMALL_LEVELS or size * levels[second] > _MOST_POTENTIALS:
        return Connections(bound, bound == two, pairs, {})
    rank, nulls = _cycle_rank(links, levels, by_size, bound - two)
    return Connections(two + rank, True, pairs, nulls)
