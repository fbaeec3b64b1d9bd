"""Some of a chunk's rows, as a chunk that still knows where each row came from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gramian.io.chunk import Blank, Chunk, Column
from gramian.io.memory.arrays import ArrayColumns
from gramian.io.memory.device import DeviceColumns
from gramian.io.memory.sparse import SparseColumns, SparseSource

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


def column_at(column: Kind, rows: slice | Positions) -> Kind:
    if isinstance(column, Blank):
        return type(column)(len(np.arange(column.rows)[rows]))
    fields: list[Any] = [f[rows] if isinstance(f, np.ndarray) else f for f in column]
    return type(column)(*fields)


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
