"""Simulated rows, and what a fresh fit says of some of them."""

import warnings

import numpy as np
import polars as pl

import gramian as gr

FORMULAS = [
    "y ~ x + z",
    "y ~ 1",
    "y ~ x + z - 1",
    "y ~ x * z",
    "y ~ x:z",
    "y ~ x + x:z",
    "y ~ poly(x, 3, raw=TRUE) + log(w)",
    "y ~ z + I(x^2)",
    "y ~ x + offset(z)",
    "y ~ x + offset(x) + offset(w) - 1",
    "y ~ x + day",
    "y ~ x * f",
    "y ~ f + x - 1",
    "y ~ f:x",
    "y ~ f * h + z",
    "y ~ x + C(f, ref='b') + a1 + a2 + a3 + a4 + a5 + a6 + a7",
]


def simulated(rows, seed=0, groups=3):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(3, 1, rows), rng.normal(-2, 5, rows)
    return pl.DataFrame(
        {
            "g": rng.integers(0, groups, rows),
            "x": x,
            "z": z,
            "y": 1 + 2 * x - z + rng.normal(size=rows),
            "w": rng.uniform(0.1, 3, rows),
            "n": rng.integers(0, 4, rows),
            "f": rng.choice(["c", "a", "b"], rows),
            "h": rng.choice([True, False], rows),
            "day": np.datetime64("2026-01-01", "ns") + np.sort(rng.integers(0, 10**15, rows)),
            **{f"a{j}": rng.normal(size=rows) for j in range(1, 8)},
        }
    )


def with_gaps(table, seed=1):
    gaps = pl.Series(np.random.default_rng(seed).random(table.height) < 0.06)
    return table.with_columns(x=pl.when(~gaps).then("x"))


def fresh(formula, table, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gr.GramianWarning)
        return gr.fit(formula, table, **options)


def hard_rows(kind, rows, rng):
    """Columns x, z, y and w that the numerical contract calls ordinary input."""
    x, z, noise = rng.normal(size=(3, rows))
    y, w = 1 + x - 2 * z + noise, np.ones(rows)
    if kind == "collinear":
        z = x + 2e-8 * z
    elif kind == "timestamps":
        x = 1_750_000_000_000_000_000 + np.cumsum(rng.integers(1, 9, rows))
    elif kind == "huge":
        x, y = x * 1e150, y * 1e150
    elif kind == "tiny":
        x, z, y = x * 1e-150, z * 1e150, y * 1e-150
    elif kind == "float32":
        x = (16_000_000 + np.arange(rows) % 97).astype(np.float32)
    elif kind == "outliers":
        x[::37], y[5::41] = 1e12, -1e12
    elif kind == "vast outliers":
        x[::37] = 1e150
        x[1::37] *= 1e-150
    elif kind == "weights":
        w = 10.0 ** rng.choice([-10, 10], rows)
        x = np.where(w < 1, 1e9 * x, x)
    elif kind == "zeros first":
        x[::3], z[::4], y[::5] = 0, 0, 0
        x *= 1e-140
    return {"x": x, "z": z, "y": y, "w": w}


HARD = [
    *("collinear", "timestamps", "huge", "tiny", "float32", "outliers", "vast outliers"),
    *("weights", "zeros first"),
]


def assert_exact(exact, coef, stderr):
    """Rule 1 of the numerical contract."""
    scaled = exact.spreads[:-1] / exact.spreads[-1]
    truth = exact.coef[1:] * scaled
    assert np.linalg.norm(coef[1:] * scaled - truth) <= 1e-11 * max(np.linalg.norm(truth), 1)
    np.testing.assert_allclose(coef[0], exact.coef[0], rtol=1e-9, atol=1e-9 * exact.stderr[0])
    if exact.sse > 1e-18 * (exact.spreads[-1] * (1 + np.abs(truth).sum())) ** 2:
        np.testing.assert_allclose(stderr, exact.stderr, rtol=1e-9)
