"""The statistics of a least-squares fit, and its table."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from gramian.design.formula import Formula
from gramian.gram.algebra import Floats, product, row_products, widened
from gramian.gram.gram import frozen
from gramian.inference import collinearity, distributions
from gramian.inference.hypotheses import all_slopes
from gramian.inference.prediction import Predictor, least_squares_predictor, whitener
from gramian.inference.products import squares_of
from gramian.inference.sandwich import RobustPredictor, Sandwich
from gramian.models.model import Model, plain
from gramian.models.uncertain import UncertainModel
from gramian.passes import Threads
from gramian.present import wording
from gramian.present.summary import Summary, number, probability
from gramian.solvers.least_squares import Solution


def _ldexp(value: float, exponent: int) -> float:
    try:
        return math.ldexp(value, exponent)
    except OverflowError:
        return math.inf


class Estimated(UncertainModel):
    """What a solution says. Statistics follow R's definitions, and are NaN where undefined."""

    estimator, title = "least_squares", "Least squares"
    reported = (
        *Model.reported,
        *("stderr", "t", "p", "vcov", "rank", "df_resid", "condition", "aliased", "sse", "sigma"),
        *("sigma2_ml", "r2", "r2_adj", "f", "f_p", "loglik", "aic", "bic", "se", "clusters"),
    )
    _solution: Solution
    _rank_tol: float | None
    _exact: bool
    _sandwich: Sandwich | None = None
    _within: Formula | None = None
    """The larger model whose rows these are, if this one was cut from its Gram."""
    _chosen_by: str | None = None

    @property
    def coef(self) -> Floats:
        """The coefficients, in the order of `names`; NaN for aliased columns."""
        return frozen(self._solution.estimates[0])

    @property
    def rank(self) -> int:
        return self._solution.rank

    @property
    def df_resid(self) -> int:
        return self.nobs - self.rank

    @property
    def _variance(self) -> float:
        """The residual variance in the Gram's scaled units."""
        return self._solution.sse / self.df_resid if self.df_resid > 0 else math.nan

    @property
    def _exponent(self) -> int:
        """A weighted residual is 2 to this power times its value in scaled units."""
        return int(self.gram.design.exponents[self._solution.response]) + self.gram.weight_exponent

    @property
    def se(self) -> str:
        """The kind of standard errors: "classical", "hc0" to "hc3", "cluster" or "hac"."""
        return "classical" if self._sandwich is None else self._sandwich.errors.kind

    @property
    def clusters(self) -> dict[str, int]:
        """How many clusters each clustering column has."""
        found = self._sandwich
        return dict(zip(found.errors.cluster, found.clusters, strict=True)) if found else {}

    @property
    def _root(self) -> Floats:
        """Each coefficient, in scaled units, as a combination of the whitened effects."""
        return self._solution.root[0, : self._solution.size][:, self._solution.factor.kept]

    @cached_property
    def _widening(self) -> Floats:
        """Each robust standard error over the classical one."""
        assert self._sandwich is not None
        with np.errstate(invalid="ignore"):  # an aliased column's row is zero
            return np.sqrt(self._sandwich.variances(self._root) / squares_of(self._root))

    @property
    def stderr(self) -> Floats:
        classical = self._solution.estimates[1] * math.sqrt(self._variance)
        return frozen(classical if self._sandwich is None else classical * self._widening)

    @cached_property
    def t(self) -> Floats:
        stderr = self.stderr
        return frozen(self.coef / np.where(stderr > 0, stderr, np.nan))

    @cached_property
    def p(self) -> Floats:
        """Two-sided p-values."""
        return frozen(distributions.two_sided_p(self.t, self._degrees))

    @cached_property
    def vcov(self) -> Floats:
        """The coefficients' covariance. For predictions use `interval`, which keeps its digits."""
        solution, exponents = self._solution, self.gram.design.exponents.astype(int)
        shifts = exponents[solution.response] - exponents[: solution.size]
        if self._sandwich is None:
            scaled = row_products(self._root, Threads())
        else:
            scaled = self._sandwich.covariance(self._root)
        with np.errstate(over="ignore"):
            covariance = np.ldexp(scaled * self._variance, np.add.outer(shifts, shifts))
        covariance[solution.aliased] = covariance[:, solution.aliased] = np.nan
        return frozen(covariance)

    def _in_squared_units(self, squares: float) -> float:
        return _ldexp(squares, 2 * self._exponent)

    @property
    def sse(self) -> float:
        """The (weighted) sum of squared errors."""
        return self._in_squared_units(self._solution.sse)

    @property
    def sigma(self) -> float:
        """The residual standard error, √(SSE / df_resid)."""
        return _ldexp(math.sqrt(self._variance), self._exponent)

    @property
    def sigma2_ml(self) -> float:
        """The maximum-likelihood noise variance, SSE / n."""
        return self._in_squared_units(self._solution.sse / self.nobs)

    @property
    def _df_model(self) -> int:
        return self.rank - self.gram.formula.intercept

    @property
    def r2(self) -> float:
        """The share of variation explained: about the mean, or without an intercept about zero."""
        explained = self._solution.explained
        total = explained + self._solution.sse
        return explained / total if total else math.nan

    @property
    def r2_adj(self) -> float:
        total = self._solution.explained + self._solution.sse
        if not total:
            return math.nan
        return 1 - self._variance * (self.nobs - self.gram.formula.intercept) / total

    @cached_property
    def f(self) -> float:
        """The F statistic against the model with only the intercept, or with nothing."""
        if self._sandwich is not None:
            return all_slopes(self._solution).f(self._variance, self._sandwich)
        if not self._df_model or not self._variance > 0:
            return math.nan
        return self._solution.explained / self._df_model / self._variance

    @property
    def f_p(self) -> float:
        return float(distributions.f_tail(self.f, self._df_model, self._degrees))

    @property
    def loglik(self) -> float:
        """The maximum of the log-likelihood; NaN for a perfect fit, where it has none."""
        if not self._solution.sse:
            return math.nan
        log_variance = math.log(self._solution.sse / self.nobs) + self._exponent * math.log(4)
        counted_rows = self.gram.recipe.weight_kind == "frequency"
        log_weights = 0.0 if counted_rows else self.gram.counts.log_weight
        return (log_weights - self.nobs * (math.log(2 * math.pi) + 1 + log_variance)) / 2

    @property
    def aic(self) -> float:
        return 2 * (self.rank + 1) - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * (self.rank + 1) - 2 * self.loglik

    @cached_property
    def condition(self) -> float:
        """The condition number of the centred, scaled design, without its aliased columns."""
        return collinearity.condition_number(self._solution)

    def _explained_by(self, columns: list[int]) -> dict[str, tuple[str, ...]]:
        found = collinearity.explaining(self._solution, columns) if columns else {}
        return {self.names[j]: tuple(self.names[i] for i in others) for j, others in found.items()}

    @property
    def aliased(self) -> dict[str, tuple[str, ...]]:
        """Each column that was left out, with the earlier columns that explain it."""
        return self._explained_by(self._solution.aliased.tolist())

    def _cautions(self) -> list[str]:
        """What the fit warns of."""
        cautions = []
        if self.rank < len(self.names):
            too_few = self.gram.counts.rows if self.df_resid <= 0 else None
            cautions.append(wording.aliased_caution(self.aliased, too_few))
        if near := collinearity.nearly_explained(self._solution):
            cautions.append(wording.near_caution(self._explained_by(near)))
        return cautions

    @cached_property
    def notes(self) -> tuple[str, ...]:
        notes = [*self._cautions(), *super().notes]
        if any(self.aliased.values()):
            notes.append("A coefficient marked * depends on which columns were left out.")
        if self.df_resid <= 0:
            notes.append(
                "There are no more rows than coefficients, so the fit passes through every row and "
                "says nothing of its own error: standard errors and tests are undefined."
            )
        elif math.isnan(self.r2):
            notes.append("The response is constant, so R², tests and likelihood are undefined.")
        elif not self._solution.sse:
            notes.append("The fit is perfect, so tests and the likelihood are undefined.")
        elif self._sandwich is not None:
            undefined = np.isnan(self.stderr) & ~np.isnan(self.coef)
            names = [self.names[column] for column in np.flatnonzero(undefined)]
            notes += wording.robust_notes(self._sandwich, names, self._df_model and self.f)
            if self.clusters and len(shrunken := np.flatnonzero(self._widening < 0.2)):
                notes.append(wording.shrunken_note([self.names[column] for column in shrunken]))
        return (*notes, *wording.submodel_notes(self._within, self._chosen_by))

    def _lead(self) -> list[str]:
        return [*super()._lead(), *wording.errors_line(self._sandwich)]

    @property
    def _degrees(self) -> int:
        found = self._sandwich
        return min(found.clusters) - 1 if found and found.clusters else self.df_resid

    @property
    def _coef_scale(self) -> Floats:
        return self.stderr

    @property
    def _usual_weight(self) -> float:
        """The weight at which a row has the variance of a new one."""
        sampled = self.gram.recipe.weight_kind == "sampling"
        return self.gram.counts.weight / self.nobs if sampled else 1.0

    @property
    def _noise_scale(self) -> float:
        return self.sigma / math.sqrt(self._usual_weight)

    @cached_property
    def _predictor(self) -> Predictor:
        plain = least_squares_predictor(self._solution)
        if self._sandwich is None:
            return plain
        return RobustPredictor.of(plain, self._sandwich, self._whitener())

    def _whitener(self) -> Floats:
        rows = whitener(self._solution)
        if self._usual_weight == 1:
            return rows
        return product(widened(np.eye(self.rank) * math.sqrt(self._usual_weight)), rows)

    def _columns(self, level: float) -> dict[str, Floats]:
        low, high = self.conf_int(level=level).T
        tests = {"std_error": self.stderr, "statistic": self.t, "p_value": self.p}
        return {"estimate": self.coef, **tests, "conf_low": low, "conf_high": high}

    def summary(self) -> Summary:
        aliased = self.aliased
        marked = {name for others in aliased.values() for name in others}
        rows = []
        for name, *values in zip(self.names, *self._columns(0.95).values(), strict=True):
            estimate, stderr, t, p, low, high = values
            cells = [number(estimate), number(stderr), number(t, 4), probability(p)]
            cells = (
                ["aliased", *[""] * 5] if name in aliased else [*cells, number(low), number(high)]
            )
            rows.append([name + " *" * (name in marked), *cells])
        centred = "" if self.gram.formula.intercept else " (uncentred)"
        facts = [
            f"Residual standard error {number(self.sigma)} on {self.df_resid:,} degrees of freedom",
            f"R²{centred} {number(self.r2)}, adjusted {number(self.r2_adj)}",
            f"{'Wald ' * bool(self._sandwich)}F {number(self.f)} on {self._df_model:,} and "
            f"{self._degrees:,} degrees of freedom, p {probability(self.f_p)}",
            f"Log-likelihood {number(self.loglik)}, AIC {number(self.aic)}, BIC {number(self.bic)}",
        ]
        if self._usual_weight != 1:
            facts[0] += f" ({number(self._noise_scale)} with the weights scaled to a mean of 1)"
        header = ("term", "estimate", "std. error", "t", "p", "2.5%", "97.5%")
        return super().summary()._replace(header=header, rows=rows, facts=facts)

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "conf_int": plain(self.conf_int())}
