"""The nodes of a syntax tree, and the columns that they name."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from gramian.errors import GramianError
from gramian.io.chunk import Computed

MAX_DEPTH = 50

_MARKS = "\u0300-\u036f\u0483-\u1dff\u200c\u200d\u3099\u309a"
"""The vowel signs and accents of many scripts, which `\\w` does not take."""
NAME = rf"(?:[^\W\d]|\.(?!\d))[\w.{_MARKS}]*"
TRUTHS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
_RESERVED = {*TRUTHS, "and", "or", "not", "."}
_DATA_KEYWORDS = ("x", "var", "test", "yes", "no")
"""Any other keyword, as in ref=north, names no column."""

SHIFTS = ("lag", "lead", "diff")
_COMPUTED = (*SHIFTS, "is.na", "ifelse", "cut")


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

    def calls(self, *functions: str) -> bool:
        return self.kind == "call" and self.value in functions

    @property
    def is_computed(self) -> bool:
        """Whether it can be missing where its columns are not, or the reverse.

        Such a node becomes a column of its own before any row is dropped.
        """
        return self.kind == "membership" or self.calls(*_COMPUTED)

    @property
    def _operands(self) -> tuple[Node, ...]:
        return () if self.kind == "keyword" and self.value not in _DATA_KEYWORDS else self.children

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self._operands:
            yield from child.walk()

    def sources(self) -> tuple[str, ...]:
        """The source's columns that it is made from."""
        return tuple(dict.fromkeys(node.value for node in self.walk() if node.kind == "name"))

    def columns(self) -> tuple[str, ...]:
        """A chunk's columns that it is evaluated from, of which some may be `Computed`."""
        if self.kind == "name":
            return (self.value,)
        return (Computed(self.text),) if self.is_computed else self.operand_columns()

    @property
    def variable(self) -> str | None:
        """Its name in a chunk, if it is a column or another row's value of one."""
        if self.kind == "name":
            return cast(str, self.value)
        return Computed(self.text) if self.calls(*SHIFTS) else None

    def variables(self) -> tuple[str, ...]:
        """All that a row's value follows from."""
        if (own := self.variable) is not None:
            return (own,)
        return tuple(dict.fromkeys(name for node in self._operands for name in node.variables()))

    def operand_columns(self) -> tuple[str, ...]:
        return columns_of(self._operands)


def columns_of(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in nodes for name in node.columns()))


def column(name: str) -> Node:
    plain = re.fullmatch(NAME, name) and name not in _RESERVED
    return Node("name", name, (), name if plain else "`" + name.replace("`", "``") + "`")


def shorten(text: str, most: int = 80) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def branch(kind: str, value: Any, children: Sequence[Node], text: str) -> Node:
    depth = 1 + max((child.depth for child in children), default=0)
    if depth > MAX_DEPTH:
        raise GramianError(f"{shorten(text)} is nested more than {MAX_DEPTH} deep.")
    return Node(kind, value, tuple(children), text, depth)


def call(function: str, arguments: Sequence[Node]) -> Node:
    text = f"{function}({', '.join(argument.text for argument in arguments)})"
    return branch("call", function, arguments, text)


def keyword(name: str, value: Node) -> Node:
    return branch("keyword", name, [value], f"{name} = {value.text}")


def given(argument: Node) -> Node:
    """An argument without its keyword."""
    return argument.children[0] if argument.kind == "keyword" else argument
