"""Costly attributes, which `hasattr` and notebooks must be able to touch for free."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class _Deferred:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    @cached_property
    def _value(self) -> Any:
        return self._make()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("_make", "_value"):
            return object.__getattribute__(self, name)
        return getattr(self._value, name)

    def __getitem__(self, key: object) -> Any:
        return self._value[key]

    def __repr__(self) -> str:
        return repr(self._value)

    def __dir__(self) -> list[str]:
        return dir(self._value)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self._value.__reduce_ex__(protocol)


class DeferredResult(_Deferred):
    """It is made when it is first used, and passes for one of its `kind`."""

    def __init__(self, make: Callable[[], Any], kind: type) -> None:
        self._make, self._kind = make, kind

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    __iter__ = None


class DeferredFits(DeferredResult):
    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        yield from self._value


class DeferredArray(_Deferred, NDArrayOperatorsMixin):
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._value, dtype, copy=copy)

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = (each._value if isinstance(each, DeferredArray) else each for each in inputs)
        return getattr(function, method)(*arrays, **options)

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Any]:
        yield from self._value
