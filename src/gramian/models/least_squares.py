"""Least squares, which under Gaussian noise is maximum likelihood."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

from gramian.design.formula import Formula, resolve
from gramian.errors import GramianError, warn
from gramian.gram import storage
from gramian.gram.gram import Gram
from gramian.inference.sandwich import Errors, Sandwich
from gramian.inference.submodels import term_numbers, with_terms
from gramian.models import rereading
from gramian.models.diagnosing import Diagnosable
from gramian.models.inputs import gram_of, require_aligned, require_responses, rows_of, summarized
from gramian.models.opening import executor_of
from gramian.models.options import (
    Options,
    check_options,
    checked_tolerance,
    choice,
    column_names,
)
from gramian.models.rereading import RobustRowOptions
from gramian.models.responses import Fits
from gramian.passes import Threads
from gramian.present.wording import errors_name
from gramian.solvers.least_squares import Solution, solve

MOST_SUBSET_TERMS = 30


class Fit(Diagnosable):
    """A least-squares fit. Statistics follow R's definitions, and are NaN where undefined."""

    def __init__(
        self, solution: Solution, rank_tol: float | None, exact: bool, **state: Any
    ) -> None:
        super().__init__(
            solution.gram, _solution=solution, _rank_tol=rank_tol, _exact=exact, **state
        )

    def _settings(self) -> dict[str, Any]:
        within = self._within
        return {
            "rank_tol": self._rank_tol,
            "exact": self._exact,
            "sandwiches": [self._sandwich.to_json()] if self._sandwich else [],
            "within": within and {"formula": within.text, "dot": within.dot},
            "chosen_by": self._chosen_by,
        }

    @classmethod
    def _restore(cls, gram: Gram, settings: dict[str, Any]) -> Fit | Fits:
        rank_tol, exact = checked_tolerance(settings["rank_tol"]), bool(settings["exact"])
        solution = solve(gram, rank_tol, exact, Threads())
        sandwiches = [Sandwich.from_json(s, solution.rank) for s in settings.get("sandwiches", ())]
        storage.require(len(sandwiches) in (0, len(gram.formula.responses)), "wrong covariances")
        if (within := settings.get("within")) is not None:
            within = resolve(within["formula"], tuple(within["dot"]))
        chosen_by = settings.get("chosen_by") and str(settings["chosen_by"])
        return _result(solution, rank_tol, exact, sandwiches, _within=within, _chosen_by=chosen_by)

    def _request(self) -> dict[str, Any]:
        return {"rank_tol": self._rank_tol, "se": self.se}

    def _refit(self, gram: Gram) -> Any:
        if self._sandwich is not None:
            raise GramianError(
                f"Fits with robust standard errors ({errors_name(self._sandwich)}) cannot be "
                "merged, for those need the residuals of the joint fit. Fit all the files at once, "
                "or merge fits with classical errors."
            )
        return fit(gram, se="classical", rank_tol=self._rank_tol, exact=self._exact)

    def _require_source(self, source: Any, options: Any) -> None:
        check_options(options, RobustRowOptions)
        if self._sandwich is not None and source is None:
            raise GramianError(
                "A smaller model's robust standard errors need its own residuals, so pass the rows "
                "again, as source=. To test terms without them, use test or anova."
            )

    def _cut(
        self, formula: Formula, chosen_by: str | None, source: Any, y: Any, options: Any
    ) -> Fit:
        rank_tol, exact, sandwiches = self._rank_tol, self._exact, []
        solution = solve(self.gram.reduced_to(formula), rank_tol, exact, executor_of(options))
        if self._sandwich is not None:
            errors = self._sandwich.errors
            vectors = rereading.vectors_again(errors, options)
            rows = rereading.reopened(solution.gram, source, y, options, errors.columns, vectors)
            sandwiches.append(rereading.sandwich_for(solution, rows, exact, errors, vectors))
        origin = {"_within": self._within or self.gram.formula, "_chosen_by": chosen_by}
        smaller: Fit = _warned(_result(solution, rank_tol, exact, sandwiches, **origin))
        return smaller

    def drop(
        self, *terms: str, source: Any = None, y: Any = None, **options: Unpack[RobustRowOptions]
    ) -> Fit:
        """The fit without these terms, on the same rows. Only a robust fit needs the `source`."""
        self._require_source(source, options)
        formula, terms = self.gram.formula, sum((column_names("A term", t) for t in terms), ())
        intercept = formula.intercept and "Intercept" not in terms
        named = [term for term in terms if term != "Intercept" or not formula.intercept]
        numbers = term_numbers(formula, named)
        kept = (term for number, term in enumerate(formula.terms) if number not in numbers)
        return self._cut(with_terms(formula, kept, intercept), self._chosen_by, source, y, options)

    def _search(self, criterion: str, keep: str | Sequence[str]) -> Any:
        from gramian.inference.search import Search

        penalty = (
            2.0 if choice("criterion", criterion, ("aic", "bic")) == "aic" else math.log(self.nobs)
        )
        if not self._solution.sse:
            raise GramianError("The fit is perfect, so it has no AIC or BIC for a search to go by.")
        fixed = term_numbers(self.gram.formula, column_names("keep", keep))
        return Search(self._solution, self._rank_tol, penalty, fixed)

    def stepwise(
        self,
        criterion: str = "aic",
        direction: str = "both",
        *,
        keep: str | Sequence[str] = (),
        source: Any = None,
        y: Any = None,
        **options: Unpack[RobustRowOptions],
    ) -> Fit:
        """The fit that R's `step` reaches by dropping or adding one of these terms at a time.

        "forward" starts from the terms in `keep`; "backward" and "both" from all.
        """
        self._require_source(source, options)
        search = self._search(criterion, keep)
        found = search.stepwise(choice("direction", direction, ("both", "backward", "forward")))
        chosen_by = f"stepwise search on {criterion.upper()}"
        return self._cut(search.formula_of(found), chosen_by, source, y, options)

    def best_subset(
        self,
        criterion: str = "aic",
        *,
        keep: str | Sequence[str] = (),
        source: Any = None,
        y: Any = None,
        **options: Unpack[RobustRowOptions],
    ) -> Fit:
        """The fit with the least AIC or BIC among all subsets of the terms."""
        self._require_source(source, options)
        search = self._search(criterion, keep)
        if (count := len(search.everything - search.fixed)) > MOST_SUBSET_TERMS:
            raise GramianError(
                f"{count:,} terms have too many subsets; the limit is {MOST_SUBSET_TERMS}. Use "
                "stepwise search or the lasso, or settle some terms with keep=."
            )
        chosen_by = f"best-subset search on {criterion.upper()}"
        return self._cut(search.formula_of(search.best_subset()), chosen_by, source, y, options)


