"""The decorators that every compiled function uses."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, cast

from llvmlite import ir
from numba import extending, njit
from numba.core.typing import Signature

Compiled = Callable[..., Any]
Pointer = Any
Values = Sequence[ir.Value]
Intrinsic = tuple[Signature, Callable[..., ir.Value | None]]
"""What an intrinsic returns: its signature, and the function that emits its code."""
"""A raw pointer inside compiled code: it can be indexed, and moved with `lanes.at`."""


@cache
def _cache_kind() -> Callable[[Compiled], object] | None:
    """Ours rests on parts of Numba that are not public, and so may change."""
    try:
        from gramian.kernels.cache import Cache
    except Exception:
        return None
    return Cache


def kernel(function: Compiled) -> Compiled:
    """Compile on first call, for use from Python: cached on disk, and without the GIL."""
    compiled = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    # Without our cache there is none: Numba's own would miss a change in a helper's file.
    with contextlib.suppress(Exception):
        if (kind := _cache_kind()) is not None:
            compiled._cache = kind(function)
    return cast(Compiled, compiled)


def helper(function: Compiled) -> Compiled:
    """Make a function callable from kernels. It may not allocate arrays."""
    return cast(Compiled, extending.register_jitable(error_model="numpy", _nrt=False)(function))


def intrinsic(function: Compiled) -> Compiled:
    """Define an operation that kernels can call by emitting its LLVM instructions."""
    return cast(Compiled, extending.intrinsic(function))
