"""Gradient descent."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
from sklearn import linear_model

from gramian.errors import GramianError
from gramian.gram.gram import Gram
from gramian.models.descent import descend
from gramian.sklearn.base import ANY, GramEstimator
from gramian.sklearn.data import Data, Wide, wide_of
from gramian.solvers.augmenting import with_penalty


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
