"""Least squares by gradient descent: batch, mini-batch or stochastic."""

from __future__ import annotations

from contextlib import closing
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from gramian.errors import GramianError, counted, listed
from gramian.estimators.base import Settings, immutable
from gramian.estimators.descent.batch import descend_on_gram
from gramian.estimators.descent.coordinates import (
    DECORRELATED,
    RAW,
    STANDARDISED,
    Coordinates,
    coordinates_of,
)
from gramian.estimators.descent.epochs import store_of, visits
from gramian.estimators.descent.objective import coefficient_rows
from gramian.estimators.descent.on_rows import RowCost, descend_without_gram
from gramian.estimators.descent.stochastic import descend_on_rows, steps_per_epoch
from gramian.estimators.descent.walk import MOST_STEPS, History, Outcome, StepRule
from gramian.estimators.inputs import gram_of, refuse_parts, require_responses, rows_of, summarized
from gramian.estimators.matrix.progress import Progress
from gramian.estimators.model import Model
from gramian.estimators.slopes import as_json
from gramian.estimators.wide.model import WideModel
from gramian.estimators.wide.problem import Problem
from gramian.estimators.wide.routing import by_shape
from gramian.execution.open_data import executor_of
from gramian.execution.rows import Rows
from gramian.formula.model_matrix import INTERCEPT
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import EXACT_FROM_INFLATION, Predictor, predictor_of
from gramian.gram.solutions.centred import centred_of
from gramian.gram.solutions.penalty_rows import with_penalty
from gramian.gram.solutions.quadratic import Quadratic
from gramian.gram.solutions.solution import solve
from gramian.io.codec import require
from gramian.io.memory.arrays import ArraySource
from gramian.io.memory.tables import as_table
from gramian.linalg.matrices import Floats, frozen
from gramian.options import Data, Keywords, choice, documented, options_of, real, whole
from gramian.pickles import portable, reduced
from gramian.present.summary import Summary, number
from gramian.threads import Threads

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_BATCH_SIZE = 32
_WIDE = 1000
_DECORRELATE_FROM = 1e4
"""Single rows crawl where the mean squared row length is this many times the least curvature."""


def _needs_rows(method: str) -> GramianError:
    return GramianError(
        f"{method.capitalize()} descent visits rows, and a Gram has none. Give the rows, or "
        'use method="batch".'
    )


def _start(
    settings: DescentSettings, names: tuple[str, ...], rng: np.random.Generator
) -> Floats | None:
    if settings.start is None:
        return None if settings.rate is None else rng.standard_normal(len(names))
    starts, _ = coefficient_rows("start", settings.start, names)
    if len(starts) != 1:
        raise GramianError(f"start must be one point, but holds {len(starts)}.")
    return np.asarray(starts[0])


def _coordinates(
    cost: Quadratic, settings: DescentSettings, rng: np.random.Generator
) -> Coordinates:
    start, standardize = _start(settings, cost.gram.names, rng), settings.is_standardized
    centred = centred_of(cost.gram)
    coordinates = coordinates_of(STANDARDISED if standardize else RAW, cost, centred, start)
    free_to_choose = (
        settings.method != "batch" and settings.rate is None and settings.standardize is None
    )
    if (
        free_to_choose
        and coordinates.hessian.trace() > _DECORRELATE_FROM * coordinates.curvatures[0]
    ):
        return coordinates_of(DECORRELATED, cost, centred, start)
    return coordinates


def _plot(history: History, names: tuple[str, ...]) -> Figure:
    from gramian.present import path_plots

    return path_plots.descent(history.step, history.cost, history.coef, names)


class DivergenceError(GramianError):
    """The rate was too high. `history` shows the way out, and `max_rate` the stable range's end."""

    def __init__(
        self, message: str, names: tuple[str, ...], history: History, max_rate: float
    ) -> None:
        super().__init__(message)
        self.names, self.history, self.max_rate = names, history, max_rate

    def __reduce__(self) -> tuple[object, ...]:
        return reduced(
            "DivergenceError",
            message=str(self),
            names=self.names,
            history=self.history,
            max_rate=self.max_rate,
        )

    def plot(self) -> Figure:
        """A Matplotlib figure of the cost by step, and of the coefficients' path."""
        return _plot(self.history, self.names)


