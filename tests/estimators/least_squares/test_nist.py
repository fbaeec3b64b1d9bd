"""NIST's certified regressions."""

import re

import numpy as np
import pytest

import gramian as gr

pytestmark = pytest.mark.filterwarnings("ignore:Nearly collinear")
DEGREES = {"Norris": 1, "Pontius": 2, "Filip": 10} | {f"Wampler{n}": 5 for n in range(1, 6)}


def certified(folder, name):
    lines = (folder / "nist" / f"{name}.dat").read_text().splitlines()
    values = [line.split()[1:] for line in lines[30:60] if re.match(r"\s*B\d+\s", line)]
    r2 = next(float(line.split()[-1]) for line in lines[30:60] if "R-Squared" in line)
    return *np.array(values, float).T, r2, np.loadtxt(lines[60:])


@pytest.mark.parametrize("name", [*DEGREES, "Longley", "NoInt1", "NoInt2"])
def test_as_arrays(shared_data, name):
    coef, stderr, r2, data = certified(shared_data, name)
    X = data[:, 1:] ** np.arange(1, DEGREES[name] + 1) if name in DEGREES else data[:, 1:]
    fit = gr.fit(X, data[:, 0], intercept=not name.startswith("NoInt"))
    tolerance = 10**-7.5 if name == "Filip" else 1e-13
    np.testing.assert_allclose(fit.coef, coef, rtol=tolerance)
    np.testing.assert_allclose(fit.stderr, stderr, rtol=10 * tolerance)
    assert fit.r2 == pytest.approx(r2, rel=tolerance)


@pytest.mark.parametrize("name", DEGREES)
def test_as_raw_polynomials(shared_data, name):
    coef, stderr, _, data = certified(shared_data, name)
    parts = [{"y": part[:, 0], "x": part[:, 1]} for part in np.array_split(data, 3)]
    for source in ({"y": data[:, 0], "x": data[:, 1]}, parts):
        fit = gr.fit(f"y ~ poly(x, {DEGREES[name]}, raw=TRUE)", source)
        np.testing.assert_allclose(fit.coef, coef, rtol=1e-13)
        np.testing.assert_allclose(fit.stderr, stderr, rtol=1e-12)
