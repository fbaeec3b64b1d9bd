"""Call an intrinsic from Python. Its own instructions are assembled, which takes milliseconds.

Arguments and results pass through memory, 8 bytes to a number. A vector of lanes is a NumPy array.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import count
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, typeof, types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from gramian.kernels.interpreter.pointers import Address, address_type

Function = Callable[..., Any]
VECTOR_TYPES: dict[int, types.Type] = {}
"""By their count of lanes."""
_WORD, _NUMBERS = ir.IntType(64), count()
_Call = ctypes.PYFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)


def _type_of(value: Any) -> types.Type:
    if isinstance(value, Address):
        return types.CPointer(from_dtype(value.dtype))
    if isinstance(value, tuple):
        return types.Tuple(list(map(_type_of, value)))
    return VECTOR_TYPES[len(value)] if isinstance(value, np.ndarray) else typeof(value)


def _flat(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _flat(value)
        elif isinstance(value, np.ndarray):
            yield from value.tolist()
        else:
            yield value


def _layout(kind: types.Type) -> str:
    """In the letters of `struct`."""
    if isinstance(kind, types.BaseTuple):
        return "".join(map(_layout, kind))
    if isinstance(kind, types.Integer | types.CPointer):
        return "q"
    return "" if kind == types.void else "d" * int(getattr(kind, "count", 1))


def _reader(kind: types.Type, start: int = 0) -> Function:
    """What takes a value of this type from a result's bytes."""
    if isinstance(kind, types.UniTuple):
        step = 8 * len(_layout(kind.dtype))
        parts = [_reader(kind.dtype, start + n * step) for n in range(kind.count)]
        return lambda data: tuple(part(data) for part in parts)
    if isinstance(kind, types.CPointer):
        number: Function = address_type(np.dtype(kind.dtype.name))
    elif isinstance(kind, types.Number):
        number = np.dtype(kind.name).type
    else:
        return lambda data: np.frombuffer(data, float, kind.count, start) if len(data) else None
    unpack = struct.Struct(_layout(kind)).unpack_from
    return lambda data: number(*unpack(data, start))


@cache
def _assembled(definition: Function, kinds: tuple[types.Type, ...]) -> Function:
    (signature, emit), context = definition(None, *kinds), cpu_target.target_context
    library = context.codegen().create_library(name := f"gramian_operation_{next(_NUMBERS)}")
    module = library.create_ir_module(name)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * 2), name)
    builder, (given, out), read = ir.IRBuilder(function.append_basic_block()), function.args, 0

    def loaded(kind: types.Type) -> ir.Value:
        nonlocal read
        if isinstance(kind, types.BaseTuple):
            return context.make_tuple(builder, kind, list(map(loaded, kind)))
        place = builder.gep(given, [_WORD(read)])
        read += 8 * len(_layout(kind))
        return builder.load(
            builder.bitcast(place, context.get_value_type(kind).as_pointer()), align=1
        )

    result = emit(context, builder, signature, list(map(loaded, signature.args)))
    if size := 8 * len(_layout(signature.return_type)):
        builder.store(result, builder.bitcast(out, result.type.as_pointer()), align=1)
    builder.ret_void()
    library.add_ir_module(module)
    call, room = _Call(library.get_pointer_to_function(name)), ctypes.c_char * size
    pack = struct.Struct("".join(map(_layout, signature.args))).pack
    unpack, is_flat = _reader(signature.return_type), read == 8 * len(kinds)

    def operation(*values: Any) -> Any:
        call(pack(*(values if is_flat else _flat(values))), data := room())
        return unpack(data)

    return operation


def operation_of(definition: Function) -> Function:
    """`definition` is what the decorator `intrinsic` was given."""
    known: dict[object, Function] = {}

    def operation(*values: Any) -> Any:
        key = (*map(type, values), getattr(values[0], "size", 0))
        if key not in known:
            with global_compiler_lock:
                known[key] = _assembled(definition, tuple(map(_type_of, values)))
        return known[key](*values)

    return operation


@cache
def is_usable() -> bool:
    """A trial before any kernel starts, since a new Numba may have changed what is used here."""
    copied = operation_of(lambda _, kind: (kind(kind), lambda c, b, s, values: values[0]))
    return bool(copied(1.5) == 1.5)
