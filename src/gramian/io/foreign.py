"""Tell arrays and frames that live elsewhere, on a device or in a Dask graph, and their extras."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from gramian.errors import GramianError

if TYPE_CHECKING:
    from gramian.linalg.array_api import DeviceArray


def is_a(data: object, library: str, *classes: str) -> bool:
    """`isinstance`, without importing a library that the caller never did."""
    module = sys.modules.get(library)
    return module is not None and any(
        isinstance(data, getattr(module, name, ())) for name in classes
    )


def is_row(data: Any) -> bool:
    """Whether this is one row of a pandas frame, which has the columns' names as its index."""
    return is_a(data, "pandas", "Series") and data.index.inferred_type == "string"


def is_on_device(data: object) -> bool:
    return is_a(data, "torch", "Tensor") or is_a(data, "cupy", "ndarray")


def is_dask(data: object) -> bool:
    return is_a(data, "dask.array", "Array") or is_a(data, "dask.dataframe", "DataFrame", "Series")


def has_dask_columns(data: object) -> bool:
    return isinstance(data, Mapping) and any(map(is_dask, data.values()))


def from_extra(module: str, extra: str) -> ModuleType:
    """A module that only an extra installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise GramianError(
            f"This needs {module}, which cannot be imported ({error}). In a clone of Gramian, run: "
            f'pip install ".[{extra}]"'
        ) from None


def namespace(array: DeviceArray) -> Any:
    """The array API's functions for an array."""
    if not is_on_device(array):
        return array.__array_namespace__()
    return from_extra("array_api_compat", "torch").array_namespace(array)


def device_name(array: DeviceArray) -> str:
    """Such as "cpu" or "cuda:0"."""
    if is_a(array, "cupy", "ndarray"):
        return f"cuda:{array.device.id}"
    return str(array.device) if is_on_device(array) else "cpu"


def to_host(array: DeviceArray) -> Any:
    """A device's array as NumPy's."""
    if is_a(array, "cupy", "ndarray"):
        return array.get()
    narrow = array.is_floating_point() and array.element_size() < 4  # NumPy has no bfloat16
    return (array.float() if narrow else array).numpy(force=True)


def require_one_device(arrays: Mapping[str, object]) -> None:
    """Whatever is not a device's array lies on the CPU."""
    places = {device_name(array): name for name, array in arrays.items()}
    if len(places) > 1:
        where = ", and ".join(f"{name} on {device}" for device, name in places.items())
        raise GramianError(f"The arrays are on different devices: {where}. Move them to one.")
