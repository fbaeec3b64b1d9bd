"""Write homes.csv. The rows are simulated: they describe no real homes."""

from pathlib import Path

import numpy as np
import polars as pl

rng = np.random.default_rng(1)
count = 240
area, age = rng.gamma(9, 11, count).round(), rng.integers(0, 80, count)
district = rng.choice(["centre", "harbour", "north"], count)
premium = np.select([district == "harbour", district == "north"], [25, -40])
price = (90 + 2.4 * area - 0.7 * age + premium + rng.normal(0, 22, count)).round(1)
homes = pl.DataFrame({"price": price, "area": area.astype(int), "age": age, "district": district})
homes[[17, 101], "age"] = None
homes.with_row_index("id", 1).write_csv(Path(__file__).with_name("homes.csv"))
