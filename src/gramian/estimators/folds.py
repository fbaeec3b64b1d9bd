"""The ways to give folds, and the table of scores that comes of them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from gramian.errors import GramianError, counted
from gramian.estimators.inputs import (
    gram_of,
    refuse_parts,
    require_aligned,
    require_responses,
    rows_of,
)
from gramian.execution.rows import Rows
from gramian.gram.gram import Gram
from gramian.gram.projection.held_out import Fitter, held_out_rmse, pooled
from gramian.gram.summation.by_fold import (
    MAX_FOLDS,
    Assignment,
    Seeded,
    complements,
    summarize_folds,
)
from gramian.gram.summation.one_pass import warn_of_dropped
from gramian.io.chunk import Blank
from gramian.io.codec import Document, plain, require
from gramian.io.columns import Field, to_column
from gramian.io.lazy_polars import pl
from gramian.io.memory.arrays import as_vector
from gramian.io.memory.tables import as_table
from gramian.linalg.matrices import Floats, frozen
from gramian.options import Data, Options, whole
from gramian.pickles import portable
from gramian.present.printable import Printable
from gramian.present.summary import Summary, number
from gramian.rows.keys import as_labels
from gramian.threads import Threads

DEFAULT_FOLDS = 5


class Folds(NamedTuple):
    labels: tuple[str, ...]
    grams: tuple[Gram, ...]
    total: Gram

    def rmse(self, fitter: Fitter, threads: Threads) -> Floats:
        """Each candidate's error on each fold, when fitted to the others."""
        splits = zip(complements(self.grams), self.grams, strict=True)
        return held_out_rmse(fitter, splits, self.total, threads)

    @property
    def weights(self) -> Floats:
        return np.array([gram.counts.weight for gram in self.grams])


def are_grams(data: Data) -> bool:
    return isinstance(data, list | tuple) and len(data) > 0 and isinstance(data[0], Gram)


def assignment_of(folds: Data, seed: Data) -> Assignment:
    folds = DEFAULT_FOLDS if folds is None else folds
    if not hasattr(folds, "__len__"):
        if (count := whole("folds", folds, 2)) > MAX_FOLDS:
            raise GramianError(f"folds can be at most {MAX_FOLDS:,}, not {folds:,}.")
        return Seeded(count, whole("seed", 0 if seed is None else seed, 0))
    if seed is not None:
        raise GramianError("seed deals rows to a number of folds; these folds are given already.")
    if isinstance(folds, str):
        return folds
    table = as_table({"folds": as_vector(folds, "folds")})
    assert table is not None
    column = to_column(table.array(0), Field("folds", True, partial("row {}".format)))
    if isinstance(column, Blank):
        raise GramianError("folds holds no labels.")
    return as_labels(column)


def _given(grams: Any, source: Data, options: Options) -> Folds:
    if not all(isinstance(gram, Gram) and gram.counts.rows for gram in grams):
        raise GramianError("Each fold in a list of Grams must be a Gram that has rows.")
    labels = tuple(map(str, range(1, len(grams) + 1)))
    if (
        sum(grams[1:], grams[0]).with_ones is None
        and len({gram.as_given().formula.parts for gram in grams}) == 1
    ):
        grams = [gram.as_given() for gram in grams]
    return Folds(labels, tuple(grams), gram_of(sum(grams), source, options))


def rows_for_folds(data: Data, source: Data, folds: Data, options: Options) -> Rows:
    refuse_parts(data, "Cross-validation (cross_validate, or lasso without a penalty)")
    require_aligned(source if isinstance(data, str) else data, {"folds": folds})
    return rows_of(data, source, options, (folds,) if isinstance(folds, str) else (), "folds")


def _read(data: Data, rows: Rows, assignment: Assignment, options: Options) -> Folds:
    require_responses(rows.encoder.formula)
    grams = summarize_folds(rows, assignment, bool(options.exact))
    total = sum(list(grams.values())[1:], next(iter(grams.values())))
    warn_of_dropped(total)
    total.require_rows()
    if isinstance(assignment, Seeded) and assignment.count > total.counts.rows:
        rows_used = counted(total.counts.rows, "row")
        raise GramianError(f"There are {assignment.count:,} folds, but only {rows_used} to use.")
    if not isinstance(data, str) and (total := total.with_ones_as_intercept()).with_ones:
        grams = {label: gram.with_ones_as_intercept() for label, gram in grams.items()}
    return Folds(tuple(grams), tuple(grams.values()), total)


