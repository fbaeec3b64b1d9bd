import pytest
from partitioned import TABLE, cluster_of, frame_of, pieces

from gramian.io.files import file_source


@pytest.fixture(scope="module")
def client():
    with cluster_of(2) as client:
        yield client


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for number, part in enumerate(pieces()):
        part.to_csv(folder / f"{number:02}.csv", index=False)
        part.to_parquet(folder / f"{number:02}.parquet")
    TABLE.to_parquet(folder / "whole.pq", row_group_size=64)
    return folder


@pytest.fixture(params=["frame", "*.csv", "*.parquet", "whole.pq"])
def source(request, folder, monkeypatch):
    monkeypatch.setattr(file_source, "SHARD_BYTES", 12_000)
    monkeypatch.chdir(folder)  # which is not the workers' folder
    return frame_of(pieces()) if request.param == "frame" else request.param
