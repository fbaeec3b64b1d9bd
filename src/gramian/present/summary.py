"""What is shown of a result, as plain values, and as plain text."""

import math
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from gramian.errors import printable

FOLDED_PAST = 20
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
    terms: Sequence[str | None] = ()
    """For the first rows, the term that each may be folded into."""
    folded_as: str = "..."
    footer: int = 0
    """How many of the last rows stand under a rule."""

    def folded(self) -> "Summary":
        """With one row for each term of very many coefficients."""
        sizes = Counter(term for term, row in zip(self.terms, self.rows, strict=False) if row[0])
        large = [term for term, size in sizes.items() if term and size > FOLDED_PAST]
        if not large:
            return self
        rows, lines = list[Sequence[str]](), dict[str | None, list[str]]()
        for term, row in zip_longest(self.terms, self.rows):
            if term not in large:
                rows.append(row)
                continue
            if term not in lines:
                lines[term] = [f"{term} ({sizes[term]:,} coefficients)", *[""] * (len(row) - 1)]
                rows.append(lines[term])
            for number in (number for number, cell in enumerate(row) if number and cell):
                lines[term][number] = self.folded_as
        return self._replace(rows=rows, terms=())

    def __repr__(self) -> str:
        return as_text(self, True)


def number(value: float, digits: int = 6) -> str:
    return "NaN" if math.isnan(value) else f"{value:.{digits}g}"


def without_exponent(value: float, digits: int) -> str:
    """With so many significant digits, and all of the whole part."""
    if not (value and 1e-20 < abs(value) < 1e20):
        return number(value, digits)
    power = int(f"{value:.{digits - 1}e}".partition("e")[2])
    text = f"{value:.{max(digits - 1 - power, 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def degrees(value: float) -> str:
    """Degrees of freedom, which need not be whole."""
    if isinstance(value, int):
        return f"{value:,}"
    return "NaN" if math.isnan(value) else f"{value:,.2f}".removesuffix(".00")


def probability(value: float) -> str:
    return "<1e-300" if value < 1e-300 else number(value, 3)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))


def _wrapped(line: str) -> str:
    return textwrap.fill(printable(line), _LINE, subsequent_indent="  ", break_on_hyphens=False)


def _hung(column: Sequence[str]) -> list[str]:
    """Stars hang to the right of the numbers."""
    stars = [len(cell) - len(cell.rstrip("*")) for cell in column]
    most = max(stars)
    return [cell + " " * (most - own) for cell, own in zip(column, stars, strict=True)]


def as_text(whole: Summary, fold: bool) -> str:
    summary = whole.folded() if fold else whole
    if summary is not whole:
        note = "To see every coefficient, use to_text(fold=False) (--all-levels)."
        summary = summary._replace(notes=(*summary.notes, note))
    names, *others = zip(summary.header, *summary.rows, strict=True)
    cells = [list(map(printable, row)) for row in zip(names, *map(_hung, others), strict=True)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    table = []
    for row in cells:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        numbers = [gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True)]
        table.append("  ".join([row[0] + gaps[0], *numbers]).rstrip())
    table.insert(1, rule := "-" * (sum(widths) + 2 * (len(widths) - 1)))
    if summary.footer:
        table.insert(-summary.footer, rule)
    sections = [
        [_wrapped(line) for line in (summary.title, *summary.lead)],
        table,
        [_wrapped(line) for line in summary.facts],
        [_wrapped(f"Note: {note}") for note in summary.notes],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)
