"""Numbers for keys that may run into millions, in order of first appearance.

Two keys get the same number if they are the same level of a factor, whatever their types.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from gramian.formula.layout import Indices
from gramian.formula.level_order import in_order
from gramian.io.chunk import Column, Labels, Numbers
from gramian.io.words import Words
from gramian.kernels.rowwise.hashing import number_keys, number_words
from gramian.linalg.tall import tall
from gramian.rows.keys import Codes, as_labels, spelled
from gramian.rows.levels import respellings, whole_value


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
        self._count, self._slots = 0, np.zeros(1, np.int32)
        self._known = np.zeros(0, np.int64)
        """The keys; or, if they are labels, where each ends in `_text`."""
        self._text: np.ndarray | None = None

    def __len__(self) -> int:
        return self._count

    @property
    def keys(self) -> Indices | Words:
        if self._text is None:
            return self._known[: self._count]
        return Words(self._known[: self._count + 1], self._text)

    def numbers(self, column: Column, insert: bool, out: Codes | None = None) -> Codes:
        """-1 for a key that is not known. A missing key's number means nothing."""
        if self._text is None and (whole := _as_whole(column)) is not None:
            return self._of_whole(whole, insert, out)
        if self._text is None and insert:
            self._hold(Words.of(spelled(self._known[: self._count])))
        labels = as_labels(column)
        used = np.zeros(len(labels.levels) + 1, bool)
        used[labels.codes] = True
        words, wanted = Words.of(labels.levels), np.flatnonzero(used[:-1])
        words = words if len(wanted) == len(words) else words.taken(wanted)
        lookup = np.full(len(used), -1, np.int32)
        lookup[wanted] = self._of_labels(words, insert, not isinstance(column, Labels))
        return np.asarray(lookup.take(labels.codes, out=out, mode="wrap"))

    def _hold(self, keys: Indices | Words, spare_bytes: int = 0) -> None:
        """Start again from these keys, with room for more."""
        room = max(4 << len(keys).bit_length() - 1, 1024) if len(keys) else 1024
        self._count, self._slots = 0, tall((2 * room,), np.int32)
        if isinstance(keys, Words):
            self._known = np.zeros(room + 1, np.int64)
            self._text = np.empty(4 * int(keys.ends[-1]) + spare_bytes, np.uint8)
            self._of_words(keys, True)
        else:
            self._known = tall((room,), np.int64, zeros=False)
            self.numbers(Numbers(keys), True)

    def _of_whole(self, keys: Indices, insert: bool, out: Codes | None) -> Codes:
        numbers, done = np.empty(len(keys), np.int32) if out is None else out, 0
        while True:
            done, self._count = number_keys(
                keys, done, self._slots, self._known, self._count, insert, numbers
            )
            if done == len(keys):
                return numbers
            self._hold(self.keys)

    def _of_words(self, words: Words, insert: bool) -> Codes:
        numbers, done = np.empty(len(words), np.int32), 0
        while True:
            held = self._slots, self._known, self._text, self._count
            done, self._count = number_words(words.ends, words.text, done, *held, insert, numbers)
            if done == len(words):
                return numbers
            self._hold(self.keys, len(words.text))

    def _of_labels(self, words: Words, insert: bool, by_value: bool) -> Codes:
        """New rows may spell a known number or date in another way."""
        if self._text is None:
            values = list(map(whole_value, words))
            numbers = self.numbers(Numbers(np.array([v or 0 for v in values], np.int64)), False)
            numbers[[value is None for value in values]] = -1
            return numbers
        numbers = self._of_words(words, insert)
        if len(new := np.flatnonzero(numbers < 0)):
            unseen = list(words.taken(new))
            others = respellings(unseen, cast(Words, self.keys), by_value, None)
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

    def numbers(
        self, columns: Sequence[Column], insert: bool = False, out: Codes | None = None
    ) -> Codes:
        numbers = self._keys[0].numbers(columns[0], insert, out)
        for keys, pairs, column in zip(self._keys[1:], self._pairs, columns[1:], strict=True):
            both = numbers.astype(np.int64) << 32 | keys.numbers(column, insert)
            numbers = pairs.numbers(Numbers(both), insert, out)
        return numbers

    def _key_numbers(self) -> list[Indices]:
        """For each column, its key's number in each cell."""
        cells, found = np.arange(len(self)), list[Indices]()
        for pairs in self._pairs[::-1]:
            both = np.asarray(pairs.keys)[cells]
            cells, found = both >> 32, [both & 0xFFFF_FFFF, *found]
        return [cells, *found]

    def columns(self) -> list[Labels | Numbers]:
        """For each column, its key in each cell."""
        return [
            Labels(numbers.astype(np.int32), keys)
            if isinstance(keys := index.keys, Words)
            else Numbers(keys[numbers])
            for index, numbers in zip(self._keys, self._key_numbers(), strict=True)
        ]

    def values(self) -> list[np.ndarray]:
        """The same as whole numbers, or as strings."""
        return [
            c.values if isinstance(c, Numbers) else np.array(tuple(c.levels), object)[c.codes]
            for c in self.columns()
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
