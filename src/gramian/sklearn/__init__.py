"""scikit-learn's linear regressors on Gramian's engine; see `docs/scikit-learn.md`."""

try:
    import sklearn as _sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'gramian.sklearn needs scikit-learn. In Gramian\'s folder, run: pip install ".[sklearn]"',
        name="sklearn",
    ) from error

from gramian.sklearn.bayes import BayesianRidge
from gramian.sklearn.descent import SGDRegressor
from gramian.sklearn.linear import ElasticNet, Lasso, LinearRegression, Ridge
from gramian.sklearn.validated import ElasticNetCV, LassoCV, RidgeCV

__all__ = [
    "BayesianRidge",
    "ElasticNet",
    "ElasticNetCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "Ridge",
    "RidgeCV",
    "SGDRegressor",
]
