"""Errors on rows that a fit did not see, from those rows' Gram alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import on_functions
from gramian.gram.solutions.centred import Centred, centred_of
from gramian.gram.summation.by_fold import with_levels_of
from gramian.linalg.matrices import Floats, product, rescaled
from gramian.threads import Threads

_THREADED_FROM = 48

Fitter = Callable[[Gram], Floats]
"""Fits candidates to a Gram; their residuals, as (2, k, m) combinations of its working columns."""
Split = tuple[Gram, Gram]
"""The rows to fit, and the rows to score."""


def penalised(slopes: Callable[[Centred, Floats], Floats], penalties: Floats, gram: Gram) -> Floats:
    """A `Fitter`, once given a solver and its penalties."""
    centred = centred_of(gram)
    return centred.in_working(centred.residuals(slopes(centred, penalties)))


def _rmse(fitter: Fitter, whole: Gram, split: Split) -> Floats:
    train, test = with_levels_of(split[0], whole), split[1].filled
    residuals, moments = on_functions(train, fitter(train)), test.moved_into(train.filled)
    # The sums that cancel are in the product; what it leaves is as small as the residuals.
    squares = np.einsum("ij,ij->i", residuals[0], product(residuals, moments)[0])
    rmse = np.sqrt(np.maximum(squares, 0.0) / moments[0, 0, 0])
    return rescaled(rmse, int(train.design.exponents[-1]))


def held_out_rmse(fitter: Fitter, splits: Iterable[Split], whole: Gram, threads: Threads) -> Floats:
    """A row for each candidate and a column for each split. `whole` has every level."""
    work = partial(_rmse, fitter, whole)
    if len(whole.names) < _THREADED_FROM:
        return np.stack(list(map(work, splits)), axis=1)
    return np.stack(threads.each(work, splits), axis=1)


def pooled(fold_rmse: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The RMSE over all folds' rows, and its standard error from how the folds differ."""
    shares, unit = weights / weights.sum(), fold_rmse.max(axis=1, keepdims=True) + 1e-320
    squares = (fold_rmse / unit) ** 2
    mean = (squares * shares).sum(axis=1, keepdims=True)
    variance = ((squares - mean) ** 2 * shares).sum(axis=1, keepdims=True) / (len(shares) - 1)
    stderr = np.sqrt(variance / np.maximum(mean, 1e-300)) / 2
    return (np.sqrt(mean) * unit)[:, 0], (stderr * unit)[:, 0]
