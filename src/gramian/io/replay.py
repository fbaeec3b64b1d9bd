"""Sources that keep their chunks in memory, so that a further pass need not read them again."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from gramian.io.chunk import Chunk, Partition, Request, Source, same
from gramian.io.shards import Shards

_MOST_VALUES = 4_000_000


class Replay:
    """Reads `source` once, for results that are as large as the rows anyway.

    Every pass gets the columns that the first one asked for.
    """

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


@dataclass
class _Pass:
    request: Request
    chunks: dict[int, Chunk] = field(default_factory=dict)
    values: int = 0
    count: int | None = None
    """Of its partitions, once they have all been handed out."""

    def read(self, number: int, partition: Partition) -> Chunk:
        chunk = partition()
        self.chunks[number] = replace(chunk)  # its reader may set its fields
        self.values += chunk.rows * len(chunk.columns)
        if self.values > _MOST_VALUES:
            self.chunks.clear()
        return chunk


class ReplayIfSmall:
    """Keeps the last pass if it is small, for a next one that asks for the same."""

    def __init__(self, source: Source) -> None:
        self._source, self._last = source, _Pass(Request(()))
        self.names, self.repeatable, self.paths = source.names, source.repeatable, source.paths

    def partitions(self, request: Request) -> Iterator[Partition]:
        if (last := self._last).request == request and len(last.chunks) == last.count:
            yield from (partial(replace, last.chunks[number]) for number in range(last.count))
            return
        self._last, count = (this := _Pass(request)), 0
        for partition in self._source.partitions(request):
            yield partial(this.read, count, partition)
            count += 1
        this.count = count
