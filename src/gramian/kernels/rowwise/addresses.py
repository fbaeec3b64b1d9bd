"""Columns of any real type and stride, described by address so that one kernel reads them all.

A *table* has a row of integers for each column: `ADDRESS`, `STRIDE` in bytes, `TYPE` and `LOW`, the
address of contiguous doubles to add to the values. An address of 0 means "absent". The table keeps
nothing alive, so its maker must hold the arrays. This is the gate: an address reaches a kernel only
through `entry` or `entries`, and a code only through `checked_codes`.
"""

from __future__ import annotations

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numpy.typing import NDArray

from gramian.errors import GramianError
from gramian.kernels.arithmetic.double_double import two_sum
from gramian.kernels.arithmetic.lanes import (
    DOUBLE,
    WIDTH,
    address_of,
    at,
    doubles,
    emit_shuffle,
    emit_slot,
    lanes,
    store,
)
from gramian.kernels.compiler import Compiled, Intrinsic, Pointer, Values, helper, intrinsic

ADDRESS, STRIDE, TYPE, LOW = range(4)
FIELDS = 4
_DTYPES = [np.dtype(code) for code in ("f8", "f4", "i8", "u8", "i4", "u4", "i2", "u2", "i1", "u1")]
FLOAT64, FLOAT32, INT64, UINT64 = range(4)
UINT8 = len(_DTYPES) - 1
TYPE_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)} | {np.dtype(bool): UINT8}
_ITEM_BYTES = tuple(dtype.itemsize for dtype in _DTYPES)
ABSENT = (0, 0, 0, 0)
_STRIP = 32  # rows that stay in the first-level cache while their columns are copied

Entry = tuple[int, int, int, int]


def entry(values: np.ndarray, rows: int, low: NDArray[np.float64] | None = None) -> Entry:
    """The table row for a vector, of which a kernel may read `rows` values."""
    if values.shape != (rows,) or values.dtype not in TYPE_CODES:
        raise GramianError(
            f"A column of {rows:,} real numbers is needed, but this one has the shape "
            f"{values.shape} and the type {values.dtype}. Did it change while it was read?"
        )
    assert low is None or (low.shape == (rows,) and low.flags.c_contiguous)
    low_address = 0 if low is None else low.ctypes.data
    return values.ctypes.data, values.strides[0], TYPE_CODES[values.dtype], low_address


def checked_codes(codes: NDArray[np.int32], rows: int, count: int) -> NDArray[np.int32]:
    """Codes that a kernel may index `count` cells by. Those of missing values become 0."""
    codes = np.require(codes, np.int32, ["C", "A", "W"])
    if codes.shape == (rows,) and codes.view(np.uint32).max() < count:
        return codes
    if codes.shape != (rows,) or codes.min() < -1 or codes.max() >= count:
        raise GramianError(f"A factor has codes outside its {count:,} levels.")
    return np.maximum(codes, 0)


def entries(matrix: np.ndarray) -> list[int]:
    """The table rows for a matrix's columns, one after another."""
    address, (stride, step) = matrix.ctypes.data, matrix.strides
    count = matrix.shape[1]
    fields = [address, stride, TYPE_CODES[matrix.dtype], 0] * count
    if step:
        fields[ADDRESS::FIELDS] = range(address, address + count * step, step)
    return fields


