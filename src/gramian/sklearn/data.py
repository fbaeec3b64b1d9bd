"""X, y and weights as scikit-learn accepts them, and their Gram."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.utils import _safe_indexing, check_consistent_length, check_X_y
from sklearn.utils.validation import _check_sample_weight, _check_y, validate_data

from gramian.design.layout import MAX_COLUMNS
from gramian.errors import GramianError
from gramian.gram.algebra import Floats
from gramian.gram.folds import Consecutive, summarize_folds
from gramian.gram.gram import Gram, Recipe
from gramian.gram.summarizing import summarize_rows
from gramian.models.inputs import rows_of
from gramian.passes import Rows
from gramian.solvers.dual import RowSpace, suits_iteration
from gramian.sources.arrays import WEIGHTS
from gramian.sources.foreign import is_a
from gramian.sources.sparse import as_csr, is_sparse

Result = TypeVar("Result")
_RANGE = 1e100


class Data(NamedTuple):
    X: Any
    """An array, a sparse matrix, or a frame of numbers."""
    y: Any
    weights: Any
    names: Any
    """The features' names, if they have any."""
    intercept: bool
    threads: int | None

    def part(self, index: Any) -> Data:
        weights = None if self.weights is None else self.weights[index]
        X = _safe_indexing(self.X, index) if _is_frame(self.X) else self.X[index]
        return self._replace(X=X, y=self.y[index], weights=weights)

    @property
    def targets(self) -> Floats:
        """y, with a column for each target."""
        targets: Floats = self.y.reshape(len(self.y), -1)
        return targets

    def detached(self) -> Data:
        """A copy in doubles, which nothing that the user does later can change."""
        X = self.X.astype(np.float64).tocsc() if is_sparse(self.X) else np.array(self.X, np.float64)
        weights = None if self.weights is None else np.array(self.weights, np.float64)
        return self._replace(X=X, y=np.array(self.y, np.float64), weights=weights)

    def space(self) -> RowSpace:
        return RowSpace(self.X, self.targets, self.weights, self.intercept)

    def gram_of_some(self, target: int, columns: Any) -> Gram:
        return self._replace(X=self.X[:, columns], y=self.targets[:, target], names=None).gram()

    def rows(self) -> Rows:
        X = self.X
        if self.names is not None and isinstance(X, np.ndarray):
            columns = X.view(np.uint8) if X.dtype == bool else X  # or they would be categories
            X = dict(zip(self.names, columns.T, strict=True))
        options = {"weights": self.weights, "intercept": self.intercept, "threads": self.threads}
        return rows_of(X, self.y, {**options, "missing": "error"})

    def _summarized(self, summarize: Callable[[Rows], Result]) -> Result:
        try:
            return summarize(self.rows())
        except GramianError as error:
            failure = error
        check_X_y(self.X, self.y, accept_sparse=True, multi_output=True)  # its words for a NaN
        raise failure

    def gram(self) -> Gram:
        """Unlike in `summarize`, a leading column of ones stays a feature."""
        return self._summarized(partial(summarize_rows, exact=False))

    def grams(self, cuts: tuple[int, ...]) -> list[Gram]:
        """Of the rows between each cut and the next."""
        grams = self._summarized(partial(summarize_folds, folds=Consecutive(cuts), exact=False))
        if len(grams) < len(cuts) - 1:
            raise GramianError("The sample weights of a whole fold are zero. Shuffle the folds.")
        return list(grams.values())


class Wide(NamedTuple):
    """Rows that are their own best summary: fewer than the features, or very sparse."""

    data: Data
    space: RowSpace


