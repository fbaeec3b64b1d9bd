"""The pass that sums each group by itself. The groups of several parts of the rows add."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from threading import Lock

import numpy as np

from gramian.execution.executor import Executor
from gramian.formula.layout import Indices
from gramian.gram.batched.sorted_records import Functions, SortedChunk, piece_of
from gramian.gram.batched.states import States, share_runs
from gramian.gram.counts import Counts
from gramian.io.chunk import Chunk, Partition
from gramian.io.lazy_polars import pl
from gramian.kernels.batched.loops import add_runs, add_states
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import Encoder
from gramian.rows.keys import KeyNumbers, keys_of


@dataclass
class Groups:
    """`states` is None until a row can be used, and may stop short of the last groups."""

    counts: Counts = field(default_factory=Counts)
    numbers: KeyNumbers = field(default_factory=KeyNumbers)
    keys: list[pl.DataFrame] = field(default_factory=list)
    """The groups' keys, in the order of their numbers."""
    states: States | None = None

    def states_for(self, functions: Functions, origin: str) -> States:
        """The states, with room for these functions and for every group so far."""
        states = self.states = self.states or States(functions)
        states.widen(states.functions.joined(functions, origin))
        states.reserve(len(self.numbers))
        return states

    def __add__(self, other: Groups) -> Groups:
        """In place: neither part may be used afterwards."""
        known, self.counts = len(self.numbers), self.counts.plus(other.counts)
        groups, start = self.numbers.of(list(other.numbers.by_key)), 0
        for keys in other.keys:
            self.keys.append(keys[np.flatnonzero(groups[start : start + keys.height] >= known)])
            start += keys.height
        if other.states is not None:
            states = self.states_for(other.states.functions, "one part of the rows")
            other.states.widen(states.functions)
            other.states.reserve(len(groups))
            add_states(states.shape, states.values, groups, other.states.values)
        return self


def _keys_at(piece: SortedChunk, by: tuple[str, ...], rows: Indices) -> pl.DataFrame:
    """Keys with the types that they were stored in. Text is taken as it was understood."""
    stored = piece.chunk.verbatim
    assert stored is not None
    keys = []
    for name in by:
        if stored[name].dtype != pl.String or not len(rows):
            keys.append(stored[name][rows])
        else:
            codes, values = keys_of(piece.chunk.columns[name])
            keys.append(pl.Series(name, values[codes[rows]].tolist()))
    frame: pl.DataFrame = pl.DataFrame(keys)
    return frame


def summarize_groups(
    encoder: Encoder, by: tuple[str, ...], threads: Executor, partitions: Iterable[Partition]
) -> Groups:
    """A group's rows are added in their order, by one thread, so threads cannot change a bit."""
    total, lock = Groups(), Lock()
    spent: list[Floats] = []

    def numbered(chunk: Chunk) -> tuple[SortedChunk, Indices] | None:
        """The numbers depend on timing, but only say where a group's state is kept."""
        if (piece := piece_of(encoder, by, False, spent, chunk)) is None:
            return None
        with lock:
            known, groups = len(total.numbers), total.numbers.of(piece.runs.keys)
            keys = _keys_at(piece, by, piece.runs.first_rows[groups >= known])
            # A new type counts even with no new key, or timing could change the result's types.
            if keys.height or (len(groups) and keys.schema != total.keys[-1].schema):
                total.keys.append(keys)
        return piece, groups

    for piece, groups in filter(None, threads.map(numbered, partitions)):
        total.counts = total.counts.plus(piece.counts)
        if piece.functions is not None and piece.records is not None:
            states = total.states_for(piece.functions, piece.chunk.origin)
            piece.renumber_cells(states.functions.levels)
            add = partial(add_runs, states.shape, states.values, piece.records)
            share_runs(threads, add, groups, piece.runs.bounds)
            spent.append(piece.records.values)
    return total
