"""A source that also has the `Computed` columns that a pass asks for."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import chain

import numpy as np

from gramian.errors import GramianError, muted
from gramian.execution.executor import Executor
from gramian.execution.rows import Rows
from gramian.formula.calls import shift_of
from gramian.formula.nodes import SHIFTS, Node
from gramian.formula.syntax import parse
from gramian.io.chunk import Blank, Chunk, Column, Computed, Partition, Request, Source, same
from gramian.io.shards import each_changed
from gramian.rows.computed import computed
from gramian.rows.lags import Outlook, Shifts, Timeline, Units, times_of
from gramian.rows.order import grown, sortable
from gramian.rows.periods import BY_ROW, Periods, Spacing, spacing_of, step_of


def _height(node: Node) -> int:
    """How many computed columns lie within one another in this one."""
    return 1 + max(
        (_height(parse(name)) for name in node.operand_columns() if isinstance(name, Computed)),
        default=0,
    )


def _chunk_with(nodes: Sequence[Node], partition: Partition) -> Chunk:
    chunk = partition()
    added: dict[str, Column] = {
        Computed(node.text): computed(node, chunk.columns, chunk.rows) if chunk.rows else Blank(0)
        for node in nodes
    }
    return replace(chunk, columns={**chunk.columns, **added})


def _spacing(time: str, chunk: Chunk) -> list[Spacing]:
    column = times_of(chunk, time)[0]
    return [] if column is None else [spacing_of(column)]


class Computing:
    """`timeline` is None if no column needs other rows than its own. It gains the step found."""

    def __init__(
        self, source: Source, timeline: Timeline | None, executor: Executor, in_memory: bool
    ) -> None:
        self._source, self._executor, self._in_memory = source, executor, in_memory
        self.names, self.repeatable, self.paths = source.names, source.repeatable, source.paths
        self.timeline, self._periods = timeline, None
        self._outlook: Outlook | None = None
        if timeline is None or timeline.time is None or timeline.step == BY_ROW:
            return
        if source.repeatable:
            spacings = executor.map(
                partial(_spacing, timeline.time), source.partitions(Request((timeline.time,)))
            )
            self._periods = self._periods_of(chain.from_iterable(muted(spacings)))
            if self._periods is not None:
                self.timeline = timeline._replace(step=str(self._periods.step))
        elif timeline.step is None or "trading" in timeline.step:
            raise GramianError(
                f"Finding the periods of {timeline.time} takes a pass over the rows, but an "
                "iterator or a pipe can be read only once. Give their length in step= (--step)."
            )

    def _periods_of(self, spacings: Iterable[Spacing]) -> Periods | None:
        (time, _, step), found = self.timeline or Timeline(), list(spacings)
        given = None if step is None else step_of(step)
        return Periods.of(reduce(operator.add, found), given, str(time)) if found else None

    def _read(self, partitions: Iterator[Partition]) -> Iterator[Chunk]:
        return Executor(self._executor.count).map(same, partitions)

    def _looked_ahead(self, timeline: Timeline) -> Outlook:
        units, rows, ascending, latest = Units(timeline), np.zeros(1, np.int64), True, -np.inf
        request = Request(timeline.columns, frozenset(timeline.by) - {timeline.time})
        for chunk in muted(self._read(self._source.partitions(request))):
            own = units.of(chunk) if chunk.rows else rows[:0]
            np.add.at(rows := grown(rows, len(units), 0), own[own >= 0], 1)
            if timeline.time is not None and (column := times_of(chunk, timeline.time)[0]):
                times = sortable(column)
                ascending &= bool(times[0] >= latest and (times[1:] >= times[:-1]).all())
                latest = times[-1]
        return Outlook(rows, ascending)

    def _shifted(self, nodes: list[Node], partitions: Iterator[Partition]) -> Iterator[Partition]:
        timeline = self.timeline or Timeline()
        chunks, periods = self._read(partitions), self._periods
        if not self.repeatable and timeline.time is not None and timeline.step != BY_ROW:
            first = list[Chunk]()
            while periods is None and (chunk := next(chunks, None)) is not None:
                first.append(chunk)
                periods = self._periods_of(_spacing(timeline.time, chunk))
            chunks = chain(first, chunks)
        leads = bool(timeline.by) and min(map(shift_of, nodes)) < 0
        if leads and self.repeatable and not self._in_memory:
            self._outlook = self._outlook or self._looked_ahead(timeline)
        shifts = Shifts(nodes, timeline, periods, self._in_memory, self._outlook if leads else None)
        yield from shifts.added_to(chunks)

    def partitions(self, request: Request) -> Iterator[Partition]:
        """The outermost expressions are computed from a request for their operands."""
        nodes = {name: parse(name) for name in request.columns if isinstance(name, Computed)}
        if not nodes:
            return self._source.partitions(request)
        top = max(map(_height, nodes.values()))
        outer = {name: node for name, node in nodes.items() if _height(node) == top}
        shifts = [node for node in outer.values() if node.calls(*SHIFTS)]
        others = [node for node in outer.values() if not node.calls(*SHIFTS)]
        operands = [name for node in outer.values() for name in node.operand_columns()]
        time, by, _ = self.timeline if shifts and self.timeline else Timeline()
        operands += [] if time is None else [time]
        columns = [name for name in request.columns if name not in outer]
        categories = (request.categories | (set(by) - set(columns))) - set(operands)
        partitions = self.partitions(
            replace(
                request,
                columns=tuple(dict.fromkeys((*columns, *operands, *by))),
                categories=categories,
                keys=(request.keys | (set(by) - set(columns))) & categories,
                sparse=False,
            )
        )
        if others:
            partitions = each_changed(partitions, partial(_chunk_with, others))
        return self._shifted(shifts, partitions) if shifts else partitions


def with_computed(rows: Rows, further: Sequence[str] = ()) -> Rows:
    """The rows, able to give any computed columns that their encoder or `further` names."""
    encoder = rows.encoder
    names = (*encoder.formula.computed, encoder.weights, *encoder.conditions, *further)
    if not any(isinstance(name, Computed) for name in names):
        return rows
    source = Computing(rows.source, encoder.timeline, rows.executor, rows.in_memory)
    return rows._replace(encoder=replace(encoder, timeline=source.timeline), source=source)
