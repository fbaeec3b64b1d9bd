"""The functions of a row whose products a Gram sums, and how they are numbered.

A function is a monomial in shifted variables, times the indicator of a cell of some factors. Every
divisor of a monomial is there too, so a change of origin is a linear map; and every level has its
indicator, so contrasts are one too. That is why Grams add, whatever their levels and centres.
"""

from __future__ import annotations

import math
from collections import Counter
from functools import cached_property, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramian.errors import GramianError
from gramian.formula.algebra import Formula
from gramian.formula.nodes import Node, shorten
from gramian.formula.parts import UncodedSlopeError
from gramian.formula.terms import Atom, Term, slots_of, term_label

MAX_COLUMNS = 10_000
NUMBER, TIME, CATEGORY = "number", "date or time", "category"

Monomial = tuple[int, ...]
"""Variable numbers in order, each repeated as often as its power."""
Levels = tuple[tuple[str, ...], ...]
Indices = NDArray[np.int64]


class TooWideError(GramianError):
    """The model has too many columns for a Gram."""


def check_columns(columns: int, limit: int, term: str, hint: str = "") -> None:
    if columns > limit:
        raise TooWideError(
            f"With {shorten(term)} the model needs {columns:,} columns or more, past the limit "
            f"of {limit:,} (a Gram of {16e-9 * limit**2:.2g} GB).{hint} "
            "If you have the memory, raise max_columns (--max-columns)."
        )


class Numbering(NamedTuple):
    """Where each function stands, for given numbers of levels. The first factor varies fastest."""

    size: int
    firsts: dict[tuple[tuple[int, ...], Monomial], int]
    """The first function of each set of factors and monomial."""
    entries: Indices
    """As `kernels.rowwise.moments` describes them."""
    steps: Indices
    """As `kernels.rowwise.maps` describes them."""
    cell_steps: Indices
    """The same for a frame by cell, which has each cell's variable under its own function."""
    by_cell: Indices
    """For each variable in each cell: its function, the cell's indicator, the variable, and the
    highest degree that it goes into."""


