"""Least squares, ridge, the lasso and the elastic net."""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import linear_model

from gramian.errors import GramianError
from gramian.gram.algebra import Floats
from gramian.gram.gram import Gram
from gramian.models import lasso
from gramian.models.bounded import Bounded, request
from gramian.models.least_squares import fit
from gramian.models.penalties import not_negative
from gramian.models.ridge import ridge
from gramian.passes import Threads
from gramian.sklearn.base import ANY, Deferred, GramEstimator, one_or_several, value_of
from gramian.sklearn.data import Data, Wide, by_response, wide_of
from gramian.solvers.augmenting import with_penalty
from gramian.solvers.centred import centred_of
from gramian.solvers.constrained import ElasticNet as Net
from gramian.solvers.dual_newton import newton_slopes
from gramian.solvers.least_squares import solve
from gramian.solvers.minimum_norm import minimum_norm, singular_values
from gramian.solvers.working_set import net_slopes

EXACT = dict.fromkeys(("fit_intercept", "copy_X", "positive", "tol", "max_iter", "random_state"))
"""An exact solve meets any tolerance and limit, copies nothing, and is the same for any seed."""


def ridge_results(gram: Gram, alphas: Floats) -> Any:
    grams = by_response(gram)
    pairs = zip(grams, np.resize(alphas, len(grams)), strict=True)
    return one_or_several([ridge(own, penalty=alpha) for own, alpha in pairs])


def ridge_fit(gram: Gram, alphas: Floats, threads: Threads) -> tuple[Floats, Deferred]:
    """A row of coefficients for each target, and the result. One alpha takes one factorisation."""
    pairs = zip([gram] if len(alphas) == 1 else by_response(gram), alphas, strict=True)
    solutions = [solve(with_penalty(own, alpha), None, False, threads) for own, alpha in pairs]
    coef = np.concatenate([minimum_norm(solution, threads).T for solution in solutions])
    return coef, Deferred(ridge_results, gram, alphas)


class LinearRegression(GramEstimator, linear_model.LinearRegression):  # type: ignore[misc]
    """Least squares. If columns are collinear, `coef_` is the solution of least norm."""

    _honoured: ClassVar = dict.fromkeys(("fit_intercept", "copy_X", "positive", "n_jobs"), ANY)
    rank_: int | None

    def _solve(self, gram: Gram, flat_y: bool) -> None:
        if self.positive:
            self.__dict__.pop("rank_", None)
            results = [Bounded(own, request(0, None, 0)) for own in by_response(gram)]
            self._set_results(results, flat_y, flatten_one=False)
            return
        solution = solve(gram, None, False, threads := self._threads)
        self._result = Deferred(partial(fit, threads=threads.count), gram)
        self.rank_ = solution.rank - bool(self.fit_intercept)
        self._set_coef(minimum_norm(solution, threads).T, flat_y, flatten_one=False)

    def _wide(self, data: Data) -> Wide | None:
        return None if self.positive else wide_of(data, self._wide_from, may_iterate=True)

    def _solve_wide(self, wide: Wide, flat_y: bool) -> None:
        slopes, self.rank_ = wide.space.ridge(np.zeros(1))
        self._set_coef(wide.space.coef(slopes), flat_y, flatten_one=False)

    @property
    def singular_(self) -> Any:
        """The singular values of the centred X, computed when asked for."""
        return singular_values(centred_of(by_response(value_of(self._gram))[0]))


class Ridge(GramEstimator, linear_model.Ridge):  # type: ignore[misc]
    """Minimises SSE + alpha ‖w‖²."""

    _honoured: ClassVar = {**EXACT, "alpha": ANY, "solver": ("cholesky",)}

    def _alphas(self, targets: int) -> Floats:
        alphas = not_negative("alpha", self.alpha).ravel()
        if len(alphas) not in (1, targets):
            raise GramianError(
                "Number of targets and number of penalties do not correspond: "
                f"{len(alphas)} != {targets}."
            )
        self.n_iter_, self.solver_ = np.ones(targets, np.int32), "cholesky"
        return alphas

    def _wide(self, data: Data) -> Wide | None:
        return None if self.positive else wide_of(data, self._wide_from, may_iterate=True)

    def _solve_wide(self, wide: Wide, flat_y: bool) -> None:
        slopes, _ = wide.space.ridge(self._alphas(wide.data.targets.shape[1]))
        self._set_coef(wide.space.coef(slopes), flat_y)

    def _solve(self, gram: Gram, flat_y: bool) -> None:
        alphas = self._alphas(targets := len(gram.formula.responses))
        if self.positive:
            pairs = zip(by_response(gram), np.resize(alphas, targets), strict=True)
            self._set_results([Bounded(own, request(0, None, a)) for own, a in pairs], flat_y)
        else:
            coef, self._result = ridge_fit(gram, alphas, self._threads)
            self._set_coef(coef, flat_y)


def wide_net_coef(wide: Wide, target: int, net: Net, alphas: Floats) -> Floats:
    """A row of coefficients for each alpha."""
    if (slopes := newton_slopes(wide.space, target, net, alphas)) is None:
        gram_of = partial(wide.data.gram_of_some, target)
        slopes = net_slopes(wide.space, target, net, alphas, gram_of)
    return wide.space.coef(slopes, target)


class _Net(GramEstimator):
    _wide_from = 256
    _honoured: ClassVar = {**EXACT, "alpha": ANY, "l1_ratio": ANY, "precompute": (True,)}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit in one pass, which checks the input at no cost even if `check_input` is off."""
        return super().fit(X, y, sample_weight)

    def _solve(self, gram: Gram, flat_y: bool) -> None:
        net = lasso.elastic_net(self.l1_ratio, False, self.positive)
        results = [lasso.Lasso(centred_of(own), self.alpha, net) for own in by_response(gram)]
        self._set_results(results, flat_y)
        self.n_iter_ = 1 if len(results) == 1 else [1] * len(results)

    def _solve_wide(self, wide: Wide, flat_y: bool) -> None:
        net, alphas = lasso.elastic_net(self.l1_ratio, False, self.positive), np.array([self.alpha])
        rows = [wide_net_coef(wide, j, net, alphas) for j in range(wide.data.targets.shape[1])]
        self._set_coef(np.concatenate(rows), flat_y)
        self.n_iter_ = 1 if len(rows) == 1 else [1] * len(rows)


class ElasticNet(_Net, linear_model.ElasticNet):  # type: ignore[misc]
    """Minimises SSE / 2n + alpha (l1_ratio ‖w‖₁ + (1 - l1_ratio) ‖w‖² / 2)."""


class Lasso(_Net, linear_model.Lasso):  # type: ignore[misc]
    """Minimises SSE / 2n + alpha ‖w‖₁."""
