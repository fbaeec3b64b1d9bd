"""Find the table in a text file: its delimiter, its header, and where the footnotes begin."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from statistics import mode
from typing import NamedTuple

from gramian.errors import GramianError, warn
from gramian.sources.names import folded
from gramian.sources.options import ReadOptions, option

DELIMITERS = ",;\t|"
_BLANKS = DELIMITERS + ' \r\n"'
_HEAD_LINES = 1000
_COMMENT = re.compile(r"#(#| |\r?$)")
_NOTE_LABEL = re.compile(r"(foot)?notes?\b.{0,4}:|(data )?sources?\s*:|©|```", re.IGNORECASE)
_NOTE_MARK = re.compile(r"[*†‡]+\s*[^\W\d]|#(?!N/A)[^\W\d]|[^\W\d][\w ]*:(\s|$)")
_NUMBER = re.compile(r"[-+−($€£]*[.,]?\d[\d.,:/ \u00a0eE+-]*[%)]?")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


class Layout(NamedTuple):
    """The shape of a delimited table."""

    origin: str
    unit: str
    """What the user calls a line: in a spreadsheet, a row."""
    delimiter: str
    names: tuple[str, ...]
    header_fields: int
    row_fields: int
    """Differs from `header_fields` where only one of header and rows has trailing delimiters."""
    body_line: int

    def place(self, line: int) -> str:
        return f"{self.origin}, {self.unit} {line}"


def split(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, with the count of lines read so far."""
    if delimiter == " ":
        lines = (" ".join(line.split()) for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    with suppress(csv.Error):  # Reading the rows reports it, with the line.
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]


