"""R's formula algebra: from a syntax tree to an ordered list of terms."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

from gramian.errors import GramianError, unknown_name
from gramian.formula.syntax import Node, column, parse, shorten
from gramian.formula.terms import (
    TERM_FUNCTIONS,
    Atom,
    Category,
    Offset,
    Term,
    atom_of,
    row_input,
    term_label,
)
from gramian.io.codec import Document, decoded

MAX_CROSSINGS = 300_000
"""The pairs of terms that a formula's `:`, `*`, `/` and `^` may form in all."""


@dataclass(frozen=True, eq=False)
class Formula:
    """A model's responses and terms, in R's order. `text` and `dot` determine the rest."""

    text: str
    dot: tuple[str, ...]
    """The columns that `.` stands for."""
    responses: tuple[Node, ...]
    terms: tuple[Term, ...]
    offsets: tuple[Node, ...]
    intercept: bool

    def __reduce__(self) -> tuple[object, ...]:
        return resolve, (self.text, self.dot)

    def to_json(self) -> Document:
        return {"text": self.text, "dot": list(self.dot)}

    @classmethod
    def from_json(cls, saved: Document) -> Formula:
        return resolve(decoded(str, saved["text"]), decoded(tuple[str, ...], saved["dot"]))

    def __str__(self) -> str:
        return self.text

    def for_response(self, number: int) -> Formula:
        """The formula with just one of the responses."""
        right = formula_tree(self.text).children[-1]
        return resolve(f"{self.responses[number].text} ~ {right.text}", self.dot)

    def without_terms(self) -> Formula:
        """The formula of the responses' means."""
        return resolve(f"{formula_tree(self.text).children[0].text} ~ 1")

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        return tuple(dict.fromkeys(atom for term in self.terms for atom in term))

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        """Each distinct expression that predictions need."""
        nodes = [*(atom.input for atom in self.atoms), *self.offsets]
        return tuple({node.text: node for node in nodes}.values())

    @cached_property
    def predictor_columns(self) -> tuple[str, ...]:
        return _columns(self.inputs)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return _columns((*self.responses, *self.inputs))

    @cached_property
    def categories(self) -> frozenset[str]:
        """Columns that enter only through C() or factor()."""
        others = [n for n in self.inputs if n.kind != "name" or n.text not in self.category_inputs]
        return frozenset(self.columns) - set(_columns((*others, *self.responses)))

    @cached_property
    def category_inputs(self) -> frozenset[str]:
        """The inputs that enter only through C() or factor()."""
        others = [atom.input for atom in self.atoms if not isinstance(atom, Category)]
        return frozenset(n.text for n in self.inputs) - {n.text for n in (*others, *self.offsets)}

    @cached_property
    def transforms(self) -> bool:
        return any(node.kind != "name" for node in (*self.responses, *self.inputs))

    @cached_property
    def needs_centres(self) -> bool:
        return any(atom.learns for atom in self.atoms)

    @cached_property
    def parts(self) -> frozenset[str]:
        """What the model holds, whatever the order it was written in."""
        return frozenset(
            [f"the response {node.label}" for node in self.responses]
            + [":".join(sorted(atom.label for atom in term)) for term in self.terms]
            + [f"offset({node.text})" for node in self.offsets]
            + (["an intercept"] if self.intercept else [])
        )


def _columns(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in nodes for name in node.columns()))


