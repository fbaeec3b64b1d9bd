"""A source's rows, opened again for a descent that visits them."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gramian.design.formula import resolve
from gramian.design.layout import layout_of
from gramian.gram.algebra import sparse_rows, transposed
from gramian.inference.prediction import on_functions
from gramian.kernels.frame import ROUNDING
from gramian.kernels.lanes import LINE, round_up
from gramian.passes import Rows
from gramian.solvers.coordinates import Coordinates
from gramian.solvers.shuffling import Expansion, Held, Spool


def _expansion(rows: Rows, coordinates: Coordinates) -> Expansion:
    gram, formula = coordinates.cost.gram, rows.encoder.formula
    sums, frame = gram.filled, gram.filled.frame.copy()
    if len(gram.formula.dot) < len(formula.dot):  # a leading column of ones became the intercept
        formula = resolve(gram.formula.text, formula.dot[1:])
    layout = layout_of(formula, sums.layout.kinds, sums.layout.max_columns)
    encoder = replace(
        rows.encoder, formula=formula, known=sums.known(False)._replace(layout=layout)
    )
    # The mean of the rows' gradients must be the cost's, whatever the weights add up to.
    factor = math.sqrt(coordinates.per_row * gram.counts.rows)
    shares = sparse_rows(factor * transposed(on_functions(gram, coordinates.columns)))
    frame[ROUNDING] = 1  # it is known already, so need not be looked for
    return Expansion(encoder, gram.dropped > 0, frame, shares, round_up(coordinates.size + 1, LINE))


def store_of(
    rows: Rows, coordinates: Coordinates, in_memory: bool, rng: np.random.Generator | None
) -> Held | Spool:
    expansion = _expansion(rows, coordinates)
    rows = rows._replace(encoder=expansion.encoder)
    return Held(rows, expansion) if in_memory else Spool(rows, expansion, rng)
