"""A least-squares fit at each row, on the rows that lead up to it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from gramian.design.layout import Indices
from gramian.errors import GramianError
from gramian.gram.algebra import Floats
from gramian.gram.gram import Counts
from gramian.gram.pieces import Functions, Piece, partitions_of, piece_of
from gramian.gram.series import Batch, Series, joined
from gramian.gram.states import States, empty_states, share_rows, share_runs
from gramian.kernels.lane_fits import Plan
from gramian.kernels.many import expand, slide
from gramian.models.many import account_for, open_rows, require_classical_errors, require_distinct
from gramian.models.options import Options, checked_tolerance, column_names, real, whole
from gramian.passes import Rows, Threads
from gramian.solvers.many import plan_of
from gramian.sources.fork import polars
from gramian.sources.writing import write_frames

if TYPE_CHECKING:
    import polars as pl

_LONGEST = 2**60


@dataclass(frozen=True)
class _Window:
    rows: int | None
    """None if it expands."""
    forgetting: float
    least: int


def _window(window: Any, forgetting: Any, min_rows: Any) -> _Window:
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
    rows: Rows, read: Callable[[], Iterator[Piece]]
) -> tuple[Functions, Iterator[Piece]]:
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


def _slide(
    states: States, plan: Plan, window: int, batch: Batch, out: Floats, threads: Threads
) -> None:
    def work(start: int, stop: int) -> None:
        shape, (records, _, _, positions, targets) = states.shape, batch
        queue = empty_states(shape, 1)
        slide(shape, plan, records, positions, targets, (start, stop), window, queue, out)

    share_rows(threads, work, 0, len(batch.targets))


def _expand(
    states: States, plan: Plan, factor: float, batch: Batch, out: Floats, threads: Threads
) -> None:
    def work(series: Indices, bounds: Indices) -> None:
        shape, records, targets = states.shape, batch.records, batch.targets
        queue = empty_states(shape, 1)
        expand(shape, plan, states.values, records, series, bounds, targets, factor, queue, out)

    states.reserve(int(batch.series.max(initial=0)) + 1)
    share_runs(threads, work, batch.series, batch.bounds)


def _frames(
    rows: Rows,
    window: _Window,
    by: tuple[str, ...],
    time: str | None,
    keep: tuple[str, ...],
    stderr: bool,
    rank_tol: float | None,
) -> Iterator[pl.DataFrame]:
    pl = polars()

    def read() -> Iterator[Piece]:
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
            kept.append(piece.chunk.verbatim)
            counts, count = counts.plus(piece.counts), count + piece.chunk.rows
        # History is sorted afresh with each batch, so a long one waits for as many new rows.
        if not count or (piece and history and count < len(history[0].targets)):
            continue
        batch, out = joined(history + batches), np.full((len(names), count), np.nan)
        if window.rows is None:
            _expand(states, plan, window.forgetting, batch, out, rows.executor)
        else:
            _slide(states, plan, window.rows, batch, out, rows.executor)
            history = [batch.history(window.rows)]
        frame = pl.DataFrame(dict(zip(names, out, strict=True)), nan_to_null=True)
        yield pl.concat(kept, how="vertical_relaxed").hstack(frame) if keep else frame
        batches, kept, count = [], [], 0
    account_for(rows, counts)


def rolling(
    formula: str,
    source: Any,
    /,
    window: int | Literal["expanding"] | None = None,
    *,
    forgetting: float | None = None,
    min_rows: int | None = None,
    by: str | Sequence[str] | None = None,
    time: str | None = None,
    stderr: bool = False,
    keep: str | Sequence[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    rank_tol: float | None = None,
    **options: Unpack[Options],
) -> Any:
    """Fit the `window` rows that end at each row, or with `"expanding"` all rows so far.

    `forgetting` multiplies the weights of all earlier rows at each new one. With `by`, each series
    has windows of its own. `time` names a column that must not decrease within a series.

    The result is a Polars frame with a row for each input row: the `keep` columns, one for each
    coefficient, and with `stderr` one for its standard error. It is null until a window has
    `min_rows` rows, and where they do not determine a coefficient. Given `out`, a CSV or Parquet
    file, the rows are streamed there instead.
    """
    moving, keys = _window(window, forgetting, min_rows), column_names("by", by)
    if time is not None and not isinstance(time, str):
        raise GramianError("time must be a column's name.")
    if stderr:
        require_classical_errors(options)
    kept, rank_tol = column_names("keep", keep), checked_tolerance(rank_tol)
    rows = open_rows(formula, source, options, (*keys, *column_names("time", time))).in_sequence()
    frames = _frames(rows, moving, keys, time, kept, bool(stderr), rank_tol)
    if out is not None:
        return write_frames(frames, out, rows.source)
    return polars().concat(list(frames), how="vertical_relaxed")
