"""The Gram: all that a Gaussian linear model can say about some rows."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from numbers import Real

import numpy as np

from gramian.errors import GramianError, listed
from gramian.formula.algebra import Formula, resolve
from gramian.formula.layout import NUMBER, TIME, Layout, layout_of
from gramian.formula.nodes import column
from gramian.gram.absorbed.absorption import Absorption
from gramian.gram.absorbed.level_sums import LevelSums
from gramian.gram.absorbed.within import Within, absorb
from gramian.gram.basis import Design, GeneralDesign, LinearDesign, WithinDesign
from gramian.gram.column_means import ColumnMean
from gramian.gram.counts import Counts, Recipe, RowAccount
from gramian.gram.lone_cells import has_a_lone_cell
from gramian.gram.model_file import write_document
from gramian.gram.sums import Sums
from gramian.io.chunk import Computed, StandIn
from gramian.io.codec import Document, encoded
from gramian.io.memory.arrays import predictor_names
from gramian.kernels.rowwise.frame import EXPONENT, ORIGIN, ORIGIN_LOW, ROUNDING
from gramian.linalg.matrices import (
    Floats,
    congruent,
    frozen,
    mapped,
    quadratic,
    sparse_transposed,
    transposed,
    widened,
)
from gramian.pickles import VERSION, reduced
from gramian.rows.encoder import Fitted
from gramian.threads import Threads


class WithheldError(GramianError, AttributeError):
    """What is asked for needs sums that were not kept. `hasattr` takes that for an answer."""


@dataclass(frozen=True, eq=False, repr=False)
class Gram(RowAccount):
    """The cross-products of a model's columns. Grams of the same model add with `+`, and `* 0.9`
    discounts one's rows.
    """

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
    by_level: LevelSums | None = None
    """For absorbed effects, their sums and links. A model file has them only if asked to."""
    within: Within | None = None
    """What is left within the effects, once they are solved for. `counts` then lacks singletons."""
    generalized: Floats | None = field(default=None, metadata={"saved": False})
    """Under correlated noise, the products that take the place of the sums' own when solving."""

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
            elif isinstance(self.recipe.where, StandIn):
                reason = ": the mask has chosen none"
            elif self.recipe.where:
                reason = f": none meets the condition {self.recipe.where}"
            elif self.recipe.weights:
                reason = " with a positive weight"
            raise GramianError(f"There are no rows to fit{reason}.")
        return self.sums

    @cached_property
    def design(self) -> Design:
        """The model's columns in terms of the summed functions."""
        if self.counts.forgotten and self.nobs <= 1:
            raise GramianError("The rows are discounted so far that all count for one or less.")
        sums = self.filled
        design: Design
        if sums.layout.linear:
            design = LinearDesign(sums.layout, sums.frame)
        else:
            norms = np.sqrt(np.abs(sums.moments[0].diagonal())) * self.pivots
            powers = (self.unweighted or sums).power_sums
            design = GeneralDesign(sums.layout, sums.levels, sums.frame, norms, powers)
        return WithinDesign(design) if self.formula.absorbs_constant else design

    def absorbed(self, threads: Threads) -> Gram:
        """With any effects solved for."""
        if not self.formula.effects or self.within is not None:
            return self
        sums, design = self.filled, self.design
        within, counts = absorb(self.links(), sums, self.counts, design, threads)
        solved = replace(self, counts=counts, within=within)
        vars(solved)["design"] = design
        return solved._with_variation()

    def _with_variation(self) -> Gram:
        if (within := self.within) is not None and within.used is not None:
            rows = self.model_columns(range(-len(self.formula.responses), 0))
            for number, node in enumerate(self.formula.responses):
                row = rows[:, number : number + 1]
                within.variation[node.text] = within.variation_of(row, self.formula.has_constant)
        return self

    def links(self) -> LevelSums:
        if self.by_level is None:
            raise WithheldError(
                "This needs the levels' own sums and links, which were left out when the "
                "model was saved. Save it with sums=True (--save-sums)."
            )
        return self.by_level

    @property
    def absorption(self) -> Absorption:
        """The effects' fit to each function, which needs the links."""
        assert self.within is not None and self.within.absorption is not None
        return self.within.absorption

    @property
    def absorbed_rank(self) -> int:
        """The rank of the absorbed effects, once they are solved for."""
        return 0 if self.within is None else self.within.rank

    @property
    def singletons(self) -> int:
        """The rows that were dropped for being alone in a level."""
        return 0 if self.within is None else self.within.before.rows - self.counts.rows

    @property
    def variation(self) -> float:
        """The last response's scaled sum of squares about its mean, before effects are absorbed."""
        assert self.within is not None
        return self.within.variation[self.formula.responses[-1].text]

    @property
    def moments(self) -> Floats:
        """The functions' cross-products, within any effects."""
        if self.generalized is not None:
            return self.generalized
        sums, within = (
            self.filled,
            self.absorbed(Threads()).within if self.formula.effects else None,
        )
        return sums.moments if within is None else within.moments

    @property
    def working(self) -> Floats:
        """The cross-products of the design's working columns, responses last."""
        return congruent(self.design.basis, self.moments)

    def model_columns(self, numbers: Sequence[int]) -> Floats:
        """Rows that combine the functions into scaled columns of `design.with_constant`."""
        design = self.design.with_constant
        picks = np.zeros((2, count := len(design.exponents), len(numbers)))
        picks[0, numbers, range(len(numbers))] = 1.0
        columns = mapped(sparse_transposed(design.forward, count), picks)
        if design.basis is not None:
            columns = mapped(sparse_transposed(design.basis, self.filled.numbering.size), columns)
        return transposed(columns)

    def functions_of(self, part: Gram) -> Floats:
        """The functions of a Gram that was reduced from this one, as rows that combine these."""
        own, whole = part.filled, self.filled
        places = own.layout.places(own.levels, whole.layout, whole.levels)
        return widened(np.eye(whole.numbering.size)[places])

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

    def column_mean(self, name: str) -> ColumnMean | None:
        """Of a column that the numeric predictors are made from; None if that is not known."""
        sums, layout = self.filled, self.layout
        if found := next((each for each in sums.column_means if each.name == name), None):
            return found if found.rows else None
        text = str(name) if isinstance(name, Computed) else column(name).text
        if (number := layout.variable_numbers.get(text)) is None:
            return None
        mean, spread = self.mean_and_spread(number)
        if layout.kind_of[text] == TIME:
            return ColumnMean(name, self.nobs, mean, (), "date", dict(sums.stored_as).get(text))
        # x (x - 1) is positive for all whole numbers but 0 and 1.
        binary = not sums.frame[ROUNDING, number] and 0 < mean < 1
        binary = binary and abs(spread * spread - mean * (1 - mean)) < 1e-13
        return ColumnMean(name, self.nobs, mean, (0.0, 1.0) if binary else ())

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
        if self.counts.rows <= 2 or self.singletons == 1 or self.sums.isolates_a_row:
            return True
        if self.formula.effects:
            pooled = self.formula.pooled
            return Gram(
                pooled, self.recipe, self.counts, self.sums.reduced_to(pooled)
            ).spells_out_a_row
        return self.formula.intercept and has_a_lone_cell(self._products)

    def without_sums(self) -> Gram:
        within = self.within and replace(
            self.within, moments=np.zeros((2, 0, 0)), rounding=np.zeros(0)
        )
        return replace(self, sums=None, unweighted=None, by_level=None, within=within)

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
    def fingerprint(self) -> Floats:
        """Each variable's spread, by which other rows show."""
        return np.array([self.mean_and_spread(v + 1)[1] for v in range(len(self.layout.variables))])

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
        """The size of the sums. Only the links between several effects grow with the rows."""
        own = 0 if self.sums is None else self.sums.moments.nbytes
        return own + (self.by_level.nbytes if self.by_level else 0)

    def reduced_to(self, formula: Formula) -> Gram:
        """The Gram, on these same rows, of a formula with fewer terms or responses."""
        if self.within is None and self.by_level is not None and self.formula.effects:
            return self.absorbed(Threads()).reduced_to(formula)
        parts = [sums and sums.reduced_to(formula) for sums in (self.sums, self.unweighted)]
        part = Gram(
            formula, self.recipe, self.counts, parts[0] or None, parts[1] or None, None, self.pivots
        )
        if self.generalized is not None:
            return replace(part, generalized=quadratic(self.functions_of(part), self.generalized))
        if self.within is None or not formula.effects:
            return part
        within = self.within.mapped(self.functions_of(part)) if self.sums else self.within
        return replace(part, by_level=self.by_level, within=within)

    def with_column_as_response(
        self, formula: Formula, column: Floats, exponent: int
    ) -> tuple[Gram, Floats]:
        """The Gram of a formula with some of these terms, and its functions in terms of these.

        Its response is 2**exponent times `column`, a row that combines these functions.
        """
        part = self.reduced_to(formula.with_response(self.formula.responses[0].text))
        sums, functions = part.filled, self.functions_of(part)
        frame, at = sums.frame.copy(), sums.layout.first_response
        frame[:, at] = *np.ldexp(column[:, 0], exponent), exponent, 0.0
        functions[:, at], functions[:, at, 0] = column, 0.0
        layout = layout_of(formula, sums.layout.kinds, sums.layout.max_columns)
        moments = quadratic(functions, self.filled.moments)
        sums = sums._replace(layout=layout, frame=frame, moments=moments)
        unweighted = part.unweighted and part.unweighted._replace(layout=layout)
        within = self.within and self.within.mapped(functions)
        gram = Gram(formula, self.recipe, self.counts, sums, unweighted or None, within=within)
        return gram._with_variation(), functions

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
            knots = dict(self.formula.knots)
            for label in (
                label for label, own in other.formula.knots if knots.get(label, own) != own
            ):
                raise GramianError(
                    f"{label} took other knots from the rows of each summary. For summaries that "
                    "add, give knots= and Boundary.knots= in the formula."
                )
            sides = [("first", mine - theirs), ("second", theirs - mine)]
            only = [
                f"only the {side} has {listed(sorted(parts))}" for side, parts in sides if parts
            ]
            raise GramianError(f"These are summaries of different models: {'; '.join(only)}.")

    def __add__(self, other: Gram) -> Gram:
        if not isinstance(other, Gram):
            return NotImplemented
        if self.within or other.within:
            return self.unsolved() + other.unsolved()
        counts = self.counts.plus(other.counts)
        if not (self.counts.rows and other.counts.rows):
            kept = other if other.counts.rows else self
            return kept if counts == kept.counts else replace(kept, counts=counts)
        if self.with_ones or other.with_ones:
            first, second = self.as_given(), other.as_given()
            if first.formula.parts == second.formula.parts:
                return (first + second).with_ones_as_intercept()
        self.require_same_model(other)
        recipe = self.recipe.joined(other.recipe)
        unweighted = (
            self.unweighted and other.unweighted and self.unweighted.merged(other.unweighted)
        )
        sums, by_level = self.filled.merged(other.filled), None
        if self.by_level or other.by_level:
            by_level = LevelSums.merged([self.links(), other.links()], sums)
            sums = by_level.closed(sums)
        return Gram(self.formula, recipe, counts, sums, unweighted or None, by_level=by_level)

    def __mul__(self, factor: float) -> Gram:
        """The same rows, each of which counts this much: in the sums, and as an observation."""
        if isinstance(factor, bool) or not isinstance(factor, Real):
            return NotImplemented
        if not 1e-100 <= (factor := float(factor)) <= 1:
            raise GramianError(
                f"A Gram is discounted by a factor from 1e-100 to 1, not {factor:g}."
            )
        if self.formula.groupings:
            raise GramianError("A Gram with absorbed or random effects cannot be discounted.")
        if not (counts := self.counts).rows or factor == 1:
            return self
        counts = counts._replace(
            weight=counts.weight * factor,
            log_weight=counts.log_weight * factor,
            forgotten=counts.rows - (counts.rows - counts.forgotten) * factor,
        )
        unweighted = self.unweighted and self.unweighted.discounted(factor)
        return replace(
            self, counts=counts, sums=self.filled.discounted(factor), unweighted=unweighted or None
        )

    __rmul__ = __mul__

    def unsolved(self) -> Gram:
        """As it was before its effects were solved for."""
        if self.within is None:
            return self
        return replace(self, counts=self.within.before, by_level=self.links(), within=None)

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
        return f"<Gram of {self.formula.text!r}: {self.nobs:,.12g} rows, {self.dropped:,} dropped>"
