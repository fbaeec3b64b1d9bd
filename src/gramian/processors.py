"""How many processors this process may use."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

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


def stated_threads() -> int | None:
    """`OMP_NUM_THREADS`, by which schedulers and worker pools share a machine out."""
    stated = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(stated), _available()) or None if stated.isdecimal() else None


def usual_threads() -> int:
    return stated_threads() or _available()
