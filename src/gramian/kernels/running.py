"""Running sums: the moments of a few functions, in a frame of their own that follows their rows.

A *state* is a row of doubles, all zero when it is empty: a header, then each variable's origin (in
two parts), scale and rounding, then the lower triangle of the moments, high parts and low.

The origin is the mean of rows that hold at least 1/`_DRIFT` of the weight, so it lies within a few
dozen spreads of the mean. Neither it nor a scale ever comes from a row outside the fit.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.compiling import Pointer, helper
from gramian.kernels.double_double import Pair, add, add_product, multiply, renormalize, two_sum
from gramian.kernels.frame import exponent_of, power_of_two
from gramian.kernels.lanes import (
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
from gramian.kernels.maps import SOURCE, TARGET, VARIABLE
from gramian.kernels.moments import COLUMN, FIRST, TABLE
from gramian.kernels.packing import FLOAT64_ROUNDING

ROWS, NOBS, ANCHOR, ROOM, WEIGHT_SCALE, GROWTH = range(6)
"""The header. `ANCHOR` is the scaled weight of the rows whose mean is the origin, and `ROOM` how
much more may come before it moves. Old rows are forgotten by giving new ones more weight: `GROWTH`
times their own."""
HEADER = 8
ORIGINS, ORIGIN_LOWS, SCALES, ROUNDINGS = range(4)

_DRIFT = 512.0
_ROWS_AHEAD = 16
_LARGEST_SCALED = 2.0**16
_LARGEST_SCALE = 2.0**1000
_LARGEST_GROWTH = 1e100


class Shape(NamedTuple):
    """A layout's functions, and where a state keeps them."""

    variables: int
    span: int
    """The variables, padded to whole lanes."""
    size: int
    low: int
    """From a moment's high part to its low part."""
    length: int
    starts: NDArray[np.int64]
    """Where each row of the triangle starts. Rows are padded to whole lanes."""
    parents: NDArray[np.int64]
    entries: NDArray[np.int64]
    steps: NDArray[np.int64]


class Records(NamedTuple):
    """Records, as `kernels.records` describes them, and how to take them."""

    values: NDArray[np.float64]
    low: int
    """Where a record's low parts start; 0 if it has none."""
    roundings: NDArray[np.float64]
    """What each variable's type may carry, padded to whole lanes."""
    counted: bool
    """Whether weights are frequencies."""


@helper
def part(shape: Shape, which: int) -> int:
    return HEADER + which * shape.span


@helper
def place(shape: Shape, i: int, j: int) -> int:
    return shape.starts[max(i, j)] + min(i, j)


@helper
def work_size(shape: Shape) -> int:
    return (1 + ROUNDINGS) * shape.span + (1 + 4 * _ROWS_AHEAD) * round_up(shape.size, WIDTH)


@helper
def _spare(shape: Shape, work: Pointer) -> Pointer:
    """Room for a frame, and a ratio for each function."""
    return at(work, shape.span)


@helper
def copy_state(target: Pointer, source: Pointer, length: int) -> None:
    for i in range(0, length, WIDTH):
        store(target, i, load(source, i))


@helper
def clear(state: Pointer, start: int, stop: int) -> None:
    for i in range(start, stop, WIDTH):
        store(state, i, splat(0.0))


@helper
def _scale_for(magnitude: float) -> float:
    return power_of_two(-min(exponent_of(magnitude), 1022)) if magnitude else _LARGEST_SCALE


@helper
def _add_multiple(state: Pointer, low: int, to: int, by: float, by_low: float, of: int) -> None:
    state[to], state[low + to] = add_product(
        state[to], state[low + to], by, by_low, state[of], state[low + of]
    )


