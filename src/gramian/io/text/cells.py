"""Decide what a column of text cells holds, and convert it."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from gramian.errors import GramianError, warn
from gramian.io.chunk import Blank, Column, Labels
from gramian.io.columns import Field, encode, labels, to_column
from gramian.io.lazy_polars import pl
from gramian.io.names import folded
from gramian.io.text import dates
from gramian.io.text.numerals import (
    CURRENCY,
    DRESSED,
    GAPS,
    NO_VALUE,
    decimal_mark,
    is_numeral,
    parse_numbers,
    undressed,
)
from gramian.options import ReadOptions, option

_NO_LABEL = frozenset(
    ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?"]
)
_PLAIN = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:([.,])([0-9]*))?")
_DECIMALS = re.compile(r"(-?[0-9]{1,15}(\.[0-9]+)?([eE][-+]?[0-9]+)? )+")
_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")
_QUANTITY = re.compile(r"[-+]?[.,]?\d[\d., ]*(-| ?[^\W\d]{1,4}|°\w)?|\w{1,4} \d[\d, ]*[.,]\d\d")
_NA_ADVICE = f", name it as missing with {option('na')}"


class Spelling(NamedTuple):
    """What a text column holds, and how it is written."""

    kind: Literal["blank", "label", "boolean", "number", "time", "nested"] = "blank"
    form: str | None = None
    """The decimal mark of numbers, or the format of dates, where one is known."""
    parser: str = "String"
    """The Polars type that reads the cells directly, if they are plain."""
    missing: tuple[str, ...] = ()
    """The spellings of missing that were seen; for a blank column, those that may be levels."""
    doubt: str | None = None
    """How the cells so far can be read in two ways."""

    @property
    def unclear(self) -> bool:
        """A column of nothing but "None" or "-" is missing only if numbers follow."""
        return bool(self.doubt or (self.kind == "blank" and self.missing))

    def settles(self, earlier: Spelling) -> bool:
        return not self.doubt and bool(self.form if earlier.doubt else self.kind != "blank")

    def decided(self) -> Spelling:
        if self.doubt and self.kind != "label":
            raise GramianError(self.doubt)
        return self


class NumberStyle(NamedTuple):
    """What is known of the file that a column is in."""

    options: ReadOptions
    currencies: dict[str, str]
    """Each column's, in all the files so far."""
    alone: bool = True
    """Whether there is no other file, whose keys would have to match."""
    has_null: bool = False
    """Whether the format has a null of its own, so that `NA` is a label."""
    decimal: str | None = None
    """The mark that its other columns use."""
    semicolons: bool = False
    """Whether `1.234` may well be over a thousand."""

    @property
    def no_labels(self) -> frozenset[str]:
        stated = self.options.sentinels
        return (
            frozenset(["", *stated]) if self.has_null or "" in stated else _NO_LABEL.union(stated)
        )


DECIMALS = Spelling("number", ".", "Float64")


def are_decimals(cells: list[str], style: NumberStyle) -> bool:
    """The commonest case, told from the first rows without a call to Polars."""
    options, text = style.options, " ".join(cells)
    plain = style.decimal == "." and not (
        options.decimal or options.date_format or options.sentinels
    )
    return (
        plain
        and "." in text
        and bool(_DECIMALS.fullmatch(text + " "))
        and text.count(" ") < len(cells)
    )


