"""Formulas on frames, factors, prediction, sparse input and several responses."""

from functools import partial

import limits
import numpy as np
import polars as pl
import pyfixest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from bench_arrays import BY_HAND, IntelRegression, estimator, reference, simulate
from glum import GeneralizedLinearRegressor
from harness import race
from scipy import sparse
from sklearn.linear_model import LinearRegression

import gramian as gr


def whole(*data):
    fit = gr.fit(*data)
    return fit.coef + 0 * fit.stderr


def frames(X, y, **more):
    frame = pl.DataFrame(
        {"y": y, **{f"x{j + 1}": X[:, j].copy() for j in range(X.shape[1])}, **more}
    )
    return {"pandas": frame.to_pandas(), "Polars": frame, "Arrow": frame.to_arrow()}


def formulas():
    X, y = simulate(5_000_000, 10)
    truth = reference(X, y, None)
    for name, frame in frames(X, y).items():
        arrays = {"Gramian on arrays": lambda: whole(X, y)}
        work = f"Formula on {name}, 5,000,000 × 10"
        race(work, lambda f=frame: whole("y ~ .", f), arrays, truth).report(1 / 1.2)
    X, y = simulate(200, 4)
    groups = np.array(list("abc"))[np.arange(200) % 3]
    truth = reference(np.c_[X, groups == "b", groups == "c"], y, None)
    tables, formula = frames(X, y, g=groups), "y ~ x1 + x2 + x3 + x4 + g"

    def statsmodels():
        result = smf.ols(formula, tables["pandas"]).fit()
        return (result.params + 0 * result.bse).iloc[[0, 3, 4, 5, 6, 1, 2]]

    for name, frame in tables.items():
        work = f"Formula with a factor on {name}, 200 rows"
        race(work, lambda f=frame: whole(formula, f), {"statsmodels": statsmodels}, truth).report(5)


def factors():
    rng = np.random.default_rng(0)
    X, y = simulate(1_000_000, 10)
    a, b = rng.integers(0, 50, len(y)), rng.integers(0, 200, len(y))
    y = y + np.sin(a) + np.cos(b)
    names = {"a": np.char.add("a", a.astype(str)), "b": np.char.add("b", b.astype(str))}
    text = frames(X, y, **names)["pandas"]
    coded = text.astype({"a": "category", "b": "category"})
    predictors, right = coded.drop(columns="y"), " + ".join(text.columns[1:11])
    peers = {
        "glum": lambda: (
            GeneralizedLinearRegressor(alpha=0, drop_first=True).fit(predictors, y).coef_[:10]
        ),
        "pyfixest": lambda: pyfixest.feols(f"y ~ {right} | a + b", coded, vcov="iid").coef(),
    }
    for label, frame in (("categorical", coded), ("text", text)):
        work = f"1,000,000 × 10 and {label} factors of 50 and 200 levels"
        race(work, lambda f=frame: whole("y ~ .", f)[1:11], peers, peers["glum"](), 5).report(4)


def predictions():
    for shape in [(5_000_000, 10), (500_000, 100)]:
        X, y = simulate(*shape)
        fit = gr.fit(X, y)
        b, w = fit.coef[0], fit.coef[1:].copy()
        by_hand = {"NumPy's X @ w + b": lambda X=X, w=w, b=b: X @ w + b}
        work = f"predict, {shape[0]:,} × {shape[1]}"
        race(work, lambda f=fit, X=X: f.predict(X), by_hand, X @ w + b).report(1)
    X, y = simulate(1_000_000, 10)
    with_ones = sm.add_constant(X)
    fit, theirs = gr.fit(X, y), sm.OLS(y, with_ones).fit()
    peer = {"statsmodels": lambda: theirs.get_prediction(with_ones).conf_int(obs=True)}
    race("Intervals, 1,000,000 × 10", lambda: fit.interval(X), peer, peer["statsmodels"]()).report(
        5
    )


def sparse_input():
    rng = np.random.default_rng(0)
    X = sparse.random_array((1_000_000, 1000), density=0.01, format="csr", rng=rng)
    y = X @ rng.uniform(-1, 1, 1000) + rng.standard_normal(X.shape[0])
    Z = sparse.hstack([np.ones((len(y), 1)), X], format="csr")
    truth = np.linalg.solve((Z.T @ Z).toarray(), Z.T @ y)
    peer = {"scikit-learn": lambda: estimator(LinearRegression, X, y, None)}
    limit = partial(limits.of_part, "SciPy's X.T @ X alone", lambda: X.T @ X)
    race("Sparse, 1,000,000 × 1,000 at 1%", lambda: whole(X, y), peer, truth).report(2, limit=limit)


def responses():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200_000, 50))
    Y = X @ rng.uniform(-1, 1, (50, 100)) + rng.standard_normal((200_000, 100))
    Z = np.c_[np.ones(len(X)), X]

    def by_hand():
        inverse, moments = np.linalg.inv(Z.T @ Z), Z.T @ Y
        coef = inverse @ moments
        sse = np.einsum("ij,ij->j", Y, Y) - (coef * moments).sum(axis=0)
        return coef + 0 * np.sqrt(np.outer(inverse.diagonal(), sse / (len(Z) - len(coef))))

    def intel():
        model = IntelRegression().fit(X, Y)
        return np.vstack([model.intercept_, model.coef_.T])

    peers = {BY_HAND: by_hand} | ({"scikit-learn-intelex": intel} if IntelRegression else {})
    truth = np.linalg.lstsq(Z, Y)[0]
    race("100 responses, 200,000 × 50", lambda: whole(X, Y), peers, truth).report(1.5)


def main():
    for group in (formulas, factors, predictions, sparse_input, responses):
        group()
