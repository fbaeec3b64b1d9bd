import numpy as np
import pytest

from gramian.io.chunk import Blank, Labels, Request, Times
from gramian.io.sources import open_source
from gramian.io.text import pieces
from gramian.options import ReadOptions


def plain_values(column):
    """A column as a list, with None for missing and times in days."""
    if isinstance(column, Blank):
        return [None] * column.rows
    if isinstance(column, Labels):
        assert len(set(column.levels)) == len(column.levels)
        return [column.levels[code] if code >= 0 else None for code in column.codes]
    values = column.ticks / column.ticks_per_day if isinstance(column, Times) else column.values
    missing = np.zeros(len(values), bool) if column.missing is None else column.missing
    return [None if m or v != v else v for v, m in zip(values.tolist(), missing, strict=True)]


@pytest.fixture
def read():
    """Read the named columns of any source, or all of them, into lists."""

    def read(data, *wanted, categories=(), **options):
        source = open_source(data, wanted, ReadOptions(**options))
        columns = {name: [] for name in wanted or source.names}
        for partition in source.partitions(Request(tuple(columns), frozenset(categories))):
            chunk = partition()
            for name, values in columns.items():
                part = plain_values(chunk.columns[name])
                assert len(part) == chunk.rows
                values += part
        return columns

    return read


@pytest.fixture
def saved(tmp_path):
    """Save text or bytes, and give the path."""

    def saved(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return saved


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(pieces, "FIRST_BYTES", 256)
    monkeypatch.setattr(pieces, "BLOCK_BYTES", 256)


@pytest.fixture
def medium_blocks(monkeypatch):
    monkeypatch.setattr(pieces, "FIRST_BYTES", 30_000)
    monkeypatch.setattr(pieces, "BLOCK_BYTES", 30_000)
