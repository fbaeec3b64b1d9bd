"""The lasso and the elastic net, with scikit-learn's objective."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, Unpack

import numpy as np
from numpy.typing import ArrayLike

from gramian.errors import listed
from gramian.estimators.base import Settings, immutable
from gramian.estimators.elastic_net import NetPenalty, undetermined
from gramian.estimators.folds import Scores, are_grams, folds_of
from gramian.estimators.inputs import gram_of, refuse_parts
from gramian.estimators.matrix.net_solver import Minimum
from gramian.estimators.matrix.progress import DeclinedError
from gramian.estimators.matrix.routes import is_past_grams
from gramian.estimators.matrix.splits import net_errors
from gramian.estimators.penalties import (
    PenaltyPath,
    given_or_counted,
    not_negative,
    require_room_for_path,
)
from gramian.estimators.slopes import PerSlope, SlopeModel, Slopes, as_json, by_name, per_slope
from gramian.estimators.wide.model import WideModel
from gramian.estimators.wide.problem import Folding, Problem
from gramian.estimators.wide.routing import by_shape
from gramian.execution.open_data import executor_of
from gramian.execution.rows import Rows
from gramian.formula.layout import Indices
from gramian.gram.gram import Gram
from gramian.gram.solutions.centred import centred_of
from gramian.io.codec import Document, plain
from gramian.linalg.matrices import Floats, frozen, rescaled
from gramian.options import Data, Keywords, documented, options_of
from gramian.pickles import portable
from gramian.present.summary import Summary, number
from gramian.threads import Threads

_PATIENCE = 6


@portable
@dataclass(frozen=True)
class LassoSettings(Settings):
    penalty: PerSlope
    """Also if it was chosen, since a merge no longer has the folds."""
    l1_ratio: float = 1.0
    standardize: bool = False
    positive: bool = False

    def __post_init__(self) -> None:
        not_negative("penalty", by_name(self.penalty))
        vars(self).update(self.net._asdict(), penalty=as_json("penalty", self.penalty))

    @property
    def net(self) -> NetPenalty:
        return NetPenalty.checked(self.l1_ratio, self.standardize, self.positive)

    def solve(self, gram: Gram, threads: Threads) -> Lasso:
        return Lasso(gram, self, threads)._solved()


@immutable
class Lasso(SlopeModel):
    """A lasso or elastic-net fit. The data chose its terms, so it shows no tests."""

    settings: LassoSettings
    cv: Scores | None = None
    """The cross-validation that chose the penalty; None if it was given."""

    estimator, title = "lasso", "Lasso"
    _stored = (*SlopeModel._stored, "penalty", "selected")
    _reported = ("penalty", "l1_ratio", "selected", "sse", "r2")

    @cached_property
    def _solution(self) -> Slopes:
        centred = centred_of(self.gram)
        each = per_slope("penalty", self.settings.penalty, centred)
        return Slopes(centred, self.settings.net.slopes(centred, each[None])[:, :, 0])

    def _state(self, sums: bool) -> dict[str, object]:
        return {"cv": self.cv}

    @cached_property
    def penalty(self) -> float | Floats:
        """One number; or, if the slopes' differ, one for each coefficient."""
        if isinstance(given := self.settings.penalty, float):
            return given
        centred = self._solution.centred
        return frozen(np.append(np.zeros(centred.first), per_slope("penalty", given, centred)))

    @property
    def l1_ratio(self) -> float:
        """The absolute values' share of the penalty."""
        return self.settings.l1_ratio

    @cached_property
    def selected(self) -> tuple[str, ...]:
        """The names of the slopes that are not zero."""
        centred, slopes = self._solution
        return tuple(centred.names[j] for j in np.flatnonzero(slopes[0]))

    @cached_property
    def _cautions(self) -> list[str]:
        centred = self._solution.centred
        held = per_slope("penalty", self.settings.penalty, centred) > 0
        if not (names := undetermined(centred, held)):
            return []
        return [
            f"Collinear columns: earlier ones explain {listed(names)}, and no penalty settles the "
            "matter. Other coefficients may fit as well as these."
        ]

    def _further_notes(self) -> list[str]:
        if self.cv and self.cv.best == len(self.cv.penalties) - 1:
            return ["The least penalty tried was the best, so least squares may do as well."]
        return []

    def to_dict(self) -> Document:
        cv = self.cv and self.cv.to_dict()
        return {**super().to_dict(), **self.settings.net._asdict(), "cv": cv}

    def summary(self) -> Summary:
        net, first = self.settings.net, int(self._outline.formula.intercept)
        if isinstance(self.penalty, float):
            facts = [f"Penalty {self.penalty!r} {net}"]
        else:
            facts = [f"Penalties {listed(map(number, self.penalty[first:]))} {net}"]
        if cv := self.cv:
            facts.append(
                f"Chosen by cross-validation on {len(cv.folds):,} folds, with RMSE "
                f"{number(cv.rmse[cv.best])} (standard error {number(cv.stderr[cv.best], 3)})"
            )
        facts.append(f"{len(self.selected):,} of {len(self.names) - first:,} slopes are not zero")
        facts.append(f"SSE {number(self.sse)}, R² {number(self.r2)}")
        return self._summary(facts)._replace(title=f"{net.kind}: {self.formula}")


