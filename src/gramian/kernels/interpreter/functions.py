"""A kernel as a Python function that gives the compiled one's bits.

Its code is kept, and what its names stand for is replaced. All numbers become NumPy's.
"""

from __future__ import annotations

import math
from functools import cache
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from gramian.kernels.interpreter.operations import Function

STAND_INS: dict[object, Function] = {}
"""What Python calls in place of each intrinsic."""

# Python's own raise where these give NaN or an infinity.
_MATH = SimpleNamespace(
    **vars(math)
    | {name: getattr(np, name) for name in ("sqrt", "hypot", "ldexp", "copysign", "frexp")}
    | {"log": lambda x: np.float64(math.log(x)) if x > 0 else np.log(x)}
)


def _as_numpy(value: Any) -> Any:
    if isinstance(value, tuple):
        parts = map(_as_numpy, value)
        return value._make(parts) if hasattr(value, "_make") else tuple(parts)
    return np.float64(value) if type(value) is float else value


def _as_python(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_as_python, value))
    return value.item() if isinstance(value, np.generic) else value


def _meaning(value: Any) -> Any:
    if isinstance(function := getattr(value, "py_func", value), FunctionType):
        return _rebound(function)
    if callable(value):
        return STAND_INS.get(value, value)
    return _MATH if value is math else _as_numpy(value)


@cache
def _rebound(function: FunctionType) -> Function:
    code, known = function.__code__, function.__globals__
    names = {name: _meaning(known[name]) for name in code.co_names if name in known}
    names["__builtins__"] = known["__builtins__"]
    names["int"] = lambda value: np.asarray(value).astype(np.int64)[()]
    code = code.replace(co_consts=_as_numpy(code.co_consts))
    return FunctionType(code, names, None, function.__defaults__, function.__closure__)


def interpret(function: Any, arguments: tuple[Any, ...]) -> Any:
    with np.errstate(all="ignore"):
        return _as_python(_rebound(function)(*_as_numpy(arguments)))
