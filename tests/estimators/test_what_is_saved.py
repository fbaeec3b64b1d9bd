"""Model files and pickles give no row away, and outlive the code's layout."""

import base64
import contextlib
import copy
import json
import pickle
import pickletools
import random
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from test_damaged_estimators import NUMBERS, SHAPES

import gramian as gr
from gramian import sklearn as ours
from gramian.cli import run
from gramian.gram.model_file import checksum

SECRET = 731.25
ROWS = {
    "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5, 13.6, 16.4, 30.0],
    "x": [1, 2, 3, 4, 5, 6, 7, 8, SECRET],
    "g": list("aabbbcccd"),
}
COMMON = {name: values[:8] for name, values in ROWS.items()}
NEW = {"x": [2.5, 7.0], "g": ["a", "c"]}
VERSION_2 = Path(__file__).parents[1] / "reference" / "version-2"
ESTIMATORS = {
    "fit": gr.fit,
    "robust": lambda *given: gr.fit(*given, se="hc1"),
    "ridge": gr.ridge,
    "lasso": lambda *given: gr.lasso(*given, penalty=0.1),
    "bounded": lambda *given: gr.bounded(*given, lower=0),
    "bayes": gr.bayes,
    "descent": gr.descend,
}


def numbers_in(value):
    if isinstance(value, dict) and "base64" in value:
        return np.frombuffer(base64.b64decode(value["base64"])).tolist()
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [number for item in items for number in numbers_in(item)]
    return [value] if isinstance(value, float) else []


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_lone_level_keeps_the_sums_out_and_the_table_in(name, tmp_path):
    fit, path = ESTIMATORS[name]("y ~ x + g", ROWS), tmp_path / "model.json"
    with pytest.warns(gr.GramianWarning, match="sums=True"):
        fit.save(path)
    document, loaded = json.loads(path.read_text()), gr.load(path)
    assert document["gram"]["sums"] is None and SECRET not in numbers_in(document)
    assert document["results"][0]["coef"] == fit.coef.tolist()
    assert str(loaded) == str(fit) and loaded.table().equals(fit.table())
    assert loaded.to_dict() | {"vcov": None} == fit.to_dict() | {"vcov": None}
    np.testing.assert_allclose(loaded.predict(NEW), fit.predict(NEW), rtol=1e-12)
    np.testing.assert_allclose(loaded.score(COMMON), fit.score(COMMON), rtol=1e-9)
    loaded.save(path)
    assert str(pickle.loads(pickle.dumps(gr.load(path)))) == str(fit)


@pytest.mark.filterwarnings("ignore:Collinear")
@pytest.mark.parametrize("formula", ["y ~ x * g", "y ~ g / x", "y ~ 0 + g + g:x"])
def test_a_lone_levels_own_origin_is_not_saved(formula, tmp_path):
    fit = gr.fit(formula, ROWS)
    fit.save(tmp_path / "model.json", sums=False)
    assert SECRET not in numbers_in(json.loads((tmp_path / "model.json").read_text()))
    found = gr.load(tmp_path / "model.json").predict(NEW)
    np.testing.assert_allclose(found, fit.predict(NEW), rtol=1e-12)


def test_a_dummy_with_one_row_is_a_lone_level(tmp_path):
    X = np.c_[ROWS["x"], np.arange(9) == 8]
    with pytest.warns(gr.GramianWarning, match="single row"):
        gr.fit(X, ROWS["y"]).save(tmp_path / "model.json")


def test_what_needs_the_sums_names_the_option(tmp_path, capsys):
    fit, path = gr.fit("y ~ x + g", ROWS), tmp_path / "model.json"
    fit.save(path, sums=False)
    fit.gram.save(tmp_path / "gram.json")
    loaded = gr.load(path)
    calls = [(loaded.interval, NEW), (getattr, loaded, "vcov"), (loaded.test, "x"), (loaded.anova,)]
    for function, *arguments in (*calls, (loaded.drop, "x"), (gr.ridge, loaded.gram)):
        with pytest.raises(gr.GramianError, match=r"sums=True \(--save-sums\)"):
            function(*arguments)
    for paths in ([path], [path, tmp_path / "gram.json"], [tmp_path / "gram.json", path]):
        assert run(["merge", *map(str, paths)]) == 1
        assert "--save-sums" in capsys.readouterr().err
    fit.save(path, sums=True)
    whole = [gr.load(path), copy.deepcopy(fit), pickle.loads(pickle.dumps(fit))]
    for other in (*whole, gr.fit(gr.load(tmp_path / "gram.json"))):
        np.testing.assert_array_equal(other.interval(NEW), fit.interval(NEW))


def test_several_responses_without_their_sums(tmp_path):
    fits = gr.fit("cbind(y, log(y)) ~ x + g", ROWS, se="hc1")
    fits.save(tmp_path / "model.json", sums=False)
    loaded = gr.load(tmp_path / "model.json")
    assert str(loaded) == str(fits)
    np.testing.assert_array_equal([loaded.coef, loaded.stderr], [fits.coef, fits.stderr])
    np.testing.assert_allclose(loaded.predict(NEW), fits.predict(NEW), rtol=1e-12)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_loading_solves_nothing(name, tmp_path, monkeypatch):
    fit = ESTIMATORS[name]("y ~ x + g", COMMON)
    fit.save(tmp_path / "model.json")
    monkeypatch.setattr(gr.Gram, "working", None)
    loaded = gr.load(tmp_path / "model.json")
    assert str(loaded) == str(fit)
    np.testing.assert_array_equal(loaded.predict(NEW), fit.predict(NEW))


