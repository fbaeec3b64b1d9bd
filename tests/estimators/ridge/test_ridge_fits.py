import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from exact import Exact
from numpy.testing import assert_allclose, assert_array_equal

import gramian as gr

X8 = np.arange(1.0, 9)
Y8 = np.array([2.3, 4.1, 5.6, 8.4, 9.7, 12.5, 13.6, 16.4])


def exact_ridge(X, y, penalty, mean=0.0, weights=None, intercept=True):
    """A penalty is one more row for each slope, with no intercept and the penalty as its weight."""
    rows, size = X.shape
    ones = [np.append(np.ones(rows), np.zeros(size))] * intercept
    weights = np.append(np.ones(rows) if weights is None else weights, penalty * np.ones(size))
    columns = [*ones, *np.vstack([X, np.eye(size, dtype=X.dtype)]).T]
    return Exact(columns, np.append(y, mean * np.ones(size)), weights, intercept=False)


def sample(seed, rows=40, size=4):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, size)) + rng.normal(size=(rows, 1))
    y = X @ rng.normal(size=size) + 3 * rng.normal(size=rows) + 7
    return (X + 5) * 10.0 ** rng.integers(-6, 7, size), y, rng


def test_the_intercept_is_not_shrunk():
    assert_allclose(gr.ridge(X8, Y8 + 100, penalty=4).coef, [100.8478261, 1.82826087], rtol=1e-9)


def test_columns_of_very_different_sizes():
    X = np.array(
        [[0, 2e4, 0, 5e4, 0, 1e4, 0, 7e4], [1, 0, 0, 1, 1, 0, 0, 1], [0, 0, 2, 0, 5, 0, 1, 3]]
    ).T / [1, 1, 100]
    y = [4.1, 2.9, 3.2, 9, 8.8, 2.1, 1.9, 14.2]
    truth = [2.428558259, 1.046642659e-4, 2.761367533, 0.2402173827]
    assert_allclose(gr.ridge(X, y, penalty=1).coef, truth, rtol=1e-9)
    assert_allclose(gr.ridge_path(X, y, penalties=[1]).coef[0], truth, rtol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("seed", "rows", "size"), [(0, 40, 4), (1, 40, 1), (2, 5, 8)])
def test_penalties_means_and_weights_match_exact_arithmetic(seed, rows, size, intercept):
    X, y, rng = sample(seed, rows, size)
    penalty, mean = rng.uniform(1, 9, size) * X.var(0), rng.normal(size=size) / X.std(0)
    weights = rng.uniform(1, 900, rows)
    fit = gr.ridge(X, y, penalty=penalty, prior_mean=mean, weights=weights, intercept=intercept)
    truth = exact_ridge(X, y, penalty, mean, weights, intercept)
    rows = np.column_stack([np.ones(rows), X]) if intercept else X
    assert_allclose(fit.coef, truth.coef, rtol=1e-12)
    assert_allclose(fit.predict(X), [truth.mean(x) for x in rows], rtol=1e-10)
    assert_allclose(fit.effective_df, weights @ [truth.leverage(x) for x in rows], rtol=1e-11)
    assert_allclose(fit.sse, weights @ (y - fit.predict(X)) ** 2, rtol=1e-8)


def test_timestamps_and_their_squares_keep_their_digits():
    time = 1_750_000_000 + np.arange(8)
    fit = gr.ridge("y ~ poly(t, 2, raw=TRUE)", {"t": time, "y": Y8}, penalty=[0.0, 2.0])
    truth = exact_ridge(np.column_stack([time, time**2]), Y8, np.array([0.0, 2.0]))
    assert_allclose(fit.coef, truth.coef, rtol=1e-9)
    expected = [truth.mean([1, t, t * t]) for t in time.tolist()]
    assert_allclose(fit.predict({"t": time}), expected, rtol=1e-10)


def test_nanosecond_timestamps_change_only_the_intercept():
    time = 1_750_000_000_000_000_000 + np.arange(1, 9)
    fit, base = gr.ridge(time, Y8, penalty=4), gr.ridge(X8, Y8, penalty=4)
    assert_allclose(fit.predict(time), base.predict(X8), rtol=1e-13)
    assert_allclose(fit.coef[0], float(-Fraction(base.coef[1]) * int(time[0])), rtol=1e-14)


