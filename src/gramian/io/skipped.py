"""The account of the lines and files that were not taken as rows."""

from __future__ import annotations

from typing import NamedTuple

from gramian.pickles import portable

MOST_PLACES = 1000


@portable
class Skip(NamedTuple):
    """A run of lines, counted from 1, that were skipped for one cause."""

    file: str
    first: int
    last: int
    cause: str


class Skipped(NamedTuple):
    lines: int = 0
    places: tuple[Skip, ...] = ()
    """The first `MOST_PLACES` of them."""
    files: tuple[tuple[str, str], ...] = ()
    """Each file that was not read, with the cause."""
    empty_rows: int = 0
    """Rows of bare delimiters. They are dropped as missing, but their loss is no news."""

    @classmethod
    def at(cls, places: list[Skip]) -> Skipped:
        lines = sum(place.last - place.first + 1 for place in places)
        return cls(lines, tuple(places[:MOST_PLACES]))

    def plus(self, other: Skipped) -> Skipped:
        if not any(other):
            return self
        places = (self.places + other.places)[:MOST_PLACES]
        empty_rows = self.empty_rows + other.empty_rows
        return Skipped(self.lines + other.lines, places, self.files + other.files, empty_rows)


NOTHING = Skipped()
