"""Tests of coefficients and of terms, which need no pass over the rows."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gramian.errors import GramianError, listed
from gramian.estimators.least_squares.submodels import each_last
from gramian.estimators.ols import LeastSquares
from gramian.gram.solutions.solution import Solution
from gramian.inference.estimate import Estimate
from gramian.inference.hypotheses.hypothesis import in_sequence, restricted
from gramian.inference.hypotheses.restrictions import read_restrictions
from gramian.linalg.cross_products import factor_of
from gramian.linalg.matrices import Floats, frozen, product, rescaled, transposed
from gramian.options import Names
from gramian.present.result_tables import Anova, Inflation, Test
from gramian.present.wording import f_test_notes, heading

_ANOVA_KINDS = {"sequential": "sequential", "1": "sequential", "i": "sequential"}
_ANOVA_KINDS |= {"2": "type II", "ii": "type II"}


def linear_test(estimate: Estimate, hypothesis: Names) -> Test:
    texts = hypothesis if isinstance(hypothesis, list | tuple) else [hypothesis]
    if not all(isinstance(each, str) for each in texts):
        raise GramianError("Give the hypothesis as text, such as 'a = b, c = 0'.")
    text = ", ".join(map(str, texts))
    found = restricted(estimate, read_restrictions(text, estimate.names, estimate.terms))
    f, p = found.f_and_p(estimate)
    notes = f_test_notes(estimate, math.isnan(f))
    return Test(heading(estimate), notes, text, f, found.df, estimate.degrees, p)


def anova_table(estimate: LeastSquares, type: object) -> Anova:
    kind = _ANOVA_KINDS.get(str(type).lower())
    if kind is None:
        raise GramianError(
            f'type must be "sequential" (or 1), or "II" (or 2), not {type!r:.40}. '
            "For two fits, use compare."
        )
    last = kind == "type II"
    found = dict(each_last(estimate.solution, estimate.rank_tol) if last else in_sequence(estimate))
    df = np.array([*(each.df for each in found.values()), estimate.df_resid])
    squares = np.array([*(each.squares for each in found.values()), estimate.sse])
    squares = rescaled(squares, 2 * estimate.gram.exponent)
    f, p = np.array([*(each.f_and_p(estimate) for each in found.values()), (np.nan, np.nan)]).T
    notes = f_test_notes(estimate, bool((np.isnan(f) & (df > 0))[:-1].any()))
    if empty := [term for term, each in found.items() if not each.df]:
        notes += (f"Other terms leave nothing of {listed(empty)} to test.",)
    arrays = map(frozen, (squares, squares / np.where(df, df, np.nan), f, p))
    return Anova(heading(estimate), notes, kind, (*found, "Residuals"), frozen(df), *arrays)


def _log_volume(rows: Floats) -> float:
    """The logarithm of the determinant of rows @ rows.T."""
    pivots = factor_of(product(rows, transposed(rows)), 0.0).pivots
    return float(np.log(pivots).sum()) if (pivots > 0).all() else math.nan


def _inflation_factors(solution: Solution) -> Iterator[tuple[str, int, float]]:
    """Each term with its kept columns' number and factor, det(C_tt) det((C⁻¹)_tt) for centred C."""
    first = int(solution.gram.formula.intercept)
    kept, terms = np.flatnonzero(solution.factor.kept)[first:], solution.gram.design.terms
    columns: dict[str, list[int]] = {term: [] for term in terms[first:]}
    for column in kept.tolist():
        columns[terms[column]].append(column)
    for term, own in columns.items():
        volumes = (_log_volume(m[:, own][:, :, kept]) for m in (solution.lower, solution.root))
        yield term, len(own), math.exp(min(sum(volumes), 700.0)) if own else math.nan


def inflation_table(estimate: LeastSquares) -> Inflation:
    """Fox and Monette's generalised factor, which for one column is the VIF."""
    found, notes = list(_inflation_factors(estimate.unprojected)), []
    df, vif = np.array([row[1] for row in found], int), np.array([row[2] for row in found])
    if estimate.gram.formula.effects:
        notes.append("These are of the columns within the absorbed effects.")
    elif not estimate.gram.formula.intercept:
        notes.append("Without an intercept the columns are not centred.")
    if estimate.rank < len(estimate.names):
        notes.append("The aliased columns are left out.")
    terms, roots = tuple(row[0] for row in found), frozen(vif ** (0.5 / np.maximum(df, 1)))
    return Inflation(heading(estimate)[:1], tuple(notes), terms, frozen(df), frozen(vif), roots)
