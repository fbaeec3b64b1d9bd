"""One-pass cross-validation against refitting on each fold's rows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import linear_model

import gramian as gr


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, 90))
    group = rng.integers(0, 3, 90)
    columns = {"a": a, "b": b, "c": c, "g": np.array([*"uvw"])[group], "w": rng.random(90) + 0.1}
    y = 2 * a - b + group + rng.normal(size=90)
    return pl.DataFrame({**columns, "fold": rng.integers(0, 4, 90), "y": y})


def refitted(estimator, X, y, folds, weights=None):
    """Each fold's RMSE, then that of all rows."""
    weights, squares = np.ones(len(y)) if weights is None else weights, np.empty(len(y))
    tests = [folds == fold for fold in np.unique(folds)]
    for test in tests:
        estimator.fit(X[~test], y[~test], weights[~test])
        squares[test] = (y[test] - estimator.predict(X[test])) ** 2
    return np.sqrt([np.average(squares[s], weights=weights[s]) for s in [*tests, slice(None)]])


@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ({}, linear_model.LinearRegression()),
        ({"penalties": [9, 0.2]}, linear_model.Lasso(0.2, tol=1e-14)),
        ({"penalties": 0.2, "l1_ratio": 0.5}, linear_model.ElasticNet(0.2, tol=1e-14)),
        ({"penalties": [0.1, 5], "estimator": "ridge"}, linear_model.Ridge(5)),
    ],
)
def test_scores_equal_refitting(rows, options, peer):
    X = rows.select("a", "b", "c", v=pl.col("g") == "v", w=pl.col("g") == "w").to_numpy()
    expected = refitted(peer, X, *(rows[name].to_numpy() for name in ("y", "fold", "w")))
    scores = gr.cross_validate("y ~ .", rows, folds="fold", weights="w", **options)
    np.testing.assert_allclose([*scores.fold_rmse[-1], scores.rmse[-1]], expected, 1e-10)
    assert scores.folds == ("0", "1", "2", "3")
    assert pickle.loads(pickle.dumps(scores)).to_dict() == scores.to_dict()


def test_sub_models_share_the_pass_over_a_stream(rows):
    models = {"y ~ a": [[1, 0]], "poly(a, 2) + b": [[1, 0], [2, 0], [0, 1]], "~ b": [[0, 1]]}
    stream = (rows[start : start + 7] for start in range(0, 90, 7))
    scores = gr.cross_validate("y ~ poly(a, 4) + b + g", stream, folds="fold", models=[*models])
    a, b, y, folds = (rows[name].to_numpy() for name in ("a", "b", "y", "fold"))
    for rmse, powers in zip(scores.rmse, models.values(), strict=True):
        X = np.column_stack([a**i * b**j for i, j in powers])
        assert rmse == pytest.approx(refitted(linear_model.LinearRegression(), X, y, folds)[-1])
    assert scores.model == "y ~ poly(a, 2) + b" == scores.fit.formula
    assert scores.table()["best"].to_list() == [False, True, False]


def test_the_standard_error_is_that_of_the_folds_mean_square(rows):
    scores = gr.cross_validate("y ~ a", rows)
    stderr = np.std(scores.fold_rmse**2, ddof=1) / np.sqrt(5)
    np.testing.assert_allclose(scores.stderr, stderr / (2 * scores.rmse))


def test_the_chosen_penalty_is_scikit_learns_and_gives_the_same_model(rows):
    X, y, folds = rows["a", "b", "c"].to_numpy(), rows["y"].to_numpy(), np.arange(90) // 18
    peer, fit = linear_model.LassoCV(tol=1e-14).fit(X, y), gr.lasso(X, y, folds=folds)
    np.testing.assert_allclose(fit.cv.fold_rmse**2, peer.mse_path_, 1e-9)
    assert fit.penalty == pytest.approx(peer.alpha_)
    np.testing.assert_allclose(gr.lasso(X, y, penalty=fit.penalty).coef, fit.coef, 1e-14)
    grams = gr.cross_validate(X, y, folds=folds).grams
    np.testing.assert_array_equal(gr.lasso(grams).coef, fit.coef)


def test_seeded_folds_are_even_and_ignore_chunks_threads_and_layout(tmp_path):
    X = np.random.default_rng(0).normal(size=(200_003, 3))
    y = X @ [1, 2, 3] + np.sin(np.arange(len(X)))
    frame = pl.DataFrame(X, ["x1", "x2", "x3"]).with_columns(y=y)
    frame.write_parquet(tmp_path / "rows.parquet", row_group_size=70_001)
    scores = gr.cross_validate(X, y, seed=3, threads=1)
    assert np.ptp(scores.fold_weights) == 1
    np.testing.assert_array_equal(gr.cross_validate(X, y, seed=3, threads=3).rmse, scores.rmse)
    for data in [
        (np.asfortranarray(X), y),
        (sparse.csr_array(X), y),
        (np.column_stack([y * 0 + 1, X]), y),
        ("y ~ .", tmp_path / "rows.parquet"),
        ("y ~ .", iter([frame[:3], frame[:0], frame[3:1001], frame[1001:]])),
    ]:
        np.testing.assert_allclose(gr.cross_validate(*data, seed=3).fold_rmse, scores.fold_rmse)
    assert np.abs(gr.cross_validate(X, y, seed=4).fold_rmse - scores.fold_rmse).min() > 1e-6


