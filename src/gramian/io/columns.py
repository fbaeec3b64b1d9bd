"""Turn NumPy, pandas, Polars and Arrow arrays into columns, without a copy where they allow."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from importlib import import_module
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from gramian.errors import GramianError
from gramian.io.chunk import Blank, Column, Labels, Numbers, Times, label_of
from gramian.io.foreign import is_a
from gramian.io.lazy_polars import pl
from gramian.io.words import Words

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_SECONDS = 86_400
_TICKS_PER_DAY = {"D": 1, "h": 24, "m": 1440, "s": _SECONDS} | {
    unit: _SECONDS * 1000**power for power, unit in enumerate(("ms", "us", "ns"), 1)
}
_NUMERAL = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_TEXT_TYPES = ("string", "large_string", "string_view")
_PROBE = 4096
_FEW_ROWS = 20_000


class Field(NamedTuple):
    """What converting a column needs to know beside its values."""

    name: str
    category: bool
    place: Callable[[int], str]
    lenient: bool = False
    key: bool = False

    def unusable(self, kind: object, rows: int) -> Blank:
        if self.lenient:
            return Blank(rows, str(kind))
        raise GramianError(
            f"Column {self.name!r} has type {kind}, but a model needs real numbers, "
            "booleans, dates or text."
        )

    def stray(
        self, row: int, value: object, advice: str = "", holds: str = "numbers"
    ) -> GramianError:
        return GramianError(
            f"{self.place(row)}: column {self.name!r} holds {holds}, but has {value!r}. "
            f"Correct it{advice}, or write C({self.term}) if the column is a category."
        )

    @property
    def term(self) -> str:
        """The name as a formula spells it."""
        return self.name if self.name.isidentifier() else f"`{self.name}`"


def require_sound(values: pa.Array, field: Field) -> None:
    """The libraries follow codes and offsets without looking, and let users make wrong ones."""
    if is_a(values, "pandas", "Categorical"):
        codes, count = values.codes, len(values.categories)
        if len(codes) and not -1 <= codes.min() <= codes.max() < count:
            row = int(((codes < -1) | (codes >= count)).argmax())
            raise GramianError(
                f"{field.place(row)}: column {field.name!r} has the code {codes[row]}, but only "
                f"{count:,} categories."
            )
    elif is_a(values := getattr(values, "_pa_array", values), "pyarrow", "Array", "ChunkedArray"):
        try:
            for part in filter(len, getattr(values, "chunks", [values])):
                part.validate(full=True)
        except sys.modules["pyarrow"].ArrowException as error:
            place = field.place(0)
            raise GramianError(f"Column {field.name!r} is damaged from {place}: {error}") from None


def to_column(values: Any, field: Field) -> Column:
    """Convert one array of any of the libraries."""
    if isinstance(values, np.ndarray):
        return _from_numpy(values, field)
    library = type(values).__module__.partition(".")[0]
    if field.key and len(values) > _FEW_ROWS and (text := _as_text(values, field)) is not None:
        coded = text.dictionary_encode()
        if len(coded.dictionary):
            return Labels(_arrow_codes(coded), Words.from_arrow(coded.dictionary))
    if library == "polars":
        return _from_polars(values, field)
    require_sound(values, field)
    if library == "pyarrow":
        return _from_arrow(values, field)
    return _from_pandas(values, field)


def _as_text(values: Any, field: Field) -> pa.Array | None:
    """A column of text or of text categories, as Arrow strings."""
    import pyarrow as pa

    if is_a(values, "polars", "Series"):
        if values.dtype not in (pl.String, pl.Categorical, pl.Enum):
            return None
        return values.cast(pl.String).to_arrow(compat_level=pl.CompatLevel.newest())
    require_sound(values, field)
    if is_a(values, "pandas", "Categorical"):
        if values.categories.inferred_type != "string":
            return None
        values = pa.array(values.categories).take(pa.array(values.codes, mask=values.codes < 0))
    values = getattr(values, "_pa_array", values)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if isinstance(values, pa.DictionaryArray):
        values = values.dictionary_decode()
    is_text = isinstance(values, pa.Array) and str(values.type) in _TEXT_TYPES
    return values if is_text else None


def labels(codes: np.ndarray, names: Sequence[str | None], declared: bool = False) -> Labels:
    """Labels from positions in `names`, which may repeat, or be None for missing."""
    distinct = dict.fromkeys(name for name in names if name is not None)
    if len(distinct) < len(names):
        position: dict[str | None, int] = {name: i for i, name in enumerate(distinct)}
        codes = np.array([position.get(name, -1) for name in [*names, None]], np.int32)[codes]
    return Labels(codes.astype(np.int32, copy=False), tuple(distinct), declared)


def encode(text: pl.Series) -> tuple[NDArray[np.int32], list[str]]:
    """The codes and distinct values of a Polars string column."""
    if "pyarrow" not in sys.modules and len(text) <= _FEW_ROWS:  # spare a small job the import
        found = labels(np.arange(len(text)), text.to_list())
        return found.codes, list(found.levels)
    coded = text.to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode()
    return _arrow_codes(coded), coded.dictionary.to_pylist()


def _polars_codes(coded: pl.Series) -> NDArray[np.int32]:
    physical = coded.to_physical()
    if physical.null_count():
        physical = physical.cast(pl.Int32).fill_null(-1)
    return np.asarray(physical.to_numpy(), np.int32)


def _name(value: object) -> str | None:
    """The level that a Python value stands for; None if it is missing."""
    if isinstance(value, str):
        return str(value)
    pandas = sys.modules.get("pandas")
    if value is None or (pandas and value is pandas.NA) or value != value:
        return None
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, date):
        return _date_label(value)
    return label_of(value) if isinstance(value, int | float | Decimal) else str(value)


def _date_label(value: date) -> str:
    """As `time_labels` spells it."""
    text = value.isoformat()
    if isinstance(value, datetime) and not value.fold:
        text = value.replace(tzinfo=None).isoformat()
    return re.sub(r"T00:00:00$|(?<=T\d\d:\d\d):00(?=$|[-+])|(?<=\.\d{3})000$", "", text)


def _from_numerals(text: pa.Array, field: Field) -> Column:
    """Decimals or 128-bit integers, as Arrow text. No key passes through a float."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if field.category:
        coded = text.dictionary_encode()
        return labels(
            _arrow_codes(coded), [_name(Decimal(n)) for n in coded.dictionary.to_pylist()]
        )
    # Arrow's direct cast can be a unit in the last place off; its parser is not.
    floats = text.cast(pa.float64())
    if (pc.max(pc.abs(floats)).as_py() or 0) > 2**53:
        with suppress(pa.ArrowInvalid):
            return _from_arrow(
                pc.replace_substring_regex(text, r"\.0*$", "").cast(pa.int64()), field
            )
    return _from_arrow(floats, field)


