"""What every fitted result shares: its settings, its predictions and its file.

A result is a Gram and `Settings`, and all else is worked out from those on first use. A model file
also holds the values that `_stored` names, so that loading solves nothing.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import (
    TYPE_CHECKING,
    ClassVar,
    Literal,
    Self,
    Unpack,
    dataclass_transform,
    overload,
)

import numpy as np

from gramian.errors import GramianError, warn
from gramian.estimators.new_rows import new_rows
from gramian.execution.rows import Rows
from gramian.gram.counts import Counts, Recipe, RowAccount
from gramian.gram.gram import Gram
from gramian.gram.model_file import write_document
from gramian.gram.projection.predictor import Predictor
from gramian.inference.predictions import (
    Outputs,
    as_columns,
    for_each_row,
    means_of,
    prediction_frames,
)
from gramian.io.codec import Document, encoded
from gramian.io.foreign import is_dask
from gramian.io.memory.arrays import is_bare
from gramian.io.memory.tables import as_table
from gramian.io.output import StrPath, write_frames
from gramian.linalg.matrices import Floats
from gramian.options import (
    Data,
    IntervalKind,
    Names,
    Options,
    SourceKeywords,
    Unseen,
    WeightedKeywords,
    column_names,
    documented,
    options_of,
)
from gramian.pickles import VERSION, Kind, reduced
from gramian.present.printable import Sections
from gramian.threads import Threads

_OTHER_LIBRARIES_NAMES = {
    **dict.fromkeys(("params", "coef_", "intercept_", "coefficients"), 'coef, table() or fit["x"]'),
    **dict.fromkeys(("fittedvalues", "fitted_values"), "fitted(source): a fit holds no rows"),
    **dict.fromkeys(("bse", "std_errors", "std_error"), "stderr"),
    **dict.fromkeys(("tvalues", "tstats"), "t"),
    **dict.fromkeys(("pvalues", "p_values", "pvalue"), "p"),
    **dict.fromkeys(("t_test", "lincom", "nlcom"), "estimate"),
    **dict.fromkeys(("f_test", "wald_test"), "test"),
    **dict.fromkeys(("get_margeff", "margins"), "slopes"),
    **dict.fromkeys(("emmeans", "lsmeans"), "means"),
    **dict.fromkeys(("iplot", "coefplot"), "plot"),
    "confint": "conf_int",
    "resid": "residuals(source): a fit holds no rows",
    "rsquared": "r2",
    "rsquared_adj": "r2_adj",
    "fvalue": "f",
    "f_pvalue": "f_p",
    "llf": "loglik",
    "ssr": "sse",
    "cov_params": "vcov",
    "get_prediction": "interval",
    "get_influence": "influence",
    "fixef": "effects",
    **dict.fromkeys(("ranef", "blups"), "random_effects"),
    **dict.fromkeys(("VarCorr", "cov_re", "vcomp"), "variances"),
    "fe_params": "coef",
    "tidy": "table",
}


class Settings(ABC):
    """What an estimator was asked, as a frozen dataclass of plain, checked values."""

    @abstractmethod
    def solve(self, gram: Gram, threads: Threads) -> Result: ...

    @classmethod
    def from_json(cls, saved: Document) -> Self:
        return cls(**saved)

    @property
    def request(self) -> Document:
        """Only results with the same request merge."""
        return dict(encoded(self))


def _refuse_change(result: object, name: str, value: object) -> None:
    raise AttributeError(f"A fitted model is immutable; {name} cannot be set.")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def immutable(kind: Kind) -> Kind:
    """A frozen dataclass that prints itself, and says in plain words why it cannot be changed."""
    dataclass(frozen=True, eq=False, repr=False)(kind).__setattr__ = _refuse_change  # type: ignore[assignment]
    return kind


@immutable
class Result(RowAccount, Sections):
    """One model, or one for each response. It is immutable, and holds no rows."""

    gram: Gram
    """The summary of the rows, which adds to others and which any estimator can fit."""
    settings: Settings
    """What the estimator was asked."""
    _threads: Threads = field(default_factory=Threads, metadata={"saved": False})

    estimator: ClassVar[str]
    """The name in model files."""

    def __post_init__(self) -> None:
        if self.gram.formula.random and self.estimator != "mixed":
            raise GramianError(f"{self.formula} has random effects, so only mixed can fit it.")
        if self.gram.formula.effects:
            vars(self)["gram"] = self.gram.absorbed(self._threads)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if hasattr(type(self), name):  # a property raised, and its error is the one to show
                return object.__getattribute__(self, name)
            raise AttributeError(self._lacking(name), name=name, obj=self)

    def _lacking(self, name: str) -> str:
        ours = _OTHER_LIBRARIES_NAMES.get(name, "")
        hint = f" Use {ours}." if hasattr(type(self), re.split(r"\W", ours)[0]) else ""
        return f"A {type(self).__name__} has no {name!r}.{hint}"

    def _with(self, **known: object) -> Self:
        """With these cached values known already."""
        vars(self).update(known)
        return self

    @property
    def _outline(self) -> Gram:
        """The formula and the account of the rows, which a fit made without a Gram has too."""
        return self.gram

    @property
    def _account(self) -> tuple[Counts, Recipe]:
        return self._outline.counts, self._outline.recipe

    @property
    def formula(self) -> str:
        """The model in R's notation."""
        return self._outline.formula.text

    @property
    def absorbed(self) -> dict[str, int]:
        """How many levels each absorbed effect has."""
        within, effects = self._outline.within, self._outline.formula.effects
        return dict(
            zip((each.label for each in effects), within.levels if within else (), strict=True)
        )

    @property
    def singletons(self) -> int:
        """The rows dropped for being alone in a level of an absorbed effect."""
        return self._outline.singletons

    @abstractmethod
    def _outputs(self, interval: str | None, level: float) -> list[Outputs]:
        """For each response, how to predict it."""

    @abstractmethod
    def _results(self, sums: bool, complete: bool, links: bool) -> list[Document]:
        """For each response, what a file holds beside the Gram and the settings."""

    def _open(
        self,
        predictor: Predictor,
        new: Data,
        unseen: str,
        options: Options,
        keep: Sequence[str] = (),
    ) -> Rows:
        known = predictor.known().with_policy(unseen)
        return new_rows(self.gram, known, new, options, keep=keep)

    @overload
    def predict(
        self, new: Data, *, unseen: Unseen = ..., **options: Unpack[SourceKeywords]
    ) -> Floats: ...

    @overload
    def predict(
        self,
        new: Data,
        *,
        out: StrPath,
        keep: Names = ...,
        interval: IntervalKind | None = ...,
        level: float = ...,
        unseen: Unseen = ...,
        **options: Unpack[WeightedKeywords],
    ) -> None: ...

    @documented
    def predict(
        self,
        new: Data,
        *,
        out: StrPath | None = None,
        keep: Names = (),
        interval: Literal["prediction", "confidence"] | None = None,
        level: float = 0.95,
        unseen: Literal["error", "nan", "reference"] = "error",
        **options: Unpack[WeightedKeywords],
    ) -> Floats | None:
        """The fitted mean of each row; for several responses, a column for each.

        A row with a missing predictor gives NaN. `weights` are the new rows' precisions, for
        prediction intervals.

        Parameters
        ----------
        new
            The rows. Their columns are matched by name.
        out
            A CSV or Parquet path. The rows are streamed there, and nothing is returned.
        keep
            Columns to copy to `out`, before the column `prediction`.
        interval
            Also write the columns `low` and `high` to `out`.
        level
            The intervals' coverage.
        unseen
            Stop at a level that the fit never saw, give NaN, or take it for the reference level.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> gr.fit("y ~ x", rows).predict({"x": [7, 8]}).round(2)
        array([14.16, 16.18])
        """
        kept, parsed = column_names("keep", keep), options_of(options, WeightedKeywords)
        if out is None and (kept or interval):
            raise GramianError("keep= and interval= need out=. In memory, use the method interval.")
        if parsed.weights is not None and interval != "prediction":
            raise GramianError("Weights matter only to prediction intervals.")
        return self._predicted(new, out, kept, interval, level, unseen, parsed)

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
        outputs = self._outputs(interval, level)
        rows = self._open(outputs[0].predictor, new, unseen, options, kept)
        if out is not None:
            write_frames(prediction_frames(outputs, rows, kept), out, rows.source)
            return None
        if len(outputs) == 1:
            return for_each_row(outputs[0].predictor, rows, outputs[0].combinations, means_of)
        if is_bare(rows.source) or is_dask(new) or as_table(new) is not None:
            return as_columns(outputs, rows)
        return np.concatenate([frame.to_numpy() for frame in prediction_frames(outputs, rows, ())])

    def save(self, path: StrPath, *, sums: bool | None = None) -> None:
        """Write a model file, atomically.

        Parameters
        ----------
        path
            The file to write.
        sums
            Whether to keep the Gram's sums and the covariance, which `merge`, `interval` and tests
            need. By default they are kept unless they would spell out a single row. The links
            between absorbed levels, which `merge` needs too, are kept only if this is True.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> import tempfile
        >>> path = tempfile.mkdtemp() + "/model.json"
        >>> gr.fit("y ~ x", rows).save(path)
        >>> gr.load(path).coef.round(2)
        array([0.04, 2.02])
        """
        keeps = not self.gram.spells_out_a_row if sums is None else bool(sums)
        if sums:
            self.gram.require_rows()
        write_document(path, self._document(keeps, complete=True, links=bool(sums)))
        if sums is None and not keeps:
            warn(
                f"{path} has the table and can predict, but lacks the sums and the covariance, "
                "which would spell out a single row. To merge it or to give intervals, save it "
                "with sums=True (--save-sums)."
            )

    def _document(self, sums: bool, complete: bool, links: bool = True) -> Document:
        gram = self.gram if links else replace(self.gram, by_level=None)
        return {
            "estimator": self.estimator,
            "results": self._results(sums, complete, links),
            "settings": encoded(self.settings),
            "gram": encoded(gram if sums else gram.without_sums()),
        }

    def __reduce__(self) -> tuple[object, ...]:
        document = self._document(sums=True, complete=False)
        return reduced("from_document", document={"version": VERSION, **document})
