"""A formula's expressions as SQL, in the forms that DuckDB and SQLite share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from gramian.errors import GramianError
from gramian.formula.arguments import constants_of
from gramian.formula.calls import arguments_of, bins_of, operands_of
from gramian.formula.nodes import TRUTHS, Node, shorten
from gramian.formula.splines import Pieces

_FUNCTIONS = {
    **{
        name: f"{name.upper()}({{}})"
        for name in ("log2", "log10", "exp", "sqrt", "abs", "sin", "cos")
    },
    **{name: f"{name.upper()}({{}})" for name in ("asinh", "floor", "ceiling", "trunc")},
    "log": "LN({})",
    "log1p": "LN(1 + {})",
    "expm1": "(EXP({}) - 1)",
    "as.integer": "TRUNC({})",
    "as.numeric": "{}",
}
_OPERATORS = {
    **{sign: f"({{0}} {sign} {{1}})" for sign in "+-*/"},
    "^": "POWER({0}, {1})",
    "%/%": "FLOOR({0} / {1})",
    "%%": "({0} - FLOOR({0} / {1}) * {1})",
}
_CONDITIONS = ("comparison", "both", "either", "membership", "truth")


def no_form(what: str) -> GramianError:
    return GramianError(f"{shorten(what)} has no SQL form. Make it a column before you fit.")


def quoted(text: str, quote: str = "'") -> str:
    if "\0" in text:
        raise GramianError(f"{text!r} has a NUL character, which SQL cannot hold.")
    return quote + text.replace(quote, quote * 2) + quote


def double(value: float) -> str:
    """With an exponent, or it would be read as a decimal."""
    if not math.isfinite(value):
        raise no_form(f"The number {value}")
    text = repr(float(value))
    text = text if "e" in text else f"{text}e0"
    return f"({text})" if text.startswith("-") else text


def joined(parts: Sequence[str], operator: str) -> str:
    """In nested groups, since databases limit an expression's depth."""
    if len(parts) > 32:
        return joined(
            [joined(parts[n : n + 32], operator) for n in range(0, len(parts), 32)], operator
        )
    return f"({f' {operator} '.join(parts)})" if len(parts) > 1 else parts[0] if parts else "0e0"


def case(subject: str, branches: Iterable[tuple[str, str]], otherwise: str = "NULL") -> str:
    whens = " ".join(f"WHEN {test} THEN {result}" for test, result in branches)
    return f"CASE {subject}{' ' * bool(subject)}{whens} ELSE {otherwise} END"


def unless(tests: Sequence[str], result: str) -> str:
    return case("", [(joined(tests, "OR"), "NULL")], result) if tests else result


def _spline(pieces: Pieces, column: int, x: str) -> str:
    edges, branches = pieces.edges.tolist(), []
    degree, ends = pieces.coefficients.shape[1] - 1, pieces.at_ends()[:, column]
    for (left, right), factors in zip(
        pairwise(edges), pieces.coefficients[:, :, column], strict=True
    ):
        width = double(right - left)
        share, rest = f"({x} - {double(left)}) / {width}", f"({double(right)} - {x}) / {width}"
        terms = [
            f"{double(factor)} * POWER({share}, {j}) * POWER({rest}, {degree - j})"
            for j, factor in enumerate(factors)
            if factor
        ]
        branches.append((f"{x} < {double(right)}", joined(terms, "+")))
    if not len(pieces.slopes):  # the outer polynomials go on
        return case("", [*branches[:-1], (f"{x} IS NOT NULL", branches[-1][1])])
    below, above = (
        f"{double(value)} + {double(slope)} * ({x} - {double(edge)})"
        for value, slope, edge in zip(
            ends, pieces.slopes[:, column], (edges[0], edges[-1]), strict=True
        )
    )
    return case("", [(f"{x} < {double(edges[0])}", below), *branches], above)


def _binned(node: Node) -> str:
    if any(isinstance(end, str) for end in constants_of(arguments_of(node).nodes["breaks"]) or ()):
        raise no_form(node.text)
    bins, x, branches = bins_of(node), number(operands_of(node)[0]), []
    for n, (level, ends) in enumerate(zip(bins.levels, pairwise(bins.breaks), strict=True)):
        closed = (
            not bins.right or (bins.closed and not n),
            bins.right or (bins.closed and n + 1 == len(bins.levels)),
        )
        tests = [
            f"{x} {sign}{'=' * is_closed} {double(end)}"
            for sign, is_closed, end in zip("><", closed, ends, strict=True)
            if math.isfinite(end)
        ]
        branches.append((" AND ".join(tests) or f"{x} IS NOT NULL", quoted(level)))
    return case("", branches)


