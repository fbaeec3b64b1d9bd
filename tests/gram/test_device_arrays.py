"""Arrays on a device. They are CPU tensors, plain and posing as CUDA's, or real ones with a GPU."""

import sys
from fractions import Fraction
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from array_calls import EVERY_CALL, PREDICTIONS, ROBUST_INTERVALS, SUMMARIES
from exact import Exact

import gramian as gr
from gramian.gram.summation import device_rows
from gramian.io.foreign import device_name, namespace, to_host
from gramian.io.memory import device as source
from gramian.kernels.rowwise.frame import ROUNDING
from gramian.linalg import array_api

torch = pytest.importorskip("torch")
KINDS = ["cpu", "simulated", *(["cuda", "cupy"] if torch.cuda.is_available() else [])]


@pytest.fixture(params=KINDS)
def put(request, monkeypatch):
    """Copies an array to the device. Slabs are small, so that a few thousand rows make many."""
    monkeypatch.setattr(source, "SLAB_VALUES", {"cpu": 4096, "gpu": 4096})
    if request.param == "cupy":
        yield pytest.importorskip("cupy").asarray
    elif request.param == "simulated":
        from simulated import DEVICE, Simulation

        with Simulation():
            yield lambda values: torch.tensor(values, device=DEVICE)
    else:
        yield lambda values: torch.tensor(values, device=request.param)


@pytest.fixture
def modes(monkeypatch):
    """Whether each sweep over the rows was exact."""
    seen, sweep = [], device_rows._sweep
    monkeypatch.setattr(
        device_rows, "_sweep", lambda *given: seen.append(given[2]) or sweep(*given)
    )
    return seen


