import datetime as dt
import multiprocessing
import subprocess
import sys
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gramian import GramianError
from gramian.io.chunk import Request
from gramian.io.memory.cuts import row_cuts
from gramian.io.sources import open_source

BIG = 2**62 + 1
DATA = {
    "y": [1.5, None, 3.0],
    "n": [BIG, None, 3],
    "g": ["b", None, "a"],
    "ok": [True, None, False],
    "day": [dt.date(1970, 1, 2), None, dt.date(1969, 12, 31)],
    "at": [dt.datetime(1970, 1, 1, 12), None, dt.datetime(1970, 1, 3)],
    "span": [dt.timedelta(hours=6), None, dt.timedelta(days=2)],
    "price": [Decimal("0.1"), None, Decimal("2.7")],
}
VALUES = DATA | {
    "day": [1, None, -1],
    "at": [0.5, None, 2],
    "span": [0.25, None, 2],
    "price": [0.1, None, 2.7],
}
TABLES = {
    "dict": dict,
    "pandas objects": lambda data: pd.DataFrame(data, dtype=object),
    "pandas nullable": lambda data: pd.DataFrame({k: pd.array(v) for k, v in data.items()}),
    "pandas arrow": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "arrow": pa.table,
    "stream": lambda data: pa.table(data).to_reader(1),
    "list": lambda data: [{}, pl.DataFrame(data)[:1], pl.DataFrame(data)[1:, ::-1]],
    "iterator": lambda data: iter([pa.table(data)[:0], pa.table(data)]),
}


def chunks(data, *names, **request):
    return [part() for part in open_source(data).partitions(Request(names, **request))]


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_every_table_gives_the_same_values(read, make):
    assert read(make(DATA)) == VALUES


def test_a_query_can_be_read_twice():
    source = open_source(duckdb.sql("select range as x from range(5)"))
    for _ in range(2):
        (part,) = source.partitions(Request(("x",)))
        assert part().columns["x"].values.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["iterator", "stream"])
def test_a_second_pass_over_a_stream_is_refused(kind):
    source = open_source(TABLES[kind](DATA))
    list(source.partitions(Request(("y",))))
    assert not source.repeatable
    with pytest.raises(GramianError, match="only once"):
        source.partitions(Request(("y",)))


def test_time_zones_are_instants(read):
    noon = pd.DataFrame({"t": pd.to_datetime(["1970-01-01 21:00"]).tz_localize("Asia/Tokyo")})
    for table in (noon, pl.from_pandas(noon), pa.table(noon)):
        assert read(table) == {"t": [0.5]}


def test_numbers_are_views_even_of_columns_stored_in_pieces():
    first, second = np.arange(400_000.0), np.arange(300_001.0)
    arrow = pa.table({"x": pa.chunked_array([first, second])})
    for table in (
        arrow,
        pl.from_arrow(arrow, rechunk=False),
        pd.DataFrame({"x": first}, copy=False),
    ):
        for chunk in chunks(table, "x"):
            values = chunk.columns["x"].values
            assert np.shares_memory(values, first) or np.shares_memory(values, second)


def test_declared_orders_are_kept():
    for table in (
        pd.DataFrame({"g": pd.Categorical([1.0, 2.5], [2.5, 1.0, 7.0])}),
        pl.DataFrame({"g": ["1", "2.5"]}, schema={"g": pl.Enum(["2.5", "1", "7"])}),
    ):
        codes, levels, declared = chunks(table, "g")[0].columns["g"]
        assert (codes.tolist(), levels, declared) == ([1, 0], ("2.5", "1", "7"), True)


def test_a_level_may_come_last(read):
    words = ["a", None, "b"] * 3000 + ["c"]
    for column in (
        pd.Series(words, dtype=object),
        pl.Series(words),
        pl.Series(words, dtype=pl.Categorical),
    ):
        assert read({"g": column}) == {"g": words}


def test_names_match_in_other_case_when_only_one_can():
    assert open_source({" Mass ": [1], "x": [2]}, ["mass"]).names == ("mass", "x")
    with pytest.raises(GramianError, match="Several columns"):
        open_source({"AB": [1], "Ab": [2]}, ["ab"])
    with pytest.raises(GramianError, match="no column 'X'"):
        open_source({"x": [1]}, ["x", "X"])
    with pytest.raises(GramianError, match="Did you mean 'flipper'"):
        open_source({"flipper": [1]}, ["fliper"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": [1.5, 2, "four"]}, r"row 2: column 'x'.*'four'.*C\(x\)"),
        ({"x": ["1.5", "2.5", "?"]}, "stored as text"),
        ({"x": [1j, 2]}, "complex"),
        ({"x": [[1], [2, 3]]}, "list"),
        (pl.DataFrame({"x": [b"a"]}), "Binary"),
        ({"x": [1, 2], "y": [1]}, "differ in length"),
        ({"x": np.ones((2, 2))}, "one-dimensional"),
        (np.ones((2, 2)), "Cannot read rows"),
        (None, "Cannot read rows"),
        ([], "no rows"),
        ([{"x": [1]}, {"z": [1]}], "no column 'x' in table 1"),
        (pl.LazyFrame({"x": ["a"]}).cast(pl.Int64), "query failed"),
    ],
)
def test_bad_tables(read, data, message):
    with pytest.raises(GramianError, match=message):
        read(data)


def test_unusual_arrays(read):
    data = {
        "half": np.array([0.5, 2], np.float16),
        "swapped": np.array([1, 2], ">i4"),
        "masked": np.ma.array([1, 2], mask=[True, False]),
        "month": np.array(["1970-02", "NaT"], "M8[M]"),
    }
    assert list(read(data).values()) == [[0.5, 2], [1, 2], [None, 2], [31, None]]
    assert read({"k": [1, 1.0, "1", "3b"]}, categories="k") == {"k": ["1", "1", "1", "3b"]}
    assert read({"x": [-999, 1], "g": ["?", "a"]}, na=["-999", "?"]) == {
        "x": [None, 1],
        "g": [None, "a"],
    }


def test_kept_columns_and_places():
    last = chunks(pd.DataFrame({"x": np.arange(400_000), "id": "007"}), "x", verbatim=("id",))[-1]
    assert last.verbatim["id"][0] == "007"
    assert last.place(0) == f"the table, row {last.columns['x'].values[0]}"


@pytest.mark.parametrize(
    ("rows", "columns", "pieces"),
    [(0, 3, 1), (10**5, 3, 1), (10**5, 4, 2), (10**6, 5, 4), (10**7, 10, 26), (50_000, 1000, 1)],
)
def test_row_cuts(rows, columns, pieces):
    cuts = row_cuts(rows, columns)
    assert (cuts[0], cuts[-1], len(cuts) - 1) == (0, rows, pieces)
    assert np.ptp(np.diff(cuts)) <= 1


def test_libraries_load_on_first_need():
    script = """if True:
        import sys, gramian.io.sources as sources
        assert not {"numpy", "polars", "pyarrow"} & set(sys.modules)
        from gramian.io.chunk import Request
        source = sources.open_source({"x": [1, 2], "g": ["a", "b"]})
        for part in source.partitions(Request(("x", "g"))):
            part()
        assert "polars" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_refuses_polars_and_still_reads_parquet(read, saved, tmp_path):
    text, parquet = saved("x\n1\n"), tmp_path / "data.parquet"
    pl.DataFrame({"g": ["a", "b"]}).write_parquet(parquet)
    read(text), read(parquet)

    def child():
        assert read(parquet) == {"g": ["a", "b"]}
        with pytest.raises(GramianError, match="spawn"):
            read(text)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(30)
    assert process.exitcode == 0
