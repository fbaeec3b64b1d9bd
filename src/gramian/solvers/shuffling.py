"""An epoch's rows in pieces of bounded size, each of which is a sample of all the rows.

Shuffling within chunks is not enough: on a file sorted by the response, descent would fit each
chunk in turn. So a piece takes a part of every stretch of the data.
"""

from __future__ import annotations

import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from gramian.design.encoding import Block, Encoder
from gramian.design.packing import packing_of
from gramian.errors import GramianError
from gramian.gram.algebra import Floats
from gramian.kernels.gathering import gather_rows
from gramian.kernels.lanes import round_up
from gramian.kernels.maps import Sparse
from gramian.passes import Rows, Threads
from gramian.sources.chunk import Chunk

Indices = NDArray[np.int64]
Piece = Callable[[], Floats]
_STRATA = 128
_HELPERS = 2
_PIECE_VALUES = 400_000
_SPOOL_VALUES = 1_000_000


@dataclass(frozen=True, eq=False)
class Expansion:
    """From a block to padded rows of (z, y), each times the root of its weight."""

    encoder: Encoder
    careful: bool
    frame: Floats
    shares: Sparse
    """As `kernels.gathering` describes them."""
    width: int

    def encode(self, chunk: Chunk) -> Block:
        return self.encoder.encode(chunk, self.careful)

    def rows(self, parts: list[tuple[Block, Indices]]) -> Floats:
        """The usable rows among each block's (start, stop) runs."""
        out, filled = np.empty((sum(np.diff(runs).sum() for _, runs in parts), self.width)), 0
        for block, runs in parts:
            if block.layout is not None and len(runs):
                packing, (starts, *shares) = packing_of(block, self.frame), self.shares
                starts = np.r_[0, packing.spread(np.diff(starts)).cumsum()].astype(np.int64)
                filled += gather_rows(*packing.arguments, runs, (starts, *shares), out[filled:])
        return out[:filled]

    def all_rows(self, chunk: Chunk) -> Floats:
        return self.rows([(self.encode(chunk), _runs(chunk.rows, _STRATA))])


def _runs(rows: int, length: int) -> Indices:
    starts = np.arange(0, rows, length)
    return np.stack([starts, np.minimum(starts + length, rows)], axis=1)


class Held:
    """A table in memory. A piece takes one short run of rows from each of 128 stretches."""

    def __init__(self, rows: Rows, expansion: Expansion) -> None:
        self._expansion, self._blocks = expansion, list(rows.map(expansion.encode))
        length = min(max(_PIECE_VALUES // (_STRATA * expansion.width), 8), 128)
        runs = [_runs(block.rows, length) for block in self._blocks]
        self._runs, self._firsts = np.concatenate(runs), np.cumsum([0, *map(len, runs)])

    def _piece(self, picks: Indices) -> Floats:
        cuts = np.searchsorted(picks, self._firsts).tolist()
        runs = [self._runs[picks[a:b]] for a, b in pairwise(cuts)]
        return self._expansion.rows(list(zip(self._blocks, runs, strict=True)))

    def pieces(self, rng: np.random.Generator | None) -> list[Piece]:
        picks: Indices = np.arange(round_up(len(self._runs), _STRATA))
        if rng is None:
            picks = picks.reshape(-1, _STRATA)
        else:
            picks = rng.permuted(picks.reshape(_STRATA, -1), axis=1).T
        return [partial(self._piece, some[some < len(self._runs)]) for some in picks]

    def close(self) -> None:
        self._blocks = []


class Spool:
    """Any other source, read once into a temporary file with each chunk's rows shuffled.

    A piece takes a slice of every chunk.
    """

    def __init__(self, rows: Rows, expansion: Expansion, rng: np.random.Generator | None) -> None:
        self._width, self._lock, counts = expansion.width, Lock(), [0]
        self._file = tempfile.SpooledTemporaryFile(8 * _SPOOL_VALUES)  # noqa: SIM115
        try:
            for values in rows.map(expansion.all_rows):
                self._write(values if rng is None else values.take(rng.permutation(len(values)), 0))
                counts.append(len(values))
            if not sum(counts):
                raise GramianError("The source had no rows when it was read again.")
        except BaseException:
            self.close()
            raise
        self._bounds = np.cumsum(counts)

    def _write(self, values: Floats) -> None:
        try:
            self._file.write(values.reshape(-1).data)
        except OSError as error:
            raise GramianError(
                f"Shuffling needs room for the rows in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to another folder, or use the batch method, which needs none."
            ) from None

    def _read(self, starts: Indices, stops: Indices) -> Floats:
        out, filled = np.empty((int((stops - starts).sum()), self._width)), 0
        with self._lock:
            for start, count in zip(starts.tolist(), (stops - starts).tolist(), strict=True):
                self._file.seek(8 * self._width * start)
                self._file.readinto(out[filled : filled + count].reshape(-1).data)
                filled += count
        return out

    def _slices(self, count: int, turns: Indices, number: int) -> Floats:
        firsts, sizes, slices = self._bounds[:-1], np.diff(self._bounds), (turns + number) % count
        return self._read(firsts + sizes * slices // count, firsts + sizes * (slices + 1) // count)

    def pieces(self, rng: np.random.Generator | None) -> list[Piece]:
        total, most = int(self._bounds[-1]), max(_SPOOL_VALUES // self._width, 256)
        if rng is None:
            return [partial(self._read, run[:1], run[1:]) for run in _runs(total, most)]
        count = -(-total // most)
        turns = rng.integers(count, size=len(self._bounds) - 1)
        return [partial(self._slices, count, turns, n) for n in rng.permutation(count).tolist()]

    def close(self) -> None:
        self._file.close()


def _ordered(piece: Piece, seed: int | None, repeats: int = 1) -> tuple[Floats, Indices]:
    rows = piece()
    order = np.tile(np.arange(len(rows)), (repeats, 1))
    if seed is not None:
        np.random.default_rng(seed).permuted(order, axis=1, out=order)
    return rows, order.reshape(-1)


def visits(
    store: Held | Spool, rng: np.random.Generator | None, threads: Threads
) -> Generator[tuple[Floats, Indices]]:
    """Endless epochs, as rows and the order in which to visit them; in file order without `rng`."""

    def seed() -> int | None:
        return None if rng is None else int(rng.integers(2**63))

    def epochs(pieces: list[Piece]) -> Iterator[Piece]:
        while True:
            yield from pieces
            pieces = store.pieces(rng)

    if len(pieces := store.pieces(rng)) > 1:
        # The steps cannot be shared out, so other threads make the next pieces ready meanwhile.
        helpers, coming = min(threads.count - 1, _HELPERS), deque[Future[tuple[Floats, Indices]]]()
        with ThreadPoolExecutor(max(helpers, 1)) as pool:
            for piece in epochs(pieces):
                coming.append(pool.submit(_ordered, piece, seed()))
                if len(coming) > helpers:
                    yield coming.popleft().result()
    rows = pieces[0]()
    while True:  # few rows are expanded once, and many epochs of them go in one call
        yield _ordered(lambda: rows, seed(), -(-(_STRATA**2) // max(len(rows), 1)))
