"""Whole processes on a small file, with and without compiled kernels, beside a script."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import limits
import psutil
from harness import Race, print_row, race, seconds, show

HOMES = str(Path(__file__).parents[1] / "examples" / "homes.csv")
FORMULA = "price ~ area + age + district"
COMMAND = ["-m", "gramian", "fit", FORMULA, HOMES]
SCRIPT = f"""
import pandas, statsmodels.formula.api as smf
print(smf.ols({FORMULA!r}, pandas.read_csv({HOMES!r})).fit().summary())
"""
SCORING = """
import sys, gramian as gr
print(gr.load(sys.argv[1]).predict({"area": 100, "age": 20, "district": "north"}))
"""
FEATURE = f"""
import sys, time, gramian as gr
F, homes = {FORMULA!r}, {HOMES!r}
fit = gr.fit(F, homes)
start = time.perf_counter()
str({{}})
print(time.perf_counter() - start)
"""
FEATURES = {
    "robust errors": "gr.fit(F, homes, se='hc3')",
    "diagnostics": "fit.diagnose(homes)",
    "splines and slopes": "gr.fit('price ~ ns(area, df=4)', homes).slopes('area', homes)",
    "absorbed effects": "gr.fit('price ~ area | district + age', homes)",
    "a mixed model": "gr.mixed('price ~ area + (1 | district)', homes)",
    "AR(1) noise": "gr.gls(F, homes, ar=1)",
    "the lasso with folds": "gr.lasso(F, homes)",
    "descent": "gr.descend(F, homes)",
    "stochastic descent": "gr.descend(F, homes, method='stochastic')",
    "groups": "gr.fit_groups('price ~ area', homes, 'district')",
    "windows": "gr.rolling('price ~ area', homes, window=30)",
}


def python(*arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(command, check=True, capture_output=True, env=os.environ | variables)


def cold(*arguments):
    """The time and the output with an empty cache. What compiles behind it is then stopped."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        start = time.perf_counter()
        done = python(*arguments, NUMBA_CACHE_DIR=cache, GRAMIAN_ALWAYS_COMPILE="")
        elapsed = time.perf_counter() - start
        for each in psutil.process_iter(["environ"]):
            if (each.info["environ"] or {}).get("NUMBA_CACHE_DIR") == cache:
                each.kill()
    return elapsed, done.stdout


def main():
    name = "pandas and statsmodels script"
    with tempfile.TemporaryDirectory() as folder:
        python(*COMMAND, "--save", model := f"{folder}/model.json")
        peers = {name: lambda: python("-c", SCRIPT) and None}
        race("The command, warm", lambda: python(*COMMAND) and 0, peers, 0).report(
            3, limit=limits.of_imports
        )
        script = {name: seconds(peers[name], 6)[0]}
        for work, arguments, target in (
            ("The command, empty cache", COMMAND, 1 / 3),
            ("`load` and `predict`, empty cache", ["-c", SCORING, model], 1),
        ):
            Race(work, min(cold(*arguments)[0] for _ in range(3)), script, []).report(target)
    for work, call in FEATURES.items():
        elapsed = float(cold("-c", FEATURE.format(call))[1])
        print_row(f"First use of {work}", show(elapsed), "", "", "under 3 s", elapsed < 3)
    large = (
        "import numpy as np, gramian as gr; X = np.random.rand(10**6, 9); gr.fit(X[:, 1:], X[:, 0])"
    )
    print_row(
        "1M × 8, empty cache", show(cold("-c", large)[0]), "", "", "", True, "it must compile"
    )
