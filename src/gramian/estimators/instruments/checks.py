"""Whether instruments are strong, whether they are needed, and whether they agree."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramian.errors import listed
from gramian.estimators.instruments.two_stage import FirstStage, TwoStage
from gramian.estimators.ols import LeastSquares
from gramian.execution.rows import Rows
from gramian.formula.terms import term_label
from gramian.gram.projection.predictor import directions, located
from gramian.gram.projection.whitening import Whitening, on_rows_of, whitening_of
from gramian.gram.projection.within_rows import within_effects
from gramian.inference import distributions
from gramian.inference.covariance.robust import sandwich_of
from gramian.inference.diagnostics.findings import Finding
from gramian.inference.diagnostics.residual_tests import Statistic, chi_squared
from gramian.inference.hypotheses.hypothesis import along
from gramian.inference.sandwich import ErrorKind, Sandwich
from gramian.linalg.cross_products import complement, factor_of
from gramian.linalg.matrices import Floats, product, quadratic, times, transposed, widened
from gramian.present.result_tables import Test
from gramian.present.summary import number, probability
from gramian.present.wording import f_test_notes, heading

_WEAK_BELOW = 10
"""Staiger and Stock's rule of thumb for the first stage's F."""


class SecondPass(NamedTuple):
    """What robust tests need."""

    rows: Rows
    errors: ErrorKind

    def sandwich(self, estimate: TwoStage, own: Whitening, corrected: bool = True) -> Sandwich:
        whitening = within_effects(own, estimate.whole)
        return sandwich_of(estimate.whole, whitening, *self, estimate.exact, corrected)


class InstrumentChecks(NamedTuple):
    weak: dict[str, Test]
    wu_hausman: Statistic
    sargan: Statistic
    cragg_donald: float
    """The classical F of the worst-predicted combination of several endogenous columns."""

    def facts(self, robust: bool) -> list[str]:
        """The lines under the table."""
        lines = [
            f"Instruments' strength for {name}: F {number(test.f)} on {test.df:,} and "
            f"{test.df_resid:,} degrees of freedom, p {probability(test.p)}"
            for name, test in self.weak.items()
        ]
        f, p, df, df_resid = self.wu_hausman
        if df:
            lines.append(
                f"Wu-Hausman (is least squares biased?): F {number(f)} on {df:,} and {df_resid:,} "
                f"degrees of freedom, p {probability(p)}"
            )
        statistic, p, df, _ = self.sargan
        if df:
            lines.append(
                f"{'Sargan-Hansen' if robust else 'Sargan'} (do the instruments disagree?): χ² "
                f"{number(statistic)} on {df:,} degrees of freedom, p {probability(p)}"
            )
        return lines

    def findings(self) -> list[Finding]:
        weak = [f"{name} (F {t.f:.3g})" for name, t in self.weak.items() if t.f < _WEAK_BELOW]
        if weak:
            detail = f"The instruments say little about {listed(weak)}"
        elif self.cragg_donald < _WEAK_BELOW:
            detail = (
                f"The instruments can hardly tell {listed(self.weak)} apart (Cragg-Donald F "
                f"{self.cragg_donald:.3g})"
            )
        else:
            return []
        advice = (
            "The estimates are then pulled toward those of least squares, and their tests and "
            "intervals cannot be trusted. Find stronger instruments, or drop the weakest."
        )
        detail += f"; an F under {_WEAK_BELOW} is weak."
        return [Finding("weak_instruments", "Weak instruments", detail, advice)]


def first_sandwiches(estimate: TwoStage, second: SecondPass) -> tuple[Sandwich, ...]:
    owns = (
        on_rows_of(
            estimate.whole, functions, whitening_of(solution, second.rows.encoder, estimate.exact)
        )
        for solution, functions in estimate.first_stages.values()
    )
    return tuple(second.sandwich(estimate, own) for own in owns)


def _strength(
    estimate: TwoStage, stage: FirstStage, excluded: Floats, sandwich: Sandwich | None
) -> Test:
    solution = stage.solution
    first = LeastSquares(solution.gram, sandwich, solution)
    # A response's origin may dwarf it, and its working column is rid of that.
    centred = solution.factor.lower[0, solution.response][solution.factor.kept]
    hypothesis = along(centred if solution.gram.formula.intercept else solution.effects, excluded)
    f, p = hypothesis.f_and_p(first) if solution.sse or first.df_resid <= 0 else (math.inf, 0.0)
    text = ", ".join(map(term_label, estimate.whole.formula.instruments))
    notes = f_test_notes(first, math.isnan(f))
    return Test(heading(first), notes, text, f, hypothesis.df, first.degrees, p)


def _wu_hausman(estimate: TwoStage, second: SecondPass | None) -> Statistic:
    """The test of the first stages' fitted values, once added to least squares."""
    whole, ordinary = estimate.whole, estimate.ordinary
    own = directions(ordinary, [*np.flatnonzero(ordinary.factor.kept), ordinary.response])
    own = product(own, whole.functions_of(estimate.gram))
    columns = np.concatenate([own[:, :-1], estimate.projected, own[:, -1:]], axis=1)
    noise = np.append(np.full(columns.shape[1] - 1, 1e-9), -1e-300)
    factor = factor_of(quadratic(columns, whole.moments), noise)
    effects, sse = factor.lower[0, -1][factor.kept], float(factor.pivots[-1])
    rank, added = len(effects), len(effects) - ordinary.rank
    df = degrees = whole.nobs - whole.absorbed_rank - rank
    if not (added and df > 0 and ordinary.sse and sse > 1e-20 * ordinary.sse):
        return Statistic(df=added, df_resid=max(df, 0))
    squares = math.fsum(effects[-added:] ** 2)
    if second is not None:
        rows = product(
            transposed(factor.inverse[:, :, [-1, *np.flatnonzero(factor.kept)]]), columns
        )
        base = estimate.structural_whitening(second.rows.encoder)
        expected = base.expected._replace(sse=sse)
        sandwich = second.sandwich(
            estimate, replace(base, combinations=rows, rank=rank, expected=expected)
        )
        squares = sandwich.wald(np.eye(rank)[-added:], effects[-added:])
        degrees = min(sandwich.errors.counts, default=df + 1) - 1
    f = squares / added / (sse / df)
    return Statistic(f, float(distributions.f_tail(f, added, degrees)), added, degrees)