def test_factors_interactions_and_offsets_use_the_models_own_columns():
    table = {"x": X8 + 50, "y": Y8, "g": list("aabbbccc"), "z": X8**2}
    b, c = (np.array(table["g"]) == level for level in "bc")
    X = np.column_stack([table["x"], b, c, table["x"] * b, table["x"] * c])
    fit = gr.ridge("y ~ x * g + offset(z)", table, penalty=0.5)
    truth = exact_ridge(X, Y8 - X8**2, 0.5)
    assert_allclose(fit.coef, truth.coef, rtol=1e-11)
    assert_allclose(fit.predict(table), truth.coef[0] + X @ truth.coef[1:] + X8**2, rtol=1e-10)


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_extreme_units_scale_the_penalty_and_the_slope(unit):
    truth, penalty = [0.8478261, 1.82826087 / unit], 4 * unit**2
    assert_allclose(gr.ridge(X8 * unit, Y8, penalty=penalty).coef, truth, rtol=1e-7)
    assert_allclose(gr.ridge_path(X8 * unit, Y8, penalties=penalty).coef[0], truth, rtol=1e-7)
    slope = 84.1 * unit / (42 * unit**2 + 1)
    assert_allclose(gr.ridge(X8 * unit, Y8, penalty=1).coef[1], slope, rtol=1e-12)


def test_standardizing_is_a_penalty_in_proportion_to_variance():
    X, y, _ = sample(3)
    fit = gr.ridge(X, y, penalty=6, standardize=True)
    assert_allclose(fit.coef, exact_ridge(X, y, 6 * X.var(0)).coef, rtol=1e-12)
    assert_allclose(fit.penalty, [0, *6 * X.var(0)], rtol=1e-12)


@pytest.mark.parametrize(("rows", "size"), [(40, 4), (20, 30), (200, 80)])
def test_the_chosen_penalty_minimises_gcv_and_can_be_passed_back(rows, size):
    X, y, _ = sample(4, rows, size)
    Z, fit = (X - X.mean(0)) / X.std(0), gr.ridge(X, y)

    def gcv(penalty):
        hat = 1 / rows + Z @ np.linalg.solve(Z.T @ Z + penalty * np.eye(size), Z.T)
        return rows * ((y - hat @ y) ** 2).sum() / (rows - hat.trace()) ** 2

    others = [*np.geomspace(1e-2, 1e4, 25), *fit.chosen_penalty * np.array([0.99, 1.01])]
    assert_allclose(fit.gcv, gcv(fit.chosen_penalty), rtol=1e-6)
    assert fit.gcv <= min(map(gcv, others)) * (1 + 1e-7)
    assert_array_equal(gr.ridge(X, y, penalty=fit.penalty).coef, fit.coef)
    assert_allclose(gr.ridge(X * 1e100, y * 1e-30).coef[1:], fit.coef[1:] * 1e-130, rtol=1e-5)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(("seed", "rows", "size"), [(5, 40, 9), (6, 40, 3), (7, 6, 10)])
def test_a_path_is_the_separate_fits(seed, rows, size, standardize):
    X, y, rng = sample(seed, rows, size)
    options = {"standardize": standardize, "prior_mean": rng.normal(size=size) / X.std(0)}
    path = gr.ridge_path(X, y, count=7, **options)
    for at, penalty in enumerate(path.penalties):
        fit = gr.ridge(X, y, penalty=penalty, **options)
        assert_allclose(path.coef[at], fit.coef, rtol=1e-9)
        own = [path.effective_df[at], path.sse[at], path.gcv[at]]
        assert_allclose(own, [fit.effective_df, fit.sse, fit.gcv], rtol=1e-8)
    assert path.table().height == 7 * (size + 1)
    assert "Ridge path" in repr(path)


