"""What the estimators share. Each also inherits its namesake's parameters, tags and methods."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cache, partial
from typing import Any, ClassVar, Self, SupportsIndex, cast

import numpy as np
from joblib import effective_n_jobs  # type: ignore[import-untyped]
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils._param_validation import validate_parameter_constraints
from sklearn.utils.validation import check_is_fitted

from gramian.errors import GramianError, listed
from gramian.estimators.base import Settings
from gramian.estimators.least_squares.fit import fit
from gramian.estimators.matrix.routes import ByGram, ByRows, Route, by_rows, solve_by_shape
from gramian.estimators.matrix.training_data import Matrices, with_batch
from gramian.gram.gram import Gram, WithheldError
from gramian.io.memory.sparse import as_csr, is_sparse
from gramian.linalg.matrices import Floats
from gramian.options import Data
from gramian.pickles import reduced
from gramian.sklearn.validation import in_sklearn_words, is_plain, refuse_masks, validated
from gramian.threads import Threads

ANY = None
"""In `_honoured`, any value that scikit-learn allows."""


EXACT = dict.fromkeys(("fit_intercept", "copy_X", "positive", "tol", "max_iter", "random_state"))
"""An exact solve meets any tolerance and limit, copies nothing, and is the same for any seed."""


@cache
def _defaults_of(estimator: type) -> dict[str, object]:
    return {name: item.default for name, item in inspect.signature(estimator).parameters.items()}


def _is_among(value: object, allowed: Sequence[object]) -> bool:
    return isinstance(value, str | int | float | np.generic | None) and value in allowed


class Estimator(BaseEstimator):  # type: ignore[misc]
    _honoured: ClassVar[Mapping[str, Sequence[object] | None]]
    """The values that each parameter may take beside its default. Any other is refused."""
    _several_targets: ClassVar[bool] = True
    _keeps_target_axis: ClassVar[bool] = False
    """Whether `coef_` is a matrix for a y of one column."""
    _wide_from: ClassVar[int] = 48
    """From this many features, if they outnumber the rows, `fit` does without the Gram."""
    fit_intercept: bool
    _gram: Gram | Matrices | None
    """The fitted rows' Gram, or the rows until a Gram is needed. None if neither is kept."""
    _why_no_gram: ClassVar[str] = (
        "This estimator was fitted to more features than rows, or to very sparse ones, and "
        "its pickle holds no rows. Ask for result_ before pickling, or fit it again."
    )
    _settings: Sequence[Settings]
    """What gives `result_`, for each target; none for least squares."""
    _result: object

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support, tags.input_tags.sparse = False, True
        return tags

    def _check_parameters(self) -> None:
        defaults = _defaults_of(type(self))  # type: ignore[arg-type]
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

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """A pickle holds neither X nor y, and names no module that could move."""
        state = dict(cast(dict[str, object], self.__getstate__()))
        if isinstance(state.get("_gram"), Matrices):
            state["_gram"] = None
        if type(self).__module__.startswith("gramian."):
            return (*reduced("unfitted", name=type(self).__name__), state)
        return object.__new__, (type(self),), state

    def __dir__(self) -> list[str]:
        """A notebook reads all that is listed, and must not make the Gram of wide rows."""
        has_gram = isinstance(getattr(self, "_gram", None), Gram)
        hidden = () if has_gram else ("_by_gram", "result_", "sigma_", "singular_")
        names = (name for name in object.__dir__(self) if name not in hidden)
        return [name for name in names if hasattr(self, name)]

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy keeps the rows."""
        twin = object.__new__(type(self))
        twin.__setstate__(dict(cast(dict[str, object], self.__getstate__())))
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(deepcopy(self.__getstate__(), memo))
        return twin

    @property
    def _by_gram(self) -> ByGram:
        check_is_fitted(self, "_gram")
        if self._gram is None:
            raise WithheldError(self._why_no_gram)
        if isinstance(self._gram, Matrices):
            self._gram = self._gram.gram()
        return ByGram(self._gram, self._threads)

    def _solved(self, route: ByGram) -> object:
        if not self._settings:
            return fit(route.summary, threads=route.threads.count)
        pairs = zip(self._settings, route.summary.by_response(), strict=True)
        results = tuple(settings.solve(gram, route.threads) for settings, gram in pairs)
        return results[0] if len(results) == 1 else results

    @property
    def result_(self) -> Any:
        """Gramian's own result; for several targets, a `Fits` or a tuple."""
        if getattr(self, "_result", None) is None:
            self._result = self._solved(self._by_gram)
        return self._result

    @property
    def _threads(self) -> Threads:
        jobs = getattr(self, "n_jobs", None)
        return Threads(None if jobs is None else effective_n_jobs(jobs))

    def _data(self, X: Data, y: Data, sample_weight: Data, reset: bool = True) -> Matrices:
        self._check_parameters()
        checked = validated(self, X, y, sample_weight, reset, self._several_targets)
        names = getattr(self, "feature_names_in_", None)
        return Matrices(*checked, names, bool(self.fit_intercept), self._threads.count)

    def _keep(self, route: Route, coef: Floats, settings: Sequence[Settings], flat_y: bool) -> None:
        """Take a fit, with a row of `coef` for each target, into scikit-learn's shapes."""
        self._gram, self._settings, self._result = route.summary, settings, None
        slopes = coef[:, int(self.fit_intercept) :]
        flat = flat_y or (len(coef) == 1 and not self._keeps_target_axis)
        self.coef_ = np.array(slopes[0] if flat else slopes)
        self.intercept_: Any = 0.0
        if self.fit_intercept:
            self.intercept_ = coef[0, 0] if flat_y else coef[:, 0].copy()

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

    def _solve(self, route: Route, flat_y: bool) -> None:
        raise NotImplementedError

    def _by_rows(self, data: Matrices) -> ByRows | None:
        return by_rows(data, self._wide_from)

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit in one pass over the rows, which are not changed.

        Parameters
        ----------
        X, y, sample_weight
            As in scikit-learn.

        Examples
        --------
        >>> from gramian.sklearn import Ridge
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]
        >>> Ridge(alpha=1).fit(X, y).coef_.round(2)
        array([1.91])
        """
        data = self._data(X, y, sample_weight)
        with in_sklearn_words(data):
            solve_by_shape(data, self._by_rows(data), partial(self._solve, flat_y=data.y.ndim == 1))
        return self

    def partial_fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Add rows. The result is that of one `fit` on these and all earlier ones.

        Parameters
        ----------
        X, y, sample_weight
            As in scikit-learn.

        Examples
        --------
        >>> from gramian.sklearn import Ridge
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]
        >>> Ridge(alpha=1).fit(X[:3], y[:3]).partial_fit(X[3:], y[3:]).coef_.round(2)
        array([1.91])
        """
        earlier = self._by_gram.summary if hasattr(self, "_gram") else None
        data = self._data(X, y, sample_weight, reset=earlier is None)
        with in_sklearn_words(data):
            gram = data.gram() if earlier is None else with_batch(earlier, data.gram())
        self._solve(ByGram(gram, self._threads), data.y.ndim == 1)
        return self
