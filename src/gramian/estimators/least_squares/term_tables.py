"""Tests of coefficients and of terms, which need no pass over the rows."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gramian.errors import GramianError, listed
from gramian.estimators.least_squares.submodels import each_averaged, each_last
from gramian.estimators.ols import LeastSquares
from gramian.formula.splines import BSpline
from gramian.formula.terms import relatives
from gramian.gram.solutions.solution import Solution
from gramian.inference.hypotheses.hypothesis import Hypothesis, in_sequence
from gramian.linalg.cross_products import factor_of
from gramian.linalg.matrices import Floats, frozen, product, rescaled, transposed
from gramian.present.result_tables import Anova, Inflation
from gramian.present.wording import f_test_notes, heading

_ANOVA_KINDS = {"sequential": "sequential", "1": "sequential", "i": "sequential"}
_ANOVA_KINDS |= {"2": "type II", "ii": "type II", "3": "type III", "iii": "type III"}


def anova_kind(type: object) -> str:
    if (kind := _ANOVA_KINDS.get(str(type).lower())) is None:
        raise GramianError(
            f'type must be "sequential" (or 1), "II" (or 2) or "III" (or 3), not {type!r:.40}. '
            "For two fits, use compare."
        )
    return kind


def _type_three_notes(estimate: LeastSquares, undetermined: list[str]) -> Iterator[str]:
    if undetermined:
        yield (
            f"The data do not determine the type III test of {listed(undetermined)}, given as NaN: "
            "it averages over a combination of levels that has no rows, or over an aliased column. "
            "Type II needs neither."
        )
    terms, layout = estimate.gram.formula.terms, estimate.gram.layout
    pairs = [
        (own, terms[n]) for own, higher in zip(terms, relatives(terms), strict=True) for n in higher
    ]
    atoms = (a for own, other in pairs for a in other if a not in own and not a.learns)
    places = [
        f"{a.input.label} is {'at its lower boundary knot' if isinstance(a, BSpline) else 0}"
        for a in atoms
        if not layout.is_factor(a.slots[0][0])
    ]
    if places:
        yield (
            "A term that interacts with a number is tested where that number's columns are zero: "
            f"where {listed(dict.fromkeys(places))}. For another place, use means with at=."
        )


def term_hypotheses(
    estimate: LeastSquares, kind: str
) -> tuple[dict[str, Hypothesis | None], tuple[str, ...]]:
    """Each term's, or None where the data do not determine it; and the notes on them."""
    tests: dict[str, Hypothesis | None]
    if kind == "type III":
        tests = dict(each_averaged(estimate))
    elif kind == "type II":
        tests = dict(each_last(estimate.solution, estimate.rank_tol))
    else:
        tests = dict(in_sequence(estimate))
    notes = []
    if empty := [term for term, each in tests.items() if each is not None and not each.df]:
        notes.append(f"Other terms leave nothing of {listed(empty)} to test.")
    if kind == "type III":
        notes += _type_three_notes(estimate, [t for t, h in tests.items() if h is None])
    return tests, tuple(notes)


def anova_table(estimate: LeastSquares, kind: str) -> Anova:
    tests, remarks = term_hypotheses(estimate, kind)
    nothing = Hypothesis(np.zeros((0, estimate.rank)), np.zeros(0))
    found = [nothing if each is None else each for each in tests.values()]
    df = np.array([*(each.df for each in found), estimate.df_resid])
    squares = np.array(
        [*(np.nan if each is nothing else each.squares for each in found), estimate.sse]
    )
    squares = rescaled(squares, 2 * estimate.gram.exponent)
    f, p = np.array([*(each.f_and_p(estimate) for each in found), (np.nan, np.nan)]).T
    notes = f_test_notes(estimate, bool((np.isnan(f) & (df > 0))[:-1].any())) + remarks
    if estimate.summed.formula.instruments:
        squares[:] = np.nan
        notes += ("With instruments these are Wald tests, which have no sums of squares.",)
    arrays = map(frozen, (squares, squares / np.where(df, df, np.nan), f, p))
    lead = heading(estimate.summed, estimate.errors)
    return Anova(lead, notes, kind, (*tests, "Residuals"), frozen(df), *arrays)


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
    return Inflation(
        heading(estimate.summed, None)[:1], tuple(notes), terms, frozen(df), frozen(vif), roots
    )
