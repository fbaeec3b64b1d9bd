"""Each row's fitted value, residual, leverage and influence, as R defines them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramian.gram.algebra import Floats
from gramian.inference.prediction import combine
from gramian.inference.whitening import Seen, Whitening
from gramian.kernels.frame import EXPONENT, ORIGIN, ORIGIN_LOW
from gramian.kernels.scores import LEVERAGE_ONE
from gramian.sources.chunk import Chunk

COLUMNS = ("fitted", "residual", "leverage", "studentized", "cooks_distance")
FITTED, RESIDUAL, LEVERAGE, STUDENTIZED, COOK = range(5)
_STRETCH = 2**15


@dataclass(frozen=True, eq=False)
class Influence:
    whitening: Whitening
    df: int
    response: int
    """The response's variable."""

    @property
    def variance(self) -> float:
        sse = self.whitening.expected.sse
        return sse / self.df if sse and self.df > 0 else math.nan

    def with_fitted(self) -> Whitening:
        """A whitening whose first row is the fitted mean less the response's origin."""
        rows = self.whitening.combinations
        mean = -rows[:, :1]
        mean[:, 0, self.response] = 0.0
        return replace(self.whitening, combinations=np.concatenate([mean, rows], axis=1))

    def in_units(self, values: Floats) -> None:
        """Put the fitted values and residuals in the response's units."""
        frame = self.whitening.frame[:, self.response]
        values[:LEVERAGE] *= math.ldexp(1.0, int(frame[EXPONENT]))
        values[FITTED] += frame[ORIGIN] + frame[ORIGIN_LOW]

    def complete(self, values: Floats, weights: Floats | None) -> Floats:
        """Fill in the last rows from residuals and leverage; return the standardized residuals."""
        leverage, studentized, cook = values[LEVERAGE:]
        rest = 1 - leverage
        if rest.min() < LEVERAGE_ONE:
            alone = rest < LEVERAGE_ONE
            leverage[alone], rest[alone] = 1.0, np.nan
        own, precisions = self.whitening.row_weights(weights), self.whitening.precisions(weights)
        standardized: Floats = values[RESIDUAL] * np.sqrt(precisions / self.variance / rest)
        np.multiply(standardized, standardized, out=cook)
        if precisions is not own:
            cook *= own / precisions
        # What is left of the SSE without the row, in variances. If nothing is, t has no value.
        np.subtract(self.df, cook, out=studentized)
        studentized[studentized < 1e-13 * self.df] = np.nan
        np.sqrt(np.divide(max(self.df - 1, 0), studentized, out=studentized), out=studentized)
        studentized *= standardized if self.df > 1 else np.nan
        cook *= leverage
        cook /= rest
        cook *= 1 / self.whitening.rank if self.whitening.rank else np.nan
        return standardized

    def of_chunk(self, chunk: Chunk) -> tuple[Seen, Floats, bool, Any]:
        """A column for each of the chunk's rows, NaN where dropped; if any is; the kept columns."""
        whitening, seen = self.with_fitted(), Seen()
        block, weights = whitening.encode(chunk)
        if block.layout is None:
            return seen, np.full((len(COLUMNS), chunk.rows), np.nan), True, chunk.verbatim
        values = np.empty((len(COLUMNS), chunk.rows))
        if not whitening.rank:
            values[LEVERAGE] = 0.0
        for start in range(0, chunk.rows, _STRETCH):
            span = (start, min(start + _STRETCH, chunk.rows))
            rows, exact = whitening.combinations, whitening.exact
            combine(block, whitening.frame, rows, LEVERAGE, exact, values, start, span)
            part = values[:, slice(*span)]
            if weights is None:
                seen = seen.with_rows(part[RESIDUAL], None)
                self.complete(part, None)
            else:
                own = weights[slice(*span)]
                used = own > 0
                seen = seen.with_rows(part[RESIDUAL, used], own[used])
                part[LEVERAGE] = np.where(used, part[LEVERAGE], 0) * whitening.row_weights(own)
                self.complete(part, np.where(used, own, np.nan))
                part[STUDENTIZED:, ~used] = np.nan
            self.in_units(part)
        if block.screening.usable is not None:
            values[:, ~block.screening.usable] = np.nan
        return seen, values, bool(np.isnan(values[STUDENTIZED:].sum())), chunk.verbatim
