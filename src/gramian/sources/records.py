"""Check the records of a delimited block, and have Polars parse their fields."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian.errors import GramianError
from gramian.sources.blocks import TILE, Block, count
from gramian.sources.fork import polars
from gramian.sources.layout import Layout
from gramian.sources.options import option

Bits = NDArray[np.uint64]
Positions = NDArray[np.intp]
Missing = Mapping[int, Sequence[str]]
_ONE = np.uint64(1)


def _bits(text: NDArray[np.uint8], mark: str) -> Bits:
    """One bit for each byte, set where it is `mark`."""
    packed = np.zeros(len(text) // 64 * 8 + 8, np.uint8)
    for start in range(0, len(text), TILE):
        tile = np.packbits(text[start : start + TILE] == ord(mark), bitorder="little")
        packed[start // 8 : start // 8 + len(tile)] = tile
    return packed.view("<u8")


def _before(bits: Bits, positions: Positions) -> Positions:
    """How many bits are set before each position."""
    words = positions >> 6
    later = np.bitwise_count(bits[words] >> (positions & 63).astype(np.uint64))
    counts: Positions = np.cumsum(np.bitwise_count(bits), dtype=np.intp)[words] - later
    return counts


def _quoted(quotes: Bits) -> Bits:
    """The bits from each opening quote up to its closing quote: a running exclusive or."""
    inside = quotes.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        inside ^= inside << np.uint64(shift)
    inside[1:] ^= -np.bitwise_xor.accumulate(inside >> np.uint64(63))[:-1]
    return inside


def _following(bits: Bits) -> Bits:
    """The bytes that follow those marked."""
    shifted = bits << _ONE
    shifted[1:] |= bits[:-1] >> np.uint64(63)
    return shifted


def _scan(data: bytes, delimiter: str) -> tuple[Positions, Positions, Positions] | None:
    """Each record's end, field count and line (from 0); None if the quoting is irregular."""
    text = np.frombuffer(data, np.uint8)
    ends, marks = np.flatnonzero(text == 10), _bits(text, delimiter)
    lines = np.arange(len(ends))
    if b'"' in data:
        quotes = _bits(text, '"')
        inside = _quoted(quotes)
        edges = marks | quotes | _bits(text, "\n")
        may_open = _following(edges)
        may_open[0] |= _ONE
        after_closing = _following(quotes & ~inside) & ~edges
        if after_closing.any():
            after_closing &= ~_bits(text, "\r")
        if inside[-1] >> np.uint64(63) or (quotes & inside & ~may_open | after_closing).any():
            return None
        marks &= ~inside
        outside = np.flatnonzero(inside[ends >> 6] >> (ends & 63).astype(np.uint64) & _ONE == 0)
        ends, lines = ends[outside], np.concatenate(([0], outside[:-1] + 1))
    return ends, np.diff(_before(marks, ends), prepend=0) + 1, lines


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
    return out.getvalue().encode()[:-3], np.array(lines[:-2], np.intp)


class Records:
    """The rows of a block, without empty rows and comments, each with the right number of fields.

    Polars pads short rows, overlooks long ones and knows no line numbers, so they are found here.
    """

    def __init__(self, block: Block, layout: Layout) -> None:
        self._block, self._layout = block, layout
        self._data, self._fields = block.data, layout.header_fields
        self.lines: Sequence[int] | Positions = range(block.line, block.line + block.lines)

    def parse(self, types: Mapping[int, str], missing: Missing | None = None) -> list[Any]:
        """The columns at the given positions, as the Polars types named or, failing that, as text.

        This also sets `lines` to the line on which each row starts.
        """
        layout, data, last = self._layout, self._data, self._fields - 1
        # Without quotes and comments, a short row shows as a null in the last column. A long one
        # stops Polars if it reads every column, and otherwise shows in the total of delimiters.
        if (
            last in types
            and last > 0
            and layout.delimiter != " "
            and layout.row_fields == layout.header_fields
            and b'"' not in data
            and b"#" not in data
            and (len(types) > last or count(data, layout.delimiter) == last * len(self.lines))
        ):
            with suppress(GramianError):
                columns = self._parse(types, missing, checked=False)
                if columns[list(types).index(last)].has_nulls():
                    self._check()
                if self._data is data:
                    return columns
                return self._parse(types, missing)
        self._check()
        return self._parse(types, missing)

    def _check(self) -> None:
        block, layout, data = self._block, self._layout, self._block.data
        if layout.delimiter == " ":
            data = b"\n".join([b" ".join(line.split()) for line in data.split(b"\n")])
        lines = None
        if (scan := _scan(data, layout.delimiter)) is None:
            data, lines = _requoted(data, block.line, layout)
            scan = _scan(data, layout.delimiter)
        assert scan is not None
        ends, fields = scan[:2]
        self.lines = lines = (scan[2] if lines is None else lines) + block.line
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

    def _parse(
        self, types: Mapping[int, str], missing: Missing | None, checked: bool = True
    ) -> list[Any]:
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
            quote_char='"' if checked else None,
            null_values=nulls or None,
            truncate_ragged_lines=checked,
        )
        try:
            frame = query.select(pl.nth(list(types))).collect()
        except pl.exceptions.PolarsError as error:
            if set(types.values()) != {"String"}:
                return self._parse(dict.fromkeys(types, "String"), None, checked)
            place = self._layout.place(self.lines[0])
            raise GramianError(f"Cannot read the rows from {place} on: {error}") from None
        if frame.height != len(self.lines):
            raise GramianError(
                f"Cannot tell the rows apart from {self._layout.place(self.lines[0])}."
            )
        return list(frame.get_columns())
