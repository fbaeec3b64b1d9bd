"""Numbers as people write them: with separators, currencies, brackets and per cents."""

from __future__ import annotations

import re
from collections.abc import Iterable

from gramian.io.lazy_polars import pl

# "None" and "-" are often real categories, so they are missing only among numbers and dates.
NO_VALUE = re.compile(
    r"(?i)^(|n\.?/?a\.?|#(n/a|div/0!|value!|ref!|num!|null!|name\?)|<na>|[-+]?nan|nat|null|none"
    r"|nil|missing|\\n|[.?*–—-]+)$"
)
GAPS = " '’\u00a0\u202f\u2009"
CURRENCY = (
    "[A-Z]{0,3}[$¢-¥֏৳฿₠-⃀￥]|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|HKD|SGD|KRW|INR|IDR|THB|SEK|NOK"
    r"|DKK|PLN|CZK|HUF|RUB|MXN|BRL|ZAR|Rs\.?|kr\.?|руб\.?|zł|Kč|Ft|円|元"
)
_SIGN = rf"\s*({CURRENCY})\s*"
_DRESSING = [
    (rf"^([-+−(]?){_SIGN}", "${1}"),
    (rf"{_SIGN}(\)?)$", "${2}"),
    (r"^\(\s*(.*?)\s*\)$", "-${1}"),
    (r"^[-–]$", "0"),  # a currency and a dash are the accountant's zero
    (r"\s*%$", "e-2"),
]
DRESSED = re.compile(rf"^[-+−(]?({CURRENCY})|({CURRENCY})\)?$|%$|^\(.*\)$")
VALUE = re.compile(
    r"-?[0-9]++\.?[0-9]*+|"  # the usual case, which is quick to match
    rf"[-+−(]?({_SIGN})?([-+−(]?[.,]?\d([\d.,:/{GAPS}+-]|[eET][-+]?\d)*|-|(?i:inf))[Z%)]*({_SIGN})?"
)
"""A number or a date, loosely: what tells a row from a line of words."""


def _numeral(mark: str, group: str) -> re.Pattern[str]:
    western = rf"[1-9][0-9]{{0,2}}([{group}{GAPS}][0-9]{{3}})+"
    indian = rf"[1-9][0-9]?([{group}][0-9]{{2}})+[{group}][0-9]{{3}}" if mark == "." else western
    digits = rf"({western}|{indian}|[0-9]+)([{mark}][0-9]*)?|[{mark}][0-9]+"
    return re.compile(rf"(?i)^[-+−]?(({digits})(e[-+]?[0-9]+)?|inf|infinity)$")


_NUMERAL = {".": _numeral(".", ","), ",": _numeral(",", ".")}


def is_numeral(value: str) -> bool:
    return bool(_NUMERAL["."].match(value) or _NUMERAL[","].match(value))


def decimal_mark(values: Iterable[str]) -> str | None:
    """The decimal mark that most of the numerals which have only one reading use."""
    lead = 0
    for value in values:
        if "." in value or "," in value:
            lead += bool(_NUMERAL["."].match(value)) - bool(_NUMERAL[","].match(value))
            if abs(lead) > 50:
                break
    return "." if lead > 0 else "," if lead < 0 else None


def undressed(text: pl.Series) -> pl.Series:
    """Plain numerals for what a spreadsheet shows as `$1.00`, `(4.50)`, `$-` or `12%`."""
    if not (dressed := text.str.contains(DRESSED.pattern).fill_null(False)).any():
        return text
    bare = text
    for pattern, replacement in _DRESSING:
        bare = bare.str.replace(pattern, replacement)
    return bare.zip_with(dressed, text)


def parse_numbers(text: pl.Series, mark: str) -> pl.Series:
    """Integers if every numeral is one that fits, else floats; null where there is no numeral."""
    # Most cells need at most their decimal comma replaced; a point beside it is never plain.
    plain = text.str.replace_many([".", ","], ["?", "."]) if mark == "," else text
    floats = plain.cast(pl.Float64, strict=False)
    if floats.null_count() > text.null_count():
        edits = dict.fromkeys(("," if mark == "." else ".") + GAPS, "") | {"−": "-", mark: "."}
        valid = text.str.contains(_NUMERAL[mark].pattern).fill_null(False)
        plain = text.str.replace_many(edits).set(~valid, None)
        floats = plain.cast(pl.Float64, strict=False)
    if (floats.head(64).drop_nulls() % 1 == 0).all():
        integers = plain.cast(pl.Int64, strict=False)
        if integers.count() == floats.is_not_nan().sum():
            return integers
    return floats