def settle(cells: pl.Series, field: Field, style: NumberStyle) -> Spelling:
    """Decide from a Polars string column how it and the rows after it are to be read."""
    options = style.options
    if not field.category and (spelling := _plain_numbers(cells, style)):
        return spelling
    typed = cells.drop_nulls().unique(maintain_order=True).to_list()
    distinct = list(dict.fromkeys(value.strip() for value in typed))
    values = [v for v in distinct if v not in options.sentinels and not NO_VALUE.match(v)]
    if not values:
        return Spelling(missing=tuple(set(distinct) - style.no_labels))
    if style.has_null and all(value[:1] + value[-1:] in ("[]", "{}") for value in values):
        return Spelling("nested")
    if forms := dates.formats_for(values, options.date_format, field.category):
        if len(forms) == 1:
            return Spelling("label" if field.category else "time", forms[0])
        doubt: str | None = (
            f"{_cell(cells, values[0], field)} could have the day, the month or the year first. "
            f"Give {' or '.join(map(repr, forms))} as {option('date_format')}."
        )
        return Spelling("label" if field.category and style.alone else "time", doubt=doubt)
    if not field.category:
        if all(value.lower() in ("true", "false") for value in values):
            return Spelling("boolean")
        dressed = any(map(DRESSED.search, values))
        bare = undressed(pl.Series(values)).to_list() if dressed else values
        numerals = {v: text for v, text in zip(values, bare, strict=True) if is_numeral(text)}
        if 2 * len(numerals) >= len(values) or (
            numerals and 2 * cells.str.strip_chars().is_in(list(numerals)).sum() > cells.count()
        ):
            mark, doubt = _mark(numerals, cells, field, style)
            plain = mark != "," and not (dressed or re.search(f"[,−{GAPS}]", "".join(numerals)))
            whole = all(map(_INTEGER.fullmatch, numerals))
            parser = "Int64" if whole else "Float64" if plain else "String"
            seen = [value for value in typed if NO_VALUE.match(value.strip()) and value]
            return Spelling("number", mark, parser, (*seen, *options.sentinels), doubt)
    drops_na = "NA" in distinct and "NA" in style.no_labels - {*options.sentinels}
    _warn_of_doubtful_levels(values, drops_na, field)
    return Spelling("label")


def _cell(cells: pl.Series, value: str, field: Field) -> str:
    row = int((cells.str.strip_chars() == value).arg_max() or 0)
    return f"{field.place(row)}: {value!r} in column {field.name!r}"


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


def _plain_numbers(cells: pl.Series, style: NumberStyle) -> Spelling | None:
    """The usual case, told without looking at each value in Python."""
    options = style.options
    mark = options.decimal or style.decimal
    if options.date_format or options.sentinels or not cells.count():
        return None
    if cells.cast(pl.Int64, strict=False).count() == cells.count():
        return Spelling("number", mark, "Int64")
    if mark == "," or (mark is None and style.semicolons):
        return None
    gaps = np.isnan(cells.cast(pl.Float64, strict=False).to_numpy()).sum()
    return DECIMALS if gaps == cells.null_count() else None


def _mark(
    numerals: dict[str, str], cells: pl.Series, field: Field, style: NumberStyle
) -> tuple[str | None, str | None]:
    """The decimal mark, or the doubt about it. `numerals` has each cell's plain spelling."""
    if mark := style.options.decimal or decimal_mark(numerals.values()) or style.decimal:
        return mark, None
    for value, plain in numerals.items():
        if "," in plain or (style.semicolons and "." in plain):
            return None, (
                f"{_cell(cells, value, field)} could have a decimal mark or a thousands "
                f"separator. Give the decimal mark, '.' or ',', as {option('decimal')}."
            )
    return "." if any("." in plain for plain in numerals.values()) else None, None


def convert(cells: pl.Series, spelling: Spelling, field: Field, style: NumberStyle) -> Column:
    """The column for text cells, or for cells that Polars has already read as numbers."""
    if spelling.kind == "nested":
        return field.unusable("list or object", len(cells))
    if spelling.kind == "label" or (spelling.kind == "blank" and field.category):
        return _labels(cells, spelling, field, style)
    if spelling.kind == "blank":
        return Blank(len(cells))
    if cells.dtype != pl.String:
        return to_column(cells, field)
    text = cells.str.strip_chars()
    if style.options.sentinels:
        text = text.set(text.is_in(style.options.sentinels).fill_null(False), None)
    if spelling.kind == "number":
        values = _numbers(text, spelling.form, field, style)
    elif spelling.kind == "time":
        values = dates.parse_times(text, spelling.form or "")
    else:
        truths = {"true": True, "false": False}
        values = text.str.to_lowercase().replace_strict(truths, default=None)
    if values.null_count() > text.null_count():
        unread = (values.is_null() & text.is_not_null()).arg_true()
        if len(strays := unread.filter(~text.gather(unread).str.contains(NO_VALUE.pattern))):
            raise _stray(text[strays[0]], strays[0], spelling, field)
    if spelling.kind == "time":
        return dates.as_column(text, values, spelling.form or "", field)
    return to_column(values, field)


