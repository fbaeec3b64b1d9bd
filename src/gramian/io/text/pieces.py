"""A text file or a pipe as pieces of UTF-8 that end with a line feed."""

import codecs
import itertools
from collections.abc import Iterator
from functools import cache
from typing import BinaryIO, NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.io.text.compression import origin_of, read_up_to, unpacked
from gramian.options import option

FIRST_BYTES = 1 << 19
BLOCK_BYTES = 1 << 23
LONGEST_ROW = 1 << 26
_TILE = 1 << 19


class Piece(NamedTuple):
    data: bytes
    last: bool
    share: float | None = None
    encoding: str | None = None


def read_pieces(path: str, encoding: str | None) -> Iterator[Piece]:
    """The last piece is never small beside the others, so it holds any footnotes whole."""
    origin, decoder, held, done = origin_of(path), None, b"", 0.0
    try:
        with unpacked(path) as (stream, progress):
            for number, data in enumerate(_reads(stream)):
                # ASCII says nothing of the encoding, so the choice waits for another byte.
                if decoder is None and (encoding or not data.isascii()):
                    encoding = encoding or _encoding(data, origin)
                    b"a".decode(encoding, "ignore")  # refuses codecs that are not for text
                    decoder = codecs.getincrementaldecoder(encoding)()
                if decoder is not None:
                    data = decoder.decode(data).encode()
                data = data if number else data.removeprefix(codecs.BOM_UTF8)
                data = data if b"\n" in data else data.replace(b"\r", b"\n")
                if len(data) >= BLOCK_BYTES // 4 and (end := held.rfind(b"\n") + 1):
                    now = progress()
                    yield Piece(held[:end], False, now and now - done, encoding)
                    held, done = held[end:], now or 0.0
                elif len(held) > LONGEST_ROW:
                    raise GramianError(f"{origin} has a line of over 64 MB, so it is no table.")
                held += data
            if decoder is not None:
                decoder.decode(b"", final=True)
            held += b"" if held.endswith(b"\n") else b"\n"
            yield Piece(held, True, progress() and 1 - done, encoding)
    except LookupError:
        raise GramianError(f"There is no text encoding called {encoding!r}.") from None
    except UnicodeError as error:
        raise GramianError(
            f"{origin} is not {encoding} text throughout ({getattr(error, 'reason', error)}). "
            f"Name its encoding with {option('encoding')}."
        ) from None


@cache
def have_blocks_reused() -> None:
    """Once it has freed a large buffer, glibc reuses the blocks' memory with no page faults."""
    bytes(30 << 20)


def _reads(stream: BinaryIO) -> Iterator[bytes]:
    for number in itertools.count():
        size = BLOCK_BYTES if number else FIRST_BYTES
        if number == 2:
            have_blocks_reused()
        if hasattr(stream, "raw") and stream.seekable():  # a read that ends a line needs no copy
            start = stream.tell()
            stream.seek(start + size)
            size += len(stream.readline(1 << 16))
            stream.seek(start)
            data = stream.read(size)
        else:
            data = read_up_to(stream, size)
        if not data:
            return
        yield data


def count_lines(data: bytes) -> int:
    """Several times as fast as `bytes.count`, and without holding the GIL."""
    text = np.frombuffer(data, np.uint8)
    tiles = (text[start : start + _TILE] for start in range(0, len(text), _TILE))
    return sum(int(np.count_nonzero(tile == ord("\n"))) for tile in tiles)


def _encoding(data: bytes, origin: str) -> str:
    from charset_normalizer import from_bytes

    first = int(np.argmax(np.frombuffer(data, np.uint8) > 127))
    sample = data[data.rfind(b"\n", 0, first) + 1 : first + 32_768]
    if (len(sample) >= 32_768 or len(data) >= FIRST_BYTES) and b"\0" not in sample:
        sample = sample.rstrip(bytes(range(128, 256))) or sample  # not half a character
    # Tables of symbols look like noise to the library, hence the open threshold.
    matches = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100)
    if not (possible := [name for match in matches for name in match.could_be_from_charset]):
        raise GramianError(
            f"{origin} is not UTF-8, UTF-16 or Windows-1252 text. "
            f"Use {option('encoding')}, or {option('format')} if it is not text."
        )
    return min(possible, key=lambda name: name == "cp1252")
