"""What the estimators that solve for slopes, and give the intercept its best value, share."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from gramian.errors import GramianError, listed, unknown_name
from gramian.gram.algebra import Floats
from gramian.gram.gram import frozen
from gramian.inference.prediction import Predictor, predictor_of
from gramian.models.cautions import CautiousModel
from gramian.solvers.centred import Centred, rescaled
from gramian.sources.foreign import is_a, is_on_device, to_host


def numbers(name: str, value: Any) -> Floats:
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


def in_order_of(names: tuple[str, ...], values: Mapping[str, Any], absent: Any) -> list[Any]:
    known = set(names)
    if unknown := [key for key in values if key not in known]:
        raise unknown_name("coefficient", str(unknown[0]), names, "the model")
    return [values.get(name, absent) for name in names]


def per_slope(name: str, value: Any, centred: Centred) -> Floats:
    """One number for all slopes, one for each, or a dict by name in which the others are 0.

    A vector may start with a 0 for the intercept, as the results' own vectors do.
    """
    names = centred.gram.names
    if isinstance(value, Mapping):
        value = in_order_of(names, value, 0.0)
    array = numbers(name, value)
    if array.ndim == 0:
        return np.full(centred.size, array)
    if centred.first and array.shape == (len(names),):
        if array[0]:
            raise GramianError(
                f"The intercept is never penalised, so its {name} must be 0, not {array[0]:g}."
            )
        return array[1:]
    if array.shape != (centred.size,):
        raise GramianError(
            f"{name} must be one number, or one for each of the {centred.size} slopes "
            f"({listed(centred.names)}), but has shape {array.shape}."
        )
    return array


class CentredModel(CautiousModel):
    """Give `Model.__init__` the state `_centred` and `_slopes`, the latter in scaled units."""

    _centred: Centred
    _slopes: Floats

    @cached_property
    def coef(self) -> Floats:
        """The coefficients, in the order of `names`."""
        return frozen(self._centred.coef(self._slopes))

    @cached_property
    def _predictor(self) -> Predictor:
        centred, slopes = self._centred, self._slopes
        return predictor_of(self.gram, centred.dependency(slopes), centred.cancels(slopes))

    @cached_property
    def _scaled_sse(self) -> float:
        return float(self._centred.sse(self._slopes)[0])

    @property
    def sse(self) -> float:
        """The (weighted) sum of squared errors on the fitted rows, without any penalty."""
        return float(rescaled(self._scaled_sse, 2 * self._centred.exponent))

    @property
    def r2(self) -> float:
        """1 - SSE over the response's sum of squares: about its mean, if there is an intercept."""
        total = float(self._centred.matrix[0, -1, -1])
        return 1 - self._scaled_sse / total if total else math.nan