def _stray(value: str, row: int, spelling: Spelling, field: Field) -> GramianError:
    advice, holds = _NA_ADVICE, {"time": "dates", "boolean": "true and false"}.get(spelling.kind)
    if value.startswith("#"):
        advice += f", skip such lines with {option('comment')}"
    elif spelling.kind == "time" or is_numeral(value):
        advice += f", give another {option('date_format' if holds else 'decimal')}"
    return field.stray(row, value, advice, holds or "numbers")


def _numbers(text: pl.Series, mark: str | None, field: Field, style: NumberStyle) -> pl.Series:
    if (bare := undressed(text)) is not text:
        for sign in text.str.extract(f"({CURRENCY})").drop_nulls().unique(maintain_order=True):
            if (first := style.currencies.setdefault(field.name, sign)) != sign:
                row = int(text.str.extract(f"({CURRENCY})").eq(sign).arg_max() or 0)
                raise GramianError(
                    f"{field.place(row)}: column {field.name!r} mixes the currencies {first} and "
                    f"{sign}. Convert them to one."
                )
    if mark is None:
        marked = bare.filter(bare.str.contains("[.,]")).unique(maintain_order=True)
        mark, doubt = _mark({v: v for v in marked if is_numeral(v)}, bare, field, style)
        if doubt:
            raise GramianError(doubt)
    return parse_numbers(bare, mark or ".")


def _labels(cells: pl.Series, spelling: Spelling, field: Field, style: NumberStyle) -> Column:
    codes, typed = encode(cells)
    words = [unicodedata.normalize("NFC", word.strip(" \t\r\n\0\u00a0")) for word in typed]
    mark, missing = style.options.decimal or style.decimal, style.no_labels
    names = dates.as_labels(words, spelling.form) if spelling.form else words
    column = labels(codes, [None if name in missing else _level(name, mark) for name in names])
    if not field.category:
        _refuse_measurements(column, field)
    return column if column.levels else Blank(len(cells))


def _level(word: str, mark: str | None) -> str:
    """A label is its text, but that 1.0 is 1, and booleans and decimal marks have one spelling."""
    if word.lower() in ("true", "false"):
        return word.upper()
    if not (numeral := _PLAIN.fullmatch(word)) or numeral[2] != (mark or "."):
        return word
    return f"{numeral[1]}.{numeral[3]}" if numeral[3].strip("0") else numeral[1]


def _refuse_measurements(column: Labels, field: Field) -> None:
    """Numbers that follow many words, or carry units, must not become categories unasked."""
    levels = column.levels[:200]
    quantities = [level for level in levels if _QUANTITY.fullmatch(level) or is_numeral(level)]
    measured = len(quantities) > 20 or any(re.search(r"\d[.,]\d", each) for each in quantities)
    if not (measured and len(quantities) > 0.9 * len(levels)):
        return
    if word := next((level for level in (*quantities, *levels) if not is_numeral(level)), None):
        raise field.stray(int(np.argmax(column.codes == levels.index(word))), word, _NA_ADVICE)
    raise GramianError(
        f"{field.place(int(np.argmax(column.codes >= 0)))}: column {field.name!r} holds numbers "
        f"here, but words above. Correct them{_NA_ADVICE}, or write C({field.term}) if the column "
        "is a category."
    )
