"""`lag`, `lead` and `diff`: each row's value in another period of its unit, across chunks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError, listed
from gramian.formula.calls import operands_of, shift_of
from gramian.formula.layout import Indices
from gramian.formula.nodes import Node
from gramian.io.chunk import (
    Blank,
    Chunk,
    Column,
    Computed,
    Mask,
    Numbers,
    Partition,
    Times,
    missing_rows,
    same,
)
from gramian.io.subsets import column_at, concatenated, with_gaps
from gramian.kernels.batched.records import sort_by_code
from gramian.kernels.rowwise.shifts import rows_back, taken_from
from gramian.rows.computed import column_of
from gramian.rows.expressions import by_value, combined
from gramian.rows.key_index import CellIndex
from gramian.rows.keys import Codes
from gramian.rows.order import sortable
from gramian.rows.periods import BY_ROW, Periods

_NEVER = -(2**62)


class Timeline(NamedTuple):
    """What says which row comes before which. Without a `time`, it is their order."""

    time: str | None = None
    by: tuple[str, ...] = ()
    step: str | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.by, *([] if self.time is None else [self.time]))

    def __str__(self) -> str:
        units = f", within {listed(self.by)}" if self.by else ""
        if self.time is None:
            return f"the rows' order{units}"
        return f"steps of {'one row' if self.step == BY_ROW else self.step} of {self.time}{units}"


def _without(missing: Mask | None) -> Indices | slice:
    return slice(None) if missing is None or not missing.any() else np.flatnonzero(~missing)


def times_at(chunk: Chunk, name: str, rows: slice | Indices) -> Numbers | Times:
    column = by_value(column_at(chunk.columns[name], rows))
    if not isinstance(column, Numbers | Times) or not np.isfinite(column[0]).all():
        raise GramianError(f"The time ({name}) in {chunk.origin} must be finite numbers or dates.")
    return column._replace(missing=None)


def times_of(chunk: Chunk, name: str) -> tuple[Numbers | Times | None, Indices | slice]:
    """The times that are not missing, and their rows."""
    rows = _without(missing_rows(chunk.columns[name]))
    if not chunk.rows or not (isinstance(rows, slice) or len(rows)):
        return None, rows
    return times_at(chunk, name, rows), rows


class Units:
    """Numbers a panel's units as they come; -1 where a row has no unit or no time."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._index = timeline, CellIndex(max(len(timeline.by), 1))

    def __len__(self) -> int:
        return max(len(self._index), 1)

    def of(self, chunk: Chunk) -> Codes:
        keys = [chunk.columns[name] for name in self._timeline.by]
        units = self._index.numbers(keys, True) if keys else np.zeros(chunk.rows, np.int32)
        for name in self._timeline.columns:
            if (missing := missing_rows(chunk.columns[name])) is not None:
                units[missing] = -1
        return units


class Outlook(NamedTuple):
    """What an earlier pass found, by which a row can tell that its lead will never come."""

    rows: Indices
    """How many each unit has."""
    ascending: bool
    """Whether time never goes back, from one unit to another."""


class _Series(NamedTuple):
    units: Codes
    periods: np.ndarray
    values: list[Column]

    def at(self, rows: Indices | slice) -> _Series:
        values = [column_at(column, rows) for column in self.values]
        return _Series(self.units[rows], self.periods[rows], values)


def _joined(parts: Sequence[_Series], names: Iterable[str]) -> _Series:
    units, periods, values = zip(*parts, strict=True)
    columns = list(map(concatenated, zip(*values, strict=True), names))
    return _Series(np.concatenate(units), np.concatenate(periods), columns)


def _difference(now: Column, before: Column, node: Node) -> Column:
    if isinstance(now, Blank) or isinstance(before, Blank):
        return before
    with np.errstate(all="ignore"):
        result = combined("-", now, before, node)
    assert isinstance(result, Numbers | Times)
    if (failed := missing_rows(result)) is not None:  # as for the difference of two infinities
        result = Numbers(np.where(failed, np.inf, result[0]))
    gaps = [missing for side in (now, before) if (missing := missing_rows(side)) is not None]
    return with_gaps(result, np.logical_or.reduce(gaps)) if gaps else result


def _shifted(now: Column, others: Codes, node: Node) -> Column:
    """`others` has the row that each row's value comes from, or -1."""
    if isinstance(now, Numbers) and now.values.dtype == np.float64:
        return Numbers(
            taken_from(np.require(now.values, None, ["C", "W"]), others, node.value == "diff")
        )
    then = with_gaps(column_at(now, others), others < 0)
    return _difference(now, then, node) if node.value == "diff" else then


