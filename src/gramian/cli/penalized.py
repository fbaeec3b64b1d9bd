"""The commands for ridge, the lasso, bounds and cross-validation."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from cyclopts import Parameter

import gramian as gr
from gramian.cli.common import (
    COMMON,
    Common,
    Files,
    FormulaText,
    count_or_text,
    given,
)
from gramian.cli.numbers import Numbers, Standardize, by_coefficient, numbers
from gramian.errors import GramianError


@Parameter(name="*", group="Penalty")
@dataclass(frozen=True)
class NetOptions:
    l1_ratio: Annotated[float, Parameter(name="--l1-ratio")] = 1.0
    """The lasso's share of the penalty, from 0 to 1 (the default). Under 1 is the elastic net."""
    standardize: bool = False
    """Penalise the slopes of columns scaled to unit variance."""
    positive: bool = False
    """Keep every slope at zero or above."""


@Parameter(name="*", group="Folds")
@dataclass(frozen=True)
class Folding:
    folds: str | None = None
    """How many folds to deal the rows to (5 by default), or a column that names each row's."""
    seed: int | None = None
    """Deals the rows to the folds; 0 by default."""

    def options(self) -> dict[str, object]:
        return given(replace(self, folds=count_or_text(self.folds)))


NET, FOLDING = NetOptions(), Folding()


def ridge(
    formula: FormulaText,
    /,
    *files: Files,
    penalty: Numbers = None,
    prior_mean: Numbers = None,
    standardize: Standardize = None,
    path: bool = False,
    common: Common = COMMON,
) -> None:
    """Minimise the squared errors plus a penalty times the squared slopes.

    Example: gramian ridge "price ~ ." homes.csv --penalty 10

    Parameters
    ----------
    penalty
        One number, one for each slope as in 1,0,5, or NAME=NUMBER repeated. Chosen if not given.
    prior_mean
        What the slopes are shrunk towards, in the same forms. 0 by default.
    standardize
        Penalise the slopes of columns scaled to unit variance; the default if no penalty is given.
    path
        Show the fits at many penalties: those in --penalty, or else 50 that span the range.
    """
    if path and common.output.save:
        raise GramianError("A path is not a model to save. Choose a --penalty, without --path.")
    own = {"prior_mean": by_coefficient("--prior-mean", prior_mean), "standardize": standardize}
    if path:
        common.run(gr.ridge_path, formula, files, penalties=numbers("--penalty", penalty), **own)
    else:
        common.run(gr.ridge, formula, files, penalty=by_coefficient("--penalty", penalty), **own)


def lasso(
    formula: FormulaText,
    /,
    *files: Files,
    penalty: Numbers = None,
    path: bool = False,
    net: NetOptions = NET,
    folding: Folding = FOLDING,
    common: Common = COMMON,
) -> None:
    """Fit with a lasso or elastic-net penalty, given or chosen by cross-validation.

    Example: gramian lasso "price ~ ." homes.csv --standardize

    Parameters
    ----------
    penalty
        One number (scikit-learn's alpha), one for each slope as in 1,0,5, or NAME=NUMBER repeated.
    path
        Print the coefficients at a range of penalties, or at each --penalty.
    """
    if not path:
        own = given(net) | folding.options()
        common.run(gr.lasso, formula, files, penalty=by_coefficient("--penalty", penalty), **own)
    elif common.output.save or given(folding):
        raise GramianError("--path prints many fits to all rows: no --save, --folds or --seed.")
    else:
        common.run(
            gr.lasso_path, formula, files, penalties=numbers("--penalty", penalty), **given(net)
        )


def bounded(
    formula: FormulaText,
    /,
    *files: Files,
    lower: Numbers = None,
    upper: Numbers = None,
    penalty: float = 0.0,
    common: Common = COMMON,
) -> None:
    """Fit by least squares with bounds on the coefficients.

    Example: gramian bounded "sales ~ tv + radio" ads.csv --lower 0 --upper radio=2.5

    Parameters
    ----------
    lower
        One number for all slopes, one for each as in 0,0,-inf, or NAME=NUMBER repeated.
    upper
        As for --lower.
    penalty
        A ridge penalty on the slopes; none by default.
    """
    low, high = by_coefficient("--lower", lower), by_coefficient("--upper", upper)
    common.run(gr.bounded, formula, files, lower=low, upper=high, penalty=penalty)


def cross_validate(
    formula: FormulaText,
    /,
    *files: Files,
    model: list[str] | None = None,
    penalty: Numbers = None,
    estimator: Literal["least_squares", "lasso", "ridge"] | None = None,
    net: NetOptions = NET,
    folding: Folding = FOLDING,
    common: Common = COMMON,
) -> None:
    """Score penalties or sub-models on held-out folds, in one pass. --save writes the best fit.

    Example: gramian cross-validate "y ~ a + b" rows.csv --model "y ~ a" --model "y ~ a + b"

    Parameters
    ----------
    model
        A sub-model to score, made of the formula's terms. May be repeated.
    penalty
        A penalty to score, or several with commas between them. May be repeated.
    estimator
        By default the lasso if there is a --penalty, and otherwise least squares.
    """
    own = given(net) | folding.options() | {"penalties": numbers("--penalty", penalty)}
    common.run(gr.cross_validate, formula, files, models=model, estimator=estimator, **own)
