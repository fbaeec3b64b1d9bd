"""The rule that turns times into periods, so that a lag is a span of time and not a row.

The step is the greatest common divisor of the times' differences, in calendar units for dates.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramian.errors import GramianError
from gramian.io.chunk import Numbers, Times
from gramian.io.times import NANOSECONDS_PER_DAY, on_wall_clock
from gramian.rows.keys import coded

Whole = NDArray[np.int64]

BY_ROW = "row"
_SPANS = {
    "year": ("month", 12),
    "quarter": ("month", 3),
    "month": ("month", 1),
    "week": ("day", 7),
    "day": ("day", 1),
    "trading day": ("trading day", 1),
    "hour": ("nanosecond", 3600 * 10**9),
    "minute": ("nanosecond", 60 * 10**9),
    "second": ("nanosecond", 10**9),
    "millisecond": ("nanosecond", 10**6),
    "microsecond": ("nanosecond", 1000),
    "nanosecond": ("nanosecond", 1),
}
"""Each span as a number of one of the units in which times are counted."""

_HEAD = 64
"""So many times often settle a question."""
_DIVISIONS = (1, 2, 4, 10, 12, 52, 100, 365, 1000, 1440, 86_400, 10**6)
"""Fractional times must be whole numbers of one of these parts of their unit."""


class Step(NamedTuple):
    unit: str
    """"number" for times that are plain numbers, or one of the units of `_SPANS`."""
    length: Fraction

    def __str__(self) -> str:
        if self.unit == "number":
            return str(
                self.length if self.length.denominator % 3 == 0 else f"{float(self.length):.15g}"
            )
        name, count = next(
            (name, self.length / size)
            for name, (unit, size) in _SPANS.items()
            if unit == self.unit and self.length % size == 0
        )
        return f"{count} {name}" if count == 1 else f"{count} {name}s"


def step_of(given: object) -> Step | None:
    """The step that `step=` names; None for "row"."""
    text = str(given).strip().lower()
    if text == BY_ROW:
        return None
    span = re.fullmatch(rf"([1-9][0-9]{{0,8}})? ?({'|'.join(_SPANS)})s?", text)
    if span:
        unit, size = _SPANS[span[2]]
        return Step(unit, Fraction(int(span[1] or 1) * size))
    if re.fullmatch(r"[0-9.]{1,30}(e-?[0-9]{1,2})?|[0-9]{1,9}/[1-9][0-9]{0,8}", text):
        try:
            if length := Fraction(text):
                return Step("number", length)
        except ValueError:
            pass
    raise GramianError(
        f'step must be a number above 0, a span such as "1 month" or "15 minutes", or "row", '
        f"not {given!r:.40}."
    )


def checked_step(step: object, time: object) -> str | None:
    """The standard spelling of `step=`."""
    if step is None:
        return None
    found = step_of(step)
    if found is not None and time is None:
        raise GramianError("step= is a span of time, so it needs time= (--time).")
    return str(found or BY_ROW)


def _dates_of_codes(values: np.ndarray) -> tuple[Whole | None, Whole | None]:
    """Months and days, as far as all the numbers are valid as YYYYMM or as YYYYMMDD."""
    if not (np.abs(values) < 1e8).all() or (values % 1).any():
        return None, None
    daily = (codes := values.astype(np.int64))[0] > 10**7
    years, months = np.divmod(codes // 100 if daily else codes, 100)
    if not ((years >= 1600) & (years < 2300) & (months >= 1) & (months <= 12)).all():
        return None, None
    months = (years - 1970) * 12 + months - 1
    if not daily:
        return months, None
    days = months.astype("M8[M]").astype("M8[D]") + (codes % 100 - 1)
    valid = (days.astype("M8[M]").view(np.int64) == months).all()
    return (months, days.view(np.int64)) if valid else (None, None)


def _counts(column: Numbers | Times, unit: str) -> np.ndarray | None:
    """The times in a unit, rounded down; None if they cannot be counted in it."""
    if isinstance(column, Numbers):
        values = column.values
        if unit == "number":
            return values.astype(np.int64 if values.dtype.kind != "f" else np.float64, copy=False)
        if unit == "nanosecond" or _dates_of_codes(values[:_HEAD])[0] is None:
            return None
        return _dates_of_codes(values)[unit != "month"]
    if unit == "nanosecond":
        factor = NANOSECONDS_PER_DAY // column.ticks_per_day
        fits = np.abs(column.ticks).max() < 2**63 // factor
        return column.ticks * factor if fits else None
    if unit == "number":
        return column.ticks / column.ticks_per_day
    days = on_wall_clock(column).ticks // column.ticks_per_day
    return days.astype("M8[D]").astype("M8[M]").view(np.int64) if unit == "month" else days


@dataclass(frozen=True)
class Spacing:
    """What some times show of their step. Those of a source's chunks add."""

    grids: dict[str | int, tuple[int, int]]
    """For each unit or division that counts them wholly: the least, and the common divisor."""
    days: Whole
    """The distinct dates, if the times are dates."""
    clocks: frozenset[int]
    """Up to two distinct times of day."""

    def __add__(self, other: Spacing) -> Spacing:
        grids = {
            unit: (min(a, b), math.gcd(first, second, a - b))
            for unit in self.grids.keys() & other.grids.keys()
            for (a, first), (b, second) in [(self.grids[unit], other.grids[unit])]
        }
        clocks = frozenset(sorted(self.clocks | other.clocks)[:2])
        return Spacing(grids, np.union1d(self.days, other.days), clocks)


