"""`lag`, `lead` and `diff`: each row's value in another period of its unit, across chunks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError, listed
from gramian.formula.calls import operands_of, shift_of
from gramian.formula.layout import Indices
from gramian.formula.nodes import Node
from gramian.io.chunk import Blank, Chunk, Column, Computed, Mask, Numbers, Times, missing_rows
from gramian.io.subsets import column_at, concatenated, with_gaps
from gramian.kernels.batched.records import sort_by_code
from gramian.kernels.rowwise.group_sums import rows_back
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


def times_of(chunk: Chunk, name: str) -> tuple[Numbers | Times | None, Indices | slice]:
    """The times that are not missing, and their rows."""
    rows = _without(missing_rows(chunk.columns[name]))
    if not chunk.rows or not (isinstance(rows, slice) or len(rows)):
        return None, rows
    column = by_value(column_at(chunk.columns[name], rows))
    if not isinstance(column, Numbers | Times) or not np.isfinite(column[0]).all():
        raise GramianError(f"The time ({name}) in {chunk.origin} must be finite numbers or dates.")
    return column._replace(missing=None), rows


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


@dataclass(frozen=True)
class Shifts:
    nodes: Sequence[Node]
    timeline: Timeline
    periods: Periods | None
    """None if lags count rows."""
    in_memory: bool
    outlook: Outlook | None

    def added_to(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """The chunks, with a column for each node.

        They wait until their rows outnumber those carried over, so the work stays linear.
        """
        window = _Window(self)
        for chunk in chunks:
            window.add(chunk)
            if not self.in_memory and window.is_due:
                yield from window.settled(False)
        yield from window.settled(True)


class _Window:
    """The chunks that wait for their shifted values, after the earlier rows that those may need."""

    def __init__(self, shifts: Shifts) -> None:
        self._shifts, self._units = shifts, Units(shifts.timeline)
        self._operands = {(x := operands_of(node)[0]).text: x for node in shifts.nodes}
        self._backs = [shift_of(node) for node in shifts.nodes]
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
        units, numbers = self._units.of(chunk), np.zeros(chunk.rows, np.int64)
        column, rows = (None, slice(0)) if time is None else times_of(chunk, time)
        if column is not None:
            own = periods.numbers(column) if periods else sortable(column)
            numbers = numbers.astype(own.dtype, copy=False)
            numbers[rows] = own
        if self._to_come is not None:
            np.subtract.at(self._to_come, units[units >= 0], 1)
        values = [column_of(node, chunk.columns, chunk.rows) for node in self._operands.values()]
        self._parts.append(_Series(units, numbers, values))
        self._fresh += chunk.rows

    def _place(self, row: int, total: int) -> str:
        row -= total - sum(chunk.rows for chunk in self._chunks)
        for chunk in self._chunks:
            if row < chunk.rows:
                break
            row -= chunk.rows
        return chunk.place(row)

    def _order(self, series: _Series) -> Indices | slice:
        """The rows that have a place in time, by unit and period."""
        units, (time, by, _) = series.units, self._shifts.timeline
        order: Indices | slice = slice(None)
        if units[0] < 0 or (units[1:] < units[:-1]).any():
            order = sort_by_code(units, len(self._units))[1]
        for is_sorted in (False, True) if time is not None else ():
            own, periods = units[order], series.periods[order]
            stalls = (periods[1:] <= periods[:-1]) & (own[1:] == own[:-1])
            if not stalls.any():
                break
            order = np.arange(len(units))[order]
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
        ahead, outlook = max(-min(self._backs), 0), self._shifts.outlook
        latest = np.full(len(self._units), _NEVER)
        np.maximum.at(latest, units, periods)
        waiting = periods + ahead > latest[units]
        if outlook is not None and self._to_come is not None:
            waiting &= self._to_come[units] > 0
            if outlook.ascending and self._shifts.periods is not None:
                waiting &= periods + ahead >= latest.max()
        return waiting

    def _shifted(self, series: _Series, node: Node, others: Indices) -> Column:
        now = series.values[list(self._operands).index(operands_of(node)[0].text)]
        then = with_gaps(column_at(now, others), others < 0)
        return _difference(now, then, node) if node.value == "diff" else then

    def settled(self, is_last: bool) -> Iterator[Chunk]:
        """Give up the first chunks, as far as all their rows' values are known."""
        if not self._chunks:
            return
        if not self._parts:
            yield from (self._with(chunk, [Blank(0)] * len(self._backs)) for chunk in self._chunks)
            self._chunks = []
            return
        all_units, all_periods, values = zip(*self._parts, strict=True)
        joined = map(concatenated, zip(*values, strict=True), self._operands)
        series = _Series(np.concatenate(all_units), np.concatenate(all_periods), list(joined))
        total, order = len(series.units), self._order(series)
        units, rows = series.units[order], np.arange(total)[order]
        periods = series.periods[order] if self._shifts.periods else np.arange(len(units))
        columns = []
        for node, back in zip(self._shifts.nodes, self._backs, strict=True):
            others = found = rows_back(units, periods, back)
            if not isinstance(order, slice):
                others = np.full(total, -1)
                others[order] = np.where(found < 0, -1, order[found])
            columns.append(self._shifted(series, node, others))
        known = total if is_last else rows[self._waiting(units, periods)].min(initial=total)
        start, ready = total - sum(chunk.rows for chunk in self._chunks), []
        while self._chunks and start + self._chunks[0].rows <= known:
            span = slice(start, start := start + self._chunks[0].rows)
            ready.append(self._with(self._chunks.pop(0), [column_at(c, span) for c in columns]))
        if not is_last:
            given, latest = rows < start, np.full(len(self._units), _NEVER)
            np.maximum.at(latest, units[given], periods[given])
            needed = rows[given & (periods + max(*self._backs, 1) > latest[units])]
            kept = np.concatenate([np.sort(needed), np.arange(start, total)])
            self._parts, self._carried = [series.at(kept)] if len(kept) else [], len(kept)
        self._fresh = 0
        yield from ready

    def _with(self, chunk: Chunk, columns: Sequence[Column]) -> Chunk:
        names = (Computed(node.text) for node in self._shifts.nodes)
        return replace(chunk, columns={**chunk.columns, **dict(zip(names, columns, strict=True))})
