"""What one pass keeps for absorbed effects: each level's sums, and the links between levels.

All sums are in double-double, since the effects may explain nearly all of a column.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gramian.errors import GramianError
from gramian.formula.layout import Indices, Layout
from gramian.formula.parts import Effect
from gramian.gram.absorbed.links import Links, by_cell, count_of, joined_links
from gramian.gram.absorbed.saved_keys import keys_from_json, keys_to_json
from gramian.gram.sums import Sums
from gramian.io.chunk import Column
from gramian.io.codec import Document, decoded, encoded, require
from gramian.io.subsets import column_at
from gramian.kernels.absorbed.level_sums import read_column, sum_by_level
from gramian.kernels.absorbed.tables import add_paired
from gramian.kernels.arithmetic.lanes import QUAD, round_up
from gramian.kernels.rowwise.frame import EXPONENT, ORIGIN, ROUNDING
from gramian.linalg.matrices import Floats, product
from gramian.linalg.tall import tall
from gramian.rows.encoder import Block
from gramian.rows.key_index import CellIndex
from gramian.threads import memory_limit

_COPIES = 3
"""Solving takes about this many times the memory of the sums."""
_MERGED_FROM = 2**21
"""From this many links on, those of each cell are merged if that leaves few."""


def keys_for(block: Block, effect: Effect) -> list[Column]:
    nodes = block.functions[0].formula.keys
    by_text = {node.text: column for node, column in zip(nodes, block.keys, strict=True)}
    return [by_text[key.text] for key in effect.keys]


def slopes_of(block: Block) -> Floats:
    """The values of the formula's `slopes`, shaped (slopes, 2, rows)."""
    layout = block.functions[0]
    values = np.empty((len(layout.formula.slopes), 2, block.rows))
    for node, out in zip(layout.formula.slopes, values, strict=True):
        read_column(block.table[layout.variable_numbers[node.text]], out)
    return values


def variables_of(layout: Layout, effect: Effect) -> Indices:
    """The constant and the effect's slopes, by number."""
    return np.array([0, *(layout.variable_numbers[node.text] for node in effect.slopes)])


def _is_near(outline: Sums, total: Sums) -> bool:
    """Whether a frame still suits all the rows so far."""
    count = outline.frame.shape[1]
    frame, moments = total.frame[:, :count], total.moments[0]
    with np.errstate(all="ignore"):
        spreads = np.sqrt(moments.diagonal()[:count] / moments[0, 0]) * np.exp2(frame[EXPONENT])
        near = np.abs(frame[ORIGIN] - outline.frame[ORIGIN]) <= 8 * spreads
    return bool(near.all() and np.abs(frame[EXPONENT] - outline.frame[EXPONENT]).max() < 40)


def _outline_of(total: Sums) -> Sums:
    """With a frame that all cells share."""
    shared = total.frame[:, : len(total.layout.variables) + 1].copy()
    return total.outline()._replace(frame=shared)


def _moved(table: Floats, effect: Effect, source: Sums, target: Sums) -> Floats:
    """A table in terms of other functions, or of another frame."""
    change = source.map_into(target)
    own, theirs = (variables_of(sums.layout, effect) for sums in (source, target))
    terms = change[:, theirs[:, None], own]
    weight_shift = 2 * int(source.frame[EXPONENT, 0] - target.frame[EXPONENT, 0])
    levels, size = len(table), change.shape[1]
    moved = tall((levels, len(own), 2, round_up(size, QUAD)))
    for start in range(0, levels, 2**14):
        part = table[start : start + 2**14, :, :, : change.shape[2]].transpose(2, 3, 1, 0)
        part = product(change, part.reshape(2, change.shape[2], -1)).reshape(2, size, len(own), -1)
        part = product(terms, part.swapaxes(1, 2).reshape(2, len(own), -1))
        part = np.ldexp(part, weight_shift).reshape(2, len(own), size, -1)
        moved[start : start + 2**14, :, :, :size] = part.transpose(3, 1, 0, 2)
    return moved


