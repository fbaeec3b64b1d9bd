"""Ridge regression: the posterior mode under a Gaussian prior on the slopes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from gramian.errors import listed
from gramian.gram.algebra import Floats
from gramian.gram.gram import Gram, frozen
from gramian.models.centred import CentredModel, by_name, numbers, per_slope
from gramian.models.inputs import gram_of
from gramian.models.model import Model, plain
from gramian.models.opening import executor_of
from gramian.models.options import Options, real
from gramian.models.penalties import PenaltyPath, given_or_counted, not_negative
from gramian.passes import Threads
from gramian.present.summary import Summary, number
from gramian.solvers.centred import Centred, centred_of, rescaled
from gramian.solvers.choosing import gcv_of, penalty_by_gcv
from gramian.solvers.ridge import Shrunk, penalty_exponents, scaled_penalties, shrink
from gramian.solvers.spectrum import spectrum_of

_PATH_LENGTH = 50


def _as_plain(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_plain(name, item) for key, item in value.items()}
    return None if value is None else numbers(name, value).tolist()


def _scaled_mean(prior_mean: Any, centred: Centred) -> Floats | None:
    if prior_mean is None:
        return None
    return rescaled(per_slope("prior_mean", prior_mean, centred), -centred.shifts)


class Ridge(CentredModel):
    """A ridge fit. Its coefficients are biased by design, so it shows no tests."""

    estimator, title = "ridge", "Ridge"
    reported = (*Model.reported, "penalty", "chosen_penalty", "effective_df", "sse", "r2", "gcv")
    chosen_penalty: float | None
    """The one penalty that cross-validation chose, on the columns it used; None if it was given."""
    _shrunk: Shrunk
    _asked: dict[str, Any]

    def __init__(
        self, gram: Gram, asked: dict[str, Any], threads: Threads, chosen: float | None = None
    ) -> None:
        centred, standardize = centred_of(gram), asked["standardize"]
        mean, penalty = _scaled_mean(asked["prior_mean"], centred), asked["penalty"]
        if penalty is None:
            if chosen is None:
                chosen = penalty_by_gcv(spectrum_of(centred, standardize, mean, threads))
            penalty = chosen
        penalties = scaled_penalties(centred, per_slope("penalty", penalty, centred), standardize)
        shrunk = shrink(centred, penalties, mean, threads)
        state = {"_centred": centred, "_slopes": shrunk.slopes, "_shrunk": shrunk}
        super().__init__(gram, **state, _asked=asked, chosen_penalty=chosen)

    def _settings(self) -> dict[str, Any]:
        return {**self._asked, "chosen_penalty": self.chosen_penalty}

    @classmethod
    def _restore(cls, gram: Gram, settings: dict[str, Any]) -> Ridge:
        asked = _checked(settings["penalty"], settings["prior_mean"], settings["standardize"])
        chosen = settings["chosen_penalty"]
        return cls(gram, asked, Threads(), None if chosen is None else real("penalty", chosen))

    def _request(self) -> dict[str, Any]:
        return self._asked

    def _refit(self, gram: Gram) -> Ridge:
        return ridge(gram, **self._asked)

    @cached_property
    def penalty(self) -> Floats:
        """Each coefficient's penalty in raw units, 0 for the intercept. `ridge` takes it back."""
        raw = rescaled(self._shrunk.penalty, 2 * penalty_exponents(self._centred))
        return frozen(np.append(np.zeros(self._centred.first), raw))

    @cached_property
    def effective_df(self) -> float:
        """The trace of the hat matrix, with the intercept: the rank, if there is no penalty."""
        return self._shrunk.effective_df

    @property
    def gcv(self) -> float:
        """The generalised cross-validation score, n SSE / (n - effective_df)²."""
        free = self.nobs - self.effective_df
        return self.nobs * self.sse / free**2 if free > 0 else math.nan

    def _cautions(self) -> list[str]:
        if not (names := self._shrunk.undetermined):
            return []
        return [
            f"Collinear columns: earlier ones explain {listed(names)}, and the penalty is too "
            "small to settle the matter. Each stays at its prior mean, 0 by default."
        ]

    def summary(self) -> Summary:
        values = zip(self.names, self.coef, self.penalty, strict=True)
        rows = [(name, number(estimate), number(penalty)) for name, estimate, penalty in values]
        columns = "standardised" if self._asked["standardize"] else "raw"
        facts = [
            f"Effective degrees of freedom {number(self.effective_df)}",
            f"SSE {number(self.sse)}, R² {number(self.r2)}, GCV {number(self.gcv)}",
        ]
        if self.chosen_penalty is not None:
            chosen = f"Penalty {number(self.chosen_penalty)} on {columns} columns"
            facts.insert(0, f"{chosen}, chosen by generalised cross-validation")
        header = ("term", "estimate", "penalty")
        return super().summary()._replace(header=header, rows=rows, facts=facts)


