"""One or more files as a single source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from gramian.errors import GramianError
from gramian.sources.blocks import origin_of, read_blocks
from gramian.sources.cells import Style, convert, settle
from gramian.sources.chunk import Blank, Chunk, Column, Partition, Request
from gramian.sources.columnar import IpcFile, ParquetFile
from gramian.sources.columns import Field
from gramian.sources.excel import open_workbook
from gramian.sources.fork import polars
from gramian.sources.names import folded, locate, respelled
from gramian.sources.options import ReadOptions
from gramian.sources.paths import Entry, expand, format_of
from gramian.sources.shards import Runner, Shard, Shards
from gramian.sources.text import TextFile

SHARD_BYTES = 128 * 2**20
"""A Parquet file is split among workers, by row group, into parts of about this size."""


class File(Protocol):
    """One open file."""

    @property
    def origin(self) -> str: ...

    @property
    def names(self) -> tuple[str, ...]: ...

    def partitions(self, request: Request) -> Iterator[Partition]: ...


def _open(entry: Entry, wanted: Sequence[str], options: ReadOptions) -> File:
    keys = set(map(folded, entry.keys))
    wanted = [name for name in wanted if folded(name) not in keys]
    path, origin = entry.path, origin_of(entry.path)
    try:
        kind, regular = options.format or format_of(entry), entry.size >= 0
    except OSError as error:
        raise GramianError(f"Cannot read {origin}: {error.strerror}.") from error
    if kind in ("csv", "jsonl"):
        blocks = partial(read_blocks, path, options.encoding)
        return TextFile(
            blocks, origin, wanted, options, repeatable=regular, json_lines=kind == "jsonl"
        )
    if not regular:
        raise GramianError(f"Only text can be read from a pipe. Save {origin} as a file first.")
    if kind == "excel":
        return open_workbook(path, wanted, options)
    return ParquetFile(path) if kind == "parquet" else IpcFile(path)


class FileSource:
    """Files read one after another, each with its own format and order of columns."""

    def __init__(
        self, patterns: Sequence[str], wanted: Sequence[str], options: ReadOptions
    ) -> None:
        self._entries = [entry for pattern in patterns for entry in expand(pattern)]
        self._wanted, self._options = wanted, options
        self._sizes = [entry.size for entry in self._entries]
        self.paths = tuple(entry.path for entry in self._entries if entry.path != "-")
        self.repeatable = min(self._sizes) >= 0
        # Pipes stay here once opened, so that a second pass is refused rather than empty.
        self._opened = {0: (first := _open(self._entries[0], wanted, options))}
        keys = [key for key in self._entries[0].keys if key not in first.names]
        self.names = respelled([*first.names, *keys], wanted, first.origin)

    def partitions(self, request: Request) -> Iterator[Partition]:
        wanted = (*self._wanted, *request.columns, *request.verbatim)
        keys = _FolderKeys(self._entries, self._options)
        for number, entry in enumerate(self._entries):
            file = self._opened.get(number) or _open(entry, wanted, self._options)
            if self._sizes[number] < 0:
                self._opened[number] = file
            share = self._sizes[number] / max(sum(self._sizes), 1) if self.repeatable else None
            yield from _partitions(file, entry, request, keys, share)


class SharedFiles(FileSource):
    """Files that a cluster's workers read themselves, at the paths that they have here."""

    def __init__(
        self, patterns: Sequence[str], wanted: Sequence[str], options: ReadOptions, runner: Runner
    ) -> None:
        for entry in (entry for pattern in patterns for entry in expand(pattern) if entry.size < 0):
            raise GramianError(
                f"A cluster's workers cannot read {origin_of(entry.path)}, which is a pipe. "
                "Save it as a file that they can reach."
            )
        super().__init__(patterns, wanted, options)
        self._runner = runner

    def partitions(self, request: Request) -> Iterator[Partition]:
        wanted, options = (*self._wanted, *request.columns, *request.verbatim), self._options
        read = partial(_read_shard, wanted, options, _FolderKeys(self._entries, options), request)
        parts = []
        for entry, size in zip(self._entries, self._sizes, strict=True):
            entry = entry._replace(path=str(Path(entry.path).absolute()))
            split = size > SHARD_BYTES and (options.format or format_of(entry)) == "parquet"
            pieces = -(-size // SHARD_BYTES) if split else 1
            parts += [Shard(entry.path, partial(read, entry, n, pieces)) for n in range(pieces)]
        return Shards(parts, {}, self._runner)


def _read_shard(
    wanted: Sequence[str],
    options: ReadOptions,
    keys: _FolderKeys,
    request: Request,
    entry: Entry,
    piece: int,
    pieces: int,
) -> Iterator[Partition]:
    if not Path(entry.path).is_file():
        raise GramianError(f"A worker cannot see {entry.path}. All must have it at that path.")
    file = ParquetFile(entry.path, piece, pieces) if pieces > 1 else _open(entry, wanted, options)
    return _partitions(file, entry, request, keys, None)


class _FolderKeys:
    """The values of each folder key in all files, typed together as if they were cells."""

    def __init__(self, entries: Sequence[Entry], options: ReadOptions) -> None:
        self._options = options
        self._folders: dict[str, dict[str, str]] = {}
        self._columns: dict[tuple[str, bool], Column] = {}
        for entry in entries:
            for key, value in entry.keys.items():
                self._folders.setdefault(key, {})[value] = str(Path(entry.path).parent)

    def one_row(self, key: str, value: str, category: bool) -> Column:
        folders = self._folders[key]
        if (key, category) not in self._columns:
            pl, style = polars(), Style(self._options)
            cells = pl.Series(list(folders), dtype=pl.String)
            field = Field(key, category, list(folders.values()).__getitem__)
            self._columns[key, category] = convert(cells, settle(cells, field, style), field, style)
        return _rows(self._columns[key, category], list(folders).index(value), 1)


def _partitions(
    file: File, entry: Entry, request: Request, keys: _FolderKeys, share: float | None
) -> Iterator[Partition]:
    names = [*file.names, *(key for key in entry.keys if key not in file.names)]
    constants = {}
    for name, at in locate(names, (*request.columns, *request.verbatim), file.origin).items():
        if at >= len(file.names):
            value = entry.keys[names[at]]
            constants[name] = value, keys.one_row(names[at], value, name in request.categories)
    stored = replace(
        request,
        columns=tuple(name for name in request.columns if name not in constants),
        verbatim=tuple(name for name in request.verbatim if name not in constants),
    )
    for partition in file.partitions(stored):
        yield partial(_completed, partition, request, constants, share)


def _rows(column: Column, row: int, count: int) -> Column:
    """One row of a column, `count` times."""
    if isinstance(column, Blank):
        return Blank(count)
    parts: list[Any] = [np.full(count, p[row]) if isinstance(p, np.ndarray) else p for p in column]
    return type(column)(*parts)


def _completed(
    partition: Partition,
    request: Request,
    constants: Mapping[str, tuple[str, Column]],
    share: float | None,
) -> Chunk:
    """A file's chunk, with the columns that its folders give and its share of all the files."""
    chunk = partition()
    chunk.share = None if share is None or chunk.share is None else share * chunk.share
    if not constants:
        return chunk
    chunk.columns = {
        name: _rows(constants[name][1], 0, chunk.rows) if name in constants else chunk.columns[name]
        for name in request.columns
    }
    if request.verbatim:
        pl, stored = polars(), chunk.verbatim
        chunk.verbatim = pl.DataFrame(
            {
                name: stored[name]
                if stored is not None and name not in constants
                else pl.repeat(constants[name][0], chunk.rows, eager=True)
                for name in request.verbatim
            }
        )
    return chunk
