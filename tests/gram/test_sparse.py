import tracemalloc

import numpy as np
import pytest
from exact import Exact
from scipy import sparse

import gramian as gr

RNG = np.random.default_rng(0)
DENSE = RNG.standard_normal((900, 6)) * (RNG.random((900, 6)) < 0.2)
Y = DENSE @ np.arange(6) + 1e6 + RNG.standard_normal(900)


@pytest.mark.parametrize("form", ["csr_array", "csc_matrix", "coo_array", "lil_array", "dok_array"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "?"])
def test_every_format_gives_the_exact_answer(form, dtype):
    X = (DENSE * 3).astype(dtype)
    weights = None if dtype == "f4" else RNG.integers(0, 3, 900) * 0.7
    matrix, exact = getattr(sparse, form)(X), Exact(X, Y, weights)
    fit = gr.fit(matrix, Y, weights=weights)
    exact.assert_matches(fit)
    np.testing.assert_allclose(fit.predict(matrix), exact.coef[0] + X @ exact.coef[1:], rtol=1e-14)
    np.testing.assert_allclose(fit.interval(matrix), fit.interval(X))
    assert fit.score(matrix, Y) == pytest.approx(fit.score(X, Y))


def test_full_columns_of_ones_and_timestamps():
    X = np.c_[np.ones(900), DENSE * 1e-150, 1.75e15 + np.arange(900)]
    fit, exact = gr.fit(sparse.csr_array(X), Y), Exact(X[:, 1:], Y)
    exact.assert_matches(fit)
    assert fit.predict(sparse.csr_array(X))[0] == pytest.approx(exact.mean(X[0, 1:]), rel=1e-14)


def test_repeated_entries_add_and_the_input_is_unchanged():
    matrix = sparse.csr_array(([1.0, 2.0, 5.0, 1.0], [0, 0, 0, 0], [0, 2, 3, 4]), shape=(3, 1))
    np.testing.assert_allclose(gr.fit(matrix, [7, 11, 3]).coef, [1, 2])
    assert matrix.nnz == 4


def test_missing_values_and_several_responses():
    X = DENSE.copy()
    X[400, 2] = np.nan
    with pytest.raises(gr.GramianError, match=r"x3 is missing \(NaN\) at row 400"):
        gr.fit(sparse.csr_array(X), Y)
    Exact(np.delete(X, 400, 0), np.delete(Y, 400)).assert_matches(
        gr.fit(sparse.csr_array(X), Y, missing="drop")
    )
    Exact(DENSE, Y**2).assert_matches(gr.fit(sparse.csr_array(DENSE), np.c_[Y, Y**2])["y2"])


@pytest.mark.parametrize("noise", [1, 1e-6])
def test_many_products_go_plainly_where_that_is_certified(noise):
    X = sparse.random_array((60_000, 12), density=0.6, format="csr", rng=0).ceil() * 0.7
    y = X @ np.arange(12.0) + noise * RNG.standard_normal(60_000)
    ours, dense = gr.fit(X, y), gr.fit(X.toarray(), y, exact=True)
    np.testing.assert_allclose(ours.coef, dense.coef, atol=1e-11)
    np.testing.assert_allclose(ours.stderr, dense.stderr, rtol=1e-10)


def test_a_large_matrix_is_never_dense():
    X = sparse.random_array((400_000, 200), density=0.01, format="csr", rng=0)
    y = X @ np.arange(200.0) + 3
    gr.fit(X[:9000], y[:9000]).predict(X[:9000])
    tracemalloc.start()
    fit = gr.fit(X, y)
    predicted, peak = fit.predict(X), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(fit.coef, [3, *range(200)], atol=1e-11)
    np.testing.assert_allclose(predicted, y)
    assert peak < 400_000 * 200 * 8 / 20


def test_ridge_on_unlike_scales():
    columns = [
        [0, 2e4, 0, 5e4, 0, 1e4, 0, 7e4],
        [1, 0, 0, 1, 1, 0, 0, 1],
        [0, 0, 0.02, 0, 0.05, 0, 0.01, 0.03],
    ]
    y = [4.1, 2.9, 3.2, 9, 8.8, 2.1, 1.9, 14.2]
    fit = gr.ridge(sparse.csr_array(np.transpose(columns)), y, penalty=1)
    np.testing.assert_allclose(
        fit.coef, [2.428558259, 1.046642659e-4, 2.761367533, 0.2402173827], rtol=1e-9
    )
