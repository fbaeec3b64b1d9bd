"""The priors that `bayes` takes, and the penalties that they amount to."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gramian.errors import GramianError, listed
from gramian.gram.gram import Gram, frozen
from gramian.inference.posterior import Noise, precision_of
from gramian.models.centred import numbers
from gramian.models.model import plain
from gramian.models.options import real
from gramian.passes import Threads
from gramian.solvers.centred import centred_of, rescaled
from gramian.solvers.ridge import HEAVIEST, Shrunk, penalty_exponents, shrink


@dataclass(frozen=True, eq=False, kw_only=True)
class Prior:
    """A Gaussian belief about the coefficients.

    `variance` is one number, one for each slope, or their covariance matrix, and `mean` one number
    or one for each. The intercept is left free, unless they have an entry for it, first.
    """

    kind: ClassVar[str]
    variance: Any
    mean: Any = 0.0

    def __post_init__(self) -> None:
        variance = numbers("The prior's variance", self.variance)
        mean = numbers("The prior's mean", self.mean)
        if variance.ndim > 2 or len({*variance.shape, *mean.shape}) > 1 or mean.ndim > 1:
            raise GramianError(
                f"The prior's mean has shape {mean.shape} and its variance {variance.shape}. For k "
                "coefficients each may be one number or k of them, and the variance k by k."
            )
        if variance.ndim < 2 and not (variance > 0).all():
            raise GramianError(f"The prior's variance must be above 0, not {variance.min():g}.")
        if variance.ndim == 2:
            roots = np.sqrt(np.abs(variance.diagonal()))
            if (np.abs(variance - variance.T) > 1e-9 * np.outer(roots, roots)).any():
                raise GramianError("The prior's covariance matrix is not symmetric.")
            variance = variance + (variance.T - variance) / 2
            if precision_of(variance, Threads()) is None:
                raise GramianError("The prior's covariance matrix is not positive definite.")
        self.__dict__.update(variance=frozen(variance), mean=frozen(mean))

    @property
    def noise(self) -> Noise:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, **plain(vars(self))}

    def _covers_intercept(self, gram: Gram) -> bool:
        names, first = gram.names, int(gram.formula.intercept)
        size = max(self.variance.shape + self.mean.shape, default=len(names) - first)
        if size not in (len(names), len(names) - first):
            also = f", or {len(names)} with the intercept first" * first
            raise GramianError(
                f"The prior is for {size} coefficients, but the model needs {len(names) - first} "
                f"({listed(names[first:])}){also}."
            )
        return size == len(names)

    def shrunk(self, gram: Gram, threads: Threads) -> Shrunk:
        """The ridge problem whose solution is the posterior mode."""
        centred = centred_of(gram, profile=not self._covers_intercept(gram))
        # σ goes in as a fraction and an exponent, since its square may be out of range.
        fraction, exponent = math.frexp(self.noise.sigma or 1.0)
        exponents = exponent - penalty_exponents(centred)
        if self.variance.ndim == 2:
            precision, exponents = (
                precision_of(self.variance, threads),
                exponents[:, None] + exponents,
            )
            assert precision is not None
        else:
            precision, exponents = np.ones(centred.size) / self.variance, 2 * exponents
        penalty = np.clip(rescaled(fraction**2 * precision, exponents), -HEAVIEST, HEAVIEST)
        return shrink(centred, penalty, rescaled(self.mean, -centred.shifts), threads)


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianPrior(Prior):
    """w ~ Normal(mean, variance), with noise of a known variance. See `Prior` for the shapes."""

    kind = "gaussian"
    noise_variance: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self.__dict__["noise_variance"] = real("noise_variance", self.noise_variance, 0, True)

    @property
    def noise(self) -> Noise:
        return Noise(math.sqrt(self.noise_variance))


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalInverseGamma(Prior):
    """σ² ~ InverseGamma(shape, scale), and w | σ² ~ Normal(mean, σ² variance).

    With neither `shape` nor `scale`, p(σ²) ∝ 1/σ². See `Prior` for the shapes of the others.
    """

    kind = "normal_inverse_gamma"
    shape: float | None = None
    scale: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.shape is None) != (self.scale is None):
            raise GramianError("Give the noise's prior both a shape and a scale, or neither.")
        if self.shape is not None:
            for name in ("shape", "scale"):
                self.__dict__[name] = real(f"The prior's {name}", getattr(self, name), 0, True)

    @property
    def noise(self) -> Noise:
        return Noise(None, self.shape or 0.0, self.scale or 0.0)


def prior_from(description: Any) -> Any:
    """The prior that `Prior.to_dict` described; anything else as it is."""
    if not isinstance(description, dict):
        return description
    kinds = {prior.kind: prior for prior in (GaussianPrior, NormalInverseGamma)}
    fields: dict[str, Any] = dict(description)
    return kinds[str(fields.pop("kind"))](**fields)
