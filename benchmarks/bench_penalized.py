"""The lasso with its cross-validation, and non-negative least squares."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import race
from scipy.optimize import nnls
from sklearn.linear_model import Lasso, LassoCV
from sklearn.model_selection import PredefinedSplit

import gramian as gr
from gramian.gram.summation.by_fold import Seeded


def sample(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    slopes = rng.normal(size=columns) * (np.arange(columns) % 4 == 0)
    return X, X @ slopes + 3 * rng.normal(size=rows)


def cross_validated(rows, columns, label, target, every_source=False):
    X, y = sample(rows, columns)
    same_folds = PredefinedSplit(Seeded(5, 0).labels(0, rows).codes)
    truth = LassoCV(cv=same_folds, tol=1e-12, max_iter=10**5).fit(X, y).coef_
    work = f"Lasso path with 5 folds, {label}"

    def peer(X, y):
        LassoCV(cv=5).fit(X, y)  # its own folds are the quickest for it, but choose another penalty

    race(work, lambda: gr.lasso(X, y).coef[1:], {"LassoCV": lambda: peer(X, y)}, truth).report(
        target
    )
    if not every_source:
        return
    frame = pl.DataFrame(X).with_columns(y=y)
    with tempfile.TemporaryDirectory() as folder:
        frame.write_parquet(path := Path(folder) / "rows.parquet")
        for kind, source, read, goal in [
            ("a Polars frame", frame, lambda: frame, target),
            ("Parquet", path, lambda: pl.read_parquet(path), 1),
        ]:
            peers = {"LassoCV": lambda read=read: peer((table := read()).drop("y"), table["y"])}
            ours = lambda source=source: gr.lasso("y ~ .", source).coef[1:]  # noqa: E731
            race(f"{work}, from {kind}", ours, peers, truth).report(goal)


def main():
    cross_validated(1_000_000, 20, "1M × 20", 20, every_source=True)
    cross_validated(100, 5, "100 × 5", 1)
    cross_validated(5_000, 300, "5k × 300", 1)
    X, y = sample(1_000_000, 20)
    race(
        "Lasso at one penalty, 1M × 20",
        lambda: gr.lasso(X, y, penalty=0.01).coef[1:],
        {"Lasso": lambda: Lasso(0.01).fit(X, y) and None},  # its tolerance leaves few digits
        Lasso(0.01, tol=1e-12, precompute=True).fit(X, y).coef_,
    ).report(1)
    race(
        "Non-negative least squares, 1M × 20",
        lambda: gr.bounded(X, y, lower=0, intercept=False).coef,
        {"scipy.optimize.nnls": lambda: nnls(X, y)[0]},
        nnls(X, y)[0],
    ).report(1)
