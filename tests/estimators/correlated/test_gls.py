"""Generalised least squares against the dense likelihood, and by simulation."""

import numpy as np
import polars as pl
import pytest
from correlated_designs import series_design
from dense import likelihood
from numpy.testing import assert_allclose
from scipy import signal, sparse

import gramian as gr

PANEL = {"ar": 1, "time": "year", "by": "unit"}


@pytest.mark.parametrize("seed", range(12))
def test_the_dense_likelihood(seed):
    formula, rows, options = series_design(seed)
    fit, restricted = gr.gls(formula, rows, **PANEL, **options), options["method"] == "reml"
    X, (y, year, unit, w) = (
        gr.design_matrix(formula, rows).to_numpy(),
        (rows[n].to_numpy() for n in ("y", "year", "unit", "w")),
    )
    sizes = w**-0.5 if options["weights"] else np.ones(len(y))

    def at(rho):
        V = rho ** abs(year - year[:, None]) * (unit == unit[:, None]) * np.outer(sizes, sizes)
        return likelihood(X - [0, 0, 0, 0, 1900], y, V, restricted)

    loglik, coef, variance, stderr = at(fit.rho)
    assert_allclose([fit.loglik, fit.sigma**2, *fit.coef[1:]], [loglik, variance, *coef[1:]], 1e-10)
    assert_allclose(
        fit.stderr[1:], stderr[1:] * (1 if restricted else len(y) / (len(y) - 5)) ** 0.5, 1e-10
    )
    assert max(at(fit.rho - 1e-5)[0], at(fit.rho + 1e-5)[0]) < loglik


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize("scale", [1, 1e-60])
def test_a_known_covariance_with_a_dropped_row(layout, scale):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(60, 60)) * (rng.random((60, 60)) < 0.05) + np.diag(
        rng.uniform(1, 5, 60)
    )
    X, y, S = rng.normal(size=(60, 3)), rng.normal(size=60), root @ root.T * scale
    y[7], kept = np.nan, np.arange(60) != 7
    fit = gr.gls(X, y, covariance=layout(S), missing="drop")
    loglik, coef, variance, stderr = likelihood(
        np.c_[np.ones(60), X][kept], y[kept], S[kept][:, kept], True
    )
    assert_allclose(
        [fit.loglik, fit.sigma**2, *fit.coef, *fit.stderr],
        [loglik, variance, *coef, *stderr],
        1e-10,
    )
    assert np.isnan(fit.rho) and "a known covariance" in str(fit)


def test_a_diagonal_covariance_is_weighted_least_squares():
    formula, rows, _ = series_design(0)
    fit, other = (
        gr.gls(formula, rows, covariance=np.diag(1 / rows["w"]), method="ml"),
        gr.fit(formula, rows, weights="w"),
    )
    assert_allclose(
        [fit.loglik, *fit.p, *fit.anova(3).p],
        [other.loglik, *other.p, *other.anova(3).p[:-1]],
        1e-9,
    )


def test_origins_dates_and_files_change_nothing(tmp_path):
    _, rows, _ = series_design(4)
    rows = rows.with_columns((pl.col("x") * 1024).round() / 1024).sort("year")
    moved = rows.with_columns(pl.col("x") + 2.0**40, year=pl.date(pl.col("year"), 12, 31))
    for part, each in enumerate((moved[:50], moved[50:])):
        each.write_parquet(tmp_path / f"{part}.parquet")
    fit, other = (gr.gls("y ~ x + f", each, **PANEL) for each in (rows, tmp_path))
    assert_allclose([other.rho, *other.t[1:]], [fit.rho, *fit.t[1:]], 1e-6)
    assert "within unit, in steps of 1 year of year" in str(other)


def test_irregular_times_in_small_steps():
    rng = np.random.default_rng(0)
    gaps, noise = rng.integers(1, 10**7, 20_000), rng.normal(size=20_000)
    for row, phi in enumerate(np.exp(-gaps[1:] / 5e6), 1):
        noise[row] = phi * noise[row - 1] + np.sqrt(1 - phi**2) * noise[row]
    low, high = gr.gls("y ~ 1", {"y": noise, "t": gaps.cumsum()}, ar=1, time="t").rho_interval(
        0.999
    )
    assert 1 - 2.3e-7 < low < np.exp(-1 / 5e6) < high < 1 - 1.7e-7


def test_a_random_walk_keeps_its_slopes_and_its_aliases():
    rng = np.random.default_rng(3)
    x = rng.normal(size=300)
    rows = {"x": x, "twice": 2 * x + 1, "y": x + rng.normal(size=300).cumsum().cumsum()}
    with pytest.warns(gr.GramianWarning) as caught:
        fit = gr.gls("y ~ x + twice", rows, ar=1)
    assert [
        "twice is explained" in str(w.message) or "rho = 1" in str(w.message) for w in caught
    ] == [True] * 2
    differences = gr.fit(np.diff(x), np.diff(rows["y"]), intercept=False)
    assert_allclose([fit.coef[1], fit.stderr[1]], [*differences.coef, *differences.stderr], 1e-5)
    assert np.isnan(fit.rho_interval()).all()


def test_intervals_cover():
    rng, hits = np.random.default_rng(0), []
    for _ in range(400):
        x, noise = signal.lfilter([1], [1, -0.6], rng.normal(size=(2, 220)))[:, 20:]
        fit = gr.gls(x, 1 + 2 * x + noise, ar=1)
        low, high = np.vstack([fit.conf_int(), fit.rho_interval()]).T
        hits.append((low < [1, 2, 0.6]) & (high > [1, 2, 0.6]))
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.03)


ROWS = {"y": [1.0, 4, 2, 7, 5], "x": [1, 2, 3, 4, 6], "t": [1, 2, 2, 3, 4], "g": list("abcde")}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "either ar=1"),
        ({"ar": 2}, "ar must be 1"),
        ({"ar": 1, "method": "gee"}, "method must be"),
        ({"ar": 1, "time": "t"}, "repeats the period"),
        ({"ar": 1, "by": "g"}, "No row has an earlier one"),
        ({"ar": 1, "weights": "t", "weight_kind": "frequency"}, "not frequency weights"),
        ({"covariance": np.eye(5), "time": "t"}, "is for AR"),
        ({"covariance": np.eye(5), "weights": "t"}, "takes no weights"),
        ({"covariance": np.ones(5)}, "square matrix"),
        ({"covariance": np.eye(4)}, "source has 5 rows"),
        ({"covariance": np.eye(5) * np.nan}, "finite"),
        ({"covariance": np.tri(5)}, "symmetric"),
        ({"covariance": np.diag([1, 1, 0, 1, 1])}, "leaves row 2 no variance"),
        ({"covariance": np.ones((5, 5))}, "not positive definite"),
        ({"covariance": sparse.csr_array(2 - np.eye(5))}, "not positive definite"),
    ],
)
def test_what_cannot_be_fitted_says_why(options, cause):
    with pytest.raises(gr.GramianError, match=cause):
        gr.gls("y ~ x", ROWS, **options)
