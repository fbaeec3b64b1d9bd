"""The commands for ridge, Bayes and gradient descent."""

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

Standardize = Annotated[bool | None, Parameter(negative="--no-standardize")]


def ridge(
    formula: str,
    /,
    *files: Files,
    penalty: Numbers = None,
    prior_mean: Numbers = None,
    standardize: Standardize = None,
    path: bool = False,
    selection: Selection = SELECTION,
    output: Output = OUTPUT,
    reading: Reading = READING,
) -> None:
    """Minimise the squared errors plus a penalty times the squared slopes.

    Example: gramian ridge "price ~ ." homes.csv --penalty 10

    Parameters
    ----------
    formula
        The model in R's notation, in quotes.
    files
        The rows to fit; - is standard input.
    penalty
        One number, one for each slope as in 1,0,5, or NAME=NUMBER repeated. Chosen if not given.
    prior_mean
        What the slopes are shrunk towards, in the same forms. 0 by default.
    standardize
        Penalise the slopes of columns scaled to unit variance; the default if no penalty is given.
    path
        Show the fits at many penalties: those in --penalty, or else 50 that span the range.
    """
    output.check(source := source_of(files))
    options = {"prior_mean": by_coefficient("--prior-mean", prior_mean), "standardize": standardize}
    options |= given(selection, reading)
    penalties = (numbers if path else by_coefficient)("--penalty", penalty)
    if not path:
        output.deliver(gr.ridge(formula, source, penalty=penalties, **options))
    elif output.save is None:
        output.deliver(gr.ridge_path(formula, source, penalties=penalties, **options))
    else:
        raise GramianError("A path is not a model to save. Choose a --penalty, without --path.")


@Parameter(name="*", group="Prior (by default, the one that maximises the evidence)")
@dataclass(frozen=True)
class Prior:
    prior: Literal["flat", "gaussian", "normal-inverse-gamma"] | None = None
    """The kind; flat gives the least-squares intervals. The options below imply the other two."""
    prior_variance: Numbers = None
    """The slopes' variance: one number, or one for each. Unless the noise is known, over σ²."""
    prior_mean: Numbers = None
    """The slopes' mean: one number, or one for each. 0 by default."""
    noise_variance: float | None = None
    """σ², if it is known, for the Gaussian prior."""
    noise_shape: float | None = None
    """The shape of the inverse-gamma prior on σ², if it is not known."""
    noise_scale: float | None = None
    """The scale of that prior."""

    def built(self) -> Any:
        stated = set(given(self)) - {"prior"}
        if not stated and self.prior in (None, "flat"):
            return self.prior
        kind = self.prior or ("gaussian" if "noise_variance" in stated else "normal-inverse-gamma")
        slopes = {"prior_variance", "prior_mean"}
        takes = {"flat": set(), "gaussian": {*slopes, "noise_variance"}}
        if extra := stated - takes.get(kind, {*slopes, "noise_shape", "noise_scale"}):
            raise GramianError(f"The {kind} prior takes no --{min(extra).replace('_', '-')}.")
        if lacking := {"prior_variance", *["noise_variance"] * (kind == "gaussian")} - stated:
            raise GramianError(f"The {kind} prior needs --{min(lacking).replace('_', '-')}.")
        variance = numbers("--prior-variance", self.prior_variance)
        fields = {"variance": variance, "mean": numbers("--prior-mean", self.prior_mean) or 0.0}
        if self.noise_variance is not None:
            return gr.GaussianPrior(**fields, noise_variance=self.noise_variance)
        return gr.NormalInverseGamma(**fields, shape=self.noise_shape, scale=self.noise_scale)


PRIOR = Prior()


def bayes(
    formula: str,
    /,
    *files: Files,
    belief: Prior = PRIOR,
    selection: Selection = SELECTION,
    output: Output = OUTPUT,
    reading: Reading = READING,
) -> None:
    """Give the coefficients' posterior, with credible intervals and the evidence.

    Example: gramian bayes "price ~ area" homes.csv --prior-variance 4 --noise-variance 100

    Parameters
    ----------
    formula
        The model in R's notation, in quotes.
    files
        The rows to fit; - is standard input.
    """
    output.check(source := source_of(files))
    output.deliver(gr.bayes(formula, source, prior=belief.built(), **given(selection, reading)))


@Parameter(name="*", group="Descent (each is chosen if not given)")
@dataclass(frozen=True)
class Schedule:
    method: Literal["batch", "minibatch", "stochastic"] | None = None
    """How many rows make a step: all (the default), some, or one."""
    rate: float | None = None
    """A fixed learning rate, for the textbook update on raw columns."""
    steps: int | None = None
    """Take exactly this many steps."""
    epochs: int | None = None
    """Go over the rows exactly this many times."""
    batch_size: int | None = None
    """The rows in a mini-batch; 32 by default."""
    start: Numbers = None
    """The first coefficients, the intercept first, as in 0,1.5."""
    seed: int | None = None
    """For the random start and the shuffling; 0 by default."""
    momentum: float | None = None
    """The share of each step that is carried into the next, from 0 to under 1."""
    standardize: Standardize = None
    """Descend on centred columns of unit variance; the default if no rate is given."""
    tol: float | None = None
    """How near to least squares counts as converged."""
    shuffle: Annotated[bool | None, Parameter(negative="--no-shuffle")] = None
    """Visit the rows in a new random order each epoch (the default)."""


SCHEDULE = Schedule()


def descend(
    formula: str,
    /,
    *files: Files,
    schedule: Schedule = SCHEDULE,
    selection: Selection = SELECTION,
    output: Output = OUTPUT,
    reading: Reading = READING,
) -> None:
    """Fit by batch, mini-batch or stochastic gradient descent.

    Example: gramian descend "price ~ area" homes.csv --method stochastic

    Parameters
    ----------
    formula
        The model in R's notation, in quotes.
    files
        The rows to fit. Only the batch method can read standard input, which is -.
    """
    output.check(source := source_of(files))
    options = given(schedule, selection, reading) | {"start": numbers("--start", schedule.start)}
    output.deliver(gr.descend(formula, source, **options))