def _text(codes: np.ndarray, names: list[str], field: Field) -> Column:
    """Labels from a text column, unless it is plainly measurements that were never parsed."""
    if not names:
        return Blank(len(codes))
    if not field.category:
        numerals = [name for name in names[:16] if _NUMERAL.fullmatch(name)]
        measured = len(names) > 20 or any("." in name for name in numerals)
        if measured and 2 * len(numerals) > len(names[:16]):
            raise GramianError(
                f"Column {field.name!r} holds numbers stored as text, such as {numerals[0]!r}. "
                f"Convert it to numbers, or write C({field.term}) if it is a category."
            )
    return Labels(codes.astype(np.int32, copy=False), tuple(names))


def _from_numpy(values: np.ndarray, field: Field) -> Column:
    missing = None
    if isinstance(values, np.ma.MaskedArray):
        values, missing = np.ma.getdata(values), np.ma.getmaskarray(values)
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    kind = values.dtype.kind
    if kind == "f":
        if values.itemsize not in (4, 8):
            values = values.astype(np.float32 if values.itemsize < 4 else np.float64)
        return Numbers(values if missing is None else np.where(missing, np.nan, values))
    if kind in "iub":
        return Numbers(values, missing)
    if kind in "mM":
        unit, step = np.datetime_data(values.dtype)
        if unit not in _TICKS_PER_DAY or step != 1:
            unit = unit if unit in _TICKS_PER_DAY else "D" if unit in "YMW" else "ns"
            values = values.astype(f"{kind}8[{unit}]")
        absent = np.isnat(values) if missing is None else np.isnat(values) | missing
        missing = absent if absent.any() else None
        return Times(values.view(np.int64), _TICKS_PER_DAY[unit], missing, kind == "M")
    if kind not in "OUT":
        return field.unusable(values.dtype, len(values))
    objects = values.astype(object, copy=False)
    return _from_objects(objects if missing is None else np.where(missing, None, objects), field)  # type: ignore[call-overload]


