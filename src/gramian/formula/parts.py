"""The parts of `response ~ terms | effects | endogenous ~ instruments`, as fixest writes them.

Among the terms may stand random ones, such as `(1 + x | g)`, as lme4 writes them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gramian.errors import GramianError, printable
from gramian.formula.calls import row_input
from gramian.formula.nodes import Node, shorten
from gramian.formula.syntax import parse


class RandomPart(NamedTuple):
    """(terms | groups); with ||, the terms are not correlated."""

    terms: Node
    bar: str
    groups: Node

    @property
    def text(self) -> str:
        return f"({self.terms.text} {self.bar} {self.groups.text})"


class Parts(NamedTuple):
    response: Node | None
    terms: Node
    effects: Node | None = None
    endogenous: Node | None = None
    instruments: Node | None = None
    random: tuple[RandomPart, ...] = ()

    def written(self, response: str | None = None, terms: str | None = None) -> str:
        """The formula's text, perhaps with another response or other terms."""
        left = response or (self.response.text if self.response else "")
        terms = " + ".join([terms or self.terms.text, *(each.text for each in self.random)])
        right = [terms, *(n.text for n in (self.effects, self.endogenous) if n)]
        text = f"{left} ~ {' | '.join(right)}".lstrip()
        return f"{text} ~ {self.instruments.text}" if self.instruments else text


def _fixed_and_random(terms: Node) -> tuple[Node, tuple[RandomPart, ...]]:
    is_sum, fixed, random = terms.kind == "sum", [], []
    signs, nodes = (("+", *terms.value), terms.children) if is_sum else ("+", [terms])
    for sign, node in zip(signs, nodes, strict=True):
        inner = node.children[0] if node.kind == "group" else node
        if inner.kind == "either" and len(inner.children) == 2 and sign == "+":
            random.append(RandomPart(inner.children[0], inner.value[0], inner.children[1]))
        else:
            fixed.append(f"{sign} {node.text}")
    if not random:
        return terms, ()
    return parse(" ".join(fixed).removeprefix("+ ") or "1"), tuple(random)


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
    terms, random = _fixed_and_random(terms)
    if random and later:
        raise GramianError(
            f"{shorten(tree.text)} has random effects, so it cannot also have absorbed effects or "
            "instruments. Write a fixed effect with C()."
        )
    if not instruments:
        return Parts(response, terms, effects, random=random)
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
    def group(self) -> str:
        """The name of a random effect's grouping."""
        return ":".join(key.label for key in self.keys)

    @property
    def key_texts(self) -> frozenset[str]:
        return frozenset(key.text for key in self.keys)

    @property
    def term_names(self) -> tuple[str, ...]:
        return ("Intercept",) * self.intercept + tuple(slope.label for slope in self.slopes)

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
    return by_keys(_effect(each, each) for each in (_summands(node) if node else ()))


def groups_of(node: Node) -> list[tuple[Node, ...]]:
    """The keys of each grouping after a random term's bar: a/b stands for a, and a:b."""
    if node.kind == "group":
        return groups_of(node.children[0])
    if node.kind == "product" and set(node.value) == {"/"}:
        found = list[tuple[Node, ...]]()
        for child in node.children:
            outer = found[-1] if found else ()
            found += [(*outer, *keys) for keys in groups_of(child)]
        return found
    if node.kind in ("name", "call", "interaction") and not _effect(node, node).slopes:
        return [_effect(node, node).keys]
    raise GramianError(
        f"{shorten(node.text)} is no grouping. Write (1 | a), or (1 | a:b) for the cells of two, "
        "or (1 | a/b) for b within a, or (1 | a) + (1 | b) for crossed groups."
    )


def by_keys(effects: Iterable[Effect]) -> tuple[Effect, ...]:
    """Effects with the same keys are one."""
    found: dict[frozenset[str], Effect] = {}
    for effect in effects:
        found[effect.key_texts] = found.get(effect.key_texts, effect).joined(effect)
    return tuple(found.values())


class UncodedSlopeError(GramianError):
    """A random slope needs columns that only the rows can tell. `mixed` then looks at those."""

    def __init__(self, label: str) -> None:
        super().__init__(label)

    def __str__(self) -> str:
        return printable(
            f"A random slope on {self.args[0]} takes a further pass to find its columns, which "
            "only mixed makes, if the source can be read again. Otherwise write the columns "
            'out, as in I(a * b) or as.numeric(f == "high").'
        )
