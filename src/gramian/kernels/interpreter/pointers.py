"""Raw pointers for interpreted kernels."""

from __future__ import annotations

from functools import cache
from typing import Any, ClassVar

import numpy as np


class Address(int):
    """It reads and writes NumPy's scalars, which wrap and divide by zero as Numba's do."""

    dtype: ClassVar[np.dtype[Any]]
    item: ClassVar[Any]

    def __getitem__(self, index: int) -> Any:
        return self.dtype.type(self._slot(index).value)

    def __setitem__(self, index: int, value: Any) -> None:
        self._slot(index).value = self.dtype.type(value).item()

    def _slot(self, index: int) -> Any:
        return self.item.from_address(self + int(index) * self.dtype.itemsize)


@cache
def address_type(dtype: np.dtype[Any]) -> type[Address]:
    item = np.ctypeslib.as_ctypes_type(dtype)
    return type(f"Address[{dtype}]", (Address,), {"dtype": dtype, "item": item})


def offset_from(base: np.ndarray | Address, offset: int) -> Address:
    start = base if isinstance(base, Address) else base.ctypes.data
    return address_type(base.dtype)(start + int(offset) * base.dtype.itemsize)
