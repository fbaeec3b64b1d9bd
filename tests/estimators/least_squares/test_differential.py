"""Drawn formulas, types, gaps, weights, chunkings and sources, against rational arithmetic.

For a long run: python tests/test_differential.py 100000
"""

import sys
import tempfile
import warnings
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from exact import Exact, root

import gramian as gr

NUMERIC_TERMS = {
    "a": lambda c: c["a"],
    "b": lambda c: c["b"],
    "c": lambda c: c["c"],
    "I(a^2)": lambda c: c["a"] ** 2,
    "I(b^3)": lambda c: c["b"] ** 3,
    "a:c": lambda c: c["a"] * c["c"],
    "abs(c)": lambda c: abs(c["c"]),
}


def draw_column(rng, rows):
    values = [
        rng.standard_normal,
        lambda n: rng.standard_t(2, n),
        lambda n: np.sort(rng.random(n)),
        lambda n: (rng.random(n) < 0.3) * 1.0,
    ][rng.integers(4)](rows)
    values = values + rng.choice([0, 0, 5, 1000])
    dtype = rng.choice(["f8", "f8", "f4", "i8", "i4"])
    scale = 50 if dtype[0] == "i" else 10.0 ** rng.integers(-9, 10)
    return (values * scale).astype(dtype)


def draw_source(rng, frame, folder):
    cuts = [0, *np.sort(rng.integers(0, len(frame) + 1, rng.integers(0, 4))), len(frame)]
    parts = [frame[a:b].select(rng.permutation(frame.columns)) for a, b in pairwise(cuts)]
    kind = rng.choice(["polars", "pandas", "arrow", "lazy", "iterator", "csv", "parquet"])
    if kind in ("csv", "parquet"):
        paths = [folder / f"{number}.{kind}" for number in range(len(parts))]
        for part, path in zip(parts, paths, strict=True):
            getattr(part.cast({pl.Float32: pl.Float64}), f"write_{kind}")(path)
        return paths
    return {
        "polars": lambda: parts,
        "pandas": frame.to_pandas,
        "arrow": lambda: [part.to_arrow() for part in parts],
        "lazy": frame.lazy,
        "iterator": lambda: iter(parts),
    }[kind]()


def check(seed, folder):
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(25, 70) if rng.random() < 0.995 else rng.integers(4500, 9000))
    data = {name: draw_column(rng, rows) for name in "abc"}
    signal = sum(data[name] / (data[name].std() or 1) for name in "ab").astype(float)
    data["y"] = signal + 10.0 ** rng.integers(-5, 2) * rng.standard_normal(rows)
    data["g"] = rng.choice(["p", "q", "r"], rows)
    data["w"] = rng.lognormal(0, 2, rows) * (rng.random(rows) < 0.9)
    gaps = {name: rng.random(rows) < rng.choice([0, 0, 0.05]) for name in data}
    frame = pl.DataFrame(
        {name: pl.Series(data[name]).scatter(np.flatnonzero(gaps[name]), None) for name in data}
    )

    terms = list(rng.choice(list(NUMERIC_TERMS), rng.integers(1, 4), replace=False))
    factor, weighted, intercept = rng.random(3) < [0.4, 0.4, 0.85]
    slopes = factor and "a" in terms and rng.random() < 0.5
    formula = f"y ~ {' + '.join(terms + ['g'] * int(factor) + ['a:g'] * int(slopes))}"
    used = {*"yabc"} & {*formula.replace("abs", "")} | {*"g" * int(factor), *"w" * int(weighted)}
    complete = ~np.any([gaps[name] for name in used], axis=0)
    keep = complete & (data["w"] > 0) if weighted else complete
    source = draw_source(rng, frame, folder)
    fit = gr.fit(formula, source, weights="w" if weighted else None, intercept=intercept)
    weightless = weighted & (data["w"] == 0) & ~gaps["w"]
    assert (fit.nobs, fit.dropped) == (keep.sum(), (~complete & ~weightless).sum())

    numbers = {n: np.array([*map(Fraction, data[n][keep].tolist())]) for n in "abc"}
    columns = {term: NUMERIC_TERMS[term](numbers) for term in terms}
    columns["c:a"] = columns.get("a:c")
    for level in "pqr":
        columns[f"g[{level}]"] = (data["g"][keep] == level) * 1
        columns[f"a:g[{level}]"] = numbers["a"] * columns[f"g[{level}]"]
    weights, kept = data["w"][keep] if weighted else None, []
    for name in fit.names[int(intercept) :]:
        if name in fit.aliased:  # what earlier columns leave of it must be next to nothing
            left = Exact([columns[k] for k in kept], columns[name], weights, intercept).sse
            size = Exact([], columns[name], weights, False).sse
            assert root(left) <= 1e-4 * root(size)
        else:
            kept.append(name)
    exact = Exact([columns[name] for name in kept], data["y"][keep], weights, intercept)
    if fit.condition < 1e8:
        exact.assert_matches(Kept(fit))


class Kept:
    def __init__(self, fit):
        kept = ~np.isnan(fit.coef)
        self.coef, self.stderr, self.sigma = fit.coef[kept], fit.stderr[kept], fit.sigma


@pytest.mark.filterwarnings("ignore::gramian.GramianWarning")
@pytest.mark.parametrize("first", range(0, 300, 100))
def test_drawn_cases(first, tmp_path):
    for seed in range(first, first + 100):
        check(seed, tmp_path)


if __name__ == "__main__":
    warnings.simplefilter("ignore", gr.GramianWarning)
    seeds, failed = range(*map(int, sys.argv[1:])), []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in seeds:
            try:
                check(seed, Path(scratch))
            except Exception as error:
                failed.append(seed)
                print(f"seed {seed}: {error!r:.300}", flush=True)
    print(f"{len(seeds) - len(failed)} passed, {len(failed)} failed")
    sys.exit(bool(failed))