class LevelSums:
    """It is filled in place, and does not change once a Gram holds it."""

    def __init__(self, total: Sums, counts_rows: bool) -> None:
        self.outline, effects = _outline_of(total), total.layout.formula.groupings
        self.indexes = [CellIndex(len(effect.keys)) for effect in effects]
        width = round_up(total.numbering.size, QUAD)
        self._tables = [np.zeros((0, 1 + len(effect.slopes), 2, width)) for effect in effects]
        self._rows = [np.zeros(0, np.int64) for _ in effects] if counts_rows else []
        self.links: list[Links] = []
        """Only if there are several effects."""

    @property
    def effects(self) -> tuple[Effect, ...]:
        return self.outline.layout.formula.groupings

    @property
    def levels(self) -> list[int]:
        return list(map(len, self.indexes))

    @property
    def tables(self) -> list[Floats]:
        """Shaped (levels, 1 + slopes, 2, width): the sums of the weight times each function, and
        of that times each slope."""
        return [table[:count] for table, count in zip(self._tables, self.levels, strict=True)]

    def rows(self, effect: int) -> Indices:
        """Each level's rows; with frequency weights, the rows that they stand for."""
        if self._rows:
            return self._rows[effect][: self.levels[effect]]
        unit, rows = self.outline.weight_unit, np.empty(self.levels[effect], np.int64)
        np.multiply(self.tables[effect][:, 0, 0, 0], unit, out=rows, casting="unsafe")
        return rows

    @property
    def nbytes(self) -> int:
        links = (array for part in self.links for array in part)
        return sum(array.nbytes for array in (*self.tables, *links))

    def _make_room(self, share: float | None = None) -> None:
        """`share` is how much of the source has been read."""
        for number, (table, count) in enumerate(zip(self._tables, self.levels, strict=True)):
            if count <= len(table):
                continue
            level_bytes = 8 * math.prod(table.shape[1:])
            most = min(memory_limit() // (_COPIES * level_bytes), 2**31 - 1)
            if count > most:
                raise GramianError(
                    f"The effect {self.effects[number].label} has {count:,} levels or more, which "
                    f"need {1e-9 * _COPIES * level_bytes * count:.3g} GB: more than this machine "
                    "has. Is it an ID of single rows? If not, use fewer columns or more memory."
                )
            # Pages that are never touched cost nothing, so a generous guess saves copying.
            room = min(int(1.1 * count / share) if share else 2 * count, most)
            self._tables[number] = tall((max(room, count), *table.shape[1:]))
            self._tables[number][: len(table)] = table
            if self._rows:
                self._rows[number] = np.append(
                    self._rows[number], np.zeros(len(self._tables[number]) - len(table), np.int64)
                )

    def _move(self, outline: Sums) -> None:
        pairs = zip(self.tables, self.effects, strict=True)
        self._tables = [_moved(table, effect, self.outline, outline) for table, effect in pairs]
        self._rows = [
            rows[: len(table)] for rows, table in zip(self._rows, self._tables, strict=False)
        ]
        self.outline = outline

    def _link(self, links: Links, levels: list[int]) -> None:
        self.links.append(links)
        few_cells = max(4 * math.prod(levels), _MERGED_FROM) <= count_of(self.links)
        if few_cells and not len(links.slopes):
            self.links = [by_cell(self.links, levels)]

    def numbered(self, block: Block) -> Links:
        """A block's rows as links, with the code -1 where a row is not used."""
        weights = block.held[0]
        used = None if weights is None or weights.all() else np.flatnonzero(weights)
        weights = np.zeros(0) if weights is None or weights.dtype == bool else weights.astype(float)
        codes = tall((len(self.effects), block.rows), np.int32, zeros=False)
        for effect, index, own in zip(self.effects, self.indexes, codes, strict=True):
            keys = keys_for(block, effect)
            if used is None:
                index.numbers(keys, True, own)
            else:
                own[:] = -1
                own[used] = index.numbers([column_at(key, used) for key in keys], True)
        return Links(codes, weights, slopes_of(block) if len(codes) > 1 else np.zeros((0, 2, 0)))

    def prepare(self, block: Block, total: Sums, share: float | None) -> None:
        """Make ready for a numbered block. `total` has all rows so far, these too."""
        pairs = zip(self.outline.levels, block.levels, strict=True)
        levels = tuple(tuple(dict.fromkeys(own + new)) for own, new in pairs)
        if levels != self.outline.levels or not _is_near(self.outline, total):
            self._move(_outline_of(total)._replace(levels=levels))
        self._make_room(share)

    def add_rows(self, block: Block, links: Links, levels: list[int]) -> None:
        """Meanwhile another thread may number later blocks. `levels` are the counts so far."""
        (layout, numbering), (codes, weights, _) = block.functions, links
        targets = [
            (number, variable, table.ctypes.data + term * table.strides[1], table[0].size)
            for number, table in enumerate(self._tables)
            for term, variable in enumerate(variables_of(layout, self.effects[number]).tolist())
        ]
        table, frame = block.table.copy(), self.outline.frame.copy()
        scaled = self.outline.scaled_weights(weights)
        table[0], frame[EXPONENT, 0], frame[ROUNDING] = 0, 0, 1
        places = layout.places(block.levels, layout, self.outline.levels)
        arguments = (table, frame, layout.parents, numbering.entries, block.cells, places, scaled)
        sum_by_level(*arguments, codes, np.array(targets), self._tables[0].shape[3])
        used = None if block.held[0] is None or codes[0].min() >= 0 else codes[0] >= 0
        for rows, own in zip(self._rows, codes, strict=False):
            np.add.at(rows, own if used is None else own[used], 1)
        if len(codes) > 1:
            self._link(links if used is None else links.taken(used), levels)

    def closed(self, total: Sums) -> Sums:
        """After the last rows: `total` in the terms of these sums."""
        if total.levels != self.outline.levels:
            self._move(_outline_of(total))
        frame = self.outline.frame.copy()
        frame[ROUNDING] = total.frame[ROUNDING, : frame.shape[1]]
        if not np.array_equal(frame, total.frame):
            moved = total._replace(frame=frame).emptied()
            total.add_to(moved)
            total = moved
        self.outline = total.outline()
        return total

    @classmethod
    def merged(cls, parts: Sequence[LevelSums], total: Sums) -> LevelSums:
        whole = cls(total, bool(parts[0]._rows))
        for part in parts:
            pairs = zip(whole.indexes, part.indexes, strict=True)
            numbers = [index.numbers(theirs.columns(), True) for index, theirs in pairs]
            whole._make_room(1.0)
            for number, (effect, table) in enumerate(zip(whole.effects, part.tables, strict=True)):
                moved = _moved(table, effect, part.outline, whole.outline)
                sums = whole._tables[number][numbers[number]]
                add_paired(*(each.reshape(-1, *moved.shape[2:]) for each in (sums, moved)), 1.0)
                whole._tables[number][numbers[number]] = sums
                if whole._rows:
                    whole._rows[number][numbers[number]] += part.rows(number)
            for links in part.links:
                codes = [own.take(old) for own, old in zip(numbers, links.codes, strict=True)]
                whole._link(links._replace(codes=np.array(codes)), whole.levels)
        return whole

    def __getstate__(self) -> dict[str, object]:
        """Without the spare room."""
        rows = [self.rows(number) for number in range(len(self._rows))]
        return vars(self) | {"_tables": self.tables, "_rows": rows}

    def to_json(self) -> Document:
        links = joined_links(self.links) if self.links else None
        return {
            "outline": encoded(self.outline),
            "keys": [keys_to_json(index) for index in self.indexes],
            "tables": encoded(self.tables),
            "rows": encoded([self.rows(number) for number in range(len(self._rows))]),
            "links": links and encoded([links.codes, links.weights[None], links.slopes]),
        }

    @classmethod
    def from_json(cls, saved: Document) -> LevelSums:
        """Kernels will index by all of this, so every shape and code is checked."""
        found = cls(decoded(Sums, saved["outline"]), False)
        shapes = [table.shape[1:] for table in found._tables]
        pairs = zip(saved["keys"], found.effects, strict=True)
        found.indexes = [keys_from_json(keys, len(effect.keys)) for keys, effect in pairs]
        found._tables = list(decoded(tuple[Floats, ...], saved["tables"]))
        found._rows = [rows.copy() for rows in decoded(tuple[Indices, ...], saved["rows"])]
        expected = [(count, *shape) for count, shape in zip(found.levels, shapes, strict=True)]
        require([table.shape for table in found._tables] == expected, "wrong sums by level")
        require([len(rows) for rows in found._rows] in ([], found.levels), "wrong sums by level")
        require(all((table[:, 0, 0, 0] > 0).all() for table in found._tables), "an empty level")
        if len(found.effects) > 1:
            codes, weights, slopes = decoded(tuple[Floats, ...], saved["links"])
            count, variables = codes.shape[1], len(found.outline.layout.formula.slopes)
            require(codes.shape == (len(found.effects), count) and count, "wrong links")
            require(((codes >= 0) & (found.levels > codes.T).T).all(), "wrong links")
            require(weights.shape in ((1, 0), (1, count)), "wrong links")
            require(slopes.shape == (variables, 2, count), "wrong links")
            found.links = [Links(codes.astype(np.int32), weights[0], slopes)]
        return found
