"""Passes on a `distributed` cluster of two processes on loopback, and on Dask's own threads."""

import os
import socket
import sys
import threading
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from distributed import Client
from exact import Exact
from partitioned import (
    EXACT,
    FORMULA,
    ROWS,
    TABLE,
    X,
    Y,
    array_of,
    cluster_of,
    deadly,
    failing_frame,
    frame_of,
    pieces,
    tasks_run,
)
from polars.testing import assert_frame_equal

import gramian as gr
from gramian.execution import tasks
from gramian.io.files import file_source


def test_every_source_gives_the_exact_answer_on_the_workers(client, source, monkeypatch):
    monkeypatch.setattr("gramian.gram.summation.one_pass.sums_of", None)  # in this process alone
    fit = gr.fit(FORMULA, source, client=client)
    EXACT.assert_matches(fit)
    assert (fit.nobs, fit.names[-1]) == (ROWS, "g[only last]")


def test_the_bits_do_not_depend_on_the_workers(client):
    frame = frame_of(pieces())
    runs = [{"client": client}, {"threads": 1}, {"threads": 2}]
    first, *others = (gr.summarize(FORMULA, frame, **options).sums.moments for options in runs)
    assert all(np.array_equal(first, other) for other in others)


def test_a_large_parquet_file_is_split_by_row_group(client, folder, monkeypatch):
    monkeypatch.setattr(file_source, "SHARD_BYTES", 1000)  # more parts than row groups
    before = tasks_run(client)
    EXACT.assert_matches(gr.fit(FORMULA, folder / "whole.pq", client=client))
    assert tasks_run(client) - before > ROWS / 64
    with pytest.raises(gr.GramianError, match=f"whole.pq, row {ROWS - 30}, a level"):
        gr.fit("y ~ g", TABLE[:500]).predict(folder / "whole.pq", client=client)


def test_arrays_and_vectors_may_be_cut_differently(client):
    weights, exact = TABLE.w.to_numpy(), Exact(X, Y, TABLE.w)
    table, options = frame_of(pieces()), {"client": client}
    ones = array_of(np.column_stack([np.ones(ROWS), X]))
    for data, y, w in [
        (array_of(X), da.from_array(Y[:, None], chunks=77), weights),
        (ones, Y.tolist(), table.w),
        (table[["x", "w", "firm"]], table.y, da.from_array(weights, chunks=500)),
        (table[["x", "w", "firm"]].to_dask_array(), table.y.repartition(npartitions=2), TABLE.w),
        (client.persist(array_of(X)), client.persist(array_of(Y)), weights),
        (array_of(X), client.persist(dd.from_pandas(TABLE.y, npartitions=5)), weights),
    ]:
        exact.assert_matches(gr.fit(data, y, weights=w, **options))
    assert gr.fit(ones, Y, **options).names == ("Intercept", "x1", "x2", "x3")
    means = gr.fit(X, Y).predict(client.persist(ones), **options)
    np.testing.assert_allclose(means.compute(scheduler=client), gr.fit(X, Y).predict(X))
    with pytest.raises(gr.GramianError, match="does not know the width of X"):
        gr.fit(ones[:, ones.std(axis=0) > 0], Y, **options)
    with pytest.raises(gr.GramianError, match="900 rows, but y has 899"):
        gr.fit(array_of(X), array_of(Y)[1:], **options)
    with pytest.raises(gr.GramianError, match=r"partition \d+: The index of y differs"):
        gr.fit(table[["x"]], frame_of([p[::-1] for p in pieces()]).y, **options)


def test_a_dict_of_dask_columns_stays_on_the_workers(client, monkeypatch):
    monkeypatch.setattr("gramian.gram.summation.one_pass.sums_of", None)
    frame = frame_of(pieces())
    for x in (array_of(TABLE.x.to_numpy()), frame.x):
        columns = {"y": Y.tolist(), "x": x, "t": frame.t, "g": frame.g}
        EXACT.assert_matches(gr.fit(FORMULA, columns, client=client))
    with pytest.raises(gr.GramianError, match="900 rows, but y has 899"):
        gr.fit("y ~ x", {"x": frame.x, "y": Y[1:]}, client=client)


def test_a_block_of_x_and_its_y_are_made_and_read_in_one_task(client):
    rng = da.random.default_rng(0)
    matrix = rng.random((ROWS, 3), chunks=(150, 3))
    response = 2 * matrix[:, 0] + rng.random(ROWS, chunks=150)
    before, fit = tasks_run(client), gr.fit(matrix, response, client=client)
    assert tasks_run(client) - before == matrix.npartitions + 1
    Exact(*dask.compute(matrix, response)).assert_matches(fit)


def test_partitions_may_share_tasks(client):
    centred = array_of(X) - array_of(X).mean(axis=0)
    np.testing.assert_allclose(gr.fit(centred, Y, client=client).coef[1:], gr.fit(X, Y).coef[1:])
    shuffled = dd.from_pandas(TABLE, npartitions=4).shuffle("firm", shuffle_method="p2p")
    EXACT.assert_matches(gr.fit(FORMULA, shuffled, client=client))


