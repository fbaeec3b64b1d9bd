"""Intervals and distributions for new rows, from their whitened lengths."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, get_args

import numpy as np

from gramian.gram.projection.predictor import Predictions, Predictor
from gramian.inference import distributions
from gramian.io.foreign import namespace
from gramian.linalg.matrices import Floats
from gramian.options import IntervalKind, choice


class Intervals(NamedTuple):
    """Plain values, which any worker can apply."""

    predictor: Predictor
    combinations: Floats
    """The mean, and then the rows that give q, where `noise` times |q| is the mean's scale."""
    noise: float
    degrees: float
    """Of the Student distributions; infinite for the normal."""

    @classmethod
    def of(cls, predictor: Predictor, whitener: Floats, noise: float, degrees: float) -> Intervals:
        padding = [] if whitener.shape[1] else [np.zeros_like(predictor.mean)]
        return cls(
            predictor, np.concatenate([predictor.mean, whitener, *padding], 1), noise, degrees
        )

    def bounds(self, kind: str, level: float) -> Callable[[Predictions], Floats]:
        """The function from the combinations' results to rows of (low, high)."""
        distributions.critical_value(level, self.degrees)  # which checks the level
        choice("The kind of interval", kind, get_args(IntervalKind))
        return partial(_bounds, kind, self.noise, self.degrees, level)


def degrees_of(
    predictions: Predictions, scale: Floats, noise: float, usual: float
) -> Floats | float:
    """Satterthwaite's for each row, if its variance rests on more than the noise's."""
    if predictions.doubt is None:
        return usual
    with np.errstate(all="ignore"):
        shares = np.nan_to_num(predictions.doubt / np.square(scale / noise))
    return 1 / np.maximum(shares**2 + (1 - shares) ** 2 / usual, 1 / usual)


def scale_of(predictions: Predictions, kind: str, noise: float) -> Floats:
    variance = predictions.values[1]
    if kind == "prediction":
        with np.errstate(divide="ignore"):
            variance += 1.0 if predictions.weights is None else 1 / predictions.weights
    scale: Floats = namespace(variance).sqrt(variance, out=variance)
    scale *= noise
    return scale


def _bounds(
    kind: str, noise: float, usual: float, level: float, predictions: Predictions
) -> Floats:
    mean, half = predictions.values[0], scale_of(predictions, kind, noise)
    half *= distributions.critical_values(level, degrees_of(predictions, half, noise, usual))
    xp = namespace(mean)
    bounds: Floats = xp.empty((len(mean), 2), dtype=mean.dtype, device=mean.device)
    xp.subtract(mean, half, out=bounds[:, 0])
    xp.add(mean, half, out=bounds[:, 1])
    return bounds
