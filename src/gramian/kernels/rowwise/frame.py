"""Each variable's origin and binary scale, chosen so that sums of products keep their digits.

A *frame* has a column for each variable and the rows `ORIGIN`, `ORIGIN_LOW`, `EXPONENT` and
`ROUNDING`. A value x enters products as (x - origin) / 2**exponent. `ROUNDING` is the relative
error that the variable's values may carry from having been stored. Variable 0 is the root of the
weight, and has no origin.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import add, divide, two_sum
from gramian.kernels.arithmetic.lanes import at
from gramian.kernels.compiler import Pointer, helper, kernel, kernel_with
from gramian.kernels.rowwise.addresses import ADDRESS, FIELDS, has_low, value_at

ORIGIN, ORIGIN_LOW, EXPONENT, ROUNDING = range(4)
SOUND, BADLY_FRAMED, NOT_FINITE = range(3)
_SMALLEST_EXPONENT = -1000


@helper
def exponent_of(value: float) -> int:
    return max(math.frexp(value)[1], _SMALLEST_EXPONENT) if value else 0


@helper
def power_of_two(exponent: float) -> float:
    return math.ldexp(1.0, int(exponent))


@helper
def _weight(table: Pointer, row: int) -> float:
    return value_at(table, row)[0] if table[ADDRESS] else 1.0


@kernel_with(work=lambda table, rows, step, *_: 3 * len(table) * rows / step)
def survey(
    table: NDArray[np.int64], rows: int, step: int, exact: bool, frame: NDArray[np.float64]
) -> int:
    """Fill `frame` from every `step`-th row, and say how sound those rows are."""
    weights = at(table, 0)
    heaviest, top_weight = 0, 0.0
    for row in range(0, rows, step):
        weight = _weight(weights, row)
        if not 0.0 <= weight < math.inf:
            return NOT_FINITE
        if weight > top_weight:
            heaviest, top_weight = row, weight
    if top_weight == 0.0:
        return BADLY_FRAMED
    frame[EXPONENT, 0] = exponent_of(top_weight) // 2
    for j in range(1, len(table)):
        column = at(table, j * FIELDS)
        # Offsets are taken from the heaviest row, which cannot be many spreads from the mean.
        base, base_low = value_at(column, heaviest)
        exponent = exponent_of(base)
        scale, peak = power_of_two(-exponent), 0.0
        total = first = second = 0.0
        for row in range(0, rows, step):
            weight = _weight(weights, row) / top_weight
            if weight == 0.0:
                continue
            value, value_low = value_at(column, row)
            if not abs(value) < math.inf:
                return NOT_FINITE
            if value != 0.0 and (abs(value) * scale > 4.0 or (base == 0.0 and peak == 0.0)):
                exponent = exponent_of(value)
                ratio = power_of_two(-exponent) / scale if peak else 0.0
                scale = power_of_two(-exponent)
                first, second, peak = first * ratio, second * ratio * ratio, peak * ratio
            offset = (value * scale - base * scale) + (value_low - base_low) * scale
            peak = max(peak, abs(offset))
            total, first = total + weight, first + weight * offset
            second += weight * offset * offset
        mean = first / total
        spread = math.sqrt(max(second / total - mean * mean, 0.0))
        origin, origin_low = two_sum(base * scale, mean + base_low * scale)
        if exact and abs(origin) <= 3.0 * spread:
            origin = origin_low = 0.0  # no shift leaves no remainder to carry
        elif spread > 0.0:
            # An origin of few bits keeps whole numbers' products exact.
            grid = power_of_two(exponent_of(spread) - 4)
            origin, origin_low = np.rint(origin / grid) * grid, np.rint(origin_low / grid) * grid
        frame[ORIGIN, j] = origin / scale
        frame[ORIGIN_LOW, j] = origin_low / scale if has_low(column) else 0.0
        frame[EXPONENT, j] = min(max(exponent + exponent_of(peak), _SMALLEST_EXPONENT), 1023)
    return SOUND


@helper
def judge(moments: Pointer, size: int, variables: int) -> int:
    """Whether products taken in a guessed frame stayed in range, about origins near the means."""
    verdict = SOUND if moments[0] > 1e-50 else BADLY_FRAMED
    for j in range(size):
        row = at(moments, j * size)
        if not row[j] < 1e100:
            return NOT_FINITE
        if 0 < j < variables:
            if row[j] < 1e-30 * moments[0]:
                for i in range(size):
                    if row[i] != 0.0:
                        verdict = BADLY_FRAMED
            elif row[0] * row[0] > 0.99 * row[j] * moments[0]:
                verdict = BADLY_FRAMED
    return verdict


@helper
def _mean(moments: NDArray[np.float64], frame: NDArray[np.float64], j: int) -> tuple[float, float]:
    high, low = divide(moments[0, j, 0], moments[1, j, 0], moments[0, 0, 0], moments[1, 0, 0])
    unit = power_of_two(frame[EXPONENT, j])
    return add(frame[ORIGIN, j], frame[ORIGIN_LOW, j], high * unit, low * unit)


@kernel
def pooled_frame(
    first: NDArray[np.float64],
    first_frame: NDArray[np.float64],
    second: NDArray[np.float64],
    second_frame: NDArray[np.float64],
) -> NDArray[np.float64]:
    """A frame about the weighted mean of two sets of moments, wide enough for both."""
    frame = first_frame.copy()
    frame[EXPONENT, 0] = max(first_frame[EXPONENT, 0], second_frame[EXPONENT, 0])
    weight = first[0, 0, 0] * power_of_two(2 * (first_frame[EXPONENT, 0] - frame[EXPONENT, 0]))
    other = second[0, 0, 0] * power_of_two(2 * (second_frame[EXPONENT, 0] - frame[EXPONENT, 0]))
    for j in range(1, frame.shape[1]):
        a, a_low = _mean(first, first_frame, j)
        b, b_low = _mean(second, second_frame, j)
        if other > weight:
            a, a_low, b, b_low = b, b_low, a, a_low
        half_gap, _ = add(b / 2, b_low / 2, -a / 2, -a_low / 2)
        move = half_gap * (2 * min(weight, other) / (weight + other))
        frame[ORIGIN, j], frame[ORIGIN_LOW, j] = add(a, a_low, move, 0.0)
        # A constant's exponent says nothing of its spread.
        exponent = exponent_of(half_gap) if half_gap else -math.inf
        if first[0, j, j]:
            exponent = max(exponent, first_frame[EXPONENT, j])
        if second[0, j, j]:
            exponent = max(exponent, second_frame[EXPONENT, j])
        if exponent > -math.inf:
            frame[EXPONENT, j] = min(exponent, 1023)
            # With few bits in its low part, the distance to another such origin is exact.
            grid = power_of_two(max(exponent - 70, _SMALLEST_EXPONENT))
            frame[ORIGIN_LOW, j] = np.rint(frame[ORIGIN_LOW, j] / grid) * grid
        frame[ROUNDING, j] = max(first_frame[ROUNDING, j], second_frame[ROUNDING, j])
    return frame
