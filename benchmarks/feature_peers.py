"""The fastest peer for each model in `bench_interfaces.py`, given a Polars frame of flights.

Each imports only what it needs, since it is also timed as a process: `feature_peers.py NAME CSV`.
"""

import sys

import polars as pl

LEAN = {"lean": True, "copy_data": False, "store_data": False}
WIDE = ["carrier", "flight", "tailnum", "dest", "time_hour"]


def absorbed(rows):
    import fereg

    formula = "arr_delay ~ dep_delay + air_time | tailnum + dest"
    return fereg.feols(formula, rows, vcov={"CRV1": "dest"}, **LEAN).coef()["dep_delay"]


def instruments(rows):
    import fereg

    formula = "arr_delay ~ air_time | carrier | dep_delay ~ sched_dep_time"
    return fereg.feols(formula, rows, **LEAN).coef()["air_time"]


def _ols(formula, rows):
    from statsmodels.formula.api import ols

    return ols(formula, rows.to_pandas()).fit()


def splines(rows):
    return _ols("arr_delay ~ bs(air_time, df=6) + dep_delay + origin", rows).params["dep_delay"]


def lags(rows):
    shifted = rows.with_columns(a=pl.col("dep_delay").shift(1), b=pl.col("dep_delay").shift(2))
    return _ols("arr_delay ~ dep_delay + a + b", shifted).params["dep_delay"]


def slopes(rows):
    from marginaleffects import avg_slopes

    let_floats_be_among_integers()
    fit = _ols("arr_delay ~ dep_delay * air_time + distance", rows)
    return avg_slopes(fit, variables="dep_delay")["estimate"][0]


def let_floats_be_among_integers():
    """marginaleffects 0.6 asks if a float column is_in([0, 1]), which Polars 2 refuses."""
    strict = getattr(pl.Series.is_in, "strict", pl.Series.is_in)

    def is_in(series, values, **options):
        values = list(map(float, values)) if series.dtype.is_float() else values
        return strict(series, values, **options)

    is_in.strict, pl.Series.is_in = strict, is_in


def mixed(rows):
    import glmm

    coded = rows.to_pandas().astype({"tailnum": "category", "dest": "category"})
    formula = "arr_delay ~ dep_delay + (1 | tailnum) + (1 | dest)"
    return glmm.fit(coded, formula, satterthwaite=False).loglik


def autoregression(rows):
    from statsmodels.regression.linear_model import GLSAR

    X = rows.select(pl.lit(1.0), "dep_delay", "air_time").to_numpy()
    return GLSAR(rows["arr_delay"].to_numpy(), X, 1).iterative_fit(10).params[1]


def lasso(rows):
    """No answer: it keeps every level, where a formula leaves out each factor's first."""
    import adelie
    import numpy as np
    from sklearn.preprocessing import OneHotEncoder

    X = OneHotEncoder().fit_transform(rows[WIDE].to_pandas()).tocsc()
    family = adelie.glm.gaussian(rows["arr_delay"].to_numpy().astype(float))
    options = {"early_exit": False, "progress_bar": False, "lmda_path": np.geomspace(1, 0.02, 6)}
    adelie.grpnet(adelie.matrix.sparse(X), family, **options)


if __name__ == "__main__":
    globals()[sys.argv[1]](pl.read_csv(sys.argv[2]))
