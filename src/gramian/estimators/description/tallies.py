"""What one pass learns of each column: its moments, its range and, while few, its values."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramian.errors import GramianError
from gramian.formula.algebra import resolve
from gramian.gram.gram import Gram
from gramian.gram.summation.one_pass import gram_of_chunk
from gramian.io.chunk import Blank, Chunk, Column, Labels, Numbers, Times, missing_rows
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import Encoder
from gramian.rows.keys import as_labels
from gramian.threads import ONE_THREAD

MOST_VALUES = 10_000
"""Past this many distinct values a column's counts are given up, which bounds the memory."""
NUMBER, TIME, TEXT, TRUTH = "number", "date or time", "text", "boolean"
_PROBE = 1024


@dataclass(frozen=True)
class Tally:
    """Tallies of consecutive rows add."""

    name: str
    most_numbers: int
    """How many distinct numbers are worth counting."""
    holds: str | None = None
    count: int = 0
    missing: int = 0
    infinite: int = 0
    counts: Counter[Any] | None = None
    gram: Gram | None = None
    low: float = math.inf
    high: float = -math.inf
    unusable: str | None = None

    def __add__(self, other: Tally) -> Tally:
        if self.holds and other.holds and self.holds != other.holds:
            raise GramianError(
                f"Column {self.name!r} is of the type {self.holds} in one part of the data, and "
                f"{other.holds} in another. Give it one type, or name it in discrete= (--discrete)."
            )
        holds, counts = self.holds or other.holds, None
        most = self.most_numbers if holds == NUMBER else MOST_VALUES
        if self.counts is not None and other.counts is not None:
            counts = self.counts + other.counts
        return replace(
            self,
            holds=holds,
            count=self.count + other.count,
            missing=self.missing + other.missing,
            infinite=self.infinite + other.infinite,
            counts=counts if counts is not None and len(counts) <= most else None,
            gram=self.gram + other.gram if self.gram and other.gram else self.gram or other.gram,
            low=min(self.low, other.low),
            high=max(self.high, other.high),
            unusable=self.unusable or other.unusable,
        )

    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation with the divisor n: the Gaussian's best fit."""
        return (math.nan, math.nan) if self.gram is None else self.gram.mean_and_spread(1)


@dataclass(frozen=True)
class Tallies:
    columns: tuple[Tally, ...]

    def __add__(self, other: Tallies) -> Tallies:
        return Tallies(tuple(a + b for a, b in zip(self.columns, other.columns, strict=True)))


def _gram_of(column: Numbers | Times, weights: Floats | None = None) -> Gram:
    columns: dict[str, Column] = {"y": column}
    encoder = Encoder(resolve("y ~ 1", ()))
    if weights is not None:
        columns["w"], encoder = (
            Numbers(weights),
            replace(encoder, weights="w", weight_kind="frequency"),
        )
    return gram_of_chunk(encoder, False, ONE_THREAD, Chunk(columns, len(column[0]), "", str))


def _count_labels(empty: Tally, labels: Labels) -> Tally:
    missing, *counted = np.bincount(labels.codes + 1, minlength=len(labels.levels) + 1).tolist()
    counts = Counter({name: n for name, n in zip(labels.levels, counted, strict=True) if n})
    kept = counts if len(counts) <= MOST_VALUES else None
    return replace(empty, holds=TEXT, count=sum(counted), missing=missing, counts=kept)


def _count_numbers(values: np.ndarray, most: int) -> Counter[Any] | None:
    if len(np.unique(values[: _PROBE + most])) > most:
        return None
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > most:
        return None
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def _tally(empty: Tally, column: Column, as_category: bool) -> Tally:
    if isinstance(column, Blank):
        return replace(empty, missing=column.rows, unusable=column.unusable)
    if as_category or isinstance(column, Labels):
        return _count_labels(empty, as_labels(column))
    values, gaps = column[0], missing_rows(column)
    if gaps is not None and gaps.any():
        empty, values = replace(empty, missing=int(np.count_nonzero(gaps))), values[~gaps]
    if values.dtype.kind == "f" and (infinite := np.isinf(values)).any():
        empty, values = replace(empty, infinite=int(np.count_nonzero(infinite))), values[~infinite]
    if not len(values):
        return empty
    low, high = values.min().item(), values.max().item()
    if isinstance(column, Times):
        gram, day = _gram_of(Times(values, column.ticks_per_day)), column.ticks_per_day
        found: Any = {"holds": TIME, "counts": None, "low": low / day, "high": high / day}
    else:
        holds = TRUTH if values.dtype == bool else NUMBER
        gram = _gram_of(Numbers(values.view(np.uint8) if holds == TRUTH else values))
        counts = _count_numbers(values, 2 if holds == TRUTH else empty.most_numbers)
        found = {"holds": holds, "counts": counts, "low": low, "high": high}
    return replace(empty, count=len(values), gram=gram, **found)


def tally_chunk(empty: Tallies, categories: frozenset[str], chunk: Chunk) -> Tallies:
    return Tallies(
        tuple(_tally(t, chunk.columns[t.name], t.name in categories) for t in empty.columns)
    )


def _number(label: str) -> float | None:
    """The number that a level stands for. `007` is a code, and stands for none."""
    try:
        value = int(label) if label.lstrip("-").isdigit() else float(label)
    except ValueError:
        return None
    return value if repr(value) == label and abs(value) < 1e308 else None


def with_numbers(tally: Tally) -> Tally:
    """A column that was counted as a category, as numbers again if all its levels are."""
    if not tally.counts:
        return tally
    values: list[Any] = [_number(label) for label in tally.counts]
    if None in values:
        return tally
    counts = Counter(dict(zip(values, tally.counts.values(), strict=True)))
    gram = _gram_of(Numbers(np.array(values, float)), np.array(list(tally.counts.values())))
    return replace(tally, holds=NUMBER, counts=counts, gram=gram, low=min(values), high=max(values))
