"""What a Dask worker runs: a pass over one shard, or the sum of a few results."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from functools import reduce
from typing import Any, NamedTuple

from gramian.errors import HELD_WARNINGS, GramianError
from gramian.execution.executor import Executor, Returned
from gramian.io.chunk import Chunk, Partition
from gramian.io.shards import Reader

Work = Callable[[Executor, Iterable[Partition]], Any]
Merge = Callable[[Any, Any], Any]


class TaskResult(NamedTuple):
    value: Any
    """None if there were no rows."""
    warnings: tuple[str, ...]


class _OneThread(Executor):
    """A task keeps to the one thread that Dask gave it, and draws no progress bar."""

    def map(
        self, step: Callable[[Chunk], Returned], partitions: Iterable[Partition]
    ) -> Iterator[Returned]:
        return (step(partition()) for partition in partitions)


def _limit_parser_threads() -> None:
    """Polars sizes its pool once, on import, and by default for the whole machine."""
    distributed = sys.modules.get("distributed")
    if distributed is None or "polars" in sys.modules:
        return
    try:
        threads = distributed.get_worker().state.nthreads
    except ValueError:  # one of Dask's local schedulers
        return
    os.environ.setdefault("POLARS_MAX_THREADS", str(threads))


def run(work: Work, name: str, read: Reader, *inputs: object) -> TaskResult:
    _limit_parser_threads()
    held: list[str] = []
    before = HELD_WARNINGS.set(held)
    try:
        # Arrays arrive read-only and unaligned, which kernels would be compiled anew for.
        return TaskResult(deepcopy(work)(_OneThread(1), read(*inputs)), tuple(held))
    except GramianError as error:
        if name not in str(error):
            raise GramianError(f"In {name}: {error}") from None
        raise
    finally:
        HELD_WARNINGS.reset(before)


def merged(merge: Merge, *outcomes: TaskResult) -> TaskResult:
    """Merge copies: a merge may work in place, and Dask may run it again if a worker dies."""
    values = [deepcopy(outcome.value) for outcome in outcomes if outcome.value is not None]
    warnings = dict.fromkeys(message for outcome in outcomes for message in outcome.warnings)
    return TaskResult(reduce(merge, values) if values else None, tuple(warnings))


def reduced(
    step: Callable[[Chunk], Any], merge: Merge, threads: Executor, partitions: Iterable[Partition]
) -> Any:
    results = threads.map(step, partitions)
    return reduce(merge, results, next(results, None))


def mapped(
    step: Callable[[Chunk], Returned], threads: Executor, partitions: Iterable[Partition]
) -> list[Returned]:
    return list(threads.map(step, partitions))
