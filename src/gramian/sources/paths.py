"""Expand paths, globs and folders into files, and tell each file's format."""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from gramian.errors import GramianError

_SUFFIXES = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ".data"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "ipc"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
}
_SIGNATURES = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "ipc",
    b"\xff\xff\xff\xff": "ipc",
    b"PK\x03\x04": "excel",
    b"\xd0\xcf\x11\xe0": "excel",
}


class Entry(NamedTuple):
    """A file, and the columns that its `key=value` folders give it."""

    path: str
    keys: dict[str, str]

    @property
    def size(self) -> int:
        """Bytes in the file, or -1 for a pipe."""
        regular = self.path != "-" and Path(self.path).is_file()
        return Path(self.path).stat().st_size if regular else -1


def expand(pattern: str) -> list[Entry]:
    """The files that one path stands for, in sorted order."""
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", pattern):
        raise GramianError(f"{pattern} is a URL, and Gramian reads only local files. Download it.")
    if pattern == "-":
        return [Entry(pattern, {})]
    path = pattern if os.path.lexists(pattern) else os.path.expanduser(pattern)  # noqa: PTH111
    if os.path.exists(path):  # noqa: PTH110 (unlike Path's, it takes any string)
        return _folder(Path(path), Path(path)) if Path(path).is_dir() else [Entry(path, {})]
    matches = [] if "\0" in path else sorted(glob.glob(path, recursive=True))  # noqa: PTH207
    if not matches:
        wild = re.search(r"[*?]", pattern)
        raise GramianError(
            f"No file matches {pattern}." if wild else f"There is no file {pattern}."
        )
    files = [Entry(match, _keys(Path(match))) for match in matches if not Path(match).is_dir()]
    return files or [entry for match in matches for entry in _folder(Path(match), Path())]


def _folder(folder: Path, root: Path) -> list[Entry]:
    """The data files under a folder, without hidden ones, lock files and markers like _SUCCESS."""
    files = [
        file
        for file in sorted(folder.rglob("*"))
        if named_format(file)
        and file.is_file()
        and not any(
            part.startswith((".", "_", "~$")) and "=" not in part
            for part in file.relative_to(folder).parts
        )
    ]
    # Beside tables, a .txt file is a read-me.
    files = [file for file in files if file.suffix.lower() != ".txt"] or files
    if not files:
        raise GramianError(f"The folder {folder} holds no data files.")
    formats = sorted({str(named_format(file)) for file in files})
    if len(formats) > 1:
        raise GramianError(
            f"The folder {folder} mixes {' and '.join(formats)} files, which may hold the same "
            f"rows. Choose with a glob such as '{folder / '**' / ('*' + files[0].suffix)}'."
        )
    return [Entry(str(f), _keys(f.relative_to(root) if root.parts else f)) for f in files]


def _keys(file: Path) -> dict[str, str]:
    pairs = (part.partition("=") for part in file.parent.parts)
    return {
        unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def named_format(file: Path) -> str | None:
    return _SUFFIXES.get(Path(file.name.lower().removesuffix(".gz")).suffix)


def format_of(entry: Entry) -> str:
    """The format that the first bytes show or, failing that, the name."""
    if entry.size > 0:
        with Path(entry.path).open("rb") as file:
            start = file.read(8)
        for signature, name in _SIGNATURES.items():
            if start.startswith(signature):
                return name
    named = named_format(Path(entry.path))
    # Many programs export text under the name .xls.
    return "csv" if named is None or entry.path.lower().endswith(".xls") else named
