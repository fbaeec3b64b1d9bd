"""What the estimators share. Each also inherits its namesake's parameters, tags and methods."""

from __future__ import annotations

import inspect
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from functools import cache, partial
from typing import Any, ClassVar, Self, SupportsIndex, TypeVar, cast

import numpy as np
from joblib import effective_n_jobs  # type: ignore[import-untyped]
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils._param_validation import validate_parameter_constraints
from sklearn.utils.validation import check_is_fitted

from gramian.errors import GramianError
from gramian.estimators.base import Settings
from gramian.estimators.least_squares.fit import fit
from gramian.estimators.least_squares.responses import Fits
from gramian.estimators.least_squares.result import Fit
from gramian.estimators.matrix.progress import Progress, Stop
from gramian.estimators.matrix.routes import ByGram, ByRows, Route, on_rows, suits_rows
from gramian.estimators.matrix.training_data import Matrices, with_batch
from gramian.formula.layout import MAX_COLUMNS
from gramian.gram.gram import Gram, WithheldError
from gramian.io.memory.sparse import compressed, is_sparse
from gramian.linalg.matrices import Floats
from gramian.options import Data
from gramian.pickles import reduced
from gramian.sklearn.deferred import DeferredArray, DeferredFits, DeferredResult
from gramian.sklearn.validation import in_sklearn_words, is_plain, refuse_masks, validated
from gramian.threads import Threads

Returned = TypeVar("Returned")

_PICKLED_BYTES = 2**20
_FREE_UP_TO = 24
"""With so few features, what is derived from the Gram costs less than a fit does."""


@cache
def defaults_of(estimator: type) -> dict[str, object]:
    return {name: item.default for name, item in inspect.signature(estimator).parameters.items()}


def _least_squares(estimator: Estimator) -> object:
    route = estimator._by_gram()
    return fit(route.summary, threads=route.threads.count)


