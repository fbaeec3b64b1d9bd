"""Gradient descent."""

from __future__ import annotations

from typing import ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn import linear_model
from sklearn.utils import check_random_state, check_X_y

from gramian.errors import GramianError
from gramian.estimators.descent.descent import Descent, DescentSettings
from gramian.estimators.descent.online import stepped
from gramian.estimators.matrix.routes import ByGram, ByRows, Route, by_rows
from gramian.estimators.matrix.training_data import Matrices
from gramian.linalg.matrices import Floats
from gramian.options import Data
from gramian.sklearn.estimator import ANY, GramEstimator
from gramian.sklearn.validation import in_sklearn_words


class SGDRegressor(GramEstimator, linear_model.SGDRegressor):  # type: ignore[misc]
    """Descends to the minimum of SSE / 2n + alpha ‖w‖² / 2.

    Each step takes the gradient of all rows from their Gram. So the columns need no scaling, the
    order of the rows does not matter, and `partial_fit` is exact.
    """

    _honoured: ClassVar = dict.fromkeys(
        ("alpha", "fit_intercept", "max_iter", "tol", "shuffle", "random_state", "eta0"), ANY
    ) | {"penalty": (None,), "learning_rate": ("constant",)}
    _several_targets = False
    _why_no_gram = (
        "This estimator has no Gram. partial_fit at a constant rate keeps none; and if it was "
        "fitted to more features than rows, its pickle holds no rows to make one from."
    )
    t_: float

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.learning_rate != "constant" and self.eta0 != 0.01:
            raise GramianError(
                'Gramian\'s SGDRegressor honours eta0 only with learning_rate="constant". '
                "Leave both out to have the rate chosen."
            )

    def fit(  # type: ignore[override]
        self,
        X: Data,
        y: Data,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
        sample_weight: Data = None,
    ) -> Self:
        """Read the rows once, and descend from zero or from the values given.

        Parameters
        ----------
        X, y, sample_weight
            As in scikit-learn.
        coef_init, intercept_init
            Where to start.

        Examples
        --------
        >>> from gramian.sklearn import SGDRegressor
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]
        >>> SGDRegressor().fit(X, y).coef_.round(2)
        array([2.02])
        """
        if coef_init is None and intercept_init is None:
            return super().fit(X, y, sample_weight)
        with in_sklearn_words(data := self._data(X, y, sample_weight)):
            route = ByGram(data.gram(), self._threads)
        slopes = np.zeros(self.n_features_in_) if coef_init is None else np.ravel(coef_init)
        intercept = np.ravel(0.0 if intercept_init is None else intercept_init)
        self._solve(route, True, np.append(intercept if self.fit_intercept else [], slopes))
        return self

    def partial_fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Add rows. At a constant rate, take one step on each of them instead, and forget them.

        Parameters
        ----------
        X, y, sample_weight
            As in scikit-learn.

        Examples
        --------
        >>> from gramian.sklearn import SGDRegressor
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]
        >>> SGDRegressor().partial_fit(X, y).coef_.round(2)
        array([2.02])
        """
        if self.learning_rate != "constant":
            return super().partial_fit(X, y, sample_weight)
        first = not hasattr(self, "coef_")
        data = self._data(X, y, sample_weight, reset=first)
        check_X_y(data.X, data.y, accept_sparse=True)
        rows, count = len(data.y), self.n_features_in_
        start = np.zeros(count + 1) if first else np.append(self.intercept_, self.coef_)
        order = (
            check_random_state(self.random_state).permutation(rows)
            if self.shuffle
            else np.arange(rows)
        )
        rule = float(self.eta0), float(self.alpha if self.penalty else 0), bool(self.fit_intercept)
        weights = np.ones(rows) if data.weights is None else data.weights
        coef = stepped(data.array, data.y, weights, order, rule, start)
        self.intercept_, self.coef_, self.n_iter_ = coef[:1], coef[1:], 1
        self.t_ = (1.0 if first else self.t_) + rows
        self._gram = None
        self._result = None
        return self

    def _by_rows(self, data: Matrices) -> ByRows | None:
        return None if self.learning_rate == "constant" else by_rows(data, self._wide_from, True)

    def _solved(self, route: ByGram) -> Descent:
        return route.descent(cast(DescentSettings, self._settings[0]), self._penalty)

    def _solve(self, route: Route, flat_y: bool, start: Floats | None = None) -> None:
        self._penalty = 0.0 if self.penalty is None else float(self.alpha)
        rate = self.eta0 if self.learning_rate == "constant" else None
        if rate is not None and start is None:
            start = np.zeros(self.n_features_in_ + bool(self.fit_intercept))
        settings, self.n_iter_, self.t_ = DescentSettings(rate=rate, start=start), 1, 1.0
        if isinstance(route, ByRows):  # go straight to where a descent from zero would end
            penalties = np.array([self._penalty * route.space.weights.sum()])
            self._keep(route, route.ridge(penalties)[0], [settings], True)
        else:
            descent = route.descent(settings, self._penalty)
            self._keep(route, descent.coef[None], [settings], True)
            self._result, self.t_ = descent, descent.steps + 1.0
        self.intercept_ = np.atleast_1d(self.intercept_)
