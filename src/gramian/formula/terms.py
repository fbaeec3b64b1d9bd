"""The kinds of term. Each knows its input, its columns, and the constants that it must learn.

To add a kind, write its class and give it a name in `calls.TERM_FUNCTIONS`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

from gramian.errors import GramianError
from gramian.formula.arguments import Arguments
from gramian.formula.nodes import Node, shorten
from gramian.formula.polynomials import (
    Polynomial,
    PowerSums,
    fraction_root,
    orthogonal,
    substituted,
)

MAX_DEGREE = 25


@dataclass(frozen=True, slots=True)
class Atom:
    """One of the things that a term multiplies together. This one is its input, as it is."""

    label: str
    input: Node
    """What is computed row by row."""
    degree: int = 1
    """The highest power of the input that the columns need."""

    parameters: ClassVar[tuple[str, ...]] = ("x",)
    learns: ClassVar[bool] = False
    """Whether the columns have constants that depend on all the rows."""
    alternative: ClassVar[str] = "Transform the column beforehand"
    """What to do where they cannot be learned."""

    @classmethod
    def called(cls, source: Node, arguments: Arguments) -> Atom:
        return cls(arguments.call.text, source)

    @property
    def slots(self) -> tuple[tuple[Atom, ...], ...]:
        """Atoms of one input each. A column is the product of one from each slot."""
        return ((self,),)

    @property
    def is_plain(self) -> bool:
        return type(self) is Atom

    @property
    def spelling(self) -> str:
        """Text that parses to this atom."""
        return self.input.text if self.is_plain else self.label

    @property
    def column_names(self) -> list[str]:
        return [self.label]

    def is_factor(self, input_is_category: bool) -> bool:
        return input_is_category and self.is_plain

    def polynomials(
        self, origin: Fraction, unit: Fraction, sums: PowerSums | None
    ) -> list[Polynomial]:
        """The columns as polynomials in u, where the input is origin + unit * u."""
        return [[origin, unit]]


@dataclass(frozen=True, slots=True)
class Offset(Atom):
    """A term whose coefficient is 1."""


@dataclass(frozen=True, slots=True)
class Powers(Atom):
    """The powers from `lowest` to `degree`. They are summed about a centre, so never rounded."""

    lowest: int = 1

    @property
    def column_names(self) -> list[str]:
        return numbered(self.label, self.degree - self.lowest + 1)

    def polynomials(
        self, origin: Fraction, unit: Fraction, sums: PowerSums | None
    ) -> list[Polynomial]:
        degrees = range(self.lowest, self.degree + 1)
        return [substituted([Fraction(0)] * d + [Fraction(1)], origin, unit) for d in degrees]


@dataclass(frozen=True, slots=True)
class Orthogonal(Atom):
    """R's `poly`: polynomials that are orthonormal over the rows."""

    parameters: ClassVar[tuple[str, ...]] = ("x", "degree", "raw")
    learns: ClassVar = True
    alternative: ClassVar = "Add raw=TRUE"

    @classmethod
    def called(cls, source: Node, arguments: Arguments) -> Atom:
        text, degree = arguments.call.text, arguments.nodes.get("degree")
        if not (degree and degree.kind == "number" and degree.value in range(1, MAX_DEGREE + 1)):
            raise GramianError(f"{shorten(text)} needs a degree from 1 to {MAX_DEGREE}.")
        return (Powers if arguments.truth("raw") else cls)(text, source, int(degree.value))

    @property
    def column_names(self) -> list[str]:
        return numbered(self.label, self.degree)

    def polynomials(
        self, origin: Fraction, unit: Fraction, sums: PowerSums | None
    ) -> list[Polynomial]:
        assert sums is not None
        (totals, their_origin, their_unit), columns = sums(self.degree), []
        for polynomial, squares in orthogonal(totals):
            factor = self._factor(squares, totals[: 2 * len(polynomial) - 1], their_unit)
            scaled = [coefficient * factor for coefficient in polynomial]
            columns.append(
                substituted(scaled, (origin - their_origin) / their_unit, unit / their_unit)
            )
        return columns

    def _factor(self, squares: Fraction, totals: list[Fraction], unit: Fraction) -> Fraction:
        """What a monic polynomial with this sum of squares is multiplied by."""
        if squares <= totals[-1] * Fraction(1e-26):
            raise GramianError(
                f"{self.label} needs more than {self.degree} distinct "
                f"{'value' if self.degree == 1 else 'values'} of {self.input.label}."
            )
        return 1 / fraction_root(squares)


@dataclass(frozen=True, slots=True)
class Centre(Orthogonal):
    """The input less its mean."""

    parameters: ClassVar[tuple[str, ...]] = Atom.parameters
    alternative: ClassVar = Atom.alternative

    @classmethod
    def called(cls, source: Node, arguments: Arguments) -> Atom:
        return cls(arguments.call.text, source)

    def _factor(self, squares: Fraction, totals: list[Fraction], unit: Fraction) -> Fraction:
        return unit


@dataclass(frozen=True, slots=True)
class Scale(Centre):
    """The input less its mean, over its standard deviation."""

    def _factor(self, squares: Fraction, totals: list[Fraction], unit: Fraction) -> Fraction:
        return Orthogonal._factor(self, squares, totals, unit) * fraction_root(totals[0] - 1)


Term = tuple[Atom, ...]


def term_label(term: Term) -> str:
    return ":".join(atom.label for atom in term)


def relatives(terms: Sequence[Term]) -> list[set[int]]:
    """For each term, the higher ones that hold it, as a:b holds a."""
    atoms = [{atom.label for atom in term} for term in terms]
    higher = [number for number, own in enumerate(atoms) if len(own) > 1]
    return [{other for other in higher if own < atoms[other]} for own in atoms]


def slots_of(term: Term) -> list[tuple[Atom, ...]]:
    return [slot for atom in term for slot in atom.slots]


def inputs_of(term: Term) -> list[Node]:
    return [atom.input for slot in slots_of(term) for atom in slot]


def numbered(label: str, count: int) -> list[str]:
    return [f"{label}[{number + 1}]" for number in range(count)] if count > 1 else [label]