def test_wide_arrays_stay_on_the_workers(client, monkeypatch):
    wide = np.random.default_rng(1).normal(size=(ROWS, 260))
    expected = gr.fit(wide, Y).coef
    monkeypatch.setattr("gramian.gram.summation.one_pass.sums_of", None)
    fit = gr.fit(da.from_array(wide, chunks=(450, 100)), Y, client=client)
    np.testing.assert_allclose(fit.coef, expected, atol=1e-11)


def test_unknown_categories_and_types_that_differ_between_partitions(client):
    parts = [part.astype({"g": "category"}) for part in pieces()]
    parts[4], parts[5] = parts[4].astype({"g": object}), parts[5].astype({"g": "string"})
    frame = frame_of(parts)
    assert not frame.g.astype("category").cat.as_unknown().cat.known
    EXACT.assert_matches(gr.fit(FORMULA, frame, client=client))
    unknown = dd.from_pandas(TABLE, npartitions=5).astype({"g": "category"})
    assert not unknown.g.cat.known
    EXACT.assert_matches(gr.fit(FORMULA, unknown, client=client))

    kinds = ["i8", "f4", "Int64", "u1", "f8", "int16[pyarrow]"] * 2
    mixed = frame_of([p.astype({"firm": k}) for p, k in zip(pieces(), kinds, strict=True)])
    Exact([TABLE.firm], Y).assert_matches(gr.fit("y ~ firm", mixed, client=client))
    as_factor = gr.fit("y ~ C(firm)", mixed, client=client)
    np.testing.assert_allclose(as_factor.coef, gr.fit("y ~ C(firm)", TABLE).coef, atol=1e-12)
    parts[6] = parts[6].assign(x="word")
    with pytest.raises(gr.GramianError, match="partition 6.* x is a number in one part"):
        gr.fit("y ~ x", frame_of(parts), client=client)


def test_the_options_of_rows_apply_on_the_workers(client, source):
    options = {"weights": "w", "where": "x < 1", "na": "7"}
    fit = gr.fit("y ~ poly(x, 2) + firm", source, client=client, **options)
    local = gr.fit("y ~ poly(x, 2) + firm", TABLE, **options)
    assert (fit.nobs, fit.dropped_by) == (local.nobs, local.dropped_by) and fit.dropped
    np.testing.assert_allclose(fit.coef, local.coef, rtol=1e-11)


def test_partitions_with_no_rows_at_all_are_an_error(client):
    with pytest.raises(gr.GramianError, match="no rows"):
        gr.fit("y ~ x", frame_of([TABLE[:0], TABLE[:0]]), client=client)


def test_robust_and_clustered_errors(client, source):
    for options in ({"se": "hc3"}, {"cluster": ["firm", "g"]}, {"cluster": TABLE.firm.to_numpy()}):
        fit = gr.fit("y ~ x + t", source, client=client, **options)
        expected = gr.fit("y ~ x + t", TABLE, **options).stderr
        np.testing.assert_allclose(fit.stderr, expected, rtol=1e-10)


def test_groups(client, source):
    found = gr.fit_groups("y ~ x + g", source, by="firm", client=client)
    assert_frame_equal(found, gr.fit_groups("y ~ x + g", TABLE, by="firm"), rel_tol=1e-9)


def test_cross_validation_deals_the_same_folds(client, source):
    for folds in (4, "firm", np.arange(ROWS) % 3):
        found = gr.cross_validate("y ~ x + t", source, folds=folds, client=client).fold_rmse
        expected = gr.cross_validate("y ~ x + t", TABLE, folds=folds).fold_rmse
        np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_predictions_are_lazy_and_follow_the_partitions(client):
    fit, frame = gr.fit(FORMULA, TABLE), frame_of(pieces())
    lazy = fit.predict(failing_frame())
    first = lazy.blocks[1].compute(scheduler=client)
    np.testing.assert_array_equal(first, fit.predict(TABLE[:100]))
    joined = frame.assign(mean=fit.predict(frame)).compute(scheduler=client)
    np.testing.assert_array_equal(joined["mean"], fit.predict(TABLE))
    bounds = fit.interval(frame, weights="w").compute(scheduler=client)
    np.testing.assert_array_equal(bounds, fit.interval(TABLE, weights="w"))
    bare = gr.fit(X, Y)
    means = bare.predict(array_of(X))
    assert means.chunks == array_of(Y).chunks
    np.testing.assert_allclose(means.compute(scheduler=client), bare.predict(X), rtol=1e-14)
    spread = bare.distribution(array_of(X), client=client).std()
    np.testing.assert_allclose(spread, bare.distribution(X).std(), rtol=1e-14)


def test_predictions_stream_to_a_file_in_order(client, source, tmp_path):
    fit = gr.fit(FORMULA, TABLE)
    fit.predict(source, out=tmp_path / "out.parquet", keep="g", client=client)
    written = pl.read_parquet(tmp_path / "out.parquet")
    assert written["g"].to_list() == TABLE.g.tolist()
    np.testing.assert_allclose(written["prediction"], fit.predict(TABLE), rtol=1e-13)


