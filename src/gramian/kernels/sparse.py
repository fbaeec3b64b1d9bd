"""Moments of compressed sparse rows, in time that grows with the products of their entries."""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.columns import ADDRESS, FIELDS, FLOAT32, TYPE, value_at
from gramian.kernels.compiling import kernel
from gramian.kernels.double_double import add, add_product, multiply
from gramian.kernels.frame import (
    EXPONENT,
    ORIGIN,
    ORIGIN_LOW,
    ROUNDING,
    exponent_of,
    power_of_two,
)
from gramian.kernels.lanes import at, keep_alive
from gramian.kernels.packing import FLOAT32_ROUNDING, FLOAT64_ROUNDING


@kernel
def sparse_moments(
    starts: NDArray[np.integer],
    indices: NDArray[np.integer],
    table: NDArray[np.int64],
    frame: NDArray[np.float64],
    moments: NDArray[np.float64],
) -> bool:
    """Fill the matrix's part of `frame`, then `moments`. False if a stored value is not finite.

    `table` holds the weights, the stored values and the responses. Only a column stored in every
    row is shifted: a zero in any other keeps its mean within √rows spreads of the origin.
    """
    rows, size, responses = len(starts) - 1, frame.shape[1], len(table) - 2
    weights, stored = at(table, 0), at(table, FIELDS)
    single = stored[TYPE] == FLOAT32
    rounding = FLOAT32_ROUNDING if single else FLOAT64_ROUNDING if stored[TYPE] < FLOAT32 else 0.0
    counts, peaks, finite = np.zeros(size, np.int64), np.zeros(size), True
    for item in range(starts[0], starts[rows]):
        j, value = np.uintp(indices[item] + 1), value_at(stored, item)[0]
        counts[j], peaks[j] = counts[j] + 1, max(peaks[j], abs(value))
        finite &= abs(value) < math.inf
        if value != np.trunc(value) or abs(value) > (2.0**24 if single else 2.0**53):
            frame[ROUNDING, j] = rounding
    if not finite:
        return False
    for item in range(starts[0], starts[1]):
        if counts[indices[item] + 1] == rows:
            j = indices[item] + 1
            frame[ORIGIN, j], frame[ORIGIN_LOW, j] = value_at(stored, item)
    shifts = np.empty((size, 3))
    for j in range(size):
        if 0 < j < size - responses:
            frame[EXPONENT, j] = min(exponent_of(peaks[j]), 1023)
        scale = power_of_two(-frame[EXPONENT, j])
        shifts[j] = scale, -frame[ORIGIN, j] * scale, -frame[ORIGIN_LOW, j] * scale

    # High and low parts lie side by side, so that each product touches one cache line.
    triangle, row = np.zeros(size * (size + 1)), np.empty(2 * size)
    places = np.zeros(size, np.int64)
    values, place = at(row, 0), at(places, 0)
    values[0], values[1] = 1.0, 0.0
    for r in range(rows):
        weight = (value_at(weights, r)[0] if weights[ADDRESS] else 1.0) * shifts[0, 0] ** 2
        entries = starts[r + 1] - starts[r]
        for e in range(1 + entries + responses if weight else 0):
            if e:
                if e <= entries:
                    item = starts[r] + e - 1
                    place[e], (high, low) = indices[item] + 1, value_at(stored, item)
                else:
                    k = e - entries - 1
                    place[e], (high, low) = (
                        size - responses + k,
                        value_at(at(stored, (k + 1) * FIELDS), r),
                    )
                shift = at(shifts, 3 * place[e])
                values[2 * e], values[2 * e + 1] = add(
                    high * shift[0], low * shift[0], shift[1], shift[2]
                )
            a, a_low = multiply(values[2 * e], values[2 * e + 1], weight, 0.0)
            line = at(triangle, place[e] * (place[e] + 1))
            for f in range(e + 1):
                to = at(line, 2 * place[f])
                to[0], to[1] = add_product(to[0], to[1], a, a_low, values[2 * f], values[2 * f + 1])
    for i in range(size):
        for j in range(i + 1):
            for part in range(2):
                moments[part, i, j] = moments[part, j, i] = triangle[i * (i + 1) + 2 * j + part]
    keep_alive((row, places, triangle, shifts))
    return True
