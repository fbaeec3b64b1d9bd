"""Pickles that outlive a change of layout: they name `restore`, a version, and plain fields.

This module and `restore` can never move. A class that moves needs only a new line in `HOMES`.
"""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any, TypeVar

from gramian.errors import GramianError

VERSION = 2
"""Of model files and of pickles."""

Kind = TypeVar("Kind", bound=type)

HOMES = {
    "gram.gram": ("Gram",),
    "gram.projection.predictor": ("Score",),
    "io.skipped": ("Skip",),
    "inference.diagnostics.evidence": ("NotedRow",),
    "inference.diagnostics.findings": ("Finding",),
    "inference.diagnostics.residual_tests": ("Statistic",),
    "inference.answers.loadings": ("Loadings",),
    "inference.answers.multiplicity": ("Family",),
    "present.answer_tables": ("Combination", "Means", "Pairs", "Slopes"),
    "present.result_tables": (
        "Anova",
        "Comparison",
        "Diagnostics",
        "Inflation",
        "LikelihoodRatio",
        "TermTests",
        "Test",
    ),
    "estimators.batched.groups": ("fit_groups",),
    "estimators.batched.windows": ("rolling",),
    "estimators.bayes.bayes": ("BayesSettings", "Posterior", "WidePosterior", "bayes"),
    "estimators.bayes.priors": ("GaussianPrior", "NormalInverseGamma"),
    "estimators.descent.convexity": ("Convexity",),
    "estimators.descent.descent": (
        "Descent",
        "DescentSettings",
        "DivergenceError",
        "WideDescent",
        "descend",
    ),
    "estimators.descent.objective": ("Objective", "objective"),
    "estimators.descent.walk": ("History",),
    "estimators.description.describe": ("Description", "describe"),
    "estimators.description.variable": ("Variable",),
    "estimators.gls.gls": ("Gls", "GlsSettings", "gls"),
    "estimators.mixed.mixed": ("Mixed", "MixedSettings", "mixed"),
    "estimators.lasso.bounded": ("Bounded", "BoundedSettings", "bounded"),
    "estimators.elastic_net": ("NetPenalty",),
    "estimators.lasso.lasso": (
        "Lasso",
        "LassoPath",
        "LassoSettings",
        "WideLasso",
        "WideLassoPath",
        "lasso",
        "lasso_path",
    ),
    "estimators.comparison": ("compare",),
    "estimators.least_squares.fit": ("fit",),
    "estimators.least_squares.responses": ("Fits",),
    "estimators.least_squares.result": ("Fit", "FitSettings"),
    "estimators.ridge.ridge": (
        "Ridge",
        "RidgePath",
        "RidgeSettings",
        "WideRidge",
        "ridge",
        "ridge_path",
    ),
    "estimators.saved": ("from_document", "load"),
    "estimators.side_by_side": ("SideBySide", "side_by_side"),
    "estimators.summarize": ("design_matrix", "summarize"),
    "estimators.cross_validation": ("CrossValidation", "WideCrossValidation", "cross_validate"),
    "estimators.folds": ("Scores",),
    "sklearn": ("unfitted",),
}
"""The module that defines each name which is public, or stands in a pickle."""


def find(name: str) -> Any:
    """Import a name of `HOMES`."""
    home = next(module for module, names in HOMES.items() if name in names)
    return getattr(import_module(f"gramian.{home}"), name)


def too_new(what: str, version: object) -> GramianError:
    return GramianError(
        f"{what} has model-file format version {version}, newer than the version {VERSION} that "
        "this Gramian reads. Upgrade Gramian to open it."
    )


def restore(version: int, name: str, arguments: dict[str, object]) -> object:
    if version > VERSION:
        raise too_new("This pickle", version)
    return find(name)(**arguments)


def reduced(name: str, /, **arguments: object) -> tuple[object, ...]:
    """For `__reduce__`: unpickling calls the name with these arguments."""
    return restore, (VERSION, name, arguments)


def _by_fields(value: Any) -> tuple[object, ...]:
    names = [each.name for each in fields(value)] if is_dataclass(value) else value._fields
    return reduced(type(value).__name__, **{name: getattr(value, name) for name in names})


def portable(kind: Kind) -> Kind:
    """Pickle a dataclass or a named tuple as its name and its fields."""
    kind.__reduce__ = _by_fields  # type: ignore[assignment]
    return kind
