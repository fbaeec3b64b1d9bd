"""What residual plots need of a fit that has no leverage, in one pass."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from gramian.errors import GramianError
from gramian.execution.rows import Rows
from gramian.gram.projection.predictor import Predictor
from gramian.inference.diagnostics.clouds import NO_CLOUD, Cloud, Quantiles
from gramian.io.chunk import Chunk
from gramian.rows.encoder import Encoder


@dataclass(frozen=True)
class Spread:
    clouds: tuple[Cloud, ...]
    """Residuals against fitted, and scale against fitted."""
    quantiles: Quantiles

    def __add__(self, other: Spread) -> Spread:
        clouds = tuple(a + b for a, b in zip(self.clouds, other.clouds, strict=True))
        return Spread(clouds, self.quantiles + other.quantiles)


_NOTHING = Spread((NO_CLOUD,) * 2, Quantiles.of(np.zeros(0)))


def _of_chunk(predictor: Predictor, sigma: float, encoder: Encoder, chunk: Chunk) -> Spread:
    if (block := encoder.encode(chunk, True)).layout is None:
        return _NOTHING
    fitted, errors = (
        predictor.in_used_rows(block, chunk, True, f).values[0] for f in (True, False)
    )
    if (weights := block.held[0]) is not None:
        roots = np.sqrt(weights.astype(float)) if encoder.weight_kind == "precision" else 1.0
        errors = np.where(weights > 0, errors * roots, np.nan)
    size = np.abs(errors) / sigma
    clouds = Cloud.of(fitted, errors, size), Cloud.of(fitted, np.sqrt(size), size)
    return Spread(clouds, Quantiles.of(errors / sigma))


def spread_of(predictor: Predictor, sigma: float, rows: Rows, expected: int) -> Spread:
    found = rows.reduce(partial(_of_chunk, predictor, sigma, rows.encoder), _NOTHING)
    if found.clouds[0].rows != expected:
        raise GramianError(
            f"These are not the rows that were fitted: {found.clouds[0].rows:,} of them can be "
            f"used, but the fit had {expected:,}. For other rows, use residuals or score."
        )
    return found
