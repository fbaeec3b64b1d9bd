"""Least squares by gradient descent: batch, mini-batch or stochastic."""

from __future__ import annotations

from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from gramian.errors import GramianError, listed
from gramian.gram import storage
from gramian.gram.algebra import Floats
from gramian.gram.gram import Gram, frozen
from gramian.inference.prediction import EXACT_FROM_INFLATION, Predictor, predictor_of
from gramian.models.cautions import CautiousModel
from gramian.models.descent_options import Asked
from gramian.models.inputs import gram_of, require_responses, rows_of, summarized
from gramian.models.model import Model
from gramian.models.objective import coefficient_rows
from gramian.models.opening import executor_of
from gramian.models.options import Options, check_options, choice, real
from gramian.models.visiting import store_of
from gramian.passes import Rows, Threads
from gramian.present.summary import Summary, counted, number
from gramian.solvers.batch_descent import descend_on_gram
from gramian.solvers.centred import centred_of
from gramian.solvers.coordinates import DECORRELATED, RAW, STANDARDISED, Coordinates, coordinates_of
from gramian.solvers.descent import History, Outcome
from gramian.solvers.least_squares import solve
from gramian.solvers.quadratic import Quadratic
from gramian.solvers.shuffling import visits
from gramian.solvers.stochastic_descent import descend_on_rows, steps_per_epoch
from gramian.sources.arrays import ArraySource
from gramian.sources.tables import as_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DECORRELATE_FROM = 1e4
"""Single rows crawl where the mean squared row length is this many times the least curvature."""


def _plot(history: History, names: tuple[str, ...]) -> Figure:
    from gramian.present import paths

    return paths.descent(history.step, history.cost, history.coef, names)


class DivergenceError(GramianError):
    """The rate was too high. `history` shows the way out, and `max_rate` the stable range's end."""

    def __init__(
        self, message: str, names: tuple[str, ...], history: History, max_rate: float
    ) -> None:
        super().__init__(message)
        self.names, self.history, self.max_rate = names, history, max_rate

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.names, self.history, self.max_rate)

    def plot(self) -> Figure:
        """A Matplotlib figure of the cost by step, and of the coefficients' path."""
        return _plot(self.history, self.names)


class Descent(CautiousModel):
    """Where a gradient descent ended, in the original units. It shows no tests."""

    estimator, title = "descent", "Gradient descent"
    reported = (*Model.reported, "method", "converged", "steps", "epochs", "cost", "gap")
    reported += ("rate", "momentum", "coordinates")
    method: str
    converged: bool
    history: History
    rate: float
    """The rate that was given or chosen, in `coordinates`; the first one, if it decayed."""
    momentum: float
    coordinates: str
    """The coefficients that the descent moved in: raw, standardised or decorrelated."""
    _quadratic: Quadratic
    _dependency: Floats
    _asked: Asked

    def __init__(self, cost: Quadratic, asked: Asked, coordinates: str, outcome: Outcome) -> None:
        state = {
            name: getattr(outcome, name) for name in ("history", "rate", "momentum", "converged")
        }
        state |= {"_quadratic": cost, "_dependency": outcome.dependency, "_asked": asked}
        super().__init__(cost.gram, **state, method=asked.method, coordinates=coordinates)

    def _settings(self) -> dict[str, Any]:
        return {
            "asked": self._request(),
            "coordinates": self.coordinates,
            "rate": self.rate,
            "momentum": self.momentum,
            "converged": self.converged,
            "dependency": storage.packed(self._dependency),
            "step": " ".join(map(str, self.history.step)),
            "cost": storage.packed(np.nan_to_num(self.history.cost)),
            "coef": storage.packed(np.nan_to_num(self.history.coef)),
        }

    @classmethod
    def _restore(cls, gram: Gram, settings: dict[str, Any]) -> Descent:
        step, size = np.array(settings["step"].split(), np.int64), len(gram.names)
        storage.require(len(step), "it has no history")
        costs = frozen(storage.unpacked(settings["cost"], len(step)))
        history = History(step, costs, frozen(storage.unpacked(settings["coef"], len(step), size)))
        rule = real("rate", settings["rate"]), real("momentum", settings["momentum"])
        dependency = storage.unpacked(settings["dependency"], 2, size + 1)
        outcome = Outcome(dependency, history, *rule, bool(settings["converged"]))
        kind = choice("coordinates", settings["coordinates"], (RAW, STANDARDISED, DECORRELATED))
        cost = Quadratic(solve(gram, None, False, Threads()))
        return cls(cost, Asked(**settings["asked"]).checked(), kind, outcome)

    def _request(self) -> dict[str, Any]:
        return self._asked._asdict()

    def _refit(self, gram: Gram) -> Descent:
        return descend(gram, **self._request())

    @property
    def coef(self) -> Floats:
        """The coefficients, in the order of `names`."""
        coef: Floats = self.history.coef[-1]
        return coef

    @cached_property
    def _predictor(self) -> Predictor:
        exact = self._quadratic.solution.inflation > EXACT_FROM_INFLATION
        return predictor_of(self.gram, self._dependency, exact)

    @property
    def steps(self) -> int:
        return int(self.history.step[-1])

    @property
    def epochs(self) -> float:
        """How many times the steps went over the rows."""
        rows = self.gram.counts.rows
        return self.steps / steps_per_epoch(rows, self._asked.plan(rows).batch_size)

    @property
    def cost(self) -> float:
        """SSE / 2m at `coef`."""
        return float(self.history.cost[-1])

    @cached_property
    def gap(self) -> float:
        """The cost less the least that it can be. It is computed directly, not as a difference."""
        return float(
            self._quadratic.as_cost(self._quadratic.excess(self._dependency[:, :, None]))[0]
        )

    def plot(self) -> Figure:
        """A Matplotlib figure of the cost by step, and of the coefficients' path."""
        return _plot(self.history, self.names)

    def _cautions(self) -> list[str]:
        cautions = []
        if aliased := [self.names[j] for j in self._quadratic.solution.aliased]:
            cautions.append(
                f"Collinear columns: earlier ones explain {listed(aliased)}, so the minimum is not "
                "unique, and the coefficients depend on the start."
            )
        if not self.converged:
            advice = "Leave out the rate, or take" if self._asked.rate else "Take"
            cautions.append(
                f"The descent did not converge in {counted(self.steps, 'step')}: its cost is "
                f"{number(self.gap, 3)} above the minimum, and its coefficients may be far from "
                f"those of least squares. {advice} more steps, or use fit."
            )
        return cautions

    def summary(self) -> Summary:
        verdict = "converged" if self.converged else "did not converge"
        epochs = "" if self.method == "batch" else f" ({self.epochs:,.6g} epochs)"
        decays = ", decaying, with averaging" * (self.method != "batch" and not self._asked.rate)
        facts = [
            f"The {self.method} method {verdict} in {counted(self.steps, 'step')}{epochs}",
            f"Rate {number(self.rate)} on {self.coordinates} columns{decays}; "
            f"momentum {number(self.momentum)}",
            f"Cost {number(self.cost)}, which is {number(self.gap, 3)} above the minimum",
        ]
        return super().summary()._replace(facts=facts)


