"""Records in order of time, series by series, with the history that a moving window still needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.formula.layout import Indices
from gramian.gram.batched.sorted_records import Functions, SortedChunk, blank_records
from gramian.io.chunk import Chunk, Numbers, Times, missing_rows
from gramian.io.subsets import column_at
from gramian.kernels.arithmetic.lanes import WIDTH, round_up
from gramian.kernels.batched.accumulation import Records
from gramian.kernels.batched.records import sort_by_code
from gramian.rows.keys import KeyNumbers
from gramian.rows.order import Clocks, grown, instants


class Batch(NamedTuple):
    """Wide records, those of each series together and in order."""

    records: Records
    series: Indices
    bounds: Indices
    """The series and the bounds of each run."""
    positions: Indices
    """Each record's count of those before it in its series."""
    targets: Indices
    """The row of the output that each record gets, or -1."""

    @property
    def series_of_records(self) -> Indices:
        return self.series.repeat(np.diff(self.bounds))

    def history(self, window: int) -> Batch:
        """The records that later windows reach back to."""
        lengths = np.minimum(np.diff(self.bounds), window - 1)
        bounds = np.concatenate([[0], np.cumsum(lengths)])
        rows = np.arange(bounds[-1]) + (self.bounds[1:] - bounds[1:]).repeat(lengths)
        records = self.records._replace(values=self.records.values[rows])
        return Batch(records, self.series, bounds, self.positions[rows], np.full(len(rows), -1))


def joined(batches: Sequence[Batch]) -> Batch:
    """One batch of several that follow each other."""
    if len(batches) == 1:
        return batches[0]
    series = np.concatenate([batch.series_of_records for batch in batches]).astype(np.int32)
    places, order, bounds = sort_by_code(series, int(series.max(initial=0)) + 1)
    first, start = batches[0].records, 0
    values = blank_records(len(order), first.values.shape[1])
    for batch in batches:
        stop = start + len(batch.positions)
        where = places[start:stop] if len(bounds) > 2 else slice(start, stop)
        values[where], start = batch.records.values, stop
    roundings = np.max([batch.records.roundings for batch in batches], axis=0)
    return Batch(
        first._replace(values=values, roundings=roundings),
        series[order[bounds[:-1]]].astype(np.int64),
        bounds,
        np.concatenate([batch.positions for batch in batches])[order],
        np.concatenate([batch.targets for batch in batches])[order],
    )


def _unusable_records(functions: Functions, rows: int, counted: bool) -> Records:
    variables = len(functions.layout.variables) + 1
    narrow = variables + len(functions.layout.groups)
    values = blank_records(rows, narrow + variables)
    values[:] = 0.0
    return Records(values, narrow, np.zeros(round_up(variables, WIDTH)), counted)


class Series:
    """Follows each series through the pieces: its length, and its latest time."""

    def __init__(self, functions: Functions, time: str | None, least: int, counted: bool) -> None:
        self._functions, self._time, self._least, self._counted = functions, time, least, counted
        self.numbers = KeyNumbers()
        self._lengths, self._clocks = np.zeros(0, np.int64), Clocks()

    def batch_of(self, piece: SortedChunk, first_target: int) -> Batch:
        """A record has a target once its series has the least number of rows."""
        runs = piece.runs
        series, lengths = self.numbers.of(runs.keys), np.diff(runs.bounds)
        self._lengths = grown(self._lengths, len(self.numbers), 0)
        if self._time is not None and len(series):
            self._require_order(self._time, piece, series)
        positions = (self._lengths[series] - runs.bounds[:-1]).repeat(lengths)
        positions += np.arange(len(positions))
        self._lengths[series] += lengths
        targets = runs.order + first_target
        targets[positions < self._least - 1] = -1
        if piece.functions is not None:
            if self._functions.joined(piece.functions, piece.chunk.origin) != self._functions:
                raise GramianError(f"{piece.chunk.origin} changed while it was being read.")
            piece.renumber_cells(self._functions.levels)
        records = piece.records or _unusable_records(self._functions, len(targets), self._counted)
        return Batch(records, series, runs.bounds, positions, targets)

    def _require_order(self, name: str, piece: SortedChunk, series: Indices) -> None:
        order = piece.runs.order
        times = instants(_times(name, piece.chunk, order))
        if (
            backwards := self._clocks.advance(times, series.repeat(np.diff(piece.runs.bounds))) < 0
        ).any():
            raise GramianError(
                f"{name} goes back in time at {piece.chunk.place(int(order[backwards].min()))}. "
                f"Sort the rows by {name}, or tell their series apart with by (--by)."
            )


def _times(name: str, chunk: Chunk, rows: Indices) -> Numbers | Times:
    column = chunk.columns[name]
    if (missing := missing_rows(column)) is not None and missing[rows].any():
        place = chunk.place(int(rows[missing[rows]].min()))
        raise GramianError(f"{name} is missing at {place}, so the order cannot be checked.")
    if not isinstance(column, Numbers | Times):
        raise GramianError(f"time must name dates, times or numbers, but {name} holds text.")
    return column_at(column, rows)