def _sargan(estimate: TwoStage, second: SecondPass | None) -> Statistic:
    """What the instruments explain of the residual: n R², or with robust errors Hansen's J."""
    solution, whole, count = estimate.solution, estimate.whole, estimate.basis.shape[1]
    if not (spare := count - estimate.rank) or not estimate.sse:
        return Statistic(df=spare)
    left = estimate.in_basis(solution, [solution.response])[0, 0]
    if second is None:
        return chi_squared(whole.nobs * math.fsum(left**2) / estimate.sse, spare)
    free = complement(estimate.in_basis(solution, solution.factor.kept)[0], np.eye(count))
    base = estimate.structural_whitening(second.rows.encoder)
    own = replace(base.along(product(widened(free), estimate.basis)), rank=spare)
    squares = second.sandwich(estimate, own, corrected=False).wald(np.eye(spare), times(free, left))
    return chi_squared(squares * (whole.nobs - whole.absorbed_rank - spare) / estimate.sse, spare)


def _cragg_donald(estimate: TwoStage, excluded: int) -> float:
    if len(estimate.first_stages) < 2:
        return math.nan
    cosines = estimate.in_basis(estimate.ordinary, estimate.ordinary.factor.kept)[0]
    share = float(f"{np.linalg.svd(cosines, compute_uv=False)[-1] ** 2:.9g}")
    return share / max(1 - share, 1e-300) * estimate.reduced.df_resid / excluded


def check_instruments(
    estimate: TwoStage, second: SecondPass | None = None, sandwiches: tuple[Sandwich, ...] = ()
) -> InstrumentChecks:
    """`sandwiches` are the first stages'."""
    controls = located(estimate.regression_on(estimate.whole.formula.exogenous), estimate.reduced)[
        0
    ]
    excluded = complement(controls, np.eye(estimate.reduced.rank))
    weak = {
        name: _strength(estimate, stage, excluded, sandwiches[place] if sandwiches else None)
        for place, (name, stage) in enumerate(estimate.first_stages.items())
    }
    tests = _wu_hausman(estimate, second), _sargan(estimate, second)
    return InstrumentChecks(weak, *tests, _cragg_donald(estimate, len(excluded)))
