"""Estimates of things other than coefficients: combinations, adjusted means, pairs and slopes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar, Literal, get_args

import numpy as np

from gramian.errors import GramianError, counted, unknown_name
from gramian.formula.layout import Indices
from gramian.inference import distributions
from gramian.inference.answers.loadings import Loadings
from gramian.inference.answers.multiplicity import Adjustment, Family
from gramian.inference.answers.predictors import Key, apart
from gramian.io.chunk import label_of
from gramian.io.codec import Document, plain
from gramian.io.lazy_polars import pl
from gramian.linalg.matrices import Floats, frozen
from gramian.options import choice, refuses_alpha
from gramian.pickles import portable
from gramian.present.result_tables import TestTable
from gramian.present.summary import Summary, degrees, number, probability

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PAIRS = 100_000
_MOST_ENTRIES = 50_000_000
STATISTICS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
_ADJUSTMENTS = {
    "tukey": "Tukey's method",
    "holm": "Holm's method, with Bonferroni's intervals",
    "bonferroni": "Bonferroni's method",
    "dunnett": "Dunnett's method",
}

Keys = dict[str, tuple[Key, ...]]


def spelled(key: Key) -> str:
    if isinstance(key, str):
        return key
    return label_of(key) if key.is_integer() and abs(key) < 1e15 else number(key)


def undefined_notes(estimate: Floats, std_error: Floats, things: str) -> tuple[str, ...]:
    """Why there are NaNs."""
    notes, total = [], len(estimate)
    if count := int(np.isnan(estimate).sum()):
        notes.append(
            f"The data do not determine {count:,} of the {total:,} {things}, given as NaN. They "
            "rest on a combination of levels that has no rows, or on an aliased column."
        )
    if count := int((np.isnan(std_error) & ~np.isnan(estimate)).sum()):
        notes.append(
            f"The residuals say nothing of the variance of {count:,} of the {total:,} {things}, "
            "so their standard errors are NaN."
        )
    return tuple(notes)


@dataclass(frozen=True, repr=False, eq=False)
class Estimates(TestTable):
    """Estimates with Student's inference. Each array has a value for each row of the table."""

    title: str
    keys: Keys
    """The columns that say what each row is."""
    estimate: Floats
    """NaN where the data do not determine it."""
    std_error: Floats
    """Under the fit's covariance."""
    df: Floats | float
    """The degrees of freedom; for a mixed model, each estimate's own."""

    _named: ClassVar[tuple[str, ...]] = ("df", "notes")

    @property
    def statistic(self) -> Floats:
        """Each estimate over its standard error."""
        return self.estimate / np.where(self.std_error > 0, self.std_error, np.nan)

    @cached_property
    def p(self) -> Floats:
        """Two-sided p-values against zero."""
        return frozen(distributions.two_sided_p(self.statistic, self.df))

    def _critical_values(self, level: float) -> Floats | float:
        return distributions.critical_values(level, self.df)

    @refuses_alpha
    def conf_int(self, level: float = 0.95) -> Floats:
        """A row of (low, high) for each estimate, with this coverage."""
        half = self._critical_values(level) * self.std_error
        return np.stack([self.estimate - half, self.estimate + half], axis=1)

    def _columns(self, level: float) -> dict[str, Sequence[Key] | Floats]:
        values = (
            self.estimate,
            self.std_error,
            self.statistic,
            self.p,
            *self.conf_int(level=level).T,
        )
        names = (*apart(self.keys, STATISTICS), *STATISTICS)
        own = {apart(["df"], names)[0]: self.df} if isinstance(self.df, np.ndarray) else {}
        return dict(zip(names, (*self.keys.values(), *values), strict=True)) | own

    @refuses_alpha
    def table(self, level: float = 0.95) -> pl.DataFrame:
        """A Polars frame, with intervals of this coverage."""
        return pl.DataFrame(self._columns(level))

    def to_dict(self) -> Document:
        values: Document = plain(self._columns(0.95) | {n: getattr(self, n) for n in self._named})
        return values

    def summary(self) -> Summary:
        keys = self.keys or {"": ("overall",)}
        columns = [map(spelled, own) for own in keys.values()]
        columns += [map(number, self.estimate), map(number, self.std_error)]
        columns += [map(partial(number, digits=4), self.statistic), map(probability, self.p)]
        columns += [map(number, bound) for bound in self.conf_int().T]
        header = [*keys, "estimate", "std. error", "t", "p", "2.5%", "97.5%"]
        if isinstance(self.df, np.ndarray):
            header.insert(-4, "df")
            columns.insert(-4, map(degrees, self.df))
        rows = list(zip(*columns, strict=True))
        return Summary(self.title, self.lead, header, rows, (), self.notes)

    def plot(self, level: float = 0.95) -> Figure:
        """A Matplotlib figure of the estimates, with intervals of this coverage."""
        from gramian.present import interval_plots

        rows = zip(*(map(spelled, own) for own in self.keys.values()), strict=True)
        cells = (zip(self.keys, row, strict=True) for row in rows)
        names = [", ".join(c[1] for c in row if c != ("contrast", "slope")) for row in cells]
        names = names or ["overall"]
        series = interval_plots.Series("", names, self.estimate, self.conf_int(level=level))
        return interval_plots.forest([series], names, self.title, level)