@dataclass(frozen=True)
class Shifts:
    nodes: Sequence[Node]
    timeline: Timeline
    periods: Periods | None
    """None if lags count rows."""
    in_memory: bool
    outlook: Outlook | None

    @cached_property
    def operands(self) -> dict[str, Node]:
        return {(x := operands_of(node)[0]).text: x for node in self.nodes}

    @cached_property
    def backs(self) -> list[int]:
        return [shift_of(node) for node in self.nodes]

    def columns(self, series: _Series, order: Indices | slice, wanted: slice) -> list[Column]:
        """For the `wanted` rows. `order` has those with a place in time, by unit and period."""
        if len(series.units) >= 2**31:
            raise GramianError(
                "Lags can keep 2 billion rows at once. Sort the rows by unit and time."
            )
        units, others = series.units[order], {}
        periods = series.periods[order] if self.periods else np.arange(len(units))
        for back in set(self.backs):
            others[back] = found = rows_back(units, periods, back)
            if not isinstance(order, slice):
                others[back] = np.full(len(series.units), -1, np.int32)
                others[back][order] = np.where(found < 0, -1, order[found])
        values = dict(zip(self.operands, series.values, strict=True))
        return [
            column_at(_shifted(values[operands_of(node)[0].text], others[back], node), wanted)
            for node, back in zip(self.nodes, self.backs, strict=True)
        ]

    def with_columns(self, chunk: Chunk, columns: Sequence[Column]) -> Chunk:
        names = (Computed(node.text) for node in self.nodes)
        return replace(chunk, columns={**chunk.columns, **dict(zip(names, columns, strict=True))})

    def between(self, chunk: Chunk, before: _Series, own: _Series, after: _Series) -> Chunk:
        """For rows that are in order, with those next to them."""
        series, start = _joined([before, own, after], self.operands), len(before.units)
        columns = self.columns(series, slice(None), slice(start, start + chunk.rows))
        return self.with_columns(chunk, columns)

    def added_to(self, chunks: Iterable[Chunk]) -> Iterator[Partition]:
        """The chunks, with a column for each node.

        They wait until their rows outnumber those carried over, so the work stays linear.
        """
        window = _Window(self)
        for chunk in chunks:
            window.add(chunk)
            if not self.in_memory and window.is_due:
                yield from (partial(same, each) for each in window.settled(False))
        if self.in_memory and (partitions := window.one_by_one()):
            yield from partitions
        else:
            yield from (partial(same, each) for each in window.settled(True))


