"""The kernels' cache on disk. If any part of it fails, a kernel is compiled again."""

from __future__ import annotations

import contextlib
import hashlib
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from numba.core import caching
from numba.core.base import BaseContext
from numba.core.runtime import rtsys
from numba.core.typing import Signature

_CLAIM_SECONDS = 300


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

    def _load_index(self) -> Any:
        with contextlib.suppress(Exception):
            return super()._load_index()
        return {}

    def _load_data(self, name: str) -> object:
        data = Path(self._data_path(name)).read_bytes()
        if hashlib.sha256(data[:-32]).digest() != data[-32:]:
            raise OSError(f"{name} is damaged")
        return super()._load_data(name)


class Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Storage

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self._cache_path: str = str(Path(self._cache_path).absolute())
        # Numba watches only a kernel's own file, but kernels inline helpers from the others.
        self._cache_file = _Files(self._cache_path, self._impl.filename_base, _package_stamp())

    def holds(self, signature: Signature, context: BaseContext) -> bool:
        return self._index_key(signature, context.codegen()) in self._cache_file._load_index()

    def _mark(self, signature: Signature) -> Path:
        digest = hashlib.sha256(repr(signature).encode()).hexdigest()
        return Path(self._cache_path, f"{self._impl.filename_base}.{digest[:12]}.claim")

    def claim(self, signature: Signature) -> bool:
        """Whether this process may have it compiled: no other has lately, and it can be stored."""
        mark = self._mark(signature)
        try:
            if mark.exists() and time.time() - mark.stat().st_mtime > _CLAIM_SECONDS:
                mark.unlink()
            mark.touch(exist_ok=False)
        except OSError:
            return False
        return True

    def load_overload(self, signature: Signature, context: BaseContext) -> object:
        # Numba would first import every lowering rule, a third of a short run. Loading needs none.
        loaded = None
        with contextlib.suppress(Exception):
            rtsys.initialize(context)
            loaded = self._load_overload(signature, context)
        if loaded is None:
            _announce_compiling()
        return loaded

    def save_overload(self, signature: Signature, result: object) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, result)
            self._mark(signature).unlink()
