"""Least squares, ridge, the lasso and the elastic net."""

from __future__ import annotations

from typing import ClassVar, Self

import numpy as np
from sklearn import linear_model

from gramian.errors import GramianError
from gramian.estimators.lasso.bounded import Bounded, BoundedSettings
from gramian.estimators.lasso.lasso import LassoSettings
from gramian.estimators.matrix.routes import ByGram, ByRows, Route, by_rows
from gramian.estimators.matrix.training_data import Matrices
from gramian.estimators.penalties import not_negative
from gramian.estimators.ridge.ridge import RidgeSettings
from gramian.linalg.matrices import Floats
from gramian.options import Data
from gramian.sklearn.estimator import ANY, EXACT, GramEstimator


class _SquaredLoss(GramEstimator):
    """Least squares under a ridge penalty, perhaps with no slope negative."""

    def _by_rows(self, data: Matrices) -> ByRows | None:
        return None if self.positive else by_rows(data, self._wide_from, may_iterate=True)

    def _solve_positive(self, route: Route, alphas: Floats, flat_y: bool) -> None:
        assert isinstance(route, ByGram)
        settings = [BoundedSettings(0, None, alpha) for alpha in np.resize(alphas, route.targets)]
        coef = [fit.coef for fit in map(Bounded, route.summary.by_response(), settings)]
        self._keep(route, np.array(coef), settings, flat_y)


class LinearRegression(_SquaredLoss, linear_model.LinearRegression):  # type: ignore[misc]
    """Least squares. If columns are collinear, `coef_` is the solution of least norm."""

    _honoured: ClassVar = dict.fromkeys(("fit_intercept", "copy_X", "positive", "n_jobs"), ANY)
    _keeps_target_axis = True

    def _solve(self, route: Route, flat_y: bool) -> None:
        if self.positive:
            self.__dict__.pop("rank_", None)
            self._solve_positive(route, np.zeros(1), flat_y)
        else:
            coef, self.rank_ = route.ridge(np.zeros(1))
            self._keep(route, coef, (), flat_y)

    @property
    def singular_(self) -> Floats:
        """The singular values of the centred X, computed when asked for."""
        return self._by_gram.singular_values


def ridge_settings(alphas: Floats, targets: int) -> list[RidgeSettings]:
    settings = [RidgeSettings(alpha) for alpha in alphas.tolist()]
    return settings * targets if len(settings) == 1 else settings


class Ridge(_SquaredLoss, linear_model.Ridge):  # type: ignore[misc]
    """Minimises SSE + alpha ‖w‖²."""

    _honoured: ClassVar = {**EXACT, "alpha": ANY, "solver": ("cholesky",)}

    def _solve(self, route: Route, flat_y: bool) -> None:
        alphas = not_negative("alpha", self.alpha).ravel()
        if len(alphas) not in (1, route.targets):
            raise GramianError(
                "Number of targets and number of penalties do not correspond: "
                f"{len(alphas)} != {route.targets}."
            )
        self.n_iter_, self.solver_ = np.ones(route.targets, np.int32), "cholesky"
        if self.positive:
            self._solve_positive(route, alphas, flat_y)
        else:
            self._keep(route, route.ridge(alphas)[0], ridge_settings(alphas, route.targets), flat_y)


class _Net(GramEstimator):
    _wide_from = 256
    _honoured: ClassVar = {**EXACT, "alpha": ANY, "l1_ratio": ANY, "precompute": (True,)}

    def fit(self, X: Data, y: Data, sample_weight: Data = None, check_input: bool = True) -> Self:
        """Fit in one pass.

        Parameters
        ----------
        X, y, sample_weight
            As in scikit-learn.
        check_input
            Ignored, since the pass checks the input at no cost.

        Examples
        --------
        >>> from gramian.sklearn import Lasso
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]
        >>> Lasso(alpha=1).fit(X, y).coef_.round(2)
        array([1.67])
        """
        return super().fit(X, y, sample_weight)

    def _solve(self, route: Route, flat_y: bool) -> None:
        settings, targets = (
            LassoSettings(self.alpha, self.l1_ratio, False, self.positive),
            route.targets,
        )
        rows = [
            route.net_path(settings.net, np.array([self.alpha], float), j) for j in range(targets)
        ]
        self._keep(route, np.concatenate(rows), [settings] * targets, flat_y)
        self.n_iter_ = 1 if targets == 1 else [1] * targets


class ElasticNet(_Net, linear_model.ElasticNet):  # type: ignore[misc]
    """Minimises SSE / 2n + alpha (l1_ratio ‖w‖₁ + (1 - l1_ratio) ‖w‖² / 2)."""


class Lasso(_Net, linear_model.Lasso):  # type: ignore[misc]
    """Minimises SSE / 2n + alpha ‖w‖₁."""
