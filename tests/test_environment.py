"""Signals, locales, limits on processors, and a damaged compile cache."""

import os
import signal
import subprocess
import sys
import time

import pytest
from line import text

import gramian as gr
from gramian import threads


def python(code, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(
    "arguments",
    [["fit", "y ~ x", "-", "--se", "hc1"], ["predict", "../m.json", "-", "--out", "o.csv"]],
)
def test_sigterm_leaves_no_file(tmp_path, arguments):
    gr.fit("y ~ x", {"x": [1, 2, 4, 5], "y": [1, 2, 3, 5]}).save(tmp_path / "m.json")
    (folder := tmp_path / "work").mkdir()
    command, variables = [sys.executable, "-m", "gramian", *arguments], {"TMPDIR": str(folder)}
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | variables, stdin=subprocess.PIPE
    ) as child:
        child.stdin.write(b"x,y\n" + b"1,2\n" * 5_000_000)
        deadline = time.monotonic() + 120
        while not any(folder.iterdir()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        child.terminate()
        assert child.wait(60) == -signal.SIGTERM
    assert not any(folder.iterdir())


def test_redirected_output_is_utf_8(tmp_path):
    (path := tmp_path / "a.csv").write_text(text("site,x,y", "Łódź,{x},{y}"), "utf-8")
    code = f"import gramian as gr; p = {str(path)!r}; "
    code += "gr.fit('y ~ x', p).predict(p, out='-', keep='site')"
    assert python(code, PYTHONIOENCODING="cp1252").count("Łódź") == 8


def test_limits_on_processors_are_honoured(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.stated_threads.__wrapped__() == 1
    monkeypatch.setattr(threads, "_GROUPS", tmp_path)
    for content, quotas in (("150000 100000\n", {2}), ("max 100000\n", set())):
        (tmp_path / "cpu.max").write_text(content)
        assert set(threads._quotas()) == quotas


SORTING = (
    "import numpy as np; from gramian.kernels.batched.records import sort_by_code; "
    "print(sort_by_code(np.array([1, 0], 'i4'), 2)[1])"
)


def test_a_damaged_cache_compiles_again(tmp_path):
    code = SORTING
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "[1 0]\n"
    for pattern, damage in (
        ("*.nbi", lambda data: b""),
        ("*.nbi", lambda data: data[:-60]),
        ("*.nbc", lambda data: data[:500] + bytes(2000) + data[2500:]),
    ):
        (path,) = tmp_path.rglob(pattern)
        path.write_bytes(damaged := damage(path.read_bytes()))
        assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "[1 0]\n"
        assert path.read_bytes() != damaged


@pytest.mark.parametrize(
    "change", ["del caching.InTreeCacheLocator", "del caching.Cache._load_overload"]
)
def test_kernels_run_when_numbas_cache_has_changed(change, tmp_path):
    code = f"from numba.core import caching; {change}; {SORTING}"
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "[1 0]\n"


def test_warm_compiles_every_kernel():
    code = """
import importlib, pkgutil
from numba.core.dispatcher import Dispatcher
from gramian import cli, kernels
assert cli.run(["warm"]) == 0
for module in pkgutil.walk_packages(kernels.__path__, "gramian.kernels."):
    for name, value in vars(importlib.import_module(module.name)).items():
        assert not isinstance(value, Dispatcher) or value.signatures, name
"""
    assert "least squares" in python(code)
