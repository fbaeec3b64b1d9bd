"""The prediction of a fit on wide rows as SQL, from its coefficients alone."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

from gramian.estimators.wide.design import Terms
from gramian.formula import sql
from gramian.formula.model_matrix import Choice
from gramian.formula.terms import Powers
from gramian.gram.projection.sql import refuse_times
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import TEXT


def _column(terms: Terms, choice: Choice) -> str:
    atom, x = choice.atom, sql.number(choice.atom.input)
    if atom.learns:
        origin, unit, polynomials = terms.constants[atom.label]
        u = f"({x} - {sql.double(origin)}) / {sql.double(unit)}"
        factors = map(sql.double, polynomials[choice.code][::-1])
        return reduce(lambda higher, factor: f"({higher} * {u} + {factor})", factors)
    return f"POWER({x}, {atom.lowest + choice.code})" if isinstance(atom, Powers) else x


def _term(terms: Terms, slots: list[Any], slopes: Floats) -> str:
    """The last slot's columns vary slowest."""
    if not slots:
        return sql.double(slopes[0])
    *others, last = slots
    if not isinstance(last, tuple):
        pairs = zip(last, slopes.reshape(len(last), -1), strict=True)
        parts = [f"{_column(terms, each)} * {_term(terms, others, own)}" for each, own in pairs]
        return sql.joined(parts, "+")
    factor, coding = last
    node, by_level = terms.layout.factors[factor], coding @ slopes.reshape(coding.shape[1], -1)
    results = (_term(terms, others, own) for own in by_level)
    branches = dict(zip(terms.levels[factor], results, strict=True))
    return sql.by_level(node, branches, (node.text, TEXT) in terms.stored_as)


def parts_of(terms: Terms, slopes: Floats) -> list[str]:
    """What the terms and offsets add to the intercept."""
    refuse_times(terms.layout, terms.stored_as)
    parts, start = list(map(sql.number, terms.formula.offsets)), 0
    for slots in terms.slots:
        size = math.prod(s[1].shape[1] if isinstance(s, tuple) else len(s) for s in slots)
        parts.append(_term(terms, slots, slopes[start : start + size]))
        start += size
    return parts
