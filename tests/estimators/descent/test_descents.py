import pickle
import tracemalloc

import numpy as np
import polars as pl
import pytest
from exact import Exact
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes

import gramian as gr

METHODS = ["batch", "minibatch", "stochastic"]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(50, 3)) * [1, 2, 0.5] + [1, -1, 0]
Y = X @ [1, -2, 3] + 4 + RNG.normal(size=50)
A, START = np.column_stack([np.ones(50), X]), np.array([1.0, 2, 3, 4])
MAX_RATE = 2 / np.linalg.eigvalsh(A.T @ A / 50)[-1]
unfinished = pytest.mark.filterwarnings("ignore:The descent did not converge")


def assert_near_minimum(descent, A, y, weights=1.0):
    """The cost of `coef`, recomputed from the rows, is within the promised gap."""
    roots = np.sqrt(weights * np.ones(len(y)))
    best = np.linalg.lstsq(A * roots[:, None], y * roots)[0]
    null = np.average(y, weights=roots**2)
    least, own, null = (
        (((y - f) * roots) ** 2).mean() / 2 for f in (A @ best, A @ descent.coef, null)
    )
    assert descent.converged
    assert own - least <= 1e-3 * least + 1e-6 * null
    assert_allclose(descent.gap, own - least, rtol=1e-5, atol=1e-11 * null)


@unfinished
@pytest.mark.parametrize("momentum", [None, 0.5])
@pytest.mark.parametrize(("method", "size"), [("batch", 50), ("minibatch", 8), ("stochastic", 1)])
def test_a_rate_means_the_textbook_update_step_for_step(method, size, momentum):
    weights, theta, velocity, thetas = np.arange(50) % 3 + 0.5, START, 0, [START]
    batches = [slice(first, first + size) for first in range(0, 50, size)]
    for step in range(120):
        rows = batches[step % len(batches)]
        gradient = (weights * (A @ theta - Y))[rows] @ A[rows] / len(Y[rows])
        velocity = (momentum or 0) * velocity - 0.01 * gradient
        thetas.append(theta := theta + velocity)
    options = {"batch_size": size} if method == "minibatch" else {}
    options |= {"start": START, "momentum": momentum, "weights": weights, "shuffle": False}
    descent = gr.descend(X, Y, method=method, rate=0.01, steps=120, **options)
    assert_array_equal(descent.history.step, np.arange(121))
    assert_allclose(descent.history.coef, thetas, atol=1e-12)
    assert_allclose(descent.history.cost, (thetas @ A.T - Y) ** 2 @ weights / 100, rtol=1e-11)
    assert_allclose(descent.predict(X), A @ theta, atol=1e-11)


@unfinished
@pytest.mark.parametrize("rows", [40, 50_000])
@pytest.mark.parametrize("streamed", [False, True])
def test_an_epoch_visits_each_row_once_in_a_new_order(rows, streamed):
    y = np.arange(rows, dtype=float)
    table = [{"y": part} for part in np.split(y, 4)] if streamed else {"y": y}
    # A batch of all rows is their mean gradient, and at the rate 1 one row is its own solution.
    whole = gr.descend("y ~ 1", table, method="minibatch", batch_size=rows, rate=1, epochs=1)
    assert_allclose(whole.coef, y.mean(), rtol=1e-11)
    seen = gr.descend("y ~ 1", table, method="stochastic", rate=1, steps=80).history.coef[1:, 0]
    first, second = np.split(np.rint(seen), 2)
    assert len(set(first)) == 40
    assert first.tolist() not in (sorted(first), second.tolist())
    assert np.ptp(first) > rows / 2


