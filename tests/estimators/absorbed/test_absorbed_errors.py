"""Robust errors with absorbed effects, the cluster jackknife, and Driscoll-Kraay."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from panel_cases import BY_R, CORE, ROWS, errors_named, in_our_order, linked, quietly

import gramian as gr
from gramian.gram.projection import within_rows


@pytest.mark.parametrize("case", BY_R["fixest"], ids=lambda case: case["formula"])
def test_errors_match_fixest(case):
    for name, expected in case["stderr"].items():
        weights = "w" if case["weighted"] else None
        fit = gr.fit(case["formula"], ROWS, weights=weights, **errors_named(name))
        assert_allclose(fit.stderr, in_our_order(expected, fit), rtol=1e-7, err_msg=name)


@pytest.mark.parametrize(
    "errors",
    [
        *({"se": kind} for kind in ("hc0", "hc2", "hc3", "hac")),
        {"se": "hac", "time": "year", "by": "worker", "lags": 2},
        {"weight_kind": "sampling", "se": "hc2"},
        {"se": "cr3", "cluster": "town"},
        {"se": "cr3", "cluster": "g"},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("effects", "terms"),
    [
        ("worker", "C(worker)"),
        ("worker + firm + year", "C(worker) + C(firm) + C(year)"),
        ("firm[t] + town[[u]]", "C(firm) * t + C(town):u"),
    ],
)
def test_errors_equal_those_with_dummies(effects, terms, errors):
    rows = ROWS.sort("year") if errors["se"] == "hac" else CORE
    fit = gr.fit(f"y ~ x + z1 | {effects}", rows, weights="w", **errors)
    explicit = quietly(gr.fit, f"y ~ x + z1 + {terms}", rows, weights="w", **errors)
    assert_allclose(fit.stderr, explicit.stderr[1:3], rtol=1e-9)


def refitted(formula, rows, cluster, **options):
    """The jackknife's covariance, from a fit without each cluster."""
    whole, parts = gr.fit(formula, rows, **options).coef, rows[cluster].unique()
    others = (rows.filter(pl.col(cluster) != part) for part in parts)
    shifts = np.array([gr.fit(formula, each, **options).coef - whole for each in others])
    return shifts.T @ shifts * (len(parts) - 1) / len(parts)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * g",
        "y ~ x + z1 | worker",
        "y ~ x | worker[t] + firm",
        "y ~ x | year + firm",
        "y ~ x | d1 ~ z1 + z2",
        "y ~ x | worker + year | d1 + d2 ~ z1 + z2 + z3",
    ],
)
def test_the_jackknife_is_that_of_refitting(formula, weights):
    fit = gr.fit(formula, CORE, se="cr3", cluster="town", weights=weights)
    assert_allclose(fit.vcov, refitted(formula, CORE, "town", weights=weights), 1e-8, 1e-13)
    assert fit.test("x").df_resid == fit.clusters["town"] - 1 == 11


def test_the_two_way_jackknife_adds_both_ways_less_their_cells():
    rows = CORE.with_columns(cell=pl.col("town") * 10_000 + pl.col("year"))
    first, second, both = (refitted("y ~ x | firm", rows, way) for way in ("town", "year", "cell"))
    fit = gr.fit("y ~ x | firm", rows, se="cr3", cluster=["town", "year"])
    assert_allclose(fit.vcov, first + second - both, rtol=1e-8)


def test_the_jackknife_gives_no_error_to_what_rests_on_one_cluster():
    fit = gr.fit("y ~ x + I(town == 3)", CORE, se="cr3", cluster="town")
    assert np.isnan(fit.stderr).tolist() == [False, False, True]
    assert "the others do not determine it" in fit.notes[0]


