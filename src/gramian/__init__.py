"""The Gaussian linear model, in one fast and accurate pass over data of any size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gramian.errors import GramianError, GramianWarning
from gramian.sources import fork as _fork  # noqa: F401  (it must see every fork)

if TYPE_CHECKING:
    from gramian.gram.gram import Gram
    from gramian.models.bayes import GaussianPrior, NormalInverseGamma, Posterior, bayes
    from gramian.models.bounded import Bounded, bounded
    from gramian.models.comparing import compare, side_by_side
    from gramian.models.cross_validation import cross_validate
    from gramian.models.descent import Descent, DivergenceError, descend
    from gramian.models.describing import describe
    from gramian.models.groups import fit_groups
    from gramian.models.lasso import Lasso, lasso, lasso_path
    from gramian.models.least_squares import Fit, fit
    from gramian.models.loading import load
    from gramian.models.objective import Objective, objective
    from gramian.models.responses import Fits
    from gramian.models.ridge import Ridge, ridge, ridge_path
    from gramian.models.summaries import design_matrix, summarize
    from gramian.models.windows import rolling

__version__ = "0.1.0"
__all__ = [
    "Bounded",
    "Descent",
    "DivergenceError",
    "Fit",
    "Fits",
    "GaussianPrior",
    "Gram",
    "GramianError",
    "GramianWarning",
    "Lasso",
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
    "lasso",
    "lasso_path",
    "load",
    "objective",
    "ridge",
    "ridge_path",
    "rolling",
    "side_by_side",
    "summarize",
]

# Each name is imported on first use, so that `import gramian` is instant.
_HOMES = {
    "gram.gram": ("Gram",),
    "models.bayes": ("GaussianPrior", "NormalInverseGamma", "Posterior", "bayes"),
    "models.bounded": ("Bounded", "bounded"),
    "models.comparing": ("compare", "side_by_side"),
    "models.cross_validation": ("cross_validate",),
    "models.descent": ("Descent", "DivergenceError", "descend"),
    "models.describing": ("describe",),
    "models.groups": ("fit_groups",),
    "models.lasso": ("Lasso", "lasso", "lasso_path"),
    "models.least_squares": ("Fit", "fit"),
    "models.loading": ("load",),
    "models.objective": ("Objective", "objective"),
    "models.responses": ("Fits",),
    "models.ridge": ("Ridge", "ridge", "ridge_path"),
    "models.summaries": ("design_matrix", "summarize"),
    "models.windows": ("rolling",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"gramian.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'gramian' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
