"""Row-by-row arithmetic, comparisons and functions of columns."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from gramian.errors import GramianError, unknown_name, warn
from gramian.formula.calls import CALENDAR, ROUNDINGS, SMOOTH, digits_of, operands_of
from gramian.formula.nodes import Node, shorten
from gramian.io.chunk import (
    Column,
    Computed,
    Labels,
    Mask,
    Numbers,
    Times,
    label_of,
    missing_rows,
)
from gramian.io.names import folded
from gramian.io.times import NANOSECONDS_PER_DAY, on_wall_clock
from gramian.rows.keys import coded

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_ARITHMETIC |= {"%%": np.remainder, "%/%": np.floor_divide}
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


def numbers_of(value: Value, node: Node) -> np.ndarray:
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
    exact = sign in "+-*" or sign.startswith("%")  # a division by zero is not under any bound
    if whole and exact and np.abs(result).max(initial=0) < 2.0**63 - 2.0**14:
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


def check_constant(value: Value, other: Node, node: Node) -> None:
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


def _ranks(a: Value, b: Value, node: Node) -> list[np.ndarray]:
    """Each side's place in the order that was declared for the levels."""
    columns = [side for side in (a, b) if isinstance(side, Labels)]
    if not columns or not all(c.declared and c.levels == columns[0].levels for c in columns):
        raise GramianError(
            f"In {shorten(node.text)}, text can be compared only by == and !=, unless its levels "
            "have one declared order, as an Enum's or a Categorical's do."
        )
    levels = tuple(columns[0].levels)
    for side in (a, b):
        if isinstance(side, str) and side not in levels:
            raise unknown_name("level", side, levels, shorten(node.text))
    return [s.codes if isinstance(s, Labels) else np.array([levels.index(s)]) for s in (a, b)]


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
            return np.asarray(compare(*_ranks(a, b, node)))
        numbering: dict[str, int] = {}
        sides = []
        for side in (a, b):
            codes, levels = side[:2] if isinstance(side, Labels) else ([0], [side])
            numbers = [numbering.setdefault(str(level), len(numbering)) for level in levels]
            sides.append(np.array([*numbers, -1], np.int32)[codes])
    elif kinds <= {Numbers, Times}:
        sides = [numbers_of(a, node), numbers_of(b, node)]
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
    """A condition's values, or a column of 0 and 1."""
    if isinstance(value := by_value(value), Numbers):
        if (values := value.values).dtype == bool:
            return values
        ones, missing = values == 1, missing_rows(value)
        if (ones | (values == 0) | (False if missing is None else missing)).all():
            return np.asarray(ones)
    raise GramianError(
        f"{shorten(node.text)} needs a condition, such as x > 0, or a column of only 0 and 1."
    )


def combined(sign: str, a: Value, b: Value, node: Node) -> Value:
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
    return Numbers(_calculate(sign, numbers_of(a, node), numbers_of(b, node)))


def _rounded(x: np.ndarray, digits: int) -> np.ndarray:
    """As R rounds: to the nearer of the two neighbours as doubles, and at a tie to the even one."""
    scale = 10.0**digits
    steps = np.floor(x * scale)
    below, above = steps / scale, np.ceil(x * scale) / scale
    downwards = (x - below < above - x) | ((x - below == above - x) & (steps % 2 == 0))
    return np.where(np.abs(steps) < 2.0**52, np.where(downwards, below, above), x)


def _calendar(part: str, value: Value, node: Node) -> np.ndarray:
    """On the clock of the column's own zone."""
    if not isinstance(value := by_value(value), Times) or not (value.dated or part == "hour"):
        raise GramianError(f"{shorten(node.text)} needs a date or a time.")
    days, rest = np.divmod(on_wall_clock(value).ticks, value.ticks_per_day)
    if part in ("hour", "weekday"):
        return np.asarray(
            rest * 24 // value.ticks_per_day if part == "hour" else (days + 3) % 7 + 1
        )
    dates, codes = coded(days)[::-1]
    months = dates.astype("M8[D]").astype("M8[M]")
    years, month = np.divmod(months.view(np.int64), 12)
    day = dates - months.astype("M8[D]").view(np.int64) + 1
    parts = {"year": years + 1970, "quarter": month // 3 + 1, "month": month + 1, "day": day}
    return np.asarray(parts[part][codes])


def _as_numeric(value: Value, node: Node) -> Numbers:
    """Levels of a declared order that are not numbers are counted from 1, as in R."""
    if isinstance(value := by_value(value), Labels) and value.declared:
        return Numbers(value.codes + 1)
    if isinstance(value, Labels):
        own = shorten(node.children[0].text)
        raise GramianError(
            f"{own} is text, but a number is needed. For one level, write I({own} == 'a')."
        )
    values = numbers_of(value, node)
    return Numbers(values.view(np.uint8) if values.dtype == bool else values)


def _called(node: Node, columns: Mapping[str, Any]) -> Value:
    name, operands = node.value, [value_of(each, columns) for each in operands_of(node)]
    if name == "I":
        return operands[0]
    if name in CALENDAR:
        return Numbers(_calendar(name, operands[0], node))
    if name in SMOOTH:
        return Numbers(SMOOTH[name](numbers_of(operands[0], node), dtype=np.float64))
    if name in ("pmin", "pmax"):
        extreme = np.minimum if name == "pmin" else np.maximum
        return Numbers(reduce(extreme, (numbers_of(each, node).astype(float) for each in operands)))
    x = _as_numeric(operands[0], node).values
    if name == "as.numeric" or (x.dtype.kind != "f" and (name != "round" or digits_of(node) >= 0)):
        return Numbers(x)
    x = x.astype(float)
    return Numbers(_rounded(x, digits_of(node)) if name == "round" else ROUNDINGS[name](x))


def value_of(node: Node, columns: Mapping[str, Any]) -> Value:
    if node.kind == "name" or node.is_computed:
        found: Value = columns[node.value if node.kind == "name" else Computed(node.text)]
        return found
    if node.kind == "call":
        return _called(node, columns)
    if node.kind == "text":
        return str(node.value)
    if not node.children:
        return Numbers(np.array([node.value]))
    value = value_of(node.children[0], columns)
    if node.kind == "group" or node.value == "+":
        return value
    if node.value == "!":
        return Numbers(~_truths(value, node))
    if node.kind == "unary":
        return Numbers(_calculate("*", numbers_of(value, node), np.array([-1])))
    for sign, operand in zip(node.value, node.children[1:], strict=True):
        other = value_of(operand, columns)
        if sign in _COMPARISONS:
            check_constant(value, operand, node)
            check_constant(other, node.children[0], node)
        value = combined(sign, value, other, node)
    return value


def evaluate(node: Node, columns: Mapping[str, Column]) -> Numbers | Times | Labels:
    """The value in every row; arbitrary where an input is missing. No input may be `Blank`."""
    with np.errstate(all="ignore"):
        value = value_of(node, columns)
    if isinstance(value, str):
        raise GramianError(f"{node.text} is text, not a column. Put backticks around a name.")
    return value


def present_rows(node: Node, columns: Mapping[str, Column], rows: int) -> Mask:
    """Those with a value in each of the expression's columns."""
    known = np.ones(rows, bool)
    for name in node.columns():
        if (missing := missing_rows(columns[name])) is not None:
            known &= ~missing
    return known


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
    known = present_rows(node, columns, rows)
    if not known.any():
        return known, known
    truths = _truths(evaluate(node, columns), node)
    return known & truths, known & ~truths
