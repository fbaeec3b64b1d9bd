"""Panels for the tests of absorbed effects and instruments, and least squares by dummies."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import gramian as gr

BY_R = json.loads((Path(__file__).parent / "reference" / "panels.json").read_text())
ROWS = pl.DataFrame(BY_R["rows"], strict=False)
CORE = ROWS.filter(pl.col("worker") < 46)
"""Without the singletons."""
ERRORS = {"classical": {}, "dk": {"se": "dk", "time": "year", "lags": 2}}
ERRORS |= {kind: {"se": kind} for kind in ("hc0", "hc1", "hc2", "hc3")}
ERRORS |= {"hac": {"se": "hac", "lags": 3}}


def errors_named(name):
    return ERRORS.get(name, {"cluster": name.split("+")})


def in_our_order(by_name, fit):
    """R's values, which it names in its own way."""
    names = [re.sub(r"[][]", "", name).replace("Intercept", "(Intercept)") for name in fit.names]
    return np.array([by_name[name] for name in names], float)


def quietly(function, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gr.GramianWarning)
        return function(*arguments, **options)


def dummies(rows, *keys, times=None):
    """A column for each cell of the keys, perhaps times a variable."""
    cells = np.unique(np.array([rows[key] for key in keys]), axis=1, return_inverse=True)[1]
    columns = np.eye(cells.max() + 1)[cells]
    return columns if times is None else columns * np.asarray(rows[times])[:, None]


def linked(seed, workers=400, firms=120, years=5, moves=0.3):
    """A panel with gaps, whose firms are linked thinly or not at all."""
    rng = np.random.default_rng(seed)
    worker, year = np.divmod(np.arange(workers * years), years)
    steps = rng.integers(-2, 3, (workers, years)) * (rng.random((workers, years)) < moves)
    firm = (rng.integers(firms, size=(workers, 1)) + steps.cumsum(axis=1)).ravel() % firms
    effect = rng.normal(size=workers)[worker] + rng.normal(size=firms)[firm] + 0.3 * year
    x, z, t, noise = rng.normal(size=(4, len(worker)))
    rows = {"worker": worker, "firm": firm, "year": year, "x": x + effect, "z": z, "t": t}
    rows |= {"y": 2 * x - z + 3 * effect + noise, "w": rng.uniform(0.2, 5, len(worker))}
    return pl.DataFrame(rows).filter(rng.random(len(worker)) < 0.85)
