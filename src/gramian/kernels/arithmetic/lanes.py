"""Vector registers and raw pointers for kernels. LLVM does not vectorise a compensated sum."""

from __future__ import annotations

import operator

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable

from gramian.kernels.compiler import Compiled, Intrinsic, Values, helper, intrinsic
from gramian.kernels.interpreter.functions import STAND_INS
from gramian.kernels.interpreter.operations import VECTOR_TYPES
from gramian.kernels.interpreter.pointers import offset_from

# Numba's target decides, not the host: they differ when NUMBA_CPU_FEATURES is set.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
WIDTH = 8 if "+avx512f" in _FEATURES.split(",") else 4
LINE = 8
"""Doubles in a cache line; a multiple of every `WIDTH`."""
QUAD = 4
"""The lanes of a *quad*, which runs along a short row of a table and not down a column."""

DOUBLE = ir.DoubleType()
VECTOR = ir.VectorType(DOUBLE, WIDTH)
INDEX = ir.IntType(32)


class _LanesType(types.Type):  # type: ignore[misc]
    """Some doubles in one register, with `+`, `-`, `*` and `/`."""

    def __init__(self, name: str, count: int) -> None:
        super().__init__(name)
        self.count = count


lanes, quad = _LanesType("Lanes", WIDTH), _LanesType("Quad", QUAD)
VECTOR_TYPES.update({QUAD: quad, WIDTH: lanes})
doubles = types.CPointer(types.float64)


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: object, numba_type: _LanesType) -> None:
        super().__init__(manager, numba_type, ir.VectorType(DOUBLE, numba_type.count))


def _define_operator(function: Compiled, instruction: str) -> None:
    type_callable(function)(lambda _: lambda a, b: a if a == b and a in (lanes, quad) else None)
    for kind in (lanes, quad):
        lower_builtin(function, kind, kind)(lambda c, b, s, args: getattr(b, instruction)(*args))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def emit_call(builder: ir.IRBuilder, name: str, *arguments: ir.Value) -> ir.Value:
    """Call the LLVM intrinsic of that name on doubles, or on vectors of them."""
    kind = arguments[0].type
    suffix = f"v{kind.count}f64" if isinstance(kind, ir.VectorType) else "f64"
    signature = ir.FunctionType(kind, [kind] * len(arguments))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, arguments)


def emit_shuffle(
    builder: ir.IRBuilder, first: ir.Value, second: ir.Value, picks: list[int]
) -> ir.Value:
    return builder.shuffle_vector(first, second, ir.VectorType(INDEX, len(picks))(picks))


def emit_splat(builder: ir.IRBuilder, value: ir.Value, count: int = WIDTH) -> ir.Value:
    first = builder.insert_element(ir.Constant(VECTOR, None), value, INDEX(0))
    return emit_shuffle(builder, first, first, [0] * count)


def emit_slot(
    builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, kind: ir.Type = VECTOR
) -> ir.Value:
    return builder.bitcast(builder.gep(pointer, [index]), kind.as_pointer())


@intrinsic
def at(_: object, base: types.Type, offset: types.Type) -> Intrinsic:
    """A pointer `offset` items into an array or past a pointer. It keeps no array alive."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        is_array = isinstance(base, types.Array)
        start = context.make_array(base)(context, builder, args[0]).data if is_array else args[0]
        return builder.gep(start, [args[1]])

    return types.CPointer(base.dtype)(base, types.intp), emit


@intrinsic
def keep_alive(_: object, arrays: types.Type) -> Intrinsic:
    """Numba frees an array after its last mention, even if pointers into it are still in use."""
    return types.void(arrays), lambda *_: None


STAND_INS.update({at: offset_from, keep_alive: lambda arrays: None})  # they take whole arrays


@intrinsic
def address_of(_: object, pointer: types.Type) -> Intrinsic:
    return types.intp(pointer), lambda c, b, s, args: b.ptrtoint(args[0], cgutils.intp_t)


@intrinsic
def aligned(_: object, pointer: types.Type) -> Intrinsic:
    """The first cache-line boundary at or after a pointer."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        word = cgutils.intp_t
        address = builder.add(builder.ptrtoint(args[0], word), word(8 * LINE - 1))
        return builder.inttoptr(builder.and_(address, word(-8 * LINE)), args[0].type)

    return pointer(pointer), emit


