import datetime as dt
import gzip
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import gramian as gr
from gramian import GramianError
from gramian.io.chunk import Request
from gramian.io.files import columnar
from gramian.io.output import atomic_path, refuse_overwriting, write_frames
from gramian.io.sources import open_source

VALUES = {
    "y": [0.1234567890123456, None, 1.234e-20],
    "z": [1.234, 2.345, 3.456],
    "n": [1, 2, None],
    "g": ["a", "b", None],
    "ok": [True, False, True],
    "day": [1, 2, 3],
}
FRAME = pl.DataFrame(VALUES | {"day": [dt.date(1970, 1, day) for day in (2, 3, 4)]})
WRITERS = {
    "data.parquet": pl.DataFrame.write_parquet,
    "unnamed": pl.DataFrame.write_parquet,
    "data.arrow": pl.DataFrame.write_ipc,
    "data.arrows": pl.DataFrame.write_ipc_stream,
    "data.jsonl": pl.DataFrame.write_ndjson,
    "data.xlsx": pl.DataFrame.write_excel,
    "data.csv": pl.DataFrame.write_csv,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_values(read, tmp_path, name):
    WRITERS[name](FRAME, tmp_path / name)
    assert read(tmp_path / name) == VALUES
    assert read(tmp_path / name, "G", "y") == {"G": VALUES["g"], "y": VALUES["y"]}
    (part,) = open_source(tmp_path / name).partitions(Request(()))
    assert pickle.loads(pickle.dumps(part))().rows == 3


@pytest.mark.parametrize("name", ["data.parquet", "data.arrow", "data.xlsx", "data.jsonl"])
def test_a_file_cut_short_is_an_error(read, tmp_path, name):
    path = tmp_path / name
    WRITERS[name](FRAME, path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(GramianError, match=name):
        read(path)


def test_json_lines_with_odd_values(read, saved):
    content = '{"y": 1, "g": "a"}\n\n{"y": NaN}\n{"g": "b", "y": 2.5}\n'
    assert read(saved(content, "a.jsonl")) == {"y": [1, None, 2.5], "g": ["a", None, "b"]}
    with pytest.raises(GramianError, match="line 4.*'four'"):
        read(saved('{"y": 1}\n{"y": 2}\n\n{"y": "four"}\n', "a.jsonl"))
    with pytest.raises(GramianError, match="list or object"):
        read(saved('{"y": [1, 2]}\n', "a.jsonl"))


@pytest.mark.parametrize("largest", [10, 10**9])
def test_row_groups_keep_their_order_and_places(tmp_path, monkeypatch, largest):
    monkeypatch.setattr(columnar, "_LARGEST_GROUP", largest)
    path = tmp_path / "data.parquet"
    pq.write_table(pa.table({"x": pa.array(np.arange(0, 600_000))}), path, row_group_size=70_000)
    row = 0
    for part in open_source(path).partitions(Request(("x",))):
        chunk = part()
        assert chunk.columns["x"].values[0] == row
        assert chunk.place(1) == f"{path}, row {row + 1}"
        row += chunk.rows
    assert row == 600_000


def test_parquet_keeps_declared_orders_and_hides_a_stored_index(tmp_path):
    path, order = tmp_path / "data.parquet", ("low", "mid", "high")
    cells = ["high", "low", "mid"]
    for write in (
        pd.DataFrame({"g": pd.Categorical(cells, order)}, index=[5, 1, 2]).to_parquet,
        pl.DataFrame({"g": cells}, schema={"g": pl.Enum(order)}).write_parquet,
    ):
        write(path)
        source = open_source(path)
        (part,) = source.partitions(Request(source.names))
        codes, levels, declared = part().columns["g"]
        assert (source.names, codes.tolist(), levels, declared) == (("g",), [2, 0, 1], order, True)


def test_sheets(read, tmp_path):
    path = tmp_path / "book.xlsx"
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Notes").write(0, 0, "About this book")
        for name, cells in (("Old", [1, 2, 3]), ("New", [4, 5, "six"])):
            sheet = book.add_worksheet(name)
            sheet.write_column(2, 1, ["y", *cells])
            sheet.write_column(2, 2, ["id", "007", "two\nlines", "c"])
    assert read(path, "y") == read(path, "y", sheet="2") == {"y": [1, 2, 3]}
    assert read(path, "id", categories=["id"])["id"][0] == "007"
    with pytest.raises(GramianError, match="sheet 'New', row 6.*'six'"):
        read(path, "y", sheet="New")
    with pytest.raises(GramianError, match="Did you mean 'New'"):
        read(path, "y", sheet="Neww")


def test_globs_lists_and_folders(read, saved, tmp_path):
    second, first = saved("X;y\n4;3\n", "b.csv"), saved("y,x\n1,2\n", "a.csv")
    saved("", "_SUCCESS"), saved("Read me", "README.txt")
    for data in (tmp_path, str(tmp_path / "*.csv"), [first, second], tmp_path.glob("*.csv")):
        assert read(data, "y", "x") == {"y": [1, 3], "x": [2, 4]}
    assert read(saved("y\n9\n", "[ab].csv")) == {"y": [9]}
    with pytest.raises(GramianError, match=r"no column 'x' in .*\[ab\].csv"):
        read([first, tmp_path / "[ab].csv"], "x")


@pytest.mark.parametrize(
    ("path", "message"),
    [("absent.csv", "no file"), ("absent*", "No file matches"), ("s3://bucket/a.csv", "URL")],
)
def test_paths_that_are_not_files(path, message):
    with pytest.raises(GramianError, match=message):
        open_source(path)


def test_hive_folders(read, tmp_path):
    values = {"y": [1.0, 2.0, 3.0], "year": [2020, 2020, 2021], "g": ["a b", None, "c"]}
    pq.write_to_dataset(pa.table(values), tmp_path / "data", ["year", "g"])
    for data in (tmp_path / "data", tmp_path / "data" / "**" / "*.parquet"):
        columns = read(data, *values)
        assert set(zip(*columns.values(), strict=True)) == set(zip(*values.values(), strict=True))
    parts = open_source(tmp_path / "data").partitions(Request(("year",), verbatim=("year", "y")))
    assert [part().verbatim.row(0) for part in parts][-1] == ("2021", 3.0)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.parquet"])
def test_frames_are_written_in_order(read, tmp_path, name):
    write_frames([FRAME[:1], FRAME[1:]], tmp_path / name)
    assert read(tmp_path / name) == VALUES
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_text_cannot_run_as_a_formula(capsys, tmp_path):
    frame = pl.DataFrame({"=a": ["=1+1", "-5", "@x", "-a", None], "n": [-1, 2, 3, 4, 5]})
    expected = "'=a,n\n'=1+1,-1\n-5,2\n'@x,3\n'-a,4\n,5\n"
    write_frames([frame], "-")
    write_frames([frame.cast({"=a": pl.Categorical})], tmp_path / "out.csv.gz")
    assert capsys.readouterr().out == expected
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).decode() == expected


def test_a_failed_write_leaves_the_old_file(saved, tmp_path):
    def frames():
        yield FRAME
        raise GramianError("bad row")

    path = saved("old")
    with pytest.raises(GramianError, match="bad row"):
        write_frames(frames(), path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    with pytest.raises(GramianError, match="Cannot write"), atomic_path(tmp_path / "no" / "a.json"):
        pass


def test_an_input_is_not_overwritten(saved, tmp_path):
    source = open_source(saved("y\n1\n"))
    with pytest.raises(GramianError, match="also an input"):
        refuse_overwriting(tmp_path / ".." / tmp_path.name / "data.csv", source)
    refuse_overwriting(tmp_path / "other.csv", source)


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_text_cells_with_thousands_points_beside_decimal_commas(tmp_path, options):
    import xlsxwriter

    rows = [("x", "y"), ("1.642", "3.284,5"), (686, "1.372,5"), (27, "54,5"), ("1.585", "3.170,5")]
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    assert gr.fit("y ~ x", tmp_path / "a.xlsx", **options).coef == pytest.approx([0.5, 2])
