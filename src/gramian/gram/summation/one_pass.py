"""The one pass: each chunk becomes a Gram, and the Grams are added in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from gramian.errors import listed, warn
from gramian.execution.executor import Executor
from gramian.execution.rows import Rows
from gramian.formula.syntax import has_shifts
from gramian.gram.absorbed.level_sums import LevelSums
from gramian.gram.column_means import column_means
from gramian.gram.counts import Counts, Recipe
from gramian.gram.gram import Gram
from gramian.gram.summation.dense_rows import sums_of
from gramian.gram.summation.device_rows import device_sums
from gramian.gram.summation.driver import UnscreenedError
from gramian.gram.summation.sparse_rows import sparse_sums
from gramian.gram.sums import Sums
from gramian.io.chunk import Chunk, Partition
from gramian.io.memory.arrays import ArrayColumns, ArraySource
from gramian.io.memory.cuts import WIDE
from gramian.io.memory.device import DeviceColumns, DeviceSource
from gramian.io.memory.sparse import SparseColumns, SparseSource
from gramian.kernels.rowwise.addresses import entry
from gramian.kernels.rowwise.frame import ROUNDING
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import Block, Encoder
from gramian.rows.screening import UNSCREENED, Screening
from gramian.threads import ONE_THREAD, Behind, Threads


def recipe_of(encoder: Encoder) -> Recipe:
    where = None if encoder.where is None else encoder.where.text
    reading = encoder.date_format, encoder.na
    return Recipe(encoder.weights, encoder.weight_kind, where, *reading, timeline=encoder.timeline)


def _gram(
    encoder: Encoder, read: int, sums: Sums | None, tally: Floats, screening: Screening
) -> Gram:
    counted = encoder.weight_kind == "frequency"
    if sums and counted and sums.frame[ROUNDING, 0] and screening is UNSCREENED:
        raise UnscreenedError  # a count that is not whole
    rows, weight, log_weight = tally.tolist()
    counts = Counts(int(rows), weight, log_weight, screening.dropped, screening.dropped_by, read)
    return Gram(encoder.formula, recipe_of(encoder), counts, sums)


def _gram_of_block(encoder: Encoder, block: Block, exact: bool, threads: Threads) -> Gram:
    sums, tally = sums_of(block, exact, threads) if block.layout else (None, np.zeros(3))
    gram = _gram(encoder, block.rows, sums, tally, block.screening)
    if sums and encoder.weight_kind not in (None, "frequency") and encoder.formula.needs_centres:
        table, positive = block.table.copy(), block.held[0] > 0
        table[0] = entry(positive, block.rows)
        return replace(gram, unweighted=sums_of(block._replace(table=table), exact, threads)[0])
    return gram


def _gram_of_sparse(
    encoder: Encoder, exact: bool, threads: Threads, columns: SparseColumns
) -> Gram:
    try:
        return _gram(
            encoder, columns.stop - columns.start, *sparse_sums(encoder, columns, exact), UNSCREENED
        )
    except UnscreenedError:
        dense = columns.source.dense_partitions(columns.start, columns.stop)
        return reduce(add, (gram_of_chunk(encoder, True, threads, part()) for part in dense))


def _gram_on_device(encoder: Encoder, exact: bool, threads: Threads, rows: DeviceColumns) -> Gram:
    try:
        return _gram(encoder, len(rows.matrix), *device_sums(encoder, rows, exact, False, threads))
    except UnscreenedError:
        return _gram(encoder, len(rows.matrix), *device_sums(encoder, rows, exact, True, threads))


def gram_of_chunk(encoder: Encoder, exact: bool, threads: Threads, chunk: Chunk) -> Gram:
    if type(chunk.columns) is SparseColumns:
        return _gram_of_sparse(encoder, exact, threads, chunk.columns)
    if type(chunk.columns) is DeviceColumns:
        return _gram_on_device(encoder, exact, threads, chunk.columns)
    return _gram_and_block(encoder, exact, threads, chunk)[0]


def _gram_and_block(
    encoder: Encoder, exact: bool, threads: Threads, chunk: Chunk
) -> tuple[Gram, Block]:
    try:
        gram = _gram_of_block(encoder, block := encoder.encode(chunk, False), exact, threads)
    except UnscreenedError:
        gram = _gram_of_block(encoder, block := encoder.encode(chunk, True), exact, threads)
    is_table = gram.sums is not None and not isinstance(chunk.columns, ArrayColumns)
    if is_table and (means := column_means(encoder, chunk, block)):
        gram = replace(gram, sums=gram.filled._replace(column_means=means))
    return gram, block


@dataclass(slots=True)
class _FileGrams:
    """A Gram, and for each file whether any of its rows was used and any dropped."""

    gram: Gram
    origins: dict[str, tuple[bool, bool]]

    @property
    def nbytes(self) -> int:
        return self.gram.nbytes

    def __add__(self, other: _FileGrams) -> _FileGrams:
        if not self.origins:
            return other
        for origin, (used, dropped) in other.origins.items():
            before = self.origins.get(origin, (False, False))
            self.origins[origin] = (used or before[0], dropped or before[1])
        try:
            return _FileGrams(self.gram + other.gram, self.origins)
        except ValueError as error:
            error.args = (f"In {listed(other.origins)}: {error}",)
            raise


def _part(summarize: Callable[[Chunk], Gram], chunk: Chunk) -> _FileGrams:
    return _of_file(summarize(chunk), chunk)


def _of_file(gram: Gram, chunk: Chunk) -> _FileGrams:
    if any(chunk.skipped):
        gram = replace(gram, counts=gram.counts._replace(skipped=chunk.skipped))
    return _FileGrams(gram, {chunk.origin: (gram.sums is not None, gram.counts.dropped > 0)})


def _part_and_block(encoder: Encoder, chunk: Chunk) -> tuple[_FileGrams, Block, float | None]:
    gram, block = _gram_and_block(encoder, True, ONE_THREAD, chunk)
    return _of_file(gram, chunk), block, chunk.share


def _with_level_sums(
    encoder: Encoder, executor: Executor, partitions: Iterable[Partition]
) -> _FileGrams:
    """Chunks pass three stages side by side: their totals, their keys, and their levels' sums.

    The last two take one chunk at a time, so each level's rows add up in their order.
    """
    total, by_level = _FileGrams(Gram(encoder.formula, recipe_of(encoder)), {}), None
    read, counts_rows = 0.0, encoder.weight_kind not in (None, "frequency")
    with Behind(executor.count > 1) as adding:
        for part, block, share in executor.map(partial(_part_and_block, encoder), partitions):
            total, read = total + part, read + (share or 0.0)
            if part.gram.sums is not None:
                by_level = by_level or LevelSums(total.gram.filled, counts_rows)
                links = by_level.numbered(block)
                adding.wait()
                by_level.prepare(block, total.gram.filled, min(read, 1.0))
                adding.start(partial(by_level.add_rows, block, links, by_level.levels), block.rows)
    if by_level is not None:
        sums = by_level.closed(total.gram.filled)
        total.gram = replace(total.gram, sums=sums, by_level=by_level)
    return total


def describe_dropped(gram: Gram) -> str:
    return listed(f"{name} ({count:,})" for name, count in gram.counts.dropped_by)


def warn_of_dropped(gram: Gram, lost: Sequence[str] = ()) -> bool:
    """Warn if a tenth of the rows went, or all of those in the files `lost`, and say if so.

    Lags must cost each unit its first rows, so they alone may take half.
    """
    dropped, rows = gram.dropped - gram.counts.skipped.empty_rows, gram.counts.rows
    if dropped <= 0 or not rows:
        return False
    by_lags = all(has_shifts([name]) for name, _ in gram.counts.dropped_by)
    if not (dropped > rows if by_lags else lost or 9 * dropped > rows):
        return False
    share = f"{gram.dropped:,} of {gram.dropped + gram.counts.rows:,} rows were"
    which = f"Every row of {listed(lost)} was" if lost else share
    warn(f"{which} dropped. Missing: {describe_dropped(gram)}.")
    return True


def gram_step(rows: Rows, exact: bool) -> tuple[Rows, Callable[[Chunk], Gram], bool]:
    """The rows with the executor to use, a chunk's Gram, and `sparse` for their partitions."""
    encoder, source, inner = rows.encoder, rows.source, ONE_THREAD
    special = isinstance(source, SparseSource | DeviceSource)
    sparse = special and encoder.reads_in_order(source.matrix.shape[1])  # type: ignore[attr-defined]
    # A device takes one chunk at a time, in the caller's thread and so on the caller's stream.
    if type(source) is DeviceSource if sparse else len(encoder.formula.terms) >= WIDE:
        outer, inner = rows.executor.for_wide()
        rows = rows._replace(executor=outer)
    return rows, partial(gram_of_chunk, encoder, exact, inner), sparse


def summarize_rows(rows: Rows, exact: bool) -> Gram:
    if rows.encoder.refuse_missing and type(rows.source) is ArraySource and rows.source.is_small:
        return gram_of_chunk(rows.encoder, exact, ONE_THREAD, rows.source.whole())  # nothing to add
    if rows.encoder.formula.groupings:
        total = rows.executor.in_parts(partial(_with_level_sums, rows.encoder), rows.partitions())
    else:
        rows, step, sparse = gram_step(rows, exact)
        nothing = _FileGrams(Gram(rows.encoder.formula, recipe_of(rows.encoder)), {})
        total = rows.executor.reduce(partial(_part, step), rows.partitions(sparse=sparse), nothing)
    lost = [name for name, (used, dropped) in total.origins.items() if dropped and not used]
    warn_of_dropped(total.gram, lost)
    return total.gram
