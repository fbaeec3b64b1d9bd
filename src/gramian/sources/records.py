"""Check the records of a delimited block, and have Polars parse their fields."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian.errors import GramianError
from gramian.kernels.delimiters import END, FIELD_COUNT, LINE_NUMBER, scan_records
from gramian.sources.blocks import Block, count
from gramian.sources.fork import polars
from gramian.sources.layout import Layout
from gramian.sources.options import option

Positions = NDArray[np.int32]
Missing = Mapping[int, Sequence[str]]


def _scan(data: bytes, lines: int, layout: Layout) -> tuple[Positions | None, bool]:
    """The records, or None if the quoting is irregular; and whether any needs a closer look."""
    text, records = np.frombuffer(data, np.uint8), np.empty((3, lines), np.int32)
    found, unusual = scan_records(text, ord(layout.delimiter), layout.header_fields, records)
    return None if found < 0 else records[:, :found], unusual > 0


def _requoted(data: bytes, first_line: int, layout: Layout) -> tuple[bytes, Positions]:
    """Rewrite records with inch marks or padded quotes, which Polars would split wrongly."""
    source = (
        "\n" if line.startswith("# ") else line for line in io.StringIO(data.decode() + '\n""')
    )
    reader = csv.reader(source, delimiter=layout.delimiter, skipinitialspace=True)
    out = io.StringIO()
    writer = csv.writer(out, delimiter=layout.delimiter, lineterminator="\n")
    lines, cells = [0], [""]
    try:
        for cells in reader:
            writer.writerow(cells)
            lines.append(reader.line_num)
    except csv.Error:
        cells = []
        lines.append(0)
    # The added last record comes through only if every quote was closed.
    if cells != [""]:
        raise GramianError(f"{layout.place(first_line + lines[-2])}: a quote is never closed.")
    return out.getvalue().encode()[:-3], np.array(lines[:-2], np.int32)


class Records:
    """The rows of a block, without empty rows and comments, each with the right number of fields.

    Polars pads short rows, overlooks long ones and knows no line numbers, so they are found here.
    """

    def __init__(self, block: Block, layout: Layout) -> None:
        self._block, self._layout = block, layout
        self._data, self._fields = block.data, layout.header_fields
        self.lines: Sequence[int] | NDArray[np.intp] = range(block.line, block.line + block.lines)

    def parse(self, types: Mapping[int, str], missing: Missing | None = None) -> list[Any]:
        """The columns at the given positions, as the Polars types named or, failing that, as text.

        This also sets `lines` to the line on which each row starts.
        """
        self._check()
        return self._parse(types, missing)

    def _check(self) -> None:
        block, layout, data = self._block, self._layout, self._block.data
        if layout.delimiter == " ":
            data = b"\n".join([b" ".join(line.split()) for line in data.split(b"\n")])
        records, unusual = _scan(data, block.lines, layout)
        if records is None:
            data, own_lines = _requoted(data, block.line, layout)
            records, unusual = _scan(data, count(data, "\n"), layout)
            assert records is not None
            records[LINE_NUMBER] = own_lines
        self._data, ends, fields = data, records[END], records[FIELD_COUNT]
        if len(ends) < block.lines:
            self.lines = records[LINE_NUMBER].astype(np.intp) + block.line
        if not unusual and layout.row_fields <= layout.header_fields:
            return
        lines = records[LINE_NUMBER].astype(np.intp) + block.line
        text = np.frombuffer(data, np.uint8)
        starts = np.concatenate(([0], ends + 1))[:-1]
        stops = ends - (text[ends - 1] == 13)
        skipped = stops - starts < fields
        regular, hashed = self._regular(text, stops, fields), text[starts] == ord("#")
        # Rows may start with #12 or #N/A; where none does, so may a comment.
        any_word = not (hashed & regular).any()
        for row in np.flatnonzero(hashed):
            opening = data[starts[row] + 1 : starts[row] + 3]
            skipped[row] = opening[0] in b" #\r\n" or (any_word and opening.isalpha())
        for row in np.flatnonzero(~(regular | skipped)):
            if data[starts[row] : ends[row]].strip(f'{layout.delimiter} \t\r"\x1a'.encode()):
                raise self._ragged(int(row), int(fields[row]))
            skipped[row] = True
        if skipped.any():
            gaps = np.flatnonzero(skipped)
            runs = zip([0, *(ends[gaps] + 1)], [*starts[gaps], len(data)], strict=True)
            data = b"".join([data[start:stop] for start, stop in runs])
            self.lines, fields = lines[~skipped], fields[~skipped]
        self._data = data
        self._fields = int(fields[0]) if len(fields) else layout.header_fields

    def _regular(self, text: NDArray[np.uint8], stops: Positions, fields: Positions) -> Any:
        layout = self._layout
        extra = layout.row_fields - layout.header_fields
        if extra <= 0:
            return (fields == layout.header_fields) | (fields == layout.row_fields)
        # Where rows end with delimiters, one that lost a field has the header's count.
        empty = text.take(stops[:, None] - 1 - np.arange(extra), mode="clip") == ord(
            layout.delimiter
        )
        return np.where(
            empty[:, 0],
            (fields == layout.row_fields) & empty.all(axis=1),
            fields == layout.header_fields,
        )

    def _ragged(self, row: int, fields: int) -> GramianError:
        layout = self._layout
        expected = f"the header has {layout.header_fields}"
        if layout.row_fields > layout.header_fields:
            expected += " and other rows end with a delimiter after as many"
        first = self.lines[row] == layout.body_line
        advice = f" Check {option('delimiter')} and {option('header_row')}." if first else ""
        return GramianError(
            f"{layout.place(self.lines[row])} has {fields} field{'s' * (fields != 1)}, "
            f"but {expected}.{advice}"
        )

    def _parse(self, types: Mapping[int, str], missing: Missing | None) -> list[Any]:
        pl = polars()
        if not (types and len(self.lines)):
            return [pl.Series(dtype=pl.String) for _ in types]
        schema = {str(i): getattr(pl, types.get(i, "String")) for i in range(self._fields)}
        # Polars takes one spelling a column; any other sends the block through text.
        nulls = {str(i): s[0] for i, s in (missing or {}).items() if s and types[i] != "String"}
        query = pl.scan_csv(
            self._data,
            has_header=False,
            separator=self._layout.delimiter,
            schema=schema,
            quote_char='"' if b'"' in self._data else None,
            null_values=nulls or None,
            truncate_ragged_lines=True,
        )
        try:
            frame = query.select(pl.nth(list(types))).collect()
        except pl.exceptions.PolarsError as error:
            if set(types.values()) != {"String"}:
                return self._parse(dict.fromkeys(types, "String"), None)
            place = self._layout.place(self.lines[0])
            raise GramianError(f"Cannot read the rows from {place} on: {error}") from None
        if frame.height != len(self.lines):
            raise GramianError(
                f"Cannot tell the rows apart from {self._layout.place(self.lines[0])}."
            )
        return list(frame.get_columns())
