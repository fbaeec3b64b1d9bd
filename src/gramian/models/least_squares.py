"""Least squares, which under Gaussian noise is maximum likelihood."""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np

from gramian.errors import listed, warn
from gramian.gram.algebra import Floats, row_products
from gramian.gram.gram import Gram, frozen
from gramian.inference import collinearity, distributions
from gramian.inference.prediction import Predictor, least_squares_predictor, whitener
from gramian.models.inputs import Options, executor_of, gram_of, real
from gramian.models.model import Model, plain
from gramian.models.responses import Fits
from gramian.models.uncertain import UncertainModel
from gramian.passes import Threads
from gramian.present.summary import Summary, counted, number, probability
from gramian.solvers.least_squares import Solution, solve


def _ldexp(value: float, exponent: int) -> float:
    try:
        return math.ldexp(value, exponent)
    except OverflowError:
        return math.inf


class Fit(UncertainModel):
    """A least-squares fit. Statistics follow R's definitions, and are NaN where undefined."""

    estimator, title = "least_squares", "Least squares"
    reported = (
        *Model.reported,
        *("stderr", "t", "p", "vcov", "rank", "df_resid", "condition", "aliased", "sse", "sigma"),
        *("sigma2_ml", "r2", "r2_adj", "f", "f_p", "loglik", "aic", "bic"),
    )
    _solution: Solution
    _rank_tol: float | None
    _exact: bool

    def __init__(self, solution: Solution, rank_tol: float | None, exact: bool) -> None:
        super().__init__(solution.gram, _solution=solution, _rank_tol=rank_tol, _exact=exact)

    def _settings(self) -> dict[str, Any]:
        return {"rank_tol": self._rank_tol, "exact": self._exact}

    @classmethod
    def _restore(cls, gram: Gram, settings: dict[str, Any]) -> Fit | Fits:
        return _solved(gram, settings["rank_tol"], bool(settings["exact"]), Threads())

    def _request(self) -> dict[str, Any]:
        return {"rank_tol": self._rank_tol}

    def _refit(self, gram: Gram) -> Any:
        return fit(gram, rank_tol=self._rank_tol, exact=self._exact)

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
    def stderr(self) -> Floats:
        return frozen(self._solution.estimates[1] * math.sqrt(self._variance))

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
        root = solution.root[0, : solution.size][:, solution.factor.kept]
        with np.errstate(over="ignore"):
            scaled = row_products(root, Threads()) * self._variance
            covariance = np.ldexp(scaled, np.add.outer(shifts, shifts))
        covariance[solution.aliased] = covariance[:, solution.aliased] = np.nan
        return frozen(covariance)

    @property
    def sse(self) -> float:
        """The (weighted) sum of squared errors."""
        return _ldexp(self._solution.sse, 2 * self._exponent)

    @property
    def sigma(self) -> float:
        """The residual standard error, √(SSE / df_resid)."""
        return _ldexp(math.sqrt(self._variance), self._exponent)

    @property
    def sigma2_ml(self) -> float:
        """The maximum-likelihood noise variance, SSE / n."""
        return _ldexp(self._solution.sse / self.nobs, 2 * self._exponent)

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

    @property
    def f(self) -> float:
        """The F statistic against the model with only the intercept, or with nothing."""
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
            reasons = [
                f"{name} is explained by {listed(others, 50)}" if others else f"{name} is all zero"
                for name, others in self.aliased.items()
            ]
            few = f"only {counted(self.gram.counts.rows, 'row')}, so " * (self.df_resid <= 0)
            cautions.append(
                f"Collinear columns: {few}{'; '.join(reasons[:12])}"
                f"{f'; and {len(reasons) - 12:,} more' * (len(reasons) > 12)}. "
                f"{'It is' if len(reasons) == 1 else 'They are'} aliased: left out, with NaN."
            )
        near = self._explained_by(collinearity.nearly_explained(self._solution))
        if near:
            reasons = [f"{name} by {listed(others, 50)}" for name, others in near.items()]
            cautions.append(
                f"Nearly collinear columns, explained to 7 digits: {'; '.join(reasons[:12])}. R "
                "would drop them; they are kept, but small errors in the data will move their "
                "coefficients far. To drop them, pass rank_tol=1e-7 (--rank-tol)."
            )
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
        return tuple(notes)

    @property
    def _degrees(self) -> float:
        return self.df_resid

    @property
    def _coef_scale(self) -> Floats:
        return self.stderr

    @property
    def _noise_scale(self) -> float:
        return self.sigma

    @cached_property
    def _predictor(self) -> Predictor:
        return least_squares_predictor(self._solution)

    def _whitener(self) -> Floats:
        return whitener(self._solution)

    def _columns(self, level: float) -> dict[str, Floats]:
        low, high = self.conf_int(level).T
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
            f"F {number(self.f)} on {self._df_model:,} and {self._degrees:,} degrees of freedom, "
            f"p {probability(self.f_p)}",
            f"Log-likelihood {number(self.loglik)}, AIC {number(self.aic)}, BIC {number(self.bic)}",
        ]
        header = ("term", "estimate", "std. error", "t", "p", "2.5%", "97.5%")
        return super().summary()._replace(header=header, rows=rows, facts=facts)

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "conf_int": plain(self.conf_int())}


def _one_of_several(solution: Solution, rank_tol: float | None, exact: bool, number: int) -> Fit:
    return Fit(solution.for_response(number), rank_tol, exact)


def _solved(gram: Gram, rank_tol: float | None, exact: bool, threads: Threads) -> Fit | Fits:
    rank_tol = None if rank_tol is None else real("rank_tol", rank_tol)
    solution = solve(gram, rank_tol, exact, threads)
    if len(gram.formula.responses) == 1:
        return Fit(solution, rank_tol, exact)
    return Fits(gram, partial(_one_of_several, solution, rank_tol, exact))


def fit(
    data: Any, source: Any = None, /, *, rank_tol: float | None = None, **options: Unpack[Options]
) -> Any:
    """Fit by least squares: `fit(formula, source)`, `fit(X, y)` or `fit(gram)`.

    A column is aliased if earlier ones explain it but for rounding or, when `rank_tol` is given,
    but for that share of its spread. The result is a `Fit`, or for several responses `Fits`.
    """
    gram = gram_of(data, source, options, several=True)
    result = _solved(gram, rank_tol, bool(options.get("exact")), executor_of(options))
    for caution in (result if isinstance(result, Fit) else result[result.responses[0]])._cautions():
        warn(caution)
    return result
