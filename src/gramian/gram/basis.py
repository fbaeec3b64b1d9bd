"""A model's columns as plain values, and the well-conditioned basis in which it is solved.

Solving with a raw column such as `time^2` or `time:group` would square its near-dependence on the
earlier ones. So each column has a *working* twin: itself less the lower-order parts that earlier
columns span. The two bases differ by a unit triangular map, so rank and sequential sums of squares
are the same in both. Responses come last, as further columns.

A part that no earlier column spans, as the constant without an intercept, may dwarf the rest of its
column. That column then becomes a pivot, and takes the part out of all later ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import cache, cached_property, lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.formula.layout import Layout, Levels, Monomial
from gramian.formula.model_matrix import INTERCEPT, Cell, Expansion, ModelColumn, model_columns
from gramian.formula.polynomials import Polynomial, power_of_two
from gramian.formula.terms import Atom, term_label
from gramian.gram.span import ONE, Combination, Span, add_multiple
from gramian.kernels.rowwise.frame import EXPONENT, ORIGIN, ORIGIN_LOW
from gramian.kernels.rowwise.maps import Sparse
from gramian.linalg.matrices import Floats, as_pair

_DOMINANT = 1024
VariableSums = Callable[[int, int], tuple[list[Fraction], Fraction, Fraction]]


def origin_and_unit(frame: Floats, variable: int) -> tuple[Fraction, Fraction]:
    high, low, exponent, _ = frame[:, variable].tolist()
    return Fraction(high) + Fraction(low) if low else Fraction(high), power_of_two(int(exponent))


def _split(value: Fraction) -> tuple[float, float]:
    if value is ONE:
        return 1.0, 0.0
    try:
        return as_pair(value)
    except OverflowError:
        raise GramianError("A term's values pass 1e308, the range of a double.") from None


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

    @property
    def with_constant(self) -> Design:
        """The same with the intercept, if effects have absorbed it."""
        return self


def _after_first(sparse: Sparse, columns: bool) -> Sparse:
    """Without the first row, and perhaps without the first column."""
    starts, indices, values = sparse
    kept = indices > 0 if columns else np.ones(len(indices), bool)
    kept[: starts[1]] = False
    before = np.concatenate([[0], kept.cumsum()])
    return before[starts[1:]], indices[kept] - columns, np.ascontiguousarray(values[:, kept])


class WithinDesign(Design):
    """A design less its intercept. Nothing is left of a constant within the effects."""

    def __init__(self, whole: Design) -> None:
        self._whole, count = whole, len(whole.exponents)
        self.names, self.terms = whole.names[1:], whole.terms[1:]
        self.exponents, self.back = whole.exponents[1:], _after_first(whole.back, True)
        identity = np.arange(count + 1), np.arange(count), np.outer([1.0, 0.0], np.ones(count))
        self.basis = _after_first(whole.basis or identity, False)

    @cached_property
    def forward(self) -> Sparse:
        return _after_first(self._whole.forward, True)

    @property
    def with_constant(self) -> Design:
        return self._whole


@lru_cache(maxsize=64)
def _linear_parts(layout: Layout) -> tuple[tuple[str, ...], Sparse]:
    size = len(layout.monomials)
    starts = np.array([0, *range(size, 2 * size)], np.int64)
    indices = np.array([*range(size), *range(1, size)], np.int64)
    ones = np.outer([1.0, 0.0], np.ones(2 * size - 1))
    return (INTERCEPT, *map(term_label, layout.formula.terms)), (starts, indices, ones)


class LinearDesign(Design):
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


class _Pivot(NamedTuple):
    column: int
    own: Combination
    part: tuple[Monomial, Cell] | None
    """The lower-order part that it takes out, unless that came from an earlier pivot."""


class _Pivots:
    """Exact elimination of the functions that dwarf the rest of a working column."""

    def __init__(self, norms: Floats) -> None:
        self._norms, self.by_function = norms.tolist(), dict[int, _Pivot]()

    def eliminate(self, own: Combination, removed: Combination) -> None:
        while found := own.keys() & self.by_function.keys():
            function = min(found, key=lambda each: self.by_function[each].column)
            column, row, _ = self.by_function[function]
            multiple = own[function] / row[function]
            add_multiple(own, -multiple, row)
            add_multiple(removed, multiple, {column: ONE})
            for cancelled in [index for index in row if not own[index]]:
                del own[cancelled]

    def offer(
        self,
        column: int,
        own: Combination,
        leads: set[int],
        parts: dict[int, tuple[Monomial, Cell]],
    ) -> None:
        if own.keys() - leads:
            sizes = {
                index: abs(value) * Fraction(self._norms[index]) for index, value in own.items()
            }
            largest = max(sizes, key=sizes.__getitem__)
            if sizes[largest] > _DOMINANT * max(sizes.get(lead, 0) for lead in leads):
                self.by_function[largest] = _Pivot(column, own, parts.get(largest))


class GeneralDesign(Design):
    """`sums(variable, degree)` gives the power sums that `center`, `scale` and `poly` need."""

    def __init__(
        self, layout: Layout, levels: Levels, frame: Floats, norms: Floats, sums: VariableSums
    ) -> None:
        by_cell = frame.shape[1] > len(layout.variables) + 1
        span, pivots = Span(layout, levels, by_cell), _Pivots(norms)

        @cache
        def polynomials(atom: Atom, cell: Cell) -> list[Polynomial]:
            variable = layout.variable_numbers[atom.input.text]
            origin, unit = origin_and_unit(frame, span.function((variable,), cell))
            return atom.polynomials(origin, unit, partial(sums, variable))

        columns = list(model_columns(layout, levels, polynomials, by_cell))
        self.names = tuple(column.name for column in columns)
        self.terms = tuple(column.term for column in columns)
        columns += _response_columns(layout, frame)
        self.exponents = np.array([column.exponent for column in columns], np.float64)
        basis: list[Combination] = []
        working: list[Combination] = []  # each working column in terms of the model's columns
        self._forward: list[Combination] = []
        for number, (_, term, pieces, _) in enumerate(columns):
            own, removed, leads = Combination(), Combination(), set[int]()
            parts: dict[int, tuple[Monomial, Cell]] = {}
            for cell, expansion in pieces.items():
                lead, *lower = expansion
                add_multiple(own, coefficient := expansion[lead], led := span.functions(lead, cell))
                leads.update(led)
                for monomial in lower:
                    if (earlier := span.earlier(monomial, cell)) is not None:
                        add_multiple(removed, expansion[monomial], earlier)
                        continue
                    add_multiple(own, expansion[monomial], kept := span.functions(monomial, cell))
                    parts |= dict.fromkeys(kept, (monomial, cell)) if len(kept) == 1 else {}
            is_predictor, taken = number < len(self.names), Combination()
            inverse = ONE if coefficient == 1 else 1 / coefficient
            as_working = {number: inverse}
            if len(pieces) == 1 and len(own) == len(leads) and is_predictor:
                span.add(lead, cell, as_working)
                if cell and columns[number + 1 : number + 2] and columns[number + 1].term != term:
                    own = _completed_margin(span, pivots, number, taken) or own
            pivots.eliminate(own, taken)
            add_multiple(as_working, inverse, taken)
            add_multiple(removed, ONE, taken)
            if is_predictor:
                pivots.offer(number, own, leads, parts)
            basis.append(own or {min(leads): Fraction(0)})
            self._forward.append(removed | {number: ONE})
            working.append({number: ONE})
            for index, value in removed.items():
                add_multiple(working[-1], -value, working[index])
        back: list[Combination] = [{} for _ in columns]
        for number, combination in enumerate(working):
            for index, value in combination.items():
                back[index][number] = value
        self.basis, self.back = _sparse(basis), _sparse(back)

    @cached_property
    def forward(self) -> Sparse:
        return _sparse(self._forward)


def _completed_margin(
    span: Span, pivots: _Pivots, column: int, taken: Combination
) -> Combination | None:
    """A factor's last level may complete a sum that is a pivot's part. It then stands for that."""
    for function, pivot in pivots.by_function.items():
        total = span.earlier(*pivot.part) if pivot.part else None
        if total and (share := total.pop(column, None)):
            add_multiple(taken, -1 / share, total)
            return {function: 1 / share}
    return None


def _response_columns(layout: Layout, frame: Floats) -> Iterable[ModelColumn]:
    """Each response less the offsets."""
    for number, node in enumerate(layout.formula.responses, layout.first_response):
        origin, unit = origin_and_unit(frame, number)
        expansion: Expansion = {(number,): ONE, (): origin / unit}
        for offset in layout.formula.offsets:
            variable = layout.variable_numbers[offset.text]
            offset_origin, offset_unit = origin_and_unit(frame, variable)
            expansion[(variable,)] = -offset_unit / unit
            expansion[()] -= offset_origin / unit
        if not expansion[()]:
            del expansion[()]
        yield ModelColumn(node.label, node.label, {(): expansion}, int(frame[EXPONENT, number]))
