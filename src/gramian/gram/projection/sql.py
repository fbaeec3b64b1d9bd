"""A predictor as one SQL expression. Its variables stay shifted, so that it keeps its digits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

from gramian.formula import sql
from gramian.formula.layout import TIME, Layout, Monomial
from gramian.formula.nodes import Node
from gramian.formula.parts import Effect
from gramian.gram.absorbed.connections import NULLS
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import Predictor
from gramian.io.chunk import Computed
from gramian.kernels.rowwise.frame import EXPONENT
from gramian.linalg.matrices import Floats
from gramian.rows.encoder import TEXT, Traits
from gramian.rows.key_index import CellIndex


def shifted(node: Node, origin: Floats) -> str:
    """The origin has two parts."""
    return sql.joined([sql.number(node), *(sql.double(part) for part in origin if part)], "-")


def guarded(outline: Gram, columns: Sequence[str], expression: Callable[[], str]) -> str:
    """The expression, but NULL where a column is missing. Refuses inputs that have no SQL form."""
    formula, sums, na = outline.formula, outline.sums, outline.recipe.na
    kinds = {each.name: each.kind for each in sums.column_means} if sums else {}
    for dated in (name for name, kind in kinds.items() if kind != "number"):
        raise sql.no_form(f"The date or time {dated}")
    for node in (each for whole in formula.inputs for each in whole.walk()):
        if node.calls("as.numeric", "as.integer") and set(node.sources()) - kinds.keys():
            raise sql.no_form(node.text)  # it may count the levels of an ordered factor
    if na and formula.computed:
        raise sql.no_form(f"With na=, {formula.computed[0]}")
    names = (name for name in columns if not isinstance(name, Computed))
    return sql.unless([sql.is_missing(name, na) for name in names], expression())


def refuse_times(layout: Layout, stored_as: Traits) -> None:
    zoned = {text for text, stored in stored_as if stored != TEXT}
    for node in (*layout.formula.inputs, *layout.formula.keys):
        if node.text in zoned or layout.kind_of.get(node.text) == TIME:
            raise sql.no_form(f"The date or time {node.label}")


class Writer:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self._sums, self._layout = predictor, predictor.sums, predictor.sums.layout
        self._texts = {text for text, stored in self._sums.stored_as if stored == TEXT}
        refuse_times(self._layout, self._sums.stored_as)

    def _product(self, group: tuple[int, ...], monomial: Monomial, cell: int, row: Floats) -> str:
        firsts, frame = self._sums.numbering.firsts, self._sums.frame
        if not (factor := row[firsts[group, monomial] + cell]):
            return ""
        parts = [sql.double(factor)]
        for variable in monomial:
            own = frame[:, firsts[group, (variable,)] + cell if self._sums.is_by_cell else variable]
            x = shifted(self._layout.variables[variable - 1], own[:EXPONENT])
            parts.append(f"({x} * {sql.double(math.ldexp(1.0, -int(own[EXPONENT])))})")
        return " * ".join(parts)

    def _by_cell(self, factors: Sequence[int], cell: int, leaf: Callable[[int], str]) -> str:
        """The first factor varies fastest. A level that the fit never saw gives NULL."""
        if not factors:
            return leaf(cell)
        node, levels = self._layout.factors[factors[-1]], self._sums.levels[factors[-1]]
        results = {
            level: self._by_cell(factors[:-1], cell * len(levels) + n, leaf)
            for n, level in enumerate(levels)
        }
        return sql.by_level(node, results, node.text in self._texts)

    def combination(self, row: Floats) -> list[str]:
        """The parts of a sum of the functions. The response counts as its origin."""
        layout = self._layout

        def in_cell(group: tuple[int, ...], cell: int) -> str:
            monomials = layout.groups[group] if group else layout.monomials
            own = (m for m in monomials if max(m, default=0) < layout.first_response)
            return sql.joined(
                [part for m in own if (part := self._product(group, m, cell, row))], "+"
            )

        return [self._by_cell(group, 0, partial(in_cell, group)) for group in ((), *layout.groups)]

    def by_level(self, effect: Effect, index: CellIndex, values: Floats, otherwise: str) -> str:
        """A value for each level; `otherwise` is for a new one."""
        order = index.order()
        columns = [each[order].tolist() for each in index.values()]

        def nested(keys: Sequence[Node], rows: list[tuple[str | int, ...]]) -> str:
            if not keys:
                return "NULL" if math.isnan(value := float(rows[0][0])) else sql.double(value)
            results = {
                level: nested(keys[1:], [row[1:] for row in own])
                for level, own in groupby(rows, lambda row: row[0])
            }
            return sql.by_level(keys[0], results, keys[0].text in self._texts, otherwise)

        return nested(effect.keys, list(zip(*columns, values[order].tolist(), strict=True)))

    def _absorbed(self, column: int) -> list[str]:
        """The effects' part of the mean, of an aliased column or of a null vector."""
        if not (effects := self._layout.formula.effects):
            return []
        for effect in (each for each in effects if each.slopes):
            raise sql.no_form(f"The absorbed slope in {effect.label}")
        found = self.predictor.require_effects()
        return [
            self.by_level(effect, index, -table[:, 0, column], "NULL")
            for effect, index, table in zip(
                effects, found.locator.indexes, found.tables, strict=True
            )
        ]

    def expression(self, further: Sequence[str] = (), refusals: Sequence[str] = ()) -> str:
        """NULL where the fit does not determine a row. `further` parts add to the mean."""
        predictor, formula = self.predictor, self._layout.formula
        mean = sql.joined(
            [*self.combination(predictor.mean[0, 0]), *self._absorbed(0), *further], "+"
        )
        tests = list(refusals)
        for n, row in enumerate(() if predictor.nulls is None else predictor.nulls[0], 1):
            tests.append(
                f"ABS({sql.joined([*self.combination(row), *self._absorbed(n)], '+')}) > 1"
            )
        if len(formula.effects) > 1:  # the fitted rows may not link a row's levels
            tests += [f"ABS({sql.joined(self._absorbed(n), '+')}) > 1" for n in range(-NULLS, 0)]
        return sql.unless(tests, mean)
