"""Rows' levels of the absorbed effects, and the values that tables have for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramian.gram.absorbed.level_sums import keys_for, slopes_of
from gramian.gram.absorbed.terms import SlopeBases
from gramian.kernels.absorbed.tables import add_by_row, subtract_transposed
from gramian.kernels.arithmetic.lanes import QUAD, round_up
from gramian.linalg.matrices import Floats
from gramian.linalg.tall import multiplied, padded
from gramian.rows.encoder import Block
from gramian.rows.key_index import CellIndex
from gramian.rows.keys import Codes

_ONES = np.zeros(0)


class Located(NamedTuple):
    """One effect, in a block's rows."""

    codes: Codes
    """-1 for a level that is not known."""
    terms: list[Floats]
    """Each term's values; empty for an intercept."""


class Locator(NamedTuple):
    indexes: Sequence[CellIndex]
    slopes: Sequence[SlopeBases | None]

    def locate(self, block: Block) -> list[Located]:
        formula, found = block.functions[0].formula, []
        texts, values = [node.text for node in formula.slopes], slopes_of(block)
        for effect, index, slopes in zip(formula.effects, self.indexes, self.slopes, strict=True):
            codes, terms = index.numbers(keys_for(block, effect)), [_ONES] * effect.intercept
            if slopes is not None:
                own = values[[texts.index(node.text) for node in effect.slopes]]
                sloped = range(len(terms), effect.terms)
                terms += [slopes.evaluate(term, codes, own)[0] for term in sloped]
            found.append(Located(codes, terms))
        return found


def subtract(
    tables: Sequence[Floats], located: Sequence[Located], values: Floats, rows: slice = slice(None)
) -> None:
    """Take from each row of `values` the effects in that column of the tables."""
    sums = np.zeros((values.shape[1], round_up(len(values), QUAD)))
    for table, (codes, terms) in zip(tables, located, strict=True):
        assert len(sums) == len(codes[rows]) and sums.shape[1] <= table.shape[2]
        for term, multipliers in enumerate(terms):
            add_by_row(sums, codes[rows], multipliers[rows], table, term)
    subtract_transposed(values, sums)


def combined(tables: Sequence[Floats], rows: Floats) -> list[Floats]:
    """Tables with a column for each function, as ones with a column for each combination."""
    right = padded(rows[0].T)
    return [
        multiplied(table.reshape(-1, table.shape[2]), right).reshape(*table.shape[:2], -1)
        for table in tables
    ]