def _emit_widen(
    builder: ir.IRBuilder,
    address: ir.Value,
    dtype: np.dtype[np.generic],
    count: int,
    stride: ir.Value | None = None,
) -> tuple[ir.Value, ir.Value]:
    """`count` values, adjacent or `stride` apart, as two vectors of doubles whose sum is exact."""
    wide = ir.VectorType(DOUBLE, count)
    item = {"f8": DOUBLE, "f4": ir.FloatType()}.get(dtype.str[1:], ir.IntType(8 * dtype.itemsize))
    kind = ir.VectorType(item, count)
    if stride is None:
        value = builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)
    else:
        value = kind(None)
        for lane in map(cgutils.intp_t, range(count)):
            place = builder.inttoptr(
                builder.add(address, builder.mul(stride, lane)), item.as_pointer()
            )
            value = builder.insert_element(value, builder.load(place, align=1), lane)
    if dtype.kind == "f":
        return (value if item == DOUBLE else builder.fpext(value, wide)), wide(None)
    convert = builder.sitofp if dtype.kind == "i" else builder.uitofp
    if dtype.itemsize < 8:
        return convert(value, wide), wide(None)
    last_bits = builder.and_(value, kind([0xFFF] * count))
    return convert(builder.sub(value, last_bits), wide), builder.sitofp(last_bits, wide)


def _reader(result: types.Type, count: int, strided: bool = False) -> Compiled:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        address, code, *stride = args
        slots = [cgutils.alloca_once(builder, ir.VectorType(DOUBLE, count)) for _ in range(2)]
        done = builder.append_basic_block()
        switch = builder.switch(code, done)
        for number, dtype in enumerate(_DTYPES):
            builder.position_at_end(builder.append_basic_block())
            switch.add_case(number, builder.block)
            pair = _emit_widen(builder, address, dtype, count, *stride)
            for part, slot in zip(pair, slots, strict=True):
                builder.store(part, slot)
            builder.branch(done)
        builder.position_at_end(done)
        parts = [builder.bitcast(builder.load(s), context.get_value_type(result)) for s in slots]
        return context.make_tuple(builder, signature.return_type, parts)

    signature = types.UniTuple(result, 2)(*[types.intp] * (2 + strided))
    if strided:
        return intrinsic(lambda _, address, code, stride: (signature, emit))
    return intrinsic(lambda _, address, code: (signature, emit))


_read_one = _reader(types.float64, 1)
_read_lanes = _reader(lanes, WIDTH)
_gather_lanes = _reader(lanes, WIDTH, strided=True)


def _transposer(dtype: np.dtype[np.generic]) -> Compiled:
    """Copy `WIDTH` rows of four adjacent columns to four packed columns, in registers."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> None:
        address, stride, target, target_stride = args
        word = cgutils.intp_t
        rows = [
            _emit_widen(builder, builder.add(address, builder.mul(stride, word(r))), dtype, 4)[0]
            for r in range(WIDTH)
        ]
        if WIDTH == 8:
            rows = [emit_shuffle(builder, rows[r], rows[r + 4], list(range(8))) for r in range(4)]

        def mix(first: ir.Value, second: ir.Value, picks: list[int]) -> ir.Value:
            both = [p % 4 + p // 4 * WIDTH + half for half in range(0, WIDTH, 4) for p in picks]
            return emit_shuffle(builder, first, second, both)

        for j in range(4):
            odd, upper = j % 2, j // 2 * 2
            pair = [odd, 4 + odd, 2 + odd, 6 + odd]
            top, bottom = mix(rows[0], rows[1], pair), mix(rows[2], rows[3], pair)
            column = mix(top, bottom, [upper, upper + 1, 4 + upper, 5 + upper])
            builder.store(
                column, emit_slot(builder, target, builder.mul(target_stride, word(j))), 8
            )

    signature = types.void(types.intp, types.intp, doubles, types.intp)
    return intrinsic(lambda _, address, stride, target, target_stride: (signature, emit))


transpose_float64 = _transposer(_DTYPES[FLOAT64])
_transpose_float32 = _transposer(_DTYPES[FLOAT32])


@intrinsic
def doubles_at(_: object, address: types.Type) -> Intrinsic:
    return doubles(types.intp), lambda c, b, s, args: b.inttoptr(args[0], DOUBLE.as_pointer())


@helper
def has_low(column: Pointer) -> bool:
    """Whether a double may not hold all of this column's values."""
    return bool((column[TYPE] == INT64) | (column[TYPE] == UINT64) | (column[LOW] != 0))