@portable
@dataclass(frozen=True, repr=False, eq=False)
class Combination(TestTable):
    """One coefficient, or a function of several."""

    expression: str
    """As it was written."""
    estimate: float
    """NaN if the data do not determine it."""
    std_error: float
    """Under the fit's covariance; for a function that is not linear, by the delta method."""
    df: float
    """The degrees of freedom."""

    @property
    def _row(self) -> Estimates:
        values = np.array([[self.estimate], [self.std_error]])
        keys: Keys = {"term": (self.expression,)}
        df = np.array([self.df]) if self.df % 1 > 0 else self.df  # Satterthwaite's are shown
        return Estimates(self.lead, self.notes, "Estimate", keys, values[0], values[1], df)

    @property
    def statistic(self) -> float:
        """The estimate over its standard error."""
        return float(self._row.statistic[0])

    @property
    def p(self) -> float:
        """The two-sided p-value against zero."""
        return float(self._row.p[0])

    @refuses_alpha
    def conf_int(self, level: float = 0.95) -> Floats:
        """The pair (low, high), with this coverage."""
        return np.asarray(self._row.conf_int(level=level)[0])

    @refuses_alpha
    def table(self, level: float = 0.95) -> pl.DataFrame:
        """A Polars frame of one row, with an interval of this coverage."""
        return self._row.table(level=level)

    def to_dict(self) -> Document:
        tests = {"statistic": self.statistic, "p": self.p, "conf_int": self.conf_int()}
        return super().to_dict() | dict(plain(tests))

    def summary(self) -> Summary:
        return self._row.summary()

    def __float__(self) -> float:
        return self.estimate

    def __format__(self, form: str) -> str:
        return format(self.estimate, form) if form else str(self)


@portable
@dataclass(frozen=True, repr=False, eq=False)
class Slopes(Estimates):
    """Average slopes, and for factors average differences from the reference level."""

    rows: int
    """How many rows were averaged over."""

    _named: ClassVar = (*Estimates._named, "rows")


