"""A model's columns as plain values, and the well-conditioned basis in which it is solved.

Solving with a raw column such as `time^2` or `time:group` would square its near-dependence on the
earlier ones. So each column has a *working* twin: itself less the lower-order parts that earlier
columns span. The two bases differ by a unit triangular map, so rank and sequential sums of squares
are the same in both. Responses come last, as further columns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import cached_property, lru_cache, partial
from itertools import accumulate, product

import numpy as np
from numpy.typing import NDArray

from gramian.design.columns import INTERCEPT, Cell, Expansion, ModelColumn, model_columns
from gramian.design.formula import term_label
from gramian.design.layout import Layout, Levels, Monomial
from gramian.design.polynomials import columns_of, power_of_two
from gramian.errors import GramianError
from gramian.kernels.frame import EXPONENT, ORIGIN, ORIGIN_LOW
from gramian.kernels.maps import Sparse

Floats = NDArray[np.float64]
Combination = dict[int, Fraction]
VariableSums = Callable[[int, int], tuple[list[Fraction], Fraction, Fraction]]


def origin_and_unit(frame: Floats, variable: int) -> tuple[Fraction, Fraction]:
    high, low, exponent, _ = frame[:, variable].tolist()
    return Fraction(high) + Fraction(low) if low else Fraction(high), power_of_two(int(exponent))


def _split(value: Fraction) -> tuple[float, float]:
    top, bottom = value.numerator, value.denominator
    try:
        high = top / bottom
    except OverflowError:
        raise GramianError("A term's values pass 1e308, the range of a double.") from None
    high_top, high_bottom = high.as_integer_ratio()
    return high, (top * high_bottom - high_top * bottom) / (bottom * high_bottom)


def _sparse(rows: Iterable[Combination]) -> Sparse:
    listed = list(rows)
    starts = np.array([0, *accumulate(map(len, listed))], np.int64)
    indices = np.array([index for row in listed for index in row], np.int64)
    values = np.array([_split(value) for row in listed for value in row.values()], np.float64)
    return starts, indices, values.reshape(-1, 2).T.copy()


class Design:
    """Names, and sparse maps between the functions, the working columns and the model's columns.

    The maps take each model column divided by 2**exponent.
    """

    names: tuple[str, ...]
    terms: tuple[str, ...]
    """The term that each name belongs to."""
    exponents: Floats
    basis: Sparse | None
    """Working columns from functions, or None if they are the same."""
    back: Sparse
    """Coefficients of the model's columns from coefficients of the working ones."""

    @property
    def forward(self) -> Sparse:
        """The model's columns from the working ones."""
        raise NotImplementedError


@lru_cache(maxsize=64)
def _linear_parts(layout: Layout) -> tuple[tuple[str, ...], Sparse]:
    size = len(layout.monomials)
    starts = np.array([0, *range(size, 2 * size)], np.int64)
    indices = np.array([*range(size), *range(1, size)], np.int64)
    ones = np.outer([1.0, 0.0], np.ones(2 * size - 1))
    return (INTERCEPT, *map(term_label, layout.formula.terms)), (starts, indices, ones)


class _LinearDesign(Design):
    """An intercept and plain numeric columns, which differ from the functions only in origin."""

    def __init__(self, layout: Layout, frame: Floats) -> None:
        self.names, (starts, indices, ones) = _linear_parts(layout)
        self.terms, self.basis = self.names, None
        self.exponents = frame[EXPONENT].copy()
        self.exponents[0] = 0
        self._origins = frame[ORIGIN : ORIGIN_LOW + 1, 1:] / np.exp2(frame[EXPONENT, 1:])
        values = ones.copy()
        np.negative(self._origins, out=values[:, 1 : len(starts) - 1])
        self.back = (starts, indices, values)

    @cached_property
    def forward(self) -> Sparse:
        size = len(self.exponents)
        indices = np.zeros(2 * size - 1, np.int64)
        indices[::2] = np.arange(size)
        values = np.outer([1.0, 0.0], np.ones(2 * size - 1))
        values[:, 1::2] = self._origins
        return np.array([0, *range(1, 2 * size, 2)], np.int64), indices, values


