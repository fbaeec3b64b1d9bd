"""Robust standard errors and influence, from the data to the answer."""

import numpy as np
import pandas as pd
import polars as pl
import polars_ds as pds
import pyfixest as pf
import statsmodels.api as sm
from harness import race

import gramian as gr

ROWS = 1_000_000


def simulated(columns: int) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """X with a leading column of ones, as statsmodels takes it; y; and names for the others."""
    rng = np.random.default_rng(columns)
    X = np.c_[np.ones(ROWS), rng.normal(size=(ROWS, columns))]
    y = X @ rng.normal(size=columns + 1) + rng.normal(size=ROWS) * (1 + np.abs(X[:, 1]))
    return X, y, [f"x{number}" for number in range(1, columns + 1)]


def textbook(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's pull on the coefficients for a residual of 1, its residual and its leverage."""
    pulls = X @ np.linalg.inv(X.T @ X)
    return pulls, y - X @ (y @ pulls), np.einsum("ij,ij->i", pulls, X)


def hc3() -> None:
    X, y, _ = simulated(20)
    pulls, residuals, leverage = textbook(X, y)
    race(
        "HC3, 1M × 20, arrays",
        lambda: gr.fit(X, y, se="hc3").stderr,
        {"statsmodels": lambda: sm.OLS(y, X).fit(cov_type="HC3").bse},
        np.linalg.norm(pulls * (residuals / (1 - leverage))[:, None], axis=0),
        digits=9,
    ).report(20)


def hc1() -> None:
    X, y, names = simulated(10)
    frame = pl.DataFrame(X[:, 1:], schema=names).with_columns(y=y)
    pulls, residuals, _ = textbook(X, y)

    def polars_ds() -> np.ndarray:
        report = pds.lin_reg_report(*names, target="y", add_bias=True, std_err="hc1")
        return np.roll(frame.select(report).to_series().struct.field("hc1_se").to_numpy(), 1)

    race(
        "HC1, 1M × 10, Polars frame",
        lambda: gr.fit("y ~ .", frame, se="hc1").stderr,
        {"polars-ds": polars_ds},
        np.linalg.norm(pulls * residuals[:, None], axis=0) * np.sqrt(ROWS / (ROWS - 11)),
        digits=9,
    ).report(2)


def clustered() -> None:
    X, y, names = simulated(10)
    firms = np.random.default_rng(0).integers(0, 10_000, ROWS)
    frame = pd.DataFrame(X[:, 1:], columns=names).assign(y=y, firm=firms)
    formula, (pulls, residuals, _) = f"y ~ {' + '.join(names)}", textbook(X, y)
    sums = np.array([np.bincount(firms, pull * residuals) for pull in pulls.T])
    truth = np.linalg.norm(sums, axis=1) * np.sqrt(10_000 / 9_999 * (ROWS - 1) / (ROWS - 11))
    peers = {
        "pyfixest": lambda: pf.feols(formula, frame, vcov={"CRV1": "firm"}).se(),
        "statsmodels": lambda: sm.OLS(y, X).fit("pinv", "cluster", {"groups": firms}).bse,
    }
    for label, ours in (
        ("pandas frame", lambda: gr.fit(formula, frame, cluster="firm").stderr),
        ("arrays", lambda: gr.fit(X, y, cluster=firms).stderr),
    ):
        race(f"10,000 clusters, 1M × 10, {label}", ours, peers, truth, digits=9).report(5)


def influence() -> None:
    X, y, _ = simulated(10)
    _, residuals, leverage = textbook(X, y)
    variance = residuals @ residuals / (ROWS - 11)

    def ours() -> tuple[pl.Series, pl.Series]:
        frame = gr.fit(X, y).influence(X, y)
        return frame["leverage"], frame["cooks_distance"]

    def statsmodels() -> tuple[np.ndarray, np.ndarray]:
        found = sm.OLS(y, X).fit().get_influence()
        return found.hat_matrix_diag, found.cooks_distance[0]

    race(
        "Leverage and Cook's distance, 1M × 10, arrays",
        ours,
        {"statsmodels": statsmodels},
        (leverage, residuals**2 * leverage / (1 - leverage) ** 2 / (11 * variance)),
        digits=9,
    ).report(10)


def main() -> None:
    hc3()
    hc1()
    clustered()
    influence()
