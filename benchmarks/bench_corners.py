"""Awkward data and every interface, at three sizes: none should be behind the fastest peer."""

import sys
import tempfile
from pathlib import Path

import limits
import numpy as np
import polars as pl
import polars_ds as pds
import pyarrow as pa
from bench_arrays import (
    BY_HAND,
    by_hand,
    intercept_first,
    limit_of,
    ours,
    peers,
    polars_ds_query,
    reference,
)
from harness import race

import gramian as gr

SIZES = (300, 200_000, 2_000_000)
BUDGET = 0.2
FORMATS = {
    ".csv": ("csv", "CSV"),
    ".parquet": ("parquet", "Parquet"),
    ".ipc": ("ipc", "Arrow IPC"),
    ".ndjson": ("ndjson", "JSON Lines"),
    ".xlsx": ("excel", "Excel"),
}


def awkward(rng, rows):
    """Matrices of odd widths."""
    yield "heavy tails", rng.standard_t(1.5, (rows, 13))
    trend = np.linspace(0, 1, rows)[:, None]
    yield "sorted rows", np.c_[1.7e9 + 3e7 * trend, np.sin(9 * trend), rng.random((rows, 3))]
    yield "correlated at 0.9999", rng.normal(size=(rows, 1)) + 0.01 * rng.normal(size=(rows, 21))
    yield "rare binary columns", 1.0 * (rng.random((rows, 37)) < max(0.002, 9 / rows))
    yield "int32", rng.integers(0, 1000, (rows, 11), np.int32)
    yield "every other column", rng.random((rows, 18))[:, ::2]


def polars_ds(frame, columns, weights):
    query = polars_ds_query(pds.lin_reg_report, columns, weights, null_policy="skip")
    return intercept_first(frame.select(query.struct["beta"])["beta"])


def arrays(rng, rows):
    for label, X in awkward(rng, rows):
        y = (X / X.std(axis=0)).sum(axis=1) + rng.standard_normal(rows)
        truth = reference(X - X.mean(axis=0), y, None)
        truth[0] -= X.mean(axis=0) @ truth[1:]
        others = peers(X, y, None, slow=False)
        libraries = [name for name in others if not name.startswith(BY_HAND)]
        work = f"{rows:,} × {X.shape[1]}, {label}"
        result = race(work, lambda X=X, y=y: ours(X, y, None)[0], others, truth, budget=BUDGET)
        result.report(
            1, libraries if rows < 1000 else None, limit=limit_of(X, y, "correlated" in label)
        )


def tables(rng, rows, folder):
    names = [f"x{j}" for j in range(7)]
    X = rng.standard_normal((rows, 7)).round(5)
    y = (X.sum(axis=1) + rng.standard_normal(rows)).round(5)
    shop = np.char.add("no", rng.integers(0, 9, rows).astype(str))
    frame = pl.DataFrame(X, names).with_columns(y=y, w=rng.uniform(1, 5, rows), shop=shop)
    gappy = frame.with_columns(
        frame["x3"].clone().scatter(np.flatnonzero(rng.random(rows) < 0.05), None)
    )
    shops, right = [f"shop_no{n}" for n in range(1, 9)], " + ".join(names)
    cases = {
        "5% missing": (right, gappy, None, lambda f: f, names),
        "weights": (right, frame, "w", lambda f: f, names),
        "a text category": (
            f"{right} + shop",
            frame,
            None,
            lambda f: f.to_dummies("shop"),
            names + shops,
        ),
        "an interaction and a logarithm": (
            "x0 + x1 + log(w) + x0:x1",
            frame,
            None,
            lambda f: f.with_columns(a=pl.col("w").log(), b=pl.col("x0") * pl.col("x1")),
            ["x0", "x1", "a", "b"],
        ),
    }

    def compare(label, terms, source, load, weights, expand, columns):
        def theirs():
            return polars_ds(expand(load(source)), columns, weights)

        def numpy():
            table = expand(load(source)).select(pl.lit(1.0), *columns, "y", "w").drop_nulls()
            matrix = table.to_numpy()
            return by_hand(matrix[:, :-2], matrix[:, -2], matrix[:, -1] if weights else None)[0]

        def own(source=source):
            fit = gr.fit(f"y ~ {terms}", source, weights=weights)
            return fit.coef + 0 * fit.stderr

        def limit():
            if rows > 1000:
                return limits.of_part("reading with Polars alone", lambda: load(source))
            few = (
                write(frame.head(20), source.suffix, "few")
                if isinstance(source, Path)
                else source[:20]
            )
            return limits.of_part("the same fit of 20 rows", lambda: own(few))

        others = {"polars-ds": theirs, BY_HAND: numpy}
        result = race(f"{rows:,} rows, {label}", own, others, numpy(), budget=BUDGET)
        result.report(1, ["polars-ds"] if rows < 1000 else None, limit=limit)

    def write(table, suffix, name):
        getattr(table, f"write_{FORMATS[suffix][0]}")(path := folder / f"{name}{suffix}")
        return path

    for label, (terms, table, *rest) in cases.items():
        compare(f"Polars, {label}", terms, table, lambda f: f, *rest)
    plain = (None, lambda f: f, names)
    compare("pandas, 5% missing", right, gappy.drop("shop").to_pandas(), pl.from_pandas, *plain)
    compare("Arrow, 5% missing", right, pa.table(gappy.drop("shop")), pl.from_arrow, *plain)
    for suffix, (kind, label) in FORMATS.items():
        if rows < 1000 or kind != "excel":
            compare(label, right, write(frame, suffix, "rows"), getattr(pl, f"read_{kind}"), *plain)
    if rows > 1000:
        for number, part in enumerate(frame.iter_slices(rows // 200)):
            part.write_csv(folder / f"part{number:03}.csv")
        compare("200 CSV files", right, folder / "part*.csv", pl.read_csv, *plain)


def main(sizes=SIZES):
    rng = np.random.default_rng(8)
    with tempfile.TemporaryDirectory() as folder:
        for rows in sizes:
            arrays(rng, rows)
            tables(rng, rows, Path(folder))


if __name__ == "__main__":
    main(map(int, sys.argv[1:]))
