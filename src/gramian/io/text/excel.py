"""Spreadsheets, which are rewritten as text so that they share its headers, notes and typing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gramian.errors import GramianError, unknown_name
from gramian.io.lazy_polars import pl, require_polars
from gramian.io.text.cells import NumberStyle
from gramian.io.text.pieces import Piece
from gramian.io.text.text_file import TextFile

_LONGEST_SPAN_DAYS = 1500
"""Excel keeps times and durations as dates of its first years."""


def open_workbook(path: str, wanted: Sequence[str], style: NumberStyle) -> TextFile:
    """The sheet that was asked for, or else the first visible one that has the wanted columns."""
    require_polars()
    import fastexcel

    options, errors = style.options, []
    style = style._replace(options=replace(options, delimiter=",", format="csv"))
    try:
        book = fastexcel.read_excel(path)
        for name in _sheets(book.sheet_names, options.sheet, path):
            sheet = partial(book.load_sheet, name, header_row=None, skip_rows=0)
            texts = sheet(dtypes="string")
            if options.sheet is None and (texts.visible != "visible" or not texts.height):
                continue
            pieces = partial(
                iter, [Piece(_as_text(texts, sheet, options.decimal or "."), True, 1.0)]
            )
            try:
                return TextFile(pieces, f"{path}, sheet {name!r}", wanted, style, unit="row")
            except GramianError as error:
                errors.append(error)
    except fastexcel.FastExcelError as error:
        reason = str(error).splitlines()[0]
        raise GramianError(f"Cannot read {path} as a workbook: {reason}") from None
    raise errors[0] if errors else GramianError(f"{path} is empty.")


def _sheets(names: list[str], sheet: str | int | None, path: str) -> list[str]:
    if sheet is None:
        return names
    if isinstance(sheet, str) and sheet in names:
        return [sheet]
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return [names[int(sheet) - 1]]
    raise unknown_name("sheet", str(sheet), names, path)


def _as_text(strings: Any, sheet: Callable[..., Any], mark: str) -> bytes:
    """One line of CSV for each row."""
    # fastexcel rounds numbers to nine decimals when it gives them as text, so they are read apart.
    texts, floats = pl.DataFrame(strings), pl.DataFrame(sheet(dtypes="float"))
    early = any(text.str.contains(r"^(189\d|190[0-4])-\d\d-\d\d ").any() for text in texts)
    spans = pl.DataFrame(sheet(dtypes="duration")) if early else None
    # Beside decimal commas, the text 1.234 is over a thousand. Only number cells come as booleans.
    commas = mark == "," or any(text.str.contains(r"^-?[\d.]+,\d+$").any() for text in texts)
    kinds = pl.DataFrame(sheet(dtypes="boolean")) if commas else None
    columns = []
    for text, number in zip(texts, floats, strict=True):
        # A text cell such as "007" or "1.234" also comes as a float, and must stay as typed.
        rounded = text.str.contains(r"^-?(0|[1-9][0-9]*)(\.[0-9]{0,8}[1-9])?$")
        if kinds is not None:
            rounded &= kinds[text.name].is_not_null()
        exact = number.cast(pl.String).str.strip_suffix(".0")
        # A fourth decimal shows that 1.234 is not over a thousand.
        exact = exact.str.replace(r"(\.[0-9]{3})$", "${1}0").str.replace(".", mark, literal=True)
        whole = (number % 1 == 0) & (number.abs() < 2.0**63)
        cells = exact.zip_with(rounded & ~whole, text.str.replace_all(r"[\r\n]+", " "))
        days = [] if spans is None else spans[text.name].dt.total_days(fractional=True).to_list()
        lengths = [abs(day) for day in days if day is not None]
        if lengths and max(lengths) < _LONGEST_SPAN_DAYS:
            cells = pl.Series(list(map(_clock, days)), dtype=pl.String).fill_null(cells)
        columns.append(cells.alias(text.name))
    data: str = pl.DataFrame(columns).write_csv(include_header=False) if columns else ""
    return data.encode() or b"\n"


def _clock(days: float | None) -> str | None:
    if days is None:
        return None
    minutes, seconds = divmod(round(abs(days) * 86_400, 3), 60)
    return f"{'-' * (days < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
