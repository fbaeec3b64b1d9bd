"""Linear maps of moments in double-double: changes of frame, and sparse changes of basis."""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import add, add_multiple
from gramian.kernels.arithmetic.lanes import at
from gramian.kernels.compiler import Pointer, helper, kernel, kernel_with
from gramian.kernels.rowwise.frame import EXPONENT, ORIGIN, ORIGIN_LOW, ROUNDING, power_of_two

Sparse = tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]
"""Compressed rows: where each starts, the column indices, and double-double values."""

TARGET, SOURCE, VARIABLE = range(3)
"""A *step* says that function `TARGET` is function `SOURCE` times `VARIABLE`. A function with the
variable to the power p has p such steps, which in order make up the Taylor shift."""

GRAM_ROUNDING = 2e-14
"""What rounding in moments can leave of a column that others explain, relative to its norm."""


@helper
def _transpose(plane: Pointer, size: int) -> None:
    for corner in range(0, size, 32):
        for j in range(min(corner + 32, size)):
            for i in range(max(corner, j + 1), min(corner + 32, size)):
                plane[j * size + i], plane[i * size + j] = plane[i * size + j], plane[j * size + i]


@kernel
def add_reframed(
    total: NDArray[np.float64],
    frame: NDArray[np.float64],
    places: NDArray[np.int64],
    moments: NDArray[np.float64],
    old: NDArray[np.float64],
    steps: NDArray[np.int64],
) -> None:
    """Add `moments`, taken in the frame `old`, to rows and columns `places` of `total`."""
    size = moments.shape[1]
    low = size * size
    ratios = np.full(size, power_of_two(old[EXPONENT, 0] - frame[EXPONENT, 0]))
    for step in range(len(steps)):
        v = steps[step, VARIABLE]
        if moments[0, v, v]:  # a constant's moments are zero, and its exponent is arbitrary
            ratios[steps[step, TARGET]] *= power_of_two(old[EXPONENT, v] - frame[EXPONENT, v])
    moved = np.empty((2, size, size))
    for plane in range(2):
        for i in range(size):
            for j in range(size):
                moved[plane, i, j] = moments[plane, i, j] * ratios[i] * ratios[j]
    for side in range(2):
        for step in range(len(steps)):
            v = steps[step, VARIABLE]
            unit = power_of_two(-frame[EXPONENT, v])
            shift, shift_low = add(
                old[ORIGIN, v] * unit,
                old[ORIGIN_LOW, v] * unit,
                -frame[ORIGIN, v] * unit,
                -frame[ORIGIN_LOW, v] * unit,
            )
            target, source = steps[step, TARGET] * size, steps[step, SOURCE] * size
            add_multiple(at(moved, target), low, shift, shift_low, at(moved, source), low, size)
        if side == 0:
            _transpose(at(moved, 0), size)
            _transpose(at(moved, low), size)
    for i in range(size):
        row, row_low = total[0, places[i]], total[1, places[i]]
        for j in range(size):
            to = np.uintp(places[j])
            row[to], row_low[to] = add(row[to], row_low[to], moved[0, i, j], moved[1, i, j])


@helper
def combine_rows(
    sparse: Sparse, i: int, matrix: NDArray[np.float64], count: int, out: Pointer, out_low: int
) -> None:
    """out += (sparse @ matrix)[i, :count]."""
    starts, indices, values = sparse
    stride, low = matrix.shape[2], matrix.shape[1] * matrix.shape[2]
    for item in range(starts[i], starts[i + 1]):
        source = at(matrix, indices[item] * stride)
        add_multiple(out, out_low, values[0, item], values[1, item], source, low, count)


@kernel_with(work=lambda sparse, matrix: len(sparse[1]) * matrix.shape[2])
def sparse_product(sparse: Sparse, matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    rows, columns = len(sparse[0]) - 1, matrix.shape[2]
    out = np.zeros((2, rows, columns))
    for i in range(rows):
        combine_rows(sparse, i, matrix, columns, at(out, i * columns), rows * columns)
    return out


@kernel
def rounding_norms(
    moments: NDArray[np.float64], frame: NDArray[np.float64], steps: NDArray[np.int64]
) -> NDArray[np.float64]:
    """For each function, the norm of the error that the moments (row 0) or inputs (1) may hold."""
    noise = np.zeros((2, moments.shape[1]))
    for j in range(moments.shape[1]):
        noise[0, j] = GRAM_ROUNDING * math.sqrt(abs(moments[0, j, j]))
    for step in range(len(steps)):
        target, source, v = steps[step, TARGET], steps[step, SOURCE], steps[step, VARIABLE]
        origin = frame[ORIGIN, v] * power_of_two(-frame[EXPONENT, v])
        magnitude = math.hypot(origin * noise[0, source], noise[0, target]) / GRAM_ROUNDING
        noise[1, target] += frame[ROUNDING, v] * magnitude
    return noise
