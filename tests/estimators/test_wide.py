"""Fits from the rows themselves, against the exact solves on the Gram and against optimality."""

import copy
import os
import pickle
import signal
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gramian as gr
from gramian.estimators.matrix import conjugate
from gramian.estimators.wide.model import WideModel

SHAPES = {
    "wide": (40, 300),
    "tall": (700, 260),
    "sparse wide": (90, 300),
    "sparse tall": (900, 260),
}
pytestmark = pytest.mark.filterwarnings("ignore:There are more columns")


def sample(kind, seed=0, shape=None):
    rng, (rows, columns) = np.random.default_rng(seed), shape or SHAPES[kind]
    X = rng.normal(size=(rows, columns)) * rng.uniform(0.5, 3, columns) + 0.5
    if "sparse" in kind:
        X *= rng.random(X.shape) < 0.15
    X[:, 3], X[:, 4], X[:, 5] = 7.0, 0.0, 1e6 + rng.normal(size=rows)
    y = X[:, 5:12] @ rng.normal(size=7) + rng.normal(size=rows)
    weights = rng.integers(0, 4, rows).astype(float)
    return sparse.csr_array(X) if "sparse" in kind else X, y, weights


def assert_close(ours, theirs, digits=8):
    assert_allclose(
        ours, theirs, 10.0**-digits, 10.0**-digits * np.median(np.abs(theirs)[np.abs(theirs) > 0])
    )


def both(estimator, *data, **options):
    ours, exact = estimator(*data, **options), estimator(*data, **options, exact=True)
    assert isinstance(ours, WideModel) and not isinstance(exact, WideModel)
    assert isinstance(ours, type(exact)) and ours.names == exact.names
    assert (ours.nobs, ours.dropped, ours.excluded) == (exact.nobs, exact.dropped, exact.excluded)
    assert_close(ours.coef, exact.coef)
    return ours, exact


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize("weights", [None, "precision", "frequency"])
@pytest.mark.parametrize(
    "options",
    [
        {"penalty": 3.0},
        {"penalty": 0.5, "standardize": True, "prior_mean": 0.1},
        {"penalty": "each"},
        {},
    ],
)
def test_ridge(kind, weights, options):
    X, y, w = sample(kind)
    options = {
        name: np.linspace(1, 9, X.shape[1]) if v == "each" else v for name, v in options.items()
    }
    options |= {"weights": w, "weight_kind": weights} if weights else {}
    ours, exact = both(gr.ridge, X, y, **options)
    assert_allclose([ours.effective_df, *ours.penalty], [exact.effective_df, *exact.penalty], 1e-7)
    assert_allclose([ours.sse, ours.r2], [exact.sse, exact.r2], 1e-6, 1e-12)
    assert_allclose(ours.predict(X), exact.predict(X), 1e-9)


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"penalty": 0.05},
        {"penalty": 0.002, "standardize": True},
        {"penalty": 0.05, "l1_ratio": 0.02},
        {"penalty": 0.03, "l1_ratio": 0.5, "positive": True},
        {"penalty": 0.3, "l1_ratio": 0.0},
    ],
)
def test_lasso(kind, weighted, options):
    X, y, w = sample(kind, 1)
    ours, exact = both(gr.lasso, X, y, **options, weights=w if weighted else None)
    assert ours.selected == exact.selected and ours.converged


@pytest.mark.parametrize("kind", ["wide", "sparse wide"])
def test_no_intercept_and_a_column_of_ones(kind):
    X, y, _ = sample(kind)
    X, y = X[:, 6:], y - y.mean()
    both(gr.ridge, X, y, penalty=2, intercept=False)
    both(gr.lasso, X, y, penalty=0.1, intercept=False)
    ones = np.c_[np.ones(len(y)), X.toarray() if sparse.issparse(X) else X]
    ours, exact = both(gr.ridge, ones, y, penalty=2)
    assert_allclose(ours.predict(ones), exact.predict(X))


