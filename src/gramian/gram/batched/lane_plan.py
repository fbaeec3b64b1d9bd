"""The plan by which many small fits are solved, each about origins of its own.

It is the basis of `gram.basis`, with the origins left as symbols.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import product

import numpy as np

from gramian.formula.layout import Layout, Levels, Monomial
from gramian.formula.model_matrix import Cell, model_columns
from gramian.formula.polynomials import Polynomial
from gramian.formula.terms import Atom
from gramian.gram.solutions.solution import PERFECT_FIT
from gramian.gram.span import Span
from gramian.kernels.batched.lane_fits import OWNER, LanePlan

_Summand = tuple[Monomial, Monomial, int, int]
"""A monomial in the shifted variables, one in the origins, a multiple, and a term's `UNIT`."""


def _binomial(monomial: Monomial, sign: int = 1, unit: int = 0) -> Iterator[_Summand]:
    """A product of variables, each written as shifted value plus origin. The product leads."""
    powers = Counter(monomial)
    for taken in product(*(range(power + 1) for power in powers.values())):
        origins = Counter(dict(zip(powers, taken, strict=True)))
        multiple = math.prod(map(math.comb, powers.values(), taken))
        yield tuple((powers - origins).elements()), tuple(origins.elements()), sign * multiple, unit


def _response(layout: Layout) -> list[_Summand]:
    offsets = [layout.variable_numbers[node.text] for node in layout.formula.offsets]
    parts = list(_binomial((layout.first_response,), 1, layout.first_response if offsets else 0))
    return parts + [part for offset in offsets for part in _binomial((offset,), -1, offset)]


def _raw_powers(atom: Atom, cell: Cell) -> list[Polynomial]:
    return atom.polynomials(Fraction(0), Fraction(1), None)


@lru_cache(maxsize=8)
def plan_of(
    layout: Layout, levels: Levels, rank_tol: float | None
) -> tuple[tuple[str, ...], LanePlan]:
    """The coefficients' names, and the plan."""
    predictors = list(model_columns(layout, levels, _raw_powers))
    pieces = [piece for column in predictors for piece in column.pieces.items()]
    monomials = [next(iter(expansion)) for _, expansion in pieces]
    columns: list[tuple[Cell, list[_Summand]]] = [
        (cell, list(_binomial(monomial)))
        for (cell, _), monomial in zip(pieces, monomials, strict=True)
    ]
    columns.append(((), _response(layout)))
    span = Span(layout, levels)
    own: list[tuple[int, ...]] = []
    removed: list[tuple[int, ...]] = []
    for number, (cell, parts) in enumerate(columns):
        before = len(own)
        for shifted, origins, multiple, unit in parts:
            function, earlier = span.function(shifted, cell), span.earlier(shifted, cell)
            power = layout.monomials[origins]
            # The product itself stays, as does an offset with the response that R² is measured on.
            if earlier is None or len(own) == before or (unit and shifted):
                own.append((number, function, power, multiple, unit))
            else:
                removed += [(number, i, power, multiple * int(c), unit) for i, c in earlier.items()]
        if len(own) == before + 1:
            span.add(parts[0][0], cell, {number: Fraction(1)})
    terms = np.array(own, np.int64)
    return tuple(column.name for column in predictors), LanePlan(
        terms,
        np.searchsorted(terms[:, OWNER], np.arange(len(columns) + 1)).astype(np.int64),
        np.array(removed, np.int64).reshape(-1, 5),
        np.array([layout.monomials[monomial] for monomial in monomials], np.int64),
        layout.formula.intercept,
        -1.0 if rank_tol is None else rank_tol,
        PERFECT_FIT,
    )
