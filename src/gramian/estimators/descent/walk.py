"""What batch and stochastic descent share: the plan, the record of the way, and the outcome."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramian.estimators.descent.coordinates import Coordinates
from gramian.kernels.arithmetic.lanes import LINE, round_up
from gramian.kernels.solvers.steps import FREE, MARKED, STEP
from gramian.linalg.matrices import Floats, aligned_zeros, widened
from gramian.pickles import portable

MOST_STEPS = 2**62
BLOWN_UP = 1e12
"""How many times its starting size a squared error may grow before a descent is stopped."""


class StepRule(NamedTuple):
    """None leaves a choice to the solver. A `rate` means the textbook update."""

    rate: float | None = None
    momentum: float | None = None
    steps: int | None = None
    tol: float | None = None
    batch_size: int = 1


@portable
@dataclass(frozen=True, eq=False, repr=False)
class History:
    """The cost and the coefficients at every early step, ever fewer later ones, and the last."""

    step: NDArray[np.int64]
    """The numbers of the steps that were recorded."""
    cost: Floats
    """The cost at each."""
    coef: Floats
    """A row of coefficients for each."""

    def __post_init__(self) -> None:
        for values in (self.step, self.cost, self.coef):
            values.flags.writeable = False

    def __len__(self) -> int:
        return len(self.step)

    def __repr__(self) -> str:
        return f"<History: step, cost and coef at {len(self):,} points, to step {self.step[-1]:,}>"


class Outcome(NamedTuple):
    dependency: Floats
    """The last point's residual, as a combination (2, k) of the working columns."""
    history: History
    rate: float
    momentum: float
    converged: bool
    stable_below: float | None = None
    """Set only if the descent diverged."""


def _marks(last: int, size: int) -> NDArray[np.int64]:
    dense = min(max(100_000 // size, 50), 1000)
    growth = 1 + 20 / dense
    later = dense * growth ** np.arange(1, math.log(max(last / dense, 1), growth) + 1)
    marks = np.append(np.arange(min(dense, last) + 1), later[later < last].astype(np.int64))
    return np.append(marks, -1)


class Walk:
    """The state that `kernels.solvers.steps` advances."""

    def __init__(self, coordinates: Coordinates, last: int) -> None:
        self.coordinates, size = coordinates, coordinates.size
        self.walker = aligned_zeros(5, round_up(size + 1, LINE))
        self.walker[FREE, :size] = 1.0
        self.clock, self.marks = np.array([0, 1, 0, 0]), _marks(last, size)
        self.trail = np.zeros((len(self.marks), size))

    @property
    def step(self) -> int:
        return int(self.clock[STEP])

    def ended_at(self, point: Floats) -> tuple[Floats, History]:
        """The dependency and the history, for a last point in double-double."""
        cost, earlier = self.coordinates.cost, self.marks[: self.clock[MARKED]] < self.step
        steps = np.append(self.marks[: len(earlier)][earlier], self.step)
        points = np.concatenate([widened(self.trail[: len(steps) - 1]), point[:, None]], axis=1)
        dependencies = self.coordinates.dependencies(points)
        history = History(steps, cost.costs(dependencies), cost.thetas(dependencies))
        return dependencies[:, :, -1].copy(), history
