"""Ridge, Bayes and gradient descent on 1M × 20, beside scikit-learn and a NumPy loop."""

import warnings

import numpy as np
import pandas as pd
from harness import Race, race, seconds
from sklearn.linear_model import BayesianRidge, Ridge, RidgeCV, SGDRegressor

import gramian as gr

ROWS, COLUMNS = 1_000_000, 20
PENALTY, RATE, STEPS = 1000.0, 0.01, 1000


def coefficients(model):
    return np.append(model.intercept_, model.coef_)


def numpy_descent(X, y):
    theta = np.zeros(X.shape[1] + 1)
    for _ in range(STEPS):
        errors = X @ theta[1:] + (theta[0] - y)
        theta -= RATE * np.append(errors.sum(), errors @ X) / len(y)
    return theta


def solved(X, y, penalty):
    centred = X - X.mean(axis=0)
    slopes = np.linalg.solve(centred.T @ centred + penalty * np.eye(COLUMNS), centred.T @ y)
    return np.append(y.mean() - X.mean(axis=0) @ slopes, slopes)


def closed_forms(label, data, y, least_squares, ridge):
    peers = {"BayesianRidge": lambda: coefficients(BayesianRidge().fit(data, y))}
    # A million rows swamp any prior or penalty that is chosen from them.
    work = f"Bayes, {label}"
    race(work, lambda: gr.bayes(data, y).coef, peers, least_squares, 4).report(20)
    peers = {"Ridge": lambda: coefficients(Ridge(PENALTY).fit(data, y))}
    work = f"Ridge at a given penalty, {label}"
    race(work, lambda: gr.ridge(data, y, penalty=PENALTY).coef, peers, ridge, 10).report(4)
    peers = {"RidgeCV": lambda: coefficients(RidgeCV(np.geomspace(1e-3, 1e4, 50)).fit(data, y))}
    work = f"Ridge with its penalty chosen, {label}"
    race(work, lambda: gr.ridge(data, y).coef, peers, least_squares, 4).report(50)


def batch(X, y):
    peer, truth = seconds(lambda: numpy_descent(X, y))
    options = {"rate": RATE, "steps": STEPS, "start": np.zeros(COLUMNS + 1)}
    timed = race("", lambda: gr.descend(X, y, **options).coef, {}, truth, 11)
    Race("1,000 batch steps, 1M × 20 arrays", timed.ours, {"NumPy loop": peer}, []).report(100)


def stochastic(label, data, X, y, least_squares):
    def cost(theta):
        return ((X @ theta[1:] + theta[0] - y) ** 2).mean() / 2

    peer = SGDRegressor(penalty=None, max_iter=1, tol=None, random_state=0)
    ours, own = seconds(lambda: gr.descend(data, y, method="stochastic", epochs=1).coef)
    theirs, other = seconds(lambda: coefficients(peer.fit(data, y)))
    if not cost(own) <= cost(other):
        raise SystemExit(f"A stochastic epoch, {label}: Gramian ends at a higher cost")
    gaps = [cost(theta) / cost(least_squares) - 1 for theta in (own, other)]
    notes = "cost over the minimum by {:.0e} of it, against {:.0e}".format(*gaps)
    Race(f"A stochastic epoch, {label}", ours, {"SGDRegressor": theirs}, []).report(2, notes=notes)


def main() -> None:
    warnings.filterwarnings("ignore", "The descent did not converge")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, COLUMNS))
    y = X @ rng.normal(size=COLUMNS) + 3 + rng.normal(size=ROWS)
    least_squares, ridge = solved(X, y, 0), solved(X, y, PENALTY)
    for estimator in (gr.bayes, gr.ridge, gr.descend):
        estimator(X, y)  # a first call may compile
    gr.descend(X, y, method="stochastic")
    frame = pd.DataFrame(X).add_prefix("x")
    for label, data in {"1M × 20 arrays": X, "1M × 20 pandas frame": frame}.items():
        closed_forms(label, data, y, least_squares, ridge)
        stochastic(label, data, X, y, least_squares)
    batch(X, y)
