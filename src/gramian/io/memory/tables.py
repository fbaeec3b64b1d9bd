"""One view of the in-memory tables: pandas, Polars, Arrow and dicts of columns."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.io.chunk import Chunk, Partition, Request
from gramian.io.codec import Document
from gramian.io.columns import Field, require_sound, to_column
from gramian.io.foreign import (
    from_extra,
    is_a,
    is_dask,
    is_on_device,
    require_one_device,
    to_host,
)
from gramian.io.lazy_polars import pl, require_polars
from gramian.io.memory.cuts import WIDE, row_cuts
from gramian.io.names import locate

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

# Below this, copying a stored piece into its neighbours costs less than a chunk of its own.
_SMALL_PIECE = 65_536


class Table(NamedTuple):
    """Named arrays of equal length, each of which slices without a copy."""

    names: Sequence[str]
    rows: int
    array: Callable[[int], Any]
    unlisted: frozenset[str] = frozenset()
    """Those of a pandas index, which a formula may name but its `.` does not stand for."""


def as_table(data: Any) -> Table | None:
    """A view of `data`, or None if it is not a table held in memory."""
    if is_a(data, "pandas", "DataFrame"):
        return _from_pandas(data)
    if is_a(data, "polars", "DataFrame"):
        require_polars()
        return Table(data.columns, data.height, data.to_series)
    if is_a(data, "pyarrow", "Table", "RecordBatch"):
        return from_arrow(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    return _from_mapping(data) if isinstance(data, Mapping) else None


def _from_pandas(frame: pd.DataFrame) -> Table:
    names = [str(name) for name in frame.columns.tolist()]
    # Building a Series for each column takes longer than fitting a small model.
    column = getattr(frame, "_get_column_array", lambda i: frame.iloc[:, i].array)
    levels = [name for name in frame.index.names if name is not None and str(name) not in names]

    def array(at: int) -> Any:
        if at < len(names):
            return column(at)
        return _as_array(frame.index.get_level_values(levels[at - len(names)]))

    return Table([*names, *map(str, levels)], len(frame), array, frozenset(map(str, levels)))


def index_columns(schema: pa.Schema) -> frozenset[str]:
    """The columns of an Arrow schema that were a pandas index."""
    stored = _pandas_metadata(schema).get("index_columns", ())
    named = (name for name in schema.names if name.startswith("__index_level_"))
    return frozenset([*(name for name in stored if isinstance(name, str)), *named])


def _pandas_metadata(schema: pa.Schema) -> Document:
    with suppress(ValueError):
        return schema.pandas_metadata or {}
    return {}


def from_arrow(table: pa.Table) -> Table:
    """An Arrow table or batch, with what pandas noted in it, so that it reads as the frame did."""
    import pyarrow as pa

    schema = table.schema
    noted = {c.get("field_name"): c for c in _pandas_metadata(schema).get("columns", ())}

    def array(at: int) -> Any:
        values, field = table.column(at), schema.field(at)
        kind, note = field.type, noted.get(field.name, {})
        is_enum = any(key.startswith(b"_PL_ENUM") for key in field.metadata or ())  # of Polars 1
        if (is_enum or note.get("pandas_type") == "categorical") and pa.types.is_dictionary(kind):
            ordered = pa.dictionary(kind.index_type, kind.value_type, True)
            parts = [part.view(ordered) for part in getattr(values, "chunks", [values])]
            return pa.chunked_array(parts, ordered)
        if str(note.get("numpy_type")).startswith("period[") and pa.types.is_integer(kind):
            pandas, ordinals = from_extra("pandas", "test"), values.fill_null(-(2**63))
            return pandas.arrays.PeriodArray(ordinals.to_numpy(), dtype=note["numpy_type"])
        return values

    return Table(schema.names, table.num_rows, array, index_columns(schema))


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
        require_polars()
        return values
    if type(values).__module__.partition(".")[0] == "pandas":
        return values
    if is_on_device(values):
        return to_host(values)
    return from_sequence(values)


def from_sequence(values: Any) -> np.ndarray:
    """NumPy alone would turn numbers among words into text, and long IDs among NaN into floats."""
    with suppress(ValueError):
        array = np.asarray(values)
        large = array.dtype.kind == "f" and (np.abs(array) > 2**53).any()
        rounded = large and any(isinstance(value, int | np.integer) for value in values)
        if array.ndim == 1 and array.dtype.kind in "fiubmM" and not rounded:
            return array
    return np.fromiter(values, object, len(values))


def snapshot(table: Table) -> Table:
    """A table whose arrays are copied as they are taken: a generator may refill its buffers."""

    return table._replace(array=lambda position: _copied(table.array(position)))


def _copied(values: Any) -> Any:
    if is_a(values, "polars", "Series"):
        return values.gather(np.arange(len(values))) if values.dtype != pl.Object else values
    if is_a(values, "pyarrow", "Array", "ChunkedArray") or hasattr(values, "_pa_array"):
        return pickle.loads(pickle.dumps(values))  # their own copies share the buffers
    return values.copy()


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
        name: to_column(
            arrays[name],
            Field(name, name in request.categories, place, request.lenient, name in request.keys),
        )
        for name in request.columns
    }
    verbatim = None
    if request.verbatim:
        verbatim = pl.DataFrame(
            [_series(arrays[name], Field(name, True, place)) for name in request.verbatim]
        )
    return Chunk(columns, rows, origin, place, verbatim, share)


def _place(origin: str, first_row: int, row: int) -> str:
    return f"{origin}, row {first_row + row}"


def _series(values: Any, field: Field) -> Any:
    name = field.name
    require_sound(values, field)
    if isinstance(values, pl.Series):
        return values.alias(name)
    import pyarrow as pa

    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            values = pa.array([None if value is None else str(value) for value in values])
    return pl.Series(name, values)
