"""Summaries as plain text."""

import textwrap
import unicodedata

from gramian.errors import printable
from gramian.present.summary import Summary

_LINE = 100


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))


def _wrapped(line: str) -> str:
    return textwrap.fill(printable(line), _LINE, subsequent_indent="  ", break_on_hyphens=False)


def render(summary: Summary) -> str:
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
