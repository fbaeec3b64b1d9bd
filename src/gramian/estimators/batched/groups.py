"""A least-squares fit for each group of rows, from one pass."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.batched.checks import (
    account_for,
    open_rows,
    require_classical_errors,
    require_distinct,
)
from gramian.estimators.inputs import refuse_parts
from gramian.execution.rows import Rows
from gramian.gram.batched.by_group import summarize_groups
from gramian.gram.batched.lane_plan import plan_of
from gramian.gram.batched.small_fits import GroupFits, solve_groups
from gramian.gram.batched.sorted_records import partitions_of
from gramian.gram.batched.states import FEW_GROUPS, States, share_rows
from gramian.inference import distributions
from gramian.io.foreign import is_a
from gramian.io.formats import UNTYPED, format_of
from gramian.io.lazy_polars import pl
from gramian.linalg.matrices import Floats
from gramian.options import (
    Data,
    Options,
    RowKeywords,
    checked_tolerance,
    column_names,
    documented,
    options_of,
)
from gramian.present.answer_tables import STATISTICS
from gramian.threads import Threads

_CODED_FROM = 50_000


def _typed(text: pl.Series) -> pl.Series:
    """Keys from a text file as whole numbers or dates, if all of them are. 007 stays text."""
    for values in (text.cast(pl.Int64, strict=False), text.str.to_date("%F", strict=False)):
        if values.cast(pl.String).equals(text):
            return values
    if text.str.contains(r"^\d{4}-\d\d-\d\d(T[\d:.]+)?$").all():
        with suppress(ValueError):
            return pl.Series(text.name, np.array(text.to_list(), "M8[us]"))
    return text


def _joined_keys(parts: list[pl.DataFrame], from_text: bool) -> pl.DataFrame:
    parts = [part for part in parts if part.height]
    for name in parts[0].columns:
        kinds = {part[name].dtype for part in parts}
        if pl.String in kinds and kinds - {pl.String} == {pl.Date} and from_text:
            parts = [
                part.cast({name: pl.String}) for part in parts
            ]  # as their labels, which matched
        elif len({"number" if kind.is_numeric() else kind.base_type() for kind in kinds}) > 1:
            found = " and ".join(sorted(map(str, kinds)))
            raise GramianError(f"The key {name} has the types {found}. Give it one type.")
    keys: pl.DataFrame = pl.concat(parts, how="vertical_relaxed", rechunk=True)
    return keys.with_columns(map(_typed, keys.select(pl.col(pl.String)))) if from_text else keys


def _may_be_text(source: Data, rows: Rows, options: Options) -> bool:
    """Whether the rows come from files that store no types, so that a key's must be guessed."""
    piped = isinstance(source, str | list) and source in ("-", ["-"])
    formats = (options.format or format_of(p, Path(p).is_file()) for p in rows.source.paths)
    return piped or any(name in UNTYPED for name in formats)


def _text_keys(source: Any, rows: Rows, keys: tuple[str, ...]) -> pl.DataFrame | None:
    """A long Polars frame's text keys as categories, unless the model reads them too.

    Grouping by their codes spares each chunk a Python string for each of its groups.
    """
    if not is_a(source, "polars", "DataFrame") or source.height < _CODED_FROM:
        return None
    read = rows.encoder.request().columns
    names = [key for key in keys if key not in read and source.schema.get(key) == pl.String]
    if not names:
        return None
    coded = source.lazy().select(pl.nth([source.get_column_index(name) for name in names]))
    frame: pl.DataFrame = coded.cast(pl.Categorical(pl.Categories.random())).collect(
        engine="streaming"
    )
    return frame


def _fill_statistics(
    fits: GroupFits, half_widths: Floats, out: Floats, start: int, stop: int
) -> None:
    """Fill some groups' rows of `out`, which is shaped (statistic, group, term)."""
    estimate, stderr, statistic, p_value, low, high = out[:, start:stop]
    estimate[:], stderr[:] = fits.coef[:, start:stop].T, fits.stderr[:, start:stop].T
    np.divide(estimate, np.where(stderr > 0, stderr, np.nan), out=statistic)
    p_value[:] = distributions.two_sided_p(statistic, fits.df_resid[start:stop, None])
    half = stderr * half_widths[start:stop, None]
    np.subtract(estimate, half, out=low)
    np.add(estimate, half, out=high)


