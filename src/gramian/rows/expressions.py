"""Row-by-row arithmetic, comparisons and functions of columns."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from gramian.errors import GramianError, warn
from gramian.formula.syntax import Node, shorten
from gramian.formula.terms import FUNCTIONS
from gramian.io.chunk import (
    Column,
    Labels,
    Mask,
    Numbers,
    Times,
    label_of,
    missing_rows,
)
from gramian.io.names import folded
from gramian.io.times import NANOSECONDS_PER_DAY, on_wall_clock

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_COMPARISONS = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
_LOGIC = {"&": np.logical_and, "|": np.logical_or}

Value = Numbers | Times | Labels | str
Given = TypeVar("Given")


def as_dates(column: Labels, form: str | None = None) -> Times | Labels:
    """Text as instants if all of it is in this format or year-month-day; otherwise as it is."""
    try:
        moments = [_moment(level, form) for level in (*column.levels, "1970")]
    except ValueError:
        return column
    ticks = np.array([moment for moment, _ in moments], "M8[us]").view(np.int64)
    zoned = any(offset is not None for _, offset in moments)
    ahead = np.array([offset or 0 for _, offset in moments], np.int64)
    zone = ahead[column.codes] if zoned else None
    return Times((ticks - ahead)[column.codes], NANOSECONDS_PER_DAY // 1000, zone=zone)


def _moment(text: str, form: str | None = None) -> tuple[np.datetime64, int | None]:
    """The time on the clock, and any offset from UTC that the text gives, in microseconds."""
    with suppress(ValueError):
        moment = datetime.strptime(text, form) if form else datetime.fromisoformat(text)
        if form or moment.tzinfo:
            offset = moment.utcoffset()
            ahead = None if offset is None else offset // timedelta(microseconds=1)
            return np.datetime64(moment.replace(tzinfo=None)), ahead
    if form:
        return _moment(text)
    if np.isnat(clock := np.datetime64(text)):
        raise ValueError(text)
    return clock, None


def by_value(value: Given) -> Given | Numbers | Times:
    """A key that was read as text, as the numbers or dates that all of it spells."""
    if not isinstance(value, Labels):
        return value
    with suppress(ValueError, OverflowError):
        if set(value.levels) <= {"TRUE", "FALSE"}:
            return Numbers(
                np.array([*(level == "TRUE" for level in value.levels), False])[value.codes]
            )
        whole = all(level.lstrip("-").isdecimal() for level in value.levels)
        numbers = [*map(int if whole else float, value.levels), 0]
        return Numbers(np.array(numbers, np.int64 if whole else float)[value.codes])
    return dates if isinstance(dates := as_dates(value), Times) else value


def _numbers(value: Value, node: Node) -> np.ndarray:
    value = by_value(value)
    if isinstance(value, Numbers):
        return value.values
    if isinstance(value, Times):
        return value.ticks / value.ticks_per_day
    raise GramianError(f"{shorten(node.text)} does arithmetic on text.")


def _calculate(sign: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """In whole numbers where the result surely fits them, and in doubles otherwise."""
    result: np.ndarray = _ARITHMETIC[sign](a, b, dtype=np.float64)
    whole = a.dtype.kind in "biu" and b.dtype.kind in "biu"
    if whole and sign in "+-*" and np.abs(result).max(initial=0) < 2.0**63 - 2.0**14:
        result = _ARITHMETIC[sign](a, b, dtype=np.int64, casting="unsafe")
    return result


def _common_ticks(a: Value, b: Value, node: Node) -> tuple[np.ndarray, np.ndarray, int]:
    times, on_clock = [], False
    for value in (a, b):
        if isinstance(value, str):
            try:
                moment, offset = _moment(value)
            except ValueError:
                raise GramianError(
                    f"In {shorten(node.text)}, write the date {value!r} as year-month-day."
                ) from None
            moment, on_clock = (
                moment - np.timedelta64(offset, "us") if offset else moment,
                offset is None,
            )
            unit = np.promote_types(moment.dtype, "M8[s]")
            per_day = np.datetime64(1, "D").astype(unit).astype(np.int64)
            value = Times(np.array([moment], unit).view(np.int64), int(per_day))
        assert isinstance(value, Times)
        times.append(value)
    if on_clock:  # a date without an offset is in the column's zone
        times = list(map(on_wall_clock, times))
    finest = max(time.ticks_per_day for time in times)
    first, second = (_calculate("*", t.ticks, np.array([finest // t.ticks_per_day])) for t in times)
    return first, second, finest


def _is_date(value: Value) -> bool:
    return isinstance(value, str) or (isinstance(value, Times) and value.dated)


def _check_constant(value: Value, other: Node, node: Node) -> None:
    """Catch constants that would compare without complaint, but not as they were meant."""
    if other.kind == "text" and isinstance(value, Labels) and other.value not in value.levels:
        for level in (level for level in value.levels if folded(level) == folded(other.value)):
            warn(f"In {shorten(node.text)}, {other.text} does not match the level {level!r}.")
    leaves = {leaf.kind for leaf in other.walk() if not leaf.children}
    if isinstance(value, Times) and value.dated and leaves == {"number"}:
        raise GramianError(
            f"{shorten(node.text)} compares a date with a number. Put the date in quotes, as in "
            "'2024-01-31'."
        )


def _compare(sign: str, a: Value, b: Value, node: Node) -> np.ndarray:
    compare: Any = _COMPARISONS[sign]
    if isinstance(a, Numbers | Times) or isinstance(b, Numbers | Times):
        a, b = by_value(a), by_value(b)
    elif sign not in ("==", "!="):
        a, b = (as_dates(side) if isinstance(side, Labels) else side for side in (a, b))
    kinds = {type(a), type(b)}
    if kinds in ({Times}, {Times, str}):
        sides = list(_common_ticks(a, b, node)[:2])
    elif kinds <= {Labels, str}:
        if sign not in ("==", "!="):
            raise GramianError(f"In {shorten(node.text)}, text can be compared only by == and !=.")
        numbering: dict[str, int] = {}
        sides = []
        for side in (a, b):
            codes, levels = side[:2] if isinstance(side, Labels) else ([0], [side])
            numbers = [numbering.setdefault(str(level), len(numbering)) for level in levels]
            sides.append(np.array([*numbers, -1], np.int32)[codes])
    elif kinds <= {Numbers, Times}:
        sides = [_numbers(a, node), _numbers(b, node)]
        if any(side.dtype == np.float32 for side in sides):  # so that x == 0.1 finds a stored 0.1
            sides = [
                s.astype(np.float32) if s.shape == (1,) and s.dtype == float else s for s in sides
            ]
    elif isinstance(a, Labels) and isinstance(b, Numbers) and b.values.shape == (1,):
        return _compare(sign, a, label_of(b.values.item()), node)
    else:
        raise GramianError(f"{shorten(node.text)} compares text with numbers.")
    result: np.ndarray = compare(*sides)
    return result


def _truths(value: Value, node: Node) -> np.ndarray:
    value = by_value(value)
    if not isinstance(value, Numbers) or value.values.dtype != bool:
        raise GramianError(f"{shorten(node.text)} needs a condition, such as x > 0.")
    return value.values


def _combine(sign: str, a: Value, b: Value, node: Node) -> Value:
    if sign in _COMPARISONS:
        return Numbers(_compare(sign, a, b, node))
    if sign in _LOGIC:
        return Numbers(_LOGIC[sign](_truths(a, node), _truths(b, node)))
    a, b = by_value(a), by_value(b)
    if sign in "+-" and {type(a), type(b)} in ({Times}, {Times, str}):
        first, second, per_day = _common_ticks(a, b, node)
        ticks = _calculate(sign, first, second)
        dated = _is_date(a) != _is_date(b)
        whole = ticks.dtype == np.int64
        return Times(ticks, per_day, None, dated) if whole else Numbers(ticks / per_day)
    return Numbers(_calculate(sign, _numbers(a, node), _numbers(b, node)))


def _value(node: Node, columns: Mapping[str, Any]) -> Value:
    if node.kind == "name":
        found: Value = columns[node.value]
        return found
    if node.kind == "text":
        return str(node.value)
    if not node.children:
        return Numbers(np.array([node.value]))
    value = _value(node.children[0], columns)
    if node.kind == "group" or node.value in ("I", "+"):
        return value
    if node.kind == "call":
        return Numbers(FUNCTIONS[node.value](_numbers(value, node), dtype=np.float64))
    if node.value == "!":
        return Numbers(~_truths(value, node))
    if node.kind == "unary":
        return Numbers(_calculate("*", _numbers(value, node), np.array([-1])))
    for sign, operand in zip(node.value, node.children[1:], strict=True):
        other = _value(operand, columns)
        if sign in _COMPARISONS:
            _check_constant(value, operand, node)
            _check_constant(other, node.children[0], node)
        value = _combine(sign, value, other, node)
    return value


def evaluate(node: Node, columns: Mapping[str, Column]) -> Numbers | Times | Labels:
    """The value in every row; arbitrary where an input is missing. No input may be `Blank`."""
    with np.errstate(all="ignore"):
        value = _value(node, columns)
    if isinstance(value, str):
        raise GramianError(f"{node.text} is text, not a column. Put backticks around a name.")
    return value


def decide(node: Node, columns: Mapping[str, Column], rows: int) -> tuple[Mask, Mask]:
    """The rows where a condition surely holds, and surely fails: R's logic of missing values."""
    if node.kind == "group":
        return decide(node.children[0], columns, rows)
    if node.kind == "unary" and node.value == "!":
        return decide(node.children[0], columns, rows)[::-1]
    if node.kind in ("both", "either"):
        holds, fails = zip(*(decide(child, columns, rows) for child in node.children), strict=True)
        first, second = ("&", "|") if node.kind == "both" else ("|", "&")
        return reduce(_LOGIC[first], holds), reduce(_LOGIC[second], fails)
    known = np.ones(rows, bool)
    for name in node.columns():
        if (missing := missing_rows(columns[name])) is not None:
            known &= ~missing
    if not known.any():
        return known, known
    truths = _truths(evaluate(node, columns), node)
    return known & truths, known & ~truths
