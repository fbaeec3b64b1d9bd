"""Ask for memory some time before a loop reads it out of order."""

from typing import Any

from numba import types
from numba.core import cgutils

from gramian.kernels.arithmetic.lanes import LINE, at
from gramian.kernels.arithmetic.tiles import emit_prefetch
from gramian.kernels.compiler import Pointer, helper, intrinsic


@intrinsic
def _prefetch_line(_: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_prefetch(builder, builder.ptrtoint(args[0], cgutils.intp_t))

    return types.void(pointer), emit


@helper
def prefetch(values: Pointer, count: int) -> None:
    for i in range(0, count, LINE):
        _prefetch_line(at(values, i))
