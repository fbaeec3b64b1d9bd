"""Least squares, ridge, the lasso and the elastic net."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self, cast

import numpy as np
from sklearn import linear_model

from gramian.errors import GramianError
from gramian.estimators.elastic_net import NetPenalty
from gramian.estimators.lasso import lasso
from gramian.estimators.lasso.bounded import Bounded, BoundedSettings
from gramian.estimators.matrix.progress import Progress
from gramian.estimators.matrix.routes import ByGram, Route, has_few_columns
from gramian.estimators.matrix.training_data import Matrices
from gramian.estimators.penalties import not_negative
from gramian.estimators.ridge import ridge
from gramian.formula.layout import MAX_COLUMNS
from gramian.io.memory.sparse import is_sparse
from gramian.linalg.matrices import Floats
from gramian.options import Data
from gramian.sklearn.estimator import GramEstimator


class _SquaredLoss(GramEstimator):
    """Least squares under a ridge penalty, perhaps with no slope negative."""

    def _suits_rows(self, data: Matrices) -> bool:
        is_exact = self.positive and not np.all(getattr(self, "alpha", 0))
        return data.X.shape[1] > MAX_COLUMNS if is_exact else super()._suits_rows(data)

    def _solve_positive(self, route: Route, alphas: Floats, data: Matrices) -> None:
        settings = [BoundedSettings(0, None, alpha) for alpha in np.resize(alphas, route.targets)]
        if isinstance(route, ByGram):
            coef = [fit.coef for fit in map(Bounded, route.summary.by_response(), settings)]
        else:
            shape, coef = route.shape(NetPenalty(0.0, False, True), 1 / route.Z.weight), []
            for target, alpha in enumerate(np.resize(alphas, route.targets)):
                (found,) = route.minima(shape, np.array([alpha]), target)
                coef.append(route.Z.coef(found.slopes, route.y_means[target]))
        self._keep(route, np.array(coef), settings, data)

    @property
    def _result_kind(self) -> type:  # type: ignore[override]
        return Bounded if self.positive else ridge.Ridge


class LinearRegression(_SquaredLoss, linear_model.LinearRegression):  # type: ignore[misc]
    """Least squares. If columns are collinear, `coef_` is the solution of least norm."""

    _keeps_target_axis = True

    def _solve(self, route: Route, data: Matrices) -> None:
        if self.positive:
            self.__dict__.pop("rank_", None)
            self._solve_positive(route, np.zeros(1), data)
        else:
            coef, self.rank_ = route.ridge(np.zeros(1))
            self._keep(route, coef, (), data)

    @property
    def singular_(self) -> Floats:
        """The singular values of the centred X, computed when they are first used."""
        return cast(
            Floats, self._array_later("singular_", lambda own: own._by_gram().singular_values)
        )


def ridge_settings(alphas: Floats, targets: int) -> list[ridge.RidgeSettings]:
    settings = [ridge.RidgeSettings(alpha) for alpha in alphas.tolist()]
    return settings * targets if len(settings) == 1 else settings


class Ridge(_SquaredLoss, linear_model.Ridge):  # type: ignore[misc]
    """Minimises SSE + alpha ‖w‖²."""

    def _solve(self, route: Route, data: Matrices) -> None:
        alphas = not_negative("alpha", self.alpha).ravel()
        if len(alphas) not in (1, route.targets):
            raise GramianError(
                "Number of targets and number of penalties do not correspond: "
                f"{len(alphas)} != {route.targets}."
            )
        if self.positive:
            self._solve_positive(route, alphas, data)
        else:
            self._keep(route, route.ridge(alphas)[0], ridge_settings(alphas, route.targets), data)
        self.n_iter_ = np.full(route.targets, route.progress.iterations, np.int32)
        usual = "lbfgs" if self.positive else "sparse_cg" if is_sparse(data.X) else "cholesky"
        self.solver_ = usual if self.solver == "auto" else self.solver


def dual_gaps(progress: Sequence[Progress], route: Route) -> Floats:
    """As scikit-learn scales them. An exact solve leaves none."""
    if isinstance(route, ByGram):
        return np.zeros(len(progress))
    return np.array(
        [own.distance * (y @ y) / route.Z.weight for own, y in zip(progress, route.y, strict=True)]
    )


class _Net(GramEstimator):
    _wide_from, _result_kind = 128, lasso.Lasso
    n_iter_: int | list[int]
    dual_gap_: float | Floats

    def _suits_rows(self, data: Matrices) -> bool:
        return super()._suits_rows(data) or (not is_sparse(data.X) and has_few_columns(data))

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

    def _solve(self, route: Route, data: Matrices) -> None:
        settings, starts = (
            lasso.LassoSettings(self.alpha, self.l1_ratio, False, self.positive),
            None,
        )
        if (
            self.warm_start
            and np.size(before := getattr(self, "coef_", ())) == route.targets * data.X.shape[1]
        ):
            starts = np.asarray(before, float).reshape(route.targets, -1)
        coef, progress = route.net(settings.net, float(self.alpha), starts)
        self._keep(route, coef, [settings] * route.targets, data)
        counts, gaps = (
            [each.iterations for each in progress],
            dual_gaps(progress, route).astype(data.float_type),
        )
        self.n_iter_, self.dual_gap_ = (
            (counts[0], gaps[0]) if route.targets == 1 else (counts, gaps)
        )


class ElasticNet(_Net, linear_model.ElasticNet):  # type: ignore[misc]
    """Minimises SSE / 2n + alpha (l1_ratio ‖w‖₁ + (1 - l1_ratio) ‖w‖² / 2)."""


class Lasso(_Net, linear_model.Lasso):  # type: ignore[misc]
    """Minimises SSE / 2n + alpha ‖w‖₁."""
