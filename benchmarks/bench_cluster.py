"""A Dask cluster on loopback: against dask-ml, with more workers, and on a billion rows."""

import math
import shutil
import tempfile
import time
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import polars as pl
from distributed import Client, LocalCluster, wait
from harness import Race, agrees, print_row, seconds, show

import gramian as gr
from gramian.execution.cluster import FAN_IN
from gramian.io.files.file_source import SHARD_BYTES

COLUMNS = 10
PLANTED = np.arange(1.0, COLUMNS + 2)
FILES = "Parquet files"
SOLVERS = ("newton", "lbfgs", "gradient_descent", "proximal_grad", "admm")
# These feed the dashboard, and would take their time from the workers' own cores.
NO_MONITORS = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}


@contextmanager
def cluster_of(workers: int):
    with (
        dask.config.set(NO_MONITORS),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=50,
        ) as cluster,
        Client(cluster) as client,
    ):
        gr.fit(*generated(40_000, 10_000))  # the workers import the library
        yield client


def generated(rows: int, block: int):
    rng = da.random.default_rng(0)
    X = rng.random((rows, COLUMNS), chunks=(block, COLUMNS))
    return X, X @ PLANTED[1:] + (rng.random(rows, chunks=block) + (PLANTED[0] - 0.5))


def require(answer, truth, digits: float) -> None:
    if not agrees(answer, truth, digits):
        raise SystemExit("Gramian's answer on the cluster is wrong")


def dask_ml(X, y, solver: str):
    from dask_ml.linear_model import LinearRegression

    # C is the inverse of the penalty, which cannot be switched off.
    model = LinearRegression(solver=solver, C=1e30, tol=1e-6).fit(X, y)
    return np.append(model.intercept_, model.coef_)


def against_dask_ml(client: Client, rows: int, block: int, solvers=SOLVERS) -> list[str]:
    """Returns the two fastest solvers, for the slow ones take minutes on more rows."""
    X, y = client.persist(generated(rows, block))
    wait([X, y])
    truth = np.linalg.lstsq(np.column_stack([np.ones(rows), X.compute()]), y.compute())[0]
    ours, answer = seconds(lambda: gr.fit(X, y).coef)
    require(answer, truth, 10)
    times = {}
    for solver in solvers:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            duration, answer = seconds(partial(dask_ml, X, y, solver))
        if agrees(answer, truth, 5):
            times[solver] = duration
    short = [solver for solver in solvers if solver not in times]
    work = f"Dask array, {rows / 1e6:g}M × {COLUMNS}, 2 workers"
    peers = {f"dask-ml ({solver})": duration for solver, duration in times.items()}
    notes = f"under 5 digits: {', '.join(short)}" if short else ""
    Race(work, ours, peers, []).report(5, notes=notes)
    return sorted(times, key=times.get)[:2]


def write_files(folder: Path, count: int) -> int:
    """Parquet files that are each about one task's worth. Returns their total size."""
    rng, rows = np.random.default_rng(0), int(0.95 * SHARD_BYTES) // (8 * (COLUMNS + 1))
    X = rng.random((rows, COLUMNS))
    y = X @ PLANTED[1:] + PLANTED[0] + rng.random(rows) - 0.5
    pl.DataFrame(X).with_columns(y=y).write_parquet(first := folder / "0.parquet")
    for number in range(1, count):
        shutil.copy(first, folder / f"{number}.parquet")
    return sum(path.stat().st_size for path in folder.iterdir())


def workloads(client: Client, folder: Path) -> dict[str, float]:
    rows = generated(60_000_000, 1_000_000)
    calls = {
        FILES: lambda: gr.fit("y ~ .", folder, client=client).coef,
        f"60M generated rows × {COLUMNS}": lambda: gr.fit(*rows).coef,
    }
    times = {}
    for name, call in calls.items():
        times[name], answer = seconds(call, budget=7)
        require(answer, PLANTED, 3)
    return times


def estimate_a_terabyte(client: Client, seconds_per_byte: float) -> None:
    """The workers share the reading; scheduling is serial; the merges add the tree's depth."""
    tiny = generated(40_000, 100)
    start = time.process_time()  # the client and the scheduler are both in this process
    gram = gr.summarize(*tiny, client=client)
    per_task = (time.process_time() - start) / tiny[0].npartitions
    per_merge = seconds(lambda: gram + gram)[0]
    tasks = 1e12 / SHARD_BYTES
    depth = math.ceil(math.log(tasks, FAN_IN))
    reading, scheduling = 1e12 * seconds_per_byte / 100, tasks * per_task
    total = reading + scheduling + depth * (FAN_IN * per_merge + per_task)
    notes = (
        f"an **estimate**, if storage keeps up: {show(SHARD_BYTES * seconds_per_byte)} to read a "
        f"partition, {show(per_task)} to schedule one, {show(per_merge)} a merge"
    )
    print_row("1 TB of Parquet on 100 workers", f"about {show(total)}", "", "", "", True, notes)


def peak_memory() -> int:
    import psutil

    status = Path("/proc/self/status")
    if status.exists():  # getrusage would count the parent's memory at the time of the fork
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    memory = psutil.Process().memory_info()
    return getattr(memory, "peak_wset", memory.rss)


def a_billion_rows() -> None:
    with cluster_of(2) as client:
        start = time.perf_counter()
        fit = gr.fit(*generated(10**9, 10**6))
        elapsed, peak = time.perf_counter() - start, max(client.run(peak_memory).values())
    require(fit.coef, PLANTED, 4)
    require(fit.nobs, 10**9, 15)
    work, ours = f"A billion generated rows × {COLUMNS}, 2 workers", f"{peak / 1e6:.0f} MB a worker"
    print_row(work, ours, "", "", "under 1 GB", peak < 1e9, f"{show(elapsed)}, with generating")


def with_peers() -> None:
    with cluster_of(2) as client:
        fastest = against_dask_ml(client, 1_000_000, 250_000)
        against_dask_ml(client, 10_000_000, 1_000_000, fastest)


def with_more_workers() -> None:
    with tempfile.TemporaryDirectory() as name:
        size = write_files(folder := Path(name), 24)
        with cluster_of(1) as client:
            one = workloads(client, folder)
        with cluster_of(2) as client:
            for work, two in workloads(client, folder).items():
                Race(f"{work}, 2 workers", two, {"1 worker": one[work]}, []).report(1.7)
            estimate_a_terabyte(client, one[FILES] / size)


def main() -> None:
    with_peers()
    with_more_workers()
    a_billion_rows()
