"""A model's data without a fit: its Gram, and its design matrix."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np

from gramian.estimators.inputs import gram_of, refuse_parts, rows_of
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import model_columns_as_rows, projected
from gramian.gram.summation.one_pass import summarize_rows
from gramian.io.chunk import Chunk
from gramian.io.lazy_polars import pl
from gramian.io.replay import Replay
from gramian.linalg.matrices import Floats
from gramian.options import Data, Keywords, documented, options_of
from gramian.rows.encoder import Encoder


@documented
def summarize(data: Data, source: Data = None, /, **options: Unpack[Keywords]) -> Gram:
    """Read the rows once into a Gram, which any estimator can fit.

    Parameters
    ----------
    data, source
        A formula and a source, or arrays X and y.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> rows["g"] = list("aaabbb")
    >>> gram = gr.summarize("y ~ x", rows)
    >>> gram + gram
    <Gram of 'y ~ x': 12 rows, 0 dropped>
    """
    return gram_of(data, source, options_of(options), several=True)


def _matrix_rows(encoder: Encoder, gram: Gram, columns: Floats, chunk: Chunk) -> Floats:
    block = encoder.encode(chunk, True)
    if block.layout is None:
        return np.empty((columns.shape[1], 0))
    values = projected(gram, block, columns)
    return values if block.screening.usable is None else values[:, block.screening.usable]


@documented
def design_matrix(formula: str, source: Data, /, **options: Unpack[Keywords]) -> pl.DataFrame:
    """The columns that a formula makes of the usable rows, as R's `model.matrix` gives them.

    Parameters
    ----------
    formula
        The model in R's notation.
    source
        The rows.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> rows["g"] = list("aaabbb")
    >>> gr.design_matrix("~ x + g", rows).columns
    ['Intercept', 'x', 'g[b]']
    """
    refuse_parts(formula, "design_matrix")
    rows = rows_of(formula, source, options_of(options))
    rows = rows._replace(source=Replay(rows.source))
    gram = summarize_rows(rows, exact=True)
    columns = model_columns_as_rows(gram)
    encoder = replace(rows.encoder, known=gram.fitted(refuse_unseen=False))
    values = np.concatenate(list(rows.map(partial(_matrix_rows, encoder, gram, columns))), 1)
    # Expanding a product about its origins leaves rounding of 1e-32 where the value is zero.
    values[np.abs(values) < 1e-30 * np.abs(columns[0]).sum(axis=1, keepdims=True)] = 0.0
    return pl.DataFrame(dict(zip(gram.names, values, strict=True)))
