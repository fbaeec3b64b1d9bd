"""The estimators that choose their own penalty."""

from __future__ import annotations

from collections.abc import Callable, Iterator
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
from gramian.inference.leave_one_out import Errors, leave_one_out
from gramian.inference.validation import held_out_rmse, penalised
from gramian.models import lasso
from gramian.models.penalties import penalties_of
from gramian.sklearn.base import ANY, Deferred, Estimator
from gramian.sklearn.data import Data, Wide, by_response, wide_of
from gramian.sklearn.linear import EXACT, ridge_fit, ridge_results, wide_net_coef
from gramian.solvers.centred import centred_of
from gramian.solvers.constrained import ElasticNet
from gramian.solvers.spectrum import spectrum_of
from gramian.solvers.working_set import largest_penalty
from gramian.sources.sparse import is_sparse


class _Split(NamedTuple):
    train: Gram
    test: Any
    """The index of the rows to score."""
    test_gram: Gram | None = None


class _Given(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Hands a scorer predictions that are made already."""

    def predict(self, predictions: Any) -> Any:
        return predictions


def _predictions(coef: Floats, rows: Data) -> Floats:
    """A column for each row of coefficients."""
    X = rows.X if is_sparse(rows.X) else np.asarray(rows.X)
    predictions: Floats = X @ coef[:, int(rows.intercept) :].T + coef[:, 0] * rows.intercept
    return predictions


class _Validated(Estimator):
    def _splits(self, data: Data, params: dict[str, Any]) -> tuple[Gram, Iterator[_Split]]:
        """The Gram of all rows, and the splits."""
        counted, rows = self.cv is None or isinstance(self.cv, Integral), len(data.y)
        if counted and (splitter := check_cv(self.cv)).n_splits <= rows:
            # KFold's folds, without its arrays of positions.
            size, longer = divmod(rows, splitter.n_splits)
            cuts = tuple(k * size + min(k, longer) for k in range(splitter.n_splits + 1))
            tests, grams = [slice(*pair) for pair in pairwise(cuts)], data.grams(cuts)
            return sum(grams[1:], grams[0]), map(_Split, complements(grams), tests, grams)
        splits = self._indices(data, params)
        return data.gram(), (_Split(data.part(train).gram(), test) for train, test in splits)

    def _indices(self, data: Data, params: dict[str, Any]) -> list[tuple[Any, Any]]:
        routed = process_routing(self, "fit", **params).splitter.split if params else {}
        if not (splits := list(check_cv(self.cv).split(data.X, data.y, **routed))):
            raise GramianError("cv gives no splits. Is it a generator that was used up?")
        return splits

    def _wide_splits(self, wide: Wide, params: dict[str, Any]) -> Iterator[tuple[Wide, Data]]:
        for train, test in self._indices(wide.data, params):
            yield Wide(rows := wide.data.part(train), rows.space()), wide.data.part(test)

    def _data_for(self, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]) -> Data:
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

    _honoured: ClassVar = dict.fromkeys(
        ("alphas", "fit_intercept", "scoring", "cv", "store_cv_results", "alpha_per_target"), ANY
    ) | {"gcv_mode": ("auto", "svd")}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Read the rows once to fit every alpha, and once to score them."""
        data, alphas = self._data_for(X, y, sample_weight, params), self._alphas()
        if self.cv is not None and (self.store_cv_results or self.alpha_per_target):
            option = "store_cv_results" if self.store_cv_results else "alpha_per_target"
            raise GramianError(f"cv!=None and {option}=True are incompatible.")
        if self.cv is None and not alphas.all():
            raise GramianError("Leave-one-out needs alphas that are above 0.")
        if wide := wide_of(data, self._wide_from):
            chosen = self._choose(alphas, self._wide_scores(wide, alphas, params))
            coef = wide.space.coef(wide.space.ridge(chosen)[0])
            self._result = Deferred(ridge_results, Deferred(wide.data.gram), chosen)
        else:
            gram, scores = self._gram_and_scores(data, alphas, params)
            coef, self._result = ridge_fit(gram, self._choose(alphas, scores), self._threads)
        self._set_coef(coef, data.y.ndim == 1)
        return self

    def _choose(self, alphas: Floats, scores: Floats) -> Floats:
        best = np.where(np.isnan(scores), -np.inf, scores).argmax(axis=0)
        self.alpha_, self.best_score_ = alphas[best], np.fmax.reduce(scores, axis=0)
        return np.atleast_1d(self.alpha_)

    def _gram_and_scores(self, data: Data, alphas: Floats, params: Any) -> tuple[Gram, Floats]:
        if self.cv is None:
            gram, keep = data.gram(), self.scoring is not None or self.store_cv_results
            found = [
                leave_one_out(data._replace(y=y).rows(), own, alphas, keep)
                for own, y in zip(by_response(gram), data.targets.T, strict=True)
            ]
            return gram, self._left_out_scores(data, found)
        (gram, splits), scores = self._splits(data, params), []
        for train, test, _ in splits:
            each = map(centred_of, by_response(train))
            paths = [own.coef(spectrum_of(own, False).slopes(alphas)) for own in each]
            scores.append(self._held_out_scores(paths, data.part(test)))
        return gram, np.mean(scores, axis=0)

    def _wide_scores(self, wide: Wide, alphas: Floats, params: Any) -> Floats:
        targets, scores = range(wide.data.targets.shape[1]), []
        if self.cv is None:
            errors = (wide.space.leave_one_out(alphas, j) for j in targets)
            found = [Errors(each**2 @ wide.space.weights, each) for each in errors]
            return self._left_out_scores(wide.data, found)
        for (_, space), test in self._wide_splits(wide, params):
            paths = [space.coef(space.path(alphas, j), j) for j in targets]
            scores.append(self._held_out_scores(paths, test))
        return np.asarray(np.mean(scores, axis=0))

    def _scores(self, predictions: Floats, y: Any, weights: Any) -> list[float]:
        """`predictions` is shaped (rows, targets, alphas)."""
        scorer = check_scoring(scoring=self.scoring or "r2")
        if weights is not None:
            scorer = partial(scorer, sample_weight=weights)
        return [scorer(_Given(), each.T.reshape(y.shape), y) for each in predictions.T]

    def _held_out_scores(self, paths: list[Floats], test: Data) -> list[float]:
        """`paths` has for each target a row of coefficients for each alpha."""
        predictions = np.stack([_predictions(coef, test) for coef in paths], axis=1)
        return self._scores(predictions, test.y, test.weights)

    def _left_out_scores(self, data: Data, found: list[Errors]) -> Floats:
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
    _honoured: ClassVar = (
        EXACT
        | dict.fromkeys(("eps", "alphas", "cv", "n_jobs", "l1_ratio"))
        | {"precompute": (True, False)}
    )
    _several_targets, _wide_from = False, 512

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """With a number of folds, the rows are read once."""
        data = self._data_for(X, y, sample_weight, params)
        ratios = np.atleast_1d(getattr(self, "l1_ratio", 1.0))
        nets = [lasso.elastic_net(ratio, False, self.positive) for ratio in ratios]
        if wide := wide_of(data, self._wide_from):
            self._fit_wide(wide, nets, params)
            return self
        gram, found = self._splits(data, params)
        splits = [(train, own or data.part(test).gram()) for train, test, own in found]
        centred = centred_of(gram)
        grids, errors = self._grids(nets, lambda net: net.largest(centred)), []
        for net, grid in zip(nets, grids, strict=True):
            fitter = partial(penalised, net.slopes, grid[:, None])
            errors.append(held_out_rmse(fitter, splits, gram, self._threads) ** 2)
        net = self._choose(nets, grids, np.array(errors))
        self._set_results([lasso.Lasso(centred, self.alpha_, net)], True)
        return self

    def _fit_wide(self, wide: Wide, nets: list[ElasticNet], params: dict[str, Any]) -> None:
        grids, errors = self._grids(nets, partial(largest_penalty, wide.space)), []
        for train, test in self._wide_splits(wide, params):
            paths = [wide_net_coef(train, 0, *pair) for pair in zip(nets, grids, strict=True)]
            squares = [(_predictions(coef, test) - test.targets) ** 2 for coef in paths]
            errors.append(np.average(squares, 1, test.weights))
        net = self._choose(nets, grids, np.stack(errors, axis=2))
        self._set_coef(wide_net_coef(wide, 0, net, np.array([self.alpha_])), True)
        centred = Deferred(centred_of, Deferred(wide.data.gram))
        self._result = Deferred(lasso.Lasso, centred, self.alpha_, net)

    def _grids(self, nets: list[ElasticNet], largest: Callable[[ElasticNet], float]) -> Floats:
        """A row of falling alphas for each l1_ratio."""
        if not isinstance(self.alphas, Integral):
            return np.tile(np.sort(self._alphas())[::-1], (len(nets), 1))
        tops = [largest(net) or 1e-15 for net in nets]
        return np.outer(tops, np.geomspace(1, self.eps, int(self.alphas)))

    def _choose(self, nets: list[ElasticNet], grids: Floats, mse: Floats) -> ElasticNet:
        """`mse` is shaped (l1_ratios, alphas, folds)."""
        best, place = np.unravel_index(mse.mean(axis=2).argmin(), grids.shape)
        self.alphas_ = grids if isinstance(self.alphas, Integral) and len(nets) > 1 else grids[0]
        self.alpha_, self.mse_path_, self.n_iter_ = grids[best, place], np.squeeze(mse), 1
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = nets[best].l1_ratio
        return nets[int(best)]


class LassoCV(_NetCV, linear_model.LassoCV):  # type: ignore[misc]
    """The lasso at the alpha that cross-validation prefers; by default on 5 unshuffled folds."""


class ElasticNetCV(_NetCV, linear_model.ElasticNetCV):  # type: ignore[misc]
    """The elastic net at the alpha and l1_ratio that cross-validation prefers."""
