"""Driscoll and Kraay's errors: Newey-West on the scores' sums by period."""

from __future__ import annotations

from functools import partial

import numpy as np

from gramian.errors import GramianError
from gramian.execution.rows import Rows
from gramian.gram.projection.whitening import RowsSeen, Slab, Whitening
from gramian.inference.covariance.clustered import ClusterPart, ClusterSums
from gramian.inference.covariance.newey_west import serial_meat
from gramian.inference.panel import Stretch, periods_of, require_present
from gramian.inference.sandwich import ErrorKind, Sandwich
from gramian.io.chunk import Chunk, missing_rows
from gramian.linalg.cross_products import root_of
from gramian.rows.keys import add_by_key, coded
from gramian.rows.lags import times_at
from gramian.rows.order import sortable
from gramian.rows.periods import BY_ROW, Periods


def _sums_of_chunk(
    whitening: Whitening, name: str, periods: Periods | None, chunk: Chunk
) -> ClusterSums:
    found = ClusterSums(RowsSeen(), [])
    missing = missing_rows(chunk.columns[name]) if chunk.rows else None
    for slab in whitening.slabs(chunk):
        require_present(chunk, name, missing, slab)
        times = times_at(chunk, name, slab.rows)
        codes, distinct = coded(periods.numbers(times) if periods else sortable(times))
        sums = np.zeros((len(distinct), whitening.rank))
        add_by_key(sums, codes, slab.values[1:], slab.pulls)
        seen = RowsSeen().with_rows(slab.values[0], slab.weights)
        found += ClusterSums(seen, [ClusterPart([distinct], sums)])
    return found


def driscoll_kraay(rows: Rows, whitening: Whitening, errors: ErrorKind) -> Sandwich:
    """By default, as in fixest, the lags are the fourth root of the periods that have rows."""
    assert errors.time is not None
    periods = periods_of(rows, errors.order)
    step = partial(_sums_of_chunk, whitening, errors.time, periods)
    found = rows.reduce(step, ClusterSums(RowsSeen(), []))
    whitening.require(found.seen)
    times, sums = found.by_name()
    times = times.astype(float) if times.dtype == object else times  # files of unlike types
    order, count = np.argsort(times), len(times)
    gaps = np.diff(times[order], prepend=times.min()) if periods else np.ones(count, np.int64)
    if count < 2:
        raise GramianError(
            f"Driscoll-Kraay errors need several periods, but {errors.time} has one."
        )
    lags = int(count**0.25) if errors.lags is None else errors.lags
    if lags > (span := int(gaps[1:].sum())):
        raise GramianError(f"lags is {lags:,}, but the rows span only {span + 1:,} periods.")
    slab = Slab(slice(count), np.vstack([np.ones(count), sums[order].T]), None)
    stretch = Stretch(slab, np.zeros(count, np.int64), gaps)
    meat = serial_meat(whitening.rank, lags, True, errors.step is not None, [stretch]).products
    assert meat is not None
    errors = errors._replace(
        lags=lags, step=str(periods.step) if periods else BY_ROW, counts=(count,)
    )
    nothing = np.zeros((whitening.rank, 0))
    return Sandwich(errors, root_of(meat), nothing, nothing)
