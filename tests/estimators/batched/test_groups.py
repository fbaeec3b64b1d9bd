import datetime
import io
import pickle

import numpy as np
import polars as pl
import pytest
from exact import Exact
from fresh import FORMULAS, HARD, assert_exact, fresh, hard_rows, simulated, with_gaps
from polars.testing import assert_frame_equal

import gramian as gr
from gramian import cli
from gramian.execution.executor import Executor

TABLE = simulated(600)


def assert_matches_fresh_fits(result, formula, table, **options):
    assert result["g"].unique(maintain_order=True).to_list() == sorted(table["g"].unique())
    for (key,), rows in table.group_by("g"):
        fit, ours = fresh(formula, rows, **options), result.filter(g=key)
        expected = fit.table().with_columns(nobs=pl.lit(fit.nobs, pl.Int64), r2=fit.r2)
        assert_frame_equal(ours.drop("g"), expected.fill_nan(None), rel_tol=1e-8, abs_tol=1e-14)


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "w"}, {"weights": "n", "weight_kind": "frequency"}, {"where": "z < 2"}],
)
def test_each_group_matches_a_fresh_fit(formula, options):
    table = with_gaps(TABLE)
    result = gr.fit_groups(formula, table, by="g", **options)
    assert_matches_fresh_fits(result, formula, table, **options)


@pytest.mark.parametrize("kind", HARD)
def test_hard_groups_match_exact_arithmetic(kind):
    rng = np.random.default_rng(1)
    columns = hard_rows(kind, 1500, rng)
    g = np.where(rng.random(1500) < 0.8, 0, rng.integers(1, 10, 1500))
    result = gr.fit_groups("y ~ x + z", {**columns, "g": g}, by="g", weights="w")
    for (key,), ours in result.group_by("g"):
        x, z, y, w = (column[g == key] for column in columns.values())
        exact = Exact([x, z], y, w)
        assert_exact(exact, ours["estimate"].to_numpy(), ours["std_error"].to_numpy())


def test_each_group_has_its_own_origin_and_scale():
    units = np.array([1e-140, 1.0, 1e140])[TABLE["g"]]
    table = TABLE.with_columns(x=(pl.col("x") + 1e9 * pl.col("g")) * units)
    assert_matches_fresh_fits(gr.fit_groups("y ~ x * f", table, "g"), "y ~ x * f", table)


def test_powers_of_a_timestamp_keep_their_digits():
    t = 1_750_000_000 + np.arange(40)
    y = np.random.default_rng(0).normal(size=40)
    result = gr.fit_groups("y ~ t + I(t^2)", {"t": t, "y": y, "g": t % 2}, "g").filter(g=0)
    exact = Exact([t[::2], t[::2] ** 2], y[::2])
    np.testing.assert_allclose(result["estimate"], exact.coef, rtol=1e-11)
    np.testing.assert_allclose(result["std_error"], exact.stderr, rtol=1e-9)


def test_an_unsorted_stream_may_bring_new_groups_and_levels_late():
    table = TABLE.sort("f", descending=True).with_columns(g=pl.col("g") + 3 * (pl.col("w") > 2))
    gone = table.head(5).with_columns(x=pl.lit(None, pl.Float64))
    parts = [gone, *table.iter_slices(7), table.clear()]
    result = gr.fit_groups("y ~ x * f + h", iter(parts), "g")
    assert_matches_fresh_fits(result, "y ~ x * f + h", table)


