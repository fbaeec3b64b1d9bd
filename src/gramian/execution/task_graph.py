"""Cut a Dask graph down to what some shards need, with one task for each where that can be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from gramian.io.foreign import from_extra
from gramian.io.shards import Graph

_MOST_FUSED = 32
"""More tasks than this behind one shard are worth spreading over the workers."""


def _users(
    graph: Mapping[Hashable, Any], leaves: Iterable[Hashable]
) -> tuple[dict[Hashable, Hashable], dict[Hashable, list[Hashable]]]:
    """For each key that is needed, the one leaf that needs it or else None; and its inputs."""
    dependencies = from_extra("dask.core", "dask").get_dependencies
    users: dict[Hashable, Hashable] = {}
    inputs: dict[Hashable, list[Hashable]] = {}
    for leaf in leaves:
        waiting = [leaf]
        while waiting:
            if (key := waiting.pop()) not in users:
                users[key], inputs[key] = leaf, list(dependencies(graph, key) - {key})
            elif users[key] in (leaf, None):
                continue
            else:
                users[key] = None
            waiting += inputs[key]
    return users, inputs


def fused(graph: Mapping[Hashable, Any], leaves: Iterable[Hashable]) -> Graph:
    """Each leaf takes in the tasks that it alone needs, so that X and y never change workers."""
    spec, (users, inputs) = from_extra("dask.task_spec", "dask"), _users(graph, leaves)
    kept, own = {key: graph[key] for key in users}, defaultdict(list)
    for key, leaf in users.items():
        # Data and futures stay apart, so that the scheduler sends the leaf to where they are.
        if leaf is not None and (inputs[key] or isinstance(graph[key], spec.Task)):
            own[leaf].append(key)

    def fuses(key: Hashable) -> bool:
        # A shuffle picks the worker for each task that follows its barrier.
        pinned = any(getattr(graph[k], "block_fusion", False) for k in (key, *inputs[key]))
        return isinstance(graph[key], spec.GraphNode) and graph[key].key == key and not pinned

    for leaf, keys in own.items():
        if 1 < len(keys) <= _MOST_FUSED and all(map(fuses, keys)):
            kept[leaf] = spec.Task.fuse(*[kept.pop(key) for key in keys])
    return kept
