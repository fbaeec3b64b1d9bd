"""Passes on Dask. Each shard is one task, and the results merge in a tree fixed by the order."""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import closing
from copy import deepcopy
from functools import partial
from itertools import accumulate
from typing import Any
from uuid import uuid4

import numpy as np

from gramian.errors import warn
from gramian.execution import schedulers, tasks
from gramian.execution.executor import Executor, Returned, State, number_rows
from gramian.execution.progress import Progress
from gramian.execution.task_graph import fused
from gramian.io.chunk import Chunk, Partition, same
from gramian.io.foreign import from_extra
from gramian.io.shards import Graph, Shard, Shards
from gramian.threads import ONE_THREAD, Threads

FAN_IN = 8


def _tasks(
    graph: Graph, name: str, calls: Iterable[tuple[Callable[..., object], Iterable[object]]]
) -> list[Hashable]:
    """Add a task for each function and the keys of its arguments, and return their keys."""
    spec, name = from_extra("dask.task_spec", "dask"), f"gramian-{name}-{uuid4().hex}"
    keys: list[Hashable] = []
    for number, (function, inputs) in enumerate(calls):
        keys.append(key := (name, number))
        graph[key] = spec.Task(key, function, *map(spec.TaskRef, inputs))
    return keys


def _leaves(graph: Graph, work: tasks.Work, parts: list[Shard]) -> list[Hashable]:
    calls = ((partial(tasks.run, work, part.name, part.read), part.inputs) for part in parts)
    return _tasks(graph, "part", calls)


def _length(chunk: Chunk) -> int:
    return chunk.rows


def _counted(threads: Executor, partitions: Iterable[Partition]) -> list[int]:
    return [sum(threads.map(_length, partitions))]


def _numbered(first: int, partitions: Iterator[Partition]) -> Iterator[Partition]:
    for partition in partitions:
        first, numbered = number_rows(first, partition())
        yield numbered


def _joined(shape: tuple[int, ...], outcome: tasks.TaskResult) -> Any:
    for message in outcome.warnings:
        warn(message)
    return np.concatenate([np.empty((0, *shape)), *outcome.value])


class Cluster(Executor):
    """Runs `Shards` on Dask. Anything else is in this process's memory, and runs on its threads."""

    __slots__ = ("client",)

    def __init__(self, count: int | None, client: object) -> None:
        super().__init__(count)
        self.client = schedulers.client_of(client)

    def _total(
        self, work: tasks.Work, merge: tasks.Merge, shards: Shards, parts: range, progress: Progress
    ) -> Any:
        graph: Graph = {}
        chosen = shards.parts[parts.start : parts.stop]
        leaves = dict(zip(level := _leaves(graph, work, chosen), chosen, strict=True))
        graph = fused(ChainMap(graph, shards.graph), leaves)
        while True:
            groups = (level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN))
            level = _tasks(graph, "merge", ((partial(tasks.merged, merge), g) for g in groups))
            if len(level) == 1:
                break

        def done(shard: Shard) -> None:
            progress.advance(shard.rows or 0, 1 / len(shards.parts))

        if self.client is None:
            outcome = schedulers.locally(self.count, graph, level[0], leaves, done)
        else:
            outcome = schedulers.on_cluster(self.client, graph, level[0], leaves, done)
        for message in outcome.warnings:
            warn(message)
        return deepcopy(outcome.value)

    def _whole(self, work: tasks.Work, merge: tasks.Merge, shards: Shards) -> Any:
        with closing(Progress()) as progress:
            return self._total(work, merge, shards, range(len(shards.parts)), progress)

    def _streamed(self, step: Callable[[Chunk], Returned], shards: Shards) -> Iterator[Returned]:
        """A few shards at a time, since the results may be as large as the rows."""
        slots = self.count if self.client is None else sum(self.client.nthreads().values())
        work, count = partial(tasks.mapped, step), 2 * min(max(slots, 1), FAN_IN)
        with closing(Progress()) as progress:
            for start in range(0, len(shards.parts), count):
                parts = range(start, start + count)
                yield from self._total(work, operator.add, shards, parts, progress)

    def for_wide(self) -> tuple[Executor, Threads]:
        return self, ONE_THREAD

    def computed(self, collection: Any) -> Any:
        return collection.compute(scheduler=self.client)

    def lengths(self, shards: Shards) -> list[int]:
        """The rows in each shard. Unless they are known, this takes a pass."""
        known = [part.rows for part in shards.parts if part.rows is not None]
        if len(known) < len(shards.parts):
            known = self._whole(_counted, operator.add, shards)
        return known

    def numbered(self, partitions: Iterable[Partition], first: int = 0) -> Iterator[Partition]:
        if not isinstance(partitions, Shards):
            return super().numbered(partitions, first)
        firsts = accumulate(self.lengths(partitions), initial=first)
        pairs = zip(partitions.parts, firsts, strict=False)
        return partitions.holding([part.through(partial(_numbered, at)) for part, at in pairs])

    def in_parts(
        self,
        work: Callable[[Executor, Iterable[Partition]], Returned],
        partitions: Iterable[Partition],
    ) -> Returned:
        if not isinstance(partitions, Shards):
            return work(Executor(self.count), partitions)
        total: Returned = self._whole(work, operator.add, partitions)
        return total

    def map(
        self, step: Callable[[Chunk], Returned], partitions: Iterable[Partition]
    ) -> Iterator[Returned]:
        if isinstance(partitions, Shards):
            return self._streamed(step, partitions)
        return super().map(step, partitions)

    def reduce(
        self,
        step: Callable[[Chunk], Returned],
        partitions: Iterable[Partition],
        start: Returned,
        merge: Callable[[Returned, Returned], Returned] = operator.add,
    ) -> Returned:
        if not isinstance(partitions, Shards):
            return super().reduce(step, partitions, start, merge)
        total = self._whole(partial(tasks.reduced, step, merge), merge, partitions)
        return start if total is None else merge(start, total)

    def scan(
        self,
        step: Callable[[State, Chunk], tuple[State, Returned]],
        partitions: Iterable[Partition],
        state: State,
    ) -> Iterator[Returned]:
        return Executor(self.count).scan(step, partitions, state)

    def fetched(self, shards: Shards) -> Iterator[Partition]:
        warn(
            "This pass is sequential by nature: each row depends on those before it. The rows "
            "come to this process in order, and more workers will not make it faster."
        )
        if shards.graph:
            return (partial(same, chunk) for chunk in self._streamed(same, shards))
        return (partition for part in shards.parts for partition in part.read())

    def lazily(
        self, step: Callable[[Chunk], object], shards: Shards, shape: tuple[int, ...]
    ) -> Any:
        """A Dask array with a block for each shard. `step` gives each row a value of `shape`."""
        graph, spec = dict(shards.graph), from_extra("dask.task_spec", "dask")
        name = f"gramian-predict-{uuid4().hex}"
        for number, leaf in enumerate(_leaves(graph, partial(tasks.mapped, step), shards.parts)):
            key = (name, number, *(0 for _ in shape))
            graph[key] = spec.Task(key, partial(_joined, shape), spec.TaskRef(leaf))
        lengths = tuple(np.nan if part.rows is None else part.rows for part in shards.parts)
        chunks = (lengths, *((size,) for size in shape))
        return from_extra("dask.array", "dask").Array(graph, name, chunks, dtype=float)