def _one_of_several(
    solution: Solution, rank_tol: float | None, exact: bool, sandwiches: Any, number: int
) -> Fit:
    sandwich = sandwiches[number] if sandwiches else None
    return Fit(solution.for_response(number), rank_tol, exact, _sandwich=sandwich)


def _result(
    solution: Solution, rank_tol: float | None, exact: bool, sandwiches: Any = (), **state: Any
) -> Fit | Fits:
    if len(solution.gram.formula.responses) > 1:
        make = partial(_one_of_several, solution, rank_tol, exact, sandwiches)
        return Fits(solution, make, bool(sandwiches))
    return Fit(solution, rank_tol, exact, _sandwich=sandwiches[0] if sandwiches else None, **state)


def _warned(result: Fit | Fits) -> Any:
    for caution in (result if isinstance(result, Fit) else result[result.responses[0]])._cautions():
        warn(caution)
    return result


def _robust_fit(
    data: Any, source: Any, rank_tol: float | None, errors: Errors, vectors: Any, options: Any
) -> Fit | Fits:
    check_options(options)
    if isinstance(data, Gram):
        sampling = ' Sampling weights imply them; se="classical" does without.'
        raise GramianError(
            "Robust standard errors need the rows again, and a Gram holds none. Give fit the "
            f"formula and the source.{sampling * (data.recipe.weight_kind == 'sampling')}"
        )
    rows = rows_of(data, source, options, [name for name in errors.columns if name not in vectors])
    require_responses(rows.encoder.formula, several=True)
    require_aligned(source if isinstance(data, str) else data, vectors)
    rereading.require_repeatable(rows.source)
    files, exact = rereading.file_states(rows.source.paths), bool(options.get("exact"))
    gram = summarized(rows, data, options)
    solution, count = (
        solve(gram, rank_tol, exact, executor_of(options)),
        len(gram.formula.responses),
    )
    rows = rereading.without_ones(rows, gram)
    try:
        solutions = map(solution.for_response, range(count)) if count > 1 else [solution]
        sandwiches = [rereading.sandwich_for(s, rows, exact, errors, vectors) for s in solutions]
    finally:
        rereading.require_unchanged(files)
    return _result(solution, rank_tol, exact, sandwiches)


def fit(
    data: Any,
    source: Any = None,
    /,
    *,
    rank_tol: float | None = None,
    se: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    time: Any = None,
    by: Any = None,
    step: str | float | None = None,
    **options: Unpack[Options],
) -> Any:
    """Fit by least squares: `fit(formula, source)`, `fit(X, y)` or `fit(gram)`.

    A column is aliased if earlier ones explain it but for rounding or, when `rank_tol` is given,
    but for that share of its spread. The result is a `Fit`, or for several responses `Fits`.

    Robust standard errors take a second pass: `se` is "hc0" to "hc3", or "hac" for Newey-West with
    `lags`, rows in order of `time`, and a panel's units in `by`; `cluster` is one column or two.
    """
    rank_tol = checked_tolerance(rank_tol)
    kind = data.recipe.weight_kind if type(data) is Gram else options.get("weight_kind")
    if kind == "sampling" or not se is cluster is lags is time is by is step is None:
        errors, vectors = rereading.errors_of(se, cluster, lags, time, by, step, kind)
        if errors is not None:
            return _warned(_robust_fit(data, source, rank_tol, errors, vectors, options))
    gram, exact = gram_of(data, source, options, several=True), bool(options.get("exact"))
    return _warned(_result(solve(gram, rank_tol, exact, executor_of(options)), rank_tol, exact))
