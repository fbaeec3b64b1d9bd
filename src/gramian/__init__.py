"""The Gaussian linear model, in one fast and accurate pass over data of any size."""

from typing import TYPE_CHECKING

from gramian import pickles
from gramian.errors import GramianError, GramianWarning
from gramian.io import lazy_polars as _lazy_polars  # noqa: F401  (it must see every fork)

if TYPE_CHECKING:
    from gramian.estimators.batched.groups import fit_groups
    from gramian.estimators.batched.windows import rolling
    from gramian.estimators.bayes.bayes import Posterior, bayes
    from gramian.estimators.bayes.priors import GaussianPrior, NormalInverseGamma
    from gramian.estimators.comparison import compare
    from gramian.estimators.cross_validation import cross_validate
    from gramian.estimators.descent.descent import Descent, DivergenceError, descend
    from gramian.estimators.descent.objective import Objective, objective
    from gramian.estimators.description.describe import describe
    from gramian.estimators.gls.gls import Gls, gls
    from gramian.estimators.lasso.bounded import Bounded, bounded
    from gramian.estimators.lasso.lasso import Lasso, lasso, lasso_path
    from gramian.estimators.least_squares.fit import fit
    from gramian.estimators.least_squares.responses import Fits
    from gramian.estimators.least_squares.result import Fit
    from gramian.estimators.mixed.mixed import Mixed, mixed
    from gramian.estimators.ridge.ridge import Ridge, ridge, ridge_path
    from gramian.estimators.saved import load
    from gramian.estimators.side_by_side import side_by_side
    from gramian.estimators.summarize import design_matrix, summarize
    from gramian.gram.gram import Gram

__version__ = "0.2.0"
__all__ = [
    "Bounded",
    "Descent",
    "DivergenceError",
    "Fit",
    "Fits",
    "GaussianPrior",
    "Gls",
    "Gram",
    "GramianError",
    "GramianWarning",
    "Lasso",
    "Mixed",
    "NormalInverseGamma",
    "Objective",
    "Posterior",
    "Ridge",
    "bayes",
    "bounded",
    "compare",
    "cross_validate",
    "descend",
    "describe",
    "design_matrix",
    "fit",
    "fit_groups",
    "gls",
    "lasso",
    "lasso_path",
    "load",
    "mixed",
    "objective",
    "ridge",
    "ridge_path",
    "rolling",
    "side_by_side",
    "summarize",
]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Each name is imported on first use, so that `import gramian` is instant."""
        if name not in __all__:
            raise AttributeError(f"module 'gramian' has no attribute {name!r}")
        globals()[name] = pickles.find(name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
