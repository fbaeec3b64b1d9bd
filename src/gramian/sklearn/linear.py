"""Least squares, ridge, the lasso and the elastic net."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
from sklearn import linear_model

from gramian.errors import GramianError
from gramian.gram.algebra import Floats
from gramian.gram.gram import Gram
from gramian.models import lasso
from gramian.models.bounded import Bounded, request
from gramian.models.least_squares import Fit, _solved
from gramian.models.ridge import not_negative, ridge
from gramian.passes import Threads
from gramian.sklearn.base import ANY, GramEstimator
from gramian.sklearn.data import by_response
from gramian.solvers.centred import centred_of
from gramian.solvers.least_squares import solve
from gramian.solvers.minimum_norm import minimum_norm, singular_values

EXACT = dict.fromkeys(("fit_intercept", "copy_X", "positive", "tol", "max_iter", "random_state"))
"""An exact solve meets any tolerance and limit, copies nothing, and is the same for any seed."""


def _least_squares(gram: Gram, threads: Threads) -> tuple[Any, Floats]:
    """The result, and for each target a row of coefficients with no NaN among them."""
    result = _solved(gram, None, False, threads)
    if result.rank == len(gram.names):
        return result, np.atleast_2d(result.coef.T)
    solution = result._solution if isinstance(result, Fit) else solve(gram, None, False, threads)
    return result, minimum_norm(solution, threads).T


class LinearRegression(GramEstimator, linear_model.LinearRegression):  # type: ignore[misc]
    """Least squares. If columns are collinear, `coef_` is the solution of least norm."""

    _honoured: ClassVar = dict.fromkeys(("fit_intercept", "copy_X", "positive", "n_jobs"), ANY)

    def _solve(self, gram: Gram, flat_y: bool) -> None:
        if self.positive:
            self.__dict__.pop("rank_", None)
            results = [Bounded(own, request(0, None, 0)) for own in by_response(gram)]
            self._set_results(results, flat_y, flatten_one=False)
            return
        self.result_, coef = _least_squares(gram, self._threads)
        self.rank_ = self.result_.rank - bool(self.fit_intercept)
        self._set_coef(coef, flat_y, flatten_one=False)

    @property
    def singular_(self) -> Any:
        """The singular values of the centred X, computed when asked for."""
        return singular_values(centred_of(by_response(self._gram)[0]))


class Ridge(GramEstimator, linear_model.Ridge):  # type: ignore[misc]
    """Minimises SSE + alpha ‖w‖²."""

    _honoured: ClassVar = {**EXACT, "alpha": ANY, "solver": ("cholesky",)}

    def _solve(self, gram: Gram, flat_y: bool) -> None:
        grams, alphas = by_response(gram), not_negative("alpha", self.alpha).ravel()
        if len(alphas) not in (1, len(grams)):
            raise GramianError(
                "Number of targets and number of penalties do not correspond: "
                f"{len(alphas)} != {len(grams)}."
            )
        self.n_iter_, self.solver_ = np.ones(len(grams), np.int32), "cholesky"
        pairs, threads = zip(grams, np.resize(alphas, len(grams)), strict=True), self._threads
        if self.positive:
            self._set_results([Bounded(own, request(0, None, a)) for own, a in pairs], flat_y)
        elif alphas.any():
            self._set_results(
                [ridge(g, penalty=a, threads=threads.count) for g, a in pairs], flat_y
            )
        else:
            self.result_, coef = _least_squares(gram, threads)
            self._set_coef(coef, flat_y)


class _Net(GramEstimator):
    _honoured: ClassVar = {**EXACT, "alpha": ANY, "l1_ratio": ANY, "precompute": (True,)}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit in one pass, which checks the input at no cost even if `check_input` is off."""
        return super().fit(X, y, sample_weight)

    def _solve(self, gram: Gram, flat_y: bool) -> None:
        net = lasso.elastic_net(self.l1_ratio, False, self.positive)
        results = [lasso.Lasso(centred_of(own), self.alpha, net) for own in by_response(gram)]
        self._set_results(results, flat_y)
        self.n_iter_ = 1 if len(results) == 1 else [1] * len(results)


class ElasticNet(_Net, linear_model.ElasticNet):  # type: ignore[misc]
    """Minimises SSE / 2n + alpha (l1_ratio ‖w‖₁ + (1 - l1_ratio) ‖w‖² / 2)."""


class Lasso(_Net, linear_model.Lasso):  # type: ignore[misc]
    """Minimises SSE / 2n + alpha ‖w‖₁."""
