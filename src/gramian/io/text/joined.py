"""Parse many small text files at once, if they are plainly like the first.

Examining a file takes several times as long as parsing a thousand rows. So this only screens:
a file that could have anything but rows under the same header is left to be read by itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from gramian.errors import GramianError
from gramian.io.chunk import Chunk, Partition, Request
from gramian.io.columns import Field
from gramian.io.lazy_polars import pl
from gramian.io.text.blocks import TextBlock, scanned
from gramian.io.text.cells import NumberStyle, Spelling, convert, settle
from gramian.io.text.header import TextLayout
from gramian.io.text.numerals import is_numeral
from gramian.io.text.pieces import count_lines, have_blocks_reused
from gramian.io.text.totals import may_end_oddly

_LEVELS_SEEN = 400
_PLAIN = {("number", "Float64"), ("number", "Int64"), ("label", "String")}


def _place(paths: Sequence[str], starts: Sequence[int], row: int) -> str:
    number = int(np.searchsorted(starts, row + starts[0], "right")) - 1
    return f"{paths[number]}, line {row + starts[0] - starts[number] + 2}"


@dataclass(frozen=True)
class Pattern:
    """How the first file was read."""

    header: bytes
    layout: TextLayout
    style: NumberStyle
    request: Request
    positions: Mapping[str, int]
    spellings: Mapping[str, Spelling]

    @property
    def _numeric(self) -> list[int]:
        """The columns of numbers, without those of dates."""
        first = self.layout.sample[0]
        return [
            at
            for at in self.layout.numeric_columns()
            if at < len(first) and (is_numeral(first[at]) or first[at] in ("", "NA"))
        ]

    @property
    def is_plain(self) -> bool:
        layout, options = self.layout, self.style.options
        if (
            layout.unit != "line"
            or layout.body_line != 2
            or layout.header_fields != layout.row_fields
            or None in layout.names
        ):
            return False
        if self.request.verbatim or options.comment or options.encoding or options.decimal:
            return False
        return (
            layout.delimiter in (",", "\t", "|")
            and self.style.decimal != ","
            and all(
                (each.kind, each.parser) in _PLAIN and each.form in (None, ".") and not each.doubt
                for each in self.spellings.values()
            )
            and bool(layout.sample and self._numeric)
        )

    def _body(self, path: str) -> TextBlock | None:
        """None unless each line under the same header is a full record."""
        try:
            data = Path(path).read_bytes()
            data.isascii() or data.decode()
        except (OSError, UnicodeError):
            return None
        if not data.startswith(self.header) or not (data := data[len(self.header) :]):
            return None
        data += b"" if data.endswith(b"\n") else b"\n"
        block, unusual = scanned(data, lines := count_lines(data), 2, self.layout)
        return None if unusual or len(block) != lines else block

    def _parsed(self, blocks: list[TextBlock], numeric: list[int]) -> dict[int, pl.Series] | None:
        """None if a column of numbers has anything else."""
        types, nulls = dict.fromkeys(numeric, "Float64"), dict.fromkeys(numeric, "NA")
        for name, spelling in self.spellings.items():
            types[at := self.positions[name]] = spelling.parser
            nulls[at] = spelling.missing[0] if spelling.missing else "NA"
        nulls = {at: text for at, text in nulls.items() if types[at] != "String"}
        data, records = b"".join(b.data for b in blocks), np.hstack([b.records for b in blocks])
        try:
            cells = TextBlock(data, records, 2, self.layout).parse(types, nulls)
        except GramianError:
            return None
        found = {at: column.rechunk() for at, column in zip(types, cells, strict=True)}
        return found if all(found[at].dtype != pl.String for at in nulls) else None

    def _are_rows(
        self, blocks: list[TextBlock], cells: dict[int, pl.Series], numeric: list[int]
    ) -> list[bool]:
        """For each file: no note or total can stand at its edges, and no column is empty."""
        odd = may_end_oddly(
            blocks, [cells[at].cast(pl.Float64, strict=False).to_numpy() for at in numeric]
        )
        firsts = np.cumsum([0, *map(len, blocks[:-1])])
        for at in self.positions.values():
            odd |= np.logical_and.reduceat(self._gaps(cells[at]), firsts)
        return list(~odd)

    def _gaps(self, cells: pl.Series) -> np.ndarray:
        if cells.dtype == pl.String:
            return cells.is_in(list(self.style.no_labels)).fill_null(True).to_numpy()
        return np.asarray(np.isnan(cells.to_numpy()))

    def _field(self, name: str, paths: list[str], starts: list[int]) -> Field:
        place = partial(_place, paths, starts)
        return Field(name, name in self.request.categories, place, self.request.lenient)

    def _warn_of_levels(
        self, cells: dict[int, pl.Series], paths: list[str], starts: list[int]
    ) -> None:
        """Settling a column is what warns of doubtful levels, as in a file read by itself."""
        for name in (name for name, each in self.spellings.items() if each.kind == "label"):
            own = cells[self.positions[name]][starts[0] : starts[-1]]
            levels = own.unique(maintain_order=True).head(_LEVELS_SEEN)
            settle(levels, self._field(name, paths, starts), self.style)

    def _chunk(self, cells: dict[int, pl.Series], paths: list[str], starts: list[int]) -> Chunk:
        place, rows, columns = partial(_place, paths, starts), starts[-1] - starts[0], {}
        for name, spelling in self.spellings.items():
            field = self._field(name, paths, starts)
            own = cells[self.positions[name]].slice(starts[0], rows)
            columns[name] = convert(own, spelling, field, self.style)
        origin = paths[0] if len(paths) == 1 else f"{paths[0]} to {paths[-1]}"
        return Chunk(columns, rows, origin, place, None, 1.0)

    def read(self, paths: Sequence[str]) -> Iterator[tuple[range, Partition | None]]:
        """Runs of files by number, each with its rows, or None if they must be read one by one."""
        have_blocks_reused()
        bodies = {n: body for n, path in enumerate(paths) if (body := self._body(path)) is not None}
        blocks, numeric = list(bodies.values()), self._numeric
        if not blocks or (cells := self._parsed(blocks, numeric)) is None:
            yield range(len(paths)), None
            return
        are_rows = dict(zip(bodies, self._are_rows(blocks, cells, numeric), strict=True))
        starts = np.cumsum([0, *(len(bodies.get(n, ())) for n in range(len(paths)))]).tolist()
        for joined, numbers in groupby(range(len(paths)), lambda n: are_rows.get(n, False)):
            first, last = (run := list(numbers))[0], run[-1] + 1
            if not joined:
                yield range(first, last), None
                continue
            own = list(paths[first:last]), starts[first : last + 1]
            self._warn_of_levels(cells, *own)
            yield range(first, last), partial(self._chunk, cells, *own)
