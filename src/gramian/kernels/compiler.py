"""The decorators that every compiled function uses."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, cast

from llvmlite import ir
from numba import extending, njit
from numba.core.typing import Signature

from gramian.kernels.background import compile_later
from gramian.kernels.interpreter.budget import Budget, work_in
from gramian.kernels.interpreter.functions import STAND_INS
from gramian.kernels.interpreter.operations import is_usable, operation_of

Compiled = Callable[..., Any]
Pointer = Any
"""A raw pointer inside compiled code: it can be indexed, and moved with `lanes.at`."""
Values = Sequence[ir.Value]
Intrinsic = tuple[Signature, Callable[..., ir.Value | None]]
"""What an intrinsic returns: its signature, and the function that emits its code."""


@cache
def _cache_kind() -> Callable[[Compiled], object] | None:
    """Ours rests on parts of Numba that are not public, and so may change."""
    try:
        from gramian.kernels.cache import Cache
    except Exception:
        return None
    return Cache


def _interpret_small_jobs(compiled: Any, budget: Budget) -> None:
    """Numba asks `_compile_for_args` what to call, whenever it has no code for the types given."""
    compile_for, stored = compiled._compile_for_args, compiled._cache

    def choose(*arguments: Any) -> Any:
        with contextlib.suppress(Exception):
            signature = tuple(map(compiled.typeof_pyval, arguments))
            if stored.holds(signature, compiled.targetctx):
                return compiled.compile(signature)  # it loads, with no search for Numba's plug-ins
            if budget.allows(arguments) and is_usable():
                claim = partial(stored.claim, signature)
                compile_later(compiled.__module__, compiled.__name__, signature, claim)
                return budget.run
        return compile_for(*arguments)

    compiled._compile_for_args = choose


def kernel(function: Compiled, work: Callable[..., float] = work_in) -> Compiled:
    """Compile on first call, for use from Python: cached on disk, and without the GIL.

    A small job does not wait for that: it is interpreted, and the kernel is compiled in the
    background. `work` tells a job's size from the arguments.
    """
    compiled = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    # Without our cache there is none: Numba's own would miss a change in a helper's file.
    with contextlib.suppress(Exception):
        if (kind := _cache_kind()) is not None:
            compiled._cache = kind(function)
            _interpret_small_jobs(compiled, Budget(function, work))
    return cast(Compiled, compiled)


def kernel_with(work: Callable[..., float]) -> Callable[[Compiled], Compiled]:
    """For a kernel whose arrays do not show its work, since it iterates or reads by address."""
    return partial(kernel, work=work)


def helper(function: Compiled) -> Compiled:
    """Make a function callable from kernels. It may not allocate arrays."""
    return cast(Compiled, extending.register_jitable(error_model="numpy", _nrt=False)(function))


def intrinsic(function: Compiled) -> Compiled:
    """Define an operation that kernels can call by emitting its LLVM instructions."""
    defined = extending.intrinsic(function)
    STAND_INS[defined] = operation_of(function)
    return cast(Compiled, defined)
