"""A fitted model of one response: its table, its score and, if it has them, its intervals."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, Unpack, cast

import numpy as np

from gramian.errors import GramianError, listed, warn
from gramian.estimators.base import Result
from gramian.estimators.new_rows import has_first_column, new_rows, rows_like_own
from gramian.formula.layout import TIME
from gramian.formula.names import Names
from gramian.gram.counts import ACCOUNT
from gramian.gram.gram import Gram, WithheldError
from gramian.gram.projection.predictor import Predictor, Score
from gramian.gram.summation.one_pass import summarize_rows
from gramian.inference import distributions
from gramian.inference.hypotheses.restrictions import UnknownCoefficientError, unknown_coefficient
from gramian.inference.intervals import Intervals, degrees_of, scale_of
from gramian.inference.predictions import (
    Outputs,
    for_each_row,
    in_used_rows,
    on_host,
    score_by_rows,
)
from gramian.io.chunk import StandIn
from gramian.io.codec import Document, encoded, plain
from gramian.io.lazy_polars import pl
from gramian.linalg.matrices import Floats
from gramian.options import (
    Data,
    Keywords,
    Options,
    RefitKeywords,
    WeightedKeywords,
    documented,
    options_of,
    refuses_alpha,
)
from gramian.present.answer_tables import Combination
from gramian.present.printable import Printable
from gramian.present.summary import Summary, number
from gramian.present.wording import effect_notes, heading, rows_account

IN_DAYS = "Dates and times are counted in days, from 1970-01-01 UTC."


class Model(Result, Printable):
    """A fitted linear model."""

    title: ClassVar[str]
    """The estimator, as tables name it."""
    _stored: ClassVar[tuple[str, ...]] = ("names", "coef", "notes", "_predictor")
    """The cached properties that a model file holds."""
    _reported: ClassVar[tuple[str, ...]] = ()
    """What `to_dict` gives beside the coefficients and the account of the rows."""

    @cached_property
    @abstractmethod
    def _solution(self) -> object:
        """What the settings make of the Gram."""

    @cached_property
    @abstractmethod
    def coef(self) -> Floats:
        """The coefficients, in the order of `names`."""

    @cached_property
    @abstractmethod
    def _predictor(self) -> Predictor: ...

    @cached_property
    def _cautions(self) -> list[str]:
        """Each is a warning at the fit, and a note ever after."""
        return []

    @cached_property
    def _intervals(self) -> Intervals:
        raise GramianError(f"A {self.title.lower()} fit has no intervals; fit and bayes do.")

    def _solved(self) -> Self:
        # Not through the cached property, whose lock in Python 3.11 is shared by all instances.
        vars(self)["_solution"] = cast(Any, type(self))._solution.func(self)
        return self._warned()

    def _warned(self) -> Self:
        for caution in self._cautions:
            warn(caution)
        return self

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names."""
        return self.gram.names

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What a reader of the table should know, in plain words."""
        notes = list(self._cautions)
        if TIME in self.gram.layout.kinds:
            notes.append(IN_DAYS)
        return (*notes, *self._further_notes(), *effect_notes(self.gram))

    @cached_property
    def _names(self) -> Names:
        return Names(self._outline.formula.structural, self.names)

    @property
    def _heading(self) -> tuple[str, ...]:
        return heading(self._outline, None)

    def _coefficient(self, number: int) -> Combination:
        value, name = float(self.coef[number]), self.names[number]
        notes = (f"{name} is aliased, so the data do not determine it.",) * math.isnan(value)
        return Combination(self._heading, notes, name, value, math.nan, math.nan)

    def __getitem__(self, name: str) -> Combination:
        """One coefficient, with its `estimate`, `std_error`, `p` and `conf_int()`."""
        if not isinstance(name, str):
            raise TypeError(
                f"Name the coefficient, as in fit['x']. By position, use coef[{name!r}]."
            )
        if len(numbers := self._names.find(name)) > 1:
            own = listed(self.names[number] for number in numbers)
            raise UnknownCoefficientError(f"The term {name} has several coefficients: {own}.")
        return self._coefficient(numbers[0]) if numbers else self._combined(name)

    def _combined(self, expression: str) -> Combination:
        raise unknown_coefficient(expression, self._names)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and len(self._names.find(name)) == 1

    __iter__ = None  # or Python would ask for the items 0, 1, ...

    def _in_rows(
        self, source: Data, y: Data, unseen: str, keywords: Mapping[str, object], fitted: bool
    ) -> Floats:
        (outputs,) = self._outputs(None, 0.95)
        known = outputs.predictor.known().with_policy(unseen)
        rows = rows_like_own(self.gram, known, source, y, options_of(keywords, RefitKeywords))
        if not (fitted or rows.encoder.with_response):
            response = self.gram.formula.responses[0].label
            raise GramianError(f"Residuals need the response, {response}, which these rows lack.")
        return in_used_rows(outputs.predictor, rows, fitted)

    @documented
    def residuals(
        self,
        source: Data,
        y: Data = None,
        *,
        unseen: Literal["error", "nan", "reference"] = "error",
        **options: Unpack[RefitKeywords],
    ) -> Floats:
        """The response less its fitted mean in each row; NaN in a row that the fit would leave out.

        Parameters
        ----------
        source, y
            The rows that were fitted, or any others: a source, X and y, or the pair (X, y).
        unseen
            Stop at a level that the fit never saw, give NaN, or take it for the reference level.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5], "y": [2.3, 4.1, None, 8.4, 9.7]}
        >>> fit = gr.fit("y ~ x", {"x": [1, 2, 4, 5], "y": [2.3, 4.1, 8.4, 9.7]})
        >>> fit.residuals(rows).round(1).tolist()[1:]
        [-0.1, nan, 0.4, -0.2]
        """
        return self._in_rows(source, y, unseen, options, False)

    @documented
    def fitted(
        self,
        source: Data,
        y: Data = None,
        *,
        unseen: Literal["error", "nan", "reference"] = "error",
        **options: Unpack[RefitKeywords],
    ) -> Floats:
        """The fitted mean of each row; unlike `predict`, NaN in a row that the fit would leave out.

        Parameters
        ----------
        source, y
            The rows that were fitted, or any others: a source, X and y, or the pair (X, y).
        unseen
            Stop at a level that the fit never saw, give NaN, or take it for the reference level.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5], "y": [2.3, 4.1, None, 8.4, 9.7]}
        >>> fit = gr.fit("y ~ x", {"x": [1, 2, 4, 5], "y": [2.3, 4.1, 8.4, 9.7]})
        >>> fit.fitted(rows).round(1).tolist()
        [2.3, 4.2, nan, 8.0, 9.9]
        """
        return self._in_rows(source, y, unseen, options, True)

    @property
    def _noise_rows(self) -> dict[str, float]:
        """What a table of several models shows of correlated noise, by label."""
        return {}

    def _further_notes(self) -> list[str]:
        return []

    def _columns(self, level: float) -> dict[str, Floats]:
        return {"estimate": self.coef}

    @refuses_alpha
    def table(self, level: float = 0.95) -> pl.DataFrame:
        """The coefficients as a Polars frame, with their inference where it exists.

        Parameters
        ----------
        level
            The intervals' coverage.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> gr.fit("y ~ x", rows).table().columns[:5]
        ['term', 'estimate', 'std_error', 'statistic', 'p_value']
        """
        return pl.DataFrame(
            {"term": pl.Series(self.names, dtype=pl.String), **self._columns(level)}
        )

    @property
    def _listed(self) -> Sequence[int]:
        """The coefficients that the table shows."""
        return range(len(self.names))

    def _summary(self, facts: Sequence[str], **columns: Floats | Sequence[str]) -> Summary:
        """The estimates, with further columns beside them."""
        shown, values = self._listed, (self.coef, *columns.values())
        cells = [
            [v if isinstance(v := own[j], str) else number(v) for j in shown] for own in values
        ]
        rows = list(zip((self.names[j] for j in shown), *cells, strict=True))
        title, header = f"{self.title}: {self.formula}", ("term", "estimate", *columns)
        folds = self._names.folds if len(shown) == len(self.names) else ()
        return Summary(title, rows_account(self._outline), header, rows, facts, self.notes, folds)

    def to_dict(self) -> Document:
        values = {}
        for name in ("estimator", "formula", "names", "coef", *ACCOUNT, "notes", *self._reported):
            try:
                values[name] = plain(getattr(self, name))
            except WithheldError:
                values[name] = None
        if self._outline.formula.effects:
            values |= {"absorbed": self.absorbed, "singletons": self.singletons}
        return values

    def effects(self) -> pl.DataFrame:
        """The absorbed effects, as a Polars frame of `factor`, `level`, `estimate` and `component`.

        The first effect holds the constant, and each later one is 0 at its first level in each
        component. Only estimates of one component can be compared.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> rows["g"] = list("aaabbb")
        >>> gr.fit("y ~ x | g", rows).effects()["estimate"].round(2).to_list()
        [0.3, 0.95]
        """
        if not self._outline.formula.effects:
            raise GramianError("This model absorbs no effects. They follow a |: y ~ x | firm.")
        return self._predictor.require_effects().frame(self.gram.formula.effects)

    def to_sql(self) -> str:
        """The prediction as one SQL expression in the rows' columns, for DuckDB or SQLite.

        It is NULL wherever `predict` with `unseen="nan"` gives NaN. The exception is a fit on a
        wide matrix, whose expression does not read the columns that have a slope of zero.

        Examples
        --------
        >>> import sqlite3
        >>> import gramian as gr
        >>> fit = gr.fit("y ~ x", {"x": [1, 2, 3, 4], "y": [3, 5, 7, 9.5]})
        >>> query = f"SELECT ROUND({fit.to_sql()}, 2) FROM (SELECT 5 AS x)"
        >>> sqlite3.connect(":memory:").execute(query).fetchone()
        (11.5,)
        """
        from gramian.gram.projection.sql import guarded

        return guarded(self._outline, self._columns_in_sql, self._sql)

    @property
    def _columns_in_sql(self) -> Sequence[str]:
        return self._outline.formula.predictor_columns

    def _sql(self) -> str:
        from gramian.gram.projection.sql import Writer

        return Writer(self._predictor).expression()

    def _require_no_effects(self) -> None:
        if effects := self.gram.formula.effects:
            raise GramianError(
                "A model with absorbed effects gives no intervals for new rows, since it does not "
                f"know how uncertain each effect is. For those, fit {effects[0].name} with C()."
            )

    def _state(self, sums: bool) -> dict[str, object]:
        """What a file holds that the Gram and the settings cannot give, by field."""
        return {}

    def _require_sound(self) -> None:
        """Check what a file gave, where the types alone do not."""

    def _is_costly(self, name: str) -> bool:
        """Whether a stored value is to be saved only if it is known already."""
        return False

    def _results(self, sums: bool, complete: bool, links: bool) -> list[Document]:
        wanted = [name for name in self._stored if complete and not self._is_costly(name)]
        values = {n: getattr(self, n) for n in self._stored if n in wanted or n in vars(self)}
        if not sums and not self.gram.is_withheld:
            values["_predictor"] = self._predictor.without_constants(self.gram)
        if not links:
            values["_predictor"] = values["_predictor"].without_level_values()
        return [{name.lstrip("_"): encoded(v) for name, v in (values | self._state(sums)).items()}]

    def _outputs(self, interval: str | None, level: float) -> list[Outputs]:
        if not self._predictor.checks_aliased:
            warn(
                "Aliased columns are taken to go with the absorbed effects as they did in the fit. "
                "Only a model saved with sums=True (--save-sums) can check that in new rows."
            )
        if not interval:
            return [Outputs(["prediction"], self._predictor, self._predictor.mean, None)]
        found, names = self._intervals, ["prediction", "low", "high"]
        return [Outputs(names, found.predictor, found.combinations, found.bounds(interval, level))]

    def _options_for_new(self, keywords: Mapping[str, object]) -> Options:
        """Other rows are weighted by the fit's column of weights."""
        weights, kind = self._outline.recipe.weights, self._outline.recipe.weight_kind
        column = None if isinstance(weights, StandIn) else weights
        return options_of({"weights": column, "weight_kind": kind, **keywords})

    def _gram_of_new(self, new: Data, y: Data, keywords: Mapping[str, object], known: bool) -> Gram:
        """The Gram of other rows under this model."""
        options = self._options_for_new(keywords)
        if isinstance(new, Gram):
            return new
        levels = self._predictor.known() if known else None
        gram = self.gram if known or not has_first_column(self.gram, new) else self.gram.as_given()
        return summarize_rows(new_rows(gram, levels, new, options, y, True), bool(options.exact))

    @documented
    def score(self, new: Data, y: Data = None, **options: Unpack[Keywords]) -> Score:
        """The RMSE and R² on other rows.

        Parameters
        ----------
        new, y
            A source, arrays X and y, or a Gram of the same model.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> round(gr.fit("y ~ x", rows).score({"x": [7, 8], "y": [13.6, 16.4]}).rmse, 2)
        0.43
        """
        if self.gram.formula.groupings:
            if isinstance(new, Gram):
                raise GramianError("With effects by level, score needs the rows and not a Gram.")
            parsed, known = self._options_for_new(options), self._predictor.known()
            score = score_by_rows(self._predictor, new_rows(self.gram, known, new, parsed, y, True))
        else:
            score = self._score_of(self._gram_of_new(new, y, {"exact": True, **options}, True))
        if score is None:
            warn("The fit cannot determine all these rows, for it has aliased columns.")
        return score or Score(math.nan, math.nan)

    def _score_of(self, other: Gram) -> Score | None:
        own = replace(self.gram, formula=self.gram.formula.structural)
        if other.formula.instruments:
            other = other.reduced_to(other.formula.structural)
        if other.formula.parts != own.formula.parts:
            other = other.as_given()
        own.require_same_model(other)
        return self._predictor.score(other)