class WideLasso(WideModel, Lasso):
    _unsaved: ClassVar = (*WideModel._unsaved, "selected")

    @classmethod
    def at(
        cls, problem: Problem, settings: LassoSettings, found: Minimum, cv: Scores | None = None
    ) -> Lasso:
        penalty = settings.penalty
        if not isinstance(penalty, float):
            penalty = frozen(
                np.append(np.zeros(problem.first), per_slope("penalty", penalty, problem))
            )
        return cls.of(problem, settings, found.slopes, found.progress, penalty=penalty, cv=cv)

    @classmethod
    def solving(cls, settings: LassoSettings, problem: Problem, cv: Scores | None = None) -> Lasso:
        each, route = per_slope("penalty", settings.penalty, problem), problem.route
        if problem.summarize and not each.all():
            raise DeclinedError
        largest = float(each.max()) or 1.0
        (found,) = route.minima(route.shape(settings.net, each / largest), np.array([largest]))
        return cls.at(problem, settings, found, cv)

    @cached_property
    def selected(self) -> tuple[str, ...]:
        return tuple(self.names[self._first + j] for j in np.flatnonzero(self.coef[self._first :]))


def grid_for(problem: Problem, net: NetPenalty, count: int | None, whole: bool) -> Floats:
    """Past the column limit it spans three decades, unless it is to be `whole`."""
    Z = problem.route.Z
    logs = np.log10(Z.spreads()[Z.squares > 0]) if whole or problem.summarize else np.zeros(0)
    return net.falling_from(problem.route.largest_penalty(net), logs, count)


def _chosen_on_rows(net: NetPenalty, folding: Folding, problem: Problem) -> Lasso:
    """Past the column limit, the search ends soon after the error turns up."""
    (labels, weights, pairs), grid = problem.splits(folding), grid_for(problem, net, None, True)
    errors = net_errors(problem.route, pairs, net, grid, 0 if problem.summarize else _PATIENCE)
    models = (problem.outline.formula.text,) * len(errors)
    cv = Scores(models, grid[: len(errors)].copy(), labels, weights, np.sqrt(errors))
    return WideLasso.solving(LassoSettings(cv.penalty, *net), problem, cv)


@documented
def lasso(
    data: Data,
    source: Data = None,
    /,
    *,
    penalty: PerSlope | None = None,
    l1_ratio: float = 1.0,
    standardize: bool = False,
    positive: bool = False,
    folds: Data = None,
    seed: int | None = None,
    **options: Unpack[Keywords],
) -> Lasso:
    """Minimise SSE / 2n + penalty (l1_ratio Σ|w| + (1 - l1_ratio) Σw² / 2) over the slopes w.

    Parameters
    ----------
    data, source
        A formula and a source, arrays X and y, a Gram, or a list of Grams that are the folds.
    penalty
        One number, one for each slope, or a dict by name. If there is none, cross-validation
        chooses one in the same pass.
    l1_ratio
        The absolute values' share of the penalty, from 0 to 1. Under 1 is the elastic net.
    standardize
        Penalise the slopes of columns scaled to unit variance.
    positive
        Keep every slope at zero or above.
    folds, seed
        As for `cross_validate`.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> rows["z"] = [2, 7, 1, 8, 2, 8]
    >>> gr.lasso("y ~ x + z", rows, penalty=2).selected
    ('x', 'z')
    """
    net, parsed = NetPenalty.checked(l1_ratio, standardize, positive), options_of(options)
    threads, folding = executor_of(parsed), Folding(folds, seed)
    if penalty is not None:
        settings = LassoSettings(penalty, *net)
        has_folds = folds is not None or seed is not None or are_grams(data)
        refuse_parts(data, "lasso", effects=False)

        def at_penalty(rows: Rows | None) -> Lasso:
            if has_folds:
                return settings.solve(
                    folds_of(data, source, folds, seed, parsed, rows).total, threads
                )
            return settings.solve(gram_of(data, source, parsed, rows=rows), threads)

        def on_rows(problem: Problem) -> Lasso:
            if has_folds:
                problem.splits(folding)  # wrong folds are refused on either route
            return WideLasso.solving(settings, problem)

        return by_shape(data, source, parsed, on_rows, at_penalty, folding if has_folds else None)

    def chosen(rows: Rows | None) -> Lasso:
        parts = folds_of(data, source, folds, seed, parsed, rows)
        penalties = net.grid(centred_of(parts.total))
        models, rmse = (
            (parts.total.formula.text,) * len(penalties),
            parts.rmse(net.fitter(penalties), threads),
        )
        cv = Scores(models, penalties, parts.labels, parts.weights, rmse)
        return Lasso(parts.total, LassoSettings(cv.penalty, *net), threads, cv)._solved()

    return by_shape(
        data, source, parsed, partial(_chosen_on_rows, net, folding), chosen, folding, is_past_grams
    )


