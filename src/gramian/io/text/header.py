"""Find the table in a text file: its delimiter, its header, and which columns hold numbers."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, pairwise, zip_longest
from statistics import mode
from typing import NamedTuple

from gramian.errors import GramianError
from gramian.io.names import folded
from gramian.io.text.numerals import NO_VALUE, VALUE
from gramian.options import ReadOptions, option

DELIMITERS = "\t;|,\x01"
_HEAD_LINES, _SAMPLE_ROWS = 1000, 50
_NO_CONTENT = DELIMITERS + ' \r\n"'
_QUOTED = re.compile(r'"[^"]*"')


class TextLayout(NamedTuple):
    """The shape of a delimited table."""

    origin: str
    unit: str
    """What the user calls a line: in a spreadsheet, a row."""
    delimiter: str = ""
    names: tuple[str | None, ...] = ()
    """None for the column of R's row names."""
    header_fields: int = 0
    row_fields: int = 0
    """Differs from `header_fields` where only one of header and rows has trailing delimiters."""
    header_line: int = 1
    body_line: int = 1
    sample: Sequence[list[str]] = ()
    """The first rows."""

    def place(self, line: int) -> str:
        return f"{self.origin}, {self.unit} {line}"

    def numeric_columns(self) -> list[int]:
        """Those in which the first rows have numbers or dates at least as often as words."""
        columns = enumerate(islice(zip_longest(*self.sample[:12], fillvalue=""), len(self.names)))
        filled = ((at, [c for c in cells if not NO_VALUE.match(c)]) for at, cells in columns)
        return [at for at, cells in filled if 0 < len(cells) <= 2 * count_values(cells)]


def count_values(cells: Iterable[str]) -> int:
    return sum(bool(VALUE.fullmatch(cell)) for cell in cells if cell != "-")


