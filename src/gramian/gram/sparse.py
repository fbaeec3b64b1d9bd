"""From sparse rows to their sums."""

from __future__ import annotations

import numpy as np

from gramian.design.encoding import Block, Encoder
from gramian.design.layout import NUMBER, layout_of
from gramian.gram.algebra import Floats
from gramian.gram.factor import certifies
from gramian.gram.filling import UnscreenedError, sums_of
from gramian.gram.sums import Sums
from gramian.kernels.columns import ABSENT, entry
from gramian.kernels.lanes import LINE, round_up
from gramian.kernels.sparse import PLAIN_TERMS, sparse_moments, survey_sparse
from gramian.passes import Threads
from gramian.sources.sparse import SparseColumns


def sparse_sums(
    encoder: Encoder, columns: SparseColumns, exact: bool
) -> tuple[Sums | None, Floats]:
    """What `sums_of` gives for a dense block."""
    formula, matrix, rows = encoder.formula, columns.source.matrix, columns.stop - columns.start
    layout = layout_of(formula, (NUMBER,) * len(formula.inputs), encoder.max_columns)
    weights = entry(columns.beside[encoder.weights], rows) if encoder.weights else ABSENT
    responses = [entry(columns.beside[node.value], rows) for node in formula.responses]

    # The weights and responses are dense, so the dense pass can frame, check and count them.
    alone = layout_of(formula.without_terms(), (), encoder.max_columns)
    block = Block(alone, rows, screened=False, table=np.array([weights, *responses], np.int64))
    dense, tally = sums_of(block, True, Threads(1))
    if dense is None:
        return None, tally
    size, shared = len(layout.monomials), np.array(alone.variable_places(layout))
    frame, moments = np.zeros((4, size)), np.empty((2, size, size))
    frame[:, shared] = dense.frame
    table = np.array([weights, entry(matrix.data, len(matrix.indices)), *responses], np.int64)
    stored = (matrix.indptr[columns.start : columns.stop + 1], matrix.indices, table, frame)
    if (longest := survey_sparse(*stored)) < 0:
        raise UnscreenedError
    # Plain sums pay only if moving them to the totals takes less time than making them.
    products = (stored[0][-1] - stored[0][0]).item() ** 2 / rows
    plain = not exact and products > max(size**2 * (1 + longest / PLAIN_TERMS) / 2, 1e6)
    for exact in (False, True)[not plain :]:
        triangles = np.zeros((3, round_up(size * (size + 1) // 2, LINE)))
        sparse_moments(*stored, exact, triangles, moments)
        moments[:, shared[:, None], shared] = dense.moments
        if exact or certifies(moments, layout.first_response, Threads(1)):
            break
    return Sums(layout, (), (), frame, moments), tally
