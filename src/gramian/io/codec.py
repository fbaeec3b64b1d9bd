"""Values as JSON, and back by their declared types. Nothing in a file names code to run."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import (
    Any,
    Literal,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

import numpy as np
from numpy.typing import NDArray

from gramian.errors import listed
from gramian.io.chunk import Computed, StandIn

Json = Any
Document = dict[str, Json]
Value = TypeVar("Value")
Count = int | float
"""A whole number, unless rows were discounted."""

DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
"""What reading a document of the wrong shape can raise."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


@cache
def fields_of(kind: type) -> dict[str, object]:
    """The types of the fields that a named tuple or a dataclass saves, by name."""
    hints = get_type_hints(kind)
    if not is_dataclass(kind):
        return hints
    return {
        each.name: hints[each.name] for each in fields(kind) if each.metadata.get("saved", True)
    }


def encoded(value: object) -> Json:
    """Vectors are plain numbers; larger arrays are little-endian doubles in base64."""
    if isinstance(value, np.ndarray) and value.ndim > 1:
        data = base64.b64encode(value.astype("<f8").tobytes()).decode()
        return {"shape": list(value.shape), "base64": data}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, StandIn | Computed):
        return {"array" if isinstance(value, StandIn) else "computed": str(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    if hasattr(value, "to_json"):
        return value.to_json()
    if is_dataclass(value) or hasattr(value, "_fields"):
        return {name: encoded(getattr(value, name)) for name in fields_of(cast(type, type(value)))}
    if isinstance(value, Mapping):
        return {key: encoded(item) for key, item in value.items()}
    return list(map(encoded, value)) if isinstance(value, list | tuple) else value


def _array(saved: Json, dtype: type) -> np.ndarray:
    if isinstance(saved, list):
        array: np.ndarray = np.array(
            [decoded(float if dtype is np.float64 else int, v) for v in saved], dtype
        )
        array.flags.writeable = False
        return array
    values = np.frombuffer(base64.b64decode(saved["base64"], validate=True), "<f8")
    return values.astype(np.float64).reshape(saved["shape"])


@overload
def decoded(kind: type[Value], saved: Json) -> Value: ...
@overload
def decoded(kind: object, saved: Json) -> Any: ...
def decoded(kind: Any, saved: Json) -> Any:
    """The value of this type that `encoded` gave. Anything else raises one of `DAMAGE`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (UnionType, Union):
        if saved is None and type(None) in arguments:
            return None
        if float in arguments and type(saved) is float:
            return saved
        is_vector = isinstance(saved, list) and arguments[0] is float
        return decoded(arguments[1] if is_vector else arguments[0], saved)
    if origin is NDArray:  # from NumPy 2.5 on, an alias that keeps its name
        return _array(saved, arguments[0])
    if origin is np.ndarray:
        return _array(saved, get_args(arguments[1])[0])
    if origin is Literal:
        require(saved in arguments, f"expected one of {listed(arguments)}")
        return saved
    if origin is dict:
        return {key: decoded(arguments[1], item) for key, item in saved.items()}
    if origin is tuple:
        require(isinstance(saved, list), "expected a list")
        kinds = arguments[:1] * len(saved) if arguments[-1] is ... else arguments
        return tuple(decoded(each, item) for each, item in zip(kinds, saved, strict=True))
    if hasattr(kind, "from_json"):
        return kind.from_json(saved)
    if is_dataclass(kind) or hasattr(kind, "_fields"):
        return kind(**decoded_fields(kind, saved))
    if kind is str and isinstance(saved, dict):
        if "computed" in saved:
            return Computed(decoded(str, saved["computed"]))
        return StandIn(decoded(str, saved["array"]))
    if kind is float and (type(saved) is int or saved in ("nan", "inf", "-inf")):
        return float(saved)
    require(type(saved) is kind, f"expected {kind.__name__}")
    return saved


def decoded_fields(kind: type, saved: Document) -> dict[str, Any]:
    """A field that the file lacks keeps its default, so later releases can add fields."""
    known = fields_of(kind)
    return {name: decoded(known[name], item) for name, item in saved.items() if name in known}


def plain(value: object) -> Json:
    """A value as `--json` prints it, with None for what is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
