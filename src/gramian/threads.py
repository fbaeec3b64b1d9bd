"""The pool of threads, and how many processors and how much memory it may use."""

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self, TypeVar

from gramian.errors import GramianError

Item = TypeVar("Item")
Returned = TypeVar("Returned")

MAX_THREADS = 1024
_GROUPS = Path("/sys/fs/cgroup")
_OWN_GROUP = Path("/proc/self/cgroup")


def _quotas() -> list[int]:
    """The limits of a container, or of any control group above this process."""
    folders, quotas = [_GROUPS, _GROUPS / "cpu"], []
    with suppress(OSError, IndexError):
        own = Path(_OWN_GROUP.read_text().split("::/")[1].split("\n")[0])
        folders += [_GROUPS / part for part in (own, *own.parents)]
    for folder in folders:
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError, ZeroDivisionError):
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                quotas.append(math.ceil(quota / period))
    return [quota for quota in quotas if quota > 0]


@cache
def _available() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_quotas()])


@cache
def memory_limit() -> int:
    """The bytes that this process may use: the machine's, or a container's if that is less."""
    limits = [2**62]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int((_GROUPS / name).read_text()))
    return min(limits)


@cache
def stated_threads() -> int | None:
    """`OMP_NUM_THREADS`, by which schedulers and worker pools share a machine out."""
    stated = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(stated), _available()) or None if stated.isdecimal() else None


@cache
def pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, thread_name_prefix="gramian")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # a child has none of the threads
    os.register_at_fork(after_in_child=stated_threads.cache_clear)


class Threads:
    """`count` threads, by default one for each processor that may be used."""

    __slots__ = ("count",)

    def __init__(self, count: int | None = None) -> None:
        if count is not None and count not in range(1, MAX_THREADS + 1):
            raise GramianError(
                f"threads must be a whole number from 1 to {MAX_THREADS}: {count!r}."
            )
        self.count = (stated_threads() or _available()) if count is None else int(count)

    def each(self, work: Callable[[Item], Returned], items: Iterable[Item]) -> list[Returned]:
        """Do independent pieces of one computation. Never call this from a step on the pool."""
        pieces = list(items)
        if self.count == 1 or len(pieces) < 2:
            return list(map(work, pieces))
        return list(pool(self.count).map(work, pieces))


ONE_THREAD = Threads(1)


class Behind:
    """One piece of work at a time on a thread of its own, while the caller prepares the next."""

    def __init__(self, threaded: bool) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="gramian") if threaded else None
        self._pending: Future[None] | None = None

    def start(self, work: Callable[[], None], rows: int) -> None:
        """Few rows are not worth handing over."""
        if self._thread is None or rows < 20_000:
            work()
        else:
            self._pending = self._thread.submit(work)

    def wait(self) -> None:
        if self._pending is not None:
            self._pending.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._thread is not None:
            self._thread.shutdown()
        self.wait()
