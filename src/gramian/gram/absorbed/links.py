"""Which levels of the effects occur together: a link for each row, or for each cell of rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramian.kernels.absorbed.level_sums import sum_weights
from gramian.linalg.matrices import Floats
from gramian.rows.keys import Codes


class Links(NamedTuple):
    codes: Codes
    """A row for each effect."""
    weights: Floats
    """Empty if all are 1."""
    slopes: Floats
    """The values of the formula's `slopes`, shaped (slopes, 2, links)."""

    def taken(self, links: np.ndarray) -> Links:
        """By position, or by a mask."""
        links = np.flatnonzero(links) if links.dtype == bool else links
        weights = self.weights[links] if len(self.weights) else self.weights
        return Links(self.codes.take(links, axis=1), weights, self.slopes.take(links, axis=2))


def count_of(parts: Sequence[Links]) -> int:
    return sum(part.codes.shape[1] for part in parts)


def weights_of(parts: Sequence[Links]) -> Floats:
    """All the links' weights; empty if all are 1."""
    if not any(len(part.weights) for part in parts):
        return np.zeros(0)
    return np.concatenate([p.weights if len(p.weights) else np.ones(count_of([p])) for p in parts])


def joined_links(parts: Sequence[Links]) -> Links:
    if len(parts) == 1:
        return parts[0]
    codes, slopes = ([part[field] for part in parts] for field in (0, 2))
    return Links(np.concatenate(codes, axis=1), weights_of(parts), np.concatenate(slopes, axis=2))


def by_cell(parts: Sequence[Links], levels: Sequence[int]) -> Links:
    """A link for each cell that occurs, and a second where one double cannot hold its weight."""
    totals = np.zeros((2, math.prod(levels)))
    for part in parts:
        sum_weights(np.ravel_multi_index(tuple(part.codes), levels), part.weights, totals)
    planes, cells = np.nonzero(totals)
    codes = np.array(np.unravel_index(cells, levels), np.int32)
    return Links(codes, totals[planes, cells], np.zeros((0, 2, len(cells))))
