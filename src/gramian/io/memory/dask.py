"""Dask arrays and frames as sources. Each of their partitions is read where Dask computes it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from gramian.errors import GramianError
from gramian.io.chunk import Partition, Request
from gramian.io.foreign import is_dask
from gramian.io.memory.arrays import as_vector, predictor_names, refuse_verbatim
from gramian.io.memory.sparse import as_matrix, matrix_source
from gramian.io.memory.tables import as_table, table_partitions
from gramian.io.names import locate, respelled
from gramian.io.shards import Graph, Reader, Runner, Shard, Shards, blocks_of, known_lengths
from gramian.options import Data

if TYPE_CHECKING:
    import pandas as pd


def _shards(collection: Any, runner: Runner, read: Reader) -> Shards:
    graph: Graph = {}
    blocks = zip(blocks_of(collection, graph), known_lengths(collection), strict=True)
    parts = [
        Shard(name := f"partition {number}", partial(read, name), (key,), rows)
        for number, (key, rows) in enumerate(blocks)
    ]
    return Shards(parts, graph, runner)


def _read_frame(request: Request, origin: str, frame: pd.DataFrame) -> Iterator[Partition]:
    if (table := as_table(frame)) is None:
        raise GramianError(f"{origin} is a {type(frame).__name__}, not a pandas frame.")
    return table_partitions(table, request, origin) if table.rows else iter(())


class DaskFrame:
    """Types and categories are taken from each partition, never from the frame's `meta`."""

    repeatable = True
    paths: tuple[str, ...] = ()

    def __init__(self, frame: Any, wanted: Sequence[str], runner: Runner) -> None:
        self._frame, self._runner, self._stored = frame, runner, list(map(str, frame.columns))
        self.names = respelled(self._stored, wanted, "the table")

    def partitions(self, request: Request) -> Iterator[Partition]:
        used = locate(self._stored, (*request.columns, *request.verbatim), "the table")
        frame = self._frame[[self._frame.columns[i] for i in sorted(used.values()) or [0]]]
        return _shards(frame, self._runner, partial(_read_frame, request))


def _read_columns(
    request: Request, origin: str, first: Any, columns: Mapping[str, Data] | None = None
) -> Iterator[Partition]:
    if columns is None:  # the rows are being counted, to cut the other columns by
        return _read_frame(Request((), frozenset()), origin, {"first": first})
    return _read_frame(request, origin, columns)


class DaskColumns:
    """A dict of columns, of which some are Dask's. The first of those sets the partitions."""

    repeatable = True
    paths: tuple[str, ...] = ()

    def __init__(self, columns: Mapping[Any, Any], wanted: Sequence[str], runner: Runner) -> None:
        self.names, self._runner = respelled(list(map(str, columns)), wanted, "the table"), runner
        self._vectors = list(map(as_vector, columns.values(), self.names))

    def partitions(self, request: Request) -> Iterator[Partition]:
        used = locate(self.names, (*request.columns, *request.verbatim), "the table")
        vectors = {self.names[i]: self._vectors[i] for i in used.values()}
        first = next(filter(is_dask, (*vectors.values(), *self._vectors)))
        shards = _shards(first, self._runner, partial(_read_columns, request))
        return shards.beside(vectors or {"": first}, _read_beside)


def _read_block(
    request: Request, origin: str, block: Any, beside: Mapping[str, Data] | None = None
) -> Iterator[Partition]:
    return matrix_source(as_matrix(block), beside or {}).partitions(request)


def _read_beside(read: Reader, inputs: tuple[Any], vectors: Any) -> Iterator[Partition]:
    return read(*inputs, vectors)


class DaskArray:
    """As `ArraySource`."""

    repeatable = bare = True
    paths: tuple[str, ...] = ()

    def __init__(self, matrix: Any, beside: Mapping[str, Data], runner: Runner) -> None:
        matrix = matrix[:, None] if matrix.ndim == 1 else matrix
        self.matrix, self._beside, self._runner = matrix.rechunk({1: -1}), beside, runner
        self.names = (*predictor_names(matrix.shape[1]), *beside)

    def with_matrix(self, matrix: Any) -> DaskArray:
        return DaskArray(matrix, self._beside, self._runner)

    def partitions(self, request: Request) -> Iterator[Partition]:
        refuse_verbatim(request)
        shards = _shards(self.matrix, self._runner, partial(_read_block, request))
        return shards.beside(self._beside, _read_beside) if self._beside else shards
