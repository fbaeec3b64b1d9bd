"""The small results of tests: each prints, exports, and has its numbers as attributes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

from gramian.formula.layout import Indices
from gramian.inference.diagnostics.findings import Finding
from gramian.inference.diagnostics.residual_tests import Statistic
from gramian.io.codec import Document, plain
from gramian.io.lazy_polars import pl
from gramian.linalg.matrices import Floats
from gramian.pickles import portable
from gramian.present.printable import Printable
from gramian.present.summary import Summary, degrees, number, probability


@dataclass(frozen=True, repr=False, eq=False)
class TestTable(Printable):
    lead: tuple[str, ...]
    """The lines above the table."""
    notes: tuple[str, ...]
    """What a reader of the table should know."""

    def to_dict(self) -> Document:
        """The attributes as `--json` prints them, with None for NaN."""
        return {f.name: plain(getattr(self, f.name)) for f in fields(self) if f.name != "lead"}


def _frame(terms: Sequence[str], **columns: Floats | Indices) -> pl.DataFrame:
    term = pl.Series("term", terms, pl.String)
    return pl.DataFrame({"term": term, **columns})


@portable
@dataclass(frozen=True, repr=False, eq=False)
class Test(TestTable):
    """An F test of linear restrictions; on a robust fit, a Wald test."""

    __test__ = False  # not for pytest to collect
    hypothesis: str
    """As it was written."""
    f: float
    """The F statistic."""
    df: int
    """The number of restrictions."""
    df_resid: float
    """The denominator's degrees of freedom."""
    p: float
    """The p-value."""

    def summary(self) -> Summary:
        cells = (number(self.f), f"{self.df:,}", degrees(self.df_resid), probability(self.p))
        header = ("hypothesis", "F", "df", "residual df", "p")
        rows = [(self.hypothesis, *cells)]
        return Summary("Linear hypothesis", self.lead, header, rows, (), self.notes)


@portable
@dataclass(frozen=True, repr=False, eq=False)
class Anova(TestTable):
    """An entry for each term, and a last one for the residuals."""

    kind: str
    """One of "sequential", "type II" and "type III"."""
    terms: tuple[str, ...]
    """The terms, and then "Residuals"."""
    df: Indices
    """Each one's degrees of freedom."""
    sum_sq: Floats
    """Each one's sum of squares."""
    mean_sq: Floats
    """`sum_sq` over `df`."""
    f: Floats
    """The F statistics."""
    p: Floats
    """Their p-values."""

    def table(self) -> pl.DataFrame:
        """A row for each term, as a Polars frame."""
        squares = {"sum_sq": self.sum_sq, "mean_sq": self.mean_sq}
        return _frame(self.terms, df=self.df, **squares, statistic=self.f, p_value=self.p)

    def summary(self) -> Summary:
        columns = zip(self.terms, self.df, self.sum_sq, self.mean_sq, self.f, self.p, strict=True)
        rows = [
            [term, degrees(df), number(total), number(mean), number(f), probability(p)]
            for term, df, total, mean, f, p in columns
        ]
        rows[-1][-2:] = "", ""
        header = ("term", "df", "sum of squares", "mean square", "F", "p")
        return Summary(
            f"Analysis of variance, {self.kind}", self.lead, header, rows, (), self.notes
        )


@portable
@dataclass(frozen=True, repr=False, eq=False)
class TermTests(TestTable):
    """Each term's F test under correlated noise, where sums of squares do not add up."""

    kind: str
    """One of "sequential", "type II" and "type III"."""
    terms: tuple[str, ...]
    """The terms, without the intercept."""
    df: Indices
    """Each one's degrees of freedom."""
    df_resid: Floats
    """The denominators' degrees of freedom."""
    f: Floats
    """The F statistics."""
    p: Floats
    """Their p-values."""

    def table(self) -> pl.DataFrame:
        """A row for each term, as a Polars frame."""
        return _frame(
            self.terms, df=self.df, df_resid=self.df_resid, statistic=self.f, p_value=self.p
        )

    def summary(self) -> Summary:
        columns = zip(self.terms, self.df, self.df_resid, self.f, self.p, strict=True)
        rows = [
            (t, f"{df:,}", degrees(by), number(f), probability(p)) for t, df, by, f, p in columns
        ]
        header = ("term", "df", "residual df", "F", "p")
        return Summary(
            f"Analysis of variance, {self.kind}", self.lead, header, rows, (), self.notes
        )


