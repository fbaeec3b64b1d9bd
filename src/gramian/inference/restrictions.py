"""Text such as "a = b, 2*c = 1" as linear restrictions on named coefficients."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise

from gramian.design.syntax import MAX_DEPTH, shorten
from gramian.errors import GramianError, unknown_name

CONSTANT = -1
Linear = dict[int, Fraction]
"""Multipliers by coefficient number, with the constant under `CONSTANT`."""
Token = str | Linear

_MOST_BITS = 2**13
_NUMBER = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?(?![\w.])")
_SIGN = re.compile(r"==|[-+*/=,;()]")
_QUOTED = re.compile(r"`((?:[^`]|``)+)`")
_WORD = re.compile(r"[^-+*/=,;\s][^-+*/=,;]*")


def _add(total: Linear, factor: Fraction | int, other: Linear) -> Linear:
    """total + factor * other, in place."""
    for key, value in other.items():
        total[key] = value = total.get(key, 0) + factor * value
        if value.numerator.bit_length() + value.denominator.bit_length() > _MOST_BITS:
            raise GramianError("The numbers in the hypothesis come to too many digits.")
        if not value:
            del total[key]
    return total


class _Reader:
    """Coefficients' names hold signs and commas, so the longest name that fits is taken first."""

    def __init__(self, text: str, names: Sequence[str], terms: Sequence[str]) -> None:
        self._text, self._names = text, names
        self._columns: dict[str, list[int]] = {}
        for number, term in enumerate(terms):
            self._columns.setdefault(term, []).append(number)
        self._columns |= {name: [number] for number, name in enumerate(names)}
        if "Intercept" in self._columns:
            self._columns.setdefault("(Intercept)", self._columns["Intercept"])
        self._lengths = sorted(set(map(len, self._columns)), reverse=True)
        self._tokens = [*self._split(), ""][::-1]

    def _error(self, problem: str) -> GramianError:
        return GramianError(
            f"Cannot read the hypothesis {shorten(self._text)!r}: {problem}. Write linear "
            "equations in the coefficients' names, as in 'a = b, 2*c + d = 1'."
        )

    def _name_at(self, at: int) -> str:
        for length in self._lengths:
            name, after = self._text[at : at + length], self._text[at + length : at + length + 1]
            if name in self._columns and not re.match(r"[\w.\[:]", after):
                return name
        return ""

    def _split(self) -> Iterator[Token | list[int]]:
        text, at = self._text, 0
        while at < len(text):
            name, number = self._name_at(at), _NUMBER.match(text, at)
            if number and len(number[0]) >= len(name):
                if not math.isfinite(value := float(number[0])):
                    raise self._error(f"{shorten(number[0])} is too large")
                at = number.end()
                yield {CONSTANT: Fraction(repr(value))}  # so that 0.1 + 0.2 - 0.3 is zero
            elif name:
                at += len(name)
                yield self._columns[name]
            elif text[at].isspace():
                at += 1
            elif sign := _SIGN.match(text, at):
                at = sign.end()
                yield {"==": "=", ";": ","}.get(sign[0], sign[0])
            else:
                word = _QUOTED.match(text, at) or _WORD.match(text, at)
                assert word is not None
                name = word[1].replace("``", "`") if word.re is _QUOTED else word[0].rstrip()
                if re.match(r"[<>!^]", name):
                    raise self._error(f"{name[0]!r} has no place in it")
                if name not in self._columns:
                    raise unknown_name("coefficient", name, self._names, "this fit")
                at = word.end()
                yield self._columns[name]

    def _takes(self, *signs: str) -> str:
        return str(self._tokens.pop()) if self._tokens[-1] in signs else ""

    def _factor(self, depth: int) -> Linear:
        if depth > MAX_DEPTH:
            raise self._error("it is nested too deeply")
        if sign := self._takes("+", "-"):
            return _add({}, int(f"{sign}1"), self._factor(depth + 1))
        if self._takes("("):
            inner = self._side(depth + 1)
            if not self._takes(")"):
                raise self._error("a bracket is not closed")
            return inner
        token = self._tokens.pop()
        if isinstance(token, str):
            raise self._error(f"{token!r} is unexpected" if token else "it ends too soon")
        if isinstance(token, dict):
            return token
        if len(token) > 1:
            raise self._error(f"name one coefficient of a term, such as {self._names[token[0]]}")
        return {token[0]: Fraction(1)}

    def _product(self, depth: int) -> Linear:
        value = self._factor(depth)
        while (sign := self._takes("*", "/")) or not isinstance(self._tokens[-1], str):
            other = self._factor(depth)
            if sign != "/" and value.keys() <= {CONSTANT}:
                value, other = other, value
            if other.keys() - {CONSTANT}:
                raise self._error("it is not linear")
            number = other.get(CONSTANT, Fraction(0))
            if sign == "/" and not number:
                raise self._error("it divides by zero")
            value = _add({}, 1 / number if sign == "/" else number, value)
        return value

    def _side(self, depth: int = 0) -> Linear:
        value = self._product(depth)
        while sign := self._takes("+", "-"):
            value = _add(value, int(f"{sign}1"), self._product(depth))
        return value

    def _equation(self) -> list[Linear]:
        term = self._tokens[-1]
        if isinstance(term, list) and len(term) > 1:  # all of a term's coefficients are zero
            for rest in ([], ["=", {CONSTANT: 0}]):
                ahead = self._tokens[-2 : -3 - len(rest) : -1]
                if ahead[:-1] == rest and ahead[-1] in (",", ""):
                    del self._tokens[-1 - len(rest) :]
                    return [{column: Fraction(1)} for column in term]
        sides = [self._side()]
        while self._takes("="):
            sides.append(self._side())
        return [_add(dict(left), -1, right) for left, right in pairwise(sides)] or sides

    def restrictions(self) -> list[Linear]:
        found = self._equation()
        while self._takes(","):
            found += self._equation()
        if self._tokens[-1] != "":
            raise self._error(f"{self._tokens[-1]!r} is unexpected")
        if not all(each.keys() - {CONSTANT} for each in found):
            raise self._error("an equation restricts no coefficient")
        return found


def read_restrictions(text: str, names: Sequence[str], terms: Sequence[str]) -> list[Linear]:
    """Linear forms that the hypothesis says are zero. `terms` has the term of each name."""
    return _Reader(text, names, terms).restrictions()
