"""What is shown of a result, as plain values that each format renders in its own way."""

import math
from collections.abc import Sequence
from typing import NamedTuple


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
        from gramian.present.text import render

        return render(self)


def number(value: float, digits: int = 6) -> str:
    return "NaN" if math.isnan(value) else f"{value:.{digits}g}"


def probability(value: float) -> str:
    return "<1e-300" if value < 1e-300 else number(value, 3)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
