"""The Gram: all that a Gaussian linear model can say about some rows."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gramian.design.design import Design, design_of
from gramian.design.formula import Formula
from gramian.errors import GramianError, listed
from gramian.gram.algebra import Floats, congruent
from gramian.gram.sums import Sums
from gramian.kernels.frame import EXPONENT


class Counts(NamedTuple):
    """The rows of positive weight, and those dropped as missing."""

    rows: int = 0
    weight: float = 0.0
    log_weight: float = 0.0
    dropped: int = 0
    dropped_by: tuple[tuple[str, int], ...] = ()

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
        )


class Recipe(NamedTuple):
    """How the rows were taken, so that they can be taken again."""

    weights: str | None = None
    weight_kind: str | None = None
    where: str | None = None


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
        return dict(self.counts.dropped_by)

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
        return design_of(sums.layout, sums.levels, sums.frame, (self.unweighted or sums).power_sums)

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
        return replace(self, formula=formula, sums=parts[0] or None, unweighted=parts[1] or None)

    def for_response(self, number: int) -> Gram:
        return self.reduced_to(self.formula.for_response(number))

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
        self.require_same_model(other)
        recipe = self.recipe
        if recipe != other.recipe:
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
