"""Which files are read, once each, out of which containers."""

import bz2
import datetime as dt
import json
import lzma
import uuid
import zipfile

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
from line import X, Y, is_the_line, text
from pyarrow import feather

import gramian as gr

FRAME = pd.DataFrame({"x": X, "y": Y})
FIRST, SECOND = FRAME[:4], FRAME[4:]


def zipped(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name.replace("_", "."), content)
    return path


def test_each_file_is_read_once(saved, tmp_path):
    path = saved(text(), "a.csv")
    (tmp_path / "link.csv").symlink_to(path)
    (tmp_path / "hard.csv").hardlink_to(path)
    for source in ([path, str(tmp_path / "a*.csv")], [path, tmp_path / "link.csv"], tmp_path):
        assert is_the_line(gr.fit("y ~ x", source))


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json", ".hoodie/a"])
def test_a_table_with_a_log_is_refused(saved, tmp_path, log):
    saved("{}", f"table/{log}")
    (tmp_path / "table" / "g=1").mkdir()
    FRAME.to_parquet(tmp_path / "table" / "g=1" / "part.parquet")
    for source in (tmp_path, tmp_path / "table" / "g=1", tmp_path / "**" / "*.parquet"):
        with pytest.raises(gr.GramianError, match="deleted rows.*scan_"):
            gr.fit("y ~ x", source)


@pytest.mark.parametrize("name", ["b.csv.bz2", "part-0.json", "000000_0", "b.txt", "linked"])
def test_a_folder_is_read_whole(tmp_path, name):
    (folder := tmp_path / "data").mkdir()
    FIRST.to_csv(folder / "a.csv", index=False)
    if name == "linked":
        (tmp_path / "elsewhere").mkdir()
        SECOND.to_csv(tmp_path / "elsewhere" / "b.csv", index=False)
        (folder / name).symlink_to(tmp_path / "elsewhere")
        (folder / "circle").symlink_to(folder)
    elif name.endswith("json"):
        SECOND.to_json(folder / name, orient="records", lines=True)
    else:
        SECOND.to_csv(folder / name, index=False)
    assert is_the_line(gr.fit("y ~ .", folder))


@pytest.mark.parametrize("name", ["schema.json", "a.csv.bz2", "b.orc", "notes.txt"])
def test_what_is_not_read_is_named(saved, tmp_path, name):
    saved(text(), "a.csv"), saved('{"version": 1}', name)
    with pytest.warns(gr.GramianWarning, match=f"Not read: .*{name}"):
        fit = gr.fit("y ~ x", tmp_path)
    assert is_the_line(fit)
    assert name in str(fit)


def test_folder_keys_of_listed_files(saved):
    paths = [
        saved(part.to_csv(index=False), f"run=1/g={g}/a.csv")
        for g, part in [("EU", FIRST), ("NA", SECOND)]
    ]
    assert gr.fit("y ~ .", paths).names == ("Intercept", "x", "g[NA]")
    assert gr.fit_groups("y ~ 1", paths, "g")["g"].to_list() == ["EU", "NA"]


def test_the_key_na(saved):
    rows = [
        {"x": x, "y": y, "g": "NA" if x == 1 else "Europe"}
        for x, y in zip(X * 2, Y * 2, strict=True)
    ][:15]
    rows[8]["g"] = "Europe"
    assert gr.fit("y ~ x + g", saved(json.dumps(rows), "a.json")).names[-1] == "g[NA]"
    with pytest.warns(gr.GramianWarning, match=r"missing key.*g \(1\).*--na"):
        gr.fit_groups("y ~ x", saved(pd.DataFrame(rows).to_csv(index=False)), "g")


def test_packed_files(saved, tmp_path):
    data, records = text().encode(), FRAME.to_dict("records")
    for path in (
        saved(bz2.compress(data), "a.csv.bz2"),
        saved(lzma.compress(data), "a.csv.xz"),
        saved(pa.compress(data, "zstd", asbytes=True), "a.csv.zst"),
        zipped(tmp_path / "a.zip", a_csv=data, README_txt="About"),
        saved(json.dumps(records, indent=1), "a.json"),
    ):
        assert is_the_line(gr.fit("y ~ x", path))
        path.write_bytes(path.read_bytes()[:-5])
        with pytest.raises(gr.GramianError, match=path.name):
            gr.fit("y ~ x", path)
    assert is_the_line(gr.fit("y ~ x", saved(data, "plain.csv.gz")))
    with pytest.raises(gr.GramianError, match="one table.*a.csv, b.csv"):
        gr.fit("y ~ x", zipped(tmp_path / "two.zip", a_csv=data, b_csv=data))


@pytest.mark.parametrize("kind", ["dta", "sav", "xport"])
def test_statistical_formats(tmp_path, kind):
    path = tmp_path / f"a.{kind.replace('xport', 'xpt')}"
    frame = pd.DataFrame({"x": [*X, 99], "y": [*Y, 1], "g": [2, 1] * 4 + [1]}, dtype=float)
    labels = {"variable_value_labels": {"g": {1: "low", 2: "high"}, "x": {99: "Refused"}}}
    if kind == "sav":
        pyreadstat.write_sav(frame, path, missing_ranges={"x": [99]}, **labels)
    else:
        frame.loc[8, "x"] = np.nan
        getattr(pyreadstat, f"write_{kind}")(frame, path, **(labels if kind == "dta" else {}))
    with pytest.warns(gr.GramianWarning, match="1 of 9"):
        assert is_the_line(gr.fit("y ~ x", path))
    assert gr.fit("y ~ g", path).names[1] == ("g" if kind == "xport" else "g[high]")
    path.write_bytes(path.read_bytes()[:90])
    with pytest.raises(gr.GramianError, match="Cannot read"):
        gr.fit("y ~ x", path)


