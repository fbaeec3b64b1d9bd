"""The lasso against its optimality conditions in rational arithmetic, and against scikit-learn."""

import pickle
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from sklearn import linear_model

import gramian as gr


def rational(values):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(values, object))


def solved(matrix, right):
    rows = np.column_stack([matrix, right])
    for k in range(len(rows)):
        rows[k] /= rows[k, k]
        rows -= np.outer(rows[:, k] * (np.arange(len(rows)) != k), rows[k])
    return rows[:, -1]


def certified(X, y, slopes, penalty, l1_ratio=1.0):
    """The exact minimum, if it has these slopes' signs; an assertion fails if it has not."""
    X, y, n, signs = rational(X), rational(y), len(y), np.sign(slopes).astype(int).astype(object)
    means, mean = X.sum(axis=0) / n, y.sum() / n
    l1, l2 = Fraction(penalty * l1_ratio), Fraction(penalty * (1 - l1_ratio))
    free, X = np.flatnonzero(slopes), X - means
    matrix = X[:, free].T @ X[:, free] / n + l2 * np.eye(len(free), dtype=int).astype(object)
    exact = np.zeros(X.shape[1], object)
    exact[free] = solved(matrix, X[:, free].T @ y / n - l1 * signs[free])
    assert (exact[free] * signs[free] > 0).all()
    assert (abs(X.T @ (y - X @ exact) / n - l2 * exact) <= l1 * Fraction(1 + 1e-12)).all()
    return np.array([mean - means @ exact, *exact], float)


def sample(rows=60, columns=6, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    return X, 3 + X[:, :3] @ [2.0, -1.0, 0.5] + rng.normal(size=rows)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("shape", [(40, 6), (8, 20)])
@pytest.mark.parametrize("penalty", [0.5, 1e-2, 1e-6])
def test_the_minimum_is_exact(shape, penalty, l1_ratio):
    X, y = sample(*shape)
    fit = gr.lasso(X, y, penalty=penalty, l1_ratio=l1_ratio)
    np.testing.assert_allclose(fit.coef, certified(X, y, fit.coef[1:], penalty, l1_ratio), 1e-11)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("penalty", [1e-2, 1e-9, 1e-13])
def test_the_minimum_is_exact_at_condition_1e8(seed, penalty):
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.normal(size=(n, 6)))[0] for n in (30, 6))
    X = left * np.logspace(0, -8, 6) @ right
    y = X @ rng.normal(size=6) + 0.01 * rng.normal(size=30)
    fit = gr.lasso(X, y, penalty=penalty)
    np.testing.assert_allclose(fit.coef, certified(X, y, fit.coef[1:], penalty), 1e-10)


