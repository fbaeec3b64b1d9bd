"""Least squares with bounds on the coefficients, non-negative least squares among them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Unpack

import numpy as np

from gramian.errors import GramianError, listed
from gramian.estimators.base import Settings, immutable
from gramian.estimators.elastic_net import minimize, undetermined
from gramian.estimators.inputs import gram_of, refuse_parts
from gramian.estimators.slopes import PerSlope, SlopeModel, Slopes, by_name, in_order_of
from gramian.execution.open_data import executor_of
from gramian.gram.gram import Gram
from gramian.gram.solutions.centred import Centred, centred_of
from gramian.gram.solutions.shrinkage import scaled_penalties
from gramian.io.codec import Json
from gramian.linalg.matrices import Floats, frozen, rescaled
from gramian.options import Data, Keywords, documented, options_of, real
from gramian.pickles import portable
from gramian.present.summary import Summary, number
from gramian.threads import Threads

Bounds = PerSlope | Sequence[float | None] | Mapping[str, float | None] | None


def _checked(name: str, bound: object, absent: float) -> Json:
    """A number, a list or a dict of them, with None for no bound."""
    if isinstance(bound := by_name(bound), Mapping):
        return {key: _one(f"{name}[{key!r}]", value, absent) for key, value in bound.items()}
    if isinstance(bound, str) or not isinstance(bound, Iterable) or getattr(bound, "ndim", 1) == 0:
        return _one(name, bound, absent)
    return [_one(f"{name}[{place}]", value, absent) for place, value in enumerate(bound)]


def _one(name: str, value: object, absent: float) -> float | None:
    if value is None or (isinstance(value, Real) and float(value) == absent):
        return None
    if not isinstance(value, Real) or not math.isfinite(value):
        raise GramianError(f"{name} must be a finite number, {absent} or None, not {value!r:.60}.")
    return float(value)


def _per_coefficient(name: str, bound: Json, absent: float, gram: Gram) -> Floats:
    names, first = gram.names, int(gram.formula.intercept)
    if isinstance(bound, dict):
        bound = in_order_of(names, bound, None)
    elif not isinstance(bound, list):
        bound = [bound] * (len(names) - first)
    if len(bound) not in (len(names), len(names) - first):
        raise GramianError(
            f"{name} has {len(bound)} values. Give one number, one for each of the "
            f"{len(names) - first} slopes, or one for each coefficient ({listed(names)})."
        )
    padded = [None] * (len(names) - len(bound)) + bound
    return frozen(np.array([absent if value is None else value for value in padded]))


def _slopes(centred: Centred, lower: Floats, upper: Floats, penalty: float) -> Floats:
    low, high = (rescaled(bound[centred.first :], -centred.shifts) for bound in (lower, upper))
    l2 = scaled_penalties(centred, penalty, False)[None]
    return minimize(centred, np.zeros_like(l2), l2, low, high)[:, :, 0]


@portable
@dataclass(frozen=True)
class BoundedSettings(Settings):
    lower: Bounds = None
    upper: Bounds = None
    penalty: float = 0.0

    def __post_init__(self) -> None:
        vars(self).update(
            lower=_checked("lower", self.lower, -math.inf),
            upper=_checked("upper", self.upper, math.inf),
            penalty=real("penalty", self.penalty),
        )

    def solve(self, gram: Gram, threads: Threads) -> Bounded:
        return Bounded(gram, self, threads)._solved()


@immutable
class Bounded(SlopeModel):
    """A bounded least-squares fit. The usual tests do not hold at a bound, so it shows none."""

    settings: BoundedSettings

    estimator, title = "bounded", "Bounded least squares"
    _stored = (*SlopeModel._stored, "lower", "upper")
    _reported = ("lower", "upper", "at_bound", "penalty", "sse", "r2")

    @cached_property
    def _solution(self) -> Slopes:
        lower, upper = self.lower, self.upper
        if (crossed := lower > upper).any():
            j = int(crossed.argmax())
            raise GramianError(
                f"The lower bound of {self.names[j]}, {lower[j]:g}, is above its upper bound, "
                f"{upper[j]:g}."
            )
        centred = centred_of(self.gram)
        slopes = _slopes(centred, lower, upper, self.penalty)
        if centred.first and (np.isfinite(lower[0]) or np.isfinite(upper[0])):
            free = centred.coef(slopes)[0]
            # By convexity, an intercept that would pass a bound does best exactly on it.
            if (held := min(max(free, lower[0]), upper[0])) != free:
                centred = centred_of(self.gram, profile=False)
                low, high = (np.append(held, bound[1:]) for bound in (lower, upper))
                slopes = _slopes(centred, low, high, self.penalty)
        return Slopes(centred, slopes)

    @cached_property
    def lower(self) -> Floats:
        """Each coefficient's lower bound; infinite where there is none."""
        return _per_coefficient("lower", self.settings.lower, -math.inf, self.gram)

    @cached_property
    def upper(self) -> Floats:
        """Each coefficient's upper bound."""
        return _per_coefficient("upper", self.settings.upper, math.inf, self.gram)

    @property
    def penalty(self) -> float:
        """The ridge penalty on the slopes."""
        return self.settings.penalty

    @property
    def at_bound(self) -> tuple[str, ...]:
        """The names of the coefficients that lie on a bound."""
        on_bound = (self.coef == self.lower) | (self.coef == self.upper)
        return tuple(self.names[j] for j in np.flatnonzero(on_bound))

    @cached_property
    def _cautions(self) -> list[str]:
        held = (self.lower == self.upper)[self._profiled.first :] | (self.penalty > 0)
        if not (names := undetermined(self._profiled, held)):
            return []
        return [
            f"Collinear columns: earlier ones explain {listed(names)}, so other coefficients "
            "within the bounds may fit as well as these."
        ]

    def summary(self) -> Summary:
        lower, upper = (
            [number(bound) if math.isfinite(bound) else "" for bound in bounds]
            for bounds in (self.lower, self.upper)
        )
        penalty = f", ridge penalty {number(self.penalty)}" if self.penalty else ""
        facts = [
            f"On a bound: {listed(self.at_bound) or 'none'}",
            f"SSE {number(self.sse)}, R² {number(self.r2)}{penalty}",
        ]
        return self._summary(facts, lower=lower, upper=upper)


@documented
def bounded(
    data: Data,
    source: Data = None,
    /,
    *,
    lower: Bounds = None,
    upper: Bounds = None,
    penalty: float = 0.0,
    **options: Unpack[Keywords],
) -> Bounded:
    """Least squares with each coefficient within its bounds; `lower=0` keeps slopes non-negative.

    Parameters
    ----------
    data, source
        A formula and a source, arrays X and y, or a Gram alone.
    lower, upper
        A number for every slope, one for each slope or each coefficient, or a dict by name. The
        intercept is free unless it is given its own.
    penalty
        A ridge penalty on the slopes.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> rows["z"] = [2, 7, 1, 8, 2, 8]
    >>> gr.bounded("y ~ x + z", rows, lower=0, upper={"x": 1.5}).at_bound
    ('x',)
    """
    if lower is None and upper is None:
        raise GramianError("Give lower, upper or both. lower=0 is non-negative least squares.")
    settings, parsed = BoundedSettings(lower, upper, penalty), options_of(options)
    refuse_parts(data, "bounded", effects=False)
    return settings.solve(gram_of(data, source, parsed), executor_of(parsed))