def sample(rows=6000, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, 2 + X @ np.arange(1, columns + 1) + rng.normal(size=rows), rng


@pytest.mark.parametrize("seed", range(4))
def test_sliced_products_have_thirty_digits(put, seed):
    rng = np.random.default_rng(seed)
    high = rng.normal(size=(700, 3)) * np.exp(rng.normal(size=(700, 1)) * 5 * (seed % 2))
    high = np.abs(high) + 1 if seed == 2 else high
    low = high * rng.uniform(-1, 1, high.shape) * 2.0**-54
    found = [
        to_host(part) for part in array_api.exact_squares(namespace(put(high)), put(high), put(low))
    ]
    rational = np.vectorize(Fraction)
    values = rational(high) + rational(low)
    truth = values.T @ values
    error = (rational(found[0]) + rational(found[1]) - truth).astype(float)
    lengths = np.sqrt(truth.diagonal().astype(float))
    assert np.abs(error / np.outer(lengths, lengths)).max() < 1e-31


@pytest.mark.parametrize("weighted", [False, True])
def test_well_conditioned_rows_take_one_plain_sweep(put, modes, weighted):
    X, y, rng = sample()
    X[:, 0] = rng.integers(0, 2, len(y)) * 0.1
    weights = rng.integers(0, 4, len(y)) * 0.3 if weighted else None
    fit = gr.fit(put(X), put(y), weights=put(weights) if weighted else None)
    assert modes == [False]
    Exact(X, y, weights).assert_matches(fit)
    local = gr.fit(X, y, weights=weights)
    assert (fit.nobs, fit.names) == (local.nobs, local.names)
    assert fit.loglik == pytest.approx(local.loglik, rel=1e-12)


def test_what_the_certificate_refuses_is_redone_exactly(put, modes):
    X, y, rng = sample(5000)
    X[:, 2] = X[:, 0] + 3e-7 * rng.normal(size=len(y))
    Exact(X, y).assert_matches(gr.fit(put(X), put(y)))
    assert modes == [False, True]


@pytest.mark.filterwarnings("ignore:.*nearly")
@pytest.mark.parametrize("seed", range(12))
def test_the_numerical_contract_holds(put, seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([9, 700, 4500]))
    left, right = (np.linalg.qr(rng.normal(size=(n, 4)))[0] for n in (rows, 4))
    X = left * np.logspace(0, -rng.choice([0, 4, 7.5]), 4) @ right
    y = X @ rng.normal(size=4) + rng.normal(size=rows) * rng.choice([1, 1e-7])
    X = (X + rng.choice([0, 10.0], 4)) * rng.choice([1e-150, 1, 1e150], 4)
    weights = 10 ** rng.uniform(-10, 10, rows) if seed % 3 == 0 and rows > 9 else None
    fit = gr.fit(put(X), put(y), weights=None if weights is None else put(weights))
    Exact(X, y, weights).assert_matches(fit)


@pytest.mark.parametrize("rows", [50, 5000])
@pytest.mark.parametrize("dtype", ["i8", "u8", "i4", "u1", "?", "f4", "f2"])
def test_every_type_is_widened_without_loss(put, dtype, rows):
    X, y, _ = sample(rows, 2)
    X = (X > 0 if dtype == "?" else np.abs(X) * 40).astype(dtype)
    if dtype[1:] == "8":
        X[:, 0] += 1_750_000_000_000_000_000  # nanoseconds, which float64 would round to 256
        X[:, 0] *= 8 if dtype == "u8" else -1  # either way, the top bit is set
    fit, exact = gr.fit(put(X), put(y)), Exact(X, y)
    exact.assert_matches(fit)
    means = [exact.mean(row) for row in X[:5]]
    np.testing.assert_allclose(to_host(fit.predict(put(X)))[:5], means, rtol=1e-12)


def test_an_outlier_that_the_sample_misses_costs_no_digits(put):
    X, y, _ = sample()
    X[1, 0], X[:, 1] = 1e120, 7.0
    X[3, 1] = 8.0
    Exact(X, y).assert_matches(gr.fit(put(X), put(y)))


def test_rank_follows_the_rounding_of_each_type(put):
    X, y, _ = sample(500)
    X[:, 2] = X[:, 0] + X[:, 1]
    with pytest.warns(gr.GramianWarning, match="x3"):
        fit = gr.fit(put(X.astype("f4")), put(y))
    assert fit.aliased == {"x3": ("x1", "x2")}
    with pytest.warns(gr.GramianWarning, match="cannot determine 1 row"):
        means = to_host(fit.predict(put(np.array([[1.0, 1, 2], [1, 1, 5]]))))
    assert np.isnan(means).tolist() == [False, True]
    whole = np.rint(X * 1e6)
    whole[:, 2] = whole[:, 0] + whole[:, 1] + (np.arange(500) % 2)
    assert gr.fit(put(whole.astype("f4")), put(y)).rank == 4


def test_one_fraction_that_the_sample_misses_makes_its_column_inexact(put):
    X, y, _ = sample()
    X[:, [0, 2]] = np.rint(X[:, [0, 2]])
    X[-1, 2] = 0.1
    found, expected = (gr.summarize(at(X), at(y)).sums.frame[ROUNDING] for at in (put, np.asarray))
    assert (found > 0).tolist() == (expected > 0).tolist() == [False, False, True, True, True]


def test_the_shapes_and_options_of_arrays_apply(put):
    X, y, rng = sample(300)
    ones, both = np.column_stack([np.ones(300), X]), np.column_stack([y, y**2])
    fit = gr.fit(put(ones), put(y[:, None]))
    Exact(X, y).assert_matches(fit)
    np.testing.assert_allclose(to_host(fit.predict(put(ones))), fit.predict(X), rtol=1e-13)
    Exact(X[:, :1], y).assert_matches(gr.fit(put(X[:, 0]), put(y)))
    Exact(X, y, intercept=False).assert_matches(gr.fit(put(X), put(y), intercept=False))
    Exact(X, y**2).assert_matches(gr.fit(gr.summarize(put(X), put(both)).for_response(1)))
    Exact(X[X[:, 0] > 0], y[X[:, 0] > 0]).assert_matches(gr.fit(put(X), put(y), where="x1 > 0"))
    counts = rng.integers(0, 3, 300)
    counted = gr.fit(put(X), put(y), weights=put(counts * 1.0), weight_kind="frequency")
    Exact(X.repeat(counts, 0), y.repeat(counts)).assert_matches(counted)


@pytest.mark.parametrize("name", EVERY_CALL)
def test_every_function_agrees_with_the_host(put, monkeypatch, name):
    expected = EVERY_CALL[name](np.asarray)
    if name in SUMMARIES | PREDICTIONS:
        monkeypatch.setattr(source.DeviceColumns, "host_chunk", None)
    found = EVERY_CALL[name](put)
    if name in PREDICTIONS | ROBUST_INTERVALS:
        assert device_name(found) == device_name(put(np.zeros(1)))
        found = to_host(found)
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def test_coefficients_may_be_given_on_the_device(put):
    cost, theta = gr.objective(*sample(50)[:2]), np.arange(4.0)
    assert cost(put(theta)) == cost(theta)


def test_what_comes_to_the_host_does_not_grow_with_the_rows():
    from simulated import DEVICE, Remote, Simulation

    def fetched(rows):
        before = Remote.fetched
        with Simulation():
            X, y = (torch.tensor(values, device=DEVICE) for values in sample(rows)[:2])
            gr.fit(X, y).interval(X)
        return Remote.fetched - before

    assert 0 < fetched(100_000) == fetched(10_000) < 100


def test_missing_values_are_dropped_on_the_device(put, monkeypatch):
    X, y, _ = sample(60_000)
    gaps = np.where(np.arange(len(y)) % 99, y, np.nan)
    monkeypatch.setattr(source.DeviceColumns, "host_chunk", None)
    fit, local = gr.fit(put(X), put(gaps), missing="drop"), gr.fit(X, gaps, missing="drop")
    assert (fit.nobs, fit.dropped_by) == (local.nobs, {"y": 607})
    np.testing.assert_allclose(fit.coef, local.coef, rtol=1e-11)


@pytest.mark.parametrize("closeness", [1.0, 1e-6])
def test_predictions_and_intervals_stay_on_the_device(put, closeness):
    X, y, rng = sample(2000)
    X[:, 2] = X[:, 0] + closeness * X[:, 2] + 1e3
    fit, exact, new, weights = gr.fit(X, y), Exact(X, y), X.copy(), rng.uniform(1, 2, 2000)
    new[7, 1] = np.nan
    means, bounds = fit.predict(put(new)), fit.interval(put(new), weights=put(weights))
    for result in (means, bounds):
        assert (type(result), device_name(result)) == (type(put(y)), device_name(put(y)))
    expected = [*map(exact.mean, X[:7]), np.nan]
    np.testing.assert_allclose(to_host(means)[:8], expected, rtol=1e-12)
    np.testing.assert_allclose(to_host(bounds), fit.interval(new, weights=weights), atol=1e-11)
    curved = gr.fit("y ~ poly(x1, 2)", {"x1": X[:, 0], "y": y})
    with pytest.raises(gr.GramianError, match="needs a table"):
        curved.predict(put(X))


@pytest.mark.parametrize("rows", [40, 6000])
def test_bad_values_are_named_with_their_row(put, rows):
    X, y, _ = sample(rows)
    row, fit = rows - 3, gr.fit(X, y)

    def spoiled(values, value):
        values = values.copy()
        values[row] = value
        return put(values)

    with pytest.raises(gr.GramianError, match=f"y is missing .* at row {row}"):
        gr.fit(put(X), spoiled(y, np.nan))
    with pytest.raises(gr.GramianError, match=f"x1 is inf at row {row}"):
        gr.fit(spoiled(X, np.inf), put(y), missing="drop")
    with pytest.raises(gr.GramianError, match=f"x1 is inf at row {row}"):
        fit.predict(spoiled(X, np.inf))
    with pytest.raises(gr.GramianError, match=f"-1.0 at row {row}; a weight cannot be negative"):
        gr.fit(put(X), put(y), weights=spoiled(np.ones(rows), -1))
    with pytest.raises(gr.GramianError, match=f"-1.0 at row {row}; a weight cannot be negative"):
        fit.interval(put(X), weights=spoiled(np.ones(rows), -1))
    with pytest.raises(gr.GramianError, match=f"0.5 at row {row}; a frequency weight"):
        gr.fit(put(X), put(y), weights=spoiled(np.ones(rows), 0.5), weight_kind="frequency")


def test_bad_arrays_are_refused(put):
    X, y, _ = sample(20)
    for data, message in [
        ((X + 0j, y), "real numbers"),
        ((X, y[1:]), "X has 20 rows, but y has 19"),
        ((X[None], y), r"shape \(1, 20, 3\)"),
        ((X[:0], y[:0]), "no rows"),
    ]:
        with pytest.raises(gr.GramianError, match=message):
            gr.fit(*map(put, data))
    with pytest.raises(gr.GramianError, match="no rows to fit with a positive weight"):
        gr.fit(put(X), put(y), weights=put(0 * y))
    with pytest.raises(gr.GramianError, match="sparse tensor"):
        gr.fit(torch.tensor(X).to_sparse(), y)


def test_arrays_on_different_devices_are_refused():
    X, y, _ = sample(20)
    elsewhere = torch.empty(20, device="meta")
    for call in (
        lambda: gr.fit(torch.tensor(X), elsewhere),
        lambda: gr.fit(X, y, weights=elsewhere),
        lambda: gr.fit(elsewhere, y),
        lambda: gr.fit("y ~ x", {"x": elsewhere, "y": y}),
    ):
        with pytest.raises(gr.GramianError, match="different devices: .*on meta"):
            call()


def test_cpu_tensors_mix_with_the_host_and_are_left_unchanged():
    X, y, _ = sample(5000)
    tracked, exact = torch.tensor(X, requires_grad=True), Exact(X, y)
    exact.assert_matches(gr.fit(tracked, y.tolist()))
    exact.assert_matches(gr.fit(X, torch.tensor(y, requires_grad=True)))
    exact.assert_matches(gr.fit("y ~ .", {"y": y, **dict(zip("abc", tracked.T, strict=True))}))
    assert np.array_equal(to_host(tracked), X)
    narrow = tracked.bfloat16()
    Exact(to_host(narrow), y).assert_matches(gr.fit(narrow, y))


@pytest.mark.parametrize("exact", [False, True])
def test_extra_memory_does_not_grow_with_the_rows(exact):
    def largest_allocation(rows):
        X, y = (torch.tensor(values) for values in sample(rows)[:2])
        with torch.profiler.profile(profile_memory=True) as profile:
            gr.summarize(X, y, exact=exact)
        return max(event.self_cpu_memory_usage for event in profile.events())

    assert 0 < largest_allocation(300_000) <= 8 * source.SLAB_VALUES["cpu"] < 300_000 * 8


def test_the_benchmark_for_a_gpu_runs(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.setattr("harness.seconds", lambda work, _: (1.0, work()))
    import_module("bench_gpu").compare(5000, 4, "cpu", "no card")
    row = capsys.readouterr().out
    assert "torch.linalg.lstsq" in row and "no card" in row and "wrong" not in row


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "array_api_compat", None)
    with pytest.raises(gr.GramianError, match=r'pip install "\.\[torch\]"'):
        gr.fit(torch.ones(3, 1), torch.ones(3))
