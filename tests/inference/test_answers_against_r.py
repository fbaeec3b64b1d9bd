"""Against R's splines, fixest, emmeans, car and marginaleffects: see reference/answers.R."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import gramian as gr

R = json.loads((Path(__file__).parents[1] / "reference" / "answers.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore:Collinear|.* rows were dropped")


def cases(kind):
    return pytest.mark.parametrize("case", R[kind], ids=lambda case: case["formula"])


@pytest.fixture
def rows(case, request):
    if case["data"] in R["tables"]:
        return pl.DataFrame(R["tables"][case["data"]], strict=False)
    path = request.getfixturevalue("shared_data") / "real" / f"{case['data']}.csv"
    return pl.read_csv(path, null_values=["NA"])


@pytest.fixture
def fit(case, rows):
    return gr.fit(case["formula"], rows, **dict(case["options"]))


def assert_as_in_r(ours, theirs, rtol=1e-9, atol=1e-12):
    assert_allclose(ours, np.array(theirs, float), rtol, atol)


@cases("formulas")
def test_coefficients(case, fit):
    assert fit.nobs == case["nobs"]
    assert_as_in_r(fit.coef, case["coef"])
    assert_as_in_r(fit.stderr, case["stderr"])


@pytest.mark.parametrize(
    "case", [case for case in R["formulas"] if "along" in case], ids=lambda case: case["formula"]
)
def test_a_saved_spline_extrapolates(case, fit, rows, tmp_path):
    fit.save(tmp_path / "model.json")
    first = rows.filter(pl.Series(~np.isnan(fit.fitted(rows))))[[0] * len(case["at"])]
    new = first.with_columns(pl.Series(case["along"], case["at"], pl.Float64, strict=False))
    assert_as_in_r(gr.load(tmp_path / "model.json").predict(new), case["predictions"])


def means_of(case, fit):
    return fit.means(case["factors"], by=case["by"], at=dict(case["at"]))


@cases("means")
def test_means(case, fit):
    table = means_of(case, fit).table()
    for name, values in case["means"].items():
        assert_as_in_r(table[name], values, 1e-8)


@cases("means")
@pytest.mark.parametrize("adjust", ["tukey", "holm", "bonferroni", "none"])
def test_pairs(case, fit, adjust):
    table = means_of(case, fit).pairs(adjust).table()
    for name, values in case["pairs"][adjust].items():
        # R finds Tukey's quantile to four digits, and his tail to eight decimals.
        rough = adjust == "tukey" and name not in ("estimate", "std_error")
        atol = 1e-7 if name == "p_value" else 1e-4 * np.nan_to_num(table["std_error"]).max()
        assert_as_in_r(table[name], values, 1e-8, atol if rough else 1e-12)


@pytest.mark.parametrize("case", [case for case in R["means"] if "control" in case])
def test_pairs_with_a_control(case, fit):
    means = means_of(case, fit)
    table, theirs = means.pairs(control=case["control"]).table(), case["against"]
    assert means.pairs().table()["contrast"].to_list() == case["labels"]
    assert_as_in_r(table["estimate"], theirs["estimate"])
    # R's integral is by simulation.
    assert_as_in_r(table["p_value"], theirs["p_value"], 0, 2e-3)
    assert_as_in_r(table["conf_low"], theirs["conf_low"], 0, 0.02 * max(theirs["std_error"]))


@cases("anova")
def test_type_three(case, fit):
    found = fit.anova(3)
    for name in ("df", "f", "p", "sum_sq"):
        if case.get(name) is not None:
            assert_as_in_r(getattr(found, name)[:-1], case[name], 1e-8)


@cases("estimates")
def test_the_delta_method(case, fit):
    found = fit.estimate(case["expression"])
    assert_as_in_r([found.estimate, found.std_error], [case["estimate"], case["std_error"]])


@cases("slopes")
def test_slopes(case, fit, rows):
    found = fit.slopes(case["predictor"], rows, by=case["by"], at=dict(case["at"]))
    assert_as_in_r(found.estimate, case["estimate"], 1e-5)  # R's derivatives are differences
    assert_as_in_r(found.std_error, case["std_error"], 1e-4)