class _Window:
    """The chunks that wait for their shifted values, after the earlier rows that those may need."""

    def __init__(self, shifts: Shifts) -> None:
        self._shifts, self._units = shifts, Units(shifts.timeline)
        self._chunks, self._parts = list[Chunk](), list[_Series]()
        self._fresh = self._carried = 0
        self._to_come = None if shifts.outlook is None else shifts.outlook.rows.copy()

    @property
    def is_due(self) -> bool:
        return self._fresh >= self._carried

    def add(self, chunk: Chunk) -> None:
        self._chunks.append(chunk)
        if not chunk.rows:
            return
        time, periods = self._shifts.timeline.time, self._shifts.periods
        units, numbers = self._units.of(chunk), np.zeros(chunk.rows, np.int64 if time else np.int8)
        column, rows = (None, slice(0)) if time is None else times_of(chunk, time)
        if column is not None:
            numbers = own = periods.numbers(column) if periods else sortable(column)
            if not isinstance(rows, slice):
                numbers = np.zeros(chunk.rows, own.dtype)
                numbers[rows] = own
        if self._to_come is not None:
            np.subtract.at(self._to_come, units[units >= 0], 1)
        values = [column_of(x, chunk.columns, chunk.rows) for x in self._shifts.operands.values()]
        self._parts.append(_Series(units, numbers, values))
        self._fresh += chunk.rows

    def _is_in_order(self, series: _Series) -> bool:
        units, periods = series.units, series.periods
        if units[0] < 0 or (units[1:] < units[:-1]).any():
            return False
        timed = self._shifts.timeline.time is not None
        return not (timed and ((periods[1:] <= periods[:-1]) & (units[1:] == units[:-1])).any())

    def one_by_one(self) -> list[Partition]:
        """If all the rows are in order, a chunk needs only a few of its neighbours' rows.

        Any thread can then do its work. Otherwise there are no partitions.
        """
        shifts, parts, reach = self._shifts, self._parts, max(1, *map(abs, self._shifts.backs))
        if any(chunk.rows < reach for chunk in self._chunks):
            return []
        heads, tails = ([p.at(rows) for p in parts] for rows in (slice(reach), slice(-reach, None)))
        seams = (_joined(pair, shifts.operands) for pair in zip(tails, heads[1:], strict=False))
        if not parts or not all(map(self._is_in_order, chain(seams, parts))):
            return []
        nothing = parts[0].at(slice(0))
        neighbours = zip(
            self._chunks, [nothing, *tails], parts, [*heads[1:], nothing], strict=False
        )
        return [partial(shifts.between, *each) for each in neighbours]

    def _place(self, row: int, total: int) -> str:
        row -= total - sum(chunk.rows for chunk in self._chunks)
        for chunk in self._chunks:
            if row < chunk.rows:
                break
            row -= chunk.rows
        return chunk.place(row)

    def _order(self, series: _Series) -> Indices | slice:
        """The rows that have a place in time, by unit and period."""
        if self._is_in_order(series):
            return slice(None)
        units, (time, by, _) = series.units, self._shifts.timeline
        order: Indices = sort_by_code(units, len(self._units))[1]
        for is_sorted in (False, True) if time is not None else ():
            own, periods = units[order], series.periods[order]
            stalls = (periods[1:] <= periods[:-1]) & (own[1:] == own[:-1])
            if not stalls.any():
                break
            if self._shifts.in_memory and not is_sorted:
                order = order[np.lexsort((periods, own))]
                continue
            at = (later := np.flatnonzero(stalls) + 1)[order[later].argmin()]
            place, unit = (
                self._place(order[at], len(units)),
                f" with the same {listed(by)}" * bool(by),
            )
            advice = "" if by else " If the rows are a panel, name its units with by= (--by)."
            if periods[at] == periods[at - 1]:
                raise GramianError(
                    f"{time} at {place} repeats the period of another row{unit}.{advice}"
                )
            raise GramianError(
                f"The rows are not in order of time: {time} at {place} is not later than in the "
                f"row before{unit}. Sort the rows by {time}.{advice}"
            )
        return order

    def _waiting(self, units: Codes, periods: Indices) -> Mask:
        """The rows whose leads may still come."""
        ahead, outlook = max(-min(self._shifts.backs), 0), self._shifts.outlook
        latest = np.full(len(self._units), _NEVER)
        np.maximum.at(latest, units, periods)
        waiting = periods + ahead > latest[units]
        if outlook is not None and self._to_come is not None:
            waiting &= self._to_come[units] > 0
            if outlook.ascending and self._shifts.periods is not None:
                waiting &= periods + ahead >= latest.max()
        return waiting

    def settled(self, is_last: bool) -> Iterator[Chunk]:
        """Give up the first chunks, as far as all their rows' values are known."""
        if not self._chunks:
            return
        shifts, waiting = self._shifts, sum(chunk.rows for chunk in self._chunks)
        if not waiting:
            yield from (
                shifts.with_columns(c, [Blank(0)] * len(shifts.nodes)) for c in self._chunks
            )
            self._chunks = []
            return
        series = _joined(self._parts, shifts.operands)
        total, order = len(series.units), self._order(series)
        columns, known = shifts.columns(series, order, slice(None)), total
        if not is_last:
            units, rows = series.units[order], np.arange(total)[order]
            periods = series.periods[order] if shifts.periods else np.arange(len(units))
            known = rows[self._waiting(units, periods)].min(initial=total)
        start, ready = total - waiting, []
        while self._chunks and start + self._chunks[0].rows <= known:
            span = slice(start, start := start + self._chunks[0].rows)
            own = [column_at(column, span) for column in columns]
            ready.append(shifts.with_columns(self._chunks.pop(0), own))
        if not is_last:
            given, latest = rows < start, np.full(len(self._units), _NEVER)
            np.maximum.at(latest, units[given], periods[given])
            needed = rows[given & (periods + max(*shifts.backs, 1) > latest[units])]
            kept = np.concatenate([np.sort(needed), np.arange(start, total)])
            self._parts, self._carried = [series.at(kept)] if len(kept) else [], len(kept)
        self._fresh = 0
        yield from ready