@pytest.mark.parametrize("kind", ["wide", "sparse wide"])
def test_paths_and_folds(kind):
    X, y, w = sample(kind, 2)
    for path, options in ((gr.ridge_path, {}), (gr.lasso_path, {"count": 12, "standardize": True})):
        ours, exact = (path(X, y, weights=w, exact=flag, **options) for flag in (False, True))
        assert_allclose(ours.penalties, exact.penalties, 1e-7)
        assert_allclose(ours.coef[:, 1:], exact.coef[:, 1:], 1e-5, 1e-7)
        assert_allclose(ours.sse, exact.sse, 1e-5)
    assert_array_equal(ours.nonzero, exact.nonzero)
    assert_array_equal(pickle.loads(pickle.dumps(ours))[5].predict(X), ours[5].predict(X))
    for estimator in ("lasso", "ridge"):
        options = {"estimator": estimator, "penalties": [0.1, 3, 0.5], "seed": 3, "weights": w}
        ours, exact = (gr.cross_validate(X, y, exact=flag, **options) for flag in (False, True))
        assert_allclose(ours.fold_rmse, exact.fold_rmse, 1e-7)
        assert_close(ours.fit.coef, exact.fit.coef)
    ours, exact = both(gr.lasso, X, y, l1_ratio=0.9, folds=np.arange(len(y)) % 3)
    assert_allclose(ours.cv.rmse, exact.cv.rmse, 1e-7)


def assert_optimal(X, y, coef, l1, l2, digits):
    """For SSE / 2 + l1 |w| + l2 w² / 2."""
    residuals, slopes = y - coef[0] - X @ coef[1:], coef[1:]
    pulls = X.T @ residuals - l2 * slopes
    excess = np.where(slopes, np.abs(pulls - l1 * np.sign(slopes)), np.abs(pulls) - l1)
    assert abs(residuals.mean()) < 1e-10
    assert excess.max() <= 10.0**-digits * max(l1, l2 * np.abs(slopes).max())


def test_a_long_path_is_checked_against_every_column():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 6000)) + rng.normal(size=(30, 1))
    y = X[:, 0] - X[:, 1] + rng.normal(size=30)
    for ratio in (1.0, 0.1):
        path = gr.lasso_path(X, y, count=40, l1_ratio=ratio)
        for penalty, coef in zip(30 * path.penalties, path.coef, strict=True):
            assert_optimal(X, y, coef, penalty * ratio, penalty * (1 - ratio), 7)


def words(rows, columns, each=12):
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, columns + 1)
    places = (
        np.repeat(np.arange(rows), each),
        rng.choice(columns, rows * each, p=shares / shares.sum()),
    )
    X = sparse.csr_array((rng.random(rows * each), places), (rows, columns))
    return X, X @ rng.normal(size=columns) + rng.normal(size=rows)


@pytest.mark.parametrize("shape", [(1500, 20_000), (4000, 1500)])
def test_past_the_limit_both_ways(shape):
    (X, y), limit = words(*shape), {"max_columns": 1000}
    for penalty in (0.01, 100):
        fit = gr.ridge(X, y, penalty=penalty, **limit)
        assert_optimal(X, y, fit.coef, 0, penalty, 6)
    assert np.isnan([fit.effective_df, fit.gcv]).all() and fit.converged
    chosen = gr.ridge(X, y, **limit)
    assert "cross-validation on 5 folds" in str(chosen)
    assert_allclose(gr.ridge(X, y, penalty=chosen.penalty, **limit).coef, chosen.coef, atol=1e-7)
    assert_optimal(X, y, gr.lasso(X, y, penalty=2e-4, **limit).coef, 2e-4 * len(y), 0, 7)
    lasso = gr.lasso(X, y, **limit)
    assert lasso.cv.rmse.min() < 0.9 * y.std() and lasso.cv.best < len(lasso.cv.rmse) - 1
    with pytest.raises(gr.GramianError, match="Use ridge"):
        gr.bayes(X, y, **limit)
    with pytest.raises(gr.GramianError, match="past the limit of 1,000"):
        _ = fit.gram


def test_an_iteration_that_falls_short_says_so(monkeypatch):
    monkeypatch.setattr(conjugate, "_MOST_ITERATIONS", 3)
    with pytest.warns(gr.GramianWarning, match="did not converge in 3 steps"):
        fit = gr.ridge(*words(1500, 3000), penalty=0.01, max_columns=1000)
    assert not fit.converged and "did not converge" in str(fit)


