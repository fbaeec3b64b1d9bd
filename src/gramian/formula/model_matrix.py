"""A model's columns as R's `model.matrix` orders and codes them, in a layout's functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import product
from typing import NamedTuple

from gramian.errors import GramianError
from gramian.formula.factors import Indicators, as_category, weights_of
from gramian.formula.layout import Layout, Levels, Monomial
from gramian.formula.polynomials import Polynomial, exponent_of, power_of_two
from gramian.formula.terms import Atom, Term, term_label

INTERCEPT = "Intercept"

Cell = tuple[tuple[int, int], ...]
"""(factor, level) pairs, in order of factor. A negative level is a contrast's code."""
Expansion = dict[Monomial, Fraction]


class ModelColumn(NamedTuple):
    """2**exponent times each expansion, in the rows of its cell. The first monomial leads."""

    name: str
    term: str
    pieces: dict[Cell, Expansion]
    """There are several only for a contrast whose cells have origins of their own."""
    exponent: int


def plain_cells(cell: Cell, counts: Sequence[int]) -> Iterator[tuple[Cell, Fraction]]:
    """The cells that a product of contrasts is not zero in, with its value there."""
    for picks in product(*(weights_of(code, counts[factor]).items() for factor, code in cell)):
        own = tuple((factor, level) for (factor, _), (level, _) in zip(cell, picks, strict=True))
        yield own, math.prod((weight for _, weight in picks), start=Fraction(1))


def _scaled(expansion: Expansion, factor: Fraction) -> Expansion:
    """Without its zeros."""
    return {monomial: c * factor for monomial, c in expansion.items() if c}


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


class Choice(NamedTuple):
    """One column of an atom."""

    name: str
    atom: Atom
    factor: int | None
    code: int
    """A factor's level or contrast, or else the number of the atom's column."""


def _choices(layout: Layout, levels: Levels, slot: Term, reduced: bool) -> list[Choice]:
    if not layout.is_factor(atom := slot[0]):
        return [Choice(n, a, None, d) for a in slot for d, n in enumerate(a.column_names)]
    factor = layout.factor_numbers[atom.input.text]
    if not (coded := as_category(atom).coded(levels[factor], reduced)):
        raise GramianError(
            f"{atom.input.label} has only the level {levels[factor][0]!r} in the rows used, so "
            "there is nothing to compare it with. Take it out of the formula."
        )
    return [Choice(name, atom, factor, code) for name, code in coded]


def choices_by_term(layout: Layout, levels: Levels) -> Iterator[tuple[str, list[list[Choice]]]]:
    """R's rule: a factor loses a level if an earlier term holds the rest of its term.

    Without an intercept, the first factor keeps all its levels whatever that rule says.
    """
    holding: dict[Atom, set[int]] = {}
    stand_in = not layout.formula.has_constant
    for number, term in enumerate(layout.formula.terms):
        choices = []
        for atom, slot in [(each, own) for each in term for own in each.slots]:
            reduced = False
            is_fixed = isinstance(slot[0], Indicators) and slot[0].omitted is not None
            if layout.is_factor(slot[0]) and not is_fixed:
                rest = [holding.get(other, set()) for other in term if other is not atom]
                reduced = not stand_in and (not rest or bool(set.intersection(*rest)))
                stand_in = False
            choices.append(_choices(layout, levels, slot, reduced))
        yield term_label(term), choices
        for atom in term:
            holding.setdefault(atom, set()).add(number)


def columns_with_choices(
    layout: Layout, levels: Levels
) -> Iterator[tuple[str, str, tuple[Choice, ...]]]:
    """Each one's name and term. Within a term, the first atom varies fastest."""
    if layout.formula.has_constant:
        yield INTERCEPT, INTERCEPT, ()
    for label, choices in choices_by_term(layout, levels):
        for backwards in product(*choices[::-1]):
            yield ":".join(pick.name for pick in backwards[::-1]), label, backwards[::-1]


def column_names_of(layout: Layout, levels: Levels) -> tuple[str, ...]:
    return tuple(name for name, _, _ in columns_with_choices(layout, levels))


def model_columns(
    layout: Layout,
    levels: Levels,
    polynomials: Callable[[Atom, Cell], list[Polynomial]],
    by_cell: bool = False,
) -> Iterator[ModelColumn]:
    """The predictors' columns."""
    counts, known = list(map(len, levels)), dict[object, tuple[Expansion, int]]()

    def expansion(numeric: list[Choice], cell: Cell) -> Expansion:
        numbers = layout.variable_numbers
        return _multiplied(
            [(numbers[p.atom.input.text], polynomials(p.atom, cell)[p.code]) for p in numeric]
        )

    for name, term, picks in columns_with_choices(layout, levels):
        cell = tuple(sorted((p.factor, p.code) for p in picks if p.factor is not None))
        numeric = [pick for pick in picks if pick.factor is None]
        if by_cell and numeric:
            own = {c: (expansion(numeric, c), weight) for c, weight in plain_cells(cell, counts)}
            exponent = max(exponent_of(next(iter(each.values()))) for each, _ in own.values())
            unit = power_of_two(-exponent)
            pieces = {c: _scaled(each, weight * unit) for c, (each, weight) in own.items()}
            yield ModelColumn(name, term, pieces, exponent)
            continue
        if (key := tuple((id(pick.atom), pick.code) for pick in numeric)) not in known:
            exponent = exponent_of(next(iter((whole := expansion(numeric, ())).values())))
            known[key] = _scaled(whole, power_of_two(-exponent)), exponent
        yield ModelColumn(name, term, {cell: known[key][0]}, known[key][1])
