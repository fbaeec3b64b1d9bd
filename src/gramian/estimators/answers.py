"""What can be asked of any model that has an `Estimate`: tests, combinations, means and slopes."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Literal, Unpack

from gramian.errors import GramianError, counted, listed
from gramian.estimators.model import ModelWithIntervals
from gramian.estimators.new_rows import rows_like_own
from gramian.formula.factors import Contrasts
from gramian.formula.names import Names as CoefficientNames
from gramian.formula.syntax import parse
from gramian.formula.terms import relatives, term_label
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import Predictor
from gramian.inference.answers.grid import grid_of
from gramian.inference.answers.loadings import Loader
from gramian.inference.answers.predictors import Held, Predictors, keys_for
from gramian.inference.answers.slopes import average_slopes, change_of
from gramian.inference.estimate import Estimate
from gramian.inference.hypotheses.hypothesis import (
    CONSTANT,
    Linear,
    UndeterminedError,
    error_and_degrees,
    restricted,
    value_of,
)
from gramian.inference.hypotheses.restrictions import read_combination, read_restrictions
from gramian.io.chunk import Computed, Labels, StandIn
from gramian.linalg.matrices import frozen
from gramian.options import (
    Data,
    Names,
    RefitKeywords,
    column_names,
    documented,
    options_of,
)
from gramian.present.answer_tables import Combination, Means, Slopes, spelled, undefined_notes
from gramian.present.result_tables import Test
from gramian.present.wording import f_test_notes

At = Mapping[str, object] | None


def _are_names(given: object) -> bool:
    return isinstance(given, str) or (
        isinstance(given, list | tuple) and all(isinstance(each, str) for each in given)
    )


def _interaction_notes(gram: Gram, names: CoefficientNames, forms: list[Linear]) -> Iterator[str]:
    """A term's own coefficients are its effect only where the rest of an interaction is zero."""
    if any(len(form.keys() - {CONSTANT}) > 1 for form in forms):
        return
    tested = {names.terms[column] for form in forms for column in form if column != CONSTANT}
    terms = gram.formula.terms
    for term, higher in zip(terms, relatives(terms), strict=True):
        others = [terms[n] for n in sorted(higher) if term_label(terms[n]) not in tested]
        atoms = [a for other in others for a in other if a not in term and type(a) is not Contrasts]
        factors = {a.label: gram.layout.is_factor(a.slots[0][0]) for a in atoms}
        places = [f"{n} is {'at its reference level' if f else 0}" for n, f in factors.items()]
        if (label := term_label(term)) in tested and places:
            yield (
                f"{label} is also in {listed(map(term_label, others))}, so this tests it only in "
                f"the reference cell, where {' and '.join(places)}. To average over the levels of "
                "other factors, use type III: anova(3)."
            )


def held_lines(others: Held) -> Iterator[str]:
    """What was done with the predictors that a table does not show."""
    single, several = [], []
    for name, column in others.items():
        values = list(map(spelled, keys_for(column)))
        if len(values) == 1:
            single.append(f"{name} = {values[0]}")
        else:
            is_whole = isinstance(column, Labels) and len(values) == len(column.levels)
            several.append(name if is_whole else f"{name} ({listed(values, 6)})")
    if several:
        yield f"Averaged with equal weights over {listed(several)}"
    if single:
        yield f"At {listed(single)}"


