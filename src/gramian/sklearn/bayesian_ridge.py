"""Bayesian ridge regression."""

from __future__ import annotations

from functools import partial
from typing import Any, cast

import numpy as np
from sklearn import linear_model

from gramian.errors import GramianError
from gramian.estimators.bayes.bayes import BayesSettings, Posterior
from gramian.estimators.bayes.on_rows import RowCovariance
from gramian.estimators.bayes.priors import GaussianPrior
from gramian.estimators.matrix.mackay import (
    Precision,
    iterate_precisions,
)
from gramian.estimators.matrix.progress import Stop
from gramian.estimators.matrix.routes import ByRows, Route
from gramian.estimators.matrix.training_data import Matrices
from gramian.formula.layout import MAX_COLUMNS
from gramian.io.memory.sparse import compressed, is_sparse
from gramian.linalg.lapack import one_thread
from gramian.linalg.matrices import Floats
from gramian.options import Data
from gramian.sklearn.estimator import GramEstimator


class BayesianRidge(GramEstimator, linear_model.BayesianRidge):  # type: ignore[misc]
    """The posterior at the precisions of noise and slopes that maximise the evidence."""

    _several_targets, _result_kind = False, Posterior

    def _stop(self, data: Matrices) -> Stop:
        """`tol` and `max_iter` are for the precisions."""
        if min(data.X.shape) > MAX_COLUMNS:
            raise GramianError(
                f"With over {MAX_COLUMNS:,} rows and features, the posterior is out of reach. Use "
                "Ridge or RidgeCV for its mean."
            )
        return Stop(has_gram=data.X.shape[1] <= MAX_COLUMNS)

    def _solve(self, route: Route, data: Matrices) -> None:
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
        self.X_offset_, self.X_scale_ = (
            route.means.astype(data.float_type),
            np.ones(len(found.coef), data.float_type),
        )
        prior = GaussianPrior(variance=1 / found.slopes, noise_variance=1 / found.noise)
        self._keep(route, coef, [BayesSettings(prior)], data)
        if self.verbose:
            print(f"Convergence after {self.n_iter_} iterations")
        if isinstance(route, ByRows) and route.solver().is_wide:
            kept = self._gram if isinstance(self._gram, Matrices) else data.detached()
            self._derived["rows"] = partial(_row_covariance, kept, found.slopes / found.noise)

    @property
    def sigma_(self) -> Floats:
        """The slopes' posterior covariance, computed when it is first used."""

        def covariance(own: BayesianRidge) -> Floats:
            slopes = slice(-own.n_features_in_, None)
            return np.asarray(own.result_.vcov[slopes, slopes], own.coef_.dtype)

        return cast(Floats, self._array_later("sigma_", covariance))

    def _further_attributes(self) -> dict[str, object]:
        return {"sigma_": np.asarray(self.sigma_)} if self._gram is not None else {}

    def predict(self, X: Data, return_std: bool = False) -> Any:
        """The predictive means, and perhaps the deviations, which take the intercept as known.

        Parameters
        ----------
        X, return_std
            As in scikit-learn.

        Examples
        --------
        >>> from gramian.sklearn import BayesianRidge
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]
        >>> BayesianRidge().fit(X, y).predict([[7]]).round(1)
        array([14.1])
        """
        means = self._decision_function(X)
        if not return_std:
            return means
        rows: Any = compressed(X) if is_sparse(X) else np.asarray(X, float)
        if (make := vars(self).get("_derived", {}).get("rows")) is not None:
            covariance = self._derived["rows"] = make if isinstance(make, RowCovariance) else make()
            own = covariance.of_rows(rows) - covariance.solver.Z.first / covariance.solver.Z.weight
            variances = (own + 1) / self.alpha_
        else:
            rows = (rows.toarray() if is_sparse(rows) else rows) - self.X_offset_
            variances = ((rows @ np.asarray(self.sigma_)) * rows).sum(axis=1) + 1 / self.alpha_
        return means, np.sqrt(variances).astype(means.dtype)


def _row_covariance(data: Matrices, penalty: float) -> RowCovariance:
    with one_thread():
        return RowCovariance(ByRows(data, Stop()).solver(), penalty)
