"""Models whose coefficients and predictions have Student or normal distributions."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np

from gramian.gram.algebra import Floats
from gramian.inference import distributions
from gramian.inference.prediction import Predictions
from gramian.models.model import Model
from gramian.models.options import SourceOptions, check_options, choice, refuses_alpha
from gramian.sources.foreign import namespace

_KINDS = ("prediction", "confidence")


class UncertainModel(Model):
    @property
    @abstractmethod
    def _degrees(self) -> float:
        """Of the Student distributions; infinite for the normal."""

    @property
    @abstractmethod
    def _coef_scale(self) -> Floats: ...

    @property
    @abstractmethod
    def _noise_scale(self) -> float: ...

    @abstractmethod
    def _whitener(self) -> Floats:
        """Rows that turn a row's functions into q, where noise scale * |q| is its mean's scale."""

    @cached_property
    def _mean_and_whitener(self) -> Floats:
        whitener = self._whitener()
        padding = [] if whitener.shape[1] else [np.zeros_like(self._predictor.mean)]
        return np.concatenate([self._predictor.mean, whitener, *padding], axis=1)

    @refuses_alpha(1)
    def conf_int(self, level: float = 0.95) -> Floats:
        """A row of (low, high) for each coefficient."""
        half = distributions.critical_value(level, self._degrees) * self._coef_scale
        return np.stack([self.coef - half, self.coef + half], axis=1)

    def _scale(self, kind: str, predictions: Predictions) -> Floats:
        variance = predictions.values[1]
        if kind == "prediction":
            with np.errstate(divide="ignore"):
                variance += 1.0 if predictions.weights is None else 1 / predictions.weights
        scale: Floats = namespace(variance).sqrt(variance, out=variance)
        scale *= self._noise_scale
        return scale

    def _bounds(self, kind: str, critical: float, predictions: Predictions) -> Floats:
        mean, half = predictions.values[0], self._scale(kind, predictions)
        half *= critical
        xp = namespace(mean)
        bounds: Floats = xp.empty((len(mean), 2), dtype=mean.dtype, device=mean.device)
        xp.subtract(mean, half, out=bounds[:, 0])
        xp.add(mean, half, out=bounds[:, 1])
        return bounds

    def _interval_maker(self, kind: str, level: float) -> tuple[Floats, Any]:
        critical = distributions.critical_value(level, self._degrees)
        bounds = partial(self._bounds, choice("The kind of interval", kind, _KINDS), critical)
        return self._mean_and_whitener, bounds

    @refuses_alpha(2)
    def interval(
        self,
        new: Any,
        level: float = 0.95,
        kind: str = "prediction",
        *,
        weights: Any = None,
        unseen: str = "error",
        **options: Unpack[SourceOptions],
    ) -> Floats:
        """Rows of (low, high) for a new response, or with `kind="confidence"` for its mean.

        `weights`, a column or an array, are the new rows' precisions; 1 by default.
        """
        check_options(options, SourceOptions)
        combinations, bounds = self._interval_maker(kind, level)
        rows = self._open(new, unseen, {**options, "weights": weights})
        result: Floats = self._for_each_row(rows, combinations, bounds)
        return result

    def distribution(
        self,
        new: Any,
        *,
        weights: Any = None,
        unseen: str = "error",
        **options: Unpack[SourceOptions],
    ) -> Any:
        """The predictive distribution of each row's response, as one frozen SciPy distribution."""
        check_options(options, SourceOptions)
        rows = self._open(new, unseen, {**options, "weights": weights})
        predictions = self._predictions(rows, self._mean_and_whitener)
        scale = self._scale("prediction", predictions)
        return distributions.student(predictions.values[0], scale, self._degrees)
