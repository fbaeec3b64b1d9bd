"""Each estimator's model file, changed at random and given a valid checksum again."""

import base64
import contextlib
import json
import random

import numpy as np
import pytest

import gramian as gr
from gramian.gram.model_file import checksum

ROWS = {
    "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5, 13.6, 16.4],
    "x": [1, 2, 3, 4, 5, 6, 7, 8],
    "z": [3, 1, 4, 1, 5, 9, 2, 6],
    "g": list("aabbbccc"),
}
NUMBERS = [-1, 0, 1, 2, 0.5, 5e-324, 1e-200, 1e200, 1e308, -1e308, 10**30, 10**400]
SHAPES = [None, True, "", "flat", "0 -5", "AAAA", [], [[]], [1e308] * 4, {}, {"x": None}, {"x": 1}]
FITS = {
    "ridge": (gr.ridge, {}),
    "ridge, given": (gr.ridge, {"penalty": {"x": 2}, "prior_mean": [1, 2, 3, 4]}),
    "lasso": (gr.lasso, {"folds": 2, "l1_ratio": 0.5}),
    "lasso, given": (gr.lasso, {"penalty": [0.1, 0, 1, 1]}),
    "bounded": (gr.bounded, {"lower": {"Intercept": 1}, "upper": [1, 2, 3, 4], "penalty": 1}),
    "bayes": (gr.bayes, {}),
    "bayes, flat": (gr.bayes, {"prior": "flat"}),
    "bayes, known": (gr.bayes, {"prior": gr.GaussianPrior(variance=np.eye(4), noise_variance=2)}),
    "bayes, unknown": (gr.bayes, {"prior": gr.NormalInverseGamma(variance=1, shape=2, scale=3)}),
    "descent": (gr.descend, {"start": [0, 0, 0, 0, 0]}),
    "descent, rows": (gr.descend, {"method": "minibatch", "batch_size": 3}),
    "gls": (gr.gls, {"ar": 1, "time": "x", "method": "ml"}),
    "mixed": (lambda _, rows: gr.mixed("y ~ x + (0 + z | g)", rows), {}),
}


def damage(document, rng, further):
    place, key = document, rng.choice(["settings", "settings", "gram", *further])
    while isinstance(place[key], dict | list) and place[key] and rng.random() < 0.9:
        place = place[key]
        key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
    if isinstance(place[key], str) and len(place[key]) > 40 and " " not in place[key]:
        values = np.frombuffer(base64.b64decode(place[key])).copy()
        values[rng.randrange(len(values))] = rng.choice(NUMBERS[:-1])
        place[key] = base64.b64encode(values.tobytes()).decode()
    elif rng.random() < 0.1:
        del place[key]
    else:
        place[key] = rng.choice(rng.choice([NUMBERS, SHAPES]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FITS)
def test_only_our_error_comes_out(name, tmp_path, trials=150):
    (estimator, options), path = FITS[name], tmp_path / "model.json"
    estimator("y ~ x + z + g", ROWS, **options).save(path)
    sound, rng, opened = path.read_text(), random.Random(name), 0
    for _ in range(trials):
        damage(document := json.loads(sound), rng, ["results"] * 6 * (name in ("gls", "mixed")))
        path.write_text(json.dumps({**document, "sha256": checksum(document)}))
        with contextlib.suppress(gr.GramianError):
            model = gr.load(path)
            opened += bool(str(model))
            json.dumps(model.to_dict(), allow_nan=False)
            model.table(), model.predict(ROWS), model.save(tmp_path / "again.json")
    assert 0 < opened < 0.7 * trials
