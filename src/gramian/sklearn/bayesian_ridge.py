"""Bayesian ridge regression."""

from __future__ import annotations

from functools import partial
from typing import ClassVar

import numpy as np
from sklearn import linear_model

from gramian.estimators.bayes.bayes import BayesSettings
from gramian.estimators.bayes.priors import GaussianPrior
from gramian.estimators.matrix.mackay import (
    Precision,
    iterate_precisions,
)
from gramian.estimators.matrix.routes import Route
from gramian.linalg.matrices import Floats
from gramian.sklearn.estimator import ANY, GramEstimator

_PRIORS = ("alpha_1", "alpha_2", "lambda_1", "lambda_2", "alpha_init", "lambda_init")


class BayesianRidge(GramEstimator, linear_model.BayesianRidge):  # type: ignore[misc]
    """The posterior at the precisions of noise and slopes that maximise the evidence."""

    _honoured: ClassVar = dict.fromkeys(
        (*_PRIORS, "max_iter", "tol", "compute_score", "fit_intercept", "copy_X"), ANY
    )
    _several_targets = False

    def _solve(self, route: Route, flat_y: bool) -> None:
        noise = Precision(self.alpha_init, self.alpha_1, self.alpha_2)
        slopes = Precision(self.lambda_init, self.lambda_1, self.lambda_2)
        found, coef = route.evidence(
            partial(
                iterate_precisions,
                noise=noise,
                slopes=slopes,
                most=self.max_iter,
                tolerance=self.tol,
            )
        )
        self.alpha_, self.lambda_, self.n_iter_ = found.noise, found.slopes, len(found.scores) - 1
        self.scores_: Floats | list[float] = np.array(found.scores) if self.compute_score else []
        self.X_offset_, self.X_scale_ = route.means, np.ones(len(found.coef))
        prior = GaussianPrior(variance=1 / found.slopes, noise_variance=1 / found.noise)
        self._keep(route, coef, [BayesSettings(prior)], flat_y)

    @property
    def sigma_(self) -> Floats:
        """The slopes' posterior covariance."""
        return np.asarray(self.result_.vcov[-self.n_features_in_ :, -self.n_features_in_ :])
