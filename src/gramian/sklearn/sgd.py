"""Gradient descent."""

from __future__ import annotations

import math
import warnings
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.model_selection import ShuffleSplit
from sklearn.utils import check_random_state, check_X_y

from gramian.errors import GramianError
from gramian.estimators.base import Settings
from gramian.estimators.descent.descent import Descent, DescentSettings, descend_with_penalty
from gramian.estimators.descent.online import Rule, Walker, lines_of
from gramian.estimators.matrix.progress import Stop
from gramian.estimators.matrix.routes import ByRows, Route
from gramian.estimators.matrix.training_data import Matrices
from gramian.formula.layout import MAX_COLUMNS, Indices
from gramian.gram.gram import Gram
from gramian.io.memory.sparse import is_sparse
from gramian.linalg.matrices import Floats
from gramian.options import Data
from gramian.sklearn.estimator import GramEstimator, defaults_of

_STEPPING = (
    *("learning_rate", "eta0", "power_t", "average", "max_iter", "tol", "n_iter_no_change"),
    *("early_stopping", "warm_start"),
)
"""To set one of these is to ask for steps on single rows."""
_SPARSE_INTERCEPT = 0.01
"""As in scikit-learn, an intercept beside sparse columns takes this share of a step."""


class SGDRegressor(GramEstimator, linear_model.SGDRegressor):  # type: ignore[misc]
    """Minimises SSE / 2n plus a penalty.

    By default it goes straight to the minimum, so the columns need no scaling and `partial_fit` is
    exact. Given a schedule, a rule for stopping or an absolute penalty, it steps on single rows.
    """

    _refused: ClassVar = {
        "loss": ("huber", "epsilon_insensitive", "squared_epsilon_insensitive"),
        "learning_rate": ("pa1", "pa2"),
    }
    _several_targets, _result_kind = False, Descent
    _walker: tuple[Floats, Floats]
    t_: float

    @property
    def _steps_on_rows(self) -> bool:
        defaults = defaults_of(SGDRegressor)
        return self.penalty not in ("l2", None) or any(
            getattr(self, n) != defaults[n] for n in _STEPPING
        )

    def _stop(self, data: Matrices) -> Stop:
        return Stop(has_gram=data.X.shape[1] <= MAX_COLUMNS)

    def fit(  # type: ignore[override]
        self,
        X: Data,
        y: Data,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
        sample_weight: Data = None,
    ) -> Self:
        """Descend from zero, or from the values given.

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
        if not self._steps_on_rows:
            super().fit(X, y, sample_weight)
            self._start(coef_init, intercept_init)  # which is checked, but leads to the same place
            return self
        data = self._data(X, y, sample_weight)
        if self.warm_start and hasattr(self, "coef_"):
            coef_init = self.coef_ if coef_init is None else coef_init
            intercept_init = self.intercept_ if intercept_init is None else intercept_init
        if (
            not self._descend(data, self._start(coef_init, intercept_init), self.max_iter)
            and self.tol is not None
        ):
            warnings.warn(
                "Maximum number of iteration reached before convergence. Consider increasing "
                "max_iter to improve the fit.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def partial_fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Add rows. If it steps on single rows, take one step on each instead, and forget them.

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
        first, shape = not hasattr(self, "coef_"), list(getattr(X, "shape", ()))
        has_gram = (len(shape) < 2 or shape[1] <= MAX_COLUMNS) and not hasattr(self, "_walker")
        if has_gram and not self._steps_on_rows:
            return super().partial_fit(X, y, sample_weight)
        if self.early_stopping:
            raise GramianError("early_stopping should be False with partial_fit.")
        data = self._data(X, y, sample_weight, reset=first)
        if hasattr(self, "_walker"):
            walker = Walker(*(each.copy() for each in self._walker))
        else:
            walker = self._start(*((None, None) if first else (self.coef_, self.intercept_)))
        walker.forgive()
        self._descend(data, walker, 1)
        return self

    def _start(self, slopes: ArrayLike | None, intercept: ArrayLike | None) -> Walker:
        own = np.zeros(self.n_features_in_) if slopes is None else np.ravel(slopes)
        level = np.ravel(0.0 if intercept is None else intercept)
        for name, values, count in (
            ("coef_init", own, self.n_features_in_),
            ("intercept_init", level, 1),
        ):
            if len(values) != count:
                raise GramianError(
                    f"Provided {name} does not match dataset: it needs {count} values."
                )
        return Walker.at(float(level[0]), own)

    def _rule(self, data: Matrices) -> Rule:
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise GramianError("l1_ratio must be set when penalty is 'elasticnet'.")
        ratio = {"l1": 1.0, "elasticnet": self.l1_ratio}.get(self.penalty, 0.0)
        alpha = float(self.alpha) if self.penalty else 0.0
        share = bool(self.fit_intercept) * (_SPARSE_INTERCEPT if is_sparse(data.X) else 1.0)
        rule = Rule(
            self.eta0, 0.0, 0.0, alpha * ratio, alpha * (1 - ratio), share, float(self.average)
        )
        if self.learning_rate != "optimal":
            return rule._replace(power=self.power_t * (self.learning_rate == "invscaling"))
        if not self.alpha:
            raise GramianError("alpha must be > 0 since learning_rate is 'optimal'.")
        return rule._replace(
            rate=1 / self.alpha, power=1.0, delay=self.alpha**-0.75 - 1
        )  # Bottou's

    def _split(self, rows: int) -> tuple[Indices, Indices]:
        """The rows to step on, and those that tell when to stop."""
        if not self.early_stopping:
            return np.arange(rows), np.arange(0)
        splitter = ShuffleSplit(test_size=self.validation_fraction, random_state=self.random_state)
        train, test = next(splitter.split(np.zeros((rows, 1))))
        return np.sort(train), np.sort(test)

    def _descend(self, data: Matrices, walker: Walker, epochs: int) -> bool:
        """Whether it stopped by its own rule."""
        check_X_y(data.X, data.y, accept_sparse=True)
        lines, rule, (order, held) = (
            lines_of(data.array),
            self._rule(data),
            self._split(len(data.y)),
        )
        weights, test = (
            np.ones(len(data.y)) if data.weights is None else data.weights,
            data.part(held),
        )
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        best, idle, stopped = math.inf, 0, False
        for epoch in range(1, epochs + 1):
            cost = walker.visit(
                lines, data.y, weights, rng.permutation(order) if self.shuffle else order, rule
            )
            if not np.abs(point := walker.point).max() < 1e100:
                raise GramianError(
                    f"Floating-point under-/overflow occurred at epoch #{epoch}: the descent "
                    "diverges. Scale X, or lower eta0."
                )
            cost += rule.l1 * np.abs(point[1:]).sum() + rule.l2 * np.square(point[1:]).sum() / 2
            if self.early_stopping:
                cost = -r2_score(
                    test.y, test.array @ point[1:] + point[0], sample_weight=test.weights
                )
            if self.verbose:
                measure = "Validation score" if len(held) else "Objective"
                print(f"-- Epoch {epoch}: {measure} {-cost if len(held) else cost:f}")
            idle, best = (
                (idle + 1) * (self.tol is not None and cost > best - self.tol),
                min(best, cost),
            )
            if (
                idle >= self.n_iter_no_change
                and self.learning_rate == "adaptive"
                and rule.rate > 1e-6
            ):
                idle, rule = 0, rule._replace(rate=rule.rate / 5)
            if stopped := idle >= self.n_iter_no_change:
                break
        coef = walker.average.astype(data.float_type)
        self.intercept_, self.coef_, self.n_iter_, self.t_ = coef[:1], coef[1:], epoch, walker.time
        self._walker, self._gram, self._derived = (walker.vectors, walker.state), None, {}
        return stopped

    def _further_attributes(self) -> dict[str, object]:
        if not self.average:
            return {}
        point = Walker(*self._walker).point.astype(self.coef_.dtype)
        own = {"_average_coef": self.coef_.copy(), "_average_intercept": self.intercept_.copy()}
        return own | {"_standard_coef": point[1:], "_standard_intercept": point[:1]}

    def _solved(self, settings: Settings, gram: Gram) -> Any:
        return descend_with_penalty(
            cast(DescentSettings, settings), gram, self._penalty, self._threads
        )

    def _solve(self, route: Route, data: Matrices) -> None:
        self._penalty = 0.0 if self.penalty is None else float(self.alpha)
        settings, self.n_iter_, self.t_ = DescentSettings(), 1, 1.0
        if isinstance(route, ByRows):  # go straight to where a descent from zero would end
            self._keep(
                route, route.ridge(np.array([self._penalty * route.Z.weight]))[0], [settings], data
            )
        else:
            descent = self._solved(settings, route.summary)
            self._keep(route, descent.coef[None], [settings], data)
            self._derived["result 0"], self.t_ = descent, descent.steps + 1.0
        self.intercept_ = np.atleast_1d(self.intercept_).astype(self.coef_.dtype)
        self.__dict__.pop("_walker", None)
