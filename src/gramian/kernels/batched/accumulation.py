"""Add records to running sums, in double-double."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import Operand, Pair, multiply, renormalize, two_sum
from gramian.kernels.arithmetic.lanes import (
    LINE,
    WIDTH,
    at,
    fma,
    lane_sum,
    larger_magnitude,
    load,
    round_up,
    splat,
    store,
    truncate,
    where_positive,
)
from gramian.kernels.batched.running_sums import (
    GROWTH,
    HEADER,
    NOBS,
    ROOM,
    ROUNDINGS,
    ROWS,
    SCALES,
    WEIGHT_SCALE,
    Shape,
    recentre,
    reframing_size,
)
from gramian.kernels.compiler import Pointer, helper
from gramian.kernels.rowwise.moments import COLUMN, FIRST, TABLE
from gramian.kernels.rowwise.packing import FLOAT64_ROUNDING

_ROWS_AHEAD = 16
_LARGEST_SCALED = 2.0**16


class Records(NamedTuple):
    """Records, as `kernels.batched.records` describes them, and how to take them."""

    values: NDArray[np.float64]
    low: int
    """Where a record's low parts start; 0 if it has none."""
    roundings: NDArray[np.float64]
    """What each variable's type may carry, padded to whole lanes."""
    counted: bool
    """Whether weights are frequencies."""


@helper
def work_size(shape: Shape) -> int:
    return shape.span + reframing_size(shape) + 4 * _ROWS_AHEAD * round_up(shape.size, WIDTH)


@helper
def _fits_frame(state: Pointer, span: int, record: Pointer) -> bool:
    zero, scales = splat(0.0), at(state, HEADER + SCALES * span)
    peak = zero
    for j in range(0, span, WIDTH):
        peak = larger_magnitude(peak, load(record, j) * load(scales, j))
    small = lane_sum(where_positive(peak - splat(_LARGEST_SCALED), peak, zero)) == 0.0
    return small & (record[0] * state[WEIGHT_SCALE] * state[GROWTH] < state[ROOM])


@helper
def _shifted(frame: Pointer, span: int, record: Pointer, low: int) -> Pair:
    """A lane's worth of variables in the frame. Both pointers are at the first of them."""
    zero, scale = splat(0.0), load(frame, SCALES * span)
    below = load(record, low) if low else zero
    high, rest = two_sum(load(record, 0) * scale, splat(-0.0) - load(frame, 0) * scale)
    return two_sum(high, rest + (below - load(frame, span)) * scale)


@helper
def _note_rounding(found: Pointer, value: Operand, level: Operand) -> None:
    """Floats carry their type's rounding unless all are whole and the type counts that far."""
    zero = splat(0.0)
    counts_to = where_positive(level - splat(FLOAT64_ROUNDING), splat(2.0**24), splat(2.0**53))
    doubt = larger_magnitude(larger_magnitude(zero, value) - counts_to, value - truncate(value))
    # In the other order this becomes a masked store, which is slow on AMD's processors.
    store(found, 0, larger_magnitude(where_positive(doubt, level, zero), load(found, 0)))


@helper
def _accumulated(
    before: Operand, low: Operand, a: Operand, a_low: Operand, b: Operand, b_low: Operand
) -> Pair:
    """`add_product` with half the additions: one FMA finds two errors. The low part may grow."""
    total = before + a * b
    taken = total - before
    error = fma(a, b, splat(-0.0) - taken) + (before - (total - taken))
    return total, low + fma(a_low, b, fma(a, b_low, error))


@helper
def _store(moments: Pointer, low: int, total: Pair) -> None:
    high, rest = renormalize(total[0], total[1])
    store(moments, 0, high)
    store(moments, low, rest)


@helper
def _derive(shape: Shape, record: Pointer, values: Pointer, padded: int) -> None:
    """Products of the variables, and those in the record's cells."""
    parents, entries, lows = shape.parents, shape.entries, at(values, padded)
    for j in range(len(parents)):
        a, b, to = parents[j, 0], parents[j, 1], shape.variables + j
        high, rest = multiply(values[a], lows[a], values[b], lows[b])
        values[to], lows[to] = renormalize(high, rest)
    for j in range(shape.variables + len(parents), shape.size):
        values[j] = lows[j] = 0.0
    for e in range(len(entries)):
        to = entries[e, FIRST] + int(record[shape.variables + entries[e, TABLE]])
        values[to], lows[to] = values[entries[e, COLUMN]], lows[entries[e, COLUMN]]


