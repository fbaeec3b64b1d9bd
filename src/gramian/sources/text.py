"""Tables whose cells are text: delimited files, JSON Lines and spreadsheets."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

from gramian.errors import GramianError
from gramian.sources.blocks import Block
from gramian.sources.cells import AmbiguousError, Spelling, Style, convert, decimal_mark, settle
from gramian.sources.chunk import Chunk, Partition, Request
from gramian.sources.columns import Field
from gramian.sources.fork import polars
from gramian.sources.json_lines import JsonRecords
from gramian.sources.layout import Layout, body_end, find_layout, split
from gramian.sources.memory import read_twice
from gramian.sources.names import locate
from gramian.sources.options import ReadOptions
from gramian.sources.records import Records

_SAMPLE_ROWS = 400
_PIPE_LOOK_AHEAD = 12


class TextFile:
    """A table in blocks of text, which `blocks` reads from the start."""

    def __init__(
        self,
        blocks: Callable[[], Iterator[Block]],
        origin: str,
        wanted: Sequence[str],
        options: ReadOptions,
        *,
        repeatable: bool = True,
        json_lines: bool = False,
        unit: str = "line",
    ) -> None:
        self.origin, self.repeatable, self._blocks = origin, repeatable, blocks
        stream = blocks()
        first = next(stream)
        self._unread: Iterator[Block] | None = chain([first], stream)
        self._records: type[Records | JsonRecords] = Records
        if json_lines or (options.format is None and first.data.lstrip()[:2] == b'{"'):
            self._records, self._style = JsonRecords, Style(options, ".")
            layout = Layout(origin, unit, "", (), 0, 0, 1)
            self._layout = layout._replace(names=JsonRecords(first, layout).keys())
        else:
            self._layout = layout = find_layout(first.data, wanted, options, origin, unit)
            head = islice(io.BytesIO(first.data), layout.body_line - 1, layout.body_line + 100)
            rows = split((line.decode() for line in head), layout.delimiter)
            cells = islice((cell for _, row in rows for cell in row), 2000)
            self._style = Style(options, decimal_mark(cells), layout.delimiter == ";")
        self.names = self._layout.names

    def _body(self, blocks: Iterator[Block]) -> Iterator[Block]:
        layout = self._layout
        for block in blocks:
            if block.line < layout.body_line:
                data = block.data.split(b"\n", layout.body_line - block.line)[-1]
                block = block.holding(data, layout.body_line)
            if block.last and self._records is Records:
                end = body_end(block.data, block.line, layout)
                block = block.holding(block.data[:end], block.line)
            if block.data:
                yield block

    def partitions(self, request: Request) -> Iterator[Partition]:
        positions = locate(self.names, (*request.columns, *request.verbatim), self.origin)
        if self._unread is None and not self.repeatable:
            raise read_twice(self.origin)
        blocks, self._unread = self._unread or self._blocks(), None
        return self._partitions(self._body(blocks), request, positions)

    def _partitions(
        self, blocks: Iterator[Block], request: Request, positions: Mapping[str, int]
    ) -> Iterator[Partition]:
        spellings = dict.fromkeys(request.columns, Spelling())
        searched: set[str] = set()
        while block := next(blocks, None):
            undecided = {n: positions[n] for n, s in spellings.items() if s.kind == "blank"}
            settled, doubts = self._settle(block, undecided, request)
            # A column of nothing but "None" or "-" is missing only if numbers follow.
            wordy = {n for n, s in settled.items() if s.kind == "blank" and s.missing} - searched
            if (doubts or wordy) and not block.last:
                searched |= wordy
                if self.repeatable:
                    ahead = self._body(self._blocks())
                else:
                    held = list(islice(blocks, _PIPE_LOOK_AHEAD))
                    ahead, blocks = iter(held), chain(held, blocks)
                unclear = {name: positions[name] for name in (*doubts, *wordy)}
                for later in (later for later in ahead if later.line > block.line):
                    for name, spelling in self._settle(later, unclear, request)[0].items():
                        if spelling.form or (name in wordy and spelling.kind != "blank"):
                            settled[name] = spelling
                            del unclear[name]
                    if not unclear:
                        break
            for name, doubt in doubts.items():
                if name not in settled:
                    raise doubt
            spellings = spellings | settled
            yield partial(
                _chunk,
                self._records,
                block,
                self._layout,
                self._style,
                request,
                positions,
                spellings,
            )

    def _settle(
        self, block: Block, positions: Mapping[str, int], request: Request
    ) -> tuple[dict[str, Spelling], dict[str, AmbiguousError]]:
        """The spelling of each column that this block leaves in no doubt, and the doubts."""
        settled: dict[str, Spelling] = {}
        doubts: dict[str, AmbiguousError] = {}
        if positions and block.lines > 2 * _SAMPLE_ROWS:
            with suppress(GramianError):  # the whole block gives the error its true line
                sampled = self._settle(block.sample(_SAMPLE_ROWS), positions, request)[0]
                settled = {name: s for name, s in sampled.items() if s.kind != "blank"}
        if not (positions := {n: at for n, at in positions.items() if n not in settled}):
            return settled, doubts
        records = self._records(block, self._layout)
        columns = records.parse(dict.fromkeys(positions.values(), "String"))
        place = partial(_place, self._layout, records.lines)
        for name, cells in zip(positions, columns, strict=True):
            try:
                field = Field(name, name in request.categories, place)
                settled[name] = settle(cells, field, self._style)
            except AmbiguousError as error:
                doubts[name] = error
        return settled, doubts


def _place(layout: Layout, lines: Any, row: int) -> str:
    return layout.place(lines[row])


def _chunk(
    reader: type[Records | JsonRecords],
    block: Block,
    layout: Layout,
    style: Style,
    request: Request,
    positions: Mapping[str, int],
    spellings: Mapping[str, Spelling],
) -> Chunk:
    records = reader(block, layout)
    parsers = {
        name: "String" if name in request.verbatim else spellings[name].parser for name in positions
    }
    types = {positions[name]: parser for name, parser in parsers.items()}
    missing = {positions[name]: spelling.missing for name, spelling in spellings.items()}
    cells = dict(zip(positions, records.parse(types, missing), strict=True))
    place = partial(_place, layout, records.lines)
    columns = {
        name: convert(cells[name], spelling, Field(name, name in request.categories, place), style)
        for name, spelling in spellings.items()
    }
    verbatim = None
    if request.verbatim:
        verbatim = polars().DataFrame({name: cells[name] for name in request.verbatim})
    return Chunk(columns, len(records.lines), layout.origin, place, verbatim, block.share)
