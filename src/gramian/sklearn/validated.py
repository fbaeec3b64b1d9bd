"""The estimators that choose their own penalty."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn import get_config, linear_model
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import process_routing

from gramian.errors import GramianError, listed
from gramian.gram.algebra import Floats
from gramian.gram.folds import complements
from gramian.gram.gram import Gram
from gramian.inference.leave_one_out import leave_one_out
from gramian.inference.validation import held_out_rmse, penalised
from gramian.models import lasso
from gramian.models.ridge import penalties_of
from gramian.sklearn.base import ANY, Estimator
from gramian.sklearn.data import Data, by_response
from gramian.sklearn.linear import EXACT, ridge_fit
from gramian.solvers.centred import centred_of
from gramian.solvers.spectrum import spectrum_of


class _Split(NamedTuple):
    train: Gram
    test: Any
    """The index of the rows to score."""
    test_gram: Gram | None = None


class _Given(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Hands a scorer predictions that are made already."""

    def predict(self, predictions: Any) -> Any:
        return predictions


class _Validated(Estimator):
    def _splits(self, data: Data, params: dict[str, Any]) -> tuple[Gram, Iterator[_Split]]:
        """The Gram of all rows, and the splits."""
        splitter, rows = check_cv(self.cv), len(data.y)
        if (self.cv is None or isinstance(self.cv, Integral)) and splitter.n_splits <= rows:
            # KFold's folds, without its arrays of positions.
            size, longer = divmod(rows, splitter.n_splits)
            cuts = tuple(k * size + min(k, longer) for k in range(splitter.n_splits + 1))
            tests, grams = [slice(*pair) for pair in pairwise(cuts)], data.grams(cuts)
            return sum(grams[1:], grams[0]), map(_Split, complements(grams), tests, grams)
        routed = process_routing(self, "fit", **params).splitter.split if params else {}
        splits = list(splitter.split(data.X, data.y, **routed))
        if not splits:
            raise GramianError("cv gives no splits. Is it a generator that was used up?")
        return data.gram(), (_Split(data.part(train).gram(), test) for train, test in splits)

    def _data_for(self, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]) -> Data:
        if params and not get_config()["enable_metadata_routing"]:
            raise GramianError(
                f"To pass {listed(params)} to fit, set scikit-learn's enable_metadata_routing."
            )
        if params:
            process_routing(self, "fit", **params)  # refuses what nothing asked for
        return self._data(X, y, sample_weight)

    def _alphas(self) -> Floats:
        alphas = penalties_of(self.alphas)
        assert alphas is not None
        return alphas


