"""Ask for memory some time before a loop reads it out of order."""

from __future__ import annotations

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from gramian.kernels.arithmetic.lanes import LINE, at
from gramian.kernels.arithmetic.tiles import emit_prefetch
from gramian.kernels.compiler import Intrinsic, Pointer, Values, helper, intrinsic


@intrinsic
def _prefetch_line(_: object, pointer: types.Type) -> Intrinsic:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> None:
        emit_prefetch(builder, builder.ptrtoint(args[0], cgutils.intp_t))

    return types.void(pointer), emit


@helper
def prefetch(values: Pointer, count: int) -> None:
    for i in range(0, count, LINE):
        _prefetch_line(at(values, i))