def split(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, with the count of lines read so far."""
    if delimiter == " ":
        lines = (" ".join(line.split()) for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    with suppress(csv.Error):  # reading the rows reports it, with the line
        for cells in reader:
            yield reader.line_num, list(map(str.strip, cells))


def _extent(cells: Sequence[str]) -> int:
    """The count of cells up to the last that is filled."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1]), 0)


def _delimiter(header: str, row: str) -> str | None:
    """A space if the header has no other; None if the row leaves it in doubt."""
    header = _QUOTED.sub("", header)
    if len(present := [mark for mark in DELIMITERS if mark in header]) < 2:
        return "".join(present) or " "
    sniffer = csv.Sniffer()
    sniffer.preferred = present
    with suppress(csv.Error):
        return sniffer.sniff(header + _QUOTED.sub("", row), "".join(present)).delimiter
    return None


def _has_row_names(rows: list[list[str]], fields: int, first_line: str, delimiter: str) -> bool:
    """R's `write.table` starts each row with a name that the header has no field for."""
    if {len(row) for row in rows} != {fields + 1} or not any(row[-1] for row in rows):
        return False
    names = [row[0] for row in rows]
    numbers = [int(name) for name in names if name.isdecimal()]
    rising = len(numbers) == len(names) > 2 and all(a < b for a, b in pairwise(numbers))
    # A subset keeps its old numbers. Only R's own delimiter, the space, makes those a safe sign.
    numbered = numbers == list(range(1, len(names) + 1)) or (rising and delimiter == " ")
    named = first_line.startswith('"') or not count_values(names)
    return numbered or (named and len(set(names)) == len(names))


def _candidate(
    lines: list[str], at: int, wanted: set[str], options: ReadOptions, blank: TextLayout
) -> tuple[TextLayout, bool]:
    """The layout if line `at` is the header, and whether the rows below bear that out."""
    header, after = lines[at], lines[at + 1 : at + 200]
    below = [line for line in after if line.strip() and line[:2] not in ("# ", "##")] or [""]
    delimiter = options.delimiter or _delimiter(header, below[0])
    if delimiter is None:
        return blank, False
    delimited = (any(mark in _QUOTED.sub("", line) for mark in DELIMITERS) for line in below)
    title = delimiter == " " and not options.delimiter and 2 * sum(delimited) > len(below)
    if delimiter == " " and (len(header.split()) == 1 or wanted == {folded(header)}):
        delimiter = options.delimiter or (";" if options.decimal == "," else ",")
    length, names = next(split(islice(lines, at, None), delimiter), (1, []))
    if names and folded(names[0]) not in wanted:
        if delimiter == " " and (names[0] == "#" or names[0].endswith(":")):
            del names[0]
        elif folded(bare := names[0].lstrip("# ")) in wanted or header.startswith("# "):
            names[0] = bare
    rows = [row for _, row in islice(split(below[length - 1 :], delimiter), _SAMPLE_ROWS)]
    rows, named = [row for row in rows if any(row)], _extent(names)
    spelled: list[str | None] = [name or f"column_{i + 1}" for i, name in enumerate(names[:named])]
    if (
        named == len(names)
        and named > 1
        and options.header_row != 0
        and _has_row_names(rows, named, below[0], delimiter)
    ):
        names, spelled, named = ["row", *names], [None, *spelled], named + 1
    # A second table may follow, so only the rows nearest the header speak for it.
    fields = mode(map(len, rows[:9])) if rows else len(names)
    extent = mode(map(_extent, rows[:9])) if rows else named
    agrees = named <= fields and extent <= max(named, min(len(names), fields))
    shape = (len(names), fields if agrees else len(names), at + 1, at + length + 1)
    # More than half the columns have names; of two, one may be an unnamed index.
    well_named = 2 * sum(map(bool, names)) > extent or extent == named == 2
    layout = TextLayout(blank.origin, blank.unit, delimiter, tuple(spelled), *shape, rows)
    return layout, agrees and well_named and not title


def _is_data(layout: TextLayout, above: str, wanted: set[str]) -> bool:
    """Whether a header is really a row of values, even if one is spelled like a wanted name."""
    names = [name or "" for name in layout.names]
    if any(re.fullmatch(r"[-+]?\d*[.,]\d+", name) for name in set(names) - wanted):
        return True
    _, before = next(split([above], layout.delimiter), (0, []))
    if not wanted or sum(map(bool, before)) != len(names):
        return not wanted and all(map(str.isdigit, names))
    cells = (pair for row in layout.sample if row != names for pair in zip_longest(row, names))
    recurs = any(cell == name and folded(cell) in wanted for cell, name in cells)
    return recurs or any(a.isdigit() and b.isdigit() for a, b in zip(before, names, strict=False))


def _search(
    lines: list[str], filled: list[int], wanted: set[str], options: ReadOptions, blank: TextLayout
) -> tuple[TextLayout, int]:
    """The first line with the most wanted names that the rows bear out, and how many it has."""
    best, best_rank = blank, (-1, False)
    some = sorted(wanted)[:20]
    mentions = (at for at in filled if all(name in folded(lines[at]) for name in some))
    for at in (at for places in (mentions, filled) for at in islice(places, 100)):
        layout, borne_out = _candidate(lines, at, wanted, options, blank)
        if not layout.delimiter:
            continue
        rank = len(wanted & {folded(name) for name in layout.names if name}), borne_out
        if at > filled[0] and options.header_row != 0 and _is_data(layout, lines[at - 1], wanted):
            rank = 0, False
        if rank > best_rank:
            best, best_rank = layout, rank
        if rank == (len(wanted), True):
            break
    return best, best_rank[0]


def find_layout(
    data: bytes, wanted: Sequence[str], options: ReadOptions, origin: str, unit: str
) -> TextLayout:
    """The header is the first line with the wanted names that is as wide as the rows below it."""
    row, names, blank = options.header_row, set(map(folded, wanted)), TextLayout(origin, unit)
    lines = list(map(bytes.decode, islice(io.BytesIO(data), _HEAD_LINES + (row or 0))))
    if not (filled := [at for at, line in enumerate(lines) if line.strip(_NO_CONTENT)]):
        raise GramianError(f"{origin} is empty.")
    if "\0" in lines[filled[0]]:
        raise GramianError(
            f"{origin} does not look like text. Use {option('format')} or {option('encoding')}."
        )
    if row and row - 1 not in filled:
        raise GramianError(f"{origin} has no column names in {unit} {row}.")
    # A comment is the header only where no other line is.
    ranked = [row - 1] if row else filled
    if b"#" in data:
        ranked = sorted(ranked, key=lambda at: lines[at][:2] in ("# ", "##"))
    layout, found = _search(lines, ranked, set() if row == 0 else names, options, blank)
    by_position = names and all(re.fullmatch(r"column_\d+", name) for name in names)
    if row is None and by_position and found < len(names):
        layout, row = _search(lines, filled, set(), replace(options, header_row=0), blank)[0], 0
    if not layout.delimiter:
        raise GramianError(f"Cannot tell the delimiter of {origin}. Give {option('delimiter')}.")
    if row == 0:
        width = max([len(layout.names), *map(_extent, layout.sample[:9])])
        numbered = tuple(f"column_{i + 1}" for i in range(width))
        return layout._replace(names=numbered, header_line=1, body_line=1)
    if row is None and not found and count_values(map(str, layout.names)) == len(layout.names):
        raise GramianError(
            f"{layout.place(layout.header_line)} holds numbers, not names. If there is no header, "
            f"give {option('header_row')} as 0: the columns are then column_1, column_2 and so on."
        )
    return layout
