"""Cross-validation of a matrix's problem, on consecutive folds or on any splits of its rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.elastic_net import NetPenalty
from gramian.estimators.folds import Folds
from gramian.estimators.matrix.routes import ByGram, ByRows, Route
from gramian.estimators.matrix.training_data import Index, Matrices
from gramian.formula.layout import Indices
from gramian.gram.gram import Gram
from gramian.gram.projection.held_out import Fitter, held_out_rmse
from gramian.gram.summation.by_fold import complements
from gramian.io.memory.sparse import is_sparse
from gramian.linalg.matrices import Floats
from gramian.threads import Threads

Pairs = Sequence[tuple[Indices, Indices]]
"""For each split, the rows to fit and the rows to score."""


def _side_by_side(fitters: list[Fitter], gram: Gram) -> Floats:
    return np.concatenate([fitter(gram) for fitter in fitters], axis=2)


class Splits:
    """`folds` is a number of consecutive folds, whose rows are then read once, or `Pairs`."""

    def __init__(self, data: Matrices, folds: int | Pairs, rows: ByRows | None) -> None:
        self._data, self._threads = rows.summary if rows else data, Threads(data.threads)
        self._folds: Folds | None = None
        self._trains: Iterable[Indices]
        self._tests: Sequence[Index]
        if isinstance(folds, int):
            size, longer = divmod(count := len(data.y), folds)
            cuts = tuple(k * size + min(k, longer) for k in range(folds + 1))
            self._tests = [slice(*pair) for pair in pairwise(cuts)]
            self._trains = (np.r_[:start, stop:count] for start, stop in pairwise(cuts))
            if rows is None:
                grams = data.grams(cuts)
                self._folds = Folds((), tuple(grams), sum(grams[1:], grams[0]))
        else:
            self._trains, self._tests = zip(*folds, strict=True)
            weights = np.ones(len(data.y)) if data.weights is None else data.weights
            if not all(weights[test].any() for test in self._tests):
                raise GramianError("A split has no rows to score, or only rows of weight zero.")
        self.whole = rows or ByGram(
            self._folds.total if self._folds else data.gram(), self._threads
        )

    def __iter__(self) -> Iterator[tuple[Route, Matrices]]:
        """The rows to fit, and the rows to score; once only."""
        routes: Iterable[Route]
        if isinstance(self.whole, ByRows):
            routes = (self.whole.part(train, False) for train in self._trains)
        else:
            routes = (ByGram(gram, self._threads) for gram in self._training_grams())
        return zip(routes, map(self._data.part, self._tests), strict=True)

    def _training_grams(self) -> Iterable[Gram]:
        if self._folds:
            return complements(self._folds.grams)
        return (self._data.part(train).gram() for train in self._trains)

    def net_errors(self, nets: Sequence[NetPenalty], grids: Floats) -> Floats:
        """Mean squared errors, shaped (nets, penalties, splits)."""
        candidates = list(zip(nets, grids, strict=True))
        if isinstance(self.whole, ByGram):
            tests = (self._data.part(test).gram() for test in self._tests)
            splits = zip(
                self._training_grams(), self._folds.grams if self._folds else tests, strict=True
            )
            fitter = partial(_side_by_side, [net.fitter(grid) for net, grid in candidates])
            rmse = held_out_rmse(fitter, splits, self.whole.summary, self._threads)
            return rmse.reshape(*grids.shape, -1) ** 2
        pairs = list(zip(self._trains, self._tests, strict=True))
        return np.stack([net_errors(self.whole, pairs, net, grid) for net, grid in candidates])


def _squared_errors(data: Matrices, test: Index, coef: Iterator[Floats]) -> Iterator[float]:
    """The mean, for each row of coefficients in turn."""
    first, weights = int(data.intercept), None if data.weights is None else data.weights[test]
    X, y = data.array[test] if is_sparse(data.X) else data.array, data.targets[test, 0]
    rows = np.arange(len(data.y))[test, None]
    for each in coef:
        used = np.flatnonzero(slopes := each[first:])
        fitted = X @ slopes if is_sparse(X) else X[rows, used] @ slopes[used]
        yield float(np.average((y - fitted - each[0] * first) ** 2, weights=weights))


def _walked(whole: ByRows, walks: list[Iterator[float]], count: int, patience: int) -> Floats:
    """Errors by penalty and split. With `patience`, it stops so many penalties after the best."""
    if not patience:
        return np.array(whole.stop.each(whole.threads, list, walks)).T
    errors = np.zeros((0, len(walks)))
    while len(errors) < count:
        steps = whole.stop.each(whole.threads, lambda walk: list(islice(walk, 2)), walks)
        means = (errors := np.vstack([errors, np.array(steps).T])).mean(axis=1)
        if len(means) - means.argmin() > patience and means[-1] > means.min() * 1.001:
            break
    return errors


def net_errors(
    whole: ByRows,
    pairs: Sequence[tuple[Indices, Index]],
    net: NetPenalty,
    grid: Floats,
    patience: int = 0,
) -> Floats:
    """Mean squared errors, by falling penalty and by split."""

    def walk(train: Indices, test: Index) -> Iterator[float]:
        part = whole.part(train, True)
        coef = (
            part.Z.coef(each.slopes, part.y_means[0]) for each in part.minima(part.shape(net), grid)
        )
        yield from _squared_errors(whole.summary, test, coef)
        whole.progress = whole.progress.joined(part.progress._replace(iterations=1))

    return _walked(whole, [walk(*pair) for pair in pairs], len(grid), patience)


def ridge_errors(
    whole: ByRows,
    pairs: Sequence[tuple[Indices, Index]],
    standardize: bool,
    grid: Floats,
    patience: int = 0,
) -> Floats:
    def walk(train: Indices, test: Index) -> Iterator[float]:
        part = whole.part(train, False)
        runs = np.array_split(grid, len(grid) if patience else 1)
        coef = (row for run in runs for row in part.ridge_path(run, 0, standardize))
        yield from _squared_errors(whole.summary, test, coef)

    return _walked(whole, [walk(*pair) for pair in pairs], len(grid), patience)
