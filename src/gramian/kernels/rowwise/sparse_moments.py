"""Moments of compressed sparse rows, in time that grows with the products of their entries.

The `table` of both kernels holds the weights, the stored values, and then the responses.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import add, add_product, multiply
from gramian.kernels.arithmetic.lanes import WIDTH, at, keep_alive, load, splat, store
from gramian.kernels.compiler import Pointer, helper, kernel, kernel_with
from gramian.kernels.interpreter.budget import heavier
from gramian.kernels.rowwise.addresses import (
    ADDRESS,
    FIELDS,
    FLOAT32,
    FLOAT64,
    TYPE,
    doubles_at,
    value_at,
)
from gramian.kernels.rowwise.frame import EXPONENT, ORIGIN, ORIGIN_LOW, ROUNDING, exponent_of
from gramian.kernels.rowwise.moments import scales_of
from gramian.kernels.rowwise.packing import FLOAT32_ROUNDING, FLOAT64_ROUNDING

PLAIN_TERMS = 256
"""Plain sums are moved to the totals once any column has had this many entries."""


@kernel
def survey_sparse(
    starts: NDArray[np.integer],
    indices: NDArray[np.integer],
    table: NDArray[np.int64],
    frame: NDArray[np.float64],
) -> int:
    """Fill the matrix's part of `frame`, and give the most entries in a column, or -1 for NaN.

    Only a column stored in every row is shifted: a zero in any other keeps its mean within √rows
    spreads of the origin.
    """
    rows, size, stored = len(starts) - 1, frame.shape[1], at(table, FIELDS)
    counts, peaks, fractions = np.zeros(size, np.int64), np.zeros(size), np.zeros(size)
    doubles, are_doubles = doubles_at(stored[ADDRESS]), stored[TYPE] == FLOAT64
    for item in range(starts[0], starts[rows]):
        k = np.uintp(indices[np.uintp(item)] + 1)
        value = abs(doubles[item] if are_doubles else value_at(stored, item)[0])
        counts[k], peaks[k] = counts[k] + 1, max(peaks[k], value)
        fractions[k] += value - np.trunc(value)
    for item in range(starts[0], starts[1]):
        if counts[indices[item] + 1] == rows:
            frame[ORIGIN, indices[item] + 1] = value_at(stored, item)[0]
    single = stored[TYPE] == FLOAT32
    for j in range(1, size - len(table) + 2):
        if math.isnan(fractions[j]):
            return -1
        frame[EXPONENT, j] = min(exponent_of(peaks[j]), 1023)
        if stored[TYPE] <= FLOAT32 and (fractions[j] or peaks[j] > 2.0 ** (24 if single else 53)):
            frame[ROUNDING, j] = FLOAT32_ROUNDING if single else FLOAT64_ROUNDING
    return counts.max()


@helper
def _add_row(
    places: Pointer, values: Pointer, low: int, count: int, weight: float, exact: bool, out: Pointer
) -> None:
    """Add a row's products to packed triangles, whose low parts lie `low` further on."""
    for e in range(1, count):
        line, f = at(out, places[e] * (places[e] + 1) >> 1), 0
        a, a_low = multiply(values[2 * e], values[2 * e + 1], weight, 0.0)
        while exact and f <= e:  # as `for` loops, these are unrolled for lengths they never have
            to = at(line, places[f])
            to[0], to[low] = add_product(to[0], to[low], a, a_low, values[2 * f], values[2 * f + 1])
            f += 1
        while f <= e:
            line[places[f]] += a * values[2 * f]
            f += 1


@helper
def _move_to_totals(recent: Pointer, totals: Pointer, length: int) -> None:
    zero = splat(0.0)
    for i in range(0, length, WIDTH):
        high, low = add(load(totals, i), load(totals, length + i), load(recent, i), zero)
        store(totals, i, high)
        store(totals, length + i, low)
        store(recent, i, zero)


@kernel_with(work=heavier(10))
def sparse_moments(
    starts: NDArray[np.integer],
    indices: NDArray[np.integer],
    table: NDArray[np.int64],
    frame: NDArray[np.float64],
    exact: bool,
    triangles: NDArray[np.float64],
    moments: NDArray[np.float64],
) -> None:
    """Fill `moments` where a column of the matrix takes part. The rest is the dense pass's.

    `triangles` is three rows of zeros, each room for a packed triangle in whole lanes.
    """
    rows, size, responses = len(starts) - 1, frame.shape[1], len(table) - 2
    weights, stored, length = at(table, 0), at(table, FIELDS), triangles.shape[1]
    totals, recent = at(triangles, 0), at(triangles, 2 * length)
    floats, numbers = np.zeros(3 * size), np.zeros(2 * size, np.int64)
    values, scales = at(floats, 0), at(floats, 2 * size)
    places, terms = at(numbers, 0), at(numbers, size)
    scales_of(frame, scales)
    origins, origins_low = at(frame, ORIGIN * size), at(frame, ORIGIN_LOW * size)
    doubles = doubles_at(stored[ADDRESS])
    as_stored = stored[TYPE] == FLOAT64 and not frame[ORIGIN, 1 : size - responses].any()
    values[0], most = 1.0, 0
    for r in range(rows):
        weight = (value_at(weights, r)[0] if weights[ADDRESS] else 1.0) * scales[0] ** 2
        count, before, e = 1 + starts[r + 1] - starts[r], starts[r] - 1, 1
        while e < count:
            places[e] = j = at(indices, before)[e] + 1
            terms[j] += 1
            most = max(most, terms[j])
            if as_stored:
                values[2 * e], values[2 * e + 1] = doubles[before + e] * scales[j], 0.0
            e += 1
        for e in range(count if as_stored else 1, count + responses):
            if e < count:
                j, (high, low) = places[e], value_at(stored, before + e)
            else:
                places[e] = j = size - responses + e - count
                high, low = value_at(at(stored, (1 + e - count) * FIELDS), r)
            by = scales[j]
            shifted = add(high * by, low * by, -origins[j] * by, -origins_low[j] * by)
            values[2 * e], values[2 * e + 1] = shifted
        if weight and exact:
            _add_row(places, values, length, count + responses, weight, True, totals)
        elif weight:
            _add_row(places, values, length, count + responses, weight, False, recent)
        if not exact and (most >= PLAIN_TERMS or r == rows - 1):
            _move_to_totals(recent, totals, length)
            most = numbers[size:] = 0
    for part in range(2):
        for corner in range(0, size, 32):
            for j in range(min(corner + 32, size)):
                for i in range(max(corner, j), min(corner + 32, size)):
                    moments[part, i, j] = moments[part, j, i] = triangles[
                        part, i * (i + 1) // 2 + j
                    ]
    keep_alive((floats, numbers))