@portable
@dataclass(frozen=True, repr=False, eq=False)
class Pairs(Estimates):
    """Differences of adjusted means. Their p-values and intervals allow for how many there are."""

    adjust: str
    """The method of allowing for that."""
    families: tuple[Family, ...]

    _named: ClassVar = (*Estimates._named, "adjust")

    @cached_property
    def p(self) -> Floats:
        """Two-sided p-values, adjusted within each group of `by`."""
        parts = zip(self.families, self.statistic.reshape(len(self.families), -1), strict=True)
        return frozen(np.concatenate([family.p(t) for family, t in parts]))

    def _critical_values(self, level: float) -> Floats:
        if np.ndim(self.df):
            return np.concatenate([family.critical_values(level) for family in self.families])
        alike = {(f.size, id(f.reaches)): f for f in self.families}
        found = {key: family.critical_value(level) for key, family in alike.items()}
        values = [found[family.size, id(family.reaches)] for family in self.families]
        return np.repeat(values, len(self.estimate) // len(values))


@portable
@dataclass(frozen=True, repr=False, eq=False)
class Means(Estimates):
    """Adjusted means, with a row for each combination of some predictors."""

    by: tuple[str, ...]
    """Those of the `keys` within which `pairs` compares."""
    response: str
    loadings: Loadings

    def _labels(self, names: Sequence[str]) -> list[str]:
        columns = [map(spelled, self.keys[name]) for name in names]
        return [" ".join(row) for row in zip(*columns, strict=True)] or [""] * len(self.estimate)

    @property
    def _compared(self) -> list[str]:
        return [name for name in self.keys if name not in self.by]

    def _positions(self, control: object) -> tuple[Indices, Indices, int]:
        """The two sides of each pair within a group, and how many means a group has."""
        groups = list(zip(*(self.keys[name] for name in self.by), strict=True))
        count = len(self.estimate) // max(len(set(groups)), 1)
        if count < 2:
            raise GramianError(
                "There is only one mean, so nothing to compare. For a number, give at=."
            )
        total = (
            len(self.estimate)
            // count
            * (count * (count - 1) // 2 if control is None else count - 1)
        )
        width = sum(root.shape[1] for root in self.loadings.roots)
        if total > (most := min(MOST_PAIRS, _MOST_ENTRIES // max(width, 1))):
            raise GramianError(
                f"That would be {total:,} pairs, past the limit of {most:,}. Compare with a "
                "control=, or choose some levels with at=."
            )
        if control is None:
            return *np.triu_indices(count, 1), count
        parts = control if isinstance(control, list | tuple) else [control]
        label = " ".join(
            label_of(p) if isinstance(p, int) else spelled(p) if isinstance(p, float) else str(p)
            for p in parts
        )
        if label not in (labels := self._labels(self._compared)[:count]):
            raise unknown_name("level", label, labels, " and ".join(self._compared))
        at = labels.index(label)
        return np.delete(np.arange(count), at), np.full(count - 1, at), count

    def pairs(
        self,
        adjust: Literal["tukey", "holm", "bonferroni", "dunnett", "none"] | None = None,
        *,
        control: object = None,
    ) -> Pairs:
        """The differences between the means, within each group of `by`.

        Parameters
        ----------
        adjust
            How to allow for the number of differences: by default Tukey's method, or with a
            control Dunnett's.
        control
            A level to compare each of the others with; for several factors, a level of each.
        """
        exact = "tukey" if control is None else "dunnett"
        method = (
            exact if adjust is None else choice("adjust", str(adjust).lower(), get_args(Adjustment))
        )
        if method in ("tukey", "dunnett") and method != exact:
            raise GramianError("Tukey's method is for all pairs, and Dunnett's is for a control=.")
        first, second, count = self._positions(control)
        starts = np.arange(0, len(self.estimate), count)[:, None]
        first, second = starts + first, starts + second
        found = self.loadings.differences(first.ravel(), second.ravel())
        estimate, errors, families = frozen(found.estimate), frozen(found.std_error), []
        df = found.degrees(self.df)
        each_df = np.reshape(df, first.shape) if np.ndim(df) else [df] * len(first)
        for a, b, known, own in zip(
            first, second, errors.reshape(first.shape) > 0, each_df, strict=True
        ):
            correlations = partial(_correlations, self.loadings, a[known], b[known])
            families.append(Family.of(method, int(known.sum()), own, correlations))
        labels = [f"({each})" if " - " in each else each for each in self._labels(self._compared)]
        names = tuple(
            f"{labels[a]} - {labels[b]}" for a, b in zip(first.flat, second.flat, strict=True)
        )
        groups = [tuple(self.keys[name][a] for a in first.flat) for name in self.by]
        keys: Keys = dict(zip(apart(["contrast", *self.by]), [names, *groups], strict=True))
        lead = self.lead
        if method != "none" and first.shape[1] > 1:
            sizes = " or ".join(
                f"{size:,}" for size in sorted({each.size for each in families})[:-1]
            )
            scope = f"{sizes} or " * bool(sizes) + counted(
                max(f.size for f in families), "comparison"
            )
            scope += " in each group" * bool(self.by)
            lead += (f"Adjusted for {scope} by {_ADJUSTMENTS[method]}",)
        notes, title = (
            undefined_notes(estimate, errors, "differences"),
            f"Differences in {self.response}",
        )
        return Pairs(lead, notes, title, keys, estimate, errors, df, method, tuple(families))

    def plot(self, level: float = 0.95) -> Figure:
        """A Matplotlib figure: the first predictor runs across, and the others have a line each."""
        from gramian.present import interval_plots

        if not self.keys:
            return super().plot(level)
        (across, *others), bounds = self.keys, self.conf_int(level=level)
        labels, values = np.array(self._labels(others)), np.array(self.keys[across], object)
        series = [
            interval_plots.Series(str(each), list(values[own]), self.estimate[own], bounds[own])
            for each in dict.fromkeys(labels)
            for own in [labels == each]
        ]
        return interval_plots.profiles(series, across, self.response, ", ".join(others), level)


def _correlations(means: Loadings, first: Indices, second: Indices) -> Floats:
    return means.differences(first, second).correlations()
