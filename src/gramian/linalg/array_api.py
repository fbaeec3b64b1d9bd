"""Matrix products through the array API: plainly in blocks, or exactly in slices.

Arrays in double-double are pairs (high, low). Every operation is a call of its own, so no library
can fuse or reorder the compensated sums.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

from gramian.kernels.arithmetic.double_double import Pair, add, renormalize, two_sum

MAX_EXACT_DEPTH = 2**20
"""Three slices of so long a column leave under 2**-48 of its length."""

DeviceArray = Any
"""An array of any library that follows the array API standard."""


def products(xp: ModuleType, left: DeviceArray, right: DeviceArray) -> DeviceArray:
    """left' right, from short partial sums that are added in pairs."""
    depth = 128 if left.shape[1] <= 48 else 512
    count = len(left) // depth
    whole = count * depth
    if not count:
        return left.T @ right
    blocks = [xp.reshape(side[:whole], (count, depth, side.shape[1])) for side in (left, right)]
    sums = xp.matrix_transpose(blocks[0]) @ blocks[1]
    while count > 1:
        half, count = count // 2, count - count // 2
        sums[:half] += sums[count : count + half]
    return sums[0] + left[whole:].T @ right[whole:]


def sliced(xp: ModuleType, high: DeviceArray, low: DeviceArray) -> list[DeviceArray]:
    """Four matrices that add up to (high, low); products of the first three are exact.

    Adding and removing 2**28 times a column's length rounds it to a grid on which its length is at
    most about 2**26 steps. By Cauchy and Schwarz, every partial sum of products of two such columns
    is then a whole number under 2**53, in whatever order it is taken.
    """
    slices = []
    for _ in range(3):
        piece = high + low
        offset = xp.sqrt(xp.sum(piece * piece, axis=0)) * 2.0**28
        piece += offset
        piece -= offset
        slices.append(piece)
        high = high - piece
    return [*slices, high + low]


def exact_squares(xp: ModuleType, high: DeviceArray, low: DeviceArray) -> Pair:
    """The columns' products with each other."""
    slices, total = sliced(xp, high, low), (0.0, 0.0)
    for i in reversed(range(4)):
        for j in range(i, 4):
            part = products(xp, slices[i], slices[j])
            total = add(*total, *(two_sum(part, part.T) if j > i else (part, 0.0)))
    return total


def exact_products(left: list[DeviceArray], right: list[DeviceArray]) -> DeviceArray:
    """left' right for sliced matrices, rounded once."""
    total = (0.0, 0.0)
    for i in reversed(range(4)):
        for j in reversed(range(min(4, 5 - i))):
            total = add(*total, left[i].T @ right[j], 0.0)
    return total[0]


def _halves(value: DeviceArray) -> Pair:
    """Veltkamp's split, for the array API has no fused multiply-add."""
    spread = value * (2.0**27 + 1)
    high = spread - (spread - value)
    return high, value - high


def multiply(a: DeviceArray, a_low: DeviceArray, b: DeviceArray, b_low: DeviceArray) -> Pair:
    (a1, a2), (b1, b2), product = _halves(a), _halves(b), a * b
    lost = (((a1 * b1 - product) + a1 * b2) + a2 * b1) + a2 * b2
    pair: Pair = renormalize(product, lost + (a * b_low + a_low * b))
    return pair


def square_root(xp: ModuleType, value: DeviceArray) -> Pair:
    root = xp.sqrt(value)
    square, square_low = multiply(root, 0.0, root, 0.0)
    return root, ((value - square) - square_low) / xp.where(root > 0, 2 * root, 1.0)
