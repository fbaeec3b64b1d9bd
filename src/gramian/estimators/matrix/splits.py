"""Cross-validation of a matrix's problem, on consecutive folds or on any splits of its rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.folds import Folds
from gramian.estimators.lasso.elastic_net import NetPenalty
from gramian.estimators.matrix.routes import ByGram, ByRows, Route
from gramian.estimators.matrix.training_data import Index, Matrices
from gramian.formula.layout import Indices
from gramian.gram.gram import Gram
from gramian.gram.projection.held_out import Fitter, held_out_rmse
from gramian.gram.summation.by_fold import complements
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
            routes = (ByRows(self._data.part(train)) for train in self._trains)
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
        errors = []
        for train, test in self:
            paths = [train.net_path(net, grid, 0) for net, grid in candidates]
            squares = [(test.predictions(coef) - test.targets) ** 2 for coef in paths]
            errors.append(np.average(squares, 1, test.weights))
        return np.stack(errors, axis=2)