@pytest.mark.parametrize(("encoding", "name"), [("gbk", "价格"), ("cp1251", "цена")])
def test_names_in_another_encoding_name_the_option(saved, encoding, name):
    path = saved(text(f"x,{name}").encode(encoding))
    with pytest.raises(gr.GramianError, match="--encoding"):
        gr.fit(f"{name} ~ x", path)
    assert is_the_line(gr.fit(f"{name} ~ x", path, encoding=encoding))


@pytest.mark.parametrize("form", ["hh:mm:ss", "[h]:mm"])
def test_hidden_sheets_and_times(tmp_path, form):
    unit = 1 / 16 if form[0] == "h" else 12.25
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        old, new = book.add_worksheet("Old"), book.add_worksheet("New")
        for sheet, y in ((old, Y[::-1]), (new, Y)):
            sheet.write_column(
                0, 0, ["t", *(x * unit for x in X)], book.add_format({"num_format": form})
            )
            sheet.write_column(0, 1, ["y", *y])
        new.write(10, 1, "measured by hand")
        new.activate(), old.hide()
    assert is_the_line(gr.fit(f"y ~ I(t / {unit})", path))
    assert gr.fit("y ~ t", path, sheet="Old").coef[1] < 0


@pytest.mark.parametrize("kind", ["table", "feather", "parquet"])
@pytest.mark.parametrize("index", [None, "id"])
def test_arrow_reads_as_the_frame_did(tmp_path, kind, index):
    frame = FRAME.assign(g=pd.Categorical(list("zazazaaz"), ["z", "a"])).set_axis(
        pd.Index(Y[::-1], name=index)
    )
    source = pa.Table.from_pandas(frame)
    if kind != "table":
        (feather.write_feather if kind == "feather" else pq.write_table)(
            source, source := tmp_path / "a"
        )
    assert (
        gr.fit("y ~ .", source).names == gr.fit("y ~ .", frame).names == ("Intercept", "x", "g[a]")
    )
    if index:
        assert gr.fit("y ~ id", source).coef == pytest.approx(np.polyfit(Y[::-1], Y, 1)[::-1])


def test_parquet_types(tmp_path):
    months = pd.period_range("2020-01", periods=8, freq="M")
    FRAME.assign(p=months).to_parquet(path := tmp_path / "a.parquet")
    assert gr.describe(path)["p"].min == (dt.date(2020, 1, 1) - dt.date(1970, 1, 1)).days
    ids = pa.array([uuid.UUID(int=x % 2).bytes for x in X], pa.uuid())
    far = pa.array([dt.datetime(9999, 12, 31)] * 8, pa.timestamp("us"))
    table = pa.table({"y": Y, "id": ids, "far": far, "raw": [b"a"] * 8, "list": [[1]] * 8})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert gr.fit("y ~ id", path).names[1] == f"id[{uuid.UUID(int=1)}]"
    described = gr.describe(path)
    assert described["far"].max == (dt.date(9999, 12, 31) - dt.date(1970, 1, 1)).days
    assert list(described) == ["y", "id", "far"]
    assert "raw (binary)" in str(described)
    assert is_the_line(gr.fit("y ~ x", duckdb.sql("select y, to_hours(x * 24) as x from FRAME")))


def test_damaged_parquet(tmp_path):
    table, path = (
        pa.table({"x": np.arange(77.0), "y": np.arange(77.0) ** 2}),
        tmp_path / "a.parquet",
    )
    pq.write_table(table, path, compression="none", use_dictionary=False, write_page_checksum=True)
    sound = path.read_bytes()
    flipped = bytearray(sound)
    flipped[300] ^= 1
    footer = len(sound) - 8 - int.from_bytes(sound[-8:-4], "little")
    no_rows = sound[:footer] + sound[footer:].replace(b"\x16\x9a\x01", b"\x16\x80\x00", 1)
    for content, message in ((flipped, "checksum"), (no_rows, "footer says 0 rows")):
        path.write_bytes(content)
        with pytest.raises(gr.GramianError, match=message):
            gr.fit("y ~ x", path)


@pytest.mark.parametrize("kind", ["reader", "pandas", "lazy"])
def test_a_producer_may_refill_its_buffers(kind):
    x, y = np.empty(2), np.empty(2)

    def batches():
        for start in range(0, 8, 2):
            x[:], y[:] = X[start : start + 2], Y[start : start + 2]
            yield pa.record_batch({"x": x, "y": y})

    source = {
        "reader": lambda: pa.RecordBatchReader.from_batches(next(batches()).schema, batches()),
        "pandas": lambda: (batch.to_pandas(types_mapper=pd.ArrowDtype) for batch in batches()),
        "lazy": lambda: (pl.from_arrow(batch).lazy() for batch in batches()),
    }[kind]()
    assert is_the_line(gr.fit("y ~ x", source))


def test_empty_sliced_chunks():
    batch = pa.record_batch({"x": X, "y": Y, "g": pa.array(list("abababab")).dictionary_encode()})
    batches = [batch.slice(8), batch.slice(0, 3), batch.slice(3, 0), batch.slice(3)]
    for source in (
        pa.Table.from_batches(batches),
        pa.RecordBatchReader.from_batches(batch.schema, batches),
    ):
        assert gr.fit("y ~ x + g", source).nobs == 8
