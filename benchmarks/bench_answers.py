"""Splines and lags in formulas, and the answers that a fit gives."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.formula.api as smf
from feature_peers import let_floats_be_among_integers
from harness import race
from marginaleffects import avg_slopes

import gramian as gr

ROWS, PERIODS = 1_000_000, 50


def simulated() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, z, u, v, noise = rng.normal(size=(5, ROWS))
    firm, year = np.divmod(np.arange(ROWS), PERIODS)
    g = pd.Categorical.from_codes(rng.integers(0, 4, ROWS), list("abcd"))
    y = np.sin(x) + z * (g == "b") + u + noise
    return pd.DataFrame(
        {"y": y, "x": x, "z": z, "u": u, "v": v, "g": g, "firm": firm, "year": year}
    )


def splines(frame: pd.DataFrame) -> None:
    def statsmodels(term: str, rows: pd.DataFrame) -> float:
        return smf.ols(f"y ~ {term} + z + u", rows).fit().bse["z"]

    knots = np.quantile(frame["x"], [0.2, 0.4, 0.6, 0.8]).tolist()
    natural = f"cr(x, knots={knots}, constraints='center')"
    for ours, theirs in (("bs(x, df=8)", "bs(x, df=8)"), ("ns(x, df=5)", natural)):
        race(
            f"`{ours}` and 2 columns, 1M rows, pandas frame",
            lambda term=ours: gr.fit(f"y ~ {term} + z + u", frame)["z"].std_error,
            {"statsmodels": lambda term=theirs: statsmodels(term, frame)},
            statsmodels(theirs, frame),
        ).report(10)
    with tempfile.TemporaryDirectory() as folder:
        frame.to_parquet(path := Path(folder) / "rows.parquet")
        race(
            "`bs(x, df=8)` and 2 columns, 1M rows, Parquet file",
            lambda: gr.fit("y ~ bs(x, df=8) + z + u", path)["z"].std_error,
            {
                "statsmodels": lambda: statsmodels(
                    "bs(x, df=8)", pd.read_parquet(path, columns=list("yxzu"))
                )
            },
            statsmodels("bs(x, df=8)", frame),
        ).report(10)


def lags(frame: pd.DataFrame) -> None:
    """statsmodels has no lags, so pandas shifts the rows, which is right only without gaps."""
    series, ours = frame.assign(t=np.arange(ROWS)), "y ~ lag(y) + lag(x, 1:2) + diff(z)"
    in_panel = " + ".join(
        f"{name}.groupby(firm).{shift}"
        for name, shift in zip("yxxz", ("shift(1)", "shift(1)", "shift(2)", "diff()"), strict=True)
    )
    alone = in_panel.replace(".groupby(firm)", "")
    for label, options, theirs in (
        ("one series in the rows' order", {}, alone),
        ("one series with `time=`", {"time": "t"}, alone),
        ("a panel of 20,000 units", {"time": "year", "by": "firm"}, in_panel),
    ):
        race(
            f"4 lags, 1M rows, {label}",
            lambda options=options: gr.fit(ours, series, **options).stderr,
            {"statsmodels": lambda terms=theirs: smf.ols(f"y ~ {terms}", series).fit().bse},
            smf.ols(f"y ~ {theirs}", series).fit().bse,
        ).report(10)


def answers(frame: pd.DataFrame) -> None:
    let_floats_be_among_integers()
    formula, rows = "y ~ g * z + x * u + I(x**2) + v", pl.from_pandas(frame)
    ours, theirs = gr.fit(formula, rows), smf.ols(formula, frame).fit()
    slope = theirs.t_test(f"x + {2 * frame['x'].mean()} * I(x ** 2) + {frame['u'].mean()} * x:u")
    race(
        "Average slope with its error, 1M rows, 13 coefficients",
        lambda: ours.slopes("x", rows).table()["estimate", "std_error"].row(0),
        {
            "marginaleffects": lambda: avg_slopes(theirs, variables="x")[
                "estimate", "std_error"
            ].row(0)
        },
        [slope.effect[0], slope.sd[0, 0]],
    ).report(20)
    race(
        "Average slopes in 4 groups, 1M rows",
        lambda: ours.slopes("z", rows, by="g").estimate,
        {
            "marginaleffects": lambda: avg_slopes(theirs, variables="z", by="g").sort("g")[
                "estimate"
            ]
        },
        theirs.params["z"] + np.r_[0, theirs.params.filter(like="]:z")],
    ).report(20)


def main() -> None:
    frame = simulated()
    splines(frame)
    lags(frame)
    answers(frame)
