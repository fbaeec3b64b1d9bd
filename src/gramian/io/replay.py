"""A source that keeps its chunks in memory, for results that are as large as the rows anyway."""

from collections.abc import Iterator
from functools import partial

from gramian.io.chunk import Chunk, Partition, Request, Source, same
from gramian.io.shards import Shards


class Replay:
    """Reads `source` once; every pass gets the columns that the first one asked for."""

    repeatable = True

    def __init__(self, source: Source) -> None:
        self._source, self.names, self.paths = source, source.names, source.paths
        self._chunks: list[Chunk] | None = None

    def partitions(self, request: Request) -> Iterator[Partition]:
        if self._chunks is None:
            if isinstance(partitions := self._source.partitions(request), Shards):
                return partitions  # the workers read them again
            self._chunks = [partition() for partition in partitions]
        return (partial(same, chunk) for chunk in self._chunks)
