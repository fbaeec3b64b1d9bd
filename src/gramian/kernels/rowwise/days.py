"""Whole numbers divided by a constant, without losing a bit."""

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import divide, two_sum
from gramian.kernels.compiler import kernel


@kernel
def divide_whole(values: NDArray[np.int64], divisor: float) -> NDArray[np.float64]:
    out = np.empty((2, len(values)))
    for i in range(len(values)):
        last_bits = values[i] & 0xFFF
        high, low = two_sum(float(values[i] - last_bits), float(last_bits))
        out[0, i], out[1, i] = divide(high, low, divisor, 0.0)
    return out