class Span:
    """Writes functions in terms of the earlier working columns that are one function each."""

    def __init__(self, levels: Levels) -> None:
        self._counts = [len(names) for names in levels]
        self._columns: dict[Monomial, dict[tuple[int, ...], dict[Cell, Combination]]] = {}

    def add(self, monomial: Monomial, cell: Cell, column: int, coefficient: Fraction) -> None:
        by_factors = self._columns.setdefault(monomial, {})
        cells = by_factors.setdefault(tuple(factor for factor, _ in cell), {})
        cells.setdefault(cell, {column: 1 / coefficient})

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
                    total |= part
                else:
                    return total
        return None

    def express(self, monomial: Monomial, cell: Cell, start: int = 0) -> Combination | None:
        if monomial not in self._columns or (total := self._as_sum(monomial, cell)) is not None:
            return total if monomial in self._columns else None
        # A reference level is its margin less the other levels.
        for at in range(start, len(cell)):
            (factor, level), before, after = cell[at], cell[:at], cell[at + 1 :]
            if (total := self.express(monomial, before + after, at)) is None:
                continue
            for other in range(self._counts[factor]):
                if other != level:
                    part = self.express(monomial, (*before, (factor, other), *after), at + 1)
                    if part is None:
                        break
                    _add_multiple(total, Fraction(-1), part)
            else:
                return total
        return None


def _add_multiple(total: Combination, factor: Fraction, part: Combination) -> None:
    for index, value in part.items():
        total[index] = total[index] + factor * value if index in total else factor * value


class _GeneralDesign(Design):
    def __init__(self, layout: Layout, levels: Levels, frame: Floats, sums: VariableSums) -> None:
        polynomials = {}
        for atom in layout.formula.atoms:
            if not layout.is_factor(atom):
                number = layout.variable_numbers[atom.input.text]
                polynomials[atom] = columns_of(
                    atom, *origin_and_unit(frame, number), partial(sums, number)
                )
        columns = list(model_columns(layout, levels, polynomials))
        self.names = tuple(column.name for column in columns)
        self.terms = tuple(column.term for column in columns)
        columns += _response_columns(layout, frame)
        self.exponents = np.array([column.exponent for column in columns], np.float64)

        firsts, span = layout.numbering(tuple(map(len, levels))).firsts, Span(levels)
        basis: list[Combination] = []
        working: list[Combination] = []  # each working column in terms of the model's columns
        self._forward: list[Combination] = []
        for number, (_, _, cell, expansion, _) in enumerate(columns):
            place, factors = 0, tuple(factor for factor, _ in cell)
            for factor, level in reversed(cell):
                place = place * len(levels[factor]) + level
            (lead, coefficient), *lower = expansion.items()
            own, removed = {firsts[factors, lead] + place: coefficient}, Combination()
            for monomial, value in lower:
                if (earlier := span.express(monomial, cell)) is None:
                    own[firsts[factors, monomial] + place] = value
                else:
                    _add_multiple(removed, value, earlier)
            if len(own) == 1 and number < len(self.names):
                span.add(lead, cell, number, coefficient)
            basis.append(own)
            self._forward.append(removed | {number: _ONE})
            working.append({number: _ONE})
            for index, value in removed.items():
                _add_multiple(working[-1], -value, working[index])
        back: list[Combination] = [{} for _ in columns]
        for number, combination in enumerate(working):
            for index, value in combination.items():
                back[index][number] = value
        self.basis, self.back = _sparse(basis), _sparse(back)

    @cached_property
    def forward(self) -> Sparse:
        return _sparse(self._forward)


_ONE = Fraction(1)


def _response_columns(layout: Layout, frame: Floats) -> Iterable[ModelColumn]:
    """Each response less the offsets."""
    for number, node in enumerate(layout.formula.responses, layout.first_response):
        origin, unit = origin_and_unit(frame, number)
        expansion: Expansion = {(number,): _ONE, (): origin / unit}
        for offset in layout.formula.offsets:
            variable = layout.variable_numbers[offset.text]
            offset_origin, offset_unit = origin_and_unit(frame, variable)
            expansion[(variable,)] = -offset_unit / unit
            expansion[()] -= offset_origin / unit
        if not expansion[()]:
            del expansion[()]
        yield ModelColumn(node.label, node.label, (), expansion, int(frame[EXPONENT, number]))


def design_of(layout: Layout, levels: Levels, frame: Floats, sums: VariableSums) -> Design:
    """`sums(variable, degree)` gives the power sums that `center`, `scale` and `poly` need."""
    if layout.linear:
        return _LinearDesign(layout, frame)
    return _GeneralDesign(layout, levels, frame, sums)
