"""Each column as a random variable: discrete with a mass function, or continuous with a density."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from gramian.errors import GramianError, counted, listed, unknown_name
from gramian.estimators.description.tallies import (
    MOST_VALUES,
    NUMBER,
    TEXT,
    TIME,
    Tallies,
    Tally,
    tally_chunk,
    with_numbers,
)
from gramian.estimators.description.variable import CONTINUOUS, DISCRETE, FACTS, MEASURES, Variable
from gramian.execution.open_data import executor_of, is_table, open_matrix, open_table
from gramian.io.chunk import Request, Source, label_of
from gramian.io.codec import Document
from gramian.io.foreign import is_a
from gramian.io.lazy_polars import pl
from gramian.io.memory.arrays import as_any_array
from gramian.options import (
    Data,
    Options,
    SourceKeywords,
    column_names,
    documented,
    options_of,
    whole,
)
from gramian.pickles import portable
from gramian.present.printable import Printable
from gramian.present.summary import Summary, number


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


@portable
@dataclass(frozen=True, eq=False, repr=False)
class Description(Printable, Mapping[str, Variable]):
    """A `Variable` for each column, by name."""

    _variables: dict[str, Variable]
    rows: int
    """How many rows were read."""
    rule: str
    """How the kinds were told apart, in words."""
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
        columns = {key: [getattr(v, key) for v in self.values()] for key in (*FACTS, *MEASURES)}
        return pl.DataFrame(columns, schema_overrides={"distinct": pl.Int64})

    def to_dict(self) -> Document:
        columns = {name: variable.to_dict() for name, variable in self.items()}
        return {"rows": self.rows, "rule": self.rule, "columns": columns, "unusable": self.unusable}

    def summary(self) -> Summary:
        rows = []
        for v in self.values():
            measures = ["" if math.isnan(x := getattr(v, key)) else number(x) for key in MEASURES]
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
        header = ("column", "kind", "missing", "distinct", *MEASURES, "commonest")
        return Summary(title, (), header, rows, [self.rule], notes)


def _open(source: Any, wanted: tuple[str, ...], options: Options) -> Source:
    if is_table(source):
        return open_table(source, wanted, options)
    named = getattr(source, "name", None) and not is_a(source, "dask.array", "Array")
    if named and hasattr(source, "dtype"):
        return open_table({str(source.name): source}, wanted, options)
    arrays = open_matrix(as_any_array(source, "The source"), {}, options)
    if absent := [name for name in wanted if name not in arrays.names]:
        raise unknown_name("column", absent[0], arrays.names, "the array")
    return arrays


@documented
def describe(
    source: Data,
    /,
    *,
    columns: str | Sequence[str] = (),
    discrete: str | Sequence[str] = (),
    continuous: str | Sequence[str] = (),
    max_values: int = 20,
    **options: Unpack[SourceKeywords],
) -> Description:
    """Tell the kind, distribution and missing values of columns, in one pass.

    Text and booleans are discrete. So are numbers that are constant, or all whole with at most
    `max_values` distinct values. Other numbers, and dates, are continuous.

    Parameters
    ----------
    source
        The rows.
    columns
        The columns to describe; all by default.
    discrete, continuous
        Columns that are of this kind, whatever the rule says.
    max_values
        The most distinct values that a discrete column of whole numbers has.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> rows["g"] = list("aaabbb")
    >>> [variable.kind for variable in gr.describe(rows, columns=["g", "y"]).values()]
    ['discrete', 'continuous']
    """
    parsed = options_of(options, SourceKeywords)
    columns, categories = column_names("columns", columns), column_names("discrete", discrete)
    kinds = dict.fromkeys(column_names("continuous", continuous), CONTINUOUS)
    if both := [name for name in categories if name in kinds]:
        raise GramianError(f"{both[0]} cannot be both discrete and continuous.")
    if whole("max_values", max_values) > MOST_VALUES:
        raise GramianError(f"max_values can be at most {MOST_VALUES:,}, not {max_values:,}.")
    kinds |= dict.fromkeys(categories, DISCRETE)
    opened = _open(source, tuple(dict.fromkeys((*columns, *kinds))), parsed)
    request = Request(columns or opened.names, frozenset(categories), lenient=not columns)
    if not request.columns:
        raise GramianError("There are no columns to describe.")
    empty = Tallies(
        tuple(Tally(name, int(max_values), counts=Counter()) for name in request.columns)
    )
    step = partial(tally_chunk, empty, request.categories)
    try:
        tallies = (
            executor_of(parsed, source).reduce(step, opened.partitions(request), empty).columns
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
    ) + (f" Set by you: {listed(kinds)}." if kinds else "")
    first, unusable = tallies[0], {t.name: t.unusable for t in tallies if t.unusable}
    return Description(variables, first.count + first.missing + first.infinite, rule, unusable)
