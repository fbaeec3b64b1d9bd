"""Bare arrays as a source, and arrays that stand beside a table's rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian.errors import GramianError, unknown_name
from gramian.io.chunk import Chunk, Column, Numbers, Partition, Request, Source, StandIn
from gramian.io.columns import Field, to_column
from gramian.io.foreign import is_a, is_on_device, to_host
from gramian.io.memory.cuts import ONE_PIECE, WIDE, row_cuts
from gramian.io.memory.tables import as_table, from_sequence
from gramian.io.shards import Reader, Shards
from gramian.kernels.rowwise.addresses import ABSENT, FIELDS, TYPE_CODES, entries, entry
from gramian.options import Data

RESPONSE, WEIGHTS = "y", StandIn("(weights)")
Array = np.ndarray


@lru_cache(maxsize=64)
def predictor_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{number}" for number in range(1, count + 1))


def as_array(values: Data, name: str) -> Array:
    """An array of one or two dimensions, not copied if it is one already."""
    if type(values) is not np.ndarray and not isinstance(values, np.ma.MaskedArray):
        if isinstance(values, str):
            raise GramianError(
                f"{name} must hold numbers, but is the text {values!r:.60}. To name columns, give "
                "a formula first and then the table."
            )
        values = to_host(values) if is_on_device(values) else values
        try:
            values = np.asarray(values)
        except (ValueError, TypeError) as error:
            raise GramianError(f"{name} is not a rectangular array: {error}") from None
    array: Array = _of_few_dimensions(values, name)
    return array


def _of_few_dimensions(array: Any, name: str) -> Any:
    if array.ndim not in (1, 2):
        shape = tuple(array.shape)
        raise GramianError(f"{name} must have one or two dimensions, but has shape {shape}.")
    if array.ndim == 2 and math.isnan(array.shape[1]):
        raise GramianError(f"Dask does not know the width of {name}. Call compute_chunk_sizes().")
    return array


def as_any_array(values: Any, name: str) -> Any:
    """As `as_array`, but an array on a device or in a Dask graph stays there."""
    if type(values) is np.ndarray or is_on_device(values) or is_a(values, "dask.array", "Array"):
        return _of_few_dimensions(values, name)
    if is_a(values, "dask.dataframe", "DataFrame", "Series"):
        return values.to_dask_array()
    return as_array(values, name)


def as_vector(values: Data, name: str) -> Any:
    """One column: a Series as it is, or an array of shape (m,) or (m, 1)."""
    if getattr(values, "ndim", 1) == 1 and hasattr(values, "dtype"):
        return values
    if isinstance(values, list | tuple) and not (values and np.ndim(values[0])):
        return from_sequence(values)
    array = as_any_array(values, name)
    if array.ndim == 2 and array.shape[1] != 1:
        raise GramianError(f"{name} must be one column, but has shape {tuple(array.shape)}.")
    return array[:, 0] if array.ndim == 2 else array


def as_responses(values: Any) -> dict[str, Data]:
    """y as named columns: a frame's or a Series' own names, or else y, or y1, y2, ..."""
    if type(values) is not np.ndarray and (table := as_table(values)) is not None:
        return {name: table.array(number) for number, name in enumerate(table.names)}
    if getattr(values, "ndim", 1) == 1 and hasattr(values, "dtype"):
        unnamed = type(values) is np.ndarray or is_a(values, "dask.array", "Array")
        return {RESPONSE if unnamed else str(getattr(values, "name", None) or RESPONSE): values}
    if is_a(values, "dask.dataframe", "DataFrame"):
        return {str(name): values[name] for name in values.columns}
    array = as_any_array(values, "y")
    if array.ndim == 1 or array.shape[1] < 2:
        return {RESPONSE: as_vector(array, "y")}
    return {f"{RESPONSE}{number + 1}": array[:, number] for number in range(array.shape[1])}


def readable(array: Array, name: str, first_row: int) -> Array:
    """The same values in a type that kernels read."""
    if type(array) is np.ndarray and array.dtype in TYPE_CODES:
        return array
    kind = array.dtype.kind
    if kind in "iub" and not np.ma.is_masked(array):
        return np.asarray(array, array.dtype.newbyteorder("="))
    if kind not in "fiub":
        for index, value in np.ndenumerate(array):
            real = hasattr(value, "__float__") and not np.iscomplexobj(value)
            if kind != "O" or isinstance(value, str) or not (real or value is None):
                what = {"c": "complex", "M": "a date", "m": "a duration"}.get(kind, "not a number")
                column = f", column {index[1]}" if len(index) == 2 else ""
                raise GramianError(
                    f"{name} must hold real numbers, but {str(value)!r} at row "
                    f"{first_row + index[0]}{column} is {what}. For text and dates, use a table."
                )
    single = kind == "f" and array.itemsize <= 4
    filled: Array = np.ma.filled(array.astype(np.float32 if single else np.float64), np.nan)
    return filled


class ArrayColumns(Mapping[str, Column]):
    """Rows from `start` of X, with y and the weights if given, read without a view per column."""

    def __init__(self, matrix: Array, beside: dict[str, Array], start: int) -> None:
        self.matrix, self.beside, self.start = readable(matrix, "X", start), beside, start
        for name, vector in beside.items():
            beside[name] = readable(vector, name, start)

    def table(self, weights: str | None, responses: Sequence[str | None]) -> NDArray[np.int64]:
        """The weights, X and the responses, as `kernels.rowwise.addresses` describes them."""
        rows = len(self.matrix)
        fields = [
            *(entry(self.beside[weights], rows) if weights else ABSENT),
            *entries(self.matrix),
        ]
        for name in responses:
            fields += entry(self.beside[name], rows) if name else ABSENT
        return np.array(fields, np.int64).reshape(-1, FIELDS)

    def __getitem__(self, name: str) -> Column:
        vector = self.beside.get(name)
        return Numbers(self.matrix[:, int(name[1:]) - 1] if vector is None else vector)

    def __iter__(self) -> Iterator[str]:
        return iter((*predictor_names(self.matrix.shape[1]), *self.beside))

    def __len__(self) -> int:
        return int(self.matrix.shape[1]) + len(self.beside)


def _place(start: int, row: int) -> str:
    return f"row {start + row}"


def array_chunk(matrix: Array, beside: dict[str, Array], start: int, share: float) -> Chunk:
    columns = ArrayColumns(matrix, beside, start)
    return Chunk(columns, len(matrix), "the arrays", partial(_place, start), None, share)


def refuse_verbatim(request: Request) -> None:
    if request.verbatim:
        raise unknown_name("column to keep", request.verbatim[0], ["none"], "a bare array")


class ArraySource:
    """A matrix whose columns are x1, x2, ..., and named vectors beside it."""

    repeatable = bare = True
    paths: tuple[str, ...] = ()

    def __init__(self, matrix: Any, beside: Mapping[str, Data]) -> None:
        self._hold(matrix, {name: as_array(vector, name) for name, vector in beside.items()})

    def _hold(self, matrix: Any, beside: dict[str, Any]) -> None:
        self.matrix, self.rows = matrix[:, None] if matrix.ndim == 1 else matrix, matrix.shape[0]
        self.beside = beside
        for name, vector in beside.items():
            if len(vector) != self.rows:
                raise GramianError(f"X has {self.rows:,} rows, but {name} has {len(vector):,}.")

    def with_matrix(self, matrix: Any) -> Source:
        return type(self)(matrix, self.beside)

    @property
    def names(self) -> tuple[str, ...]:
        return (*predictor_names(self.matrix.shape[1]), *self.beside)

    @property
    def is_small(self) -> bool:
        rows, columns = self.matrix.shape
        return bool(columns < WIDE and rows * (columns + 1) <= ONE_PIECE)

    def whole(self) -> Chunk:
        return array_chunk(self.matrix, dict(self.beside), 0, 1.0)

    def partitions(self, request: Request) -> Iterator[Partition]:
        refuse_verbatim(request)
        rows, columns = self.matrix.shape
        for start, stop in pairwise(row_cuts(rows, columns + 1)):
            beside = {name: vector[start:stop] for name, vector in self.beside.items()}
            share = (stop - start) / max(rows, 1)
            yield partial(array_chunk, self.matrix[start:stop], beside, start, share)


def is_bare(source: Source) -> bool:
    """Whether the columns are an array's, and so have no names of their own."""
    return getattr(source, "bare", False)


