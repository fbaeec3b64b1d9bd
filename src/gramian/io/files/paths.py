"""Expand paths, globs and folders into files, each of them once."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from gramian.errors import GramianError
from gramian.io.formats import is_hidden, is_read_me, named_format, uncompressed

READ_ME = "a read-me"
_TABLE_LOGS = {
    "_delta_log": ("a Delta Lake", "polars.scan_delta"),
    "metadata/*.metadata.json": ("an Iceberg", "polars.scan_iceberg"),
    ".hoodie": ("a Hudi", "a Hudi reader, as pl.scan_delta reads Delta Lake,"),
}


class FileEntry(NamedTuple):
    path: str
    size: int
    """Bytes in the file, or -1 for a pipe."""
    optional: bool = False
    """Whether it merely lies in a folder, under a name that need not be a table's."""
    unread: str | None = None
    """Why it is not to be read."""

    @classmethod
    def at(cls, path: str) -> FileEntry:
        regular = path != "-" and Path(path).is_file()
        return cls(path, Path(path).stat().st_size if regular else -1)

    @property
    def keys(self) -> dict[str, str | None]:
        """The columns that its `key=value` folders give it."""
        pairs = (part.partition("=") for part in Path(self.path).parent.parts)
        return {
            unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, equals, value in pairs
            if key and equals
        }


def expand(patterns: Iterable[str]) -> list[FileEntry]:
    """The files that the patterns stand for. One that is met again, under any name, is left out."""
    entries: dict[object, FileEntry] = {}
    for entry in (entry for pattern in patterns for entry in _matches(pattern)):
        identity: object = entry.path
        if entry.size >= 0 and (status := Path(entry.path).stat()).st_ino:
            identity = status.st_dev, status.st_ino
        if identity not in entries or entries[identity].unread:
            entries[identity] = entry
    return list(entries.values())


def _matches(pattern: str) -> list[FileEntry]:
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", pattern):
        raise GramianError(f"{pattern} is a URL, and Gramian reads only local files. Download it.")
    path = pattern if os.path.lexists(pattern) else os.path.expanduser(pattern)  # noqa: PTH111
    if pattern == "-" or os.path.exists(path):  # noqa: PTH110 (unlike Path's, it takes any string)
        return (
            _folder(Path(path)) if pattern != "-" and Path(path).is_dir() else [FileEntry.at(path)]
        )
    found = [] if "\0" in path else sorted(glob.glob(path, recursive=True))  # noqa: PTH207
    if not found:
        wild = re.search(r"[*?]", pattern)
        raise GramianError(
            f"No file matches {pattern}." if wild else f"There is no file {pattern}."
        )
    if not (files := [match for match in found if not Path(match).is_dir()]):
        return [entry for match in found for entry in _folder(Path(match))]
    _refuse_logged_tables(map(Path, files))
    folders = {parent for file in files for parent in Path(file).parents}
    others = [match for match in found if Path(match).is_dir() and Path(match) not in folders]
    others = [match for match in others if not is_hidden(Path(match).name)]
    return [
        *map(FileEntry.at, files),
        *(FileEntry(f, 0, unread="a folder among files") for f in others),
    ]


def _refuse_logged_tables(files: Iterable[Path]) -> None:
    """Such a table keeps the files of deleted rows, and only its log says which those are."""
    folders = {file.absolute().parent for file in files if named_format(file) == "parquet"}
    for folder in sorted({above for each in folders for above in (each, *each.parents)}):
        for marker, (kind, reader) in _TABLE_LOGS.items():
            if any(folder.glob(marker)):
                raise GramianError(
                    f"{folder} is {kind} table, whose files may hold deleted rows. Open it with "
                    f"{reader} and pass the result."
                )


def _refuse_unlisted(folder: Path, error: OSError) -> None:
    raise GramianError(f"Cannot list all of {folder}: {error}.")


def _files_under(folder: Path) -> Iterator[Path]:
    seen = set()
    refuse = partial(_refuse_unlisted, folder)
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # links may go round in a circle
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        yield from (Path(parent, name) for name in names if not is_hidden(name))


def _stem(file: Path) -> Path:
    return file.parent / uncompressed(file).stem


def _folder(folder: Path) -> list[FileEntry]:
    files = sorted(_files_under(folder))
    _refuse_logged_tables(files)
    tables = [f for f in files if named_format(f) and uncompressed(f).suffix != ".txt"]
    formats = sorted({str(named_format(file)) for file in tables})
    if len(formats) > 1:
        raise GramianError(
            f"The folder {folder} mixes {' and '.join(formats)} files, which may hold the same "
            f"rows. Choose with a glob such as '{folder / '**' / ('*' + tables[0].suffix)}'."
        )
    sure, stems = set(tables), set(map(_stem, tables))
    entries = []
    for file in files:
        entry, plain = FileEntry.at(str(file)), uncompressed(file)
        if entry.size < 0:
            entry = entry._replace(unread="not a regular file")
        elif plain.name != file.name.lower() and file.with_suffix("") in sure:
            entry = entry._replace(unread="a packed copy of another file")
        elif file in sure:
            pass
        elif is_read_me(file):
            entry = entry._replace(unread=READ_ME)
        elif _stem(file) in stems:
            entry = entry._replace(unread="named like another file, whose rows it may repeat")
        elif re.fullmatch(r"|\.txt|\.json|\.\d+", plain.suffix):
            entry = entry._replace(optional=True)
        else:
            entry = entry._replace(unread="not of a known format")
        entries.append(entry)
    if all(entry.unread for entry in entries):
        raise GramianError(f"The folder {folder} holds no data files.")
    return entries
