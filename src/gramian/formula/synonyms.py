"""Other spellings, from R, patsy and NumPy, which become the standard one as they are parsed."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from gramian.formula.nodes import Node, branch, call, column, given, keyword

_FUNCTIONS = {
    **dict.fromkeys(("as.factor", "as_factor", "as.character"), "factor"),
    **dict.fromkeys(("if_else", "fifelse", "np.where"), "ifelse"),
    "as.double": "as.numeric",
    "l": "lag",
    "f": "lead",
    "d": "diff",
    "np.absolute": "abs",
    "np.arcsinh": "asinh",
    "np.ceil": "ceiling",
    "np.isnan": "is.na",
    "np.maximum": "pmax",
    "np.minimum": "pmin",
    **{f"np.{name}": name for name in ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt")},
    **{f"np.{name}": name for name in ("abs", "sin", "cos", "asinh", "floor", "trunc", "round")},
}
_KEYWORDS = {
    **dict.fromkeys(("contr", "contrasts"), "contrast"),
    **dict.fromkeys(("n", "lag"), "k"),
    "reference": "ref",
    "decimals": "digits",
    "include_intercept": "intercept",
}
_CONTRASTS = {"treatment": "Treatment", "sum": "Sum", "helmert": "Helmert", "poly": "Poly"}
_INFINITY = Node("number", math.inf, (), "Inf")
_NUMBERS = {"np.inf": _INFINITY, "np.pi": Node("number", math.pi, (), "np.pi")}
_MISSING = Node("number", math.nan, (), "NA")


def standard_name(name: str) -> Node:
    return _NUMBERS.get(name) or column(name)


def _with_constants(node: Node) -> Node:
    """Within c() and ifelse(), Inf and NA are no columns."""
    if node.kind in ("unary", "keyword") and node.children[0].text in ("Inf", "NA", "np.nan"):
        inner = _with_constants(node.children[0])
        if node.kind == "keyword":
            return keyword(node.value, inner)
        return branch(node.kind, node.value, [inner], node.text)
    return {"Inf": _INFINITY, "NA": _MISSING, "np.nan": _MISSING}.get(node.text, node)


def _factor_argument(argument: Node) -> list[Node]:
    """Treatment('b') is ref = "b", and contr.sum or Sum() is the word Sum."""
    if argument.kind == "keyword" and argument.value != "contrast":
        return [argument]
    node = given(argument)
    name = str(node.value)
    is_named = node.kind in ("name", "call") or name.startswith("contr.") or node is not argument
    scheme = _CONTRASTS.get(name.removeprefix("contr.").lower()) if is_named else None
    if scheme == "Treatment":
        return [keyword("ref", given(level)) for level in node.children]
    return [Node("contrast", scheme, (), scheme)] if scheme and not node.children else [argument]


def _power(base: Node, exponent: Node) -> Node:
    base, exponent = (
        branch("group", None, [node], f"({node.text})")
        if node.children and node.kind not in ("call", "group")
        else node
        for node in (base, exponent)
    )
    return call("I", [branch("power", ("^",), [base, exponent], f"{base.text}^{exponent.text}")])


def standard_call(function: str, written: Sequence[Node]) -> Node:
    function = re.sub(r"^(numpy|math)\.", "np.", function)
    function = _FUNCTIONS.get(function, function)
    arguments = [
        keyword(_KEYWORDS[node.value], given(node))
        if node.kind == "keyword" and node.value in _KEYWORDS
        else node
        for node in written
    ]
    kinds = [node.kind for node in arguments]
    if function == "Q" and kinds == ["text"] and arguments[0].value:
        return column(arguments[0].value)
    if function == "np.square" and len(arguments) == 1:
        return _power(arguments[0], Node("number", 2, (), "2"))
    if function == "np.power" and len(arguments) == 2:
        return _power(*arguments)
    if function == "relevel" and len(arguments) == 2:
        function, arguments = "C", [arguments[0], keyword("ref", given(arguments[1]))]
    if function in ("C", "factor", "i") and arguments and arguments[0].calls("C", "factor"):
        arguments = [*arguments[0].children, *arguments[1:]]
    if function in ("C", "factor"):
        arguments[1:] = [node for each in arguments[1:] for node in _factor_argument(each)]
    if function == "c":
        arguments = list(map(_with_constants, arguments))
    if function == "ifelse":
        arguments[1:] = map(_with_constants, arguments[1:])
    return call(function, arguments)
