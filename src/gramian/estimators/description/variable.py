"""One column's kind, moments and distribution."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.description.tallies import MOST_VALUES, TEXT, TIME
from gramian.io.chunk import label_of
from gramian.io.codec import Document, plain
from gramian.linalg.matrices import Floats
from gramian.pickles import portable

DISCRETE, CONTINUOUS = "discrete", "continuous"
FACTS = ("name", "kind", "holds", "count", "missing", "infinite", "distinct")
MEASURES = ("mean", "std", "min", "max")


@portable
@dataclass(frozen=True)
class Variable:
    """One column. Missing and infinite values are counted, and left out of everything else."""

    name: str
    """The column's name."""
    kind: str
    """Either "discrete" or "continuous"."""
    holds: str
    """What it holds: numbers, text, booleans or times."""
    count: int
    """How many values it has."""
    missing: int
    """How many rows have none."""
    infinite: int
    """How many are infinite."""
    distinct: int | None
    """None where there are too many to count."""
    mean: float
    """The mean; NaN for text."""
    std: float
    """With the divisor n, as maximum likelihood has it."""
    min: float
    """The least value."""
    max: float
    """The greatest value."""
    _counts: dict[Any, int] | None = field(repr=False)

    @property
    def counts(self) -> dict[Any, int]:
        """A discrete column's values, the commonest first, with how often each occurs."""
        if self.kind == CONTINUOUS:
            raise GramianError(
                f"{self.name} is continuous, so no single value has a probability. Use pdf or "
                "probability, or name it in discrete=."
            )
        if self._counts is None:
            raise GramianError(f"{self.name} has over {MOST_VALUES:,} values, too many to count.")
        return dict(self._counts)

    def _require_values(self) -> None:
        if not self.count:
            raise GramianError(f"{self.name} has no values, and so no distribution.")

    def pmf(self, value: object) -> Any:
        """The share of a discrete column's values that equal `value`.

        Parameters
        ----------
        value
            One value, or several.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> rows["g"] = list("aaabbb")
        >>> gr.describe(rows)["g"].pmf(["a", "c"])
        array([0.5, 0. ])
        """
        self._require_values()
        counts = self.counts

        def share(one: Hashable) -> float:
            one = one.item() if isinstance(one, np.generic) else one
            if self.holds == TEXT and isinstance(one, int | float):
                one = label_of(one)
            elif self.holds == TEXT and isinstance(one, date):
                one = one.isoformat()
            return counts.get(one, 0) / self.count

        return np.vectorize(share, otypes=[float])(np.asarray(value, object))[()]

    def _positions(self, values: object) -> Floats:
        self._require_values()
        if self.holds == TEXT:
            raise GramianError(f"{self.name} holds text, which has no order. Use pmf.")
        try:
            array = np.asarray(values)
            if self.holds == TIME and array.dtype.kind in "MOU":
                array = (array.astype("M8[us]") - np.datetime64(0, "D")) / np.timedelta64(1, "D")
            elif self.holds == TIME and array.dtype.kind == "m":
                array = array / np.timedelta64(1, "D")
            if array.dtype.kind in "fiub":
                return array
        except (ValueError, TypeError):
            pass
        raise GramianError(f"{values!r:.60} cannot be compared with the values of {self.name}.")

    def _scores(self, values: object) -> Floats:
        if not self.std:
            raise GramianError(f"{self.name} has only one value, so no Gaussian fits it.")
        return (self._positions(values) - self.mean) / self.std

    def pdf(self, x: object) -> Any:
        """The density of the Gaussian that makes a continuous column most likely.

        Parameters
        ----------
        x
            One value, or several.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> gr.describe(rows)["y"].pdf([5, 7]).round(3)
        array([0.096, 0.115])
        """
        if self.kind == DISCRETE:
            raise GramianError(
                f"{self.name} is discrete: it has no density. Use pmf, or name it in continuous=."
            )
        with np.errstate(over="ignore"):
            return np.exp(-(self._scores(x) ** 2) / 2) / (self.std * math.sqrt(2 * math.pi))

    def probability(self, low: object = -math.inf, high: object = math.inf) -> Any:
        """P(low ≤ X ≤ high): a sum of `pmf` if discrete, and the area under `pdf` if continuous.

        Parameters
        ----------
        low, high
            The ends, or arrays of them.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> gr.describe(rows)["x"].probability([2, 5], 6).round(2)
        array([0.83, 0.33])
        """
        first, last = self._positions(low), self._positions(high)
        if not np.all(first <= last):
            raise GramianError(f"low must be at most high, but they are {low!r} and {high!r}.")
        if self.kind == DISCRETE:
            counts = self.counts.items()
            return sum(n * ((first <= value) & (value <= last)) for value, n in counts) / self.count
        from scipy.special import ndtr

        first, last = self._scores(first), self._scores(last)
        # In the upper tail, the difference of two numbers near 1 would keep no digit.
        return np.where(first > 0, ndtr(-first) - ndtr(-last), ndtr(last) - ndtr(first))[()]

    def to_dict(self) -> Document:
        """The attributes as plain values."""
        values = {name: getattr(self, name) for name in (*FACTS, *MEASURES)}
        pairs = None if self._counts is None else list(self._counts.items())
        return {**plain(values), "counts": plain(pairs)}
