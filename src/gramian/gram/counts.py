"""The account of a source's rows: used, dropped, excluded or skipped."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple, cast

from gramian.errors import GramianError
from gramian.io.chunk import StandIn
from gramian.io.skipped import NOTHING, Skip, Skipped
from gramian.options import WeightKind
from gramian.rows.lags import Timeline


class Counts(NamedTuple):
    """The rows of positive weight, and those dropped as missing."""

    rows: int = 0
    weight: float = 0.0
    log_weight: float = 0.0
    dropped: int = 0
    dropped_by: tuple[tuple[str, int], ...] = ()
    read: int = 0
    """All rows, also those that a condition or a weight of zero excluded."""
    skipped: Skipped = NOTHING
    forgotten: float = 0.0
    """What discounting has taken off the rows' count."""

    def plus(self, other: Counts) -> Counts:
        by_column = self.dropped_by or other.dropped_by
        if self.dropped_by and other.dropped_by:
            by_column = tuple((Counter(dict(by_column)) + Counter(dict(other.dropped_by))).items())
        return Counts(
            self.rows + other.rows,
            self.weight + other.weight,
            self.log_weight + other.log_weight,
            self.dropped + other.dropped,
            by_column,
            self.read + other.read,
            self.skipped.plus(other.skipped),
            self.forgotten + other.forgotten,
        )


class Recipe(NamedTuple):
    """How the rows were taken, so that they can be taken again."""

    weights: str | None = None
    weight_kind: WeightKind | None = None
    where: str | None = None
    date_format: str | None = None
    na: tuple[str, ...] = ()
    in_utc: bool = False
    """For a model of a version 1 file, whose labels and conditions knew no time zones."""
    timeline: Timeline | None = None
    """For lags, if there are any."""

    def joined(self, other: Recipe) -> Recipe:
        """For the rows of both, if they can be taken together."""
        if self.weight_kind != other.weight_kind:
            first, second = (f"{each.weight_kind or 'no'} weights" for each in (self, other))
            raise GramianError(f"The first summary has {first}, and the second {second}.")
        if other.timeline and self.timeline not in (None, other.timeline):
            raise GramianError(
                f"The first summary's lags go by {self.timeline}, "
                f"and the second's by {other.timeline}."
            )
        if self.where == other.where:
            return self
        wheres = self.where, other.where
        masks = [where for where in wheres if isinstance(where, StandIn)]
        either = masks[0] if masks else " | ".join(map(str, wheres))
        return self._replace(where=either if all(wheres) else None)


ACCOUNT = ("nobs", "dropped", "dropped_by", "excluded", "skipped", "skipped_lines", "skipped_files")


class RowAccount:
    """What a Gram, and any result made from it, says of its rows."""

    @property
    def _account(self) -> tuple[Counts, Recipe]:
        raise NotImplementedError

    @property
    def nobs(self) -> int:
        """The rows used; with frequency weights, the rows that they stand for.

        After a Gram was discounted, this is the discounted count, which need not be whole.
        """
        counts, recipe = self._account
        if counts.forgotten:  # it is then a fraction, which serves wherever a whole number does
            is_counted = recipe.weight_kind == "frequency"
            return cast(int, counts.weight if is_counted else counts.rows - counts.forgotten)
        return round(counts.weight) if recipe.weight_kind == "frequency" else counts.rows

    @property
    def dropped(self) -> int:
        """The rows dropped as missing."""
        return self._account[0].dropped

    @property
    def dropped_by(self) -> dict[str, int]:
        """How many of the dropped rows each column is missing in."""
        return {str(name): count for name, count in self._account[0].dropped_by}

    @property
    def excluded(self) -> int:
        """The rows that `where` or a weight of zero left out."""
        counts = self._account[0]
        return counts.read - counts.rows - counts.dropped

    @property
    def skipped(self) -> int:
        """The lines of text files that were not rows."""
        return self._account[0].skipped.lines

    @property
    def skipped_lines(self) -> tuple[Skip, ...]:
        """The first 1,000 runs of such lines, each with `file`, `first`, `last` and `cause`."""
        return self._account[0].skipped.places

    @property
    def skipped_files(self) -> dict[str, str]:
        """Each file of a folder that was not read, with the cause."""
        return dict(self._account[0].skipped.files)
