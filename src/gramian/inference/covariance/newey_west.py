"""The middle of the sandwich for serially correlated rows.

With Bartlett's weights 1 - j/(L + 1), the weighted autocovariances add up to Σ v v' / (L + 1),
where v runs over the sums of every window of L + 1 scores, those that overhang the ends included.
So the cost of a row does not grow with the lags.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from gramian.errors import GramianError, counted, warn
from gramian.formula.layout import Indices
from gramian.gram.projection.whitening import RowsSeen
from gramian.inference.covariance.heteroskedastic import Meat
from gramian.inference.panel import Stretch
from gramian.linalg.cross_products import CrossProducts
from gramian.linalg.matrices import Floats
from gramian.rows.order import WindowSums

_MOST_HELD = 2**28


def usual_lags(rows: int) -> int:
    """Newey and West's rule of thumb."""
    return min(int(4 * (rows / 100) ** (2 / 9)), rows - 1)


class _Windows:
    """The state of the pass: each unit's last L + 1 scores."""

    def __init__(self, rank: int, lags: int, exact: bool) -> None:
        self._rank, self._lags, self._units = rank, lags, 0
        self._far = 0
        self._windows = WindowSums(lags + 1, rank)
        self._seen, self._products = RowsSeen(), CrossProducts(rank, exact)

    def _add(self, scores: Floats, units: Indices) -> None:
        self._units = max(self._units, int(units.max()) + 1)
        if self._units * (self._lags + 1) * len(scores) > _MOST_HELD:
            raise GramianError(
                f"{self._lags:,} lags of {self._units:,} units need over 2 GB. Take fewer lags, or "
                "cluster by the unit, which allows for every lag."
            )
        self._windows.replace(scores, units)
        self._products.add(scores, 1 / math.sqrt(self._lags + 1))

    def add(self, stretch: Stretch) -> None:
        """A period with no row has a score of zero. More of those than lags change nothing."""
        slab, units, gaps = stretch
        self._seen, scores = self._seen.with_rows(slab.values[0], slab.weights), slab.values[1:]
        scores *= slab.pulls
        if gaps.max() <= 1:
            self._add(scores, units)
            return
        self._far += int(np.count_nonzero(gaps > self._lags))
        lengths = np.clip(gaps, 1, self._lags + 1)
        pieces = min(int(lengths.sum()) // len(units), len(units))
        for rows in np.array_split(np.arange(len(units)), pieces):
            spread = np.zeros((self._rank, lengths[rows].sum()))
            spread[:, lengths[rows].cumsum() - 1] = scores[:, rows]
            self._add(spread, units[rows].repeat(lengths[rows]))

    @property
    def reaches_nothing(self) -> bool:
        return self._lags > 0 and self._far > 0.9 * (self._seen.rows - self._units)

    def finish(self) -> Meat:
        """Rows of zeros give the windows that overhang each unit's end."""
        total = self._units * self._lags
        for start in range(0, total, 4096):
            units = np.arange(start, min(start + 4096, total)) // self._lags
            self._add(np.zeros((self._rank, len(units))), units)
        return Meat(self._seen, self._products.total)


def serial_meat(
    rank: int, lags: int, exact: bool, step_given: bool, stretches: Iterable[Stretch]
) -> Meat:
    windows = _Windows(rank, lags, exact)
    for stretch in stretches:
        windows.add(stretch)
    if windows.reaches_nothing and not step_given:
        warn(
            f"Hardly any rows are within {counted(lags, 'step')} of each other, so these errors "
            'allow for no serial correlation. Give step= (--step), such as "1 day" or "row".'
        )
    return windows.finish()