class WithVectors:
    """A source with further columns, which are matched to its rows by position."""

    def __init__(self, source: Source, vectors: Mapping[str, Data]) -> None:
        self._source, self.repeatable, self.paths = source, source.repeatable, source.paths
        self._vectors, self.names = vectors, (*source.names, *vectors)

    def partitions(self, request: Request) -> Iterator[Partition]:
        own = tuple(name for name in request.columns if name not in self._vectors)
        inner = self._source.partitions(replace(request, columns=own, sparse=False))
        if isinstance(inner, Shards):
            return inner.beside(self._vectors, partial(_shard_beside, request.categories))
        return _beside(inner, self._vectors, request.categories)


def _shard_beside(
    categories: frozenset[str],
    read: Reader,
    inputs: tuple[object, ...],
    vectors: Mapping[str, Data],
) -> Iterator[Partition]:
    return _beside(read(*inputs), vectors, categories)


def _beside(
    partitions: Iterator[Partition], given: Mapping[str, Data], categories: frozenset[str]
) -> Iterator[Partition]:
    vectors, start = {}, 0
    for name, vector in given.items():
        table = as_table({name: vector})
        assert table is not None
        vectors[name] = table.array(0)
    # Only a chunk that has been read says how many rows it takes.
    for chunk in (partition() for partition in partitions):
        stop = start + chunk.rows
        if all(stop <= len(vector) for vector in vectors.values()):
            parts = {name: vector[start:stop] for name, vector in vectors.items()}
            yield partial(_joined, chunk, parts, categories)
        start = stop
    for name, vector in vectors.items():
        if len(vector) != start:
            raise GramianError(f"The table has {start:,} rows, but {name} has {len(vector):,}.")


def _joined(chunk: Chunk, vectors: dict[str, Data], categories: frozenset[str]) -> Chunk:
    added = {
        name: to_column(vector, Field(name, name in categories, chunk.place))
        for name, vector in vectors.items()
    }
    chunk.columns = {**chunk.columns, **added}
    return chunk
