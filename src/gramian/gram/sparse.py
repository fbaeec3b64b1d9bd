"""From sparse rows to their sums."""

from __future__ import annotations

import numpy as np

from gramian.design.encoding import Block, Encoder
from gramian.design.layout import NUMBER, layout_of
from gramian.gram.algebra import Floats
from gramian.gram.filling import UnscreenedError, sums_of
from gramian.gram.sums import Sums
from gramian.kernels.columns import ABSENT, entry
from gramian.kernels.sparse import sparse_moments
from gramian.passes import Threads
from gramian.sources.sparse import SparseColumns


def sparse_sums(encoder: Encoder, columns: SparseColumns) -> tuple[Sums | None, Floats]:
    """As `sums_of`, always in the exact mode."""
    formula, matrix, rows = encoder.formula, columns.source.matrix, columns.stop - columns.start
    layout = layout_of(formula, (NUMBER,) * len(formula.inputs), encoder.max_columns)
    weights = entry(columns.beside[encoder.weights]) if encoder.weights else ABSENT
    responses = [entry(columns.beside[node.value]) for node in formula.responses]

    # The weights and responses are dense, so the dense pass can frame, check and count them.
    alone = layout_of(formula.without_terms(), (), encoder.max_columns)
    block = Block(alone, rows, screened=False, table=np.array([weights, *responses], np.int64))
    dense, tally = sums_of(block, True, Threads(1))
    if dense is None:
        return None, tally
    size = len(layout.monomials)
    frame, moments = np.zeros((4, size)), np.empty((2, size, size))
    frame[:, alone.variable_places(layout)] = dense.frame
    table = np.array([weights, entry(matrix.data), *responses], np.int64)
    starts, indices = matrix.indptr[columns.start : columns.stop + 1], matrix.indices
    if not sparse_moments(starts, indices, table, frame, moments):
        raise UnscreenedError
    return Sums(layout, (), (), frame, moments), tally
