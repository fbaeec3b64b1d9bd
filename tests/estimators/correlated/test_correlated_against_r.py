"""lme4, lmerTest, emmeans and nlme: the same estimates, or else a higher likelihood."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from correlated_designs import MIXED, SERIES, mixed_design, series_design
from numpy.testing import assert_allclose

import gramian as gr

REFERENCE = Path(__file__).parents[2] / "reference"
VALUES = json.loads((REFERENCE / "correlated.json").read_text())


def same_maximum(fit, theirs):
    assert fit.loglik > theirs["loglik"] - 1e-9 * abs(theirs["loglik"])
    return fit.loglik < theirs["loglik"] + 1e-9 * abs(theirs["loglik"])


def check_mixed(fit, rows, theirs):
    assert_allclose(fit.coef, theirs["coef"], 1e-5, 1e-5 * fit.stderr.min())
    assert_allclose(fit.stderr, theirs["stderr"], 1e-5)
    variances = np.sort(fit.variances()["variance"])
    assert_allclose(variances, theirs["variances"], 1e-5, 1e-5 * variances.max())
    assert_allclose(fit.fitted(rows)[:2], theirs["fitted"], 1e-5, 1e-5)
    effects = fit.random_effects()
    sums = effects["estimate"].abs().sum(), effects["std_dev"].sum()
    assert_allclose(sums, (theirs["effects"], theirs["deviations"]), 1e-5, 1e-3)
    assert fit.singular or not theirs["singular"]  # lme4 may stop just short of the boundary
    assert_allclose(fit.df, theirs["df"], 2e-2 if fit.singular else 1e-3)


def check_answers(fit, theirs):
    table, (df, f) = fit.anova(3), np.transpose(theirs["anova"])
    assert_allclose(table.f, f, 1e-4, 1e-5)
    assert_allclose(table.df_resid[table.df == 1], df[table.df == 1], 2e-2)
    # For several degrees of freedom, lmerTest's denominator depends on its contrasts.
    assert_allclose(table.df_resid, df, 0.5 if fit.singular else 0.15)
    means = fit.means("f")
    assert_allclose(
        np.c_[means.estimate, means.std_error], np.array(theirs["means"])[:, :2], 1e-5, 1e-5
    )
    assert_allclose(means.df, np.array(theirs["means"])[:, 2], 2e-2)
    pairs = means.pairs()
    ours = np.c_[pairs.estimate, pairs.std_error, pairs.df, pairs.conf_int()[:, 1], pairs.p]
    assert_allclose(ours, theirs["pairs"], 2e-3, 1e-4)


@pytest.mark.parametrize("seed", MIXED)
def test_mixed_designs(seed):
    (formula, rows, options), theirs = mixed_design(seed), VALUES[f"mixed-{seed}"]
    if same_maximum(fit := gr.mixed(formula, rows, **options), theirs):
        check_mixed(fit, rows, theirs)
        if "anova" in theirs:
            check_answers(fit, theirs)


def check_series(fit, theirs):
    assert fit.loglik == pytest.approx(theirs["loglik"], rel=1e-9)
    assert_allclose(fit.coef, theirs["coef"], 1e-5, 1e-5 * fit.stderr.min())
    for name in ("stderr", "sigma", "bic"):
        assert_allclose(getattr(fit, name), theirs[name], 1e-5)
    assert_allclose(fit.anova().f, theirs["f"], 1e-4, 1e-5)
    assert fit.rho == pytest.approx(theirs["rho"][1], abs=1e-5)
    assert_allclose(fit.rho_interval(), theirs["rho"][::2], atol=1e-3)


@pytest.mark.parametrize("seed", SERIES)
def test_series(seed):
    formula, rows, options = series_design(seed)
    check_series(
        gr.gls(formula, rows, ar=1, time="year", by="unit", **options), VALUES[f"series-{seed}"]
    )


def test_rs_own_examples(tmp_path):
    """They stay out of the project, so they are read from R."""
    needs = "library(lmerTest); library(nlme); library(emmeans); library(jsonlite)"
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", needs], capture_output=True).returncode
    ):
        pytest.skip("needs R, with lmerTest, nlme, emmeans and jsonlite")
    subprocess.run(["Rscript", REFERENCE / "correlated.R", tmp_path, "examples"], check=True)
    values = json.loads((tmp_path / "examples.json").read_text())
    for theirs in values["mixed"]:
        rows = pl.read_csv(tmp_path / f"{theirs['data']}.csv")
        fit = gr.mixed(theirs["formula"], rows)
        assert same_maximum(fit, theirs)
        check_mixed(fit, rows, theirs)
    huron = gr.gls("level ~ year", tmp_path / "huron.csv", ar=1, time="year", method="ml")
    check_series(huron, values["huron"])
    formula = "follicles ~ sin(6.2832 * Time) + cos(6.2832 * Time)"
    check_series(gr.gls(formula, tmp_path / "Ovary.csv", ar=1, by="Mare"), values["Ovary"])