def wide_of(data: Data, least_features: int, may_iterate: bool = False) -> Wide | None:
    """None if the Gram serves better, or must judge a value that is not finite or is extreme."""
    rows, features = data.X.shape
    iterates = may_iterate and suits_iteration(data.X)
    if not (iterates or (2 < rows < features >= least_features and rows <= MAX_COLUMNS)):
        return None
    if data.weights is not None and not 0 < data.weights.min() <= data.weights.max() < _RANGE:
        return None
    with np.errstate(all="ignore"):
        space = (data := data.detached()).space()
        in_range = 1 / _RANGE < space.sum_of_squares < _RANGE and np.abs(data.y).max() < _RANGE
    return (
        Wide(data, space)
        if in_range and (iterates or features >= MAX_COLUMNS or space.is_balanced)
        else None
    )


def _is_frame(X: Any) -> bool:
    return type(X) is not np.ndarray and any(is_a(X, k, "DataFrame") for k in ("pandas", "polars"))


def _has_numbers(array: Any, *dimensions: int) -> bool:
    return array.dtype.kind in "fiu" and array.ndim in dimensions and 0 not in array.shape


def is_plain(array: Any, *dimensions: int) -> bool:
    """Whether this is an array of numbers that needs no conversion."""
    return type(array) is np.ndarray and _has_numbers(array, *dimensions)


def _is_numeric_frame(X: Any) -> bool:
    if not _is_frame(X) or 0 in X.shape or not all(isinstance(name, str) for name in X.columns):
        return False
    if is_a(X, "pandas", "DataFrame"):
        return all(isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in X.dtypes)
    return all(kind.is_float() or kind.is_integer() for kind in X.dtypes)


def refuse_masks(**arrays: Any) -> None:
    for name, array in arrays.items():
        if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
            raise GramianError(f"{name} has masked values. Leave their rows out, or fill them in.")


def validated(
    estimator: Any, X: Any, y: Any, weights: Any, reset: bool, several: bool
) -> tuple[Any, Any, Any]:
    """As `validate_data`, which would copy frames and search all rows for what the pass finds."""
    refuse_masks(X=X, y=y, sample_weight=weights)
    X = as_csr(X) if is_sparse(X) and X.ndim == 2 and X.dtype.kind in "fiub" else X
    plain = is_plain(X, 2) or (is_sparse(X) and X.format == "csr" and _has_numbers(X, 2))
    named = reset or hasattr(estimator, "feature_names_in_")
    if y is not None and (plain or (named and _is_numeric_frame(X))):
        if plain and reset:
            estimator.n_features_in_ = X.shape[1]
            vars(estimator).pop("feature_names_in_", None)
        else:
            validate_data(estimator, X, skip_check_array=True, reset=reset)
        if not is_plain(y, 1, 1 + several):
            y = _check_y(y, multi_output=several, y_numeric=True, estimator=estimator)
        if X.shape[0] != y.shape[0]:
            check_consistent_length(X, y)
    else:
        checks = {"accept_sparse": "csr", "multi_output": several, "y_numeric": True}
        X, y = validate_data(estimator, X, y, reset=reset, **checks)
    y = y.toarray() if hasattr(y, "toarray") else y
    if weights is not None and not (
        is_plain(weights, 1) and len(weights) == len(y) and weights.min() > 0
    ):
        check_X_y(X, y, accept_sparse=True, multi_output=True)  # the pass skips rows of weight 0
        weights = _check_sample_weight(weights, X, dtype=np.float64, ensure_non_negative=True)
    return X, y.astype(float) if y.dtype == bool else y, weights


def joined(first: Gram, second: Gram) -> Gram:
    """The sum of two batches. One without weights has the weight 1 in every row."""
    if len(first.formula.responses) != len(second.formula.responses):
        counts = [len(gram.formula.responses) for gram in (second, first)]
        raise GramianError(f"y has {counts[0]} targets, but earlier batches had {counts[1]}.")
    if first.recipe[:2] != second.recipe[:2]:
        first, second = (replace(g, recipe=Recipe(WEIGHTS, "precision")) for g in (first, second))
    return first + second


def by_response(gram: Gram) -> list[Gram]:
    count = len(gram.formula.responses)
    return [gram] if count == 1 else [gram.for_response(number) for number in range(count)]
