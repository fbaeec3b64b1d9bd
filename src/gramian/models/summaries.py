"""A model's data without a fit: its Gram, and its design matrix."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from gramian.design.encoding import Encoder
from gramian.gram.algebra import Floats, mapped, transposed, widened
from gramian.gram.gram import Gram
from gramian.gram.summarizing import summarize_rows
from gramian.inference.prediction import combine, on_functions
from gramian.models.inputs import gram_of, rows_of
from gramian.models.options import Options, check_options
from gramian.sources import fork
from gramian.sources.chunk import Chunk
from gramian.sources.replay import Replay

if TYPE_CHECKING:
    import polars as pl


def summarize(data: Any, source: Any = None, /, **options: Unpack[Options]) -> Gram:
    """Read `(formula, source)` or `(X, y)` once into a Gram, which any estimator can fit."""
    return gram_of(data, source, options, several=True)


def _matrix_rows(encoder: Encoder, frame: Floats, columns: Floats, chunk: Chunk) -> Floats:
    block, count = encoder.encode(chunk, True), columns.shape[1]
    if block.layout is None:
        return np.empty((count, 0))
    values = np.empty((count, block.rows))
    combine(block, frame, columns, count, True, values)
    return values if block.screening.usable is None else values[:, block.screening.usable]


def design_matrix(formula: str, source: Any, /, **options: Unpack[Options]) -> pl.DataFrame:
    """The columns that a formula makes of the usable rows, as R's `model.matrix` gives them."""
    check_options(options)
    rows = rows_of(formula, source, options)
    rows = rows._replace(source=Replay(rows.source))
    gram = summarize_rows(rows, exact=True)
    design, sums, size = gram.design, gram.filled, len(gram.names)
    in_working = mapped(design.forward, widened(np.eye(len(design.exponents))))[:, :size]
    columns = on_functions(gram, transposed(in_working))
    columns = np.ldexp(columns, design.exponents[:size, None].astype(int))
    encoder = replace(rows.encoder, known=sums.known(refuse_unseen=False))
    values = np.concatenate(list(rows.map(partial(_matrix_rows, encoder, sums.frame, columns))), 1)
    # Expanding a product about its origins leaves rounding of 1e-32 where the value is zero.
    values[np.abs(values) < 1e-30 * np.abs(columns[0]).sum(axis=1, keepdims=True)] = 0.0
    frame: pl.DataFrame = fork.polars().DataFrame(dict(zip(gram.names, values, strict=True)))
    return frame
