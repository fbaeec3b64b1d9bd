"""What a fit can say when it is given its rows again: influence, tests, pictures and the report."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from gramian.errors import GramianError, listed, unknown_name
from gramian.gram.storage import StrPath
from gramian.inference.influence import COLUMNS, Influence
from gramian.inference.sandwich import Errors
from gramian.inference.whitening import Seen
from gramian.models import rereading
from gramian.models.options import check_options, choice, column_names
from gramian.models.rereading import RowOptions
from gramian.models.streaming import require_apart
from gramian.models.testing import Testable
from gramian.passes import Rows
from gramian.sources import fork, writing

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from gramian.inference.checks import Evidence
    from gramian.models.diagnostics import Diagnostics
    from gramian.present.plots import Line

_LINE_POINTS = 200


def _path(out: Any) -> StrPath:
    if not isinstance(out, str | os.PathLike):
        raise GramianError("The output must be a path. Give arrays as one source, the pair (X, y).")
    return out


class Diagnosable(Testable):
    """Each method takes the source that was fitted; for arrays, X and y, or the pair (X, y)."""

    @property
    def _weighs_residuals(self) -> bool:
        return self.gram.recipe.weight_kind == "precision"

    def _again(
        self, rows: Rows, order: Errors | None = None, vectors: Any = None
    ) -> tuple[Rows, Influence]:
        rows, whitening = rereading.prepared(self._solution, rows, self._exact, order, vectors)
        return rows, Influence(whitening, self.df_resid, self.gram.filled.layout.first_response)

    def _reopen(self, source: Any, y: Any, options: Any, *more: Any) -> Rows:
        check_options(options, RowOptions)
        return rereading.reopened(self.gram, source, y, options, *more)

    def influence(
        self,
        source: Any,
        y: Any = None,
        *,
        out: StrPath | None = None,
        keep: str | Sequence[str] = (),
        **options: Unpack[RowOptions],
    ) -> Any:
        """A Polars frame of fitted, residual, leverage, studentized and cooks_distance.

        It has a row for each of the source's, with nulls where the fit dropped it or a value is
        undefined, after the columns named in `keep`. With `out` it is streamed to that file.
        """
        kept = column_names("keep", keep)
        require_apart(kept, COLUMNS)
        rows, influence = self._again(self._reopen(source, y, options, kept))
        frames = _influence_frames(rows, influence, kept)
        if out is not None:
            return writing.write_frames(frames, _path(out), rows.source)
        return fork.polars().concat(list(frames), how="vertical_relaxed", rechunk=False)

    def _examine(
        self, source: Any, y: Any, given: dict[str, Any], options: Any, out: StrPath | None = None
    ) -> tuple[Diagnostics, Evidence, Rows]:
        from gramian.inference.checks import gather_evidence
        from gramian.inference.durbin_watson import Serial, durbin_watson
        from gramian.models.diagnostics import diagnostics_of

        order, vectors = rereading.order_of(
            self._sandwich.errors if self._sandwich else None, given
        )
        rows = self._reopen(source, y, options, order.columns, vectors)
        if out is not None:
            writing.refuse_overwriting(out, rows.source)
        evidence, serial = gather_evidence(self._solution, *self._again(rows)), Serial()
        notes: tuple[str, ...] = ()
        if self.gram.recipe.weight_kind == "frequency":
            notes = (
                "Rows with frequency weights have no order, so there is no Durbin-Watson test.",
            )
        elif not rows.source.repeatable:
            notes = (
                "Durbin-Watson needs a pass of its own, and these rows can be read only once.",
            )
        elif self._solution.sse:
            ordered, influence = self._again(rows, order, vectors)
            serial = durbin_watson(ordered, influence.whitening, order.order)
        return diagnostics_of(self, evidence, serial, notes), evidence, rows

    def diagnose(
        self,
        source: Any,
        y: Any = None,
        *,
        time: Any = None,
        by: Any = None,
        step: str | float | None = None,
        **options: Unpack[RowOptions],
    ) -> Diagnostics:
        """Breusch-Pagan, RESET, Durbin-Watson, Jarque-Bera, leave-one-out error and the findings.

        For Durbin-Watson, `time` checks the rows' order and `by` keeps a panel's units apart.
        """
        return self._examine(source, y, {"time": time, "by": by, "step": step}, options)[0]

    def _line(self, rows: Rows, x: str | None, at: Mapping[str, Any], level: float) -> Line:
        from gramian.inference.scatter import gather_scatter
        from gramian.present.plots import Line

        columns = self.gram.formula.predictor_columns
        for name in (*at, *([] if x is None else [x])):
            if not isinstance(name, str) or name not in columns:
                raise unknown_name("predictor", str(name), columns, "this fit")
        free = [name for name in columns if name not in at or name == x]
        if len(free) != 1:
            raise GramianError(
                f"A line runs along one column, but the model uses {listed(columns) or 'none'}. "
                "Hold all the others at values, as in at={'age': 40}."
            )
        scatter = gather_scatter(*self._again(rows), free[0])
        drawn = scatter.cloud.points[0]
        across = np.union1d(np.linspace(drawn.min(), drawn.max(), _LINE_POINTS), drawn)
        new: dict[str, Any] = {name: [value] * len(across) for name, value in at.items()}
        new[free[0]] = (across * 864e8).astype("datetime64[us]") if scatter.dated else across
        mean, response = self.predict(new), self.gram.formula.responses[0].label
        confidence, prediction = (
            self.interval(new, level=level, kind=kind) for kind in ("confidence", "prediction")
        )
        held = {name: value for name, value in at.items() if name != free[0]}
        return Line(free[0], response, held, scatter, across, mean, confidence, prediction, level)

    def _coefficient_plot(self, level: float) -> Figure:
        from gramian.present import plots

        bounds = self.conf_int(level=level)
        return plots.coefficients(self.names, self.gram.design.terms, self.coef, bounds, level)

    def plot(
        self,
        source: Any = None,
        y: Any = None,
        *,
        kind: str = "diagnostics",
        x: str | None = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        **options: Unpack[RowOptions],
    ) -> Figure:
        """A Matplotlib figure: the four "diagnostics", the "coefficients", or the fitted "line".

        The line runs along the column `x`, with any other predictors held `at` given values.
        Each row is then drawn at the line plus its residual.
        """
        from gramian.inference.checks import gather_evidence
        from gramian.present import plots

        check_options(options, RowOptions)
        if choice("kind", kind, ("diagnostics", "coefficients", "line")) != "line" and (
            x is not None or at is not None
        ):
            raise GramianError('x= and at= are for kind="line".')
        if kind == "coefficients":
            return self._coefficient_plot(level)
        if at is not None and not isinstance(at, Mapping):
            raise GramianError("at must be a dict of values by column, such as {'age': 40}.")
        rows = self._reopen(source, y, options)
        if kind == "line":
            return plots.line(self._line(rows, x, at or {}, level))
        evidence = gather_evidence(self._solution, *self._again(rows))
        return plots.diagnostics(evidence, self.rank, self._weighs_residuals)

    def report(
        self,
        source: Any,
        out: StrPath,
        *,
        y: Any = None,
        time: Any = None,
        by: Any = None,
        step: str | float | None = None,
        **options: Unpack[RowOptions],
    ) -> Diagnostics:
        """Write one self-contained HTML page about the fit, and return its diagnostics."""
        from gramian.present import plots, report

        order = {"time": time, "by": by, "step": step}
        found, evidence, rows = self._examine(source, y, order, options, _path(out))
        formula, layout, tests = self.gram.formula, self.gram.filled.layout, found.summary()
        figures = plots.diagnostic_panels(evidence, self.rank, self._weighs_residuals)
        if self.rank:
            coefficients = self._coefficient_plot(0.95)
            figures = {"Coefficients": coefficients} | figures
        if len(formula.predictor_columns) == 1 and not layout.factors and rows.source.repeatable:
            with suppress(GramianError):  # the column is text, or a term is undefined between rows
                figures = {"Fitted line": plots.line(self._line(rows, None, {}, 0.95))} | figures
        offsets = [node.text for node in formula.offsets]
        page = report.render(
            report.equation(formula.responses[0].label, self.names, self.coef, offsets),
            self.summary(),
            tests._replace(facts=tests.facts[:1]),
            self.vif().summary(),
            found.findings,
            figures,
            rows.source.paths,
        )
        with writing.atomic_path(out) as path:
            path.write_text(page, "utf-8")
        return found


def _influence_frames(
    rows: Rows, influence: Influence, keep: tuple[str, ...]
) -> Iterator[pl.DataFrame]:
    polars, total = fork.polars(), Seen()
    for seen, values, gaps, kept in rows.map(influence.of_chunk, keep):
        frame = polars.DataFrame(dict(zip(COLUMNS, values, strict=True)), nan_to_null=gaps)
        yield frame if kept is None else kept.hstack(frame)
        total = total.plus(seen)
    influence.whitening.require(total)
