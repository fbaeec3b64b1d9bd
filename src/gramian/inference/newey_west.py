"""The middle of the sandwich for serially correlated rows.

With Bartlett's weights 1 - j/(L + 1), the weighted autocovariances add up to Σ v v' / (L + 1),
where v runs over the sums of every window of L + 1 scores, those that overhang the ends included.
So the cost of a row does not grow with the lags.
"""

from __future__ import annotations

import math

import numpy as np

from gramian.errors import GramianError
from gramian.gram.algebra import Floats
from gramian.inference.heteroskedastic import Meat
from gramian.inference.products import CrossProducts
from gramian.inference.sandwich import Errors
from gramian.inference.units import Codes, Panel, grown
from gramian.inference.whitening import Seen, Whitening
from gramian.kernels.grouping import sum_windows
from gramian.passes import Rows
from gramian.sources.chunk import Chunk

_MOST_HELD = 2**28


def usual_lags(rows: int) -> int:
    """Newey and West's rule of thumb."""
    return min(int(4 * (rows / 100) ** (2 / 9)), rows - 1)


class _Windows:
    """The state of the pass: each unit's last L + 1 scores."""

    def __init__(self, whitening: Whitening, errors: Errors, lags: int, exact: bool) -> None:
        self._whitening, self._panel, rank = (
            whitening,
            Panel(errors.time, errors.by),
            whitening.rank,
        )
        self._lags, self._units = lags, 0
        self._windows, self._sums = np.zeros((0, lags + 1, rank)), np.zeros((0, 2, rank))
        self._places = np.zeros(0, np.int64)
        self._seen, self._products = Seen(), CrossProducts(rank, exact)

    def _add(self, scores: Floats, units: Codes) -> None:
        self._units = max(self._units, int(units.max()) + 1)
        if self._units * (self._lags + 1) * len(scores) > _MOST_HELD:
            raise GramianError(
                f"{self._lags:,} lags of {self._units:,} units need over 2 GB. Take fewer lags, or "
                "cluster by the unit, which allows for every lag."
            )
        self._windows, self._sums, self._places = (
            grown(each, self._units, 0) for each in (self._windows, self._sums, self._places)
        )
        sum_windows(scores, units, self._windows, self._sums, self._places)
        self._products.add(scores, 1 / math.sqrt(self._lags + 1))

    def step(self, chunk: Chunk) -> tuple[_Windows, _Windows]:
        self._panel.enter(chunk)
        for slab in self._whitening.slabs(chunk):
            self._seen, scores = self._seen.with_rows(slab.values[0], slab.weights), slab.values[1:]
            scores *= slab.pulls
            self._add(scores, self._panel.units(slab))
        return self, self

    def finish(self) -> Meat:
        """Rows of zeros give the windows that overhang each unit's end."""
        total = self._units * self._lags
        for start in range(0, total, 4096):
            units = np.arange(start, min(start + 4096, total)) // self._lags
            self._add(np.zeros((self._whitening.rank, len(units))), units)
        return Meat(self._seen, self._products.total)


def serial_meat(rows: Rows, whitening: Whitening, errors: Errors, exact: bool) -> Meat:
    state = _Windows(whitening, errors, errors.lags or 0, exact)
    for latest in rows.in_sequence().executor.scan(_Windows.step, rows.partitions(), state):
        state = latest
    return state.finish()
