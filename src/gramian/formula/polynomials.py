"""Exact polynomials in a variable, as `center`, `scale` and `poly` need them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from fractions import Fraction

Polynomial = list[Fraction]
"""Coefficients, from the constant up."""
PowerSums = Callable[[int], tuple[list[Fraction], Fraction, Fraction]]
"""For a degree d, the sums of v**0 ... v**(2d) over the rows, and the origin and unit of v."""


def exponent_of(value: Fraction) -> int:
    """About log2 of a non-zero number, of any size."""
    return value.numerator.bit_length() - value.denominator.bit_length()


def power_of_two(exponent: int) -> Fraction:
    return Fraction(1 << exponent) if exponent >= 0 else Fraction(1, 1 << -exponent)


def fraction_root(value: Fraction) -> Fraction:
    unit = power_of_two(exponent_of(value) // 2)
    return Fraction(math.sqrt(value / unit**2)) * unit


def substituted(polynomial: Polynomial, shift: Fraction, scale: Fraction) -> Polynomial:
    """p(shift + scale * u), as a polynomial in u."""
    result = polynomial[-1:]
    for coefficient in polynomial[-2::-1]:
        lower, higher = [*result, Fraction(0)], [Fraction(0), *result]
        result = [shift * a + scale * b for a, b in zip(lower, higher, strict=True)]
        result[0] += coefficient
    return result


def orthogonal(sums: list[Fraction]) -> Iterator[tuple[Polynomial, Fraction]]:
    """Monic orthogonal polynomials of degree 1 and up, each with its sum of squares."""
    found = [([Fraction(1)], sums[0])]
    for degree in range(1, len(sums) // 2 + 1):
        polynomial = [Fraction(0)] * degree + [Fraction(1)]
        for lower, squares in found:
            share = sum(c * sums[degree + power] for power, c in enumerate(lower)) / squares
            for power, coefficient in enumerate(lower):
                polynomial[power] -= share * coefficient
        unit = 1 << 400  # far more than the sums hold, and it keeps the fractions short
        polynomial = [Fraction(round(c * unit), unit) for c in polynomial]
        squares = Fraction(sum(c * sums[degree + power] for power, c in enumerate(polynomial)))
        yield polynomial, squares
        found.append((polynomial, squares))
