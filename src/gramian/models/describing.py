"""Each column as a random variable: discrete with a mass function, or continuous with a density."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from gramian.errors import GramianError, listed, unknown_name
from gramian.inference.variables import (
    MOST_VALUES,
    NUMBER,
    TEXT,
    TIME,
    Tallies,
    Tally,
    tally_chunk,
    with_numbers,
)
from gramian.models.model import plain
from gramian.models.opening import executor_of, is_table, open_matrix, open_table
from gramian.models.options import SourceOptions, check_options, column_names, whole
from gramian.present.shown import Shown
from gramian.present.summary import Summary, counted, number
from gramian.sources import fork
from gramian.sources.arrays import as_any_array
from gramian.sources.chunk import Request, Source, label_of
from gramian.sources.foreign import is_a

if TYPE_CHECKING:
    import polars as pl

DISCRETE, CONTINUOUS = "discrete", "continuous"
_FACTS = ("name", "kind", "holds", "count", "missing", "infinite", "distinct")
_MEASURES = ("mean", "std", "min", "max")


@dataclass(frozen=True)
class Variable:
    """One column. Missing and infinite values are counted, and left out of everything else."""

    name: str
    kind: str
    """Either "discrete" or "continuous"."""
    holds: str
    count: int
    missing: int
    infinite: int
    distinct: int | None
    """None where there are too many to count."""
    mean: float
    std: float
    """With the divisor n, as maximum likelihood has it."""
    min: float
    max: float
    _counts: dict[Any, int] | None = field(repr=False)

    @property
    def counts(self) -> dict[Any, int]:
        """A discrete column's values, the commonest first, with how often each occurs."""
        if self.kind == CONTINUOUS:
            raise GramianError(
                f"{self.name} is continuous, so no single value has a probability. Use pdf or "
                "probability, or name it in discrete=."
            )
        if self._counts is None:
            raise GramianError(f"{self.name} has over {MOST_VALUES:,} values, too many to count.")
        return dict(self._counts)

    def _require_values(self) -> None:
        if not self.count:
            raise GramianError(f"{self.name} has no values, and so no distribution.")

    def pmf(self, value: Any) -> Any:
        """The share of a discrete column's values that equal `value`, or each of several."""
        self._require_values()
        counts = self.counts

        def share(one: Any) -> float:
            one = one.item() if isinstance(one, np.generic) else one
            if self.holds == TEXT and isinstance(one, int | float):
                one = label_of(one)
            elif self.holds == TEXT and isinstance(one, date):
                one = one.isoformat()
            return counts.get(one, 0) / self.count

        return np.vectorize(share, otypes=[float])(np.asarray(value, object))[()]

    def _positions(self, values: Any) -> Any:
        self._require_values()
        if self.holds == TEXT:
            raise GramianError(f"{self.name} holds text, which has no order. Use pmf.")
        try:
            array = np.asarray(values)
            if self.holds == TIME and array.dtype.kind in "MOU":
                array = (array.astype("M8[us]") - np.datetime64(0, "D")) / np.timedelta64(1, "D")
            elif self.holds == TIME and array.dtype.kind == "m":
                array = array / np.timedelta64(1, "D")
            if array.dtype.kind in "fiub":
                return array
        except (ValueError, TypeError):
            pass
        raise GramianError(f"{values!r:.60} cannot be compared with the values of {self.name}.")

    def _scores(self, values: Any) -> Any:
        if not self.std:
            raise GramianError(f"{self.name} has only one value, so no Gaussian fits it.")
        return (self._positions(values) - self.mean) / self.std

    def pdf(self, x: Any) -> Any:
        """The density of the Gaussian that makes a continuous column most likely."""
        if self.kind == DISCRETE:
            raise GramianError(
                f"{self.name} is discrete: it has no density. Use pmf, or name it in continuous=."
            )
        with np.errstate(over="ignore"):
            return np.exp(-(self._scores(x) ** 2) / 2) / (self.std * math.sqrt(2 * math.pi))

    def probability(self, low: Any = -math.inf, high: Any = math.inf) -> Any:
        """P(low ≤ X ≤ high): a sum of `pmf` if discrete, and the area under `pdf` if continuous."""
        first, last = self._positions(low), self._positions(high)
        if not np.all(first <= last):
            raise GramianError(f"low must be at most high, but they are {low!r} and {high!r}.")
        if self.kind == DISCRETE:
            counts = self.counts.items()
            return sum(n * ((first <= value) & (value <= last)) for value, n in counts) / self.count
        from scipy.special import ndtr

        first, last = self._scores(first), self._scores(last)
        # In the upper tail, the difference of two numbers near 1 would keep no digit.
        return np.where(first > 0, ndtr(-first) - ndtr(-last), ndtr(last) - ndtr(first))[()]

    def to_dict(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in (*_FACTS, *_MEASURES)}
        pairs = None if self._counts is None else list(self._counts.items())
        return {**plain(values), "counts": plain(pairs)}


def _variable(tally: Tally, kind: str | None) -> Variable:
    numeric, counts = tally.gram is not None, tally.counts
    if kind == CONTINUOUS and tally.holds == TEXT:
        raise GramianError(f"Column {tally.name!r} holds text, so it cannot be continuous.")
    if kind is None:
        few = counts is not None and (
            len(counts) == 1 or all(v % 1 == 0 for v in counts if numeric)
        )
        kind = CONTINUOUS if tally.holds in (NUMBER, TIME) and not few else DISCRETE
    ordered = None
    if counts is not None and kind == DISCRETE:
        ordered = dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))
    sizes = tally.count, tally.missing, tally.infinite, None if counts is None else len(counts)
    extremes = (float(tally.low), float(tally.high)) if numeric else (math.nan, math.nan)
    holds = tally.holds or "nothing"
    return Variable(tally.name, kind, holds, *sizes, *tally.moments(), *extremes, ordered)


