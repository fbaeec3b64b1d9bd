"""Least squares for several responses, which share one pass and one factorisation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import field
from functools import cached_property
from typing import Generic, TypeVar, cast

import numpy as np

from gramian.errors import unknown_name
from gramian.estimators.base import Result, immutable
from gramian.estimators.least_squares.error_options import ErrorRequest
from gramian.estimators.least_squares.result import Fit, FitSettings, fit_of
from gramian.execution.rows import Rows
from gramian.gram.solutions.solution import Solution, solve
from gramian.inference.predictions import Outputs
from gramian.inference.sandwich import Sandwich
from gramian.io.codec import Document
from gramian.io.lazy_polars import pl
from gramian.linalg.matrices import Floats, frozen
from gramian.options import refuses_alpha
from gramian.present.summary import Summary

Value = TypeVar("Value")


class _OfEachFit(Generic[Value]):
    """An attribute of `Fit`: stacked along a last axis, or the one value that all fits share."""

    def __init__(self, stacked: bool) -> None:
        self._stacked = stacked

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, self.__doc__ = name, getattr(Fit, name).__doc__

    def __get__(self, fits: Fits | None, owner: type) -> Value:
        if fits is None:
            return cast(Value, self)
        if self._stacked:
            return cast(Value, np.stack([getattr(fit, self._name) for fit in fits.values()], -1))
        return cast(Value, getattr(fits[fits.responses[0]], self._name))


@immutable
class Fits(Result, Mapping[str, Fit]):
    """A `Fit` for each response, by name.

    The attributes of a `Fit` are here too: `coef` has a column for each response, `r2` an entry.
    """

    settings: FitSettings
    _sandwiches: tuple[Sandwich | None, ...] = ()
    _made: dict[int, Fit] = field(default_factory=dict)

    estimator = "least_squares"
    names = _OfEachFit[tuple[str, ...]](stacked=False)
    rank = _OfEachFit[int](stacked=False)
    df_resid = _OfEachFit[int](stacked=False)
    condition = _OfEachFit[float](stacked=False)
    aliased = _OfEachFit[dict[str, tuple[str, ...]]](stacked=False)
    se = _OfEachFit[str](stacked=False)
    clusters = _OfEachFit[dict[str, int]](stacked=False)
    t, p, sse, sigma, sigma2_ml, r2 = (_OfEachFit[Floats](stacked=True) for _ in range(6))
    r2_adj, f, f_p, loglik, aic, bic = (_OfEachFit[Floats](stacked=True) for _ in range(6))
    r2_within = _OfEachFit[Floats](stacked=True)

    @cached_property
    def _solution(self) -> Solution:
        return solve(self.gram, self.settings.rank_tol, self.settings.exact, self._threads)

    def _warned(self) -> Fits:
        self[self.responses[0]]._warned()
        return self

    _solved = _warned

    def _with_errors(self, rows: Rows, request: ErrorRequest) -> Fits:
        fits = [fit._with_errors(rows, request) for fit in self.values()]
        return Fits(self.gram, fits[0].settings, self._threads, _made=dict(enumerate(fits)))

    @property
    def _share_a_solution(self) -> bool:
        return len(self._made) < len(self) and not self.gram.formula.instruments

    def _lacking(self, name: str) -> str:
        return f"Several fits have no {name}; pick one response, as in fits[{self.responses[0]!r}]."

    @cached_property
    def responses(self) -> tuple[str, ...]:
        """The responses' names."""
        return tuple(node.label for node in self.gram.formula.responses)

    @cached_property
    def coef(self) -> Floats:
        """A row for each of `names`, and a column for each response."""
        if self._share_a_solution:
            return self._solution.every_response[0]
        return frozen(np.stack([fit.coef for fit in self.values()], axis=1))

    @cached_property
    def stderr(self) -> Floats:
        """The standard errors, in the shape of `coef`."""
        if self._share_a_solution and self.settings.errors is None:
            return self._solution.every_response[1]
        return frozen(np.stack([fit.stderr for fit in self.values()], axis=1))

    def __getitem__(self, response: str) -> Fit:
        if response not in self.responses:
            raise KeyError(str(unknown_name("response", str(response), self.responses, "this fit")))
        number = self.responses.index(response)
        if number not in self._made and self.gram.formula.instruments:
            self._made[number] = Fit(self.gram.for_response(number), self.settings, self._threads)
        elif number not in self._made:
            sandwich = self._sandwiches[number] if self._sandwiches else None
            self._made[number] = fit_of(
                self._solution.for_response(number), self.settings, sandwich
            )
        return self._made[number]

    def __iter__(self) -> Iterator[str]:
        return iter(self.responses)

    def __len__(self) -> int:
        return len(self.responses)

    @refuses_alpha
    def table(self, level: float = 0.95) -> pl.DataFrame:
        """Every response's table, under one another, with the column `response` in front.

        Parameters
        ----------
        level
            The intervals' coverage.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> rows["z"] = [2, 7, 1, 8, 2, 8]
        >>> gr.fit("cbind(y, z) ~ x", rows).table()["response"].to_list()
        ['y', 'y', 'z', 'z']
        """
        return pl.concat(
            fit.table(level=level).select(pl.lit(name).alias("response"), pl.all())
            for name, fit in self.items()
        )

    def to_dict(self) -> Document:
        return {name: fit.to_dict() for name, fit in self.items()}

    def _summaries(self) -> list[Summary]:
        return [fit.summary() for fit in self.values()]

    def _results(self, sums: bool, complete: bool, links: bool) -> list[Document]:
        return [fit._results(sums, complete, links)[0] for fit in self.values()]

    def _outputs(self, interval: str | None, level: float) -> list[Outputs]:
        outputs = {response: fit._outputs(interval, level)[0] for response, fit in self.items()}
        return [
            each._replace(names=[f"{response}_{name}" for name in each.names])
            for response, each in outputs.items()
        ]