@pytest.mark.parametrize("path", sorted(VERSION_2.iterdir()), ids=lambda path: path.name)
def test_each_file_and_pickle_of_version_2_opens(path):
    """Each is y ~ x on COMMON, whose centred sums are Sxy = 84.1 and Sxx = 42."""
    slopes = {"ridge": 84.1 / 46, "lasso": (84.1 - 4) / 42, "bounded": 2, "bayes": 84.1 / 42.25}
    name, slope = path.stem, slopes.get(path.stem.removeprefix("sklearn-"), 84.1 / 42)
    model = gr.load(path) if path.suffix == ".json" else pickle.loads(path.read_bytes())
    model = gr.fit(model) if name == "gram" else getattr(model, "result_", model)
    assert model.coef[1] == pytest.approx(slope, rel=1e-9)
    means = model.predict({model.names[1]: [4.5, 5.5]})
    assert means == pytest.approx([9.075, 9.075 + slope], rel=1e-9)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("sums", [True, False])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_damaged_result_raises_only_our_error(name, sums, tmp_path, trials=120):
    ESTIMATORS[name]("y ~ x + g", ROWS).save(path := tmp_path / "model.json", sums=sums)
    sound, rng, opened = path.read_text(), random.Random(name), 0
    for _ in range(trials):
        place, key = (document := json.loads(sound))["results"], 0
        while isinstance(place[key], dict | list) and place[key] and rng.random() < 0.9:
            place = place[key]
            key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
        place[key] = rng.choice(rng.choice([NUMBERS, SHAPES]))
        path.write_text(json.dumps({**document, "sha256": checksum(document)}))
        with contextlib.suppress(gr.GramianError):
            model = gr.load(path)
            opened += bool(str(model))
            model.to_dict(), model.table(), model.predict(NEW)
    assert 0 < opened < trials


def test_pickles_name_nothing_of_ours_but_the_one_stable_function():
    X, y = np.c_[COMMON["x"], [3, 1, 4, 1, 5, 9, 2, 6]], np.array(COMMON["y"])
    fit, others = gr.fit(X, y), (gr.summarize, gr.ridge_path, gr.lasso_path, gr.objective)
    results = [make(X, y) for make in (*ESTIMATORS.values(), *others, gr.cross_validate, gr.lasso)]
    results += [fit.anova(), fit.vif(), fit.test("x1"), fit.diagnose(X, y), fit.score(X, y)]
    results += [gr.compare(fit.drop("x2"), fit), gr.side_by_side(fit), gr.describe(ROWS)]
    results += [gr.fit(X, np.c_[y, -y]), gr.objective(X, y).convexity()]
    results += [getattr(ours, name)().fit(X, y) for name in ours.__all__]
    for result in results:
        data = pickle.dumps(result)
        texts = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str)}
        assert {text for text in texts if text.startswith("gramian.")} == {"gramian.pickles"}
        assert repr(pickle.loads(data)) == repr(result)


def test_a_newer_pickle_is_refused():
    restore, (version, *rest) = gr.fit("y ~ x", ROWS).__reduce__()
    with pytest.raises(gr.GramianError, match="Upgrade"):
        restore(version + 1, *rest)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", ours.__all__)
def test_a_wide_estimators_pickle_holds_no_rows(name, layout):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 600)), rng.normal(size=20)
    estimator = getattr(ours, name)().fit(layout(X), y)
    data = pickle.dumps(estimator)
    assert not any(value.tobytes() in data for value in (*X[:, 0], *X[0], *y))
    later = pickle.loads(data)
    np.testing.assert_array_equal(later.predict(X), estimator.predict(X))
    with pytest.raises(gr.GramianError, match="needs the Gram"):
        _ = later.result_
    if hasattr(later, "partial_fit"):
        with pytest.raises(gr.GramianError, match="needs the Gram"):
            later.partial_fit(X, y)


def test_no_cells_origin_is_one_of_its_rows(tmp_path):
    x = np.random.default_rng(0).normal(size=9)
    gr.fit(
        "y ~ g + g:x", {**ROWS, "g": list("aaaabbbbb"), "x": x * np.repeat([1e-14, 1], [4, 5])}
    ).save(tmp_path / "model.json")
    assert not set(x) & set(numbers_in(json.loads((tmp_path / "model.json").read_text())))


@pytest.mark.parametrize(
    ("formula", "p", "q"),
    [
        ("y ~ x + p + q", "011110000", "000001111"),  # the reference level of one-hot columns
        ("y ~ x + p * q", "111110000", "000011100"),
        ("y ~ x + p * q", "111100000", "011111100"),
        ("p ~ x + q", "000010000", "110011001"),
    ],
)
def test_columns_of_0_and_1_that_single_out_a_row(formula, p, q, tmp_path):
    rows = {
        "y": ROWS["y"],
        "x": [3, 1, 4, 1, 5, 9, 2, 6, 5],
        "p": [*map(int, p)],
        "q": [*map(int, q)],
    }
    with pytest.warns(gr.GramianWarning, match="single row"):
        gr.fit(formula, rows).save(tmp_path / "model.json")


@pytest.mark.parametrize("name", ["LinearRegression", "BayesianRidge"])
def test_showing_a_wide_estimator_makes_no_gram(name):
    rng = np.random.default_rng(0)
    estimator = getattr(ours, name)().fit(rng.normal(size=(20, 600)), rng.normal(size=20))
    for each in (estimator, pickle.loads(pickle.dumps(estimator))):
        assert name in each._repr_html_() and "coef_" in dir(each)
        assert len(pickle.dumps(each)) < 20 * 600 * 8 / 2
