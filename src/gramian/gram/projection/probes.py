"""The standardised directions along which residuals are searched for patterns."""

from __future__ import annotations

import numpy as np

from gramian.formula.terms import inputs_of
from gramian.gram.gram import Gram
from gramian.linalg.matrices import Floats, plus, product, quadratic, widened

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
    exogenous = {n.text for t in (*formula.exogenous, *formula.instruments) for n in inputs_of(t)}
    exogenous |= {node.text for node in formula.offsets}
    varies = _squares(gram) > (1e-9 if gram.within is None else 1e-20) * totals
    varying = [
        (j, node.label)
        for j, node in enumerate(layout.variables[: layout.first_response - 1], 1)
        if varies[j] and node.text in exogenous and node.kind != "basis"
    ]
    return dict(varying[:_MOST_PROBES])


def probes(gram: Gram, effects: Floats, whitener: Floats) -> Floats:
    """Combinations with a mean square of 1. Centring f changes no test, given an intercept."""
    moments, effects = gram.filled.moments, effects.copy()
    effects[: int(gram.formula.intercept)] = 0.0
    rows = widened(np.eye(moments.shape[1])[list(probed_variables(gram))])
    rows = np.concatenate([product(widened(effects[None]), whitener), rows], axis=1)
    means = product(rows, moments[:, :, :1])[0, :, 0] / moments[0, 0, 0]
    means[0] *= gram.formula.has_constant
    rows[:, :, 0] = plus(rows[:, :, 0], widened(-means))
    squares = quadratic(rows, moments)[0].diagonal() / moments[0, 0, 0]
    scales = 1 / np.sqrt(np.where(squares > 0, squares, 1.0))
    return product(widened(np.diag(scales)), rows)
