"""The derivatives of a formula's inputs with respect to a variable, by the chain rule."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np

from gramian.formula.calls import operands_of
from gramian.formula.nodes import Node
from gramian.formula.splines import Pieces
from gramian.io.chunk import Blank, Chunk, Mask, Numbers
from gramian.linalg.matrices import Floats
from gramian.rows.computed import column_of
from gramian.rows.expressions import combined, decide, numbers_of
from gramian.rows.inputs import basis_at, doubles_of
from gramian.rows.screening import require_finite

_DERIVATIVES: dict[str, Callable[[Floats], Floats]] = {
    "log": lambda x: 1 / x,
    "log2": lambda x: 1 / (x * math.log(2)),
    "log10": lambda x: 1 / (x * math.log(10)),
    "log1p": lambda x: 1 / (1 + x),
    "exp": np.exp,
    "expm1": np.exp,
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "abs": np.sign,
    "sin": np.cos,
    "cos": lambda x: -np.sin(x),
    "asinh": lambda x: 1 / np.hypot(1, x),
    "I": np.ones_like,
    "as.numeric": np.ones_like,
}
"""Any other function of one column is a staircase, with a slope of zero."""
_STILL = np.zeros(1)


def _chained(outer: Floats, inner: Floats) -> Floats:
    """Where the inner function is flat, the outer one need have no derivative."""
    return np.where(inner == 0, 0.0, outer * inner)


def _joined(sign: str, a: Floats, b: Floats, rate_a: Floats, rate_b: Floats) -> Floats:
    if sign in "+-":
        return rate_a + rate_b if sign == "+" else rate_a - rate_b
    if sign == "*":
        return rate_a * b + a * rate_b
    if sign == "/":
        return (rate_a - a / b * rate_b) / b
    if sign == "^":
        return _chained(b * a ** (b - 1), rate_a) + _chained(a**b * np.log(a), rate_b)
    return rate_a - np.floor(a / b) * rate_b if sign == "%%" else _STILL


def _rate(node: Node, variable: str, chunk: Chunk) -> Floats:
    def value(part: Node) -> Floats:
        column = column_of(part, chunk.columns, chunk.rows)
        return _STILL if isinstance(column, Blank) else numbers_of(column, node).astype(float)

    if variable not in node.variables():
        return _STILL
    if node.variable is not None:
        return np.ones(1)
    parts = operands_of(node) if node.kind == "call" else node.children
    rates = [_rate(part, variable, chunk) for part in parts]
    if node.kind in ("group", "unary"):
        return {"-": -rates[0], "!": _STILL}.get(node.value, rates[0])
    if node.kind in ("sum", "product", "power", "remainder"):
        left, rate = value(parts[0]), rates[0]
        for sign, part, own in zip(node.value, parts[1:], rates[1:], strict=True):
            rate = _joined(sign, left, right := value(part), rate, own)
            left = numbers_of(combined(sign, Numbers(left), Numbers(right), node), node)
        return rate
    if node.calls("ifelse"):
        return np.where(decide(parts[0], chunk.columns, chunk.rows)[0], *rates[1:])
    if node.calls("pmin", "pmax"):  # at a tie, the mean of the two sides
        ties = [value(part) == value(node) for part in parts]
        return np.asarray(sum(map(_chained, rates, ties)) / sum(ties))
    if node.calls(*_DERIVATIVES):
        return _chained(_DERIVATIVES[node.value](value(parts[0])), rates[0])
    return _STILL


def has_slope(node: Node, variable: str) -> bool:
    """Whether the node depends on the variable otherwise than in steps."""
    if node.variable is not None:
        return node.variable == variable
    if node.kind == "call":
        parts = operands_of(node)[node.calls("ifelse") :]
        is_smooth = node.calls("ifelse", "pmin", "pmax", *_DERIVATIVES)
        return is_smooth and any(has_slope(part, variable) for part in parts)
    is_smooth = node.kind in ("basis", "group", "unary", "sum", "product", "power", "remainder")
    return is_smooth and any(has_slope(part, variable) for part in node.children)


def rates_of(
    nodes: Iterable[Node], variable: str, chunk: Chunk, usable: Mask | None
) -> dict[str, Floats]:
    """By text, for the nodes that are made from the variable. They are zero in unusable rows."""
    rates, bases = dict[str, Floats](), dict[Pieces, Floats]()
    for node in (node for node in nodes if variable in node.variables()):
        with np.errstate(all="ignore"):
            if node.kind == "basis":
                (pieces, number), (inner,) = node.value, node.children
                if pieces not in bases:
                    bases[pieces] = basis_at(
                        pieces.derivative(), doubles_of(inner, node, chunk, usable)
                    ) * _rate(inner, variable, chunk)
                rate = bases[pieces][number]
            else:
                rate = np.broadcast_to(_rate(node, variable, chunk), chunk.rows)
        rates[node.text] = rate if usable is None else np.where(usable, rate, 0.0)
        require_finite(f"The slope of {node.label}", Numbers(rates[node.text]), None, chunk)
    return rates