def _require_stable(outcome: Outcome, coordinates: str, names: tuple[str, ...]) -> None:
    if outcome.stable_below is not None:
        raise DivergenceError(
            f"The descent diverges at the rate {number(outcome.rate)}. On these {coordinates} "
            f"columns it is stable for 0 < rate < {number(outcome.stable_below)}. Lower the rate, "
            "or leave it out to have one chosen.",
            names,
            outcome.history,
            outcome.stable_below,
        )


@portable
@dataclass(frozen=True)
class DescentSettings(Settings):
    method: str = "batch"
    rate: float | None = None
    steps: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    start: ArrayLike | None = None
    seed: int = 0
    momentum: float | None = None
    standardize: bool | None = None
    tol: float | None = None
    shuffle: bool = True

    def __post_init__(self) -> None:
        choice("method", self.method, ("batch", "minibatch", "stochastic"))
        values = vars(self)
        values.update(seed=whole("seed", self.seed, 0), start=as_json("start", self.start))
        for name in ("rate", "tol", "momentum"):
            if values[name] is not None:
                values[name] = real(name, values[name], strictly=name != "momentum")
        for name, least in (("steps", 0), ("epochs", 0), ("batch_size", 1)):
            if values[name] is not None:
                values[name] = min(whole(name, values[name], least), MOST_STEPS)
        for name in ("standardize", "shuffle"):
            values[name] = None if values[name] is None else bool(values[name])
        if (self.momentum or 0) >= 1:
            raise GramianError(f"momentum must be under 1, not {self.momentum!r}.")
        if self.steps is not None and self.epochs is not None:
            raise GramianError("Give steps or epochs, not both.")
        if self.batch_size is not None and self.method != "minibatch":
            raise GramianError(f'batch_size is for method="minibatch", not for "{self.method}".')

    @property
    def is_standardized(self) -> bool:
        return self.rate is None if self.standardize is None else self.standardize

    def step_rule(self, rows: int) -> StepRule:
        sizes = {"batch": rows, "minibatch": self.batch_size or _BATCH_SIZE, "stochastic": 1}
        size, steps = min(sizes[self.method], rows), self.steps
        if self.epochs is not None:
            steps = min(self.epochs * steps_per_epoch(rows, size), MOST_STEPS)
        return StepRule(self.rate, self.momentum, steps, self.tol, size)

    def solve(
        self, gram: Gram, threads: Threads, rows: Rows | None = None, in_place: bool = False
    ) -> Descent:
        """Only the batch method does without the `rows`, which may be read `in_place`."""
        if rows is None and self.method != "batch":
            raise _needs_rows(self.method)
        if not gram.names:
            raise GramianError(f"The formula {gram.formula} has no coefficients to descend on.")
        cost, rng = Quadratic(solve(gram, None, False, threads)), np.random.default_rng(self.seed)
        coordinates, rule = _coordinates(cost, self, rng), self.step_rule(gram.counts.rows)
        if rows is None:
            outcome = descend_on_gram(coordinates, rule, threads)
        else:
            shuffler = rng if self.shuffle else None
            with (
                closing(store_of(rows.in_sequence(), coordinates, in_place, shuffler)) as store,
                closing(visits(store, shuffler, Threads(threads.count))) as epochs_of_rows,
            ):
                outcome = descend_on_rows(coordinates, rule, epochs_of_rows)
        _require_stable(outcome, coordinates.kind, gram.names)
        descent = Descent(gram, self, threads, coordinates=coordinates.kind, _outcome=outcome)
        return descent._with(_solution=cost)._warned()


