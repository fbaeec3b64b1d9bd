"""Cross-validation in one pass: any number of penalties and sub-models from the folds' Grams."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from gramian.errors import GramianError, warn
from gramian.estimators.elastic_net import NetPenalty
from gramian.estimators.folds import Folds, Scores, folds_of
from gramian.estimators.lasso.lasso import Lasso, LassoSettings, WideLasso, grid_for
from gramian.estimators.least_squares.fit import fit
from gramian.estimators.least_squares.result import Fit
from gramian.estimators.matrix.progress import DeclinedError
from gramian.estimators.matrix.routes import is_past_grams
from gramian.estimators.matrix.splits import net_errors, ridge_errors
from gramian.estimators.penalties import penalties_of
from gramian.estimators.ridge.on_rows import penalties_to_try
from gramian.estimators.ridge.ridge import Ridge, RidgeSettings, WideRidge, ridge_path
from gramian.estimators.wide.problem import Folding, Problem
from gramian.estimators.wide.routing import by_shape
from gramian.execution.open_data import executor_of
from gramian.execution.rows import Rows
from gramian.formula.algebra import Formula
from gramian.gram.counts import RowAccount
from gramian.gram.gram import Gram
from gramian.gram.projection.held_out import penalised
from gramian.gram.solutions.centred import Centred, centred_of
from gramian.gram.solutions.solution import solve
from gramian.gram.solutions.spectrum import spectrum_of
from gramian.io.codec import Document
from gramian.io.output import StrPath
from gramian.linalg.matrices import Floats
from gramian.options import Data, Keywords, Names, choice, documented, options_of
from gramian.pickles import portable
from gramian.threads import ONE_THREAD, Threads

_ESTIMATORS = ("least_squares", "lasso", "ridge")


@portable
@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Scores):
    """The candidates' scores, the folds' Grams, and the best candidate fitted to all rows."""

    grams: tuple[Gram, ...]
    """Give these to `cross_validate` or `lasso` to try other candidates without the rows."""
    estimator: str
    """Which of "least_squares", "lasso" and "ridge" was scored."""
    _net: NetPenalty

    @property
    def gram(self) -> Gram:
        """The Gram of all the rows."""
        return sum(self.grams[1:], self.grams[0])

    @cached_property
    def fit(self) -> Fit | Lasso | Ridge:
        """The best candidate, fitted to all the rows."""
        whole = self.gram
        gram = whole.reduced_to(whole.formula.rewritten(self.model))
        if self.estimator == "lasso":
            return LassoSettings(self.penalty, *self._net).solve(gram, Threads())
        if self.estimator == "ridge":
            return RidgeSettings(self.penalty, None, self._net.standardize).solve(gram, Threads())
        return fit(gram)

    def save(self, path: StrPath, *, sums: bool | None = None) -> None:
        """Write the best candidate's model file.

        Parameters
        ----------
        path, sums
            As for a fit's `save`.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> import tempfile
        >>> path = tempfile.mkdtemp() + "/model.json"
        >>> gr.cross_validate("y ~ x", rows, folds=3).save(path)
        """
        self.fit.save(path, sums=sums)

    def to_dict(self) -> Document:
        counts = {"nobs": self._account.nobs, "dropped": self._account.dropped}
        return {"estimator": self.estimator, **counts, **super().to_dict()}

    @property
    def _account(self) -> RowAccount:
        return self.gram


@portable
@dataclass(frozen=True, eq=False, repr=False)
class WideCrossValidation(CrossValidation):
    """Made from the rows, so it has no `grams`."""

    _best: Lasso | Ridge

    @classmethod
    def of(
        cls,
        folding: Folding,
        estimator: str,
        net: NetPenalty,
        grid: Floats | None,
        problem: Problem,
    ) -> CrossValidation:
        (labels, weights, pairs), is_lasso = problem.splits(folding), estimator == "lasso"
        if grid is None:
            grid = (
                grid_for(problem, net, None, False)
                if is_lasso
                else penalties_to_try(problem, net.standardize)
            )
        if problem.summarize and not grid.all():
            raise DeclinedError
        order, errors = np.argsort(-grid, kind="stable"), np.empty((len(grid), len(pairs)))
        if is_lasso:
            errors[order] = net_errors(problem.route, pairs, net, grid[order])
        else:
            errors[order] = ridge_errors(problem.route, pairs, net.standardize, grid[order])
        table = (
            (problem.outline.formula.text,) * len(grid),
            grid,
            labels,
            weights,
            np.sqrt(errors),
        )
        penalty = Scores(*table).penalty
        if is_lasso:
            return cls(
                *table, (), estimator, net, WideLasso.solving(LassoSettings(penalty, *net), problem)
            )
        best = WideRidge.solving(RidgeSettings(penalty, None, net.standardize), problem)
        return cls(*table, (), estimator, net, best)

    @property
    def gram(self) -> Gram:
        return self._best.gram

    @cached_property
    def fit(self) -> Lasso | Ridge:
        return self._best

    @property
    def _account(self) -> RowAccount:
        return self._best


def _sub_model(text: str, full: Formula) -> Formula:
    right = text.strip().removeprefix("~")
    return full.rewritten(right if "~" in right else f"{full.responses[0].text} ~ {right}")


def _reduced(folds: Folds, formula: Formula) -> Folds:
    total = folds.total
    as_numbers = total.formula.categories & set(formula.columns) - formula.categories
    lacks_centres = formula.needs_centres and total.recipe.weights and not total.unweighted
    try:
        if len(formula.responses) == 1 and not (as_numbers or lacks_centres):
            grams = tuple(gram.reduced_to(formula) for gram in folds.grams)
            return Folds(folds.labels, grams, total.reduced_to(formula))
    except (LookupError, ValueError):
        pass
    raise GramianError(
        f"{formula} is not a sub-model of {total.formula}. The formula that the rows are read with "
        "must have the same response, and every term of every model."
    )


def _least_squares(ranks: list[int], gram: Gram) -> Floats:
    solution = solve(gram, None, False, ONE_THREAD)
    ranks.append(solution.rank)
    return solution.dependency[:, :, None]


def _least_squares_rmse(folds: Folds, threads: Threads) -> Floats:
    ranks: list[int] = []
    rmse = folds.rmse(partial(_least_squares, ranks), threads)
    if min(ranks) < len(folds.total.names):
        warn(
            f"In {folds.total.formula}, some columns are collinear or all zero in the rows that a "
            "fold leaves, as when a rare level lies in one fold. There they get the coefficient 0."
        )
    return rmse


def _ridge_slopes(standardize: bool, centred: Centred, penalties: Floats) -> Floats:
    return spectrum_of(centred, standardize, None, ONE_THREAD).slopes(penalties)


def _texts(models: object) -> list[str]:
    texts = (
        [models] if isinstance(models, str) or not isinstance(models, Iterable) else list(models)
    )
    if not texts or not all(isinstance(text, str) for text in texts):
        raise GramianError("models must be a list of formulas, such as ['y ~ a', 'y ~ a + b'].")
    return list(map(str, texts))


@documented
def cross_validate(
    data: Data,
    source: Data = None,
    /,
    *,
    folds: Data = None,
    seed: int | None = None,
    models: Names | None = None,
    penalties: ArrayLike | None = None,
    estimator: Literal["least_squares", "lasso", "ridge"] | None = None,
    l1_ratio: float = 1.0,
    standardize: bool = False,
    positive: bool = False,
    **options: Unpack[Keywords],
) -> CrossValidation:
    """Score each model at each penalty on the rows that each fold holds out, in one pass.

    Parameters
    ----------
    data, source
        A formula and a source, arrays X and y, or a list of Grams with one for each fold.
    folds
        A number of folds (5 by default), a column, or a label for each row.
    seed
        Deals the rows to a number of folds; 0 by default.
    models
        Formulas made of the main one's terms.
    penalties
        The penalties to try. Without them, a penalised estimator tries its own range.
    estimator
        By default the lasso if there are penalties, and otherwise least squares.
    l1_ratio, standardize, positive
        As for `lasso`.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> rows["z"] = [2, 7, 1, 8, 2, 8]
    >>> gr.cross_validate("y ~ x + z", rows, folds=3, models=["y ~ x", "y ~ z"]).model
    'y ~ x'
    """
    net, parsed = NetPenalty.checked(l1_ratio, standardize, positive), options_of(options)
    given = None if penalties is None else penalties_of(penalties)
    if estimator is None:
        has_penalty = given is not None or l1_ratio != 1 or standardize or positive
        estimator = "lasso" if has_penalty else "least_squares"
    if choice("estimator", estimator, _ESTIMATORS) != "lasso" and (l1_ratio != 1 or positive):
        raise GramianError(f"l1_ratio and positive belong to the lasso, not to {estimator}.")
    if estimator == "least_squares" and (given is not None or standardize):
        raise GramianError("Least squares has no penalties; choose the estimator lasso or ridge.")
    texts = None if models is None else _texts(models)
    folding, kind = Folding(folds, seed), estimator

    def from_gram(rows: Rows | None) -> CrossValidation:
        parts = folds_of(data, source, folds, seed, parsed, rows)
        return _on_grams(parts, texts, kind, net, given, executor_of(parsed))

    if texts is not None or estimator == "least_squares":
        return from_gram(None)
    on_rows = partial(WideCrossValidation.of, folding, estimator, net, given)
    return by_shape(data, source, parsed, on_rows, from_gram, folding, is_past_grams)


def _on_grams(
    parts: Folds,
    texts: list[str] | None,
    estimator: str,
    net: NetPenalty,
    given: Floats | None,
    threads: Threads,
) -> CrossValidation:
    full = parts.total.formula
    names, tried, scores = [], [], []
    for formula in [full] if texts is None else [_sub_model(text, full) for text in texts]:
        own = parts if formula is full else _reduced(parts, formula)
        grid: Floats | None
        if estimator == "lasso":
            grid = net.grid(centred_of(own.total)) if given is None else given
            rmse = own.rmse(net.fitter(grid), threads)
        elif estimator == "ridge":
            grid = given
            if grid is None:
                grid = ridge_path(own.total, standardize=net.standardize).penalties
            fitter = partial(penalised, partial(_ridge_slopes, net.standardize), grid)
            rmse = own.rmse(fitter, threads)
        else:
            grid, rmse = np.zeros(1), _least_squares_rmse(own, threads)
        names += [formula.text] * len(grid)
        tried.append(grid)
        scores.append(rmse)
    table = (tuple(names), np.concatenate(tried), parts.labels, parts.weights, np.vstack(scores))
    return CrossValidation(*table, parts.grams, estimator, net)
