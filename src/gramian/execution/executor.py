"""Passes on a pool of threads. Results come in the partitions' order, whatever the timing."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import chain
from typing import TypeVar

from gramian.execution.progress import Progress
from gramian.io.chunk import Chunk, Partition, same
from gramian.threads import Threads, pool

Returned = TypeVar("Returned")
State = TypeVar("State")
_RESULT_BYTES = 256 * 2**20


def _run(
    step: Callable[[Chunk], Returned], partition: Partition
) -> tuple[Returned, int, float | None]:
    chunk = partition()
    return step(chunk), chunk.rows, chunk.share


def number_rows(first: int, chunk: Chunk) -> tuple[int, Partition]:
    chunk.first = first
    return first + chunk.rows, partial(same, chunk)


class Executor(Threads):
    """Runs steps over partitions."""

    __slots__ = ()

    def for_wide(self) -> tuple[Executor, Threads]:
        """For steps with large results: what runs the pass, and the threads within each step."""
        return Executor(1), self

    def numbered(self, partitions: Iterable[Partition], first: int = 0) -> Iterator[Partition]:
        """The same partitions, whose chunks know their `first` row."""
        return self.scan(number_rows, partitions, first)

    def in_parts(
        self,
        work: Callable[[Executor, Iterable[Partition]], Returned],
        partitions: Iterable[Partition],
    ) -> Returned:
        """Run a whole pass. A cluster runs it on each part of the rows, and adds the results."""
        return work(self, partitions)

    def map(
        self, step: Callable[[Chunk], Returned], partitions: Iterable[Partition]
    ) -> Iterator[Returned]:
        """Each chunk's result. Few chunks are held at once, and fewer if results have `nbytes`."""
        remaining = iter(partitions)
        first, second = next(remaining, None), next(remaining, None)
        if first is None or second is None:
            return iter([] if first is None else [step(first())])
        return self._map_many(step, chain([first, second], remaining))

    def _map_many(
        self, step: Callable[[Chunk], Returned], partitions: Iterator[Partition]
    ) -> Iterator[Returned]:
        pending: deque[Future[tuple[Returned, int, float | None]]] = deque()
        progress, window = Progress(), min(self.count, 4) + 1
        try:
            while True:
                if self.count == 1:
                    if (partition := next(partitions, None)) is None:
                        return
                    result, rows, share = _run(step, partition)
                else:
                    while len(pending) < window and (partition := next(partitions, None)):
                        pending.append(pool(self.count).submit(_run, step, partition))
                    if not pending:
                        return
                    result, rows, share = pending.popleft().result()
                    room = _RESULT_BYTES // (getattr(result, "nbytes", 0) + 1)
                    window = max(2, min(self.count + 1, room))
                progress.advance(rows, share)
                yield result
        finally:
            for future in pending:
                future.cancel()
            progress.close()

    def reduce(
        self,
        step: Callable[[Chunk], Returned],
        partitions: Iterable[Partition],
        start: Returned,
        merge: Callable[[Returned, Returned], Returned] = operator.add,
    ) -> Returned:
        """Merge the chunks' results from left to right."""
        for result in self.map(step, partitions):
            start = merge(start, result)
        return start

    def scan(
        self,
        step: Callable[[State, Chunk], tuple[State, Returned]],
        partitions: Iterable[Partition],
        state: State,
    ) -> Iterator[Returned]:
        """Carry a state through the chunks in order, while later ones are being read."""
        for chunk in self.map(same, partitions):
            state, result = step(state, chunk)
            yield result