def test_memory_is_of_the_order_of_the_input():
    X, y = words(11_000, 60_000)
    for fit in (lambda: gr.ridge(X, y, penalty=1), lambda: gr.lasso(X, y, penalty=1e-4)):
        fit()
        tracemalloc.start()
        fit()
        assert tracemalloc.get_traced_memory()[1] < 30 * X.data.nbytes
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["wide", "sparse wide"])
@pytest.mark.parametrize(
    "prior",
    [
        None,
        gr.GaussianPrior(variance=0.3, noise_variance=2, mean=0.01),
        gr.NormalInverseGamma(variance=np.linspace(0.1, 1, 300), shape=2, scale=3),
    ],
)
def test_bayes(kind, prior, tmp_path):
    (X, y, w), new = sample(kind), sample(kind, 5)[0][:7]
    ours, exact = both(gr.bayes, X, y, prior=prior, weights=w)
    for name in ("sigma", "df", "log_evidence", "stderr"):
        assert_allclose(getattr(ours, name), getattr(exact, name), 1e-7)
    for options in ({}, {"kind": "confidence"}, {"weights": np.arange(1.0, 8)}):
        assert_allclose(
            np.diff(ours.interval(new, **options)), np.diff(exact.interval(new, **options)), 1e-7
        )
    assert_allclose(ours.distribution(new).std(), exact.distribution(new).std(), 1e-7)
    assert_allclose(ours.sample(4000, 0).std(axis=0), exact.stderr, 0.08)
    ours.save(tmp_path / "bare.json")
    with pytest.raises(gr.GramianError, match="Intervals need"):
        gr.load(tmp_path / "bare.json").interval(new)
    ours.save(tmp_path / "whole.json", sums=True)
    assert_allclose(gr.load(tmp_path / "whole.json").interval(new), exact.interval(new))
    assert_close(
        ours.update(new, y[:7], weights=np.ones(7)).coef,
        exact.update(new, y[:7], weights=np.ones(7)).coef,
    )


@pytest.mark.filterwarnings("ignore:Collinear|The descent did not")
@pytest.mark.parametrize("kind", ["wide", "sparse tall"])
def test_descent(kind):
    X, y, _ = sample(kind)
    X, y, limit = X[:, 6:], y - y.mean(), {"max_columns": 100}
    fit, start = gr.descend(X, y, **limit), np.linspace(-0.1, 0.1, X.shape[1] + 1)
    assert fit.converged and np.abs(X.T @ fit.residuals(X, y)).max() < 1e-5
    for options in (
        {"momentum": 0.5},
        {"standardize": True},
        {"method": "stochastic", "shuffle": False},
        {"method": "minibatch", "shuffle": False, "batch_size": 7},
    ):
        options |= {"rate": 1e-4, "start": start, "steps": 57}
        ours, theirs = gr.descend(X, y, **options, **limit), gr.descend(X, y, **options)
        assert_allclose(ours.coef, theirs.coef, 1e-8)
        assert_allclose([ours.cost, ours.gap, ours.steps], [theirs.cost, theirs.gap, 57], 1e-7)
    assert gr.descend(X, y, method="stochastic", **limit).gap < 0.02 * y.var()
    with pytest.raises(gr.DivergenceError):
        gr.descend(X, y, rate=50, **limit)


