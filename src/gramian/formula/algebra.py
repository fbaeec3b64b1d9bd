"""R's formula algebra: from a syntax tree to an ordered list of terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

from gramian.errors import GramianError, unknown_name
from gramian.formula.arguments import constants_of
from gramian.formula.calls import TERM_FUNCTIONS, atom_of, each_shift, row_input
from gramian.formula.factors import Category
from gramian.formula.nodes import Node, column, columns_of, shorten
from gramian.formula.parts import (
    Effect,
    RandomPart,
    UncodedSlopeError,
    by_keys,
    effects_of,
    groups_of,
    parts_of,
)
from gramian.formula.splines import BSpline, Knots
from gramian.formula.syntax import parse, sources_of
from gramian.formula.terms import Atom, Offset, Powers, Term, slots_of, term_label
from gramian.io.chunk import Computed
from gramian.io.codec import Document, decoded, encoded, require

MAX_CROSSINGS = 300_000
"""The pairs of terms that a formula's `:`, `*`, `/` and `^` may form in all."""

Learned = tuple[tuple[str, Knots], ...]
"""The knots that rows gave, by spline."""


@dataclass(frozen=True, eq=False)
class Formula:
    """A model's responses and terms, in R's order. `text`, `dot` and `knots` give the rest."""

    text: str
    dot: tuple[str, ...]
    """The columns that `.` stands for."""
    responses: tuple[Node, ...]
    terms: tuple[Term, ...]
    offsets: tuple[Node, ...]
    intercept: bool
    """Whether the intercept is a coefficient, which it is not if effects absorb it."""
    effects: tuple[Effect, ...] = ()
    endogenous: tuple[Term, ...] = ()
    instruments: tuple[Term, ...] = ()
    """These and the endogenous terms are among `terms` too, since a Gram sums them all."""
    knots: Learned = ()
    random: tuple[Effect, ...] = ()
    """Each is a block of random terms that may be correlated."""

    def __reduce__(self) -> tuple[object, ...]:
        return resolve, (self.text, self.dot, self.knots)

    def to_json(self) -> Document:
        saved = {"text": self.text, "dot": list(self.dot)}
        return saved | {"knots": encoded(self.knots)} if self.knots else saved

    @classmethod
    def from_json(cls, saved: Document) -> Formula:
        text, dot = decoded(str, saved["text"]), decoded(tuple[str, ...], saved["dot"])
        formula = resolve(text, dot, decoded(Learned, saved.get("knots", [])))
        require(all(spline.knots for spline in formula.splines), "a spline has no knots")
        return formula

    def rewritten(self, text: str) -> Formula:
        """Another formula, in which `.` and the splines mean what they do here."""
        return resolve(text, self.dot, self.knots)

    def __str__(self) -> str:
        return self.text

    def for_response(self, number: int) -> Formula:
        """The formula with just one of the responses."""
        return self.with_response(self.responses[number].text)

    def with_response(self, text: str) -> Formula:
        return self.rewritten(parts_of(self.text).written(text))

    def without_terms(self) -> Formula:
        """The formula of the responses' means."""
        return resolve(f"{parse(self.text).children[0].text} ~ 1")

    @cached_property
    def absorbs_constant(self) -> bool:
        return any(effect.intercept for effect in self.effects)

    @property
    def has_constant(self) -> bool:
        return self.intercept or self.absorbs_constant

    @cached_property
    def groupings(self) -> tuple[Effect, ...]:
        """Those whose levels are summed: the absorbed effects, or the random ones' groups."""
        return self.effects or by_keys(each._replace(intercept=True) for each in self.random)

    @cached_property
    def fixed(self) -> Formula:
        """Without the random terms."""
        return self.rewritten(parts_of(self.text)._replace(random=()).written())

    @cached_property
    def keys(self) -> tuple[Node, ...]:
        """What tells the absorbed effects' levels apart."""
        return _distinct(key for effect in self.groupings for key in effect.keys)

    @cached_property
    def slopes(self) -> tuple[Node, ...]:
        """The variables on which absorbed levels have slopes."""
        return _distinct(slope for effect in self.groupings for slope in effect.slopes)

    @property
    def exogenous(self) -> tuple[Term, ...]:
        others = {*self.endogenous, *self.instruments}
        return tuple(term for term in self.terms if term not in others)

    @cached_property
    def structural(self) -> Formula:
        """The equation whose coefficients are wanted: this one, less any instruments."""
        if not self.instruments:
            return self
        parts = parts_of(self.text)
        assert parts.endogenous is not None
        terms = f"{parts.terms.text} + {parts.endogenous.text}"
        return self.rewritten(
            parts._replace(endogenous=None, instruments=None).written(None, terms)
        )

    @cached_property
    def pooled(self) -> Formula:
        """The same terms with an intercept in the place of the effects, and no instruments."""
        parts = parts_of(self.structural.text)._replace(effects=None)
        terms = f"{parts.terms.text} + 1" if self.has_constant else None
        return self.rewritten(parts.written(None, terms))

    def regression_on(self, terms: Iterable[Term], response: str | None = None) -> Formula:
        """Least squares on some terms, with the same intercept and effects but no offsets."""
        parts = parts_of(self.text)._replace(endogenous=None, instruments=None)
        return self.rewritten(parts.written(response, _spelled(terms, (), self.has_constant)))

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """Those of one input each, into which splines and `i` come apart."""
        slots = (slot for term in self.terms for slot in slots_of(term))
        return tuple(dict.fromkeys(atom for slot in slots for atom in slot))

    @cached_property
    def splines(self) -> tuple[BSpline, ...]:
        return _splines(self.terms)

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        """Each distinct expression that predictions need, beside the `keys`."""
        return _distinct((*(atom.input for atom in self.atoms), *self.offsets, *self.slopes))

    @cached_property
    def predictor_columns(self) -> tuple[str, ...]:
        return columns_of((*self.inputs, *self.keys))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return columns_of((*self.responses, *self.inputs, *self.keys))

    @cached_property
    def computed(self) -> tuple[str, ...]:
        return tuple(name for name in self.columns if isinstance(name, Computed))

    @cached_property
    def categories(self) -> frozenset[str]:
        """Columns that enter only through C() or factor(), or as keys."""
        others = [n for n in self.inputs if n.kind != "name" or n.text not in self.category_inputs]
        others += [key for key in self.keys if key.kind != "name"]
        return frozenset(self.columns) - set(columns_of((*others, *self.responses)))

    @cached_property
    def category_inputs(self) -> frozenset[str]:
        """The inputs that enter only through C() or factor()."""
        others = [atom.input for atom in self.atoms if not isinstance(atom, Category)]
        others += [*self.offsets, *self.slopes]
        return frozenset(n.text for n in self.inputs) - {n.text for n in others}

    @cached_property
    def transformed(self) -> frozenset[str]:
        """The variables that enter through an expression."""
        expressions = (node for node in self.inputs if node.variable is None)
        return frozenset(name for node in expressions for name in node.variables())

    @cached_property
    def transforms(self) -> bool:
        return any(node.kind != "name" for node in (*self.responses, *self.inputs, *self.keys))

    @cached_property
    def needs_centres(self) -> bool:
        return any(atom.learns for atom in self.atoms)

    @cached_property
    def parts(self) -> frozenset[str]:
        """What the model holds, whatever the order it was written in."""
        return frozenset(
            [f"the response {node.label}" for node in self.responses]
            + list(map(term_identity, self.terms))
            + [f"offset({node.text})" for node in self.offsets]
            + (["an intercept"] if self.intercept else [])
            + [f"{effect.label} as effect {n}" for n, effect in enumerate(self.effects, 1)]
            + [f"the random {each.label}" for each in self.random]
            + [
                f"{each.group} as grouping {n}"
                for n, each in enumerate(self.groupings, 1)
                if self.random
            ]
            + [f"the endogenous {term_identity(term)}" for term in self.endogenous]
            + [f"{label} with {knots}" for label, knots in self.knots]
            + [f"the instrument {term_identity(term)}" for term in self.instruments]
        )