@helper
def value_at(column: Pointer, row: int) -> tuple[float, float]:
    high, low = _read_one(column[ADDRESS] + row * column[STRIDE], column[TYPE])
    if column[LOW]:
        return high, _read_one(column[LOW] + 8 * row, FLOAT64)[0]
    if low == 0.0:
        return high, low
    return two_sum(high, low)


@helper
def _in_same_rows(column: Pointer, most: int) -> tuple[int, int]:
    """How many columns, from this one on, lie evenly within each row, and how many bytes apart."""
    count, gap = 1, column[FIELDS + ADDRESS] - column[ADDRESS] if most > 1 else 0
    while (count < most) & (0 < count * gap < column[STRIDE]) & (column[LOW] == 0):
        other = at(column, count * FIELDS)
        alike = (other[STRIDE] == column[STRIDE]) & (other[TYPE] == column[TYPE])
        if not (alike & (other[ADDRESS] == column[ADDRESS] + count * gap) & (other[LOW] == 0)):
            break
        count += 1
    return count, gap if count > 1 else _ITEM_BYTES[column[TYPE]]


@helper
def fetch(
    table: Pointer,
    columns: int,
    start: int,
    rows: int,
    packed: Pointer,
    stride: int,
    low: int,
    ahead: Pointer,
) -> None:
    """Copy rows to packed columns of doubles, `stride` apart, with low parts `low` further on.

    Leaves in `ahead`, for each column, the address and item size of an equal share of the memory
    that the next call will read.
    """
    whole = rows - rows % WIDTH
    j = 0
    while j < columns:
        column = at(table, j * FIELDS)
        step, code = column[STRIDE], column[TYPE]
        size, first = _ITEM_BYTES[code], column[ADDRESS] + start * step
        run, gap = _in_same_rows(column, columns - j)
        done = 0
        if (run >= 4) & (gap == size) & (code <= FLOAT32):
            done = whole
            for top in range(0, whole, _STRIP):
                for group in range(0, run, 4):
                    i = min(group, run - 4)
                    address, target = first + i * size, at(packed, (j + i) * stride)
                    if code == FLOAT64:
                        for r in range(top, min(top + _STRIP, whole), WIDTH):
                            transpose_float64(address + r * step, step, at(target, r), stride)
                    else:
                        for r in range(top, min(top + _STRIP, whole), WIDTH):
                            _transpose_float32(address + r * step, step, at(target, r), stride)
        for i in range(run):
            column, target = at(table, (j + i) * FIELDS), at(packed, (j + i) * stride)
            coming = at(ahead, 2 * (j + i))
            coming[0], coming[1] = address_of(table), 0
            if column[ADDRESS]:
                coming[0], coming[1] = first + rows * (step + i * gap), gap
                _fetch_column(column, start, done, rows, target, low)
        j += run


@helper
def _fetch_column(
    column: Pointer, start: int, done: int, rows: int, target: Pointer, low: int
) -> None:
    step, code, wide = column[STRIDE], column[TYPE], has_low(column)
    first = column[ADDRESS] + start * step
    if done == 0:
        done, adjacent = rows - rows % WIDTH, step == _ITEM_BYTES[code]
        if code == FLOAT64:
            for r in range(0, done if adjacent else 0, WIDTH):
                store(target, r, _read_lanes(first + 8 * r, FLOAT64)[0])
            for r in range(0 if adjacent else done):
                target[r] = _read_one(first + r * step, FLOAT64)[0]
            if wide:
                for r in range(0, done, WIDTH):
                    store(target, low + r, _read_lanes(column[LOW] + 8 * (start + r), FLOAT64)[0])
        else:
            for r in range(0, done, WIDTH):
                address = first + r * step
                high, rest = (
                    _read_lanes(address, code) if adjacent else _gather_lanes(address, code, step)
                )
                if wide:
                    high, rest = two_sum(high, rest)
                    store(target, low + r, rest)
                store(target, r, high)
    for r in range(done, rows):
        target[r], target[low + r] = value_at(column, start + r)
