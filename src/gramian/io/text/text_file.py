"""A text file as partitions: settle how each column is spelled, and hand out the blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np

from gramian.errors import GramianError, muted
from gramian.io.chunk import Chunk, Partition, Request
from gramian.io.columns import Field
from gramian.io.lazy_polars import pl
from gramian.io.memory.streams import read_twice
from gramian.io.names import locate
from gramian.io.skipped import Skip, Skipped
from gramian.io.text.blocks import TextBlock
from gramian.io.text.body import Body
from gramian.io.text.cells import DECIMALS, NumberStyle, Spelling, are_decimals, convert, settle
from gramian.io.text.header import TextLayout, count_values, find_layout
from gramian.io.text.joined import Pattern
from gramian.io.text.json_rows import as_lines, json_blocks
from gramian.io.text.numerals import decimal_mark
from gramian.io.text.pieces import Piece
from gramian.io.text.totals import Totals
from gramian.options import option

_SAMPLE_ROWS = 400
_PIPE_LOOK_AHEAD = 12


class TextFile:
    """A table in pieces of text, which `pieces` reads from the start."""

    unlisted: frozenset[str] = frozenset()

    def __init__(
        self,
        pieces: Callable[[], Iterator[Piece]],
        origin: str,
        wanted: Sequence[str],
        style: NumberStyle,
        *,
        repeatable: bool = True,
        json: bool = False,
        unit: str = "line",
    ) -> None:
        self.origin, self._repeatable, self._pieces = origin, repeatable, pieces
        stream, options = pieces(), style.options
        first = next(stream)
        if first.last and not first.data.strip():
            raise GramianError(f"{origin} is empty.")
        opening = b"".join(first.data[:4096].split())[:2]
        self._json = json or (options.format is None and opening in (b'{"', b"[{"))
        if self._json and opening.startswith(b"["):
            first, unit = next(as_lines(chain([first], stream), origin)), "object"
            self._pieces = partial(iter, [first])
        self._first_line = first.data[: first.data.find(b"\n") + 1]
        self.pattern: Pattern | None = None
        """Once the file is read: how to read others like it."""
        self._unread: Iterator[Piece] | None = chain([first], stream)
        if self._json:
            layout, self._style = (
                TextLayout(origin, unit),
                style._replace(decimal=".", has_null=True),
            )
            self._layout = layout._replace(names=next(json_blocks(iter([first]), layout)).keys())
        else:
            self._layout = layout = find_layout(first.data, wanted, options, origin, unit)
            mark = decimal_mark(islice(chain.from_iterable(layout.sample), 2000))
            self._style = style._replace(decimal=mark, semicolons=layout.delimiter == ";")
        self.names = tuple(name for name in self._layout.names if name is not None)
        self._require(wanted, first.encoding == "cp1252" and not options.encoding)

    def _require(self, wanted: Sequence[str], guessed_encoding: bool) -> None:
        try:
            locate(self.names, wanted, self.origin)
        except GramianError as error:
            if guessed_encoding:
                error.args = (f"{error} It was read as Windows-1252; see {option('encoding')}.",)
            elif count_values(self.names):
                error.args = (f"{error} If there is no header, give {option('header_row')} as 0.",)
            raise

    def _blocks(self, pieces: Iterator[Piece], categories: set[int]) -> Iterator[TextBlock]:
        layout, options = self._layout, self._style.options
        if self._json:
            yield from json_blocks(pieces, layout)
            return
        body, first = Body(layout, options, categories), True

        def again() -> Iterator[TextBlock]:
            return muted(Body(layout, options, categories).blocks(self._pieces()))

        mark = options.decimal or self._style.decimal or "."
        totals = Totals(body.numeric, mark, again if self._repeatable else None)
        above = [Skip(self.origin, 1, layout.header_line - 1, "above the header")]
        skipped = Skipped.at(above if layout.header_line > 1 else [])
        for block in body.blocks(pieces):
            block = totals.removed(block, first)
            yield replace(block, skipped=skipped.plus(block.skipped)) if any(skipped) else block
            first, skipped = first and not len(block), Skipped()

    def partitions(self, request: Request) -> Iterator[Partition]:
        found = locate(self.names, (*request.columns, *request.verbatim), self.origin)
        positions = {name: at + (None in self._layout.names) for name, at in found.items()}
        if self._unread is None and not self._repeatable:
            raise read_twice(self.origin)
        categories = {at for name, at in positions.items() if name in request.categories}
        blocks, self._unread = self._blocks(self._unread or self._pieces(), categories), None
        spellings = dict.fromkeys(request.columns, Spelling())
        searched: set[str] = set()
        while (block := next(blocks, None)) is not None:
            undecided = {n: positions[n] for n, s in spellings.items() if s.kind == "blank"}
            settled = self._settle(block, undecided, request)
            unclear = {
                n: positions[n] for n, s in settled.items() if s.unclear and n not in searched
            }
            if unclear and not block.last:
                searched |= unclear.keys()
                ahead = muted(self._blocks(self._pieces(), categories))
                if not self._repeatable:
                    held = list(islice(blocks, _PIPE_LOOK_AHEAD))
                    ahead, blocks = iter(held), chain(held, blocks)
                for later in (later for later in ahead if later.first_line > block.first_line):
                    for name, spelling in self._settle(later, unclear, request).items():
                        if spelling.settles(settled[name]):
                            settled[name] = spelling
                            del unclear[name]
                    if not unclear:
                        break
            spellings = spellings | {name: each.decided() for name, each in settled.items()}
            yield partial(_chunk, block, self._style, request, positions, spellings)
        self.pattern = Pattern(
            self._first_line, self._layout, self._style, request, positions, spellings
        )

    def _settle(
        self, block: TextBlock, positions: Mapping[str, int], request: Request
    ) -> dict[str, Spelling]:
        rows, style = self._layout.sample, self._style
        heads = {n: [r[at] for r in rows if at < len(r)] for n, at in positions.items() if rows}
        settled = {
            n: DECIMALS
            for n, cells in heads.items()
            if n not in request.categories and are_decimals(cells, style)
        }
        positions = {name: at for name, at in positions.items() if name not in settled}
        if positions and len(block) > 2 * _SAMPLE_ROWS:
            sample = block.only(np.arange(0, len(block), len(block) // _SAMPLE_ROWS))
            sampled = self._settle(sample, positions, request).items()
            settled |= {name: s for name, s in sampled if s.kind != "blank" and not s.doubt}
        positions = {name: at for name, at in positions.items() if name not in settled}
        columns = block.parse(dict.fromkeys(positions.values(), "String"), {}) if positions else []
        for name, cells in zip(positions, columns, strict=True):
            settled[name] = settle(cells, _field(name, request, block), self._style)
        return settled


def _field(name: str, request: Request, block: TextBlock) -> Field:
    return Field(name, name in request.categories, block.place, request.lenient)


def _chunk(
    block: TextBlock,
    style: NumberStyle,
    request: Request,
    positions: Mapping[str, int],
    spellings: Mapping[str, Spelling],
) -> Chunk:
    typed = {name: s for name, s in spellings.items() if name not in request.verbatim}
    types = {at: typed.get(name, Spelling()).parser for name, at in positions.items()}
    # Polars takes one spelling of missing for a column; any other sends the block through text.
    nulls = {
        positions[n]: s.missing[0] for n, s in typed.items() if s.missing and s.parser != "String"
    }
    cells = dict(zip(positions, block.parse(types, nulls), strict=True))
    columns = {
        name: convert(cells[name], spelling, _field(name, request, block), style)
        for name, spelling in spellings.items()
    }
    verbatim = None
    if request.verbatim:
        verbatim = pl.DataFrame({name: cells[name] for name in request.verbatim})
    place = replace(block, data=b"").place  # a chunk may outlive its text
    origin, skipped = block.layout.origin, block.skipped
    return Chunk(columns, len(block), origin, place, verbatim, block.share, skipped=skipped)