def term_identity(term: Term) -> str:
    """A label that does not depend on the order of an interaction."""
    return ":".join(sorted(atom.label for atom in term))


def _distinct(nodes: Iterable[Node]) -> tuple[Node, ...]:
    return tuple({node.text: node for node in nodes}.values())


def _splines(terms: Iterable[Term]) -> tuple[BSpline, ...]:
    return tuple({a.label: a for term in terms for a in term if isinstance(a, BSpline)}.values())


def _learned(terms: Iterable[Term]) -> Learned:
    return tuple(sorted((s.label, s.knots) for s in _splines(terms) if s.needs_rows and s.knots))


class _Expansion:
    """Expands a right-hand side. A term is a set of atoms, numbered as they first appear."""

    def __init__(self, dot: tuple[str, ...], knots: Learned) -> None:
        self.dot, self.knots = dot, dict(knots)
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
                f"{shorten(node.text)} uses | within a term. Add a random effect as it is, as in "
                "y ~ x + (1 | group), for mixed; or write I(a | b) for 'or'."
            )
        if node.kind == "slopes":
            raise GramianError(
                f"{shorten(node.text)} is an absorbed effect with slopes, so it goes after a |."
            )
        if node.kind == "membership" and constants_of(node.children[1]) is None:  # R's nesting
            inner, outer = (self.terms(child, adding) for child in node.children)
            return self._join(":", inner, outer, node)
        if node.kind in ("both", "comparison", "unary", "membership", "remainder"):
            kind = "arithmetic" if node.kind == "remainder" else "a condition"
            raise GramianError(f"Wrap {kind} in I(), as in I({shorten(node.text)}).")
        return {self._single(each): None for each in each_shift(node)}

    def further(self, node: Node | None) -> dict[frozenset[int], None]:
        """The endogenous terms, or the instruments."""
        if node is None:
            return {}
        before, terms = self.intercept, self.terms(node)
        atoms = [self.atoms[number] for term in terms for number in term]
        if not terms or self.intercept != before or any(isinstance(a, Offset) for a in atoms):
            raise GramianError(
                f"{shorten(node.text)} must be one or more terms. The intercept and offsets belong "
                "before the first |."
            )
        return terms

    def term(self, numbers: frozenset[int]) -> Term:
        return tuple(self.atoms[number] for number in sorted(numbers))

    def _single(self, node: Node) -> frozenset[int]:
        if node.text not in self.numbers:
            self.numbers[node.text] = len(self.atoms)
            atom = atom_of(node)
            if isinstance(atom, BSpline) and atom.label in self.knots:
                atom = atom.with_knots(self.knots[atom.label])
            self.atoms.append(atom)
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