class RidgeCV(_Validated, linear_model.RidgeCV):  # type: ignore[misc]
    """Ridge at the alpha that leave-one-out cross-validation, or `cv`, prefers."""

    _honoured: ClassVar = dict.fromkeys(
        ("alphas", "fit_intercept", "scoring", "cv", "store_cv_results", "alpha_per_target"), ANY
    ) | {"gcv_mode": ("auto", "svd")}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Read the rows once to fit every alpha, and once to score them."""
        data, alphas = self._data_for(X, y, sample_weight, params), self._alphas()
        if self.cv is None:
            gram = data.gram()
            scores = self._leave_one_out(data, gram, alphas)
        elif self.store_cv_results or self.alpha_per_target:
            option = "store_cv_results" if self.store_cv_results else "alpha_per_target"
            raise GramianError(f"cv!=None and {option}=True are incompatible.")
        else:
            gram, splits = self._splits(data, params)
            each = [self._held_out(train, data.part(test), alphas) for train, test, _ in splits]
            scores = np.mean(each, axis=0)
        best = np.where(np.isnan(scores), -np.inf, scores).argmax(axis=0)
        self.alpha_, self.best_score_ = alphas[best], np.fmax.reduce(scores, axis=0)
        coef, self._result = ridge_fit(gram, np.atleast_1d(self.alpha_), self._threads)
        self._set_coef(coef, data.y.ndim == 1)
        return self

    def _scores(self, predictions: Floats, y: Any, weights: Any) -> list[float]:
        """`predictions` is shaped (rows, targets, alphas)."""
        scorer = check_scoring(scoring=self.scoring or "r2")
        if weights is not None:
            scorer = partial(scorer, sample_weight=weights)
        return [scorer(_Given(), each.T.reshape(y.shape), y) for each in predictions.T]

    def _held_out(self, train: Gram, test: Data, alphas: Floats) -> list[float]:
        X, predictions = test.X if hasattr(test.X, "tocsr") else np.asarray(test.X), []
        for centred in map(centred_of, by_response(train)):
            coef = centred.coef(spectrum_of(centred, False).slopes(alphas)).T
            predictions.append(X @ coef[centred.first :] + coef[0] * centred.first)
        return self._scores(np.stack(predictions, axis=1), test.y, test.weights)

    def _leave_one_out(self, data: Data, gram: Gram, alphas: Floats) -> Floats:
        """A score for each alpha; with `alpha_per_target`, for each alpha and target."""
        if not alphas.all():
            raise GramianError("Leave-one-out needs alphas that are above 0.")
        keep = self.scoring is not None or self.store_cv_results
        targets = data.y.reshape(len(data.y), -1)
        per_target = self.alpha_per_target and targets.shape[1] > 1
        found = [
            leave_one_out(data._replace(y=y).rows(), own, alphas, keep)
            for own, y in zip(by_response(gram), targets.T, strict=True)
        ]
        results = np.stack([each.errors for each in found]).transpose(2, 0, 1)
        if self.scoring is None:
            scores = -np.stack([each.squares for each in found], axis=1) / len(targets)
            if keep:
                results = results**2 * (1 if data.weights is None else data.weights[:, None, None])
        else:
            results = targets[:, :, None] - results
            cases = [(results, data.y)]
            if per_target:
                cases = [(results[:, j : j + 1], y) for j, y in enumerate(targets.T)]
            scores = np.array([self._scores(*case, data.weights) for case in cases]).T
        if self.store_cv_results:
            self.cv_results_ = results.reshape(*data.y.shape, len(alphas))
        return np.asarray(scores if per_target else scores.mean(axis=1))


class _NetCV(_Validated):
    _honoured: ClassVar = (
        EXACT
        | dict.fromkeys(("eps", "alphas", "cv", "n_jobs", "l1_ratio"))
        | {"precompute": (True, False)}
    )
    _several_targets = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """With a number of folds, the rows are read once."""
        data = self._data_for(X, y, sample_weight, params)
        gram, found = self._splits(data, params)
        splits = [(train, own or data.part(test).gram()) for train, test, own in found]
        ratios = np.atleast_1d(getattr(self, "l1_ratio", 1.0))
        nets = [lasso.elastic_net(ratio, False, self.positive) for ratio in ratios]
        centred, counted = centred_of(gram), isinstance(self.alphas, Integral)
        if counted:
            tops = [net.largest(centred) or 1e-15 for net in nets]
            grids = np.outer(tops, np.geomspace(1, self.eps, self.alphas))
        else:
            grids = np.tile(np.sort(self._alphas())[::-1], (len(nets), 1))
        fitters = [
            partial(penalised, n.slopes, g[:, None]) for n, g in zip(nets, grids, strict=True)
        ]
        mse = np.square([held_out_rmse(fitter, splits, gram, self._threads) for fitter in fitters])
        net, place = np.unravel_index(mse.mean(axis=2).argmin(), grids.shape)
        self.alphas_ = grids if counted and len(nets) > 1 else grids[0]
        self.alpha_, self.mse_path_, self.n_iter_ = grids[net, place], np.squeeze(mse), 1
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = ratios[net]
        self._set_results([lasso.Lasso(centred, self.alpha_, nets[net])], True)
        return self


class LassoCV(_NetCV, linear_model.LassoCV):  # type: ignore[misc]
    """The lasso at the alpha that cross-validation prefers; by default on 5 unshuffled folds."""


class ElasticNetCV(_NetCV, linear_model.ElasticNetCV):  # type: ignore[misc]
    """The elastic net at the alpha and l1_ratio that cross-validation prefers."""
