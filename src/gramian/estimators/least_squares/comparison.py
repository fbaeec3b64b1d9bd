"""Two fits tested against each other."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.least_squares.nesting import by_span
from gramian.estimators.least_squares.result import Fit, FitSettings
from gramian.estimators.least_squares.submodels import beyond, nested
from gramian.estimators.new_rows import own_rows
from gramian.formula.algebra import Formula, with_terms
from gramian.formula.terms import term_label
from gramian.gram.projection.predictor import located
from gramian.gram.solutions.solution import Solution, solve
from gramian.gram.summation.one_pass import summarize_rows
from gramian.inference.diagnostics.residual_tests import chi_squared
from gramian.inference.hypotheses.hypothesis import Hypothesis
from gramian.linalg.matrices import Floats
from gramian.options import Data, Options
from gramian.present.result_tables import Comparison
from gramian.present.wording import f_test_notes, heading
from gramian.threads import Threads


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
        kinds = small.gram.layout.kind_of
        if any(kinds.get(text, k) != k for text, k in reduced.layout.kind_of.items()):
            return None
    except (KeyError, ValueError):
        return None
    again = Fit(reduced, FitSettings(small.settings.rank_tol))
    same = again.rank == small.rank and math.isclose(again.sigma, small.sigma, rel_tol=1e-9)
    if same and again.names == small.names:
        slack = 1e-5 * again.stderr + 1e-9 * np.abs(again.coef)
        same = not (np.abs(again.coef - small.coef) > slack).any() or not again.sigma
    if not same and small.df_resid > 0:
        raise _different_rows("they have as many, but with other values")
    return again._solution.solution


def _by_rows(small: Fit, large: Fit, source: Data, options: Options) -> Floats | None:
    """As `by_span`, from the Gram of both models' terms."""
    formulas = large.gram.formula, small.gram.formula
    terms = {term_label(term): term for formula in formulas for term in formula.terms}
    both = with_terms(formulas[0], terms.values(), any(f.intercept for f in formulas))
    rows = own_rows(replace(large.gram, formula=both), source, None, options)
    gram = summarize_rows(rows._replace(encoder=replace(rows.encoder, known=None)), True)
    whole, *parts = (
        solve(g, None, True, Threads()) for g in (gram, *map(gram.reduced_to, formulas))
    )
    if gram.nobs != large.nobs:
        raise _different_rows(f"the source has {gram.nobs:,}, and the fits {large.nobs:,}")
    theirs, ours = (located(part, whole)[0] for part in parts)
    return ours @ theirs.T if whole.rank == large.rank else None


def hypothesis_of(
    small: Fit, large: Fit, source: Data, options: Options
) -> tuple[Hypothesis, bool]:
    """That the small model is enough, and whether its nesting was inferred from sums."""
    solution = _within(small, large)
    if solution is not None and (found := nested(solution, large._solution.solution)) is not None:
        return found, False
    if large.absorbed:
        raise _not_nested(small, large, True)
    if source is None:
        basis, inferred = by_span(small._solution.solution, large._solution.solution) or (
            None,
            False,
        )
    else:
        basis, inferred = _by_rows(small, large, source, options), False
    if basis is not None:
        found = beyond(basis, large._solution.solution)
        gain = large._solution.raw(found.squares, 2)
        if math.isclose(small.sse, large.sse + gain, rel_tol=1e-7, abs_tol=1e-20 * small.sse):
            return found, inferred
    raise _not_nested(small, large, source is not None)


def f_test(small: Fit, large: Fit, source: Data, options: Options) -> Comparison:
    for fit in (small, large):
        fit._require_no_instruments("compare")
    if len({tuple(sorted(fit.absorbed)) for fit in (small, large)}) > 1:
        raise GramianError(
            "compare cannot test absorbed effects, so both fits must have the same ones. Compare "
            "their AIC or BIC, or write the effect to be tested with C()."
        )
    if small.rank > large.rank:
        small, large = large, small
    if small.se != "classical" and small.se != large.se:
        raise GramianError(
            f"The smaller fit has {small.se} standard errors and the larger {large.se}. The test "
            "uses the larger one's, so fit that with the errors you want."
        )
    hypothesis, inferred = hypothesis_of(small, large, source, options)
    if not hypothesis.df:
        raise GramianError("The two fits are the same model, so there is nothing to test.")
    estimate = large._solution
    f, p = hypothesis.f_and_p(estimate)
    notes, sse, ratio = f_test_notes(estimate, math.isnan(f)), estimate.sse, math.nan
    if estimate.sandwich is not None:
        notes += ("The likelihood ratio assumes classical errors, so a robust fit has none.",)
    elif sse:
        ratio = large.nobs * math.log1p(hypothesis.squares / sse)
    if inferred:
        notes += ("That one factor nests another was read from their sums; source= checks it.",)
    lead = (
        f"Smaller: {small.formula}",
        f"Larger: {large.formula}",
        *heading(estimate.summed, estimate.errors)[1:],
    )
    squares = estimate.raw(hypothesis.squares, 2)
    df, ratio_p = hypothesis.df, chi_squared(ratio, hypothesis.df).p
    return Comparison(lead, notes, df, estimate.degrees, squares, f, p, ratio, ratio_p)
