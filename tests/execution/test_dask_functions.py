"""Every function and command gives on a cluster what it gives in this process."""

import io
import json
from contextlib import nullcontext

import array_calls
import dask.array as da
import numpy as np
import polars as pl
import pytest
from array_calls import numbers_in
from partitioned import FORMULA, TABLE, frame_of, pieces, tasks_run

import gramian as gr
from gramian import cli
from gramian.execution import schedulers


def saying_if(sequential):
    """Any other warning fails a test, so the rest did not bring their rows here."""
    if sequential:
        return pytest.warns(gr.GramianWarning, match="sequential by nature")
    return nullcontext()


def in_blocks(values):
    return da.from_array(values, chunks=250)


def in_blocks_of_unknown_length(values):
    return in_blocks(values)[in_blocks(np.ones(len(values), bool))]


@pytest.mark.parametrize("put", [in_blocks, in_blocks_of_unknown_length])
@pytest.mark.parametrize("name", array_calls.EVERY_CALL)
def test_every_function_takes_dask_arrays(client, name, put):
    call, before = array_calls.EVERY_CALL[name], tasks_run(client)
    with saying_if(name in array_calls.SEQUENTIAL):
        found = call(put, client=client)
    if name in array_calls.PREDICTIONS | array_calls.ROBUST_INTERVALS:
        found = found.compute(scheduler=client)
    assert tasks_run(client) > before
    np.testing.assert_allclose(found, call(np.asarray), rtol=1e-9, atol=1e-12)


def fitted(**options):
    return gr.fit(FORMULA, TABLE, **options)


def line_of(source, **options):
    figure = gr.fit("y ~ x", TABLE).plot(source, kind="line", **options)
    return figure.axes[0].dataLim.bounds


CALLS = {
    "ridge": lambda s, **o: gr.ridge(FORMULA, s, **o).coef,
    "lasso": lambda s, **o: gr.lasso("y ~ x + w + g", s, **o).coef,
    "bayes": lambda s, **o: gr.bayes(FORMULA, s, **o).coef,
    "describe": lambda s, **o: numbers_in(gr.describe(s, **o)),
    "design matrix": lambda s, **o: gr.design_matrix("y ~ x + g", s, **o).to_numpy(),
    "score": lambda s, **o: fitted().score(s, **o),
    "drop": lambda s, **o: fitted(cluster="firm").drop("g", source=s, **o).stderr,
    "influence": lambda s, **o: fitted().influence(s, keep="w", **o).cast(float).to_numpy(),
    "line": line_of,
    "responses": lambda s, **o: np.asarray(gr.fit("cbind(y, w) ~ g", TABLE).predict(s, **o)),
}
SEQUENTIAL = {
    "rolling": lambda s, **o: gr.rolling("y ~ x", s, 20, **o).to_numpy(),
    "Newey-West": lambda s, **o: gr.fit("y ~ x", s, se="hac", lags=3, **o).stderr,
}


@pytest.mark.parametrize("name", CALLS | SEQUENTIAL)
def test_every_function_takes_a_dask_frame_and_files(client, folder, name):
    call = (CALLS | SEQUENTIAL)[name]
    for source in (frame_of(pieces()), folder / "*.parquet"):
        with saying_if(name in SEQUENTIAL):
            found = call(source, client=client)
        np.testing.assert_allclose(found, call(TABLE), rtol=1e-9, atol=1e-12)


COMMANDS = {
    "fit": "fit y~x+t+g --json",
    "fit robust": "fit y~x+g --json --cluster firm --search both --influence i.csv --plot p.svg",
    "predict": "predict model.json --interval prediction --keep w",
    "ridge": "ridge y~x+g --json",
    "lasso": "lasso y~x+g --json",
    "bounded": "bounded y~x+g --json --upper 1",
    "bayes": "bayes y~x+g --json",
    "descend": "descend y~x+g --json",
    "cross-validate": "cross-validate y~x+g --json --folds 3",
    "groups": "groups y~x --by firm",
    "describe": "describe --json",
}
SEQUENTIAL_COMMANDS = {
    "fit report": "fit y~x --json --diagnose --report report.html",
    "rolling": "rolling y~x --window 20",
}


@pytest.mark.parametrize("name", COMMANDS | SEQUENTIAL_COMMANDS)
def test_every_command_takes_a_scheduler(client, folder, tmp_path, capsys, monkeypatch, name):
    def run(*more):
        words = (COMMANDS | SEQUENTIAL_COMMANDS)[name].split()
        assert cli.run([*words, str(folder / "*.csv"), *more]) == 0
        out, notes = capsys.readouterr()
        if "--json" in words:
            return numbers_in(json.loads(out)), notes
        return pl.read_csv(io.StringIO(out)).select(pl.col(pl.Float64)).to_numpy(), notes

    monkeypatch.chdir(tmp_path)
    fitted().save("model.json")
    before, address = tasks_run(client), client.scheduler.address
    try:
        found, notes = run("--scheduler", address)
    finally:
        schedulers._connections.pop(address).close()
    assert tasks_run(client) > before or name == "rolling"
    assert ("sequential by nature" in notes) == (name in SEQUENTIAL_COMMANDS)
    np.testing.assert_allclose(found, run()[0], rtol=1e-8, atol=1e-12)


@pytest.mark.filterwarnings("ignore:This pass is sequential")
def test_correlated_noise(client, source):
    options = {"client": client} if isinstance(source, str) else {}
    formula = "y ~ x + t + (1 + x | firm) + (1 | g)"
    own, local = gr.mixed(formula, source, **options), gr.mixed(formula, TABLE)
    np.testing.assert_allclose([own.loglik, *own.stderr], [local.loglik, *local.stderr], 1e-6)
    np.testing.assert_allclose(own.interval(source, **options), local.interval(TABLE), 1e-6)
    own, local = (
        gr.gls("y ~ x + t", source, ar=1, by="firm", **options),
        gr.gls("y ~ x + t", TABLE, ar=1, by="firm"),
    )
    np.testing.assert_allclose([own.loglik, *own.stderr], [local.loglik, *local.stderr], 1e-6)
