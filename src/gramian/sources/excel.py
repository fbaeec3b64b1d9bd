"""Spreadsheets, which are rewritten as text so that they share its headers, notes and typing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gramian.errors import GramianError, unknown_name
from gramian.sources.blocks import Block
from gramian.sources.fork import polars
from gramian.sources.names import locate
from gramian.sources.options import ReadOptions
from gramian.sources.text import TextFile


def open_workbook(path: str, wanted: Sequence[str], options: ReadOptions) -> TextFile:
    """The sheet that was asked for, or else the first that has the wanted columns."""
    polars()
    import fastexcel

    errors = []
    try:
        book = fastexcel.read_excel(path)
        for name in _sheets(book.sheet_names, options.sheet, path):
            data = _as_text(book, name, options.decimal or ".")
            if not data.strip(b",\n") and len(book.sheet_names) > 1 and options.sheet is None:
                continue
            try:
                return _open_sheet(data, f"{path}, sheet {name!r}", wanted, options)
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


def _open_sheet(data: bytes, origin: str, wanted: Sequence[str], options: ReadOptions) -> TextFile:
    block = Block(data, 1, data.count(b"\n"), 1.0, last=True)
    options = replace(options, delimiter=",", format="csv")
    sheet = TextFile(lambda: iter([block]), origin, wanted, options, unit="row")
    locate(sheet.names, wanted, origin)
    return sheet


def _as_text(book: Any, sheet: str, mark: str) -> bytes:
    """One line of CSV for each row."""
    pl = polars()
    # fastexcel rounds numbers to nine decimals when it gives them as text, so they are read apart.
    texts, floats = (
        pl.DataFrame(book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind))
        for kind in ("string", "float")
    )
    columns = []
    for name in texts.columns:
        text, number = pl.col(name), pl.col(f"{name} as float")
        # A text cell such as "007" or "1.234" also comes as a float, and must stay as typed.
        rounded = text.str.contains(r"^-?(0|[1-9][0-9]*)(\.[0-9]{0,8}[1-9])?$")
        exact = number.cast(pl.String).str.strip_suffix(".0")
        # A fourth decimal shows that 1.234 is not over a thousand.
        exact = exact.str.replace(r"(\.[0-9]{3})$", "${1}0").str.replace(".", mark, literal=True)
        whole = (number % 1 == 0) & (number.abs() < 2.0**63)
        one_line = text.str.replace_all(r"[\r\n]+", " ")
        columns.append(pl.when(rounded & ~whole).then(exact).otherwise(one_line).alias(name))
    cells = texts.hstack(floats.rename(lambda name: f"{name} as float")).select(columns)
    data: str = cells.write_csv(include_header=False) if columns else ""
    return data.encode() or b"\n"
