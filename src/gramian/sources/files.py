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
from gramian.sources.text import TextFile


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
        used = (*request.columns, *request.verbatim)
        key_columns: dict[tuple[str, str], tuple[list[str], Column]] = {}
        for number, entry in enumerate(self._entries):
            file = self._opened.get(number) or _open(entry, (*self._wanted, *used), self._options)
            if self._sizes[number] < 0:
                self._opened[number] = file
            names = [*file.names, *(key for key in entry.keys if key not in file.names)]
            positions = locate(names, used, file.origin)
            keys = {name: names[at] for name, at in positions.items() if at >= len(file.names)}
            constants = {}
            for name, key in keys.items():
                if (name, key) not in key_columns:
                    key_columns[name, key] = self._key_column(key, name in request.categories)
                values, column = key_columns[name, key]
                constants[name] = entry.keys[key], _rows(column, values.index(entry.keys[key]), 1)
            stored = replace(
                request,
                columns=tuple(name for name in request.columns if name not in keys),
                verbatim=tuple(name for name in request.verbatim if name not in keys),
            )
            share = self._sizes[number] / max(sum(self._sizes), 1) if self.repeatable else None
            for partition in file.partitions(stored):
                yield partial(_completed, partition, request, constants, share)

    def _key_column(self, key: str, category: bool) -> tuple[list[str], Column]:
        """The values of a folder key in all files, typed together as if they were cells."""
        pl = polars()
        example = {entry.keys[key]: entry.path for entry in self._entries if key in entry.keys}
        folders = [str(Path(path).parent) for path in example.values()]
        cells = pl.Series(list(example), dtype=pl.String)
        field, style = Field(key, category, folders.__getitem__), Style(self._options)
        return list(example), convert(cells, settle(cells, field, style), field, style)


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
