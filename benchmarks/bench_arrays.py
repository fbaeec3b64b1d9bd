"""The whole fit, with standard errors, on arrays. Each peer gets the layout it likes best."""

import logging
import subprocess
import sys
from functools import partial

import limits
import numpy as np
import polars as pl
import polars_ds as pds
import scipy.linalg
import statsmodels.api as sm
from harness import print_row, race
from sklearn.linear_model import LinearRegression

import gramian as gr

try:
    from sklearnex.linear_model import LinearRegression as IntelRegression
except ImportError:  # it is built for x86 alone
    IntelRegression = None

logging.getLogger("sklearnex").setLevel(logging.WARNING)
BY_HAND = "NumPy by hand"
WITH_ERRORS = "polars-ds with standard errors"


def simulate(rows, columns, correlation=0.0):
    rng = np.random.default_rng([rows, columns])
    X = rng.standard_normal((rows, columns))
    if correlation:
        X *= np.sqrt(1 - correlation**2)
        X += correlation * rng.standard_normal((rows, 1))
    return X, 1 + X @ rng.uniform(-1, 1, columns) + rng.standard_normal(rows)


def by_hand(X, y, weights):
    """Normal equations with standard errors, on a matrix that already has its column of ones."""
    if weights is not None:
        roots = np.sqrt(weights)
        X, y = X * roots[:, None], y * roots
    lower, moment = scipy.linalg.cholesky(X.T @ X, lower=True, check_finite=False), y @ X
    inverse, _ = scipy.linalg.lapack.dtrtri(lower, lower=1)
    coef = moment @ inverse.T @ inverse
    variance = (y @ y - coef @ moment) / (len(y) - len(coef))
    return coef, np.sqrt(variance * np.einsum("ij,ij->j", inverse, inverse))


def estimator(make, X, y, weights):
    model = make().fit(X, y, sample_weight=weights)
    return np.r_[model.intercept_, model.coef_]


def intercept_first(coef):
    """polars-ds puts it last, and gives None for a design that it takes for singular."""
    return np.nan if coef is None else np.roll(coef.to_numpy(), 1)


def polars_ds_query(function, columns, weights, **options):
    """Its own `weights=` fails on Polars 2, so the query scales the rows."""
    if weights is None:
        return function(*columns, target="y", add_bias=True, **options)
    root = pl.col(weights).sqrt()
    return function(
        *(pl.col(name) * root for name in columns), root, target=pl.col("y") * root, **options
    )


def peers(X, y, weights, slow):
    X = np.ascontiguousarray(X, np.float64)
    with_ones = np.column_stack([np.ones(len(y)), X])
    by_columns = np.asfortranarray(with_ones)
    found = {
        BY_HAND: lambda: by_hand(with_ones, y, weights)[0],
        f"{BY_HAND} (Fortran order)": lambda: by_hand(by_columns, y, weights)[0],
    }
    if IntelRegression is not None and weights is None:  # with weights it calls scikit-learn
        found["scikit-learn-intelex"] = lambda: estimator(IntelRegression, X, y, None)
    if X.shape[1] <= 100:
        frame = pl.DataFrame(X).with_columns(y=y, w=1.0 if weights is None else weights)
        query = polars_ds_query(pds.lin_reg, frame.columns[:-2], None if weights is None else "w")
        found["polars-ds"] = lambda: intercept_first(frame.select(query).item())
    if slow and len(y) <= 10_000:
        report = pds.lin_reg_report(*frame.columns[:-2], target="y", add_bias=True)
        found[WITH_ERRORS] = lambda: np.roll(frame.select(report.struct.field("beta"))["beta"], 1)
    if slow:
        found["scikit-learn"] = lambda: estimator(LinearRegression, X, y, weights)
    if slow and X.shape[1] <= 32:

        def statsmodels():
            result = sm.OLS(y, with_ones).fit()
            return result.params + 0 * result.bse

        found["statsmodels"] = statsmodels
    return found


