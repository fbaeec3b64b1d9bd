"""Least squares with bounds on the coefficients, non-negative least squares among them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from gramian.errors import GramianError, listed
from gramian.gram.algebra import Floats
from gramian.gram.gram import Gram, frozen
from gramian.models.centred import CentredModel, by_name, in_order_of
from gramian.models.inputs import gram_of
from gramian.models.model import Model
from gramian.models.options import Options, real
from gramian.present.summary import Summary, number
from gramian.solvers.centred import Centred, centred_of, rescaled
from gramian.solvers.constrained import minimize, undetermined
from gramian.solvers.ridge import scaled_penalties


def _checked(name: str, bound: Any, absent: float) -> Any:
    """A number, a list or a dict of them, with None for no bound."""
    if isinstance(bound := by_name(bound), Mapping):
        return {key: _one(f"{name}[{key!r}]", value, absent) for key, value in bound.items()}
    if isinstance(bound, str) or not np.iterable(bound):
        return _one(name, bound, absent)
    return [_one(f"{name}[{place}]", value, absent) for place, value in enumerate(bound)]


def _one(name: str, value: Any, absent: float) -> float | None:
    numeric = isinstance(value, int | float | np.integer | np.floating)
    if value is None or (numeric and value == absent):
        return None
    if not numeric or not math.isfinite(value):
        raise GramianError(f"{name} must be a finite number, {absent} or None, not {value!r:.60}.")
    return float(value)


def _per_coefficient(name: str, bound: Any, absent: float, gram: Gram) -> Floats:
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


class Bounded(CentredModel):
    """A bounded least-squares fit. The usual tests do not hold at a bound, so it shows none."""

    estimator, title = "bounded", "Bounded least squares"
    reported = (*Model.reported, "lower", "upper", "at_bound", "penalty", "sse", "r2")
    lower: Floats
    upper: Floats
    """One for each coefficient; infinite where there is none."""
    penalty: float
    _asked: dict[str, Any]
    _profiled: Centred

    def __init__(self, gram: Gram, asked: dict[str, Any]) -> None:
        lower = _per_coefficient("lower", asked["lower"], -math.inf, gram)
        upper = _per_coefficient("upper", asked["upper"], math.inf, gram)
        for j in np.flatnonzero(lower > upper):
            raise GramianError(
                f"The lower bound of {gram.names[j]}, {lower[j]:g}, is above its upper bound, "
                f"{upper[j]:g}."
            )
        centred = profiled = centred_of(gram)
        slopes = _slopes(centred, lower, upper, asked["penalty"])
        if centred.first and (np.isfinite(lower[0]) or np.isfinite(upper[0])):
            free = centred.coef(slopes)[0]
            # By convexity, an intercept that would pass a bound does best exactly on it.
            if (held := min(max(free, lower[0]), upper[0])) != free:
                centred = centred_of(gram, profile=False)
                low, high = (np.append(held, bound[1:]) for bound in (lower, upper))
                slopes = _slopes(centred, low, high, asked["penalty"])
        state = {"_centred": centred, "_slopes": slopes, "_profiled": profiled, "_asked": asked}
        super().__init__(gram, **state, lower=lower, upper=upper, penalty=asked["penalty"])

    def _settings(self) -> dict[str, Any]:
        return self._asked

    @classmethod
    def _restore(cls, gram: Gram, settings: dict[str, Any]) -> Bounded:
        return cls(gram, request(settings["lower"], settings["upper"], settings["penalty"]))

    def _request(self) -> dict[str, Any]:
        return self._asked

    def _refit(self, gram: Gram) -> Bounded:
        return Bounded(gram, self._asked)

    @property
    def r2(self) -> float:
        total = float(self._profiled.matrix[0, -1, -1])
        return 1 - self._scaled_sse / total if total else math.nan

    @property
    def at_bound(self) -> tuple[str, ...]:
        """The names of the coefficients that lie on a bound."""
        on_bound = (self.coef == self.lower) | (self.coef == self.upper)
        return tuple(self.names[j] for j in np.flatnonzero(on_bound))

    def _cautions(self) -> list[str]:
        held = (self.lower == self.upper)[self._profiled.first :] | (self.penalty > 0)
        if not (names := undetermined(self._profiled, held)):
            return []
        return [
            f"Collinear columns: earlier ones explain {listed(names)}, so other coefficients "
            "within the bounds may fit as well as these."
        ]

    def summary(self) -> Summary:
        rows = [
            (name, number(value), *(number(b) * math.isfinite(b) for b in (low, high)))
            for name, value, low, high in zip(
                self.names, self.coef, self.lower, self.upper, strict=True
            )
        ]
        facts = [
            f"On a bound: {listed(self.at_bound) or 'none'}",
            f"SSE {number(self.sse)}, R² {number(self.r2)}"
            + f", ridge penalty {number(self.penalty)}" * (self.penalty > 0),
        ]
        header = ("term", "estimate", "lower", "upper")
        return super().summary()._replace(header=header, rows=rows, facts=facts)


def request(lower: Any, upper: Any, penalty: Any) -> dict[str, Any]:
    bounds = {
        "lower": _checked("lower", lower, -math.inf),
        "upper": _checked("upper", upper, math.inf),
    }
    return {**bounds, "penalty": real("penalty", penalty)}


def bounded(
    data: Any,
    source: Any = None,
    /,
    *,
    lower: Any = None,
    upper: Any = None,
    penalty: float = 0.0,
    **options: Unpack[Options],
) -> Bounded:
    """Minimise SSE, plus any ridge `penalty` times Σw², with each coefficient within its bounds.

    A bound is a number for every slope, one for each slope or each coefficient, or a dict by name.
    The intercept is free unless it is given its own. `lower=0` is non-negative least squares.
    """
    if lower is None and upper is None:
        raise GramianError("Give lower, upper or both. lower=0 is non-negative least squares.")
    asked = request(lower, upper, penalty)
    return Bounded(gram_of(data, source, options), asked)._warned()
