"""Columns cut, joined and marked as missing; and chunks that know where their rows came from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gramian.errors import GramianError
from gramian.io.chunk import Blank, Chunk, Column, Labels, Mask, Numbers, Times, missing_rows
from gramian.io.memory.arrays import ArrayColumns
from gramian.io.memory.device import DeviceColumns
from gramian.io.memory.sparse import SparseColumns, SparseSource
from gramian.io.times import on_wall_clock

Positions = NDArray[np.intp]
Kind = TypeVar("Kind", bound=Column)


def take(array: np.ndarray, positions: Positions) -> np.ndarray:
    """Rows at increasing positions: a view if they are consecutive, and otherwise a copy."""
    if positions[-1] - positions[0] + 1 == len(positions):
        return array[positions[0] : positions[-1] + 1]
    # `take` is the quicker, but first copies all of an array that is not contiguous.
    if array.flags.c_contiguous:
        return array.take(positions, axis=0, mode="clip")
    if array.ndim == 1 or array.strides[0] != array.itemsize:
        return array[positions]
    out = np.empty((len(positions), array.shape[1]), array.dtype, "F")
    for column, target in zip(array.T, out.T, strict=True):
        column.take(positions, out=target, mode="clip")
    return out


def column_at(column: Kind, rows: slice | NDArray[np.integer]) -> Kind:
    if isinstance(column, Blank):
        return type(column)(len(range(column.rows)[rows] if isinstance(rows, slice) else rows))
    fields: list[Any] = [f[rows] if isinstance(f, np.ndarray) else f for f in column]
    return type(column)(*fields)


def repeated(column: Kind, row: int, count: int) -> Kind:
    return column_at(column, np.full(count, row))


def _place(place: Callable[[int], str], positions: Positions, row: int) -> str:
    return place(int(positions[row]))


def taken(chunk: Chunk, positions: Positions) -> Chunk:
    """The rows at these positions, which increase and are at least one."""
    old = chunk.columns
    columns: Mapping[str, Column]
    if isinstance(old, DeviceColumns):
        columns = old.taken(positions)
    elif isinstance(old, ArrayColumns):
        beside = {name: take(vector, positions) for name, vector in old.beside.items()}
        if isinstance(old, SparseColumns):
            source = SparseSource(old.matrix[old.start + positions], beside)
            columns = SparseColumns(source, 0, len(positions))
        else:
            columns = ArrayColumns(take(old.matrix, positions), beside, old.start)
    else:
        columns = {name: column_at(column, positions) for name, column in old.items()}
    return Chunk(columns, len(positions), chunk.origin, partial(_place, chunk.place, positions))


def with_gaps(column: Column, missing: Mask) -> Column:
    """With these rows missing too."""
    if isinstance(column, Blank) or not missing.any():
        return column
    if isinstance(column, Labels):
        return column._replace(codes=np.where(missing, np.int32(-1), column.codes))
    if isinstance(column, Numbers) and column.values.dtype.kind == "f":
        return Numbers(np.where(missing, np.nan, column.values))
    before = missing_rows(column)
    return column._replace(missing=missing if before is None else before | missing)


def _length(column: Column) -> int:
    return column.rows if isinstance(column, Blank) else len(column[0])


def _joined_labels(parts: Sequence[Labels]) -> Labels:
    numbers: dict[str, int] = {}
    codes = [
        np.array([*(numbers.setdefault(n, len(numbers)) for n in part.levels), -1], np.int32)[
            part.codes
        ]
        for part in parts
    ]
    return Labels(np.concatenate(codes), tuple(numbers), any(part.declared for part in parts))


def _joined_times(parts: Sequence[Times]) -> Times:
    finest, zone = max(part.ticks_per_day for part in parts), parts[-1].zone
    scales = [finest // part.ticks_per_day for part in parts]
    if any(isinstance(part.zone, np.ndarray) for part in parts):
        zone = np.concatenate(
            [(on_wall_clock(p).ticks - p.ticks) * s for p, s in zip(parts, scales, strict=True)]
        )
    ticks = np.concatenate([part.ticks * s for part, s in zip(parts, scales, strict=True)])
    return Times(ticks, finest, None, parts[-1].dated, zone)


def concatenated(parts: Sequence[Column], name: str) -> Column:
    """One column's values in several chunks, under one another."""
    present: list[Any] = [part for part in parts if not isinstance(part, Blank)]
    if len(parts) == 1 or not present:
        return parts[0] if len(parts) == 1 else Blank(sum(map(_length, parts)))
    if len({type(part) for part in present}) > 1:
        raise GramianError(f"{name} has one type in one part of the data, and another in the next.")
    filled: list[Any] = [
        column_at(present[0], np.zeros(part.rows, int)) if isinstance(part, Blank) else part
        for part in parts
    ]
    whole: Column
    if isinstance(present[0], Numbers):
        whole = Numbers(np.concatenate([part[0] for part in filled]))
    else:
        whole = (_joined_labels if isinstance(present[0], Labels) else _joined_times)(filled)
    if len(present) == len(parts) and all(getattr(p, "missing", None) is None for p in parts):
        return whole
    gaps = [missing_rows(part) for part in parts]
    pairs = zip(parts, gaps, strict=True)
    return with_gaps(
        whole, np.concatenate([np.zeros(_length(p), bool) if g is None else g for p, g in pairs])
    )
