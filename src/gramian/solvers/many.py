"""The plan by which many small fits are solved, each about origins of its own.

It is the basis of `design.design`, with the origins left as symbols.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from itertools import product

import numpy as np

from gramian.design.columns import Cell, model_columns
from gramian.design.design import Span
from gramian.design.layout import Layout, Levels, Monomial
from gramian.kernels.lane_fits import OWNER, Plan
from gramian.solvers.least_squares import PERFECT_FIT

_Part = tuple[Monomial, Monomial, int, int]
"""A monomial in the shifted variables, one in the origins, a multiple, and a term's `UNIT`."""


def _binomial(monomial: Monomial, sign: int = 1, unit: int = 0) -> Iterator[_Part]:
    """A product of variables, each written as shifted value plus origin. The product leads."""
    powers = Counter(monomial)
    for taken in product(*(range(power + 1) for power in powers.values())):
        origins = Counter(dict(zip(powers, taken, strict=True)))
        multiple = math.prod(map(math.comb, powers.values(), taken))
        yield tuple((powers - origins).elements()), tuple(origins.elements()), sign * multiple, unit


def _response(layout: Layout) -> list[_Part]:
    offsets = [layout.variable_numbers[node.text] for node in layout.formula.offsets]
    parts = list(_binomial((layout.first_response,), 1, layout.first_response if offsets else 0))
    return parts + [part for offset in offsets for part in _binomial((offset,), -1, offset)]


def plan_of(layout: Layout, levels: Levels, rank_tol: float | None) -> tuple[tuple[str, ...], Plan]:
    """The coefficients' names, and the plan."""
    powers = {
        atom: [[Fraction(0)] * d + [Fraction(1)] for d in range(atom.lowest, atom.degree + 1)]
        for atom in layout.formula.atoms
    }
    predictors = list(model_columns(layout, levels, lambda atom, _: powers[atom]))
    monomials = [next(iter(column.expansion)) for column in predictors]
    columns: list[tuple[Cell, list[_Part]]] = [
        (column.cell, list(_binomial(monomial)))
        for column, monomial in zip(predictors, monomials, strict=True)
    ]
    columns.append(((), _response(layout)))
    firsts, span = layout.numbering(tuple(map(len, levels))).firsts, Span(levels)
    own: list[tuple[int, ...]] = []
    removed: list[tuple[int, ...]] = []
    for number, (cell, parts) in enumerate(columns):
        factors, place, before = tuple(factor for factor, _ in cell), 0, len(own)
        for factor, level in reversed(cell):
            place = place * len(levels[factor]) + level
        for order, (shifted, origins, multiple, unit) in enumerate(parts):
            power = layout.monomials[origins]
            # An offset stays with the response, which R² is measured on.
            movable = order and not (unit and shifted)
            if (earlier := span.express(shifted, cell) if movable else None) is None:
                own.append((number, firsts[factors, shifted] + place, power, multiple, unit))
            else:
                removed += [(number, i, power, multiple * int(c), unit) for i, c in earlier.items()]
        if len(own) == before + 1:
            span.add(parts[0][0], cell, {number: Fraction(1)})
    terms = np.array(own, np.int64)
    return tuple(column.name for column in predictors), Plan(
        terms,
        np.searchsorted(terms[:, OWNER], np.arange(len(columns) + 1)).astype(np.int64),
        np.array(removed, np.int64).reshape(-1, 5),
        np.array([layout.monomials[monomial] for monomial in monomials], np.int64),
        layout.formula.intercept,
        -1.0 if rank_tol is None else rank_tol,
        PERFECT_FIT,
    )
