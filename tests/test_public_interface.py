"""The public names explain themselves, to `help` and to a type checker."""

import doctest
import inspect
import re
import subprocess
import sys
import typing
from functools import cached_property

import pytest

import gramian as gr
from gramian import options, sklearn

PUBLIC = {name: getattr(gr, name) for name in gr.__all__ if name != "__version__"}
CLASSES = [value for value in PUBLIC.values() if inspect.isclass(value)]
CLASSES += [getattr(sklearn, name) for name in sklearn.__all__]


def members(kind):
    """What our own classes define, under public names."""
    for owner in kind.__mro__:
        if owner.__module__.startswith("gramian."):
            yield from ((n, v) for n, v in vars(owner).items() if not n.startswith("_"))


FUNCTIONS = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}
METHODS = {
    value.__qualname__: value
    for kind in CLASSES
    for name, value in members(kind)
    if inspect.isfunction(value) and len(inspect.signature(value).parameters) > 1
}
INTERNAL = {"Gram", "Prior"}  # of their methods, only those with an example are for users
DOCUMENTED = FUNCTIONS | {
    name: method
    for name, method in METHODS.items()
    if name.split(".")[0] not in INTERNAL or ">>>" in (method.__doc__ or "")
}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_every_parameter_is_described(name):
    text = inspect.getdoc(DOCUMENTED[name])
    section = text.partition("Parameters\n----------\n")[2].partition("\nExamples\n")[0]
    described = set(re.findall(r"\w+", " ".join(re.findall(r"^\S.*", section, re.MULTILINE))))
    assert described == set(inspect.signature(DOCUMENTED[name]).parameters) - {"self"}
    assert ">>> " in text


EXAMPLES = {
    getattr(value, "__qualname__", ""): value.__doc__
    for value in (*PUBLIC.values(), *(value for kind in CLASSES for _, value in members(kind)))
    if ">>> import gramian" in (value.__doc__ or "") or ">>> from gramian" in (value.__doc__ or "")
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_runs(name):
    test = doctest.DocTestParser().get_doctest(EXAMPLES[name], {}, name, None, 0)
    failed, tried = doctest.DocTestRunner().run(test)
    assert tried and not failed


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__qualname__)
def test_every_attribute_has_a_line(kind):
    properties = (n for n, v in members(kind) if isinstance(v, property | cached_property))
    assert [name for name in properties if not getattr(kind, name).__doc__] == []


def test_the_keywords_are_the_options():
    assert typing.get_type_hints(options.Keywords) == typing.get_type_hints(options.Options)
    parameters = inspect.signature(gr.fit).parameters
    assert typing.get_args(typing.get_args(parameters["missing"].annotation)[0]) == (
        "drop",
        "error",
    )


SCRIPT = """
from typing import assert_type

import numpy as np
import polars as pl
from numpy.typing import NDArray

import gramian as gr

Floats = NDArray[np.float64]
rows = pl.read_csv("homes.csv")
fit = gr.fit("price ~ area", rows, se="hc3", weights="w", missing="error")
assert_type(fit, gr.Fit)
assert_type(fit.drop("area").r2, float)
assert_type(fit.predict(rows), Floats)
assert_type(fit.predict(rows, out="out.csv", interval="confidence"), None)
assert_type(fit.influence(rows), pl.DataFrame)
assert_type(fit.test("area = 1").p, float)
X = np.random.default_rng(0).normal(size=(9, 2))
y, Y = X @ np.ones(2), np.ones((9, 3))
assert_type(gr.fit(X, y), gr.Fit)
assert_type(gr.fit(X, Y), gr.Fits)
several = gr.fit(rows.select("area"), rows.select("price", "rent"))
assert_type(several, gr.Fits)
assert_type(several.r2, Floats)
assert_type(several["rent"].r2, float)
assert_type(gr.ridge(fit.gram, penalty={"area": 2.0}).effective_df, float)
assert_type(gr.bayes("price ~ area", "homes.csv", prior="flat").conf_int(), Floats)
assert_type(gr.rolling("price ~ area", rows, 20), pl.DataFrame)

# Strict mode reports an ignore that is not needed, so each of these must be an error.
gr.fit("price ~ area", rows, se="hc9")  # type: ignore[call-overload]
gr.lasso("price ~ area", rows, wieghts="w")  # type: ignore[call-arg]
fit.rsquared  # type: ignore[attr-defined]
"""


def test_a_users_script_passes_the_type_checker(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "script.py"]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
