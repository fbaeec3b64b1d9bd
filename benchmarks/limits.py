"""What a task takes at the least, in words for the notes of a row that misses its target."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from harness import seconds, show

from gramian.threads import Threads


@cache
def multiply_add_time():
    """Of one, on all cores, in BLAS's product of two large square matrices."""
    A, B, out = np.random.default_rng(0).random((3, 1920, 1920))
    return seconds(lambda: np.matmul(A, B, out=out), 3)[0] / len(A) ** 3


def of_products(X, exact=False):
    """Each core reads its share of X once, and each pair of columns of [1, X, y] is multiplied."""
    parts = np.array_split(X.ravel("K"), count := Threads().count)
    with ThreadPoolExecutor(count) as pool:
        reading = seconds(lambda: list(pool.map(np.max, parts)), 0.3)[0]
    products = len(X) * (X.shape[1] + 2) * (X.shape[1] + 3) / 2 * multiply_add_time()
    kind = "products, at four operations each," if exact else "products"
    products = show(products * (4 if exact else 1))
    return f"reading once takes {show(reading)}, and the {kind} {products} at BLAS's best rate"


def of_part(words, work):
    return f"{words} takes {show(seconds(work, 0.3)[0])}"


@cache
def of_imports():
    command = [
        sys.executable,
        "-c",
        "import gc; gc.disable(); import numba, polars, scipy.special; gc.freeze()",
    ]
    taken = seconds(lambda: subprocess.run(command, check=True), 4)[0]
    return f"importing NumPy, Numba, Polars and SciPy alone takes {show(taken)}"
