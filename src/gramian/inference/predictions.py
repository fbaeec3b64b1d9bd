"""A result for each row: as an array where the rows are, lazy in a Dask graph, or as frames."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from gramian.errors import GramianError, counted, warn
from gramian.execution.rows import Rows
from gramian.gram.projection.device_predictor import applies_on_device, device_predictions
from gramian.gram.projection.predictor import Predictions, Predictor, Score
from gramian.io.chunk import Chunk
from gramian.io.foreign import from_extra, is_dask, namespace
from gramian.io.lazy_polars import pl
from gramian.io.memory.arrays import ArrayColumns, ArraySource
from gramian.io.memory.device import DeviceSource
from gramian.io.memory.sparse import SparseSource
from gramian.io.shards import Shards
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import Encoder

Finish = Callable[[Predictions], Floats]


def warn_of_undetermined(count: int) -> None:
    if count:
        warn(
            f"The fit cannot determine {counted(count, 'row')}, given NaN: in the data it was "
            "fitted to, the aliased columns always went with others in a way that they do not here."
        )


def means_of(predictions: Predictions) -> Floats:
    return cast(Floats, predictions.values[0])


def _finished(finish: Finish, predictions: Predictions) -> Floats:
    warn_of_undetermined(predictions.undetermined)
    return finish(predictions)


def _of_chunk(finish: Finish, step: Callable[[Chunk], Predictions], chunk: Chunk) -> Floats:
    return _finished(finish, step(chunk))


def _placed(predictor: Predictor, rows: Rows, combinations: Floats, finish: Finish) -> Any:
    """A device's array or a Dask array, as the rows are. None if they are on the host or in files.

    `finish` gives a value for each row of the means alone, and two if there is a whitener too.
    """
    source, encoder = rows.source, rows.encoder
    step = partial(_of_chunk, finish, partial(predictor.apply, encoder, combinations))
    if type(source) is DeviceSource:
        columns = source.columns
        if applies_on_device(predictor, combinations):
            return _finished(finish, device_predictions(predictor, encoder, combinations, columns))
        return columns.xp.concat([columns.sent(part) for part in rows.map(step)])
    if source.paths or not hasattr(rows.executor, "lazily"):
        return None
    if not isinstance(shards := rows.partitions(), Shards):
        return None
    return rows.executor.lazily(step, shards, () if combinations.shape[1] == 1 else (2,))


def _predict_in_place(
    predictor: Predictor, rows: Rows, combinations: Floats, out: Floats, chunk: Chunk
) -> Predictions:
    assert isinstance(chunk.columns, ArrayColumns)
    return predictor.apply(rows.encoder, combinations, chunk, out, chunk.columns.start)


def on_host(predictor: Predictor, rows: Rows, combinations: Floats) -> Predictions:
    """All rows' results. Bare arrays' are written in place, since their count is known."""
    height = min(combinations.shape[1], 2)
    if isinstance(rows.source, SparseSource) and combinations is predictor.mean:
        means = predictor.sparse_means(rows.source)
        if means is not None:
            return Predictions(means[None])
    if isinstance(rows.source, ArraySource):
        values = np.empty((height, rows.source.rows))
        parts = list(rows.map(partial(_predict_in_place, predictor, rows, combinations, values)))
    else:
        parts = list(rows.map(partial(predictor.apply, rows.encoder, combinations)))
        pieces = [part.values for part in parts] or [np.empty((height, 0))]
        values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)
    warn_of_undetermined(sum(part.undetermined for part in parts))
    weights = [part.weights for part in parts if part.weights is not None]
    doubts = [part.doubt for part in parts if part.doubt is not None]
    return Predictions(
        values, 0, *(np.concatenate(own) if own else None for own in (weights, doubts))
    )


def for_each_row(predictor: Predictor, rows: Rows, combinations: Floats, finish: Finish) -> Floats:
    """The array is of the rows' kind: NumPy's, a device's or Dask's."""
    result = _placed(predictor, rows, combinations, finish)
    return cast(
        Floats, finish(on_host(predictor, rows, combinations)) if result is None else result
    )


class Outputs(NamedTuple):
    """A response's columns: the mean, and the interval if there are `bounds` to give it."""

    names: Sequence[str]
    predictor: Predictor
    combinations: Floats
    bounds: Finish | None


def require_apart(kept: Sequence[str], results: Sequence[str]) -> None:
    if clash := set(kept) & set(results):
        raise GramianError(f"The kept column {clash.pop()!r} has the name of a result.")


