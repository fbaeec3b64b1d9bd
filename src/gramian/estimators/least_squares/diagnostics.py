"""A fit checked against its rows."""

from __future__ import annotations

import math

from gramian.estimators.least_squares.error_options import ErrorRequest
from gramian.estimators.least_squares.second_pass import influence_of
from gramian.estimators.least_squares.term_tables import inflation_table
from gramian.estimators.ols import LeastSquares
from gramian.execution.rows import Rows
from gramian.gram.projection.probes import probed_variables
from gramian.inference.diagnostics import findings, residual_tests
from gramian.inference.diagnostics.durbin_watson import Serial, durbin_watson
from gramian.inference.diagnostics.evidence import Evidence, gather_evidence, with_shape_within
from gramian.inference.diagnostics.findings import Finding
from gramian.present.result_tables import Diagnostics
from gramian.present.wording import heading
from gramian.rows.periods import BY_ROW


def _column_findings(estimate: LeastSquares) -> list[Finding]:
    inflation = inflation_table(estimate)
    factors = dict(zip(inflation.terms, (inflation.stderr_factor**2).tolist(), strict=True))
    aliased = estimate.by_name(estimate.dependencies)
    return list(findings.collinearity(estimate.gram.formula, factors, aliased))


def _serial(estimate: LeastSquares, rows: Rows, order: ErrorRequest) -> tuple[Serial, list[str]]:
    if estimate.gram.recipe.weight_kind == "frequency":
        note = "Rows with frequency weights have no order, so there is no Durbin-Watson test."
        return Serial(), [note]
    if not rows.source.repeatable:
        note = "Durbin-Watson needs a pass of its own, and these rows can be read only once."
        if estimate.gram.formula.effects:
            note += " So would a full search for curvature within the effects."
        return Serial(), [note]
    ordered, influence = influence_of(estimate, rows, order)
    formula, notes = estimate.summed.formula, []
    with_p = not (formula.effects or formula.instruments)
    serial = durbin_watson(ordered, influence.whitening, order.errors.order, with_p)
    if serial.step != BY_ROW:
        notes.append(f"Durbin-Watson compares rows that are one step ({serial.step}) apart.")
    if not with_p:
        notes.append("With absorbed effects or instruments, Durbin-Watson has no p-value.")
    return serial, notes


def examined(
    estimate: LeastSquares, rows: Rows, order: ErrorRequest, known: list[Finding]
) -> tuple[Diagnostics, Evidence]:
    """`known` are the findings that need no rows."""
    gram, (prepared, influence) = estimate.summed, influence_of(estimate, rows)
    evidence = gather_evidence(estimate, prepared, influence)
    if not estimate.sse:
        note = "The fit passes through every row, so there are no residuals to check."
        return Diagnostics(
            heading(estimate.summed, estimate.errors), (note,), tuple(_column_findings(estimate))
        ), evidence
    if gram.within is not None and rows.source.repeatable:
        evidence = with_shape_within(estimate, prepared, influence, evidence)
    (serial, notes), errors = _serial(estimate, rows, order), estimate.errors
    rank, df, variables = estimate.rank, estimate.df_resid, list(probed_variables(gram).values())
    unequal = list(findings.unequal_variance(evidence, rank, variables, errors is not None))
    uneven = bool(unequal) or gram.recipe.weight_kind == "sampling"
    bend = findings.surest_bend(evidence, rank, df, variables, uneven)
    allowed_for = errors is not None and not errors.kind.startswith("hc")
    found = [*known, *findings.curvature(bend), *unequal]
    found += findings.unusual_rows(evidence, rank + gram.absorbed_rank, df)
    found += findings.serial_correlation(serial, bend, allowed_for)
    found += [*_column_findings(estimate), *findings.non_normality(evidence)]
    press = float(evidence.sums[5])
    if gram.within is not None:
        notes.append("The tests and findings speak of what is left within the absorbed effects.")
    if not influence.exact:
        notes.append(
            "With so many levels, leverage counts only the largest effect, and is too small. "
            "So there is no leave-one-out error."
        )
    if gram.formula.instruments:
        notes.append("With instruments there is no leave-one-out error.")
    if gram.formula.instruments or not influence.exact:
        press = math.nan
    elif math.isnan(press):
        notes.append(
            "A row of leverage 1 cannot be predicted from the others: no leave-one-out error."
        )
    if errors is not None:
        notes.append(
            "These tests check the classical assumptions, whatever the fit's standard errors."
        )
    diagnostics = Diagnostics(
        heading(estimate.summed, estimate.errors),
        tuple(notes),
        tuple(sorted(found, key=lambda each: findings.ORDER.index(each.kind))),
        residual_tests.breusch_pagan(evidence, rank),
        residual_tests.reset(evidence, rank, df).test,
        serial.test,
        residual_tests.jarque_bera(evidence),
        estimate.raw(press, 2),
        estimate.raw(math.sqrt(press), 1) / math.sqrt(gram.counts.weight),
    )
    return diagnostics, evidence