@lru_cache(maxsize=256)
def mentions(text: str) -> tuple[tuple[str, ...], tuple[str, ...] | None]:
    """The columns that a formula names, and, if it has a `.`, those that the `.` leaves out."""
    parts, tree = parts_of(text), parse(text)
    has_dot = any(node.kind == "dot" for node in tree.walk())
    others = [n for n in (parts.response, parts.effects, parts.endogenous, parts.instruments) if n]
    others += [each.groups for each in parts.random]
    return tree.sources(), sources_of(columns_of(others)) if has_dot else None


def without_intercept(text: str) -> str:
    parts = parts_of(text)
    return parts.written(None, f"{parts.terms.text} - 1")


def _response(node: Node) -> Node:
    if node.kind == "call" and node.value in TERM_FUNCTIONS:
        raise GramianError(
            f"The response cannot be {shorten(node.text)}; it is computed row by row."
        )
    return row_input(node, node)


def random_slope(term: Term) -> Node:
    atom = term[0]
    if len(term) > 1 or isinstance(atom, Category):
        raise UncodedSlopeError(term_label(term))
    if not (atom.is_plain or (type(atom) is Powers and len(atom.column_names) == 1)):
        raise GramianError(
            f"{atom.label} cannot have a random slope. Write plain columns or expressions, as in "
            "(x + I(x^2) | g) or (I(x - 10) || g)."
        )
    return parse(atom.spelling if atom.is_plain else f"I({atom.input.text}^{atom.degree})")


