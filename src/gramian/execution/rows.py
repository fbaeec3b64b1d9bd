"""A source's rows, bound to the way they enter a model and to what runs the passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

from gramian.execution.executor import Executor
from gramian.io.chunk import Chunk, Partition, Source
from gramian.io.memory.arrays import is_bare
from gramian.io.replay import ReplayIfSmall
from gramian.rows.encoder import Encoder

Returned = TypeVar("Returned")


class Rows(NamedTuple):
    encoder: Encoder
    source: Source
    executor: Executor
    in_memory: bool = False
    """Whether the rows are one table or array that this process holds."""

    def partitions(
        self, verbatim: tuple[str, ...] = (), sparse: bool = False
    ) -> Iterator[Partition]:
        request = self.encoder.request(verbatim)
        return self.source.partitions(replace(request, sparse=True) if sparse else request)

    def for_several_passes(self) -> Rows:
        """Spares a small file or table from being parsed, or its text coded, for each pass."""
        if type(self.executor) is not Executor or is_bare(self.source):
            return self
        return self._replace(source=ReplayIfSmall(self.source))

    def in_sequence(self) -> Rows:
        """For a pass that is sequential by nature, and so runs in this process."""
        return self._replace(executor=Executor(self.executor.count))

    def map(
        self, step: Callable[[Chunk], Returned], verbatim: tuple[str, ...] = ()
    ) -> Iterator[Returned]:
        return self.executor.map(step, self.partitions(verbatim))

    def reduce(self, step: Callable[[Chunk], Returned], start: Returned) -> Returned:
        """Add up the chunks' results."""
        return self.executor.reduce(step, self.partitions(), start)