@pytest.fixture(scope="module")
def shops():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 1500))
    shop, kind = rng.integers(0, 330, 1500), rng.choice(list("abc"), 1500)
    columns = {
        "shop": np.char.add("s", shop.astype(str)),
        "kind": kind,
        "z": z,
        "w": rng.integers(0, 3, 1500),
    }
    return pl.DataFrame(columns | {"x": np.where(z > 2, np.nan, x), "y": np.sin(shop) + x + noise})


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ shop * x + kind",
        "y ~ 0 + shop + shop:poly(z, 2) + offset(x)",
        "y ~ shop:z + C(kind, Sum) * scale(x) + C(shop, ref='s7') + I(z^2)",
        "y ~ shop:ns(x, knots=0, Boundary.knots=c(-2, 2)) + lag(z)",
    ],
)
def test_formulas(shops, formula, tmp_path):
    options = {"weights": "w", "where": "z > -2.5", "penalty": 0.7}
    ours, exact = both(gr.ridge, formula, shops, **options)
    assert ours.summary().lead == exact.summary().lead and len(str(ours).splitlines()) < 45
    assert len(ours.to_text(fold=False).splitlines()) > len(ours.names)
    assert_allclose(ours.gram.xtx, exact.gram.xtx, atol=1e-9)
    ours.save(tmp_path / "model.json", sums=False)
    shops.write_csv(tmp_path / "shops.csv")
    loaded, new = gr.load(tmp_path / "model.json"), tmp_path / "shops.csv"
    assert str(loaded) == str(ours) and loaded.to_dict() == ours.to_dict()
    assert_allclose(loaded.predict(new, unseen="nan"), exact.predict(new, unseen="nan"), atol=1e-8)
    assert_allclose(
        loaded.residuals(shops, unseen="nan"), exact.residuals(shops, unseen="nan"), atol=1e-8
    )
    known = shops.filter(pl.col("w") > 0, pl.col("z") > -2.5)
    assert_allclose(loaded.score(known), exact.score(known))
    loaded.predict(known, out=tmp_path / "out.csv", keep="shop")
    assert_allclose(
        pl.read_csv(tmp_path / "out.csv")["prediction"], exact.predict(known), atol=1e-8
    )
    with pytest.raises(gr.GramianError, match="never saw"):
        loaded.predict(shops.with_columns(shop=pl.lit("new")))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_takes_a_frames_route_unless_it_is_too_long(shops, suffix, tmp_path, monkeypatch):
    getattr(shops, f"write_{suffix}")(path := tmp_path / f"shops.{suffix}")
    ours, exact = both(gr.ridge, "y ~ shop * z", path, penalty=0.7)
    assert_array_equal(ours.coef, gr.ridge("y ~ shop * z", shops, penalty=0.7).coef)
    assert not isinstance(gr.ridge("y ~ kind * z", path, penalty=0.7), WideModel)
    monkeypatch.setattr("gramian.estimators.wide.routing._MOST_HELD", 3 * len(shops) - 1)
    streamed = gr.ridge("y ~ shop * z", path, penalty=0.7)
    assert not isinstance(streamed, WideModel)
    assert_close(streamed.coef, exact.coef)


def test_a_declared_order_sets_the_reference_level(shops):
    order = shops["shop"].unique().sort(descending=True).to_list()
    rows = shops.cast({"shop": pl.Enum(order)})
    for source in (rows, [rows[:1400], rows[1400:]]):
        ours, _ = both(gr.ridge, "y ~ shop * z", source, penalty=0.7)
        assert ours.names[1] == f"shop[{order[1]}]"


@pytest.mark.parametrize("kind", ["whole", "time", "response", "matrix", "sparse", "vector"])
def test_digits_that_doubles_lack_are_kept_or_refused(shops, kind):
    k = np.random.default_rng(0).integers(0, 100, len(shops))
    X = np.random.default_rng(1).integers(0, 2, (len(shops), 300))

    def data(shift):
        rows = shops.with_columns(k=k + shift, y=pl.col("y") + k)
        shifted = X + (k + shift)[:, None] * (np.arange(300) == 0)
        return {
            "whole": ("y ~ shop * z + k", rows),
            "time": ("y ~ shop * z + k", rows.cast({"k": pl.Datetime("ns")})),
            "response": ("k ~ shop * z + y", rows),
            "matrix": (shifted, k * 1.0),
            "sparse": (sparse.csr_array(shifted), k * 1.0),
            "vector": (X, k + shift),
        }[kind]

    far, near = (gr.ridge(*data(shift), penalty=0.7, standardize=True) for shift in (2**60, 0))
    assert isinstance(near, WideModel)
    assert_close(far.coef[1:], near.coef[1:], 6)
    with pytest.raises(gr.GramianError, match="subtract a constant"):
        gr.ridge(*data(2**60), penalty=0.7, max_columns=100)


def test_files_are_named_in_warnings_and_errors(shops, tmp_path):
    shops.write_csv(tmp_path / "a.csv")
    shops.head(20).with_columns(y=None).write_csv(tmp_path / "b.csv")
    with pytest.warns(gr.GramianWarning, match=r"Every row of .*b\.csv was dropped") as caught:
        assert isinstance(gr.ridge("y ~ shop * z", tmp_path, penalty=0.7), WideModel)
    assert len(caught) == 1
    shops.with_columns(shop=pl.col("z")).write_csv(tmp_path / "b.csv")
    with pytest.raises(gr.GramianError, match=r"b\.csv: shop is a category in one part"):
        gr.ridge("y ~ shop * z", tmp_path, penalty=0.7)


