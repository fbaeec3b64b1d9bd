"""The larger models on real flights, through each way in. A peer reads its files with Polars."""

import shlex
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import feature_peers as peers
import limits
import pandas as pd
import polars as pl
from harness import Race, flights_file, race, seconds

import gramian as gr

SMALL = 2000
COLUMNS = [
    "arr_delay",
    "dep_delay",
    "air_time",
    "distance",
    "sched_dep_time",
    "origin",
    *peers.WIDE,
]
MODELS = {
    "Absorbed effects with clusters": (
        ("fereg", peers.absorbed),
        "fit 'arr_delay ~ dep_delay + air_time | tailnum + dest' --cluster dest",
        lambda formula, rows: gr.fit(formula, rows, cluster="dest")["dep_delay"].estimate,
    ),
    "Instruments": (
        ("fereg", peers.instruments),
        "fit 'arr_delay ~ air_time | carrier | dep_delay ~ sched_dep_time'",
        lambda formula, rows: gr.fit(formula, rows)["air_time"].estimate,
    ),
    "A spline": (
        ("statsmodels", peers.splines),
        "fit 'arr_delay ~ bs(air_time, df=6) + dep_delay + origin'",
        lambda formula, rows: gr.fit(formula, rows)["dep_delay"].estimate,
    ),
    "Lags": (
        ("statsmodels", peers.lags),
        "fit 'arr_delay ~ dep_delay + lag(dep_delay, 1:2)'",
        lambda formula, rows: gr.fit(formula, rows)["dep_delay"].estimate,
    ),
    "An average slope": (
        ("marginaleffects", peers.slopes),
        "fit 'arr_delay ~ dep_delay * air_time + distance' --slopes dep_delay",
        lambda formula, rows: gr.fit(formula, rows).slopes("dep_delay", rows).estimate,
    ),
    "Crossed random effects": (
        ("glmm", peers.mixed),
        "mixed 'arr_delay ~ dep_delay + (1 | tailnum) + (1 | dest)'",
        lambda formula, rows: gr.mixed(formula, rows).loglik,
    ),
    "AR(1) noise": (
        ("statsmodels' GLSAR", peers.autoregression),
        "gls 'arr_delay ~ dep_delay + air_time' --ar 1",
        lambda formula, rows: gr.gls(formula, rows, ar=1).coef[1],
    ),
    "The lasso on five factors": (
        ("adelie", peers.lasso),
        "lasso 'arr_delay ~ carrier + C(flight) + tailnum + dest + C(time_hour)' --penalty 0.02",
        lambda formula, rows: gr.lasso(formula, rows, penalty=0.02).coef[0],
    ),
}
"""The peer, the command without its file, and the call."""


def sources(rows, folder):
    """Each, with what turns it into a Polars frame."""
    rows.write_parquet(parquet := folder / "flights.parquet")
    rows.write_csv(csv := folder / "flights.csv")
    yield "NumPy columns", {column.name: column.to_numpy() for column in rows}, lambda _: rows
    yield "pandas", rows.to_pandas(), lambda _: rows
    yield "Polars", rows, lambda _: rows
    yield "Parquet", parquet, pl.read_parquet
    yield "CSV", csv, pl.read_csv


def process(*arguments):
    return seconds(
        partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
    )[0]


def reading(formula, source):
    return limits.of_part("the first pass alone", lambda: gr.summarize(formula, source))


def compare(model, rows, folder):
    (name, peer), command, fit = MODELS[model]
    verb, formula, *options = shlex.split(command)
    truth, work = peer(rows) or fit(formula, rows), f"{model}, {len(rows):,} rows"
    (tiny := folder / "tiny").mkdir(exist_ok=True)
    few = {label: source for label, source, _ in sources(rows.head(200), tiny)}
    for label, source, load in sources(rows, folder):
        theirs = {name: lambda source=source, load=load: peer(load(source))}
        limit = partial(
            limits.of_part, "the same fit of 200 rows", partial(fit, formula, few[label])
        )
        if len(rows) > SMALL:
            limit = partial(reading, formula, source)
        # GLSAR is not maximum likelihood, so it agrees only roughly.
        race(f"{work}, {label}", partial(fit, formula, source), theirs, truth, 2, 0.3).report(
            1, limit=limit
        )
    own = process("-m", "gramian", verb, formula, source, *options)
    script = {f"a script with {name}": process(peers.__file__, peer.__name__, source)}
    Race(f"{work}, the command", own, script, []).report(1, limit=limits.of_imports)


def main(models=MODELS):
    warnings.simplefilter("ignore")
    flights = pl.from_pandas(pd.read_csv(flights_file(), usecols=COLUMNS).dropna())
    with tempfile.TemporaryDirectory() as folder:
        for model in models:
            for rows in (flights.sample(SMALL, seed=0), flights):
                compare(model, rows, Path(folder))
