"""The command that compiles ahead of time."""

import time


def warm() -> None:
    """Compile every kernel for this processor, so that no later run waits for that.

    Run it when you build an image, or once on each worker of a cluster. The cache lies beside the
    package, or in NUMBA_CACHE_DIR. It serves only processors of the same kind.
    """
    from gramian.estimators.warm import JOBS, run

    for name in JOBS:
        start = time.perf_counter()
        run(name)
        print(f"{name}: {time.perf_counter() - start:.1f} s", flush=True)