@helper
def _reframe(
    shape: Shape, state: Pointer, frame: Pointer, weight_ratio: float, ratios: Pointer
) -> None:
    """Move the moments, in place, to other origins and scales, laid out as a state's are."""
    span, low, steps, old = shape.span, shape.low, shape.steps, at(state, HEADER)
    if state[ROWS]:
        for i in range(shape.size):
            ratios[i] = 1.0
        for step in range(len(steps)):
            v = SCALES * span + steps[step, VARIABLE]
            ratios[steps[step, TARGET]] *= frame[v] / old[v]
        for i in range(shape.size):
            row, ratio = at(state, shape.starts[i]), ratios[i] * weight_ratio
            for j in range(i + 1):
                row[j], row[low + j] = row[j] * ratio * ratios[j], row[low + j] * ratio * ratios[j]
        for step in range(len(steps)):
            target, source, v = steps[step, TARGET], steps[step, SOURCE], steps[step, VARIABLE]
            scale = frame[SCALES * span + v]
            by, by_low = add(
                old[v] * scale, old[span + v] * scale, -frame[v] * scale, -frame[span + v] * scale
            )
            if by == 0.0:
                continue
            # The diagonal takes the product with the source twice: before it moves, and after.
            corner, across = place(shape, target, target), place(shape, target, source)
            _add_multiple(state, low, corner, by, by_low, across)
            for j in range(shape.size):
                if j != target:
                    to, of = place(shape, target, j), place(shape, source, j)
                    _add_multiple(state, low, to, by, by_low, of)
            _add_multiple(state, low, corner, by, by_low, across)
    copy_state(old, frame, ROUNDINGS * span)


@helper
def _recentre(shape: Shape, state: Pointer, record: Pointer, low: int, work: Pointer) -> None:
    """Frame the state about the mean that it will have with this record."""
    span, old, frame = shape.span, at(state, HEADER), work
    total, weight_scale = state[shape.starts[0]], _scale_for(record[0])
    ratio, growth = 0.0, 1.0
    if total:
        weight_scale = min(weight_scale, _scale_for(total / state[GROWTH] / state[WEIGHT_SCALE]))
        shrink = 2 * _scale_for(state[GROWTH])  # a growth of 1 stays 1, which `merge` relies on
        ratio, growth = shrink * weight_scale / state[WEIGHT_SCALE], shrink * state[GROWTH]
    state[GROWTH] = growth
    held, weight = total * ratio, record[0] * weight_scale * state[GROWTH]
    clear(frame, 0, ROUNDINGS * span)
    for v in range(1, shape.variables):
        origin, origin_low = record[v], record[low + v] if low else 0.0
        magnitude = abs(origin)
        if total:
            row, scale = at(state, shape.starts[v]), old[SCALES * span + v]
            mean, mean_low = add(old[v], old[span + v], row[0] / total / scale, 0.0)
            magnitude = max(magnitude, abs(old[v]), math.sqrt(abs(row[v]) / total) / scale)
            half_gap, _ = add(mean / 2, mean_low / 2, -origin / 2, -origin_low / 2)
            if held > weight:
                origin, origin_low, half_gap = mean, mean_low, -half_gap
            move = half_gap * (2 * min(held, weight) / (held + weight))
            origin, origin_low = add(origin, origin_low, move, 0.0)
        frame[v], frame[span + v] = origin, origin_low
        frame[SCALES * span + v] = _scale_for(magnitude)
    _reframe(shape, state, frame, ratio, at(work, ROUNDINGS * span))
    state[ANCHOR], state[WEIGHT_SCALE] = held + weight, weight_scale
    state[ROOM] = _DRIFT * state[ANCHOR] - held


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
def _note_rounding(found: Pointer, value: Any, level: Any) -> None:
    """Floats carry their type's rounding unless all are whole and the type counts that far."""
    zero = splat(0.0)
    counts_to = where_positive(level - splat(FLOAT64_ROUNDING), splat(2.0**24), splat(2.0**53))
    doubt = larger_magnitude(larger_magnitude(zero, value) - counts_to, value - truncate(value))
    store(found, 0, larger_magnitude(load(found, 0), where_positive(doubt, level, zero)))


@helper
def _accumulate(moments: Pointer, low: int, a: Any, a_low: Any, b: Any, b_low: Any) -> None:
    """`add_product` in place, with a third fewer additions: one FMA finds two of its errors."""
    before = load(moments, 0)
    total = before + a * b
    taken = total - before
    error = fma(a, b, splat(-0.0) - taken) + (before - (total - taken))
    high, rest = renormalize(total, error + fma(a_low, b, fma(a, b_low, load(moments, low))))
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
def prepare(shape: Shape, work: Pointer) -> None:
    """Make `work_size` zeros ready for `add_records`: their first lanes become the constant."""
    work[0] = 1.0


