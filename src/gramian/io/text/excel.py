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
    """One line of CSV for each row. The columns are laid end to end, so each step is one call."""
    if not (rows := strings.height) or not strings.width:
        return b"\n"
    # fastexcel rounds numbers to nine decimals when it gives them as text, so they are read apart.
    text, number = _end_to_end(strings), _end_to_end(sheet(dtypes="float"))
    # A text cell such as "007" or "1.234" also comes as a float, and must stay as typed.
    rounded = text.str.contains(r"^-?(0|[1-9][0-9]*)(\.[0-9]{0,8}[1-9])?$")
    # Beside decimal commas, the text 1.234 is over a thousand. Only number cells come as booleans.
    if mark == "," or text.str.contains(r"^-?[\d.]+,\d+$").any():
        rounded &= _end_to_end(sheet(dtypes="boolean")).is_not_null()
    exact = number.cast(pl.String).str.strip_suffix(".0")
    # A fourth decimal shows that 1.234 is not over a thousand.
    exact = exact.str.replace(r"(\.[0-9]{3})$", "${1}0").str.replace(".", mark, literal=True)
    whole = (number % 1 == 0) & (number.abs() < 2.0**63)
    cells = exact.zip_with(rounded & ~whole, text.str.replace_all(r"[\r\n]+", " "))
    columns = [cells.slice(start, rows) for start in range(0, len(cells), rows)]
    if text.str.contains(r"^(189\d|190[0-4])-\d\d-\d\d ").any():
        spans = pl.DataFrame(sheet(dtypes="duration"))
        columns = list(map(_with_durations, columns, spans))
    table = pl.DataFrame({str(at): column for at, column in enumerate(columns)})
    data: str = table.write_csv(include_header=False)
    return data.encode() or b"\n"


def _end_to_end(sheet: Any) -> pl.Series:
    return pl.concat(pl.DataFrame(sheet).get_columns(), rechunk=True)


def _with_durations(cells: pl.Series, spans: pl.Series) -> pl.Series:
    days = spans.dt.total_days(fractional=True).to_list()
    lengths = [abs(day) for day in days if day is not None]
    if not lengths or max(lengths) >= _LONGEST_SPAN_DAYS:
        return cells
    return pl.Series(list(map(_clock, days)), dtype=pl.String).fill_null(cells)


def _clock(days: float | None) -> str | None:
    if days is None:
        return None
    minutes, seconds = divmod(round(abs(days) * 86_400, 3), 60)
    return f"{'-' * (days < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
