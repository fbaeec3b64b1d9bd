"""X, y and weights that are held in memory, and have been checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.inputs import plain_rows, rows_of
from gramian.execution.rows import Rows
from gramian.formula.layout import Indices
from gramian.gram.counts import Recipe
from gramian.gram.gram import Gram
from gramian.gram.summation.by_fold import Consecutive, summarize_folds
from gramian.gram.summation.one_pass import summarize_rows
from gramian.io.foreign import is_a
from gramian.io.memory.arrays import WEIGHTS
from gramian.io.memory.sparse import is_sparse
from gramian.linalg.matrices import Floats
from gramian.options import Options

Index = slice | Indices


def is_frame(X: object) -> bool:
    return type(X) is not np.ndarray and any(is_a(X, k, "DataFrame") for k in ("pandas", "polars"))


class Matrices(NamedTuple):
    X: Any
    """An array, a sparse matrix, or a frame of numbers."""
    y: Floats
    weights: Floats | None
    names: Sequence[str] | None
    """The features' names, if they have any."""
    intercept: bool
    threads: int

    def part(self, index: Index) -> Matrices:
        weights = None if self.weights is None else self.weights[index]
        X = self.X.iloc[index] if is_a(self.X, "pandas", "DataFrame") else self.X[index]
        return self._replace(X=X, y=self.y[index], weights=weights)

    @property
    def targets(self) -> Floats:
        """y, with a column for each target."""
        return self.y.reshape(len(self.y), -1)

    @property
    def array(self) -> Any:
        """X as an array, dense or sparse."""
        return self.X if is_sparse(self.X) else np.asarray(self.X)

    @property
    def float_type(self) -> type[np.floating[Any]]:
        """That of scikit-learn's results."""
        kinds = [self.X.dtype] if hasattr(self.X, "dtype") else self.X.dtypes
        return np.float32 if all(str(kind).lower() == "float32" for kind in kinds) else np.float64

    def predictions(self, coef: Floats) -> Floats:
        """A column for each row of coefficients."""
        return np.asarray(
            self.array @ coef[:, int(self.intercept) :].T + coef[:, 0] * self.intercept
        )

    def detached(self) -> Matrices:
        """A copy in doubles, which nothing that the user does later can change."""
        X = self.X.astype(np.float64) if is_sparse(self.X) else np.array(self.X, np.float64)
        weights = None if self.weights is None else np.array(self.weights, np.float64)
        return self._replace(X=X, y=np.array(self.y, np.float64), weights=weights)

    def rows(self) -> Rows:
        X, is_plain = self.X, self.intercept and self.weights is None and self.names is None
        if is_plain and (rows := plain_rows(X, self.y, self.threads)):
            return rows
        if self.names is not None and isinstance(X, np.ndarray):
            columns = X.view(np.uint8) if X.dtype == bool else X  # or they would be categories
            X = dict(zip(self.names, columns.T, strict=True))
        options = Options(
            threads=self.threads, intercept=self.intercept, weights=self.weights, missing="error"
        )
        return rows_of(X, self.y, options)

    def gram(self) -> Gram:
        """Unlike in `summarize`, a leading column of ones stays a feature."""
        return summarize_rows(self.rows(), exact=False)

    def grams(self, cuts: tuple[int, ...]) -> list[Gram]:
        """Of the rows between each cut and the next."""
        grams = summarize_folds(self.rows(), Consecutive(cuts), exact=False)
        if len(grams) < len(cuts) - 1:
            raise GramianError("The sample weights of a whole fold are zero. Shuffle the folds.")
        return list(grams.values())


def with_batch(first: Gram, second: Gram) -> Gram:
    """The sum of two batches. One without weights has the weight 1 in every row."""
    if len(first.formula.responses) != len(second.formula.responses):
        counts = [len(gram.formula.responses) for gram in (second, first)]
        raise GramianError(f"y has {counts[0]} targets, but earlier batches had {counts[1]}.")
    if first.recipe.weights != second.recipe.weights:
        first, second = (replace(g, recipe=Recipe(WEIGHTS, "precision")) for g in (first, second))
    return first + second
