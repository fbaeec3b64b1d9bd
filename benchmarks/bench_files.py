"""Files: speed beside reading them, and memory at ten times the size."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import limits
import numpy as np
import pandas as pd
import polars as pl
import polars_ds as pds
import psutil
import pyarrow as pa
import statsmodels.api as sm
from bench_arrays import reference, simulate
from harness import agrees, print_row, race, show

import gramian as gr

ROWS = 1_850_000
NAMES = [f"x{j}" for j in range(1, 11)]
COMMAND = [sys.executable, "-m", "gramian", "fit"]


def ours(path):
    fit = gr.fit("y ~ .", path)
    return fit.coef + 0 * fit.stderr


def statsmodels(frame):
    result = sm.OLS(frame["y"], sm.add_constant(frame[NAMES])).fit()
    return result.params + 0 * result.bse


def speed(folder, truth):
    csv, parquet = folder / "clean.csv", folder / "rows.parquet"
    peers = {
        "Polars, reading only": lambda: pl.read_csv(csv).is_empty() or None,
        "pandas and statsmodels": lambda: statsmodels(pd.read_csv(csv)),
    }
    result = race(f"CSV of {csv.stat().st_size / 1e6:.0f} MB", lambda: ours(csv), peers, truth)
    result.report(1 / 1.25, ["Polars, reading only"])
    result.report(5, ["pandas and statsmodels"])
    query = pds.lin_reg(*NAMES, target="y", add_bias=True)
    peers = {
        "Polars and polars-ds": lambda: np.roll(pl.read_parquet(parquet).select(query).item(), 1),
        "pandas and statsmodels": lambda: statsmodels(pd.read_parquet(parquet)),
    }
    result = race("The same as Parquet", lambda: ours(parquet), peers, truth)
    reading = partial(limits.of_part, "reading with Polars alone", lambda: pl.read_parquet(parquet))
    result.report(1.5, ["Polars and polars-ds"], limit=reading)
    result.report(10, ["pandas and statsmodels"])


def small_files(folder):
    (folder := folder / "parts").mkdir()
    X, y = simulate(200_000, 10)
    for number, part in enumerate(pl.DataFrame(X, NAMES).with_columns(y=y).iter_slices(1000)):
        part.write_csv(folder / f"{number:03}.csv")
    peers = {"Polars, reading only": lambda: pl.read_csv(folder / "*.csv").is_empty() or None}
    race("200 CSV files of 1,000 rows", lambda: ours(folder), peers, reference(X, y, None)).report(
        0.6
    )


def watched(path, piped, truth):
    """The command's time and its peak private memory, in MB."""
    feeder = subprocess.Popen(["cat", path], stdout=subprocess.PIPE) if piped else None
    start, peak = time.perf_counter(), 0
    command = [*COMMAND, "y ~ .", "-" if piped else path, "--json"]
    with psutil.Popen(command, stdin=feeder and feeder.stdout, stdout=subprocess.PIPE) as child:
        while child.poll() is None:
            memory = child.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.005)
        elapsed = time.perf_counter() - start
        if not agrees(json.load(child.stdout)["coef"], truth, 9):
            raise SystemExit(f"{path}: Gramian's answer is wrong")
    if feeder:
        feeder.wait()
    return elapsed, peak / 1e6


def growth(folder, truth):
    clean = (folder / "clean.csv").read_bytes()
    cut = clean.index(b"\n") + 1
    head, body = clean[:cut], clean[cut:]

    def messy(text):
        return text.replace(b",", b"; ").replace(b".", b",").replace(b"\n", b";\r\n")

    kinds = {
        "clean": ("csv", head, body),
        "piped": ("csv", head, body),
        "messy": ("csv", "Données\r\n\r\n".encode("cp1252") + messy(head), messy(body)),
        "gzipped": ("csv.gz", *(pa.Codec("gzip", 1).compress(part) for part in (head, body))),
    }
    for kind, (suffix, first, rest) in kinds.items():
        path, measured = folder / f"grown.{suffix}", []
        for copies in (1, 10):
            with path.open("wb") as file:
                file.writelines([first, *[rest] * copies])
                file.flush()
                os.fsync(file.fileno())
            measured.append(watched(path, kind == "piped", truth))
        path.unlink()
        (time_once, once), (time_tenfold, tenfold) = measured
        work, ratio = f"Ten times that CSV, {kind}", time_tenfold / time_once
        base = f"the file once, {show(time_once)}"
        print_row(
            f"{work}: time", show(time_tenfold), base, f"{ratio:.3g}×", "at most 10×", ratio <= 10
        )
        met, base = tenfold < min(500, 1.2 * once), f"the file once, {once:.0f} MB"
        target = "at most 1.2×, under 500 MB"
        print_row(
            f"{work}: memory", f"{tenfold:.0f} MB", base, f"{tenfold / once:.3g}×", target, met
        )


def main():
    X, y = simulate(ROWS, 10)
    frame, truth = pl.DataFrame(X, NAMES).with_columns(y=y), reference(X, y, None)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        frame.write_csv(folder / "clean.csv")
        frame.write_parquet(folder / "rows.parquet")
        speed(folder, truth)
        small_files(folder)
        growth(folder, truth)
