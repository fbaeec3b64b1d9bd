"""X, y and weights as scikit-learn accepts them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length, check_X_y
from sklearn.utils.validation import _check_sample_weight, _check_y, validate_data

from gramian.errors import GramianError
from gramian.estimators.matrix.training_data import Matrices, is_frame
from gramian.io.foreign import is_a
from gramian.io.memory.sparse import compressed, is_sparse


def _has_numbers(array: Any, *dimensions: int) -> bool:
    return array.dtype.kind in "fiu" and array.ndim in dimensions and 0 not in array.shape


def is_plain(array: Any, *dimensions: int) -> bool:
    """Whether this is an array of numbers that needs no conversion."""
    return type(array) is np.ndarray and _has_numbers(array, *dimensions)


def _is_numeric_frame(X: Any) -> bool:
    if not is_frame(X) or 0 in X.shape or not all(isinstance(name, str) for name in X.columns):
        return False
    if is_a(X, "pandas", "DataFrame"):
        return all(isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in X.dtypes)
    return all(kind.is_float() or kind.is_integer() for kind in X.dtypes)


def refuse_masks(**arrays: object) -> None:
    for name, array in arrays.items():
        if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
            raise GramianError(f"{name} has masked values. Leave their rows out, or fill them in.")


def validated(
    estimator: object, X: Any, y: Any, weights: Any, reset: bool, several: bool
) -> tuple[Any, Any, Any]:
    """As `validate_data`, which would copy frames and search all rows for what the pass finds."""
    refuse_masks(X=X, y=y, sample_weight=weights)
    X = compressed(X) if is_sparse(X) and X.ndim == 2 and X.dtype.kind in "fiub" else X
    plain = is_plain(X, 2) or (is_sparse(X) and X.format in ("csr", "csc") and _has_numbers(X, 2))
    named = reset or hasattr(estimator, "feature_names_in_")
    if y is not None and (plain or (named and _is_numeric_frame(X))):
        if plain and reset:
            vars(estimator)["n_features_in_"] = X.shape[1]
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
        X = compressed(X) if is_sparse(X) else X
    y = y.toarray() if hasattr(y, "toarray") else y
    if weights is not None and not (
        is_plain(weights, 1) and len(weights) == len(y) and weights.min() > 0
    ):
        check_X_y(X, y, accept_sparse=True, multi_output=True)  # the pass skips rows of weight 0
        weights = _check_sample_weight(weights, X, dtype=np.float64, ensure_non_negative=True)
    return X, y.astype(float) if y.dtype == bool else y, weights


@contextmanager
def in_sklearn_words(data: Matrices) -> Iterator[None]:
    """The pass finds a NaN at no cost, and scikit-learn's users expect its own error for one."""
    try:
        yield
    except GramianError:
        check_X_y(data.X, data.y, accept_sparse=True, multi_output=True)
        raise
