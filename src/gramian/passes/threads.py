"""Passes on a pool of threads. Results come in the partitions' order, whatever the timing."""

from __future__ import annotations

import operator
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from itertools import chain
from typing import Any, TypeVar

from gramian.errors import GramianError
from gramian.passes.progress import Progress
from gramian.processors import usual_threads
from gramian.sources.chunk import Chunk, Partition, same

Result = TypeVar("Result")
State = TypeVar("State")
MAX_THREADS = 1024
_RESULT_BYTES = 256 * 2**20


@cache
def _pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, thread_name_prefix="gramian")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the threads


def _run(step: Callable[[Chunk], Result], partition: Partition) -> tuple[Result, int, float | None]:
    chunk = partition()
    return step(chunk), chunk.rows, chunk.share


def number_rows(first: int, chunk: Chunk) -> tuple[int, Partition]:
    chunk.first = first
    return first + chunk.rows, partial(same, chunk)


class Threads:
    """Runs steps on `count` threads, by default one for each core."""

    __slots__ = ("count",)

    def __init__(self, count: int | None = None) -> None:
        if count is not None and count not in range(1, MAX_THREADS + 1):
            raise GramianError(
                f"threads must be a whole number from 1 to {MAX_THREADS}: {count!r}."
            )
        self.count = usual_threads() if count is None else int(count)

    def each(self, work: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
        """Do independent pieces of one computation. Never call this from a step on the pool."""
        pieces = list(items)
        if self.count == 1 or len(pieces) < 2:
            return list(map(work, pieces))
        return list(_pool(self.count).map(work, pieces))

    def for_wide(self) -> tuple[Threads, Threads]:
        """For steps with large results: what runs the pass, and the threads within each step."""
        return Threads(1), self

    def numbered(self, partitions: Iterable[Partition], first: int = 0) -> Iterator[Partition]:
        """The same partitions, whose chunks know their `first` row."""
        return self.scan(number_rows, partitions, first)

    def in_parts(
        self,
        work: Callable[[Threads, Iterable[Partition]], Result],
        partitions: Iterable[Partition],
    ) -> Result:
        """Run a whole pass. A cluster runs it on each part of the rows, and adds the results."""
        return work(self, partitions)

    def map(
        self, step: Callable[[Chunk], Result], partitions: Iterable[Partition]
    ) -> Iterator[Result]:
        """Each chunk's result. Few chunks are held at once, and fewer if results have `nbytes`."""
        remaining = iter(partitions)
        first, second = next(remaining, None), next(remaining, None)
        if first is None or second is None:
            return iter([] if first is None else [step(first())])
        return self._map_many(step, chain([first, second], remaining))

    def _map_many(
        self, step: Callable[[Chunk], Result], partitions: Iterator[Partition]
    ) -> Iterator[Result]:
        pending: deque[Future[tuple[Result, int, float | None]]] = deque()
        progress, window = Progress(), min(self.count, 4) + 1
        try:
            while True:
                if self.count == 1:
                    if (partition := next(partitions, None)) is None:
                        return
                    result, rows, share = _run(step, partition)
                else:
                    while len(pending) < window and (partition := next(partitions, None)):
                        pending.append(_pool(self.count).submit(_run, step, partition))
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
        step: Callable[[Chunk], Result],
        partitions: Iterable[Partition],
        start: Result,
        merge: Callable[[Result, Result], Result] = operator.add,
    ) -> Result:
        """Merge the chunks' results from left to right."""
        for result in self.map(step, partitions):
            start = merge(start, result)
        return start

    def scan(
        self,
        step: Callable[[State, Chunk], tuple[State, Result]],
        partitions: Iterable[Partition],
        state: State,
    ) -> Iterator[Result]:
        """Carry a state through the chunks in order, while later ones are being read."""
        for chunk in self.map(same, partitions):
            state, result = step(state, chunk)
            yield result
