"""Each row's fitted value, residual, leverage and influence, as R defines them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gramian.execution.rows import Rows
from gramian.gram.projection.whitening import LEVERAGE_ONE, RowsSeen, Whitening
from gramian.io.chunk import Chunk
from gramian.io.lazy_polars import pl
from gramian.linalg.matrices import Floats

COLUMNS = ("fitted", "residual", "leverage", "studentized", "cooks_distance")
FITTED, RESIDUAL, LEVERAGE, STUDENTIZED, COOK = range(5)
_STRETCH = 2**15


@dataclass(frozen=True, eq=False)
class Influence:
    whitening: Whitening
    df: int
    absorbed: int = 0
    """The rank of any absorbed effects."""
    exact: bool = True
    """If not, the leverage lacks the part of some effects, which would cost too much."""

    @property
    def variance(self) -> float:
        sse = self.whitening.expected.sse
        return sse / self.df if sse and self.df > 0 else math.nan

    def in_units(self, values: Floats) -> None:
        """Put the fitted values and residuals in the response's units."""
        values[:LEVERAGE] *= math.ldexp(1.0, self.whitening.exponent)
        values[FITTED] += self.whitening.origin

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
        cook *= 1 / rank if (rank := self.whitening.rank + self.absorbed) else np.nan
        return standardized

    def of_chunk(self, chunk: Chunk) -> tuple[RowsSeen, Floats, bool, pl.DataFrame | None]:
        """A column for each of the chunk's rows, NaN where dropped; if any is; the kept columns."""
        whitening, seen = self.whitening.with_fitted, RowsSeen()
        block, weights = whitening.encode(chunk)
        if block.layout is None:
            return seen, np.full((len(COLUMNS), chunk.rows), np.nan), True, chunk.verbatim
        values = np.empty((len(COLUMNS), chunk.rows))
        for start in range(0, chunk.rows, _STRETCH):
            span = (start, min(start + _STRETCH, chunk.rows))
            whitening.project(block, LEVERAGE, values, start, span)
            part = values[:, slice(*span)]
            if not whitening.rank:
                part[LEVERAGE] = 0.0
            if (further := whitening.further_leverage(block, slice(*span))) is not None:
                part[LEVERAGE] += further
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
        if not self.exact:
            values[LEVERAGE:] = np.nan
        if block.screening.usable is not None:
            values[:, ~block.screening.usable] = np.nan
        return seen, values, bool(np.isnan(values[STUDENTIZED:].sum())), chunk.verbatim


def influence_frames(
    rows: Rows, influence: Influence, keep: tuple[str, ...]
) -> Iterator[pl.DataFrame]:
    total = RowsSeen()
    for seen, values, gaps, kept in rows.map(influence.of_chunk, keep):
        frame = pl.DataFrame(dict(zip(COLUMNS, values, strict=True)), nan_to_null=gaps)
        yield frame if kept is None else kept.hstack(frame)
        total = total.plus(seen)
    influence.whitening.require(total)
