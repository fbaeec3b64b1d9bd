"""A Gram from a model file, which may be damaged."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gramian.formula.calls import require_row_by_row
from gramian.formula.syntax import parse
from gramian.gram.absorbed.level_sums import LevelSums
from gramian.gram.gram import Gram
from gramian.io.chunk import Computed
from gramian.io.codec import Json, decoded, require
from gramian.threads import Threads


def gram_from(saved: Json) -> Gram:
    gram = decoded(Gram, saved)
    counts, recipe = gram.counts, gram.recipe
    require(0 <= counts.rows < 2**63 and counts.dropped >= 0, "impossible counts")
    require(0 <= counts.forgotten <= counts.rows, "impossible counts")
    require(math.isfinite(counts.weight + counts.log_weight), "impossible counts")
    require((counts.weight > 0) == (counts.rows > 0), "wrong counts")
    texts = [name for name, _ in counts.dropped_by if isinstance(name, Computed)]
    texts += [recipe.weights] if isinstance(recipe.weights, Computed) else []
    for text in (*texts, *([] if recipe.where is None else [recipe.where])):
        require_row_by_row(parse(text))
    for sums in filter(None, (gram.sums, gram.unweighted)):
        require(counts.rows and sums.moments.size, "wrong counts")
        require(sums.layout.formula.parts == gram.formula.parts, "the sums are of another model")
    if gram.within is not None:
        shape = gram.sums.moments.shape if gram.sums else (2, 0, 0)
        require(gram.within.moments.shape == shape, "wrong sums within the effects")
        require(gram.within.rounding.shape == shape[2:], "wrong sums within the effects")
        require(len(gram.within.levels) == len(gram.formula.effects), "wrong effects")
    if gram.by_level is not None:
        gram = _with_links_of(gram, gram.by_level)
    if gram.with_ones is not None:
        require(len(gram.with_ones.inputs) == len(gram.formula.inputs) + 1, "wrong columns")
    return gram


def _with_links_of(gram: Gram, saved: LevelSums) -> Gram:
    """The effects are solved for again: their coefficients for each function are not saved."""
    labels = [[effect.label for effect in each] for each in (saved.effects, gram.formula.groupings)]
    require(labels[0] == labels[1], "the sums by level are of another model")
    sums = gram.filled
    if saved.outline.layout is not sums.layout or not np.array_equal(
        saved.outline.frame, sums.frame
    ):
        saved = LevelSums.merged([saved], sums)
    require(saved.outline.levels == sums.levels, "the sums by level are of another model")
    unsolved = replace(gram, by_level=saved).unsolved()
    return unsolved if gram.within is None else unsolved.absorbed(Threads())