def _from_objects(values: np.ndarray, field: Field) -> Column:
    import pyarrow as pa

    if len(values) > _PROBE and len(set(map(id, values[:_PROBE]))) < _PROBE // 4:
        # Repeated words are usually one object, and hashing addresses is far cheaper than text.
        coded = pa.array(np.frombuffer(values.tobytes(), np.intp)).dictionary_encode()
        codes = coded.indices.to_numpy()
        example = np.empty(len(coded.dictionary), np.intp)
        example[codes] = np.arange(len(values))
        if all(isinstance(word, str) or _name(word) is None for word in values[example]):
            found = labels(codes, [_name(word) for word in values[example]])
            return _text(found.codes, list(found.levels), field)
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        return _from_mixed(values, field)
    return _from_arrow(array, field)


def _from_mixed(values: np.ndarray, field: Field) -> Column:
    """Python objects that share no Arrow type."""
    for value in values:
        if isinstance(value, complex | bytes | list | tuple | dict | set | np.ndarray):
            return field.unusable(type(value).__name__, len(values))
    names = [_name(value) for value in values]
    numeric = np.array([isinstance(value, Real | Decimal | np.bool_) for value in values])
    present = np.array([name is not None for name in names])
    words = np.flatnonzero(present & ~numeric)
    if field.category or (2 * len(words) > present.sum() and isinstance(values[words[0]], str)):
        return labels(np.arange(len(values)), names)
    if len(words):
        if not (present & numeric).any():
            return field.unusable(f"object, with values such as {values[words[0]]!r}", len(values))
        raise field.stray(int(words[0]), values[words[0]])
    try:
        return Numbers(np.where(present, values, np.nan).astype(np.float64))
    except OverflowError:
        return field.unusable("integer beyond the range of floats", len(values))


def _from_pandas(values: pd.Series, field: Field) -> Column:
    dtype = values.dtype
    if dtype.name == "category":
        if field.key and dtype.categories.dtype.kind in "iu" and len(dtype.categories):
            missing = values.codes < 0
            keys = dtype.categories.to_numpy()[values.codes]
            return Numbers(keys, missing if missing.any() else None)
        names = [_name(level) for level in dtype.categories.tolist()]
        return labels(values.codes, names, True)
    if dtype.name.startswith("period"):
        return _from_pandas(values.to_timestamp(), field)
    if dtype.kind in "mM" and hasattr(values, "asi8"):
        if getattr(dtype, "tz", None) is not None:
            return _from_arrow(import_module("pyarrow").array(values), field)
        return _from_numpy(values.asi8.view(f"{dtype.kind}8[{values.unit}]"), field)
    if hasattr(values, "__arrow_array__") and not dtype.name.startswith("interval"):
        return _from_arrow(values.__arrow_array__(), field)
    return _from_numpy(np.asarray(values), field)


def _from_arrow(array: pa.Array, field: Field) -> Column:
    import pyarrow as pa

    kind, types = array.type, pa.types
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(kind, pa.BaseExtensionType):
        return _from_extension(array.storage, kind.extension_name, getattr(kind, "freq", ""), field)
    if types.is_interval(kind):  # a month is 30 days, as DuckDB counts it
        return _from_intervals(array)
    if types.is_null(kind):
        return Blank(len(array))
    if types.is_floating(kind):
        return _from_numpy(array.to_numpy(zero_copy_only=False), field)
    if types.is_dictionary(kind):
        names = [_name(level) for level in array.dictionary.to_pylist()]
        return labels(_arrow_codes(array), names, kind.ordered)
    if str(kind) in _TEXT_TYPES:
        coded = array.dictionary_encode()
        return _text(_arrow_codes(coded), coded.dictionary.to_pylist(), field)
    if types.is_decimal(kind):
        return _from_numerals(array.cast(pa.string()), field)
    missing = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    if types.is_integer(kind) or types.is_boolean(kind):
        if missing is not None:
            array = array.fill_null(False if types.is_boolean(kind) else 0)
        return Numbers(array.to_numpy(zero_copy_only=False), missing)
    if types.is_temporal(kind):
        unit = "D" if types.is_date32(kind) else "ms" if types.is_date64(kind) else kind.unit
        whole = array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
        ticks = (whole if missing is None else whole.fill_null(0)).to_numpy()
        dated = types.is_date(kind) or types.is_timestamp(kind)
        zone = getattr(kind, "tz", None)
        return Times(ticks.astype(np.int64, copy=False), _TICKS_PER_DAY[unit], missing, dated, zone)
    return field.unusable(kind, len(array))


