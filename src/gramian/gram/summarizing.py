"""The one pass: each chunk becomes a Gram, and the Grams are added in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from gramian.design.encoding import Block, Encoder
from gramian.errors import listed, warn
from gramian.gram.filling import WIDE, UnscreenedError, sums_of
from gramian.gram.gram import Counts, Gram, Recipe
from gramian.kernels.columns import entry
from gramian.kernels.frame import ROUNDING
from gramian.passes import Rows, Threads
from gramian.sources.chunk import Chunk

_ONE_THREAD = Threads(1)


def recipe_of(encoder: Encoder) -> Recipe:
    return Recipe(
        encoder.weights, encoder.weight_kind, (encoder.where and encoder.where.text) or None
    )


def _gram_of_block(encoder: Encoder, block: Block, exact: bool, threads: Threads) -> Gram:
    formula, sums, unweighted, counted = encoder.formula, None, None, [0.0, 0.0, 0.0]
    if block.layout is not None:
        sums, tally = sums_of(block, exact, threads)
        counted = tally.tolist()
    if sums and encoder.weight_kind == "frequency":
        if sums.frame[ROUNDING, 0] and not block.screened:
            raise UnscreenedError  # a count that is not whole
    elif sums and encoder.weights and formula.needs_centres:
        table, positive = block.table.copy(), block.held[0] > 0
        table[0] = entry(positive)
        unweighted, _ = sums_of(block._replace(table=table), exact, threads)
    counts = Counts(int(counted[0]), counted[1], counted[2], *block.screening[1:])
    return Gram(formula, recipe_of(encoder), counts, sums, unweighted)


def gram_of_chunk(encoder: Encoder, exact: bool, threads: Threads, chunk: Chunk) -> Gram:
    try:
        return _gram_of_block(encoder, encoder.encode(chunk, False), exact, threads)
    except UnscreenedError:
        return _gram_of_block(encoder, encoder.encode(chunk, True), exact, threads)


@dataclass(slots=True)
class _Part:
    """A Gram, and for each file whether any of its rows was used and any dropped."""

    gram: Gram
    origins: dict[str, tuple[bool, bool]]

    @property
    def nbytes(self) -> int:
        return self.gram.nbytes

    def __add__(self, other: _Part) -> _Part:
        if not self.origins:
            return other
        for origin, (used, dropped) in other.origins.items():
            before = self.origins.get(origin, (False, False))
            self.origins[origin] = (used or before[0], dropped or before[1])
        try:
            return _Part(self.gram + other.gram, self.origins)
        except ValueError as error:
            error.args = (f"In {listed(other.origins)}: {error}",)
            raise


def _part(encoder: Encoder, exact: bool, threads: Threads, chunk: Chunk) -> _Part:
    gram = gram_of_chunk(encoder, exact, threads, chunk)
    return _Part(gram, {chunk.origin: (gram.sums is not None, gram.counts.dropped > 0)})


def describe_dropped(gram: Gram) -> str:
    return listed(f"{name} ({count:,})" for name, count in gram.counts.dropped_by)


def warn_of_dropped(gram: Gram, lost: Sequence[str] = ()) -> None:
    """Warn if a tenth of the rows went, or all of those in the files `lost`."""
    if gram.dropped and gram.sums is not None:
        seen, missing = gram.dropped + gram.counts.rows, f"Missing: {describe_dropped(gram)}."
        if lost:
            warn(f"Every row of {listed(lost)} was dropped. {missing}")
        elif 10 * gram.dropped > seen:
            warn(f"{gram.dropped:,} of {seen:,} rows were dropped. {missing}")


def summarize_rows(rows: Rows, exact: bool) -> Gram:
    encoder, inner = rows.encoder, _ONE_THREAD
    if len(encoder.formula.terms) >= WIDE:
        rows, inner = rows._replace(executor=_ONE_THREAD), rows.executor
    nothing = _Part(Gram(encoder.formula, recipe_of(encoder)), {})
    total = rows.reduce(partial(_part, encoder, exact, inner), nothing)
    lost = [name for name, (used, dropped) in total.origins.items() if dropped and not used]
    warn_of_dropped(total.gram, lost)
    return total.gram
