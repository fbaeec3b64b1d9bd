"""Every statistic beside R's, which tests/reference/inference.R computed."""

import json
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import gramian as gr

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "inference.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore:Collinear columns")


def same(ours, theirs, rtol=1e-9):
    np.testing.assert_allclose(ours, np.array(theirs, float), rtol=rtol)


def read(shared_data, name):
    separator = ";" if name == "winequality-red" else ","
    path = shared_data / "real" / f"{name}.csv"
    data = pl.read_csv(path, separator=separator, null_values=["NA"], infer_schema_length=None)
    row, second = pl.int_range(1, data.height + 1), data.to_series(1)
    data = data.with_columns(w=0.5 + row % 4, h=row % 7)
    return data.with_columns(twice=2 * second) if second.dtype.is_numeric() else data


class Case:
    def __init__(self, values, data):
        self.__dict__.update(values)
        self.data = data

    def fit(self, kind=None):
        errors = {
            "cluster": {"cluster": self.cluster},
            "two_way": {"cluster": [self.cluster, "h"]},
            "hac": {"se": "hac", "lags": 3},
        }.get(kind, {"se": kind})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Collinear columns")
            return gr.fit(self.formula, self.data, weights="w" if self.weighted else None, **errors)


@pytest.fixture(
    scope="module",
    params=REFERENCE["cases"],
    ids=lambda case: f"{case['data']}-{case['dropped']}{'-weighted' * case['weighted']}",
)
def case(request, shared_data):
    return Case(request.param, read(shared_data, request.param["data"]))


def test_robust_standard_errors(case):
    for kind, expected in case.stderr.items():
        fit = case.fit(kind)
        same(fit.stderr[~np.isnan(fit.coef)], expected)
        if kind in case.f:
            same(fit.f, case.f[kind], 2e-9)
    fit = case.fit("hc3")
    kept = ~np.isnan(fit.coef)
    scales = np.outer(fit.stderr[kept], fit.stderr[kept])
    np.testing.assert_allclose(fit.vcov[kept][:, kept] / scales, case.vcov_hc3 / scales, atol=1e-9)


def test_linear_hypotheses(case):
    for kind, expected in case.test.items():
        same(case.fit(kind).test(case.hypothesis).f, expected)


def test_analysis_of_variance(case):
    for kind, expected in (("sequential", case.sequential), (2, case.type_2)):
        table = case.fit().anova(kind).table()
        theirs = np.array([expected[name] for name in ("df", "sum_sq", "f")], float).T
        ours = table.filter(pl.col("df") > 0).select("df", "sum_sq", "statistic")
        same(ours.to_numpy(), theirs[theirs[:, 0] > 0])
    if case.type_2_hc3:
        same(case.fit("hc3").anova(2).f, case.type_2_hc3)


def test_nested_models(case):
    large, expected = case.fit(), case.compare
    small = large.drop(case.dropped)
    found = gr.compare(small, large)
    same([found.f, found.lr, small.sigma], [expected[name] for name in ("f", "lr", "sigma")])
    same(found.p, expected["p"], 1e-7)
    if expected["hc3"]:
        same(gr.compare(small, case.fit("hc3")).f, expected["hc3"])


def test_stepwise_search(case):
    fit = case.fit()
    for chosen, expected in zip(
        (fit.stepwise(), fit.stepwise("bic", "backward")), case.step.values(), strict=True
    ):
        assert set(chosen.anova().terms[:-1]) == set(expected)


def test_variance_inflation(case):
    inflation = case.fit().vif()
    if case.vif is None:  # car::vif refuses aliased columns, and a single term
        defined = inflation.vif[inflation.df > 0]
        assert (np.isfinite(defined) & (defined > 1 - 1e-12)).all()
    else:
        same(inflation.vif, case.vif)


def test_influence(case):
    frame = case.fit().influence(case.data)
    assert frame.height == case.data.height
    for name, expected in case.influence.items():
        same(frame.drop_nulls()[name].to_numpy()[case.shown], expected)


def test_residual_tests(case):
    found = case.fit().diagnose(case.data)
    for name in ("breusch_pagan", "reset", "jarque_bera"):
        same(getattr(found, name).statistic, getattr(case, name))
    same(found.durbin_watson.statistic, case.durbin_watson[0])
    same(found.durbin_watson.p, case.durbin_watson[1], 1e-6)
    same(found.press, case.press)


@pytest.mark.parametrize("order", [["firm", "year"], ["year", "firm"]])
def test_panel_keeps_its_units_apart(shared_data, order):
    data = read(shared_data, "grunfeld").sort(order)
    fit = gr.fit("invest ~ value + capital", data, se="hac", lags=4, time="year", by="firm")
    same(fit.stderr, REFERENCE["panel"]["stderr"])
    same(fit.diagnose(data).durbin_watson.statistic, REFERENCE["panel"]["durbin_watson"])
