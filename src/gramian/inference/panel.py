"""A fit's rows as series in time: each row's unit, and the periods since the unit's last row."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np

from gramian.errors import GramianError
from gramian.execution.rows import Rows
from gramian.formula.layout import Indices
from gramian.formula.nodes import Node
from gramian.gram.projection.whitening import Slab, Whitening
from gramian.io.chunk import Chunk, Labels, Mask, missing_rows, same
from gramian.linalg.matrices import Floats
from gramian.rows.expressions import decide
from gramian.rows.keys import KeyNumbers, keys_of
from gramian.rows.lags import times_at
from gramian.rows.order import Clocks, Order, instants
from gramian.rows.periods import BY_ROW, Periods, Spacing, spacing_of, step_of

Returned = TypeVar("Returned")

_SORTED_ROWS = 4096


class Stretch(NamedTuple):
    """Whitened rows, those of each unit in order of time."""

    slab: Slab
    units: Indices
    gaps: Indices
    """The periods since the unit's row before; any number up to 1 for its first."""


class _DisorderError(GramianError):
    pass


def require_present(chunk: Chunk, name: str, missing: Mask | None, slab: Slab) -> None:
    if missing is not None and (missing := missing[slab.rows]).any():
        raise GramianError(
            f"{name} is missing at {slab.place(chunk, int(missing.argmax()))}, a row that the fit "
            "uses. Give the row a value there, or leave it out of the data."
        )


def _spacing(name: str, where: Node | None, chunk: Chunk) -> list[Spacing]:
    """A row that was dropped still shows that its period exists."""
    missing = missing_rows(chunk.columns[name])
    rows = np.ones(chunk.rows, bool) if missing is None else ~missing
    if where is not None:
        rows &= ~decide(where, chunk.columns, chunk.rows)[1]
    return [spacing_of(times_at(chunk, name, np.flatnonzero(rows)))] if rows.any() else []


def periods_of(rows: Rows, order: Order) -> Periods | None:
    """Finding the step takes a pass over the times. None if lags count rows."""
    if order.time is None or order.step == BY_ROW:
        return None
    found = rows.reduce(partial(_spacing, order.time, rows.encoder.where), list[Spacing]())
    step = None if order.step is None else step_of(order.step)
    return Periods.of(reduce(operator.add, found), step, order.time) if found else None


class Panel:
    def __init__(self, rows: Rows, whitening: Whitening, order: Order) -> None:
        self._rows, self._whitening, self._order = rows.in_sequence(), whitening, order
        self._periods, self.step_given = periods_of(rows, order), order.step is not None

    @property
    def step(self) -> str:
        return BY_ROW if self._periods is None else str(self._periods.step)

    def _slabs(self) -> Iterator[tuple[Slab, Indices, Floats | None, Callable[[int], str]]]:
        """With the rows' units, their times, and what names their places."""
        (time, by, _), numbers = self._order, KeyNumbers()
        for chunk in filter(lambda chunk: chunk.rows, self._rows.map(same)):
            keys = keys_of(
                chunk.columns[by] if by else Labels(np.zeros(chunk.rows, np.int32), ("",))
            )
            units = np.append(numbers.of(keys.labels), -1)[keys.codes]
            gaps = {by: units < 0, time: missing_rows(chunk.columns[time]) if time else None}
            for slab in self._whitening.slabs(chunk):
                for name, missing in gaps.items():
                    require_present(chunk, str(name), missing, slab)
                times = None
                if time is not None:
                    column = times_at(chunk, time, slab.rows)
                    times = instants(column, self._periods)
                yield slab, units[slab.rows], times, partial(slab.place, chunk)

    def _sorted(self) -> Iterator[tuple[Slab, Indices, Floats | None, Callable[[int], str]]]:
        parts = [(slab._replace(values=slab.values.copy()), *rest) for slab, *rest in self._slabs()]
        slabs, units, times, places = zip(*parts, strict=True)
        starts = np.cumsum([0, *map(len, units)])
        weights = [
            np.ones(len(u)) if s.weights is None else s.weights
            for s, u in zip(slabs, units, strict=True)
        ]
        values, weight = np.hstack([slab.values for slab in slabs]), np.concatenate(weights)
        unit, time = np.concatenate(units), np.hstack(times)

        def place(rows: Indices, row: int) -> str:
            part = np.searchsorted(starts, rows[row], "right") - 1
            return str(places[part](int(rows[row] - starts[part])))

        order = np.lexsort((time[1], time[0], unit))
        for rows in np.array_split(order, -(-len(order) // _SORTED_ROWS)):
            slab = Slab(
                rows, np.ascontiguousarray(values[:, rows]), weight[rows], None, slabs[0].scored
            )
            yield slab, unit[rows], time[:, rows], partial(place, rows)

    def _stretches(self, sort: bool) -> Iterator[Stretch]:
        clocks, (name, by, _) = Clocks(), self._order
        for slab, units, times, place in self._sorted() if sort else self._slabs():
            if times is None:
                yield Stretch(slab, units, np.ones(len(units), np.int8))
                continue
            gaps = clocks.advance(times, units)
            if (stalls := gaps <= 0).any():
                row, same_unit = int(stalls.argmax()), f" with the same {by}" if by else ""
                advice = "" if by else " If the rows are a panel, name its units with by= (--by)."
                if gaps[row] < 0:
                    raise _DisorderError(
                        f"The rows are not in order of time: {name} at {place(row)} is not later "
                        f"than in the row before{same_unit}. Sort the rows by {name}.{advice}"
                    )
                raise GramianError(
                    f"The rows are not in order of time: {name} at {place(row)} repeats the period "
                    f"of another row{same_unit}.{advice}"
                )
            gaps = np.minimum(np.fmax(gaps, 0.0), 2.0**53) if self._periods else np.ones(len(units))
            yield Stretch(slab, units, gaps.astype(np.int64))

    def read(self, consume: Callable[[Iterator[Stretch]], Returned]) -> Returned:
        """Hand the rows to `consume`. Rows in memory that prove out of order are sorted."""
        try:
            return consume(self._stretches(False))
        except _DisorderError:
            if not self._rows.in_memory:
                raise
        return consume(self._stretches(True))
