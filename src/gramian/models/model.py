"""What every fitted model can do: show itself, predict, score and be saved."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Unpack, overload

import numpy as np

from gramian.errors import GramianError, warn
from gramian.gram import storage
from gramian.gram.algebra import Floats
from gramian.gram.gram import Gram
from gramian.gram.summarizing import describe_dropped, summarize_rows
from gramian.inference.prediction import Predictions, Predictor, Score
from gramian.models.inputs import has_first_column, new_rows
from gramian.models.options import Options, SourceOptions, check_options, choice, refuses_alpha
from gramian.models.placing import Finish, means_of, placed, warn_of_undetermined
from gramian.models.streaming import Outputs, kept_columns, prediction_frames
from gramian.passes import Rows
from gramian.present.shown import Shown
from gramian.present.summary import Summary, counted, number
from gramian.present.wording import skipped_lines
from gramian.sources import fork
from gramian.sources.arrays import WEIGHTS, ArrayColumns, ArraySource
from gramian.sources.chunk import Chunk
from gramian.sources.skipped import Skip
from gramian.sources.sparse import SparseSource
from gramian.sources.writing import write_frames

if TYPE_CHECKING:
    import polars as pl

_OTHER_LIBRARIES_NAMES = {
    **dict.fromkeys(("params", "coef_", "intercept_", "coefficients"), "coef, or table()"),
    **dict.fromkeys(("resid", "residuals"), "influence(source): a fit holds no rows"),
    **dict.fromkeys(("fitted", "fittedvalues"), "predict(source): a fit holds no rows"),
    "bse": "stderr",
    "tvalues": "t",
    "pvalues": "p",
    "rsquared": "r2",
    "llf": "loglik",
}


def plain(value: Any) -> Any:
    """A value as JSON holds it, with None for what is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    value = value._asdict() if isinstance(value, Skip) else value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _predict_in_place(
    predictor: Predictor, rows: Rows, combinations: Floats, out: Floats, chunk: Chunk
) -> Predictions:
    assert isinstance(chunk.columns, ArrayColumns)
    return predictor.apply(rows.encoder, combinations, chunk, out, chunk.columns.start)


