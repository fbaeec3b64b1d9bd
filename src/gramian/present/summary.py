"""What is shown of a result, as plain values, and as plain text."""

import math
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from gramian.errors import printable

_LINE = 100


class Summary(NamedTuple):
    title: str
    lead: Sequence[str]
    """Lines above the table."""
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    """The first cell of a row is a name; the others are numbers."""
    facts: Sequence[str] = ()
    """Lines under the table."""
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        return _text(self)


def number(value: float, digits: int = 6) -> str:
    return "NaN" if math.isnan(value) else f"{value:.{digits}g}"


def probability(value: float) -> str:
    return "<1e-300" if value < 1e-300 else number(value, 3)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))


def _wrapped(line: str) -> str:
    return textwrap.fill(printable(line), _LINE, subsequent_indent="  ", break_on_hyphens=False)


def _text(summary: Summary) -> str:
    cells = [[printable(cell) for cell in row] for row in (summary.header, *summary.rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    table = []
    for row in cells:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        numbers = [gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True)]
        table.append("  ".join([row[0] + gaps[0], *numbers]).rstrip())
    table.insert(1, "-" * (sum(widths) + 2 * (len(widths) - 1)))
    sections = [
        [_wrapped(line) for line in (summary.title, *summary.lead)],
        table,
        [_wrapped(line) for line in summary.facts],
        [_wrapped(f"Note: {note}") for note in summary.notes],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)