def _blocks(parts: Iterable[RandomPart]) -> tuple[Effect, ...]:
    blocks = []
    for part in parts:
        if any(node.kind == "dot" for node in part.terms.walk()):
            raise GramianError(f"{shorten(part.text)} cannot have a dot. Name its slopes.")
        expansion = _Expansion((), ())
        terms = map(expansion.term, sorted(expansion.terms(part.terms), key=len))
        slopes, intercept = tuple(map(random_slope, terms)), expansion.intercept
        if not (slopes or intercept):
            raise GramianError(f"{shorten(part.text)} has neither an intercept nor a slope.")
        for keys in groups_of(part.groups):
            if part.bar == "|":
                blocks.append(Effect(keys, slopes, intercept))
            else:
                blocks += [Effect(keys)] * intercept + [Effect(keys, (s,), False) for s in slopes]
    for (_, name), count in Counter((b.key_texts, n) for b in blocks for n in b.term_names).items():
        if count > 1:
            raise GramianError(
                f"The random {name} of one grouping stands twice. A term has an intercept unless "
                "it says otherwise, as in (1 | g) + (0 + x | g)."
            )
    return tuple(blocks)


@lru_cache(maxsize=256)
def resolve(text: str, dot: tuple[str, ...] = (), knots: Learned = ()) -> Formula:
    """The formula that `text` means when `.` stands for the columns `dot`."""
    parts, tree = parts_of(text), parse(text)
    sides: Sequence[Node] = [parts.response] if parts.response else []
    if sides and sides[0].kind == "call" and sides[0].value == "cbind":
        sides = sides[0].children
    responses = tuple(map(_response, sides))
    if len({node.text for node in responses}) < len(responses):
        raise GramianError(f"{shorten(tree.children[0].text)} names a response twice.")
    expansion = _Expansion(dot, knots)
    exogenous = expansion.terms(parts.terms)
    endogenous, instruments = (expansion.further(n) for n in (parts.endogenous, parts.instruments))
    for numbers, count in Counter([*exogenous, *endogenous, *instruments]).items():
        if count > 1:
            raise GramianError(
                f"{term_label(expansion.term(numbers))} is in two parts of {shorten(tree.text)}. "
                "A term is a control, or endogenous, or an instrument. Name it once."
            )
    terms, offsets, labels = [], [], set()
    for term in map(expansion.term, sorted(exogenous | endogenous | instruments, key=len)):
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
    effects, random = effects_of(parts.effects), _blocks(parts.random)
    for effect in (*effects, *random):
        if {n.text for n in (*effect.keys, *effect.slopes)} & {r.text for r in responses}:
            raise GramianError(f"The effect {effect.label} holds the response itself.")
    return Formula(
        parts.written() if random else tree.text,
        dot,
        responses,
        tuple(terms),
        tuple(offsets),
        expansion.intercept and not any(effect.intercept for effect in effects),
        effects,
        tuple(map(expansion.term, endogenous)),
        tuple(map(expansion.term, instruments)),
        _learned(terms),
        random,
    )


def _spelled(terms: Iterable[Term], offsets: Iterable[Node], intercept: bool) -> str:
    parts = [":".join(atom.spelling for atom in term) for term in terms]
    parts += [f"offset({node.text})" for node in offsets]
    return (" + ".join(parts) or "1") + ("" if intercept else " - 1")


def with_terms(formula: Formula, terms: Iterable[Term], intercept: bool) -> Formula:
    """With these terms before any |."""
    terms = list(terms)
    right = _spelled(terms, formula.offsets, intercept or formula.absorbs_constant)
    text = parts_of(formula.text).written(formula.responses[0].text, right)
    return resolve(text, formula.dot, _learned([*formula.terms, *terms]))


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
    numbers, controls = term_numbers(formula, named), set(formula.exogenous)
    kept = [t for number, t in enumerate(formula.terms) if number not in numbers and t in controls]
    if len(kept) + len(numbers) > len(controls):
        raise GramianError("Only controls can be dropped, not endogenous terms or instruments.")
    return with_terms(formula, kept, intercept)
