"""Many small semidefinite systems, in doubles, of whitened columns."""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.lanes import at
from gramian.kernels.compiler import kernel


@kernel
def solve_each(
    matrices: NDArray[np.float64],
    sides: NDArray[np.float64],
    least: float,
    nulls: NDArray[np.float64],
) -> None:
    """Overwrite each matrix's right-hand sides, which are rows, with solutions.

    A column whose pivot is under `least` is left out, and its dependency's cross-products are
    added to `nulls`. The matrices are overwritten too.
    """
    size = matrices.shape[1]
    null = np.empty(size)
    for item in range(len(matrices)):
        matrix = matrices[item]
        for j in range(size):  # the factor's transpose takes the upper triangle
            row = at(matrix, j * size)
            if row[j] > least:
                scale = 1 / math.sqrt(row[j])
                for k in range(j, size):
                    row[k] *= scale
                for i in range(j + 1, size):
                    later, factor = at(matrix, i * size + i), row[i]
                    for k in range(size - i if factor else 0):
                        later[k] -= factor * at(row, i)[k]
                continue
            for k in range(j, size):
                row[k] = 0.0
            null[j] = 1.0
            for i in range(j - 1, -1, -1):
                total = 0.0
                for k in range(i + 1, j + 1):
                    total += matrix[i, k] * null[k]
                null[i] = -total / matrix[i, i] if matrix[i, i] else 0.0
            for i in range(j + 1):
                for k in range(j + 1):
                    nulls[i, k] += null[i] * null[k]
        for side in sides[item]:
            for j in range(size):
                side[j] = side[j] / matrix[j, j] if matrix[j, j] else 0.0
                for k in range(j + 1, size):
                    side[k] -= side[j] * matrix[j, k]
            for j in range(size - 1, -1, -1):
                for k in range(j + 1, size):
                    side[j] -= matrix[j, k] * side[k]
                side[j] = side[j] / matrix[j, j] if matrix[j, j] else 0.0
