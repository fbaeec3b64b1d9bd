"""Two fits tested against each other, and several shown side by side."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from gramian.design.formula import Formula, term_label
from gramian.errors import GramianError
from gramian.gram.algebra import Floats
from gramian.gram.summarizing import summarize_rows
from gramian.inference.hypotheses import Hypothesis
from gramian.inference.nesting import by_span
from gramian.inference.residual_tests import chi_squared
from gramian.inference.submodels import beyond, located, nested, with_terms
from gramian.models.least_squares import Fit
from gramian.models.model import Model
from gramian.models.options import check_options, whole
from gramian.models.rereading import RowOptions, reopened
from gramian.models.tables import Comparison
from gramian.passes import Threads
from gramian.present import wording
from gramian.present.shown import Shown
from gramian.present.summary import Summary, number
from gramian.solvers.least_squares import Solution, solve


def _different_rows(reason: str) -> GramianError:
    return GramianError(
        f"The fits are not on the same rows: {reason}. To test terms on the larger model's rows, "
        "compare it with large.drop(...)."
    )


def _not_nested(small: Fit, large: Fit, rows_seen: bool) -> GramianError:
    hint = " If it is the rows that nest them, as towns lie in regions, give those as source=."
    return GramianError(
        f"The terms of {small.formula} are not within those of {large.formula}, so there is no "
        f"test between them. Compare their AIC or BIC.{'' if rows_seen else hint}"
    )


def _is_by_position(fit: Fit) -> bool:
    names = fit.names[fit.gram.formula.intercept :]
    return bool(names) and names == tuple(f"x{number + 1}" for number in range(len(names)))


def _in_names_of(small: Fit, large: Fit) -> Formula:
    """Arrays' columns are named by position, so those of a subset are found by their sums."""
    formula, full = small.gram.formula, large.gram.formula
    if not (_is_by_position(small) and _is_by_position(large)):
        return formula
    own, theirs = (
        np.c_[gram.xtx.diagonal(), gram.xty][int(gram.formula.intercept) :]
        for gram in (small.gram, large.gram)
    )
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(np.abs(theirs / own[:, None] - 1), posinf=1.0).sum(axis=2)
    return with_terms(full, (full.terms[j] for j in gaps.argmin(axis=1)), formula.intercept)


def _within(small: Fit, large: Fit) -> Solution | None:
    """The small model, solved from the large one's Gram. It must come out as it did by itself."""
    if small.nobs != large.nobs:
        raise _different_rows(f"one has {small.nobs:,} and the other {large.nobs:,}")
    weights = [(fit.gram.counts.weight, fit.gram.counts.log_weight) for fit in (small, large)]
    if not np.allclose(weights[0], weights[1], rtol=1e-10, atol=1e-12 * small.nobs):
        raise _different_rows("their weights differ")
    responses = [fit.gram.formula.responses[0].text for fit in (small, large)]
    if responses[0] != responses[1]:
        raise GramianError(f"The fits have different responses: {' and '.join(responses)}.")
    try:
        reduced = large.gram.reduced_to(_in_names_of(small, large))
        kinds = small.gram.filled.layout.kind_of
        if any(kinds.get(text, k) != k for text, k in reduced.filled.layout.kind_of.items()):
            return None
    except (KeyError, ValueError):
        return None
    again = Fit(solve(reduced, small._rank_tol, False, Threads()), small._rank_tol, False)
    same = again.rank == small.rank and math.isclose(again.sigma, small.sigma, rel_tol=1e-9)
    if same and again.names == small.names:
        slack = 1e-5 * again.stderr + 1e-9 * np.abs(again.coef)
        same = not (np.abs(again.coef - small.coef) > slack).any() or not again.sigma
    if not same and small.df_resid > 0:
        raise _different_rows("they have as many, but with other values")
    return again._solution


def _by_rows(small: Fit, large: Fit, source: Any, options: Any) -> Floats | None:
    """As `by_span`, from the Gram of both models' terms."""
    formulas = large.gram.formula, small.gram.formula
    terms = {term_label(term): term for formula in formulas for term in formula.terms}
    both = with_terms(formulas[0], terms.values(), any(f.intercept for f in formulas))
    rows = reopened(replace(large.gram, formula=both), source, None, options)
    gram = summarize_rows(rows._replace(encoder=replace(rows.encoder, known=None)), True)
    whole, *parts = (
        solve(g, None, True, Threads()) for g in (gram, *map(gram.reduced_to, formulas))
    )
    if gram.nobs != large.nobs:
        raise _different_rows(f"the source has {gram.nobs:,}, and the fits {large.nobs:,}")
    theirs, ours = (located(part, whole)[0] for part in parts)
    return ours @ theirs.T if whole.rank == large.rank else None


def _hypothesis(small: Fit, large: Fit, source: Any, options: Any) -> tuple[Hypothesis, bool]:
    """That the small model is enough, and whether its nesting was inferred from sums."""
    solution = _within(small, large)
    if solution is not None and (found := nested(solution, large._solution)) is not None:
        return found, False
    if source is None:
        basis, inferred = by_span(small._solution, large._solution) or (None, False)
    else:
        basis, inferred = _by_rows(small, large, source, options), False
    if basis is not None:
        found = beyond(basis, large._solution)
        gain = large._in_squared_units(found.squares)
        if math.isclose(small.sse, large.sse + gain, rel_tol=1e-7, abs_tol=1e-20 * small.sse):
            return found, inferred
    raise _not_nested(small, large, source is not None)