def folds_of(
    data: Data, source: Data, folds: Data, seed: Data, options: Options, rows: Rows | None = None
) -> Folds:
    """A Gram for each fold, from one pass over the rows or from a list of Grams."""
    refuse_parts(data, "Cross-validation (cross_validate, or lasso without a penalty)")
    if isinstance(data, Gram):
        raise GramianError(
            "One Gram cannot be split into folds. Give the rows, or a list of Grams with one for "
            "each fold; or give lasso its penalty."
        )
    if not are_grams(data):
        assignment = assignment_of(folds, seed)
        found = _read(
            data, rows or rows_for_folds(data, source, folds, options), assignment, options
        )
    elif folds is None and seed is None:
        found = _given(data, source, options)
    else:
        raise GramianError("A list of Grams is the folds; give no folds or seed with it.")
    if len(found.grams) < 2:
        raise GramianError(
            f"Cross-validation needs two folds or more, but all rows are in {found.labels[0]!r}."
        )
    return found


@portable
@dataclass(frozen=True, eq=False, repr=False)
class Scores(Printable):
    """How well each candidate predicts the rows that it was not fitted to."""

    models: tuple[str, ...]
    """Each candidate's formula."""
    penalties: Floats
    """Each candidate's penalty; 0 for least squares."""
    folds: tuple[str, ...]
    """The folds' labels."""
    fold_weights: Floats
    """Each fold's total weight; without weights, its rows."""
    fold_rmse: Floats
    """A row for each candidate, and a column for each fold."""

    def __post_init__(self) -> None:
        arrays = self.penalties, self.fold_weights, self.fold_rmse
        sizes = (len(self.models),), (len(self.folds),), (len(self.models), len(self.folds))
        require(tuple(frozen(values).shape for values in arrays) == sizes, "wrong folds")
        require(self.models and len(self.folds) > 1 and self.fold_weights.all(), "wrong folds")

    @cached_property
    def _pooled(self) -> tuple[Floats, Floats]:
        return pooled(self.fold_rmse, self.fold_weights)

    @property
    def rmse(self) -> Floats:
        """Over all rows, each predicted by the fit that left its fold out."""
        return frozen(self._pooled[0])

    @property
    def stderr(self) -> Floats:
        """The standard error of `rmse`, from how the folds differ."""
        return frozen(self._pooled[1])

    @property
    def best(self) -> int:
        """The first candidate with the least `rmse`, but for rounding."""
        return int(np.argmax(self.rmse <= self.rmse.min() * (1 + 1e-13)))

    @property
    def model(self) -> str:
        """The best candidate's formula."""
        return self.models[self.best]

    @property
    def penalty(self) -> float:
        """The best candidate's penalty."""
        return float(self.penalties[self.best])

    def table(self) -> pl.DataFrame:
        """A row for each candidate, as a Polars frame."""
        columns = {"model": self.models, "penalty": self.penalties, "rmse": self.rmse}
        best = np.arange(len(self.models)) == self.best
        return pl.DataFrame({**columns, "std_error": self.stderr, "best": best})

    def to_dict(self) -> Document:
        names = (*Scores.__annotations__, "rmse", "stderr", "best", "model", "penalty")
        return {name: plain(getattr(self, name)) for name in names}

    def summary(self) -> Summary:
        best = self.best
        values = zip(self.models, self.penalties, self.rmse, self.stderr, strict=True)
        rows = [
            (model, number(penalty), number(rmse), number(stderr, 3), "*" if place == best else "")
            for place, (model, penalty, rmse, stderr) in enumerate(values)
        ]
        fact = f"Best: {self.model}" + (
            f" at penalty {self.penalty!r}" if self.penalties.any() else ""
        )
        header = ("model", "penalty", "RMSE", "std. error", "best")
        return Summary(f"Cross-validation on {len(self.folds):,} folds", (), header, rows, [fact])
