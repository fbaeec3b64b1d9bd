"""What the results that were fitted without a Gram share. They predict from the coefficients."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, cast, get_args

import numpy as np

from gramian.errors import GramianError, counted, quietly
from gramian.estimators.base import Settings
from gramian.estimators.inputs import require_aligned
from gramian.estimators.matrix.progress import Progress
from gramian.estimators.model import IN_DAYS, Model
from gramian.estimators.new_rows import new_rows, rows_like_own, starts_with_ones, unpaired
from gramian.estimators.wide.design import Terms
from gramian.estimators.wide.problem import (
    Problem,
    flaws_of,
    mask_of,
    matrix_of,
    numbers_in,
    vector_of,
)
from gramian.execution.open_data import is_table
from gramian.execution.rows import Rows
from gramian.formula import sql
from gramian.formula.algebra import resolve
from gramian.formula.layout import NUMBER, TIME
from gramian.formula.model_matrix import INTERCEPT
from gramian.formula.nodes import column
from gramian.gram.gram import Gram, WithheldError
from gramian.gram.model_file import write_document
from gramian.gram.projection.predictor import Score
from gramian.inference.predictions import require_apart
from gramian.io.chunk import Chunk, Source, same
from gramian.io.codec import Document, encoded
from gramian.io.lazy_polars import pl
from gramian.io.memory.arrays import predictor_names
from gramian.io.output import StrPath, write_frames
from gramian.linalg.lapack import one_thread
from gramian.linalg.matrices import Floats, frozen
from gramian.options import Data, Options, RefitKeywords, Unseen, choice, options_of
from gramian.present.summary import Summary, number
from gramian.rows.encoder import Encoder, Fitted
from gramian.threads import Threads

_LISTED = 20


class Shape(NamedTuple):
    """What a file holds of such a model in the place of a Gram and a predictor."""

    outline: Gram
    terms: Terms | None
    slopes: int
    limit: int
    largest: tuple[int, ...]
    """The slopes that move the fitted values most."""
    progress: Progress


class Part(NamedTuple):
    """Some new rows. The others than `usable` have arbitrary values."""

    X: Any
    offset: Floats | float
    usable: np.ndarray
    y: Floats | None
    weights: Floats
    verbatim: pl.DataFrame | None = None


def _part_of(terms: Terms, encoder: Encoder, chunk: Chunk) -> Part:
    if (inputs := encoder.inputs(chunk)).layout is None:
        nothing = np.zeros(chunk.rows)
        return Part(None, 0.0, nothing > 0, nothing, nothing, chunk.verbatim)
    numbers, usable = numbers_in(inputs, slice(None)), inputs.screening.usable
    with np.errstate(all="ignore"):
        X = terms.matrix(numbers, [each.codes for each in inputs.factors])
    usable = np.ones(chunk.rows, bool) if usable is None else usable
    y = numbers[terms.formula.responses[0].text] if encoder.with_response else None
    return Part(X, terms.offset(numbers), usable, y, inputs.weights, chunk.verbatim)


def convergence_cautions(progress: Progress) -> list[str]:
    if progress.converged:
        return []
    return [
        f"The iteration did not converge in {counted(progress.iterations, 'step')}: the bound on "
        f"its distance from the minimum is {number(progress.distance, 2)}. Raise the penalty."
    ]


class WideModel(Model):
    """It comes before the estimator's own result among the bases."""

    _shape: Shape
    _summarize: Callable[[], Gram] | None = None
    _lists_all = False
    _unsaved: ClassVar[tuple[str, ...]] = ("names", "_predictor")

    @classmethod
    def made(cls, shape: Shape, settings: Settings, **known: object) -> Self:
        model = object.__new__(cls)
        return model._with(_shape=shape, settings=settings, _threads=Threads(), **known)

    @classmethod
    def of(
        cls,
        problem: Problem,
        settings: Settings,
        slopes: Floats,
        progress: Progress,
        **known: object,
    ) -> Self:
        route = problem.route
        moves = np.abs(slopes) * np.sqrt(route.Z.squares)
        order = np.argpartition(-moves, min(_LISTED, len(moves) - 1))[:_LISTED]
        largest = tuple(sorted(order[moves[order] > 0].tolist()))
        shape = Shape(
            problem.outline, problem.terms, problem.size, problem.limit, largest, progress
        )
        sse, total = (
            float(each @ each) for each in (route.y[0] - route.Z.fitted(slopes), route.y[0])
        )
        coef = frozen(route.Z.coef(slopes, route.y_means[0]) + 0.0)
        fit = {"coef": coef, "sse": sse, "r2": 1 - sse / total if total else np.nan}
        return cls.made(shape, settings, _summarize=problem.summarize, **fit, **known)._warned()

    @cached_property
    def gram(self) -> Gram:
        """The summary of the rows, which is made when it is first asked for."""
        if self._shape.slopes > self._shape.limit:
            raise WithheldError(
                f"This needs a Gram, but the model has {self._shape.slopes:,} columns, past the "
                f"limit of {self._shape.limit:,}. If you have the memory, raise max_columns."
            )
        if self._summarize is None:
            raise WithheldError(
                "This needs the Gram, which a file or pickle of so wide a model does not have. "
                "Save it with sums=True (--save-sums), or ask for its gram before you pickle it."
            )
        with quietly():
            return self._summarize()

    @property
    def _outline(self) -> Gram:
        return self._shape.outline

    @property
    def converged(self) -> bool:
        return bool(self._shape.progress.converged)

    @cached_property
    def names(self) -> tuple[str, ...]:
        terms, count = self._shape.terms, self._shape.slopes
        return (INTERCEPT,) * self._first + (terms.names if terms else predictor_names(count))

    @property
    def _first(self) -> int:
        return int(self._outline.formula.intercept)

    @cached_property
    def _cautions(self) -> list[str]:
        return convergence_cautions(self._shape.progress)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        is_dated = self._shape.terms is not None and TIME in self._shape.terms.kinds
        return (*self._cautions, *[IN_DAYS] * is_dated, *self._further_notes())

    @property
    def _listed(self) -> Sequence[int]:
        if self._lists_all or self._shape.slopes <= _LISTED:
            return range(len(self.coef))
        return [*range(self._first), *(self._first + j for j in self._shape.largest)]

    def _summary(self, facts: Sequence[str], **columns: Floats | Sequence[str]) -> Summary:
        if len(self._listed) < len(self.coef):
            shown = f"the {len(self._shape.largest)} of {self._shape.slopes:,} slopes"
            facts = [f"Shown are {shown} that move the fit most; table() has all", *facts]
        return super()._summary(facts, **columns)

    def _whole_summaries(self) -> list[Summary]:
        return [copy(self)._with(_lists_all=True).summary()]

    def __copy__(self) -> Self:
        return object.__new__(type(self))._with(**vars(self))

    def __deepcopy__(self, memo: object) -> Self:
        """Unlike a pickle, a copy keeps the rows, which nothing can change."""
        return copy(self)

    @property
    def _columns_in_sql(self) -> Sequence[str]:
        if self._shape.terms is not None:
            return self._shape.terms.formula.predictor_columns
        return [self.names[j] for j in np.flatnonzero(self.coef) if j >= self._first]

    def _sql(self) -> str:
        from gramian.estimators.wide.sql import parts_of

        terms, slopes = self._shape.terms, self.coef[self._first :]
        if terms is None:
            pairs = zip(slopes[slopes != 0], map(column, self._columns_in_sql), strict=True)
            parts = [f"{sql.double(slope)} * {sql.number(node)}" for slope, node in pairs]
        else:
            parts = parts_of(terms, slopes)
        return sql.joined([sql.double(self.coef[0] * self._first), *parts], "+")

    def _matrix_part(self, new: Data, y: Data, options: Options) -> Part:
        count, (new, y) = self._shape.slopes, unpaired(new, y)
        X = matrix_of(new)
        X = X[None] if X.ndim == 1 else X
        if X.shape[1] == count + self._first and starts_with_ones(X, options):
            X = X[:, self._first :]
        if X.shape[1] != count:
            raise GramianError(f"The model has {count:,} predictors, but X has shape {X.shape}.")
        rows, (usable, chosen) = X.shape[0], np.ones((2, X.shape[0]), bool)
        with np.errstate(all="ignore"):
            is_clean = np.isfinite(X.sum())
        if not is_clean:
            gaps, infinities = flaws_of(X)
            if (infinities := infinities & ~gaps).any():
                raise GramianError(f"X is infinite in row {infinities.argmax()}.")
            usable &= ~gaps
        if options.where is not None:
            chosen = mask_of(options.where, rows) > 0
        weights = (
            np.ones(rows)
            if options.weights is None
            else vector_of(options.weights, "weights", rows)
        )
        response = None if y is None else vector_of(y, "y", rows)
        require_aligned(None, {"y": y, "weights": options.weights, "where": options.where})
        if (weights < 0).any() or np.isinf(weights).any():
            raise GramianError("The weights must be finite, and not negative.")
        if response is not None and np.isinf(response).any():
            raise GramianError(f"y is infinite in row {np.isinf(response).argmax()}.")
        usable &= ~np.isnan(weights if response is None else weights + response)
        if options.missing == "error" and (gaps := chosen & ~usable).any():
            raise GramianError(f'Row {gaps.argmax()} has a missing value, and missing is "error".')
        return Part(X, 0.0, usable & chosen, response, np.nan_to_num(weights))

    def _parts(
        self,
        new: Data,
        y: Data,
        options: Options,
        unseen: str,
        opened: Callable[[Gram, Fitted], Rows],
        keep: tuple[str, ...] = (),
    ) -> tuple[Source | None, Iterable[Part]]:
        choice("unseen", unseen, get_args(Unseen))
        if (terms := self._shape.terms) is None and is_table(unpaired(new, y)[0]):
            formula = resolve(self.formula, predictor_names(self._shape.slopes))
            terms = Terms(formula, (NUMBER,) * self._shape.slopes, (), ())
        if terms is None:
            if keep:
                raise GramianError("A bare array X has no columns to keep.")
            return None, [self._matrix_part(new, y, options)]
        rows = opened(
            replace(self._outline, formula=terms.formula), terms.known(True).with_policy(unseen)
        )
        return rows.source, (_part_of(terms, rows.encoder, chunk) for chunk in rows.map(same, keep))

    def _new_parts(
        self, new: Data, options: Options, unseen: str, keep: tuple[str, ...] = ()
    ) -> tuple[Source | None, Iterable[Part]]:
        def opened(outline: Gram, known: Fitted) -> Rows:
            return new_rows(outline, known, new, options, keep=keep)

        return self._parts(new, None, options, unseen, opened, keep)

    def _means(self, part: Part) -> Floats:
        if part.X is None:
            return np.full(len(part.usable), np.nan)
        with one_thread(), np.errstate(all="ignore"):
            means = part.X @ self.coef[self._first :] + (self.coef[0] * self._first + part.offset)
        return np.where(part.usable, means, np.nan)

    def _bounds(self, part: Part, kind: str, level: float) -> Floats:
        raise GramianError(f"A {self.title.lower()} fit has no intervals; fit and bayes do.")

    def _predicted(
        self,
        new: Data,
        out: StrPath | None,
        kept: tuple[str, ...],
        interval: str | None,
        level: float,
        unseen: str,
        options: Options,
    ) -> Floats | None:
        source, parts = self._new_parts(new, options, unseen, kept)
        if out is None:
            return np.concatenate([np.zeros(0), *map(self._means, parts)])
        require_apart(kept, names := ["prediction", *(("low", "high") if interval else ())])

        def frame(part: Part) -> pl.DataFrame:
            columns = [
                self._means(part),
                *(self._bounds(part, interval, level).T if interval else ()),
            ]
            own = pl.DataFrame(dict(zip(names, columns, strict=True)), nan_to_null=True)
            return own if part.verbatim is None else part.verbatim.hstack(own)

        write_frames(map(frame, parts), out, source or ())
        return None

    def _own_parts(self, source: Data, y: Data, unseen: str, options: Options) -> list[Part]:
        def opened(outline: Gram, known: Fitted) -> Rows:
            return rows_like_own(outline, known, source, y, options)

        return list(self._parts(source, y, options, unseen, opened)[1])

    def _in_rows(
        self, source: Data, y: Data, unseen: str, keywords: Mapping[str, object], fitted: bool
    ) -> Floats:
        parts = self._own_parts(source, y, unseen, options_of(keywords, RefitKeywords))
        means = np.concatenate([np.zeros(0), *map(self._means, parts)])
        return means if fitted else _responses(parts) - means

    def score(self, new: Data, y: Data = None, **options: Any) -> Score:
        if isinstance(new, Gram):
            return cast(Score, self._on_gram.score(new, y, **options))
        parsed = self._options_for_new(options)

        def opened(outline: Gram, known: Fitted) -> Rows:
            return new_rows(outline, known, new, parsed, y, True)

        parts = list(self._parts(new, y, parsed, "error", opened)[1])
        y, means = _responses(parts), np.concatenate([np.zeros(0), *map(self._means, parts)])
        weights = np.concatenate([np.zeros(0), *(part.weights * part.usable for part in parts)])
        if not (used := weights > 0).any():
            raise GramianError("There are no rows to score.")
        y, means, weights = y[used], means[used], weights[used]
        error = float(np.average((y - means) ** 2, weights=weights))
        total = float(
            np.average((y - np.average(y, weights=weights) * self._first) ** 2, weights=weights)
        )
        return Score(error**0.5, 1 - error / total if total else np.nan)

    @cached_property
    def _on_gram(self) -> Any:
        """The same model, solved from its Gram."""
        with quietly():
            return self.settings.solve(self.gram, self._threads)

    @property
    def _keeps_gram(self) -> bool:
        """In a file or pickle: if it is made already, or is smaller than the rows."""
        is_tall = self._summarize is not None and self._outline.counts.rows > self._shape.slopes
        return is_tall or "gram" in vars(self)

    def save(self, path: StrPath, *, sums: bool | None = None) -> None:
        if sums or (sums is None and self._keeps_gram):
            super().save(path, sums=sums)
        else:
            write_document(path, self._document(False, True))

    def _document(self, sums: bool, complete: bool, links: bool = True) -> Document:
        names = [name for name in self._stored if name not in self._unsaved]
        values = {name: getattr(self, name) for name in names} | self._state(sums)
        return {
            "estimator": self.estimator,
            "results": [{name.lstrip("_"): encoded(value) for name, value in values.items()}],
            "settings": encoded(self.settings),
            "gram": encoded(self.gram) if sums and (complete or self._keeps_gram) else None,
            "shape": encoded(self._shape),
        }


def _responses(parts: Sequence[Part]) -> Floats:
    if len(known := [part.y for part in parts if part.y is not None]) < len(parts):
        raise GramianError("This needs the response, which these rows lack.")
    return np.concatenate([np.zeros(0), *known])