@pytest.mark.parametrize("kind", ["alike", "correlated", "units", "wide"])
def test_paths_on_many_columns_are_the_separate_fits(kind):
    rng = np.random.default_rng(8)
    X = rng.normal(size=(28 if kind == "wide" else 90, 40))
    y = X @ rng.normal(size=40) + rng.normal(size=len(X))
    X = {"correlated": X[:, :1] + X / 1e4, "units": X * np.geomspace(1e-6, 1e6, 40)}.get(kind, X)
    path = gr.ridge_path(X, y, penalties=[1e-9, 0.1, 1e4], prior_mean=1e-7)
    for penalty, coef, sse in zip(path.penalties, path.coef, path.sse, strict=True):
        single = gr.ridge(X, y, penalty=penalty, prior_mean=1e-7)
        assert_allclose(coef[1:] * X.std(0), single.coef[1:] * X.std(0), 1e-8, 1e-9)
        assert_allclose(sse, single.sse, 1e-8, 1e-15)


def test_as_many_columns_as_rows_do_not_lure_gcv_to_no_penalty():
    """The lowest score alone gives one sample in six a fit far worse than no slopes at all."""
    rng, errors = np.random.default_rng(9), []
    for _ in range(60):
        X, slopes = rng.normal(size=(50, 49)), rng.normal(size=49) / 7
        errors.append(
            np.linalg.norm(gr.ridge(X, X @ slopes + rng.normal(size=50)).coef[1:] - slopes)
        )
    assert (np.array(errors) > 2).sum() <= 1


def test_a_series_is_matched_by_name():
    table, penalty = {"y": Y8, "a": X8, "b": X8 % 3}, {"b": 50.0, "a": 0.0}
    for estimator in (gr.ridge, gr.lasso):
        named, series = (
            estimator("y ~ a + b", table, penalty=p) for p in (penalty, pd.Series(penalty))
        )
        assert_array_equal(series.coef, named.coef)


@pytest.mark.parametrize("path_of", [gr.ridge_path, gr.lasso_path])
def test_a_path_plots_each_slope_against_the_penalty(path_of):
    path = path_of(*sample(0)[:2], count=7)
    line = path.plot().axes[0].lines[-1]
    assert_array_equal(line.get_xydata()[::-1].T, [path.penalties, path.coef[:, -1]])
    assert "<table" in path._repr_html_()


def test_constant_and_repeated_columns():
    X = np.column_stack([X8, np.full(8, 0.1), X8])
    fit = gr.ridge(X, Y8)
    assert fit.coef[2] == 0
    assert_allclose(fit.coef[1], fit.coef[3], rtol=1e-12)
    with pytest.warns(gr.GramianWarning, match="explain x2, x3"):
        assert_allclose(gr.ridge(X, Y8, penalty=0).coef, [0.06428571429, 2.002380952, 0, 0])


def test_degenerate_problems_have_plain_answers():
    assert_allclose(gr.ridge("y ~ 1", {"y": Y8}).coef, [Y8.mean()])
    assert_allclose(gr.ridge(X8, np.full(8, 3.7)).coef, [3.7, 0])
    assert_allclose(gr.ridge(X8, 1 + 2 * X8).coef, [1, 2])
    assert_allclose(gr.ridge([2.0], [5.0]).coef, [5, 0])
    assert_allclose(gr.ridge(X8, Y8, penalty=1e308).coef, [Y8.mean(), 0], atol=1e-200)


@pytest.mark.parametrize("options", [{}, {"penalty": {"x": 2}, "prior_mean": 1}])
def test_saving_loading_and_printing(tmp_path, options):
    table = {"x": X8, "y": Y8, "g": list("aabbbccc")}
    fit = gr.ridge("y ~ x + g", table, **options)
    fit.save(tmp_path / "ridge.json")
    for copy in (gr.load(tmp_path / "ridge.json"), pickle.loads(pickle.dumps(fit))):
        assert copy.to_dict() == fit.to_dict()
        assert_array_equal(copy.predict(table), fit.predict(table))
    assert fit.table().columns == ["term", "estimate"]
    assert "Effective degrees of freedom" in repr(fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": -1}, "penalty cannot be negative"),
        ({"penalty": np.nan}, "penalty must be finite"),
        ({"penalty": "high"}, "penalty must hold numbers"),
        ({"penalty": [1, 2, 3]}, r"each of the 1 slopes \(x1\)"),
        ({"penalty": [1, 2]}, "intercept is never penalised"),
        ({"penalty": {"x2": 1}}, "no coefficient 'x2'"),
        ({"prior_mean": [[1, 2]]}, "prior_mean must be one number"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(gr.GramianError, match=message):
        gr.ridge(X8, Y8, **options)
