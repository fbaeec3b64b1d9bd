"""The scikit-learn estimators against scikit-learn's own, and through its checks and tools."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import gramian as gr
from gramian import sklearn as ours

ALL = [getattr(ours, name)() for name in ours.__all__]
BATCHED = [estimator for estimator in ALL if hasattr(estimator, "partial_fit")]
TIGHT = {"tol": 1e-14, "max_iter": 10**6}
ALPHAS = {"alphas": [0.01, 0.3, 3, 30]}


def sample(rows=53, columns=5, targets=()):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) * np.linspace(0.5, 3, columns) + 2
    y = X @ rng.normal(size=(columns, *targets)) + 2 * rng.normal(size=(rows, *targets))
    return X, y, 2 * rng.random(rows) + 0.7


def assert_same(estimator, peer, X):
    for name in vars(peer):
        skipped = ("n_iter_", "dual_gap_", "solver_", "feature_names_in_")
        if name.endswith("_") and name not in skipped:
            value, expected = getattr(estimator, name), getattr(peer, name)
            assert np.shape(value) == np.shape(expected), name
            rtol = 1e-5 if name == "scores_" else 1e-7  # its last one has stale coefficients
            np.testing.assert_allclose(value, expected, rtol=rtol, atol=1e-8, err_msg=name)
    np.testing.assert_allclose(estimator.predict(X), peer.predict(X), 1e-7, 1e-8, strict=True)


@parametrize_with_checks(ALL)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ALL, ids=str)
def test_feature_names_are_checked(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, clone(estimator))


@pytest.mark.parametrize(("intercept", "weighted"), [(True, False), (True, True), (False, True)])
@pytest.mark.parametrize(
    ("name", "params", "shape"),
    [
        ("LinearRegression", {}, (53, 5)),
        ("LinearRegression", {}, (53, 5, (1,))),
        ("LinearRegression", {}, (6, 11, (2,))),
        ("LinearRegression", {"positive": True}, (53, 5, (2,))),
        ("Ridge", {"alpha": 3}, (6, 11)),
        ("Ridge", {}, (53, 5, (1,))),
        ("Ridge", {"alpha": np.array([1, 9])}, (53, 5, (2,))),
        ("Lasso", {"alpha": 0.4, "positive": True, **TIGHT}, (53, 5, (1,))),
        ("ElasticNet", {"alpha": 0.4, "l1_ratio": 0.3, **TIGHT}, (6, 11, (2,))),
        ("RidgeCV", ALPHAS, (53, 5)),
        ("RidgeCV", {**ALPHAS, "store_cv_results": True}, (6, 11)),
        ("RidgeCV", {**ALPHAS, "alpha_per_target": True, "store_cv_results": True}, (20, 5, (3,))),
        ("RidgeCV", {**ALPHAS, "scoring": "r2", "store_cv_results": True}, (20, 5, (3,))),
        ("RidgeCV", {**ALPHAS, "scoring": "r2", "alpha_per_target": True}, (20, 5, (3,))),
        ("RidgeCV", {**ALPHAS, "cv": 3}, (53, 5, (2,))),
        ("RidgeCV", {"cv": TimeSeriesSplit(3), "scoring": "neg_mean_absolute_error"}, (53, 5)),
        ("LassoCV", {"alphas": 9, **TIGHT}, (53, 5)),
        ("LassoCV", {"cv": KFold(3, shuffle=True, random_state=0), **ALPHAS, **TIGHT}, (53, 5)),
        ("ElasticNetCV", {"l1_ratio": [0.2, 1], "alphas": 4, "positive": True, **TIGHT}, (53, 5)),
        ("BayesianRidge", {"compute_score": True}, (53, 5)),
        ("BayesianRidge", {"alpha_init": 2, "lambda_1": 3, "max_iter": 4}, (6, 11)),
        ("LinearRegression", {}, (9, 60, (2,))),
        ("Ridge", {"alpha": 3}, (9, 60)),
        ("Ridge", {"alpha": np.array([1, 90])}, (9, 60, (2,))),
        ("RidgeCV", {**ALPHAS, "alpha_per_target": True, "store_cv_results": True}, (9, 60, (3,))),
        ("RidgeCV", {**ALPHAS, "scoring": "r2", "store_cv_results": True}, (9, 60)),
        ("RidgeCV", {**ALPHAS, "cv": 3}, (12, 60, (2,))),
        ("BayesianRidge", {"alpha_init": 2, "lambda_1": 3, "max_iter": 4}, (9, 60)),
        ("Lasso", {"alpha": 9, "positive": True, **TIGHT}, (12, 600, (2,))),
        ("ElasticNet", {"alpha": 9, **TIGHT}, (12, 600)),
        ("ElasticNetCV", {"l1_ratio": [0.8, 1], "alphas": 4, "eps": 0.1, **TIGHT}, (15, 1100)),
        ("RidgeCV", {**ALPHAS, "store_cv_results": True}, (200, 30)),
    ],
)
def test_every_fitted_attribute_is_scikit_learns(name, params, shape, intercept, weighted):
    X, y, weights = sample(*shape)
    both = [
        getattr(module, name)(fit_intercept=intercept, **params) for module in (ours, linear_model)
    ]
    assert_same(*(each.fit(X, y, weights if weighted else None) for each in both), X + 1)


@pytest.mark.parametrize("intercept", [True, False])
def test_collinear_columns_and_a_column_of_ones_get_the_least_norm(intercept):
    X, y, _ = sample()
    X = np.column_stack([y * 0 + 1, X, X[:, 0] * 3 - X[:, 1], np.eye(3)[np.arange(53) % 3]])
    peer = linear_model.LinearRegression(fit_intercept=intercept).fit(X, y)
    assert_same(fitted := ours.LinearRegression(fit_intercept=intercept).fit(X, y), peer, X + 1)
    with pytest.warns(gr.GramianWarning, match="Collinear"):
        assert "x7" in fitted.result_.aliased
    np.testing.assert_allclose(
        ours.Ridge(0, fit_intercept=intercept).fit(X, y).coef_, peer.coef_, atol=1e-9
    )


@pytest.mark.parametrize("estimator", ALL, ids=str)
@pytest.mark.parametrize("kind", ["offset", "repeated", "correlated", "units", "sparse"])
@pytest.mark.filterwarnings("ignore::gramian.GramianWarning")
def test_more_features_than_rows_give_the_grams_answer(estimator, kind, monkeypatch):
    X, y, weights = sample(14, 70)
    X = {
        "offset": X + 1e6,
        "repeated": X[np.arange(14) % 11],
        "correlated": X[:, :1] + 1e-3 * X,
        "units": X * np.geomspace(1e-3, 1e2, 70),
        "sparse": sparse.csr_array(X * (X > 3)),
    }[kind]
    fits = []
    for least in (0, 100):
        monkeypatch.setattr(type(estimator), "_wide_from", least)
        fits.append(clone(estimator).fit(X, y, sample_weight=weights))
    wide, summed = fits
    np.testing.assert_allclose(wide.coef_, summed.coef_, atol=1e-7 * np.abs(summed.coef_).max())
    np.testing.assert_allclose(wide.predict(X), summed.predict(X), 1e-6, 1e-6)
    X *= 2  # what is worked out later must not see this
    later = copy.deepcopy(wide).result_
    np.testing.assert_allclose(later.coef, summed.result_.coef, 1e-6, 1e-9)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("origin", "unit"), [(1.75e9, 1), (0, 1e15), (1e9, 1e7)])
def test_one_vast_column_does_not_drown_the_other_wide_ones(layout, origin, unit):
    X, y, _ = sample(12, 60)
    X[:, 0] = origin + unit * X[:, 0]
    fitted = ours.Ridge().fit(layout(X), y)
    np.testing.assert_allclose(fitted.coef_, gr.ridge(X, y, penalty=1).coef[1:], 1e-8)


@pytest.mark.parametrize(("shape", "unit"), [((300, 90), 1), ((90, 300), 1), ((300, 90), 1e12)])
def test_sparse_rows_give_the_dense_answer_in_any_units(shape, unit):
    X, y, weights = sample(*shape, (2,))
    X = (X > 4) * X * np.append(np.ones(shape[1] - 1), unit)
    for estimator in (ours.LinearRegression(), ours.Ridge(np.array([1, 9]))):
        dense = clone(estimator).fit(X, y, weights)
        estimator.fit(sparse.csr_array(X), y, weights)
        np.testing.assert_allclose(estimator.predict(X + 1), dense.predict(X + 1), 1e-9)


def test_wide_rows_need_no_gram_and_can_be_added_to():
    X, y, _ = sample(8, 20_000)
    for name, params in [("Ridge", {}), ("Lasso", {"alpha": 50, **TIGHT})]:
        assert_same(*(getattr(m, name)(**params).fit(X, y) for m in (ours, linear_model)), X + 1)
    X, y, _ = sample(20, 60)
    added = ours.Ridge().fit(X[:9], y[:9]).partial_fit(X[9:], y[9:])
    assert_same(added, linear_model.Ridge().fit(X, y), X + 1)
    X[3, 3] = np.nan
    with pytest.raises(ValueError, match="Input X contains NaN"):
        ours.Ridge().fit(X, y)


def test_a_column_in_small_units_is_kept():
    a = np.array([1.2, 3.4, 2.1, 5.6, 4.3, 7.8, 6.5, 9.1]) * 1e6
    X = np.column_stack([a, np.array([3, 8, 1, 6, 9, 2, 7, 4]) / 100])
    fitted = ours.LinearRegression().fit(X, [5.3, 12.3, 4.2, 12.5, 14.4, 10.7, 14.6, 14])
    np.testing.assert_allclose(fitted.coef_, [9.777520103e-7, 100.100116], 1e-9)


def test_positive_ridge_and_descent_reach_their_minima():
    X, y, weights = sample()
    peer = linear_model.Ridge(9, positive=True, tol=1e-12).fit(X, y)
    np.testing.assert_allclose(ours.Ridge(9, positive=True).fit(X, y).coef_, peer.coef_, atol=1e-5)
    for intercept in (True, False):
        peer = linear_model.Ridge(0.3 * weights.sum(), fit_intercept=intercept).fit(X, y, weights)
        descent = ours.SGDRegressor(alpha=0.3, fit_intercept=intercept)
        descent.fit(X, y, np.ones(5), 2.0, weights)
        np.testing.assert_allclose(descent.predict(X), peer.predict(X), 1e-7)
    raw = ours.SGDRegressor(penalty=None).fit(X * 1e6, y)
    np.testing.assert_allclose(raw.coef_ * 1e6, linear_model.LinearRegression().fit(X, y).coef_)


def test_predictive_deviations():
    X, y, _ = sample()
    both = (module.BayesianRidge().fit(X, y) for module in (ours, linear_model))
    np.testing.assert_allclose(*(each.predict(X * 3, return_std=True) for each in both))


@pytest.mark.parametrize("estimator", BATCHED, ids=str)
def test_batches_give_the_fit_to_all_rows(estimator):
    X, y, weights = sample()
    weights[:30], batched = 1.0, clone(estimator)
    batched.partial_fit(X[:1], y[:1]).partial_fit(X[30:], y[30:], sample_weight=weights[30:])
    batched = pickle.loads(pickle.dumps(batched)).partial_fit(sparse.csr_array(X[1:30]), y[1:30])
    whole = clone(estimator).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(batched.predict(X), whole.predict(X), 1e-9)
    assert (batched.result_.nobs, batched.fit(X[:9], y[:9]).result_.nobs) == (53, 9)


@pytest.mark.parametrize("estimator", ALL, ids=str)
def test_frames_and_sparse_matrices_give_the_arrays_answer(estimator):
    X, y, _ = sample()
    X[:, 4] = X[:, 4] > 2
    names, expected = ["y", "a b", "`", "x1", "I(x)"], clone(estimator).fit(X, y).coef_
    frame = pd.DataFrame(X, columns=names, index=np.arange(53)[::-1])
    for table in (frame, frame.astype({"I(x)": bool}), pl.DataFrame(X, names)):
        fitted = clone(estimator).fit(table, pd.Series(y))
        np.testing.assert_allclose(fitted.coef_, expected, 1e-7)
        assert fitted.result_.names == ("Intercept", *names)
    np.testing.assert_allclose(clone(estimator).fit(sparse.csc_array(X), y).coef_, expected, 1e-7)


def test_nan_is_an_error_even_where_it_would_not_count():
    X, y, weights = sample()
    fitted = ours.Lasso(1e9).fit(X, y)
    X[7, 2], weights[7] = np.nan, 0.0
    for call in (
        lambda: fitted.predict(X),
        lambda: fitted.predict(np.asfortranarray(X)),
        lambda: ours.Ridge().fit(pd.DataFrame(X, columns=[*"abcde"]), y),
        lambda: ours.Ridge().fit(X, y, weights),
    ):
        with pytest.raises(ValueError, match="Input X contains NaN"):
            call()


def test_pipelines_and_searches_on_two_processes():
    X, y, _ = sample()
    found = []
    for module in (ours, linear_model):
        pipeline = make_pipeline(PolynomialFeatures(), StandardScaler(), module.Ridge())
        search = GridSearchCV(pipeline, {"ridge__alpha": [0.1, 10]}, cv=3, n_jobs=2).fit(X, y)
        scores = cross_val_score(module.LassoCV(**TIGHT), X, y, cv=2, n_jobs=2)
        found.append([*search.cv_results_["mean_test_score"], *scores])
    np.testing.assert_allclose(*found)


def test_groups_reach_the_splitter():
    (X, y, _), groups = sample(), np.arange(53) % 7
    with sklearn.config_context(enable_metadata_routing=True):
        both = (module.LassoCV(cv=GroupKFold(3), **TIGHT) for module in (ours, linear_model))
        assert_same(*(each.fit(X, y, groups=groups) for each in both), X)
    with pytest.raises(gr.GramianError, match="metadata_routing"):
        ours.LassoCV().fit(X, y, groups=groups)


@pytest.mark.parametrize(
    "estimator",
    [
        ours.LinearRegression(tol=1e-3),
        ours.Ridge(solver="sag"),
        ours.RidgeCV(gcv_mode="eigen"),
        ours.Lasso(selection="random"),
        ours.Lasso(precompute=np.eye(5)),
        ours.ElasticNet(warm_start=True),
        ours.LassoCV(verbose=1),
        ours.BayesianRidge(verbose=True),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_choice_of_route_leaves_the_minimum(estimator):
    X, y, _ = sample()
    np.testing.assert_array_equal(estimator.fit(X, y).coef_, type(estimator)().fit(X, y).coef_)


@pytest.mark.parametrize("options", [{"loss": "huber"}, {"learning_rate": "pa1"}])
def test_what_is_not_least_squares_is_refused(options):
    with pytest.raises(gr.GramianError, match="honour"):
        ours.SGDRegressor(**options).fit(*sample()[:2])


def test_a_missing_scikit_learn_gets_the_install_command():
    code = "import sys; sys.modules['sklearn'] = None; import gramian.sklearn"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[sklearn]"' in ended.stderr.splitlines()[-1]


def test_masked_values_are_refused():
    X, y = np.arange(20.0).reshape(10, 2) ** 2, np.arange(10.0)
    model = ours.Ridge().fit(np.ma.array(X), y)
    for call in (
        lambda: model.predict(np.ma.masked_less(X, 2)),
        lambda: model.fit(np.ma.masked_less(X, 2), y),
        lambda: model.fit(X, np.ma.masked_less(y, 2)),
    ):
        with pytest.raises(ValueError, match="masked"):
            call()


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV", "ElasticNetCV"])
def test_cv_may_be_a_generator(name):
    from sklearn.model_selection import GroupKFold

    rng = np.random.default_rng(0)
    X, y, groups = rng.normal(size=(60, 3)), rng.normal(size=60), np.arange(60) % 6
    once = getattr(ours, name)(cv=GroupKFold(3).split(X, y, groups)).fit(X, y)
    listed = getattr(ours, name)(cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y)
    assert once.alpha_ == listed.alpha_


def test_partial_fit_at_a_given_rate_steps_on_the_batch():
    from sklearn.linear_model import SGDRegressor

    rng, options = np.random.default_rng(0), {"learning_rate": "constant", "shuffle": False}
    models = ours.SGDRegressor(**options), SGDRegressor(**options)
    for slope in [2] * 50 + [-2] * 10:
        X = rng.normal(size=(100, 1))
        for model in models:
            model.partial_fit(X, 1 + slope * X[:, 0])
    assert models[0].coef_ == pytest.approx([-2], abs=0.01)
    np.testing.assert_allclose(*(np.append(m.coef_, m.intercept_) for m in models), rtol=1e-10)


def test_what_a_pickle_lacks_is_absent_to_hasattr_and_a_named_error_otherwise():
    rng = np.random.default_rng(0)
    wide = ours.Ridge().fit(rng.normal(size=(20, 60)), rng.normal(size=20))
    restored = pickle.loads(pickle.dumps(wide))
    assert not hasattr(restored, "result_") and "Ridge" in restored._repr_html_()
    with pytest.raises(gr.GramianError, match="needs the Gram"):
        _ = restored.result_


def test_copies_respect_the_state_of_a_subclass():
    class Forgetful(ours.Ridge):
        def __getstate__(self):
            return {k: v for k, v in super().__getstate__().items() if k != "handle"}

    model = Forgetful()
    model.handle = object()
    assert not any(hasattr(twin(model), "handle") for twin in (copy.copy, copy.deepcopy))


@pytest.mark.parametrize("scored", [np.arange(0), np.arange(3)])
def test_a_split_with_nothing_to_score_is_refused(scored):
    rng, weights = np.random.default_rng(0), np.arange(20) > 2
    model = ours.LassoCV(cv=[(np.arange(3, 20), scored), (np.arange(10), np.arange(10, 20))])
    with pytest.raises(gr.GramianError, match="no rows to score"):
        model.fit(rng.normal(size=(20, 2)), rng.normal(size=20), sample_weight=weights)