@pytest.mark.parametrize("on_cluster", [True, False])
def test_a_bad_partition_is_named(client, on_cluster):
    options = {"client": client} if on_cluster else {}
    with pytest.raises(gr.GramianError, match="partition 5: OSError: the disk is gone"):
        gr.fit("y ~ x", failing_frame(), **options)
    spoiled = TABLE.assign(x=TABLE.x.mask(TABLE.index == 603, np.inf))
    with pytest.raises(gr.GramianError, match="x is inf at partition 8, row 3"):
        gr.fit("y ~ x", frame_of(pieces(spoiled)), **options)
    with pytest.raises(gr.GramianError, match="In partition 8: y is missing .* at row 3"):
        gr.fit(array_of(X), np.where(TABLE.index == 603, np.nan, Y), **options)


def test_a_bad_file_is_named_and_warnings_come_back(client, tmp_path):
    for name, body in {
        "a": "1,2\n2,3\n4,4\n",
        "b": "3,1\n5,9\nTotal,10\n",
        "c": "1,2\n3\n4,5\n",
    }.items():
        (tmp_path / f"{name}.csv").write_text(f"x,y\n{body}")
    with pytest.warns(gr.GramianWarning, match="b.csv, line 4: the last row is labelled 'Total'"):
        assert gr.fit("y ~ x", tmp_path / "[ab].csv", client=client).nobs == 5
    with pytest.raises(gr.GramianError, match="c.csv, line 3"):
        gr.fit("y ~ x", tmp_path / "[ac].csv", client=client)
    with pytest.raises(gr.GramianError, match="workers cannot read standard input"):
        gr.fit("y ~ x", "-", client=client)


def test_folder_keys_are_columns(client, tmp_path):
    TABLE.to_parquet(tmp_path, partition_cols=["g"])
    EXACT.assert_matches(gr.fit(FORMULA, tmp_path, client=client))


def test_workers_keep_to_their_threads(client, folder):
    gr.fit(FORMULA, folder / "*.csv", client=client)

    def pools():
        ours = [t for t in threading.enumerate() if t.name.startswith("gramian")]
        return len(ours), sys.modules["polars"].thread_pool_size() if "polars" in sys.modules else 1

    assert list(client.run(pools).values()) == [(0, 1), (0, 1)]


def test_a_bad_client_and_a_missing_extra_are_named(folder, monkeypatch):
    with pytest.raises(gr.GramianError, match="client must be a blocking Dask Client"):
        gr.fit(FORMULA, folder / "*.csv", client=3)
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "2s"}):
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(gr.GramianError, match="Cannot reach a Dask scheduler"):
            gr.fit(FORMULA, folder / "*.csv", client=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setitem(sys.modules, "distributed", None)
        with pytest.raises(gr.GramianError, match=r'pip install "\.\[dask\]"'):
            gr.fit(FORMULA, folder / "*.csv", client=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


def test_a_cluster_without_workers_says_so_and_its_loss_is_an_error(folder):
    def close_once_it_has_tasks(cluster):
        while not cluster.scheduler.tasks:
            time.sleep(0.01)
        cluster.close()

    with cluster_of(0) as idle:
        closing = threading.Thread(target=close_once_it_has_tasks, args=[idle.cluster], daemon=True)
        closing.start()
        with (
            pytest.warns(gr.GramianWarning, match="has no workers"),
            pytest.raises(gr.GramianError, match="Dask cancelled the pass"),
        ):
            gr.fit(FORMULA, folder / "*.csv", client=idle)
        closing.join()


def test_a_worker_with_another_version_is_named(client, monkeypatch):
    monkeypatch.setattr(gr, "__version__", "0.0.0")
    with (
        Client(client.scheduler.address, set_as_default=False) as other,
        pytest.raises(gr.GramianError, match=r"worker at tcp://127.0.0.1:\d+ needs Gramian 0.0.0"),
    ):
        gr.fit(FORMULA, frame_of(pieces()), client=other)


def test_a_merge_that_runs_twice_counts_nothing_twice():
    outcomes = [
        tasks.TaskResult([1], ()),
        tasks.TaskResult(None, ("a",)),
        tasks.TaskResult([2], ("a",)),
    ]
    for _ in range(2):
        assert tasks.merged(list.__iadd__, *outcomes) == ([1, 2], ("a",))


def test_a_worker_killed_mid_run_loses_and_repeats_no_row(client, tmp_path):
    before, marker = set(client.run(os.getpid).values()), str(tmp_path / "died")
    frame = dd.from_map(deadly, pieces(), args=[marker], meta=TABLE[:0])
    fit = gr.fit(FORMULA, frame, client=client)
    client.wait_for_workers(2)
    assert len(before - set(client.run(os.getpid).values())) == 1
    assert fit.nobs == ROWS
    assert np.array_equal(fit.coef, gr.fit(FORMULA, frame_of(pieces())).coef)
