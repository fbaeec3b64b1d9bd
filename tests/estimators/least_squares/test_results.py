"""What a fit offers, against textbook formulas on well-conditioned rows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import gramian as gr

RNG = np.random.default_rng(0)
X = RNG.standard_normal((40, 2))
Y = X @ [1, -0.3] + 2 + RNG.standard_normal(40)
Z = np.c_[np.ones(40), X]
COEF, (SSE,), *_ = np.linalg.lstsq(Z, Y)
INVERSE, VARIANCE = np.linalg.inv(Z.T @ Z), SSE / 37
FIT = gr.fit(X, Y)


def test_attributes():
    t = COEF / np.sqrt(VARIANCE * INVERSE.diagonal())
    f = (40 * Y.var() - SSE) / 2 / VARIANCE
    loglik = stats.norm(Z @ COEF, np.sqrt(SSE / 40)).logpdf(Y).sum()
    expected = {"t": t, "p": 2 * stats.t(37).sf(abs(t)), "vcov": VARIANCE * INVERSE, "f": f}
    expected |= {"f_p": stats.f(2, 37).sf(f), "sigma2_ml": SSE / 40, "loglik": loglik, "sse": SSE}
    for name, value in expected.items():
        np.testing.assert_allclose(getattr(FIT, name), value, rtol=1e-11, err_msg=name)
    assert FIT.names == ("Intercept", "x1", "x2")
    table = FIT.table()
    assert table.columns[:4] == ["term", "estimate", "std_error", "statistic"]
    bounds = stats.t(37, COEF, COEF / t).interval(0.95)
    np.testing.assert_allclose([table["conf_low"], table["conf_high"]], bounds)


def test_intervals_and_distribution():
    leverage = np.einsum("ij,jk,ik->i", Z, INVERSE, Z)
    for kind, noise in (("confidence", 0), ("prediction", 1)):
        expected = stats.t(37, Z @ COEF, np.sqrt(VARIANCE * (leverage + noise)))
        np.testing.assert_allclose(FIT.interval(X, 0.9, kind).T, expected.interval(0.9))
    np.testing.assert_allclose(FIT.distribution(X).logpdf(Y), expected.logpdf(Y))
    precise = FIT.distribution(X, weights=np.full(40, 4.0))
    np.testing.assert_allclose(precise.var(), VARIANCE * (leverage + 0.25) * 37 / 35)


def test_score_on_rows_or_their_gram():
    X_new, y_new = X[:15] + 1, Y[:15]
    errors = y_new - COEF[0] - X_new @ COEF[1:]
    expected = [np.sqrt(np.mean(errors**2)), 1 - np.mean(errors**2) / y_new.var()]
    table = {"x2": X_new[:, 1], "y": y_new, "x1": X_new[:, 0]}
    for score in (FIT.score(X_new, y_new), FIT.score(table), FIT.score(gr.summarize(X_new, y_new))):
        np.testing.assert_allclose([score.rmse, score.r2], expected)


def test_predict_reuses_centres_and_levels_and_keeps_missing_rows_in_place():
    rows = pl.DataFrame({"y": Y, "x": X[:, 0], "g": ["a", "b", "c", "d"] * 10})
    fit = gr.fit("y ~ poly(x, 3) + scale(x):g - scale(x):g + g", rows)
    everything = gr.design_matrix("y ~ poly(x, 3) + g", rows).to_numpy() @ fit.coef
    new = rows[2:6].with_columns(pl.Series("x", [X[2, 0], None, X[4, 0], X[5, 0]]))
    np.testing.assert_allclose(fit.predict(new), [everything[2], np.nan, *everything[4:6]])
    assert fit.predict({"x": X[2, 0], "g": "c"})[0] == pytest.approx(everything[2])
    assert fit.predict(rows[:0]).shape == (0,)
    assert fit.score(rows[2:]).rmse == pytest.approx(np.sqrt(np.mean((Y - everything)[2:] ** 2)))


def test_a_leading_column_of_ones_is_the_intercept():
    fit = gr.fit(Z, Y)
    assert (fit.names, fit.r2) == (FIT.names, pytest.approx(FIT.r2))
    np.testing.assert_allclose([fit.predict(Z), fit.predict(X)], [Z @ COEF] * 2)
    frame = pd.DataFrame(Z, columns=["const", "a", "b"])
    assert gr.fit(frame, Y).names == ("Intercept", "a", "b")


def test_frequency_weights_repeat_rows():
    counts = RNG.integers(0, 4, 40)
    rows = {"y": Y, "x": X[:, 0], "n": counts}
    weighted = gr.fit("y ~ poly(x, 2)", rows, weights="n", weight_kind="frequency")
    repeated = gr.fit("y ~ poly(x, 2)", {name: np.repeat(v, counts) for name, v in rows.items()})
    for name in ("coef", "stderr", "nobs", "df_resid", "r2_adj", "f", "bic"):
        np.testing.assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=1e-12)


def test_results_are_immutable_and_picklable():
    with pytest.raises(AttributeError, match="immutable"):
        FIT.coef = 0
    for array in (FIT.coef, FIT.stderr, FIT.vcov, FIT.gram.xtx):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    FIT.interval(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(FIT)).interval(X), FIT.interval(X))


def test_grams_add_whatever_the_order_of_columns_and_levels():
    rows = pl.DataFrame({"y": Y, "a": X[:, 0], "b": X[:, 1], "g": sorted("pqrs" * 10)})
    rows = rows.with_columns(h=pl.Series(["u", "v"] * 20))
    first = gr.summarize("y ~ center(a) * g + b + g:h", rows[25:])
    second = gr.summarize("y ~ b + h:g + g * center(a)", rows[:25])
    whole = gr.fit("y ~ center(a) * g + b + g:h", rows)
    np.testing.assert_allclose(gr.fit(first + second).coef, whole.coef, rtol=1e-12)
    assert first.nobs == 15


@pytest.mark.parametrize("columns", [2, 13])
def test_several_responses(columns, tmp_path):
    X_tall = RNG.standard_normal((5000, 3))
    responses = X_tall @ RNG.standard_normal((3, columns)) + RNG.standard_normal((5000, columns))
    coef, sse, *_ = np.linalg.lstsq(np.c_[np.ones(5000), X_tall], responses)
    parts = gr.summarize(X_tall[:4500], responses[:4500]) + gr.summarize(
        X_tall[4500:], responses[4500:]
    )
    gr.fit(parts).save(tmp_path / "fits.json")
    for fits in (gr.fit(X_tall, responses), gr.load(tmp_path / "fits.json")):
        np.testing.assert_allclose(fits.coef, coef, atol=1e-12)
        np.testing.assert_allclose(fits.sse, sse)
        np.testing.assert_allclose(fits.predict(X_tall), coef[0] + X_tall @ coef[1:], atol=1e-11)
        np.testing.assert_allclose(fits["y2"].stderr, gr.fit(X_tall, responses[:, 1]).stderr)
    rows = {"a": responses[:, 0], "b": responses[:, 1], "x": X_tall[:, 0], "g": X_tall[:, 1] > 0}
    both = gr.fit("cbind(a, exp(b)) ~ x * g", rows)
    np.testing.assert_allclose(both["exp(b)"].coef, gr.fit("exp(b) ~ x * g", rows).coef)
    assert both.table()["response"].to_list() == ["a"] * 4 + ["exp(b)"] * 4


def at(array, index, value):
    changed = array.astype(
        type(value) if isinstance(value, complex) else object if isinstance(value, str) else float
    )
    changed[index] = value
    return changed


TALL = RNG.standard_normal((70_000, 5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gr.fit(X[:0], Y[:0]), "no rows"),
        (lambda: gr.fit(X, Y, weights=np.zeros(40)), "no rows to fit with a positive weight"),
        (lambda: gr.fit("y ~ x", {"y": [1, 2], "x": [None, None]}), "2 have missing values, in x"),
        (lambda: gr.fit(X, Y[:39]), "X has 40 rows, but y has 39"),
        (lambda: gr.fit("y ~ 1", {"y": Y}, weights=Y[:5]), "40 rows, but .weights. has 5"),
        (lambda: gr.fit(at(X, (7, 1), -np.inf), Y), "x2 is -inf at row 7"),
        (
            lambda: gr.fit(at(TALL, (60_001, 2), np.nan), TALL[:, 0]),
            "x3 is missing .NaN. at row 60001",
        ),
        (
            lambda: gr.fit(TALL[:, 1:], TALL[:, 0], weights=at(TALL[:, 0] ** 2, 77, -2.0)),
            "-2.0 at row 77",
        ),
        (lambda: gr.fit("y ~ 1", {"y": at(Y, 3, np.inf)}), "y is inf at the table, row 3"),
        (lambda: gr.fit("y ~ 1", {"y": at(Y, 3, np.nan)}, missing="error"), "missing .* row 3"),
        (lambda: gr.fit(at(X, (0, 0), 1j), Y), "complex"),
        (lambda: gr.fit(at(X, (4, 1), "four"), Y), "'four' at row 4, column 1"),
        (lambda: gr.fit(np.zeros((3, 2, 2)), Y[:3]), "one or two dimensions"),
        (lambda: gr.fit([[1, 2], [3]], [1, 2]), "not a rectangular"),
        (lambda: gr.fit(X, Y, weights=Y**2, weight_kind="frequency"), "whole number"),
        (lambda: gr.fit(X, Y, weights=Y**2, weight_kind="analytic"), "weight_kind must be one of"),
        (lambda: gr.fit(X, Y, weight=Y), "Did you mean 'weights'"),
        (lambda: gr.fit(X, Y, threads=0), "threads must"),
        (lambda: gr.fit(X, Y, rank_tol=-1), "rank_tol must"),
        (lambda: gr.fit(X), "Give a formula and a source"),
        (lambda: gr.fit(FIT.gram, weights=Y), "give it to summarize"),
        (lambda: gr.fit("y ~ x", "absent.csv"), "absent.csv"),
        (lambda: gr.fit(np.broadcast_to(0.0, (2, 10_001)), [1, 2]), "past the limit of 10,000"),
        (lambda: gr.fit(pd.DataFrame(X), pd.Series(Y)[::-1]), "index of y differs"),
        (lambda: FIT.predict(X[:, :1]), "2 predictors"),
        (lambda: FIT.predict(at(X, (5, 0), np.inf)), "x1 is inf at row 5"),
        (lambda: FIT.interval(X, 95), "between 0 and 1"),
        (lambda: FIT.interval(X, kind="mean"), "must be one of"),
        (lambda: FIT.gram + gr.summarize(X[:, 0], Y), "only the first has x2"),
        (lambda: FIT.gram + gr.summarize(X, Y, weights=Y**2), "no weights.*precision weights"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(gr.GramianError, match=message):
        call()


def test_a_file_with_no_usable_row_is_named(tmp_path):
    pl.DataFrame({"y": Y, "x": X[:, 0]}).write_csv(tmp_path / "a.csv")
    (tmp_path / "b.csv").write_text("x,y\n1,\n2,NA\n")
    with pytest.warns(gr.GramianWarning, match=r"Every row of .*b\.csv was dropped"):
        assert gr.fit("y ~ x", tmp_path / "*.csv").dropped_by == {"y": 2}
