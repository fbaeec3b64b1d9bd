"""Every way of storing the same numbers gives the same fit."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from exact import Exact

import gramian as gr


def every_other(X):
    spaced = np.zeros((2 * len(X), 3 * X.shape[1]), X.dtype)
    spaced[::2, ::3] = X
    return spaced[::2, ::3]


def misaligned(X):
    return np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": every_other,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "inner columns": lambda X: np.hstack([X, X, X])[:, X.shape[1] : -X.shape[1]],
    "misaligned and read-only": misaligned,
    "big-endian": lambda X: X.astype(X.dtype.newbyteorder(">")),
}


@pytest.mark.parametrize(
    "dtype", ["f8", "f4", "f2", "i8", "u8", "i4", "u4", "i2", "u2", "i1", "u1", "?"]
)
@pytest.mark.parametrize(("rows", "columns"), [(67, 3), (531, 6), (4103, 9)])
def test_types_and_layouts(dtype, rows, columns):
    rng = np.random.default_rng(columns)
    values = rng.uniform(-100 * (dtype[0] != "u"), 100, (rows, columns))
    X = values > 0 if dtype == "?" else values.astype(dtype)
    y = values.sum(axis=1) + rng.normal(0, 50, rows)
    exact = Exact(X, y)
    for arrange in LAYOUTS.values():
        given = arrange(X)
        fit = gr.fit(given, y)
        exact.assert_matches(fit)
        np.testing.assert_array_equal(given, X)
        np.testing.assert_allclose(
            fit.predict(given), exact.coef[0] + X @ exact.coef[1:], atol=1e-9
        )


@pytest.mark.parametrize("columns", [*range(1, 19), 33, 49, 97])
@pytest.mark.parametrize("exact", [False, True])
def test_every_width_gives_the_products_of_whole_numbers_exactly(columns, exact):
    rng = np.random.default_rng(columns)
    Z = rng.integers(-50, 90, (4096 + columns, columns + 2))
    Z[:, 0] = 1
    gram = gr.summarize(Z[:, 1:-1].astype(float), Z[:, -1], exact=exact)
    np.testing.assert_allclose(np.c_[gram.xtx, gram.xty], (Z.T @ Z)[:-1], rtol=0, atol=1e-15)
    fit = gr.fit(gram)
    for X in (Z[:, 1:-1].astype(float), Z[:, 1:-1].astype(float, order="F")):
        np.testing.assert_allclose(fit.predict(X), Z[:, :-1] @ fit.coef, atol=1e-11)


def test_memory_maps_frames_and_files_agree(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((5000, 3))
    y = X @ [1, 2, 3] + rng.standard_normal(5000)
    exact, columns = Exact(X, y), {"y": y, "a": X[:, 0], "b": X[:, 1], "c": X[:, 2]}
    np.save(tmp_path / "X.npy", X)
    exact.assert_matches(gr.fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y[:, None]))
    exact.assert_matches(gr.fit(X.tolist(), y.tolist()))
    frame = pl.DataFrame(columns)
    frame.write_csv(tmp_path / "rows.csv")
    frame.write_parquet(tmp_path / "rows.parquet")
    tables = [columns, frame, frame.lazy(), pd.DataFrame(columns), pa.table(columns)]
    for source in [*tables, *tmp_path.glob("rows.*"), frame.iter_slices(999)]:
        exact.assert_matches(gr.fit("y ~ .", source))
    named = gr.fit(pd.DataFrame(columns)[["a", "b", "c"]], pd.Series(y, name="y"))
    exact.assert_matches(named)
    assert named.names == ("Intercept", "a", "b", "c")


@pytest.mark.parametrize(
    "wrap", [dict, pl.DataFrame, pa.table, lambda d: pd.DataFrame(d, copy=False)]
)
def test_a_generator_may_refill_its_buffer(wrap):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 20, 50))

    def refilled():
        buffer = {"x": np.empty(50), "y": np.empty(50)}
        for part in range(20):
            buffer["x"][:], buffer["y"][:] = x[part], y[part]
            yield wrap(buffer)

    Exact([x.ravel()], y.ravel()).assert_matches(gr.fit("y ~ x", refilled()))


def test_the_input_is_not_copied():
    X = np.random.default_rng(0).random((400_000, 8), np.float32)
    gr.fit(X[:9000, 1:], X[:9000, 0])
    tracemalloc.start()
    gr.fit(X[:, 1:], X[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 10