@immutable
class Descent(Model):
    """Where a gradient descent ended, in the original units. It shows no tests."""

    settings: DescentSettings
    _: KW_ONLY
    coordinates: str
    """The coefficients that the descent moved in: raw, standardised or decorrelated."""
    _outcome: Outcome

    estimator, title = "descent", "Gradient descent"
    _stored = (*Model._stored, "gap")
    _reported = (
        "method",
        "converged",
        "steps",
        "epochs",
        "cost",
        "gap",
        "rate",
        "momentum",
        "coordinates",
    )

    def __post_init__(self) -> None:
        """A model file may be damaged."""
        history, size = self.history, self._outcome.dependency.shape[-1] - 1
        require(self.coordinates in (RAW, STANDARDISED, DECORRELATED), "unknown coordinates")
        require(len(history) and history.cost.shape == (len(history),), "it has no history")
        require(
            history.coef.shape == (len(history), size) and self.gram.counts.rows, "a wrong history"
        )

    @cached_property
    def _solution(self) -> Quadratic:
        return Quadratic(solve(self.gram, None, False, self._threads))

    def _state(self, sums: bool) -> dict[str, object]:
        """The steps would give the sums away, so a file without those has only the last."""
        outcome, history = self._outcome, self.history
        if not sums:
            last = History(history.step[-1:], history.cost[-1:], history.coef[-1:])
            outcome = outcome._replace(history=last)
        return {"coordinates": self.coordinates, "outcome": outcome}

    @property
    def method(self) -> str:
        """How many rows made a step: "batch", "minibatch" or "stochastic"."""
        return self.settings.method

    @property
    def converged(self) -> bool:
        """Whether it ended within `tol` of least squares."""
        return self._outcome.converged

    @property
    def history(self) -> History:
        """The cost and the coefficients on the way."""
        return self._outcome.history

    @property
    def rate(self) -> float:
        """The rate that was given or chosen, in `coordinates`; the first one, if it decayed."""
        return self._outcome.rate

    @property
    def momentum(self) -> float:
        """The share of each step that was carried into the next."""
        return self._outcome.momentum

    @cached_property
    def coef(self) -> Floats:
        """The coefficients, in the order of `names`."""
        return frozen(np.asarray(self.history.coef[-1]))

    @cached_property
    def _predictor(self) -> Predictor:
        exact = self._solution.solution.inflation > EXACT_FROM_INFLATION
        return predictor_of(self.gram, self._outcome.dependency, exact)

    @property
    def steps(self) -> int:
        """How many steps it took."""
        return int(self.history.step[-1])

    @property
    def epochs(self) -> float:
        """How many times the steps went over the rows."""
        rows = self._outline.counts.rows
        return self.steps / steps_per_epoch(rows, self.settings.step_rule(rows).batch_size)

    @property
    def cost(self) -> float:
        """SSE / 2m at `coef`."""
        return float(self.history.cost[-1])

    @cached_property
    def gap(self) -> float:
        """The cost less the least that it can be. It is computed directly, not as a difference."""
        return float(
            self._solution.as_cost(self._solution.excess(self._outcome.dependency[:, :, None]))[0]
        )

    def plot(self) -> Figure:
        """A Matplotlib figure of the cost by step, and of the coefficients' path."""
        return _plot(self.history, self.names)

    def _ambiguity(self) -> str:
        aliased = [self.names[j] for j in self._solution.solution.aliased]
        return f"Collinear columns: earlier ones explain {listed(aliased)}" if aliased else ""

    @cached_property
    def _cautions(self) -> list[str]:
        cautions = []
        if cause := self._ambiguity():
            cautions.append(
                f"{cause}, so the minimum is not unique, and the coefficients depend on the start."
            )
        if not self.converged:
            advice = "Leave out the rate, or take" if self.settings.rate else "Take"
            cautions.append(
                f"The descent did not converge in {counted(self.steps, 'step')}: its cost is "
                f"{number(self.gap, 3)} above the minimum, and its coefficients may be far from "
                f"those of least squares. {advice} more steps, or use fit."
            )
        return cautions

    def summary(self) -> Summary:
        verdict = "converged" if self.converged else "did not converge"
        epochs = "" if self.method == "batch" else f" ({self.epochs:,.6g} epochs)"
        decays = (
            "" if self.method == "batch" or self.settings.rate else ", decaying, with averaging"
        )
        facts = [
            f"The {self.method} method {verdict} in {counted(self.steps, 'step')}{epochs}",
            f"Rate {number(self.rate)} on {self.coordinates} columns{decays}; "
            f"momentum {number(self.momentum)}",
            f"Cost {number(self.cost)}, which is {number(self.gap, 3)} above the minimum",
        ]
        return self._summary(facts)


