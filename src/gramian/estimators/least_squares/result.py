"""A least-squares fit. Its methods are short: the modules beside this one do the work."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Unpack, cast, overload

from gramian.errors import GramianError
from gramian.estimators.base import Settings, immutable
from gramian.estimators.instruments.checks import (
    InstrumentChecks,
    classical_checks,
    robust_checks,
)
from gramian.estimators.instruments.two_stage import TwoStage, two_stage
from gramian.estimators.least_squares.error_options import (
    ErrorRequest,
    errors_again,
    requested_order,
)
from gramian.estimators.least_squares.search import best_formula, stepwise_formula
from gramian.estimators.least_squares.second_pass import (
    for_second_pass,
    influence_of,
    reopened,
    summed_again,
)
from gramian.estimators.least_squares.statistics import FitStatistics
from gramian.estimators.least_squares.term_tables import anova_kind, anova_table, inflation_table
from gramian.estimators.new_rows import own_rows
from gramian.estimators.ols import LeastSquares
from gramian.execution.open_data import executor_of
from gramian.execution.rows import Rows
from gramian.formula.algebra import Formula, without_terms
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import Predictor, least_squares_predictor
from gramian.gram.solutions.solution import Solution, solve
from gramian.inference.covariance.robust import Regression, sandwiches_of
from gramian.inference.diagnostics.findings import Finding
from gramian.inference.diagnostics.influence import COLUMNS, influence_frames
from gramian.inference.diagnostics.residual_tests import Statistic
from gramian.inference.intervals import Intervals
from gramian.inference.predictions import require_apart
from gramian.inference.sandwich import ErrorKind, Sandwich
from gramian.io.codec import Document, decoded_fields, plain
from gramian.io.lazy_polars import pl
from gramian.io.output import StrPath, output_path, write_frames
from gramian.options import (
    Data,
    Names,
    RefitKeywords,
    RobustKeywords,
    checked_tolerance,
    choice,
    column_names,
    documented,
    options_of,
)
from gramian.pickles import portable
from gramian.present.result_tables import Anova, Diagnostics, Inflation, Test
from gramian.present.summary import Summary, degrees, number, probability
from gramian.present.wording import (
    crossed_truths_notes,
    errors_name,
    heading,
    inference_notes,
    rows_account,
    submodel_notes,
)
from gramian.threads import ONE_THREAD, Threads

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_STATISTICS = (
    *("stderr", "t", "p", "rank", "df_resid", "condition", "aliased", "sse", "sigma"),
    *("sigma2_ml", "r2", "r2_adj", "f", "f_p", "loglik"),
)
_CONDITION_STORED_UP_TO = 300
"""Past this many columns, the condition number takes much longer than the fit."""


@portable
@dataclass(frozen=True)
class FitSettings(Settings):
    rank_tol: float | None = None
    exact: bool = False
    errors: ErrorKind | None = None

    def __post_init__(self) -> None:
        vars(self)["rank_tol"] = checked_tolerance(self.rank_tol)

    @classmethod
    def from_json(cls, saved: Document) -> FitSettings:
        return cls(**decoded_fields(cls, saved))

    @property
    def request(self) -> Document:
        return {"rank_tol": self.rank_tol, "se": self.errors.kind if self.errors else "classical"}

    def for_new_rows(self) -> FitSettings:
        if self.errors is not None:
            raise GramianError(
                f"Fits with robust standard errors ({errors_name(self.errors)}) cannot be "
                "merged, for those need the residuals of the joint fit. Fit all the files at once, "
                "or merge fits with classical errors."
            )
        return self

    def solve(self, gram: Gram, threads: Threads) -> Fit:
        return Fit(gram, self.for_new_rows(), threads)._solved()


@immutable
class Fit(FitStatistics):
    """A least-squares fit. Statistics follow R's definitions, and are NaN where undefined."""

    settings: FitSettings
    _sandwich: Sandwich | None = None
    _cut_from: Formula | None = None
    """The larger model whose rows these are, if this one was cut from its Gram."""
    _chosen_by: str | None = None
    _first_sandwiches: tuple[Sandwich, ...] = ()

    estimator, title = "least_squares", "Least squares"
    _stored = (*FitStatistics._stored, *_STATISTICS, "r2_within", "_checks")
    _reported = (*_STATISTICS, "vcov", "aic", "bic", "se", "clusters")

    @cached_property
    def _solution(self) -> LeastSquares:
        gram, rank_tol, exact = self.gram, self.settings.rank_tol, self.settings.exact
        if gram.formula.instruments:
            found = two_stage(gram, self._sandwich, rank_tol, exact, self._threads)
            self._estimate_of(found.solution)  # checks the covariance
            return found
        return self._estimate_of(solve(gram, rank_tol, exact, self._threads))

    @property
    def _heading(self) -> tuple[str, ...]:
        return heading(self.gram, self.settings.errors)

    def _estimate_of(self, solution: Solution) -> LeastSquares:
        if self._sandwich is not None and len(self._sandwich.root) != solution.rank:
            raise GramianError("The saved covariance does not fit this model: its file is damaged.")
        rank_tol, exact = self.settings.rank_tol, self.settings.exact
        return LeastSquares(self.gram, self._sandwich, solution, rank_tol, exact)

    def _state(self, sums: bool) -> dict[str, object]:
        state: dict[str, object] = {"cut_from": self._cut_from, "chosen_by": self._chosen_by}
        covariances = {"sandwich": self._sandwich, "first_sandwiches": self._first_sandwiches}
        return state | covariances if sums else state

    def _with_errors(self, rows: Rows, request: ErrorRequest) -> Fit:
        """The same fit with robust errors, from a further pass over its rows."""
        estimate, rows = self._solution, for_second_pass(self.gram, rows, request)
        checks, errors = None, request.errors
        if isinstance(estimate, TwoStage):
            (sandwich, *firsts), checks = robust_checks(estimate, rows, errors)
        else:
            own = [Regression(estimate.whitening(rows.encoder))]
            sandwich, *firsts = sandwiches_of(self.gram, own, rows, errors, estimate.exact)
        settings = replace(self.settings, errors=sandwich.errors)
        fit = replace(self, settings=settings, _sandwich=sandwich, _first_sandwiches=tuple(firsts))
        return fit._with(_solution=replace(estimate, sandwich=sandwich), _checks=checks)

    def _solution_for(self, rows: Rows) -> LeastSquares:
        """The solution, with all that a further pass over these rows needs."""
        if self.gram.within is None or self.gram.within.absorption is not None:
            return self._solution
        return self._solution.on(summed_again(self.gram, rows), self._threads)

    def _require_no_instruments(self, name: str) -> None:
        if self.gram.formula.instruments:
            raise GramianError(
                f"{name} goes by sums of squares, which mean nothing with instruments. Use test."
            )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names."""
        return self._solution.names if self.gram.formula.instruments else self.gram.names

    def _is_costly(self, name: str) -> bool:
        return name == "condition" and len(self.names) > _CONDITION_STORED_UP_TO

    @cached_property
    def _predictor(self) -> Predictor:
        return least_squares_predictor(self._solution.solution)

    @cached_property
    def _intervals(self) -> Intervals:
        self._require_no_effects()
        return self._solution.intervals()

    @property
    def se(self) -> str:
        """The standard errors: "classical", "hc0" to "hc3", "cluster", "cr3", "hac" or "dk"."""
        return self.settings.errors.kind if self.settings.errors else "classical"

    @property
    def clusters(self) -> dict[str, int]:
        """How many clusters each clustering column has."""
        errors = self.settings.errors
        return dict(zip(map(str, errors.cluster), errors.counts, strict=False)) if errors else {}

    @cached_property
    def _checks(self) -> InstrumentChecks | None:
        if not self.gram.formula.instruments:
            return None
        return classical_checks(cast(TwoStage, self._solution))

    @cached_property
    def first_stage(self) -> dict[str, Fit]:
        """Each endogenous column's fit on the controls and instruments, with these errors."""
        if not self.gram.formula.instruments:
            return {}
        stages = cast(TwoStage, self._solution).first_stages
        sandwiches = self._first_sandwiches or (None,) * len(stages)
        return {
            name: fit_of(stage.solution, self.settings, sandwich)
            for (name, stage), sandwich in zip(stages.items(), sandwiches, strict=True)
        }

    @property
    def weak_instruments(self) -> dict[str, Test]:
        """For each endogenous column, the test of the instruments in its first stage."""
        return dict(self._checks.weak) if self._checks else {}

    @property
    def wu_hausman(self) -> Statistic:
        """The F test that the endogenous columns need no instruments; NaN without any."""
        return self._checks.wu_hausman if self._checks else Statistic()

    @property
    def sargan(self) -> Statistic:
        """The χ² test that the instruments agree; NaN unless there are more than are needed."""
        return self._checks.sargan if self._checks else Statistic()

    @property
    def _findings(self) -> list[Finding]:
        """Those that need no rows."""
        return self._checks.findings() if self._checks else []

    def to_dict(self) -> Document:
        values = super().to_dict()
        if self.gram.formula.effects:
            values["r2_within"] = plain(self.r2_within)
        if self._checks:
            weak = {name: test.to_dict() for name, test in self.weak_instruments.items()}
            tests = plain({"wu_hausman": self.wu_hausman, "sargan": self.sargan})
            values |= {"weak_instruments": weak, **tests}
        return values

    def _further_notes(self) -> list[str]:
        notes = [f"{each.title}. {each.detail} {each.advice}" for each in self._findings]
        notes += self._checks.notes() if self._checks else []
        if any(self.aliased.values()):
            notes.append("A coefficient marked * depends on which columns were left out.")
        notes += crossed_truths_notes(self.gram, self._names, self.aliased)
        notes += inference_notes(
            self._solution, self.r2, self.f if self._solution.df_model else 0.0
        )
        return notes + submodel_notes(self._cut_from, self._chosen_by)

    def summary(self) -> Summary:
        intercept, errors = self.gram.formula.intercept, self.settings.errors
        centred = "" if self.gram.formula.has_constant else " (uncentred)"
        facts = [
            f"Residual standard error {number(self.sigma)} on {degrees(self.df_resid)} "
            "degrees of freedom",
            f"R²{centred} {number(self.r2)}, adjusted {number(self.r2_adj)}",
            f"{'Wald F' if errors else 'F'} {number(self.f)} on {self.rank - intercept:,} and "
            f"{degrees(self._degrees)} degrees of freedom, p {probability(self.f_p)}",
            f"Log-likelihood {number(self.loglik)}, AIC {number(self.aic)}, BIC {number(self.bic)}",
        ]
        if self.gram.formula.effects:
            facts[1] += f", within {number(self.r2_within)}"
        if self._checks:
            facts[3:] = self._checks.facts(errors is not None)
        if (weight := self.gram.usual_weight) != 1:
            scaled = number(self.sigma / math.sqrt(weight))
            facts[0] += f" ({scaled} with the weights scaled to a mean of 1)"
        title = f"{'Two-stage least squares' if self._checks else self.title}: {self.formula}"
        table, marked = self._tests_summary(facts), set().union(*self.aliased.values())
        rows = [(f"{name} *" if name in marked else name, *cells) for name, *cells in table.rows]
        return table._replace(title=title, lead=rows_account(self.gram, errors), rows=rows)

    def anova(
        self, type: Literal["sequential", "I", "II", "III", "1", "2", "3", 1, 2, 3] = "sequential"
    ) -> Anova:
        """Each term's F test.

        Parameters
        ----------
        type
            "sequential" (or 1) tests a term after those before it. "II" (or 2) tests it after all
            others, but for the interactions that hold it, as R's `car` does. "III" (or 3) tests it
            averaged over the factors that it interacts with, whatever their contrasts.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> rows["z"] = [2, 7, 1, 8, 2, 8]
        >>> fit = gr.fit("y ~ x + z", rows)
        >>> fit.anova(2).f.round(1)
        array([642. ,   4.6,   nan])
        """
        if (kind := anova_kind(type)) != "type III":
            self._require_no_instruments("anova of type I or II")
        return anova_table(self._solution, kind)

    def vif(self) -> Inflation:
        """How far the other terms inflate each term's variance; generalised for several columns.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> rows["z"] = [2, 7, 1, 8, 2, 8]
        >>> fit = gr.fit("y ~ x + z", rows)
        >>> fit.vif().vif.round(2)
        array([1.14, 1.14])
        """
        return inflation_table(self._solution)

    def _submodel(
        self,
        formula: Formula,
        chosen_by: str | None,
        source: Data,
        y: Data,
        keywords: RobustKeywords,
    ) -> Fit:
        others: dict[str, object] = dict(keywords)
        cluster, time, by = (others.pop(name, None) for name in ("cluster", "time", "by"))
        options, errors = options_of(others, RefitKeywords), self.settings.errors
        gram, settings = self.gram.reduced_to(formula), replace(self.settings, errors=None)
        fit = Fit(
            gram,
            settings,
            executor_of(options),
            None,
            self._cut_from or self.gram.formula,
            chosen_by,
        )
        if errors is None:
            return fit._solved()
        if source is None:
            raise GramianError(
                "A smaller model's robust standard errors need its own residuals, so pass the "
                "rows again, as source=. To test terms without them, use test or anova."
            )
        request = errors_again(errors, cluster, time, by)
        rows = reopened(gram, source, y, options, request)
        fit = replace(fit, gram=fit._solution_for(rows).summed)
        return fit._with_errors(rows, request)._warned()

    @documented
    def drop(
        self, *terms: str, source: Data = None, y: Data = None, **options: Unpack[RobustKeywords]
    ) -> Fit:
        """The fit without some terms, on the same rows.

        Parameters
        ----------
        terms
            The terms, as the formula has them.
        source, y, cluster, time, by
            Only for a robust fit: its rows again, and any arrays that it was given.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> rows["z"] = [2, 7, 1, 8, 2, 8]
        >>> fit = gr.fit("y ~ x + z", rows)
        >>> fit.drop("z").names
        ('Intercept', 'x')
        """
        labels = [label for term in terms for label in column_names("A term", term)]
        formula = without_terms(self.gram.formula, labels)
        return self._submodel(formula, self._chosen_by, source, y, options)

    @documented
    def stepwise(
        self,
        criterion: Literal["aic", "bic"] = "aic",
        direction: Literal["both", "backward", "forward"] = "both",
        *,
        keep: Names = (),
        source: Data = None,
        y: Data = None,
        **options: Unpack[RobustKeywords],
    ) -> Fit:
        """The fit that R's `step` reaches by dropping or adding one of these terms at a time.

        Parameters
        ----------
        criterion
            What to minimise.
        direction
            "forward" starts from the terms in `keep`; "backward" and "both" from all.
        keep
            Terms that must stay.
        source, y, cluster, time, by
            Only for a robust fit: its rows again, and any arrays that it was given.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> rows["z"] = [2, 7, 1, 8, 2, 8]
        >>> fit = gr.fit("y ~ x + z", rows)
        >>> fit.stepwise("bic").names
        ('Intercept', 'x', 'z')
        """
        self._require_no_instruments("stepwise")
        formula = stepwise_formula(self._solution, criterion, direction, keep)
        return self._submodel(
            formula, f"stepwise search on {criterion.upper()}", source, y, options
        )

    @documented
    def best_subset(
        self,
        criterion: Literal["aic", "bic"] = "aic",
        *,
        keep: Names = (),
        source: Data = None,
        y: Data = None,
        **options: Unpack[RobustKeywords],
    ) -> Fit:
        """The best fit among all subsets of the terms.

        Parameters
        ----------
        criterion
            What to minimise.
        keep
            Terms that must stay.
        source, y, cluster, time, by
            Only for a robust fit: its rows again, and any arrays that it was given.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> rows["z"] = [2, 7, 1, 8, 2, 8]
        >>> fit = gr.fit("y ~ x + z", rows)
        >>> fit.best_subset().names
        ('Intercept', 'x', 'z')
        """
        self._require_no_instruments("best_subset")
        formula = best_formula(self._solution, criterion, keep)
        return self._submodel(
            formula, f"best-subset search on {criterion.upper()}", source, y, options
        )

    @overload
    def influence(
        self, source: Data, y: Data = ..., *, keep: Names = ..., **options: Unpack[RefitKeywords]
    ) -> pl.DataFrame: ...

    @overload
    def influence(
        self,
        source: Data,
        y: Data = ...,
        *,
        out: StrPath,
        keep: Names = ...,
        **options: Unpack[RefitKeywords],
    ) -> None: ...

    @documented
    def influence(
        self,
        source: Data,
        y: Data = None,
        *,
        out: StrPath | None = None,
        keep: Names = (),
        **options: Unpack[RefitKeywords],
    ) -> pl.DataFrame | None:
        """Each row's fitted, residual, leverage, studentized and cooks_distance, as a Polars frame.

        A value is null where the fit dropped the row, or where it is undefined. The last three are
        null throughout if several absorbed effects have too many levels for exact leverage.

        Parameters
        ----------
        source, y
            The rows that were fitted: their source, X and y, or the pair (X, y).
        out
            A CSV or Parquet path. The rows are streamed there, and nothing is returned.
        keep
            Columns to copy, before the others.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> rows["z"] = [2, 7, 1, 8, 2, 8]
        >>> fit = gr.fit("y ~ x + z", rows)
        >>> fit.influence(rows)["leverage"].round(2).to_list()
        [0.55, 0.52, 0.41, 0.37, 0.56, 0.59]
        """
        kept = column_names("keep", keep)
        require_apart(kept, COLUMNS)
        rows = own_rows(self.gram, source, y, options_of(options, RefitKeywords), kept)
        frames = influence_frames(*influence_of(self._solution_for(rows), rows), kept)
        if out is None:
            return pl.concat(list(frames), how="vertical_relaxed", rechunk=False)
        write_frames(frames, output_path(out), rows.source)
        return None

    @documented
    def diagnose(
        self,
        source: Data,
        y: Data = None,
        *,
        time: Data = None,
        by: Data = None,
        step: str | float | None = None,
        **options: Unpack[RefitKeywords],
    ) -> Diagnostics:
        """Breusch-Pagan, RESET, Durbin-Watson, Jarque-Bera, leave-one-out error and the findings.

        Parameters
        ----------
        source, y
            The rows that were fitted: their source, X and y, or the pair (X, y).
        time, by, step
            For Durbin-Watson: the rows' times, a panel's units, and a period's length.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> rows["z"] = [2, 7, 1, 8, 2, 8]
        >>> fit = gr.fit("y ~ x + z", rows)
        >>> round(fit.diagnose(rows).loo_rmse, 2)
        0.46
        """
        from gramian.estimators.least_squares.diagnostics import examined

        order = requested_order(self.settings.errors, self.gram.recipe.timeline, time, by, step)
        rows = reopened(self.gram, source, y, options_of(options, RefitKeywords), order)
        return examined(self._solution_for(rows), rows, order, self._findings)[0]

    @documented
    def plot(
        self,
        source: Data = None,
        y: Data = None,
        *,
        kind: Literal["diagnostics", "coefficients", "event", "line"] = "diagnostics",
        terms: Names = (),
        x: str | None = None,
        by: Names | None = None,
        at: Mapping[str, object] | None = None,
        level: float = 0.95,
        **options: Unpack[RefitKeywords],
    ) -> Figure:
        """A Matplotlib figure.

        Parameters
        ----------
        source, y
            The rows that were fitted: their source, X and y, or the pair (X, y).
        kind
            The four diagnostic plots, the coefficients, an event study, or the fitted line. Each
            row is drawn at its line plus its residual.
        terms
            The terms or coefficients to draw; for an event study, the one term.
        x, by, at
            The column that the line runs along, the factors whose levels have a line each, and
            values for other predictors. The rest are treated as by `means`.
        level
            The intervals' coverage.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> rows["z"] = [2, 7, 1, 8, 2, 8]
        >>> fit = gr.fit("y ~ x + z", rows)
        >>> len(fit.plot(rows, kind="line", x="x", at={"z": 5}).axes)
        1
        """
        from gramian.estimators import coefficient_plots
        from gramian.estimators.least_squares import line_plot, report

        parsed, chosen = options_of(options, RefitKeywords), column_names("terms", terms)
        choice("kind", kind, ("diagnostics", "coefficients", "event", "line"))
        if kind != "line" and (x is not None or by is not None or at is not None):
            raise GramianError('x=, by= and at= are for kind="line".')
        if kind == "event":
            return coefficient_plots.event_plot({"": self}, chosen, level)
        if kind == "coefficients":
            return report.coefficient_plot(self, chosen, level)
        if chosen:
            raise GramianError('terms= is for kind="coefficients" or "event".')
        rows = own_rows(self.gram, source, y, parsed)
        if kind == "line":
            return line_plot.line_plot(self._solution_for(rows), rows, x, by, at, level)
        return report.diagnostic_plot(self._solution_for(rows), rows)

    @documented
    def report(
        self,
        source: Data,
        out: StrPath,
        *,
        y: Data = None,
        time: Data = None,
        by: Data = None,
        step: str | float | None = None,
        **options: Unpack[RefitKeywords],
    ) -> Diagnostics:
        """Write one self-contained HTML page about the fit, and return its diagnostics.

        Parameters
        ----------
        source, y
            The rows that were fitted: their source, X and y, or the pair (X, y).
        out
            The page to write.
        time, by, step
            For Durbin-Watson: the rows' times, a panel's units, and a period's length.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> rows["z"] = [2, 7, 1, 8, 2, 8]
        >>> fit = gr.fit("y ~ x + z", rows)
        >>> import tempfile
        >>> diagnostics = fit.report(rows, tempfile.mkdtemp() + "/report.html")
        """
        from gramian.estimators.least_squares.report import write_report

        path, order = (
            output_path(out),
            requested_order(self.settings.errors, self.gram.recipe.timeline, time, by, step),
        )
        rows = reopened(self.gram, source, y, options_of(options, RefitKeywords), order)
        return write_report(self, self._solution_for(rows), rows, order, self._findings, path)


def fit_of(solution: Solution, settings: FitSettings, sandwich: Sandwich | None = None) -> Fit:
    """The fit for a solution that is made already."""
    settings = replace(settings, errors=sandwich.errors if sandwich else None)
    fit = Fit(solution.gram, settings, ONE_THREAD, sandwich)
    return fit._with(_solution=fit._estimate_of(solution))