def test_a_factor_of_very_many_levels(tmp_path):
    rng = np.random.default_rng(0)
    shop, x = rng.integers(0, 30_000, 60_000), rng.normal(size=60_000)
    rows = pl.DataFrame(
        {"shop": shop, "x": x, "y": np.sin(shop) + x, "fold": np.arange(60_000) % 2}
    )
    rows.write_parquet(tmp_path / "rows.parquet")
    levels, codes = np.unique(shop, return_inverse=True)
    X = sparse.hstack(
        [sparse.eye_array(len(levels), format="csr")[codes][:, 1:], x[:, None]], "csr"
    )
    for source in (rows, tmp_path / "rows.parquet"):
        fit = gr.ridge("y ~ C(shop) + x", source, penalty=0.5)
        assert_optimal(X, rows["y"].to_numpy(), fit.coef, 0, 0.5, 6)
    assert fit[f"C(shop)[{levels[9]}]"].estimate == fit.coef[9]
    scores = gr.cross_validate("y ~ C(shop) + x", rows, folds="fold", penalties=[1e-3, 1e-5])
    assert scores.folds == ("0", "1") and scores.penalty == 1e-5


def test_the_gram_is_of_the_rows_as_they_were(tmp_path):
    X, y, _ = sample("wide")
    fit, gram = gr.ridge(X, y, penalty=1), gr.summarize(X, y)
    X[:], y[:] = 0, 0
    small = pickle.dumps(fit)
    assert len(small) < 40 * X.shape[1]
    with pytest.raises(gr.GramianError, match="sums=True"):
        _ = pickle.loads(small).gram
    assert_array_equal(copy.deepcopy(fit).coef, fit.coef)
    assert_array_equal(fit.gram.xty, gram.xty)
    assert fit.effective_df == pytest.approx(gr.ridge(gram, penalty=1).effective_df)
    assert (pickle.loads(pickle.dumps(fit)).gram + gram).nobs == 80
    gr.lasso(*sample("tall")[:2], penalty=0.1).save(tmp_path / "tall.json")
    assert gr.load(tmp_path / "tall.json").gram.nobs == 700


@pytest.mark.parametrize("kind", ["wide", "sparse wide"])
def test_the_threads_change_no_bit(kind):
    X, y, _ = sample(kind, 0, (200, 12_000))
    for estimator, penalty in ((gr.ridge, 1.0), (gr.lasso, 0.05)):
        assert_array_equal(*(estimator(X, y, penalty=penalty, threads=n).coef for n in (1, 3)))


@pytest.mark.parametrize("kind", ["wide", "sparse wide"])
@pytest.mark.parametrize("limit", [None, 100])
def test_bad_input(kind, limit):
    X, y, w = sample(kind)
    X[2, 5] = np.nan
    with pytest.raises(gr.GramianError, match="x6 is .*row 2"):
        gr.lasso(X, y, penalty=1, max_columns=limit)
    fit = gr.ridge(X, y, penalty=1, max_columns=limit, missing="drop")
    assert fit.dropped == 1 and np.isnan(fit.predict(X)).tolist() == [
        row == 2 for row in range(len(y))
    ]
    for options, message in (({"weights": -w - 1}, "negative"), ({"weights": w[1:]}, "rows")):
        with pytest.raises(gr.GramianError, match=message):
            gr.ridge(X, y, penalty=1, max_columns=limit, **options)
    with pytest.raises(gr.GramianError, match="GB of memory"):
        gr.lasso_path(sparse.eye_array(9, 10**6, format="csr"), y[:9], count=100_000)


def test_ctrl_c_ends_a_search_and_its_threads():
    X, y = words(30_000, 40_000, 40)
    gr.lasso(X[:300], y[:300], penalty=1e-3)
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        gr.cross_validate(X, y, penalties=np.geomspace(1e-5, 1e-9, 500))
    busy = time.process_time()
    while time.sleep(0.2) or time.process_time() - busy > 0.1:  # which would never end otherwise
        busy = time.process_time()


def with_a_large_column(size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 300)) * (rng.random((40, 300)) < 0.1)
    X[:, 7], X[:, 9] = (17 + rng.random(40)) * size, rng.random(40) * size**0.5
    return X, rng.normal(size=40)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("size", [1e3, 1e6, 1e9])
