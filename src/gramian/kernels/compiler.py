"""The decorators that every compiled function uses, and the cache behind them."""

from __future__ import annotations

import contextlib
import hashlib
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, cast

from llvmlite import ir
from numba import extending, njit
from numba.core import caching
from numba.core.base import BaseContext
from numba.core.runtime import rtsys
from numba.core.typing import Signature

Compiled = Callable[..., Any]
Pointer = Any
Values = Sequence[ir.Value]
Intrinsic = tuple[Signature, Callable[..., ir.Value | None]]
"""What an intrinsic returns: its signature, and the function that emits its code."""
"""A raw pointer inside compiled code: it can be indexed, and moved with `lanes.at`."""


@cache
def _package_stamp() -> bytes:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest()


@cache
def _announce_compiling() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("gramian: compiling for this machine, once (some seconds)...", file=sys.stderr)


class _ReadOnlyLocator(caching.InTreeCacheLocator):  # type: ignore[misc]
    """The last resort where no folder is writable: load what the installation holds."""

    def ensure_cache_path(self) -> None:
        pass


class _Storage(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes: ClassVar = [*caching.CacheImpl._locator_classes, _ReadOnlyLocator]


class _Files(caching.IndexDataCacheFile):  # type: ignore[misc]
    """A file that was cut short or overwritten counts as absent. Its machine code could crash."""

    def _dump(self, content: object) -> bytes:
        data: bytes = super()._dump(content)
        return data + hashlib.sha256(data).digest()  # unpickling stops before it

    def _load_index(self) -> object:
        with contextlib.suppress(Exception):
            return super()._load_index()
        return {}

    def _load_data(self, name: str) -> object:
        data = Path(self._data_path(name)).read_bytes()
        if hashlib.sha256(data[:-32]).digest() != data[-32:]:
            raise OSError(f"{name} is damaged")
        return super()._load_data(name)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Storage

    def __init__(self, function: Compiled) -> None:
        super().__init__(function)
        # Numba watches only a kernel's own file, but kernels inline helpers from the others.
        self._cache_file = _Files(self._cache_path, self._impl.filename_base, _package_stamp())

    def load_overload(self, signature: Signature, context: BaseContext) -> object:
        # Numba would first import every lowering rule, a third of a short run. Loading needs none.
        rtsys.initialize(context)
        loaded = None
        with contextlib.suppress(OSError):
            loaded = self._load_overload(signature, context)
        if loaded is None:
            _announce_compiling()
        return loaded

    def save_overload(self, signature: Signature, result: object) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, result)


def kernel(function: Compiled) -> Compiled:
    """Compile on first call, for use from Python: cached on disk, and without the GIL."""
    compiled = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    compiled._cache = _Cache(function)
    return cast(Compiled, compiled)


def helper(function: Compiled) -> Compiled:
    """Make a function callable from kernels. It may not allocate arrays."""
    return cast(Compiled, extending.register_jitable(error_model="numpy", _nrt=False)(function))


def intrinsic(function: Compiled) -> Compiled:
    """Define an operation that kernels can call by emitting its LLVM instructions."""
    return cast(Compiled, extending.intrinsic(function))
