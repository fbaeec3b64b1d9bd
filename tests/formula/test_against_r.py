"""Generated formulas, against the values that `reference/formulas.R` took from R."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import gramian as gr

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "formulas.json").read_text())
ROWS = REFERENCE["rows"]


def close(ours, theirs):
    theirs = np.array(theirs, float)
    np.testing.assert_allclose(ours, theirs, rtol=2e-7, atol=1e-9 * np.nanmax(np.abs(theirs)))


@pytest.mark.filterwarnings("ignore:Collinear")
@pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["formula"])
def test_columns_and_fit_are_those_of_r(case):
    matrix = gr.design_matrix(case["formula"], ROWS)
    names = [
        re.sub(r"[][]", "", name).replace("Intercept", "(Intercept)") for name in matrix.columns
    ]
    assert names == case["names"]
    close(np.sin(np.arange(1, len(matrix) + 1)) @ matrix.to_numpy(), case["probe"])

    fit = gr.fit(case["formula"], ROWS, weights=ROWS["w"] if case["weighted"] else None)
    close(fit.coef, case["coef"])
    close(fit.stderr, case["stderr"])
    close(fit.predict(ROWS)[:2], case["first_fitted"])
    close([fit.sigma, fit.loglik, fit.aic, fit.bic], case["statistics"])
    if case["r2"]:
        np.testing.assert_allclose([fit.r2, fit.r2_adj], case["r2"], atol=1e-10)
