"""Seeded, unbalanced designs with correlated noise.

Run with a folder's name, it writes them there for tests/reference/correlated.R.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

RANDOM_PARTS = [
    "(1 | g)",
    "(1 + x | g)",
    "(1 + x || g)",
    "(0 + x | g)",
    "(1 + x + z | g)",
    "(1 | g) + (1 | h)",
    "(1 + x | g) + (1 | h)",
    "(1 + x | g) + (1 + z | h)",
    "(1 | top/g)",
    "(1 + x | top/g)",
    "(1 | top/g) + (1 | h)",
    "(1 + f | g)",
    "(1 | g) + (1 | g:f)",
    "(1 | g) + (0 + x + z | g) + (1 | h)",
]
FIXED_PARTS = ["x", "x + f + u", "x * f", "0 + f + z", "f * t + x"]
MIXED, SERIES = range(280), range(60)


def mixed_design(seed, most=40):
    """The formula, the rows, and the keywords."""
    rng = np.random.RandomState(seed)  # whose stream is frozen
    groups = rng.randint(8, most)
    g = np.repeat(
        np.arange(groups), 1 + rng.poisson(rng.uniform(4, 14) * rng.gamma(3, 1 / 3, groups))
    )
    n, tops = len(g), rng.randint(3, 8)
    h, f = rng.randint(rng.randint(4, 15), size=n), rng.choice(3, n, p=[0.5, 0.3, 0.2])
    x, z, u = (
        rng.normal(size=n) + rng.uniform(-2, 2),
        rng.uniform(size=n),
        rng.normal(size=groups)[g],
    )
    y, w = 1 + x + 0.5 * f + 0.3 * u, rng.uniform(0.3, 3, n)
    for keys in (g, h, g % tops, 3 * g + f):
        sizes = rng.choice([0, 0.2, 0.7, 2.5], 3, p=[0.15, 0.25, 0.4, 0.2]) * [1, 0.5, 0.5]
        effects = rng.normal(size=(keys.max() + 1, 3)) @ (np.eye(3) + rng.normal(size=(3, 3)) / 3)
        y += ((effects * sizes)[keys] * np.c_[np.ones(n), x, z]).sum(axis=1)
    weighted = seed % 3 == 0
    y += rng.normal(size=n) / np.sqrt(w if weighted else 1)
    labels = {"f": np.array(list("abc"))[f], "t": np.array(["no", "yes"])[g % 2]}
    rows = pl.DataFrame(
        {"y": y, "x": x, "z": z, "u": u, "w": w, "g": g, "h": h, "top": g % tops, **labels}
    )
    formula = f"y ~ {FIXED_PARTS[seed % 5]} + {RANDOM_PARTS[seed % 14]}"
    options = {
        "method": "ml" if seed // 14 % 4 == 3 else "reml",
        "weights": "w" if weighted else None,
    }
    return formula, rows[rng.permutation(n)], options


def series_design(seed):
    rng = np.random.RandomState(seed)
    units, length = (
        (1, rng.randint(40, 150)) if seed % 2 else (rng.randint(4, 15), rng.randint(8, 20))
    )
    rho, noise = rng.choice([-0.7, -0.2, 0, 0.4, 0.8]), rng.normal(size=(units, length))
    for time in range(1, length):
        noise[:, time] = rho * noise[:, time - 1] + np.sqrt(1 - rho**2) * noise[:, time]
    unit, time = np.nonzero(rng.uniform(size=noise.shape) < (0.7 if seed % 4 < 2 else 1))
    n, weighted = len(unit), seed % 3 == 0
    x, w, f = rng.normal(size=n), rng.uniform(0.3, 3, n), rng.randint(3, size=n)
    y = 1 + x + 0.5 * f + 0.02 * time + noise[unit, time] / np.sqrt(w if weighted else 1)
    rows = {
        "y": y,
        "x": x,
        "w": w,
        "f": np.array(list("abc"))[f],
        "unit": unit,
        "year": 1900 + time,
    }
    options = {"method": "ml" if seed % 5 == 0 else "reml", "weights": "w" if weighted else None}
    return "y ~ x + f + year", pl.DataFrame(rows)[rng.permutation(n)], options


if __name__ == "__main__":
    folder, cases = Path(sys.argv[1]), []
    for kind, make, seeds in (("mixed", mixed_design, MIXED), ("series", series_design, SERIES)):
        for seed in seeds:
            formula, rows, options = make(seed)
            rows.write_csv(folder / f"{kind}-{seed}.csv")
            cases.append({"name": f"{kind}-{seed}", "formula": formula, **options})
    pl.DataFrame(cases).write_csv(folder / "cases.csv")
