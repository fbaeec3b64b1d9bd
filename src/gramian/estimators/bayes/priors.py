"""The priors that `bayes` takes, and the penalties that they amount to."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from gramian.errors import GramianError, listed
from gramian.estimators.bayes.posterior import Noise, precision_of
from gramian.estimators.slopes import numbers
from gramian.gram.gram import Gram
from gramian.gram.solutions.centred import centred_of
from gramian.gram.solutions.shrinkage import HEAVIEST, RidgeSolution, penalty_exponents, shrink
from gramian.io.codec import Document, plain
from gramian.linalg.matrices import frozen, rescaled
from gramian.options import real
from gramian.pickles import portable
from gramian.threads import Threads


@dataclass(frozen=True, eq=False, kw_only=True)
class Prior:
    """A Gaussian belief about the coefficients.

    The intercept is left free, unless `variance` and `mean` have an entry for it, first.
    """

    kind: ClassVar[str]
    """The name in model files."""
    variance: ArrayLike
    """One number, one for each slope, or their covariance matrix."""
    mean: ArrayLike = 0.0
    """One number, or one for each slope."""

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
    def _noise(self) -> Noise:
        raise NotImplementedError

    def to_dict(self) -> Document:
        """The kind and the fields, as plain values."""
        return {"kind": self.kind, **plain(vars(self))}

    def _covers_intercept(self, gram: Gram) -> bool:
        names, first = gram.names, int(gram.formula.intercept)
        size = max(np.shape(self.variance) + np.shape(self.mean), default=len(names) - first)
        if size not in (len(names), len(names) - first):
            also = f", or {len(names)} with the intercept first" if first else ""
            raise GramianError(
                f"The prior is for {size} coefficients, but the model needs {len(names) - first} "
                f"({listed(names[first:])}){also}."
            )
        return size == len(names)

    def _mode(self, gram: Gram, threads: Threads) -> RidgeSolution:
        """The ridge problem whose solution is the posterior mode."""
        centred = centred_of(gram, profile=not self._covers_intercept(gram))
        # σ goes in as a fraction and an exponent, since its square may be out of range.
        fraction, exponent = math.frexp(self._noise.sigma or 1.0)
        exponents = exponent - penalty_exponents(centred)
        variance, mean = np.asarray(self.variance, float), np.asarray(self.mean, float)
        if variance.ndim == 2:
            precision, exponents = precision_of(variance, threads), exponents[:, None] + exponents
            assert precision is not None
        else:
            precision, exponents = np.ones(centred.size) / variance, 2 * exponents
        penalty = np.clip(rescaled(fraction**2 * precision, exponents), -HEAVIEST, HEAVIEST)
        return shrink(centred, penalty, rescaled(mean, -centred.shifts), threads)


@portable
@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianPrior(Prior):
    """w ~ Normal(mean, variance), with noise of a known variance.

    Parameters
    ----------
    variance
        One number, one for each slope, or their covariance matrix. The intercept is left free,
        unless there is an entry for it, first.
    mean
        One number, or one for each.
    noise_variance
        σ².

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> prior = gr.GaussianPrior(variance=0.1, noise_variance=1)
    >>> gr.bayes("y ~ x", rows, prior=prior).coef.round(2)
    array([2.61, 1.28])
    """

    kind = "gaussian"
    noise_variance: float
    """σ²."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.__dict__["noise_variance"] = real("noise_variance", self.noise_variance, 0, True)

    @property
    def _noise(self) -> Noise:
        return Noise(math.sqrt(self.noise_variance))


@portable
@dataclass(frozen=True, eq=False, kw_only=True)
class NormalInverseGamma(Prior):
    """σ² ~ InverseGamma(shape, scale), and w | σ² ~ Normal(mean, σ² variance).

    Parameters
    ----------
    variance, mean
        As for `GaussianPrior`.
    shape, scale
        Of the prior on σ². With neither, p(σ²) ∝ 1/σ².

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> prior = gr.NormalInverseGamma(variance=10, shape=2, scale=1)
    >>> gr.bayes("y ~ x", rows, prior=prior).df
    9.0
    """

    kind = "normal_inverse_gamma"
    shape: float | None = None
    """The shape of the prior on σ²."""
    scale: float | None = None
    """Its scale."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.shape is None) != (self.scale is None):
            raise GramianError("Give the noise's prior both a shape and a scale, or neither.")
        if self.shape is not None:
            for name in ("shape", "scale"):
                self.__dict__[name] = real(f"The prior's {name}", getattr(self, name), 0, True)

    @property
    def _noise(self) -> Noise:
        return Noise(None, self.shape or 0.0, self.scale or 0.0)
