"""Moments of compressed sparse rows, in time that grows with the products of their entries.

The `table` of both kernels holds the weights, the stored values, and then the responses.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.columns import ADDRESS, FIELDS, FLOAT32, FLOAT64, TYPE, doubles_at, value_at
from gramian.kernels.compiling import Pointer, helper, kernel
from gramian.kernels.double_double import add, add_product, multiply
from gramian.kernels.frame import EXPONENT, ORIGIN, ORIGIN_LOW, ROUNDING, exponent_of, power_of_two
from gramian.kernels.lanes import at, keep_alive
from gramian.kernels.packing import FLOAT32_ROUNDING, FLOAT64_ROUNDING

PLAIN_TERMS = 256
"""Plain sums are moved to the totals once any column has had this many entries."""


@helper
def _stored(column: Pointer, item: int) -> tuple[float, float]:
    if column[TYPE] == FLOAT64:
        return doubles_at(column[ADDRESS])[item], 0.0
    return value_at(column, item)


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
    for item in range(starts[0], starts[rows]):
        k, value = np.uintp(indices[np.uintp(item)] + 1), abs(_stored(stored, item)[0])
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
    values: Pointer, places: Pointer, count: int, weight: float, exact: bool, sums: Pointer
) -> None:
    """Add a row's products to a packed triangle: of doubles, or if `exact` of pairs of them."""
    for e in range(1, count):
        line = places[e] * (places[e] + 1) // 2
        if exact:
            a, a_low = multiply(values[2 * e], values[2 * e + 1], weight, 0.0)
            for f in range(e + 1):
                to = at(sums, 2 * (line + places[f]))
                to[0], to[1] = add_product(to[0], to[1], a, a_low, values[2 * f], values[2 * f + 1])
        else:
            a, row = values[2 * e] * weight, at(sums, line)
            for f in range(e + 1):
                row[places[f]] += a * values[2 * f]


@kernel
def sparse_moments(
    starts: NDArray[np.integer],
    indices: NDArray[np.integer],
    table: NDArray[np.int64],
    frame: NDArray[np.float64],
    exact: bool,
    moments: NDArray[np.float64],
) -> None:
    """Fill `moments` where a column of the matrix takes part. The rest is the dense pass's."""
    rows, size, responses = len(starts) - 1, frame.shape[1], len(table) - 2
    weights, stored, entries = at(table, 0), at(table, FIELDS), size * (size + 1) // 2
    shifts = np.empty((size, 3))
    for j in range(size):
        scale = power_of_two(-frame[EXPONENT, j])
        shifts[j] = scale, -frame[ORIGIN, j] * scale, -frame[ORIGIN_LOW, j] * scale
    totals, recent = np.zeros(2 * entries), np.zeros(0 if exact else entries)
    row, numbers = np.zeros(2 * size), np.zeros(2 * size, np.int64)
    values, places, terms = at(row, 0), at(numbers, 0), at(numbers, size)
    values[0], most = 1.0, 0
    for r in range(rows):
        weight = (value_at(weights, r)[0] if weights[ADDRESS] else 1.0) * shifts[0, 0] ** 2
        count = 1 + starts[r + 1] - starts[r]
        for e in range(1, count + responses if weight else 0):
            if e < count:
                j = indices[np.uintp(starts[r] + e - 1)] + 1
                high, low = _stored(stored, starts[r] + e - 1)
                terms[j] += 1
                most = max(most, terms[j])
            else:
                j = size - responses + e - count
                high, low = value_at(at(stored, (1 + e - count) * FIELDS), r)
            shift, places[e] = at(shifts, 3 * j), j
            high, low = high * shift[0], low * shift[0]
            if shift[1] != 0.0:
                high, low = add(high, low, shift[1], shift[2])
            values[2 * e], values[2 * e + 1] = high, low
        if weight:
            _add_row(
                values, places, count + responses, weight, exact, at(totals if exact else recent, 0)
            )
        if not exact and (most >= PLAIN_TERMS or r == rows - 1):
            to, sums = at(totals, 0), at(recent, 0)
            for i in range(entries):
                to[2 * i], to[2 * i + 1] = add(to[2 * i], to[2 * i + 1], sums[i], 0.0)
                sums[i] = 0.0
            most = numbers[size:] = 0
    for i in range(size):
        for j in range(i + 1):
            for part in range(2):
                moments[part, i, j] = moments[part, j, i] = totals[i * (i + 1) + 2 * j + part]
    keep_alive((row, numbers, totals, recent, shifts))
