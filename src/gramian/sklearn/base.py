"""What the estimators share. Each also inherits its namesake's parameters, tags and methods."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs  # type: ignore[import-untyped]
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import validate_parameter_constraints
from sklearn.utils.validation import check_is_fitted

from gramian.errors import GramianError, listed
from gramian.gram.algebra import Floats
from gramian.gram.gram import Gram
from gramian.passes import Threads
from gramian.sklearn.data import Data, Wide, is_plain, joined, refuse_masks, validated, wide_of
from gramian.solvers.dual import StalledError
from gramian.sources.sparse import as_csr, is_sparse

ANY = None
"""In `_honoured`, any value that scikit-learn allows."""


@cache
def _defaults_of(estimator: type) -> dict[str, Any]:
    return {name: item.default for name, item in inspect.signature(estimator).parameters.items()}


def _is_among(value: Any, allowed: Sequence[Any]) -> bool:
    return isinstance(value, str | int | float | np.generic | None) and value in allowed


class Deferred:
    """A call that is made on first need, and once. So are any deferred arguments."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._function, self._arguments = function, arguments

    @cached_property
    def value(self) -> Any:
        return self._function(*map(value_of, self._arguments))


def value_of(item: Any) -> Any:
    return item.value if isinstance(item, Deferred) else item


def one_or_several(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


class Estimator(BaseEstimator):  # type: ignore[misc]
    _honoured: ClassVar[Mapping[str, Sequence[Any] | None]]
    """The values that each parameter may take beside its default. Any other is refused."""
    _several_targets: ClassVar[bool] = True
    _wide_from: ClassVar[int] = 48
    """From this many features, if they outnumber the rows, `fit` does without the Gram."""
    fit_intercept: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support, tags.input_tags.sparse = False, True
        return tags

    @property
    def _defaults(self) -> dict[str, Any]:
        return _defaults_of(type(self))  # type: ignore[arg-type]

    def _check_parameters(self) -> None:
        defaults = self._defaults
        changed = {k: v for k, d in defaults.items() if (v := getattr(self, k)) is not d}
        if changed and not get_config()["skip_parameter_validation"]:
            validate_parameter_constraints(
                self._parameter_constraints, changed, type(self).__name__
            )
        for name, value in changed.items():
            allowed = self._honoured.get(name, ())
            if allowed is not ANY and not _is_among(value, choices := (defaults[name], *allowed)):
                raise GramianError(
                    f"Gramian's {type(self).__name__} does not honour {name}={value!r:.40}. It "
                    f"takes: {listed(map(repr, choices))}. For others, use scikit-learn's."
                )

    @property
    def result_(self) -> Any:
        """Gramian's own result; for several targets, a `Fits` or a tuple."""
        check_is_fitted(self, "_result")
        return self._result.value

    @property
    def _threads(self) -> Threads:
        jobs = getattr(self, "n_jobs", None)
        return Threads(None if jobs is None else effective_n_jobs(jobs))

    def _data(self, X: Any, y: Any, sample_weight: Any, reset: bool = True) -> Data:
        self._check_parameters()
        X, y, weights = validated(self, X, y, sample_weight, reset, self._several_targets)
        names = getattr(self, "feature_names_in_", None)
        return Data(X, y, weights, names, bool(self.fit_intercept), self._threads.count)

    def _set_coef(self, coef: Floats, flat_y: bool, flatten_one: bool = True) -> None:
        """From a row for each target, in scikit-learn's shapes."""
        slopes = coef[:, int(self.fit_intercept) :]
        self.coef_ = np.array(slopes[0] if flat_y or (flatten_one and len(coef) == 1) else slopes)
        self.intercept_: Any = 0.0
        if self.fit_intercept:
            self.intercept_ = coef[0, 0] if flat_y else coef[:, 0].copy()

    def _set_results(self, results: Sequence[Any], flat_y: bool, flatten_one: bool = True) -> None:
        self._result = Deferred(one_or_several, results)
        self._set_coef(np.array([result.coef for result in results]), flat_y, flatten_one)

    def _decision_function(self, X: Any) -> Any:
        """A NaN in X shows in the result, so the rows need not be searched for one first."""
        refuse_masks(X=X)
        X = as_csr(X) if is_sparse(X) else X
        coef: Any = getattr(self, "coef_", None)
        ready = isinstance(coef, np.ndarray) and not hasattr(self, "feature_names_in_")
        if ready and is_plain(X, 2) and X.shape[1] == coef.shape[-1]:
            with np.errstate(invalid="ignore"):
                predictions = X @ coef.T
                predictions += self.intercept_
            # BLAS may skip a column whose coefficient is zero.
            if np.isfinite(predictions).all() and (X.flags.c_contiguous or np.all(coef)):
                return predictions
        return super()._decision_function(X)


class GramEstimator(Estimator):
    """One that needs only the Gram, so that fitting in batches is exact."""

    _gram: Gram | Deferred

    def _solve(self, gram: Gram, flat_y: bool) -> None:
        raise NotImplementedError

    def _solve_wide(self, wide: Wide, flat_y: bool) -> None:
        raise NotImplementedError

    def _wide(self, data: Data) -> Wide | None:
        return wide_of(data, self._wide_from)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit in one pass over the rows, which are not changed."""
        data = self._data(X, y, sample_weight)
        if wide := self._wide(data):
            with suppress(StalledError):
                self._solve_wide(wide, data.y.ndim == 1)
                self._gram = Deferred(wide.data.gram)
                parameters = {name: getattr(self, name) for name in self._defaults}
                self._result = Deferred(_result_of, type(self), parameters, self._gram)
                return self
        self._solve(gram := data.gram(), data.y.ndim == 1)
        self._gram = gram
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of one `fit` on these and all earlier ones."""
        earlier = value_of(getattr(self, "_gram", None))
        data = self._data(X, y, sample_weight, reset=earlier is None)
        gram = data.gram() if earlier is None else joined(earlier, data.gram())
        self._solve(gram, data.y.ndim == 1)
        self._gram = gram
        return self


def _result_of(kind: type[GramEstimator], parameters: dict[str, Any], gram: Gram) -> Any:
    estimator = kind(**parameters)
    estimator._solve(gram, False)
    return estimator.result_
