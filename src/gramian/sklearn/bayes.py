"""Bayesian ridge regression."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from sklearn import linear_model

from gramian.gram.algebra import Floats
from gramian.gram.gram import Gram
from gramian.kernels.frame import ORIGIN
from gramian.models.bayes import GaussianPrior, Posterior
from gramian.passes import Threads
from gramian.sklearn.base import ANY, Deferred, GramEstimator
from gramian.sklearn.data import Wide
from gramian.solvers.centred import centred_of, rescaled
from gramian.solvers.evidence import (
    Precision,
    Problem,
    iterate_precisions,
    problem_of_rows,
    problem_of_spectrum,
)
from gramian.solvers.spectrum import spectrum_of

_PRIORS = ("alpha_1", "alpha_2", "lambda_1", "lambda_2", "alpha_init", "lambda_init")


def _posterior(gram: Gram, noise: float, slopes: float, threads: Threads) -> Posterior:
    return Posterior(gram, GaussianPrior(variance=1 / slopes, noise_variance=1 / noise), threads)


class BayesianRidge(GramEstimator, linear_model.BayesianRidge):  # type: ignore[misc]
    """The posterior at the precisions of noise and slopes that maximise the evidence."""

    _honoured: ClassVar = dict.fromkeys(
        (*_PRIORS, "max_iter", "tol", "compute_score", "fit_intercept", "copy_X"), ANY
    )
    _several_targets = False

    def _iterate(self, problem: Problem) -> Floats:
        """Set the precisions, and return the slopes."""
        self.alpha_, self.lambda_, scores, slopes = iterate_precisions(
            problem,
            Precision(self.alpha_init, self.alpha_1, self.alpha_2),
            Precision(self.lambda_init, self.lambda_1, self.lambda_2),
            self.max_iter,
            self.tol,
        )
        self.n_iter_, self.X_scale_ = len(scores) - 1, np.ones(len(slopes))
        self.scores_: Any = np.array(scores) if self.compute_score else []
        return slopes

    def _solve_wide(self, wide: Wide, flat_y: bool) -> None:
        slopes = self._iterate(problem_of_rows(wide.space))
        self._set_coef(wide.space.coef(slopes[:, None]), flat_y)
        self.X_offset_ = wide.space.means

    def _solve(self, gram: Gram, flat_y: bool) -> None:
        centred, threads = centred_of(gram), self._threads
        spectrum = spectrum_of(centred, False, None, threads)
        self._iterate(problem_of_spectrum(spectrum))
        self._result = Deferred(_posterior, gram, self.alpha_, self.lambda_, threads)
        slopes = spectrum.slopes(np.array([self.lambda_ / self.alpha_]))
        self._set_coef(centred.coef(slopes), flat_y)
        self.X_offset_ = np.zeros(centred.size)
        if centred.first:
            means = rescaled(centred.working_means[0, 0, 1:-1], centred.exponents[:-1])
            self.X_offset_ = gram.filled.frame[ORIGIN, 1:-1] + means

    @property
    def sigma_(self) -> Any:
        """The slopes' posterior covariance."""
        return self.result_.vcov[-self.n_features_in_ :, -self.n_features_in_ :]