def test_seeded_folds_do_not_follow_a_period_in_the_rows():
    weekday = np.arange(7000) % 7
    for gram in gr.cross_validate("y ~ C(d)", {"d": weekday, "y": np.sin(weekday)}, folds=7).grams:
        assert np.abs(gram.xtx[0, 1:] - 1000 / 7).max() < 50


def test_an_outlier_leaves_no_rounding_in_the_fit_without_it(rows):
    X, y, folds = rows["a", "b"].to_numpy().copy(), rows["y"].to_numpy(), np.arange(90) % 3
    X[0, 1] = 1e100
    slope = np.linalg.lstsq(np.column_stack([X, y * 0 + 1])[folds > 0], y[folds > 0])[0][1]
    rmse = gr.cross_validate(X, y, folds=folds).fold_rmse[0, 0]
    assert rmse == pytest.approx(abs(slope) * 1e100 / np.sqrt(30), 1e-12)


def test_leave_one_out_is_the_closed_form(rows):
    X, y = np.column_stack([np.ones(90), rows["a"]]), rows["y"].to_numpy()
    hat = X @ np.linalg.pinv(X)
    expected = np.sqrt(np.mean(((y - hat @ y) / (1 - hat.diagonal())) ** 2))
    assert gr.cross_validate("y ~ a", rows, folds=90).rmse[0] == pytest.approx(expected)


def test_a_level_in_one_fold_only_gets_zero_there(rows):
    rare = rows.with_columns(g=np.where(np.arange(90) == 5, "z", "u"))
    X = np.column_stack([rows["a"], np.arange(90) == 5])
    peer = refitted(linear_model.LinearRegression(), X, *rows["y", "fold"].to_numpy().T)
    with pytest.warns(gr.GramianWarning, match="rare level"):
        scores = gr.cross_validate("y ~ a + g", rare, folds="fold")
    np.testing.assert_allclose(scores.fold_rmse[0], peer[:-1])
    assert gr.lasso("y ~ a + g", rare).names[-1] == "g[z]"


def test_dropped_and_filtered_rows_keep_the_labels_in_step(rows):
    holed = rows.with_columns(rows["a"].scatter([3, 40], None), rows["fold"].scatter(3, None))
    scores = gr.cross_validate("y ~ a", holed, folds=holed["fold"], where="fold != 2 | b > 9")
    clean = holed.drop_nulls().filter(pl.col("fold") != 2)
    peer = refitted(
        linear_model.LinearRegression(), clean[["a"]].to_numpy(), *clean["y", "fold"].to_numpy().T
    )
    np.testing.assert_allclose(scores.fold_rmse[0], peer[:-1])
    assert scores.gram.dropped == 1 + (rows["fold"][40] != 2)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_errors_name_the_row_in_the_source(kind):
    X = np.arange(50.0)[:, None]
    X[37] = np.nan
    with pytest.raises(gr.GramianError, match="row 37"):
        gr.lasso(kind(X), np.arange(50.0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 2.5}, "whole number"),
        ({"folds": 91}, "only 90 rows"),
        ({"folds": 10**9}, "at most 10,000"),
        ({"folds": "fodl"}, "Did you mean 'fold'"),
        ({"folds": [1, 2]}, "90 rows, but folds has 2"),
        ({"folds": [1, 2] * 50}, "90 rows, but folds has 100"),
        ({"folds": [1] * 90}, "all rows are in '1'"),
        ({"folds": [1, 2] * 44 + [1, None]}, "missing at the table, row 89"),
        ({"folds": "fold", "seed": 1}, "given already"),
        ({"seed": -1}, "seed must be"),
        ({"where": "a > 99"}, "no rows to fit"),
        ({"models": ["y ~ c"]}, "not a sub-model"),
        ({"models": ["b ~ a"]}, "not a sub-model"),
        ({"models": ["y ~ fold"]}, "not a sub-model"),
        ({"models": []}, "list of formulas"),
        ({"penalties": [1, -1]}, "cannot be negative"),
        ({"penalties": []}, "list of numbers"),
        ({"estimator": "least_squares", "penalties": 1}, "no penalties"),
        ({"estimator": "ridge", "l1_ratio": 0.5}, "belong to the lasso"),
    ],
)
def test_bad_requests_are_refused(rows, options, message):
    with pytest.raises(gr.GramianError, match=message):
        gr.cross_validate("y ~ a + b + C(fold)", rows, **options)


def test_folds_need_rows_with_aligned_labels(rows):
    with pytest.raises(gr.GramianError, match="One Gram cannot be split"):
        gr.lasso(gr.summarize("y ~ a", rows))
    frame = pd.DataFrame(rows["a", "y", "fold"].to_dict(as_series=False))
    with pytest.raises(gr.GramianError, match="pandas index"):
        gr.cross_validate("y ~ a", frame, folds=frame["fold"][::-1])
    with pytest.raises(gr.GramianError, match="past the limit"):
        gr.cross_validate(np.arange(2e4), np.arange(2e4), folds=np.arange(20_000))
