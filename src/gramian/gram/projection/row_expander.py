"""Rows written out in a descent's coordinates."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gramian.formula.algebra import resolve
from gramian.formula.layout import Indices, layout_of
from gramian.gram.cell_frames import packing_of
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import on_functions
from gramian.io.chunk import Chunk
from gramian.kernels.arithmetic.lanes import LINE, round_up
from gramian.kernels.rowwise.frame import ROUNDING
from gramian.kernels.rowwise.gather import gather_rows
from gramian.kernels.rowwise.maps import Sparse
from gramian.linalg.matrices import Floats, sparse_rows, transposed
from gramian.rows.encoder import Block, Encoder


@dataclass(frozen=True, eq=False)
class RowExpander:
    """From a block to padded rows of (z, y), each times the root of its weight."""

    encoder: Encoder
    careful: bool
    frame: Floats
    shares: Sparse
    """As `kernels.rowwise.gather` describes them."""
    width: int

    def encode(self, chunk: Chunk) -> Block:
        return self.encoder.encode(chunk, self.careful)

    def rows(self, parts: list[tuple[Block, Indices]]) -> Floats:
        """The usable rows among each block's (start, stop) runs."""
        out, filled = np.empty((sum(np.diff(runs).sum() for _, runs in parts), self.width)), 0
        for block, runs in parts:
            if block.layout is not None and len(runs):
                packing, (starts, *shares) = packing_of(block, self.frame), self.shares
                starts = np.r_[0, packing.spread(np.diff(starts)).cumsum()].astype(np.int64)
                filled += gather_rows(*packing.arguments, runs, (starts, *shares), out[filled:])
        return out[:filled]

    def all_rows(self, chunk: Chunk) -> Floats:
        return self.rows([(self.encode(chunk), runs_of_rows(chunk.rows, 128))])


def runs_of_rows(rows: int, length: int) -> Indices:
    starts = np.arange(0, rows, length)
    return np.stack([starts, np.minimum(starts + length, rows)], axis=1)


def expander_of(gram: Gram, encoder: Encoder, columns: Floats, factor: float) -> RowExpander:
    """For rows of these combinations of the working columns, times `factor`."""
    formula = encoder.formula
    sums, frame = gram.filled, gram.filled.frame.copy()
    if len(gram.formula.dot) < len(formula.dot):  # a leading column of ones became the intercept
        formula = resolve(gram.formula.text, formula.dot[1:])
    layout = layout_of(formula, sums.layout.kinds, sums.layout.max_columns)
    encoder = replace(encoder, formula=formula, known=sums.known(False)._replace(layout=layout))
    shares = sparse_rows(factor * transposed(on_functions(gram, columns)))
    frame[ROUNDING] = 1  # it is known already, so need not be looked for
    return RowExpander(encoder, gram.dropped > 0, frame, shares, round_up(columns.shape[2], LINE))