@helper
def prepare(work: Pointer) -> None:
    """Make `work_size` zeros ready for `add_records`: their first lanes become the constant."""
    work[0] = 1.0


@helper
def _add_row(state: Pointer, starts: Pointer, size: int, low: int, row: Pointer) -> None:
    """`row` holds the functions' values, and those times the weight, each in two parts."""
    padded = round_up(size, WIDTH)
    for j in range(0, padded, WIDTH):
        high, rest = load(row, j), load(row, padded + j)
        for i in range(j, size):
            if i < LINE or row[2 * padded + i] != 0.0:  # most of a factor's functions are zero
                by, by_low = splat(row[2 * padded + i]), splat(row[3 * padded + i])
                moments = at(state, starts[i] + j)
                before, below = load(moments, 0), load(moments, low)
                _store(moments, low, _accumulated(before, below, by, by_low, high, rest))


@helper
def _add_rows(
    state: Pointer, starts: Pointer, size: int, low: int, rows: Pointer, count: int
) -> None:
    """The same for several rows, over which each sum stays in registers."""
    padded = round_up(size, WIDTH)
    for i in range(size):
        for j in range(0, i + 1, WIDTH):
            moments = at(state, starts[i] + j)
            high, rest, place = load(moments, 0), load(moments, low), 0
            while place < 4 * padded * count:  # a counted loop is unrolled, and then spills
                row, place = at(rows, place), place + 4 * padded
                by, by_low = splat(row[2 * padded + i]), splat(row[3 * padded + i])
                high, rest = _accumulated(
                    high, rest, by, by_low, load(row, j), load(row, padded + j)
                )
            _store(moments, low, (high, rest))


@helper
def add_records(
    shape: Shape, state: Pointer, records: Records, start: int, stop: int, work: Pointer
) -> None:
    """A few rows are put in the frame before any is multiplied, so that their steps overlap."""
    zero, padded, span = splat(0.0), round_up(shape.size, WIDTH), shape.span
    spare = at(work, span)
    rows = at(spare, reframing_size(shape))
    while start < stop:
        ready = 0
        while start < stop and ready < _ROWS_AHEAD:
            record = at(records.values, start * records.values.shape[1])
            if not record[0] > 0.0:
                start += 1
                continue
            if not _fits_frame(state, span, record):
                if ready:
                    break
                recentre(shape, state, record, records.low, spare)
            values = at(rows, 4 * padded * ready)
            for j in range(0, span, WIDTH):
                frame = at(state, HEADER + j)
                high, rest = _shifted(frame, span, at(record, j), records.low)
                scale = load(frame, SCALES * span)  # 0 for the constant, and past the variables
                store(values, j, where_positive(scale, high, load(work, j)))
                store(values, padded + j, where_positive(scale, rest, zero))
                level = load(at(records.roundings, 0), j)
                _note_rounding(at(frame, ROUNDINGS * span), load(record, j), level)
            if shape.size > shape.variables:
                _derive(shape, record, values, padded)
            weight = record[0] * state[WEIGHT_SCALE] * state[GROWTH]
            for j in range(0, padded, WIDTH):
                high, rest = load(values, j), load(values, padded + j)
                high, rest = multiply(high, rest, splat(weight), zero)
                store(values, 2 * padded + j, high)
                store(values, 3 * padded + j, rest)
            state[ROWS] += 1.0
            state[NOBS] += record[0] if records.counted else 1.0
            state[ROOM] -= weight
            start, ready = start + 1, ready + 1
        starts = at(shape.starts, 0)
        if ready > 1 and not len(shape.entries):
            _add_rows(state, starts, shape.size, shape.low, rows, ready)
        else:
            for row in range(ready):
                _add_row(state, starts, shape.size, shape.low, at(rows, 4 * padded * row))
