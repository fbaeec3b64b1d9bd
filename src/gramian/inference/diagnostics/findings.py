"""What is wrong with a fit, in plain words, and what to do about it.

A finding must be both sure and large. On few rows chance makes large patterns, and on many rows
every trifle is significant.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gramian.errors import listed
from gramian.formula.algebra import Formula
from gramian.formula.terms import inputs_of, term_label
from gramian.inference import distributions
from gramian.inference.diagnostics.durbin_watson import Serial
from gramian.inference.diagnostics.evidence import Evidence, NotedRow
from gramian.inference.diagnostics.residual_tests import (
    Pattern,
    curvature_along,
    jarque_bera,
    reset,
    skewness_and_kurtosis,
    spread_along,
    spread_with_all,
)
from gramian.pickles import portable

SURE = 1e-3
"""The chance of a false alarm that each kind of finding allows itself."""
ORDER = (
    *(
        "weak_instruments",
        "influential_rows",
        "curvature",
        "unequal_variance",
        "serial_correlation",
        "outliers",
    ),
    *("non_normal", "aliased", "collinearity", "leverage_one"),
)
"""The kinds of finding. A fault can show as the later kinds too, so it comes before them."""
_FITTED = "the fitted value"
Along = tuple[str, Pattern]
"""A pattern, after the name of what it runs along."""


@portable
class Finding(NamedTuple):
    kind: str
    title: str
    detail: str
    advice: str
    rows: tuple[NotedRow, ...] = ()


def _chance(p: float) -> str:
    return "p < 1e-300" if p < 1e-300 else f"p = {p:.2g}"


def _surest(patterns: list[Along], least: float, sure: float = SURE) -> Along | None:
    """Of the patterns that are large and survive Bonferroni's correction, the surest."""
    found = [(n, p) for n, p in patterns if p.test.p < sure / len(patterns) and p.size > least]
    return min(found, key=lambda item: (item[1].test.p, -item[1].size), default=None)


def unequal_variance(
    evidence: Evidence, rank: int, variables: list[str], robust: bool
) -> Iterator[Finding]:
    patterns = [(name, spread_along(evidence, rank, i)) for i, name in enumerate(variables, 1)]
    patterns += [(_FITTED, spread_along(evidence, rank, 0))]
    patterns += [("the predictors", spread_with_all(evidence, rank))]
    if found := _surest(patterns, 0.08, 5 * SURE):  # these tests have little power on few rows
        name, pattern = found
        advice = (
            "The coefficients are sound, but their standard errors and tests are not: refit with "
            'se="hc3" (--se hc3).'
        )
        advice = "The robust standard errors allow for this." if robust else advice
        yield Finding(
            "unequal_variance",
            "Unequal variance",
            f"The spread of the residuals changes with {name} ({_chance(pattern.test.p)}).",
            f"{advice} Prediction intervals stay too wide for some rows and too narrow for others; "
            "weights, or another scale for the response, such as its logarithm, "
            "may even the spread out.",
        )


def surest_bend(
    evidence: Evidence, rank: int, df: int, variables: list[str], unequal: bool
) -> Along | None:
    patterns = [
        (name, curvature_along(evidence, rank, df, i)) for i, name in enumerate(variables, 1)
    ]
    patterns.append((_FITTED, reset(evidence, rank, df)))
    # Unequal variance misleads the F test, so then the robust score test must agree.
    patterns = [
        (name, each if not unequal or each.robust_p < 0.01 else each._replace(size=0.0))
        for name, each in patterns
    ]
    found = _surest(patterns, 0.01)
    return found and (_surest(patterns[:-1], 0.8 * found[1].size) or found)


def curvature(bend: Along | None) -> Iterator[Finding]:
    if bend:
        name, pattern = bend
        advice = (
            "Try another scale for the response, a power of a predictor, or an interaction."
            if name == _FITTED
            else f"Let {name} bend: put poly(…, 2) around it, or take its logarithm."
        )
        yield Finding(
            "curvature",
            "Curvature",
            f"The residuals follow a curve in {name}, which would account for {pattern.size:.0%} "
            f"of what the model leaves unexplained ({_chance(pattern.test.p)}).",
            advice,
        )


