"""With an empty cache, small jobs are interpreted, and give the compiled kernels' bits."""

import os
import subprocess
import sys
import time

import pytest

PRELUDE = """
import sys, numpy as np, gramian as gr
from numba.core.dispatcher import Dispatcher
from gramian.kernels import compiler
homes, F = "examples/homes.csv", "price ~ area + age + district"
def compiled():
    modules = (m for name, m in list(sys.modules.items()) if name.startswith("gramian.kernels"))
    values = (value for module in modules for value in vars(module).values())
    return {v.__name__ for v in values if isinstance(v, Dispatcher) and v.signatures}
"""
JOBS = """
compiler.compile_later = lambda *request: None
rng = np.random.default_rng(0)
X = rng.normal(size=(60, 5)) * [1e-150, 1, 1e150, 1, 0] + [0, 1e9, 0, 0, 3]
fit = gr.fit(F, homes, weights="area", se="hc3")
for values in (
    fit.stderr,
    fit.interval(homes),
    gr.fit(X, X[:, 3] + rng.normal(size=60)).coef,
    gr.fit(np.float32(X[:, 3:]), np.arange(60) + 2**60).coef,
    gr.fit("price ~ ns(area, df=3) | district + age", homes, cluster="age").stderr,
    gr.mixed("price ~ area + (1 | district)", homes).p,
    gr.lasso(F, homes, penalty=1).coef,
    gr.fit_groups("price ~ area", homes, "district")["estimate"].to_numpy(),
    gr.rolling("price ~ area", homes, window=9).to_numpy(),
):
    print(values.tolist())
print(len(compiled()))
"""


@pytest.fixture
def cold(tmp_path, request):
    """Runs code with an empty cache, or else as the other tests do."""

    def run(code, empty=True):
        own = {"NUMBA_CACHE_DIR": str(tmp_path), "GRAMIAN_ALWAYS_COMPILE": ""} if empty else {}
        command, root = [sys.executable, "-c", PRELUDE + code], request.config.rootpath
        done = subprocess.run(command, env=os.environ | own, cwd=root, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().splitlines()

    return run


def test_the_same_bits_without_compiling(cold):
    (*interpreted, count), (*expected, usual) = cold(JOBS), cold(JOBS, empty=False)
    assert interpreted == expected
    assert int(count) == 0 < int(usual)


SORTING = """
from gramian.kernels.batched.records import sort_by_code
print(sort_by_code(np.arange({}, dtype="i4")[::-1] % 2, 2)[1][0], len(compiled()))
"""


def test_a_large_job_compiles(cold):
    assert cold(SORTING.format(10**6)) == ["1 1"]


def test_a_later_process_finds_what_was_compiled_in_the_background(cold, tmp_path):
    odd_path = "import pathlib; sys.path.append(pathlib.Path('lib'))"
    assert cold(odd_path + SORTING.format(2)) == ["1 0"]
    deadline = time.monotonic() + 300
    while not any(tmp_path.rglob("*.nbc")):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert cold(SORTING.format(2)) == ["1 1"]


def test_only_one_process_has_a_kernel_compiled(cold):
    code = "compiler.compile_later = lambda *request: print(request[-1]())" + SORTING.format(2)
    assert cold(code) == ["True", "1 0"]
    assert cold(code) == ["False", "1 0"]


def test_it_compiles_if_numba_has_changed(cold):
    code = "from gramian.kernels.interpreter import operations; del operations.cpu_target"
    assert cold(code + SORTING.format(2)) == ["1 1"]


def test_an_outer_product_is_no_small_job(cold):
    code = "from gramian.linalg.matrices import product; "
    code += "product(np.ones((2, 2000, 2)), np.ones((2, 2, 2000))); print(len(compiled()))"
    assert cold(code) == ["1"]
