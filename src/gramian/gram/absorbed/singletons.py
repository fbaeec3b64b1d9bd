"""Rows that are alone in a level, or become so once such rows are gone.

Their own effects fit them exactly. So they stay in the sums, where they change nothing, and are
only taken out of the counts and of the response's variation.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gramian.gram.absorbed.level_sums import LevelSums
from gramian.gram.absorbed.links import Links, joined_links
from gramian.io.chunk import Mask
from gramian.kernels.absorbed.connections import isolate_rows, peel
from gramian.linalg.matrices import Floats


class Singletons(NamedTuple):
    rows: Floats
    """Paired: each one's weight times its functions."""
    weights: Floats
    alive: list[Mask]
    """For each effect, the levels that still have rows."""
    links: list[Links]
    """Those that are left."""


def singletons_of(summary: LevelSums) -> Singletons:
    counts = [summary.rows(number) for number in range(len(summary.effects))]
    peelable = np.flatnonzero([effect.intercept for effect in summary.effects])
    tables, links = summary.tables, summary.links
    if not any(counts[number].min() == 1 for number in peelable):
        nothing = np.zeros((0, *tables[0].shape[2:]))
        return Singletons(nothing, np.zeros(0), [np.ones(len(c), bool) for c in counts], links)
    if not links:
        rows, alive = tables[0][counts[0] == 1, 0], [counts[0] > 1]
    else:
        whole, left = joined_links(links), np.concatenate(counts)
        firsts = np.cumsum([0, *summary.levels])
        dropped, levels = peel(whole.codes, firsts, peelable, left)
        rows = np.empty((len(levels), *tables[0].shape[2:]))
        for number in peelable:
            own = (firsts[number] <= levels) & (levels < firsts[number + 1])
            rows[own] = tables[number][levels[own] - firsts[number], 0]
        position = np.full(len(left), -1)
        position[levels] = np.arange(len(levels))
        isolate_rows(
            rows, np.ascontiguousarray(position[whole.codes[:, dropped] + firsts[:-1, None]])
        )
        kept = np.ones(whole.codes.shape[1], bool)
        kept[dropped] = False
        alive, links = np.split(left > 0, firsts[1:-1]), [whole.taken(kept)]
    weights = rows[:, 0, 0] * summary.outline.weight_unit
    return Singletons(rows, weights, alive, links)
