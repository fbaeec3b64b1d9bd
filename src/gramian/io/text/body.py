"""Which lines under the header are rows. A line that could be a row is a row."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile

import numpy as np
from numpy.typing import NDArray

from gramian.errors import GramianError, counted, warn
from gramian.io.skipped import Skip, Skipped
from gramian.io.text.blocks import TextBlock, scanned
from gramian.io.text.header import TextLayout, count_values
from gramian.io.text.numerals import NO_VALUE
from gramian.io.text.pieces import Piece, count_lines
from gramian.kernels.rowwise.delimiters import END, FIELD_COUNT
from gramian.options import ReadOptions, option

BLANK, AFTER = "empty", "after the last row"
ROW, BARE, EMPTY, COMMENT, RAGGED = range(5)
"""The kinds of record. A bare one has all its delimiters and nothing else."""

_UNDER_HEADER, _NEAR, _CONTEXT = 3, 20, 60
_LINES_IN_A_FIELD = 100_000
_NOTE_MARK = re.compile(r"^[*†‡©`]|:(\s|$)")


class Body:
    """Sorts the records of one pass over a file into rows and lines that cannot be rows."""

    def __init__(
        self, layout: TextLayout, options: ReadOptions, categories: Collection[int]
    ) -> None:
        self._layout, self._options = layout, options
        self.numeric = layout.numeric_columns()
        self._measured = [at for at in self.numeric if at not in categories]
        self._warned = options.comment is not None

    def _has_words(self, cells: list[str], columns: list[int]) -> bool:
        """Whether these columns hold words and no number, which no row does."""
        own = [cells[at] for at in columns if at < len(cells)]
        own = [c for c in own if c.strip("#") and not NO_VALUE.match(c)]
        own = [c for c in own if c not in self._options.sentinels]
        values = count_values(cells[at].lstrip("# ") for at in self.numeric if at < len(cells))
        return bool(own) and not values

    def _is_surely_row(self, cells: list[str]) -> bool:
        filled = count_values(cells) > 0 or sum(map(bool, cells)) > 1
        return filled and not self._has_words(cells, self.numeric)

    def _kinds(self, block: TextBlock) -> np.ndarray:
        layout, text = self._layout, np.frombuffer(block.data, np.uint8)
        ends, fields = block.records[END], block.records[FIELD_COUNT]
        starts, stops = np.r_[0, ends + 1][:-1], ends - (text[ends - 1] == ord("\r"))
        full = (fields == layout.header_fields) | (fields == layout.row_fields)
        if (extra := layout.row_fields - layout.header_fields) > 0:
            # Where rows end with delimiters, one that lost a field has the header's count.
            empty = text.take(stops[:, None] - 1 - np.arange(extra), mode="clip")
            empty = empty == ord(layout.delimiter)
            full &= np.where(fields == layout.row_fields, empty.all(axis=1), ~empty[:, 0])
        bare = stops - starts < fields
        kinds = np.where(full, np.where(bare, BARE, ROW), np.where(bare, EMPTY, RAGGED))
        for row in np.flatnonzero(kinds == RAGGED).tolist():
            kinds[row] = RAGGED if any(block.cells(row)) else EMPTY
        hashed = text[starts] == ord("#")
        if np.count_nonzero(hashed & full) > max(100, len(block) // 2):  # these are IDs
            hashed &= ~full | (stops - starts == 1)
        for row in np.flatnonzero(hashed).tolist():
            kinds[row] = self._kind_of_hashed(block, row, bool(full[row]))
        return kinds

    def _kind_of_hashed(self, block: TextBlock, row: int, full: bool) -> int:
        cells = block.cells(row)
        if NO_VALUE.match(cells[0]) or (not full and re.fullmatch(r"#\d+", cells[0])):
            return ROW if full else RAGGED
        if not full or cells == ["#"] or self._has_words(cells, self._measured):
            return COMMENT
        if not self._warned:
            self._warned = True
            warn(
                f"{block.place(row)} starts like a comment, but is a full row and is read as one. "
                f"To skip such lines, give {option('comment')} as '#'; to keep them quietly, as ''."
            )
        return ROW

    def _is_sentence(self, block: TextBlock, row: int) -> bool:
        """Whether a line has words for some number, and spaces after its commas as no row has."""
        cells, text = block.cells(row), block.text(row)
        spaced = ", " in text and '"' not in text and ", " not in block.text(0)
        filled = [cells[at] for at in self.numeric if not NO_VALUE.match(cells[at])]
        return spaced and self._layout.delimiter == "," and count_values(filled) < len(filled)

    def _is_prose(self, block: TextBlock, row: int, kind: int, after_gap: bool) -> bool:
        """Whether a record is words that could not be a row, nor the start of one cut short."""
        cells, sample = block.cells(row), self._layout.sample[:-1] or [[]]
        filled = [(at, cell) for at, cell in enumerate(cells) if not NO_VALUE.match(cell)]
        if not filled or (len(self._layout.names) == 1 and not self.numeric):
            return False
        (at, text), words_only = filled[0], self._has_words(cells, self.numeric)
        if kind == ROW and len(filled) > 1 and not (words_only or self._is_sentence(block, row)):
            return False
        if self._layout.delimiter == " ":
            text = " ".join(cells)
        words = sum(any(map(str.isalpha, word)) for word in text.split()) * (
            not count_values([text])
        )
        whole = [each for each in sample if len(each) > at and sum(map(bool, each)) > 1]
        longest = max((len(each[at].split()) for each in whole), default=0)
        # A name with nothing beside it may be a row whose numbers are missing.
        may_be_name = kind == ROW and not after_gap and at not in self.numeric
        if _NOTE_MARK.search(text) or words > longest + (4 if may_be_name else 1):
            return True
        if kind == ROW and not words_only and (len(filled) > 1 or words < 2):
            return False
        return words > 0 and (after_gap or (words > 1 and at in self.numeric))

    def _second_table(self, block: TextBlock, kinds: np.ndarray, gaps: list[int]) -> int | None:
        """The first gap that is followed by a title and a header, or by a header of other width."""
        for gap in gaps:
            rows = [
                r for r in range(gap, min(gap + _NEAR, len(block))) if kinds[r] in (ROW, RAGGED)
            ]
            for titles, row in enumerate(rows):
                cells, ragged = block.cells(row), kinds[row] == RAGGED
                words = self._has_words(cells, self.numeric)
                header = (words or ragged) if titles else ragged and not count_values(cells)
                if header and sum(map(bool, cells)) > 1 and row != rows[-1]:
                    return gap
                if not self._is_prose(block, row, kinds[row], True):
                    break
        return None

    def _end_of_rows(self, block: TextBlock, kinds: np.ndarray) -> int:
        """The first line of the prose that closes a file."""
        end, filled = len(block), np.flatnonzero((kinds == ROW) | (kinds == RAGGED))
        for row in filled[: -10 * _NEAR : -1].tolist():
            if self._is_prose(block, row, kinds[row], row > 0 and kinds[row - 1] in (BARE, EMPTY)):
                end = row
            elif kinds[row] == ROW and self._is_surely_row(block.cells(row)):
                break
        # Bare rows set prose apart. In a table of one column, an empty line is a bare row.
        while end and kinds[end - 1] == BARE and (end < len(block) or len(self._layout.names) < 2):
            end -= 1
        return end

    def _under_header(self, block: TextBlock, kinds: np.ndarray) -> list[int]:
        """Units, long names and the like."""

        def has_a_level(cells: list[str]) -> bool:
            later = self._layout.sample[_UNDER_HEADER:]
            texts = [(at, c) for at, c in enumerate(cells) if c and at not in self.numeric]
            return any(row[at : at + 1] == [cell] for row in later for at, cell in texts)

        def is_words(row: int) -> bool:
            cells = block.cells(row)
            ragged = kinds[row] == RAGGED and bool(self.numeric) and not count_values(cells)
            return ragged or (self._has_words(cells, self._measured) and not has_a_level(cells))

        filled = (row for row in range(len(kinds)) if kinds[row] in (ROW, RAGGED))
        return list(takewhile(is_words, islice(filled, _UNDER_HEADER)))

    def _rows(self, block: TextBlock, kinds: np.ndarray, last: bool, first: bool) -> TextBlock:
        end = self._end_of_rows(block, kinds) if last else len(block)
        under = self._under_header(block, kinds[:end]) if first else []
        kinds[under] = kinds[end:] = ROW
        if (ragged := kinds == RAGGED).any():
            raise _ragged(block, int(ragged.argmax()))
        causes: dict[str, Sequence[int] | NDArray[np.intp]] = {
            "under the header": under,
            BLANK: np.flatnonzero(kinds == EMPTY),
            "comment": np.flatnonzero(kinds == COMMENT),
            AFTER: np.arange(end, len(block)),
        }
        bare = Skipped(empty_rows=int(np.count_nonzero(kinds == BARE)))
        return replace(block, last=last, skipped=bare).without(causes)

    def blocks(self, pieces: Iterator[Piece]) -> Iterator[TextBlock]:
        layout, comment = self._layout, self._options.comment
        rest, line = b"", layout.body_line
        for number, piece in enumerate(pieces):
            data = rest + (piece.data if number else piece.data.split(b"\n", line - 1)[-1])
            if comment:
                data = re.sub(rb"(?m)^%b.*" % re.escape(comment.encode()), b"#", data)
            lines, first = count_lines(data), line == layout.body_line
            block, unusual = scanned(data, lines, line, layout)
            block, kinds = replace(block, share=piece.share), np.zeros(len(block), np.int8)
            if unusual := unusual or layout.row_fields > layout.header_fields:
                kinds = self._kinds(block)
                empty = np.r_[True, (kinds == BARE) | (kinds == EMPTY)]
                gaps = np.flatnonzero(empty[1:] & ~empty[:-1])[-1000:].tolist()
                if (gap := self._second_table(block, kinds, gaps)) is not None:
                    end = line + lines + sum(count_lines(later.data) for later in pieces) - 1
                    warn(f"{block.place(gap)}: the rows end here. The table below was skipped.")
                    skip = Skipped.at([Skip(layout.origin, block.line(gap), end, AFTER)])
                    block = self._rows(block.only(np.arange(gap)), kinds[:gap], True, first)
                    yield replace(block, skipped=block.skipped.plus(skip))
                    return
                if not piece.last and gaps and gaps[-1] > len(block) - _NEAR:
                    kinds = kinds[: max(gaps[-1] - _CONTEXT, 0)]  # the next piece will tell
                    block = block.only(np.arange(len(kinds)))
            after = block.last_line(len(block) - 1) + 1 if block else line
            left, line = line + lines - after, after
            if left and (piece.last or left > _LINES_IN_A_FIELD):
                raise GramianError(f"{layout.place(line)}: a quote is never closed.")
            rest = b"\n".join(data.rsplit(b"\n", left + 1)[-left - 1 :]) if left else b""
            if unusual or first or piece.last:
                block = self._rows(block, kinds, piece.last, first)
            yield block


def _ragged(block: TextBlock, row: int) -> GramianError:
    layout, fields = block.layout, int(block.records[FIELD_COUNT, row])
    expected = f"the header has {layout.header_fields}"
    if layout.row_fields > layout.header_fields:
        expected += " and other rows end with a delimiter after as many"
    advice = "" if row else f" Check {option('delimiter')} and {option('header_row')}."
    return GramianError(
        f"{block.place(row)} has {counted(fields, 'field')}, but {expected}.{advice}"
    )
