"""A least-squares fit for each group of rows, from one pass."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from gramian.errors import GramianError
from gramian.gram.algebra import Floats
from gramian.gram.grouping import summarize_groups
from gramian.gram.pieces import partitions_of
from gramian.gram.states import States, share_rows
from gramian.inference import distributions
from gramian.kernels.lane_fits import DF_RESID, R2
from gramian.kernels.many import solve_states
from gramian.kernels.running import NOBS
from gramian.models.many import account_for, open_rows, require_classical_errors, require_distinct
from gramian.models.options import Options, checked_tolerance, column_names
from gramian.passes import Rows, Threads
from gramian.solvers.many import plan_of
from gramian.sources.foreign import is_a
from gramian.sources.fork import polars

if TYPE_CHECKING:
    from polars import DataFrame, Series

_STATISTICS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
_CODED_FROM = 50_000


def _typed(text: Series) -> Series:
    """Keys from a text file as whole numbers or dates, if all of them are. 007 stays text."""
    pl = polars()
    for values in (text.cast(pl.Int64, strict=False), text.str.to_date("%F", strict=False)):
        if values.cast(pl.String).equals(text):
            return values
    if text.str.contains(r"^\d{4}-\d\d-\d\d(T[\d:.]+)?$").all():
        with suppress(ValueError):
            return pl.Series(text.name, np.array(text.to_list(), "M8[us]"))
    return text


def _joined_keys(parts: list[DataFrame], from_text: bool) -> DataFrame:
    pl, parts = polars(), [part for part in parts if part.height]
    for name in parts[0].columns:
        kinds = {part[name].dtype for part in parts}
        if pl.String in kinds and kinds - {pl.String} == {pl.Date} and from_text:
            parts = [
                part.cast({name: pl.String}) for part in parts
            ]  # as their labels, which matched
        elif len({"number" if kind.is_numeric() else kind.base_type() for kind in kinds}) > 1:
            found = " and ".join(sorted(map(str, kinds)))
            raise GramianError(f"The key {name} has the types {found}. Give it one type.")
    keys: DataFrame = pl.concat(parts, how="vertical_relaxed", rechunk=True)
    return keys.with_columns(map(_typed, keys.select(pl.col(pl.String)))) if from_text else keys


def _may_be_text(source: Any, rows: Rows) -> bool:
    """Whether the rows come from files that store no types, so that a key's must be guessed."""
    typed = (".parquet", ".pq", ".arrow", ".feather", ".ipc", ".dta", ".sav", ".sas7bdat", ".xpt")
    piped = isinstance(source, str | list) and source in ("-", ["-"])
    return piped or any(not path.lower().endswith(typed) for path in rows.source.paths)


def _text_keys(source: Any, rows: Rows, keys: tuple[str, ...]) -> DataFrame | None:
    """A long Polars frame's text keys as categories, unless the model reads them too.

    Grouping by their codes spares each chunk a Python string for each of its groups.
    """
    if not is_a(source, "polars", "DataFrame") or source.height < _CODED_FROM:
        return None
    pl, read = polars(), rows.encoder.request().columns
    names = [key for key in keys if key not in read and source.schema.get(key) == pl.String]
    if not names:
        return None
    coded = source.lazy().select(pl.nth([source.get_column_index(name) for name in names]))
    frame: DataFrame = coded.cast(pl.Categorical(pl.Categories.random())).collect(
        engine="streaming"
    )
    return frame


def _fill_statistics(fits: Floats, half_widths: Floats, out: Floats, start: int, stop: int) -> None:
    """Fill some groups' rows of `out`, which is shaped (statistic, group, term)."""
    estimate, stderr, statistic, p_value, low, high = out[:, start:stop]
    terms = out.shape[2]
    estimate[:], stderr[:] = fits[:terms, start:stop].T, fits[terms : 2 * terms, start:stop].T
    np.divide(estimate, np.where(stderr > 0, stderr, np.nan), out=statistic)
    degrees: Any = fits[DF_RESID, start:stop, None]
    p_value[:] = distributions.two_sided_p(statistic, degrees)
    half = stderr * half_widths[start:stop, None]
    np.subtract(estimate, half, out=low)
    np.add(estimate, half, out=high)


def _table(
    states: States, keys: DataFrame, level: float, rank_tol: float | None, threads: Threads
) -> DataFrame:
    pl, count = polars(), keys.height
    names, plan = plan_of(states.functions.layout, states.functions.levels, rank_tol)
    order = keys.with_row_index("term").sort(keys.get_columns())["term"].to_numpy()
    targets, fits = np.empty(count, np.int64), np.empty((2 * len(names) + 2, count))
    targets[order] = np.arange(count)

    def solve(start: int, stop: int) -> None:
        solve_states(states.shape, plan, states.values[start:], targets[start:stop], fits)

    share_rows(threads, solve, 0, count)
    nobs = states.values[order, NOBS].astype(np.int64)
    states.values = states.values[:0].copy()  # free them before the table is built
    degrees, which = np.unique(fits[DF_RESID], return_inverse=True)
    critical = np.array([distributions.critical_value(level, df) for df in degrees.tolist()])
    statistics = np.empty((len(_STATISTICS), count, len(names)))
    share_rows(threads, partial(_fill_statistics, fits, critical[which], statistics), 0, count)
    columns = {
        "term": pl.Series(names).gather(np.tile(np.arange(len(names), dtype=np.uint32), count)),
        **dict(zip(_STATISTICS, statistics.reshape(len(_STATISTICS), -1), strict=True)),
        "nobs": nobs.repeat(len(names)),
        "r2": fits[R2].repeat(len(names)),
    }
    return keys[order.repeat(len(names))].hstack(pl.DataFrame(columns, nan_to_null=True))


def fit_groups(
    formula: str,
    source: Any,
    /,
    by: str | Sequence[str],
    *,
    level: float = 0.95,
    rank_tol: float | None = None,
    **options: Unpack[Options],
) -> DataFrame:
    """Fit each group of rows that agree in the columns `by`. The rows may come in any order.

    The result has a row for each group and term, sorted by key: the keys, the columns of a fit's
    `table()`, `nobs` and `r2`. Whatever a group's rows do not determine is null.
    """
    if not (keys := column_names("by", by)):
        raise GramianError("by must name at least one column to group the rows by.")
    require_distinct((*keys, "term", *_STATISTICS, "nobs", "r2"))
    distributions.critical_value(level, 1)  # refuse a bad level before the rows are read
    require_classical_errors(options)
    rank_tol = checked_tolerance(rank_tol)
    rows = open_rows(formula, source, options, keys)
    if (coded := _text_keys(source, rows, keys)) is not None:
        numbered = source.with_columns(column.to_physical() for column in coded)
        rows = open_rows(formula, numbered, options, keys)
    work = partial(summarize_groups, rows.encoder, keys)
    groups = rows.executor.in_parts(work, partitions_of(rows, keys, verbatim=keys))
    account_for(rows, groups.counts, keys)
    labels = _joined_keys(groups.keys, _may_be_text(source, rows))
    for column in () if coded is None else coded:
        labels = labels.with_columns(labels[column.name].cat.to(column.dtype).cast(str))
    assert groups.states is not None
    groups.states.reserve(labels.height)
    return _table(groups.states, labels, level, rank_tol, Threads(rows.executor.count))
