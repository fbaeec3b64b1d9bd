"""Discounted rows, against the weighted normal equations."""

import numpy as np
import polars as pl
import pytest

import gramian as gr

FORMULA = "y ~ center(x) + g"


def day(seed):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(seed, size=41), rng.choice(list("ab"), 41)
    return pl.DataFrame({"y": x + rng.normal(size=41), "x": x, "g": g, "w": rng.integers(1, 4, 41)})


@pytest.mark.parametrize("kind", [None, "precision", "frequency"])
def test_daily_refits(kind, tmp_path):
    options = {"weights": "w", "weight_kind": kind} if kind else {}
    total = gr.summarize("y ~ x + g", day(0), **options)
    for seed in (1, 2):
        (total * 0.9 + gr.summarize("y ~ x + g", day(seed), **options)).save(tmp_path / "g.json")
        total = gr.load(tmp_path / "g.json")
    rows, share = pl.concat(map(day, range(3))), np.repeat([0.81, 0.9, 1], 41)
    X, y = np.c_[np.ones(123), rows["x"], rows["g"] == "b"], rows["y"].to_numpy()
    weights = share * (rows["w"].to_numpy() if kind else 1)
    count = (weights if kind == "frequency" else share).sum()
    inverse = np.linalg.inv(X.T * weights @ X)
    coef = inverse @ (X.T * weights @ y)
    variance = weights @ (y - X @ coef) ** 2 / (count - 3)
    gr.fit(total).save(tmp_path / "m.json")
    for fit in (gr.fit(total), gr.load(tmp_path / "m.json")):
        np.testing.assert_allclose(fit.coef, coef, 1e-10)
        np.testing.assert_allclose(fit.stderr, np.sqrt(variance * np.diag(inverse)), 1e-10)
        assert (fit.nobs, fit.df_resid) == pytest.approx((count, count - 3))
        assert fit.anova().df[-1] == pytest.approx(count - 3)
        assert "discounted" in str(fit)


def test_it_agrees_with_forgetting():
    rows = day(0)
    total = gr.summarize("y ~ x", rows[:1])
    for n in range(1, len(rows)):
        total = 0.9 * total + gr.summarize("y ~ x", rows[n : n + 1])
    fit, rolled = gr.fit(total), gr.rolling("y ~ x", rows, forgetting=0.9, stderr=True)[-1]
    np.testing.assert_allclose(fit.coef, rolled.select(fit.names).row(0), 1e-10)
    np.testing.assert_allclose(fit.stderr, rolled.select("^.*_std_error$").row(0), 1e-10)


def test_everything_that_reads_a_gram_prints():
    total = gr.summarize(FORMULA, day(0)) * 0.5 + gr.summarize(FORMULA, day(1))
    smaller = (fit := gr.fit(total)).drop("center(x)")
    tables = fit.anova(3), fit.test("g"), fit.means("g").pairs(), gr.compare(smaller, fit)
    for each in (*tables, gr.side_by_side(fit, smaller), gr.ridge(total), gr.bayes(total)):
        assert "000000" not in str(each)
    assert "58.50 degrees of freedom" in str(fit)


@pytest.mark.parametrize("factor", [0, -1, 1.5, float("nan")])
def test_a_factor_that_is_no_discount(factor):
    with pytest.raises(gr.GramianError, match="discounted by a factor"):
        gr.summarize(FORMULA, day(0)) * factor


def test_effects_cannot_be_discounted():
    with pytest.raises(gr.GramianError, match="cannot be discounted"):
        gr.summarize("y ~ x | g", day(0)) * 0.5


def test_instruments_are_saved_with_fractional_degrees(tmp_path):
    fit = gr.fit(gr.summarize("y ~ 1 | x ~ w + g", day(0)) * 0.5)
    fit.save(tmp_path / "m.json")
    assert str(gr.load(tmp_path / "m.json")) == str(fit)
    assert "on 2 and 17.50 degrees" in str(fit)


@pytest.mark.parametrize("estimator", [gr.fit, gr.ridge, gr.lasso_path, gr.bayes, gr.descend])
@pytest.mark.parametrize("factor", [0.02, 1e-17])
def test_less_than_a_row_is_refused(estimator, factor):
    with pytest.raises(gr.GramianError, match="count for one or less"):
        estimator(gr.summarize("y ~ scale(x)", day(0)) * factor)


def test_diagnostics_say_why_they_cannot_be_had():
    with pytest.raises(gr.GramianError, match="discounted"):
        gr.fit(gr.summarize(FORMULA, day(0)) * 0.9).diagnose(day(0))
