"""Cross-validation in one pass: any number of penalties and sub-models from the folds' Grams."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np

from gramian.design.formula import Formula, resolve
from gramian.errors import GramianError, warn
from gramian.gram.algebra import Floats
from gramian.gram.gram import Gram
from gramian.gram.storage import StrPath
from gramian.inference.validation import penalised
from gramian.models.folds import Folds, Scores, folds_of
from gramian.models.lasso import elastic_net, lasso, path_rmse
from gramian.models.least_squares import fit
from gramian.models.opening import executor_of
from gramian.models.options import Options, choice
from gramian.models.penalties import penalties_of
from gramian.models.ridge import ridge, ridge_path
from gramian.passes import Threads
from gramian.solvers.centred import Centred, centred_of
from gramian.solvers.least_squares import solve
from gramian.solvers.spectrum import spectrum_of

_ESTIMATORS = ("least_squares", "lasso", "ridge")
_ONE_THREAD = Threads(1)


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Scores):
    """The candidates' scores, the folds' Grams, and the best candidate fitted to all rows."""

    grams: tuple[Gram, ...]
    """Give these to `cross_validate` or `lasso` to try other candidates without the rows."""
    estimator: str
    _estimate: Callable[..., Any]

    @property
    def gram(self) -> Gram:
        return sum(self.grams[1:], self.grams[0])

    @cached_property
    def fit(self) -> Any:
        penalty = {} if self.estimator == "least_squares" else {"penalty": self.penalty}
        gram = self.gram
        return self._estimate(gram.reduced_to(resolve(self.model, gram.formula.dot)), **penalty)

    def save(self, path: StrPath) -> None:
        """Write the best candidate's model file."""
        self.fit.save(path)

    def to_dict(self) -> dict[str, Any]:
        gram = self.gram
        counts = {"nobs": gram.nobs, "dropped": gram.dropped}
        return {"estimator": self.estimator, **counts, **super().to_dict()}


def _sub_model(text: str, full: Formula) -> Formula:
    right = text.strip().removeprefix("~")
    return resolve(right if "~" in right else f"{full.responses[0].text} ~ {right}", full.dot)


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
    solution = solve(gram, None, False, _ONE_THREAD)
    ranks.append(solution.rank)
    return solution.factor.inverse[:, :, solution.response, None]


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
    return spectrum_of(centred, standardize, None, _ONE_THREAD).slopes(penalties)


def _texts(models: Any) -> list[str]:
    texts = [models] if isinstance(models, str) or not np.iterable(models) else list(models)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise GramianError("models must be a list of formulas, such as ['y ~ a', 'y ~ a + b'].")
    return texts


def cross_validate(
    data: Any,
    source: Any = None,
    /,
    *,
    folds: Any = None,
    seed: int | None = None,
    models: str | Sequence[str] | None = None,
    penalties: Any = None,
    estimator: str | None = None,
    l1_ratio: float = 1.0,
    standardize: bool = False,
    positive: bool = False,
    **options: Unpack[Options],
) -> CrossValidation:
    """Score each of `models` at each of `penalties` on the rows that each fold holds out.

    `folds` is a number (5 by default) that rows are dealt to by `seed`, a column, or a label for
    each row; or the data is a list of Grams, one for each fold. `models` are formulas made of the
    main one's terms. `estimator` is "least_squares", "lasso" or "ridge"; by default the lasso if
    there are `penalties`. A penalised estimator without them tries its own range.
    """
    net = elastic_net(l1_ratio, standardize, positive)
    given = None if penalties is None else penalties_of(penalties)
    if estimator is None:
        estimator = "least_squares" if given is None and net == (1, False, False) else "lasso"
    if choice("estimator", estimator, _ESTIMATORS) != "lasso" and (l1_ratio != 1 or positive):
        raise GramianError(f"l1_ratio and positive belong to the lasso, not to {estimator}.")
    if estimator == "least_squares" and (given is not None or standardize):
        raise GramianError("Least squares has no penalties; choose the estimator lasso or ridge.")
    texts = None if models is None else _texts(models)
    parts, threads = folds_of(data, source, folds, seed, options), executor_of(options)
    full = parts.total.formula
    names, tried, scores = [], [], []
    for formula in [full] if texts is None else [_sub_model(text, full) for text in texts]:
        own = parts if formula is full else _reduced(parts, formula)
        estimate: Callable[..., Any]
        grid: Floats | None
        if estimator == "lasso":
            grid = net.grid(centred_of(own.total)) if given is None else given
            estimate, rmse = partial(lasso, **net._asdict()), path_rmse(own, grid, net, threads)
        elif estimator == "ridge":
            grid = given
            if grid is None:
                grid = ridge_path(own.total, standardize=net.standardize).penalties
            estimate = partial(ridge, standardize=net.standardize)
            fitter = partial(penalised, partial(_ridge_slopes, net.standardize), grid)
            rmse = own.rmse(fitter, threads)
        else:
            estimate, grid, rmse = fit, np.zeros(1), _least_squares_rmse(own, threads)
        names += [formula.text] * len(grid)
        tried.append(grid)
        scores.append(rmse)
    table = (tuple(names), np.concatenate(tried), parts.labels, parts.weights, np.vstack(scores))
    return CrossValidation(*table, parts.grams, estimator, estimate)
