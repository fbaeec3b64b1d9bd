"""Bounded least squares against SciPy's active-set solvers and exact arithmetic."""

import pickle

import numpy as np
import pytest
from exact import Exact
from scipy import optimize

import gramian as gr


def sample(rows=40, columns=6, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    return X, 3 + X @ rng.normal(size=columns) + rng.normal(size=rows)


@pytest.mark.parametrize("seed", range(10))
def test_non_negative_least_squares(seed):
    X, y = sample(seed=seed)
    fit, (expected, norm) = gr.bounded(X, y, lower=0, intercept=False), optimize.nnls(X, y)
    np.testing.assert_allclose(fit.coef, expected, 1e-11)
    assert fit.sse == pytest.approx(norm**2)
    assert fit.at_bound == tuple(f"x{j + 1}" for j in np.flatnonzero(expected == 0))


@pytest.mark.parametrize("seed", range(30))
def test_any_box_with_the_intercept_too(seed):
    (X, y), rng = sample(seed=seed), np.random.default_rng(seed)
    lower, upper = np.sort(rng.normal(size=(2, 7)) * 2, axis=0)
    lower[rng.random(7) < 0.3], upper[rng.random(7) < 0.3] = -np.inf, np.inf
    design = np.column_stack([np.ones(40), X])
    expected = optimize.lsq_linear(design, y, (lower, upper), "bvls", tol=1e-14).x
    fit = gr.bounded(X, y, lower=lower, upper=upper)
    np.testing.assert_allclose(fit.coef, expected, 1e-10)
    assert (lower <= fit.coef).all() and (fit.coef <= upper).all()
    np.testing.assert_allclose(fit.predict(X), design @ expected, 1e-9)
    assert fit.r2 == pytest.approx(1 - np.mean((y - design @ expected) ** 2) / y.var())


def test_loose_bounds_give_the_exact_fit_on_a_hard_design():
    x = np.arange(20.0) + 100
    X, y = np.column_stack([x**k for k in range(1, 6)]), np.sin(x)
    fit = gr.bounded(X, y, lower=-1e30, upper=1e30)
    np.testing.assert_allclose(fit.coef, Exact(X, y).coef, 1e-11)


def test_equal_bounds_fix_a_coefficient():
    X, y = sample(columns=2)
    fit = gr.bounded(X, y, lower={"x2": 0.1}, upper={"x2": 0.1})
    np.testing.assert_allclose(fit.coef, [*Exact(X[:, :1], y - 0.1 * X[:, 1]).coef, 0.1], 1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_collinear_and_wide_designs_reach_the_minimum_with_modest_coefficients(seed):
    X, y = sample(12, 4 + seed, seed)
    X = np.column_stack([X, -(0.1 * X[:, 0] + 0.3 * X[:, 1]), X[:, 2]])
    with pytest.warns(gr.GramianWarning, match="Collinear"):
        fit = gr.bounded(X, y, lower=0)
    pulls = X.T @ (y - fit.predict(X))
    assert pulls.max() < 1e-9 and np.abs(pulls[fit.coef[1:] > 0]).max() < 1e-9
    assert 0 <= fit.coef[1:].min() <= fit.coef[1:].max() < 1e4


def test_a_ridge_penalty_is_further_rows():
    X, y = sample()
    expected = optimize.nnls(np.vstack([X - X.mean(0), 3 * np.eye(6)]), [*y - y.mean(), *[0] * 6])
    np.testing.assert_allclose(gr.bounded(X, y, lower=0, penalty=9).coef[1:], expected[0], 1e-11)


@pytest.mark.parametrize("lower", [0, -np.inf, {"Intercept": 5}, [None, 0, 0, 0, 0, -np.inf]])
def test_results_save_and_pickle(tmp_path, lower):
    fit = gr.bounded(*sample(), lower=lower)
    fit.save(tmp_path / "model.json")
    for copy in (gr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert (str(copy), copy.to_dict()) == (str(fit), fit.to_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give lower, upper or both"),
        ({"lower": 1, "upper": {"x3": 0}}, "x3, 1, is above its upper bound, 0"),
        ({"lower": np.nan}, "finite number"),
        ({"lower": np.inf}, "finite number"),
        ({"upper": "1"}, "finite number"),
        ({"lower": [[0] * 6]}, r"lower\[0\]"),
        ({"lower": [0, 0]}, "has 2 values"),
        ({"lower": {"x7": 0}}, "no coefficient 'x7'"),
        ({"lower": 0, "penalty": -1}, "penalty must be"),
    ],
)
def test_bad_bounds_are_refused(options, message):
    with pytest.raises(gr.GramianError, match=message):
        gr.bounded(*sample(), **options)
