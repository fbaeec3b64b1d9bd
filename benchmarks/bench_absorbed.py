"""Absorbed effects and instruments, beside fereg, pyfixest, hdfe-stream and R's fixest."""

import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import fereg
import hdfe_stream
import numpy as np
import polars as pl
import pyfixest
from harness import agrees, print_row, race, seconds, show
from panels import panel

import gramian as gr

ALL = "worker + firm + year"
LEAN = {"lean": True, "copy_data": False, "store_data": False}
FIXEST = """
suppressMessages(library(fixest)); setFixest_notes(FALSE); setFixest_nthreads(0)
given <- commandArgs(TRUE)
rows <- as.data.frame(matrix(readBin(given[2], "double", file.size(given[2]) / 8), ncol = 6))
names(rows) <- c("y", "x1", "x2", "worker", "firm", "year")
rows[4:6] <- lapply(rows[4:6], as.integer)
time <- system.time(fit <- feols(as.formula(given[1]), rows, lean = TRUE))[["elapsed"]]
cat(format(c(time, coef(fit), se(fit)), digits = 15))
"""
PEAK = "import sys, gramian; gramian.fit(*sys.argv[1:]); print(open('/proc/self/status').read())"
MEMORY = """
import sys, polars, psutil, gramian as gr
rows = polars.read_parquet(sys.argv[2], memory_map=False)
gr.fit(sys.argv[1], rows.head(200_000))
open("/proc/self/clear_refs", "w").write("5")  # forget the peak so far
before = psutil.Process().memory_info().rss
gr.fit(sys.argv[1], rows)
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 - before)
"""


def ours(formula, rows, **options):
    fit = gr.fit(formula, rows, **options)
    return np.r_[fit.coef, fit.stderr]


def by(function, formula, rows, names=None, **options):
    """A peer's answer, in the order of `names`."""
    fit = function(formula, rows, **options)
    coef, stderr = fit.coef(), fit.se()
    order = names or list(coef.keys())
    return np.array([values[name] for values in (coef, stderr) for name in order])


def streamed(formula, path):
    fit = hdfe_stream.feols_stream(formula, str(path), verbose=False)
    return np.r_[list(fit.coef().values()), fit.se]


def reference(formula, rows, **options):
    """fereg at a tight tolerance. Its degrees of freedom can be off by a few, hence 5 digits."""
    names = list(gr.fit(formula, rows).names)
    return names, by(fereg.feols, formula, rows, names, fixef_tol=1e-12, **LEAN, **options)


def add_slow_peers(result, formula, rows, truth, folder):
    """One run each, since some take a hundred times as long as the fastest."""
    answers = {}
    if len(rows) <= 10**6:
        frame = rows.to_pandas()
        by(pyfixest.feols, "y ~ x1 | year", frame[:1000], **LEAN)
        try:
            start, answers["pyfixest"] = (
                time.perf_counter(),
                by(pyfixest.feols, formula, frame, **LEAN),
            )
            result.peers["pyfixest"] = time.perf_counter() - start
        except ValueError:  # it did not converge
            result.wrong.append("pyfixest (none)")
    if shutil.which("Rscript"):
        rows.cast(pl.Float64).to_numpy().T.tofile(folder / "rows")
        (folder / "fixest.R").write_text(FIXEST)
        command = ["Rscript", folder / "fixest.R", formula, folder / "rows"]
        try:
            printed = subprocess.run(command, capture_output=True, check=True, timeout=15).stdout
            result.peers["fixest"], *answers["fixest"] = map(float, printed.split())
        except subprocess.TimeoutExpired:
            pass
    result.wrong += [name for name, answer in answers.items() if not agrees(answer, truth, 5)]
    slow = [name for name in ("pyfixest", "fixest") if name in result.peers]
    return ", ".join(f"{name} {show(result.peers[name])}" for name in slow)


def against_fereg(work, formula, rows, options=None, theirs=None):
    options, theirs = options or {}, theirs or {}
    names, truth = reference(formula, rows, **theirs)
    peers = {"fereg": partial(by, fereg.feols, formula, rows, names, **LEAN, **theirs)}
    return race(work, partial(ours, formula, rows, **options), peers, truth, 5), truth


def graphs(folder):
    cases = [("random", "worker", 3), ("random", "worker + year", 3)]
    cases += [(kind, ALL, 2) for kind in ("random", "ring", "movers")]
    for count in (10**6, 10**7):
        for kind, effects, target in cases:
            rows, formula = panel(kind, count), f"y ~ x1 + x2 | {effects}"
            result, truth = against_fereg(f"{count:,} rows, {effects}, `{kind}`", formula, rows)
            result.report(target, notes=add_slow_peers(result, formula, rows, truth, folder))
    rows = panel("movers", 1000)
    peers = {"fereg": partial(by, fereg.feols, f"y ~ x1 + x2 | {ALL}", rows, **LEAN)}
    truth = ours("y ~ x1 + x2 + C(worker) + C(firm) + C(year)", rows).reshape(2, -1)[:, 1:3]
    race("1,000 rows", partial(ours, f"y ~ x1 + x2 | {ALL}", rows), peers, truth).report(1)


