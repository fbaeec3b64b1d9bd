"""A file's format, from its first bytes or its name."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

ZIP = b"PK\x03\x04"
UNTYPED = ("csv", "jsonl", "excel")
"""The formats whose columns have no stored type."""
_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst|zip)$")
_SUFFIXES = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ".data"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "ipc"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    **{f".{name}": name for name in ("dta", "sav", "sas7bdat", "xpt")},
    ".zsav": "sav",
}
_SIGNATURES = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "ipc",
    b"\xff\xff\xff\xff": "ipc",
    b"\xd0\xcf\x11\xe0": "excel",
    b"<stata_dta>": "dta",
    b"$FL2": "sav",
    b"$FL3": "sav",
    b"HEADER RECORD*": "xpt",
}


def uncompressed(file: Path) -> Path:
    """The name in lower case, less any suffix of a compression."""
    return Path(_COMPRESSED.sub("", file.name.lower()) or file.name)


def named_format(file: Path) -> str | None:
    return _SUFFIXES.get(uncompressed(file).suffix)


def is_hidden(name: str) -> bool:
    """Hidden files, lock files, and markers such as _SUCCESS."""
    return name.startswith((".", "_", "~$")) and "=" not in name


def is_read_me(file: Path) -> bool:
    return file.name.lower().startswith(("readme", "license", "licence")) or file.suffix == ".md"


def format_of(path: str, regular: bool = True) -> str:
    """Only a `regular` file can be looked into: a pipe would lose the bytes."""
    if regular:
        with Path(path).open("rb") as file:
            start = file.read(16)
        for signature, name in _SIGNATURES.items():
            if start.startswith(signature):
                return name
        if start.startswith(ZIP):
            with suppress(zipfile.BadZipFile, NotImplementedError), zipfile.ZipFile(path) as inside:
                is_workbook = {"[Content_Types].xml", "mimetype"} & set(inside.namelist())
                return "excel" if is_workbook else "csv"
    named = named_format(Path(path))
    # Many programs export text under the name .xls.
    return "csv" if named is None or path.lower().endswith(".xls") else named
