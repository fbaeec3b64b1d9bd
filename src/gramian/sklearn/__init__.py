"""scikit-learn's linear regressors on Gramian's engine; see `docs/scikit-learn.md`."""

try:
    import sklearn as _sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'gramian.sklearn needs scikit-learn. In Gramian\'s folder, run: pip install ".[sklearn]"',
        name="sklearn",
    ) from error

from gramian.sklearn.bayesian_ridge import BayesianRidge
from gramian.sklearn.cross_validated import ElasticNetCV, LassoCV, RidgeCV
from gramian.sklearn.linear import ElasticNet, Lasso, LinearRegression, Ridge
from gramian.sklearn.sgd import SGDRegressor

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


def unfitted(name: str) -> object:
    """What a pickle's state is put into."""
    return object.__new__(globals()[name])