def _for_response(encoder: Encoder, predictor: Predictor) -> Encoder:
    assert encoder.known is not None
    known = predictor.known(encoder.known.refuse_unseen)
    known = known._replace(as_reference=encoder.known.as_reference)
    return replace(encoder, formula=known.layout.formula, known=known)


def as_columns(outputs: Sequence[Outputs], rows: Rows) -> Floats:
    """Several responses' means for rows that can be read again, side by side and where they are."""
    results = []
    for each in outputs:
        own = rows._replace(encoder=_for_response(rows.encoder, each.predictor))
        results.append(for_each_row(each.predictor, own, each.combinations, means_of))
    if is_dask(results[0]):
        return cast(
            Floats,
            from_extra("dask.array", "dask").stack(results, 1, allow_unknown_chunksizes=True),
        )
    return cast(Floats, namespace(results[0]).stack(results, axis=1))


def _apply_each(
    encoder: Encoder, each: Sequence[tuple[Predictor, Floats]], chunk: Chunk
) -> tuple[list[Predictions], pl.DataFrame | None]:
    parts = [p.apply(_for_response(encoder, p), combinations, chunk) for p, combinations in each]
    return parts, chunk.verbatim


def prediction_frames(
    outputs: Sequence[Outputs], rows: Rows, keep: tuple[str, ...]
) -> Iterator[pl.DataFrame]:
    names = [name for each in outputs for name in each.names]
    require_apart(keep, names)
    step = partial(_apply_each, rows.encoder, [(o.predictor, o.combinations) for o in outputs])
    undetermined, empty = 0, True
    for parts, kept in rows.map(step, keep):
        columns = []
        for each, part in zip(outputs, parts, strict=True):
            columns += [part.values[0], *(each.bounds(part).T if each.bounds else ())]
        frame = pl.DataFrame(dict(zip(names, columns, strict=True)), nan_to_null=True)
        yield frame if kept is None else kept.hstack(frame)
        undetermined, empty = undetermined + parts[0].undetermined, False
    if empty:
        types = dict.fromkeys(keep, pl.String) | dict.fromkeys(names, pl.Float64)
        yield pl.DataFrame(schema=types)
    warn_of_undetermined(undetermined)


def _errors_of_chunk(predictor: Predictor, encoder: Encoder, chunk: Chunk) -> Floats:
    """The undetermined rows, and the weighted sums of 1, y, y² and e², in the model's frame."""
    block = encoder.encode(chunk, True)
    if block.layout is None:
        return np.zeros(5)
    means = predictor.apply(replace(encoder, with_response=False), predictor.mean, chunk)
    weights = np.ones(chunk.rows) if block.held[0] is None else block.held[0].astype(float)
    used = (weights > 0) & ~np.isnan(means.values[0])
    y, errors = predictor.deviations(block, means.values[0])[:, used]
    sums = [np.einsum("i,i", weights[used], each) for each in (y**0, y, y * y, errors * errors)]
    return np.array([means.undetermined, *sums])


def score_by_rows(predictor: Predictor, rows: Rows) -> Score | None:
    """For absorbed effects, which no Gram of the rows holds. None if some are not determined."""
    sums = rows.reduce(partial(_errors_of_chunk, predictor, rows.encoder), np.zeros(5))
    if not sums[1]:
        raise GramianError("There are no rows to score.")
    _, mean, square, error = (sums[1:] / sums[1]).tolist()
    variance, rmse = square - mean * mean, math.ldexp(math.sqrt(error), predictor.exponent)
    return None if sums[0] else Score(rmse, 1 - error / variance if variance > 0 else math.nan)


def _of_used_rows(
    predictor: Predictor, encoder: Encoder, fitted: bool, chunk: Chunk
) -> Predictions:
    if (block := encoder.encode(chunk, True)).layout is None:
        return Predictions(np.full((1, chunk.rows), np.nan))
    refuse = bool(encoder.known and encoder.known.refuse_unseen)
    return predictor.in_used_rows(block, chunk, refuse, fitted)


def in_used_rows(predictor: Predictor, rows: Rows, fitted: bool) -> Floats:
    """The fitted means, or else the residuals, with NaN in each row that the encoder drops."""
    parts = list(rows.map(partial(_of_used_rows, predictor, rows.encoder, fitted)))
    warn_of_undetermined(sum(part.undetermined for part in parts))
    return np.concatenate([np.empty(0), *(part.values[0] for part in parts)])
