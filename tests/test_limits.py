"""What lies past a stated limit is refused cheaply, and a failed save leaves the old file whole."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import gramian as gr
from gramian.cli import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")


def python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=600, **options)


CAPPED = r"""
import gzip, os, resource, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # each thread's stack counts too
from pathlib import Path
import numpy as np, scipy.sparse, gramian as gr

rng, ids = np.random.default_rng(0), np.arange(30_000)
table = {"y": rng.normal(size=len(ids)), "x": rng.normal(size=len(ids)), "id": ids, "a": ids % 301}
names = [f"x{number}" for number in range(40)]
small = {name: rng.normal(size=60) for name in ("y", *names)}

def file(*parts):
    Path("rows.gz").write_bytes(b"".join(gzip.compress(part, 1) * times for part, times in parts))
    return "rows.gz"

gr.fit("y ~ x", table), gr.fit("y ~ x", file((b"y,x\n1,1\n2,3\n4,4\n", 1)))
cap = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize() + 2**30
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
for call in sys.argv[1:]:
    try:
        print("Not refused:", type(eval(call)))
    except (gr.GramianError, MemoryError) as error:
        print("GramianError" if isinstance(error, gr.GramianError) else "MemoryError", error)
"""
PAST_A_LIMIT = {
    "gr.fit(np.zeros((3, 10_001)), [1, 2, 3])": "limit of 10,000",
    "gr.fit(scipy.sparse.eye(3, 10**9, format='csr'), [1, 2, 3])": "limit of 10,000",
    "gr.fit('y ~ C(id)', table)": "limit of 10,000",
    "gr.fit('y ~ C(id) * C(a)', table)": "limit of 10,000",
    "gr.fit('y ~ ' + ':'.join(names), small)": "limit of 10,000",
    "gr.fit_groups('y ~ C(a)', table, 'id')": "limit of 300",
    "gr.fit('y ~ ' + '*'.join(names), small)": "too many terms",
    "gr.fit('y ~ poly(x, 26)', table)": "from 1 to 25",
    "gr.fit('y ~ ' + '(' * 5000 + 'x' + ')' * 5000, table)": "more than 50 deep",
    "gr.fit('y ~ x' + ' + x' * 10**6, table)": "longer than 200,000",
    "gr.cross_validate('y ~ x', table, folds=10_001)": "at most 10,000",
    "gr.cross_validate('y ~ x', table, folds='id')": "limit of 10,000",
    "gr.fit('y ~ ' + '+'.join(names[:31]), small).best_subset()": "the limit is 30",
    "gr.fit('y ~ x', table, se='hac', lags=29_000, by='id')": "need over 2 GB",
    "gr.lasso_path('y ~ x', table, count=10**9)": "at most 100,000",
    r"gr.fit('y ~ x', file((b'note\n', 1001), (b'y,x\n1,1\n', 1)))": "no column 'y'",
    r"gr.fit('y ~ x', file((b'y,x\n1,1\n', 1), (b'1' * 10**7, 400)))": "a line of over 64 MB",
    r"gr.fit('y ~ x', file((b'y,x\n1,1\n\x22', 1), (b'1,2\n' * 10**6, 999)))": "never closed",
}


def test_what_is_past_a_limit_is_refused_within_a_gigabyte(tmp_path):
    done = python(CAPPED, *PAST_A_LIMIT, cwd=tmp_path, stdout=subprocess.PIPE)
    assert done.returncode == 0, done.stderr
    for (call, reason), line in zip(PAST_A_LIMIT.items(), done.stdout.splitlines(), strict=True):
        assert line.startswith("GramianError") and reason in line, call


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With rows, and a model fitted to them."""
    monkeypatch.chdir(tmp_path)
    x, y = np.random.default_rng(0).normal(size=(2, 300))
    pl.DataFrame({"x": x, "y": y, "g": np.arange(300) % 5}).write_csv("rows.csv")
    gr.fit("y ~ x", "rows.csv").save("model.json")
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "command",
    [
        "fit y~x rows.csv --save out.json",
        "fit y~x rows.csv --report out.html",
        "fit y~x rows.csv --plot out.png",
        "fit y~x rows.csv --influence out.tsv",
        "merge model.json --save out.json",
        "predict model.json rows.csv --out out.csv",
        "predict model.json rows.csv --out out.csv.gz",
        "predict model.json rows.csv --out out.parquet",
        "groups y~x rows.csv --by g --out out.csv",
        "rolling y~x rows.csv --window 9 --out out.parquet",
    ],
)
def test_a_full_disk_leaves_the_old_file_and_no_other(folder, capsys, command):
    import resource

    words = command.split()
    assert run(words) == 0
    before, limits = contents(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before[words[-1]]) // 2, limits[1]))
    try:
        status = run(words)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert f"Cannot write {words[-1]}: File too large" in capsys.readouterr().err
    assert contents(folder) == before


KILLED = """
import os, signal, sys, gramian as gr
def die(*_): os.kill(os.getpid(), signal.SIGKILL)
def rows():
    yield from [{"x": range(100_000)}] * 30
    die()
os.fsync, model = die, gr.load("model.json")
model.save(sys.argv[1]) if sys.argv[1] == "out.json" else model.predict(rows(), out=sys.argv[1])
"""


@pytest.mark.parametrize("name", ["out.json", "out.csv"])
def test_a_kill_during_a_save_leaves_the_old_file(folder, name):
    Path(name).write_text("old")
    before = contents(folder)
    assert python(KILLED, name).returncode == -signal.SIGKILL
    after = contents(folder)
    (unfinished,) = after.keys() - before.keys()
    assert after.pop(unfinished) and after == before
    assert unfinished.startswith("."), "a folder or a glob would read it as data"


@pytest.mark.parametrize(
    "command", ["fit y~1 rows.csv --save model.json", "predict model.json rows.csv"]
)
def test_a_closed_pipe_ends_the_command_quietly(folder, command):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        done = python("from gramian.cli import main; main()", *command.split(), stdout=pipe)
    assert (done.returncode, done.stderr) == (141, "")
    assert gr.load("model.json").formula == ("y ~ 1" if "--save" in command else "y ~ x")