@pytest.mark.parametrize("step", [None, "row"])
def test_driscoll_kraay_counts_lags_in_periods(step):
    rows = CORE.filter(~pl.col("year").is_in([2003, 2004])).sample(fraction=1, shuffle=True, seed=0)
    fit = gr.fit("y ~ x", rows, se="dk", time="year", lags=2, step=step)
    X = np.c_[np.ones(len(rows)), rows["x"]]
    scores = X * (rows["y"].to_numpy() - X @ fit.coef)[:, None] @ np.linalg.inv(X.T @ X)
    times = (rows["year"].rank("dense") if step else rows["year"]).cast(int).to_numpy()
    kernel = np.maximum(1 - np.abs(times[:, None] - times) / 3, 0)
    factor = 6 / 5 * (len(rows) - 1) / (len(rows) - 2)
    assert_allclose(fit.vcov, scores.T @ kernel @ scores * factor, rtol=1e-10)
    dated = rows.with_columns(year=pl.date("year", 1, 31))
    again = gr.fit("y ~ x", dated, se="dk", time="year", lags=2, step=step)
    assert_allclose(again.vcov, fit.vcov, rtol=1e-12)


def test_an_effect_is_nested_only_if_all_chunks_agree():
    """Each part alone has its workers in one town."""
    late = CORE.with_columns(pl.col("town") + (pl.col("worker") == 1))
    for second in (CORE, late):
        whole = gr.fit("y ~ x | worker", pl.concat([CORE, second]), cluster="town")
        parts = gr.fit("y ~ x | worker", [CORE.to_arrow(), second], cluster="town")
        assert_allclose(parts.stderr, whole.stderr, rtol=1e-12)


def test_what_would_cost_too_much_is_refused_by_name(monkeypatch):
    rows = linked(0, 700, 200)
    with pytest.raises(gr.GramianError, match="would have to fit worker again"):
        gr.fit("y ~ x | worker + firm", rows, se="cr3", cluster="firm")
    monkeypatch.setattr(within_rows, "_MOST_UNKNOWNS", 50)
    with pytest.raises(gr.GramianError, match="HC3 needs each row's leverage"):
        gr.fit("y ~ x | worker + firm", rows, se="hc3")
    fit = gr.fit("y ~ x | worker + firm", rows)
    assert fit.influence(rows)["leverage"].is_null().all()
    assert "only the largest effect" in str(fit.diagnose(rows))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"se": "cr3"}, "needs the column that names the clusters"),
        ({"se": "dk"}, "needs the column of times"),
        ({"se": "dk", "time": "year", "by": "worker"}, "by= is for Newey-West"),
        ({"se": "dk", "time": "year", "where": "year == 2001"}, "several periods"),
        ({"se": "dk", "time": "year", "lags": 8}, "span only 8 periods"),
        ({"se": "dk", "time": "g"}, "must be finite numbers or dates"),
    ],
)
def test_mistaken_options_are_named(options, message):
    with pytest.raises(gr.GramianError, match=message):
        gr.fit("y ~ x", ROWS, **options)


@pytest.mark.parametrize("se", ["hc1", "hc3"])
def test_hundreds_of_dummies_against_the_textbook(se):
    """At this width, products are blocked and leverage is found level by level."""
    rows = linked(0, 300, years=10).with_columns(pl.col("year") % 3)
    fit = gr.fit("y ~ x * C(year) + C(worker)", rows, weights="w", se=se)
    root = np.sqrt(rows["w"].to_numpy())[:, None]
    X = gr.design_matrix("y ~ x * C(year) + C(worker)", rows).to_numpy() * root
    inverse, residuals = np.linalg.pinv(X), rows["y"].to_numpy() * root[:, 0] - X @ fit.coef
    rest = 1 - np.einsum("ij,ji->i", X, inverse) if se == "hc3" else np.sqrt(fit.df_resid / len(X))
    vcov = inverse * (residuals / rest) ** 2 @ inverse.T
    assert_allclose(fit.vcov, vcov, rtol=1e-8, atol=1e-12)
    wald = fit.coef[1:] @ np.linalg.solve(vcov[1:, 1:], fit.coef[1:])
    assert fit.f == pytest.approx(wald / (fit.rank - 1), rel=1e-8)
    table, large = fit.anova(2), fit.test("C(worker)")
    assert table.f[2] == pytest.approx(large.f, rel=1e-8)
    without = gr.fit("y ~ x * C(year)", rows, weights="w")
    assert table.sum_sq[2] == pytest.approx(without.sse - fit.sse, rel=1e-10)
