"""The commands for the lasso, bounds and cross-validation."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import gramian as gr
from gramian.cli.numbers import Numbers, by_coefficient, numbers
from gramian.cli.options import (
    OUTPUT,
    READING,
    SELECTION,
    Files,
    Output,
    Reading,
    Selection,
    given,
    source_of,
)
from gramian.errors import GramianError


@Parameter(name="*", group="Penalty")
@dataclass(frozen=True)
class Shape:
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

    def options(self) -> dict[str, Any]:
        counted = self.folds is not None and self.folds.removeprefix("-").isdecimal()
        return given(self) | ({"folds": int(str(self.folds))} if counted else {})


SHAPE, FOLDING = Shape(), Folding()


def lasso(
    formula: str,
    /,
    *files: Files,
    penalty: Numbers = None,
    path: bool = False,
    shape: Shape = SHAPE,
    folding: Folding = FOLDING,
    selection: Selection = SELECTION,
    output: Output = OUTPUT,
    reading: Reading = READING,
) -> None:
    """Fit with a lasso or elastic-net penalty, given or chosen by cross-validation.

    Example: gramian lasso "price ~ ." homes.csv --standardize

    Parameters
    ----------
    formula
        The model in R's notation, in quotes.
    files
        The rows; - is standard input.
    penalty
        One number (scikit-learn's alpha), one for each slope as in 1,0,5, or NAME=NUMBER repeated.
    path
        Print the coefficients at a range of penalties, or at each --penalty.
    """
    output.check(source := source_of(files))
    options = given(shape, selection, reading)
    if not path:
        options |= folding.options() | {"penalty": by_coefficient("--penalty", penalty)}
        output.deliver(gr.lasso(formula, source, **options))
    elif output.save or given(folding):
        raise GramianError("--path prints many fits to all rows: no --save, --folds or --seed.")
    else:
        penalties = numbers("--penalty", penalty)
        output.deliver(gr.lasso_path(formula, source, penalties=penalties, **options))


def bounded(
    formula: str,
    /,
    *files: Files,
    lower: Numbers = None,
    upper: Numbers = None,
    penalty: float = 0.0,
    selection: Selection = SELECTION,
    output: Output = OUTPUT,
    reading: Reading = READING,
) -> None:
    """Fit by least squares with bounds on the coefficients.

    Example: gramian bounded "sales ~ tv + radio" ads.csv --lower 0 --upper radio=2.5

    Parameters
    ----------
    formula
        The model in R's notation, in quotes.
    files
        The rows; - is standard input.
    lower
        One number for all slopes, one for each as in 0,0,-inf, or NAME=NUMBER repeated.
    upper
        As for --lower.
    penalty
        A ridge penalty on the slopes; none by default.
    """
    output.check(source := source_of(files))
    low, high = by_coefficient("--lower", lower), by_coefficient("--upper", upper)
    options = given(selection, reading)
    output.deliver(gr.bounded(formula, source, lower=low, upper=high, penalty=penalty, **options))


def cross_validate(
    formula: str,
    /,
    *files: Files,
    model: list[str] | None = None,
    penalty: Numbers = None,
    estimator: Literal["least_squares", "lasso", "ridge"] | None = None,
    shape: Shape = SHAPE,
    folding: Folding = FOLDING,
    selection: Selection = SELECTION,
    output: Output = OUTPUT,
    reading: Reading = READING,
) -> None:
    """Score penalties or sub-models on held-out folds, in one pass. --save writes the best fit.

    Example: gramian cross-validate "y ~ a + b" rows.csv --model "y ~ a" --model "y ~ a + b"

    Parameters
    ----------
    formula
        The model in R's notation, in quotes, with every term that a --model uses.
    files
        The rows; - is standard input.
    model
        A sub-model to score. May be repeated.
    penalty
        A penalty to score, or several with commas between them. May be repeated.
    estimator
        By default the lasso if there is a --penalty, and otherwise least squares.
    """
    output.check(source := source_of(files))
    options = folding.options() | given(shape, selection, reading)
    options |= {"penalties": numbers("--penalty", penalty), "estimator": estimator}
    output.deliver(gr.cross_validate(formula, source, models=model, **options))
