"""The usual spellings of dates and times."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from gramian.errors import GramianError
from gramian.sources.fork import polars

_ISO = "%Y-%m-%d"
_CLOCK = "clock"
# The parser takes "20" for %Y, so each format applies only to text of its shape.
_SHAPES = {
    r"\d{4}-\d\d?-\d\d?": (_ISO,),
    r"\d{4}/\d\d?/\d\d?": ("%Y/%m/%d",),
    r"\d{4}\.\d\d\.\d\d": ("%Y.%m.%d",),
    r"\d\d?/\d\d?/\d{4}": ("%d/%m/%Y", "%m/%d/%Y"),
    r"\d\d?-\d\d?-\d{4}": ("%d-%m-%Y", "%m-%d-%Y"),
    r"\d\d?/\d\d?/\d\d": ("%d/%m/%y", "%m/%d/%y"),
    r"\d\d?\.\d\d?\.\d{4}": ("%d.%m.%Y",),
    r"\d\d\.\d\d\.\d\d": ("%d.%m.%y",),
    r"\d\d? [A-Za-z]{3,9} \d{4}": ("%d %B %Y",),
    r"\d\d?-[A-Za-z]{3,9}-\d{4}": ("%d-%B-%Y",),
    r"\d\d?-[A-Za-z]{3}-\d\d": ("%d-%b-%y",),
    r"\d\d[A-Za-z]{3}\d{4}": ("%d%b%Y",),
    r"[A-Za-z]{3,9} \d\d?, \d{4}": ("%B %d, %Y",),
    r"[A-Za-z]{3,9} \d\d? \d{4}": ("%B %d %Y",),
    r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?": (_CLOCK,),
}
_SHAPE_OF = {form: shape for shape, forms in _SHAPES.items() for form in forms}
_ANY_SHAPE = re.compile("(?:" + "|".join(f"(?:{shape})" for shape in _SHAPES) + r")([ T]\d.*)?")
_TIMES = (
    *("", " %H:%M:%S%.f", " %H:%M", " %H:%M:%S%.f%#z", " %H:%M%#z"),
    *(" %I:%M:%S %p", " %I:%M %p"),
)


def formats_for(values: Sequence[str], stated: str | None) -> list[str]:
    """The formats that read the most of these values, if that is at least half of them.

    There are two only where day and month could be either way round.
    """
    pl = polars()
    shaped = [value for value in values[:200] if _ANY_SHAPE.fullmatch(value)]
    usual = [
        form
        for shape, forms in _SHAPES.items()
        if any(re.fullmatch(rf"{shape}([ T]\d.*)?", value) for value in shaped)
        for form in forms
    ]
    text = pl.Series(values, dtype=pl.String)
    for forms in ([stated] if stated else [], usual):
        read = {form: parse_times(text, form).count() for form in forms}
        most = max(read.values(), default=0)
        if 2 * most >= len(values):
            return [form for form in forms if read[form] == most]
    return []


def parse_times(text: Any, form: str) -> Any:
    """A Polars Datetime column in UTC, null where the text is not in this format."""
    pl = polars()
    unit = "ns" if text.str.contains(r":\d\d\.\d{7}").any() else "us"
    if form in _SHAPE_OF:
        shaped = text.str.contains(rf"^{_SHAPE_OF[form]}([ T]\d.*)?$")
        text = text if shaped.all() else text.set(~shaped.fill_null(True), None)
        text = text.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" ?(UTC|GMT|Z)$", "")
    if form == _CLOCK:
        text, form = "1970-01-01 " + text, _ISO
    times = pl.repeat(None, len(text), dtype=pl.Datetime(unit), eager=True)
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