class ModelWithIntervals(Model):
    """A model whose coefficients and predictions have Student or normal distributions."""

    _stored = (*Model._stored, "_degrees")

    @cached_property
    @abstractmethod
    def _degrees(self) -> float:
        """Infinite for the normal."""

    @property
    @abstractmethod
    def _scales(self) -> Floats:
        """Of the coefficients' distributions."""

    @property
    def _each_degrees(self) -> Floats | float:
        """The coefficients' own, where those differ."""
        return self._degrees

    def _coefficient(self, number: int) -> Combination:
        found, df = super()._coefficient(number), self._each_degrees
        own = float(df[number]) if isinstance(df, np.ndarray) else df
        return replace(found, std_error=float(self._scales[number]), df=own)

    @refuses_alpha
    def conf_int(self, level: float = 0.95) -> Floats:
        """A row of (low, high) for each coefficient.

        Parameters
        ----------
        level
            The coverage.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> gr.fit("y ~ x", rows).conf_int(0.9)[1].round(2)
        array([1.8 , 2.23])
        """
        half = distributions.critical_values(level, self._each_degrees) * self._scales
        return np.stack([self.coef - half, self.coef + half], axis=1)

    @refuses_alpha
    @documented
    def interval(
        self,
        new: Data,
        level: float = 0.95,
        kind: Literal["prediction", "confidence"] = "prediction",
        *,
        unseen: Literal["error", "nan", "reference"] = "error",
        **options: Unpack[WeightedKeywords],
    ) -> Floats:
        """A row of (low, high) for each new row. `weights` are their precisions; 1 by default.

        Parameters
        ----------
        new
            The rows, as for `predict`.
        level
            The coverage.
        kind
            "prediction" is for a new response, and "confidence" for its mean.
        unseen
            Stop at a level that the fit never saw, give NaN, or take it for the reference level.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> gr.fit("y ~ x", rows).interval({"x": [7]}).round(2)
        array([[12.58, 15.74]])
        """
        parsed, found = options_of(options, WeightedKeywords), self._intervals
        bounds = found.bounds(kind, level)
        rows = self._open(found.predictor, new, unseen, parsed)
        return for_each_row(found.predictor, rows, found.combinations, bounds)

    @documented
    def distribution(
        self,
        new: Data,
        *,
        unseen: Literal["error", "nan", "reference"] = "error",
        **options: Unpack[WeightedKeywords],
    ) -> Any:
        """The predictive distribution of each row's response, as one frozen SciPy distribution.

        Parameters
        ----------
        new
            The rows, as for `interval`.
        unseen
            Stop at a level that the fit never saw, give NaN, or take it for the reference level.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> gr.fit("y ~ x", rows).distribution({"x": [7]}).cdf(15).round(2)
        array([0.89])
        """
        parsed, found = options_of(options, WeightedKeywords), self._intervals
        rows = self._open(found.predictor, new, unseen, parsed)
        predictions = on_host(found.predictor, rows, found.combinations)
        scale = scale_of(predictions, "prediction", found.noise)
        df = degrees_of(predictions, scale, found.noise, found.degrees)
        return distributions.student(predictions.values[0], scale, df)

    def to_dict(self) -> Document:
        return {**super().to_dict(), "conf_int": plain(self.conf_int())}
