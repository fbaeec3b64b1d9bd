"""Columns far from zero without an intercept, levels on unlike scales, and columns of ones."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from line import SLOPE, X, Y

import gramian as gr

START = 1_700_000_000_000_000 + 1_000_003 * np.array([3, 1, 4, 15, 9, 2, 6, 5])
SPANS = {"y": Y, "start": START, "end": START + X, "g": list("abababba"), "k": [0] * 8}


def exactly(columns, y):
    """Coefficients and SSE in rational arithmetic."""
    rows = [[Fraction(value) for value in np.asarray(c).tolist()] for c in (*columns, y)]
    matrix = [[sum(map(Fraction.__mul__, a, b)) for b in rows] for a in rows]
    for j in range(len(columns)):
        matrix[j] = pivot = [value / matrix[j][j] for value in matrix[j]]
        matrix = [
            r if r is pivot else [a - r[j] * b for a, b in zip(r, pivot, strict=True)]
            for r in matrix
        ]
    return [float(row[-1]) for row in matrix[:-1]], float(matrix[-1][-1])


IS_A = np.array([g == "a" for g in SPANS["g"]], int)


@pytest.mark.filterwarnings("ignore:Nearly collinear")
@pytest.mark.parametrize(
    ("terms", "columns"),
    [
        ("0 + start + end", [START, START + X]),
        ("0 + I(end - start) + start", [X, START]),
        ("0 + end + g", [START + X, IS_A, 1 - IS_A]),
        ("0 + start + end + g", [START, START + X, IS_A, 1 - IS_A]),
        (
            "g:start + g:end - 1",
            [START * IS_A, START * (1 - IS_A), (START + X) * IS_A, (START + X) * (1 - IS_A)],
        ),
    ],
)
def test_the_contract_holds_without_an_intercept(terms, columns):
    fit, (coef, sse) = gr.fit(f"y ~ {terms}", SPANS), exactly(columns, Y)
    np.testing.assert_allclose([*fit.coef, fit.sse], [*coef, sse], rtol=1e-9)
    assert ((Y - fit.predict(SPANS)) ** 2).sum() == pytest.approx(sse, rel=1e-12)
    assert fit.influence(SPANS)["leverage"].sum() == pytest.approx(len(coef), rel=1e-9)


def test_groups_and_windows_without_an_intercept():
    coef, sse = exactly([START, START + X], Y)
    groups = gr.fit_groups("y ~ 0 + start + end", SPANS, "k")
    np.testing.assert_allclose(groups["estimate"], coef, rtol=1e-9)
    assert groups["r2"][0] == pytest.approx(1 - sse / np.square(Y).sum(), rel=1e-9)
    last = gr.rolling("y ~ 0 + start + end", SPANS, 6).row(-1)
    np.testing.assert_allclose(last, exactly([START[2:], (START + X)[2:]], Y[2:])[0], rtol=1e-9)


@pytest.mark.parametrize(
    ("scales", "origins"),
    [
        ((1e-14, 1, 1e6), (0, 0, 0)),
        ((1e-100, 1e100, 1), (0, 0, 0)),
        ((1, 1, 1), (0, 1.7e15, -4e15)),
    ],
)
@pytest.mark.parametrize("pieces", [1, 3, 24])
@pytest.mark.parametrize("weights", [None, "w"])
def test_each_level_keeps_its_digits(scales, origins, pieces, weights):
    x = np.concatenate([o + s * np.array(X, float) for s, o in zip(scales, origins, strict=True)])
    frame = pd.DataFrame({"y": Y * 3, "x": x, "g": np.repeat(list("abc"), 8), "w": 3.0})
    frame = frame.sample(frac=1, random_state=0)
    parts = [frame.iloc[rows] for rows in np.array_split(np.arange(24), pieces)]
    fit = gr.fit("y ~ g / x", parts, weights=weights)
    np.testing.assert_allclose(fit.coef[3:] * scales, SLOPE, rtol=1e-11)
    line = np.tile(9.075 + SLOPE * (np.array(X) - 4.5), 3)[frame.index]
    np.testing.assert_allclose(fit.predict(frame), line, rtol=1e-10)
    assert fit.score(frame).rmse == pytest.approx(np.sqrt(1.034761905 / 8), rel=1e-9)
    robust = gr.fit("y ~ g / x", frame, se="hc3").stderr[3:] * scales
    np.testing.assert_allclose(robust, gr.fit(X, Y, se="hc3").stderr[1], rtol=1e-9)
    curved = gr.fit("y ~ g / poly(x, 2, raw=TRUE)", parts) if scales[0] > 1e-50 else None
    assert not curved or curved.sse == pytest.approx(
        3 * exactly([[1] * 8, X, np.square(X)], Y)[1], rel=1e-9
    )


def test_ones_are_a_predictor_without_an_intercept():
    ridge = gr.ridge(np.c_[np.ones(8), X], Y, penalty=4, intercept=False)
    np.testing.assert_allclose(ridge.coef, [0.26, 1.93], rtol=1e-12)


@pytest.mark.parametrize("named", [False, True])
def test_a_column_of_ones_comes_back_with_other_values(named):
    matrix, y = np.c_[[1, 1, 1, 1, 0, 1, 0, 0], X], np.array(Y)
    rows = pd.DataFrame(matrix, columns=["treated", "x"]) if named else matrix
    expected = np.linalg.lstsq(np.c_[np.ones(8), matrix], y)[0]
    first, second = gr.summarize(rows[:4], y[:4]), gr.summarize(rows[4:], y[4:])
    updated = gr.bayes(rows[:4], y[:4], prior="flat").update(rows[4:], y[4:])
    for fit in (gr.fit(first + second), gr.fit(second + first), updated):
        np.testing.assert_allclose(fit.coef, expected, rtol=1e-10)
    assert (first + first).names == first.names
    with pytest.raises(gr.GramianError, match="treated is 0 at .*row 0|has shape"):
        gr.fit(first).predict(rows[4:])


@pytest.mark.parametrize("origin", [10**9, 10**12, 17 * 10**14])
def test_penalised_fits_without_an_intercept_far_from_the_origin(origin):
    y = [2.3, 4.1, 5.6, 8.4, 9.7, 12.5, 13.6, 16.4]
    start = [origin + 1000003 * k for k in (3, 1, 4, 15, 9, 2, 6, 5)]
    end = [value + x for x, value in enumerate(start, 1)]
    rows, formula = {"y": y, "start": start, "end": end}, "y ~ 0 + start + end"

    def dot(first, second):
        return sum(Fraction(a) * Fraction(b) for a, b in zip(first, second, strict=True))

    a, b, c = dot(start, start) + 4, dot(start, end), dot(end, end) + 4
    u, v = dot(start, y) - 4, dot(end, y) + 4  # the prior means are -1 and 1
    slopes = (c * u - b * v) / (a * c - b * b), (a * v - b * u) / (a * c - b * b)
    means = [slopes[0] * s + slopes[1] * e for s, e in zip(start, end, strict=True)]
    errors = [Fraction(value) - mean for value, mean in zip(y, means, strict=True)]
    ridge = gr.ridge(formula, rows, penalty=4, prior_mean=[-1, 1])
    posterior = gr.bayes(formula, rows, prior=gr.NormalInverseGamma(variance=0.25, mean=[-1, 1]))
    path = gr.ridge_path(formula, rows, penalties=[4], prior_mean=[-1, 1])
    for coef in (ridge.coef, posterior.coef, path.coef[0]):
        np.testing.assert_allclose(coef, np.array(slopes, float), rtol=1e-11)
    np.testing.assert_allclose([ridge.sse, path.sse[0]], float(dot(errors, errors)), rtol=1e-10)
    np.testing.assert_allclose(ridge.predict(rows), np.array(means, float), rtol=1e-9)
    if origin > 10**14:
        with pytest.raises(gr.GramianError, match="Add an intercept"):
            gr.lasso(formula, rows, penalty=0.1)