def test_a_column_that_dwarfs_the_others(size, layout):
    (X, y), prior = with_a_large_column(size), gr.GaussianPrior(variance=1, noise_variance=2)
    for limit in (100, 20):
        own, exact = (
            gr.ridge(layout(X), y, penalty=1, max_columns=limit),
            gr.ridge(X, y, penalty=1, exact=True),
        )
        np.testing.assert_allclose(
            own.predict(X[::-1] * 1.1), exact.predict(X[::-1] * 1.1), atol=1e-5
        )
    own, exact = (
        gr.bayes(layout(X), y, prior=prior, max_columns=100),
        gr.bayes(X, y, prior=prior, exact=True),
    )
    np.testing.assert_allclose(own.stderr, exact.stderr, 1e-5)
    np.testing.assert_allclose(
        copy.deepcopy(own).interval(layout(X * 1.1)), exact.interval(X * 1.1), 1e-5, 1e-5
    )


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_column_too_large_for_doubles_is_named(layout):
    X, y = with_a_large_column(1e15)
    with pytest.raises(gr.GramianError, match="Column 8 spreads"):
        gr.ridge(layout(X), y, penalty=1, max_columns=100)
    assert gr.ridge(layout(X), y, penalty=1, standardize=True, max_columns=100).r2 > 0.99


@pytest.mark.filterwarnings("ignore::gramian.GramianWarning")
@pytest.mark.parametrize("kind", ["precision", "frequency"])
@pytest.mark.parametrize(
    "options",
    [{}, {"standardize": True}, {"method": "stochastic", "shuffle": False, "standardize": False}],
    ids=str,
)
def test_weighted_steps_are_those_on_the_gram(options, kind):
    (X, y), weights = with_a_large_column(0.01), np.arange(40) % 3 + 2
    options = {"weights": weights, "weight_kind": kind, "rate": 1e-3, "steps": 20, **options}
    own, other = (gr.descend(X, y, max_columns=limit, **options) for limit in (100, 1000))
    np.testing.assert_allclose([own.cost, *own.coef], [other.cost, *other.coef], 1e-9, 1e-12)


def test_rows_are_checked_as_for_the_gram():
    (X, y), wide = with_a_large_column(1), {"penalty": 1, "max_columns": 100}
    frame, model = (
        pd.DataFrame(X, columns=[f"x{j + 1}" for j in range(300)]),
        gr.ridge(X, y, **wide),
    )
    np.testing.assert_allclose(model.predict(frame), model.predict(X))
    frame.insert(0, "const", 1.0)
    np.testing.assert_allclose(gr.ridge(frame, y, **wide).coef, model.coef, atol=1e-12)
    for call, cause in (
        (lambda: gr.ridge(X, pd.Series(y), weights=pd.Series(y**2)[::-1], **wide), "index"),
        (lambda: gr.ridge(X, y, weight_kind="frequency", **wide), "no weights"),
        (lambda: gr.ridge(X, y, weights="w", **wide), "as arrays"),
        (lambda: model.score(X, y, weights=y), "not negative"),
        (lambda: model.score(X, np.append(y[1:], np.inf)), "infinite in row 39"),
    ):
        with pytest.raises(gr.GramianError, match=cause):
            call()


@pytest.mark.parametrize("seed", range(12))
def test_a_sparse_lasso_that_nearly_interpolates(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(30, 300)) * (rng.random((30, 300)) < 0.5), rng.normal(size=30)
    options = {
        "penalty": 1e-6,
        "weights": rng.random(30) * (rng.random(30) > 0.2),
        "positive": seed % 2,
    }
    own, exact = (
        gr.lasso(sparse.csr_array(X), y, max_columns=100, **options),
        gr.lasso(X, y, exact=True, **options),
    )
    assert_allclose(own.coef, exact.coef, atol=1e-7)


@pytest.mark.parametrize("exact", [False, True])
def test_both_routes_refuse_the_same_mistakes(exact):
    X = np.random.default_rng(0).normal(size=(40, 300))
    y, gapped = X[:, 0], np.where(np.arange(40) == 3, np.nan, X[:, 0])
    model = gr.ridge(X, y, penalty=1, exact=exact)
    for call, message in (
        (lambda: gr.lasso(X, y, folds="nope", exact=exact), "no column 'nope'"),
        (lambda: gr.lasso(X, y, penalty=0.5, folds=[1, 2], exact=exact), "folds"),
        (lambda: gr.ridge(X, y, penalty=1, by="q", exact=exact), "by= is for lag"),
        (lambda: model.score(X, gapped, missing="error"), "missing"),
        (lambda: model.score(X, y, where=np.full(40, 2)), "0 and 1"),
    ):
        with pytest.raises(gr.GramianError, match=message):
            call()
    gaps = np.isnan(model.residuals(X, y, weights=np.abs(gapped)))
    assert np.flatnonzero(gaps).tolist() == [3]
