"""Adjusted means: the fit's mean, averaged with equal weights over a grid of predictors.

Predictors that share no term act additively. So each linked set is averaged by itself, with the
others at one base point, and the grid's size is the sum of the sets' and not their product.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError, listed
from gramian.formula.layout import Indices
from gramian.formula.terms import inputs_of
from gramian.gram.projection.totals import Groups
from gramian.inference.answers.loadings import Loader, Loadings, require_room
from gramian.inference.answers.predictors import Held, Key, Predictors, keys_for
from gramian.io.chunk import Chunk
from gramian.io.subsets import column_at
from gramian.linalg.matrices import Floats, plus

MOST_POINTS = 5_000_000
_SLAB_VALUES = 2**21


class Grid(NamedTuple):
    keys: dict[str, tuple[Key, ...]]
    """Each mean's value of the predictors that it is for. The first varies fastest."""
    others: Held
    """The values that all the other predictors are held at, or averaged over."""
    loadings: Loadings


def _axes(loader: Loader, predictors: Predictors, shown: Sequence[str], at: Held) -> Held:
    """A factor that is an expression follows from its columns, if those are all there anyway."""
    plain = [name for name in predictors.factors if name not in predictors.derived]
    names = [*shown, *at, *plain, *predictors.numeric]
    names += [n for n, node in predictors.derived.items() if not set(node.variables()) <= {*names}]
    gram = loader.estimate.gram
    return {n: at[n] if n in at else predictors.typical(n, gram) for n in dict.fromkeys(names)}


def _linked(predictors: Predictors, axes: Held, averaged: list[str]) -> list[list[str]]:
    formula, sets = predictors.layout.formula, [{name} for name in averaged]
    for nodes in (*map(inputs_of, formula.terms), *([node] for node in formula.offsets)):
        own = {name for node in nodes for name in predictors.behind(node, axes)}
        if len(own) > 1 and (joined := set[str]().union(*(s for s in sets if s & own))):
            sets = [joined, *(each for each in sets if not each & own)]
    return [[name for name in averaged if name in each] for each in sets]


def _positions(names: Sequence[str], axes: Held, numbers: Indices) -> dict[str, Indices]:
    """Each one's position on its axis, at these points of their product."""
    positions = {}
    for name in names:
        numbers, positions[name] = np.divmod(numbers, len(axes[name][0]))
    return positions


def grid_of(loader: Loader, predictors: Predictors, shown: Sequence[str], at: Held) -> Grid:
    axes = _axes(loader, predictors, shown, at)
    count = math.prod(len(axes[name][0]) for name in shown)
    functions = loader.predictor.sums.numbering.size
    require_room(
        count, functions, "means", "Name fewer predictors, or choose some levels with at=."
    )
    others = {name: column for name, column in axes.items() if name not in shown}
    sets = _linked(predictors, axes, [name for name in others if len(axes[name][0]) > 1])
    sizes = [math.prod(len(axes[name][0]) for name in each) for each in sets]
    if (points := count * (1 + sum(sizes))) > MOST_POINTS:
        raise GramianError(
            f"These means average over {points:,} combinations of "
            f"{listed(sets[sizes.index(max(sizes))])}, past the limit of {MOST_POINTS:,}. Hold "
            "some of those at one value with at=."
        )
    # The first point of a mean is the base, which each set would otherwise count once.
    starts = np.cumsum([1, *sizes])
    weights: Floats = np.repeat([1.0 - len(sets), *(1 / size for size in sizes)], [1, *sizes])
    totals = np.zeros((2, count, functions))
    step = max(_SLAB_VALUES // (len(axes) + len(predictors.layout.variables)), 1)
    for first in range(0, points, step):
        means, own = np.divmod(np.arange(first, min(first + step, points)), starts[-1])
        positions = dict.fromkeys(others, np.zeros_like(own)) | _positions(shown, axes, means)
        for each, start, size in zip(sets, starts, sizes, strict=False):
            inside = (own >= start) & (own < start + size)
            positions |= _positions(each, axes, np.where(inside, own - start, 0))
        held = {name: column_at(axes[name], positions[name]) for name in axes}
        chunk = Chunk({}, len(own), "at=", lambda _: "the values chosen")
        span = slice(means[0], means[-1] + 1)
        groups = Groups((means - span.start).astype(np.int32), span.stop - span.start, weights[own])
        part = groups.totals(loader.predictor, predictors.encoded(chunk, None, held)[0])
        totals[:, span] = plus(totals[:, span], part)
    positions = _positions(shown, axes, np.arange(count))
    keys = {str(name): keys_for(column_at(axes[name], positions[name])) for name in shown}
    return Grid(keys, others, loader.levels(totals))
