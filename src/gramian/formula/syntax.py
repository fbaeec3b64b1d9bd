"""Text to syntax trees, by a closed grammar with R's precedence. Nothing is run as Python."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, lru_cache
from importlib.util import cache_from_source
from itertools import chain
from typing import Any

from gramian.errors import GramianError
from gramian.formula.nodes import NAME, SHIFTS, TRUTHS, Node, branch, column, keyword, shorten
from gramian.formula.synonyms import standard_call, standard_name
from gramian.io.chunk import Computed

MAX_LENGTH = 200_000

_GRAMMAR = rf"""
?start: either | either? TILDE either (TILDE either)? -> formula
?either: both (OR both)*
?both: negation (AND negation)*
?negation: comparison | NOT negation -> unary
?comparison: sum (COMPARE sum)?
?sum: product (SIGN product)*
?product: membership (TIMES membership)*
?membership: remainder (IN remainder)?
?remainder: interaction (MODULO interaction)*
?interaction: signed (COLON signed)*
?signed: power | SIGN signed -> unary
?power: atom (POWER signed)?
?atom: NUMBER -> number | NAME -> name | QUOTED -> quoted | TEXT -> text
    | "(" either ")" -> group | NAME "(" (argument ("," argument)*)? ")" -> call
    | "[" either ("," either)* "]" -> vector
    | atom "[" either ("," either)* "]" -> slopes
    | atom "[" "[" either ("," either)* "]" "]" -> only_slopes
?argument: either | NAME "=" either -> keyword
TILDE: "~"
OR.2: /\|\|?|or(?![\w.])/
AND.2: /&&?|and(?![\w.])/
NOT.2: /!(?!=)|not(?![\w.])/
COMPARE: /[=!<>]=|[<>]/
SIGN: /[-+]/
POWER.2: /\^|\*\*/
TIMES: /[*\/]/
IN: "%in%"
MODULO: /%\/?%/
COLON: ":"
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
NAME: /{NAME}/
QUOTED: /`([^`]|``)+`/
TEXT: /"[^"]*"|'[^']*'/
PACKAGE.3: /(base|stats|splines|dplyr|lubridate|fixest)::/
%ignore PACKAGE
%ignore /\s+/
"""
_CHAINS = {"either", "both", "comparison", "sum", "product", "membership", "remainder"}
_CHAINS |= {"interaction", "power"}
_SPELLINGS = {"**": "^", "||": "|", "or": "|", "&&": "&", "and": "&", "not": "!"}


def _chain(kind: str, parts: list[Any]) -> Node:
    operators = tuple(_SPELLINGS.get(token, str(token)) for token in parts[1::2])
    text = parts[0].text + "".join(
        (sign if sign in ("^", ":", "/") else f" {sign} ") + operand.text
        for sign, operand in zip(operators, parts[2::2], strict=True)
    )
    is_double = kind == "either" and parts[1] == "||"  # which matters only in a random term
    return branch(kind, ("||", *operators[1:]) if is_double else operators, parts[::2], text)


class _Builder:
    """Lark calls the method named after each rule, from the leaves up, without recursion."""

    def __getattr__(self, rule: str) -> Any:
        if rule not in _CHAINS:
            raise AttributeError(rule)
        return lambda parts: _chain(str(rule), parts)

    def formula(self, parts: list[Any]) -> Node:
        sides = [part for part in parts if isinstance(part, Node)]
        text = " ".join(part.text if isinstance(part, Node) else "~" for part in parts)
        has_response = isinstance(parts[0], Node)
        return branch("formula", has_response, sides, text)

    def slopes(self, parts: list[Node]) -> Node:
        inside = ", ".join(part.text for part in parts[1:])
        return branch("slopes", True, parts, f"{parts[0].text}[{inside}]")

    def only_slopes(self, parts: list[Node]) -> Node:
        inside = ", ".join(part.text for part in parts[1:])
        return branch("slopes", False, parts, f"{parts[0].text}[[{inside}]]")

    def unary(self, parts: list[Any]) -> Node:
        sign = _SPELLINGS.get(parts[0], str(parts[0]))
        return branch("unary", sign, parts[1:], sign + parts[1].text)

    def number(self, parts: list[str]) -> Node:
        text = str(parts[0])
        return Node(
            "number", int(text) if text.isdigit() and len(text) < 20 else float(text), (), text
        )

    def name(self, parts: list[str]) -> Node:
        text = str(parts[0])
        if text in TRUTHS:
            return Node("truth", TRUTHS[text], (), text.upper())
        return Node("dot", None, (), text) if text == "." else standard_name(text)

    def quoted(self, parts: list[str]) -> Node:
        return column(parts[0][1:-1].replace("``", "`"))

    def text(self, parts: list[str]) -> Node:
        value = parts[0][1:-1]
        return Node("text", value, (), f"'{value}'" if '"' in value else f'"{value}"')

    def group(self, parts: list[Node]) -> Node:
        return branch("group", None, parts, f"({parts[0].text})")

    def call(self, parts: list[Any]) -> Node:
        return standard_call(str(parts[0]), parts[1:])

    def vector(self, parts: list[Node]) -> Node:
        return standard_call("c", parts)

    def keyword(self, parts: list[Any]) -> Node:
        return keyword(str(parts[0]), parts[1])


@cache
def _parser() -> Any:
    from lark import Lark

    # Making the tables is a tenth of a short command. They are kept beside this module's bytecode.
    tables = f"{cache_from_source(__file__)}.lark"
    return Lark(
        _GRAMMAR, parser="lalr", transformer=_Builder(), maybe_placeholders=False, cache=tables
    )


@lru_cache(maxsize=256)
def parse(text: str) -> Node:
    """The tree of a formula or an expression."""
    from lark import UnexpectedInput

    if len(text) > MAX_LENGTH:
        raise GramianError(
            f"The formula {shorten(text)} is longer than {MAX_LENGTH:,} characters. "
            "Use . to stand for all other columns."
        )
    try:
        tree: Node = _parser().parse(text)
    except UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", "") == "$END"
        at = len(text) if ended else error.pos_in_stream or 0
        found = "it ends too soon" if ended else f"{shorten(text[at:], 20)!r} is unexpected"
        hint = "Put backticks around a name with spaces or signs, as in `net sales`."
        if text.startswith("=", at):
            hint = "Write == to compare."
        elif text.startswith(("<", ">"), at):
            hint = "Join two comparisons with &, as in x > 1 & x < 5."
        elif text.startswith(("in ", "in[", "in("), at):
            hint = "For a choice, write g %in% c('a', 'b')."
        elif text.startswith("%", at):
            hint = f"Write %% for a remainder, and %in% for a choice. {hint}"
        elif text.startswith("~", at):
            hint = "Instruments come last, without brackets: y ~ x | endogenous ~ instruments."
        raise GramianError(
            f"Cannot read {shorten(text)!r}: {found}, at character {at + 1}. {hint}"
        ) from None
    return tree


def sources_of(names: Iterable[str]) -> tuple[str, ...]:
    """The source's columns that these are, or are computed from."""
    each = (parse(name).sources() if isinstance(name, Computed) else (name,) for name in names)
    return tuple(dict.fromkeys(chain.from_iterable(each)))


def has_shifts(names: Iterable[str]) -> bool:
    """Whether any of these columns needs other rows than its own."""
    trees = (parse(name) for name in names if isinstance(name, Computed))
    return any(node.calls(*SHIFTS) for tree in trees for node in tree.walk())
