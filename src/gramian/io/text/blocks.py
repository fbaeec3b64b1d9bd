"""Blocks of whole records that know their lines, and whose fields Polars parses.

Polars pads short rows, overlooks long rows and knows no line numbers, so a kernel finds them.
"""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gramian.errors import GramianError
from gramian.io.lazy_polars import pl
from gramian.io.skipped import NOTHING, Skip, Skipped
from gramian.io.text.header import TextLayout, split
from gramian.kernels.rowwise.delimiters import END, FIELD_COUNT, LINE_NUMBER, scan_records

Positions = NDArray[np.int32]


@dataclass(frozen=True)
class TextBlock:
    data: bytes
    records: Positions
    """As `kernels.rowwise.delimiters` describes them."""
    first_line: int
    layout: TextLayout
    share: float | None = None
    last: bool = False
    skipped: Skipped = NOTHING
    floats: dict[int, pl.Series] = field(default_factory=dict, init=False)
    """Columns that were parsed already, in the search for totals."""

    def __len__(self) -> int:
        return int(self.records.shape[1])

    def line(self, row: int) -> int:
        return self.first_line + int(self.records[LINE_NUMBER, row])

    def last_line(self, row: int) -> int:
        return self.line(row) + self.text(row).count("\n") - 1

    def place(self, row: int) -> str:
        return self.layout.place(self.line(row))

    def start(self, row: int) -> int:
        return int(self.records[END, row - 1]) + 1 if row else 0

    def text(self, row: int) -> str:
        return self.data[self.start(row) : self.start(row + 1)].decode()

    def cells(self, row: int) -> list[str]:
        return next(split([self.text(row).rstrip("\r\n\x1a")], self.layout.delimiter), (0, []))[1]

    def runs(self, rows: Sequence[int] | NDArray[np.intp]) -> list[tuple[int, int]]:
        """Increasing rows as (start, stop) of those that stand together in the file."""
        rows = np.asarray(rows, np.intp)
        apart = (np.diff(rows) > 1) | (np.diff(self.records[LINE_NUMBER, rows]) > 1)
        edges = np.flatnonzero(np.r_[True, apart, True]) if len(rows) else rows
        return list(zip(rows[edges[:-1]].tolist(), (rows[edges[1:] - 1] + 1).tolist(), strict=True))

    def only(self, rows: NDArray[np.intp]) -> Self:
        ends, records = self.records[END], self.records[:, rows]
        records[END] = np.cumsum(ends[rows] - np.where(rows, ends[rows - 1], -1)) - 1
        bounds = np.append(0, ends + 1)[np.array(self.runs(rows), np.intp)].tolist()
        data = b"".join([self.data[start:stop] for start, stop in bounds])
        return replace(self, data=data, records=records)

    def without(self, causes: Mapping[str, Sequence[int] | NDArray[np.intp]]) -> Self:
        """Less the rows that are listed by cause, which go into the account."""
        kept, places = np.ones(len(self), bool), []
        for cause, rows in causes.items():
            for start, stop in self.runs(rows) if len(rows) else ():
                lines = self.line(start), self.last_line(stop - 1)
                places.append(Skip(self.layout.origin, *lines, cause))
                kept[start:stop] = False
        if not places:
            return self
        skipped = self.skipped.plus(Skipped.at(sorted(places)))
        return replace(self.only(np.flatnonzero(kept)), skipped=skipped)

    def parse(self, types: Mapping[int, str], missing: Mapping[int, str]) -> list[pl.Series]:
        """The columns at these positions, as the Polars types named or, failing that, as text."""
        if not (types and len(self)):
            return [pl.Series(dtype=pl.String) for _ in types]
        if not missing and all(
            kind == "Float64" and at in self.floats for at, kind in types.items()
        ):
            return [self.floats[at] for at in types]
        width = max(int(self.records[FIELD_COUNT, 0]), len(self.layout.names))
        query = pl.scan_csv(
            self.data,
            has_header=False,
            separator=self.layout.delimiter,
            schema={str(i): getattr(pl, types.get(i, "String")) for i in range(width)},
            quote_char='"' if b'"' in self.data else None,
            null_values={str(at): text for at, text in missing.items()} or None,
            truncate_ragged_lines=True,
        )
        try:
            frame = query.select(pl.nth(list(types))).collect()
        except pl.exceptions.PolarsError as error:
            if set(types.values()) != {"String"}:
                return self.parse(dict.fromkeys(types, "String"), {})
            raise GramianError(f"Cannot read the rows from {self.place(0)} on: {error}") from None
        if frame.height != len(self):
            raise GramianError(f"Cannot tell the rows apart from {self.place(0)}.")
        return list(frame.get_columns())


def _scan(data: bytes, lines: int, layout: TextLayout) -> tuple[Positions | None, bool]:
    text, records = np.frombuffer(data, np.uint8), np.empty((3, lines), np.int32)
    found, unusual = scan_records(text, ord(layout.delimiter), layout.header_fields, records)
    return None if found < 0 else records[:, :found], unusual > 0


def _requoted(data: bytes, delimiter: str) -> bytes:
    """Rewrite whole records with inch marks or padded quotes, which Polars would split wrongly."""
    lines, out = io.StringIO(data.decode()).readlines(), io.StringIO()
    # A record whose quote is still open takes in the added last line.
    reader = csv.reader([*lines, "\n"], delimiter=delimiter, skipinitialspace=True)
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n")
    with suppress(csv.Error):
        for cells in reader:
            if reader.line_num <= len(lines):
                writer.writerow(cells)
    return out.getvalue().encode()


def scanned(data: bytes, lines: int, line: int, layout: TextLayout) -> tuple[TextBlock, bool]:
    """The whole records of these lines, and whether any of them is not plainly a row."""
    if layout.delimiter == " ":
        data = b"\n".join([b" ".join(each.split()) for each in data.split(b"\n")])
    records, unusual = _scan(data, lines, layout)
    if records is None:
        data = _requoted(data, layout.delimiter)
        records, unusual = _scan(data, lines, layout)
        assert records is not None
    end = int(records[END, -1]) + 1 if records.size else 0
    return TextBlock(data[:end], records, line, layout), unusual
