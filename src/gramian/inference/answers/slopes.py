"""Average slopes: one pass adds up the functions' derivatives, or their differences, by group."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.execution.rows import Rows
from gramian.formula.factors import Category
from gramian.formula.level_order import in_order, joined_order
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import Predictor
from gramian.gram.projection.totals import Groups
from gramian.gram.projection.whitening import Rereader
from gramian.inference.answers.loadings import Loader, Loadings, require_room
from gramian.inference.answers.predictors import Held, Key, Predictors, apart, keys_for
from gramian.io.chunk import Chunk, Mask, Numbers
from gramian.io.subsets import column_at, repeated
from gramian.linalg.matrices import Floats, plus
from gramian.rows.derivatives import has_slope, rates_of
from gramian.rows.encoder import Encoder
from gramian.rows.inputs import Present
from gramian.rows.keys import as_labels, coded

_ADVICE = "Group by fewer levels, or name fewer predictors."


class Change(NamedTuple):
    """A predictor's derivative; or if it has `steps`, its differences from the first of those."""

    name: str
    steps: Present | None

    @property
    def contrasts(self) -> list[str]:
        if self.steps is None:
            return ["slope"]
        codes, levels, _ = as_labels(self.steps)
        return [f"{levels[code]} - {levels[codes[0]]}" for code in codes[1:].tolist()]


def change_of(name: str, predictors: Predictors, gram: Gram) -> Change:
    if name not in predictors.factors:
        nodes = predictors.layout.variables[: predictors.layout.first_response - 1]
        found = gram.column_mean(name)
        is_binary = found is not None and found.kind == "number" and found.values == (0, 1)
        if not (is_binary or any(has_slope(node, name) for node in nodes)):
            raise GramianError(
                f"{name} enters this model only through steps or comparisons, so it has no slope. "
                "Compare some of its values with means(at=...).pairs()."
            )
        return Change(name, Numbers(np.arange(2.0)) if is_binary else None)
    node, levels = predictors.layout.factors[predictors.factors[name]], predictors.levels(name)
    atoms = (a for a in gram.formula.atoms if isinstance(a, Category) and a.input.text == node.text)
    named = [
        level for a in atoms for level in getattr(a, "omitted", None) or [a.reference] if level
    ]
    first = levels.levels.index(named[0]) if named else 0
    return Change(name, column_at(levels, np.r_[first, np.delete(levels.codes, first)]))


@dataclass
class _Totals:
    by_group: dict[tuple[str, ...], Floats]
    """Double-double, shaped (2, settings and contrasts, functions)."""
    weights: dict[tuple[str, ...], float]
    declared: list[tuple[str, ...]]
    rows: int = 0

    def __add__(self, other: _Totals) -> _Totals:
        if not (self.rows and other.rows):
            return self if self.rows else other
        for key, totals in other.by_group.items():
            self.by_group[key] = plus(self.by_group[key], totals) if key in self.weights else totals
            self.weights[key] = self.weights.get(key, 0.0) + other.weights[key]
        require_room(len(self.weights) * totals.shape[1], totals.shape[2], "slopes", _ADVICE)
        declared = list(map(joined_order, self.declared, other.declared))
        return _Totals(self.by_group, self.weights, declared, self.rows + other.rows)


