"""The numerical contract, against rational arithmetic."""

from itertools import pairwise

import numpy as np
import pytest
from exact import Exact

import gramian as gr
from gramian.gram.summation import dense_rows

pytestmark = pytest.mark.filterwarnings("ignore:Nearly collinear")


def conditioned(rng, rows, columns, condition):
    """Centred columns whose singular values span `condition`."""
    basis = rng.standard_normal((rows, columns))
    basis, _ = np.linalg.qr(basis - basis.mean(axis=0))
    rotation, _ = np.linalg.qr(rng.standard_normal((columns, columns)))
    return basis * np.geomspace(1, 1 / condition, columns) @ rotation * np.sqrt(rows)


def in_parts(rng, X, y, weights=None, **options):
    cuts = [0, *np.sort(rng.integers(0, len(y), 4)), len(y)]
    parts = [
        gr.summarize(X[a:b], y[a:b], weights=None if weights is None else weights[a:b], **options)
        for a, b in pairwise(cuts)
    ]
    return sum(parts[i] for i in rng.permutation(len(parts)))


@pytest.fixture
def modes(monkeypatch):
    """Whether each whole sweep was exact."""
    seen, sweep = [], dense_rows._sweep

    def spy(block, frame, exact, threads, probe_step=0):
        seen.extend([] if probe_step else [exact])
        return sweep(block, frame, exact, threads, probe_step)

    monkeypatch.setattr(dense_rows, "_sweep", spy)
    return seen


@pytest.mark.parametrize("power", range(10))
@pytest.mark.parametrize("seed", range(4))
def test_conditions_units_offsets_weights_and_chunkings(power, seed):
    rng = np.random.default_rng([power, seed])
    rows, columns = [37, 1003, 4099, 9001][seed], int(rng.integers(2, 8))
    X = conditioned(rng, rows, columns, 10.0**power)
    y = X @ rng.standard_normal(columns) + 10.0 ** rng.uniform(-7, 1) * rng.standard_normal(rows)
    X = (X + 10.0 ** rng.uniform(-1, 11 - power, columns)) * 10.0 ** rng.uniform(-20, 20, columns)
    weights = rng.lognormal(0, 2, rows) if (power + seed) % 2 else None
    exact, digits = Exact(X, y, weights), 11 if power <= 8 else 9
    for gram in (
        gr.summarize(X, y, weights=weights),
        gr.summarize(X, y, weights=weights, exact=True),
        in_parts(rng, X, y, weights),
    ):
        fit = gr.fit(gram)
        exact.assert_matches(fit, digits)
    low, high = fit.interval(X[:3], kind="confidence").T
    quantile = (fit.conf_int()[1, 1] - fit.coef[1]) / fit.stderr[1]
    widths = [quantile * fit.sigma * np.sqrt(exact.leverage(x)) for x in X[:3]]
    np.testing.assert_allclose((high - low) / 2, widths, rtol=1e-9, atol=1e-15 * abs(y).max())
    np.testing.assert_allclose(fit.predict(X[:3]), [exact.mean(x) for x in X[:3]], atol=1e-10)


@pytest.mark.parametrize("scale", [1e-150, 1e150, 1e-300, 1e300])
@pytest.mark.parametrize("rows", [9, 5001])
def test_extreme_units(scale, rows):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, 2)) + 5
    y = (X @ [1, 2] + rng.standard_normal(rows)) * scale
    X = X * [scale, np.sqrt(scale)]
    Exact(X, y).assert_matches(gr.fit(X, y))
    Exact(X, y).assert_matches(gr.fit(in_parts(rng, X, y)))


@pytest.mark.parametrize("rows", [11, 5003])
@pytest.mark.parametrize("heavy", [1, 2, 5])
@pytest.mark.parametrize("unit", [1e-120, 1, 1e120])
def test_weight_ratios_of_1e20(rows, heavy, unit):
    rng = np.random.default_rng([rows, heavy])
    X = rng.standard_normal((rows, 1 if heavy < 5 else 3)) + 1000
    y = X.sum(axis=1) + rng.standard_normal(rows)
    weights = np.full(rows, float(unit))
    weights[rng.choice(rows, heavy, replace=False)] *= 1e20
    exact = Exact(X, y, weights)
    exact.assert_matches(gr.fit(X, y, weights=weights))
    exact.assert_matches(gr.fit(in_parts(rng, X, y, weights)))


@pytest.mark.parametrize("row", [0, 1, 4500, -1])
@pytest.mark.parametrize("size", [1e6, 1e12, 1e80])
def test_an_outlier_in_or_out_of_the_sampled_rows(row, size):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((5001, 3)) + np.array([0, 1e9, 3])
    y = X @ [1, 0, 2] + rng.standard_normal(5001)
    X[row, 1] = size
    Exact(X, y).assert_matches(gr.fit(X, y))
    Exact(X, y).assert_matches(gr.fit(in_parts(rng, X, y)))


