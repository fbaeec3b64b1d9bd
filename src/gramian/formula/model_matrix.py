"""A model's columns as R's `model.matrix` orders and codes them, in a layout's functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import product
from typing import NamedTuple

from gramian.errors import GramianError, unknown_name
from gramian.formula.layout import Layout, Levels, Monomial
from gramian.formula.polynomials import Polynomial, exponent_of, power_of_two
from gramian.formula.terms import Atom, Category, Term, term_label

INTERCEPT = "Intercept"

Cell = tuple[tuple[int, int], ...]
"""(factor, level) pairs, in order of factor."""
Expansion = dict[Monomial, Fraction]


class ModelColumn(NamedTuple):
    """2**exponent times the expansion, in the rows of the cell. The first monomial leads."""

    name: str
    term: str
    cell: Cell
    expansion: Expansion
    exponent: int


def normalized(expansion: Expansion) -> tuple[Expansion, int]:
    """Scale by a power of two to a leading coefficient near 1, and drop zeros."""
    exponent = exponent_of(next(iter(expansion.values())))
    unit = power_of_two(-exponent)
    return {monomial: c * unit for monomial, c in expansion.items() if c}, exponent


def _multiplied(factors: list[tuple[int, Polynomial]]) -> Expansion:
    expansion: Expansion = {(): Fraction(1)}
    for variable, polynomial in factors:
        before, expansion = expansion, {}
        for power in reversed(range(len(polynomial))):
            for monomial, coefficient in before.items():
                key = tuple(sorted(monomial + (variable,) * power))
                part = coefficient * polynomial[power]
                expansion[key] = expansion[key] + part if key in expansion else part
    return expansion


def _coded_levels(atom: Atom, levels: tuple[str, ...], contrasts: bool) -> list[int]:
    given = atom.reference if isinstance(atom, Category) else None
    if given is not None and given not in levels:
        raise unknown_name("level", given, levels, atom.input.label)
    reference = 0 if given is None else levels.index(given)
    others = [level for level in range(len(levels)) if level != reference]
    if contrasts and not others:
        raise GramianError(
            f"{atom.input.label} has only the level {levels[0]!r} in the rows used, so there is "
            "nothing to compare it with. Take it out of the formula."
        )
    return others if contrasts else [reference, *others]


def _contrasts(layout: Layout) -> Iterator[tuple[Term, list[bool]]]:
    """R's rule: a factor loses a level if an earlier term holds the rest of its term.

    Without an intercept, the first factor keeps all its levels whatever that rule says.
    """
    holding: dict[Atom, set[int]] = {}
    stand_in = not layout.formula.has_constant
    for number, term in enumerate(layout.formula.terms):
        flags = []
        for atom in term:
            flag = False
            if layout.is_factor(atom):
                rest = [holding.get(other, set()) for other in term if other is not atom]
                flag = not stand_in and (not rest or bool(set.intersection(*rest)))
                stand_in = False
            flags.append(flag)
        yield term, flags
        for atom in term:
            holding.setdefault(atom, set()).add(number)


def model_columns(
    layout: Layout,
    levels: Levels,
    polynomials: Callable[[Atom, Cell], list[Polynomial]],
    by_cell: bool = False,
) -> Iterator[ModelColumn]:
    """The predictors' columns. Within a term, the first atom varies fastest."""
    if layout.formula.has_constant:
        yield ModelColumn(INTERCEPT, INTERCEPT, (), {(): Fraction(1)}, 0)
    for term, flags in _contrasts(layout):
        choices: list[list[tuple[str, int, int]]] = []
        factors = [layout.is_factor(atom) for atom in term]
        for atom, is_factor, contrasts in zip(term, factors, flags, strict=True):
            if is_factor:
                number = layout.factor_numbers[atom.input.text]
                codes = _coded_levels(atom, levels[number], contrasts)
                choices.append([(f"{atom.label}[{levels[number][c]}]", number, c) for c in codes])
            else:
                number = layout.variable_numbers[atom.input.text]
                choices.append([(name, number, d) for d, name in enumerate(atom.column_names)])
        label, expansions = term_label(term), {}
        for backwards in product(*choices[::-1]):
            picks = list(zip(term, factors, backwards[::-1], strict=True))
            cell = tuple(sorted(pick[1:] for _, is_factor, pick in picks if is_factor))
            key = tuple(pick[2] for _, is_factor, pick in picks if not is_factor)
            if by_cell or key not in expansions:
                numeric = [
                    (p[1], polynomials(atom, cell if by_cell else ())[p[2]])
                    for atom, is_f, p in picks
                    if not is_f
                ]
                expansions[key] = normalized(_multiplied(numeric))
            name = ":".join(pick[0] for pick in backwards[::-1])
            yield ModelColumn(name, label, cell, *expansions[key])
