"""The Gram: all that a Gaussian linear model can say about some rows."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from gramian.errors import GramianError, listed
from gramian.formula.algebra import Formula, resolve
from gramian.formula.layout import NUMBER, Layout, layout_of
from gramian.formula.syntax import column, parse
from gramian.gram.basis import Design, GeneralDesign, LinearDesign
from gramian.gram.counts import Counts, Recipe, RowAccount
from gramian.gram.model_file import write_document
from gramian.gram.sums import Sums
from gramian.io.codec import Document, Json, decoded, encoded, require
from gramian.io.memory.arrays import predictor_names
from gramian.kernels.rowwise.frame import EXPONENT, ORIGIN, ORIGIN_LOW
from gramian.linalg.matrices import Floats, congruent, frozen
from gramian.pickles import VERSION, reduced
from gramian.rows.encoder import Fitted


class WithheldError(GramianError, AttributeError):
    """What is asked for needs sums that were not kept. `hasattr` takes that for an answer."""


@dataclass(frozen=True, eq=False, repr=False)
class Gram(RowAccount):
    """The cross-products of a model's columns. Grams of the same model add with `+`."""

    formula: Formula
    """The model whose columns were summed."""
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
    def _account(self) -> tuple[Counts, Recipe]:
        return self.counts, self.recipe

    def require_rows(self) -> None:
        _ = self.filled

    @property
    def filled(self) -> Sums:
        """The sums, or an error if there are no rows."""
        if self.is_withheld:
            raise WithheldError(
                "This needs the model's sums, which were left out when it was saved, so as not to "
                "spell out a row. Save it with sums=True (--save-sums)."
            )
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
        """The model's columns in terms of the summed functions."""
        sums = self.filled
        if sums.layout.linear:
            return LinearDesign(sums.layout, sums.frame)
        norms = np.sqrt(np.abs(sums.moments[0].diagonal())) * self.pivots
        powers = (self.unweighted or sums).power_sums
        return GeneralDesign(sums.layout, sums.levels, sums.frame, norms, powers)

    @property
    def working(self) -> Floats:
        """The cross-products of the design's working columns, responses last."""
        return congruent(self.design.basis, self.filled.moments)

    @property
    def weight_exponent(self) -> int:
        """The roots of the weights were divided by 2 to this power."""
        return int(self.filled.frame[EXPONENT, 0])

    @property
    def exponent(self) -> int:
        """A weighted residual of the last response is 2 to this power times its scaled value."""
        return int(self.design.exponents[-1]) + self.weight_exponent

    @property
    def log_weights(self) -> float:
        """What precision weights add to twice a log-likelihood."""
        return 0.0 if self.recipe.weight_kind == "frequency" else self.counts.log_weight

    @property
    def usual_weight(self) -> float:
        """The weight at which a row has the variance of a new one."""
        return self.counts.weight / self.nobs if self.recipe.weight_kind == "sampling" else 1.0

    @property
    def layout(self) -> Layout:
        """The model's variables and factors."""
        return self.filled.layout

    def fitted(self, refuse_unseen: bool = True) -> Fitted:
        """The variables and levels in whose terms further rows must be put."""
        return self.filled.known(refuse_unseen)

    def mean_and_spread(self, variable: int) -> tuple[float, float]:
        """A variable's weighted mean, and its standard deviation with the divisor n."""
        (total, first, second), origin, unit = self.filled.power_sums(variable, 1)
        variance = max(second / total - (first / total) ** 2, Fraction(0))
        return float(origin + first / total * unit), math.sqrt(variance) * float(unit)

    def level_sums(self, factor: int) -> Floats | None:
        """Each level's share of the weight, and of the standardised response's sum."""
        sums = self.filled
        if (factor,) not in sums.layout.groups:
            return None
        first, y = sums.numbering.firsts[(factor,), ()], sums.layout.first_response
        moments = sums.moments[0] / sums.moments[0, 0, 0]
        shares, totals = moments[[0, y], first : first + len(sums.levels[factor])]
        spread = math.sqrt(max(moments[y, y] - moments[0, y] ** 2, 1e-300))
        return np.stack([shares, (totals - shares * moments[0, y]) / spread])

    @property
    def is_withheld(self) -> bool:
        """Whether this came from a model file that was saved without its sums."""
        return self.sums is None and self.counts.rows > 0

    @property
    def spells_out_a_row(self) -> bool:
        """Whether some row's values can be read from the sums."""
        if self.sums is None:
            return False
        if self.counts.rows <= 2 or self.sums.isolates_a_row:
            return True
        return self.formula.intercept and _has_a_lone_cell(self._products)

    def without_sums(self) -> Gram:
        return replace(self, sums=None, unweighted=None)

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names."""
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
        """The size of the sums, which does not grow with the rows."""
        return 0 if self.sums is None else self.sums.moments.nbytes

    def reduced_to(self, formula: Formula) -> Gram:
        """The Gram, on these same rows, of a formula with fewer terms or responses."""
        parts = [sums and sums.reduced_to(formula) for sums in (self.sums, self.unweighted)]
        return Gram(
            formula, self.recipe, self.counts, parts[0] or None, parts[1] or None, None, self.pivots
        )

    def for_response(self, number: int) -> Gram:
        """The Gram of one of several responses.

        Parameters
        ----------
        number
            The response's position, from 0.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> gr.summarize("cbind(y, log(y)) ~ x", rows).for_response(1)
        <Gram of 'log(y) ~ x': 6 rows, 0 dropped>
        """
        with_ones = self.with_ones and self.with_ones.for_response(number)
        return replace(self.reduced_to(self.formula.for_response(number)), with_ones=with_ones)

    def by_response(self) -> list[Gram]:
        count = len(self.formula.responses)
        return [self] if count == 1 else [self.for_response(number) for number in range(count)]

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
        if not (self.counts.rows and other.counts.rows):
            kept = other if other.counts.rows else self
            return kept if counts == kept.counts else replace(kept, counts=counts)
        if self.with_ones or other.with_ones:
            first, second = self.as_given(), other.as_given()
            if first.formula.parts == second.formula.parts:
                return (first + second).with_ones_as_intercept()
        self.require_same_model(other)
        recipe = self.recipe
        if (recipe.weight_kind, recipe.where) != (other.recipe.weight_kind, other.recipe.where):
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
        return Gram(
            self.formula, recipe, counts, self.filled.merged(other.filled), unweighted or None
        )

    def __radd__(self, other: int) -> Gram:
        """`sum` starts from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file that holds this summary alone, for `gr.load`.

        It always has the sums, even where they spell out a row.

        Parameters
        ----------
        path
            The file to write.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> import tempfile
        >>> path = tempfile.mkdtemp() + "/model.json"
        >>> gr.summarize("y ~ x", rows).save(path)
        >>> gr.load(path).nobs
        6
        """
        write_document(path, self._document())

    def _document(self) -> Document:
        return {"estimator": "gram", "gram": encoded(self)}

    def __reduce__(self) -> tuple[object, ...]:
        return reduced("from_document", document={"version": VERSION, **self._document()})

    def __repr__(self) -> str:
        return f"<Gram of {self.formula.text!r}: {self.nobs:,} rows, {self.dropped:,} dropped>"


def _has_a_lone_cell(products: Floats) -> bool:
    """Whether columns of 0 and 1 single out a row: alone, by a difference, or as a reference level.

    `products` are the raw sums of the intercept, the columns and the responses.
    """
    counts, total = products[0], products[0, 0]
    binary = np.flatnonzero((counts == products.diagonal()) & (counts > 0) & (counts < total))
    counts, both = counts[binary], products[np.ix_(binary, binary)]
    nested = both == counts  # the row's column is 1 wherever the column's is
    if (counts == 1).any() or (nested & (counts[:, None] - counts == 1)).any():
        return True
    rest, first = total, 0
    for at, count in enumerate(counts):  # a run of columns that exclude each other is a factor
        if both[at, first:at].any():
            rest, first = total, at
        if (rest := rest - count) == 1:
            return True
    return False


def gram_from(saved: Json) -> Gram:
    """The Gram of a model file, which may be damaged."""
    gram = decoded(Gram, saved)
    counts, recipe = gram.counts, gram.recipe
    require(0 <= counts.rows < 2**63 and counts.dropped >= 0, "impossible counts")
    require(math.isfinite(counts.weight + counts.log_weight), "impossible counts")
    require((counts.weight > 0) == (counts.rows > 0), "wrong counts")
    if recipe.where is not None:
        parse(recipe.where)
    for sums in filter(None, (gram.sums, gram.unweighted)):
        require(counts.rows and sums.moments.size, "wrong counts")
        require(sums.layout.formula.parts == gram.formula.parts, "the sums are of another model")
    if gram.with_ones is not None:
        require(len(gram.with_ones.inputs) == len(gram.formula.inputs) + 1, "wrong columns")
    return gram
