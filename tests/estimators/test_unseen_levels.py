import numpy as np
import pytest

import gramian as gr

ROWS = {"g": list("abcabcabc"), "x": [1, 4, 2, 8, 5, 7, 3, 9, 6], "y": [2, 7, 1, 8, 2, 8, 1, 9, 2]}


@pytest.mark.parametrize(
    ("terms", "reference"),
    [("g * x", "a"), ("g + x - 1", "a"), ("relevel(g, 'b') + x", "b"), ("C(g, Sum) + x", "a")],
)
@pytest.mark.parametrize("estimator", [gr.fit, gr.ridge])
def test_a_new_level_counts_as_the_reference(estimator, terms, reference):
    model = estimator(f"y ~ {terms}", ROWS)
    found = model.predict({"g": ["new", "c", None], "x": [2, 3, 4]}, unseen="reference")
    np.testing.assert_array_equal(
        found, model.predict({"g": [reference, "c", None], "x": [2, 3, 4]})
    )
    assert np.isfinite(found).tolist() == [True, True, False]


def test_an_absorbed_effect_has_no_reference():
    with pytest.raises(gr.GramianError, match="new"):
        gr.fit("y ~ x | g", ROWS).predict({"g": ["new"], "x": [2]}, unseen="reference")
