"""A fit's plots, and the page that holds them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from gramian.errors import GramianError
from gramian.estimators import coefficient_plots
from gramian.estimators.coefficient_rows import rows_of_models
from gramian.estimators.least_squares.diagnostics import examined
from gramian.estimators.least_squares.error_options import ErrorRequest
from gramian.estimators.least_squares.line_plot import line_plot
from gramian.estimators.least_squares.second_pass import influence_of
from gramian.estimators.least_squares.term_tables import inflation_table
from gramian.estimators.model import Model, ModelWithIntervals
from gramian.estimators.ols import LeastSquares
from gramian.execution.rows import Rows
from gramian.inference.diagnostics.evidence import gather_evidence
from gramian.inference.diagnostics.findings import Finding
from gramian.inference.estimate import Estimate
from gramian.io.output import StrPath, atomic_path, refuse_overwriting
from gramian.present import page, plots
from gramian.present.result_tables import Diagnostics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SLIGHT = (
    "With many rows, a small p can come from a fault too slight to matter. The findings name only "
    "faults that are both sure and large."
)


def coefficient_plot(model: Model, terms: Sequence[str] = (), level: float = 0.95) -> Figure:
    rows = rows_of_models([model], terms)
    return coefficient_plots.coefficient_plot({"": model}, rows, bool(terms), level)


def diagnostic_plot(estimate: Estimate, rows: Rows) -> Figure:
    evidence = gather_evidence(estimate, *influence_of(estimate, rows))
    weighted = estimate.gram.recipe.weight_kind == "precision"
    return plots.diagnostics(evidence, estimate.rank + estimate.gram.absorbed_rank, weighted)


def write_report(
    model: ModelWithIntervals,
    estimate: LeastSquares,
    rows: Rows,
    order: ErrorRequest,
    known: list[Finding],
    out: StrPath,
) -> Diagnostics:
    refuse_overwriting(out, rows.source)
    (found, evidence), gram, figures = examined(estimate, rows, order, known), estimate.gram, {}
    formula, tests = gram.formula, found.summary()
    columns = (formula.pooled if formula.effects else formula).predictor_columns
    if len(columns) == 1 and not gram.layout.factors and rows.source.repeatable:
        with suppress(GramianError):  # the column is text, or a term is undefined between rows
            figures["Fitted line"] = line_plot(estimate, rows)
    if estimate.rank:
        figures["Coefficients"] = coefficient_plot(model)
    weighted = gram.recipe.weight_kind == "precision"
    figures |= plots.diagnostic_panels(evidence, estimate.rank + gram.absorbed_rank, weighted)
    offsets = [node.text for node in formula.offsets]
    offsets += [f"the effect of {effect.label}" for effect in formula.effects]
    tables = {
        "Tests of the assumptions": tests._replace(
            facts=tests.facts[:1], notes=(*tests.notes, _SLIGHT)
        )
    }
    if len((inflation := inflation_table(estimate).summary()).rows) > 1:
        tables["Variance inflation"] = inflation
    equation = page.equation(formula.responses[0].label, model.names, model.coef, offsets)
    text = page.render(
        equation, model.summary(), tables, found.findings, figures, rows.source.paths
    )
    with atomic_path(out) as path:
        path.write_text(text, "utf-8")
    return found