def _table(
    states: States, keys: pl.DataFrame, level: float, rank_tol: float | None, threads: Threads
) -> pl.DataFrame:
    count = keys.height
    names, plan = plan_of(states.functions.layout, states.functions.levels, rank_tol)
    order = (keys.to_struct() if keys.width > 1 else keys.to_series()).arg_sort().to_numpy()
    fits = solve_groups(states, plan, order, threads)
    degrees, which = np.unique(fits.df_resid, return_inverse=True)
    critical = np.array([distributions.critical_value(level, df) for df in degrees.tolist()])
    statistics = np.empty((len(STATISTICS), count, len(names)))
    fill = partial(_fill_statistics, fits, critical[which], statistics)
    share_rows(threads, fill, 0, count, FEW_GROUPS)
    columns = {
        "term": pl.Series(names).gather(np.tile(np.arange(len(names), dtype=np.uint32), count)),
        **dict(zip(STATISTICS, statistics.reshape(len(STATISTICS), -1), strict=True)),
        "nobs": fits.nobs.repeat(len(names)),
        "r2": fits.r2.repeat(len(names)),
    }
    return keys[order.repeat(len(names))].hstack(pl.DataFrame(columns, nan_to_null=True))


@documented
def fit_groups(
    formula: str,
    source: Data,
    /,
    by: str | Sequence[str],
    *,
    level: float = 0.95,
    rank_tol: float | None = None,
    time: str | None = None,
    step: str | float | None = None,
    **options: Unpack[RowKeywords],
) -> pl.DataFrame:
    """Fit each group of rows that agree in the columns `by`. The rows may come in any order.

    The result has a row for each group and term, sorted by key: the keys, the columns of a fit's
    `table()`, `nobs` and `r2`. Whatever a group's rows do not determine is null.

    Parameters
    ----------
    formula
        The model in R's notation.
    source
        The rows.
    by
        The column, or columns, that tell the groups apart.
    level
        The confidence intervals' coverage.
    rank_tol
        As for `fit`.
    time, step
        For lag, lead and diff, which stay within a group: the rows' times, and a period's length.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> rows["g"] = list("aaabbb")
    >>> gr.fit_groups("y ~ x", rows, by="g")["estimate"].round(2).to_list()
    [0.7, 1.65, -0.05, 2.05]
    """
    refuse_parts(formula, "fit_groups")
    parsed = options_of({**options, "time": time, "step": step})
    if not (keys := column_names("by", by)):
        raise GramianError("by must name at least one column to group the rows by.")
    require_distinct((*keys, "term", *STATISTICS, "nobs", "r2"))
    distributions.critical_value(level, 1)  # refuse a bad level before the rows are read
    require_classical_errors(parsed)
    rank_tol = checked_tolerance(rank_tol)
    rows = open_rows(formula, source, parsed, keys, by=keys)
    if (coded := _text_keys(source, rows, keys)) is not None:
        numbered = cast(pl.DataFrame, source).with_columns(column.to_physical() for column in coded)
        rows = open_rows(formula, numbered, parsed, keys, by=keys)
    work = partial(summarize_groups, rows.encoder, keys)
    groups = rows.executor.in_parts(work, partitions_of(rows, keys, verbatim=keys))
    account_for(rows, groups.counts, keys)
    labels = _joined_keys(groups.keys, _may_be_text(source, rows, parsed))
    for column in () if coded is None else coded:
        names = column.unique()
        text = labels[column.name].replace_strict(names.to_physical(), names.cast(str))
        labels = labels.with_columns(text)
    assert groups.states is not None
    return _table(groups.states, labels, level, rank_tol, Threads(rows.executor.count))
