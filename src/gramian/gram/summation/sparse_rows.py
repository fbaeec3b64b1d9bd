"""From sparse rows to their sums."""

from __future__ import annotations

import numpy as np

from gramian.formula.layout import NUMBER, layout_of
from gramian.gram.summation.dense_rows import sums_of
from gramian.gram.summation.driver import Attempt, UnscreenedError, certified
from gramian.gram.sums import Sums
from gramian.io.memory.sparse import SparseColumns
from gramian.kernels.arithmetic.lanes import LINE, round_up
from gramian.kernels.rowwise.addresses import ABSENT, entry
from gramian.kernels.rowwise.frame import SOUND
from gramian.kernels.rowwise.sparse_moments import PLAIN_TERMS, sparse_moments, survey_sparse
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import Block, Encoder
from gramian.threads import ONE_THREAD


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
    dense, tally = sums_of(block, True, ONE_THREAD)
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

    def backend(exactly: bool, thorough: bool) -> Attempt:
        triangles = np.zeros((3, round_up(size * (size + 1) // 2, LINE)))
        sparse_moments(*stored, exactly, triangles, moments)
        moments[:, shared[:, None], shared] = dense.moments
        return Attempt(SOUND, frame, moments)

    certified(backend, layout, plain, True, ONE_THREAD)
    return Sums(layout, (), (), frame, moments), tally
