"""The pass behind the picture of a fitted line: the residuals along one column."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from gramian.errors import GramianError
from gramian.execution.rows import Rows
from gramian.gram.projection.whitening import RowsSeen
from gramian.inference.diagnostics.clouds import NO_CLOUD, Cloud
from gramian.inference.diagnostics.influence import RESIDUAL, Influence
from gramian.io.chunk import Chunk, Numbers, Times


@dataclass(frozen=True)
class Scatter:
    seen: RowsSeen
    cloud: Cloud
    dated: bool

    def __add__(self, other: Scatter) -> Scatter:
        cloud = self.cloud + other.cloud
        return Scatter(self.seen.plus(other.seen), cloud, self.dated or other.dated)


def _scatter_of_chunk(influence: Influence, name: str, chunk: Chunk) -> Scatter:
    seen, values, *_ = influence.of_chunk(chunk)
    if not seen.rows:
        return Scatter(seen, NO_CLOUD, False)
    column, residuals = chunk.columns[name], values[RESIDUAL]
    if isinstance(column, Times):
        across = column.ticks / column.ticks_per_day
    elif isinstance(column, Numbers):
        across = column.values.astype(float)
    else:
        raise GramianError(f"A line needs numbers or dates to run along, but {name} holds text.")
    return Scatter(seen, Cloud.of(across, residuals, np.abs(residuals)), isinstance(column, Times))


def gather_scatter(rows: Rows, influence: Influence, name: str) -> Scatter:
    step = partial(_scatter_of_chunk, influence, name)
    scatter = rows.reduce(step, Scatter(RowsSeen(), NO_CLOUD, False))
    influence.whitening.require(scatter.seen)
    return scatter
