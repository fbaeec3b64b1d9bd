"""The pass behind the picture of a fitted line: the residuals along one column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gramian.errors import GramianError
from gramian.execution.rows import Rows
from gramian.formula.nodes import Node
from gramian.gram.projection.whitening import RowsSeen
from gramian.inference.diagnostics.clouds import NO_CLOUD, Cloud
from gramian.inference.diagnostics.influence import RESIDUAL, Influence
from gramian.io.chunk import Chunk, Numbers, Times
from gramian.rows.expressions import by_value, evaluate
from gramian.rows.keys import as_labels


@dataclass(frozen=True)
class Scatter:
    seen: RowsSeen
    clouds: dict[tuple[str, ...], Cloud]
    """By the levels of some factors."""
    dated: bool = False
    zone: str | None = None

    def __add__(self, other: Scatter) -> Scatter:
        added = {key: self.clouds.get(key, NO_CLOUD) + each for key, each in other.clouds.items()}
        dated, zone = self.dated or other.dated, self.zone or other.zone
        return Scatter(self.seen.plus(other.seen), self.clouds | added, dated, zone)


def _scatter_of_chunk(influence: Influence, name: str, by: Sequence[Node], chunk: Chunk) -> Scatter:
    seen, values, *_ = influence.of_chunk(chunk)
    if not seen.rows:
        return Scatter(seen, {})
    column, residuals = by_value(chunk.columns[name]), values[RESIDUAL]
    if not isinstance(column, Numbers | Times):
        raise GramianError(f"A line needs numbers or dates to run along, but {name} holds text.")
    across = column.ticks / column.ticks_per_day if isinstance(column, Times) else column.values
    groups = {tuple[str, ...](): np.isfinite(residuals + across)}
    for codes, levels, _ in (as_labels(evaluate(node, chunk.columns)) for node in by):
        groups = {
            (*key, levels[code]): rows & (codes == code)
            for key, rows in groups.items()
            for code in np.unique(codes[rows]).tolist()
        }
    clouds = {
        key: Cloud.of(across[rows].astype(float), residuals[rows], np.abs(residuals[rows]))
        for key, rows in groups.items()
        if rows.any()
    }
    if not isinstance(column, Times):
        return Scatter(seen, clouds)
    return Scatter(seen, clouds, True, column.zone if isinstance(column.zone, str) else None)


def gather_scatter(rows: Rows, influence: Influence, name: str, by: Sequence[Node]) -> Scatter:
    scatter = rows.reduce(partial(_scatter_of_chunk, influence, name, by), Scatter(RowsSeen(), {}))
    influence.whitening.require(scatter.seen)
    return scatter