def collinearity(
    formula: Formula, factors: Mapping[str, float], aliased: Mapping[str, tuple[str, ...]]
) -> Iterator[Finding]:
    """`factors` has each term's variance inflation for one of its columns."""
    if aliased:
        others = "the absorbed effects or other columns" if formula.effects else "other columns"
        yield Finding(
            "aliased",
            "Redundant columns",
            f"These are left out, as {others} fully explain them: {listed(aliased)}.",
            "Take them out of the formula. Until then, each coefficient marked * depends on which "
            "column was left out.",
        )
    columns = {
        term_label(t): {c for n in inputs_of(t) for c in n.variables()} for t in formula.terms
    }
    uses = Counter(column for own in columns.values() for column in own)
    # A power or an interaction goes with its own parts by construction, and that does no harm.
    expected = {term for term, own in columns.items() if any(uses[c] > 1 for c in own)}
    high = [
        (factor, term)
        for term, factor in factors.items()
        if factor > (1e4 if term in expected else 10 if formula.has_constant else 100)
    ]
    if high:
        high.sort(reverse=True)
        yield Finding(
            "collinearity",
            "Near-collinear columns",
            f"The other columns nearly explain {listed(f'{t} (VIF {f:.3g})' for f, t in high)}. "
            f"The standard error of {high[0][1]} is {math.sqrt(high[0][0]):.3g} times what it "
            "would be if they did not.",
            "Predictions are unharmed, but these coefficients cannot be read one by one. Drop or "
            "combine the columns that measure the same thing, test them together, or use ridge.",
        )


def unusual_rows(evidence: Evidence, rank: int, df: int) -> Iterator[Finding]:
    """`rank` counts any absorbed effects."""
    rows = float(evidence.sums[0])

    def chance(row: NotedRow) -> float:
        return rows * float(distributions.two_sided_p(row.studentized, df - 1))

    def sways(row: NotedRow) -> bool:
        remote = row.leverage > max(0.5, 4 * rank / rows)
        if row.cooks_distance > 0.5 and (remote or chance(row) < 0.01 or math.isnan(chance(row))):
            return df > 1
        return row.cooks_distance > 0.2 and chance(row) < SURE

    noted = [row for row in evidence.noted if row.leverage < 1]
    if swaying := sorted(filter(sways, noted), key=lambda row: -row.cooks_distance):
        yield Finding(
            "influential_rows",
            "Influential rows",
            "Leaving out any one of these rows would move the coefficients markedly.",
            "Check them for mistakes. If they are right, report the fit with and without them.",
            tuple(swaying),
        )
    if far := [row for row in noted if chance(row) < SURE and row not in swaying]:
        yield Finding(
            "outliers",
            "Outliers",
            f"These rows lie further from the fit than normal noise would put any of {rows:,.0f}. "
            "Only the furthest are listed.",
            "Check them for mistakes, and for codes such as -999 that stand for a missing value.",
            tuple(sorted(far, key=lambda row: -abs(row.studentized))),
        )
    if alone := [row for row in evidence.noted if row.leverage == 1]:
        yield Finding(
            "leverage_one",
            "Rows that fit themselves",
            "Each of these rows has leverage 1: it alone sets a coefficient, as the only row of a "
            "level does, so nothing checks it.",
            "Merge rare levels, or read those coefficients as single observations.",
            tuple(alone),
        )


def serial_correlation(serial: Serial, bend: Along | None, robust: bool) -> Iterator[Finding]:
    # Sorted rows show a curve as a run, with about the curve's share of the SSE as correlation.
    if serial.chance < SURE and serial.correlation > (0.3 + 0.7 * bend[1].size if bend else 0.1):
        name = "" if math.isnan(serial.test.p) else "Durbin-Watson "
        advice = 'If the rows are a time series, use se="hac" (--se hac), or model the correlation '
        advice += "with gls and ar=1. If they come in groups, use cluster= (--cluster) or mixed. "
        advice += "If they are only sorted, a term may be missing."
        yield Finding(
            "serial_correlation",
            "Neighbouring rows are alike",
            f"Each residual has a correlation of {serial.correlation:.2f} with the one before it "
            f"({name}{_chance(serial.chance)}), so the rows hold less information than "
            "their number suggests.",
            "The standard errors allow for this, if the lags or clusters cover it."
            if robust
            else advice,
        )


def non_normality(evidence: Evidence) -> Iterator[Finding]:
    (skewness, kurtosis), test = skewness_and_kurtosis(evidence), jarque_bera(evidence)
    # The statistic nears its limiting distribution slowly.
    if test.p < SURE**3 and (abs(skewness) > 1 or kurtosis > 5):
        yield Finding(
            "non_normal",
            "Residuals are not normal",
            f"Their skewness is {skewness:.2g} and their kurtosis {kurtosis:.3g}; normal noise has "
            f"0 and 3 ({_chance(test.p)}).",
            "With many rows the coefficients' tests still hold, but prediction intervals do not. "
            "Another scale for the response, such as a root or logarithm, often helps.",
        )
