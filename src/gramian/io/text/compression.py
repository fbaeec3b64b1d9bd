"""The bytes of a file or a pipe, out of any compression or zip archive."""

import os
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from gramian.errors import GramianError, listed
from gramian.io.formats import ZIP, is_hidden, is_read_me, named_format


def origin_of(path: str) -> str:
    """What messages call a path."""
    return "standard input" if path == "-" else path


def read_up_to(stream: Any, size: int) -> bytes:
    """`read` would wait at an idle pipe without hearing a signal that has come meanwhile."""
    parts = []
    while size and (part := stream.read1(size)):
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def _only_table(archive: zipfile.ZipFile, origin: str) -> str:
    members = [Path(each.filename) for each in archive.infolist() if not each.is_dir()]
    tables = [m for m in members if not (is_read_me(m) or any(map(is_hidden, m.parts)))]
    if len(tables) != 1 or named_format(tables[0]) not in ("csv", "jsonl", None):
        raise GramianError(
            f"{origin} must hold one table of text, but holds "
            f"{listed(map(str, tables)) or 'nothing'}. Unpack it."
        )
    return tables[0].as_posix()


@contextmanager
def unpacked(path: str) -> Iterator[tuple[BinaryIO, Callable[[], float | None]]]:
    """The stream, and a function that tells what share of it has been read. "-" is stdin."""
    from xopen import xopen

    try:
        with ExitStack() as stack:
            raw: Any = sys.stdin.buffer
            if path != "-":  # by number, so that the first bytes decide and not the name
                number = stack.enter_context(Path(path).open("rb", buffering=0)).fileno()
                raw = stack.enter_context(os.fdopen(number, "rb", closefd=False))
            with suppress(OSError, AttributeError):  # or a pause in a pipe would read as its end
                os.set_blocking(raw.fileno(), True)
            size = Path(path).stat().st_size if path != "-" and raw.seekable() else 0
            if size and raw.peek(len(ZIP)).startswith(ZIP):
                archive = stack.enter_context(zipfile.ZipFile(raw))
                stream: Any = archive.open(_only_table(archive, path))
            else:
                stream = xopen(raw, "rb", threads=0)
            yield stream, lambda: raw.tell() / size if size else None
    except (GramianError, LookupError, UnicodeError, MemoryError):
        raise
    except Exception as error:  # each decompressor has its own classes
        reason = getattr(error, "strerror", None) or error
        raise GramianError(f"Cannot read {origin_of(path)}: {reason}.") from error