@pytest.mark.parametrize("seed", range(40))
def test_paths_are_optimal_on_ties_and_collinear_columns(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(3, 25, 2)
    X = rng.integers(0, 3, (rows, columns)) * [1.0, 0.1][seed % 2]
    X = np.column_stack([X, X[:, 0], X[:, 0] + X[:, 1], (X[:, 1] - X[:, 2]) / 2, np.ones(rows)])
    y = rng.integers(0, 4, rows) + X[:, 1]
    X[0, 0] = X[0, columns] = 5
    path = gr.lasso_path(X, y, count=12)
    for penalty, coef, alone in zip(path.penalties, path.coef, path, strict=True):
        residuals = y - coef[0] - X @ coef[1:]
        pulls, free = X.T @ residuals / rows / penalty, coef[1:] != 0
        assert np.abs(pulls).max() <= 1 + 1e-9
        np.testing.assert_allclose(pulls[free], np.sign(coef[1:][free]), atol=1e-9)
        np.testing.assert_allclose(alone.predict(X), y - residuals, atol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("positive", [True, False])
def test_weights_and_options_mean_what_they_do_in_scikit_learn(intercept, positive):
    (X, y), weights = sample(), np.random.default_rng(1).integers(0, 5, 60) * 1e3
    shared = {"l1_ratio": 0.7, "positive": positive}
    peer = linear_model.ElasticNet(0.1, fit_intercept=intercept, tol=1e-14, **shared)
    peer.fit(X, y, weights)
    fit = gr.lasso(X, y, penalty=0.1, weights=weights, intercept=intercept, **shared)
    np.testing.assert_allclose(fit.coef[intercept:], peer.coef_, atol=1e-10)
    np.testing.assert_allclose(fit.predict(X), peer.predict(X), atol=1e-10)
    assert fit.sse == pytest.approx(weights @ (y - peer.predict(X)) ** 2)


def test_the_default_path_is_scikit_learns_and_starts_empty():
    X, y = sample()
    penalties, slopes, _ = linear_model.lasso_path(X - X.mean(0), y - y.mean(), tol=1e-14)
    path = gr.lasso_path(X, y)
    np.testing.assert_allclose(path.penalties, penalties, 1e-12)
    np.testing.assert_allclose(path.coef[:, 1:], slopes.T, atol=1e-9)
    assert path.nonzero[:2].tolist() == [0, 1]
    assert path.table().shape == (700, 3)
    assert "Lasso path" in str(path)
    np.testing.assert_array_equal(gr.lasso_path(X, y, penalties=[0.1, 9]).nonzero > 0, [1, 0])


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_standardised_fits_ignore_units_and_origins(unit):
    X, y = sample()
    X[:, 1] = np.round(X[:, 1] * 100)
    expected = certified(X / X.std(0), y, gr.lasso(X / X.std(0), y, penalty=0.1).coef[1:], 0.1)
    units = np.array([unit, 1, 1, 1 / unit, 1, 1])
    fit = gr.lasso(X * units + [0, 1.75e15, 0, 0, 0, 0], y, penalty=0.1, standardize=True)
    np.testing.assert_allclose(fit.coef[1:] * units * X.std(0), expected[1:], 1e-11)


def test_the_default_range_reaches_columns_in_small_units():
    X, y = sample(500)
    fit = gr.lasso(X * [1e7, 1, 1, 1, 1, 1], y)
    np.testing.assert_allclose(fit.coef[2:4], [-1, 0.5], atol=0.15)


def test_formulas_with_factors_offsets_and_products():
    (X, y), group = sample(), np.arange(60) % 3
    table = pl.DataFrame({"a": X[:, 0] + 9, "o": X[:, 1], "g": np.array([*"uvw"])[group], "y": y})
    dummies = np.eye(3)[group][:, 1:]
    design = np.column_stack([X[:, 0] + 9, dummies, dummies * (X[:, :1] + 9)])
    fit = gr.lasso("y ~ a * g + offset(o)", table, penalty=0.02)
    expected = certified(design, rational(y) - rational(X[:, 1]), fit.coef[1:], 0.02)
    np.testing.assert_allclose(fit.coef, expected, 1e-11)
    np.testing.assert_allclose(fit.predict(table), expected[0] + design @ expected[1:] + X[:, 1])


def test_a_slope_left_out_of_the_dict_is_not_penalised():
    X, y = sample()
    fit = gr.lasso(X, y, penalty=dict.fromkeys(["x1", "x2", "x3", "x4", "x6"], 1e3))
    assert fit.selected == ("x5",)
    np.testing.assert_allclose(fit.coef[[5, 0]], np.polyfit(X[:, 4], y, 1))
    np.testing.assert_array_equal(gr.lasso(X, y, penalty=fit.penalty).coef, fit.coef)


def test_without_a_penalty_collinear_columns_are_named():
    X, y = sample(columns=3)
    with pytest.warns(gr.GramianWarning, match="explain x4"):
        fit = gr.lasso(np.column_stack([X, X[:, 0] * 0.1 + X[:, 1]]), y, penalty=0)
    assert fit.sse == pytest.approx(np.linalg.lstsq(np.column_stack([X, y * 0 + 1]), y)[1][0])
    assert np.abs(fit.coef).max() < 30


def test_a_constant_response_and_an_empty_model():
    assert gr.lasso(sample()[0], np.full(60, 3.7)).coef.tolist() == [3.7, 0, 0, 0, 0, 0, 0]
    assert gr.lasso("y ~ 1", {"y": [1.0, 2, 3, 4, 5]}).coef.tolist() == [3]


@pytest.mark.parametrize("penalty", [None, 0.1, {"x2": 0.5}])
def test_results_save_and_pickle(tmp_path, penalty):
    X, y = sample()
    fit = gr.lasso(X, y, penalty=penalty, l1_ratio=0.9)
    fit.save(tmp_path / "model.json")
    for copy in (gr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert (str(copy), copy.to_dict()) == (str(fit), fit.to_dict())
    assert fit.table().columns == ["term", "estimate"]


def test_merged_grams_give_the_fit_to_all_rows():
    X, y = sample()
    gram = sum(gr.summarize(X[a:b], y[a:b]) for a, b in [(9, 60), (0, 0), (0, 9)])
    fit = gr.lasso(gram, penalty=0.1)
    np.testing.assert_allclose(fit.coef, certified(X, y, fit.coef[1:], 0.1), 1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": -1}, "cannot be negative"),
        ({"penalty": np.nan}, "must be finite"),
        ({"penalty": "big"}, "must hold numbers"),
        ({"penalty": [1, 2]}, "each of the 6 slopes"),
        ({"penalty": {"x9": 1}}, "no coefficient 'x9'"),
        ({"l1_ratio": 1.5}, "from 0 to 1"),
        ({"l1_ratio": 0}, "no default range"),
        ({"alpha": 1}, "no option 'alpha'"),
    ],
)
def test_bad_penalties_are_refused(options, message):
    with pytest.raises(gr.GramianError, match=message):
        gr.lasso(*sample(), **options)
