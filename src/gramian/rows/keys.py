"""The one coder of keys: for levels, clusters, groups, folds and a panel's units.

Two rows get the same code only if their values are equal. No key passes through a float.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramian.io.chunk import Blank, Column, Labels, Times, label_of, missing_rows
from gramian.io.times import time_labels
from gramian.kernels.rowwise.group_sums import add_by_code, add_products_by_code
from gramian.linalg.matrices import Floats

Codes = NDArray[np.int32]

_SORTED_UP_TO = 20_000
"""Hashing is quicker, but a small job should not wait for its import."""


class Keys(NamedTuple):
    """A code for each row, -1 where it is missing, and the value that each code stands for."""

    codes: Codes
    values: np.ndarray
    """Distinct numbers, or else strings as objects. Not every one need occur."""

    @property
    def labels(self) -> list[str]:
        """The values as the names of levels, which do not depend on the type that stored them."""
        return spelled(self.values)


def spelled(values: np.ndarray) -> list[str]:
    if values.dtype == object:
        return list(values)
    if values.dtype == np.float32:  # 0.1, and not 0.10000000149
        whole = values == np.trunc(values)
        values = np.where(whole, values.astype(float), values.astype(str).astype(float))
    return list(map(str if values.dtype.kind in "iu" else label_of, values.tolist()))


def coded(values: np.ndarray) -> Keys:
    """Of any array, in which nothing is missing."""
    if values.dtype == bool:
        return Keys(values.astype(np.int32), np.array([False, True]))
    whole = values.dtype.kind in "iu" and len(values) > 0
    if whole and int(values.max()) - int(least := values.min()) < 8 * len(values):
        offsets = np.subtract(values, least, dtype=np.int64, casting="unsafe")
        seen = np.zeros(offsets.max() + 1, bool)
        seen[offsets] = True
        distinct = np.flatnonzero(seen).astype(values.dtype) + least
        return Keys((np.cumsum(seen, dtype=np.int32) - 1)[offsets], distinct)
    values = values + 0 if values.dtype.kind == "f" else values  # -0.0 + 0 is 0.0
    if len(values) <= _SORTED_UP_TO:
        distinct, positions = np.unique(values, return_inverse=True)
        return Keys(positions.astype(np.int32), distinct)
    import pyarrow as pa

    found = pa.array(values).dictionary_encode()
    return Keys(found.indices.to_numpy().astype(np.int32), found.dictionary.to_numpy(False))


def keys_of(column: Column) -> Keys:
    if isinstance(column, Blank):
        return Keys(np.full(column.rows, -1, np.int32), np.zeros(0, object))
    if isinstance(column, Labels):
        return Keys(column.codes, np.array(tuple(column.levels), object))
    codes, values = coded(column[0])
    if isinstance(column, Times):
        zone = column.zone
        if isinstance(zone, np.ndarray):
            zone, offsets = np.zeros(len(values), np.int64), zone
            zone[codes] = offsets
        distinct = column._replace(ticks=values, missing=None, zone=zone)
        values = np.array(time_labels(distinct), object)
    if (missing := missing_rows(column)) is not None:
        codes[missing] = -1
    return Keys(codes, values)


def as_labels(column: Column) -> Labels:
    """Any column as categories."""
    if isinstance(column, Labels):
        return column
    keys = keys_of(column)
    return Labels(keys.codes, tuple(keys.labels))


def crossed(first: Keys, second: Keys) -> tuple[Codes, NDArray[np.int64], NDArray[np.int64]]:
    """A code for each row's pair of keys, and each pair's two codes. Missing is a key here."""
    count = len(second.values) + 1
    codes, pairs = coded((first.codes.astype(np.int64) + 1) * count + (second.codes + 1))
    return codes, pairs // count - 1, pairs % count - 1


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Several chunks' values. One file may hold as text what another holds as numbers."""
    if len({part.dtype for part in parts}) > 1:
        parts = [np.array(spelled(part), object) for part in parts]
    return np.concatenate(parts)


class KeyNumbers:
    """Numbers the keys of a whole source as they come."""

    def __init__(self) -> None:
        self.by_key: dict[Hashable, int] = {}
        self._last: tuple[Sequence[Hashable], NDArray[np.int64]] = [], np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self.by_key)

    def of(self, keys: Sequence[Hashable]) -> NDArray[np.int64]:
        """The numbers of distinct keys."""
        if keys != self._last[0]:  # chunks often hold the same groups
            numbers = np.fromiter(map(self.by_key.get, keys, repeat(-1)), np.int64, len(keys))
            new = numbers < 0
            numbers[new] = fresh = np.arange(len(self), len(self) + np.count_nonzero(new))
            self.by_key.update(zip(compress(keys, new.tolist()), fresh.tolist(), strict=True))
            self._last = keys, numbers
        return self._last[1]


def add_by_key(totals: Floats, codes: Codes, values: Floats, factors: Floats | None = None) -> None:
    """Add each column of `values`, times its factor, to the row of `totals` that its code names."""
    add_by_code(values, np.ones(len(codes)) if factors is None else factors, codes, totals)


def add_products_by_key(totals: Floats, codes: Codes, values: Floats) -> None:
    """The same for the lower triangle of each column's cross-products."""
    add_products_by_code(np.ascontiguousarray(values.T), codes, totals)
