"""One or more files as a single source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Protocol

from gramian.errors import GramianError, listed, warn
from gramian.io.chunk import Chunk, Column, Partition, Request
from gramian.io.columns import Field
from gramian.io.files.columnar import IpcFile, ParquetFile
from gramian.io.files.paths import READ_ME, FileEntry
from gramian.io.files.statistical import READERS, StatisticalFile
from gramian.io.formats import format_of
from gramian.io.lazy_polars import pl
from gramian.io.names import folded, locate, respelled
from gramian.io.shards import Runner, Shard, Shards
from gramian.io.skipped import NOTHING, Skipped
from gramian.io.subsets import repeated
from gramian.io.text.cells import NumberStyle, convert, settle
from gramian.io.text.compression import origin_of
from gramian.io.text.excel import open_workbook
from gramian.io.text.pieces import read_pieces
from gramian.io.text.text_file import TextFile
from gramian.options import ReadOptions

_SMALL_BYTES, _BATCH_BYTES = 2**21, 2**23
SHARD_BYTES = 128 * 2**20
"""A Parquet file is split among workers, by row group, into parts of about this size."""


class File(Protocol):
    """One open file."""

    @property
    def origin(self) -> str: ...

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def unlisted(self) -> frozenset[str]: ...

    def partitions(self, request: Request) -> Iterator[Partition]: ...


def _format(entry: FileEntry, options: ReadOptions) -> str:
    try:
        return options.format or format_of(entry.path, entry.size >= 0)
    except OSError as error:
        raise GramianError(f"Cannot read {entry.path}: {error.strerror}.") from error


def _open(entry: FileEntry, wanted: Sequence[str], style: NumberStyle) -> File:
    keys = set(map(folded, entry.keys))
    wanted = [name for name in wanted if folded(name) not in keys]
    path, origin, options = entry.path, origin_of(entry.path), style.options
    if (kind := _format(entry, options)) in ("csv", "jsonl"):
        pieces = partial(read_pieces, path, options.encoding)
        return TextFile(
            pieces, origin, wanted, style, repeatable=entry.size >= 0, json=kind == "jsonl"
        )
    if entry.size < 0:
        raise GramianError(f"Only text can be read from a pipe. Save {origin} as a file first.")
    if kind == "excel":
        return open_workbook(path, wanted, style)
    if kind in READERS:
        return StatisticalFile(path, kind, options.encoding)
    return ParquetFile(path) if kind == "parquet" else IpcFile(path)


def _tried(
    entries: list[FileEntry], wanted: Sequence[str], style: NumberStyle
) -> Iterator[FileEntry]:
    """A file that only may be a table is read if it has the columns that the others have."""
    tables = [entry for entry in entries if not (entry.optional or entry.unread)]
    if tables and not wanted and any(entry.optional for entry in entries):
        wanted = _open(tables[0], (), style).names
    for entry in entries:
        if entry.optional and tables:
            try:
                file = _open(entry, wanted, style)
                locate([*file.names, *entry.keys.keys() - file.names], wanted, file.origin)
            except GramianError:
                entry = entry._replace(unread="not a table with these columns")
        yield entry


class FileSource:
    """Files read one after another, each with its own format and order of columns."""

    def __init__(
        self, entries: list[FileEntry], wanted: Sequence[str], options: ReadOptions
    ) -> None:
        self._wanted, self._style = wanted, NumberStyle(options, {}, alone=len(entries) == 1)
        entries = list(_tried(entries, wanted, self._style))
        self._entries = [entry for entry in entries if not entry.unread]
        self._unread = Skipped(files=tuple((e.path, e.unread) for e in entries if e.unread))
        if news := [f"{path} ({cause})" for path, cause in self._unread.files if cause != READ_ME]:
            warn(f"Not read: {listed(news)}.")
        self.paths = tuple(entry.path for entry in self._entries if entry.path != "-")
        self.repeatable = all(entry.size >= 0 for entry in self._entries)
        # Pipes stay here once opened, so that a second pass is refused rather than empty.
        self._opened = {0: (first := _open(self._entries[0], wanted, self._style))}
        self._keys = _FolderKeys(self._entries, self._style)
        keys = [key for key in self._entries[0].keys if key not in first.names]
        unlisted = first.unlisted.union(filter(self._keys.is_constant, keys))
        self.names = respelled([*first.names, *keys], wanted, first.origin, unlisted)

    def partitions(self, request: Request) -> Iterator[Partition]:
        wanted = (*self._wanted, *request.columns, *request.verbatim)
        entries, total = self._entries, max(sum(entry.size for entry in self._entries), 1)

        def share_of(numbers: Sequence[int]) -> float | None:
            return sum(entries[n].size for n in numbers) / total if self.repeatable else None

        def alone(number: int) -> Iterator[Partition]:
            entry, unread = entries[number], NOTHING if number else self._unread
            file = self._opened.get(number) or _open(entry, wanted, self._style)
            if entry.size < 0:
                self._opened[number] = file
            return _partitions(file, entry, request, self._keys, share_of([number]), unread)

        yield from alone(0)
        if len(entries) == 1:
            return
        pattern = first.pattern if isinstance(first := self._opened[0], TextFile) else None
        # The first file's pattern lacks any column that its folders give.
        if pattern is not None and not (pattern.request == request and pattern.is_plain):
            pattern = None
        for batch in _batches(entries):
            paths = [entries[number].path for number in batch]
            apart = [(range(len(batch)), None)]
            for run, rows in pattern.read(paths) if pattern and len(batch) > 1 else apart:
                numbers = batch[run.start : run.stop]
                if rows is None:
                    yield from chain.from_iterable(map(alone, numbers))
                else:
                    yield partial(_completed, rows, request, {}, share_of(numbers), NOTHING)


def _batches(entries: Sequence[FileEntry]) -> Iterator[range]:
    """The files after the first, by number: small ones some megabytes at a time, others alone."""
    start, size = 1, 0
    for number in range(1, len(entries)):
        is_small = 0 <= entries[number].size <= _SMALL_BYTES
        own = entries[number].size if is_small else _BATCH_BYTES + 1
        if size + own > _BATCH_BYTES and number > start:
            yield range(start, number)
            start, size = number, 0
        size += own
    yield range(start, len(entries))


class SharedFiles(FileSource):
    """Files that a cluster's workers read themselves, at the paths that they have here."""

    def __init__(
        self, entries: list[FileEntry], wanted: Sequence[str], options: ReadOptions, runner: Runner
    ) -> None:
        if pipes := [entry.path for entry in entries if entry.size < 0 and not entry.unread]:
            raise GramianError(
                f"A cluster's workers cannot read {origin_of(pipes[0])}, which is a pipe. "
                "Save it as a file that they can reach."
            )
        absolute = [entry._replace(path=str(Path(entry.path).absolute())) for entry in entries]
        super().__init__(absolute, wanted, options)
        self._runner = runner

    def partitions(self, request: Request) -> Iterator[Partition]:
        wanted = (*self._wanted, *request.columns, *request.verbatim)
        read, parts = partial(_read_shard, wanted, self._style, self._keys, request), list[Shard]()
        for entry in self._entries:
            split = entry.size > SHARD_BYTES and _format(entry, self._style.options) == "parquet"
            pieces = -(-entry.size // SHARD_BYTES) if split else 1
            for piece in range(pieces):
                unread = NOTHING if parts else self._unread
                parts.append(Shard(entry.path, partial(read, entry, piece, pieces, unread)))
        return Shards(parts, {}, self._runner)


def _read_shard(
    wanted: Sequence[str],
    style: NumberStyle,
    keys: _FolderKeys,
    request: Request,
    entry: FileEntry,
    piece: int,
    pieces: int,
    unread: Skipped,
) -> Iterator[Partition]:
    if not Path(entry.path).is_file():
        raise GramianError(f"A worker cannot see {entry.path}. All must have it at that path.")
    file = ParquetFile(entry.path, piece, pieces) if pieces > 1 else _open(entry, wanted, style)
    return _partitions(file, entry, request, keys, None, unread)


class _FolderKeys:
    """The values of each folder key in all files, typed together as if they were cells."""

    def __init__(self, entries: Sequence[FileEntry], style: NumberStyle) -> None:
        self._style = style._replace(has_null=True, alone=True)
        self._folders: dict[str, dict[str | None, str]] = {}
        self._columns: dict[tuple[str, bool], Column] = {}
        for entry in entries:
            for key, value in entry.keys.items():
                self._folders.setdefault(key, {})[value] = str(Path(entry.path).parent)

    def is_constant(self, key: str) -> bool:
        return len(self._folders[key]) == 1

    def one_row(self, key: str, value: str | None, category: bool) -> Column:
        folders = self._folders[key]
        if (key, category) not in self._columns:
            cells = pl.Series(list(folders), dtype=pl.String)
            field = Field(key, category, list(folders.values()).__getitem__)
            spelling = settle(cells, field, self._style).decided()
            if spelling.unclear and spelling.kind == "blank":  # no number follows
                spelling = spelling._replace(kind="label")
            self._columns[key, category] = convert(cells, spelling, field, self._style)
        return repeated(self._columns[key, category], list(folders).index(value), 1)


def _partitions(
    file: File,
    entry: FileEntry,
    request: Request,
    keys: _FolderKeys,
    share: float | None,
    unread: Skipped,
) -> Iterator[Partition]:
    own, constants = entry.keys, {}
    names = [*file.names, *(key for key in own if key not in file.names)]
    for name, at in locate(names, (*request.columns, *request.verbatim), file.origin).items():
        if at >= len(file.names):
            value = own[names[at]]
            constants[name] = value, keys.one_row(names[at], value, name in request.categories)
    stored = replace(
        request,
        columns=tuple(name for name in request.columns if name not in constants),
        verbatim=tuple(name for name in request.verbatim if name not in constants),
    )
    for partition in file.partitions(stored):
        yield partial(_completed, partition, request, constants, share, unread)
        unread = NOTHING


def _completed(
    partition: Partition,
    request: Request,
    constants: Mapping[str, tuple[str | None, Column]],
    share: float | None,
    unread: Skipped,
) -> Chunk:
    """A file's chunk, with the columns that its folders give and its share of all the files."""
    chunk = partition()
    chunk.skipped = chunk.skipped.plus(unread)
    chunk.share = None if share is None or chunk.share is None else share * chunk.share
    if not constants:
        return chunk
    chunk.columns = {
        name: repeated(constants[name][1], 0, chunk.rows)
        if name in constants
        else chunk.columns[name]
        for name in request.columns
    }
    if request.verbatim:
        stored = chunk.verbatim
        chunk.verbatim = pl.DataFrame(
            {
                name: stored[name]
                if stored is not None and name not in constants
                else pl.repeat(constants[name][0], chunk.rows, dtype=pl.String, eager=True)
                for name in request.verbatim
            }
        )
    return chunk
