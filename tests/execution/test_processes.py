"""Threads, forks, interrupts and the cache of compiled code."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gramian as gr

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def python(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout


def test_fits_from_several_threads_at_once():
    Z = np.random.default_rng(0).standard_normal((200_000, 6))

    def fit(column):
        return gr.fit(np.delete(Z, column, axis=1), Z[:, column]).coef.tobytes()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(fit, [*range(6)] * 3)) == [*map(fit, range(6))] * 3


FORKING = """
import multiprocessing, sys, numpy as np, gramian as gr
Z = np.random.default_rng(0).standard_normal((200_000, 4))
def arrays(): return gr.fit(Z[:, 1:], Z[:, 0]).coef.tolist()
def file():
    try: return gr.fit("y ~ x", sys.argv[1]).nobs
    except gr.GramianError as error: return error
expected, _ = arrays(), file()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(arrays) == expected, pool.apply(file))
"""


@posix
def test_after_a_fork_arrays_fit_and_polars_is_refused(tmp_path):
    (tmp_path / "rows.csv").write_text("y,x\n1,1\n2,3\n4,4\n")
    printed = python(FORKING, str(tmp_path / "rows.csv"))
    assert printed.startswith("True")
    assert "spawn" in printed


IMPORTED_IN_THE_CHILD = """
import multiprocessing, sys
def start_polars():
    import polars
    polars.read_csv(sys.argv[1])
def file():
    if sys.argv[2] == "child": start_polars()
    import gramian as gr
    gr.io.lazy_polars._PROBE_SECONDS = 1 if sys.argv[2] == "parent" else 60
    try: return gr.fit("y ~ x", sys.argv[1]).nobs
    except gr.GramianError as error: return error
if sys.argv[2] == "parent": start_polars()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(file))
"""


@posix
@pytest.mark.parametrize(("starter", "printed"), [("parent", "spawn"), ("child", "3")])
def test_a_fork_before_the_import_never_hangs(tmp_path, starter, printed):
    (tmp_path / "rows.csv").write_text("y,x\n1,1\n2,3\n4,4\n")
    assert printed in python(IMPORTED_IN_THE_CHILD, str(tmp_path / "rows.csv"), starter)


UNWRITABLE = """
import tempfile
def refuse(*arguments, **options): raise PermissionError
tempfile.TemporaryFile = refuse  # how Numba finds out whether a folder is writable
import gramian as gr
from gramian.kernels.rowwise.moments import sweep
gr.fit([1, 2, 3], [1, 2, 4])
print(len(sweep.stats.cache_hits), len(sweep.stats.cache_misses))
"""


@pytest.mark.skipif("NUMBA_CACHE_DIR" in os.environ, reason="the cache is not in the installation")
def test_a_read_only_installation_loads_its_cache():
    gr.fit([1, 2, 3], [1, 2, 4])
    assert python(UNWRITABLE).split() == ["1", "0"]


ENDLESS = """
import numpy as np, gramian as gr
gr.fit([1, 2, 3], [1, 2, 4])
rows = np.broadcast_to(np.arange(8.0), (10**10, 8))
try:
    print(flush=True)
    gr.fit(rows, rows[:, 0])
except KeyboardInterrupt:
    print("stopped")
"""


@posix
def test_an_interrupt_stops_a_long_fit():
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS], stdout=subprocess.PIPE, text=True
    ) as child:
        child.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(0.3)
        child.send_signal(signal.SIGINT)
        assert child.stdout.read() == "stopped\n"
