"""Text to syntax trees, by a closed grammar with R's precedence. Nothing is run as Python."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from gramian.errors import GramianError

MAX_LENGTH = 200_000
MAX_DEPTH = 50

_MARKS = "\u0300-\u036f\u0483-\u1dff\u200c\u200d\u3099\u309a"
"""The vowel signs and accents of many scripts, which `\\w` does not take."""
_NAME = rf"(?:[^\W\d]|\.(?!\d))[\w.{_MARKS}]*"
_GRAMMAR = rf"""
?start: either | either? TILDE either (TILDE either)? -> formula
?either: both (OR both)*
?both: negation (AND negation)*
?negation: comparison | NOT negation -> unary
?comparison: sum (COMPARE sum)?
?sum: product (SIGN product)*
?product: interaction (TIMES interaction)*
?interaction: signed (COLON signed)*
?signed: power | SIGN signed -> unary
?power: atom (POWER signed)?
?atom: NUMBER -> number | NAME -> name | QUOTED -> quoted | TEXT -> text
    | "(" either ")" -> group | NAME "(" (argument ("," argument)*)? ")" -> call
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
COLON: ":"
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
NAME: /{_NAME}/
QUOTED: /`([^`]|``)+`/
TEXT: /"[^"]*"|'[^']*'/
%ignore /\s+/
"""
_SPELLINGS = {"**": "^", "||": "|", "or": "|", "&&": "&", "and": "&", "not": "!"}
TRUTHS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
_RESERVED = {*TRUTHS, "and", "or", "not", "."}


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """A piece of syntax. `text` is its standard spelling, and so its identity."""

    kind: str
    value: Any
    """A name, a constant, or for a chain of operands the operators between them."""
    children: tuple[Node, ...]
    text: str
    depth: int = 0

    @property
    def label(self) -> str:
        """The spelling for results, where a bare column needs no backticks."""
        return str(self.value) if self.kind == "name" else self.text

    def walk(self) -> Iterator[Node]:
        yield self
        if self.kind != "keyword" or self.value == "x":  # as in ref=north, which names no column
            for child in self.children:
                yield from child.walk()

    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.value for node in self.walk() if node.kind == "name"))


def column(name: str) -> Node:
    plain = re.fullmatch(_NAME, name) and name not in _RESERVED
    return Node("name", name, (), name if plain else "`" + name.replace("`", "``") + "`")


def shorten(text: str, most: int = 80) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def _branch(kind: str, value: Any, children: list[Node], text: str) -> Node:
    depth = 1 + max((child.depth for child in children), default=0)
    if depth > MAX_DEPTH:
        raise GramianError(f"{shorten(text)} is nested more than {MAX_DEPTH} deep.")
    return Node(kind, value, tuple(children), text, depth)


def _chain(kind: str, parts: list[Any]) -> Node:
    operators = tuple(_SPELLINGS.get(token, str(token)) for token in parts[1::2])
    text = parts[0].text + "".join(
        (sign if sign in ("^", ":", "/") else f" {sign} ") + operand.text
        for sign, operand in zip(operators, parts[2::2], strict=True)
    )
    return _branch(kind, operators, parts[::2], text)


class _Builder:
    """Lark calls the method named after each rule, from the leaves up, without recursion."""

    def __getattr__(self, rule: str) -> Any:
        if rule not in ("either", "both", "comparison", "sum", "product", "interaction", "power"):
            raise AttributeError(rule)
        return lambda parts: _chain(str(rule), parts)

    def formula(self, parts: list[Any]) -> Node:
        sides = [part for part in parts if isinstance(part, Node)]
        text = " ".join(part.text if isinstance(part, Node) else "~" for part in parts)
        has_response = isinstance(parts[0], Node)
        return _branch("formula", has_response, sides, text)

    def slopes(self, parts: list[Node]) -> Node:
        inside = ", ".join(part.text for part in parts[1:])
        return _branch("slopes", True, parts, f"{parts[0].text}[{inside}]")

    def only_slopes(self, parts: list[Node]) -> Node:
        inside = ", ".join(part.text for part in parts[1:])
        return _branch("slopes", False, parts, f"{parts[0].text}[[{inside}]]")

    def unary(self, parts: list[Any]) -> Node:
        sign = _SPELLINGS.get(parts[0], str(parts[0]))
        return _branch("unary", sign, parts[1:], sign + parts[1].text)

    def number(self, parts: list[str]) -> Node:
        text = str(parts[0])
        return Node(
            "number", int(text) if text.isdigit() and len(text) < 20 else float(text), (), text
        )

    def name(self, parts: list[str]) -> Node:
        text = str(parts[0])
        if text in TRUTHS:
            return Node("truth", TRUTHS[text], (), text.upper())
        return Node("dot", None, (), text) if text == "." else column(text)

    def quoted(self, parts: list[str]) -> Node:
        return column(parts[0][1:-1].replace("``", "`"))

    def text(self, parts: list[str]) -> Node:
        value = parts[0][1:-1]
        return Node("text", value, (), f"'{value}'" if '"' in value else f'"{value}"')

    def group(self, parts: list[Node]) -> Node:
        return _branch("group", None, parts, f"({parts[0].text})")

    def call(self, parts: list[Any]) -> Node:
        text = f"{parts[0]}({', '.join(argument.text for argument in parts[1:])})"
        return _branch("call", str(parts[0]), parts[1:], text)

    def keyword(self, parts: list[Any]) -> Node:
        return _branch("keyword", str(parts[0]), parts[1:], f"{parts[0]} = {parts[1].text}")


@cache
def _parser() -> Any:
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr", transformer=_Builder(), maybe_placeholders=False)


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
        if text.startswith(("=", "%in%"), at):
            hint = "Write == to compare, and | between alternatives."
        elif text.startswith("~", at):
            hint = "Instruments come last, without brackets: y ~ x | endogenous ~ instruments."
        raise GramianError(
            f"Cannot read {shorten(text)!r}: {found}, at character {at + 1}. {hint}"
        ) from None
    return tree