class WideDescent(WideModel, Descent):
    @classmethod
    def solving(cls, settings: DescentSettings, problem: Problem) -> Descent:
        rng, names = (
            np.random.default_rng(settings.seed),
            (INTERCEPT,) * problem.first + problem.names,
        )
        cost, start = (
            RowCost(problem.route, settings.is_standardized, problem.outline.nobs),
            _start(settings, names, rng),
        )
        plan, is_batch = settings.step_rule(problem.outline.counts.rows), settings.method == "batch"
        start = np.zeros(len(names)) if start is None else start
        outcome, gap = descend_without_gram(cost, plan, start, rng, settings.shuffle, is_batch)
        _require_stable(outcome, kind := STANDARDISED if cost.standardize else RAW, names)
        coef, known = (
            frozen(outcome.history.coef[-1].copy()),
            {"coordinates": kind, "_outcome": outcome, "gap": gap},
        )
        return cls.of(problem, settings, coef[problem.first :], Progress(), **known)._with(
            coef=coef
        )

    @property
    def converged(self) -> bool:
        return self._outcome.converged

    def _ambiguity(self) -> str:
        return "There are more columns than rows" * (len(self.coef) > self._outline.counts.rows)

    @cached_property
    def _cautions(self) -> list[str]:
        return cast("list[str]", vars(Descent)["_cautions"].func(self))


def descend_with_penalty(
    settings: DescentSettings, gram: Gram, penalty: float, threads: Threads
) -> Descent:
    """The ridge penalty is per unit of weight."""
    return settings.solve(with_penalty(gram, penalty * gram.counts.weight), threads)


def _suits_rows(rows: int, columns: int) -> bool:
    return columns > max(rows, _WIDE)


@documented
def descend(
    data: Data,
    source: Data = None,
    /,
    *,
    method: Literal["batch", "minibatch", "stochastic"] = "batch",
    rate: float | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    start: ArrayLike | None = None,
    seed: int = 0,
    momentum: float | None = None,
    standardize: bool | None = None,
    tol: float | None = None,
    shuffle: bool = True,
    **options: Unpack[Keywords],
) -> Descent:
    """Minimise J = SSE / 2m by gradient descent.

    Parameters
    ----------
    data, source
        A formula and a source, or arrays X and y; for the batch method, also a Gram alone.
    method
        How many rows make a step: all, `batch_size`, or one.
    rate
        With a rate, the update is θ := θ - rate ∇J and nothing else. Without one, columns are
        standardised, and the rate, momentum and decay are chosen from the Gram.
    steps, epochs
        Run exactly this many. By default the descent runs until it converges.
    batch_size
        The rows in a mini-batch; 32 by default.
    start
        The first coefficients, the intercept first. With a `rate`, a random point by default.
    seed
        For the random start and the shuffling.
    momentum
        The share of each step that is carried into the next, from 0 to under 1.
    standardize
        Descend on centred columns of unit variance; the default if no rate is given.
    tol
        How near to least squares counts as converged.
    shuffle
        Visit the rows in a new random order each epoch.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> descent = gr.descend("y ~ x", rows)
    >>> descent.converged, descent.coef.round(2)
    (True, array([0.04, 2.02]))
    """
    refuse_parts(data, "descend")
    settings = DescentSettings(
        method, rate, steps, epochs, batch_size, start, seed, momentum, standardize, tol, shuffle
    )
    parsed = options_of(options)

    def from_gram(rows: Rows | None) -> Descent:
        if method == "batch":
            return settings.solve(gram_of(data, source, parsed, rows=rows), executor_of(parsed))
        if isinstance(data, Gram):
            raise _needs_rows(method)
        rows = rows or rows_of(data, source, parsed)
        require_responses(rows.encoder.formula)
        if not rows.source.repeatable:
            raise GramianError(
                f"{method.capitalize()} descent reads the rows again, and these can be read only "
                'once. Give a file, a table or a list of tables, or use method="batch".'
            )
        table = source if isinstance(data, str) else data
        in_place = type(rows.source) is ArraySource or as_table(table) is not None
        return settings.solve(summarized(rows, data, parsed), executor_of(parsed), rows, in_place)

    suits = _suits_rows if method == "batch" or not momentum else lambda *_: False
    return by_shape(
        data, source, parsed, partial(WideDescent.solving, settings), from_gram, suits=suits
    )
