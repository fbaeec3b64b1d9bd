"""A source's rows, opened again for a descent that visits them."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gramian.design.encoding import Known
from gramian.design.formula import resolve
from gramian.design.layout import layout_of
from gramian.gram.algebra import product, widened
from gramian.inference.prediction import EXACT_FROM_INFLATION, on_functions
from gramian.kernels.frame import ROUNDING
from gramian.passes import Rows
from gramian.solvers.coordinates import DECORRELATED, Coordinates
from gramian.solvers.shuffling import Expansion, Held, Spool


def _expansion(rows: Rows, coordinates: Coordinates) -> Expansion:
    gram, formula = coordinates.cost.gram, rows.encoder.formula
    sums, frame = gram.filled, gram.filled.frame.copy()
    if len(gram.formula.dot) < len(formula.dot):  # a leading column of ones became the intercept
        formula = resolve(gram.formula.text, formula.dot[1:])
    layout = layout_of(formula, sums.layout.kinds, sums.layout.max_columns)
    encoder = replace(rows.encoder, formula=formula, known=Known(layout, sums.levels, False))
    # The mean of the rows' gradients must be the cost's, whatever the weights add up to.
    factor = math.sqrt(coordinates.per_row * gram.counts.rows)
    functions = on_functions(gram, coordinates.columns)
    scaled = product(widened(factor * np.eye(functions.shape[1])), functions)
    combinations = np.concatenate([scaled, widened(np.eye(1, functions.shape[2]))], axis=1)
    frame[ROUNDING], solution = 1, coordinates.cost.solution
    exact = coordinates.kind == DECORRELATED and solution.inflation > EXACT_FROM_INFLATION
    return Expansion(encoder, gram.dropped > 0, frame, combinations, exact)


def store_of(
    rows: Rows, coordinates: Coordinates, in_memory: bool, rng: np.random.Generator | None
) -> Held | Spool:
    expansion = _expansion(rows, coordinates)
    rows = rows._replace(encoder=expansion.encoder)
    return Held(rows, expansion) if in_memory else Spool(rows, expansion, rng)
