"""No input ends in a signal or a raw exception. Each batch runs in a process of its own."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import gramian as gr


def damaged_matrix(rng, dense):
    matrix = sparse.csr_array(dense).asformat(rng.choice(["csr", "csc", "coo", "bsr"]), copy=True)
    if matrix.format == "coo":
        array = matrix.coords[rng.integers(2)]
    else:
        name = rng.choice(["indptr", "indices", "data"])
        array = getattr(matrix, name)
        if rng.random() < 0.3:
            setattr(matrix, name, array[: rng.integers(len(array))])
    array[rng.integers(len(array))] = rng.choice([-(2**31), -1, 0, 3, 10**6, 2**31 - 1])
    return matrix


def damaged_factor(rng, rows):
    codes = rng.integers(0, 3, rows).astype(rng.choice(["i1", "i4", "i8"]))
    codes[rng.integers(rows)] = rng.choice([-128, -2, 3, 127])
    if rng.random() < 0.5:
        return pd.Categorical.from_codes(codes, list("abc"), validate=False)
    array = pa.DictionaryArray.from_arrays(codes, list("abc"), safe=False)
    return pa.chunked_array([array[:7], array[7:]]) if rng.random() < 0.5 else array


def fuzz(seed, trials):
    from gramian.sklearn import Lasso, Ridge

    rng, refused = np.random.default_rng(seed), 0
    dense, y = rng.normal(size=(30, 4)) * (rng.random((30, 4)) < 0.6), rng.normal(size=30)
    on_arrays, estimator = gr.fit(dense, y), Ridge().fit(dense, y)
    on_factor = gr.fit("y ~ g", {"y": y, "g": list("abc") * 10})
    on_matrix = [
        lambda X: gr.fit(X, y, se="hc3"),
        lambda X: gr.lasso(X, y, folds=2),
        lambda X: Lasso().fit(X, y),
        on_arrays.predict,
        estimator.predict,
    ]
    on_table = [
        lambda t: gr.fit("y ~ g * x", t),
        lambda t: gr.fit("y ~ x", t, cluster="g"),
        lambda t: gr.fit_groups("y ~ x", t, "g"),
        lambda t: gr.rolling("y ~ x", t, 5, by="g", keep="g"),
        on_factor.predict,
        gr.describe,
    ]
    for _ in range(trials):
        table = {"y": y, "x": dense[:, 0], "g": damaged_factor(rng, 30)}
        for calls, data in ((on_matrix, damaged_matrix(rng, dense)), (on_table, table)):
            try:
                calls[rng.integers(len(calls))](data)
            except gr.GramianError:
                refused += 1
    return refused


def test_malformed_indices_and_codes():
    done = subprocess.run([sys.executable, __file__, "300"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    assert int(done.stdout) > 450


@pytest.mark.parametrize("name", ["indices", "indptr", "data"])
def test_strided_views_give_the_dense_answer(name):
    rng = np.random.default_rng(0)
    dense, y = rng.normal(size=(300, 6)) * (rng.random((300, 6)) < 0.4), rng.normal(size=300)
    matrix = sparse.csr_array(dense)
    setattr(matrix, name, np.repeat(getattr(matrix, name)[::-1], 3)[::-3])
    expected = np.linalg.lstsq(np.c_[np.ones(300), dense], y)[0]
    np.testing.assert_allclose(gr.fit(matrix, y).coef, expected, rtol=1e-10)


if __name__ == "__main__":
    print(fuzz(0, int(sys.argv[1])))
