"""Mixed models and AR(1) noise: the whole fit with its standard errors, at no lower likelihood.

lme4 and its data sets come from R, so the rows that need them run only if Rscript is on the path.
"""

import shutil
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import glmm
import limits
import mixedlm_rs
import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from harness import Race, print_row, seconds, show
from scipy import signal

import gramian as gr

LMER = """
suppressMessages(library(lme4))
given <- commandArgs(TRUE)
if (!file.exists(given[2])) write.csv(get(given[3]), given[2], row.names = FALSE)
rows <- read.csv(given[2])
times <- c()
while (sum(times) < 2) {
  start <- Sys.time()
  invisible(vcov(fit <- lmer(as.formula(given[1]), rows)))
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
cat(min(times), format(c(logLik(fit)), digits = 15))
"""
MEASURED = """
import re, sys, time, gramian as gr
fit, formula, folder = getattr(gr, sys.argv[1]), *sys.argv[2:]
fit(formula, f"{folder}/0.parquet").stderr
start = time.perf_counter()
fit(formula, folder).stderr
elapsed, status = time.perf_counter() - start, open("/proc/self/status").read()
print(elapsed, re.search(r"VmHWM:\\s*(\\d+)", status)[1])
"""


def grouped(rows, groups, seed=0):
    effects, rng = np.random.default_rng(99).normal(size=(2, groups)), np.random.default_rng(seed)
    g, (x, z, noise) = rng.integers(groups, size=rows), rng.normal(size=(3, rows))
    y = 1 + 2 * x + z + effects[0, g] + (0.5 * effects[1, g] + 0.2 * effects[0, g]) * x + noise
    return {"y": y, "x": x, "z": z, "g": g}


def by_lme4(formula, path, name=""):
    if not shutil.which("Rscript"):
        return {}
    ended = subprocess.run(
        ["Rscript", "-e", LMER, formula, path, name], capture_output=True, check=True
    )
    return {"lme4": tuple(map(float, ended.stdout.split()))}


def race_mixed(work, formula, rows, found, labels, others=()):
    """`found` has lme4's time and likelihood. glmm takes its groups as categories."""
    coded = rows.astype(dict.fromkeys(labels, str)).astype(dict.fromkeys(labels, "category"))
    peers = {"glmm": lambda: glmm.fit(coded, formula, satterthwaite=False).loglik, **dict(others)}
    for name, peer in peers.items():
        found[name] = seconds(peer, 2)[0], peer()
    own, fit = seconds(lambda: gr.mixed(formula, rows).stderr, 2)[0], gr.mixed(formula, rows)
    assert all(fit.loglik > loglik - 1e-6 for _, loglik in found.values()), (fit.loglik, found)
    whole = seconds(lambda: gr.mixed(formula, rows).df)[0]
    times = {name: time for name, (time, _) in found.items()}
    slower = "".join(f"; {n} {show(t)}" for n, t in times.items() if t > min(times.values()))
    notes = f"with Satterthwaite's tests {show(whole)}{slower}"
    limit = partial(
        limits.of_part, "summing the rows, before any search,", lambda: gr.summarize(formula, rows)
    )
    Race(work, own, times, []).report(2, notes=notes, limit=limit)


def many_groups(folder):
    rows, formula = pd.DataFrame(grouped(1_000_000, 50_000)), "y ~ x + z + (1 + x | g)"
    rows.to_csv(path := folder / "groups.csv", index=False)

    def by_mixedlm():
        return mixedlm_rs.mixedlm("y ~ x + z", rows, groups=rows["g"], re_formula="~x").fit().llf

    work = "1M rows, 50,000 groups, `(1 + x \\| g)`"
    race_mixed(work, formula, rows, by_lme4(formula, path), ["g"], {"mixedlm-rs": by_mixedlm})


def examples(folder):
    for name, formula, labels in (
        ("InstEval", "y ~ service + (1 | s) + (1 | d) + (1 | dept)", ["s", "d", "dept"]),
        ("sleepstudy", "Reaction ~ Days + (1 + Days | Subject)", ["Subject"]),
    ):
        if found := by_lme4(formula, path := folder / f"{name}.csv", name):
            race_mixed(f"lme4's {name}", formula, pd.read_csv(path), found, labels)


def in_files(folder):
    def measured(name, formula):
        command = [sys.executable, "-c", MEASURED, name, formula, folder]
        runs = (subprocess.run(command, capture_output=True, check=True) for _ in range(2))
        return min(tuple(map(float, run.stdout.split())) for run in runs)

    folder.mkdir()
    formula, peaks = "y ~ x + z + (1 + x | g)", []
    for part in range(20):
        pl.DataFrame(grouped(5_000_000, 100_000, part)).write_parquet(folder / f"{part}.parquet")
        if part in (4, 19):
            own, peak = measured("mixed", formula)
            peaks.append(peak / 1000)
    plain = measured("fit", "y ~ x + z")[0]
    Race("100M rows, 100,000 groups, from Parquet", own, {"gr.fit": plain}, []).report(1 / 1.5)
    shown = f"{peaks[1]:.0f} MB", f"{peaks[0]:.0f} MB at 25M rows"
    print_row("Its peak memory", *shown, "", "no growth", peaks[1] < 1.2 * peaks[0])


def series():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000_000, 5))
    y = X @ np.arange(5.0) + signal.lfilter([1], [1, -0.7], rng.normal(size=len(X)))
    ones, rows = sm.add_constant(X), pl.DataFrame(X).with_columns(y=y, t=np.arange(len(y)))
    peer, theirs = seconds(lambda: sm.GLSAR(y, ones, 1).iterative_fit(10).bse)
    for label, fit in (
        ("arrays", lambda: gr.gls(X, y, ar=1).stderr),
        ("a frame with times", lambda: gr.gls("y ~ .", rows, ar=1, time="t").stderr),
    ):
        own, ours = seconds(fit)
        np.testing.assert_allclose(ours, theirs, 1e-3)
        Race(f"AR(1), 1M × 5, {label}", own, {"statsmodels' GLSAR": peer}, []).report(20)


def main():
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        examples(folder := Path(name))
        many_groups(folder)
        series()
        in_files(folder / "parts")