def _grid(counts: Whole) -> tuple[int, int]:
    least = counts.min()
    if (np.diff(counts[:_HEAD]) == 1).any():
        return int(least), 1
    return int(least), int(np.gcd.reduce((counts - least).view(np.uint64)))


def spacing_of(column: Numbers | Times) -> Spacing:
    """Of at least one time, none of them missing."""
    grids: dict[str | int, tuple[int, int]] = {}
    clocks, days = np.zeros(1, np.int64), np.zeros(0, np.int64)
    for unit in ("month", "day", "nanosecond"):
        if (counts := _counts(column, unit)) is not None:
            grids[unit], days = _grid(counts), coded(counts).values if unit == "day" else days
    if isinstance(column, Times):
        rest = on_wall_clock(column).ticks % column.ticks_per_day
        clocks = np.array([rest.min(), rest.max()]) * (NANOSECONDS_PER_DAY // column.ticks_per_day)
    elif column.values.dtype.kind != "f":
        least, step = _grid(column.values.astype(np.int64, copy=False))
        grids |= {parts: (least * parts, step * parts) for parts in _DIVISIONS}
    else:
        values = column.values.astype(np.float64)
        slack = 4 * np.finfo(column.values.dtype).eps * np.abs(values).max()
        for parts in _DIVISIONS:
            # Months are often written as years to two or three decimals.
            allowed = min(max(slack * parts, 0.061 * (parts == 12), 1e-6), 0.1)
            whole = np.rint(values * parts)
            if np.abs(whole).max() < 2**62 and np.abs(values * parts - whole).max() <= allowed:
                grids[parts] = _grid(whole.astype(np.int64))
    return Spacing(grids, days, frozenset(clocks.tolist()))


def _is_monthly(days: Whole) -> bool:
    """Whether no two dates share a month, and all are near one day of it, or near its end."""
    months = days.astype("M8[D]").astype("M8[M]")
    since, until = (
        np.abs(days - m.astype("M8[D]").view(np.int64))
        for m in (months, months + np.timedelta64(1, "M"))
    )
    weekly = len(days) > 2 and not (np.diff(days) % 7).any()
    return (
        len(np.unique(months)) == len(days) and min(np.ptp(since), np.ptp(until)) <= 4 - 4 * weekly
    )


def _are_trading_days(days: Whole) -> bool:
    """Whether the dates pass over weekends, and hold nearly all the days between."""
    dates = days.astype("M8[D]")
    weekdays = np.busday_count(dates[0], dates[-1] + np.timedelta64(1, "D"))
    return bool(np.is_busday(dates).all() and 0.8 * weekdays <= len(days) < np.ptp(days) + 1)


def _usual_step(spacing: Spacing, name: str) -> Step:
    grids, days = spacing.grids, spacing.days
    if "day" in grids and len(spacing.clocks) == 1:
        if len(days) > 1 and _is_monthly(days):
            return Step("month", Fraction(grids["month"][1]))
        trading = grids["day"][1] == 1 and _are_trading_days(days)
        return Step("trading day" if trading else "day", Fraction(grids["day"][1] or 1))
    if (unit := "nanosecond" if "day" in grids else "month") in grids:
        return Step(unit, Fraction(grids[unit][1] or 1))
    for parts in (parts for parts in _DIVISIONS if parts in grids):
        return Step("number", Fraction(grids[parts][1] or 1, parts))
    raise GramianError(
        f'The times in {name} have no common step. Give step= (--step): a number, or "row" to '
        "count lags in rows."
    )


class Periods(NamedTuple):
    step: Step
    origin: Fraction
    days: Whole

    @classmethod
    def of(cls, spacing: Spacing, step: Step | None, name: str) -> Periods:
        step, grids = step or _usual_step(spacing, name), spacing.grids
        if step.unit == "number":
            origins = (Fraction(grids[parts][0], parts) for parts in _DIVISIONS if parts in grids)
            return cls(step, next(origins, Fraction(0)), spacing.days)
        if (unit := step.unit.removeprefix("trading ")) not in grids:
            raise GramianError(f"The times in {name} cannot be counted in steps of {step}.")
        return cls(
            step, Fraction(0 if step.unit == "trading day" else grids[unit][0]), spacing.days
        )

    def numbers(self, column: Numbers | Times) -> Whole:
        """Each time's period."""
        (unit, length), counts = self.step, _counts(column, self.step.unit)
        assert counts is not None
        if unit == "trading day":
            counts = np.searchsorted(self.days, counts)
        if counts.dtype.kind == "f" or length.denominator > 1 or self.origin.denominator > 1:
            periods = np.rint((counts - float(self.origin)) / float(length))
            return np.clip(periods, -(2.0**62), 2.0**62).astype(np.int64)
        counts = counts - int(self.origin)
        return np.asarray(counts if length == 1 else counts // int(length), np.int64)
