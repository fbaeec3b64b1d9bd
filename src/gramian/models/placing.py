"""Results for each row that stay where the rows are: on their device, or lazy in a Dask graph."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from gramian.errors import warn
from gramian.gram.algebra import Floats
from gramian.inference.device import applies_on_device, device_predictions
from gramian.inference.prediction import Predictions, Predictor
from gramian.passes import Rows
from gramian.present.summary import counted
from gramian.sources.chunk import Chunk
from gramian.sources.device import DeviceSource
from gramian.sources.foreign import from_extra, is_dask, namespace
from gramian.sources.shards import Shards

Finish = Callable[[Predictions], Any]


def warn_of_undetermined(count: int) -> None:
    if count:
        warn(
            f"The fit cannot determine {counted(count, 'row')}, given NaN: in the data it was "
            "fitted to, the aliased columns always went with others in a way that they do not here."
        )


def means_of(predictions: Predictions) -> Any:
    return predictions.values[0]


def _finished(finish: Finish, predictions: Predictions) -> Any:
    warn_of_undetermined(predictions.undetermined)
    return finish(predictions)


def _of_chunk(finish: Finish, step: Callable[[Chunk], Predictions], chunk: Chunk) -> Any:
    return _finished(finish, step(chunk))


def placed(predictor: Predictor, rows: Rows, combinations: Floats, finish: Finish) -> Any:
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


def as_columns(results: list[Any]) -> Any:
    """Several models' values for the same rows, side by side and where they are."""
    if is_dask(results[0]):
        return from_extra("dask.array", "dask").stack(results, 1, allow_unknown_chunksizes=True)
    return namespace(results[0]).stack(results, axis=1)
