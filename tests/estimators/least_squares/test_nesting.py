"""Nested means by span, and intervals and plots that are asked for in another library's way."""

import numpy as np
import pytest
from line import X, Y

import gramian as gr

RNG = np.random.default_rng(0)
TOWN = RNG.integers(0, 12, 200)
ROWS = {
    "y": RNG.normal(size=200),
    "a": RNG.normal(size=200),
    "b": 1e6 + RNG.normal(size=200),
    "d": TOWN % 4 + 1,
    "town": [f"t{town}" for town in TOWN],
    "region": [f"r{town * 5 % 3}" for town in TOWN],
    "other": RNG.choice(list("uvw"), 200),
    "size": np.sqrt(TOWN),
}


def f_of(small, large):
    return (small.sse - large.sse) / (large.rank - small.rank) / large.sigma**2


def test_a_line_within_its_levels():
    rows = {"y": Y, "d": [1, 1, 2, 2, 3, 3, 4, 4]}
    assert gr.compare(gr.fit("y ~ d", rows), gr.fit("y ~ C(d)", rows)).f == pytest.approx(
        0.004484304933
    )


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("I(a + b)", "a + b"),
        ("a + log(d)", "a + C(d)"),
        ("I(d > 2)", "C(d)"),
        ("a * d", "a * C(d)"),
        ("region + a", "a + town"),
        ("I(a^2 + a)", "poly(a, 2)"),
        ("0 + I(a + 1)", "a"),
    ],
)
def test_nested_by_span(small, large):
    small, large = gr.fit(f"y ~ {small}", ROWS), gr.fit(f"y ~ {large}", ROWS)
    for source in (None, ROWS):
        assert gr.compare(small, large, source=source).f == pytest.approx(
            f_of(small, large), rel=1e-7
        )


def test_only_the_rows_show_that_a_number_is_constant_in_levels():
    small, large = gr.fit("y ~ size", ROWS), gr.fit("y ~ town", ROWS)
    with pytest.raises(gr.GramianError, match="source="):
        gr.compare(small, large)
    assert gr.compare(small, large, source=ROWS).f == pytest.approx(f_of(small, large))


@pytest.mark.parametrize(
    ("small", "large"), [("other", "town"), ("I(a * b)", "a + b"), ("a", "C(d)")]
)
@pytest.mark.parametrize("source", [None, ROWS])
def test_models_that_are_not_nested(small, large, source):
    with pytest.raises(gr.GramianError, match="not within"):
        gr.compare(gr.fit(f"y ~ {small}", ROWS), gr.fit(f"y ~ {large}", ROWS), source=source)


def test_alpha_is_not_taken_for_the_level():
    fit = gr.fit(X, Y)
    for call in (
        fit.conf_int,
        fit.table,
        lambda a: fit.interval([1], a),
        lambda a: fit.conf_int(alpha=a),
    ):
        with pytest.raises(gr.GramianError, match="0.95"):
            call(0.05)
    assert np.ptp(fit.conf_int(level=0.05)[1]) == pytest.approx(
        2 * 0.06537400 * fit.stderr[1], rel=1e-4
    )


def test_the_coefficient_plot_puts_other_terms_before_dummies():
    unit = np.arange(1000) % 100
    fit = gr.fit(
        "y ~ C(unit) + x", {"y": unit + RNG.normal(size=1000), "unit": unit, "x": RNG.random(1000)}
    )
    assert "x" in [
        label.get_text() for label in fit.plot(kind="coefficients").axes[0].get_yticklabels()
    ]
    with pytest.raises(gr.GramianError, match="no option 'banana'"):
        fit.plot(kind="coefficients", banana=1)
