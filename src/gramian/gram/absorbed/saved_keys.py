"""An effect's levels in a model file: for each key, a list of whole numbers or of labels."""

from __future__ import annotations

import numpy as np

from gramian.formula.layout import Indices
from gramian.io.chunk import Column, Numbers
from gramian.io.codec import Json, require
from gramian.io.columns import labels
from gramian.rows.key_index import CellIndex


def keys_to_json(index: CellIndex, order: Indices | slice = slice(None)) -> list[Json]:
    return [values[order].tolist() for values in index.values()]


def _column(values: list[Json]) -> Column:
    kinds = set(map(type, values))
    require(kinds in ({int}, {str}), "wrong levels")
    if kinds == {int}:
        return Numbers(np.array(values, np.int64))
    return labels(np.arange(len(values)), values)


def keys_from_json(saved: list[Json], keys: int) -> CellIndex:
    require(len(saved) == keys and len(set(map(len, saved))) == 1, "wrong levels")
    index = CellIndex(keys)
    numbers = index.numbers(list(map(_column, saved)), insert=True)
    require(np.array_equal(numbers, np.arange(len(numbers))), "a level stands twice")
    return index
