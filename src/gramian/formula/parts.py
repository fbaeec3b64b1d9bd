"""The parts of `response ~ terms | effects | endogenous ~ instruments`, as fixest writes them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gramian.errors import GramianError
from gramian.formula.calls import row_input
from gramian.formula.nodes import Node, shorten
from gramian.formula.syntax import parse


class Parts(NamedTuple):
    response: Node | None
    terms: Node
    effects: Node | None = None
    endogenous: Node | None = None
    instruments: Node | None = None

    def written(self, response: str | None = None, terms: str | None = None) -> str:
        """The formula's text, perhaps with another response or other terms."""
        left = response or (self.response.text if self.response else "")
        right = [terms or self.terms.text, *(n.text for n in (self.effects, self.endogenous) if n)]
        text = f"{left} ~ {' | '.join(right)}".lstrip()
        return f"{text} ~ {self.instruments.text}" if self.instruments else text


def parts_of(text: str) -> Parts:
    tree = parse(text)
    if tree.kind != "formula":
        raise GramianError(
            f"The formula {shorten(text)!r} has no ~. It comes first, in quotes: 'y ~ a + b'."
        )
    response = tree.children[0] if tree.value else None
    right, *instruments = tree.children[bool(response) :]
    terms, *later = right.children if right.kind == "either" else (right,)
    if not 0 <= len(later) - len(instruments) <= 1:
        raise GramianError(
            f"Cannot tell the parts of {shorten(tree.text)}. Write y ~ x | effects, or "
            "y ~ x | endogenous ~ instruments, or y ~ x | effects | endogenous ~ instruments."
        )
    effects = later[0] if len(later) > len(instruments) and later[0].text != "0" else None
    if not instruments:
        return Parts(response, terms, effects)
    if instruments[0].kind == "either":
        raise GramianError(
            f"In {shorten(tree.text)}, the instruments must come last: "
            "y ~ x | effects | endogenous ~ instruments."
        )
    return Parts(response, terms, effects, later[-1], instruments[0])


class Effect(NamedTuple):
    """For each cell of the keys: a level if `intercept`, and a slope on each of `slopes`."""

    keys: tuple[Node, ...]
    slopes: tuple[Node, ...] = ()
    intercept: bool = True

    @property
    def name(self) -> str:
        return "^".join(key.label for key in self.keys)

    @property
    def label(self) -> str:
        inside = ", ".join(slope.label for slope in self.slopes)
        if not self.slopes:
            return self.name
        return f"{self.name}[{inside}]" if self.intercept else f"{self.name}[[{inside}]]"

    @property
    def terms(self) -> int:
        """The coefficients that each level has."""
        return self.intercept + len(self.slopes)

    def joined(self, other: Effect) -> Effect:
        """With these keys, and the terms of both."""
        slopes = {node.text: node for node in (*self.slopes, *other.slopes)}
        return Effect(self.keys, tuple(slopes.values()), self.intercept or other.intercept)


def _effect(node: Node, within: Node) -> Effect:
    if node.kind == "slopes":
        slopes = tuple(row_input(child, node) for child in node.children[1:])
        keys = _effect(node.children[0], within).keys
        return Effect(keys, (), node.value).joined(Effect(keys, slopes, node.value))
    if node.kind in ("power", "interaction"):
        *first, last = (_effect(child, within) for child in node.children)
        if not any(each.slopes for each in first):
            distinct = {key.text: key for each in (*first, last) for key in each.keys}
            return last._replace(keys=tuple(distinct.values()))
    elif node.kind == "group":
        return _effect(node.children[0], within)
    elif node.kind == "call" and node.value in ("C", "factor") and len(node.children) == 1:
        return Effect((row_input(node.children[0], node),))
    elif node.kind in ("name", "call"):
        return Effect((row_input(node, within),))
    raise GramianError(
        f"{shorten(node.text)} cannot be absorbed. After the |, join columns with +: a, or a^b for "
        "the cells of two, or a[t] for a level and a slope on t, or a[[t]] for the slope alone."
    )


def _summands(node: Node) -> Iterator[Node]:
    if node.kind == "sum" and "-" not in node.value:
        for child in node.children:
            yield from _summands(child)
    elif node.kind == "group":
        yield from _summands(node.children[0])
    else:
        yield node


def effects_of(node: Node | None) -> tuple[Effect, ...]:
    """Effects with the same keys are one."""
    by_keys: dict[frozenset[str], Effect] = {}
    for each in _summands(node) if node else ():
        effect = _effect(each, each)
        keys = frozenset(key.text for key in effect.keys)
        by_keys[keys] = by_keys.get(keys, effect).joined(effect)
    return tuple(by_keys.values())
