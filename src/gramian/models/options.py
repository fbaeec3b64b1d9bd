"""The options that every estimator shares, and checks of their values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, TypedDict, TypeVar

import numpy as np

from gramian.errors import GramianError, listed, nearest

Method = TypeVar("Method")


class SourceOptions(TypedDict, total=False):
    """How rows are read; `docs/data.md` explains all but `threads` and `client`."""

    threads: int | None
    client: Any
    delimiter: str | None
    decimal: str | None
    na: str | Sequence[str] | None
    date_format: str | None
    header_row: int | None
    sheet: str | int | None
    encoding: str | None
    format: str | None
    comment: str | None


class Options(SourceOptions, total=False):
    """What every estimator takes beside its data; `docs/least-squares.md` explains them."""

    intercept: bool
    weights: Any
    weight_kind: str | None
    missing: str | None
    where: str | None
    exact: bool
    max_columns: int


_OTHER_LIBRARIES_NAMES = {
    **dict.fromkeys(("alpha", "lam", "lambda_"), "penalty"),
    **dict.fromkeys(("learning_rate", "lr"), "rate"),
    "sample_weight": "weights",
    "fit_intercept": "intercept",
    "random_state": "seed",
    "cov_type": "se",
    "subset": "where",
    "cv": "folds",
    "n_jobs": "threads",
    "sep": "delimiter",
}


def check_options(options: Mapping[str, Any], allowed: Any = Options) -> None:
    for name in options:
        if name not in allowed.__optional_keys__:
            own = _OTHER_LIBRARIES_NAMES.get(name)
            hint = f"Gramian calls it {own!r}." if own else nearest(name, allowed.__optional_keys__)
            if name in ("data", "source", "X", "y"):
                hint = "Give the data by position: (formula, source) or (X, y)."
            raise GramianError(f"There is no option {name!r} here. {hint}".rstrip())


def choice(name: str, value: Any, allowed: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise GramianError(f"{name} must be one of {listed(map(repr, allowed))}, not {value!r}.")
    return value


def real(name: str, value: Any, least: float = 0.0, strictly: bool = False) -> float:
    """A finite number that is at least, or strictly above, `least`."""
    numeric = isinstance(value, int | float | np.integer | np.floating)
    if not numeric or not least <= value < np.inf or (strictly and value == least):
        bound = f"above {least:g}" if strictly else f"of at least {least:g}"
        raise GramianError(f"{name} must be a finite number {bound}, not {value!r}.")
    return float(value)


def whole(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise GramianError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def column_names(option: str, given: Any) -> tuple[str, ...]:
    names = () if given is None else [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple | set) or not all(
        isinstance(name, str) for name in names
    ):
        raise GramianError(
            f"{option} must be a column's name or a list of them, not {given!r:.60}."
        )
    return tuple(dict.fromkeys(names))


def checked_tolerance(rank_tol: Any) -> float | None:
    return None if rank_tol is None else real("rank_tol", rank_tol)


def refuses_alpha(position: int) -> Callable[[Method], Method]:
    """Elsewhere a small number in the place of `level` is 1 - level, so it must be named."""

    def decorate(method: Any) -> Any:
        @wraps(method)
        def checked(*arguments: Any, **options: Any) -> Any:
            given = options.get("alpha", arguments[position] if len(arguments) > position else None)
            if isinstance(given, float | np.floating) and (0 < given < 0.5 or "alpha" in options):
                raise GramianError(
                    f"Gramian takes the coverage, not alpha: write {1 - given:g} for the usual "
                    f"interval. If you do mean a coverage of {given:g}, write level={given:g}."
                )
            return method(*arguments, **options)

        return checked

    return decorate