def _extent(cells: Sequence[str]) -> int:
    """The count of cells up to the last that is filled."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1]), 0)


def _delimiter(lines: Sequence[str]) -> str:
    """The delimiter of the table whose header is the first line; a space if there is none."""
    header = lines[0]
    present = "".join(mark for mark in DELIMITERS if mark in header)
    if len(present) < 2:
        return present or " "
    sample = "".join(lines[:6]) if len(header) < 2000 else header[:2000]
    try:
        return csv.Sniffer().sniff(sample, present).delimiter or present[0]
    except csv.Error:  # The rows disagree, which reading them will report.
        return max(present, key=header.count)


def _candidate(
    lines: Sequence[str], at: int, wanted: set[str], options: ReadOptions, origin: str, unit: str
) -> tuple[Layout, bool]:
    """The layout if line `at` is the header, and whether the rows below bear that out."""
    header, below = (
        lines[at],
        [line for line in lines[at + 1 : at + 200] if not _COMMENT.match(line)],
    )
    delimiter = options.delimiter or _delimiter([header, *below])
    delimited = (any(mark in line for mark in DELIMITERS) for line in below)
    title = delimiter == " " and not options.delimiter and 2 * sum(delimited) > len(below)
    if delimiter == " " and (len(header.split()) == 1 or wanted == {folded(header)}):
        delimiter = options.delimiter or (";" if options.decimal == "," else ",")
    length, names = next(split(islice(lines, at, None), delimiter), (1, []))
    if names and folded(names[0]) not in wanted:
        if delimiter == " " and (names[0] == "#" or names[0].endswith(":")):
            del names[0]
        elif folded(bare := names[0].lstrip("# ")) in wanted or _COMMENT.match(header):
            names[0] = bare
    rows = [cells for _, cells in islice(split(below[length - 1 :], delimiter), 50) if any(cells)]
    named = _extent(names)
    fields = mode(map(len, rows)) if rows else len(names)
    extent = mode(map(_extent, rows)) if rows else named
    agrees = named <= fields and extent <= max(named, min(len(names), fields))
    layout = Layout(
        origin,
        unit,
        delimiter,
        tuple(name or f"column_{i + 1}" for i, name in enumerate(names[:named])),
        len(names),
        fields if agrees else len(names),
        at + length + 1,
    )
    # More than half the columns have names; of two, one may be an unnamed index.
    well_named = 2 * sum(map(bool, names)) > extent or extent == named == 2
    return layout, agrees and well_named and not title


def find_layout(
    data: bytes, wanted: Sequence[str], options: ReadOptions, origin: str, unit: str
) -> Layout:
    """The header is the first line with the wanted names that is as wide as the rows below it."""
    most = _HEAD_LINES + (options.header_row or 0)
    lines = [line.decode() for line in islice(io.BytesIO(data), most)]
    filled = [at for at, line in enumerate(lines) if line.lstrip(_BLANKS)]
    if not filled:
        raise GramianError(f"{origin} is empty.")
    if "\0" in lines[filled[0]]:
        raise GramianError(
            f"{origin} does not look like text. Use {option('format')} or {option('encoding')}."
        )
    if options.header_row is not None:
        if options.header_row - 1 not in filled:
            raise GramianError(f"{origin} has no column names in {unit} {options.header_row}.")
        filled = [options.header_row - 1]
    names = {folded(name) for name in wanted}
    # A comment is the header only where no other line is.
    if b"#" in data:
        filled.sort(key=lambda at: bool(_COMMENT.match(lines[at])))
    mentions = (at for at in filled if _mentions(lines[at], names))
    for places in (mentions, iter(filled)):
        best, best_rank = None, (0, False)
        for at in islice(places, 100):
            layout, borne_out = _candidate(lines, at, names, options, origin, unit)
            found = len(names.intersection(map(folded, layout.names)))
            if at > filled[0] and _is_data(lines, at, layout, names):
                found, borne_out = 0, False
            elif found == len(names) and borne_out:
                return layout
            if best is None or (found, borne_out) > best_rank:
                best, best_rank = layout, (found, borne_out)
        if best is not None and best_rank[0] == len(names):
            break
    assert best is not None
    return best


def _mentions(line: str, names: set[str]) -> bool:
    text = folded(line)
    return all(name in text for name in islice(sorted(names), 20))


def _is_data(lines: Sequence[str], at: int, layout: Layout, wanted: set[str]) -> bool:
    """Whether a line is a row of values, even if one of them is spelled like a wanted name."""
    decimals = any(re.fullmatch(r"[-+]?\d*[.,]\d+", name) for name in layout.names)
    rows = [cells for _, cells in split(lines[at - 1 : at + 50], layout.delimiter)]
    if not wanted or len(rows) < 2 or sum(map(bool, rows[0])) != len(layout.names):
        return not wanted and (decimals or all(map(str.isdigit, layout.names)))
    recurs = any(
        cell == name and folded(name) in wanted
        for row in rows[2:]
        if row != rows[1]
        for cell, name in zip(row, layout.names, strict=False)
    )
    pairs = zip(rows[0], layout.names, strict=False)
    return decimals or recurs or any(a.isdigit() and b.isdigit() for a, b in pairs)


def body_end(data: bytes, line: int, layout: Layout) -> int:
    """Where the rows end in the last block, which starts at `line`: before notes and totals."""
    if _ends_with_row(data, layout):
        return len(data)
    start = data.find(b"\n", max(len(data) - 32_768, 0)) + 1 if len(data) > 65_536 else 0
    if data.count(b'"', start) % 2:
        start = 0
    raw = data[start:].split(b"\n")[:-1]
    records, begin = [], 0
    for end, cells in split((text.decode() + "\n" for text in raw), layout.delimiter):
        if not _COMMENT.match(raw[begin].decode()):
            records.append((begin, cells))
        begin = end
    if begin < len(raw):
        return len(data)
    rows = len(records)
    while rows and not _is_row(records[rows - 1][1], layout):
        rows -= 1
    firsts = [cells[0] for _, cells in records[:rows] if _is_row(cells, layout)]
    # A line that might be a row cut short stays, to be reported as one.
    while rows < len(records) and not _opens_notes(
        records[rows][1], firsts, layout, after_gap=rows > 0 and not any(records[rows - 1][1])
    ):
        firsts += records[rows][1][:1] if len(layout.names) == 1 else []
        rows += 1
    while rows and not any(records[rows - 1][1]):
        rows -= 1
    if rows > 1:
        begin, cells = records[rows - 1]
        word = next(cell for cell in cells if cell)
        if _TOTAL.fullmatch(word) and not any(word in other for _, other in records[: rows - 1]):
            place = layout.place(line + data.count(b"\n", 0, start) + begin)
            warn(f"{place}: the last row is labelled {word!r}, so it was left out.")
            rows -= 1
    if rows == len(records):
        return len(data)
    end = start + sum(len(text) + 1 for text in raw[: records[rows][0]])
    cut_short = data.startswith(b'"', end) and data.count(b'"', end) % 2
    return len(data) if cut_short else end


def _ends_with_row(data: bytes, layout: Layout) -> bool:
    """The usual case, told from the last line alone."""
    last = data[data.rfind(b"\n", 0, -1) + 1 :].decode()
    if last.count('"') % 2 or _COMMENT.match(last):
        return False
    _, cells = next(split([last], layout.delimiter), (0, []))
    return _is_row(cells, layout) and not any(map(_TOTAL.fullmatch, cells))


def _is_row(cells: Sequence[str], layout: Layout) -> bool:
    """Whether a record could be a row of data, whole or damaged."""
    filled = [cell for cell in cells if cell]
    spaced = layout.delimiter == " "
    if not filled or _NOTE_LABEL.match(" ".join(filled) if spaced else filled[0]):
        return False
    numbers = [bool(_NUMBER.fullmatch(cell)) for cell in filled]
    whole = len(cells) in (layout.header_fields, layout.row_fields)
    if whole and len(filled) > 1:
        return True
    if len(filled[0].split()) >= 4 or (spaced and 3 * sum(numbers) < len(numbers) - 2):
        return False
    return any(numbers)


def _opens_notes(
    cells: Sequence[str], firsts: Sequence[str], layout: Layout, *, after_gap: bool
) -> bool:
    """Whether a record is prose that could not begin a row like those above it."""
    filled = [cell for cell in cells if cell]
    if not filled:
        return False
    text = " ".join(filled) if layout.delimiter == " " else filled[0]
    if _NOTE_LABEL.match(text):
        return True
    if not firsts or any(first.startswith(filled[0]) for first in firsts):
        return False
    if _NOTE_MARK.match(text) and not any(map(_NOTE_MARK.match, firsts)):
        return True
    words = len(text.split())
    if not re.search(r"[^\W\d]{4}", text) or words < 2:
        return False
    if after_gap or all(_NUMBER.fullmatch(first) for first in firsts if first):
        return True
    longest = len(layout.names) if layout.delimiter == " " else max(len(f.split()) for f in firsts)
    sentence = text[0].isupper() and text.split()[-1].islower()
    return words > longest + (1 if sentence else 2)