@unfinished
@pytest.mark.parametrize("method", METHODS)
def test_the_seed_and_not_the_threads_decides(method):
    options = {"method": method, "rate": 1e-6, "epochs": 1}
    rows = np.tile(X, (1000, 1)), np.tile(Y, 1000)
    first, same, other = (
        gr.descend(*rows, seed=seed, threads=threads, **options).coef
        for seed, threads in [(1, 1), (1, 3), (2, 1)]
    )
    assert_array_equal(first, same)
    assert np.abs(first - other).max() > 0.1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("name", "formula"),
    [("auto_mpg.csv", "mpg ~ . - name"), ("winequality-red.csv", "quality ~ .")],
)
def test_defaults_converge_on_raw_data(shared_data, name, formula, method):
    path = shared_data / "real" / name
    A = gr.design_matrix(formula, path).to_numpy()
    y = gr.design_matrix(f"{formula} + I({formula.split()[0]} + 0)", path).to_numpy()[:, -1]
    descent = gr.descend(formula, path, method=method)
    assert_near_minimum(descent, A, y)
    if method == "batch":
        assert_allclose(descent.coef, Exact(A[:, 1:], y).coef, rtol=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_defaults_converge_at_condition_1e4(method):
    rng = np.random.default_rng(1)
    left, right = (np.linalg.qr(rng.normal(size=(rows, 6)))[0] for rows in (300, 6))
    X = (left * np.geomspace(1, 1e-4, 6) @ right + 1) * 10.0 ** np.arange(-2, 4)
    y = left.sum(axis=1) + 0.01 * rng.normal(size=300) + 3
    descent = gr.descend(X, y, method=method)
    assert_near_minimum(descent, np.column_stack([np.ones(300), X]), y)
    if method == "batch":
        assert_allclose(descent.coef, Exact(X, y).coef, rtol=1e-8)
        assert len(descent.history) < 2000 < descent.steps / 50


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("unit", "origin"), [(10, 0), (1e150, 0), (1, 1_750_000_000_000_000_000)])
def test_units_and_origins_need_no_tuning(method, unit, origin):
    x, y = np.arange(1, 9) * unit + origin, [2.3, 4.1, 5.6, 8.4, 9.7, 12.5, 13.6, 16.4]
    descent = gr.descend(x, y, method=method)
    assert descent.converged
    assert_allclose(descent.coef[1] * unit, 2.002380952, rtol=1e-3)
    assert_allclose(descent.predict(x), 0.06428571429 + 2.002380952 * np.arange(1, 9), atol=3e-3)


@pytest.mark.parametrize("method", METHODS)
def test_factors_weights_outliers_and_dropped_rows(method):
    rng = np.random.default_rng(2)
    x, group, weights = rng.standard_cauchy(400), rng.integers(0, 3, 400), rng.lognormal(9, 2, 400)
    y = 2 * x + group + rng.normal(size=400) * 100 / weights**0.5
    y[:5], weights[5:9], group[8] = np.nan, 0, 3
    table = {"x": x, "g": np.array(list("abcd"))[group], "y": y, "w": weights, "i": np.arange(400)}
    descent = gr.descend("y ~ x + g", table, method=method, weights="w", where="i < 390")
    A = np.column_stack([np.ones(400), x, group == 1, group == 2])
    assert_near_minimum(descent, A[9:390], y[9:390], weights[9:390])


@pytest.mark.parametrize("method", METHODS)
def test_every_way_to_give_the_intercept(method):
    frame = pl.DataFrame(A, schema=list("oabc"))
    for data in (A, frame):
        assert_near_minimum(gr.descend(data, Y, method=method), A, Y)
    assert_near_minimum(gr.descend(X, Y, method=method, intercept=False), X, Y)
    assert_allclose(gr.descend(X, np.full(50, 3.7), method=method).coef, [3.7, 0, 0, 0])


@pytest.mark.parametrize("method", METHODS)
def test_collinear_columns_reach_a_minimum_and_warn(method):
    wide = np.column_stack([X, X[:, 0], np.full(50, 0.1)])
    with pytest.warns(gr.GramianWarning, match="explain x4, x5, so the minimum is not unique"):
        descent = gr.descend(wide, Y, method=method)
    assert_near_minimum(descent, np.column_stack([np.ones(50), wide]), Y)


@pytest.mark.parametrize("method", METHODS[1:])
def test_rows_sorted_by_the_response_converge_at_once(tmp_path, method):
    rng = np.random.default_rng(3)
    A = np.column_stack([np.ones(300_000), rng.normal(size=(300_000, 2))])
    y = A @ [1, 2, 3] + 3 * rng.normal(size=300_000)
    A, y = A[np.argsort(y)], np.sort(y)
    for number, part in enumerate(
        pl.DataFrame({"a": A[:, 1], "b": A[:, 2], "y": y}).iter_slices(30_000)
    ):
        part.write_parquet(tmp_path / f"{number}.parquet")
    assert_near_minimum(gr.descend("y ~ .", tmp_path, method=method, epochs=1), A, y)
    assert_near_minimum(gr.descend(A[:, 1:], y, method=method, epochs=1), A, y)


