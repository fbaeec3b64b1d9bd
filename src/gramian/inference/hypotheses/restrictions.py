"""Text such as "a = b, 2*c = 1" or "-a / (2*b)" as linear forms in named coefficients.

What is not linear becomes its tangent at the estimates, which is the delta method.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from fractions import Fraction
from functools import cache
from itertools import chain, pairwise
from typing import Any, cast

from lark import Lark, Token, UnexpectedToken

from gramian.errors import GramianError, listed, printable, unknown_name
from gramian.formula.names import Names
from gramian.formula.nodes import MAX_DEPTH, shorten
from gramian.inference.hypotheses.hypothesis import CONSTANT, Linear

_GRAMMAR = """
start: equation (_COMMA equation)*
equation: side (_EQUALS side)*
?side: term | side SIGN term -> sum
?term: factor | term TIMES factor -> product | term value -> product
?factor: base | base _POWER factor -> power | SIGN factor -> signed
?base: value | _OPEN side _CLOSE | FUNCTION _OPEN side _CLOSE -> call
value: VALUE
%declare VALUE FUNCTION SIGN TIMES _POWER _OPEN _CLOSE _EQUALS _COMMA
"""
_KINDS = {"+": "SIGN", "-": "SIGN", "*": "TIMES", "/": "TIMES", "(": "_OPEN", ")": "_CLOSE"}
_KINDS |= {"=": "_EQUALS", "==": "_EQUALS", ",": "_COMMA", ";": "_COMMA"}
_KINDS |= {"^": "_POWER", "**": "_POWER"}
_FUNCTIONS: dict[str, Callable[[float], tuple[float, float]]] = {
    "exp": lambda x: (math.exp(x), math.exp(x)),
    "expm1": lambda x: (math.expm1(x), math.exp(x)),
    "log": lambda x: (math.log(x), 1 / x),
    "sqrt": lambda x: (math.sqrt(x), 0.5 / math.sqrt(x)),
    "abs": lambda x: (abs(x), x / abs(x)),
}
"""Each one's value and derivative."""
_FUNCTION = re.compile(rf"(?:np\.)?({'|'.join(_FUNCTIONS)})(?=\s*\()")
_GOES_ON = re.compile(r"[\w.\[:]")
_MOST_BITS = 2**13
_NUMBER = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?(?![\w.])")
_SIGN = re.compile(r"==|\*\*|[-+*/=,;()^]")
_QUOTED = re.compile(r"`((?:[^`]|``)+)`")
_WORD = re.compile(r"[^-+*/=,;\s][^-+*/=,;)^]*")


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


Evaluate = Callable[[Linear], Fraction]
_AT_ESTIMATES: ContextVar[Evaluate | None] = ContextVar("at_estimates", default=None)


def _value(form: Linear) -> Fraction:
    if form.keys() <= {CONSTANT}:
        return form.get(CONSTANT, Fraction(0))
    if (evaluate := _AT_ESTIMATES.get()) is None:
        raise _UnreadableError("it is not linear; for a test of such a function, use estimate")
    return evaluate(form)


def _tangent(function: Callable[..., tuple[float, ...]], *forms: Linear) -> Linear:
    """`function` gives its value, and then its derivative by each argument."""
    points = list(map(_value, forms))
    try:
        value, *slopes = map(Fraction, function(*map(float, points)))
    except (ArithmeticError, ValueError, TypeError):
        raise _UnreadableError("it has no finite value or slope at the estimates") from None
    tangent = _add({}, value, {CONSTANT: Fraction(1)})
    for slope, form, point in zip(slopes, forms, points, strict=False):
        _add(tangent, slope, _add(dict(form), -point, {CONSTANT: Fraction(1)}))
    return tangent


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
            if divides:
                return _tangent(lambda a, b: (a / b, 1 / b, -a / b / b), value, other)
            return _tangent(lambda a, b: (a * b, b, a), value, other)
        number = other.get(CONSTANT, Fraction(0))
        if divides and not number:
            raise _UnreadableError("it divides by zero")
        return _add({}, 1 / number if divides else number, value)

    def power(self, parts: list[Any]) -> Linear:
        base, exponent = map(_single, parts)
        if exponent.keys() <= {CONSTANT}:
            return _tangent(lambda a, b: (a**b, b * a ** (b - 1)), base, exponent)
        return _tangent(lambda a, b: (a**b, b * a ** (b - 1), a**b * math.log(a)), base, exponent)

    def call(self, parts: list[Any]) -> Linear:
        return _tangent(_FUNCTIONS[parts[0]], _single(parts[1]))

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


