"""Have Polars parse a block of JSON Lines, and find the line at fault where it cannot."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from gramian.errors import GramianError
from gramian.sources.blocks import Block
from gramian.sources.columns import Field
from gramian.sources.fork import polars
from gramian.sources.layout import Layout
from gramian.sources.records import Missing


class JsonRecords:
    """The objects in a block, offered as `Records` offers delimited rows."""

    def __init__(self, block: Block, layout: Layout) -> None:
        self._block, self._layout = block, layout
        self.lines: Sequence[int] = range(block.line, block.line + block.lines)

    def _filled_lines(self) -> Iterator[tuple[int, bytes]]:
        lines = enumerate(io.BytesIO(self._block.data), self._block.line)
        return ((number, line) for number, line in lines if line.strip())

    def _objects(self) -> Iterator[dict[str, Any]]:
        """By Python's parser, which also takes the NaN that Python writes."""
        for number, line in self._filled_lines():
            try:
                value = json.loads(line)
            except (ValueError, RecursionError):
                value = None
            if not isinstance(value, dict):
                raise GramianError(f"{self._layout.place(number)} is not one whole JSON object.")
            yield value

    def keys(self) -> tuple[str, ...]:
        pl = polars()
        with suppress(pl.exceptions.PolarsError):
            query = pl.scan_ndjson(self._block.data, infer_schema_length=None)
            return tuple(query.collect_schema())
        return tuple(dict.fromkeys(chain.from_iterable(self._objects())))

    def parse(self, types: Mapping[int, str], missing: Missing | None = None) -> list[Any]:
        pl, names = polars(), [self._layout.names[position] for position in types]
        frame = None
        for parsers in dict.fromkeys([tuple(types.values()), ("String",) * len(types)]):
            if frame is None and types:
                schema = {n: getattr(pl, parser) for n, parser in zip(names, parsers, strict=True)}
                with suppress(pl.exceptions.PolarsError):
                    frame = pl.read_ndjson(self._block.data, schema=schema)
        if frame is None or frame.height != len(self.lines):
            self.lines = [number for number, _ in self._filled_lines()]
        if frame is None or frame.height != len(self.lines):
            rows = list(self._objects())
            columns = ([row.get(name) for row in rows] for name in names)
            texts = ([None if value is None else str(value) for value in c] for c in columns)
            return [pl.Series(column, dtype=pl.String) for column in texts]
        for cells in frame:
            if cells.dtype == pl.String and _is_nested(cells):
                raise Field(cells.name, False, str).unusable("list or object")
        return list(frame.get_columns())


def _is_nested(cells: Any) -> bool:
    return all(cell is None or cell[:1] + cell[-1:] in ("[]", "{}") for cell in cells) and bool(
        cells.count()
    )
