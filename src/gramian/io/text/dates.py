"""The usual spellings of dates and times."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal

from gramian.errors import GramianError
from gramian.io.chunk import Column, Times
from gramian.io.columns import Field, to_column
from gramian.io.lazy_polars import pl
from gramian.io.times import time_labels
from gramian.options import option

_ISO = "%Y-%m-%d"
_CLOCK = "clock"
_OFFSET = r"(:\d\d(?:\.\d+)?) ?([-+]\d\d(?::?\d\d)?)$"
_DOUBTFUL_YEARS = 2040, 2068
"""The parser puts 69 to 99 in the 1900s. The years just below could as well be there."""
# The parser takes "20" for %Y, so each format applies only to text of its shape.
_SHAPES = {
    r"\d{4}-\d\d?-\d\d?": (_ISO,),
    r"\d{4}/\d\d?/\d\d?": ("%Y/%m/%d",),
    r"\d{4}\.\d\d\.\d\d": ("%Y.%m.%d",),
    r"\d\d?/\d\d?/\d{4}": ("%d/%m/%Y", "%m/%d/%Y"),
    r"\d\d?-\d\d?-\d{4}": ("%d-%m-%Y", "%m-%d-%Y"),
    r"\d\d?/\d\d?/\d\d": ("%d/%m/%y", "%m/%d/%y"),
    r"\d\d?-\d\d?-\d\d": ("%y-%m-%d", "%d-%m-%y", "%m-%d-%y"),
    r"\d\d?\.\d\d?\.\d{4}": ("%d.%m.%Y",),
    r"\d\d\.\d\d\.\d\d": ("%d.%m.%y",),
    r"\d\d? [A-Za-z]{3,9} \d{4}": ("%d %B %Y",),
    r"\d\d?-[A-Za-z]{3,9}-\d{4}": ("%d-%B-%Y",),
    r"\d\d?-[A-Za-z]{3}-\d\d": ("%d-%b-%y",),
    r"\d\d[A-Za-z]{3}\d{4}": ("%d%b%Y",),
    r"[A-Za-z]{3,9} \d\d?, \d{4}": ("%B %d, %Y",),
    r"[A-Za-z]{3,9} \d\d? \d{4}": ("%B %d %Y",),
    r"(-?\d+:\d\d:\d\d(\.\d+)?|\d\d?:\d\d)( ?[AaPp][Mm])?": (_CLOCK,),
}
_SHAPE_OF = {form: shape for shape, forms in _SHAPES.items() for form in forms}
_SHAPE_OF |= {"%y/%m/%d": _SHAPE_OF["%d/%m/%y"], "%y.%m.%d": _SHAPE_OF["%d.%m.%y"]}
_ANY_SHAPE = re.compile("(?:" + "|".join(f"(?:{shape})" for shape in _SHAPES) + r")([ T]\d.*)?")
_TIMES = (
    *("", " %H:%M:%S%.f", " %H:%M", " %H:%M:%S%.f%#z", " %H:%M%#z"),
    *(" %I:%M:%S %p", " %I:%M %p"),
)


def formats_for(values: Sequence[str], stated: str | None, key: bool) -> list[str]:
    """The formats that read the most of these values, if that is at least half of them.

    There are several only where day, month and year could stand in another order.
    """
    shaped = [value for value in values[:200] if _ANY_SHAPE.fullmatch(value)]
    usual = [
        form
        for shape, forms in _SHAPES.items()
        if any(re.fullmatch(rf"{shape}([ T]\d.*)?", value) for value in shaped)
        for form in forms
        if not (key and form == _CLOCK)
    ]
    # Days change more often than years. If the last field does, it may be the day.
    fields = [value[:8] for value in shaped if re.match(r"\d\d([/.])\d\d\1\d\d(?!\d)", value)]
    if len({each[:2] for each in fields}) < len({each[6:] for each in fields}):
        usual.append("%y{0}%m{0}%d".format(fields[0][2]))
    text = pl.Series(values if stated or usual else [], dtype=pl.String)
    for forms in ([stated] if stated else [], usual):
        read = {form: parse_times(text, form).count() for form in forms}
        most = max(read.values(), default=0)
        if 2 * most >= len(values):
            return [form for form in forms if read[form] == most]
    return []


def _durations(text: pl.Series) -> pl.Series:
    """Times of day, and spans of any hours."""
    parts = text.str.extract_groups(r"(?i)^(-?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([ap]m)?$")
    sign, hours, minutes, seconds, half = parts.struct.unnest()
    hours, afternoon = hours.cast(pl.Int32, strict=False), half.str.to_lowercase() == "pm"
    hours = (hours % 12 + 12 * afternoon.cast(pl.Int32)).fill_null(hours).cast(pl.Float64)
    total = 3600 * hours + 60 * minutes.cast(pl.Float64) + seconds.cast(pl.Float64).fill_null(0)
    return (
        (total * (1e6 - 2e6 * (sign == "-").cast(pl.Int32)))
        .round()
        .cast(pl.Int64)
        .cast(pl.Duration("us"))
    )


def parse_times(text: pl.Series, form: str) -> pl.Series:
    """A Polars Datetime column in UTC, null where the text is not in this format."""
    if form == _CLOCK:
        return _durations(text)
    if century := re.search(r"(19|20)%y", form):  # which says in which century the years are
        times = parse_times(text, form.replace(century[0], "%y"))
        years = (int(century[1]) - times.dt.year() // 100) * 100
        return times.dt.offset_by(years.cast(pl.String) + "y")
    unit: Literal["ns", "us"] = "ns" if text.str.contains(r":\d\d\.\d{7}").any() else "us"
    if form in _SHAPE_OF:
        shaped = text.str.contains(rf"^{_SHAPE_OF[form]}([ T]\d.*)?$")
        text = text if shaped.all() else text.set(~shaped.fill_null(True), None)
        text = text.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" ?(UTC|GMT|Z)$", "")
    times = pl.Series(dtype=pl.Datetime(unit)).clear(len(text))
    for clock in ("",) if re.search("%[HITRs+]", form) else _TIMES:
        try:
            read = text.str.to_datetime(form + clock, time_unit=unit, strict=False)
        except pl.exceptions.PolarsError as error:
            reason = str(error).splitlines()[0]
            raise GramianError(f"Cannot use the date format {form!r}: {reason}") from None
        times = times.fill_null(read.dt.replace_time_zone(None))
        if times.null_count() == text.null_count():
            break
    return times


def _in_doubt(times: pl.Series, form: str) -> pl.Series:
    two_digits = bool(re.search(r"(?<!19)(?<!20)%y", form))
    years, (first, last) = times.dt.year(), _DOUBTFUL_YEARS
    if two_digits and (years < 2000).any():  # beside the 1970s, 35 is more likely 1935
        first = 2030
    return (years.is_between(first, last) & two_digits).fill_null(False)


def as_column(text: pl.Series, times: pl.Series, form: str, field: Field) -> Column:
    """The parsed `times`, with any offsets from UTC that the text gave them."""
    if "%y" in form and (doubtful := _in_doubt(times, form)).any():
        row = int(doubtful.arg_max() or 0)
        raise GramianError(
            f"{field.place(row)}: the year of {text[row]!r} in column {field.name!r} has two "
            f"digits, and could be in either century. Give {form.replace('%y', '19%y')!r} or "
            f"{form.replace('%y', '20%y')!r} as {option('date_format')}, or write years in full."
        )
    column = to_column(times, field)
    if isinstance(column, Times) and text.drop_nulls().head(9).str.contains(_OFFSET).any():
        local = parse_times(text.str.replace(_OFFSET, "${1}"), re.sub(" ?%[:#]?z", "", form))
        return column._replace(zone=(local - times).to_physical().fill_null(0).to_numpy())
    if isinstance(column, Times) and text.drop_nulls().head(1).str.contains("(Z|UTC|GMT)$").any():
        return column._replace(zone="UTC")
    return column


def as_labels(words: list[str], form: str) -> list[str]:
    """Each date in the one spelling that its level has. Other words stay as they are."""
    text = pl.Series(words, dtype=pl.String)
    times = parse_times(text, form)
    times = times.set(_in_doubt(times, form), None)
    column = as_column(text, times, form, Field("", False, str))
    assert isinstance(column, Times)
    dated = zip(times.is_not_null(), time_labels(column), words, strict=True)
    return [label if is_date else word for is_date, label, word in dated]
