"""The kinds of term. Each knows its input, its columns, and the constants that it must learn.

To add a kind, write its class and give it a name in `TERM_FUNCTIONS`.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

import numpy as np

from gramian.errors import GramianError, listed
from gramian.formula.polynomials import (
    Polynomial,
    PowerSums,
    fraction_root,
    orthogonal,
    substituted,
)
from gramian.formula.syntax import Node, shorten
from gramian.io.chunk import label_of

MAX_DEGREE = 25
FUNCTIONS = {
    name: getattr(np, name)
    for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
}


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
    def called(cls, call: Node, source: Node, arguments: dict[str, Node]) -> Atom:
        return cls(call.text, source)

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
class Category(Atom):
    reference: str | None = None
    parameters: ClassVar[tuple[str, ...]] = ("x", "ref")

    @classmethod
    def called(cls, call: Node, source: Node, arguments: dict[str, Node]) -> Atom:
        label, given = f"{call.value}({source.text})", arguments.get("ref")
        if given is None:
            return cls(label, source)
        negative = given.value == "-" and given.children[0].kind == "number"
        if given.children and not negative:
            raise GramianError(f'In {shorten(call.text)}, ref is a level, as in ref="north".')
        level = -given.children[0].value if negative else given.value
        return cls(label, source, 1, level if isinstance(level, str) else label_of(level or 0))

    @property
    def spelling(self) -> str:
        if self.reference is None:
            return self.label
        quote = "'" if '"' in self.reference else '"'
        return f"{self.label[:-1]}, ref={quote}{self.reference}{quote})"

    def is_factor(self, input_is_category: bool) -> bool:
        return True


@dataclass(frozen=True, slots=True)
class Powers(Atom):
    """The powers from `lowest` to `degree`. They are summed about a centre, so never rounded."""

    lowest: int = 1

    @property
    def column_names(self) -> list[str]:
        return _numbered(self.label, self.degree - self.lowest + 1)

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
    def called(cls, call: Node, source: Node, arguments: dict[str, Node]) -> Atom:
        degree, raw = arguments.get("degree"), arguments.get("raw")
        if not (degree and degree.kind == "number" and degree.value in range(1, MAX_DEGREE + 1)):
            raise GramianError(f"{shorten(call.text)} needs a degree from 1 to {MAX_DEGREE}.")
        if raw is not None and raw.kind != "truth" and raw.text not in ("T", "F"):
            raise GramianError(f"In {shorten(call.text)}, raw is TRUE or FALSE.")
        return (Powers if raw and raw.text[0] == "T" else cls)(call.text, source, int(degree.value))

    @property
    def column_names(self) -> list[str]:
        return _numbered(self.label, self.degree)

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
    def called(cls, call: Node, source: Node, arguments: dict[str, Node]) -> Atom:
        return cls(call.text, source)

    def _factor(self, squares: Fraction, totals: list[Fraction], unit: Fraction) -> Fraction:
        return unit


@dataclass(frozen=True, slots=True)
class Scale(Centre):
    """The input less its mean, over its standard deviation."""

    def _factor(self, squares: Fraction, totals: list[Fraction], unit: Fraction) -> Fraction:
        return Orthogonal._factor(self, squares, totals, unit) * fraction_root(totals[0] - 1)


TERM_FUNCTIONS: dict[str, type[Atom]] = {
    "center": Centre,
    "scale": Scale,
    "poly": Orthogonal,
    "C": Category,
    "factor": Category,
    "offset": Offset,
}

Term = tuple[Atom, ...]


def term_label(term: Term) -> str:
    return ":".join(atom.label for atom in term)


def _numbered(label: str, count: int) -> list[str]:
    return [f"{label}[{number + 1}]" for number in range(count)] if count > 1 else [label]


def require_row_by_row(expression: Node, within: Node | None = None) -> None:
    """Refuse, before any row is read, what cannot be computed row by row."""
    whole = shorten((within or expression).text)
    for node in expression.walk():
        if node.kind in ("dot", "interaction", "keyword", "formula", "slopes"):
            raise GramianError(f"In {whole}, {shorten(node.text)} has no meaning as arithmetic.")
        if node.kind != "call":
            continue
        if node.value in TERM_FUNCTIONS and TERM_FUNCTIONS[node.value].learns:
            raise GramianError(
                f"One pass over the rows cannot give {whole}: {node.value}() needs all rows first. "
                f"Put {node.value}() outermost, or compute the column beforehand."
            )
        if node.value in TERM_FUNCTIONS:
            raise GramianError(f"In {whole}, {node.value}() must stand alone as a term.")
        if node.value != "I" and node.value not in FUNCTIONS:
            known = listed(["I", *FUNCTIONS, *TERM_FUNCTIONS], 20)
            raise GramianError(f"In {whole}, there is no function {node.value}(). Use: {known}.")
        if len(node.children) != 1:
            raise GramianError(f"In {whole}, {node.value}() takes one argument.")


def row_input(node: Node, within: Node) -> Node:
    require_row_by_row(node, within)
    if not node.columns():
        hint = " Put backticks around a name." if node.kind in ("text", "number") else ""
        raise GramianError(f"{shorten(within.text)} names no column.{hint}")
    return node


def _arguments(call: Node, names: tuple[str, ...]) -> dict[str, Node]:
    bound: dict[str, Node] = {}
    for argument in call.children:
        named = argument.kind == "keyword"
        name = argument.value if named else next((n for n in names if n not in bound), None)
        if name not in names or name in bound:
            raise GramianError(
                f"In {shorten(call.text)}, {call.value}() takes: {', '.join(names)}."
            )
        bound[name] = argument.children[0] if named else argument
    if "x" not in bound:
        raise GramianError(f"{shorten(call.text)} needs a column.")
    return bound


def atom_of(node: Node) -> Atom:
    if node.kind == "call" and (kind := TERM_FUNCTIONS.get(node.value)):
        arguments = _arguments(node, kind.parameters)
        return kind.called(node, row_input(arguments["x"], node), arguments)
    row_input(node, node)
    if node.kind == "call" and node.value == "I" and node.children[0].kind == "power":
        base, exponent = node.children[0].children
        if exponent.kind == "number" and exponent.value in range(2, MAX_DEGREE + 1):
            return Powers(node.text, base, int(exponent.value), int(exponent.value))
    return Atom(node.label, node)