def _opened(data: Any, source: Any, method: str, options: Any) -> tuple[Gram, Rows | None]:
    if method == "batch":
        return gram_of(data, source, options), None
    check_options(options)
    if isinstance(data, Gram):
        raise GramianError(
            f"{method.capitalize()} descent visits rows, and a Gram has none. Give the rows, or "
            'use method="batch".'
        )
    rows = rows_of(data, source, options)
    require_responses(rows.encoder.formula)
    if not rows.source.repeatable:
        raise GramianError(
            f"{method.capitalize()} descent reads the rows again, and these can be read only "
            'once. Give a file, a table or a list of tables, or use method="batch".'
        )
    return summarized(rows, data, options), rows


def _coordinates(cost: Quadratic, asked: Asked, rng: np.random.Generator) -> Coordinates:
    start = None if asked.start is None else np.array(asked.start)
    if start is None and asked.rate is not None:
        start = rng.standard_normal(len(cost.gram.names))
    standardize = asked.rate is None if asked.standardize is None else asked.standardize
    centred = centred_of(cost.gram)
    coordinates = coordinates_of(STANDARDISED if standardize else RAW, cost, centred, start)
    free_to_choose = asked.method != "batch" and asked.rate is None and asked.standardize is None
    if (
        free_to_choose
        and coordinates.hessian.trace() > _DECORRELATE_FROM * coordinates.curvatures[0]
    ):
        return coordinates_of(DECORRELATED, cost, centred, start)
    return coordinates


def descend(
    data: Any,
    source: Any = None,
    /,
    *,
    method: Literal["batch", "minibatch", "stochastic"] = "batch",
    rate: float | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    start: Any = None,
    seed: int = 0,
    momentum: float | None = None,
    standardize: bool | None = None,
    tol: float | None = None,
    shuffle: bool = True,
    **options: Unpack[Options],
) -> Descent:
    """Minimise J = SSE / 2m by gradient descent, on `(formula, source)`, `(X, y)` or `(gram)`.

    With a `rate`, the update is θ := θ - rate ∇J and nothing else, from `start` or a random point.
    Without one, columns are standardised and the rate, momentum and decay are chosen from the Gram.
    `steps` or `epochs` runs exactly that many; by default the descent runs until it converges.
    `docs/estimators.md` explains the options.
    """
    asked = Asked(
        method, rate, steps, epochs, batch_size, None, seed, momentum, standardize, tol, shuffle
    ).checked()
    (gram, rows), threads = _opened(data, source, method, options), executor_of(options)
    if not gram.names:
        raise GramianError(f"The formula {gram.formula} has no coefficients to descend on.")
    if start is not None:
        starts, _ = coefficient_rows("start", start, gram.names)
        if len(starts) != 1:
            raise GramianError(f"start must be one point, but holds {len(starts)}.")
        asked = asked._replace(start=starts[0].tolist())
    cost, rng = Quadratic(solve(gram, None, False, threads)), np.random.default_rng(asked.seed)
    coordinates, plan = _coordinates(cost, asked, rng), asked.plan(gram.counts.rows)
    if rows is None:
        outcome = descend_on_gram(coordinates, plan, threads)
    else:
        table = source if isinstance(data, str) else data
        in_memory = type(rows.source) is ArraySource or as_table(table) is not None
        shuffler = rng if asked.shuffle else None
        with (
            closing(store_of(rows.in_sequence(), coordinates, in_memory, shuffler)) as store,
            closing(visits(store, shuffler, Threads(threads.count))) as epochs_of_rows,
        ):
            outcome = descend_on_rows(coordinates, plan, epochs_of_rows)
    if outcome.stable_below is not None:
        raise DivergenceError(
            f"The descent diverges at the rate {number(outcome.rate)}. On these {coordinates.kind} "
            f"columns it is stable for 0 < rate < {number(outcome.stable_below)}. Lower the rate, "
            "or leave it out to have one chosen.",
            gram.names,
            outcome.history,
            outcome.stable_below,
        )
    return Descent(cost, asked, coordinates.kind, outcome)._warned()