def _checked(penalty: Any, prior_mean: Any, standardize: bool | None) -> dict[str, Any]:
    if penalty is not None:
        not_negative("penalty", penalty)
    return {
        "penalty": _as_plain("penalty", penalty),
        "prior_mean": _as_plain("prior_mean", prior_mean),
        "standardize": penalty is None if standardize is None else bool(standardize),
    }


def ridge(
    data: Any,
    source: Any = None,
    /,
    *,
    penalty: Any = None,
    prior_mean: Any = None,
    standardize: bool | None = None,
    **options: Unpack[Options],
) -> Ridge:
    """Minimise SSE + Σ penalty (w - prior_mean)² over the slopes w; the intercept is free.

    `penalty` and `prior_mean` are each a number, one for each slope, or a dict by name. With
    `standardize`, a penalty applies to the slopes of columns scaled to unit variance. With no
    `penalty`, generalised cross-validation chooses one, on standardised columns by default.
    """
    asked = _checked(by_name(penalty), by_name(prior_mean), standardize)
    return Ridge(gram_of(data, source, options), asked, executor_of(options))._warned()


@dataclass(frozen=True, eq=False, repr=False)
class RidgePath(PenaltyPath):
    """Ridge fits at many penalties. Each array has a row for each penalty."""

    names: tuple[str, ...]
    penalties: Floats
    coef: Floats
    effective_df: Floats
    sse: Floats
    gcv: Floats
    standardize: bool

    def to_dict(self) -> dict[str, Any]:
        values: dict[str, Any] = plain(vars(self))
        return values

    def summary(self) -> Summary:
        lead = f"Penalties on {'standardised' if self.standardize else 'raw'} columns"
        return self._summary("Ridge path", lead, {"df": self.effective_df, "GCV": self.gcv})


def ridge_path(
    data: Any,
    source: Any = None,
    /,
    *,
    penalties: Any = None,
    count: int | None = None,
    prior_mean: Any = None,
    standardize: bool | None = None,
    **options: Unpack[Options],
) -> RidgePath:
    """`ridge` at each of `penalties`, from one factorisation.

    With no `penalties`, `count` of them (50) run from a nearly empty fit down to nearly least
    squares, on standardised columns by default.
    """
    standardize = penalties is None if standardize is None else bool(standardize)
    penalties, count = given_or_counted(penalties, count)
    centred = centred_of(gram_of(data, source, options))
    mean = _scaled_mean(by_name(prior_mean), centred)
    spectrum = spectrum_of(centred, standardize, mean, executor_of(options))
    if penalties is None:
        penalties = np.geomspace(*spectrum.span(1e-3, 1e3)[::-1], count or _PATH_LENGTH)
    squares = (spectrum.sse(penalties), gcv_of(spectrum, penalties)[0])
    sse, gcv = (frozen(rescaled(values, 2 * centred.exponent)) for values in squares)
    coef, df = centred.coef(spectrum.slopes(penalties)), spectrum.effective_df(penalties)
    return RidgePath(
        centred.gram.names, frozen(penalties), frozen(coef), frozen(df), sse, gcv, standardize
    )
