"""The order of a factor's levels. It depends on their names alone, never on the rows."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal


def in_order(levels: Iterable[str], declared: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Declared levels first; the rest sorted, by value if all are numbers."""
    rest = set(levels)
    first = tuple(level for level in declared if level in rest)
    ordered = sorted(rest.difference(first))
    try:
        if "nan" not in map(str.lower, ordered):
            ordered = sorted(ordered, key=Decimal)
    except ArithmeticError:
        pass
    return (*first, *ordered)


def joined_order(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    """One declared order for two parts, each of which may have declared only its own levels."""
    if first == second:
        return first
    if first == in_order(first) and second == in_order(second):
        return in_order(first + second)
    return tuple(dict.fromkeys(second if set(first) < set(second) else first + second))
