"""Cross-validation of a matrix's problem, on consecutive folds or on any splits of its rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from gramian.estimators.folds import Folds
from gramian.estimators.lasso.elastic_net import NetPenalty
from gramian.estimators.matrix.routes import ByGram, ByRows, Route
from gramian.estimators.matrix.training_data import Index, Matrices
from gramian.formula.layout import Indices
from gramian.gram.summation.by_fold import complements
from gramian.linalg.matrices import Floats
from gramian.threads import Threads

Pairs = Sequence[tuple[Indices, Indices]]
"""For each split, the rows to fit and the rows to score."""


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
        self.whole = rows or ByGram(
            self._folds.total if self._folds else data.gram(), self._threads
        )

    def __iter__(self) -> Iterator[tuple[Route, Matrices]]:
        """The rows to fit, and the rows to score; once only."""
        routes: Iterable[Route]
        if isinstance(self.whole, ByRows):
            routes = (ByRows(self._data.part(train)) for train in self._trains)
        else:
            grams = (self._data.part(train).gram() for train in self._trains)
            routes = (
                ByGram(g, self._threads)
                for g in (complements(self._folds.grams) if self._folds else grams)
            )
        return zip(routes, map(self._data.part, self._tests), strict=True)

    def net_errors(self, nets: Sequence[NetPenalty], grids: Floats) -> Floats:
        """Mean squared errors, shaped (nets, penalties, splits)."""
        candidates = list(zip(nets, grids, strict=True))
        if self._folds is not None:
            return (
                np.array(
                    [self._folds.rmse(net.fitter(grid), self._threads) for net, grid in candidates]
                )
                ** 2
            )
        errors = []
        for train, test in self:
            paths = [train.net_path(net, grid, 0) for net, grid in candidates]
            squares = [(test.predictions(coef) - test.targets) ** 2 for coef in paths]
            errors.append(np.average(squares, 1, test.weights))
        return np.stack(errors, axis=2)
