"""Piecewise polynomials, as `formula.splines.Pieces` describes them."""

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.lanes import at, keep_alive
from gramian.kernels.compiler import kernel_with
from gramian.kernels.interpreter.budget import heavier

_BLOCK = 256
_FEW_EDGES = 16


@kernel_with(work=heavier(3))
def fill_basis(
    x: NDArray[np.float64],
    edges: NDArray[np.float64],
    coefficients: NDArray[np.float64],
    slopes: NDArray[np.float64],
    out: NDArray[np.float64],
) -> None:
    """A row of `out` for each function. Each loop runs along a block of rows, so it vectorises."""
    intervals, terms, count = coefficients.shape
    starts, powers = np.empty(_BLOCK, np.int64), np.empty((terms, _BLOCK))
    shares = np.empty((4, _BLOCK))
    t, rest, below, above = (
        at(shares, 0),
        at(shares, _BLOCK),
        at(shares, 2 * _BLOCK),
        at(shares, 3 * _BLOCK),
    )
    low, high = (edges[0], edges[intervals]) if len(slopes) else (-np.inf, np.inf)
    for first in range(0, len(x), _BLOCK):
        rows, own = min(_BLOCK, len(x) - first), at(x, first)
        for r in range(rows):
            starts[r] = 0
        if intervals <= _FEW_EDGES:
            for edge in range(1, intervals):
                for r in range(rows):
                    starts[r] += own[r] >= edges[edge]
        else:
            step = 256  # there are at most 512 intervals
            while step:
                for r in range(rows):
                    further = min(starts[r] + step, intervals - 1)
                    starts[r] = further if own[r] >= edges[further] else starts[r]
                step //= 2
        for r in range(rows):
            value, interval = own[r], np.uintp(starts[r])
            held = low if value < low else high if value > high else value
            below[r], above[r] = min(value - held, 0.0), max(value - held, 0.0)
            left, right = edges[interval], edges[interval + np.uintp(1)]
            t[r], rest[r] = (held - left) / (right - left), (right - held) / (right - left)
            starts[r] *= terms * count
        for j in range(terms):
            power = at(powers, j * _BLOCK)
            for r in range(rows):
                power[r] = 1.0
            for k in range(terms - 1):
                factor = t if k < j else rest
                for r in range(rows):
                    power[r] *= factor[r]
        for c in range(count):
            values = at(out, c * len(x) + first)
            under, over = (slopes[0, c], slopes[1, c]) if len(slopes) else (0.0, 0.0)
            for r in range(rows):
                values[r] = under * below[r] + over * above[r]
            for j in range(terms):
                power, table = at(powers, j * _BLOCK), at(coefficients, j * count + c)
                for r in range(rows):
                    values[r] += table[starts[r]] * power[r]
    keep_alive((shares, powers))