@pytest.mark.parametrize("tiny", [1e-200, 1e-30, 1.0])
def test_a_column_that_is_zero_in_the_sampled_rows(tiny):
    rng = np.random.default_rng(2)
    X = np.column_stack([rng.standard_normal(6400), np.zeros(6400)])
    X[[7, 1234], 1] = tiny, -tiny
    y = rng.standard_normal(6400)
    Exact(X, y).assert_matches(gr.fit(X, y))


@pytest.mark.parametrize("rows", [13, 6007])
@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_nanosecond_timestamps(rows, dtype):
    rng = np.random.default_rng(3)
    ticks = rng.integers(0, 50, rows)
    X, y = (1_750_000_000_123_456_789 + ticks[:, None]).astype(dtype), ticks + rng.normal(size=rows)
    exact = Exact(X, y)
    for fit in (gr.fit(X, y), gr.fit(in_parts(rng, X, y))):
        exact.assert_matches(fit)
        assert fit.predict(X[:1])[0] == pytest.approx(exact.mean(X[0]), abs=1e-11)


@pytest.mark.parametrize("levels", [(0.1, 0.7), (0, 1), (1 / 3, 2 / 3, 1.7), None])
@pytest.mark.parametrize("seed", range(3))
def test_just_inside_the_plain_modes_test(levels, seed, modes):
    rng, rows = np.random.default_rng(seed), 16_011
    if levels is None:
        X = rng.standard_normal((rows, 4))
        X[:, 1] = X[:, 0] + 0.048 * X[:, 1]
    else:
        X = rng.choice(levels, (rows, 4))
        differing = rng.choice(rows, 12 * len(levels) - 8, replace=False)
        X[differing, 1] = [levels[0] if x != levels[0] else levels[1] for x in X[differing, 0]]
        alike = np.setdiff1d(np.arange(rows), differing)
        X[alike, 1] = X[alike, 0]
    signal = X @ [1.0, 1.0, 0.3, -0.7]
    y = signal + 0.0135 * signal.std() * rng.choice([-1.0, 1.0], rows)
    fit = gr.fit(X, y)
    assert modes == [False]
    assert np.linalg.eigvalsh(np.corrcoef(X.T))[0] < 3e-3
    assert np.linalg.eigvalsh(np.corrcoef(X.T, y))[0] < 2e-4
    Exact(X, y).assert_matches(fit)


@pytest.mark.parametrize(("gap", "noise"), [(0.03, 1.0), (1.0, 0.012)])
def test_just_outside_the_plain_modes_test_is_redone(gap, noise, modes):
    rng = np.random.default_rng(0)
    x, other, error = rng.standard_normal((3, 5000))
    gr.fit(np.column_stack([x, x + gap * other]), x + noise * error)
    assert modes == [False, True]


def test_a_response_that_a_product_explains_is_not_certified(modes):
    rng = np.random.default_rng(0)
    x, z, error = rng.standard_normal((3, 5000))
    gr.fit("y ~ x * z", {"x": x, "z": z, "y": x * z + 1e-6 * error})
    assert modes[-1]


def test_small_inputs_and_exact_true_use_the_exact_mode_alone(modes):
    X = np.random.default_rng(0).standard_normal((9000, 3))
    gr.fit(X[:500, 1:], X[:500, 0])
    gr.fit(X[:, 1:], X[:, 0], exact=True)
    assert modes == [True, True]


@pytest.mark.parametrize("left", [1e-3, 1e-6, 1e-8])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_factor_that_nearly_explains_a_column_and_the_response(left, weighted):
    rng, rows = np.random.default_rng(4), 9001
    codes = rng.integers(0, 5, rows)
    x = rng.normal(size=5)[codes] + left * rng.standard_normal(rows)
    y = 1e3 + rng.normal(size=5)[codes] + x + left * rng.standard_normal(rows)
    weights = rng.uniform(0.1, 9, rows) if weighted else None
    exact = Exact([x, *(codes == level for level in range(1, 5))], y, weights)
    exact.assert_matches(gr.fit("y ~ x + C(g)", {"y": y, "x": x, "g": codes}, weights=weights))


