"""Bayesian ridge regression."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from sklearn import linear_model

from gramian.gram.gram import Gram
from gramian.models.bayes import GaussianPrior, Posterior
from gramian.sklearn.base import ANY, GramEstimator
from gramian.solvers.centred import centred_of
from gramian.solvers.evidence import Precision, iterate_precisions
from gramian.solvers.spectrum import spectrum_of

_PRIORS = ("alpha_1", "alpha_2", "lambda_1", "lambda_2", "alpha_init", "lambda_init")


class BayesianRidge(GramEstimator, linear_model.BayesianRidge):  # type: ignore[misc]
    """The posterior at the precisions of noise and slopes that maximise the evidence."""

    _honoured: ClassVar = dict.fromkeys(
        (*_PRIORS, "max_iter", "tol", "compute_score", "fit_intercept", "copy_X"), ANY
    )
    _several_targets = False

    def _solve(self, gram: Gram, flat_y: bool) -> None:
        centred, threads = centred_of(gram), self._threads
        self.alpha_, self.lambda_, scores = iterate_precisions(
            spectrum_of(centred, False, None, threads),
            Precision(self.alpha_init, self.alpha_1, self.alpha_2),
            Precision(self.lambda_init, self.lambda_1, self.lambda_2),
            self.max_iter,
            self.tol,
        )
        self.n_iter_ = len(scores) - 1
        self.scores_: Any = np.array(scores) if self.compute_score else []
        prior = GaussianPrior(variance=1 / self.lambda_, noise_variance=1 / self.alpha_)
        self._set_results([Posterior(gram, prior, threads)], flat_y)
        self.sigma_ = self.result_.vcov[centred.first :, centred.first :].copy()
        self.X_scale_, self.X_offset_ = np.ones(centred.size), np.zeros(centred.size)
        if centred.first:
            self.X_offset_ = gram.xtx[0, 1:] / gram.xtx[0, 0]
