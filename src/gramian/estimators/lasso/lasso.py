"""The lasso and the elastic net, with scikit-learn's objective."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from gramian.errors import listed
from gramian.estimators.base import Settings, immutable
from gramian.estimators.folds import Scores, are_grams, folds_of
from gramian.estimators.inputs import gram_of, refuse_parts
from gramian.estimators.lasso.elastic_net import NetPenalty, undetermined
from gramian.estimators.penalties import PenaltyPath, given_or_counted, not_negative
from gramian.estimators.slopes import PerSlope, SlopeModel, Slopes, as_json, by_name, per_slope
from gramian.execution.open_data import executor_of
from gramian.formula.layout import Indices
from gramian.gram.gram import Gram
from gramian.gram.solutions.centred import centred_of
from gramian.io.codec import Document, plain
from gramian.linalg.matrices import Floats, frozen, rescaled
from gramian.options import Data, Keywords, documented, options_of
from gramian.pickles import portable
from gramian.present.summary import Summary, number
from gramian.threads import Threads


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
        net, first = self.settings.net, int(self.gram.formula.intercept)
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
    threads = executor_of(parsed)
    if penalty is not None:
        settings = LassoSettings(penalty, *net)
        if folds is None and seed is None and not are_grams(data):
            refuse_parts(data, "lasso", effects=False)
            return settings.solve(gram_of(data, source, parsed), threads)
        return settings.solve(folds_of(data, source, folds, seed, parsed).total, threads)
    parts = folds_of(data, source, folds, seed, parsed)
    penalties = net.grid(centred_of(parts.total))
    models, rmse = (
        (parts.total.formula.text,) * len(penalties),
        parts.rmse(net.fitter(penalties), threads),
    )
    cv = Scores(models, penalties, parts.labels, parts.weights, rmse)
    return Lasso(parts.total, LassoSettings(cv.penalty, *net), threads, cv)._solved()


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
    gram = gram_of(data, source, parsed).absorbed(executor_of(parsed))
    centred = centred_of(gram)
    grid = net.grid(centred, count) if grid is None else grid
    slopes = net.slopes(centred, grid[:, None])
    return LassoPath(gram.names, frozen(grid), frozen(centred.coef(slopes)), gram, slopes, net)