def _from_extension(storage: pa.Array, name: str, freq: str, field: Field) -> Column:
    if name == "arrow.uuid":
        coded = storage.dictionary_encode()
        names = [str(UUID(bytes=each)) for each in coded.dictionary.to_pylist()]
        return labels(_arrow_codes(coded), names)
    if name == "pandas.period":
        pandas, ordinals = import_module("pandas"), storage.fill_null(-(2**63)).to_numpy()
        return _from_pandas(pandas.PeriodIndex.from_ordinals(ordinals, freq=freq).array, field)
    if name in ("arrow.bool8", "arrow.json"):
        return _from_arrow(storage.cast("bool") if name == "arrow.bool8" else storage, field)
    return field.unusable(name, len(storage))


def _from_intervals(array: pa.Array) -> Times:
    fields = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
    parts = np.frombuffer(array.buffers()[1] or b"", fields, len(array), 16 * array.offset)
    days, per_day = 30 * parts["months"].astype(np.int64) + parts["days"], _TICKS_PER_DAY["us"]
    missing = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    return Times(days * per_day + parts["nanoseconds"] // 1000, per_day, missing, False)


def _arrow_codes(coded: pa.DictionaryArray) -> np.ndarray:
    indices = coded.indices
    if indices.null_count:
        indices = indices.cast("int32").fill_null(-1)
    return np.asarray(indices.to_numpy(), np.int32)


def _from_polars(series: Any, field: Field) -> Column:
    dtype = series.dtype
    if dtype.is_float():
        filled = series.fill_null(np.nan) if len(series) > _PROBE and series.has_nulls() else series
        return _from_numpy(filled.to_numpy(), field)
    if dtype == pl.String:
        return _text(*encode(series), field)
    if dtype == pl.Enum:
        return Labels(_polars_codes(series), tuple(dtype.categories.to_list()), True)
    if dtype == pl.Categorical:
        # The physical codes are shared by the whole process, so most belong to other columns.
        used = series.unique().drop_nulls()
        codes, shared = _polars_codes(series), _polars_codes(used)
        names = np.array(used.to_list(), object)
        order = np.argsort(names)
        position = np.full(shared.max(initial=0) + 2, -1, np.int32)
        position[shared[order]] = np.arange(len(order))
        return Labels(position.take(codes), tuple(names[order]))
    if dtype == pl.Null:
        return Blank(len(series))
    if dtype == pl.Object:
        return _from_objects(series.to_numpy(), field)
    if dtype.is_decimal() or dtype in (pl.Int128, pl.UInt128):
        return _from_numerals(series.cast(pl.String).to_arrow(), field)
    missing = series.is_null().to_numpy() if series.null_count() else None
    if not (dtype.is_integer() or dtype.is_temporal() or dtype == pl.Boolean):
        return field.unusable(dtype, len(series))
    whole = series.to_physical() if dtype.is_temporal() else series
    values = (whole if missing is None else whole.fill_null(strategy="zero")).to_numpy()
    if not dtype.is_temporal():
        return Numbers(values, missing)
    unit = "D" if dtype == pl.Date else "ns" if dtype == pl.Time else dtype.time_unit
    dated = dtype in (pl.Date, pl.Datetime)
    zone = getattr(dtype, "time_zone", None)
    return Times(values.astype(np.int64, copy=False), _TICKS_PER_DAY[unit], missing, dated, zone)
