"""Whether instruments are strong, whether they are needed, and whether they agree."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramian.errors import listed
from gramian.estimators.instruments.two_stage import FirstStage, TwoStage
from gramian.estimators.ols import LeastSquares
from gramian.execution.rows import Rows
from gramian.formula.terms import term_label
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import directions, located
from gramian.gram.projection.whitening import Whitening, on_rows_of, whitening_of
from gramian.inference import distributions
from gramian.inference.covariance.robust import Regression, sandwiches_of
from gramian.inference.diagnostics.findings import Finding
from gramian.inference.diagnostics.residual_tests import Statistic, chi_squared
from gramian.inference.hypotheses.hypothesis import along
from gramian.inference.sandwich import ErrorKind, Sandwich
from gramian.linalg.cross_products import complement, factor_of
from gramian.linalg.matrices import Floats, product, quadratic, times, transposed, widened
from gramian.present.result_tables import Test
from gramian.present.summary import degrees, number, probability
from gramian.present.wording import f_test_notes, heading

_WEAK_BELOW = 10
"""Staiger and Stock's rule of thumb for the first stage's F."""


class InstrumentChecks(NamedTuple):
    weak: dict[str, Test]
    wu_hausman: Statistic
    sargan: Statistic
    cragg_donald: float
    """The classical F of the worst-predicted combination of the endogenous columns."""

    def notes(self) -> list[str]:
        tests = [t.f for t in self.weak.values() if t.df_resid > 0]
        tests += [t.statistic for t in (self.wu_hausman, self.sargan) if t.df]
        note = "A test that is NaN has too few clusters or periods for so many instruments."
        return [note] if np.isnan(tests).any() else []

    def facts(self, robust: bool) -> list[str]:
        """The lines under the table."""
        lines = [
            f"Instruments' strength for {name}: F {number(test.f)} on {test.df:,} and "
            f"{degrees(test.df_resid)} degrees of freedom, p {probability(test.p)}"
            for name, test in self.weak.items()
        ]
        f, p, df, df_resid = self.wu_hausman
        if df:
            lines.append(
                f"Wu-Hausman (is least squares biased?): F {number(f)} on {df:,} and "
                f"{degrees(df_resid or 0)} "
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
        elif self.cragg_donald < _WEAK_BELOW and (len(self.weak) > 1 or self.notes()):
            problem = "can hardly tell {} apart" if len(self.weak) > 1 else "say little about {}"
            detail = f"The instruments {problem.format(listed(self.weak))}"
            detail += f" (Cragg-Donald F {self.cragg_donald:.3g})"
        else:
            return []
        advice = (
            "The estimates are then pulled toward those of least squares, and their tests and "
            "intervals cannot be trusted. Find stronger instruments, or drop the weakest."
        )
        detail += f"; an F under {_WEAK_BELOW} is weak."
        return [Finding("weak_instruments", "Weak instruments", detail, advice)]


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
    return Test(heading(first.gram, first.errors), notes, text, f, hypothesis.df, first.degrees, p)


class _Auxiliary(NamedTuple):
    """A regression that serves a test."""

    rows: Floats
    """Its residual and its whitened columns, from the functions of all that was summed."""
    sse: float
    tested: Floats
    """The response along the last of those columns."""

    def whitening(self, main: Whitening) -> Whitening:
        own = replace(main, combinations=self.rows, regressors=None, instruments=None)
        return replace(
            own, rank=self.rows.shape[1] - 1, expected=main.expected._replace(sse=self.sse)
        )

    def df_resid(self, gram: Gram) -> int:
        return gram.nobs - gram.absorbed_rank - int(self.rows.shape[1] - 1)

    def wald(self, gram: Gram, sandwich: Sandwich | None) -> float:
        squares = math.fsum(self.tested**2)
        if sandwich is not None:
            basis = np.eye(len(sandwich.root))[-len(self.tested) :]
            squares = sandwich.wald(basis, self.tested)
        return squares * self.df_resid(gram) / self.sse


def _augmented(estimate: TwoStage) -> _Auxiliary | None:
    """For Wu-Hausman: least squares, with the first stages' fitted values added."""
    whole, ordinary = estimate.whole, estimate.ordinary
    own = directions(ordinary, [*np.flatnonzero(ordinary.factor.kept), ordinary.response])
    own = product(own, whole.functions_of(estimate.gram))
    columns = np.concatenate([own[:, :-1], estimate.projected, own[:, -1:]], axis=1)
    noise = np.append(np.full(columns.shape[1] - 1, 1e-9), -1e-300)
    factor = factor_of(quadratic(columns, whole.moments), noise)
    rows = product(transposed(factor.inverse[:, :, [-1, *np.flatnonzero(factor.kept)]]), columns)
    added = factor.lower[0, -1][factor.kept][ordinary.rank :]
    found = _Auxiliary(rows, float(factor.pivots[-1]), added)
    is_defined = len(added) and ordinary.sse and found.sse > 1e-20 * ordinary.sse
    return found if is_defined and found.df_resid(whole) > 0 else None


