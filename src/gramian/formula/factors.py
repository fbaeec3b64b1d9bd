"""Terms that are factors, and the columns that code their levels."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import ClassVar

from gramian.errors import GramianError, unknown_name
from gramian.formula.arguments import Arguments
from gramian.formula.nodes import Node, call, keyword, shorten
from gramian.formula.polynomials import fraction_root
from gramian.formula.terms import Atom

SCHEMES = ("Sum", "Helmert", "Poly")
MOST_ORDERED_LEVELS = 100
_DEGREES = {1: "linear", 2: "quadratic", 3: "cubic"}

Weights = dict[int, Fraction]
Coded = list[tuple[str, int]]
"""Each column's name and code: a level's number, or a contrast's negative code."""


def contrast_code(scheme: str, number: int) -> int:
    return -1 - (len(SCHEMES) * number + SCHEMES.index(scheme))


def _orthogonal_polynomials(count: int) -> list[Weights]:
    """The discrete Chebyshev polynomials, by their recurrence, at unit length."""
    points = [Fraction(2 * level + 1 - count, 2) for level in range(count)]
    before, now, columns = [Fraction(0)] * count, [Fraction(1)] * count, []
    for k in range(count - 1):
        ratio = Fraction(k * k * (count * count - k * k), 4 * (4 * k * k - 1))
        before, now = now, [x * a - ratio * b for x, a, b in zip(points, now, before, strict=True)]
        length = fraction_root(Fraction(sum(value * value for value in now)))
        columns.append({level: value / length for level, value in enumerate(now) if value})
    return columns


@lru_cache(maxsize=16)
def _contrasts(scheme: str, count: int) -> list[Weights]:
    one, numbers = Fraction(1), range(count - 1)
    if scheme == "Sum":
        return [{j: one, count - 1: -one} for j in numbers]
    if scheme == "Helmert":
        return [{j + 1: Fraction(j + 1)} | dict.fromkeys(range(j + 1), -one) for j in numbers]
    return _orthogonal_polynomials(count)


def weights_of(code: int, count: int) -> Weights:
    """A column's value at each of `count` levels."""
    if code >= 0:
        return {code: Fraction(1)}
    number, scheme = divmod(-1 - code, len(SCHEMES))
    return _contrasts(SCHEMES[scheme], count)[number]


def from_contrasts(scheme: str, level: int, count: int) -> Weights:
    """A level's indicator is 1 / count, plus these multiples of the contrasts, by code."""
    shares = [
        (number == level) - Fraction(1, count)
        if scheme == "Sum"
        else column.get(level, Fraction(0)) / sum(value * value for value in column.values())
        for number, column in enumerate(_contrasts(scheme, count))
    ]
    return {contrast_code(scheme, j): share for j, share in enumerate(shares) if share}


def _position(level: str, levels: tuple[str, ...], atom: Atom) -> int:
    if level not in levels:
        raise unknown_name("level", level, levels, atom.input.label)
    return levels.index(level)


@dataclass(frozen=True, slots=True)
class Category(Atom):
    """Indicators of the levels, less the reference where R's rule says so."""

    reference: str | None = None
    parameters: ClassVar[tuple[str, ...]] = ("x", "ref")

    @classmethod
    def called(cls, source: Node, arguments: Arguments) -> Atom:
        if (second := arguments.nodes.get("ref")) and second.kind == "contrast":
            return Contrasts(arguments.call.text, source, scheme=second.value)
        levels = arguments.levels("ref")
        if levels is not None and len(levels) != 1:
            raise arguments.wrong("ref", 'a level, as in ref="north"')
        label = f"{arguments.call.value}({source.text})"
        return cls(label, source, 1, levels[0] if levels else None)

    @property
    def spelling(self) -> str:
        if self.reference is None:
            return self.label
        quote = "'" if '"' in self.reference else '"'
        return f"{self.label[:-1]}, ref={quote}{self.reference}{quote})"

    def is_factor(self, input_is_category: bool) -> bool:
        return True

    def coded(self, levels: tuple[str, ...], reduced: bool) -> Coded:
        """`reduced` says that earlier terms span the sum of the indicators."""
        first = 0 if self.reference is None else _position(self.reference, levels, self)
        others = [code for code in range(len(levels)) if code != first]
        return [
            (f"{self.label}[{levels[c]}]", c) for c in (others if reduced else [first, *others])
        ]


@dataclass(frozen=True, slots=True)
class Contrasts(Category):
    """R's `contr.sum`, `contr.helmert` and `contr.poly`."""

    scheme: str = "Sum"

    def coded(self, levels: tuple[str, ...], reduced: bool) -> Coded:
        if not reduced:
            return Category.coded(self, levels, reduced)
        if self.scheme != "Sum" and len(levels) > MOST_ORDERED_LEVELS:
            raise GramianError(
                f"{self.label} has {len(levels):,} levels, and such contrasts take at most "
                f"{MOST_ORDERED_LEVELS}."
            )
        degrees = [_DEGREES.get(k, f"degree {k}") for k in range(1, len(levels))]
        names = {"Sum": levels[:-1], "Helmert": levels[1:], "Poly": degrees}[self.scheme]
        return [(f"{self.label}[{n}]", contrast_code(self.scheme, j)) for j, n in enumerate(names)]


@dataclass(frozen=True, slots=True)
class Indicators(Category):
    """Indicators of all the levels but those `omitted`, whatever the other terms are."""

    omitted: tuple[str, ...] | None = None
    """None stands for the first, if R's rule leaves one out."""

    def coded(self, levels: tuple[str, ...], reduced: bool) -> Coded:
        if self.omitted is None:
            return Category.coded(self, levels, reduced)
        omitted = {_position(level, levels, self) for level in self.omitted}
        return [pair for pair in Category.coded(self, levels, False) if pair[1] not in omitted]


@dataclass(frozen=True, slots=True)
class ByLevel(Atom):
    """fixest's `i`: a factor's indicators, perhaps times a variable, as for an event study."""

    pieces: tuple[Atom, ...] = ()
    parameters: ClassVar[tuple[str, ...]] = ("x", "var", "ref")

    @classmethod
    def called(cls, source: Node, arguments: Arguments) -> Atom:
        omitted, variable = arguments.levels("ref"), arguments.nodes.get("var")
        if variable is None:
            pieces: tuple[Atom, ...] = (Indicators(source.label, source, omitted=omitted),)
        elif variable.sources():
            times = Atom(variable.label, call("as.numeric", [variable]))
            pieces = (Indicators(source.label, source, omitted=omitted or ()), times)
        else:
            meant = call("i", [source, keyword("ref", variable)])
            raise GramianError(
                f"{shorten(arguments.call.text)} names no second column. Write {meant.text}."
            )
        return cls(arguments.call.text, source, 1, pieces)

    @property
    def slots(self) -> tuple[tuple[Atom, ...], ...]:
        return tuple((piece,) for piece in self.pieces)


def as_category(atom: Atom) -> Category:
    """A plain atom whose input proved to be a factor."""
    return atom if isinstance(atom, Category) else Category(atom.label, atom.input)