@portable
@dataclass(frozen=True, eq=False, repr=False)
class LassoPath(PenaltyPath):
    """Fits at many penalties. Each array has a row for each, and `path[i]` is a whole `Lasso`."""

    _gram: Gram
    _slopes: Floats
    _net: NetPenalty

    @property
    def nonzero(self) -> Indices:
        """How many slopes are not zero."""
        return np.asarray(np.count_nonzero(self._slopes[0], axis=0))

    @cached_property
    def sse(self) -> Floats:
        """The sums of squared errors."""
        return frozen(rescaled(centred_of(self._gram).sse(self._slopes), 2 * self._gram.exponent))

    def __len__(self) -> int:
        return len(self.penalties)

    def __getitem__(self, place: int) -> Lasso:
        return Lasso(self._gram, LassoSettings(self.penalties[operator.index(place)], *self._net))

    def __iter__(self) -> Iterator[Lasso]:
        return map(self.__getitem__, range(len(self)))

    def to_dict(self) -> Document:
        names = ("names", "penalties", "coef", "nonzero", "sse")
        return {name: plain(getattr(self, name)) for name in names} | self._net._asdict()

    def summary(self) -> Summary:
        title = f"{self._net.kind} path: {self._gram.formula}"
        return self._summary(title, f"Penalties {self._net}", {"not zero": self.nonzero})


@portable
@dataclass(frozen=True, eq=False, repr=False)
class WideLassoPath(LassoPath):
    """Its `_gram` has no sums, and its fits' coefficients are the rows of `coef`."""

    _fits: tuple[Lasso, ...]

    @classmethod
    def of(
        cls, problem: Problem, net: NetPenalty, grid: Floats | None, count: int | None
    ) -> LassoPath:
        require_room_for_path((count or 0) if grid is None else len(grid), problem.size)
        grid, route = grid_for(problem, net, count, False) if grid is None else grid, problem.route
        if problem.summarize and not grid.all():
            raise DeclinedError
        order, coef, fits = (
            np.argsort(-grid, kind="stable"),
            np.empty((len(grid), problem.first + problem.size)),
            {},
        )
        for place, found in zip(
            order.tolist(), route.minima(route.shape(net), grid[order]), strict=True
        ):
            fit = WideLasso.at(problem, LassoSettings(grid[place], *net), found)
            coef[place] = fit.coef
            fits[place] = fit._with(coef=frozen(coef[place]))
        ordered = tuple(fits[place] for place in range(len(grid)))
        return cls(
            ordered[0].names, frozen(grid), frozen(coef), problem.outline, np.zeros(0), net, ordered
        )

    @property
    def nonzero(self) -> Indices:
        return np.asarray(
            np.count_nonzero(self.coef[:, int(self._gram.formula.intercept) :], axis=1)
        )

    @cached_property
    def sse(self) -> Floats:
        return frozen(np.array([fit.sse for fit in self._fits]))

    def __getitem__(self, place: int) -> Lasso:
        return self._fits[operator.index(place)]


@documented
def lasso_path(
    data: Data,
    source: Data = None,
    /,
    *,
    penalties: ArrayLike | None = None,
    count: int | None = None,
    l1_ratio: float = 1.0,
    standardize: bool = False,
    positive: bool = False,
    **options: Unpack[Keywords],
) -> LassoPath:
    """`lasso` at many penalties, each fit starting from the last.

    Parameters
    ----------
    data, source
        A formula and a source, arrays X and y, or a Gram alone.
    penalties
        The penalties. By default they run from the empty fit down to nearly least squares.
    count
        How many default penalties there are.
    l1_ratio, standardize, positive
        As for `lasso`.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> rows["z"] = [2, 7, 1, 8, 2, 8]
    >>> gr.lasso_path("y ~ x + z", rows, penalties=[10, 2, 0.01]).nonzero
    array([0, 2, 2])
    """
    net = NetPenalty.checked(l1_ratio, standardize, positive)
    grid, count = given_or_counted(penalties, count)
    refuse_parts(data, "lasso_path", effects=False)
    parsed = options_of(options)

    def from_gram(rows: Rows | None) -> LassoPath:
        gram = gram_of(data, source, parsed, rows=rows).absorbed(executor_of(parsed))
        centred = centred_of(gram)
        own = net.grid(centred, count) if grid is None else grid
        require_room_for_path(len(own), centred.size)
        slopes = net.slopes(centred, own[:, None])
        return LassoPath(gram.names, frozen(own), frozen(centred.coef(slopes)), gram, slopes, net)

    on_rows = partial(WideLassoPath.of, net=net, grid=grid, count=count)
    return by_shape(data, source, parsed, on_rows, from_gram, suits=is_past_grams)