@helper
def _add_products(state: Pointer, starts: Pointer, size: int, low: int, row: Pointer) -> None:
    """`row` holds the functions' values, and those times the weight, each in two parts."""
    padded = round_up(size, WIDTH)
    weighted = at(row, 2 * padded)
    for j in range(0, padded, WIDTH):
        high, rest, moments = load(row, j), load(row, padded + j), at(state, j)
        for i in range(j, size):
            if i < LINE or weighted[i] != 0.0:  # most of a factor's functions are zero
                by, by_low = splat(weighted[i]), splat(weighted[padded + i])
                _accumulate(at(moments, starts[i]), low, by, by_low, high, rest)


@helper
def add_records(
    shape: Shape, state: Pointer, records: Records, start: int, stop: int, work: Pointer
) -> None:
    """A few rows are put in the frame before any is multiplied, so that their steps overlap."""
    zero, padded, span = splat(0.0), round_up(shape.size, WIDTH), shape.span
    spare = _spare(shape, work)
    rows = at(spare, ROUNDINGS * span + padded)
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
                _recentre(shape, state, record, records.low, spare)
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
        for row in range(ready):
            values = at(rows, 4 * padded * row)
            _add_products(state, at(shape.starts, 0), shape.size, shape.low, values)


@helper
def forget(state: Pointer, factor: float) -> None:
    state[NOBS] *= factor
    state[GROWTH] = min(state[GROWTH] / factor, _LARGEST_GROWTH)


@helper
def empty_like(shape: Shape, state: Pointer, other: Pointer) -> None:
    """No rows, in the other's frame. It may only be read once the other is added to it."""
    copy_state(state, other, shape.starts[0])
    clear(state, shape.starts[0], shape.length)
    state[ROWS] = state[NOBS] = 0.0


@helper
def _same_frame(shape: Shape, first: Pointer, second: Pointer) -> bool:
    gap = splat(0.0)
    for i in range(HEADER, part(shape, ROUNDINGS), WIDTH):
        gap = larger_magnitude(gap, load(first, i) - load(second, i))
    return (lane_sum(gap) == 0.0) & (first[WEIGHT_SCALE] == second[WEIGHT_SCALE])


@helper
def merge(
    shape: Shape, total: Pointer, first: Pointer, second: Pointer, spare: Pointer, work: Pointer
) -> None:
    """total = first + second, about the origin that has more weight behind it."""
    if not (first[ROWS] and second[ROWS]):
        copy_state(total, first if first[ROWS] else second, shape.length)
        return
    if not _same_frame(shape, first, second):
        if first[ANCHOR] / first[WEIGHT_SCALE] < second[ANCHOR] / second[WEIGHT_SCALE]:
            first, second = second, first
        frame = _spare(shape, work)
        copy_state(frame, at(first, HEADER), ROUNDINGS * shape.span)
        for v in range(part(shape, SCALES), part(shape, ROUNDINGS)):
            frame[v - HEADER] = min(first[v], second[v])
        weight_scale = min(first[WEIGHT_SCALE], second[WEIGHT_SCALE])
        for moved, given in ((total, first), (spare, second)):
            copy_state(moved, given, shape.length)
            ratios = at(frame, ROUNDINGS * shape.span)
            _reframe(shape, moved, frame, weight_scale / given[WEIGHT_SCALE], ratios)
        total[ANCHOR] *= weight_scale / total[WEIGHT_SCALE]
        total[WEIGHT_SCALE] = weight_scale
        first, second = total, spare
    rows, nobs, low = first[ROWS] + second[ROWS], first[NOBS] + second[NOBS], shape.low
    copy_state(total, first, part(shape, ROUNDINGS))
    total[ROWS], total[NOBS], total[ROOM] = rows, nobs, 0.0
    for i in range(part(shape, ROUNDINGS), shape.starts[0], WIDTH):
        store(total, i, larger_magnitude(load(first, i), load(second, i)))
    for i in range(shape.starts[0], shape.starts[0] + low, WIDTH):
        high, rest = add(
            load(first, i), load(first, low + i), load(second, i), load(second, low + i)
        )
        store(total, i, high)
        store(total, low + i, rest)
