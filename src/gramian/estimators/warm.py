"""Small jobs that between them use every kernel, so that all are compiled and cached."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np

from gramian.errors import quietly
from gramian.estimators.batched.checks import open_rows
from gramian.gram.batched.by_group import summarize_groups
from gramian.gram.batched.sorted_records import partitions_of
from gramian.io.lazy_polars import pl
from gramian.kernels.interpreter.budget import SWITCH
from gramian.options import options_of
from gramian.pickles import find


def _table(rows: int) -> pl.DataFrame:
    rng, number = np.random.default_rng(0), np.arange(rows)
    x, z, w, noise = rng.normal(size=(4, rows))
    worker, firm = number // 5, (number // 5 + rng.integers(2, size=rows)) % (rows // 20)
    columns = {"x": x, "z": z, "d": z + w, "w": 1 + w * w, "t": number, "worker": worker}
    columns |= {"firm": firm, "year": number % 5, "g": np.array(list("abc"))[number % 3]}
    columns |= {"day": number.astype("M8[D]"), "name": np.char.add("n", worker.astype(str))}
    return pl.DataFrame({"y": x + np.sin(worker) + np.cos(firm) + noise, **columns})


def _least_squares() -> None:
    from scipy import sparse

    rows, fit = _table(6000), find("fit")
    with tempfile.TemporaryDirectory() as folder:
        rows.write_csv(path := Path(folder) / "rows.csv")
        model = fit("y ~ ns(x, df=3) + g * z + day", path, weights="w")
        model.predict(path), model.interval(rows), model.diagnose(rows), model.influence(rows)
    str(model), model.means("g").pairs(), model.slopes("x", rows), model.anova(3)
    fit(model.gram + model.gram), find("describe")(rows), fit("y ~ x", rows).predict(rows)
    for options in ({"se": "hc3"}, {"se": "hac", "time": "t"}, {"cluster": ["firm", "year"]}):
        fit("y ~ x + lag(z)", rows, **options)
    fit("y ~ x", rows, se="cr3", cluster="firm"), fit("y ~ x | d ~ z", rows)
    X, y = np.random.default_rng(0).normal(size=(6000, 140)), rows["y"].to_numpy()
    fit(X, y).predict(X), fit(sparse.csr_array(X * (X > 2)), y), fit(X[:9, :3], y[:9])


def _effects() -> None:
    fit, rows = find("fit"), _table(2000)
    for effects in ("name", "worker[z] + firm", "worker + firm + year"):
        model = fit(f"y ~ x | {effects}", rows, weights="w", cluster="firm")
        model.predict(rows), model.influence(rows), fit(model.gram + model.gram)
    fit("y ~ x | worker + firm", _table(200_000))
    fit(
        "y ~ x | worker + firm",
        rows[4:].with_columns(firm=pl.col("worker") // 9 * 2 + pl.col("t") % 2),
    )
    fit(
        "y ~ x | a + b",
        {name: np.arange(2**21 + 9) % n for name, n in zip("yxab", (11, 7, 2, 3), strict=True)},
    )
    find("mixed")("y ~ x + (x | worker) + (1 | firm)", rows).interval(rows)
    find("gls")("y ~ x", rows, ar=1, time="t")


def _penalties() -> None:
    from scipy import sparse

    rows, X = _table(200), np.random.default_rng(0).normal(size=(400, 300))
    for name in ("ridge", "lasso", "bayes", "descend"):
        find(name)("y ~ x + z + g", rows)
    find("descend")("y ~ x + g", rows, method="stochastic")
    find("ridge")("y ~ x + I(1e9 * z)", rows, standardize=False)
    for matrix in (X, X[:60], sparse.csr_array(X[:60] * (X[:60] > 1))):
        y = X[: matrix.shape[0], :3].sum(axis=1)
        find("lasso")(matrix, y, penalty=0.1), find("ridge")(matrix, y, penalty=1)
        find("ridge")(matrix, y, penalty=1, max_columns=10)
        find("descend")(matrix, y, method="stochastic", epochs=1, max_columns=10)


def _batches() -> None:
    rows = _table(600)
    find("fit_groups")("y ~ x + g", rows, "firm")
    keys = ("firm",)
    opened = open_rows("y ~ x", rows, options_of({}), keys)
    work = partial(summarize_groups, opened.encoder, keys)
    parts = (
        opened.executor.in_parts(work, partitions_of(opened, keys, verbatim=keys)) for _ in range(2)
    )
    reduce(add, parts)  # as a cluster does
    for options in ({"window": 50}, {"window": "expanding", "by": "year"}, {"forgetting": 0.9}):
        find("rolling")("y ~ x", rows, **options)
    find("cross_validate")("y ~ x + g", rows)


JOBS: dict[str, Callable[[], Any]] = {
    "least squares": _least_squares,
    "effects and correlated noise": _effects,
    "penalties and descent": _penalties,
    "groups and windows": _batches,
}


def run(name: str) -> None:
    os.environ[SWITCH] = "1"
    with quietly():
        JOBS[name]()
