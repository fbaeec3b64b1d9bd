"""The estimators that choose their own penalty."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Self

import numpy as np
from sklearn import get_config, linear_model
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import process_routing

from gramian.errors import GramianError, listed
from gramian.estimators.elastic_net import NetPenalty
from gramian.estimators.folds import DEFAULT_FOLDS
from gramian.estimators.lasso.lasso import Lasso, LassoSettings
from gramian.estimators.matrix.routes import ByGram, ByRows, is_past_grams
from gramian.estimators.matrix.splits import Pairs, Splits
from gramian.estimators.matrix.training_data import Matrices
from gramian.estimators.penalties import penalties_of
from gramian.estimators.ridge.ridge import Ridge
from gramian.formula.layout import MAX_COLUMNS
from gramian.gram.projection.leave_one_out import LeftOutErrors
from gramian.io.memory.sparse import is_sparse
from gramian.linalg.matrices import Floats
from gramian.options import Data
from gramian.sklearn.estimator import Estimator
from gramian.sklearn.linear import dual_gaps, ridge_settings


class _Given(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Hands a scorer predictions that are made already."""

    def predict(self, predictions: Floats) -> Floats:
        return predictions


class _Validated(Estimator):
    def _folds(self, data: Matrices, params: dict[str, object]) -> int | Pairs:
        splitter = check_cv(self.cv)
        if isinstance(self.cv, Integral | None) and splitter.n_splits <= len(data.y):
            return int(splitter.n_splits)
        routed = process_routing(self, "fit", **params).splitter.split if params else {}
        positions = np.arange(len(data.y))
        pairs = [(positions[a], positions[b]) for a, b in splitter.split(data.X, data.y, **routed)]
        if not pairs:
            raise GramianError("cv gives no splits. Is it a generator that was used up?")
        return pairs

    def _data_for(
        self, X: Data, y: Data, sample_weight: Data, params: dict[str, object]
    ) -> Matrices:
        if params and not get_config()["enable_metadata_routing"]:
            raise GramianError(
                f"To pass {listed(params)} to fit, set scikit-learn's enable_metadata_routing."
            )
        if params:
            process_routing(self, "fit", **params)  # refuses what nothing asked for
        return self._data(X, y, sample_weight)

    def _alphas(self) -> Floats:
        return penalties_of(self.alphas, "alphas")


class RidgeCV(_Validated, linear_model.RidgeCV):  # type: ignore[misc]
    """Ridge at the alpha that leave-one-out cross-validation, or `cv`, prefers."""

    _result_kind = Ridge

    def fit(self, X: Data, y: Data, sample_weight: Data = None, **params: object) -> Self:
        """Read the rows once to fit every alpha, and once to score them.

        Parameters
        ----------
        X, y, sample_weight
            As in scikit-learn.
        params
            For the splitter, if metadata routing is on.

        Examples
        --------
        >>> from gramian.sklearn import RidgeCV
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]
        >>> float(RidgeCV(alphas=[0.1, 1, 10]).fit(X, y).alpha_)
        0.1
        """
        data, alphas = self._data_for(X, y, sample_weight, params), self._alphas()
        if self.cv is not None and (self.store_cv_results or self.alpha_per_target):
            option = "store_cv_results" if self.store_cv_results else "alpha_per_target"
            raise GramianError(f"cv!=None and {option}=True are incompatible.")
        if self.cv is None and not alphas.all():
            raise GramianError("Leave-one-out needs alphas that are above 0.")
        folds = None if self.cv is None else self._folds(data, params)
        if folds is None and min(data.X.shape) > MAX_COLUMNS:
            folds = DEFAULT_FOLDS  # leave-one-out would need a spectrum
        self._by_shape(data, partial(self._choose, data, alphas, folds))
        return self

    def _choose(
        self, data: Matrices, alphas: Floats, folds: int | Pairs | None, rows: ByRows | None
    ) -> None:
        if folds is None:
            route = rows or ByGram(data.gram(), self._threads)
            keep = self.scoring is not None or self.store_cv_results
            scores = self._left_out_scores(data, route.leave_one_out(data, alphas, keep))
        else:
            splits, each = Splits(data, folds, rows), []
            for train, test in splits:
                paths = (train.ridge_path(alphas, target) for target in range(train.targets))
                predictions = np.stack(list(map(test.predictions, paths)), axis=1)
                each.append(self._scores(predictions, test.y, test.weights))
            route, scores = splits.whole, np.mean(each, axis=0)
        best = np.where(np.isnan(scores), -np.inf, scores).argmax(axis=0)
        self.alpha_, self.best_score_ = alphas[best], np.fmax.reduce(scores, axis=0)
        chosen = np.atleast_1d(self.alpha_)
        self._keep(route, route.ridge(chosen)[0], ridge_settings(chosen, route.targets), data)

    def _scores(self, predictions: Floats, y: Floats, weights: Floats | None) -> list[float]:
        """`predictions` is shaped (rows, targets, alphas)."""
        scorer = check_scoring(scoring=self.scoring or "r2")
        if weights is not None:
            scorer = partial(scorer, sample_weight=weights)
        return [scorer(_Given(), each.T.reshape(y.shape), y) for each in predictions.T]

    def _left_out_scores(self, data: Matrices, found: list[LeftOutErrors]) -> Floats:
        """A score for each alpha; with `alpha_per_target`, for each alpha and target."""
        targets = data.targets
        per_target = self.alpha_per_target and targets.shape[1] > 1
        results = np.stack([each.errors for each in found]).transpose(2, 0, 1)
        if self.scoring is None:
            scores = -np.stack([each.squares for each in found], axis=1) / len(targets)
            if self.store_cv_results:
                results = results**2 * (1 if data.weights is None else data.weights[:, None, None])
        else:
            results = targets[:, :, None] - results
            cases = [(results, data.y)]
            if per_target:
                cases = [(results[:, j : j + 1], y) for j, y in enumerate(targets.T)]
            scores = np.array([self._scores(*case, data.weights) for case in cases]).T
        if self.store_cv_results:
            self.cv_results_ = results.reshape(*data.y.shape, -1)
        return np.asarray(scores if per_target else scores.mean(axis=1))