def _commonest(variable: Variable) -> str:
    if not variable._counts:
        return ""
    value, count = next(iter(variable._counts.items()))
    label = value if isinstance(value, str) else label_of(value)
    return f"{label if len(label) <= 16 else f'{label[:15]}…'} ({count / variable.count:.0%})"


@dataclass(frozen=True, eq=False, repr=False)
class Description(Shown, Mapping[str, Variable]):
    """A `Variable` for each column, by name."""

    _variables: dict[str, Variable]
    rows: int
    rule: str
    unusable: dict[str, str]
    """The columns that were left out, with their types."""

    def __getitem__(self, name: str) -> Variable:
        if name not in self._variables:
            raise KeyError(str(unknown_name("column", str(name), list(self), "this description")))
        return self._variables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def table(self) -> pl.DataFrame:
        """A row for each column, as a Polars frame."""
        columns = {key: [getattr(v, key) for v in self.values()] for key in (*_FACTS, *_MEASURES)}
        frame: pl.DataFrame = fork.polars().DataFrame(columns, schema_overrides={"distinct": int})
        return frame

    def to_dict(self) -> dict[str, Any]:
        columns = {name: variable.to_dict() for name, variable in self.items()}
        return {"rows": self.rows, "rule": self.rule, "columns": columns, "unusable": self.unusable}

    def summary(self) -> Summary:
        rows = []
        for v in self.values():
            measures = ["" if math.isnan(x := getattr(v, key)) else number(x) for key in _MEASURES]
            distinct = "" if v.distinct is None else f"{v.distinct:,}"
            rows.append([v.name, v.kind, f"{v.missing:,}", distinct, *measures, _commonest(v)])
        notes = []
        if times := [v.name for v in self.values() if v.holds == TIME]:
            notes.append(f"Counted in days, dates from 1970-01-01 UTC: {listed(times)}.")
        if infinite := [f"{v.name} ({v.infinite:,})" for v in self.values() if v.infinite]:
            notes.append(f"Infinite values were left out of {listed(infinite)}.")
        if self.unusable:
            columns = (f"{name} ({kind})" for name, kind in self.unusable.items())
            notes.append(f"Left out, as no model could use their types: {listed(columns)}.")
        title = f"{counted(self.rows, 'row')}, {counted(len(self), 'column')}"
        header = ("column", "kind", "missing", "distinct", *_MEASURES, "commonest")
        return Summary(title, (), header, rows, [self.rule], notes)


def _open(source: Any, wanted: tuple[str, ...], options: Any) -> Source:
    if is_table(source):
        return open_table(source, wanted, options)
    named = getattr(source, "name", None) and not is_a(source, "dask.array", "Array")
    if named and hasattr(source, "dtype"):
        return open_table({str(source.name): source}, wanted, options)
    arrays = open_matrix(as_any_array(source, "The source"), {}, options)
    if absent := [name for name in wanted if name not in arrays.names]:
        raise unknown_name("column", absent[0], arrays.names, "the array")
    return arrays


def describe(
    source: Any,
    /,
    *,
    columns: str | Sequence[str] = (),
    discrete: str | Sequence[str] = (),
    continuous: str | Sequence[str] = (),
    max_values: int = 20,
    **options: Unpack[SourceOptions],
) -> Description:
    """Tell the kind, distribution and missing values of `columns`, by default of all, in one pass.

    Text and booleans are discrete. So are numbers that are constant, or all whole with at most
    `max_values` distinct values. Other numbers, and dates, are continuous. The columns named in
    `discrete` or `continuous` are that, whatever the rule says.
    """
    check_options(options, SourceOptions)
    columns, categories = column_names("columns", columns), column_names("discrete", discrete)
    kinds = dict.fromkeys(column_names("continuous", continuous), CONTINUOUS)
    if both := [name for name in categories if name in kinds]:
        raise GramianError(f"{both[0]} cannot be both discrete and continuous.")
    if whole("max_values", max_values) > MOST_VALUES:
        raise GramianError(f"max_values can be at most {MOST_VALUES:,}, not {max_values:,}.")
    kinds |= dict.fromkeys(categories, DISCRETE)
    opened = _open(source, tuple(dict.fromkeys((*columns, *kinds))), options)
    request = Request(columns or opened.names, frozenset(categories), lenient=not columns)
    if not request.columns:
        raise GramianError("There are no columns to describe.")
    empty = Tallies(
        tuple(Tally(name, int(max_values), counts=Counter()) for name in request.columns)
    )
    step = partial(tally_chunk, empty, request.categories)
    try:
        tallies = (
            executor_of(options, source).reduce(step, opened.partitions(request), empty).columns
        )
    except GramianError as error:
        if "write C(" in str(error):
            error.args = (f"{error} Here, that means naming it in discrete= (--discrete).",)
        raise
    variables = {
        t.name: _variable(with_numbers(t) if t.name in categories else t, kinds.get(t.name))
        for t in tallies
        if not t.unusable
    }
    rule = (
        f"Discrete: text, booleans, constants, and whole numbers with at most {max_values:,} "
        "distinct values. Continuous: other numbers, and dates."
    ) + f" Set by you: {listed(kinds)}." * bool(kinds)
    first, unusable = tallies[0], {t.name: t.unusable for t in tallies if t.unusable}
    return Description(variables, first.count + first.missing + first.infinite, rule, unusable)