@pytest.mark.parametrize(
    ("formula", "columns"),
    [
        ("y ~ poly(t, 3, raw=TRUE)", lambda t, z, g: [t, t**2, t**3]),
        ("y ~ t + I(t^2)", lambda t, z, g: [t, t**2]),
        ("y ~ t * z", lambda t, z, g: [t, z, t * z]),
        ("y ~ t * g", lambda t, z, g: [t, g, t * g]),
        ("y ~ g / t", lambda t, z, g: [g, t * (1 - g), t * g]),
        ("y ~ 0 + g / t", lambda t, z, g: [1 - g, g, t * (1 - g), t * g]),
    ],
)
def test_timestamps_in_powers_and_interactions(formula, columns):
    rng = np.random.default_rng(5)
    ticks, z, g = rng.integers(0, 40, 200), rng.integers(0, 9, 200), rng.random(200) < 0.5
    rows = {"t": 1_750_000_000_000_000_000 + ticks, "z": z, "g": g}
    rows["y"] = np.sin(ticks / 9) + rng.standard_normal(200)
    whole = columns(*(rows[name].astype(int).astype(object) for name in "tzg"))
    exact = Exact(whole, rows["y"], intercept="0 +" not in formula)
    parts = [{name: values[a : a + 50] for name, values in rows.items()} for a in range(0, 200, 50)]
    for fit in (gr.fit(formula, rows), gr.fit(formula, parts)):
        np.testing.assert_allclose(fit.coef, exact.coef, rtol=1e-11)
        np.testing.assert_allclose(fit.stderr, exact.stderr, rtol=1e-11)
        assert fit.predict(rows)[0] == pytest.approx(exact.mean([c[0] for c in whole]), abs=1e-11)


@pytest.mark.parametrize(("rows", "columns"), [(700, 150), (4500, 301), (4200, 530)])
@pytest.mark.parametrize("condition", [1, 1e7])
def test_wide_designs_by_construction(rows, columns, condition):
    """Rows come in pairs with opposite errors, so the planted whole coefficients are exact."""
    rng = np.random.default_rng(columns)
    half = rng.integers(-9, 10, (rows // 2, columns)).astype(float)
    plain = np.column_stack([np.ones(rows), np.vstack([half, half])])
    if condition > 1:
        half[:, -1] += condition * half[:, 0]
    X, planted = np.vstack([half, half]), rng.integers(-5, 6, columns + 1)
    errors = rng.integers(1, 99, rows // 2) * condition
    y = planted[0] + X @ planted[1:] + np.r_[errors, -errors]
    fit = gr.fit(X, y)
    np.testing.assert_allclose(fit.coef, planted, atol=1e-10 * condition)
    assert fit.sse == pytest.approx(2 * (errors**2.0).sum(), rel=1e-11)
    expected = fit.sigma**2 * np.linalg.inv(plain.T @ plain)
    np.testing.assert_allclose(fit.stderr[2:], np.sqrt(expected.diagonal()[2:]), rtol=1e-9)
    np.testing.assert_allclose(fit.vcov[2:, 2:], expected[2:, 2:], atol=1e-9 * expected[2, 2])
    assert gr.fit(X, y, threads=1).stderr.tobytes() == gr.fit(X, y, threads=3).stderr.tobytes()


def test_the_same_bits_on_any_number_of_threads():
    rng = np.random.default_rng(6)
    X = rng.standard_normal((300_001, 5))
    X[:90_000, 1] = X[:90_000, 0]  # some chunks are exact and some plain
    y = X.sum(axis=1) + rng.standard_normal(len(X))
    fits = [gr.fit(X, y, threads=count) for count in (1, 2, 3, 8)]
    assert len({fit.coef.tobytes() + fit.vcov.tobytes() for fit in fits}) == 1


@pytest.mark.parametrize("seed", range(8))
def test_whole_columns_keep_their_products_exact(seed):
    """Counts are multiplied plainly and out of order. A near-dependency shows any rounding."""
    rng, rows = np.random.default_rng(seed), 3001
    X = rng.integers(0, 2 ** rng.integers(1, 27, 7), (rows, 7)).astype(float)
    X[:, rng.choice(7, seed % 4, replace=False)] += rng.random((rows, seed % 4))
    X[rng.integers(rows, size=3), rng.integers(7)] += 2**25 + 1  # on the grid, but too long
    X[2000, rng.integers(7)] += 0.1 * (seed % 2)  # a fraction that the first block lacks
    X = np.c_[X, X.sum(axis=1) + (rng.random(rows) < 0.01)]
    Y = np.rint(X @ rng.normal(size=(8, 3)) + 9 * rng.normal(size=(rows, 3)))
    exact = Exact(X, Y[:, 0])
    exact.assert_matches(gr.fit(X, Y[:, 0]))
    exact.assert_matches(gr.fit(X, Y)["y1"])
    kept = rng.random(rows) < 0.9
    Exact(X[kept], Y[kept, 0]).assert_matches(gr.fit(X, Y[:, 0], weights=1.0 * kept))


def test_whole_columns_after_fractional_ones_with_a_factor_and_products():
    rng, rows = np.random.default_rng(0), 3001
    a, b = rng.integers(0, 64, (2, rows)) / 8
    c, d, y, g = rng.integers(0, [[9], [900], [50], [2]], (4, rows)).astype(float)
    table = {"a": a, "b": b, "c": c, "d": d, "y": y, "g": np.where(g, "on", "off")}
    fit = gr.fit("y ~ a + b + c + d + g + a:d + b:g", table)
    Exact([a, b, c, d, g, a * d, b * g], y).assert_matches(fit)