def ours(X, y, weights):
    fit = gr.fit(X, y, weights=weights)
    return fit.coef, fit.stderr


def reference(X, y, weights):
    """Normal equations in NumPy, refined once against the rows."""
    Z = np.column_stack([np.ones(len(y)), X]).astype(float)
    weighted = Z if weights is None else Z * weights[:, None]
    factor = scipy.linalg.cho_factor(weighted.T @ Z)
    coef = scipy.linalg.cho_solve(factor, y @ weighted)
    return coef + scipy.linalg.cho_solve(factor, (y - Z @ coef) @ weighted)


def limit_of(X, y, exact=False):
    if len(X) > 10_000:
        return partial(limits.of_products, X, exact)
    rows = X.shape[1] + 2
    return partial(
        limits.of_part, f"a fit of {rows} of the rows", lambda: ours(X[:rows], y[:rows], None)
    )


def compare(label, X, y, weights=None, slow=False):
    work = f"{len(X):,} × {X.shape[1]:,}{', ' * bool(label)}{label}"
    truth = reference(X, y, weights)
    return race(work, lambda: ours(X, y, weights)[0], peers(X, y, weights, slow), truth)


_MEMORY = """
import resource, numpy as np, gramian as gr
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
rng = np.random.default_rng(0)
gr.fit(rng.random((5000, 130)), rng.random(5000)).stderr
X, y = rng.random(({0}, {1})), rng.random({0})
before = peak()
gr.fit(X, y).stderr
print((peak() - before) * 1024)
"""


def memory(rows, columns):
    run = subprocess.run([sys.executable, "-c", _MEMORY.format(rows, columns)], capture_output=True)
    extra, gram = int(run.stdout) / 1e6, 16e-6 * (columns + 2) ** 2
    limit = 64 + 4 * gram
    work = f"Extra memory, {rows:,} × {columns:,}"
    print_row(work, f"{extra:.0f} MB", "", "", f"under {limit:.0f} MB", extra < limit)


def main():
    for rows, columns in [(40_000_000, 4), (2_000_000, 100), (20_000, 3000)]:
        memory(rows, columns)  # first: a child inherits its parent's peak
    tall = [(10_000_000, 4, 4), (4_000_000, 16, 4), (2_000_000, 32, 4), (500_000, 100, 3)]
    for rows, columns, target in [*tall, (50_000, 1000, 1), (20_000, 3000, 1)]:
        X, y = simulate(rows, columns)
        result = compare("", X, y, slow=True)
        result.report(target, limit=limit_of(X, y))
        if target == 1:
            result.report(4, ["scikit-learn"])
    for rows, columns, target in [(6_000_000, 7, 4), (1_500_000, 27, 4), (700_000, 61, 3)]:
        X, y = simulate(rows, columns)
        limit, weights = limit_of(X, y), np.random.default_rng(0).uniform(0.5, 2, rows)
        compare("", X, y).report(target, limit=limit)
        compare("Fortran order", np.asfortranarray(X), y).report(target)
        compare("float32", X.astype(np.float32), y).report(target)
        compare("weights", X, y, weights).report(target)
    X, y = simulate(150_000, 333)
    compare("", X, y).report(1, limit=limit_of(X, y))
    for rows, columns, _ in tall[:3]:
        X, y = simulate(rows, columns, 1 - 1e-7)
        result = compare("ill-conditioned", X, y, slow=True)
        result.report(1, limit=limit_of(X, y, exact=True))
        result.report(10, ["scikit-learn"])
    for shape in [(200, 5), (10_000, 10)]:
        X, y = simulate(*shape)
        result = compare("", X, y, slow=True)
        libraries = [name for name in result.peers if not name.startswith(BY_HAND)]
        result.report(2, libraries, limit=limit_of(X, y))
        result.report(2, [WITH_ERRORS, "statsmodels"])
