"""The result of checking a fit against its rows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from gramian.design.periods import BY_ROW
from gramian.inference import findings, residual_tests
from gramian.inference.checks import Evidence, probed_variables
from gramian.inference.durbin_watson import Serial
from gramian.inference.findings import Finding
from gramian.inference.residual_tests import Statistic
from gramian.models.model import plain
from gramian.models.tables import Result
from gramian.models.testing import Testable
from gramian.present.summary import Summary, number, probability

_TESTS = {
    "breusch_pagan": "Breusch-Pagan (unequal variance)",
    "reset": "RESET (curvature)",
    "durbin_watson": "Durbin-Watson (serial correlation)",
    "jarque_bera": "Jarque-Bera (non-normality)",
}


@dataclass(frozen=True, repr=False, eq=False)
class Diagnostics(Result):
    """Tests of the model's assumptions, each with `statistic` and `p`, and what they come to."""

    findings: tuple[Finding, ...]
    breusch_pagan: Statistic = Statistic()  # noqa: RUF009
    reset: Statistic = Statistic()  # noqa: RUF009
    durbin_watson: Statistic = Statistic()  # noqa: RUF009
    jarque_bera: Statistic = Statistic()  # noqa: RUF009
    press: float = math.nan
    """The (weighted) sum of squared leave-one-out errors."""
    loo_rmse: float = math.nan

    def summary(self) -> Summary:
        rows = []
        for name, label in _TESTS.items():
            statistic, p, *degrees = getattr(self, name)
            df = " and ".join(f"{each:,}" for each in degrees if each is not None)
            rows.append((label, number(statistic), df, probability(p)))
        facts = [f"Leave-one-out RMSE {number(self.loo_rmse)}"]
        for found in self.findings:
            places = "; ".join(row.place for row in found.rows)
            facts.append(
                f"{found.title}{f' ({places})' if places else ''}: {found.detail} {found.advice}"
            )
        return Summary(
            "Diagnostics", self.lead, ("test", "statistic", "df", "p"), rows, facts, self.notes
        )

    def to_dict(self) -> dict[str, Any]:
        tests = {name: getattr(self, name)._asdict() for name in _TESTS}
        found = [f._asdict() | {"rows": [row._asdict() for row in f.rows]} for f in self.findings]
        values: dict[str, Any] = plain({**tests, "findings": found})
        return super().to_dict() | values


def _column_findings(fit: Testable) -> list[Finding]:
    inflation = fit.vif()
    factors = dict(zip(inflation.terms, (inflation.stderr_factor**2).tolist(), strict=True))
    return list(findings.collinearity(fit.gram.formula, factors, fit.aliased))


def diagnostics_of(
    fit: Testable, evidence: Evidence, serial: Serial, notes: tuple[str, ...]
) -> Diagnostics:
    if not fit._solution.sse:
        notes = ("The fit passes through every row, so there are no residuals to check.",)
        return Diagnostics(fit._heading, notes, tuple(_column_findings(fit)))
    rank, df, variables = fit.rank, fit.df_resid, list(probed_variables(fit._solution).values())
    unequal = list(findings.unequal_variance(evidence, rank, variables, fit.se != "classical"))
    uneven = bool(unequal) or fit.gram.recipe.weight_kind == "sampling"
    bend = findings.surest_bend(evidence, rank, df, variables, uneven)
    found = [*findings.curvature(bend), *findings.unusual_rows(evidence, rank, df), *unequal]
    found += findings.serial_correlation(serial, bend, fit.se in ("hac", "cluster"))
    found += [*_column_findings(fit), *findings.non_normality(evidence)]
    if math.isnan(press := float(evidence.sums[5])):
        notes += (
            "A row of leverage 1 cannot be predicted from the others: no leave-one-out error.",
        )
    if serial.step != BY_ROW:
        notes += (f"Durbin-Watson compares rows that are one step ({serial.step}) apart.",)
    if fit.se != "classical":
        notes += (
            "These tests check the classical assumptions, whatever the fit's standard errors.",
        )
    weight = float(fit.gram.filled.moments[0, 0, 0])
    exponent = fit._exponent - fit.gram.weight_exponent
    return Diagnostics(
        fit._heading,
        notes,
        tuple(sorted(found, key=lambda each: findings.ORDER.index(each.kind))),
        residual_tests.breusch_pagan(evidence, rank),
        residual_tests.reset(evidence, rank, df).test,
        serial.test,
        residual_tests.jarque_bera(evidence),
        fit._in_squared_units(press),
        math.ldexp(math.sqrt(press / weight), exponent),
    )
