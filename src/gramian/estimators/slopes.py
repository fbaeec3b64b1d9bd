"""What the estimators that solve for slopes, and give the intercept its best value, share."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from gramian.errors import GramianError, listed, unknown_name
from gramian.estimators.model import Model
from gramian.formula.model_matrix import INTERCEPT
from gramian.gram.projection.predictor import Predictor, predictor_of
from gramian.gram.solutions.centred import Centred, centred_of
from gramian.gram.solutions.shrinkage import RidgeSolution
from gramian.io.codec import Json
from gramian.io.foreign import is_a, is_on_device, to_host
from gramian.linalg.matrices import Floats, frozen, rescaled

Item = TypeVar("Item")
PerSlope = ArrayLike | Mapping[str, float]
"""One number for all slopes, one for each, or a dict by name."""


def numbers(name: str, value: object) -> Floats:
    """A number or an array of them, all finite, as a copy in doubles."""
    try:
        array = np.asarray(to_host(value) if is_on_device(value) else value)
    except ValueError:
        raise GramianError(f"{name} is not a rectangular array of numbers.") from None
    if array.dtype.kind not in "fiu":
        raise GramianError(f"{name} must hold numbers, not {value!r:.60}.")
    if not np.isfinite(array).all():
        raise GramianError(f"{name} must be finite, but holds {array[~np.isfinite(array)][0]}.")
    return array.astype(np.float64)


def by_name(value: Any) -> Any:
    """A pandas Series that is indexed by names as a dict, and anything else as it is."""
    named = is_a(value, "pandas", "Series") and all(isinstance(key, str) for key in value.index)
    return value.to_dict() if named else value


def as_json(name: str, value: object) -> Json:
    """A `PerSlope`, checked, as plain numbers."""
    if isinstance(value := by_name(value), Mapping):
        return {key: as_json(name, item) for key, item in value.items()}
    return None if value is None else numbers(name, value).tolist()


def in_order_of(names: tuple[str, ...], values: Mapping[str, Item], absent: Item) -> list[Item]:
    known = set(names)
    if unknown := [key for key in values if key not in known]:
        raise unknown_name("coefficient", str(unknown[0]), names, "the model")
    return [values.get(name, absent) for name in names]


class SlopeNames(Protocol):
    """How many slopes there are, and whether an intercept stands before them."""

    @property
    def first(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def names(self) -> tuple[str, ...]: ...


def per_slope(name: str, value: object, slopes: SlopeNames) -> Floats:
    """One number for all slopes, one for each, or a dict by name in which the others are 0.

    A vector may start with a 0 for the intercept, as the results' own vectors do.
    """
    if isinstance(value, Mapping):
        value = in_order_of((INTERCEPT,) * slopes.first + slopes.names, value, 0.0)
    array = numbers(name, value)
    if array.ndim == 0:
        return np.full(slopes.size, array)
    if slopes.first and array.shape == (1 + slopes.size,):
        if array[0]:
            raise GramianError(
                f"The intercept is never penalised, so its {name} must be 0, not {array[0]:g}."
            )
        return array[1:]
    if array.shape != (slopes.size,):
        raise GramianError(
            f"{name} must be one number, or one for each of the {slopes.size} slopes "
            f"({listed(slopes.names)}), but has shape {array.shape}."
        )
    return array


class Slopes(NamedTuple):
    """A solution, in the Gram's scaled units."""

    centred: Centred
    slopes: Floats


class SlopeModel(Model):
    """A model that is solved for its slopes, with the intercept at its best value for them."""

    _stored = (*Model._stored, "sse", "r2")

    @cached_property
    @abstractmethod
    def _solution(self) -> Slopes | RidgeSolution: ...

    @cached_property
    def coef(self) -> Floats:
        """The coefficients, in the order of `names`."""
        return frozen(self._solution.centred.coef(self._solution.slopes))

    @cached_property
    def _predictor(self) -> Predictor:
        centred, slopes = self._solution.centred, self._solution.slopes
        return predictor_of(self.gram, centred.dependency(slopes), centred.cancels(slopes))

    @cached_property
    def _scaled_sse(self) -> float:
        return float(self._solution.centred.sse(self._solution.slopes)[0])

    @cached_property
    def sse(self) -> float:
        """The (weighted) sum of squared errors on the fitted rows, without any penalty."""
        return float(rescaled(self._scaled_sse, 2 * self.gram.exponent))

    @cached_property
    def _profiled(self) -> Centred:
        centred = self._solution.centred
        return centred if centred.first == self.gram.formula.intercept else centred_of(self.gram)

    @cached_property
    def r2(self) -> float:
        """1 - SSE over the response's sum of squares: about its mean, if there is an intercept."""
        total = self.gram.variation if self.gram.within else self._profiled.total_squares
        return 1 - self._scaled_sse / total if total else math.nan
