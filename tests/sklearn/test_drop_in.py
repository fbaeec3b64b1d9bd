"""What code written for scikit-learn relies on: options, attributes, pickles and types."""

import copy
import inspect
import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import OneHotEncoder

import gramian as gr
from gramian import sklearn as ours


def sample(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, 1 + X[:, :3] @ [2, -1, 0.5] + rng.normal(size=rows)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"learning_rate": "constant"},
        {"learning_rate": "adaptive", "tol": 1e-3, "max_iter": 1000},
        {"learning_rate": "optimal", "alpha": 20},
        {"power_t": 0.5, "fit_intercept": False},
        {"penalty": "l1", "alpha": 0.1},
        {"penalty": "elasticnet", "alpha": 0.1, "l1_ratio": 0.4},
        {"average": True},
        {"average": 150},
        {"tol": 1e-2, "max_iter": 1000, "n_iter_no_change": 3},
    ],
    ids=str,
)
def test_steps_on_rows_are_scikit_learns(options, layout):
    (X, y), options = sample(100, 6), {"shuffle": False, "tol": None, "max_iter": 7} | options
    own, peer = (m.SGDRegressor(**options).fit(layout(X), y) for m in (ours, linear_model))
    assert (own.n_iter_, own.t_) == (peer.n_iter_, peer.t_)
    np.testing.assert_allclose(own.predict(X), peer.predict(X), atol=1e-9)


def test_early_stopping_ends_near_the_minimum():
    X, y = sample(2000, 4)
    model = ours.SGDRegressor(early_stopping=True, random_state=0).fit(X, y)
    assert model.n_iter_ < 30 and model.coef_ == pytest.approx([2, -1, 0.5, 0], abs=0.1)


@pytest.mark.parametrize("shape", [(60, 700), (700, 300)])
def test_the_dual_gap_bounds_the_excess_and_tol_bounds_the_gap(shape):
    X, y = sample(*shape)
    X += X[:, :1]

    def objective(model):
        return np.mean((y - model.predict(X)) ** 2) / 2 + 0.01 * np.abs(model.coef_).sum()

    least = objective(linear_model.Lasso(0.01, tol=1e-13, max_iter=10**6).fit(X, y))
    for tol in (1e-2, 1e-5, 1e-9):
        model = ours.Lasso(0.01, tol=tol).fit(X, y)
        assert objective(model) - least - 1e-13 <= model.dual_gap_ <= tol * y.var()
    with pytest.warns(ConvergenceWarning, match="in 1 iterations"):
        short = ours.Lasso(0.01, max_iter=1).fit(X, y)
    assert short.n_iter_ == 1 and 1e-4 < objective(short) - least <= short.dual_gap_


@pytest.mark.parametrize("shape", [(40, 4), (30, 400)])
@pytest.mark.parametrize("name", ours.__all__)
def test_single_precision_and_the_plain_estimator(name, shape):
    X, y = (each.astype(np.float32) for each in sample(*shape))
    model = getattr(ours, name)().fit(X, y)
    assert model.coef_.dtype == model.predict(X).dtype == np.float32
    plain = model.to_sklearn()
    assert type(plain) is getattr(linear_model, name) and b"gramian" not in pickle.dumps(plain)
    np.testing.assert_allclose(plain.predict(X), model.predict(X), atol=1e-5)


@pytest.mark.parametrize("columns", [400, 10_001])
@pytest.mark.parametrize("name", ours.__all__)
def test_looking_at_an_estimator_makes_no_gram(name, columns, monkeypatch):
    model = getattr(ours, name)().fit(*sample(10, columns))
    size = len(pickle.dumps(model))
    monkeypatch.setattr("gramian.estimators.matrix.training_data.Matrices.gram", None)
    assert "coef_" in dict(inspect.getmembers(model)) and name in model._repr_html_()
    assert hasattr(model, "result_") == (columns == 400)
    assert len(pickle.dumps(model)) == size < 24 * columns + 20_000


def test_a_pickle_has_a_large_gram_only_for_partial_fit():
    X, y = sample(9000, 400)
    once, streamed = ours.Ridge().fit(X, y), ours.Ridge().partial_fit(X[:500], y[:500])
    assert len(pickle.dumps(once)) < 10_000
    with pytest.raises(gr.GramianError, match="needs the Gram"):
        pickle.loads(pickle.dumps(once)).partial_fit(X, y)
    later = pickle.loads(pickle.dumps(streamed)).partial_fit(X[500:], y[500:])
    np.testing.assert_allclose(later.coef_, once.coef_, atol=1e-12)


def test_wide_predictive_deviations():
    X, y = sample(40, 300)
    both = (m.BayesianRidge().fit(X[:30], y[:30]) for m in (ours, linear_model))
    np.testing.assert_allclose(*(each.predict(X[30:], return_std=True) for each in both), 1e-6)


def test_one_hot_columns_past_the_limit_at_a_small_penalty():
    rng = np.random.default_rng(0)
    X = OneHotEncoder().fit_transform(rng.integers(0, [5, 300, 4000, 9000], (15_000, 4)))
    y = X @ rng.normal(size=X.shape[1]) + rng.normal(size=15_000)
    model = ours.Ridge(0.1, tol=1e-9).fit(X, y)
    residuals = y - model.predict(X)
    assert X.shape[1] > 10_000 and abs(residuals.sum()) < 1e-8
    np.testing.assert_allclose(X.T @ residuals, 0.1 * model.coef_, atol=1e-6)


def test_deviations_outlive_a_copy_and_a_small_pickle():
    for shape, twin in (
        ((5, 10_001), copy.deepcopy),
        ((900, 210), lambda m: pickle.loads(pickle.dumps(m))),
    ):
        model = ours.BayesianRidge().fit(X := sample(*shape)[0], sample(*shape)[1])
        np.testing.assert_allclose(twin(model).predict(X, True), model.predict(X, True))


@pytest.mark.parametrize("collinear", [False, True])
def test_many_targets_are_each_ones_own_fit(collinear):
    X, y = sample(200, 12)
    X[:, 5], X[:, 6] = 3.0, X[:, 0] + X[:, 6] * (1e-7 if collinear else 1)
    Y, weights = y[:, None] + X[:, :6] ** 2, np.arange(200) % 3
    each = [ours.ElasticNet(0.01).fit(X, own, weights).predict(X) for own in Y.T]
    np.testing.assert_allclose(
        ours.ElasticNet(0.01).fit(X, Y, weights).predict(X).T, each, atol=1e-11
    )


@pytest.mark.parametrize("shared", [0, 30])
def test_a_loose_tolerance_bounds_the_error_of_dense_ridge(shared):
    X, y = sample(480, 20_000)
    X += shared * np.cumsum(X, axis=1)
    exact, loose = linear_model.Ridge(100).fit(X, y).coef_, ours.Ridge(100, tol=1e-2).fit(X, y)
    assert np.linalg.norm(loose.coef_ - exact) < 1e-2 * np.linalg.norm(exact)
    assert (loose.n_iter_[0] > 1) == (not shared)
