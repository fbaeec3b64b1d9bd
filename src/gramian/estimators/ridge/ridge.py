"""Ridge regression: the posterior mode under a Gaussian prior on the slopes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from gramian.errors import listed
from gramian.estimators.base import Settings, immutable
from gramian.estimators.inputs import gram_of, refuse_parts
from gramian.estimators.penalties import PenaltyPath, given_or_counted, not_negative
from gramian.estimators.ridge.criteria import default_penalties, gcv_of, penalty_by_gcv
from gramian.estimators.ridge.on_rows import path_on_rows, ridge_on_rows
from gramian.estimators.slopes import PerSlope, SlopeModel, as_json, by_name, per_slope
from gramian.estimators.wide.model import WideModel
from gramian.estimators.wide.problem import Problem
from gramian.estimators.wide.routing import by_shape
from gramian.execution.open_data import executor_of
from gramian.execution.rows import Rows
from gramian.formula.model_matrix import INTERCEPT
from gramian.gram.gram import Gram
from gramian.gram.solutions.centred import Centred, centred_of
from gramian.gram.solutions.shrinkage import (
    RidgeSolution,
    penalty_exponents,
    scaled_penalties,
    shrink,
)
from gramian.gram.solutions.spectrum import spectrum_of
from gramian.io.codec import Document, plain
from gramian.linalg.matrices import Floats, frozen, rescaled
from gramian.options import Data, Keywords, documented, options_of
from gramian.pickles import portable
from gramian.present.summary import Summary, number
from gramian.threads import Threads


def _scaled_mean(prior_mean: object, centred: Centred) -> Floats | None:
    if prior_mean is None:
        return None
    return rescaled(per_slope("prior_mean", prior_mean, centred), -centred.shifts)


@portable
@dataclass(frozen=True)
class RidgeSettings(Settings):
    penalty: PerSlope | None = None
    prior_mean: PerSlope | None = None
    standardize: bool | None = None

    def __post_init__(self) -> None:
        if self.penalty is not None:
            not_negative("penalty", by_name(self.penalty))
        vars(self).update(
            penalty=as_json("penalty", self.penalty),
            prior_mean=as_json("prior_mean", self.prior_mean),
            standardize=self.penalty is None
            if self.standardize is None
            else bool(self.standardize),
        )

    def solve(self, gram: Gram, threads: Threads) -> Ridge:
        return Ridge(gram, self, threads)._solved()


@immutable
class Ridge(SlopeModel):
    """A ridge fit. Its coefficients are biased by design, so it shows no tests."""

    settings: RidgeSettings

    estimator, title = "ridge", "Ridge"
    _stored = (*SlopeModel._stored, "penalty", "chosen_penalty", "effective_df")
    _reported = ("penalty", "chosen_penalty", "effective_df", "sse", "r2", "gcv")

    @cached_property
    def _centred(self) -> Centred:
        return centred_of(self.gram)

    @cached_property
    def chosen_penalty(self) -> float | None:
        """The one penalty that cross-validation chose, on the columns it used; None if given."""
        if self.settings.penalty is not None:
            return None
        mean, standardize = (
            _scaled_mean(self.settings.prior_mean, self._centred),
            bool(self.settings.standardize),
        )
        return penalty_by_gcv(spectrum_of(self._centred, standardize, mean, self._threads))

    @cached_property
    def _solution(self) -> RidgeSolution:
        centred, settings = self._centred, self.settings
        penalty = self.chosen_penalty if settings.penalty is None else settings.penalty
        raw, mean = (
            per_slope("penalty", penalty, centred),
            _scaled_mean(settings.prior_mean, centred),
        )
        penalties = scaled_penalties(centred, raw, bool(settings.standardize))
        return shrink(centred, penalties, mean, self._threads)

    @cached_property
    def penalty(self) -> Floats:
        """Each coefficient's penalty in raw units, 0 for the intercept. `ridge` takes it back."""
        raw = rescaled(self._solution.penalty, 2 * penalty_exponents(self._centred))
        return frozen(np.append(np.zeros(self._centred.first), raw))

    @cached_property
    def effective_df(self) -> float:
        """The trace of the hat matrix, with the intercept: the rank, if there is no penalty."""
        return self._solution.effective_df

    @property
    def gcv(self) -> float:
        """The generalised cross-validation score, n SSE / (n - effective_df)²."""
        free = self.nobs - self.effective_df
        return self.nobs * self.sse / free / free if free > 0 else math.nan

    @cached_property
    def _cautions(self) -> list[str]:
        if not (names := self._solution.undetermined):
            return []
        return [
            f"Collinear columns: earlier ones explain {listed(names)}, and the penalty is too "
            "small to settle the matter. Each stays at its prior mean, 0 by default."
        ]

    @property
    def _choice(self) -> str:
        return "generalised cross-validation"

    def summary(self) -> Summary:
        columns = "standardised" if self.settings.standardize else "raw"
        facts = [
            f"Effective degrees of freedom {number(self.effective_df)}",
            f"SSE {number(self.sse)}, R² {number(self.r2)}, GCV {number(self.gcv)}",
        ]
        if self.chosen_penalty is not None:
            chosen = f"Penalty {number(self.chosen_penalty)} on {columns} columns"
            facts.insert(0, f"{chosen}, chosen by {self._choice}")
        return self._summary(facts, penalty=self.penalty)


