"""Numbers for keys that may run into millions, in order of first appearance.

Two keys get the same number if they are the same level of a factor, whatever their types.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from gramian.formula.layout import Indices
from gramian.formula.level_order import in_order
from gramian.io.chunk import Column, Labels, Numbers
from gramian.kernels.rowwise.hashing import number_keys
from gramian.rows.keys import Codes, as_labels, spelled
from gramian.rows.levels import respellings, whole_value

_NOT_LOOKED_UP = -2


def _as_whole(column: Column) -> Indices | None:
    """The values, if they are whole numbers that fit 64 bits. Missing ones become 0."""
    if not isinstance(column, Numbers) or column.values.dtype == bool:
        return None
    values = column.values
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), 0, values)
        if not ((np.abs(values) < 2.0**63) & (values == np.trunc(values))).all():
            return None
    elif values.dtype == np.uint64 and values.max(initial=0) >= 2**63:
        return None
    whole = np.require(values, np.int64, ["C", "A"]).view()
    whole.flags.writeable = False  # as a frame's columns are, so that one compilation serves
    return whole


class KeyIndex:
    """One column's keys. They are held as whole numbers until one is not, and then as labels."""

    def __init__(self) -> None:
        self._count, self._known = 0, np.zeros(0, np.int64)
        self._slots = np.zeros(1, np.int32)
        self._by_label: dict[str, int] | None = None
        self._recent: tuple[tuple[str, ...], Codes] = (), np.zeros(1, np.int32)

    def __len__(self) -> int:
        return self._count if self._by_label is None else len(self._by_label)

    @property
    def values(self) -> np.ndarray:
        """Whole numbers, or else strings as objects."""
        if self._by_label is None:
            return self._known[: self._count]
        return np.array(list(self._by_label), object)

    def numbers(self, column: Column, insert: bool) -> Codes:
        """-1 for a key that is not known. A missing key's number means nothing."""
        if self._by_label is None and (whole := _as_whole(column)) is not None:
            return self._of_whole(whole, insert)
        if self._by_label is None and insert:
            self._by_label = dict(zip(spelled(self.values), range(len(self)), strict=True))
        labels, (levels, lookup) = as_labels(column), self._recent
        if labels.levels is not levels:  # a table's chunks may share their levels
            lookup = np.append(np.full(len(labels.levels), _NOT_LOOKED_UP, np.int32), np.int32(-1))
        numbers = lookup.take(labels.codes)
        if numbers.min(initial=0) == _NOT_LOOKED_UP:
            used = np.zeros(len(lookup), bool)
            used[labels.codes] = True
            wanted = np.flatnonzero(used & (lookup == _NOT_LOOKED_UP))
            names = list(map(labels.levels.__getitem__, wanted.tolist()))
            lookup[wanted] = self._of_labels(names, insert, not isinstance(column, Labels))
            numbers = lookup.take(labels.codes)
        self._recent = labels.levels, lookup
        return numbers

    def _of_whole(self, keys: Indices, insert: bool) -> Codes:
        numbers, done = np.empty(len(keys), np.int32), 0
        while True:
            done, self._count = number_keys(
                keys, done, self._slots, self._known, self._count, insert, numbers
            )
            if done == len(keys):
                return numbers
            earlier, room = self.values, max(4 * self._count, 1024)
            self._count, self._known = 0, np.empty(room, np.int64)
            self._slots = np.zeros(2 * room, np.int32)
            self.numbers(Numbers(earlier), True)

    def _of_labels(self, names: list[str], insert: bool, by_value: bool) -> Codes:
        if (known := self._by_label) is None:
            values = list(map(whole_value, names))
            numbers = self.numbers(Numbers(np.array([v or 0 for v in values], np.int64)), False)
            numbers[[value is None for value in values]] = -1
            return numbers
        numbers = np.fromiter(map(known.get, names, repeat(-1)), np.int32, len(names))
        if not len(new := np.flatnonzero(numbers < 0)):
            return numbers
        unseen = list(map(names.__getitem__, new.tolist()))
        if insert:
            numbers[new] = fresh = range(len(known), len(known) + len(new))
            known.update(zip(unseen, fresh, strict=True))
        else:
            others = respellings(unseen, tuple(known), by_value, None)
            numbers[new] = [others.get(name, -1) for name in unseen]
        return numbers


class CellIndex:
    """The cells of one or more columns' keys that occur."""

    def __init__(self, columns: int) -> None:
        self.width = columns
        self._keys = [KeyIndex() for _ in range(columns)]
        self._pairs = [KeyIndex() for _ in range(columns - 1)]

    def __len__(self) -> int:
        return len((self._pairs or self._keys)[-1])

    def numbers(self, columns: Sequence[Column], insert: bool = False) -> Codes:
        numbers = self._keys[0].numbers(columns[0], insert)
        for keys, pairs, column in zip(self._keys[1:], self._pairs, columns[1:], strict=True):
            both = numbers.astype(np.int64) << 32 | keys.numbers(column, insert)
            numbers = pairs.numbers(Numbers(both), insert)
        return numbers

    def _key_numbers(self) -> list[Indices]:
        """For each column, its key's number in each cell."""
        cells, found = np.arange(len(self)), list[Indices]()
        for pairs in self._pairs[::-1]:
            both = pairs.values[cells]
            cells, found = both >> 32, [both & 0xFFFF_FFFF, *found]
        return [cells, *found]

    def values(self) -> list[np.ndarray]:
        """For each column, its key in each cell."""
        pairs = zip(self._keys, self._key_numbers(), strict=True)
        return [keys.values[numbers] for keys, numbers in pairs]

    def columns(self) -> list[Column]:
        """The same, as columns that another index can number."""
        return [
            Labels(numbers.astype(np.int32), tuple(values))
            if (values := keys.values).dtype == object
            else Numbers(values[numbers])
            for keys, numbers in zip(self._keys, self._key_numbers(), strict=True)
        ]

    def order(self) -> Indices:
        """The cells in the order of a factor's levels."""
        ranks = []
        for column in self.columns():
            if isinstance(column, Labels):
                rank = {name: place for place, name in enumerate(in_order(column.levels))}
                ranks.append(np.array([rank[name] for name in column.levels])[column.codes])
            else:
                ranks.append(np.asarray(column[0]))
        return np.lexsort(ranks[::-1])
