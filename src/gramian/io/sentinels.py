"""Values such as -999 that the user says are missing, in a source of any kind."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from gramian.io.chunk import Chunk, Column, Labels, Numbers, Partition, Request, Source
from gramian.io.columns import labels
from gramian.io.shards import each_changed


class WithoutSentinels:
    """A source in which the numbers and levels that `spellings` name are missing."""

    def __init__(self, source: Source, spellings: Sequence[str]) -> None:
        self._source, self._spellings = source, spellings
        self.names, self.repeatable, self.paths = source.names, source.repeatable, source.paths

    def partitions(self, request: Request) -> Iterator[Partition]:
        return each_changed(self._source.partitions(request), partial(_chunk, self._spellings))


def _chunk(spellings: Sequence[str], partition: Partition) -> Chunk:
    chunk = partition()
    chunk.columns = {name: _blanked(column, spellings) for name, column in chunk.columns.items()}
    return chunk


def _blanked(column: Column, spellings: Sequence[str]) -> Column:
    if isinstance(column, Labels):
        names = [None if level in spellings else level for level in column.levels]
        return labels(column.codes, names, column.declared)
    if not isinstance(column, Numbers) or column.values.dtype.kind == "b":
        return column
    values, missing = column
    found = np.zeros(len(values), bool)
    for spelling in spellings:
        with suppress(ValueError, OverflowError), np.errstate(over="ignore"):
            found |= values == (
                int(spelling) if spelling.lstrip("-").isdigit() else float(spelling)
            )
    if not found.any():
        return column
    if values.dtype.kind == "f":
        return Numbers(np.where(found, np.nan, values))
    return Numbers(values, found if missing is None else found | missing)
