"""What fits under correlated noise share: once V is known, they are least squares on C' V⁻¹ C."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Unpack

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.base import immutable
from gramian.estimators.least_squares.second_pass import for_second_pass
from gramian.estimators.least_squares.term_tables import anova_kind, term_hypotheses
from gramian.estimators.new_rows import own_rows
from gramian.estimators.ols import LeastSquares
from gramian.estimators.with_errors import ModelWithErrors
from gramian.execution.rows import Rows
from gramian.gram.generalized import log_determinant
from gramian.gram.solutions.solution import solve
from gramian.inference.diagnostics.spread import Spread, spread_of
from gramian.inference.intervals import Intervals
from gramian.io.codec import require
from gramian.io.output import StrPath, atomic_path, output_path, refuse_overwriting
from gramian.linalg.matrices import Floats, frozen
from gramian.options import Data, Names, RefitKeywords, choice, column_names, documented, options_of
from gramian.present.result_tables import TermTests
from gramian.present.summary import Summary, number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DAMAGED = "The saved covariance does not fit this model: its file is damaged."


def checked_method(method: object) -> str:
    return choice("method", method.lower() if isinstance(method, str) else method, ("reml", "ml"))


def require_precisions(weight_kind: str | None, name: str, counts: bool) -> None:
    if weight_kind == "sampling" or (weight_kind == "frequency" and not counts):
        raise GramianError(
            f"{name} takes weights as precisions{' or frequencies' * counts}, not {weight_kind} "
            "weights. For those use fit, with cluster= or se= if the rows are correlated."
        )


class Noise(NamedTuple):
    """All that the rows' covariance V does to the coefficients and the likelihood."""

    moments: Floats
    """The products of the fixed part's functions under V⁻¹."""
    log_volume: float
    """log |V|, beside that of the weights."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Generalized(LeastSquares):
    divisor: int
    """What the weighted sum of squares is divided by, for the variance."""
    find_variation: Callable[[], Floats | None]

    @property
    def variance(self) -> float:
        return self.sse / self.divisor

    @cached_property
    def variation(self) -> Floats | None:
        found = self.find_variation()
        if found is not None and found.shape[1:] != (self.rank,) * 2:
            raise GramianError(_DAMAGED)
        return found


@immutable
class CorrelatedModel(ModelWithErrors):
    """A Gaussian linear model whose rows are correlated."""

    _noise: Noise | None = None
    """None in a file that lacks the sums."""

    _stored: ClassVar[tuple[str, ...]] = (
        *ModelWithErrors._stored,
        "stderr",
        "df",
        "rank",
        "aliased",
        "sigma",
        "loglik",
    )
    _reported: ClassVar[tuple[str, ...]] = (
        "method",
        "stderr",
        "df",
        "t",
        "p",
        "rank",
        "aliased",
        "sigma",
        "loglik",
        "aic",
        "bic",
        "vcov",
    )

    @property
    @abstractmethod
    def method(self) -> str:
        """Which likelihood was maximised: "reml" or "ml"."""

    @property
    @abstractmethod
    def _parameters(self) -> int:
        """Those of V."""

    def _divisor(self, rank: int) -> int:
        """For the coefficients' covariance."""
        return self.nobs - rank

    def _find_variation(self) -> Floats | None:
        return None

    @cached_property
    def _solution(self) -> Generalized:
        self.gram.require_rows()
        gram = (
            self.gram.reduced_to(self.gram.formula.fixed) if self.gram.formula.random else self.gram
        )
        if self._noise is None or self._noise.moments.shape != gram.moments.shape:
            raise GramianError(_DAMAGED)
        found = solve(
            gram := replace(gram, generalized=self._noise.moments), None, True, self._threads
        )
        divisor = self._divisor(found.rank)
        return Generalized(gram, None, found, divisor=divisor, find_variation=self._find_variation)

    def _state(self, sums: bool) -> dict[str, object]:
        return {"noise": self._noise} if sums else {}

    def _require_sound(self) -> None:
        require(0 <= vars(self).get("rank", 0) < self.nobs, "a wrong rank")
        require(0 < vars(self).get("sigma", 1.0) < math.inf, "a wrong variance")
        require(self._noise is None or np.abs(self._noise.moments).max() < 1e200, "impossible sums")

    @cached_property
    def _intervals(self) -> Intervals:
        return self._solution.intervals()

    @cached_property
    def _degrees(self) -> float:
        return float(np.nanmin(self.df, initial=self.nobs))

    @property
    def _each_degrees(self) -> Floats:
        return self.df

    @cached_property
    def df(self) -> Floats:
        """Their tests' degrees of freedom; in a mixed model, Satterthwaite's."""
        return frozen(self._solution.coefficient_degrees)

    @property
    def _free_rows(self) -> int:
        return self.nobs - self.rank * (self.method == "reml")

    @property
    def _usual_deviation(self) -> float:
        return self._solution.raw(math.sqrt(self._solution.sse / self._free_rows), 1)

    @cached_property
    def sigma(self) -> float:
        """The standard deviation of a row's own noise, at a weight of 1."""
        return self._usual_deviation

    @cached_property
    def loglik(self) -> float:
        """The maximum of the log-likelihood, or by REML of the restricted one."""
        estimate, rows = self._solution, self._free_rows
        assert self._noise is not None
        log_variance = math.log(estimate.sse / rows) + estimate.gram.exponent * math.log(4)
        deviance = self._noise.log_volume + rows * (math.log(2 * math.pi) + 1 + log_variance)
        deviance += log_determinant(estimate.solution) if self.method == "reml" else 0.0
        return (self.gram.log_weights - deviance) / 2

    @property
    def aic(self) -> float:
        """Akaike's criterion, which counts the parameters of the noise too."""
        return 2 * (self.rank + self._parameters + 1) - 2 * self.loglik

    @property
    def bic(self) -> float:
        """Schwarz's criterion."""
        return math.log(self.nobs) * (self.rank + self._parameters + 1) - 2 * self.loglik

    def _coefficient_table(self, facts: Sequence[str]) -> Summary:
        kind = "Restricted log-likelihood" if self.method == "reml" else "Log-likelihood"
        likelihood = f"{kind} {number(self.loglik)}, AIC {number(self.aic)}, BIC {number(self.bic)}"
        title = f"{self.title} by {self.method.upper()}: {self.formula}"
        return self._tests_summary([*facts, likelihood])._replace(title=title)

    def anova(
        self, type: Literal["sequential", "I", "II", "III", "1", "2", "3", 1, 2, 3] = "sequential"
    ) -> TermTests:
        """Each term's F test.

        Parameters
        ----------
        type
            "sequential" (or 1) tests each term after those before it, 2 after all that do not hold
            it, and 3 averaged over the levels of the factors that it interacts with.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"y": [3, 5, 9, 10, 1, 4, 6, 9], "x": [0, 1] * 4, "g": list("aabbccdd")}
        >>> gr.mixed("y ~ x + (1 | g)", rows).anova(3).df_resid.round(2)
        array([3.])
        """
        estimate, kind = self._solution, anova_kind(type)
        tests, notes = term_hypotheses(estimate, kind)
        found = [
            (h.df, estimate.degrees_jointly(h.basis), *h.f_and_p(estimate))
            if h
            else (0, *[np.nan] * 3)
            for h in tests.values()
        ]
        df, *others = map(frozen, np.reshape(found, (-1, 4)).T.copy())
        return TermTests(
            self._heading, notes, kind, tuple(tests), frozen(df.astype(np.int64)), *others
        )

    def _spread(self, rows: Rows) -> Spread:
        rows = for_second_pass(self.gram, rows)
        return spread_of(self._predictor, self._usual_deviation, rows, self.gram.counts.rows)

    def _effects_plot(self, level: float) -> Figure:
        raise GramianError('kind="effects" is for the random effects of a mixed model.')

    @documented
    def plot(
        self,
        source: Data = None,
        y: Data = None,
        *,
        kind: Literal["diagnostics", "coefficients", "effects"] | None = None,
        terms: Names = (),
        level: float = 0.95,
        **options: Unpack[RefitKeywords],
    ) -> Figure:
        """A Matplotlib figure.

        Parameters
        ----------
        source, y
            The rows that were fitted, for the plots of the residuals.
        kind
            "diagnostics" for those, the default with a source; "effects" for each level's random
            effect, the default without one; or "coefficients".
        terms
            The coefficients to draw; by default all but the intercept.
        level
            The intervals' coverage.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"y": [3, 5, 9, 10, 1, 4, 6, 9], "x": [0, 1] * 4, "g": list("aabbccdd")}
        >>> len(gr.mixed("y ~ x + (1 | g)", rows).plot(rows).axes)
        3
        """
        from gramian.estimators.least_squares.report import coefficient_plot
        from gramian.present import plots

        bare = "effects" if self.gram.formula.random else "coefficients"
        drawn = kind or ("coefficients" if terms else bare if source is None else "diagnostics")
        if choice("kind", drawn, ("diagnostics", "coefficients", "effects")) == "coefficients":
            return coefficient_plot(self, column_names("terms", terms), level)
        if terms:
            raise GramianError('terms= is for kind="coefficients".')
        if drawn == "effects":
            return self._effects_plot(level)
        spread = self._spread(own_rows(self.gram, source, y, options_of(options, RefitKeywords)))
        return plots.diagnostics(spread, self.rank, self.gram.recipe.weight_kind == "precision")

    @documented
    def report(
        self, source: Data, out: StrPath, *, y: Data = None, **options: Unpack[RefitKeywords]
    ) -> None:
        """Write one self-contained HTML page, with the tables and the plots.

        Parameters
        ----------
        source, y
            The rows that were fitted.
        out
            The page's path.

        Examples
        --------
        >>> import tempfile
        >>> import gramian as gr
        >>> rows = {"y": [3, 5, 9, 10, 1, 4, 6, 9], "x": [0, 1] * 4, "g": list("aabbccdd")}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     gr.mixed("y ~ x + (1 | g)", rows).report(rows, f"{folder}/report.html")
        """
        from gramian.present import page, plots

        out = output_path(out)
        rows = own_rows(self.gram, source, y, options_of(options, RefitKeywords))
        refuse_overwriting(out, rows.source)
        formula, (table, *others) = self.gram.formula, self._summaries()
        figures = {"Coefficients": self.plot(kind="coefficients")} if self.rank else {}
        figures |= {"Random effects": self._effects_plot(0.95)} if formula.random else {}
        weighted = self.gram.recipe.weight_kind == "precision"
        figures |= plots.diagnostic_panels(self._spread(rows), self.rank, weighted)
        added = [node.text for node in formula.offsets]
        added += [f"the effect of {each.group}" for each in formula.groupings]
        equation = page.equation(formula.responses[0].label, self.names, self.coef, added)
        tables = {each.title: each for each in others}
        text = page.render(equation, table, tables, None, figures, rows.source.paths)
        with atomic_path(out) as path:
            path.write_text(text, "utf-8")
