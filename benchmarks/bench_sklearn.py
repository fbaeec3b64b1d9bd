"""The scikit-learn estimators beside their namesakes, and beside the functions that they wrap."""

import time
from timeit import timeit

import limits
import numpy as np
import pandas as pd
from harness import Race, race
from scipy import sparse
from sklearn import linear_model

import gramian as gr
from gramian import sklearn as wrappers

TIGHT = {"tol": 1e-12, "max_iter": 10**5}
ESTIMATORS = {
    "LinearRegression": ({}, {}),
    "Ridge": ({}, {}),
    "Lasso": ({"alpha": 0.01}, TIGHT),
    "ElasticNet": ({"alpha": 0.01}, TIGHT),
    "BayesianRidge": ({}, {}),
    "SGDRegressor": ({}, None),
    "RidgeCV": ({}, {}),
    "LassoCV": ({}, TIGHT),
}
"""The parameters to time, and those that make scikit-learn's answer good enough to check with."""


def sample(rows, columns, *targets):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X @ rng.normal(size=(columns, *targets)) + rng.normal(size=(rows, *targets))


def compare(name, X, y, label):
    params, tight = ESTIMATORS[name]
    ours, theirs = (getattr(module, name) for module in (wrappers, linear_model))
    exact = linear_model.Ridge(1e-4 * len(y)) if tight is None else theirs(**params, **tight)
    if name.startswith("Lasso") and X.shape[1] > 4 * X.shape[0]:  # where descent takes minutes
        exact = linear_model.LassoLars(
            params.get("alpha") or ours().fit(X, y).alpha_, max_iter=9999
        )
    truth = exact.fit(X.toarray() if sparse.issparse(X) else X, y).coef_

    def peer():
        theirs(**params).fit(X, y)  # its default tolerances leave few digits to check

    def limit():
        """Gramian gives all the digits, where the peer may stop early."""
        error = np.linalg.norm(theirs(**params).fit(X, y).coef_ - truth) / np.linalg.norm(truth)
        words = f"its answer is off by {error:.0e} of the norm"
        if tight is None or error < 1e-9:
            return words
        closer = theirs(**params | {"tol": 1e-12} | tight)
        return f"{words}; {limits.of_part('at tol=1e-12 it', lambda: closer.fit(X, y))}"

    work, peers = f"sklearn.{name}, {label}", {"scikit-learn": peer}
    result = race(work, lambda: ours(**params).fit(X, y).coef_, peers, truth, 6, budget=0.5)
    result.report(1, limit=limit)


def beside_fit(name, X, y):
    """The two take turns, since the machine's speed drifts by more than they differ."""
    estimator = getattr(wrappers, name)(**ESTIMATORS[name][0])
    calls = (lambda: estimator.fit(X, y), lambda: gr.fit(X, y))
    time.sleep(0.15)
    ours, theirs = np.min([[timeit(call, number=1) for call in calls] for _ in range(30)], axis=0)
    return Race(f"sklearn.{name}, 1M × 20", ours, {"gr.fit": theirs}, [])


def large():
    X, y = sample(1_000_000, 20)
    for name in ESTIMATORS:
        compare(name, X, y, "1M × 20")
        beside_fit(name, X, y).report(1 / 1.1, notes="reads the rows twice" * (name == "RidgeCV"))
    compare("LinearRegression", pd.DataFrame(X).add_prefix("c"), y, "1M × 20, pandas")
    both = [module.LinearRegression().fit(X, y) for module in (wrappers, linear_model)]
    for label, rows in [("1M × 20", X), ("one row", X[:1])]:
        ours, theirs = (lambda each=each, rows=rows: each.predict(rows) for each in both)
        race(f"sklearn predict, {label}", ours, {"scikit-learn": theirs}, theirs()).report(1)


def smaller(shapes=((20, 3), (1_000, 20), (10_000, 200), (1_000, 500), (50, 200), (100, 2_000))):
    for rows, columns in shapes:
        for name in ESTIMATORS:
            compare(name, *sample(rows, columns), f"{rows:,} × {columns}")


def other_inputs():
    X, y = sample(1_000, 20)
    for name in ("LinearRegression", "Ridge", "Lasso"):
        compare(name, pd.DataFrame(X).add_prefix("c"), y, "1,000 × 20, pandas")
        compare(name, sparse.csr_array(X * (X > 1)), y, "1,000 × 20, sparse")
        compare(name, *sample(1_000, 20, 10), "1,000 × 20, 10 targets")
    X = sparse.random_array((20_000, 1_000), density=0.02, format="csr", rng=0)
    y = X @ np.cos(np.arange(1_000)) + np.sin(np.arange(20_000))
    for name in ("LinearRegression", "Ridge"):
        compare(name, X, y, "20,000 × 1,000 at 2%, sparse")


def main():
    large()
    smaller()
    other_inputs()
