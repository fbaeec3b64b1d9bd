"""Gradient descent."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
from sklearn import linear_model
from sklearn.utils import check_random_state, check_X_y

from gramian.errors import GramianError
from gramian.gram.gram import Gram
from gramian.models.descent import descend
from gramian.sklearn.base import ANY, Deferred, GramEstimator
from gramian.sklearn.data import Data, Wide, wide_of
from gramian.solvers.augmenting import with_penalty
from gramian.solvers.online import stepped
from gramian.sources.sparse import is_sparse


def _no_gram() -> None:
    raise GramianError("partial_fit at a constant rate keeps no summary of the rows.")


class SGDRegressor(GramEstimator, linear_model.SGDRegressor):  # type: ignore[misc]
    """Descends to the minimum of SSE / 2n + alpha ‖w‖² / 2.

    Each step takes the gradient of all rows from their Gram. So the columns need no scaling, the
    order of the rows does not matter, and `partial_fit` is exact.
    """

    _honoured: ClassVar = dict.fromkeys(
        ("alpha", "fit_intercept", "max_iter", "tol", "shuffle", "random_state", "eta0"), ANY
    ) | {"penalty": (None,), "learning_rate": ("constant",)}
    _several_targets = False

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.learning_rate != "constant" and self.eta0 != 0.01:
            raise GramianError(
                'Gramian\'s SGDRegressor honours eta0 only with learning_rate="constant". '
                "Leave both out to have the rate chosen."
            )

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Read the rows once, and descend from zero or from the values given."""
        if coef_init is None and intercept_init is None:
            return super().fit(X, y, sample_weight)
        gram = self._data(X, y, sample_weight).gram()
        slopes = np.zeros(self.n_features_in_) if coef_init is None else np.ravel(coef_init)
        intercept = np.ravel(0.0 if intercept_init is None else intercept_init)
        self._solve(gram, True, np.append(intercept if self.fit_intercept else [], slopes))
        self._gram = gram
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. At a constant rate, take one step on each of them instead, and forget them."""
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
        X = data.X if is_sparse(data.X) else np.asarray(data.X)
        coef = stepped(X, data.y, weights, order, rule, start)
        self.intercept_, self.coef_, self.n_iter_ = coef[:1], coef[1:], 1
        self.t_ = (1.0 if first else self.t_) + rows
        self._result = self._gram = Deferred(_no_gram)
        return self

    def _wide(self, data: Data) -> Wide | None:
        return None if self.learning_rate == "constant" else wide_of(data, self._wide_from, True)

    def _solve_wide(self, wide: Wide, flat_y: bool) -> None:
        """Go straight to where a descent from zero would end."""
        penalty = 0.0 if self.penalty is None else self.alpha * wide.space.weights.sum()
        self._set_coef(wide.space.coef(wide.space.ridge(np.array([penalty]))[0]), flat_y)
        self.intercept_, self.n_iter_, self.t_ = np.atleast_1d(self.intercept_), 1, 1.0

    def _solve(self, gram: Gram, flat_y: bool, start: Any = None) -> None:
        if self.penalty is not None:
            gram = with_penalty(gram, self.alpha * gram.counts.weight)
        rate = self.eta0 if self.learning_rate == "constant" else None
        if rate is not None and start is None:
            start = np.zeros(len(gram.names))
        self._set_results([descend(gram, rate=rate, start=start)], True)
        self.intercept_ = np.atleast_1d(self.intercept_)
        self.n_iter_, self.t_ = 1, self.result_.steps + 1.0