class Layout:
    """A formula's variables, factors and monomials, given the kind of each input."""

    def __init__(self, formula: Formula, kinds: tuple[str, ...], max_columns: int) -> None:
        self.formula, self.kinds, self.max_columns = formula, kinds, max_columns
        self.kind_of = {node.text: kind for node, kind in zip(formula.inputs, kinds, strict=True)}
        for node in formula.slopes if formula.random else ():
            if self.kind_of[node.text] == CATEGORY:
                raise UncodedSlopeError(node.label)
        numeric = [atom.input for atom in formula.atoms if not self.is_factor(atom)]
        predictors = {node.text: node for node in (*numeric, *formula.offsets, *formula.slopes)}
        self.variable_numbers = {text: number for number, text in enumerate(predictors, 1)}
        self.variables: tuple[Node, ...] = (*predictors.values(), *formula.responses)
        """Variables 1, 2, ...; number 0 is the constant."""
        self.first_response = len(predictors) + 1
        factors = {atom.input.text: atom.input for atom in formula.atoms if self.is_factor(atom)}
        self.factors: tuple[Node, ...] = tuple(factors.values())
        self.factor_numbers = {text: number for number, text in enumerate(factors)}

        dense: dict[Monomial, None] = {(): None}
        dense |= {(number,): None for number in range(1, len(self.variables) + 1)}
        self._check_size(len(dense), formula.text)
        self.groups: dict[tuple[int, ...], dict[Monomial, None]] = {}
        """The monomials that are summed by the cells of each set of factors."""
        for term in formula.terms:
            divisors = self._divisors(term)
            dense |= divisors
            self._check_size(len(dense), term_label(term))
            if cell := self.factors_of(term):
                self.groups.setdefault(cell, {}).update(divisors)
        self.monomials = {m: number for number, m in enumerate(sorted(dense, key=len))}
        parents = [(self.monomials[m[:-1]], m[-1]) for m in self.monomials if len(m) > 1]
        self.parents: Indices = np.array(parents, np.int64).reshape(-1, 2)
        self.trailing_responses = len(self.monomials) if parents else self.first_response
        """From this monomial on, all are responses. Their products with each other are not kept."""
        self.linear = (
            formula.has_constant
            and not (formula.offsets or factors or parents)
            and len(predictors) == len(formula.terms)
            and all(len(term) == 1 and term[0].is_plain for term in formula.terms)
        )
        """Whether the functions are the model's own columns, but for their origins."""
        self.numbering = lru_cache(maxsize=8)(self._number)

    def __reduce__(self) -> tuple[object, ...]:
        return layout_of, (self.formula, self.kinds, self.max_columns)

    @cached_property
    def numeric_variables(self) -> tuple[str, ...]:
        """Those that the numeric predictors are made from."""
        nodes = self.variables[: self.first_response - 1]
        return tuple(dict.fromkeys(name for node in nodes for name in node.variables()))

    def is_factor(self, atom: Atom) -> bool:
        return atom.is_factor(self.kind_of[atom.input.text] == CATEGORY)

    def factors_of(self, term: Term) -> tuple[int, ...]:
        atoms = (slot[0] for slot in slots_of(term))
        numbers = [self.factor_numbers[a.input.text] for a in atoms if self.is_factor(a)]
        if len(set(numbers)) < len(numbers):
            raise GramianError(f"The term {term_label(term)} crosses a factor with itself.")
        return tuple(sorted(numbers))

    def _divisors(self, term: Term) -> dict[Monomial, None]:
        slots = [slot for slot in slots_of(term) if not self.is_factor(slot[0])]
        self._check_size(math.prod(map(len, slots)), term_label(term))
        divisors: dict[Monomial, None] = {}
        for atoms in product(*slots):
            powers: Counter[int] = Counter()
            for atom in atoms:
                powers[self.variable_numbers[atom.input.text]] += atom.degree
            self._check_size(math.prod(power + 1 for power in powers.values()), term_label(term))
            choices = [[(v,) * p for p in range(powers[v] + 1)] for v in sorted(powers)]
            divisors |= dict.fromkeys(sum(parts, ()) for parts in product(*choices))
            self._check_size(len(divisors), term_label(term))
        return divisors

    def _check_size(self, size: int, term: str, hint: str = "") -> None:
        check_columns(size - 1 - len(self.formula.responses), self.max_columns, term, hint)

    def _number(self, counts: tuple[int, ...]) -> Numbering:
        cells = {group: math.prod(counts[f] for f in group) for group in self.groups}
        firsts: dict[tuple[tuple[int, ...], Monomial], int]
        firsts = {((), monomial): number for monomial, number in self.monomials.items()}
        size, entries = len(firsts), []
        for table, (group, monomials) in enumerate(self.groups.items()):
            for monomial in monomials:
                firsts[group, monomial] = size
                entries.append((table, self.monomials[monomial], size))
                size += cells[group]
        if cells:
            widest = max(cells, key=lambda group: cells[group] * len(self.groups[group]))
            terms = [term for term in self.formula.terms if self.factors_of(term) == widest]
            hint = f" It has {cells[widest]:,} levels; is it an ID or a number stored as text?"
            hint += " Effects of any size can be absorbed, as in y ~ x | firm."
            self._check_size(size, term_label(terms[-1]), hint)
        steps, by_cell = [], []
        for (group, monomial), first in firsts.items():
            for variable, power in Counter(monomial).items():
                at = monomial.index(variable)
                source = firsts[group, monomial[:at] + monomial[at + 1 :]]
                own, apart = firsts[group, (variable,)], bool(group)
                steps += [
                    (variable, turn, -power, first + cell, source + cell, own + cell * apart)
                    for turn in range(power)
                    for cell in range(cells.get(group, 1))
                ]
            if group and len(monomial) == 1:
                degree, ones = max(map(len, self.groups[group])), firsts[group, ()]
                by_cell += [(first + c, ones + c, *monomial, degree) for c in range(cells[group])]
        ordered = np.array(sorted(steps), np.int64).reshape(-1, 6)
        return Numbering(
            size,
            firsts,
            np.array(entries, np.int64).reshape(-1, 3),
            ordered[:, [3, 4, 0]].copy(),
            ordered[:, 3:].copy(),
            np.array(by_cell, np.int64).reshape(-1, 4),
        )

    def variable_places(self, other: Layout) -> list[int]:
        """The number that `other`, of the same model, gives to each of these variables."""
        responses = [node.text for node in other.formula.responses]
        return [
            0,
            *(other.variable_numbers[text] for text in self.variable_numbers),
            *(other.first_response + responses.index(r.text) for r in self.formula.responses),
        ]

    def places(self, levels: Levels, other: Layout, other_levels: Levels) -> Indices:
        """Where each function stands in `other`, whose levels include these."""
        counts = tuple(map(len, other_levels))
        theirs = other.numbering(counts)
        if other is self and levels == other_levels:
            return np.arange(theirs.size)
        variables = self.variable_places(other)
        factors = [other.factor_numbers[text] for text in self.factor_numbers]
        level_places = []
        for names, factor in zip(levels, factors, strict=True):
            position = {name: place for place, name in enumerate(other_levels[factor])}
            level_places.append(np.array([position[name] for name in names], np.int64))
        places = []
        for group, monomial in self.numbering(tuple(map(len, levels))).firsts:
            their_group = tuple(sorted(factors[f] for f in group))
            their_monomial = tuple(sorted(variables[v] for v in monomial))
            cells = np.array([theirs.firsts[their_group, their_monomial]])
            for f in group:
                stride = math.prod(counts[g] for g in their_group if g < factors[f])
                cells = np.add.outer(level_places[f] * stride, cells).ravel()
            places.append(cells)
        return np.concatenate(places)


@lru_cache(maxsize=64)
def layout_of(formula: Formula, kinds: tuple[str, ...], max_columns: int) -> Layout:
    return Layout(formula, kinds, max_columns)