def compare(
    small: Fit, large: Fit, *, source: Any = None, **options: Unpack[RowOptions]
) -> Comparison:
    """Test a fit against a larger one on the same rows, by F and by the likelihood ratio.

    If the larger fit is robust, F is a Wald test with its covariance.
    """
    if not isinstance(small, Fit) or not isinstance(large, Fit):
        raise GramianError("compare takes two least-squares fits, each of one response.")
    if small.rank > large.rank:
        small, large = large, small
    if small.se != "classical" and small.se != large.se:
        raise GramianError(
            f"The smaller fit has {small.se} standard errors and the larger {large.se}. The test "
            "uses the larger one's, so fit that with the errors you want."
        )
    check_options(options, RowOptions)
    hypothesis, inferred = _hypothesis(small, large, source, options)
    if not hypothesis.df:
        raise GramianError("The two fits are the same model, so there is nothing to test.")
    f, p = large._f_test(hypothesis)
    notes, sse, ratio = large._test_notes(math.isnan(f)), large._solution.sse, math.nan
    if large._sandwich is not None:
        notes += ("The likelihood ratio assumes classical errors, so a robust fit has none.",)
    elif sse:
        ratio = large.nobs * math.log1p(hypothesis.squares / sse)
    if inferred:
        notes += ("That one factor nests another was read from their sums; source= checks it.",)
    lead = (f"Smaller: {small.formula}", f"Larger: {large.formula}", *large._lead())
    squares = large._in_squared_units(hypothesis.squares)
    df, ratio_p = hypothesis.df, chi_squared(ratio, hypothesis.df).p
    return Comparison(lead, notes, df, large._degrees, squares, f, p, ratio, ratio_p)


_FOOTER = {"r2": "R²", "r2_adj": "Adjusted R²", "sigma": "Residual std. error", "aic": "AIC"}


@dataclass(frozen=True, repr=False, eq=False)
class SideBySide(Shown):
    """A column for each model, with standard errors in brackets under the estimates."""

    models: Mapping[str, Model]
    digits: int

    def _cells(self, model: Model) -> dict[str, tuple[str, str]]:
        errors = getattr(model, "stderr", [None] * len(model.names))
        return {
            name: ("aliased", "")
            if math.isnan(value)
            else (number(value, self.digits), "" if e is None else f"({number(e, self.digits)})")
            for name, value, e in zip(model.names, model.coef, errors, strict=True)
        }

    def summary(self) -> Summary:
        models, rows = list(self.models.values()), []
        columns = list(map(self._cells, models))
        for name in dict.fromkeys(name for column in columns for name in column):
            values, errors = zip(*(column.get(name, ("", "")) for column in columns), strict=True)
            rows += [(name, *values), *([("", *errors)] if any(errors) else [])]
        rows.append(("Rows", *(f"{model.nobs:,}" for model in models)))
        for name, label in _FOOTER.items():
            found = [getattr(model, name, None) for model in models]
            digits = self.digits + 2 * (name == "aic")
            if any(cells := ["" if v is None else number(v, digits) for v in found]):
                rows.append((label, *cells))
        facts = [
            f"{label}: {model.title.lower()}, {model.formula}"
            + (f"; errors {wording.errors_name(model._sandwich)}" if isinstance(model, Fit) else "")
            + ("" if model.gram.formula.intercept else "; R² is uncentred")
            for label, model in self.models.items()
        ]
        differ = len({(m.nobs, m.gram.formula.responses[0].text) for m in models}) > 1
        notes = ["The rows or responses differ, so R² and AIC cannot be compared."] * differ
        lead = ["Standard errors are in brackets."]
        return Summary("Models side by side", lead, ("term", *self.models), rows, facts, notes)

    def to_dict(self) -> dict[str, Any]:
        return {label: model.to_dict() for label, model in self.models.items()}


def side_by_side(*models: Any, labels: Sequence[str] | None = None, digits: int = 4) -> SideBySide:
    """One table of several models, given one by one, as a list, or as a dict by label."""
    if len(models) == 1 and isinstance(models[0], Mapping):
        models, labels = tuple(models[0].values()), labels or list(models[0])
    elif len(models) == 1 and isinstance(models[0], list | tuple):
        models = tuple(models[0])
    if not models or not all(isinstance(model, Model) for model in models):
        raise GramianError("side_by_side takes fitted models, at least one.")
    if isinstance(labels, str) or not isinstance(labels, Iterable | None):
        raise GramianError(f"labels must be a list of names, not {labels!r:.60}.")
    names = [f"({i + 1})" for i in range(len(models))] if labels is None else list(map(str, labels))
    if not len(set(names)) == len(names) == len(models):
        raise GramianError(
            f"There are {len(models)} models, so labels needs as many distinct names."
        )
    return SideBySide(dict(zip(names, models, strict=True)), min(whole("digits", digits), 17))
