"""Count the fields of delimited records, 64 bytes at a time with a bit for each byte."""

from __future__ import annotations

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numpy.typing import NDArray

from gramian.kernels.arithmetic.lanes import at, keep_alive
from gramian.kernels.compiler import Intrinsic, Values, intrinsic, kernel

END, FIELD_COUNT, LINE_NUMBER = range(3)
"""For each record: its closing line feed, its fields, and the line on which it starts."""
_WORD, _BYTES = ir.IntType(64), ir.VectorType(ir.IntType(8), 64)
_FEED, _RETURN, _QUOTE, _HASH = b'\n\r"#'


@intrinsic
def _matches(_: object, pointer: types.Type, byte: types.Type) -> Intrinsic:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        text = builder.load(builder.bitcast(args[0], _BYTES.as_pointer()), align=1)
        first = builder.insert_element(_BYTES(None), args[1], _WORD(0))
        every = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), 64)(None))
        return builder.bitcast(builder.icmp_unsigned("==", text, every), _WORD)

    return types.int64(pointer, types.uint8), emit


@intrinsic
def _ones(_: object, bits: types.Type) -> Intrinsic:
    return types.int64(types.int64), lambda c, builder, s, args: builder.ctpop(args[0])


@kernel
def scan_records(
    text: NDArray[np.uint8], delimiter: int, usual_fields: int, records: NDArray[np.int32]
) -> tuple[int, int]:
    """Give each record a column of `records`, which has one for each line; lines count from 0.

    Returns how many are whole, or -1 if a quote stands within a field; and how many need a closer
    look, for they have other than the usual fields or may be empty or comments.
    """
    tail, whole = np.zeros(64, np.uint8), len(text) // 64 * 64
    for i in range(len(text) - whole):
        tail[i] = text[whole + i]
    count = unusual = line = first_line = begin = fields = 0
    was_inside, was_closing, was_edge = 0, 0, 1  # of the byte before these 64
    for start in range(0, len(text), 64):
        word = at(text, start) if start < whole else at(tail, 0)
        marks, feeds = _matches(word, delimiter), _matches(word, _FEED)
        inside = quotes = _matches(word, _QUOTE)
        edges = marks | feeds | quotes
        if quotes | was_inside | was_closing:
            for shift in range(6):  # a running exclusive or: from opening to closing quote
                inside ^= inside << (1 << shift)
            inside ^= was_inside
            closing = quotes & ~inside
            opens_within = quotes & inside & ~(edges << 1 | was_edge)
            closes_within = (closing << 1 | was_closing) & ~(edges | _matches(word, _RETURN))
            if opens_within | closes_within:
                return -1, 0
            marks, was_inside, was_closing = marks & ~inside, inside >> 63, closing >> 63 & 1
        was_edge = edges >> 63 & 1
        while feeds:
            before = (feeds & -feeds) - 1
            feeds, line = feeds & (feeds - 1), line + 1
            if not inside & (before + 1):
                end, fields = start + _ones(before), fields + _ones(marks & before) + 1
                records[END, count], records[FIELD_COUNT, count] = end, fields
                records[LINE_NUMBER, count] = first_line
                unusual += fields != usual_fields or end - begin <= fields or text[begin] == _HASH
                count, first_line, begin, fields = count + 1, line, end + 1, 0
                marks &= ~before
        fields += _ones(marks)
    keep_alive(tail)
    return count, unusual
