"""The small results of tests: each prints, exports, and has its numbers as attributes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from gramian.gram.algebra import Floats
from gramian.models.model import plain
from gramian.present.shown import Shown
from gramian.present.summary import Summary, number, probability
from gramian.sources import fork

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, repr=False, eq=False)
class Result(Shown):
    lead: tuple[str, ...]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """The attributes as `--json` prints them, with None for NaN."""
        return {f.name: plain(getattr(self, f.name)) for f in fields(self) if f.name != "lead"}


def _frame(terms: Sequence[str], **columns: Any) -> pl.DataFrame:
    polars = fork.polars()
    term = polars.Series("term", terms, polars.String)
    frame: pl.DataFrame = polars.DataFrame({"term": term, **columns})
    return frame


@dataclass(frozen=True, repr=False, eq=False)
class Test(Result):
    """An F test of linear restrictions; on a robust fit, a Wald test."""

    __test__ = False  # not for pytest to collect
    hypothesis: str
    f: float
    df: int
    df_resid: int
    p: float

    def summary(self) -> Summary:
        cells = (number(self.f), f"{self.df:,}", f"{self.df_resid:,}", probability(self.p))
        header = ("hypothesis", "F", "df", "residual df", "p")
        rows = [(self.hypothesis, *cells)]
        return Summary("Linear hypothesis", self.lead, header, rows, (), self.notes)


@dataclass(frozen=True, repr=False, eq=False)
class Anova(Result):
    """An entry for each term, and a last one for the residuals."""

    kind: str
    terms: tuple[str, ...]
    df: Any
    sum_sq: Floats
    mean_sq: Floats
    f: Floats
    p: Floats

    def table(self) -> pl.DataFrame:
        squares = {"sum_sq": self.sum_sq, "mean_sq": self.mean_sq}
        return _frame(self.terms, df=self.df, **squares, statistic=self.f, p_value=self.p)

    def summary(self) -> Summary:
        columns = zip(self.terms, self.df, self.sum_sq, self.mean_sq, self.f, self.p, strict=True)
        rows = [
            [term, f"{df:,}", number(total), number(mean), number(f), probability(p)]
            for term, df, total, mean, f, p in columns
        ]
        rows[-1][-2:] = "", ""
        header = ("term", "df", "sum of squares", "mean square", "F", "p")
        return Summary(
            f"Analysis of variance, {self.kind}", self.lead, header, rows, (), self.notes
        )


@dataclass(frozen=True, repr=False, eq=False)
class Inflation(Result):
    """Variance inflation by term. `stderr_factor` is vif^(1/(2 df)), comparable across terms."""

    terms: tuple[str, ...]
    df: Any
    vif: Floats
    stderr_factor: Floats

    def table(self) -> pl.DataFrame:
        return _frame(self.terms, df=self.df, vif=self.vif, stderr_factor=self.stderr_factor)

    def summary(self) -> Summary:
        columns = zip(self.terms, self.df, self.vif, self.stderr_factor, strict=True)
        rows = [(term, f"{df:,}", number(vif), number(root)) for term, df, vif, root in columns]
        header = ("term", "df", "VIF", "std. error factor")
        return Summary("Variance inflation", self.lead, header, rows, (), self.notes)


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """A smaller model tested against a larger one, by F and by the likelihood ratio."""

    df: int
    df_resid: int
    sum_sq: float
    f: float
    p: float
    lr: float
    lr_p: float

    def summary(self) -> Summary:
        rows = [
            ("F", number(self.f), f"{self.df:,} and {self.df_resid:,}", probability(self.p)),
            ("Likelihood ratio", number(self.lr), f"{self.df:,}", probability(self.lr_p)),
        ]
        facts = [f"The larger model's sum of squared errors is less by {number(self.sum_sq)}"]
        header = ("test", "statistic", "df", "p")
        return Summary("Nested models", self.lead, header, rows, facts, self.notes)