def _memory_operations(kind: _LanesType) -> tuple[Compiled, Compiled, Compiled]:
    """load(pointer, index), store(pointer, index, value) and splat(value)."""
    vector = ir.VectorType(DOUBLE, kind.count)

    def emit_load(c: BaseContext, builder: ir.IRBuilder, s: Signature, args: Values) -> ir.Value:
        return builder.load(emit_slot(builder, args[0], args[1], vector), align=8)

    def emit_store(c: BaseContext, builder: ir.IRBuilder, s: Signature, args: Values) -> None:
        builder.store(args[2], emit_slot(builder, args[0], args[1], vector), align=8)

    def emit_copies(c: BaseContext, builder: ir.IRBuilder, s: Signature, args: Values) -> ir.Value:
        return emit_splat(builder, args[0], kind.count)

    return (
        intrinsic(lambda _, base, index: (kind(doubles, types.intp), emit_load)),
        intrinsic(
            lambda _, base, index, value: (types.void(doubles, types.intp, kind), emit_store)
        ),
        intrinsic(lambda _, value: (kind(types.float64), emit_copies)),
    )


load, store, splat = _memory_operations(lanes)
load_quad, store_quad, splat_quad = _memory_operations(quad)


@intrinsic
def fma(_: object, a: types.Type, b: types.Type, c: types.Type) -> Intrinsic:
    """a * b + c with one rounding, for doubles or lanes. Exact, but slow, on a CPU without it."""
    kind = a if a in (lanes, quad) else types.float64
    return kind(kind, kind, kind), lambda _, builder, s, args: emit_call(builder, "fma", *args)


@intrinsic
def multiply_add(_: object, a: types.Type, b: types.Type, c: types.Type) -> Intrinsic:
    """a * b + c, fused only where that is fast."""
    return a(a, a, a), lambda _, builder, s, args: emit_call(builder, "fmuladd", *args)


@intrinsic
def sqrt(_: object, value: types.Type) -> Intrinsic:
    return value(value), lambda c, builder, s, args: emit_call(builder, "sqrt", *args)


@intrinsic
def truncate(_: object, value: types.Type) -> Intrinsic:
    return lanes(lanes), lambda c, builder, s, args: emit_call(builder, "trunc", *args)


@intrinsic
def where_positive(
    _: object, test: types.Type, value: types.Type, otherwise: types.Type
) -> Intrinsic:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        positive = builder.fcmp_ordered(">", args[0], ir.Constant(VECTOR, None))
        return builder.select(positive, args[1], args[2])

    return lanes(lanes, lanes, lanes), emit


@intrinsic
def larger_magnitude(_: object, best: types.Type, value: types.Type) -> Intrinsic:
    """The larger of `best` and |value|, passing over NaN."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        magnitude = emit_call(builder, "fabs", args[1])
        return builder.select(builder.fcmp_ordered(">", magnitude, args[0]), magnitude, args[0])

    return lanes(lanes, lanes), emit


@intrinsic
def split_binary(_: object, value: types.Type) -> Intrinsic:
    """A positive normal number as a fraction in [1, 2) and an exponent."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        words = ir.VectorType(ir.IntType(64), WIDTH)
        bits = builder.bitcast(args[0], words)
        fraction = builder.and_(bits, words([2**52 - 1] * WIDTH))
        fraction = builder.bitcast(builder.or_(fraction, words([1023 << 52] * WIDTH)), VECTOR)
        exponent = builder.sub(builder.lshr(bits, words([52] * WIDTH)), words([1023] * WIDTH))
        exponent = builder.sitofp(builder.trunc(exponent, ir.VectorType(INDEX, WIDTH)), VECTOR)
        return context.make_tuple(builder, signature.return_type, [fraction, exponent])

    return types.UniTuple(lanes, 2)(lanes), emit


def _across_lanes(instruction: str) -> Compiled:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        value, count = args[0], WIDTH
        while count := count // 2:
            halves = (list(range(count)), list(range(count, 2 * count)))
            value = getattr(builder, instruction)(
                *(emit_shuffle(builder, value, value, half) for half in halves)
            )
        return builder.extract_element(value, INDEX(0))

    return intrinsic(lambda _, value: (types.float64(lanes), emit))


lane_sum = _across_lanes("fadd")
lane_product = _across_lanes("fmul")


@helper
def round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple
