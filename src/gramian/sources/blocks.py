"""Turn a text file or a pipe into UTF-8 blocks of whole records."""

from __future__ import annotations

import codecs
import gzip
import itertools
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.sources.options import option

FIRST_BYTES = 1 << 19
BLOCK_BYTES = 1 << 23
_TILE = 1 << 19
"""Bytes compared at a time, so that the result stays in the cache."""
_LONGEST_LINE = 1 << 26
_LONGEST_FOOTER = 1 << 16
_LINES_IN_A_FIELD = 2000


class Block(NamedTuple):
    """Whole records, the last of which ends with a line feed."""

    data: bytes
    line: int
    """The number of the first line."""
    lines: int
    share: float | None = None
    last: bool = False

    def holding(self, data: bytes, line: int) -> Block:
        """This block cut down to `data`, which starts at `line`."""
        return self._replace(data=data, line=line, lines=count(data, "\n"))

    def sample(self, lines: int) -> Block:
        """About so many lines, evenly spread, but none that is a part of a quoted field."""
        data, step = self.data, len(self.data) // lines + 1
        starts = sorted({data.rfind(b"\n", 0, at) + 1 for at in range(0, len(data), step)})
        picked = (data[start : data.find(b"\n", start) + 1] for start in starts)
        return self.holding(b"".join(line for line in picked if line.count(b'"') % 2 == 0), 1)


def origin_of(path: str) -> str:
    """What messages call a path."""
    return "standard input" if path == "-" else path


def read_blocks(path: str, encoding: str | None) -> Iterator[Block]:
    """The blocks of a file, gzipped or not; "-" is standard input."""
    origin = origin_of(path)
    try:
        with ExitStack() as stack:
            raw: Any = (
                sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            )
            with suppress(OSError, AttributeError):  # or a pause in a pipe would read as its end
                os.set_blocking(raw.fileno(), True)
            size = Path(path).stat().st_size if path != "-" and raw.seekable() else 0
            start = raw.peek(2)[:1] if hasattr(raw, "peek") else b""
            stream = stack.enter_context(gzip.GzipFile(fileobj=raw)) if start == b"\x1f" else raw
            pieces = _as_utf8(_pieces(stream, size > 0 and stream is raw), encoding, origin)
            line, done = 1, 0
            for data, last in _whole_records(pieces, origin):
                position, lines = raw.tell() if size else 0, count(data, "\n")
                yield Block(data, line, lines, (position - done) / size if size else None, last)
                line, done = line + lines, position
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise GramianError(f"Cannot read {origin}: {reason}.") from error


@cache
def _have_blocks_reused() -> None:
    """Once it has freed a large buffer, glibc reuses the blocks' memory with no page faults."""
    bytes(30 << 20)


def _pieces(stream: Any, seekable: bool) -> Iterator[bytes]:
    for number in itertools.count():
        size = BLOCK_BYTES if number else FIRST_BYTES
        if number == 1:
            _have_blocks_reused()
        if seekable:  # A piece that ends with a line needs no copy to become a block.
            start = stream.tell()
            stream.seek(start + size)
            size += len(stream.readline(_LONGEST_FOOTER))
            stream.seek(start)
        if piece := stream.read(size):
            yield piece
        if not piece or (seekable and len(piece) < size):
            return


def count(data: bytes, mark: str) -> int:
    """`bytes.count` for one character, several times as fast and without holding the GIL."""
    text = np.frombuffer(data, np.uint8)
    tiles = (text[start : start + _TILE] for start in range(0, len(text), _TILE))
    return sum(int(np.count_nonzero(tile == ord(mark))) for tile in tiles)


def _as_utf8(pieces: Iterator[bytes], encoding: str | None, origin: str) -> Iterator[bytes]:
    decoder, started = None, False
    try:
        for piece in pieces:
            # ASCII says nothing about the encoding, so the choice waits for the first other byte.
            if decoder is None and (encoding or not piece.isascii()):
                encoding = encoding or _encoding(piece, origin)
                b"a".decode(encoding, "ignore")  # Refuses codecs that are not for text.
                decoder = codecs.getincrementaldecoder(encoding)()
            if decoder is not None:
                piece = decoder.decode(piece).encode()
            if not started:
                piece, started = piece.removeprefix(codecs.BOM_UTF8), True
            yield piece if b"\n" in piece else piece.replace(b"\r", b"\n")
        if decoder is not None:
            decoder.decode(b"", final=True)
    except LookupError:
        raise GramianError(f"There is no text encoding called {encoding!r}.") from None
    except UnicodeError as error:
        raise GramianError(
            f"{origin} is not {encoding} text throughout ({getattr(error, 'reason', error)}). "
            f"Name its encoding with {option('encoding')}."
        ) from None


def _encoding(piece: bytes, origin: str) -> str:
    from charset_normalizer import from_bytes

    first = int(np.argmax(np.frombuffer(piece, np.uint8) > 127))
    sample = piece[piece.rfind(b"\n", 0, first) + 1 : first + 32_768]
    if (len(sample) >= 32_768 or len(piece) >= FIRST_BYTES) and b"\0" not in sample:
        sample = sample.rstrip(bytes(range(128, 256))) or sample  # Not half a character.
    # Tables of symbols look like noise to the library, hence the open threshold.
    matches = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100)
    possible = [name for match in matches for name in match.could_be_from_charset]
    if not possible:
        raise GramianError(
            f"{origin} is not UTF-8, UTF-16 or Windows-1252 text. "
            f"Use {option('encoding')}, or {option('format')} if it is not text."
        )
    return min(possible, key=lambda name: name == "cp1252")


def _whole_records(pieces: Iterator[bytes], origin: str) -> Iterator[tuple[bytes, bool]]:
    """Recut pieces at record ends, and mark the last, which holds any footnotes whole."""
    rest = b""
    piece = next(pieces, b"")
    for following in pieces:
        if len(following) < BLOCK_BYTES // 4:
            piece += following
            continue
        end = _last_record_end(rest, piece)
        if end == len(piece) and not rest:
            yield piece, False
        elif end:
            yield b"".join((rest, memoryview(piece)[:end])), False
        rest, piece = piece[end:] if end else rest + piece, following
        if len(rest) > _LONGEST_LINE:
            raise GramianError(f"{origin} has a line of over 64 MB, so it is not a text table.")
    yield b"".join((rest, piece, b"" if piece.endswith(b"\n") else b"\n")), True


def _last_record_end(rest: bytes, piece: bytes) -> int:
    """The end of the last line that is not inside quotes."""
    last = end = piece.rfind(b"\n") + 1
    quotes = rest.count(b'"')
    if b'"' in piece:
        quotes += count(piece, '"') - piece.count(b'"', end)
    for _ in range(_LINES_IN_A_FIELD):
        if quotes % 2 == 0 or not end:
            break
        start = piece.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - piece.count(b'"', start, end), start
    # No field is that long: the odd quote is an inch mark.
    return last if quotes % 2 else end
