"""Rows that are JSON objects: one on each line, or all in one array."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain

import numpy as np

from gramian.errors import GramianError
from gramian.io.lazy_polars import pl
from gramian.io.text.blocks import TextBlock
from gramian.io.text.header import TextLayout
from gramian.io.text.pieces import Piece


class JsonBlock(TextBlock):
    def _objects(self) -> Iterator[dict[str, object]]:
        """By Python's parser, which also takes the NaN that Python writes."""
        for row in range(len(self)):
            value = None
            with suppress(ValueError, RecursionError):
                value = json.loads(
                    self.text(row), parse_constant=lambda c: None if c == "NaN" else c
                )
            if not isinstance(value, dict):
                raise GramianError(f"{self.place(row)} is not one whole JSON object.")
            yield value

    def keys(self) -> tuple[str, ...]:
        with suppress(pl.exceptions.PolarsError):
            return tuple(pl.scan_ndjson(self.data, infer_schema_length=None).collect_schema())
        return tuple(dict.fromkeys(chain.from_iterable(self._objects())))

    def parse(self, types: Mapping[int, str], missing: Mapping[int, str]) -> list[pl.Series]:
        names = [str(self.layout.names[position]) for position in types]
        for parsers in dict.fromkeys([tuple(types.values()), ("String",) * len(types)]):
            schema = {n: getattr(pl, parser) for n, parser in zip(names, parsers, strict=True)}
            with suppress(pl.exceptions.PolarsError):
                if len(frame := pl.read_ndjson(self.data, schema=schema)) == len(self) and types:
                    return list(frame.get_columns())
        rows = list(self._objects())
        columns = ([row.get(name) for row in rows] for name in names)
        return [
            pl.Series([v if v is None else str(v) for v in c], dtype=pl.String) for c in columns
        ]


def as_lines(pieces: Iterator[Piece], origin: str) -> Iterator[Piece]:
    """An array of objects, which must be held whole."""
    try:
        rows = json.loads(b"".join(piece.data for piece in pieces))
    except (ValueError, RecursionError) as error:
        raise GramianError(f"{origin} is not a whole JSON array: {error}.") from None
    yield Piece("".join(json.dumps(row) + "\n" for row in rows).encode(), True, 1.0)


def json_blocks(pieces: Iterator[Piece], layout: TextLayout) -> Iterator[JsonBlock]:
    line = 1
    for piece in pieces:
        text = np.frombuffer(piece.data, np.uint8)
        ends = np.flatnonzero(text == ord("\n"))
        records = np.array([ends, np.ones_like(ends), np.arange(len(ends))], np.int32)
        block = JsonBlock(piece.data, records, line, layout, piece.share, piece.last)
        unusual = np.flatnonzero(text[np.r_[0, ends + 1][:-1]] != ord("{")).tolist()
        yield block.without({"empty": [row for row in unusual if not block.text(row).strip()]})
        line += len(ends)
