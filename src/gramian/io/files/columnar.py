"""Files of typed columns: Parquet and Arrow IPC."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from gramian.errors import GramianError
from gramian.io.chunk import Chunk, Partition, Request
from gramian.io.memory.streams import batch_rows, consecutive, gathered
from gramian.io.memory.tables import Table, from_arrow, index_columns, table_chunk
from gramian.io.names import locate

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

# A row group with more values than this is streamed in order instead of read whole.
_LARGEST_GROUP = 12_000_000


@contextmanager
def _reading(path: str, kind: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise GramianError(f"Cannot read {path} as {kind}: {error}") from None


class ParquetFile:
    """A Parquet file, whose row groups are read in parallel."""

    repeatable = True

    def __init__(self, path: str, piece: int = 0, pieces: int = 1) -> None:
        """Only one of several equal runs of the row groups is read, if `pieces` says so."""
        self.origin, self._piece, self._pieces = path, piece, pieces
        with _reading(path, "Parquet"), _open_parquet(path) as file:
            self._metadata, self._schema = file.metadata, file.schema_arrow
        self.names, self.unlisted = tuple(self._schema.names), index_columns(self._schema)
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        if (rows := sum(group.num_rows for group in groups)) != self._metadata.num_rows:
            raise GramianError(
                f"{path} is damaged: its footer says {self._metadata.num_rows:,} rows, and its row "
                f"groups {rows:,}."
            )

    def partitions(self, request: Request) -> Iterator[Partition]:
        positions = locate(self.names, (*request.columns, *request.verbatim), self.origin)
        stored = {name: self.names[position] for name, position in positions.items()}
        metadata, least = self._metadata, batch_rows(len(stored)) // 2
        groups: list[int] = []
        start, stop = (metadata.num_row_groups * (self._piece + i) // self._pieces for i in (0, 1))
        first_row, rows = sum(metadata.row_group(group).num_rows for group in range(start)), 0
        for group in range(start, stop):
            groups.append(group)
            rows += metadata.row_group(group).num_rows
            if not rows or (rows < least and group + 1 < stop):
                continue
            if rows * len(stored) > _LARGEST_GROUP:
                yield from self._streamed(groups, stored, request, first_row)
            else:
                yield partial(
                    _read_groups, self.origin, metadata, groups, stored, request, first_row
                )
            groups, first_row, rows = [], first_row + rows, 0

    def _streamed(
        self, groups: list[int], stored: Mapping[str, str], request: Request, first_row: int
    ) -> Iterator[Partition]:
        path, metadata = self.origin, self._metadata
        with _reading(path, "Parquet"), _open_parquet(path, metadata, 1 << 20) as file:
            rows, columns = batch_rows(len(stored)), list(stored.values())
            for batch in file.iter_batches(rows, groups, columns, use_threads=False):
                yield partial(_chunk, batch, path, metadata.num_rows, stored, request, first_row)
                first_row += batch.num_rows


def _open_parquet(
    path: str, metadata: pq.FileMetaData | None = None, buffer_size: int = 0
) -> pq.ParquetFile:
    import pyarrow as pa
    import pyarrow.parquet as pq

    # An open file, so that the path is never taken for a remote address. Arrow's threads stay
    # unused: the partitions already run in parallel.
    file = pa.OSFile(path) if buffer_size else pa.memory_map(path)
    return pq.ParquetFile(
        file,
        metadata=metadata,
        buffer_size=buffer_size,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # nanoseconds overflow in the year 2262
        page_checksum_verification=True,
    )


def _read_groups(
    path: str,
    metadata: pq.FileMetaData,
    groups: list[int],
    stored: Mapping[str, str],
    request: Request,
    first_row: int,
) -> Chunk:
    with _reading(path, "Parquet"), _open_parquet(path, metadata) as file:
        table = file.read_row_groups(groups, list(stored.values()), use_threads=False)
    return _chunk(table, path, metadata.num_rows, stored, request, first_row)


def _chunk(
    table: pa.Table,
    path: str,
    total: int,
    stored: Mapping[str, str],
    request: Request,
    first_row: int,
) -> Chunk:
    view = from_arrow(table)
    arrays = {name: view.array(view.names.index(column)) for name, column in stored.items()}
    return table_chunk(arrays, view.rows, request, path, first_row, view.rows / total)


class IpcFile:
    """An Arrow IPC file (Feather 2) or stream."""

    repeatable = True

    def __init__(self, path: str) -> None:
        self.origin = path
        with self._reader(None) as reader:
            self.names, self.unlisted = tuple(reader.schema.names), index_columns(reader.schema)

    @contextmanager
    def _reader(self, positions: list[int] | None) -> Iterator[pa.RecordBatchReader]:
        import pyarrow as pa

        options = pa.ipc.IpcReadOptions(included_fields=positions, use_threads=False)
        # Mapped, because a writer may put every row in one batch.
        with _reading(self.origin, "Arrow IPC"), pa.memory_map(self.origin) as file:
            indexed = file.read(6) == b"ARROW1"
            file.seek(0)
            yield (pa.ipc.open_file if indexed else pa.ipc.open_stream)(file, options=options)

    def partitions(self, request: Request) -> Iterator[Partition]:
        positions = locate(self.names, (*request.columns, *request.verbatim), self.origin)
        return consecutive(self._tables(sorted(positions.values())), request, self.origin)

    def _tables(self, positions: list[int]) -> Iterator[Table]:
        with self._reader(positions or None) as reader:
            indexed = hasattr(reader, "get_batch")
            batches = map(reader.get_batch, range(reader.num_record_batches)) if indexed else reader
            yield from gathered(batches, batch_rows(len(positions)) // 4)
