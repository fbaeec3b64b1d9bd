"""Least squares in rational arithmetic: the reference that accuracy is measured against."""

import math
from fractions import Fraction

import numpy as np


def whole_numbers(column):
    """A column as Python integers, and the fraction that each stands for one of."""
    ratios = [Fraction(value) for value in np.asarray(column).tolist()]
    denominator = math.lcm(*(ratio.denominator for ratio in ratios))
    numbers = [ratio.numerator * (denominator // ratio.denominator) for ratio in ratios]
    return np.array(numbers, object), Fraction(1, denominator)


def root(value):
    """The square root of a fraction of any size, as a float."""
    half = (value.numerator.bit_length() - value.denominator.bit_length()) // 2
    return math.ldexp(math.sqrt(value / Fraction(4) ** half), half)


class Exact:
    """The fit of y on the columns of X (a matrix, or a list of columns), at full rank."""

    def __init__(self, X, y, weights=None, intercept=True):
        rows = len(y)
        columns = list(X.T) if isinstance(X, np.ndarray) else list(X)
        columns = [whole_numbers(c) for c in [np.ones(rows, int), *columns, y]]
        w, w_unit = whole_numbers(np.ones(rows, int) if weights is None else weights)
        gram = [[None] * len(columns) for _ in columns]
        for i, (a, a_unit) in enumerate(columns):
            weighted = a * w
            for j, (b, b_unit) in enumerate(columns[: i + 1]):
                gram[i][j] = gram[j][i] = weighted.dot(b) * a_unit * b_unit * w_unit
        centred = [row[j] - intercept * row[0] ** 2 / gram[0][0] for j, row in enumerate(gram)]
        self.spreads = np.array([root(value) for value in centred[1:]])
        matrix = gram if intercept else [row[1:] for row in gram[1:]]
        size = len(matrix) - 1
        for k in range(size):  # the sweep operator
            pivot, row = matrix[k][k], matrix[k]
            matrix = [[v - r[k] * row[j] / pivot for j, v in enumerate(r)] for r in matrix]
            for j, value in enumerate(row):
                matrix[j][k] = matrix[k][j] = value / pivot
            matrix[k][k] = -1 / pivot
        self.intercept, self.df = intercept, int(np.count_nonzero(w)) - size
        self.fractions, self.sse = matrix[size][:size], matrix[size][size]
        self.inverse = [[-value for value in row[:size]] for row in matrix[:size]]
        self.coef = np.array([float(value) for value in self.fractions])
        if self.df:
            self.stderr = np.array(
                [root(self.inverse[j][j] * self.sse / self.df) for j in range(size)]
            )

    def _row(self, x):
        return [Fraction(1)] * self.intercept + [Fraction(v) for v in np.asarray(x).tolist()]

    def mean(self, x):
        return float(sum(a * b for a, b in zip(self._row(x), self.fractions, strict=True)))

    def leverage(self, x):
        x = self._row(x)
        return float(
            sum(x[i] * v * x[j] for i, r in enumerate(self.inverse) for j, v in enumerate(r))
        )

    def assert_matches(self, fit, digits=11):
        """Rule 1 of the numerical contract."""
        slopes, scaled = slice(int(self.intercept), None), self.spreads[:-1] / self.spreads[-1]
        truth = self.coef[slopes] * scaled
        error = np.linalg.norm(fit.coef[slopes] * scaled - truth)
        assert error <= 10.0**-digits * max(np.linalg.norm(truth), 1.0)
        scale = (1 + np.abs(truth).sum()) ** 2
        sse = (root(self.sse) / self.spreads[-1]) ** 2
        ours = (fit.sigma / self.spreads[-1]) ** 2 * self.df
        if sse < 0.9e-26 * scale:
            assert ours == 0
        elif sse > 1.1e-26 * scale:
            assert abs(ours - sse) <= 1e-10 * sse + 1e-28 * scale
        if sse > 1e-18 * scale:
            np.testing.assert_allclose(fit.stderr, self.stderr, rtol=1e-9)
