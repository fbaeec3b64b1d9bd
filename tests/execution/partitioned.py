"""One table in uneven parts, and a cluster. The workers import this, so it leaves out Polars."""

import os
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster, get_worker
from exact import Exact

ROWS = 900
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": RNG.normal(size=ROWS),
        "t": 1_750_000_000_000_000_000 + RNG.integers(0, 10**6, ROWS),
        "g": RNG.choice(["a", "b", "c"], ROWS),
        "firm": RNG.integers(0, 40, ROWS),
        "w": RNG.uniform(0.5, 2, ROWS),
    }
)
TABLE.loc[ROWS - 30 :, "g"] = "only last"
TABLE["y"] = 2 * TABLE.x + 1e-6 * (TABLE.t % 10**7) + (TABLE.g == "b") + RNG.normal(size=ROWS)
X, Y = TABLE[["x", "w", "firm"]].to_numpy(), TABLE.y.to_numpy()
FORMULA = "y ~ x + t + g"
DUMMIES = [(TABLE.g == level).to_numpy(int) for level in ("b", "c", "only last")]
EXACT = Exact([TABLE.x, TABLE.t, *DUMMIES], Y)
CUTS = [0, 0, 100, 101, 101, 300, 400, 500, 600, 700, 800, ROWS, ROWS]


@contextmanager
def cluster_of(workers):
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Its status pages would otherwise listen on every interface.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=50,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
        processes = [psutil.Process(worker.pid) for worker in cluster.workers.values()]
    assert not psutil.wait_procs(processes, timeout=60)[1], "a worker outlived its cluster"


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def pieces(table=TABLE):
    """Uneven, and empty at both ends and in the middle."""
    return [table.iloc[start:stop] for start, stop in pairwise(CUTS)]


def frame_of(parts):
    return dd.from_map(lambda part: part, parts, meta=parts[0].iloc[:0], enforce_metadata=False)


def array_of(values):
    return da.from_array(values, chunks=(tuple(np.diff(CUTS)), *(2 for _ in values.shape[1:])))


def _failing(part, number):
    if number == 5:
        raise OSError("the disk is gone")
    return part


def failing_frame():
    return dd.from_map(_failing, pieces(), range(len(CUTS) - 1), meta=TABLE[:0])


def deadly(part, marker):
    """Ends its worker once, when that holds results of other partitions."""
    if not Path(marker).exists() and any("gramian" in str(key) for key in get_worker().data):
        try:
            Path(marker).touch(exist_ok=False)
        except FileExistsError:
            return part
        os._exit(1)
    return part