def variations():
    rows, rng = panel("movers", count := 2_000_000, 20), np.random.default_rng(1)
    noise = {name: rng.normal(size=count) for name in ("t", "z1", "z2")}
    rows = rows.with_columns(
        **noise, w=rng.uniform(0.5, 2, count), town=rng.integers(3000, size=count)
    )
    rows = rows.with_columns(pl.col("z1", "z2") + pl.col("x2"))
    shuffled, model = rows.sample(fraction=1, shuffle=True, seed=0), f"y ~ x1 + x2 | {ALL}"
    text = {"worker": pl.format("w{}", "worker"), "firm": pl.format("firm-{}", "firm")}
    twenty = " + ".join(f"x{j}" for j in range(1, 21))
    instruments = f"y ~ x1 | {ALL} | x2 ~ z1 + z2"
    by_firm = {"cluster": "firm"}, {"vcov": {"CRV1": "firm"}}
    by_both = {"cluster": ["worker", "firm"]}, {"vcov": {"CRV1": "worker + firm"}}
    cases = {
        "shuffled": (model, shuffled),
        "shuffled, sparse keys": (
            model,
            shuffled.with_columns(pl.col("worker", "firm").hash() // 2),
        ),
        "text keys": (model, rows.with_columns(**text)),
        "shuffled, text keys": (model, shuffled.with_columns(**text)),
        "1 predictor": (f"y ~ x1 | {ALL}", rows),
        "20 predictors": (f"y ~ {twenty} | {ALL}", rows),
        "weights": (model, rows, {"weights": "w"}, {"weights": "w"}),
        "HC1": (model, rows, {"se": "hc1"}, {"vcov": "hetero"}),
        "clusters": (model, rows, *by_firm),
        "two-way clusters": (model, rows, *by_both),
        "slopes by worker": ("y ~ x1 + x2 | worker[t] + year", rows),
        "slopes by firm": ("y ~ x1 + x2 | worker + firm[t] + year", rows),
        "instruments": (instruments, rows),
        "instruments and clusters": (instruments, rows, *by_firm),
        "a third effect of 3,000 levels": ("y ~ x1 + x2 | worker + firm + town", rows),
    }
    for name, case in cases.items():
        against_fereg(f"2,000,000 rows, `movers`, {name}", *case)[0].report(2)


def from_files(folder):
    formula, rows = f"y ~ x1 + x2 | {ALL}", panel("movers", 10**7)
    rows.write_parquet(path := folder / "10.parquet")
    peers = {"hdfe-stream": partial(streamed, formula, path)}
    truth = reference(formula, rows)[1]
    race("10,000,000 rows from Parquet", partial(ours, formula, path), peers, truth, 5).report(4)
    rows.with_columns(pl.col("worker") // 4).write_parquet(few := folder / "few.parquet")
    rows.head(len(rows) // 4).write_parquet(quarter := folder / "quarter.parquet")
    del rows

    def extra(effects, source):
        command = [sys.executable, "-c", MEMORY, f"y ~ x1 + x2 | {effects}", source]
        return int(subprocess.run(command, capture_output=True, check=True).stdout) / 1e6

    small, large, three = extra("worker", quarter), extra("worker", few), extra(ALL, path)
    work, other = "Extra memory, 250,000 workers, 10,000,000 rows", f"{small:.0f} MB at 2,500,000"
    print_row(work, f"{large:.0f} MB", other, "", "no growth", large < small + 32)
    work = "Extra memory, three effects, 10,000,000 rows"
    print_row(work, f"{three:.0f} MB", "", "", "under 500 MB", three < 500)

    code = "import sys, panels; panels.panel('movers', 10**8).write_parquet(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, huge := folder / "100.parquet"], check=True)
    short, (long, answer) = (
        seconds(partial(ours, formula, path))[0],
        seconds(partial(ours, formula, huge)),
    )
    if not (np.abs(answer[:2] - 1) < 5 * answer[2:]).all():  # both coefficients are 1
        raise SystemExit("100,000,000 rows: Gramian's answer is wrong")
    work, other = (
        "100,000,000 rows, 10,000,000 workers, from Parquet",
        f"a tenth of it, {show(short)}",
    )
    print_row(work, show(long), other, f"{long / short:.3g}×", "at most 12×", long <= 12 * short)
    command = [sys.executable, "-c", PEAK, formula, huge]
    status = subprocess.run(command, capture_output=True, check=True).stdout
    peak = int(status.split(b"VmHWM:")[1].split()[0]) * 1024 / 1e9
    print_row("Its peak memory", f"{peak:.2g} GB", "", "", "under 8 GB", peak < 8)


def large_factor():
    rng, count = np.random.default_rng(0), 100_000
    rows = {
        "g": rng.integers(3000, size=count),
        "x": rng.normal(size=count),
        "y": rng.normal(size=count),
    }
    formula = "y ~ x + C(g)"
    plain, fit = seconds(partial(gr.fit, formula, rows))
    robust, answer = seconds(partial(ours, formula, rows, se="hc3"))
    anova, table = seconds(partial(fit.anova, 2))
    expected = [ours("y ~ x | g", rows, se="hc3")[1], gr.fit("y ~ x | g", rows).f]
    if not agrees([answer[len(fit.names) + 1], table.f[0]], expected, 9):
        raise SystemExit("3,000 dummies: Gramian's answer is wrong")
    for name, taken in (("HC3", robust), ("type II ANOVA", anova)):
        other, ratio = f"the plain fit, {show(plain)}", f"{taken / plain:.3g}×"
        print_row(
            f"3,000 dummies, {name}", show(taken), other, ratio, "at most 5×", taken <= 5 * plain
        )


def main():
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        graphs(Path(name))
        variations()
        from_files(Path(name))
    large_factor()
