"""What earlier working columns span, exactly, so that later ones can be freed of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import product

from gramian.formula.factors import Contrasts, from_contrasts, weights_of
from gramian.formula.layout import Layout, Levels, Monomial
from gramian.formula.model_matrix import Cell, plain_cells

Combination = dict[int, Fraction]
ONE = Fraction(1)


class Span:
    """Writes functions in terms of the earlier working columns that are one function each."""

    def __init__(self, layout: Layout, levels: Levels, by_cell: bool = False) -> None:
        self._counts, self._by_cell = [len(names) for names in levels], by_cell
        self._firsts = layout.numbering(tuple(self._counts)).firsts
        self._columns: dict[Monomial, dict[tuple[int, ...], dict[Cell, Combination]]] = {}
        self._schemes = {
            (layout.factor_numbers[atom.input.text], atom.scheme): None
            for atom in layout.formula.atoms
            if isinstance(atom, Contrasts)
        }

    def function(self, monomial: Monomial, cell: Cell) -> int:
        """The number of the function that is this monomial in this cell."""
        place = 0
        for factor, level in reversed(cell):
            place = place * self._counts[factor] + level
        return self._firsts[tuple(factor for factor, _ in cell), monomial] + place

    def functions(self, monomial: Monomial, cell: Cell) -> Combination:
        """The same for a cell that may have contrasts."""
        if not self._schemes:
            return {self.function(monomial, cell): ONE}
        return {self.function(monomial, c): value for c, value in plain_cells(cell, self._counts)}

    def _key(self, monomial: Monomial, cell: Cell) -> tuple[Monomial, Cell]:
        """In a frame of its own, a cell's variable is no part of any margin."""
        own = self._by_cell and monomial and cell
        return ((-self.function(monomial, cell),), ()) if own else (monomial, cell)

    def earlier(self, monomial: Monomial, cell: Cell) -> Combination | None:
        """The function as earlier working columns, if they span it."""
        return self._express(*self._key(monomial, cell))

    def add(self, monomial: Monomial, cell: Cell, columns: Combination) -> None:
        monomial, cell = self._key(monomial, cell)
        by_factors = self._columns.setdefault(monomial, {})
        cells = by_factors.setdefault(tuple(factor for factor, _ in cell), {})
        cells.setdefault(cell, columns)

    def _as_sum(self, monomial: Monomial, cell: Cell) -> Combination | None:
        """A cell is the sum of its parts, if an earlier term has them all."""
        given = dict(cell)
        for factors, cells in self._columns.get(monomial, {}).items():
            if given.keys() <= set(factors):
                ranges = ([given[f]] if f in given else range(self._counts[f]) for f in factors)
                total: Combination = {}
                for levels in product(*ranges):
                    if (part := cells.get(tuple(zip(factors, levels, strict=True)))) is None:
                        break
                    add_multiple(total, ONE, part)
                else:
                    return total
        return None

    def _express(self, monomial: Monomial, cell: Cell, start: int = 0) -> Combination | None:
        if monomial not in self._columns or (total := self._as_sum(monomial, cell)) is not None:
            return total if monomial in self._columns else None
        for at in range(start, len(cell)):
            factor, before, after = cell[at][0], cell[:at], cell[at + 1 :]
            margin = self._express(monomial, before + after, at)
            for share, others in self._identities(*cell[at], margin is not None):
                total = {}
                add_multiple(total, share, margin if margin and share else {})
                for code, weight in others:
                    part = self._express(monomial, (*before, (factor, code), *after), at + 1)
                    if part is None:
                        break
                    add_multiple(total, weight, part)
                else:
                    return total
        return None

    def _identities(
        self, factor: int, code: int, with_margin: bool
    ) -> Iterator[tuple[Fraction, Iterable[tuple[int, Fraction]]]]:
        """Ways to write a factor's column as a share of its margin, plus its other columns."""
        count = self._counts[factor]
        if code < 0:
            yield Fraction(0), weights_of(code, count).items()
        elif with_margin:
            minus = -ONE
            yield ONE, ((other, minus) for other in range(count) if other != code)
            for scheme in (scheme for own, scheme in self._schemes if own == factor):
                yield ONE / count, from_contrasts(scheme, code, count).items()


def add_multiple(total: Combination, factor: Fraction, part: Combination) -> None:
    for index, value in part.items():
        term = factor if value is ONE else factor * value
        total[index] = total[index] + term if index in total else term
