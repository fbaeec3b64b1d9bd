"""The command for gradient descent."""

from dataclasses import dataclass
from typing import Annotated, Literal

from cyclopts import Parameter

import gramian as gr
from gramian.cli.common import COMMON, Common, Files, FormulaText, given
from gramian.cli.numbers import Numbers, Standardize, numbers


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
    formula: FormulaText,
    /,
    *files: Files,
    schedule: Schedule = SCHEDULE,
    common: Common = COMMON,
) -> None:
    """Fit by batch, mini-batch or stochastic gradient descent.

    Example: gramian descend "price ~ area" homes.csv --method stochastic

    Only the batch method can read standard input.
    """
    own = given(schedule) | {"start": numbers("--start", schedule.start)}
    common.run(gr.descend, formula, files, **own)