class Estimator(BaseEstimator):  # type: ignore[misc]
    _refused: ClassVar[Mapping[str, Sequence[object]]] = {}
    """The values that change the objective to one that is not Gramian's."""
    _several_targets: ClassVar[bool] = True
    _keeps_target_axis: ClassVar[bool] = False
    """Whether `coef_` is a matrix for a y of one column."""
    _wide_from: ClassVar[int] = 48
    """From this many features, if they outnumber the rows, `fit` does without the Gram."""
    _result_kind: ClassVar[type] = Fit
    fit_intercept: bool
    _gram: Gram | Matrices | None
    """The fitted rows' Gram, or the rows until a Gram is needed. None if neither is kept."""
    _is_streaming = False
    """Whether `partial_fit` is in use, so that a pickle must keep the Gram."""
    _settings: Sequence[Settings]
    """What gives `result_`, for each target; none for least squares."""
    _derived: dict[str, Any]
    """The attributes that were made from the Gram when they were asked for."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support, tags.input_tags.sparse = False, True
        return tags

    def _check_parameters(self) -> None:
        defaults = defaults_of(type(self))  # type: ignore[arg-type]
        changed = {k: v for k, d in defaults.items() if (v := getattr(self, k)) is not d}
        if changed and not get_config()["skip_parameter_validation"]:
            validate_parameter_constraints(
                self._parameter_constraints, changed, type(self).__name__
            )
        for name, values in self._refused.items():
            if (value := getattr(self, name)) in values:
                raise GramianError(
                    f"Gramian's {type(self).__name__} does not honour {name}={value!r}, which is "
                    "not least squares. For that, use scikit-learn's."
                )

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """A pickle holds neither X nor y, and names no module that could move."""
        state: dict[str, Any] = self._lasting_state() | {"_derived": {}}
        if isinstance(kept := state.get("_gram"), Matrices):
            rows, features = kept.X.shape
            if rows > features and 16 * (features + 2) ** 2 <= _PICKLED_BYTES:
                state["_gram"] = kept.gram()
        if isinstance(gram := state.get("_gram"), Matrices | Gram):
            is_kept = isinstance(gram, Gram) and (
                self._is_streaming or gram.nbytes <= _PICKLED_BYTES
            )
            state["_gram"] = gram if is_kept else None
        if type(self).__module__.startswith("gramian."):
            return (*reduced("unfitted", name=type(self).__name__), state)
        return object.__new__, (type(self),), state

    def _lasting_state(self) -> dict[str, Any]:
        rows = {
            name: each for name, each in vars(self).get("_derived", {}).items() if name == "rows"
        }
        return {**cast(dict[str, Any], self.__getstate__()), "_derived": rows}

    def __dir__(self) -> list[str]:
        """A notebook shows all that is listed, which would make what is deferred."""
        names = (
            name for name in object.__dir__(self) if name not in ("result_", "sigma_", "singular_")
        )
        return [name for name in names if hasattr(self, name)]

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy keeps the rows."""
        twin = object.__new__(type(self))
        twin.__setstate__(self._lasting_state())
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        derived = (state := self._lasting_state()).pop("_derived")
        twin.__setstate__(deepcopy(state, memo) | {"_derived": derived})
        return twin

    def to_sklearn(self) -> Any:
        """The plain fitted scikit-learn estimator, which needs no Gramian."""
        check_is_fitted(self, "coef_")
        kind = next(
            k for k in type(self).__mro__ if k.__module__.startswith("sklearn.linear_model")
        )
        plain = kind(**{name: getattr(self, name) for name in defaults_of(kind)})
        fitted = {
            name: value for name, value in vars(self).items() if re.fullmatch(r"[a-zA-Z].*_", name)
        }
        vars(plain).update(deepcopy(fitted) | self._further_attributes())
        return plain

    def _further_attributes(self) -> dict[str, object]:
        """What scikit-learn's own methods need, beside the public attributes."""
        return {}

    def _require_gram(self) -> Gram | Matrices:
        check_is_fitted(self, "_gram")
        if self._gram is None:
            raise WithheldError(
                f"This needs the Gram, which this estimator does not have. It has none past "
                f"{MAX_COLUMNS:,} features or after stochastic steps, and a pickle has it only "
                "while it is under 1 MB or partial_fit is in use."
            )
        return self._gram

    def _by_gram(self) -> ByGram:
        if isinstance(kept := self._require_gram(), Matrices):
            self._gram = kept = kept.gram()
        return ByGram(kept, self._threads)

    def _later(
        self, name: str, make: Callable[[Self], object], defer: Callable[..., object]
    ) -> Any:
        """An attribute that is made at its first use, from this fit and not from a later one."""
        self._require_gram()
        derived = self.__dict__.setdefault("_derived", {})
        if name not in derived:
            twin = copy(self)

            def made() -> object:
                derived[name] = value = make(twin)
                if self._derived is derived:
                    self._gram = twin._gram
                return value

            derived[name] = defer(made)
        return derived[name]

    def _array_later(self, name: str, make: Callable[[Self], object]) -> Any:
        is_free = getattr(self, "n_features_in_", 0) <= _FREE_UP_TO
        return self._later(name, make, (lambda made: made()) if is_free else DeferredArray)

    def _solved(self, settings: Settings, gram: Gram) -> object:
        return settings.solve(gram, self._threads)

    def _target_result(self, target: int) -> object:
        return self._solved(self._settings[target], self._by_gram().summary.by_response()[target])

    @property
    def result_(self) -> Any:
        """Gramian's own result, made at its first use; for several targets, a `Fits` or a tuple."""
        self._require_gram()
        if not self._settings and np.ndim(self.coef_) == 2 and len(self.coef_) > 1:
            return self._later("result_", _least_squares, partial(DeferredFits, kind=Fits))
        defer = partial(DeferredResult, kind=self._result_kind if self._settings else Fit)
        if not self._settings:
            return self._later("result_", _least_squares, defer)
        makers = (partial(Estimator._target_result, target=n) for n in range(len(self._settings)))
        results = tuple(self._later(f"result {n}", make, defer) for n, make in enumerate(makers))
        return results[0] if len(results) == 1 else results

    @property
    def _threads(self) -> Threads:
        jobs = getattr(self, "n_jobs", None)
        return Threads(None if jobs is None else effective_n_jobs(jobs))

    def _data(self, X: Data, y: Data, sample_weight: Data, reset: bool = True) -> Matrices:
        self._check_parameters()
        checked = validated(self, X, y, sample_weight, reset, self._several_targets)
        names = getattr(self, "feature_names_in_", None)
        return Matrices(*checked, names, bool(self.fit_intercept), self._threads.count)

    def _stop(self, data: Matrices) -> Stop:
        """At the default tolerance, a job that an exact solve could do gets all its digits."""
        defaults, (rows, features) = defaults_of(type(self)), data.X.shape  # type: ignore[arg-type]
        tolerance, most = getattr(self, "tol", None), getattr(self, "max_iter", None)
        if tolerance == defaults.get("tol") and min(rows, features) <= MAX_COLUMNS:
            tolerance, most = None, None if most == defaults.get("max_iter") else most
        return Stop(tolerance, most, features <= MAX_COLUMNS)

    def _suits_rows(self, data: Matrices) -> bool:
        return suits_rows(data.X.shape, is_sparse(data.X), self._wide_from, MAX_COLUMNS)

    def _by_shape(self, data: Matrices, work: Callable[[ByRows | None], Returned]) -> Returned:
        """`work` is given the rows if they suit; and None if they do not, or they decline."""

        def by_rows() -> tuple[Returned]:
            route = ByRows(data, self._stop(data))
            route.require_range()
            found = work(route)
            self._judge(route.progress)
            return (found,)

        with in_sklearn_words(data):
            found = on_rows(by_rows) if self._suits_rows(data) else None
            return found[0] if found else work(None)

    def _judge(self, progress: Progress) -> None:
        if not progress.converged and not progress.distance <= (getattr(self, "tol", None) or 1e-4):
            warnings.warn(
                f"Objective did not converge in {progress.iterations} iterations: the bound on "
                f"its distance from the minimum is {progress.distance:.3e}. Raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=5,
            )

    def _keep(
        self, route: Route, coef: Floats, settings: Sequence[Settings], data: Matrices
    ) -> None:
        """Take a fit, with a row of `coef` for each target, into scikit-learn's shapes."""
        kept: Gram | Matrices | None = route.summary
        if isinstance(kept, Matrices):
            kept = kept.detached() if kept.X.shape[1] <= MAX_COLUMNS else None
        self._gram, self._settings, self._derived = kept, settings, {}
        coef, flat_y = coef.astype(data.float_type), data.y.ndim == 1
        slopes = coef[:, int(self.fit_intercept) :]
        flat = flat_y or (len(coef) == 1 and not self._keeps_target_axis)
        self.coef_ = np.array(slopes[0] if flat else slopes)
        self.intercept_: Any = 0.0
        if self.fit_intercept:
            self.intercept_ = coef[0, 0] if flat_y else coef[:, 0].copy()

    def _decision_function(self, X: Any) -> Any:
        """A NaN in X shows in the result, so the rows need not be searched for one first."""
        refuse_masks(X=X)
        X = compressed(X) if is_sparse(X) else X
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

    def _solve(self, route: Route, data: Matrices) -> None:
        raise NotImplementedError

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
        self._by_shape(
            data, lambda rows: self._solve(rows or ByGram(data.gram(), self._threads), data)
        )
        self.__dict__.pop("_is_streaming", None)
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
        earlier = self._by_gram().summary if hasattr(self, "_gram") else None
        data = self._data(X, y, sample_weight, reset=earlier is None)
        with in_sklearn_words(data):
            gram = data.gram() if earlier is None else with_batch(earlier, data.gram())
        self._solve(ByGram(gram, self._threads), data)
        self._is_streaming = True
        return self
