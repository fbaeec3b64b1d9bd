"""Rule 3: what is aliased, what is only warned of, and the fits with no error left to measure."""

from fractions import Fraction

import numpy as np
import pytest
from exact import Exact

import gramian as gr

RNG = np.random.default_rng(0)
A, B, C, NOISE = RNG.standard_normal((4, 6000))
Y = A + 2 * B + NOISE


@pytest.mark.parametrize("rows", [20, 6000])
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 0), ("f8", 1e9), ("f4", 0), ("f4", 1e3)])
def test_a_dependency_hidden_by_rounding_is_aliased(rows, dtype, offset):
    X = np.c_[A + offset, C, B + offset, 0.1 * (A + offset) - 0.7 * (B + offset)][:rows].astype(
        dtype
    )
    with pytest.warns(gr.GramianWarning, match="x4 is explained by x1, x3"):
        fit = gr.fit(X, Y[:rows])
    reduced = gr.fit(X[:, :3], Y[:rows])
    np.testing.assert_allclose(fit.coef, [*reduced.coef, np.nan], rtol=1e-9)
    np.testing.assert_allclose(fit.predict(X), reduced.predict(X[:, :3]), atol=1e-9)
    assert (fit.rank, fit.aliased) == (4, {"x4": ("x1", "x3")})
    assert np.isnan(fit.vcov[4]).all()
    assert [line.split()[0] for line in str(fit).splitlines() if " *  " in line] == ["x1", "x3"]
    X[0, 3] += 0.5
    with pytest.warns(gr.GramianWarning, match="cannot determine 1 row"):
        assert np.isnan(fit.interval(X[:2])).tolist() == [[True, True], [False, False]]
    with pytest.warns(gr.GramianWarning, match="cannot determine"):
        assert np.isnan(fit.score(X[:2], Y[:2]).rmse)


def test_a_near_dependency_is_kept_and_named():
    X = np.c_[A, C, A + 1e-9 * B]
    with pytest.warns(gr.GramianWarning, match="Nearly collinear.*x3 by x1\\."):
        assert gr.fit(X, Y).rank == 4
    with pytest.warns(gr.GramianWarning, match="x3 is explained by x1\\."):
        assert gr.fit(X, Y, rank_tol=1e-7).rank == 3


@pytest.mark.parametrize("dtype", [int, float])
def test_whole_numbers_carry_no_rounding(dtype):
    a, b = (RNG.integers(0, 100, 50) for _ in range(2))
    assert gr.fit(np.c_[a + 10**15, a + b + 10**15].astype(dtype), Y[:50]).rank == 3


def test_a_constant_and_a_zero_column():
    with pytest.warns(gr.GramianWarning, match="Collinear"):
        fit = gr.fit(np.c_[A, np.full(6000, 0.1), np.zeros(6000)], Y)
    assert fit.aliased == {"x2": ("Intercept",), "x3": ()}


def test_a_factor_that_wholly_explains_a_column_or_the_response():
    g = RNG.integers(0, 4, 6000)
    rows = {"g": g, "x": np.array([0.1, 0.7, 1.3, 9.9])[g], "y": Y}
    with pytest.warns(gr.GramianWarning, match=r"x is explained by Intercept, C\(g\)\[1\]"):
        assert gr.fit("y ~ C(g) + x", rows).rank == 4
    assert gr.fit("x ~ C(g)", rows).sse == 0


@pytest.mark.parametrize("columns", [3, 4, 40, 200])
def test_no_more_rows_than_columns(columns, recwarn):
    X, y = RNG.standard_normal((4, columns)), Y[:4]
    fit = gr.fit(X, y)
    assert (fit.rank, fit.df_resid, fit.sse) == (4, 0, 0)
    assert np.isnan([*fit.stderr, *fit.p, fit.sigma, fit.f, fit.r2_adj, fit.loglik]).all()
    assert np.isnan(fit.interval(X)).all()
    np.testing.assert_allclose(fit.predict(X), y)
    assert "no more rows than coefficients" in str(fit)


def test_a_perfect_fit():
    fit = gr.fit(np.c_[A, B], 0.3 + 0.1 * A - 0.7 * B)
    assert (fit.sse, fit.sigma, fit.r2, fit.stderr.tolist()) == (0, 0, 1, [0, 0, 0])
    assert np.isnan([*fit.t, *fit.p, fit.f, fit.aic]).all()
    assert "fit is perfect" in str(fit)


def test_models_with_nothing_to_fit():
    assert gr.fit("y ~ 1", {"y": Y}).coef[0] == pytest.approx(Y.mean())
    empty = gr.fit("y ~ 0", {"y": Y})
    assert (empty.names, empty.sse) == ((), pytest.approx(Y @ Y))
    assert "uncentred" in str(empty)


def test_condition_is_that_of_the_centred_scaled_design():
    X = np.c_[A * 1e6, A + 1e-4 * B + 1e3, C]
    standardized = (X - X.mean(axis=0)) / X.std(axis=0)
    assert gr.fit(X, Y).condition == pytest.approx(np.linalg.cond(standardized), rel=1e-7)


@pytest.mark.filterwarnings("ignore:Collinear columns")
@pytest.mark.parametrize("intercept", [True, False])
def test_a_nearly_explained_column_leaves_no_trace_in_its_square(intercept):
    rng = np.random.default_rng(0)
    a, y = 100 + rng.standard_normal(40), rng.standard_normal(40)
    rows = {"a": a, "b": 2 * a + 1e-4 * rng.standard_normal(40), "y": y}
    fit = gr.fit("y ~ a + b + I(b^2)", rows, rank_tol=1e-3, intercept=intercept)
    assert list(fit.aliased) == ["b"]
    exact = Exact([a, [Fraction(b) ** 2 for b in rows["b"]]], y, None, intercept)
    kept = ~np.isnan(fit.coef)
    np.testing.assert_allclose(fit.coef[kept], exact.coef, rtol=1e-11)
    np.testing.assert_allclose(fit.stderr[kept], exact.stderr, rtol=1e-11)
    assert fit.sse == pytest.approx(float(exact.sse), rel=1e-11)
    assert np.sum((y - fit.predict(rows)) ** 2) == pytest.approx(fit.sse, rel=1e-9)
    smaller = gr.fit("y ~ a + I(b^2)", rows, intercept=intercept)
    assert (fit.r2, fit.f) == pytest.approx((smaller.r2, smaller.f), rel=1e-9)
