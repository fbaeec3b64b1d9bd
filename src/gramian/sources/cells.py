"""Decide what a column of text cells holds, and convert it."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from gramian.errors import GramianError, warn
from gramian.sources.chunk import Blank, Column, Labels, label_of
from gramian.sources.columns import Field, encode, labels, to_column
from gramian.sources.dates import formats_for, parse_times
from gramian.sources.fork import polars
from gramian.sources.names import folded
from gramian.sources.options import ReadOptions, option

# "None" and "-" are often real categories, so they are missing only among numbers and dates.
_NO_LABEL = frozenset(
    ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?"]
)
_NO_VALUE = re.compile(
    r"(?i)^(|n\.?/?a\.?|#n/a|<na>|[-+]?nan|nat|null|none|nil|missing|\\n|[.?*–—-]+)$"
)
_GAPS = " '’\u00a0\u202f\u2009"


def _numeral(mark: str, group: str) -> re.Pattern[str]:
    western = rf"[1-9][0-9]{{0,2}}([{group}{_GAPS}][0-9]{{3}})+"
    indian = rf"[1-9][0-9]?([{group}][0-9]{{2}})+[{group}][0-9]{{3}}" if mark == "." else western
    digits = rf"({western}|{indian}|[0-9]+)([{mark}][0-9]*)?|[{mark}][0-9]+"
    return re.compile(rf"(?i)^[-+−]?(({digits})(e[-+]?[0-9]+)?|inf|infinity)$")


_NUMERAL = {".": _numeral(".", ","), ",": _numeral(",", ".")}
_PLAIN = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+][0-9]{1,2})?")
_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")
_QUANTITY = re.compile(r"[-+(]?[$€£¥]? ?[-+]?[.,]?\d[\d., ]*([)-]| ?[%$€£¥]| ?[^\W\d]{1,4}|°\w)?")
_MEASURED = re.compile(r"[$€£¥%()]|\d[.,]\d")
_CLEAR_LEAD = 50
_NA_ADVICE = f", name it as missing with {option('na')}"


class Spelling(NamedTuple):
    """What a text column holds, and how it is written."""

    kind: Literal["blank", "label", "boolean", "number", "time"] = "blank"
    form: str | None = None
    """The decimal mark, where one is known, or the date format."""
    parser: str = "String"
    """The Polars type that reads the cells directly, if they are plain."""
    missing: tuple[str, ...] = ()
    """The spellings of missing that were seen; for a blank column, those that may be levels."""


class Style(NamedTuple):
    """What is known of the file that a column is in."""

    options: ReadOptions
    decimal: str | None = None
    """The mark that its other columns use."""
    semicolons: bool = False
    """Whether `1.234` may well be over a thousand."""


class AmbiguousError(GramianError):
    """The cells so far can be read in two ways. Later ones may settle it."""


def decimal_mark(values: Iterable[str]) -> str | None:
    """The decimal mark that most of the numerals which have only one reading use."""
    lead = 0
    for value in values:
        if "." in value or "," in value:
            lead += bool(_NUMERAL["."].match(value)) - bool(_NUMERAL[","].match(value))
            if abs(lead) > _CLEAR_LEAD:
                break
    return "." if lead > 0 else "," if lead < 0 else None


def settle(cells: Any, field: Field, style: Style) -> Spelling:
    """Decide from a Polars string column how it and the rows after it are to be read."""
    options = style.options
    if not field.category and (spelling := _plain_numbers(cells, style)):
        return spelling
    typed = cells.drop_nulls().unique(maintain_order=True).to_list()
    distinct = list(dict.fromkeys(value.strip() for value in typed))
    values = [v for v in distinct if v not in options.missing and not _NO_VALUE.match(v)]
    if not (values or field.category):
        return Spelling(missing=tuple(set(distinct) - _NO_LABEL - {*options.missing}))
    numerals = [v for v in values if _is_numeral(v)]
    if field.category:
        spelling = Spelling("label", options.decimal or style.decimal)
    elif all(value.lower() in ("true", "false") for value in values):
        return Spelling("boolean")
    elif forms := formats_for(values, options.date_format):
        if len(forms) > 1:
            row = _row_of(cells, values[0])
            raise AmbiguousError(
                f"{field.place(row)}: {values[0]!r} in column {field.name!r} could have the day or "
                f"the month first. Give {' or '.join(map(repr, forms))} as {option('date_format')}."
            )
        return Spelling("time", forms[0])
    elif numerals and (
        2 * len(numerals) >= len(values)
        or 2 * cells.str.strip_chars().is_in(numerals).sum() > cells.count()
    ):
        mark = _mark(numerals, cells, field, style)
        plain = mark != "," and not any(c in "".join(numerals) for c in f",−{_GAPS}")
        whole = all(map(_INTEGER.fullmatch, numerals))
        parser = "Int64" if whole else "Float64" if plain else "String"
        seen = [value for value in typed if _NO_VALUE.match(value.strip()) and value]
        return Spelling("number", mark, parser, (*seen, *options.missing))
    else:
        spelling = Spelling("label")
    _warn_of_doubtful_levels(
        values, "NA" in distinct and not {"", "NA"} & {*options.missing}, field
    )
    return spelling


def _warn_of_doubtful_levels(values: Sequence[str], drops_na: bool, field: Field) -> None:
    if drops_na and len(values) > 1 and all(re.fullmatch("[A-Z]{2}", value) for value in values):
        warn(
            f"Column {field.name!r} holds two-letter codes, and 'NA' among them was read as "
            f"missing. If it is a code, give an empty {option('na')}."
        )
    seen: dict[str, str] = {}
    for value in values[:200]:
        level = _level(unicodedata.normalize("NFC", value), None)
        other = seen.setdefault(folded(level).rstrip("."), level)
        if other != level and len(level) > 2:
            warn(f"Column {field.name!r} has both {other!r} and {level!r}, as separate levels.")
            return


def _plain_numbers(cells: Any, style: Style) -> Spelling | None:
    """The usual case, told without looking at each value in Python."""
    pl, options = polars(), style.options
    mark = options.decimal or style.decimal
    if options.date_format or options.missing or not cells.count():
        return None
    if cells.cast(pl.Int64, strict=False).count() == cells.count():
        return Spelling("number", mark, "Int64")
    points = mark == "." or (mark is None and not style.semicolons)
    if (
        points
        and np.isnan(cells.cast(pl.Float64, strict=False).to_numpy()).sum() == cells.null_count()
    ):
        return Spelling("number", ".", "Float64")
    return None


def _is_numeral(value: str) -> bool:
    return bool(_NUMERAL["."].match(value) or _NUMERAL[","].match(value))


def _row_of(cells: Any, value: str) -> int:
    return int((cells.str.strip_chars() == value).arg_max() or 0)


def _mark(numerals: Sequence[str], cells: Any, field: Field, style: Style) -> str | None:
    if mark := style.options.decimal or decimal_mark(numerals) or style.decimal:
        return mark
    for value in numerals:
        if "," in value or (style.semicolons and "." in value):
            raise AmbiguousError(
                f"{field.place(_row_of(cells, value))}: {value!r} in column {field.name!r} could "
                "have a decimal mark or a thousands separator. "
                f"Give the decimal mark, '.' or ',', as {option('decimal')}."
            )
    return "." if any("." in value for value in numerals) else None


def convert(cells: Any, spelling: Spelling, field: Field, style: Style) -> Column:
    """The column for text cells, or for cells that Polars has already read as numbers."""
    pl = polars()
    if spelling.kind == "blank":
        return Blank(len(cells))
    if cells.dtype != pl.String:
        return to_column(cells, field)
    if spelling.kind == "label":
        return _labels(cells, spelling, field, style)
    text = cells.str.strip_chars()
    if style.options.missing:
        text = text.set(text.is_in(style.options.missing).fill_null(False), None)
    if spelling.kind == "number":
        values = _numbers(text, spelling.form, field, style)
    elif spelling.kind == "time":
        values = parse_times(text, spelling.form or "")
    else:
        values = text.str.to_lowercase().replace_strict(
            {"true": True, "false": False}, default=None
        )
    if values.null_count() > text.null_count():
        unread = (values.is_null() & text.is_not_null()).arg_true()
        strays = unread.filter(~text.gather(unread).str.contains(_NO_VALUE.pattern))
        if len(strays):
            raise _stray(text[strays[0]], strays[0], spelling, field)
    return to_column(values, field)


def _stray(value: str, row: int, spelling: Spelling, field: Field) -> GramianError:
    advice, holds = _NA_ADVICE, {"time": "dates", "boolean": "true and false"}.get(spelling.kind)
    if spelling.kind == "time":
        advice += f", give another {option('date_format')}"
    elif _is_numeral(value):
        advice += f", give another {option('decimal')}"
    return field.stray(row, value, advice, holds or "numbers")


def _numbers(text: Any, mark: str | None, field: Field, style: Style) -> Any:
    """Integers if every numeral is one that fits, else floats; null where there is no numeral."""
    pl = polars()
    if mark is None:
        marked = text.filter(text.str.contains("[.,]")).unique(maintain_order=True).to_list()
        mark = _mark([value for value in marked if _is_numeral(value)], text, field, style) or "."
    # Most cells need at most their decimal comma replaced; a point beside it is never plain.
    plain = text.str.replace_many([".", ","], ["?", "."]) if mark == "," else text
    floats = plain.cast(pl.Float64, strict=False)
    if floats.null_count() > text.null_count():
        group = "," if mark == "." else "."
        edits = dict.fromkeys(group + _GAPS, "") | {"−": "-", mark: "."}
        valid = text.str.contains(_NUMERAL[mark].pattern).fill_null(False)
        plain = text.str.replace_many(edits).set(~valid, None)
        floats = plain.cast(pl.Float64, strict=False)
    if (floats.head(64).drop_nulls() % 1 == 0).all():
        integers = plain.cast(pl.Int64, strict=False)
        if integers.count() == floats.is_not_nan().sum():
            return integers
    return floats


def _labels(cells: Any, spelling: Spelling, field: Field, style: Style) -> Column:
    codes, typed = encode(cells)
    stated = style.options.missing
    missing = frozenset(stated) if "" in stated else _NO_LABEL.union(stated)
    words = [unicodedata.normalize("NFC", word.strip(" \t\r\n\0\u00a0")) for word in typed]
    names = [None if word in missing else _level(word, spelling.form) for word in words]
    column = labels(codes, names)
    if not field.category:
        _refuse_measurements(column, field)
    return column if column.levels else Blank(len(cells))


def _level(word: str, mark: str | None) -> str:
    """The level that a typed table would give the same value."""
    if word.lower() in ("true", "false"):
        return word.upper()
    plain = word.replace(".", "?").replace(",", ".") if mark == "," else word
    if not _PLAIN.fullmatch(plain) or plain.lstrip("-").isdigit():
        return word
    whole, _, fraction = plain.partition(".")
    # Long IDs keep digits that a float would lose.
    return whole if len(whole) > 15 and not fraction.strip("0") else label_of(float(plain))


def _refuse_measurements(column: Labels, field: Field) -> None:
    """Numbers that follow many words, or carry units, must not become categories unasked."""
    levels = column.levels[:200]
    numerals = sum(map(_is_numeral, levels))
    quantities = [level for level in levels if _QUANTITY.fullmatch(level)]
    measured = len(quantities) > 20 or any(map(_MEASURED.search, quantities))
    if numerals > 20 and numerals > 0.9 * len(levels):
        word = next((level for level in levels if not _is_numeral(level)), None)
        if word is None:
            raise GramianError(
                f"{field.place(int(np.argmax(column.codes >= 0)))}: column {field.name!r} holds "
                f"numbers here, but words above. Correct them{_NA_ADVICE}, "
                f"or write C({field.term}) if the column is a category."
            )
    elif measured and len(quantities) > 0.9 * len(levels):
        word = next((level for level in quantities if not _is_numeral(level)), None)
    else:
        return
    if word is not None:
        raise field.stray(int(np.argmax(column.codes == levels.index(word))), word, _NA_ADVICE)
