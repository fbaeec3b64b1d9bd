"""Exact order statistics in bounded memory.

A pass keeps the values if they are few. Otherwise it keeps a sketch whose error in rank is known,
and a further pass looks only between the values that the sketch puts around each wanted rank.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gramian.linalg.matrices import Floats

MOST_VALUES = 2**22
_THINNING = 16

Bracket = tuple[float, float]
EVERYTHING = (-math.inf, math.inf)


@dataclass(frozen=True)
class Sketch:
    """Of the values within a bracket."""

    bracket: Bracket
    below: float = 0.0
    """How many lie at or under its lower end."""
    parts: tuple[tuple[Floats, Floats | None], ...] = ()
    """The values strictly inside, and any counts of them."""
    error: float = 0.0
    """How far their ranks may be off."""

    @classmethod
    def of(cls, bracket: Bracket, values: Floats, counts: Floats | None) -> Sketch:
        if bracket == EVERYTHING:
            return cls(bracket, parts=((values, counts),))
        low, high = bracket
        below = np.count_nonzero(values <= low) if counts is None else counts[values <= low].sum()
        inside = (values > low) & (values < high)
        own = (values[inside], None if counts is None else counts[inside])
        return cls(bracket, float(below), (own,))

    def __add__(self, other: Sketch) -> Sketch:
        below, error = self.below + other.below, self.error + other.error
        whole = Sketch(self.bracket, below, self.parts + other.parts, error)
        return whole._thinned() if sum(len(v) for v, _ in whole.parts) > MOST_VALUES else whole

    @cached_property
    def _sorted(self) -> tuple[Floats, Floats | None]:
        """The values in order, and how many there are up to each, unless each counts once."""
        values = np.concatenate([np.zeros(0), *(values for values, _ in self.parts)])
        if all(counts is None for _, counts in self.parts):
            values.sort()
            return values, None
        counts = np.concatenate([np.ones(len(v)) if c is None else c for v, c in self.parts])
        order = np.argsort(values)
        return values[order], np.cumsum(counts[order])

    @property
    def count(self) -> float:
        values, ranks = self._sorted
        return float(len(values) if ranks is None or not len(values) else ranks[-1])

    def _thinned(self) -> Sketch:
        """Evenly spaced ranks stand for those since the last."""
        values, ranks = self._sorted
        ranks, kept = (
            np.arange(1.0, len(values) + 1) if ranks is None else ranks,
            MOST_VALUES // _THINNING,
        )
        picks = np.unique(np.searchsorted(ranks, np.linspace(0, ranks[-1], kept + 1)))
        part = (values[picks], np.diff(ranks[picks], prepend=0.0))
        return Sketch(self.bracket, self.below, (part,), self.error + ranks[-1] / kept)

    def _at(self, rank: float) -> float:
        """Counted from 1 among the values inside."""
        values, ranks = self._sorted
        if not 0 < rank <= self.count:
            return self.bracket[rank > 0]
        return float(values[math.ceil(rank) - 1 if ranks is None else np.searchsorted(ranks, rank)])

    def around(self, rank: float) -> Bracket:
        """Values that the one of this rank, from 1, lies between. They are equal if it is known."""
        rank -= self.below
        if not 0 < rank <= self.count:
            return self._at(rank), self._at(rank)
        return self._at(max(rank - self.error, 1)), self._at(rank)


def neighbours(count: float, shares: Sequence[float]) -> list[tuple[int, int, float]]:
    """R's default quantiles: two ranks, and the share of the way from one to the other."""
    places = [1 + (count - 1) * share for share in shares]
    return [(math.floor(place), math.ceil(place), place % 1) for place in places]