class ModelWithAnswers(ModelWithIntervals):
    """A model with least-squares inference, under whichever covariance it has."""

    @property
    @abstractmethod
    def _estimate(self) -> Estimate: ...

    @cached_property
    def _loader(self) -> Loader:
        return Loader(self._estimate)

    @property
    def _population(self) -> tuple[Gram, Predictor]:
        """The model whose slopes are averaged."""
        return self.gram, self._predictor

    @cached_property
    def _predictors(self) -> Predictors:
        return Predictors(self._loader.predictor.known())

    def test(self, hypothesis: str | Sequence[str]) -> Test:
        """The F test of linear equations in the coefficients.

        Parameters
        ----------
        hypothesis
            Equations such as "a = b, c = 0". An expression alone is tested against zero, and so
            are all the coefficients of a term.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> rows["z"] = [2, 7, 1, 8, 2, 8]
        >>> fit = gr.fit("y ~ x + z", rows)
        >>> round(fit.test("x = 2, z = 0").p, 3)
        0.246
        """
        texts = hypothesis if isinstance(hypothesis, list | tuple) else [hypothesis]
        if not all(isinstance(each, str) for each in texts):
            raise GramianError("Give the hypothesis as text, such as 'a = b, c = 0'.")
        estimate, text = self._estimate, ", ".join(map(str, texts))
        found = restricted(estimate, forms := read_restrictions(text, self._names))
        f, p = found.f_and_p(estimate)
        notes = f_test_notes(estimate, math.isnan(f))
        notes += tuple(_interaction_notes(estimate.gram, self._names, forms))
        return Test(
            self._heading, notes, text, f, found.df, estimate.degrees_jointly(found.basis), p
        )

    def estimate(self, expression: str) -> Combination:
        """A function of the coefficients, with its `estimate`, `std_error`, `p` and `conf_int()`.

        Parameters
        ----------
        expression
            Arithmetic on the coefficients' names, with ^, exp, log and sqrt. If it is not linear,
            its standard error is by the delta method. "a = b" stands for a - b.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 5.1, 6.6, 7.4, 6.7, 5.5]}
        >>> peak = gr.fit("y ~ x + I(x^2)", rows).estimate("-x / (2 * I(x^2))")
        >>> round(peak.estimate, 2), round(peak.std_error, 2)
        (4.1, 0.04)
        """
        if not isinstance(expression, str):
            raise GramianError("Give the expression as text, such as 'a + b'.")
        return self[expression]

    def _combined(self, expression: str) -> Combination:
        found = Combination(self._heading, (), expression, math.nan, math.nan, self._degrees)
        try:
            form = read_combination(expression, self._names, lambda f: value_of(self._estimate, f))
            value = float(value_of(self._estimate, form))
            error, df = error_and_degrees(self._estimate, form)
        except UndeterminedError as cause:
            return replace(found, notes=(f"The data do not determine this: {cause.args[1]}.",))
        except OverflowError:
            raise GramianError(f"{expression} passes 1e308, the range of a double.") from None
        note = "The residuals say nothing of its variance, so its standard error is NaN."
        return replace(
            found, notes=(note,) * math.isnan(error), estimate=value, std_error=error, df=df
        )

    def _named(self, option: str, texts: Names | None, held: Held) -> list[str]:
        names = (
            n
            for text in column_names(option, texts)
            for n in self._predictors.named(text, self.gram)
        )
        return list(dict.fromkeys(self._predictors.compared(name, held) for name in names))

    def means(self, factors: Names = (), *, by: Names | None = None, at: At = None) -> Means:
        """Adjusted means, which have `pairs` and a `plot`. They take no pass over the rows.

        Other factors, and numbers with two values, are averaged over with equal weights. Other
        numbers are held at their means.

        Parameters
        ----------
        factors
            The predictors for whose every combination there is a mean. "a | b" is a, by b.
        by
            Further ones, within which `pairs` compares.
        at
            A value, or several, for some predictors, as in {"age": [30, 60]}.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> rows["g"] = list("ababab")
        >>> means = gr.fit("y ~ x + g", rows).means("g")
        >>> means.estimate.round(2), means.pairs().p.round(2)
        (array([6.85, 7.35]), array([0.2]))
        """
        if isinstance(factors, str) and by is None and factors not in self._predictors.variables:
            factors, by = split_at_bar(factors)
        estimate, held = self._estimate, self._predictors.held(at, self.gram)
        groups = self._named("by", by, held)
        shown = [name for name in self._named("factors", factors, held) if name not in groups]
        keys, others, found = grid_of(self._loader, self._predictors, (*shown, *groups), held)
        lead, values = (*self._heading, *held_lines(others)), (found.estimate, found.std_error)
        notes = undefined_notes(*values, "means")
        if self.gram.formula.effects:
            singletons = ", singletons too" * bool(self.gram.singletons)
            lead += (f"The absorbed effects are at their mean over the rows{singletons}",)
        if math.isnan(found.shared):
            notes = undefined_notes(values[0], values[0], "means")
            notes += (
                "The fit does not know how uncertain the absorbed effects' mean is, so these means "
                "have no standard errors. Their differences do: see pairs.",
            )
        response, within = self.gram.formula.responses[0].label, tuple(map(str, groups))
        title, (mean, error) = f"Adjusted means of {response}", map(frozen, values)
        return Means(
            lead,
            notes,
            title,
            keys,
            mean,
            error,
            found.degrees(estimate.degrees),
            within,
            response,
            found,
        )

    @documented
    def slopes(
        self,
        predictors: Names | None,
        source: Data = None,
        y: Data = None,
        *,
        by: Names | None = None,
        at: At = None,
        unseen: Literal["error", "nan", "reference"] = "error",
        **options: Unpack[RefitKeywords],
    ) -> Slopes:
        """Average marginal effects: the mean's slope in each row, averaged over the rows.

        For a factor, or a column of 0 and 1, they are differences from the reference level.

        Parameters
        ----------
        predictors
            One name or several; None for all. A table alone also asks for all.
        source, y
            The rows to average over. If they have the response, those that the fit would leave
            out are left out.
        by
            Columns within whose levels to average.
        at
            A value, or several, that every row is given, as in {"age": [30, 60]}.
        unseen
            Stop at a level that the fit never saw, leave its rows out, or take it as the reference.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 5.1, 6.6, 7.4, 6.7, 5.5]}
        >>> gr.fit("y ~ x + I(x^2)", rows).slopes("x", rows).estimate.round(2)
        array([0.62])
        """
        if source is None and predictors is not None and not _are_names(predictors):
            predictors, source = None, predictors
        estimate, known, recipe = self._estimate, self._predictors, self.gram.recipe
        held, groups = known.held(at, self.gram), column_names("by", by)
        changes = [
            change_of(n, known, estimate.gram) for n in self._named("predictors", predictors, {})
        ]
        for name in () if changes else known.all(self.gram):
            with suppress(GramianError):  # it has no slope
                changes.append(change_of(name, known, estimate.gram))
        if not changes:
            raise GramianError("This model has no predictor that has a slope.")
        parsed, wanted = options_of(options, RefitKeywords), (*known.variables, *groups)
        gram, predictor = self._population
        fitted = predictor.known().with_policy(unseen)
        rows = rows_like_own(gram, fitted, source, y, parsed, wanted)
        counts = recipe.weight_kind in ("frequency", "sampling")
        if counts and rows.encoder.with_response and rows.encoder.weights is None:
            own = "an array" if isinstance(recipe.weights, StandIn) else recipe.weights
            raise GramianError(
                f"The fit's weights were {own}, which these rows lack. Pass weights=."
            )
        if parsed.weights is not None and not counts:  # given here, they weigh the average
            rows = rows._replace(encoder=replace(rows.encoder, weight_kind="sampling"))
        keys, found, count = average_slopes(self._loader, predictor, rows, changes, groups, held)
        others = "" if count == self.gram.counts.rows else ", which are not just the fit's own"
        lead = (*self._heading, f"Averaged over {counted(count, 'row')}{others}")
        values, errors = frozen(found.estimate), frozen(found.std_error)
        title = f"Average slopes of {self.gram.formula.responses[0].label}"
        notes = undefined_notes(values, errors, "slopes")
        shifted = (name for name in known.variables if isinstance(name, Computed))
        if lags := [n for n in shifted if any(c.name in parse(n).sources() for c in changes)]:
            notes += (f"A lag is a predictor of its own, so {listed(lags)} stays as it is.",)
        return Slopes(
            lead, notes, title, keys, values, errors, found.degrees(estimate.degrees), count
        )


def split_at_bar(text: str) -> tuple[str, str | None]:
    """emmeans' ~ a | b."""
    with suppress(GramianError):
        if (tree := parse(text.removeprefix("~"))).kind == "either" and len(tree.children) == 2:
            return tree.children[0].text, tree.children[1].text
    return text.removeprefix("~").strip(), None
