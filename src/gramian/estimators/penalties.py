"""What ridge and the lasso share: checks of penalties, and the table and plot of a path."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gramian.errors import GramianError, listed
from gramian.estimators.slopes import numbers
from gramian.formula.layout import Indices
from gramian.io.lazy_polars import pl
from gramian.linalg.matrices import Floats
from gramian.options import whole
from gramian.present.printable import Printable
from gramian.present.summary import Summary, number
from gramian.threads import memory_limit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_TERMS = 8
_MOST_PENALTIES = 100_000


def not_negative(name: str, value: object) -> Floats:
    values = numbers(name, list(value.values()) if isinstance(value, Mapping) else value)
    if (values < 0).any():
        raise GramianError(f"{name} cannot be negative, but holds {values.min():g}.")
    return values


def penalties_of(penalties: object, name: str = "penalties") -> Floats:
    """The penalties of a path, checked."""
    values = np.atleast_1d(not_negative(name, numbers(name, penalties)))
    if values.ndim != 1 or not len(values):
        raise GramianError(f"{name} must be a list of numbers, not of shape {values.shape}.")
    return values


def given_or_counted(penalties: object, count: object) -> tuple[Floats | None, int | None]:
    """A path's own penalties, or how many of the default ones it wants; or neither."""
    if count is None:
        return None if penalties is None else penalties_of(penalties), None
    if penalties is not None:
        raise GramianError("Give penalties or their count, not both.")
    if whole("count", count) > _MOST_PENALTIES:
        raise GramianError(f"count can be at most {_MOST_PENALTIES:,}, not {count:,}.")
    return None, whole("count", count)


def require_room_for_path(penalties: int, columns: int) -> None:
    if 32 * penalties * columns > memory_limit():
        raise GramianError(
            f"A path of {penalties:,} penalties and {columns:,} columns would need "
            f"{32e-9 * penalties * columns:,.0f} GB of memory. Ask for fewer penalties."
        )


@dataclass(frozen=True, eq=False, repr=False)
class PenaltyPath(Printable):
    """Fits at many penalties. Each array has a row for each penalty."""

    names: tuple[str, ...]
    """The coefficients' names."""
    penalties: Floats
    """The penalties, in the order given, or falling."""
    coef: Floats
    """A row of coefficients for each."""

    def table(self) -> pl.DataFrame:
        """A row for each penalty and term, as a Polars frame."""
        columns = {
            "penalty": np.repeat(self.penalties, len(self.names)),
            "term": self.names * len(self.penalties),
            "estimate": self.coef.ravel(),
        }
        return pl.DataFrame(columns)

    def plot(self) -> Figure:
        """A Matplotlib figure of each slope against the penalty."""
        from gramian.present.path_plots import penalty_path

        title = self.summary().title.partition(":")[0]
        return penalty_path(self.penalties, self.coef, self.names, title)

    def _summary(self, title: str, lead: str, measures: dict[str, Floats | Indices]) -> Summary:
        shown, hidden = self.names[:_SHOWN_TERMS], self.names[_SHOWN_TERMS:]
        values = np.column_stack([self.penalties, *measures.values(), self.coef[:, :_SHOWN_TERMS]])
        rows = [[number(value, 5) for value in row] for row in values]
        facts = [f"Not shown: {listed(hidden)}"] if hidden else []
        return Summary(title, [lead], ("penalty", *measures, *shown), rows, facts)
