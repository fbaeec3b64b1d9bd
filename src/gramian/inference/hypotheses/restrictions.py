"""Text such as "a = b, 2*c = 1" as linear restrictions on named coefficients."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache
from itertools import chain, pairwise
from typing import Any, cast

from lark import Lark, Token, UnexpectedToken

from gramian.errors import GramianError, unknown_name
from gramian.formula.nodes import MAX_DEPTH, shorten
from gramian.inference.hypotheses.hypothesis import CONSTANT, Linear

_GRAMMAR = """
start: equation (_COMMA equation)*
equation: side (_EQUALS side)*
?side: term | side SIGN term -> sum
?term: factor | term TIMES factor -> product | term value -> product
?factor: value | _OPEN side _CLOSE | SIGN factor -> signed
value: VALUE
%declare VALUE SIGN TIMES _OPEN _CLOSE _EQUALS _COMMA
"""
_KINDS = {"+": "SIGN", "-": "SIGN", "*": "TIMES", "/": "TIMES", "(": "_OPEN", ")": "_CLOSE"}
_KINDS |= {"=": "_EQUALS", ",": "_COMMA", ";": "_COMMA"}
_GOES_ON = re.compile(r"[\w.\[:]")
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


class _UnreadableError(Exception):
    pass


def _single(value: Linear | list[int]) -> Linear:
    """A name stands for the columns of a term, of which arithmetic takes only one."""
    if isinstance(value, dict):
        return value
    if len(value) > 1:
        raise _UnreadableError("name one coefficient of a term")
    return {value[0]: Fraction(1)}


class _Algebra:
    """Lark calls the method named after each rule, from the leaves up."""

    def value(self, parts: list[Any]) -> Linear | list[int]:
        (token,) = parts
        return cast("Linear | list[int]", token.value)

    def signed(self, parts: list[Any]) -> Linear:
        return _add({}, int(f"{parts[0]}1"), _single(parts[1]))

    def sum(self, parts: list[Any]) -> Linear:
        return _add(_single(parts[0]), int(f"{parts[1]}1"), _single(parts[2]))

    def product(self, parts: list[Any]) -> Linear:
        value, other, divides = _single(parts[0]), _single(parts[-1]), parts[1] == "/"
        if not divides and value.keys() <= {CONSTANT}:
            value, other = other, value
        if other.keys() - {CONSTANT}:
            raise _UnreadableError("it is not linear")
        number = other.get(CONSTANT, Fraction(0))
        if divides and not number:
            raise _UnreadableError("it divides by zero")
        return _add({}, 1 / number if divides else number, value)

    def equation(self, sides: list[Linear | list[int]]) -> list[Linear]:
        if isinstance(sides[0], list) and sides[1:] in ([], [{CONSTANT: Fraction(0)}]):
            return [{column: Fraction(1)} for column in sides[0]]  # all of a term's are zero
        forms = list(map(_single, sides))
        return [_add(dict(left), -1, right) for left, right in pairwise(forms)] or forms

    def start(self, equations: list[list[Linear]]) -> list[Linear]:
        return list(chain.from_iterable(equations))


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", transformer=_Algebra())


def _tokens(text: str, columns: dict[str, list[int]], names: Sequence[str]) -> Iterator[Token]:
    """Coefficients' names hold signs and commas, so the longest name that fits is taken first."""
    lengths, at, depth = sorted(set(map(len, columns)), reverse=True), 0, 0
    while at < len(text):
        fitting = (text[at : at + n] for n in lengths if not _GOES_ON.match(text, at + n))
        name, number = (
            next((each for each in fitting if each in columns), ""),
            _NUMBER.match(text, at),
        )
        if number and len(number[0]) >= len(name):
            if not math.isfinite(value := float(number[0])):
                raise _UnreadableError(f"{shorten(number[0])} is too large")
            at = number.end()
            yield Token("VALUE", {CONSTANT: Fraction(repr(value))})  # so that 0.1 + 0.2 is 0.3
        elif name:
            at += len(name)
            yield Token("VALUE", columns[name])
        elif text[at].isspace():
            at += 1
        elif sign := _SIGN.match(text, at):
            at, depth = sign.end(), depth + (sign[0] == "(") - (sign[0] == ")")
            if depth > MAX_DEPTH:
                raise _UnreadableError("it is nested too deeply")
            yield Token(_KINDS[sign[0][0]], sign[0])
        else:
            word = _QUOTED.match(text, at) or _WORD.match(text, at)
            assert word is not None
            name, at = (
                word[1].replace("``", "`") if word.re is _QUOTED else word[0].rstrip(),
                word.end(),
            )
            if re.match(r"[<>!^]", name):
                raise _UnreadableError(f"{name[0]!r} has no place in it")
            if name not in columns:
                raise unknown_name("coefficient", name, names, "this fit")
            yield Token("VALUE", columns[name])


def read_restrictions(text: str, names: Sequence[str], terms: Sequence[str]) -> list[Linear]:
    """Linear forms that the hypothesis says are zero. `terms` has the term of each name."""
    columns: dict[str, list[int]] = {}
    for number, term in enumerate(terms):
        columns.setdefault(term, []).append(number)
    columns |= {name: [number] for number, name in enumerate(names)}
    if "Intercept" in columns:
        columns.setdefault("(Intercept)", columns["Intercept"])
    parser = _parser().parse_interactive("")
    try:
        for token in _tokens(text, columns, names):
            parser.feed_token(token)
        found: list[Linear] = parser.feed_token(Token("$END", ""))
        if all(each.keys() - {CONSTANT} for each in found):
            return found
        problem = "an equation restricts no coefficient"
    except UnexpectedToken as error:
        expected = parser.accepts()  # type: ignore[no-untyped-call]
        problem = f"{error.token.value!r} is unexpected"
        if "_CLOSE" in expected and error.token.type in ("$END", "_EQUALS", "_COMMA"):
            problem = "a bracket is not closed"
        elif error.token.type == "$END":
            problem = "it ends too soon"
    except _UnreadableError as error:
        problem = str(error)
    raise GramianError(
        f"Cannot read the hypothesis {shorten(text)!r}: {problem}. Write linear equations in the "
        "coefficients' names, as in 'a = b, 2*c + d = 1'."
    )