def _overidentifying(estimate: TwoStage) -> _Auxiliary | None:
    """For Sargan: the residual along the instruments' directions that the fit did not use up."""
    solution, count = estimate.solution, estimate.basis.shape[1]
    if count == estimate.rank or not estimate.sse or estimate.reduced.df_resid <= 0:
        return None
    free = complement(estimate.in_basis(solution, solution.factor.kept)[0], np.eye(count))
    residual = directions(solution, [solution.response])
    residual = product(residual, estimate.whole.functions_of(estimate.gram))
    rows = np.concatenate([residual, product(widened(free), estimate.basis)], axis=1)
    left = estimate.in_basis(solution, [solution.response])[0, 0]
    return _Auxiliary(rows, estimate.sse, times(free, left))


def _wu_hausman(gram: Gram, found: _Auxiliary | None, sandwich: Sandwich | None) -> Statistic:
    if found is None:
        return Statistic(df=0)
    counts, df = sandwich.errors.counts if sandwich else (), len(found.tested)
    f, degrees = (
        found.wald(gram, sandwich) / df,
        min(counts) - 1 if counts else found.df_resid(gram),
    )
    return Statistic(f, float(distributions.f_tail(f, df, degrees)), df, degrees)


def _sargan(gram: Gram, found: _Auxiliary | None, sandwich: Sandwich | None) -> Statistic:
    """n R², or with robust errors Hansen's J."""
    if found is None:
        return Statistic(df=0)
    if sandwich and min(sandwich.errors.counts, default=math.inf) <= len(found.tested):
        return Statistic(df=len(found.tested))  # J would be the number of clusters
    factor = 1.0 if sandwich else gram.nobs / found.df_resid(gram)
    return chi_squared(found.wald(gram, sandwich) * factor, len(found.tested))


def _cragg_donald(estimate: TwoStage, excluded: int) -> float:
    if not estimate.first_stages or estimate.reduced.df_resid <= 0:
        return math.nan
    cosines = estimate.in_basis(estimate.ordinary, estimate.ordinary.factor.kept)[0]
    share = float(f"{np.linalg.svd(cosines, compute_uv=False)[-1] ** 2:.9g}")
    return share / max(1 - share, 1e-300) * estimate.reduced.df_resid / excluded


def _strengths(
    estimate: TwoStage, sandwiches: Sequence[Sandwich | None]
) -> tuple[dict[str, Test], float]:
    controls = estimate.regression_on(estimate.whole.formula.exogenous)
    excluded = complement(located(controls, estimate.reduced)[0], np.eye(estimate.reduced.rank))
    weak = {
        name: _strength(estimate, stage, excluded, sandwich)
        for (name, stage), sandwich in zip(estimate.first_stages.items(), sandwiches, strict=True)
    }
    return weak, _cragg_donald(estimate, len(excluded))


def classical_checks(estimate: TwoStage) -> InstrumentChecks:
    weak, joint = _strengths(estimate, [None] * len(estimate.first_stages))
    hausman = _wu_hausman(estimate.whole, _augmented(estimate), None)
    sargan = _sargan(estimate.whole, _overidentifying(estimate), None)
    return InstrumentChecks(weak, hausman, sargan, joint)


def robust_checks(
    estimate: TwoStage, rows: Rows, errors: ErrorKind
) -> tuple[list[Sandwich], InstrumentChecks]:
    """The sandwiches of the fit and of its first stages, and the checks under those errors."""
    whole, main = estimate.whole, estimate.whitening(rows.encoder)
    regressions = [Regression(main)]
    for solution, functions in estimate.first_stages.values():
        own = whitening_of(solution, rows.encoder, estimate.exact)
        regressions.append(Regression(on_rows_of(whole, functions, own)))
    count, augmented, spare = len(regressions), _augmented(estimate), _overidentifying(estimate)
    regressions += [Regression(augmented.whitening(main))] if augmented else []
    regressions += [Regression(spare.whitening(main), corrected=False)] if spare else []
    found = sandwiches_of(whole, regressions, rows, errors, estimate.exact)
    weak, joint = _strengths(estimate, found[1:count])
    hausman = _wu_hausman(whole, augmented, found[count] if augmented else None)
    return found[:count], InstrumentChecks(weak, hausman, _sargan(whole, spare, found[-1]), joint)
