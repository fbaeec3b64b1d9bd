"""Parts of a source that other processes read, each with a task of its own."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from gramian.errors import GramianError
from gramian.io.chunk import Chunk, Partition
from gramian.io.foreign import from_extra, is_a, is_dask

Reader = Callable[..., Iterator[Partition]]
Graph = dict[Hashable, object]


class Shard(NamedTuple):
    name: str
    """What an error calls it."""
    read: Reader
    """Gives its partitions, on a worker, from the values of `inputs`."""
    inputs: tuple[object, ...] = ()
    """Keys of a Dask graph."""
    rows: int | None = None

    def through(self, change: Callable[[Iterator[Partition]], Iterator[Partition]]) -> Shard:
        return self._replace(read=partial(_changed, change, self.read))


def _changed(change: Reader, read: Reader, *inputs: object) -> Iterator[Partition]:
    return change(read(*inputs))


class Runner(Protocol):
    """What `Shards` need of the executor that runs them."""

    def computed(self, collection: Any) -> Any: ...

    def lengths(self, shards: Shards) -> list[int]: ...

    def fetched(self, shards: Shards) -> Iterator[Partition]: ...


class Shards(Iterator[Partition]):
    """A source's partitions. A cluster takes them as `parts`; iterating brings them here."""

    def __init__(self, parts: list[Shard], graph: Graph, runner: Runner) -> None:
        self.parts, self.graph, self.runner = parts, graph, runner
        self._fetched: Iterator[Partition] | None = None

    def __next__(self) -> Partition:
        self._fetched = self._fetched or self.runner.fetched(self)
        return next(self._fetched)

    def holding(self, parts: list[Shard], graph: Graph | None = None) -> Shards:
        return Shards(parts, self.graph | graph if graph else self.graph, self.runner)

    def beside(self, vectors: Mapping[str, Any], join: Reader) -> Shards:
        """Match vectors to the rows. A part is then read by `join(read, inputs, its vectors)`."""
        graph: Graph = {}
        lengths, pieces = None, {}
        for name, vector in vectors.items():
            if not self._is_cut_like(vector):
                lengths = lengths or self.runner.lengths(self)
                vector = _cut(_measured(vector, self.runner), name, lengths)
            pieces[name] = blocks_of(vector, graph) if is_dask(vector) else vector
        lazy = [name for name, vector in vectors.items() if is_dask(vector)]
        parts = []
        for number, part in enumerate(self.parts):
            held = {name: None if name in lazy else pieces[name][number] for name in vectors}
            read = partial(_with_vectors, join, part.read, len(part.inputs), held)
            inputs = (*part.inputs, *(pieces[name][number] for name in lazy))
            parts.append(part._replace(read=read, inputs=inputs))
        return self.holding(parts, graph)

    def _is_cut_like(self, vector: Any) -> bool:
        """Partitions of unknown lengths are taken to go together. The workers check that."""
        if not is_dask(vector) or vector.npartitions != len(self.parts) or not self.graph:
            return False
        return None in known_lengths(vector)


def _with_vectors(
    join: Reader, read: Reader, count: int, held: dict[str, Any], *inputs: Any
) -> Iterator[Partition]:
    own, arrived = inputs[:count], iter(inputs[count:])
    vectors = {name: next(arrived) if piece is None else piece for name, piece in held.items()}
    for name, vector in vectors.items():
        indexed = own and all(is_a(v, "pandas", "DataFrame", "Series") for v in (own[0], vector))
        if indexed and held[name] is None and not own[0].index.equals(vector.index):
            raise GramianError(
                f"The index of {name} differs from that of the table. Take both from one frame."
            )
    return join(read, own, vectors)


def known_lengths(collection: Any) -> list[int | None]:
    """The rows in each partition of a Dask array or frame."""
    if not is_a(collection, "dask.array", "Array"):
        return [None] * int(collection.npartitions)
    return [int(rows) if rows == rows else None for rows in collection.chunks[0]]


def _length(block: Any) -> Any:
    return np.array([len(block)])


def _measured(vector: Any, runner: Runner) -> Any:
    """A Dask vector as an array whose lengths are known. Dask's own way would ignore `client=`."""
    if not is_dask(vector) or None not in known_lengths(vector):
        return vector
    array = vector.to_dask_array() if is_a(vector, "dask.dataframe", "Series") else vector
    lengths = runner.computed(array.map_blocks(_length, chunks=(1,), meta=np.zeros(0, int)))
    return type(array)(array.dask, array.name, (tuple(lengths.tolist()),), meta=array)


def _cut(vector: Any, name: str, lengths: list[int]) -> Any:
    """A Dask array with these lengths, or a list of slices of a vector that is in memory."""
    if len(vector) != sum(lengths):
        raise GramianError(f"There are {sum(lengths):,} rows, but {name} has {len(vector):,}.")
    if is_dask(vector):
        return vector.rechunk((tuple(lengths),))
    by_position = getattr(vector, "iloc", vector)
    return [by_position[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]


def blocks_of(collection: Any, graph: Graph) -> list[Hashable]:
    """The keys of a collection's partitions, whose tasks are added to `graph`."""
    if is_a(collection, "dask.dataframe", "DataFrame", "Series"):
        collection = collection.optimize()
    # Arrays are not optimised: X and a y made from it would each fuse a copy of what they share.
    graph.update(collection.__dask_graph__())
    return list(from_extra("dask.core", "dask").flatten(collection.__dask_keys__()))


def _each(change: Callable[[Partition], Chunk], own: Iterator[Partition]) -> Iterator[Partition]:
    return (partial(change, partition) for partition in own)


def each_changed(
    partitions: Iterator[Partition], change: Callable[[Partition], Chunk]
) -> Iterator[Partition]:
    """Partitions that are read through `change`, here or on a cluster's workers."""
    if isinstance(partitions, Shards):
        return partitions.holding([p.through(partial(_each, change)) for p in partitions.parts])
    return _each(change, partitions)
