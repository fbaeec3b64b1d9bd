"""Print Gramian's speed and memory beside its peers', as a Markdown table.

    python benchmarks/run.py                  every group
    python benchmarks/run.py arrays files     some groups

A group is a file `bench_NAME.py` with a function `main`. Each runs in a process of its own.
"""

import os
import subprocess
import sys
from pathlib import Path

from harness import print_header

FOLDER = Path(__file__).parent


def main() -> None:
    groups = [path.stem.removeprefix("bench_") for path in sorted(FOLDER.glob("bench_*.py"))]
    if unknown := set(sys.argv[1:]) - set(groups):
        raise SystemExit(f"No group {unknown.pop()}; there are: {', '.join(groups)}")
    # These can hold the peers' BLAS to an older instruction set.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    print_header()
    for group in sys.argv[1:] or groups:
        command = [sys.executable, "-c", f"import bench_{group}; bench_{group}.main()"]
        subprocess.run(command, cwd=FOLDER, env=environment, check=True)


if __name__ == "__main__":
    main()
