"""Groups and windows, beside polars-ds and polars-ols."""

import tempfile
from functools import partial
from pathlib import Path

import limits
import numpy as np
import polars as pl
import polars_ds
import polars_ols  # noqa: F401  (it adds `least_squares` to expressions)
from harness import race

import gramian as gr

PREDICTORS = [f"x{j}" for j in range(1, 6)]
FORMULA = f"y ~ {' + '.join(PREDICTORS)}"
WINDOW = 250
CHECKED = 20


def simulated(rows: int, groups: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(len(PREDICTORS), rows))
    y = 1 + np.arange(1.0, 6.0) @ X + rng.normal(size=rows)
    keys = rng.permutation(rows) % groups
    return pl.DataFrame({**dict(zip(PREDICTORS, X, strict=True)), "y": y, "g": keys})


def by_svd(table: pl.DataFrame) -> np.ndarray:
    """The slopes and then the intercept, as both peers order them."""
    X = np.column_stack([table[PREDICTORS].to_numpy(), np.ones(table.height)])
    return np.linalg.lstsq(X, table["y"].to_numpy())[0]


def race_groups(work: str, table: pl.DataFrame, source=None, peers_read=None):
    """Our time includes standard errors, tests and intervals; the peers give only coefficients."""
    checked = table["g"].unique().sort().head(CHECKED)
    truth = [by_svd(table.filter(g=key)) for key in checked]

    def ours():
        fits = gr.fit_groups(FORMULA, table if source is None else source, by="g")
        return np.roll(fits["estimate"][: 6 * CHECKED].to_numpy().reshape(-1, 6), -1, axis=1)

    def peer(expression):
        fits = (peers_read() if peers_read else table).group_by("g").agg(fit=expression)
        fits = fits.filter(pl.col("g") <= checked[-1]).sort("g")["fit"].to_list()
        return [list(fit.values()) if isinstance(fit, dict) else fit for fit in fits]

    peers = {
        "polars-ds": lambda: peer(polars_ds.lin_reg(*PREDICTORS, target="y", add_bias=True)),
        "polars-ols": lambda: peer(
            pl.col("y").least_squares.ols(*PREDICTORS, add_intercept=True, mode="coefficients")
        ),
    }
    return race(work, ours, peers, truth)


def race_windows(work: str, table: pl.DataFrame, by=None):
    rows = np.linspace(table.height // 2, table.height - 1, CHECKED).astype(int).tolist()
    earlier = (table[: row + 1] for row in rows)
    truth = [
        by_svd((past.filter(g=past["g"][-1]) if by else past).tail(WINDOW)) for past in earlier
    ]

    def ours():
        return np.roll(gr.rolling(FORMULA, table, WINDOW, by=by)[rows].to_numpy(), -1, axis=1)

    def peer(expression):
        return table.select(expression.over(by) if by else expression).to_series()[rows]

    first = polars_ds.rolling_lin_reg(*PREDICTORS, target="y", window_size=WINDOW, add_bias=True)
    second = pl.col("y").least_squares.rolling_ols(
        *PREDICTORS, window_size=WINDOW, add_intercept=True, mode="coefficients"
    )
    peers = {
        "polars-ds": lambda: peer(first).struct.field("coeffs").to_list(),
        "polars-ols": lambda: peer(second).struct.unnest().to_numpy(),
    }
    return race(work, ours, peers, truth)


def main() -> None:
    table = simulated(1_000_000, 10_000)
    race_groups("10,000 groups, 1M × 5, unsorted", table).report(4)
    race_groups("10,000 groups, 1M × 5, sorted", table.sort("g")).report(4)
    named = table.with_columns(g=pl.format("store {}", "g"))
    race_groups("10,000 groups, 1M × 5, text keys", named).report(
        4,
        limit=partial(
            limits.of_part,
            "coding the keys in Polars alone",
            lambda: named["g"].cast(pl.Categorical(pl.Categories.random())),
        ),
    )
    race_groups("100 groups, 10k × 5", simulated(10_000, 100)).report(
        2,
        limit=partial(
            limits.of_part,
            "one group of 20 rows",
            partial(gr.fit_groups, FORMULA, simulated(20, 1), "g"),
        ),
    )
    with tempfile.TemporaryDirectory() as folder:
        table.write_parquet(path := Path(folder, "rows.parquet"))
        work = "10,000 groups, 1M × 5, Parquet"
        race_groups(work, table, path, lambda: pl.read_parquet(path)).report(1)
    race_windows("Window of 250, 1M × 5", table).report(3)
    race_windows("Window of 250, 1M × 5, 100 series", simulated(1_000_000, 100), "g").report(1)
    race_windows("Window of 250, 5k × 5", table.head(5_000)).report(1)
