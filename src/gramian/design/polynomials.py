"""What `center`, `scale` and `poly` make of a variable, as exact polynomials in it."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

from gramian.design.formula import Atom
from gramian.errors import GramianError

Polynomial = list[Fraction]
"""Coefficients, from the constant up."""
PowerSums = Callable[[int], tuple[list[Fraction], Fraction, Fraction]]
"""For a degree d, the sums of v**0 ... v**(2d) over the rows, and the origin and unit of v."""


def exponent_of(value: Fraction) -> int:
    """About log2 of a non-zero number, of any size."""
    return value.numerator.bit_length() - value.denominator.bit_length()


def power_of_two(exponent: int) -> Fraction:
    return Fraction(1 << exponent) if exponent >= 0 else Fraction(1, 1 << -exponent)


def _root(value: Fraction) -> Fraction:
    unit = power_of_two(exponent_of(value) // 2)
    return Fraction(math.sqrt(value / unit**2)) * unit


def _substitute(polynomial: Polynomial, shift: Fraction, scale: Fraction) -> Polynomial:
    """p(shift + scale * u), as a polynomial in u."""
    result = polynomial[-1:]
    for coefficient in polynomial[-2::-1]:
        lower, higher = [*result, Fraction(0)], [Fraction(0), *result]
        result = [shift * a + scale * b for a, b in zip(lower, higher, strict=True)]
        result[0] += coefficient
    return result


def _orthogonal(atom: Atom, sums: list[Fraction]) -> list[tuple[Polynomial, Fraction]]:
    """Monic orthogonal polynomials of degree 1 and up, each with its sum of squares."""
    found = [([Fraction(1)], sums[0])]
    for degree in range(1, atom.degree + 1):
        polynomial = [Fraction(0)] * degree + [Fraction(1)]
        for lower, squares in found:
            share = sum(c * sums[degree + power] for power, c in enumerate(lower)) / squares
            for power, coefficient in enumerate(lower):
                polynomial[power] -= share * coefficient
        unit = 1 << 400  # far more than the sums hold, and it keeps the fractions short
        polynomial = [Fraction(round(c * unit), unit) for c in polynomial]
        squares = Fraction(sum(c * sums[degree + power] for power, c in enumerate(polynomial)))
        if atom.use != "center" and squares <= sums[2 * degree] * Fraction(1e-26):
            raise GramianError(
                f"{atom.label} needs more than {atom.degree} distinct "
                f"{'value' if atom.degree == 1 else 'values'} of {atom.input.label}."
            )
        found.append((polynomial, squares))
    return found[1:]


def columns_of(atom: Atom, origin: Fraction, unit: Fraction, sums: PowerSums) -> list[Polynomial]:
    """A numeric atom's columns, as polynomials in u, where its input is origin + unit * u."""
    if atom.use == "plain":
        return [[origin, unit]]
    if atom.use == "powers":
        powers = (
            [Fraction(0)] * degree + [Fraction(1)] for degree in range(atom.lowest, atom.degree + 1)
        )
        return [_substitute(power, origin, unit) for power in powers]
    totals, their_origin, their_unit = sums(atom.degree)
    columns = []
    for polynomial, squares in _orthogonal(atom, totals):
        if atom.use == "center":
            factor = their_unit
        else:
            factor = 1 / _root(squares if atom.use == "poly" else squares / (totals[0] - 1))
        scaled = [coefficient * factor for coefficient in polynomial]
        columns.append(_substitute(scaled, (origin - their_origin) / their_unit, unit / their_unit))
    return columns
