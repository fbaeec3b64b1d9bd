"""Choose the source that reads some data."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from gramian.io.foreign import from_extra, has_dask_columns, is_a, is_row
from gramian.options import ReadOptions

if TYPE_CHECKING:
    from gramian.io.chunk import Source
    from gramian.io.shards import Runner


_DETECT = ReadOptions()


def _is_record(item: object) -> bool:
    """Whether this is a dict of single values, which is one row."""
    return isinstance(item, Mapping) and all(
        isinstance(value, str) or not hasattr(value, "__len__") for value in item.values()
    )


def open_source(
    data: Any,
    wanted: Sequence[str] = (),
    options: ReadOptions = _DETECT,
    runner: Runner | None = None,
) -> Source:
    """Open files or tables for reading.

    `wanted` are column names that must exist. They also tell which row of a file is its header.
    With a `runner`, files and Dask frames are read by Dask's workers.
    """
    if isinstance(data, Iterator) and not hasattr(data, "__arrow_c_stream__"):
        first = list(islice(data, 1))
        data = chain(first, data)
        if first and isinstance(first[0], os.PathLike):  # As `Path.glob` gives them, in no order.
            data = sorted(data, key=str)
    if is_row(data):
        data = data.to_dict()
    records = data if isinstance(data, list) else [data]
    if records and all(map(_is_record, records)):
        names = dict.fromkeys(chain.from_iterable(records))
        data = {name: [record.get(name) for record in records] for name in names}
    several = isinstance(data, list | tuple) and len(data) > 0
    items = data if several else [data]
    source: Source
    if all(isinstance(item, str | os.PathLike) for item in items):
        from gramian.io.files.file_source import FileSource, SharedFiles
        from gramian.io.files.paths import expand

        opening = (expand(map(os.fspath, items)), wanted, options)
        source = FileSource(*opening) if runner is None else SharedFiles(*opening, runner)
    elif runner is not None and all(is_a(item, "dask.dataframe", "DataFrame") for item in items):
        from gramian.io.memory.dask import DaskFrame

        frame = from_extra("dask.dataframe", "dask").concat(list(items)) if several else data
        source = DaskFrame(frame, wanted, runner)
    elif runner is not None and has_dask_columns(data):
        from gramian.io.memory.dask import DaskColumns

        source = DaskColumns(data, wanted, runner)
    else:
        from gramian.io.memory.streams import open_memory

        source = open_memory(data, wanted)
    if options.sentinels:
        from gramian.io.sentinels import WithoutSentinels

        source = WithoutSentinels(source, options.sentinels)
    return source
