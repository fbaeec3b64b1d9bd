"""A call's arguments by name, and those that must be constants."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.formula.nodes import Node, given, shorten
from gramian.io.chunk import label_of

MAX_CONSTANTS = 10_000

Constant = int | float | str


def _sequence(start: Constant, stop: Constant, step: Constant | None = None) -> list[Constant]:
    """R's `seq`, and `:`."""
    if isinstance(start, str) or isinstance(stop, str) or isinstance(step, str):
        raise ValueError
    step = (1 if stop >= start else -1) if step is None else step
    count = math.floor((stop - start) / step + 1e-10) + 1
    if count > MAX_CONSTANTS:
        raise GramianError(f"A sequence can have {MAX_CONSTANTS:,} values, not {count:,}.")
    return [start + step * number for number in range(count)]


def _constants(node: Node) -> list[Constant]:
    if node.kind in ("number", "text", "truth"):
        return [node.value]
    parts = [_constants(given(child)) for child in node.children]
    if node.kind == "group" or node.calls("c"):
        return [value for part in parts for value in part]
    if node.kind == "unary" and node.value in "+-":
        values = [value for value in parts[0] if not isinstance(value, str)]
        if len(values) == len(parts[0]):
            return [-value if node.value == "-" else value for value in values]
    if node.kind == "interaction" and len(parts) == 2:
        return _sequence(*(value for (value,) in parts))
    if node.calls("seq"):
        named = Arguments.of(node, ("from", "to", "by"), 2).nodes
        return _sequence(*(v for name in named for (v,) in [_constants(named[name])]))
    raise ValueError


def constants_of(node: Node) -> list[Constant] | None:
    """The values of 3, "a", c(1, 2), 1:5 or seq(0, 1, 0.5); None for anything else."""
    try:
        return _constants(node)
    except GramianError:
        raise
    except (ValueError, ArithmeticError):
        return None


class Arguments(NamedTuple):
    call: Node
    nodes: dict[str, Node]
    """In the order of the parameters."""

    @classmethod
    def of(cls, call: Node, names: tuple[str, ...], required: int = 1) -> Arguments:
        """As in R, keywords are matched first, and the rest by position."""
        bound: dict[str, Node] = {}
        for argument in sorted(call.children, key=lambda node: node.kind != "keyword"):
            free = next((name for name in names if name not in bound), None)
            name = argument.value if argument.kind == "keyword" else free
            if name not in names or name in bound:
                takes = "takes one argument" if len(names) == 1 else f"takes: {', '.join(names)}"
                raise GramianError(f"In {shorten(call.text)}, {call.value}() {takes}.")
            bound[name] = given(argument)
        if lacking := [name for name in names[:required] if name not in bound]:
            needed = "a column" if lacking[0] == "x" else ", ".join(lacking)
            raise GramianError(f"{shorten(call.text)} needs {needed}.")
        return cls(call, {name: bound[name] for name in names if name in bound})

    def wrong(self, name: str, expected: str) -> GramianError:
        return GramianError(f"In {shorten(self.call.text)}, {name} is {expected}.")

    def truth(self, name: str, default: bool = False) -> bool:
        if (node := self.nodes.get(name)) is None:
            return default
        if node.kind != "truth" and node.text not in ("T", "F"):
            raise self.wrong(name, "TRUE or FALSE")
        return node.text[0] == "T"

    def whole(self, name: str, default: int, least: int, most: int) -> int:
        values = constants_of(self.nodes[name]) if name in self.nodes else [default]
        if not values or len(values) > 1 or values[0] not in range(least, most + 1):
            raise self.wrong(name, f"a whole number from {least:,} to {most:,}")
        return int(values[0])

    def numbers(self, name: str) -> list[float] | None:
        """Dates are counted in days."""
        if name not in self.nodes:
            return None
        if (values := constants_of(self.nodes[name])) is not None:
            with suppress(ValueError):
                numbers = list(map(_number, values))
                if not any(map(math.isnan, numbers)):
                    return numbers
        raise self.wrong(name, "numbers, as in c(10, 20, 30), or dates in quotes")

    def levels(self, name: str) -> tuple[str, ...] | None:
        if (node := self.nodes.get(name)) is None:
            return None
        values = [node.value] if node.kind == "name" else constants_of(node)
        if values is None:
            raise self.wrong(name, f'a level, as in {name}="north"')
        return tuple(value if isinstance(value, str) else label_of(value) for value in values)


def _number(value: Constant) -> float:
    if not isinstance(value, str):
        return float(value)
    return float((np.datetime64(value, "us") - np.datetime64(0, "us")) / np.timedelta64(1, "D"))
