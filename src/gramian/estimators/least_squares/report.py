"""A fit's plots, and the page that holds them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gramian.errors import GramianError, listed, unknown_name
from gramian.estimators.least_squares.diagnostics import examined
from gramian.estimators.least_squares.error_options import ErrorRequest
from gramian.estimators.least_squares.second_pass import influence_of
from gramian.estimators.least_squares.term_tables import inflation_table
from gramian.estimators.model import ModelWithIntervals
from gramian.estimators.new_rows import new_rows
from gramian.estimators.ols import LeastSquares
from gramian.execution.rows import Rows
from gramian.inference.diagnostics.evidence import gather_evidence
from gramian.inference.diagnostics.findings import Finding
from gramian.inference.diagnostics.scatter import gather_scatter
from gramian.inference.estimate import Estimate
from gramian.inference.predictions import for_each_row, means_of
from gramian.io.output import StrPath, atomic_path, refuse_overwriting
from gramian.options import DEFAULTS
from gramian.present import page, plots
from gramian.present.result_tables import Diagnostics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LINE_POINTS = 200


def line_plot(
    estimate: Estimate,
    rows: Rows,
    x: str | None = None,
    at: Mapping[str, object] | None = None,
    level: float = 0.95,
) -> Figure:
    """Absorbed effects are held at their mean."""
    found, at = estimate.intervals(), at or {}
    formula = found.predictor.sums.layout.formula
    columns = formula.predictor_columns
    for name in (*at, *([] if x is None else [x])):
        if not isinstance(name, str) or name not in columns:
            raise unknown_name("predictor", str(name), columns, "this fit")
    free = [name for name in columns if name not in at or name == x]
    if len(free) != 1:
        raise GramianError(
            f"A line runs along one column, but the model uses {listed(columns) or 'none'}. "
            "Hold all the others at values, as in at={'age': 40}."
        )
    scatter = gather_scatter(*influence_of(estimate, rows), free[0])
    drawn = scatter.cloud.points[0]
    across = np.union1d(np.linspace(drawn.min(), drawn.max(), _LINE_POINTS), drawn)
    held = {name: value for name, value in at.items() if name != free[0]}
    new: dict[str, object] = {name: [value] * len(across) for name, value in held.items()}
    new[free[0]] = (across * 864e8).astype("datetime64[us]") if scatter.dated else across
    on_line = replace(estimate.gram, formula=formula)
    points = new_rows(on_line, found.predictor.known(), new, DEFAULTS)
    bands = (found.bounds(kind, level) for kind in ("confidence", "prediction"))
    curves = [for_each_row(found.predictor, points, found.predictor.mean, means_of)]
    curves += [for_each_row(found.predictor, points, found.combinations, band) for band in bands]
    response = formula.responses[0].label
    held |= {"effects": "their mean"} if estimate.gram.formula.effects else {}
    return plots.line(
        plots.Line(free[0], response, held, scatter, across, curves[0], curves[1], curves[2], level)
    )


def coefficient_plot(model: ModelWithIntervals, level: float = 0.95) -> Figure:
    bounds = model.conf_int(level=level)
    design = None if model.gram.is_withheld else model.gram.design
    by_name = dict(zip(design.names, design.terms, strict=True)) if design else {}
    terms = [by_name.get(name, name) for name in model.names]
    return plots.coefficients(model.names, terms, model.coef, bounds, level)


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
    text = page.render(
        page.equation(formula.responses[0].label, model.names, model.coef, offsets),
        model.summary(),
        tests._replace(facts=tests.facts[:1]),
        inflation_table(estimate).summary(),
        found.findings,
        figures,
        rows.source.paths,
    )
    with atomic_path(out) as path:
        path.write_text(text, "utf-8")
    return found