@dataclass(frozen=True)
class _Pass:
    encoder: Encoder
    whole: Predictor
    """With any absorbed effects, by which singletons show."""
    predictor: Predictor
    changes: Sequence[Change]
    by: Sequence[str]
    at: Held

    def _usable(self, chunk: Chunk) -> tuple[Mask, Floats]:
        block, weights = self.encoder.encode(chunk, True), np.ones(chunk.rows)
        if block.layout is None:
            return np.zeros(chunk.rows, bool), weights
        usable = weights > 0 if block.screening.usable is None else block.screening.usable
        if self.encoder.formula.effects and self.encoder.with_response:
            usable = self.whole.require_effects().in_rows(block, chunk, False)[1]
        if self.encoder.weights is not None:
            usable = usable & (block.held[0] > 0)
            weights = weights if self.encoder.weight_kind == "precision" else block.held[0]
        return usable, weights

    def _changes(self, chunk: Chunk, usable: Mask, groups: Groups, held: Held) -> list[Floats]:
        predictors, found = Predictors(self.predictor.known(False)), []
        if any(change.steps is None for change in self.changes):
            block, values, own = predictors.encoded(chunk, usable, held)
        for name, steps in self.changes:
            if steps is None:
                nodes = predictors.layout.variables[: predictors.layout.first_response - 1]
                rates = rates_of(nodes, name, own, usable)
                found.append(groups.slopes(self.predictor, block, values, rates))
                continue
            each = (held | {name: repeated(steps, n, chunk.rows)} for n in range(len(steps[0])))
            blocks = (predictors.encoded(chunk, usable, step)[0] for step in each)
            first, *others = (groups.totals(self.predictor, step) for step in blocks)
            found += [plus(other, -first) for other in others]
        return found

    def __call__(self, chunk: Chunk) -> _Totals:
        usable, weights = self._usable(chunk)
        factors = [as_labels(chunk.columns[name]) for name in self.by] if chunk.rows else []
        codes, keys = np.zeros(chunk.rows, np.int32), list[tuple[str, ...]]([()])
        for factor in factors:
            usable = usable & (factor.codes >= 0)
        if not usable.any():
            return _Totals({}, {}, [])
        for factor in factors:
            pairs = codes.astype(np.int64) * len(factor.levels) + factor.codes
            codes, pairs = coded(np.where(usable, pairs, pairs[usable.argmax()]))
            earlier, own = np.divmod(pairs, len(factor.levels))
            keys = [(*keys[a], factor.levels[b]) for a, b in zip(earlier, own, strict=True)]
        size = self.predictor.sums.numbering.size
        require_room(len(keys) * count_of(self.changes, self.at), size, "slopes", _ADVICE)
        groups, found = Groups(codes, len(keys), np.where(usable, weights, 0.0)), []
        for positions in product(*(range(len(column[0])) for column in self.at.values())):
            pairs_at = zip(self.at.items(), positions, strict=True)
            held = {name: repeated(column, n, chunk.rows) for (name, column), n in pairs_at}
            found += self._changes(chunk, usable, groups, held)
        return _Totals(
            dict(zip(keys, np.stack(found).transpose(2, 1, 0, 3), strict=True)),
            dict(zip(keys, np.bincount(codes, groups.weights).tolist(), strict=True)),
            [tuple(factor.levels) if factor.declared else () for factor in factors],
            int(np.count_nonzero(usable)),
        )


def count_of(changes: Sequence[Change], at: Held) -> int:
    """How many slopes each group has."""
    settings = math.prod(len(column[0]) for column in at.values())
    return settings * sum(1 if c.steps is None else len(c.steps[0]) - 1 for c in changes)


class Averages(NamedTuple):
    keys: dict[str, tuple[Key, ...]]
    loadings: Loadings
    rows: int


def average_slopes(
    loader: Loader,
    whole: Predictor,
    rows: Rows,
    changes: Sequence[Change],
    by: Sequence[str],
    at: Held,
) -> Averages:
    """In the order of the changes' contrasts, and within those of `at` and then of the groups."""
    size = loader.predictor.sums.numbering.size
    require_room(count_of(changes, at), size, "slopes", _ADVICE)
    variables = Predictors(loader.predictor.known()).variables
    encoder = Rereader.of(rows.encoder)
    encoder = replace(encoder, beside=(*variables, *by), categories=frozenset((*variables, *by)))
    step = _Pass(encoder, whole, loader.predictor, changes, by, at)
    found = rows._replace(encoder=encoder).reduce(step, _Totals({}, {}, []))
    if not found.rows:
        raise GramianError("There are no rows to average over.")
    orders = [
        {level: place for place, level in enumerate(in_order(levels, declared))}
        for levels, declared in zip(zip(*found.weights, strict=True), found.declared, strict=True)
    ]
    groups = sorted(found.weights, key=lambda key: list(map(dict.get, orders, key)))
    contrasts = [(str(change.name), each) for change in changes for each in change.contrasts]
    settings = list(product(*map(keys_for, at.values())))
    totals = np.stack([found.by_group[key] for key in groups], 2)
    totals = totals.reshape(2, len(settings), len(contrasts), len(groups), size).swapaxes(1, 2)
    weights = np.tile([found.weights[key] for key in groups], len(settings) * len(contrasts))
    keys = [(*own, *held, *key) for own, held, key in product(contrasts, settings, groups)]
    names = apart(["term", "contrast", *map(str, at), *map(str, by)])
    loadings = loader.changes(totals.reshape(2, -1, size)).over(weights)
    return Averages(dict(zip(names, zip(*keys, strict=True), strict=True)), loadings, found.rows)
