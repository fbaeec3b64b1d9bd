"""Print Gramian's speed and memory beside its peers', as a Markdown table.

A group is a file `bench_NAME.py` with a function `main`. Each runs in a process of its own.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import manual

GROUPS = {
    "arrays": "Least squares on arrays",
    "real": "Real columns, resampled",
    "starting": "Starting",
    "tables": "Formulas, factors, prediction, sparse input and several responses",
    "files": "Files and the command",
    "inference": "Inference",
    "answers": "Splines, lags and slopes",
    "absorbed": "Absorbed effects and instruments",
    "estimators": "Ridge, Bayes and descent",
    "penalized": "Lasso and bounds",
    "correlated": "Mixed models and AR(1) noise",
    "wide": "Wide and sparse data",
    "many": "Groups and windows",
    "cluster": "Dask",
    "gpu": "GPU",
    "corners": "Awkward data through every interface",
    "interfaces": "The larger models through every interface",
    "sklearn": "scikit-learn estimators",
}


def rows_of(group: str) -> list[str]:
    # These can hold the peers' BLAS to an older instruction set, or make every import compile.
    unwanted = ("OPENBLAS_", "PYTHONDONTWRITEBYTECODE")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(unwanted)}
    environment["GRAMIAN_ALWAYS_COMPILE"] = "1"  # all but the group `starting` time warm code
    environment["OMP_PROC_BIND"] = "false"  # or importing adelie ties the process to one core
    command = [sys.executable, "-c", f"import bench_{group}; bench_{group}.main()"]
    rows = [f"| **{GROUPS[group]}** (`{group}`) | | | | | |\n"]
    print(rows[0], end="", flush=True)
    with subprocess.Popen(
        command, cwd=Path(__file__).parent, env=environment, stdout=subprocess.PIPE, text=True
    ) as child:
        for row in child.stdout:
            print(row, end="", flush=True)
            rows += [row] * row.startswith("|")
    if child.returncode:
        raise SystemExit(f"The group {group} failed.")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"{', '.join(GROUPS)}; by default all")
    parser.add_argument("--write", action="store_true", help="also update the manual and its chart")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()}")
    print(manual.HEADER, end="")
    for group in arguments.groups or GROUPS:
        rows = rows_of(group)
        if arguments.write:
            manual.replace_group(group, rows, list(GROUPS))
    if arguments.write:
        manual.write_headlines()
        manual.draw_chart()


if __name__ == "__main__":
    main()