class _Expansion:
    """Expands a right-hand side. A term is a set of atoms, numbered as they first appear."""

    def __init__(self, dot: tuple[str, ...]) -> None:
        self.dot = dot
        self.atoms: list[Atom] = []
        self.numbers: dict[str, int] = {}
        self.intercept = True
        self.crossings = 0

    def terms(self, node: Node, adding: bool = True) -> dict[frozenset[int], None]:
        if node.kind == "number" and node.value in (0, 1):
            self.intercept = bool(node.value) == adding
            return {}
        if node.kind == "dot":
            self._spend(len(self.dot) if self.numbers.keys() >= set(self.dot[:1]) else 0, node)
            return {self._single(column(name)): None for name in self.dot}
        if node.kind == "group" or (node.kind == "unary" and node.value == "+"):
            return self.terms(node.children[0], adding)
        if node.kind == "unary" and node.value == "-":
            self.terms(node.children[0], not adding)
            return {}
        if node.kind == "power":
            return self._power(node, adding)
        if node.kind in ("sum", "product", "interaction"):
            terms = self.terms(node.children[0], adding)
            for sign, child in zip(node.value, node.children[1:], strict=True):
                right = self.terms(child, adding != (sign == "-"))
                terms = self._join(sign, terms, right, node)
            return terms
        if node.kind == "either":
            raise GramianError(
                f"{shorten(node.text)} uses |, which marks random or absorbed effects; these are "
                "not supported. Add the group as a term, + C(group), or write I(a | b) for 'or'."
            )
        if node.kind in ("both", "comparison", "unary"):
            raise GramianError(f"Wrap a condition in I(), as in I({shorten(node.text)}).")
        return {self._single(node): None}

    def _single(self, node: Node) -> frozenset[int]:
        if node.text not in self.numbers:
            self.numbers[node.text] = len(self.atoms)
            self.atoms.append(atom_of(node))
        return frozenset([self.numbers[node.text]])

    def _spend(self, crossings: int, node: Node) -> None:
        self.crossings += crossings
        if self.crossings > MAX_CROSSINGS:
            raise GramianError(f"{shorten(node.text)} expands to too many terms.")

    def _join(
        self,
        sign: str,
        left: dict[frozenset[int], None],
        right: dict[frozenset[int], None],
        node: Node,
    ) -> dict[frozenset[int], None]:
        if sign == "+":
            left.update(right)
            return left
        if sign == "-":
            for term in right:
                left.pop(term, None)
            return left
        if not left or not right:
            raise GramianError(
                f"In {shorten(node.text)}, {sign} joins terms, not numbers. "
                f"For arithmetic write I({shorten(node.text)})."
            )
        firsts = [frozenset[int]().union(*left)] if sign == "/" else left
        self._spend(len(right) * (len(firsts) + sum(map(len, firsts)) // 8), node)
        crossed = {a | b: None for a in firsts for b in right}
        return {":": {}, "/": left, "*": left | right}[sign] | crossed

    def _power(self, node: Node, adding: bool) -> dict[frozenset[int], None]:
        base, exponent = node.children
        terms = result = self.terms(base, adding)
        if len(terms) < 2:
            power = f"{shorten(base.text)}^{shorten(exponent.text)}"
            raise GramianError(
                f"In a formula {power} would mean just {shorten(base.text)}. Write I({power}) for "
                f"the power, or poly({shorten(base.text)}, {shorten(exponent.text)}) for a "
                "polynomial."
            )
        if exponent.kind != "number" or not isinstance(exponent.value, int) or exponent.value < 1:
            raise GramianError(f"In {shorten(node.text)}, the power must be a whole number from 1.")
        for _ in range(min(exponent.value, len(terms)) - 1):
            result = self._join(":", terms, result, node)
        return result


def formula_tree(text: str) -> Node:
    tree = parse(text)
    if tree.kind != "formula":
        raise GramianError(
            f"The formula {shorten(text)!r} has no ~. It comes first, in quotes: 'y ~ a + b'."
        )
    return tree


@lru_cache(maxsize=256)
def mentions(text: str) -> tuple[tuple[str, ...], tuple[str, ...] | None]:
    """The columns that a formula names, and, if it has a `.`, those that the `.` leaves out."""
    tree = formula_tree(text)
    has_dot = any(node.kind == "dot" for node in tree.walk())
    return tree.columns(), _columns(tree.children[:-1]) if has_dot else None


def _response(node: Node) -> Node:
    if node.kind == "call" and node.value in TERM_FUNCTIONS:
        raise GramianError(
            f"The response cannot be {shorten(node.text)}; it is computed row by row."
        )
    return row_input(node, node)


@lru_cache(maxsize=256)
def resolve(text: str, dot: tuple[str, ...] = ()) -> Formula:
    """The formula that `text` means when `.` stands for the columns `dot`."""
    tree = formula_tree(text)
    sides = tree.children[:-1]
    if sides and sides[0].kind == "call" and sides[0].value == "cbind":
        sides = sides[0].children
    responses = tuple(map(_response, sides))
    if len({node.text for node in responses}) < len(responses):
        raise GramianError(f"{shorten(tree.children[0].text)} names a response twice.")
    expansion = _Expansion(dot)
    found = sorted(expansion.terms(tree.children[-1]), key=len)
    terms, offsets, labels = [], [], set()
    for term in (tuple(expansion.atoms[number] for number in sorted(term)) for term in found):
        if any(atom.is_plain and atom.input.text == r.text for atom in term for r in responses):
            raise GramianError(f"The term {term_label(term)} holds the response itself.")
        if any(isinstance(atom, Offset) for atom in term):
            if len(term) > 1:
                raise GramianError(f"An offset cannot be part of the term {term_label(term)}.")
            offsets.append(term[0].input)
        elif term_label(term) in labels:
            raise GramianError(f"The formula has two different terms named {term_label(term)}.")
        else:
            terms.append(term)
            labels.add(term_label(term))
    return Formula(tree.text, dot, responses, tuple(terms), tuple(offsets), expansion.intercept)


def with_terms(formula: Formula, terms: Iterable[Term], intercept: bool) -> Formula:
    parts = [":".join(atom.spelling for atom in term) for term in terms]
    parts += [f"offset({node.text})" for node in formula.offsets]
    right = (" + ".join(parts) or "1") + ("" if intercept else " - 1")
    return resolve(f"{formula.responses[0].text} ~ {right}", formula.dot)


def term_numbers(formula: Formula, names: Iterable[str]) -> frozenset[int]:
    """Terms by label, whatever the spacing, the backticks and the order of an interaction."""
    labels = {term_label(term): number for number, term in enumerate(formula.terms)}
    by_atoms = {frozenset(a.label for a in term): n for n, term in enumerate(formula.terms)}
    numbers = set()
    for name in names:
        number = labels.get(name)
        if number is None:
            with suppress(GramianError):
                if len(terms := resolve(f"~ {name}").terms) == 1:
                    number = by_atoms.get(frozenset(atom.label for atom in terms[0]))
        if number is None:
            raise unknown_name("term", name, list(labels), "this fit")
        numbers.add(number)
    return frozenset(numbers)


def without_terms(formula: Formula, labels: Sequence[str]) -> Formula:
    intercept = formula.intercept and "Intercept" not in labels
    named = [label for label in labels if label != "Intercept" or not formula.intercept]
    numbers = term_numbers(formula, named)
    kept = (term for number, term in enumerate(formula.terms) if number not in numbers)
    return with_terms(formula, kept, intercept)
