"""Sources that are not files: a table, several tables, or a query that streams its rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from gramian.errors import GramianError
from gramian.io.chunk import Partition, Request, Source
from gramian.io.foreign import is_a
from gramian.io.lazy_polars import pl
from gramian.io.memory.tables import (
    Table,
    as_table,
    from_arrow,
    index_columns,
    snapshot,
    table_partitions,
)
from gramian.io.names import locate, respelled

_BATCH_VALUES = 1_000_000


def open_memory(
    data: Any, wanted: Sequence[str], origin: str = "the table", reused: bool = False
) -> Source:
    """The source for anything but paths. Buffers that may be `reused` are copied."""
    if (table := as_table(data)) is not None:
        return TableSource(table, wanted, origin)
    if is_a(data, "polars", "LazyFrame"):
        return LazySource(data, wanted, origin, reused)
    single_column = is_a(data, "pandas", "Series") or is_a(data, "polars", "Series")
    if hasattr(data, "__arrow_c_stream__") and not single_column:
        return StreamSource(data, wanted, origin)
    if isinstance(data, Iterable) and not hasattr(data, "shape") and origin == "the table":
        return SeveralTables(data, wanted)
    raise GramianError(
        f"Cannot read rows from {origin}, of type {type(data).__name__}. Give a path, a pandas, "
        "Polars or Arrow table, a dict of columns, or an iterator of tables."
    )


def read_twice(origin: str) -> GramianError:
    """The error for a second pass over rows that are gone."""
    return GramianError(
        f"The rows of {origin} are needed again, but can be read only once. "
        "Give a file, a table or a list of tables instead."
    )


def batch_rows(columns: int) -> int:
    """How many rows of a stream make one chunk."""
    return max(_BATCH_VALUES // max(columns, 4), 8 * columns)


def gathered(batches: Iterable[Any], rows: int) -> Iterator[Table]:
    """Arrow record batches, joined into tables of at least `rows` rows."""
    import pyarrow as pa

    waiting, count = [], 0
    for batch in chain(batches, [None]):
        if batch is not None and batch.num_rows:
            waiting.append(batch)
            count += batch.num_rows
        if count and (batch is None or count >= rows):
            yield from_arrow(pa.Table.from_batches(waiting))
            waiting, count = [], 0


def _copied_batch(batch: Any) -> Any:
    import pyarrow as pa

    return batch.copy_to(pa.default_cpu_memory_manager())


def consecutive(tables: Iterable[Table], request: Request, origin: str) -> Iterator[Partition]:
    """The partitions of tables that continue each other."""
    first_row = 0
    for table in tables:
        yield from table_partitions(table, request, origin, first_row)
        first_row += table.rows


class TableSource:
    """One table in memory."""

    repeatable = True
    paths: tuple[str, ...] = ()

    def __init__(self, table: Table, wanted: Sequence[str], origin: str) -> None:
        self._table, self._origin = table, origin
        self.names = respelled(table.names, wanted, origin, table.unlisted)

    def partitions(self, request: Request) -> Iterator[Partition]:
        return table_partitions(self._table, request, self._origin, share=1.0)


class LazySource:
    """A Polars query, run afresh for each pass and never held whole."""

    repeatable = True
    paths: tuple[str, ...] = ()

    def __init__(self, query: Any, wanted: Sequence[str], origin: str, reused: bool) -> None:
        self._query, self._origin, self._reused = query, origin, reused
        try:
            self._stored = query.collect_schema().names()
        except (pl.exceptions.PolarsError, OSError) as error:
            raise GramianError(f"The Polars query failed: {error}") from error
        self.names = respelled(self._stored, wanted, origin)

    def partitions(self, request: Request) -> Iterator[Partition]:
        used = locate(self._stored, (*request.columns, *request.verbatim), self._origin)
        return consecutive(self._tables(list(used.values()) or [0]), request, self._origin)

    def _tables(self, positions: list[int]) -> Iterator[Table]:
        query = self._query.select(pl.nth(positions))
        try:
            for frame in query.collect_batches(chunk_size=batch_rows(len(positions)), lazy=True):
                # Where the engine's pieces end depends on its threads.
                table = Table(frame.columns, frame.height, frame.rechunk().to_series)
                yield snapshot(table) if self._reused else table
        except (pl.exceptions.PolarsError, OSError) as error:
            raise GramianError(f"The Polars query failed: {error}") from error


class StreamSource:
    """Anything that exports the Arrow C stream, such as a DuckDB relation."""

    paths: tuple[str, ...] = ()

    def __init__(self, data: Any, wanted: Sequence[str], origin: str) -> None:
        self._data, self._origin, self._had_rows = data, origin, False
        self.repeatable = not (isinstance(data, Iterator) or hasattr(data, "read_next_batch"))
        self._unread = self._open()
        schema = self._unread.schema
        self.names = respelled(schema.names, wanted, origin, index_columns(schema))

    def _open(self) -> Any:
        import pyarrow as pa

        try:
            return pa.RecordBatchReader.from_stream(self._data)
        except Exception as error:  # Each producer raises its own classes.
            raise GramianError(f"Cannot read {self._origin} as an Arrow stream: {error}") from error

    def partitions(self, request: Request) -> Iterator[Partition]:
        if self._unread is None and not self.repeatable:
            raise read_twice(self._origin)
        reader, self._unread = self._unread or self._open(), None
        used = locate(reader.schema.names, (*request.columns, *request.verbatim), self._origin)
        batches = (batch.select(sorted(used.values()) or [0]) for batch in reader)
        if not is_a(self._data, "duckdb", "DuckDBPyRelation"):  # others may refill their buffers
            batches = (_copied_batch(batch) for batch in batches if batch.num_rows)
        return consecutive(self._tables(batches), request, self._origin)

    def _tables(self, batches: Iterable[Any]) -> Iterator[Table]:
        import pyarrow as pa

        spent = self._had_rows
        try:
            for table in gathered(batches, batch_rows(len(self.names)) // 4):
                self._had_rows, spent = True, False
                yield table
        except (pa.ArrowException, OSError) as error:
            raise GramianError(f"Reading {self._origin} failed: {error}") from error
        if spent:
            raise read_twice(self._origin)


class SeveralTables:
    """A list or an iterator of tables, with their columns in any order."""

    paths: tuple[str, ...] = ()

    def __init__(self, tables: Iterable[Any], wanted: Sequence[str]) -> None:
        self._tables, self._wanted = tables, wanted
        self._once = not isinstance(tables, Sequence)
        sources = self._sources()
        first = next(sources, None)
        if first is None:
            raise GramianError("There are no rows: the tables are empty, or were already read.")
        self.names = first.names
        self.repeatable = not self._once and first.repeatable
        self._unread: Iterator[Source] | None = chain([first], sources)

    def _sources(self) -> Iterator[Source]:
        for number, data in enumerate(self._tables):
            table = as_table(data)
            # An empty table may have no columns either.
            if table is None:
                yield open_memory(data, self._wanted, f"table {number}", self._once)
            elif table.rows:
                table = snapshot(table) if self._once else table
                yield TableSource(table, self._wanted, f"table {number}")

    def partitions(self, request: Request) -> Iterator[Partition]:
        if self._unread is None and not self.repeatable:
            raise read_twice("the iterator")
        sources, self._unread = self._unread or self._sources(), None
        return self._partitions(sources, request)

    def _partitions(self, sources: Iterator[Source], request: Request) -> Iterator[Partition]:
        for source in sources:
            if isinstance(source, TableSource):
                yield from table_partitions(source._table, request, source._origin)
            else:
                yield from source.partitions(request)