class Model(Shown):
    """A fitted linear model. It is immutable, and holds nothing that grows with the rows."""

    estimator: ClassVar[str]
    """The name in model files."""
    title: ClassVar[str]
    reported: ClassVar[tuple[str, ...]] = (
        "names",
        "coef",
        "nobs",
        "dropped",
        "dropped_by",
        "excluded",
        "skipped",
        "skipped_lines",
        "skipped_files",
        "notes",
    )
    gram: Gram

    def __init__(self, gram: Gram, **state: Any) -> None:
        self.__dict__.update(state, gram=gram)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A fitted model is immutable; {name} cannot be set.")

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if hasattr(type(self), name):  # a property raised, and its error is the one to show
                return object.__getattribute__(self, name)
            hint = f" Use {_OTHER_LIBRARIES_NAMES[name]}." if name in _OTHER_LIBRARIES_NAMES else ""
            raise AttributeError(
                f"A {type(self).__name__} has no {name!r}.{hint}", name=name, obj=self
            )

    @property
    @abstractmethod
    def coef(self) -> Floats:
        """The coefficients, in the order of `names`."""

    @property
    @abstractmethod
    def _predictor(self) -> Predictor: ...

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """What a model file needs beside the Gram."""

    @classmethod
    @abstractmethod
    def _restore(cls, gram: Gram, settings: dict[str, Any]) -> Any:
        """The result that was saved. A file of the wrong shape may raise any `storage.DAMAGE`."""

    @abstractmethod
    def _request(self) -> dict[str, Any]:
        """What the user asked of the estimator, as plain values. Only like requests merge."""

    @abstractmethod
    def _refit(self, gram: Gram) -> Any:
        """The same request, on other rows."""

    @property
    def formula(self) -> str:
        return self.gram.formula.text

    @property
    def names(self) -> tuple[str, ...]:
        return self.gram.names

    @property
    def nobs(self) -> int:
        """The rows used; with frequency weights, the rows that they stand for."""
        return self.gram.nobs

    @property
    def dropped(self) -> int:
        """The rows dropped as missing."""
        return self.gram.dropped

    @property
    def dropped_by(self) -> dict[str, int]:
        """How many of the dropped rows each column is missing in."""
        return self.gram.dropped_by

    @property
    def excluded(self) -> int:
        return self.gram.excluded

    @property
    def skipped(self) -> int:
        return self.gram.skipped

    @property
    def skipped_lines(self) -> tuple[Any, ...]:
        return self.gram.skipped_lines

    @property
    def skipped_files(self) -> dict[str, str]:
        return self.gram.skipped_files

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of the table should know, in plain words."""
        if any(kind == "date or time" for kind in self.gram.filled.layout.kinds):
            return ("Dates and times are counted in days, from 1970-01-01 UTC.",)
        return ()

    def _columns(self, level: float) -> dict[str, Floats]:
        return {"estimate": self.coef}

    @refuses_alpha(1)
    def table(self, level: float = 0.95) -> pl.DataFrame:
        """The coefficients as a Polars frame, with their inference where it exists."""
        polars = fork.polars()
        term = polars.Series("term", self.names, polars.String)
        frame: pl.DataFrame = polars.DataFrame({"term": term, **self._columns(level)})
        return frame

    def _lead(self) -> list[str]:
        line = f"{counted(self.gram.counts.rows, 'row')} used, {self.dropped:,} dropped"
        if self.dropped:
            line += f" for missing {describe_dropped(self.gram)}"
        weights, kind, where = self.gram.recipe[:3]
        if self.gram.excluded:
            causes = ["the condition"] * bool(where) + ["a weight of zero"] * bool(kind)
            line += f", {self.gram.excluded:,} excluded by {' or '.join(causes)}"
        lines = [line, *skipped_lines(self.gram.counts.skipped)]
        lines += [f"Only rows where {where}"] if where else []
        if kind:
            source = "" if weights == WEIGHTS else f": {weights}"
            total = f", standing for {counted(self.nobs, 'row')}" if kind == "frequency" else ""
            lines.append(f"{kind.capitalize()} weights{source}{total}")
        return lines

    def summary(self) -> Summary:
        rows = [(name, number(value)) for name, value in zip(self.names, self.coef, strict=True)]
        title = f"{self.title}: {self.formula}"
        return Summary(title, self._lead(), ("term", "estimate"), rows, (), self.notes)

    def to_dict(self) -> dict[str, Any]:
        """The attributes as `--json` prints them, with None for NaN."""
        values = {name: getattr(self, name) for name in self.reported}
        return {"estimator": self.estimator, "formula": self.formula, **plain(values)}

    def save(self, path: storage.StrPath) -> None:
        """Write a model file, atomically. It holds the Gram, but no rows."""
        storage.write(path, self.estimator, self.gram, self._settings())

    def _open(self, new: Any, unseen: str, options: Any, keep: Sequence[str] = ()) -> Rows:
        known = self._predictor.known(choice("unseen", unseen, ("error", "nan")) == "error")
        return new_rows(self.gram, known, new, options, keep=keep)

    def _predictions(self, rows: Rows, combinations: Floats) -> Predictions:
        """All rows' results. Bare arrays' are written in place, since their count is known."""
        height, predictor = min(combinations.shape[1], 2), self._predictor
        if isinstance(rows.source, SparseSource) and combinations is predictor.mean:
            means = predictor.sparse_means(rows.source)
            if means is not None:
                return Predictions(means[None])
        if isinstance(rows.source, ArraySource):
            values = np.empty((height, rows.source.rows))
            parts = list(
                rows.map(partial(_predict_in_place, predictor, rows, combinations, values))
            )
        else:
            parts = list(rows.map(partial(predictor.apply, rows.encoder, combinations)))
            pieces = [part.values for part in parts] or [np.empty((height, 0))]
            values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)
        warn_of_undetermined(sum(part.undetermined for part in parts))
        weights = [part.weights for part in parts if part.weights is not None]
        return Predictions(values, 0, np.concatenate(weights) if weights else None)

    def _for_each_row(self, rows: Rows, combinations: Floats, finish: Finish) -> Any:
        result = placed(self._predictor, rows, combinations, finish)
        return finish(self._predictions(rows, combinations)) if result is None else result

    def _interval_maker(self, kind: str, level: float) -> tuple[Floats, Any]:
        """The combinations to apply, and a function from their results to (low, high)."""
        raise GramianError(f"A {self.title.lower()} fit has no intervals; fit and bayes do.")

    @overload
    def predict(
        self, new: Any, *, unseen: str = ..., **options: Unpack[SourceOptions]
    ) -> Floats: ...

    @overload
    def predict(
        self,
        new: Any,
        *,
        out: storage.StrPath,
        keep: str | Sequence[str] = ...,
        interval: str | None = ...,
        level: float = ...,
        weights: Any = ...,
        unseen: str = ...,
        **options: Unpack[SourceOptions],
    ) -> None: ...

    def predict(
        self,
        new: Any,
        *,
        out: storage.StrPath | None = None,
        keep: str | Sequence[str] = (),
        interval: str | None = None,
        level: float = 0.95,
        weights: Any = None,
        unseen: str = "error",
        **options: Unpack[SourceOptions],
    ) -> Floats | None:
        """The fitted mean of each row of `new`, whose columns are matched by name.

        A row with a missing predictor gives NaN. So does one with a level that the fit never saw,
        if `unseen` is "nan". With `out`, a CSV or Parquet path, the rows are streamed there
        instead: the columns named in `keep`, `prediction`, and `low` and `high` if `interval` is
        "prediction" or "confidence". `weights` are the rows' precisions, for prediction intervals.
        """
        kept = kept_columns(out, keep, interval, weights)
        check_options(options, SourceOptions)
        rows = self._open(new, unseen, {**options, "weights": weights}, kept)
        if out is None:
            means: Floats = self._for_each_row(rows, self._predictor.mean, means_of)
            return means
        frames = prediction_frames([self._outputs("", interval, level)], rows, kept)
        write_frames(frames, out, rows.source)
        return None

    def _outputs(self, prefix: str, interval: str | None, level: float) -> Outputs:
        made = self._interval_maker(interval, level) if interval else (self._predictor.mean, None)
        names = ("prediction", "low", "high")[: 3 if interval else 1]
        return Outputs([prefix + name for name in names], self._predictor, *made)

    def _gram_of_new(self, new: Any, y: Any, options: Any, known: bool) -> Gram:
        """The Gram of other rows under this model, weighted by the fit's column of weights."""
        check_options(options)
        if isinstance(new, Gram):
            return new
        weights, kind = self.gram.recipe[:2]
        if "weights" not in options and weights not in (None, WEIGHTS):
            options = {**options, "weights": weights}
        levels = self._predictor.known() if known else None
        gram = self.gram if known or not has_first_column(self.gram, new) else self.gram.as_given()
        rows = new_rows(gram, levels, new, {"weight_kind": kind, **options}, y, True)
        return summarize_rows(rows, bool(options.get("exact")))

    def score(self, new: Any, y: Any = None, **options: Unpack[Options]) -> Score:
        """RMSE and R² on other rows: a source, arrays X and y, or a Gram of the same model."""
        other = self._gram_of_new(new, y, {"exact": True, **options}, True)
        other = other if other.formula.parts == self.gram.formula.parts else other.as_given()
        self.gram.require_same_model(other)
        score = self._predictor.score(other)
        if score is None:
            warn("The fit cannot determine all these rows, for it has aliased columns.")
        return score or Score(math.nan, math.nan)
