"""The standardised directions along which residuals are searched for patterns."""

from __future__ import annotations

import math

import numpy as np

from gramian.gram.gram import Gram
from gramian.linalg.matrices import Floats, product, widened

_MOST_PROBES = 20


def probed_variables(gram: Gram) -> dict[int, str]:
    """The first few numeric predictors that vary, by number."""
    sums = gram.filled
    moments, nodes = sums.moments[0], sums.layout.variables[: sums.layout.first_response - 1]
    varying = [
        (j, node.label)
        for j, node in enumerate(nodes, 1)
        if moments[j, j] * moments[0, 0] > (1 + 1e-9) * moments[0, j] ** 2
    ]
    return dict(varying[:_MOST_PROBES])


def probes(gram: Gram, effects: Floats, whitener: Floats) -> Floats:
    """Combinations with a mean square of 1. Centring f changes no test, given an intercept."""
    moments = gram.filled.moments[0]
    effects = effects.copy()
    effects[: int(gram.formula.intercept)] = 0.0
    length = math.sqrt(math.fsum(effects**2) / moments[0, 0])
    variables = probed_variables(gram)
    rows = np.zeros((len(variables), len(moments)))
    for row, j in zip(rows, variables, strict=True):
        mean = moments[0, j] / moments[0, 0]
        row[[0, j]] = np.array([-mean, 1.0]) / math.sqrt(moments[j, j] / moments[0, 0] - mean**2)
    fitted = product(widened(effects[None] / (length or 1.0)), whitener)
    return np.concatenate([fitted, widened(rows)], axis=1)