def test_memory_does_not_grow_with_the_rows(tmp_path):
    path, peaks = tmp_path / "part.parquet", []
    pl.DataFrame({"x": np.tile(X[:, 0], 1000), "y": np.tile(Y, 1000)}).write_parquet(path)
    for number in range(60):
        (tmp_path / f"{number:02}.parquet").write_bytes(path.read_bytes())
    for pattern in ("[01]?.parquet", "??.parquet"):
        tracemalloc.start()
        gr.descend("y ~ x", str(tmp_path / pattern), method="stochastic", threads=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_a_gram_or_a_stream_suits_only_the_batch_method():
    with pytest.raises(gr.GramianError, match="a Gram has none"):
        gr.descend(gr.summarize(X, Y), method="stochastic")
    with pytest.raises(gr.GramianError, match="can be read only once"):
        gr.descend("y ~ 1", iter([{"y": Y}]), method="minibatch")
    assert_allclose(gr.descend("y ~ 1", iter([{"y": Y}])).coef, Y.mean())
    assert_allclose(gr.descend(gr.summarize(X, Y)).coef, Exact(X, Y).coef, rtol=1e-9)


@pytest.mark.parametrize(
    ("method", "rate"),
    [("batch", 1.01 * MAX_RATE), ("minibatch", 1.5 * MAX_RATE), ("stochastic", 0.95 * MAX_RATE)]
    + [(method, 1e300) for method in METHODS],
)
def test_divergence_is_an_error_with_the_range_and_the_history(method, rate):
    with pytest.raises(gr.DivergenceError, match="stable for 0 < rate < ") as caught:
        gr.descend(X, Y, method=method, rate=rate, start=START)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.history.cost[-1] > error.history.cost[0]
    if method == "batch":
        assert_allclose(error.max_rate, MAX_RATE)
        assert gr.descend(X, Y, rate=0.99 * MAX_RATE).converged
    else:
        with pytest.warns(gr.GramianWarning, match="did not converge"):
            assert gr.descend(X, Y, method=method, rate=error.max_rate * 0.9, epochs=50).cost < 5


def test_a_descent_and_a_divergence_plot_their_histories():
    x = np.arange(8.0)
    with pytest.raises(gr.DivergenceError) as caught:
        gr.descend(x, x % 3, rate=1.0)
    for walked in (gr.descend(x, x % 3), pickle.loads(pickle.dumps(caught.value))):
        costs, path = walked.plot().axes
        assert_array_equal(costs.lines[0].get_ydata(), walked.history.cost)
        assert (path.get_xlabel(), path.get_ylabel()) == ("Intercept", "x1")


def test_a_tiny_gap_does_not_hide_wrong_coefficients():
    twins = np.column_stack([X[:, 0], X[:, 0] + 1e-6 * X[:, 1]])
    with pytest.warns(gr.GramianWarning, match="did not converge in 500 steps"):
        descent = gr.descend(twins, twins @ [5, -3], steps=500, momentum=0)
    assert descent.gap < 1e-9
    assert not descent.converged


@pytest.mark.parametrize("method", METHODS)
def test_saving_loading_and_printing(tmp_path, method):
    descent = gr.descend(X, Y, method=method, start=START[:, None])
    descent.save(tmp_path / "descent.json")
    for copy in (gr.load(tmp_path / "descent.json"), pickle.loads(pickle.dumps(descent))):
        assert copy.to_dict() == descent.to_dict()
        assert_array_equal(copy.predict(X), descent.predict(X))
        assert_array_equal(copy.history.coef, descent.history.coef)
    assert descent.table().columns == ["term", "estimate"]
    assert f"{method} method converged" in repr(descent)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 0}, "rate must be a finite number above 0"),
        ({"momentum": 1}, "momentum must be under 1"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"steps": 2, "epochs": 1}, "not both"),
        ({"batch_size": 4}, "batch_size is for"),
        ({"method": "minibatch", "batch_size": 0}, "batch_size must be"),
        ({"method": "newton"}, "method must be one of"),
        ({"start": [1, 2]}, "start must have 4 entries"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(gr.GramianError, match=message):
        gr.descend(X, Y, **options)


@pytest.mark.parametrize("method", ["batch", "minibatch", "stochastic"])
def test_converged_means_near_on_correlated_columns(method):
    X, y = load_diabetes(return_X_y=True)
    exact = np.linalg.lstsq(np.c_[np.ones(len(y)), X], y)[0]
    descent = gr.descend(X, y, method=method)
    assert descent.converged
    np.testing.assert_allclose(descent.coef, exact, 0.03, 1)
