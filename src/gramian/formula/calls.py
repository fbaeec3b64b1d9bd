"""The functions that a formula may call, and the checks made before any row is read."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError, listed, nearest
from gramian.formula.arguments import Arguments, constants_of
from gramian.formula.factors import ByLevel, Category
from gramian.formula.nodes import SHIFTS, Node, call, given, shorten
from gramian.formula.splines import BSpline, NaturalSpline
from gramian.formula.terms import MAX_DEGREE, Atom, Centre, Offset, Orthogonal, Powers, Scale
from gramian.io.chunk import label_of

MAX_SHIFT = 100_000

TERM_FUNCTIONS: dict[str, type[Atom]] = {
    "center": Centre,
    "scale": Scale,
    "poly": Orthogonal,
    "ns": NaturalSpline,
    "bs": BSpline,
    "C": Category,
    "factor": Category,
    "i": ByLevel,
    "offset": Offset,
}
SMOOTH = {
    name: getattr(np, name)
    for name in (
        "log",
        "log2",
        "log10",
        "log1p",
        "exp",
        "expm1",
        "sqrt",
        "abs",
        "sin",
        "cos",
        "asinh",
    )
}
ROUNDINGS = {"floor": np.floor, "ceiling": np.ceil, "trunc": np.trunc, "as.integer": np.trunc}
CALENDAR = ("year", "quarter", "month", "day", "weekday", "hour")
_ROW_FUNCTIONS: dict[str, tuple[tuple[str, ...], int]] = {
    **dict.fromkeys(("I", *SMOOTH, *ROUNDINGS, *CALENDAR, "as.numeric", "is.na"), (("x",), 1)),
    **dict.fromkeys(SHIFTS, (("x", "k"), 1)),
    "round": (("x", "digits"), 1),
    "ifelse": (("test", "yes", "no"), 3),
    "cut": (("x", "breaks", "labels", "include.lowest", "right"), 2),
}
"""Each one's parameters, and how many of them are required."""
_EXTREMES = ("pmin", "pmax")
_INSTEAD = {
    **dict.fromkeys(("cr", "rcs", "s"), "For a natural spline, write ns(x, df=4)."),
    **dict.fromkeys(("L", "shift"), "For the period before, write lag(x)."),
    "standardize": "Write scale(x).",
    "ln": "Write log(x).",
    "min": "For the least in each row, write pmin().",
    "max": "For the greatest in each row, write pmax().",
    "wday": "Write weekday(x), in which Monday is 1.",
    "ordered": "For polynomial contrasts, write C(x, Poly).",
    "interaction": "Write a:b.",
    "mean": "For a column less its mean, write center(x).",
}


def arguments_of(node: Node) -> Arguments:
    return Arguments.of(node, *_ROW_FUNCTIONS[node.value])


def operands_of(node: Node) -> list[Node]:
    """A row function's arguments that have a value in each row."""
    if node.value in _EXTREMES:
        return list(node.children)
    named = arguments_of(node).nodes
    return list(named.values()) if node.value == "ifelse" else [named["x"]]


def shift_of(node: Node) -> int:
    """How many periods back `lag`, `lead` or `diff` looks."""
    count = arguments_of(node).whole("k", 1, -MAX_SHIFT, MAX_SHIFT)
    return -count if node.value == "lead" else count


def digits_of(node: Node) -> int:
    return arguments_of(node).whole("digits", 0, -15, 15)


def each_shift(node: Node) -> list[Node]:
    """lag(x, 1:3) is three terms."""
    counts = arguments_of(node).nodes.get("k") if node.calls(*SHIFTS) else None
    if counts is None or len(values := constants_of(counts) or []) < 2:
        return [node]
    numbers = (Node("number", value, (), str(value)) for value in values)
    return [call(node.value, [*operands_of(node), number]) for number in numbers]


class Bins(NamedTuple):
    breaks: tuple[float, ...]
    levels: tuple[str, ...]
    right: bool
    closed: bool
    """Whether the outermost break belongs to its interval too."""


