"""Coefficients' names, taken apart, and found however the user types them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from gramian.errors import GramianError
from gramian.formula.algebra import Formula, resolve
from gramian.formula.factors import ByLevel
from gramian.formula.model_matrix import INTERCEPT
from gramian.formula.nodes import NAME
from gramian.formula.terms import Term, term_label

_WORD = re.compile(rf"`(?:[^`]|``)+`|{NAME}")
_BRACKET = re.compile(r"""[()]|"[^"]*"|'[^']*'|`[^`]*`""")
_TYPED_LEVEL = re.compile(r"\[(?:T\.)?([^\]]*\]?)\]")
_COLON = re.compile(r"\s*:\s*")
_ONE_PERIOD = re.compile(r"\b(lag|lead|diff)(\(.*), (?:k = )?1\)$")
_SPLINE_DF = re.compile(r"^([nb]s\([^,]*, )df = (\d+\))$")
_AS_FACTOR = re.compile(r"(?:C|factor)\(`?([^,]*?)`?(, Sum|, Helmert|, Poly)?\)")


class Piece(NamedTuple):
    """The name x:g[b] has two pieces, of which the second has a level."""

    label: str
    level: str | None = None

    def __str__(self) -> str:
        return self.label if self.level is None else f"{self.label}[{self.level}]"


Pieces = tuple[Piece, ...]


def identity(pieces: Pieces) -> frozenset[Piece]:
    """What is the same for b:a and a:b, for C(g) and g, and for lag(x, 1) and lag(x)."""

    def plain(piece: Piece) -> Piece:
        found = _AS_FACTOR.fullmatch(label := piece.label)
        if found and (piece.level is None or not found[2]):  # other contrasts give other columns
            label = found[1]
        level = piece.level.upper() if piece.level in ("True", "False") else piece.level
        return Piece(_SPLINE_DF.sub(r"\1\2", _ONE_PERIOD.sub(r"\1\2)", label)), level)

    return frozenset(map(plain, pieces))


def _labels(term: Term) -> list[str]:
    return [
        p.label for atom in term for p in (atom.pieces if isinstance(atom, ByLevel) else [atom])
    ]


def _after_call(text: str, at: int) -> int:
    """Where the brackets that may open at this place are closed."""
    depth = 0
    for found in _BRACKET.finditer(text, at) if text.startswith("(", at) else ():
        depth += (found[0] == "(") - (found[0] == ")")
        if not depth:
            return found.end()
    return at


def _typed(text: str, at: int) -> Iterator[tuple[Pieces, int]]:
    """Longer and longer runs of pieces, in their standard spelling, with where each run ends."""
    pieces: Pieces = ()
    while word := _WORD.match(text, at):
        end = _after_call(text, word.end())
        try:
            ((atom,),) = resolve(f"~ {text[at:end]}").terms
        except (GramianError, ValueError):
            return
        level = _TYPED_LEVEL.match(text, end)
        pieces += (Piece(atom.label, level[1] if level else None),)
        yield pieces, (at := level.end() if level else end)
        if not (colon := _COLON.match(text, at)):
            return
        at = colon.end()


class Names:
    """The coefficients of a model, which need not have its sums."""

    def __init__(self, formula: Formula, names: Sequence[str]) -> None:
        self.formula, self.names = formula, tuple(names)

    @cached_property
    def _parsed(self) -> list[tuple[str, Pieces]]:
        """Each name's term and pieces. Interactions are tried first: a[1]:b[2] fits a[...] too."""
        starts: dict[str, list[tuple[str, list[str]]]] = {}
        for term in sorted(self.formula.terms, key=lambda term: -len(_labels(term))):
            labels = _labels(term)
            starts.setdefault(_start(labels[0]), []).append((term_label(term), labels))
        found = []
        for name in self.names:
            splits = ((term, _split(name, labels)) for term, labels in starts.get(_start(name), ()))
            found.append(next(((t, own) for t, own in splits if own), (name, (Piece(name),))))
        return found

    @cached_property
    def terms(self) -> tuple[str, ...]:
        """Each name's term."""
        return tuple(term for term, _ in self._parsed)

    @cached_property
    def pieces(self) -> tuple[Pieces, ...]:
        return tuple(pieces for _, pieces in self._parsed)

    @cached_property
    def folds(self) -> tuple[str | None, ...]:
        """The term that each may be folded into. Those of i() are what a reader wants to see."""
        terms = (t for t in self.formula.terms if any(isinstance(atom, ByLevel) for atom in t))
        wanted = set(map(term_label, terms))
        return tuple(None if term in wanted else term for term in self.terms)

    @cached_property
    def exact(self) -> dict[str, list[int]]:
        """The coefficients that each name or term stands for."""
        columns: dict[str, list[int]] = {}
        for number, term in enumerate(self.terms):
            columns.setdefault(term, []).append(number)
        columns |= {name: [number] for number, name in enumerate(self.names)}
        return {"(Intercept)": columns[INTERCEPT], **columns} if INTERCEPT in columns else columns

    @cached_property
    def _by_identity(self) -> dict[frozenset[Piece], list[int]]:
        found: dict[frozenset[Piece], list[int]] = {}
        for term in self.formula.terms:
            if own := self.exact.get(term_label(term)):
                found.setdefault(identity(tuple(Piece(atom.label) for atom in term)), own)
        return found | {identity(pieces): [number] for number, pieces in enumerate(self.pieces)}

    def typed(self, text: str, at: int = 0) -> tuple[list[int], int]:
        """The coefficients, if any, of a name in any spelling that starts here; and its end."""
        runs = list(_typed(text, at))
        return (self._by_identity.get(identity(runs[-1][0]), []), runs[-1][1]) if runs else ([], at)

    def find(self, text: str) -> list[int]:
        """Those of a coefficient or a term; none if there is no such thing."""
        if text in self.exact:
            return self.exact[text]
        numbers, end = self.typed(text.strip())
        return numbers if end == len(text.strip()) else []


def _start(name: str) -> str:
    return name.partition(":")[0].partition("[")[0]


def _split(name: str, labels: list[str]) -> Pieces | None:
    """A name's pieces, if it has just these labels. A level may hold any character."""
    if labels == [name]:
        return (Piece(name),)
    pattern = ":".join(rf"{re.escape(label)}(?:\[(.*?)\])?" for label in labels)
    found = re.fullmatch(pattern, name, re.DOTALL) if name.startswith(labels[0]) else None
    return tuple(map(Piece, labels, found.groups())) if found else None