class WideRidge(WideModel, Ridge):
    """Its `effective_df` takes a spectrum, and so is found only when it is asked for."""

    _effective_df: Callable[[], float]

    @classmethod
    def solving(cls, settings: RidgeSettings, problem: Problem) -> Ridge:
        found = ridge_on_rows(
            problem, settings.penalty, settings.prior_mean, bool(settings.standardize)
        )
        penalty = frozen(np.append(np.zeros(problem.first), found.penalties))
        known = {
            "penalty": penalty,
            "chosen_penalty": found.chosen,
            "_effective_df": found.effective_df,
        }
        return cls.of(problem, settings, found.slopes, found.progress, **known)

    @cached_property
    def effective_df(self) -> float:
        return vars(self).pop("_effective_df")()  # type: ignore[no-any-return]

    @property
    def _choice(self) -> str:
        by_folds = min(self._shape.slopes, self._outline.counts.rows) > self._shape.limit
        return "cross-validation on 5 folds" if by_folds else super()._choice


@documented
def ridge(
    data: Data,
    source: Data = None,
    /,
    *,
    penalty: PerSlope | None = None,
    prior_mean: PerSlope | None = None,
    standardize: bool | None = None,
    **options: Unpack[Keywords],
) -> Ridge:
    """Minimise SSE + Σ penalty (w - prior_mean)² over the slopes w. The intercept is free.

    Parameters
    ----------
    data, source
        A formula and a source, arrays X and y, or a Gram alone.
    penalty
        One number, one for each slope, or a dict by name. If there is none, generalised
        cross-validation chooses one.
    prior_mean
        What the slopes are shrunk towards, in the same forms; 0 by default.
    standardize
        Penalise the slopes of columns scaled to unit variance; the default if no penalty is given.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> rows["z"] = [2, 7, 1, 8, 2, 8]
    >>> gr.ridge("y ~ x + z", rows, penalty=10).coef.round(2)
    array([1.93, 1.2 , 0.21])
    """
    refuse_parts(data, "ridge", effects=False)
    settings, parsed = RidgeSettings(penalty, prior_mean, standardize), options_of(options)

    def from_gram(rows: Rows | None) -> Ridge:
        return settings.solve(gram_of(data, source, parsed, rows=rows), executor_of(parsed))

    return by_shape(data, source, parsed, partial(WideRidge.solving, settings), from_gram)


@portable
@dataclass(frozen=True, eq=False, repr=False)
class RidgePath(PenaltyPath):
    """Ridge fits at many penalties. Each array has a row for each penalty."""

    effective_df: Floats
    """The traces of the hat matrices."""
    sse: Floats
    """The sums of squared errors."""
    gcv: Floats
    """The generalised cross-validation scores."""
    standardize: bool
    """Whether the penalties are on standardised columns."""

    def to_dict(self) -> Document:
        return dict(plain(vars(self)))

    def summary(self) -> Summary:
        lead = f"Penalties on {'standardised' if self.standardize else 'raw'} columns"
        return self._summary("Ridge path", lead, {"df": self.effective_df, "GCV": self.gcv})


@documented
def ridge_path(
    data: Data,
    source: Data = None,
    /,
    *,
    penalties: ArrayLike | None = None,
    count: int | None = None,
    prior_mean: PerSlope | None = None,
    standardize: bool | None = None,
    **options: Unpack[Keywords],
) -> RidgePath:
    """`ridge` at many penalties, from one factorisation.

    Parameters
    ----------
    data, source
        A formula and a source, arrays X and y, or a Gram alone.
    penalties
        The penalties. By default they run from a nearly empty fit down to nearly least squares.
    count
        How many default penalties there are; 50 by default.
    prior_mean, standardize
        As for `ridge`.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> gr.ridge_path("y ~ x", rows, penalties=[10, 0]).coef[:, 1].round(2)
    array([1.28, 2.02])
    """
    refuse_parts(data, "ridge_path", effects=False)
    parsed = options_of(options)
    standardize = penalties is None if standardize is None else bool(standardize)
    grid, count = given_or_counted(penalties, count)

    def from_gram(rows: Rows | None) -> RidgePath:
        centred = centred_of(gram_of(data, source, parsed, rows=rows).absorbed(executor_of(parsed)))
        mean = _scaled_mean(by_name(prior_mean), centred)
        spectrum = spectrum_of(centred, standardize, mean, executor_of(parsed))
        own = default_penalties(spectrum, count) if grid is None else grid
        sse, gcv = (
            rescaled(v, 2 * centred.exponent) for v in (spectrum.sse(own), gcv_of(spectrum, own)[0])
        )
        values = own, centred.coef(spectrum.slopes(own)), spectrum.effective_df(own), sse, gcv
        return _path(centred.gram.names, values, standardize)

    def from_rows(problem: Problem) -> RidgePath:
        values = path_on_rows(problem, grid, count, by_name(prior_mean), standardize)
        return _path((INTERCEPT,) * problem.first + problem.names, values, standardize)

    return by_shape(data, source, parsed, from_rows, from_gram)


def _path(names: tuple[str, ...], values: tuple[Floats, ...], standardize: bool) -> RidgePath:
    penalties, coef, df, sse, gcv = map(frozen, values)
    return RidgePath(names, penalties, coef, df, sse, gcv, standardize)
