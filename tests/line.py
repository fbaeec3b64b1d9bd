"""Eight rows whose least-squares line is known exactly."""

import pytest

X = [1, 2, 3, 4, 5, 6, 7, 8]
Y = [2.3, 4.1, 5.6, 8.4, 9.7, 12.5, 13.6, 16.4]
SLOPE = 84.1 / 42
COEF = [9.075 - 4.5 * SLOPE, SLOPE]


def is_the_line(fit):
    return fit.nobs == 8 and fit.coef.tolist() == pytest.approx(COEF, rel=1e-9)


def text(header="x,y", row="{x},{y}", **columns):
    """The rows as a file, with any further columns' values in `row` by name."""
    cells = [{"x": X[i], "y": Y[i], **{k: v[i] for k, v in columns.items()}} for i in range(8)]
    return "".join(f"{line}\n" for line in [header, *(row.format(**c) for c in cells)] if line)
