"""Predictions as a stream of frames, for one response or several in one pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from gramian.design.encoding import Encoder
from gramian.errors import GramianError
from gramian.gram.algebra import Floats
from gramian.inference.prediction import Predictions, Predictor
from gramian.models.options import column_names
from gramian.models.placing import Finish, warn_of_undetermined
from gramian.passes import Rows
from gramian.sources import fork
from gramian.sources.chunk import Chunk

if TYPE_CHECKING:
    import polars as pl


class Outputs(NamedTuple):
    """A response's columns: the mean, and the interval if there are `bounds` to give it."""

    names: Sequence[str]
    predictor: Predictor
    combinations: Floats
    bounds: Finish | None


def kept_columns(out: Any, keep: Any, interval: str | None, weights: Any) -> tuple[str, ...]:
    """Check how `predict` was asked for its output, and give the columns to copy."""
    kept = column_names("keep", keep)
    if out is None and (kept or interval):
        raise GramianError("keep= and interval= need out=. In memory, use the method interval.")
    if weights is not None and interval != "prediction":
        raise GramianError("Weights matter only to prediction intervals.")
    return kept


def require_apart(kept: Sequence[str], results: Sequence[str]) -> None:
    if clash := set(kept) & set(results):
        raise GramianError(f"The kept column {clash.pop()!r} has the name of a result.")


def _apply_each(
    encoder: Encoder, each: Sequence[tuple[Predictor, Floats]], chunk: Chunk
) -> tuple[list[Predictions], Any]:
    assert encoder.known is not None
    parts = []
    for predictor, combinations in each:
        known = predictor.known(encoder.known.refuse_unseen)
        own = replace(encoder, formula=known.layout.formula, known=known)
        parts.append(predictor.apply(own, combinations, chunk))
    return parts, chunk.verbatim


def prediction_frames(
    outputs: Sequence[Outputs], rows: Rows, keep: tuple[str, ...]
) -> Iterator[pl.DataFrame]:
    polars, names = fork.polars(), [name for each in outputs for name in each.names]
    require_apart(keep, names)
    step = partial(_apply_each, rows.encoder, [(o.predictor, o.combinations) for o in outputs])
    undetermined, empty = 0, True
    for parts, kept in rows.map(step, keep):
        columns = []
        for each, part in zip(outputs, parts, strict=True):
            columns += [part.values[0], *(each.bounds(part).T if each.bounds else ())]
        frame = polars.DataFrame(dict(zip(names, columns, strict=True)), nan_to_null=True)
        yield frame if kept is None else kept.hstack(frame)
        undetermined, empty = undetermined + parts[0].undetermined, False
    if empty:
        types = dict.fromkeys(keep, polars.String) | dict.fromkeys(names, polars.Float64)
        yield polars.DataFrame(schema=types)
    warn_of_undetermined(undetermined)
