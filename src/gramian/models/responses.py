"""Least squares for several responses, which share one pass and one factorisation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from gramian.errors import unknown_name
from gramian.gram import storage
from gramian.models.options import SourceOptions, check_options, refuses_alpha
from gramian.models.placing import as_columns
from gramian.models.streaming import kept_columns, prediction_frames
from gramian.solvers.least_squares import Solution
from gramian.sources import fork
from gramian.sources.arrays import is_bare
from gramian.sources.foreign import is_dask
from gramian.sources.tables import as_table
from gramian.sources.writing import write_frames

if TYPE_CHECKING:
    import polars as pl

    from gramian.models.least_squares import Fit

_SHARED = ("names", "nobs", "dropped", "dropped_by", "rank", "df_resid", "condition", "aliased")
_SHARED += ("se", "clusters")  # type: ignore[assignment]
_STACKED = ("coef", "stderr", "t", "p", "sse", "sigma", "sigma2_ml", "r2", "r2_adj", "f", "f_p")
_STACKED += ("loglik", "aic", "bic")  # type: ignore[assignment]


class Fits(Mapping[str, "Fit"]):
    """A `Fit` for each response, by name.

    The attributes of a `Fit` are here too: `coef` has a column for each response, `r2` an entry.
    """

    estimator = "least_squares"

    def __init__(self, solution: Solution, make: Callable[[int], Fit], robust: bool) -> None:
        self._solution, self._make, self._robust = solution, make, robust
        self.gram = gram = solution.gram
        self.responses = tuple(node.label for node in gram.formula.responses)
        self._made: dict[str, Fit] = {}

    def __getitem__(self, response: str) -> Fit:
        if response not in self.responses:
            raise KeyError(str(unknown_name("response", response, self.responses, "this fit")))
        if response not in self._made:
            self._made[response] = self._make(self.responses.index(response))
        return self._made[response]

    def __iter__(self) -> Iterator[str]:
        return iter(self.responses)

    def __len__(self) -> int:
        return len(self.responses)

    def __getattr__(self, name: str) -> Any:
        if name in _SHARED:
            return getattr(self[self.responses[0]], name)
        if name == "coef" or (name == "stderr" and not self._robust):
            return self._solution.every_response[name == "stderr"]
        if name in _STACKED:
            return np.stack([getattr(fit, name) for fit in self.values()], axis=-1)
        raise AttributeError(f"Several fits have no {name}; pick one response, as in fits['y1'].")

    @refuses_alpha(1)
    def table(self, level: float = 0.95) -> pl.DataFrame:
        """Every response's table, under one another, with the column `response` in front."""
        polars = fork.polars()
        frame: pl.DataFrame = polars.concat(
            fit.table(level=level).select(polars.lit(name).alias("response"), polars.all())
            for name, fit in self.items()
        )
        return frame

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
    ) -> Any:
        """A row for each row of `new`, and a column for each response.

        With `out` it writes as `Fit.predict` does, with the response before each column's name.
        """
        kept = kept_columns(out, keep, interval, weights)
        check_options(options, SourceOptions)
        rows = self[self.responses[0]]._open(new, unseen, {**options, "weights": weights}, kept)
        if out is None and (is_bare(rows.source) or is_dask(new) or as_table(new) is not None):
            return as_columns([f.predict(new, unseen=unseen, **options) for f in self.values()])
        outputs = [fit._outputs(f"{name}_", interval, level) for name, fit in self.items()]
        frames = prediction_frames(outputs, rows, kept)
        if out is None:
            return np.concatenate([frame.to_numpy() for frame in frames])
        return write_frames(frames, out, rows.source)

    def to_dict(self) -> dict[str, Any]:
        return {name: fit.to_dict() for name, fit in self.items()}

    def save(self, path: storage.StrPath) -> None:
        settings = self[self.responses[0]]._settings()
        if settings["sandwiches"]:
            settings["sandwiches"] = [fit._settings()["sandwiches"][0] for fit in self.values()]
        storage.write(path, self.estimator, self.gram, settings)

    def to_html(self) -> str:
        return "\n".join(fit.to_html() for fit in self.values())

    def to_markdown(self) -> str:
        return "\n".join(fit.to_markdown() for fit in self.values())

    def to_latex(self) -> str:
        return "\n".join(fit.to_latex() for fit in self.values())

    def _repr_html_(self) -> str:
        return self.to_html()

    def __repr__(self) -> str:
        return "\n\n\n".join(map(repr, self.values()))
