"""Least squares, which under Gaussian noise is maximum likelihood."""

from __future__ import annotations

from typing import Literal, Protocol, Unpack, overload

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.inputs import (
    gram_of,
    refuse_parts,
    require_aligned,
    require_responses,
    rows_of,
    summarized,
    uses_lags,
)
from gramian.estimators.least_squares.error_options import ErrorRequest, requested_errors
from gramian.estimators.least_squares.responses import Fits
from gramian.estimators.least_squares.result import Fit, FitSettings
from gramian.estimators.least_squares.second_pass import (
    file_states,
    require_repeatable,
    require_unchanged,
    without_ones,
)
from gramian.execution.open_data import executor_of
from gramian.gram.gram import Gram
from gramian.inference.sandwich import RobustKind
from gramian.options import Data, Options, RowKeywords, documented, options_of
from gramian.threads import Threads

_Vector = np.ndarray[tuple[int], np.dtype[np.generic]]
_Columns = np.ndarray[tuple[int, int], np.dtype[np.generic]]


class _Matrix(Protocol):
    @property
    def shape(self) -> object: ...


class _Frame(Protocol):
    @property
    def columns(self) -> object: ...


class FitKeywords(RowKeywords, total=False):
    """The keywords of `fit`, for its overloads."""

    rank_tol: float | None
    se: Literal["classical", RobustKind] | None
    cluster: Data
    lags: int | None
    time: Data
    by: Data
    step: str | float | None


def _robust_fit(
    data: Data, source: Data, settings: FitSettings, request: ErrorRequest, options: Options
) -> Fit | Fits:
    if isinstance(data, Gram):
        sampled = data.recipe.weight_kind == "sampling"
        hint = ' Sampling weights imply them; se="classical" does without.' if sampled else ""
        raise GramianError(
            "Robust standard errors need the rows again, and a Gram holds none. Give fit the "
            f"formula and the source.{hint}"
        )
    rows = rows_of(data, source, options, request.in_source).for_several_passes()
    require_responses(rows.encoder.formula, several=True)
    require_aligned(source if isinstance(data, str) else data, request.vectors)
    require_repeatable(rows.source)
    files = file_states(rows.source.paths)
    gram, threads = summarized(rows, data, options), executor_of(options)
    classical, rows = _unsolved(gram, settings, threads), without_ones(rows, gram)
    try:
        return classical._with_errors(rows, request)._warned()
    finally:
        require_unchanged(files)


def _unsolved(gram: Gram, settings: FitSettings, threads: Threads) -> Fit | Fits:
    return (Fits if len(gram.formula.responses) > 1 else Fit)(gram, settings, threads)


@overload
def fit(data: _Matrix, source: _Vector, /, **options: Unpack[FitKeywords]) -> Fit: ...


@overload
def fit(  # type: ignore[overload-overlap]
    data: _Matrix, source: _Columns | _Frame, /, **options: Unpack[FitKeywords]
) -> Fits: ...


@overload
def fit(data: Data, source: Data = None, /, **options: Unpack[FitKeywords]) -> Fit: ...


@overload
def fit(formula: str, *, data: Data, **options: Unpack[FitKeywords]) -> Fit: ...


@documented  # type: ignore[misc]  # which takes formula= and data=
def fit(
    data: Data,
    source: Data = None,
    /,
    *,
    rank_tol: float | None = None,
    se: Literal["classical", "hc0", "hc1", "hc2", "hc3", "hac", "dk", "cluster", "cr3"]
    | None = None,
    cluster: Data = None,
    lags: int | None = None,
    time: Data = None,
    by: Data = None,
    step: str | float | None = None,
    **options: Unpack[RowKeywords],
) -> Fit | Fits:
    """Fit by least squares. The result is a `Fit`, or for several responses `Fits`.

    Parameters
    ----------
    data, source
        A formula and a source, arrays X and y, or a Gram alone. A formula may go on to absorbed
        effects and to instruments: "y ~ x | firm + year | d ~ z". Or name them: formula= and data=.
    rank_tol
        Leave out a column if earlier ones explain all but this share of its spread. By default,
        only if they explain it but for rounding.
    se
        The standard errors: "hc0" to "hc3" allow for unequal variance, and "hac" (Newey-West) for
        serial correlation too. "dk" (Driscoll-Kraay) also allows for shocks that a panel's units
        share, and "cr3" is the jackknife over `cluster`. Robust errors take a second pass.
    cluster
        One or two columns, within whose values the rows may be correlated.
    lags
        How many periods back "hac" or "dk" looks; by default it grows with the data.
    time, by
        The rows' times and a panel's units: for lag, lead and diff, and for "hac" and "dk".
    step
        The length of a period, such as 2 or "1 month"; "row" closes up gaps in time.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> fit = gr.fit("y ~ x", rows, se="hc3")
    >>> fit.coef.round(2), fit.stderr.round(2)
    (array([0.04, 2.02]), array([0.46, 0.14]))
    """
    refuse_parts(data, "fit", effects=False, instruments=False)
    parsed, order = options_of(options), {"time": time, "by": by, "step": step}
    if lagged := uses_lags(data, parsed):
        parsed = options_of({**options, **order})
    settings = FitSettings(rank_tol, bool(parsed.exact))
    weight_kind = data.recipe.weight_kind if isinstance(data, Gram) else parsed.weight_kind
    if request := requested_errors(se, cluster, lags, order, weight_kind == "sampling", lagged):
        return _robust_fit(data, source, settings, request, parsed)
    gram = gram_of(data, source, parsed, several=True)
    return _unsolved(gram, settings, executor_of(parsed))._solved()