class UnknownCoefficientError(GramianError, KeyError):
    """`fit["x"]` is an item, so its error is a `KeyError` too."""

    def __str__(self) -> str:
        return printable(str(self.args[0]))


def unknown_coefficient(name: str, names: Names) -> UnknownCoefficientError:
    known = tuple(dict.fromkeys((*names.names, *names.terms)))
    return UnknownCoefficientError(*unknown_name("coefficient", name, known, "this fit").args)


def _tokens(text: str, names: Names) -> Iterator[Token]:
    """Coefficients' names hold signs and commas, so the longest name that fits is taken first."""
    columns, at, depth = names.exact, 0, 0
    lengths = sorted(set(map(len, columns)), reverse=True)
    while at < len(text):
        fitting = (text[at : at + n] for n in lengths if not _GOES_ON.match(text, at + n))
        name = next((each for each in fitting if each in columns), "")
        number, function = _NUMBER.match(text, at), _FUNCTION.match(text, at)
        typed, end = ([], at) if name and not function else names.typed(text, at)
        if number and len(number[0]) >= len(name):
            if not math.isfinite(value := float(number[0])):
                raise _UnreadableError(f"{shorten(number[0])} is too large")
            at = number.end()
            yield Token("VALUE", {CONSTANT: Fraction(repr(value))})  # so that 0.1 + 0.2 is 0.3
        elif name and not (function and name == function[0]):
            at += len(name)
            yield Token("VALUE", columns[name])
        elif typed:
            at = end
            yield Token("VALUE", typed)
        elif function:
            at = function.end()
            yield Token("FUNCTION", function[1])
        elif text[at].isspace():
            at += 1
        elif sign := _SIGN.match(text, at):
            at, depth = sign.end(), depth + (sign[0] == "(") - (sign[0] == ")")
            if depth > MAX_DEPTH:
                raise _UnreadableError("it is nested too deeply")
            yield Token(_KINDS[sign[0]], sign[0])
        else:
            word = _QUOTED.match(text, at) or _WORD.match(text, at)
            assert word is not None
            whole = text[at : max(end, word.end())].rstrip()
            name, at = word[1].replace("``", "`") if word.re is _QUOTED else whole, word.end()
            if re.match(r"[<>!]", name):
                raise _UnreadableError(f"{name[0]!r} has no place in it")
            if name not in columns:
                raise unknown_coefficient(name, names)
            yield Token("VALUE", columns[name])


def _read(text: str, names: Names, evaluate: Evaluate | None) -> list[Linear]:
    parser, before = _parser().parse_interactive(""), _AT_ESTIMATES.set(evaluate)
    try:
        for token in _tokens(text, names):
            parser.feed_token(token)
        return cast("list[Linear]", parser.feed_token(Token("$END", "")))
    except UnexpectedToken as error:
        expected = parser.accepts()  # type: ignore[no-untyped-call]
        if "_CLOSE" in expected and error.token.type in ("$END", "_EQUALS", "_COMMA"):
            raise _UnreadableError("a bracket is not closed") from None
        if error.token.type == "$END":
            raise _UnreadableError("it ends too soon") from None
        raise _UnreadableError(f"{error.token.value!r} is unexpected") from None
    finally:
        _AT_ESTIMATES.reset(before)


def read_restrictions(text: str, names: Names) -> list[Linear]:
    """Linear forms that the hypothesis says are zero."""
    try:
        found = _read(text, names, None)
        if not all(each.keys() - {CONSTANT} for each in found):
            raise _UnreadableError("an equation restricts no coefficient")
    except _UnreadableError as problem:
        raise GramianError(
            f"Cannot read the hypothesis {shorten(text)!r}: {problem}. Write linear equations in "
            "the coefficients' names, as in 'a = b, 2*c + d = 1'."
        ) from None
    return found


def read_combination(text: str, names: Names, evaluate: Evaluate) -> Linear:
    """One expression, or its tangent. `evaluate` gives a linear form's value at the estimates."""
    try:
        if len(several := names.find(text)) > 1:
            own = listed(names.names[number] for number in several)
            raise _UnreadableError(f"that term has several coefficients ({own})")
        if len(found := _read(text, names, evaluate)) > 1:
            raise _UnreadableError("it is more than one expression")
        if not found[0].keys() - {CONSTANT}:
            raise _UnreadableError("it depends on no coefficient")
    except _UnreadableError as problem:
        raise GramianError(
            f"Cannot estimate {shorten(text)!r}: {problem}. Write one expression in the "
            "coefficients' names, as in 'a + b' or '-a / (2 * b)'."
        ) from None
    return found[0]
