"""How well least squares fits: sums of squares, R², F and the likelihood."""

from __future__ import annotations

import math
from functools import cached_property

from gramian.estimators.with_errors import ModelWithErrors
from gramian.gram.solutions.collinearity import condition_number
from gramian.inference import distributions
from gramian.inference.hypotheses.hypothesis import all_slopes
from gramian.io.codec import Count


class FitStatistics(ModelWithErrors):
    """They follow R's definitions, and are NaN where undefined."""

    @cached_property
    def _degrees(self) -> float:
        return self._solution.degrees

    @cached_property
    def df_resid(self) -> Count:
        """The residual degrees of freedom."""
        return self._solution.df_resid

    @cached_property
    def condition(self) -> float:
        """The condition number of the centred, scaled design, without its aliased columns."""
        return condition_number(self._solution.solution)

    @cached_property
    def sse(self) -> float:
        """The (weighted) sum of squared errors."""
        return self._solution.raw(self._solution.sse, 2)

    @cached_property
    def sigma(self) -> float:
        """The residual standard error, √(SSE / df_resid)."""
        return self._solution.raw(math.sqrt(self._solution.variance), 1)

    @cached_property
    def sigma2_ml(self) -> float:
        """The maximum-likelihood noise variance, SSE / n."""
        return self._solution.raw(self._solution.sse / self.nobs, 2)

    @cached_property
    def r2(self) -> float:
        """The share of variation explained: about the mean, or without an intercept about zero."""
        explained, total = self._solution.explained, self._variation
        if self.gram.within is not None:
            explained = total - self._solution.sse
        return explained / total if total else math.nan

    @property
    def _variation(self) -> float:
        estimate = self._solution
        return self.gram.variation if self.gram.within else estimate.explained + estimate.sse

    @cached_property
    def r2_adj(self) -> float:
        """R² adjusted for the degrees of freedom."""
        total, df_total = self._variation, self.nobs - self.gram.formula.has_constant
        return 1 - self._solution.variance * df_total / total if total else math.nan

    @cached_property
    def r2_within(self) -> float:
        """The share explained of what the absorbed effects leave; NaN if there are none."""
        if not self.gram.formula.effects:
            return math.nan
        total = self._solution.explained + self._solution.sse
        return self._solution.explained / total if total > 1e-26 * self._variation else math.nan

    @cached_property
    def f(self) -> float:
        """The F statistic against the model with only its intercept or effects, or with nothing."""
        estimate = self._solution
        if estimate.sandwich is not None:
            return all_slopes(estimate).f(estimate)
        if not estimate.df_model or not estimate.variance > 0:
            return math.nan
        return estimate.solution.explained / estimate.df_model / estimate.variance

    @cached_property
    def f_p(self) -> float:
        """The p-value of `f`."""
        return float(distributions.f_tail(self.f, self._solution.df_model, self._degrees))

    @cached_property
    def loglik(self) -> float:
        """The maximum of the log-likelihood; NaN for a perfect fit, and with instruments."""
        if not self._solution.sse or self.gram.formula.instruments:
            return math.nan
        log_variance = math.log(self._solution.sse / self.nobs) + self.gram.exponent * math.log(4)
        return (self.gram.log_weights - self.nobs * (math.log(2 * math.pi) + 1 + log_variance)) / 2

    @property
    def aic(self) -> float:
        """Akaike's criterion, which counts the noise variance as a parameter."""
        return 2 * (self.gram.absorbed_rank + self.rank + 1) - 2 * self.loglik

    @property
    def bic(self) -> float:
        """Schwarz's criterion."""
        parameters = self.gram.absorbed_rank + self.rank + 1
        return math.log(max(self.nobs, 1)) * parameters - 2 * self.loglik
