"""Running sums: the moments of a few functions, in a frame of their own that follows their rows.

A *state* is a row of doubles, all zero when it is empty: a header, then each variable's origin (in
two parts), scale and rounding, then the lower triangle of the moments, high parts and low.

The origin is the mean of rows that hold at least 1/`_DRIFT` of the weight, so it lies within a few
dozen spreads of the mean. Neither it nor a scale ever comes from a row outside the fit.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import add, add_product
from gramian.kernels.arithmetic.lanes import (
    WIDTH,
    at,
    lane_sum,
    larger_magnitude,
    load,
    round_up,
    splat,
    store,
)
from gramian.kernels.compiler import Pointer, helper
from gramian.kernels.rowwise.frame import exponent_of, power_of_two
from gramian.kernels.rowwise.maps import SOURCE, TARGET, VARIABLE

ROWS, NOBS, ANCHOR, ROOM, WEIGHT_SCALE, GROWTH = range(6)
"""The header. `ANCHOR` is the scaled weight of the rows whose mean is the origin, and `ROOM` how
much more may come before it moves. Old rows are forgotten by giving new ones more weight: `GROWTH`
times their own."""
HEADER = 8
ORIGINS, ORIGIN_LOWS, SCALES, ROUNDINGS = range(4)

_DRIFT = 512.0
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


@helper
def part(shape: Shape, which: int) -> int:
    return HEADER + which * shape.span


@helper
def place(shape: Shape, i: int, j: int) -> int:
    return shape.starts[max(i, j)] + min(i, j)


@helper
def reframing_size(shape: Shape) -> int:
    """The work of `recentre` and `merge`: a frame, and a ratio for each function."""
    return ROUNDINGS * shape.span + round_up(shape.size, WIDTH)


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
def recentre(shape: Shape, state: Pointer, record: Pointer, low: int, work: Pointer) -> None:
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
        frame = work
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