class _NetCV(_Validated):
    _several_targets, _wide_from, _result_kind = False, 256, Lasso

    def _suits_rows(self, data: Matrices) -> bool:
        """The folds of a tall dense matrix are quicker from their Grams."""
        return (is_sparse(data.X) or is_past_grams(*data.X.shape)) and super()._suits_rows(data)

    def fit(self, X: Data, y: Data, sample_weight: Data = None, **params: object) -> Self:
        """With a number of folds, the rows are read once.

        Parameters
        ----------
        X, y, sample_weight
            As in scikit-learn.
        params
            For the splitter, if metadata routing is on.

        Examples
        --------
        >>> from gramian.sklearn import LassoCV
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]
        >>> LassoCV(cv=3).fit(X, y).coef_.round(2)
        array([1.97])
        """
        data = self._data_for(X, y, sample_weight, params)
        ratios = np.atleast_1d(getattr(self, "l1_ratio", 1.0))
        nets = [NetPenalty.checked(ratio, False, self.positive) for ratio in ratios]
        self._by_shape(data, partial(self._search, data, nets, self._folds(data, params)))
        return self

    def _search(
        self, data: Matrices, nets: list[NetPenalty], folds: int | Pairs, rows: ByRows | None
    ) -> None:
        splits = Splits(data, folds, rows)
        grids = self._grids(nets, splits.whole.largest_penalty)
        net = self._choose(nets, grids, splits.net_errors(nets, grids))
        coef, progress = splits.whole.net(net, float(self.alpha_), None)
        self._keep(splits.whole, coef, [LassoSettings(self.alpha_, *net)], data)
        self.n_iter_, (self.dual_gap_,) = progress[0].iterations, dual_gaps(progress, splits.whole)

    def _grids(self, nets: list[NetPenalty], largest: Callable[[NetPenalty], float]) -> Floats:
        """A row of falling alphas for each l1_ratio."""
        if not isinstance(self.alphas, Integral):
            return np.tile(np.sort(self._alphas())[::-1], (len(nets), 1))
        tops = [largest(net) or 1e-15 for net in nets]
        return np.outer(tops, np.geomspace(1, self.eps, int(self.alphas)))

    def _choose(self, nets: list[NetPenalty], grids: Floats, mse: Floats) -> NetPenalty:
        """`mse` is shaped (l1_ratios, alphas, folds)."""
        best, place = np.unravel_index(mse.mean(axis=2).argmin(), grids.shape)
        self.alphas_ = grids if isinstance(self.alphas, Integral) and len(nets) > 1 else grids[0]
        self.alpha_, self.mse_path_ = grids[best, place], np.squeeze(mse)
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = nets[best].l1_ratio
        return nets[int(best)]


class LassoCV(_NetCV, linear_model.LassoCV):  # type: ignore[misc]
    """The lasso at the alpha that cross-validation prefers; by default on 5 unshuffled folds."""


class ElasticNetCV(_NetCV, linear_model.ElasticNetCV):  # type: ignore[misc]
    """The elastic net at the alpha and l1_ratio that cross-validation prefers."""