def bins_of(node: Node) -> Bins:
    """The intervals of `cut`, named as R names them but without rounding."""
    arguments = arguments_of(node)
    values, written = arguments.numbers("breaks") or [], constants_of(arguments.nodes["breaks"])
    if len(values) < 2 or len(set(values)) < len(values):
        raise arguments.wrong("breaks", "two or more different numbers, as in c(0, 18, 65, Inf)")
    right, closed = arguments.truth("right", True), arguments.truth("include.lowest")
    names = [
        each if isinstance(each, str) else label_of(float(f"{each:.15g}")).replace("inf", "Inf")
        for _, each in sorted(zip(values, written or (), strict=True))
    ]
    levels = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(names)]
    if closed and right:
        levels[0] = f"[{levels[0][1:]}"
    elif closed:
        levels[-1] = f"{levels[-1][:-1]}]"
    labels = arguments.levels("labels") or tuple(levels)
    if len(labels) != len(levels) or len(set(labels)) < len(labels):
        raise arguments.wrong("labels", f"{len(levels)} different names, one for each interval")
    return Bins(tuple(sorted(values)), labels, right, closed)


def _require_row_function(node: Node, whole: str) -> None:
    name = node.value
    if name in TERM_FUNCTIONS and TERM_FUNCTIONS[name].learns:
        raise GramianError(
            f"One pass over the rows cannot give {whole}: {name}() needs all rows first. "
            f"Put {name}() outermost, or compute the column beforehand."
        )
    if name in TERM_FUNCTIONS:
        raise GramianError(f"In {whole}, {name}() must stand alone as a term.")
    if name not in (known := [*_ROW_FUNCTIONS, *_EXTREMES, *TERM_FUNCTIONS]):
        hint = _INSTEAD.get(name) or nearest(name, known) or f"Use: {listed(known, 50)}."
        raise GramianError(f"In {whole}, there is no function {name}(). {hint}")
    if name in _EXTREMES and len(node.children) < 2:
        raise GramianError(f"In {whole}, {name}() takes two arguments or more.")
    for names, check in ((SHIFTS, shift_of), (("round",), digits_of), (("cut",), bins_of)):
        if name in names:
            check(node)


def require_row_by_row(node: Node, within: Node | None = None) -> None:
    """Refuse what cannot be computed row by row."""
    within = within or node
    whole, operands = shorten(within.text), list(node.children)
    if node.kind in (
        "dot",
        "interaction",
        "keyword",
        "formula",
        "slopes",
        "contrast",
    ) or node.calls("c", "seq"):
        raise GramianError(f"In {whole}, {shorten(node.text)} has no meaning as arithmetic.")
    if node.kind == "call":
        _require_row_function(node, whole)
        operands = operands_of(node)
    if node.kind == "membership" and not constants_of(operands.pop()):
        raise GramianError(f"In {whole}, %in% needs constants after it, as in c('north', 'south').")
    if node.is_computed and not node.sources():
        raise GramianError(f"{shorten(node.text)} names no column.")
    for operand in operands:
        require_row_by_row(operand, within)


def row_input(node: Node, within: Node) -> Node:
    require_row_by_row(node, within)
    if not node.sources():
        hint = " Put backticks around a name." if node.kind in ("text", "number") else ""
        raise GramianError(f"{shorten(within.text)} names no column.{hint}")
    return node


def atom_of(node: Node) -> Atom:
    if node.kind == "call" and (kind := TERM_FUNCTIONS.get(node.value)):
        arguments = Arguments.of(node, kind.parameters)
        atom = kind.called(row_input(arguments.nodes["x"], node), arguments)
        if "var" in arguments.nodes:
            row_input(arguments.nodes["var"], node)
        return atom
    row_input(node, node)
    if node.calls("I") and (inner := given(node.children[0])).kind == "power":
        base, exponent = inner.children
        if exponent.kind == "number" and exponent.value in range(2, MAX_DEGREE + 1):
            return Powers(node.text, base, int(exponent.value), int(exponent.value))
    return Atom(node.label, node)