def test_the_groups_of_several_parts_add(monkeypatch):
    def in_parts(threads, work, partitions):
        parts = [[], *([partition] for partition in partitions), []]
        results = [pickle.loads(pickle.dumps(work(threads, part), 5)) for part in parts]
        while len(results) > 1:
            results = [*results[2:], results[0] + results[1]]
        return results[0]

    monkeypatch.setattr(Executor, "in_parts", in_parts)
    table = TABLE.sort("f").with_columns(g=pl.col("g") + 3 * (pl.col("w") > 2))
    table = table.with_columns(w=pl.col("w") * 10.0 ** (pl.int_range(pl.len()) // 50 % 3))
    parts = [table.head(5).with_columns(x=pl.lit(None, pl.Float64)), *table.iter_slices(50)]
    result = gr.fit_groups("y ~ x * f", parts, "g", weights="w")
    assert_matches_fresh_fits(result, "y ~ x * f", table, weights="w")


def test_bits_do_not_depend_on_threads_or_chunks():
    table = simulated(120_000, groups=5000).select("y", "x", "z", "w", "g")
    results = [gr.fit_groups("y ~ x + z", table, "g", weights="w", threads=t) for t in (1, 2, 5)]
    results.append(gr.fit_groups("y ~ x + z", table.iter_slices(9000), "g", weights="w"))
    assert all(result.equals(results[0]) for result in results[1:])


def test_many_groups_recover_planted_slopes():
    g = np.random.default_rng(0).permutation(np.arange(300_000) // 3)
    x = np.arange(300_000.0)
    result = gr.fit_groups("y ~ x", {"g": g * 10**9, "x": x, "y": 5 + g * x}, "g")
    np.testing.assert_allclose(result.filter(term="x")["estimate"], np.arange(100_000), rtol=1e-13)


def test_what_a_group_does_not_determine_is_null():
    x = [1, 2, 3, 5, 8]
    groups = {
        "collinear": ([v / 10 for v in x], [3 * (v / 10) + 0.1 for v in x], [1, 3, 2, 5, 4]),
        "constant": ([7] * 5, x, [2, 4, 6, 10, 16]),
        "empty": ([None], [1], [1]),
        "good": (x, [2, 1, 7, 1, 8], [1, 3, 2, 5, 4]),
        "just enough": ([0, 1, 0], [0, 0, 1], [1, 3, 4]),
        "small": ([1, 2], [3, 5], [1, 1.5]),
    }
    rows = [(name, *row) for name, columns in groups.items() for row in zip(*columns, strict=True)]
    schema = {"g": pl.String, **dict.fromkeys("xzy", pl.Float64)}
    result = gr.fit_groups("y ~ x + z", pl.DataFrame(rows, schema, orient="row"), "g")
    estimates = {name: result.filter(g=name)["estimate"].to_list() for name in groups}
    assert estimates["collinear"] == estimates["small"] == estimates["empty"] == [None] * 3
    assert estimates["constant"] == [None, None, pytest.approx(2)]
    assert estimates["just enough"] == pytest.approx([1, 2, 3])
    assert estimates["good"] == pytest.approx(Exact(groups["good"][:2], groups["good"][2]).coef)
    assert result.filter(g="just enough")["std_error"].null_count() == 3
    assert result["nobs"].gather_every(3).to_list() == [5, 5, 0, 5, 3, 2]
    assert result["r2"].gather_every(3).is_null().to_list() == [0, 0, 1, 0, 0, 1]


def test_a_level_that_a_group_lacks_nulls_only_what_depends_on_it():
    table = TABLE.filter(~((pl.col("g") == 0) & (pl.col("f") == "a")))
    table = table.filter(~((pl.col("g") == 1) & (pl.col("f") == "c")))
    result = gr.fit_groups("y ~ x + f", table, "g")
    first, second = (fresh("y ~ x + f", table.filter(g=g)).coef for g in (0, 1))
    assert result["estimate"][:4].to_list() == [None, pytest.approx(first[1]), None, None]
    assert result["estimate"][4:8].to_list() == [*map(pytest.approx, second), None]


def test_the_rank_rule_sees_each_groups_own_rounding():
    x = 2.0**50 + np.array([0, 1, 2, 3, 0, 1.5, 2, 3])
    table = {"x": x, "y": [1, 2, 4, 4] * 2, "g": [0] * 4 + [1] * 4}
    assert gr.fit_groups("y ~ x", table, "g")["estimate"][[1, 3]].to_list() == [1.1, None]
    near = TABLE.with_columns(z=pl.col("x") + 1e-9 * pl.col("z"))
    assert gr.fit_groups("y ~ x + z", near, "g")["estimate"].null_count() == 0
    loose = gr.fit_groups("y ~ x + z", near, "g", rank_tol=1e-7).filter(
        pl.col("term") != "Intercept"
    )
    assert loose["estimate"].null_count() == 6


def test_keys_keep_their_types_and_are_left_out_of_the_dot():
    table = TABLE.select(
        "x",
        "y",
        "h",
        f=pl.col("f").cast(pl.Enum(["c", "b", "a"])),
        month=pl.date(2026, pl.col("g") + 1, 1),
        half=(pl.col("n") > 1) / 2,
    )
    by = ["f", "month", "h", "half"]
    result = gr.fit_groups("y ~ .", table.iter_slices(100), by, level=0.5)
    expected = table.group_by(by).agg(slope=pl.cov("x", "y") / pl.var("x")).sort(by)
    assert_frame_equal(result.filter(term="x").select(*by, slope="estimate"), expected)
    first = table.filter(f="c", month=datetime.date(2026, 1, 1), h=False, half=0)
    np.testing.assert_allclose(result[:2, "conf_low"], gr.fit("y ~ x", first).conf_int(0.5)[:, 0])


def test_a_long_frames_text_keys_give_the_groups_of_its_chunks():
    rng, words = (
        np.random.default_rng(3),
        pl.Series(["b", "", None, "007", "a long name of a shop"]),
    )
    keys = {name: words.gather(rng.integers(0, 5, 60_000)) for name in ("shop", "kind")}
    frame = pl.DataFrame({**keys, "x": rng.normal(size=60_000), "y": rng.normal(size=60_000)})
    with pytest.warns(gr.GramianWarning, match="dropped"):
        whole, chunked = (
            gr.fit_groups("y ~ x", rows, by=["shop", "kind"], where='kind != "b"')
            for rows in (frame, frame.iter_slices(7000))
        )
    assert whole.height == 24
    assert whole.equals(chunked)


def test_pandas_and_files_give_the_same_groups(tmp_path):
    table = TABLE.select("x", "y", "f", g=pl.col("g") * 5)
    table.write_csv(tmp_path / "rows.csv")
    table.write_parquet(tmp_path / "rows.parquet")
    for source in (table.to_pandas(), table.lazy(), *tmp_path.iterdir()):
        result = gr.fit_groups("y ~ x", source, ["g", "f"])
        assert_frame_equal(result, gr.fit_groups("y ~ x", table, ["g", "f"]))


def test_rows_without_a_key_are_dropped_as_missing():
    table = TABLE.with_columns(g=pl.when(pl.col("n") > 0).then("g"))
    with pytest.warns(gr.GramianWarning, match=r"dropped. Missing: g \("):
        assert_matches_fresh_fits(gr.fit_groups("y ~ x", table, "g"), "y ~ x", table.drop_nulls())
    with pytest.raises(gr.GramianError, match="g is missing .* row"):
        gr.fit_groups("y ~ x", table, "g", missing="error")


@pytest.mark.parametrize(
    ("formula", "table", "options", "message"),
    [
        ("y ~ x", TABLE, {"by": "gg"}, "no column 'gg'"),
        ("y ~ x", TABLE, {"by": []}, "at least one column"),
        ("y ~ x", TABLE, {"by": 3}, "by must be a column's name"),
        ("y ~ x", TABLE.rename({"g": "term"}), {"by": "term"}, "two columns named 'term'"),
        ("y ~ x", TABLE, {"level": 95}, "level must"),
        ("y ~ x", TABLE, {"weights": "z"}, "cannot be negative"),
        ("y ~ x", TABLE, {"weights": "w", "weight_kind": "frequency"}, "whole number"),
        ("y ~ x", TABLE, {"where": "x > 100"}, "no rows to fit: none meets"),
        ("y ~ x", TABLE.clear(), {}, "no rows"),
        ("y ~ x", TABLE.with_columns(x=1 / pl.col("n")), {}, "x is inf at the table, row"),
        ("y ~ scale(x)", TABLE, {}, r"scale\(x\) depends on all the rows"),
        ("y ~ poly(x, 2)", TABLE, {}, "raw=TRUE"),
        ("cbind(y, z) ~ x", TABLE, {}, "one response"),
        ("y ~ C(x)", TABLE, {}, "past the limit of 300"),
        ("y ~ x", [TABLE, TABLE.cast({"g": pl.String})], {}, "key g has the types"),
        ("y ~ x", [TABLE, TABLE.with_columns(x="f")], {}, "x is a category in table 1"),
    ],
)
def test_bad_input_is_refused_by_name(formula, table, options, message):
    with pytest.raises(gr.GramianError, match=message):
        gr.fit_groups(formula, table, **{"by": "g", **options})


def test_groups_that_outgrow_memory_are_named(monkeypatch):
    def refuse(*_):
        raise MemoryError

    monkeypatch.setattr("gramian.gram.batched.states.aligned_zeros", refuse)
    with pytest.raises(gr.GramianError, match="groups of 3 columns"):
        gr.fit_groups("y ~ x", {"y": [1, 2], "x": [1, 3], "g": [1, 2]}, by="g")


def test_sampling_weights_get_no_classical_errors():
    rows = {"y": [1, 2, 4, 3], "x": [1, 2, 3, 4], "w": [1, 2, 1, 3]}
    options = {"weights": "w", "weight_kind": "sampling"}
    with pytest.raises(gr.GramianError, match="robust standard errors"):
        gr.fit_groups("y ~ x", rows, by="w", **options)
    with pytest.raises(gr.GramianError, match="robust standard errors"):
        gr.rolling("y ~ x", rows, 3, stderr=True, **options)


@pytest.mark.parametrize(
    "command", [["groups", "--by", "g"], ["rolling", "--window=2", "--keep=g"]]
)
def test_written_text_cannot_run_in_a_spreadsheet(tmp_path, capsys, command):
    (path := tmp_path / "rows.csv").write_text("y,@x,g\n1,2,=a()\n2,3,=a()\n4,5,=a()\n")
    assert cli.run([*command, "y ~ `@x`", str(path)]) == 0
    cells = capsys.readouterr().out.replace("\n", ",").split(",")
    assert "'=a()" in cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)


def test_the_command(tmp_path, capsys):
    path, out = str(tmp_path / "rows.csv"), str(tmp_path / "fits.parquet")
    table = TABLE.with_columns(id=pl.format("00{}", "g"), f="=" + pl.col("f"))
    table.write_csv(path)
    assert cli.run(["groups", "y ~ x", path, "--by", "g", "--weights", "w", "--out", out]) == 0
    assert_matches_fresh_fits(pl.read_parquet(out), "y ~ x", TABLE, weights="w")
    assert cli.run(["groups", "y ~ x", path, "--by", "id", "--by", "f"]) == 0
    printed = pl.read_csv(io.StringIO(capsys.readouterr().out), infer_schema=False)
    assert (printed.height, *printed.row(0)[:3]) == (18, "000", "'=a", "Intercept")
    assert cli.run(["groups", "y ~ x", path, "--by", "g", "--out", path]) == 1
    assert "also an input" in capsys.readouterr().err
