"""What adjusted means need of the predictors' own columns, where the sums do not tell it.

The sums hold log(x) and not x, are weighted, and show two-valued columns only if those are 0 and 1.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from gramian.io.chunk import Chunk, Numbers, Times, missing_rows
from gramian.io.times import times_from_days
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import Block, Encoder
from gramian.rows.expressions import by_value

_HEAD = 12


class ColumnMean(NamedTuple):
    """Times are counted in days."""

    name: str
    rows: float
    mean: float
    values: tuple[float, ...] = ()
    """Its distinct values, if there are at most two."""
    kind: Literal["number", "date", "duration"] = "number"
    zone: str | None = None

    def plus(self, other: ColumnMean) -> ColumnMean:
        if not (self.rows and other.rows):
            return self if self.rows else other
        rows, values = self.rows + other.rows, sorted({*self.values, *other.values})
        few = self.values and other.values and len(values) <= 2
        mean = self.mean + (other.mean - self.mean) * (other.rows / rows)
        return self._replace(rows=rows, mean=mean, values=tuple(values) if few else ())

    @property
    def typical(self) -> Numbers | Times:
        """The values that it is held at."""
        values = np.array(self.values or [self.mean])
        if self.kind == "number":
            return Numbers(values)
        return times_from_days(values, self.zone, self.kind == "date")

    @property
    def isolates_a_row(self) -> bool:
        if len(self.values) < 2:
            return False
        higher = self.rows * (self.mean - self.values[0]) / (self.values[1] - self.values[0])
        return abs(min(higher, self.rows - higher) - 1) < 1e-3


ColumnMeans = tuple[ColumnMean, ...]


def joined_means(first: ColumnMeans, second: ColumnMeans) -> ColumnMeans:
    others = {each.name: each for each in second}
    return tuple(each.plus(others[each.name]) for each in first if each.name in others)


def _mean_of(name: str, column: Numbers | Times, counts: Floats | None, few: bool) -> ColumnMean:
    """`counts` says how many rows each value stands for."""
    found, x = ColumnMean(name, 0.0, 0.0), column[0]
    if isinstance(column, Times):
        x, zone = x / column.ticks_per_day, column.zone if isinstance(column.zone, str) else None
        found = found._replace(kind="date" if column.dated else "duration", zone=zone)
    if not len(x):
        return found
    rows, ends = (
        float(len(x) if counts is None else counts.sum()),
        {x.min(), x.max()} if few else (),
    )
    with np.errstate(all="ignore"):
        total = x.sum(dtype=float) if counts is None else np.einsum("i,i", x, counts, dtype=float)
    if sum(np.count_nonzero(x == end) for end in ends) == len(x):
        found = found._replace(values=tuple(sorted(map(float, ends))))
    return found._replace(rows=rows, mean=float(total) / rows)


def column_means(encoder: Encoder, chunk: Chunk, block: Block) -> ColumnMeans:
    """As in emmeans, precision weights do not count. What the sums tell is left out."""
    assert block.layout is not None
    weights, formula, found = block.held[0], encoder.formula, []
    counted = encoder.weight_kind in ("frequency", "sampling")
    used = None if weights is None or (positive := weights > 0).all() else positive
    first = slice(_HEAD) if used is None else np.flatnonzero(used[: 100 * _HEAD])[:_HEAD]
    for name in block.layout.numeric_variables:
        if not isinstance(column := by_value(chunk.columns.get(name)), Numbers | Times):
            continue
        rows, head = used, set(column[0][first].tolist())
        is_summed = name not in formula.transformed and encoder.weight_kind != "precision"
        if is_summed and (len(head) > 2 or head == {0, 1}):
            continue
        if name in formula.transformed and formula.computed:  # is.na and ifelse let gaps through
            rows, gaps, head = np.isfinite(column[0]), missing_rows(column), set()
            rows &= (True if gaps is None else ~gaps) & (True if used is None else used)
        own, counts = column[0], weights.astype(float) if counted else None
        if rows is not None:
            own, counts = own[rows], None if counts is None else counts[rows]
        found.append(_mean_of(name, type(column)(own, *column[1:]), counts, len(head) <= 2))
    return tuple(found)
