"""The standardised directions along which residuals are searched for patterns."""

from __future__ import annotations

import math

import numpy as np

from gramian.gram.gram import Gram
from gramian.linalg.matrices import Floats, product, widened

_MOST_PROBES = 20


def _squares(gram: Gram) -> Floats:
    """Each function's sum of squares about its mean, or within any effects."""
    moments = gram.moments[0]
    if gram.within is not None:
        return np.asarray(moments.diagonal())
    return np.asarray(moments.diagonal() - moments[0] ** 2 / moments[0, 0])


def probed_variables(gram: Gram) -> dict[int, str]:
    """The first few numeric predictors that vary, by number. Endogenous ones go with the noise."""
    formula, layout, totals = gram.formula, gram.layout, gram.filled.moments[0].diagonal()
    exogenous = {a.input.text for t in (*formula.exogenous, *formula.instruments) for a in t}
    exogenous |= {node.text for node in formula.offsets}
    varies = _squares(gram) > (1e-9 if gram.within is None else 1e-20) * totals
    varying = [
        (j, node.label)
        for j, node in enumerate(layout.variables[: layout.first_response - 1], 1)
        if varies[j] and node.text in exogenous
    ]
    return dict(varying[:_MOST_PROBES])


def probes(gram: Gram, effects: Floats, whitener: Floats) -> Floats:
    """Combinations with a mean square of 1. Centring f changes no test, given an intercept."""
    moments = gram.filled.moments[0]
    effects = effects.copy()
    effects[: int(gram.formula.intercept)] = 0.0
    length = math.sqrt(math.fsum(effects**2) / moments[0, 0])
    variables, squares = probed_variables(gram), _squares(gram)
    rows = np.zeros((len(variables), len(moments)))
    for row, j in zip(rows, variables, strict=True):
        mean = moments[0, j] / moments[0, 0] if gram.within is None else 0.0
        row[[0, j]] = np.array([-mean, 1.0]) / math.sqrt(squares[j] / moments[0, 0])
    fitted = product(widened(effects[None] / (length or 1.0)), whitener)
    return np.concatenate([fitted, widened(rows)], axis=1)
