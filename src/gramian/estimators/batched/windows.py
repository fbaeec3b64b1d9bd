"""A least-squares fit at each row, on the rows that lead up to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Literal, Unpack, overload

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
from gramian.gram.batched.lane_plan import plan_of
from gramian.gram.batched.series import Batch, Series, joined
from gramian.gram.batched.small_fits import expand_windows, slide_windows
from gramian.gram.batched.sorted_records import Functions, SortedChunk, partitions_of, piece_of
from gramian.gram.batched.states import States
from gramian.gram.counts import Counts
from gramian.io.lazy_polars import pl
from gramian.io.output import StrPath, write_frames
from gramian.options import (
    Data,
    Names,
    RowKeywords,
    checked_tolerance,
    column_names,
    documented,
    options_of,
    real,
    whole,
)

_LONGEST = 2**60


@dataclass(frozen=True)
class _Window:
    rows: int | None
    """None if it expands."""
    forgetting: float
    least: int


def _window(window: object, forgetting: object, min_rows: object) -> _Window:
    least = None if min_rows is None else min(whole("min_rows", min_rows), _LONGEST)
    if window is None and forgetting is None:
        raise GramianError(
            'Give window= a number of rows or "expanding", or give forgetting= (--window, '
            "--forgetting)."
        )
    if isinstance(window, str) and window != "expanding":
        raise GramianError(f'window must be a number of rows or "expanding", not {window!r}.')
    if window is None or isinstance(window, str):
        factor = 1.0 if forgetting is None else real("forgetting", forgetting, strictly=True)
        if factor > 1:
            raise GramianError(f"forgetting must be at most 1, as 0.99 is; it is {forgetting!r}.")
        return _Window(None, factor, least or 1)
    rows = min(whole("window", window), _LONGEST)
    if forgetting is not None:
        raise GramianError("forgetting applies to all earlier rows, so give no window with it.")
    if least is not None and least > rows:
        raise GramianError(f"min_rows is {least:,}, but the window holds only {rows:,} rows.")
    return _Window(rows, 1.0, least or rows)


def _functions_first(
    rows: Rows, read: Callable[[], Iterator[SortedChunk]]
) -> tuple[Functions, Iterator[SortedChunk]]:
    """The result's columns must be known before its first row, so factors take a pass of their own.

    If the source can be read only once, its pieces are held instead.
    """
    pieces, counts, functions, held = read(), Counts(), None, []
    for piece in pieces:
        counts = counts.plus(piece.counts)
        if piece.functions is not None:
            functions = (functions or piece.functions).joined(piece.functions, piece.chunk.origin)
        if not (functions and functions.levels and rows.source.repeatable):
            held.append(piece)
        if functions and not functions.levels:
            break
    if functions is None:
        account_for(rows, counts)
    assert functions is not None
    if functions.levels and rows.source.repeatable:
        return functions, read()
    return functions, chain((held.pop(0) for _ in range(len(held))), pieces)


def _frames(
    rows: Rows,
    window: _Window,
    by: tuple[str, ...],
    time: str | None,
    keep: tuple[str, ...],
    stderr: bool,
    rank_tol: float | None,
) -> Iterator[pl.DataFrame]:

    def read() -> Iterator[SortedChunk]:
        partitions = partitions_of(rows, by, () if time is None else (time,), keep)
        step = partial(piece_of, rows.encoder, by, True, None)
        return filter(None, rows.executor.map(step, partitions))

    functions, pieces = _functions_first(rows, read)
    names, plan = plan_of(functions.layout, functions.levels, rank_tol)
    if window.rows is not None and window.rows < len(names):
        raise GramianError(
            f"A window of {window.rows:,} is too short to fit {len(names):,} coefficients."
        )
    names += tuple(f"{name}_std_error" for name in names if stderr)
    require_distinct((*keep, *names))
    series = Series(functions, time, window.least, rows.encoder.weight_kind == "frequency")
    states, counts = States(functions), Counts()
    history: list[Batch] = []
    batches, kept, count = [], [], 0
    for piece in chain(pieces, [None]):
        if piece is not None:
            batches.append(series.batch_of(piece, count))
            if piece.chunk.verbatim is not None:
                kept.append(piece.chunk.verbatim)
            counts, count = counts.plus(piece.counts), count + piece.chunk.rows
        # History is sorted afresh with each batch, so a long one waits for as many new rows.
        if not count or (piece and history and count < len(history[0].targets)):
            continue
        batch, out = joined(history + batches), np.full((len(names), count), np.nan)
        if window.rows is None:
            expand_windows(states, plan, window.forgetting, batch, out, rows.executor)
        else:
            slide_windows(states, plan, window.rows, batch, out, rows.executor)
            history = [batch.history(window.rows)]
        frame = pl.DataFrame(dict(zip(names, out, strict=True)), nan_to_null=True)
        yield pl.concat(kept, how="vertical_relaxed").hstack(frame) if keep else frame
        batches, kept, count = [], [], 0
    account_for(rows, counts)


class WindowKeywords(RowKeywords, total=False):
    """The keywords of `rolling`, for its overloads."""

    forgetting: float | None
    min_rows: int | None
    by: Names | None
    time: str | None
    step: str | float | None
    stderr: bool
    keep: Names | None
    rank_tol: float | None


Length = int | Literal["expanding"] | None


@overload
def rolling(
    formula: str, source: Data, /, window: Length = ..., **options: Unpack[WindowKeywords]
) -> pl.DataFrame: ...


@overload
def rolling(
    formula: str,
    source: Data,
    /,
    window: Length = ...,
    *,
    out: StrPath,
    **options: Unpack[WindowKeywords],
) -> None: ...


@documented
def rolling(
    formula: str,
    source: Data,
    /,
    window: int | Literal["expanding"] | None = None,
    *,
    forgetting: float | None = None,
    min_rows: int | None = None,
    by: Names | None = None,
    time: str | None = None,
    step: str | float | None = None,
    stderr: bool = False,
    keep: Names | None = None,
    out: StrPath | None = None,
    rank_tol: float | None = None,
    **options: Unpack[RowKeywords],
) -> pl.DataFrame | None:
    """Fit the rows that end at each row.

    The result is a Polars frame with a row for each input row, and a column for each coefficient.
    It is null until a window has `min_rows` rows, and where they do not determine a coefficient.

    Parameters
    ----------
    formula
        The model in R's notation.
    source
        The rows, in order of time.
    window
        How many rows a window holds, or "expanding" for all rows so far.
    forgetting
        Instead of a window: multiply the weights of all earlier rows by this at each new one.
    min_rows
        Give a result once a window has this many rows; by default, once it is full.
    by
        Columns that tell series apart, each with windows of its own.
    time
        A column that must not decrease within a series. Lags are counted in its periods.
    step
        For lag, lead and diff, a period's length.
    stderr
        Add the coefficients' standard errors.
    keep
        Columns to copy, before the others.
    out
        A CSV or Parquet path. The rows are streamed there, and nothing is returned.
    rank_tol
        As for `fit`.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> gr.rolling("y ~ x", rows, window=4)["x"].round(2).to_list()
    [None, None, None, 1.98, 1.96, 2.2]
    """
    refuse_parts(formula, "rolling")
    parsed = options_of({**options, "step": step})
    moving, keys = _window(window, forgetting, min_rows), column_names("by", by)
    if time is not None and not isinstance(time, str):
        raise GramianError("time must be a column's name.")
    if stderr:
        require_classical_errors(parsed)
    kept, rank_tol = column_names("keep", keep), checked_tolerance(rank_tol)
    reserved = (*keys, *column_names("time", time))
    rows = open_rows(formula, source, parsed, reserved, time=time, by=keys).in_sequence()
    frames = _frames(rows, moving, keys, time, kept, bool(stderr), rank_tol)
    if out is not None:
        write_frames(frames, out, rows.source)
        return None
    return pl.concat(list(frames), how="vertical_relaxed")
