"""Turn a block of rows into the packed columns that products are taken of.

Packed column 0 is the root of the weight; then come the variables, shifted and scaled by their
frame; then products of those. All are multiplied by column 0. In the exact mode each value is a
double-double.
"""

import math

from gramian.kernels.arithmetic.double_double import multiply, renormalize, square_root, two_sum
from gramian.kernels.arithmetic.lanes import (
    WIDTH,
    at,
    lane_product,
    lane_sum,
    larger_magnitude,
    load,
    round_up,
    splat,
    split_binary,
    sqrt,
    store,
    truncate,
    where_positive,
)
from gramian.kernels.compiler import Pointer, helper
from gramian.kernels.rowwise.addresses import ADDRESS, FIELDS, FLOAT32, LOW, TYPE, fetch, has_low
from gramian.kernels.rowwise.frame import ORIGIN, ORIGIN_LOW, ROUNDING

FLOAT64_ROUNDING = 1e-13
FLOAT32_ROUNDING = 3e-7

COUNT, WEIGHT_SUM, LOG_WEIGHT_SUM = range(3)
"""A *tally* of the rows of positive weight. The sum is NaN if a weight is negative or NaN."""


@helper
def _rounding(values: Pointer, padded: int, single: bool) -> float:
    """The rounding that floats may carry: none if all are whole and their type counts that far."""
    fraction = peak = splat(0.0)
    for r in range(0, padded, WIDTH):
        value = load(values, r)
        fraction = larger_magnitude(fraction, value - truncate(value))
        peak = larger_magnitude(peak, value)
    beyond = peak - splat(2.0**24 if single else 2.0**53)
    if lane_sum(where_positive(beyond, beyond, fraction)) == 0.0:
        return 0.0
    return FLOAT32_ROUNDING if single else FLOAT64_ROUNDING


@helper
def _shift(
    values: Pointer,
    padded: int,
    low: int,
    origin: float,
    origin_low: float,
    scale: float,
    wide: bool,
    exact: bool,
) -> None:
    factor, minus, minus_low = splat(scale), splat(-origin * scale), splat(-origin_low * scale)
    if exact or wide or origin_low != 0.0:
        for r in range(0, padded, WIDTH):
            high, rest = two_sum(load(values, r) * factor, minus)
            if wide or origin_low != 0.0:
                below = load(values, low + r) * factor + minus_low if wide else minus_low
                high, rest = two_sum(high, rest + below)
            store(values, r, high)
            store(values, low + r, rest)
    else:
        for r in range(0, padded, WIDTH):
            store(values, r, load(values, r) * factor + minus)


@helper
def _multiply_columns(
    target: Pointer, first: Pointer, second: Pointer, padded: int, low: int, exact: bool
) -> None:
    if exact:
        for r in range(0, padded, WIDTH):
            high, rest = multiply(
                load(first, r), load(first, low + r), load(second, r), load(second, low + r)
            )
            high, rest = renormalize(high, rest)
            store(target, r, high)
            store(target, low + r, rest)
    else:
        for r in range(0, padded, WIDTH):
            store(target, r, load(first, r) * load(second, r))


@helper
def _take_roots(
    weights: Pointer, padded: int, low: int, scale: float, exact: bool, tally: Pointer
) -> None:
    """Tally the weights and replace them by their scaled roots."""
    zero, one, factor = splat(0.0), splat(1.0), splat(scale)
    count, total, exponents, fractions = zero, zero, zero, one
    for r in range(0, padded, WIDTH):
        weight = load(weights, r)
        count = count + where_positive(weight, one, zero)
        total = total + where_positive(zero - weight, splat(math.nan), weight)
        # One logarithm for the block: of the product of the fractions, under 2**512.
        fraction, exponent = split_binary(where_positive(weight, weight, one))
        fractions, exponents = fractions * fraction, exponents + exponent
        weight = weight * factor * factor
        if exact:
            root, rest = square_root(weight, zero)
            store(weights, low + r, where_positive(weight, rest, zero))
        else:
            root = sqrt(weight)
        store(weights, r, where_positive(weight, root, zero))
    tally[COUNT] += lane_sum(count)
    tally[WEIGHT_SUM] += lane_sum(total)
    tally[LOG_WEIGHT_SUM] += math.log(lane_product(fractions)) + math.log(2) * lane_sum(exponents)


@helper
def _weigh(values: Pointer, roots: Pointer, padded: int, low: int, exact: bool) -> None:
    """Multiply by the roots. A row of weight zero becomes zero, whatever it held."""
    zero = splat(0.0)
    if exact:
        _multiply_columns(values, values, roots, padded, low, exact)
        for r in range(0, padded, WIDTH):
            store(values, r, where_positive(load(roots, r), load(values, r), zero))
            store(values, low + r, where_positive(load(roots, r), load(values, low + r), zero))
    else:
        for r in range(0, padded, WIDTH):
            root = load(roots, r)
            store(values, r, where_positive(root, load(values, r) * root, zero))


@helper
def _fill(values: Pointer, start: int, stop: int, low: int, value: float) -> None:
    for r in range(start, stop):
        values[r], values[low + r] = value, 0.0


@helper
def pack(
    table: Pointer,
    variables: int,
    frame: Pointer,
    scales: Pointer,
    parents: Pointer,
    columns: int,
    start: int,
    rows: int,
    packed: Pointer,
    stride: int,
    low: int,
    exact: bool,
    tally: Pointer,
    ahead: Pointer,
) -> None:
    """Pack at most 512 rows, padded with zeros to whole lanes, and update the frame's rounding.

    `parents` holds, for each product column, the two earlier columns that it is the product of.
    An absent variable is taken to lie at its origin.
    """
    padded = round_up(rows, WIDTH)
    fetch(table, variables, start, rows, packed, stride, low, ahead)
    for j in range(variables):
        column, values = at(table, j * FIELDS), at(packed, j * stride)
        if column[ADDRESS]:
            _fill(values, rows, padded, low, 0.0)
            rounding = at(frame, ROUNDING * variables + j)
            if (rounding[0] == 0.0) & (column[TYPE] <= FLOAT32) & (column[LOW] == 0):
                found = _rounding(values, padded, column[TYPE] == FLOAT32)
                if found:  # threads share the frame, so never write a zero over another's find
                    rounding[0] = found
            if j:
                origin, below = frame[ORIGIN * variables + j], frame[ORIGIN_LOW * variables + j]
                _shift(values, padded, low, origin, below, scales[j], has_low(column), exact)
        else:
            for r in range(0, padded, WIDTH):
                store(values, r, splat(0.0 if j else scales[0]))
                if exact:
                    store(values, low + r, splat(0.0))
        _fill(values, rows, padded, low, 0.0)
    for j in range(variables, columns):
        pair = at(parents, 2 * (j - variables))
        first, second = at(packed, pair[0] * stride), at(packed, pair[1] * stride)
        _multiply_columns(at(packed, j * stride), first, second, padded, low, exact)
    if table[ADDRESS]:
        _take_roots(packed, padded, low, scales[0], exact, tally)
        for j in range(1, columns):
            _weigh(at(packed, j * stride), packed, padded, low, exact)
    else:
        tally[COUNT] += rows
        tally[WEIGHT_SUM] += rows