def _is_condition(node: Node) -> bool:
    if node.kind == "group" or node.calls("I"):
        return _is_condition((operands_of(node) if node.kind == "call" else node.children)[0])
    return (
        node.kind in _CONDITIONS or node.calls("is.na") or (node.kind, node.value) == ("unary", "!")
    )


def condition(node: Node) -> str:
    return value(node) if _is_condition(node) else f"({number(node)} = 1)"


def number(node: Node) -> str:
    """Whole numbers would divide as such."""
    if node.kind == "text":
        raise no_form(f"The date or ordered level {node.text}")
    if node.calls("cut"):
        raise no_form(f"The number of {node.text}")
    is_double = node.kind in ("number", "basis", "sum", "product", "power", "remainder")
    return value(node) if is_double else f"CAST({value(node)} AS DOUBLE PRECISION)"


def _called(node: Node) -> str:
    name, operands = node.value, operands_of(node)
    if name == "I":
        return value(operands[0])
    if name in _FUNCTIONS:
        return _FUNCTIONS[name].format(number(operands[0]))
    if name == "is.na":
        return f"({value(operands[0])} IS NULL)"
    if name == "ifelse":
        test, (yes, no) = condition(operands[0]), map(value, operands[1:])
        return case("", [(test, yes), (f"NOT {test}", no)])
    if name == "cut":
        return _binned(node)
    if name not in ("pmin", "pmax"):
        raise no_form(node.text)
    sides, sign = list(map(number, operands)), "<=" if name == "pmin" else ">="
    return case("", ((" AND ".join(f"{a} {sign} {b}" for b in sides), a) for a in sides))


def _among(node: Node) -> str:
    x, constants = value(node.children[0]), constants_of(node.children[1]) or []
    members = [quoted(c) if isinstance(c, str) else double(c) for c in constants if c == c]
    otherwise = f"{x} IS NULL" if len(members) < len(constants) else "FALSE"
    return f"COALESCE({x} IN ({', '.join(members or ['NULL'])}), {otherwise})"


def value(node: Node) -> str:
    """In its own type. It is NULL where Gramian's would be missing."""
    kind, children = node.kind, node.children
    if kind in ("name", "text"):
        return quoted(node.value, '"' if kind == "name" else "'")
    if kind == "number":
        return "NULL" if math.isnan(node.value) else double(node.value)
    if kind == "truth":
        return node.text
    if kind in ("call", "membership"):
        return _called(node) if kind == "call" else _among(node)
    if kind == "basis":
        return _spline(node.value[0], node.value[1], number(children[0]))
    if kind == "group":
        return value(children[0])
    if kind == "unary":
        return (
            f"(NOT {condition(children[0])})"
            if node.value == "!"
            else f"({node.value} {number(children[0])})"
        )
    if kind in ("both", "either"):
        return joined(list(map(condition, children)), "AND" if kind == "both" else "OR")
    if kind == "comparison":
        sign = {"==": "=", "!=": "<>"}.get(node.value[0])
        as_stored = sign or all(child.kind == "name" for child in children)  # they may be dates
        left, right = map(value if as_stored else number, children)
        return f"({left} {sign or node.value[0]} {right})"
    if kind == "remainder" and any(c.kind == "number" and c.value * 1024 % 1 for c in children[1:]):
        raise no_form(node.text)  # the quotient's rounding would decide
    total = number(children[0])
    for sign, child in zip(node.value, children[1:], strict=True):
        total = _OPERATORS[sign].format(total, number(child))
    return total


def by_level(node: Node, results: Mapping[Any, str], is_text: bool, otherwise: str = "NULL") -> str:
    """The result for each row's level. Text stays text, and databases compare numbers by value."""
    subject = value(node)
    if set(results) <= set(TRUTHS):  # a table may hold them as booleans, as 0 and 1, or as words
        spellings = {"TRUE": "TRUE", "1": "TRUE", "FALSE": "FALSE", "0": "FALSE"}
        results = {word: results[level] for word, level in spellings.items() if level in results}
        subject, is_text = f"UPPER(CAST({subject} AS TEXT))", True

    def literal(level: str | int) -> str:
        if isinstance(level, int):
            return str(level)
        if not (is_text or node.kind == "name" or node.calls("cut")):
            with suppress(ValueError):  # SQLite converts text only for a bare column
                return double(float(level))
        return quoted(level)

    return case(subject, ((literal(level), own) for level, own in results.items()), otherwise)


def is_missing(name: str, sentinels: Sequence[str]) -> str:
    """A sentinel is matched as text, since the column may be of any type."""
    column, spellings = quoted(name, '"'), set(sentinels)
    for each in sentinels:
        with suppress(ValueError):
            spellings.add(repr(float(each)))
    among = f"CAST({column} AS TEXT) IN ({', '.join(map(quoted, sorted(spellings)))})"
    return f"{column} IS NULL OR {among}" if spellings else f"{column} IS NULL"
