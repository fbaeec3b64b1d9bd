"""A fitted model's absorbed effects: all that predictions need, and none of the links."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gramian.errors import GramianError
from gramian.formula.layout import Indices
from gramian.formula.parts import Effect
from gramian.gram.absorbed.connections import NULLS, Components
from gramian.gram.absorbed.level_sums import keys_for
from gramian.gram.absorbed.locator import Locator, combined, subtract
from gramian.gram.absorbed.saved_keys import keys_from_json, keys_to_json
from gramian.gram.absorbed.terms import SlopeBases
from gramian.gram.absorbed.within import Within
from gramian.io.chunk import Chunk, Mask
from gramian.io.codec import Document, decoded, encoded, require
from gramian.io.lazy_polars import pl
from gramian.io.subsets import column_at
from gramian.linalg.matrices import Floats
from gramian.linalg.tall import padded
from gramian.rows.encoder import Block
from gramian.rows.keys import as_labels, spelled

_NULL_TOLERANCE = 1e-7


def _unknown(
    effects: Sequence[Effect], block: Block, chunk: Chunk, rows: Mask, cause: str
) -> GramianError:
    row, levels = int(rows.argmax()), []
    for effect in effects:
        keys = (as_labels(column_at(key, slice(row, row + 1))) for key in keys_for(block, effect))
        levels.append(f"{effect.name} is {'^'.join(key.levels[key.codes[0]] for key in keys)!r}")
    return GramianError(
        f"{' and '.join(levels)} at {chunk.place(row)}, {cause}. To predict NaN for such rows, "
        'pass unseen="nan" (--unseen nan).'
    )


@dataclass(frozen=True, eq=False)
class LevelEffects:
    locator: Locator
    tables: list[Floats]
    """Shaped (levels, terms, columns): minus the effects about the model's frame, their part of
    each aliased column, and the null vectors over their tolerance."""
    constant: float
    """What the first effect's levels gain when the model's columns are not shifted."""
    pairs: list[Components]

    @classmethod
    def of(cls, within: Within, rows: Floats, constant: float) -> LevelEffects | None:
        """`rows` combine the functions into the mean less the response, and into any nulls."""
        if (absorption := within.absorption) is None:
            return None
        tables = []
        for table, nulls, alive in zip(
            combined(absorption.coef, within.in_absorption(rows)),
            absorption.nulls,
            absorption.singletons.alive,
            strict=True,
        ):
            table = np.concatenate([table[:, :, : rows.shape[1]], nulls / _NULL_TOLERANCE], axis=2)
            table[~alive] = np.nan  # a singleton's effect would spell out its response
            tables.append(table)
        return cls(absorption.locator, tables, constant, absorption.connections.pairs)

    @cached_property
    def _padded(self) -> list[Floats]:
        return list(map(padded, self.tables))

    def in_rows(self, block: Block, chunk: Chunk, refuse: bool) -> tuple[Floats, Mask]:
        """The effects' sum in each row, and under it minus their part of each aliased column.

        Also the rows in which that is known. `refuse` stops at a new level, and at levels that
        nothing links. A level that had only singletons gives NaN in any case.
        """
        located, effects = self.locator.locate(block), block.functions[0].formula.effects
        usable = (
            np.ones(block.rows, bool) if block.screening.usable is None else block.screening.usable
        )
        for effect, (codes, _) in zip(effects, located, strict=True):
            if refuse and (unseen := usable & (codes < 0)).any():
                raise _unknown([effect], block, chunk, unseen, "a level that the fit never saw")
            usable = usable & (codes >= 0)
        values = np.zeros((self.tables[0].shape[2], block.rows))
        subtract(self._padded, located, values)
        unlinked = usable & (np.abs(values[-NULLS:]) > 1).any(axis=0)
        if refuse and unlinked.any():
            cause = "but the fitted rows do not link these levels, or determine their slopes"
            raise _unknown(effects, block, chunk, unlinked, cause)
        return values[:-NULLS], usable & ~unlinked & ~np.isnan(values[0])

    def without_aliased(self) -> tuple[LevelEffects, Mask]:
        """With only the aliased columns in which the levels do not differ; and which those are."""
        kept = np.ones(self.tables[0].shape[2], bool)
        for table in self.tables:
            spans = np.nanmax(table, axis=0) - np.nanmin(table, axis=0)
            kept[1:-NULLS] &= (spans[:, 1:-NULLS] < 1e-3).all(axis=0)
        return replace(self, tables=[table[:, :, kept] for table in self.tables]), kept[1:-NULLS]

    def _estimates(self, number: int, effect: Effect) -> Floats:
        """Each level's intercept, and its slopes on the variables as they were given."""
        values, slopes = -self.tables[number][:, :, 0], self.locator.slopes[number]
        if slopes is None:
            return values
        raw = np.einsum("lt,ltv->lv", values, slopes.bases[:, :, 0])
        raw[:, 1:] *= slopes.frame[2]
        raw[:, 0] -= np.einsum("lv,v->l", raw[:, 1:], slopes.frame[0])
        return np.asarray(raw[:, -effect.terms :])

    def frame(self, effects: tuple[Effect, ...]) -> pl.DataFrame:
        """In each pair's components, the second effect's first level is zero."""
        estimates = [self._estimates(number, effect) for number, effect in enumerate(effects)]
        orders = [index.order() for index in self.locator.indexes]
        orders = [o[~np.isnan(own[o, 0])] for o, own in zip(orders, estimates, strict=True)]
        components = [np.zeros(len(own), np.int64) for own in estimates]
        for pair in self.pairs[::-1]:
            (first, second), labels = pair
            references = np.unique(labels[1][orders[second]], return_index=True)[1]
            shifts = estimates[second][orders[second][references], 0]
            estimates[second][:, 0] -= shifts[labels[1]]
            estimates[first][:, 0] += shifts[labels[0]]
            # Components are numbered as they first appear among the first effect's levels.
            numbers = _in_order_of_appearance(labels[0][orders[first]])
            for member, own in zip(pair.effects, labels, strict=True):
                both = components[member] * pair.number + numbers[own]
                components[member] = np.unique(both, return_inverse=True)[1]
        if with_levels := [number for number, effect in enumerate(effects) if effect.intercept]:
            estimates[with_levels[0]][:, 0] += self.constant
        frames = []
        for number, (effect, order) in enumerate(zip(effects, orders, strict=True)):
            keys = [pl.Series(spelled(v[order])) for v in self.locator.indexes[number].values()]
            levels = pl.select(pl.concat_str(keys, separator="^")).to_series()
            names = [effect.name] * effect.intercept
            names += [f"{effect.name}[[{slope.label}]]" for slope in effect.slopes]
            component = np.unique(components[number][order], return_inverse=True)[1] + 1
            for name, values in zip(names, estimates[number][order].T, strict=True):
                columns = {"level": levels, "estimate": values, "component": component}
                frames.append(pl.DataFrame({"factor": name, **columns}))
        return pl.concat(frames)

    def to_json(self) -> Document:
        """The levels are sorted, since their order of appearance would tell of the links."""
        orders = [index.order() for index in self.locator.indexes]
        effects = [
            {
                "keys": keys_to_json(index, order),
                "table": encoded(table[order]),
                "slopes": slopes and encoded(slopes._replace(bases=slopes.bases[order])),
            }
            for index, slopes, table, order in zip(*self.locator, self.tables, orders, strict=True)
        ]
        pairs = [
            [
                [effect, labels[orders[effect]].tolist()]
                for effect, labels in zip(*pair, strict=True)
            ]
            for pair in self.pairs
        ]
        return {"effects": effects, "constant": encoded(self.constant), "pairs": pairs}

    @classmethod
    def from_json(cls, saved: Document) -> LevelEffects:
        indexes = [keys_from_json(each["keys"], len(each["keys"])) for each in saved["effects"]]
        slopes = [decoded(SlopeBases | None, each["slopes"]) for each in saved["effects"]]
        tables = [decoded(Floats, each["table"]) for each in saved["effects"]]
        pairs = [
            Components((first, second), (np.array(own, np.int64), np.array(theirs, np.int64)))
            for (first, own), (second, theirs) in saved["pairs"]
        ]
        return cls(Locator(indexes, slopes), tables, decoded(float, saved["constant"]), pairs)

    def require_fit(self, effects: tuple[Effect, ...], aliased: int) -> None:
        """Kernels will index by these shapes, which a damaged file could change."""
        for effect, index, slopes, table in zip(effects, *self.locator, self.tables, strict=True):
            size, variables = (len(index), effect.terms), len(effect.slopes)
            require(table.shape == (*size, 1 + aliased + NULLS), "wrong effects")
            shapes = slopes and (slopes.bases.shape, slopes.frame.shape)
            expected = ((*size, 2, 1 + variables), (3, variables)) if variables else None
            require(shapes == expected and index.width == len(effect.keys), "wrong effects")
        for pair in self.pairs:
            lengths = [(len(self.tables[effect]),) for effect in pair.effects]
            require([labels.shape for labels in pair.labels] == lengths, "wrong components")


def _in_order_of_appearance(labels: Indices) -> Indices:
    """A new number for each label."""
    return np.argsort(np.argsort(np.unique(labels, return_index=True)[1]))
