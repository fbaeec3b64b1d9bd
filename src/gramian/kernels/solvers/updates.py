"""A Cholesky factor that gains and loses columns, each in time quadratic in their count.

The *factor* is shaped (2, capacity, capacity). It holds R, with R'R the matrix, on and above the
diagonal, and R' below it, so that both substitutions run along rows. A *vector* is shaped
(2, capacity). Unless `exact`, the results are right only to double precision.
"""

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import (
    add_multiple,
    add_product,
    divide,
    multiply,
    square_root,
)
from gramian.kernels.arithmetic.lanes import at
from gramian.kernels.compiler import helper

Floats = NDArray[np.float64]


@helper
def substitute(factor: Floats, count: int, vector: Floats, backwards: bool, exact: bool) -> None:
    """Divide the vector, in place, by R' or, `backwards`, by R."""
    capacity = factor.shape[1]
    for step in range(count):
        i = count - 1 - step if backwards else step
        start, length = (0, i) if backwards else (i + 1, count - i - 1)
        rest, row = at(vector, start), at(factor, i * capacity + start)
        if exact:
            high, low = divide(vector[0, i], vector[1, i], factor[0, i, i], factor[1, i, i])
            add_multiple(rest, capacity, -high, -low, row, capacity * capacity, length)
        else:
            high, low = vector[0, i] / factor[0, i, i], 0.0
            for j in range(length):
                rest[j] -= high * row[j]
        vector[0, i], vector[1, i] = high, low


@helper
def append(factor: Floats, count: int, vector: Floats, high: float, low: float) -> float:
    """Write column `count` from its products divided by R' and its square; return its pivot."""
    for i in range(count):
        value, value_low = vector[0, i], vector[1, i]
        factor[0, count, i] = factor[0, i, count] = value
        factor[1, count, i] = factor[1, i, count] = value_low
        high, low = add_product(high, low, -value, -value_low, value, value_low)
    factor[0, count, count], factor[1, count, count] = square_root(high, low)
    return high


@helper
def delete(factor: Floats, count: int, column: int, exact: bool) -> None:
    """Close the gap that a column leaves, and rotate the rows back to a triangle."""
    for plane in range(1 + exact):
        for i in range(count):
            row = at(factor, (plane * factor.shape[1] + i) * factor.shape[1])
            for j in range(max(column, i - 1), count - 1):
                row[j] = row[j + 1]
    for i in range(column, count - 1):
        if not exact:
            factor[1, i, i] = factor[1, i + 1, i] = 0.0
        a, a_low = factor[0, i, i], factor[1, i, i]
        b, b_low = factor[0, i + 1, i], factor[1, i + 1, i]
        high, low = multiply(a, a_low, a, a_low)
        high, low = add_product(high, low, b, b_low, b, b_low)
        high, low = square_root(high, low)
        cosine, cosine_low = divide(a, a_low, high, low)
        sine, sine_low = divide(b, b_low, high, low)
        top, bottom = at(factor, i * factor.shape[1]), at(factor, (i + 1) * factor.shape[1])
        for j in range(count if exact else i, count - 1):
            top[j], bottom[j] = (
                cosine * top[j] + sine * bottom[j],
                cosine * bottom[j] - sine * top[j],
            )
        for j in range(i if exact else count, count - 1):
            a, a_low = factor[0, i, j], factor[1, i, j]
            b, b_low = factor[0, i + 1, j], factor[1, i + 1, j]
            high, low = multiply(cosine, cosine_low, a, a_low)
            factor[0, i, j], factor[1, i, j] = add_product(high, low, sine, sine_low, b, b_low)
            high, low = multiply(cosine, cosine_low, b, b_low)
            high, low = add_product(high, low, -sine, -sine_low, a, a_low)
            factor[0, i + 1, j], factor[1, i + 1, j] = high, low
    for plane in range(1 + exact):
        for i in range(column, count - 1):
            for j in range(i):
                factor[plane, i, j] = factor[plane, j, i]
