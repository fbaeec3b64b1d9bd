"""The things that a fit's mean depends on, by the names that users give them."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gramian.errors import GramianError, listed, unknown_name
from gramian.formula.algebra import resolve
from gramian.formula.layout import Layout
from gramian.formula.nodes import SHIFTS, Node, shorten
from gramian.formula.nodes import column as column_node
from gramian.formula.syntax import parse
from gramian.formula.terms import inputs_of
from gramian.gram.gram import Gram
from gramian.io.chunk import (
    Blank,
    Chunk,
    Column,
    Computed,
    Labels,
    Mask,
    Numbers,
    Request,
    missing_rows,
)
from gramian.io.sources import open_source
from gramian.io.subsets import concatenated
from gramian.rows.computed import computed
from gramian.rows.encoder import Block, Encoder, Fitted
from gramian.rows.expressions import by_value
from gramian.rows.inputs import Present, values_of
from gramian.rows.keys import as_labels
from gramian.rows.levels import respellings
from gramian.rows.screening import Screening

Held = dict[str, Present]
"""Values by predictor."""
Key = str | float


def keys_for(column: Present) -> tuple[Key, ...]:
    """Values as a table shows them: numbers as they are, and all else as text."""
    if isinstance(column, Numbers):
        return tuple(column.values.astype(float).tolist())
    codes, levels, _ = as_labels(column)
    return tuple(levels[code] for code in codes.tolist())


def _column_from(name: str, given: Any) -> Present:
    values = given if np.ndim(given) and hasattr(given, "dtype") else [given]
    if isinstance(given, list | tuple | range | set):
        values = sorted(given) if isinstance(given, set) else list(given)
    parts = open_source({name: values}, (name,)).partitions(Request((name,), frozenset([name])))
    column = concatenated([part().columns[name] for part in parts] or [Blank(0)], name)
    if isinstance(column, Blank) or ((gaps := missing_rows(column)) is not None and gaps.any()):
        raise GramianError(f"at= has a missing value, or none, for {name}.")
    return column


def _recompute(names: Iterable[str], columns: dict[str, Column], rows: int) -> None:
    """From the inside out. A lag is a variable of its own."""
    for name in names:
        if isinstance(name, Computed) and not (node := parse(name)).calls(*SHIFTS):
            _recompute(node.operand_columns(), columns, rows)
            columns[name] = computed(node, columns, rows)


def absorbed_columns(gram: Gram) -> set[str]:
    nodes = (*gram.formula.keys, *gram.formula.slopes) if gram.formula.effects else ()
    return {name for node in nodes for name in node.variables()}


@dataclass(frozen=True)
class Predictors:
    """A predictor is a column, a lag of one, or a factor that is an expression, as `cut` gives."""

    known: Fitted

    @property
    def layout(self) -> Layout:
        return self.known.layout

    @cached_property
    def factors(self) -> dict[str, int]:
        nodes = enumerate(self.layout.factors)
        return {node.variable or Computed(node.text): number for number, node in nodes}

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        return tuple(name for name in self.layout.numeric_variables if name not in self.factors)

    @cached_property
    def derived(self) -> dict[str, Node]:
        """The factors that are expressions."""
        nodes = (node for node in self.layout.factors if node.variable is None)
        return {Computed(node.text): node for node in nodes}

    @cached_property
    def variables(self) -> tuple[str, ...]:
        inputs = self.layout.formula.inputs
        return tuple(dict.fromkeys(name for node in inputs for name in node.variables()))

    def node(self, name: str) -> Node:
        return parse(name) if isinstance(name, Computed) else column_node(name)

    def behind(self, node: Node, free: Container[str]) -> tuple[str, ...]:
        """The predictors of an input, where `free` factors do not follow their columns."""
        return (Computed(node.text),) if Computed(node.text) in free else node.variables()

    def levels(self, factor: str) -> Labels:
        names = self.known.levels[self.factors[factor]]
        return Labels(np.arange(len(names), dtype=np.int32), names)

    def named(self, text: object, gram: Gram) -> list[str]:
        """The predictors in a name, or in something like a * C(b)."""
        if not isinstance(text, str):
            raise GramianError(f"Name a predictor with text, not with {text!r:.60}.")
        known = {str(name): name for name in (*self.derived, *self.variables)}
        texts = [text]
        with suppress(GramianError):
            terms = [] if text in known else resolve(f"~ {text}").terms
            texts = [node.label for term in terms for node in inputs_of(term)] or texts
        for name in texts:
            if name in absorbed_columns(gram):
                raise GramianError(
                    f"The absorbed effects depend on {name}, so the fit cannot compare its values. "
                    "Put it only before the |, as C() if it is a factor; or see effects()."
                )
            if name in known:
                continue
            if node := next((n for n in self.layout.variables if n.label == name), None):
                own = listed(node.variables())
                raise GramianError(f"Name the column that {shorten(name)} is made from: {own}.")
            raise unknown_name("predictor", name, list(known), "this fit")
        return list(dict.fromkeys(known[name] for name in texts))

    def all(self, gram: Gram) -> list[str]:
        """Those that are not absorbed, in the formula's order."""
        absorbed = absorbed_columns(gram)
        inputs = (node for term in self.layout.formula.terms for node in inputs_of(term))
        names = [name for node in inputs for name in self.behind(node, self.derived)]
        return [name for name in dict.fromkeys(names) if name not in absorbed]

    def compared(self, name: str, held: Held) -> str:
        """A column that enters only through one factor, as in cut(age), stands for that."""
        if name in (*self.factors, *self.numeric, *held):
            return name
        own = [key for key, node in self.derived.items() if name in node.variables()]
        if len(own) > 1:
            raise GramianError(f"{name} enters through {listed(own)}. Name one, or give at=.")
        return own[0]

    def held(self, at: Mapping[str, object] | None, gram: Gram) -> Held:
        if not isinstance(at, Mapping | None):
            raise GramianError("at must be a dict of values by column, such as {'age': 40}.")
        held: Held = {}
        for text, given in (at or {}).items():
            name, *others = self.named(text, gram)
            if others:
                raise GramianError(f"at= takes one predictor at a time, not {text}.")
            column = _column_from(str(name), given)
            held[name] = (
                self._among_levels(name, column) if name in self.factors else by_value(column)
            )
        return held

    def _among_levels(self, factor: str, column: Present) -> Labels:
        given, levels = keys_for(as_labels(column)), tuple(self.levels(factor).levels)
        codes = respellings(list(map(str, given)), levels, True, None)
        codes |= {level: code for code, level in enumerate(levels)}
        for name in (str(name) for name in given if name not in codes):
            raise unknown_name("level", name, levels, factor)
        return Labels(np.array([codes[str(name)] for name in given], np.int32), levels)

    def typical(self, name: str, gram: Gram) -> Present:
        """A factor's levels, a number's two values, or else its mean."""
        if name in self.factors:
            return self.levels(name)
        if (found := gram.column_mean(name)) is None:
            raise GramianError(
                f"This fit knows neither the mean nor the levels of {name}, which it saw only "
                "through an expression. Give its values in at=."
            )
        return found.typical

    def encoded(self, chunk: Chunk, usable: Mask | None, held: Held) -> tuple[Block, Held, Chunk]:
        """The rows with these columns in the place of their own: as a block, inputs and a chunk."""
        formula, given = self.layout.formula, {str(n): held[n] for n in held if n in self.derived}
        nodes = [node for node in formula.inputs if node.text not in given]
        if held:
            columns: dict[str, Column] = {**chunk.columns, **held}
            chunk = replace(chunk, columns=columns)
            for name in dict.fromkeys(name for node in nodes for name in node.columns()):
                _recompute([name], columns, chunk.rows)
                gaps = missing_rows(columns[name]) if isinstance(name, Computed) else None
                if gaps is not None and (gaps if usable is None else gaps & usable).any():
                    raise GramianError(f"{shorten(name)} has no value at the values chosen.")
        values = values_of(nodes, chunk, usable) | given
        values |= {text: by_value(values[text]) for text in self.layout.variable_numbers}
        encoder = Encoder(formula, with_response=False, known=self.known)
        return encoder.block_of(values, chunk, Screening(usable)), values, chunk


def apart(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Names for a table's columns. One that is in use already gets brackets."""
    found, used = [], set(taken)
    for name in names:
        while name in used:
            name = f"({name})"
        found.append(name)
        used.add(name)
    return found
