"""One-sided Jacobi rotations: singular vectors that keep their digits whatever the units."""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.lanes import (
    WIDTH,
    at,
    lane_sum,
    larger_magnitude,
    load,
    multiply_add,
    splat,
    store,
)
from gramian.kernels.compiler import kernel_with
from gramian.kernels.interpreter.budget import heavier

_SWEEPS = 60


@kernel_with(work=heavier(4))
def orthogonalize(vectors: NDArray[np.float64], effects: NDArray[np.float64]) -> None:
    """Rotate pairs of rows, padded to whole lanes, until all are orthogonal; `effects` follows."""
    count, length = vectors.shape
    tolerance, zero = 4e-16 * math.sqrt(length), splat(0.0)
    for _ in range(_SWEEPS):
        settled = True
        for i in range(count):
            for j in range(i + 1, count):
                first, second = at(vectors, i * length), at(vectors, j * length)
                difference = cross = size = zero
                for r in range(0, length, WIDTH):
                    a, b = load(first, r), load(second, r)
                    difference = multiply_add(b - a, b + a, difference)
                    cross, size = cross + a * b, size + larger_magnitude(zero, a * b)
                # Judged against its own terms, so that a column in small units is not passed over.
                if not abs(lane_sum(cross)) > tolerance * lane_sum(size):
                    continue
                ratio = lane_sum(difference) / (2 * lane_sum(cross))
                tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.hypot(1.0, ratio))
                cosine = 1 / math.sqrt(1 + tangent * tangent)
                sine, settled = cosine * tangent, False
                for r in range(0, length, WIDTH):
                    a, b = load(first, r), load(second, r)
                    store(first, r, splat(cosine) * a - splat(sine) * b)
                    store(second, r, splat(sine) * a + splat(cosine) * b)
                effects[i], effects[j] = (
                    cosine * effects[i] - sine * effects[j],
                    sine * effects[i] + cosine * effects[j],
                )
        if settled:
            return
