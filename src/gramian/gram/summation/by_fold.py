"""A Gram for each fold of the rows, in one pass, and the Grams that the folds leave to fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.execution.rows import Rows
from gramian.formula.level_order import in_order
from gramian.gram.counts import Counts
from gramian.gram.gram import Gram
from gramian.gram.summation.one_pass import gram_step, recipe_of
from gramian.io.chunk import Chunk, Labels, Partition, Request
from gramian.io.skipped import NOTHING, Skipped
from gramian.io.subsets import Positions, taken
from gramian.rows.keys import as_labels

MAX_FOLDS = 10_000
_MAX_BYTES = 8 * 2**30
_UNLABELLED = "\0"


class Seeded(NamedTuple):
    """Each run of `count` rows goes to the folds in turn, from a random one.

    So the folds are of equal size, and a row's fold depends on the seed and its position alone.
    """

    count: int  # type: ignore[assignment]
    seed: int

    def labels(self, first: int, rows: int) -> Labels:
        count = self.count
        key = np.random.SeedSequence(self.seed).generate_state(1, np.uint64)
        runs = np.arange(first // count, (first + rows) // count + 1, dtype=np.uint64)
        mixed = runs * 0x9E3779B97F4A7C15 + key  # SplitMix64
        mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9
        mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB
        starts = ((mixed >> 32) * count >> 32).astype(np.intp)
        turns = np.tile(np.arange(count, dtype=np.int32), 2)
        codes = np.lib.stride_tricks.sliding_window_view(turns, count)[starts].ravel()
        return Labels(codes[first % count :][:rows], tuple(map(str, range(1, count + 1))))


class Consecutive(NamedTuple):
    """Fold i, counted from 1, has the rows from `cuts[i - 1]` to `cuts[i]`."""

    cuts: tuple[int, ...]


Assignment = Seeded | Consecutive | Labels | str
"""Rows go to folds by a seed, in order, by a label for each, or by the column of that name."""


@dataclass(slots=True)
class _FoldGrams:
    grams: dict[str, Gram]
    rows: int = 0
    skipped: Skipped = NOTHING

    @property
    def nbytes(self) -> int:
        return sum(gram.nbytes for gram in self.grams.values())

    def __add__(self, other: _FoldGrams) -> _FoldGrams:
        for label, gram in other.grams.items():
            self.grams[label] = self.grams[label] + gram if label in self.grams else gram
            _require_room(len(self.grams), gram.nbytes)
        return _FoldGrams(self.grams, self.rows + other.rows, self.skipped.plus(other.skipped))


def _require_room(folds: int, gram_bytes: int) -> None:
    if folds > MAX_FOLDS:
        raise GramianError(
            f"There are {folds:,} folds or more, past the limit of {MAX_FOLDS:,}. "
            "Do the labels name folds, and not single rows?"
        )
    if folds > 10 and folds * gram_bytes > _MAX_BYTES:
        raise GramianError(f"{folds:,} folds of so wide a model need over 8 GB. Use fewer.")


def _labels(folds: Seeded | Labels | str, chunk: Chunk) -> Labels:
    if isinstance(folds, str):
        return as_labels(chunk.columns[folds])
    if isinstance(folds, Seeded):
        return folds.labels(chunk.first, chunk.rows)
    return folds._replace(codes=folds.codes[chunk.first : chunk.first + chunk.rows])


def _members(folds: Assignment, chunk: Chunk) -> dict[str, Positions]:
    """The chunk's rows in each fold. Those with no fold come under `_UNLABELLED`."""
    if isinstance(folds, Consecutive):
        spans = enumerate(pairwise(np.clip(np.array(folds.cuts) - chunk.first, 0, chunk.rows)), 1)
        return {str(fold): np.arange(start, stop) for fold, (start, stop) in spans if start < stop}
    codes, levels, _ = _labels(folds, chunk)
    shifted = (codes + 1).astype(np.min_scalar_type(len(levels)))  # small types sort by radix
    order, labels = np.argsort(shifted, kind="stable"), (_UNLABELLED, *levels)
    ends = np.searchsorted(shifted, np.arange(len(labels), dtype=shifted.dtype), "right", order)
    used = np.flatnonzero(sizes := np.diff(ends, prepend=0)).tolist()
    _require_room(len(used), 0)
    return {labels[code]: order[ends[code] - sizes[code] : ends[code]] for code in used}


def _part(summarize: Callable[[Chunk], Gram], folds: Assignment, chunk: Chunk) -> _FoldGrams:
    part = _FoldGrams({}, chunk.rows, chunk.skipped)
    members = _members(folds, chunk) if chunk.rows else {}
    for label, positions in members.items():
        try:
            gram = summarize(taken(chunk, positions))
        except GramianError:
            summarize(chunk)  # which names the first bad row, by its place in the source
            raise
        if label == _UNLABELLED and gram.counts.rows:
            name = f" ({folds})" if isinstance(folds, str) else ""
            raise GramianError(
                f"The fold{name} is missing at {chunk.place(int(positions[0]))}. "
                "Every row that is used needs one."
            )
        part.grams[label] = gram
        _require_room(len(members), gram.nbytes)
    return part


def _partitions(rows: Rows, folds: Assignment, sparse: bool) -> Iterator[Partition]:
    if not isinstance(folds, str):
        return rows.executor.numbered(rows.partitions(sparse=sparse))
    request = rows.encoder.request()
    if folds not in rows.encoder.columns:
        request = Request(
            tuple(dict.fromkeys((*request.columns, folds))), request.categories | {folds}
        )
    return rows.source.partitions(request)


def summarize_folds(rows: Rows, folds: Assignment, exact: bool) -> dict[str, Gram]:
    """Each fold's Gram, by label. Folds that have no usable row are left out."""
    rows, summarize, sparse = gram_step(rows, exact)
    encoder, step = rows.encoder, partial(_part, summarize, folds)
    total = rows.executor.reduce(step, _partitions(rows, folds, sparse), _FoldGrams({}))
    if isinstance(folds, Labels) and len(folds.codes) != total.rows:
        raise GramianError(f"There are {total.rows:,} rows, but folds has {len(folds.codes):,}.")
    grams = {
        label: total.grams[label] for label in in_order(total.grams) if total.grams[label].sums
    }
    unused = (gram for gram in total.grams.values() if not gram.sums)
    first = next(iter(grams), "")
    rest = sum(unused, Gram(encoder.formula, recipe_of(encoder), Counts(skipped=total.skipped)))
    grams[first] = grams[first] + rest if grams else rest
    return grams


def with_levels_of(gram: Gram, whole: Gram) -> Gram:
    """The same rows with all of another Gram's levels, so that the two have the same columns."""
    own, full = gram.filled, whole.filled
    if own.levels == full.levels and own.layout is full.layout:
        return gram
    sums = full._replace(frame=own.frame_for(full)).emptied()
    own.add_to(sums)
    return replace(gram, formula=whole.formula, sums=sums)


def complements(grams: Sequence[Gram]) -> Iterator[Gram]:
    """For each Gram, the sum of the others. Subtracting it would leave its rounding behind."""
    after = list(accumulate(grams[:0:-1]))
    yield after.pop()
    for before in accumulate(grams[:-1]):
        yield before + after.pop() if after else before
