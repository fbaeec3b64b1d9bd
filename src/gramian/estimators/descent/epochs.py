"""An epoch's rows in pieces of bounded size, each of which is a sample of all the rows.

Shuffling within chunks is not enough: on a file sorted by the response, descent would fit each
chunk in turn. So a piece takes a part of every stretch of the data.
"""

from __future__ import annotations

import math
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from threading import Lock

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.descent.coordinates import Coordinates
from gramian.execution.rows import Rows
from gramian.formula.layout import Indices
from gramian.gram.projection.row_expander import RowExpander, expander_of, runs_of_rows
from gramian.kernels.arithmetic.lanes import round_up
from gramian.linalg.matrices import Floats
from gramian.threads import Threads

Sample = Callable[[], Floats]
_STRATA = 128
_HELPERS = 2
_PIECE_VALUES = 400_000
_SPOOL_VALUES = 1_000_000


class Held:
    """A table in memory. A piece takes one short run of rows from each of 128 stretches."""

    def __init__(self, rows: Rows, expansion: RowExpander) -> None:
        self._expansion, self._blocks = expansion, list(rows.map(expansion.encode))
        length = min(max(_PIECE_VALUES // (_STRATA * expansion.width), 8), 128)
        runs = [runs_of_rows(block.rows, length) for block in self._blocks]
        self._runs, self._firsts = np.concatenate(runs), np.cumsum([0, *map(len, runs)])

    def _piece(self, picks: Indices) -> Floats:
        cuts = np.searchsorted(picks, self._firsts).tolist()
        runs = [self._runs[picks[a:b]] for a, b in pairwise(cuts)]
        return self._expansion.rows(list(zip(self._blocks, runs, strict=True)))

    def pieces(self, rng: np.random.Generator | None) -> list[Sample]:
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

    def __init__(self, rows: Rows, expansion: RowExpander, rng: np.random.Generator | None) -> None:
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

    def pieces(self, rng: np.random.Generator | None) -> list[Sample]:
        total, most = int(self._bounds[-1]), max(_SPOOL_VALUES // self._width, 256)
        if rng is None:
            return [partial(self._read, run[:1], run[1:]) for run in runs_of_rows(total, most)]
        count = -(-total // most)
        turns = rng.integers(count, size=len(self._bounds) - 1)
        return [partial(self._slices, count, turns, n) for n in rng.permutation(count).tolist()]

    def close(self) -> None:
        self._file.close()


def _ordered(piece: Sample, seed: int | None, repeats: int = 1) -> tuple[Floats, Indices]:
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

    def epochs(pieces: list[Sample]) -> Iterator[Sample]:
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


def store_of(
    rows: Rows, coordinates: Coordinates, in_place: bool, rng: np.random.Generator | None
) -> Held | Spool:
    gram = coordinates.cost.gram
    # The mean of the rows' gradients must be the cost's, whatever the weights add up to.
    factor = math.sqrt(coordinates.per_row * gram.counts.rows)
    expansion = expander_of(gram, rows.encoder, coordinates.columns, factor)
    rows = rows._replace(encoder=expansion.encoder)
    return Held(rows, expansion) if in_place else Spool(rows, expansion, rng)