@portable
@dataclass(frozen=True, repr=False, eq=False)
class LikelihoodRatio(TestTable):
    """A smaller model tested against a larger one, of which one or both are mixed."""

    method: str
    """Which likelihood: "ml" or "reml"."""
    loglik: tuple[float, float]
    """The smaller model's and the larger one's."""
    df: int
    """How many more parameters the larger model has."""
    lr: float
    """Twice the difference of the log-likelihoods."""
    lr_p: float
    """Its p-value, from chi-squared."""

    @property
    def p(self) -> float:
        """The same."""
        return self.lr_p

    def summary(self) -> Summary:
        rows = [("Likelihood ratio", number(self.lr), f"{self.df:,}", probability(self.lr_p))]
        facts = [
            f"Log-likelihoods by {self.method.upper()}: {' and '.join(map(number, self.loglik))}"
        ]
        header = ("test", "statistic", "df", "p")
        return Summary("Nested models", self.lead, header, rows, facts, self.notes)


@portable
@dataclass(frozen=True, repr=False, eq=False)
class Inflation(TestTable):
    """Variance inflation by term."""

    terms: tuple[str, ...]
    """The terms, without the intercept."""
    df: Indices
    """Each one's columns."""
    vif: Floats
    """Each one's variance inflation factor, generalised for several columns."""
    stderr_factor: Floats
    """vif^(1/(2 df)), which is comparable across terms."""

    def table(self) -> pl.DataFrame:
        """A row for each term, as a Polars frame."""
        return _frame(self.terms, df=self.df, vif=self.vif, stderr_factor=self.stderr_factor)

    def summary(self) -> Summary:
        columns = zip(self.terms, self.df, self.vif, self.stderr_factor, strict=True)
        rows = [(term, f"{df:,}", number(vif), number(root)) for term, df, vif, root in columns]
        header = ("term", "df", "VIF", "std. error factor")
        return Summary("Variance inflation", self.lead, header, rows, (), self.notes)


@portable
@dataclass(frozen=True, repr=False, eq=False)
class Comparison(TestTable):
    """A smaller model tested against a larger one, by F and by the likelihood ratio."""

    df: int
    """How many more coefficients the larger model has."""
    df_resid: int
    """The denominator's degrees of freedom."""
    sum_sq: float
    """By how much its sum of squared errors is less."""
    f: float
    """The F statistic."""
    p: float
    """Its p-value."""
    lr: float
    """Twice the difference of the log-likelihoods."""
    lr_p: float
    """Its p-value, from chi-squared."""

    def summary(self) -> Summary:
        rows = [
            ("F", number(self.f), f"{self.df:,} and {degrees(self.df_resid)}", probability(self.p)),
            ("Likelihood ratio", number(self.lr), f"{self.df:,}", probability(self.lr_p)),
        ]
        facts = [f"The larger model's sum of squared errors is less by {number(self.sum_sq)}"]
        header = ("test", "statistic", "df", "p")
        return Summary("Nested models", self.lead, header, rows, facts, self.notes)


_TESTS = {
    "breusch_pagan": "Breusch-Pagan (unequal variance)",
    "reset": "RESET (curvature)",
    "durbin_watson": "Durbin-Watson (serial correlation)",
    "jarque_bera": "Jarque-Bera (non-normality)",
}


@portable
@dataclass(frozen=True, repr=False, eq=False)
class Diagnostics(TestTable):
    """Tests of the model's assumptions, each with `statistic` and `p`, and what they come to."""

    findings: tuple[Finding, ...]
    """What needs attention, the gravest first."""
    breusch_pagan: Statistic = Statistic()  # noqa: RUF009
    """The test for unequal variance."""
    reset: Statistic = Statistic()  # noqa: RUF009
    """The test for curvature."""
    durbin_watson: Statistic = Statistic()  # noqa: RUF009
    """The test for serial correlation."""
    jarque_bera: Statistic = Statistic()  # noqa: RUF009
    """The test for non-normal errors."""
    press: float = math.nan
    """The (weighted) sum of squared leave-one-out errors."""
    loo_rmse: float = math.nan
    """The root of their weighted mean."""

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

    def to_dict(self) -> Document:
        tests = {name: getattr(self, name)._asdict() for name in _TESTS}
        found = [f._asdict() | {"rows": [row._asdict() for row in f.rows]} for f in self.findings]
        values: Document = plain({**tests, "findings": found})
        return super().to_dict() | values
