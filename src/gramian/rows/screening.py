"""Decide which rows of a chunk can be used, and word the error for those that must not pass."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.formula.nodes import Node, shorten
from gramian.io.chunk import Chunk, Column, Computed, Mask, Numbers, missing_rows
from gramian.io.memory.arrays import WEIGHTS
from gramian.rows.expressions import decide


class Screening(NamedTuple):
    usable: Mask | None
    """None if every row is."""
    dropped: int = 0
    dropped_by: tuple[tuple[str, int], ...] = ()
    """How many of the dropped rows each column is missing in."""


UNSCREENED = Screening(None)


def _refuse(
    bad: Mask, usable: Mask | None, chunk: Chunk, values: np.ndarray | None, message: str
) -> None:
    if usable is not None:
        bad = bad & usable
    if bad.any():
        row = int(bad.argmax())
        value = "" if values is None else values[row]
        raise GramianError(message.replace("<here>", f"{value} at {chunk.place(row)}".lstrip()))


def screen(
    chunk: Chunk,
    names: Iterable[str],
    where: Node | None,
    refuse_missing: bool,
    weights: str | None = None,
) -> Screening:
    """Find the rows that `where` keeps and that have a value in each named column.

    A gap in a row of weight zero is neither counted nor refused: a kernel would not come upon it.
    """
    wanted, gaps = None, {name: missing_rows(chunk.columns[name]) for name in names}
    if where is not None:
        holds, fails = decide(where, chunk.columns, chunk.rows)
        wanted, undecided = ~fails, ~(holds | fails)
        for name in where.columns() if undecided.any() else ():
            if name not in gaps and (missing := missing_rows(chunk.columns[name])) is not None:
                gaps[name] = missing & undecided
    dropped, counts, counted = None, [], wanted
    if weights is not None and isinstance(column := chunk.columns[weights], Numbers):
        weighty = (
            column.values != 0 if column.missing is None else (column.values != 0) | column.missing
        )
        counted = weighty if wanted is None else wanted & weighty
    for name, missing in gaps.items():
        if missing is None or not missing.any():
            continue
        dropped = missing if dropped is None else dropped | missing
        missing = missing if counted is None else missing & counted
        if count := int(np.count_nonzero(missing)):
            if refuse_missing:
                advice = 'Pass missing="drop" (--missing drop) to leave such rows out.'
                _refuse(missing, None, chunk, None, f"{name} is missing (NaN) <here>. {advice}")
            counts.append((name, count))
    if dropped is None:
        return Screening(wanted)
    usable = ~dropped if wanted is None else wanted & ~dropped
    count = int(np.count_nonzero(dropped if counted is None else dropped & counted))
    return Screening(usable, count, tuple(counts))


def require_finite(label: str, column: Column, usable: Mask | None, chunk: Chunk) -> None:
    if isinstance(column, Numbers) and column.values.dtype.kind == "f":
        finite = np.isfinite(column.values)
        if not finite.all():
            message = f"{shorten(label)} is <here>; it must be a finite number."
            if isinstance(label, Computed):
                _refuse(
                    ~finite, usable, chunk, None, f"{shorten(label)} has no finite value <here>."
                )
            _refuse(~finite, usable, chunk, column.values, message)


def require_weights(
    label: str, weights: np.ndarray, counts: bool, usable: Mask | None, chunk: Chunk
) -> None:
    start = f"The weights ({label}) have" if label != WEIGHTS else "The weights have"
    _refuse(weights < 0, usable, chunk, weights, f"{start} <here>; a weight cannot be negative.")
    if counts and weights.dtype.kind == "f":
        message = f"{start} <here>; a frequency weight is a whole number of rows."
        _refuse(weights != np.trunc(weights), usable, chunk, weights, message)


def require_ones(label: str, chunk: Chunk, usable: Mask | None) -> None:
    column = chunk.columns[label]
    values = column.values if isinstance(column, Numbers) else np.full(chunk.rows, np.nan)
    message = f"{label} is <here>, but it was 1 in every fitted row, so its effect is unknown."
    _refuse(values != 1, usable, chunk, values, message)
