"""A chunk's rows sorted by their group keys."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from gramian.formula.layout import Indices
from gramian.formula.nodes import Node
from gramian.io.chunk import Chunk
from gramian.kernels.batched.records import sort_by_code
from gramian.rows.expressions import decide
from gramian.rows.keys import Keys, crossed, keys_of
from gramian.rows.screening import Screening, screen


class Runs(NamedTuple):
    """A chunk's rows in order of group. Those of no group are left out."""

    places: Indices
    order: Indices
    bounds: Indices
    """As `kernels.batched.records.sort_by_code` gives them."""
    keys: list[Hashable]
    """Each run's key, which compares equal to that of the same group in any chunk."""
    screening: Screening

    @property
    def first_rows(self) -> Indices:
        return self.order[self.bounds[:-1]]


def runs_of(chunk: Chunk, by: tuple[str, ...], where: Node | None, refuse_missing: bool) -> Runs:
    """A row is in no group if a key is missing, or if it does not meet the condition."""
    columns = [keys_of(chunk.columns[name]) for name in by]
    groups = columns[0] if by else Keys(np.zeros(chunk.rows, np.int32), np.zeros(1))
    for column in columns[1:]:
        groups = Keys(*crossed(groups, column)[:2])
    screening, codes = Screening(None), groups.codes
    if any(column.codes.min() < 0 for column in columns):
        screening = screen(chunk, by, where, refuse_missing)
    elif where is not None:
        screening = Screening(decide(where, chunk.columns, chunk.rows)[0])
    if screening.usable is not None:
        codes = np.where(screening.usable, codes, np.int32(-1))
    codes = np.require(codes, np.int32, ["C", "W"])
    places, order, bounds = sort_by_code(codes, len(groups.values))
    firsts = order[bounds[:-1]]
    values = [column.values[column.codes[firsts]].tolist() for column in columns]
    keys = values[0] if len(by) == 1 else list(zip(*values, strict=True))
    return Runs(places, order, bounds, keys if by else [()] * len(firsts), screening)
