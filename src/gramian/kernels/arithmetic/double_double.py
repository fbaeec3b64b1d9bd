"""Numbers of about 32 digits, each the unevaluated sum of a high and a low double.

The helpers take doubles or lanes alike. An array of such numbers has a leading axis of length 2.
"""

from typing import Any

from gramian.kernels.arithmetic.lanes import fma, sqrt
from gramian.kernels.compiler import Pointer, helper

Operand = Any
"""A double, a vector of lanes or an array: the same code serves all three."""
Pair = tuple[Operand, Operand]


@helper
def two_sum(a: Operand, b: Operand) -> Pair:
    """The rounded sum, and exactly what the rounding lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@helper
def renormalize(high: Operand, low: Operand) -> Pair:
    total = high + low
    return total, low - (total - high)


@helper
def add(a: Operand, a_low: Operand, b: Operand, b_low: Operand) -> Pair:
    total, error = two_sum(a, b)
    return renormalize(total, error + (a_low + b_low))


@helper
def multiply(a: Operand, a_low: Operand, b: Operand, b_low: Operand) -> Pair:
    """The product, with a low part that may pass half a unit of the high part's last place."""
    product = a * b
    zero = product - product
    return product, fma(a_low, b, fma(a, b_low, fma(a, b, zero - product)))


@helper
def add_product(
    total: Operand, total_low: Operand, a: Operand, a_low: Operand, b: Operand, b_low: Operand
) -> Pair:
    product, product_low = multiply(a, a_low, b, b_low)
    return add(total, total_low, product, product_low)


@helper
def divide(a: Operand, a_low: Operand, b: Operand, b_low: Operand) -> Pair:
    quotient = a / b
    zero = quotient - quotient
    left, _ = add_product(a, a_low, zero - quotient, zero, b, b_low)
    return renormalize(quotient, left / b)


@helper
def square_root(a: Operand, a_low: Operand) -> Pair:
    """The root of a positive number."""
    root = sqrt(a)
    zero = root - root
    return renormalize(root, (fma(zero - root, root, a) + a_low) / (root + root))


@helper
def add_multiple(
    target: Pointer,
    target_low: int,
    factor: float,
    factor_low: float,
    source: Pointer,
    source_low: int,
    count: int,
) -> None:
    """target += factor * source, where each one's low parts lie `*_low` items further on."""
    for i in range(count):
        target[i], target[target_low + i] = add_product(
            target[i], target[target_low + i], factor, factor_low, source[i], source[source_low + i]
        )


@helper
def squared(value: float) -> float:
    """Interpreted, `value ** 2` can differ from this in its last bit."""
    return value * value
