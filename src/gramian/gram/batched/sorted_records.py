"""The pass for many small fits: each chunk becomes a piece, its records in order of group."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramian.errors import GramianError
from gramian.execution.rows import Rows
from gramian.formula.layout import Layout, Levels
from gramian.formula.level_order import in_order, joined_order
from gramian.gram.counts import Counts
from gramian.io.chunk import Chunk, Mask, Partition
from gramian.kernels.arithmetic.lanes import LINE, WIDTH, round_up
from gramian.kernels.batched.accumulation import Records
from gramian.kernels.batched.records import fill_records
from gramian.kernels.rowwise.addresses import FLOAT32, FLOAT64, INT64, LOW, TYPE, UINT64
from gramian.kernels.rowwise.packing import FLOAT32_ROUNDING, FLOAT64_ROUNDING
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import Block, Encoder
from gramian.rows.runs import Runs, runs_of
from gramian.rows.screening import screen


def blank_records(rows: int, width: int, spent: list[Any] | None = None) -> Floats:
    """Room for records, with the spare doubles that follow them; from `spent` records if it can."""
    size, flat = rows * width, np.empty(0)
    with suppress(IndexError):  # threads share the list
        flat = (spent or []).pop().base
    if len(flat) < size + LINE:
        flat = np.empty(size + size // 16 + LINE)
    flat[size : size + LINE] = 0.0
    return flat[:size].reshape(rows, width)


@dataclass(frozen=True, slots=True)
class Functions:
    """A layout, with the levels that have occurred."""

    layout: Layout
    levels: Levels
    declared: Levels

    def joined(self, other: Functions, origin: str) -> Functions:
        for text, kind in self.layout.kind_of.items():
            if (theirs := other.layout.kind_of[text]) != kind:
                raise GramianError(f"{text} is a {theirs} in {origin}, but was a {kind} before.")
        declared = tuple(map(joined_order, self.declared, other.declared))
        both = zip(self.levels, other.levels, declared, strict=True)
        return Functions(self.layout, tuple(in_order(a + b, d) for a, b, d in both), declared)


@dataclass(frozen=True, slots=True)
class SortedChunk:
    """`functions` and `records` are None if no row can be used."""

    chunk: Chunk
    runs: Runs
    counts: Counts
    functions: Functions | None = None
    records: Records | None = None

    def renumber_cells(self, levels: Levels) -> None:
        """Recode the records' cells, once and in place, for levels that include this piece's."""
        if self.functions is not None and self.records is not None:
            _recode(self.functions.layout, self.records.values, self.functions.levels, levels)


def _cell_levels(layout: Layout, values: Floats, levels: Levels) -> Iterator[Sequence[Any]]:
    """For each set of factors, the records' level of each."""
    for number, group in enumerate(layout.groups, len(layout.variables) + 1):
        counts = [len(levels[factor]) for factor in group]
        yield np.unravel_index(values[:, number].astype(np.intp), counts, order="F")


def _recode(layout: Layout, values: Floats, old: Levels, new: Levels) -> None:
    if old == new:
        return
    lookups = []
    for before, after in zip(old, new, strict=True):
        position = {name: code for code, name in enumerate(after)}
        lookups.append(np.array([position.get(name, 0) for name in before], np.intp))
    found = zip(layout.groups, _cell_levels(layout, values, old), strict=True)
    for number, (group, codes) in enumerate(found, len(layout.variables) + 1):
        moved = [lookups[factor][code] for factor, code in zip(group, codes, strict=True)]
        values[:, number] = np.ravel_multi_index(moved, [len(new[f]) for f in group], order="F")


def _used_levels(layout: Layout, block: Block, values: Floats, used: Mask) -> Levels:
    values[~used, len(block.table) : len(block.table) + len(layout.groups)] = 0.0
    seen = [np.zeros(len(names), bool) for names in block.levels]
    for group, codes in zip(layout.groups, _cell_levels(layout, values, block.levels), strict=True):
        for factor, code in zip(group, codes, strict=True):
            seen[factor][code[used]] = True
    return tuple(
        in_order((names[code] for code in np.flatnonzero(marks)), declared)
        for names, marks, declared in zip(block.levels, seen, block.declared, strict=True)
    )


def _records(
    block: Block, runs: Runs, wide: bool, counted: bool, spent: list[Any] | None
) -> Records | None:
    """None if the block must be screened first."""
    kinds, lows = block.table[:, TYPE], block.table[:, LOW] != 0
    variables, narrow = len(kinds), len(kinds) + len(block.cells)
    wide = wide or bool((lows | (kinds == INT64) | (kinds == UINT64))[1:].any())
    values = blank_records(len(runs.order), narrow + variables * wide, spent)
    if not (fill_records(block.table, block.cells, runs.places, values) or block.screened):
        return None
    roundings = np.zeros(round_up(variables, WIDTH))
    roundings[1:variables] = (
        ~lows * (FLOAT64_ROUNDING * (kinds == FLOAT64) + FLOAT32_ROUNDING * (kinds == FLOAT32))
    )[1:]
    return Records(values, narrow * wide, roundings, counted)


def piece_of(
    encoder: Encoder, by: tuple[str, ...], wide: bool, spent: list[Any] | None, chunk: Chunk
) -> SortedChunk | None:
    """None for an empty chunk. Unless `wide`, records have low parts only if they need them.

    `spent` may hold records that are finished with: touching new memory costs more than filling it.
    """
    if not chunk.rows:
        return None
    runs = runs_of(chunk, by, encoder.where, encoder.refuse_missing)
    counted = encoder.weight_kind == "frequency"
    for careful in (counted, True):
        block, records = encoder.encode(chunk, careful), None
        if block.layout is None or (records := _records(block, runs, wide, counted, spent)):
            break
    screening = block.screening
    if runs.screening.dropped:
        screening = screen(chunk, dict.fromkeys((*encoder.columns, *by)), encoder.where, False)
    counts = Counts(0, 0.0, 0.0, *screening[1:], chunk.rows, chunk.skipped)
    if block.layout is None or records is None:
        return SortedChunk(chunk, runs, counts)
    rows, levels = len(runs.order), block.levels
    if block.held[0] is not None or levels:
        rows = int(np.count_nonzero(used := records.values[:, 0] > 0))
        if rows and levels:
            levels = _used_levels(block.layout, block, records.values, used)
            _recode(block.layout, records.values, block.levels, levels)
    if not rows:
        return SortedChunk(chunk, runs, counts)
    functions = Functions(block.layout, levels, block.declared)
    return SortedChunk(chunk, runs, counts._replace(rows=rows), functions, records)


def partitions_of(
    rows: Rows, by: tuple[str, ...], others: tuple[str, ...] = (), verbatim: tuple[str, ...] = ()
) -> Iterator[Partition]:
    """Partitions that hold the keys and the `others` beside the model's columns."""
    request = rows.encoder.request(verbatim)
    computed = set(rows.encoder.columns) - request.categories
    categories = request.categories | (set(by) - computed - set(others))
    columns = tuple(dict.fromkeys((*request.columns, *by, *others)))
    return rows.source.partitions(replace(request, columns=columns, categories=categories))
