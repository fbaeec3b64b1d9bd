"""One view of the in-memory tables: pandas, Polars, Arrow and dicts of columns."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.sources.chunk import Chunk, Partition, Request
from gramian.sources.columns import Field, to_column
from gramian.sources.cuts import WIDE, row_cuts
from gramian.sources.foreign import is_a, is_dask, is_on_device, require_one_device, to_host
from gramian.sources.fork import polars
from gramian.sources.names import locate

# Below this, copying a stored piece into its neighbours costs less than a chunk of its own.
_SMALL_PIECE = 65_536


class Table(NamedTuple):
    """Named arrays of equal length, each of which slices without a copy."""

    names: Sequence[str]
    rows: int
    array: Callable[[int], Any]


def as_table(data: Any) -> Table | None:
    """A view of `data`, or None if it is not a table held in memory."""
    if is_a(data, "pandas", "DataFrame"):
        # Building a Series for each column takes longer than fitting a small model.
        array = getattr(data, "_get_column_array", lambda i: data.iloc[:, i].array)
        return Table([str(name) for name in data.columns.tolist()], len(data), array)
    if is_a(data, "polars", "DataFrame"):
        polars()
        return Table(data.columns, data.height, data.to_series)
    if is_a(data, "pyarrow", "Table", "RecordBatch"):
        return Table(data.schema.names, data.num_rows, data.column)
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    return _from_mapping(data) if isinstance(data, Mapping) else None


def _from_mapping(data: Mapping[Any, Any]) -> Table:
    names = [str(name) for name in data]
    columns = [values.compute() if is_dask(values) else values for values in data.values()]
    for name, values in zip(names, columns, strict=True):
        flat = hasattr(values, "__len__") and getattr(values, "ndim", 1) == 1
        if not flat or isinstance(values, str | bytes | Mapping | set | frozenset):
            raise GramianError(f"Column {name!r} must be a list or a one-dimensional array.")
        if len(values) != len(columns[0]):
            raise GramianError(
                f"Columns differ in length: {names[0]!r} has {len(columns[0]):,} values "
                f"and {name!r} has {len(values):,}."
            )
    if "torch" in sys.modules or "cupy" in sys.modules:
        require_one_device(data)
    return Table(names, len(columns[0]) if columns else 0, lambda i: _as_array(columns[i]))


def _as_array(values: Any) -> Any:
    if isinstance(values, np.ndarray) or is_a(values, "pyarrow", "Array", "ChunkedArray"):
        return values
    if is_a(values, "pandas", "Series", "Index"):
        return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if is_a(values, "polars", "Series"):
        polars()
        return values
    if type(values).__module__.startswith("pandas."):
        return values
    if is_on_device(values):
        return to_host(values)
    try:
        array = np.asarray(values)
        if array.ndim == 1 and array.dtype.kind in "fiubmM":
            return array
    except ValueError:
        pass
    # NumPy would turn numbers among words into text.
    return np.fromiter(values, object, len(values))


def snapshot(table: Table) -> Table:
    """A table whose arrays are copied as they are taken: a generator may refill its buffers."""

    def array(position: int) -> Any:
        values = table.array(position)
        if is_a(values, "polars", "Series"):
            numeric = values.dtype.is_numeric()  # only these can share NumPy's memory
            return values.gather(np.arange(len(values))) if numeric else values
        if is_a(values, "pyarrow", "Array", "ChunkedArray"):
            return sys.modules["pyarrow"].concat_arrays(getattr(values, "chunks", [values]))
        return values.copy()

    return table._replace(array=array)


def _cuts(arrays: Sequence[Any], rows: int) -> list[int]:
    """Cuts that follow the large pieces in which Polars and Arrow store a column."""
    plain = row_cuts(rows, len(arrays))
    if len(plain) == 2:
        return plain
    ends: set[int] = set()
    for array in arrays:
        if is_a(array, "polars", "Series"):
            ends.update(accumulate(array.chunk_lengths()))
        elif is_a(array, "pyarrow", "ChunkedArray"):
            ends.update(accumulate(map(len, array.chunks)))
    least = max(_SMALL_PIECE // len(arrays), (plain[1] if len(arrays) >= WIDE else 1))
    stored = [0]
    for end in sorted(ends):
        if min(end - stored[-1], rows - end) >= least:
            stored.append(end)
    if len(stored) == 1:
        return plain
    cuts = [0]
    for start, stop in pairwise([*stored, rows]):
        pieces = max(round((stop - start) / plain[1]), 1)
        cuts += [start + (stop - start) * piece // pieces for piece in range(1, pieces + 1)]
    return cuts


def table_partitions(
    table: Table, request: Request, origin: str, first_row: int = 0, share: float | None = None
) -> Iterator[Partition]:
    """Cut a table whose first row is row `first_row` of `origin`, and `share` of its source."""
    positions = locate(table.names, (*request.columns, *request.verbatim), origin)
    if not table.rows:
        return
    arrays = {name: table.array(position) for name, position in positions.items()}
    cuts = _cuts(list(arrays.values()), table.rows) if arrays else [0, table.rows]
    for start, stop in pairwise(cuts):
        rows = stop - start
        part = arrays if rows == table.rows else {n: a[start:stop] for n, a in arrays.items()}
        portion = None if share is None else share * rows / table.rows
        yield partial(table_chunk, part, rows, request, origin, first_row + start, portion)


def table_chunk(
    arrays: Mapping[str, Any],
    rows: int,
    request: Request,
    origin: str,
    first_row: int,
    share: float | None,
) -> Chunk:
    """Convert arrays of typed values."""
    place = partial(_place, origin, first_row)
    columns = {
        name: to_column(arrays[name], Field(name, name in request.categories, place))
        for name in request.columns
    }
    verbatim = None
    if request.verbatim:
        verbatim = polars().DataFrame([_series(name, arrays[name]) for name in request.verbatim])
    return Chunk(columns, rows, origin, place, verbatim, share)


def _place(origin: str, first_row: int, row: int) -> str:
    return f"{origin}, row {first_row + row}"


def _series(name: str, values: Any) -> Any:
    pl = polars()
    if isinstance(values, pl.Series):
        return values.alias(name)
    import pyarrow as pa

    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            values = pa.array([None if value is None else str(value) for value in values])
    return pl.Series(name, values)
