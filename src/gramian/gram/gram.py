"""The Gram: all that a Gaussian linear model can say about some rows."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gramian.design.design import Design, design_of
from gramian.design.formula import Formula, resolve
from gramian.design.layout import NUMBER, layout_of
from gramian.design.syntax import column
from gramian.errors import GramianError, listed
from gramian.gram.algebra import Floats, congruent
from gramian.gram.sums import Sums
from gramian.kernels.frame import EXPONENT, ORIGIN, ORIGIN_LOW
from gramian.sources.arrays import predictor_names
from gramian.sources.skipped import NOTHING, Skip, Skipped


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
        )


class Recipe(NamedTuple):
    """How the rows were taken, so that they can be taken again."""

    weights: str | None = None
    weight_kind: str | None = None
    where: str | None = None
    date_format: str | None = None
    na: tuple[str, ...] = ()


def frozen(array: Floats) -> Floats:
    array.flags.writeable = False
    return array


@dataclass(frozen=True, eq=False, repr=False)
class Gram:
    """The cross-products of a model's columns. Grams of the same model add with `+`."""

    formula: Formula
    recipe: Recipe
    counts: Counts = Counts()  # noqa: RUF009
    sums: Sums | None = None
    """None if there are no rows."""
    unweighted: Sums | None = None
    """Kept only where `center`, `scale` or `poly` must ignore the weights, as R's do."""
    with_ones: Formula | None = None
    """The formula as it was given, if its first column has held only ones so far. That column
    serves as the intercept, and is a predictor again if other values are added."""
    pivots: bool = True
    """False for the coordinates of a version 1 model file, which knew no pivots."""

    @property
    def nobs(self) -> int:
        """The rows used; with frequency weights, the rows that they stand for."""
        counted = self.recipe.weight_kind == "frequency"
        return round(self.counts.weight) if counted else self.counts.rows

    @property
    def dropped(self) -> int:
        """The rows dropped as missing."""
        return self.counts.dropped

    @property
    def dropped_by(self) -> dict[str, int]:
        """How many of the dropped rows each column is missing in."""
        return {str(name): count for name, count in self.counts.dropped_by}

    @property
    def excluded(self) -> int:
        """The rows that `where` or a weight of zero left out."""
        return self.counts.read - self.counts.rows - self.counts.dropped

    @property
    def skipped(self) -> int:
        """The lines of text files that were not rows."""
        return self.counts.skipped.lines

    @property
    def skipped_lines(self) -> tuple[Skip, ...]:
        """The first 1,000 runs of such lines, each with `file`, `first`, `last` and `cause`."""
        return self.counts.skipped.places

    @property
    def skipped_files(self) -> dict[str, str]:
        """Each file of a folder that was not read, with the cause."""
        return dict(self.counts.skipped.files)

    @property
    def filled(self) -> Sums:
        """The sums, or an error if there are no rows."""
        if self.sums is None:
            reason = ""
            if self.dropped:
                reason = f": {self.dropped:,} have missing values, in {listed(self.dropped_by)}"
            elif self.recipe.where:
                reason = f": none meets the condition {self.recipe.where}"
            elif self.recipe.weights:
                reason = " with a positive weight"
            raise GramianError(f"There are no rows to fit{reason}.")
        return self.sums

    @cached_property
    def design(self) -> Design:
        sums = self.filled
        norms = np.sqrt(np.abs(sums.moments[0].diagonal())) * self.pivots
        powers = (self.unweighted or sums).power_sums
        return design_of(sums.layout, sums.levels, sums.frame, norms, powers)

    @property
    def working(self) -> Floats:
        """The cross-products of the design's working columns, responses last."""
        return congruent(self.design.basis, self.filled.moments)

    @property
    def weight_exponent(self) -> int:
        """The roots of the weights were divided by 2 to this power."""
        return int(self.filled.frame[EXPONENT, 0])

    @property
    def names(self) -> tuple[str, ...]:
        return self.design.names

    @cached_property
    def _products(self) -> Floats:
        exponents = self.design.exponents.astype(int) + self.weight_exponent
        scaled = congruent(self.design.forward, self.working)[0]
        with np.errstate(over="ignore"):
            return frozen(np.ldexp(scaled, np.add.outer(exponents, exponents)))

    @property
    def xtx(self) -> Floats:
        """X'WX, rounded to doubles. It is for looking at: solving with it would lose digits."""
        return self._products[: len(self.names), : len(self.names)]

    @property
    def xty(self) -> Floats:
        """X'Wy, rounded to doubles."""
        block = self._products[: len(self.names), len(self.names) :]
        return block[:, 0] if block.shape[1] == 1 else block

    @property
    def nbytes(self) -> int:
        return 0 if self.sums is None else self.sums.moments.nbytes

    def reduced_to(self, formula: Formula) -> Gram:
        """The Gram, on these same rows, of a formula with fewer terms or responses."""
        parts = [sums and sums.reduced_to(formula) for sums in (self.sums, self.unweighted)]
        return Gram(
            formula, self.recipe, self.counts, parts[0] or None, parts[1] or None, None, self.pivots
        )

    def for_response(self, number: int) -> Gram:
        with_ones = self.with_ones and self.with_ones.for_response(number)
        return replace(self.reduced_to(self.formula.for_response(number)), with_ones=with_ones)

    def with_ones_as_intercept(self) -> Gram:
        """For (X, y): a leading column that holds only ones is the intercept."""
        sums, given = self.sums, self.formula
        if sums is None or not (given.dot and given.intercept) or sums.moments[0, 1, 1]:
            return self
        first = sums.layout.variable_numbers.get(column(given.dot[0]).text) == 1
        if not first or sums.frame[ORIGIN, 1] != 1 or sums.frame[ORIGIN_LOW, 1]:
            return self
        if self.counts.rows == 1 and len(given.dot) == 1:
            return self  # a lone x = 1 is far more likely one row of a predictor
        sums = sums.reduced_to(resolve(given.text, given.dot[1:]))
        if given.dot == predictor_names(len(given.dot)):  # an array's columns count from the next
            renamed = resolve(given.text, given.dot[:-1])
            sums = sums._replace(
                layout=layout_of(renamed, sums.layout.kinds, sums.layout.max_columns)
            )
        return replace(self, formula=sums.layout.formula, sums=sums, with_ones=given)

    def as_given(self) -> Gram:
        """With any column of ones back among the predictors. Its sums about 1 are all zero."""
        if self.with_ones is None:
            return self
        own, given = self.filled, self.with_ones
        layout = layout_of(given, (NUMBER, *own.layout.kinds), own.layout.max_columns + 1)
        sums = own._replace(
            layout=layout,
            frame=np.insert(own.frame, 1, [1.0, 0.0, 0.0, 0.0], axis=1),
            moments=np.insert(np.insert(own.moments, 1, 0.0, axis=1), 1, 0.0, axis=2),
            cell_rows=None if own.cell_rows is None else np.insert(own.cell_rows, 1, 0.0),
        )
        return replace(self, formula=given, sums=sums, with_ones=None)

    def require_same_model(self, other: Gram) -> None:
        mine, theirs = self.formula.parts, other.formula.parts
        if self.formula is not other.formula and mine != theirs:
            sides = [("first", mine - theirs), ("second", theirs - mine)]
            only = [
                f"only the {side} has {listed(sorted(parts))}" for side, parts in sides if parts
            ]
            raise GramianError(f"These are summaries of different models: {'; '.join(only)}.")

    def __add__(self, other: Gram) -> Gram:
        if not isinstance(other, Gram):
            return NotImplemented
        counts = self.counts.plus(other.counts)
        if self.sums is None or other.sums is None:
            kept = other if other.sums else self
            return kept if counts == kept.counts else replace(kept, counts=counts)
        if self.with_ones or other.with_ones:
            first, second = self.as_given(), other.as_given()
            if first.formula.parts == second.formula.parts:
                return (first + second).with_ones_as_intercept()
        self.require_same_model(other)
        recipe = self.recipe
        if recipe[:3] != other.recipe[:3]:
            kinds = [f"{g.recipe.weight_kind or 'no'} weights" for g in (self, other)]
            if kinds[0] != kinds[1]:
                raise GramianError(f"The first summary has {kinds[0]}, and the second {kinds[1]}.")
            wheres = [g.recipe.where for g in (self, other)]
            if wheres[0] != wheres[1]:
                recipe = recipe._replace(
                    where=" | ".join(map(str, wheres)) if all(wheres) else None
                )
        unweighted = (
            self.unweighted and other.unweighted and self.unweighted.merged(other.unweighted)
        )
        return Gram(self.formula, recipe, counts, self.sums.merged(other.sums), unweighted or None)

    def __radd__(self, other: Any) -> Gram:
        """`sum` starts from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file that holds this summary alone, for `gr.load`."""
        from gramian.gram.storage import write

        write(path, "gram", self, {})

    def __repr__(self) -> str:
        return f"<Gram of {self.formula.text!r}: {self.nobs:,} rows, {self.dropped:,} dropped>"
