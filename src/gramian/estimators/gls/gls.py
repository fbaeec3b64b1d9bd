"""Generalised least squares: its function, settings and result."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, Unpack

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.base import Settings, immutable
from gramian.estimators.correlated import CorrelatedModel, Noise, checked_method, require_precisions
from gramian.estimators.gls.autoregression import GapSums
from gramian.estimators.gls.known import covariance_matrix, decorrelated, whitened_rows
from gramian.estimators.inputs import (
    refuse_parts,
    require_aligned,
    require_responses,
    rows_of,
    summarized,
    uses_lags,
)
from gramian.estimators.least_squares.error_options import requested_order
from gramian.estimators.least_squares.second_pass import (
    file_states,
    for_second_pass,
    require_repeatable,
    require_unchanged,
    without_ones,
)
from gramian.execution.open_data import executor_of
from gramian.gram.generalized import generalized_moments, orthonormal_columns
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import Predictor, least_squares_predictor
from gramian.gram.projection.whitening import whitening_of
from gramian.gram.solutions.solution import solve
from gramian.inference import distributions
from gramian.inference.panel import Panel
from gramian.io.codec import Document, decoded_fields, plain, require
from gramian.linalg.cross_products import cross_products, factor_of
from gramian.linalg.matrices import Floats, widened
from gramian.options import Data, RowKeywords, documented, options_of, refuses_alpha
from gramian.pickles import portable
from gramian.present.summary import Summary, number
from gramian.rows.order import Order
from gramian.threads import Threads

_NEED = "gls takes"


@portable
@dataclass(frozen=True)
class GlsSettings(Settings):
    method: str = "reml"
    order: Order | None = None
    """For AR(1) noise; None for a known covariance."""

    def __post_init__(self) -> None:
        vars(self)["method"] = checked_method(self.method)

    @classmethod
    def from_json(cls, saved: Document) -> GlsSettings:
        return cls(**decoded_fields(cls, saved))

    def solve(self, gram: Gram, threads: Threads) -> Gls:
        raise GramianError(
            "gls needs the rows themselves, to know which are correlated. So it takes no Gram, and "
            "its fits do not merge. Give it the formula and all the files at once."
        )


@immutable
class Gls(CorrelatedModel):
    """A fit by generalised least squares. Its likelihood and its tests are those of R's nlme."""

    settings: GlsSettings
    _correlation: tuple[float, float] = (math.nan, math.nan)
    """atanh(rho), and its standard error."""
    _scale: float = 1.0
    """A known covariance's mean variance."""

    estimator, title = "gls", "Generalised least squares"
    _reported = (*CorrelatedModel._reported, "rho")

    @property
    def method(self) -> str:
        """Which likelihood was maximised: "reml" or "ml"."""
        return self.settings.method

    @property
    def _parameters(self) -> int:
        return int(self.settings.order is not None)

    def _state(self, sums: bool) -> dict[str, object]:
        return super()._state(sums) | {"correlation": self._correlation, "scale": self._scale}

    def _require_sound(self) -> None:
        super()._require_sound()
        require(0 < self._scale < math.inf and not self._correlation[1] < 0, "a wrong correlation")

    @cached_property
    def _predictor(self) -> Predictor:
        return least_squares_predictor(self._solution.solution)

    @cached_property
    def sigma(self) -> float:
        """The noise's standard deviation; for a known covariance, its square multiplies that."""
        return self._usual_deviation / math.sqrt(self._scale)

    @property
    def rho(self) -> float:
        """The correlation of rows that are one period apart; NaN for a known covariance."""
        return math.tanh(self._correlation[0])

    @refuses_alpha
    def rho_interval(self, level: float = 0.95) -> Floats:
        """The pair (low, high), which is symmetric about atanh(rho).

        Parameters
        ----------
        level
            The coverage.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"y": [1, 3, 4, 4, 3, 3, 5, 8, 9, 9, 8, 9], "x": list(range(12))}
        >>> gr.gls("y ~ x", rows, ar=1, method="ml").rho_interval().round(2)
        array([-0.11,  0.8 ])
        """
        z, error = self._correlation
        half = distributions.critical_value(level, math.inf) * error
        return np.array([math.tanh(z - half), math.tanh(z + half)])

    @property
    def bic(self) -> float:
        """Schwarz's criterion; by REML, with the rows that the coefficients leave."""
        return math.log(self._free_rows) * (self.rank + self._parameters + 1) - 2 * self.loglik

    @cached_property
    def _cautions(self) -> list[str]:
        walk = (
            f"The likelihood rises all the way to rho = {self.rho:.0f}, so the noise has no mean "
            "to return to, and rho has no interval. The slopes hold, but the intercept and sigma "
            "mean little. Consider a model of the differences, as in diff(y) ~ diff(x)."
        )
        is_walk = bool(self.settings.order) and math.isnan(self._correlation[1])
        return self._solution.cautions() + [walk] * is_walk

    @property
    def _noise_rows(self) -> dict[str, float]:
        return {"AR(1) correlation": self.rho} if self.settings.order else {}

    @property
    def _heading(self) -> tuple[str, ...]:
        if (order := self.settings.order) is None:
            return (*super()._heading, "Noise: a known covariance")
        within = f" within {order.by}" if order.by else ""
        steps = f"in steps of {'one row' if order.step == 'row' else order.step} of {order.time}"
        how = steps if order.time else "by the rows' order, since no time= was given"
        return (*super()._heading, f"Noise: AR(1){within}, {how}")

    def summary(self) -> Summary:
        facts = [f"Residual standard deviation {number(self.sigma)}"]
        if self.settings.order:
            digits = 6 + max(int(-math.log10(np.fmax(1 - abs(self.rho), 1e-11))) - 2, 0)
            rho, low, high = (number(each, digits) for each in (self.rho, *self.rho_interval()))
            facts.insert(0, f"rho {rho}, 95% interval {low} to {high}")
        return self._coefficient_table(facts)._replace(lead=self._heading[1:])

    def to_dict(self) -> Document:
        return super().to_dict() | {"rho_interval": plain(self.rho_interval())}


def _checked_noise(ar: object, covariance: Data, weights: Data) -> None:
    if (ar is None) == (covariance is None):
        raise GramianError("gls takes either ar=1, for AR(1) noise, or a known covariance=.")
    if ar is not None and (isinstance(ar, bool) or not isinstance(ar, int | np.integer) or ar != 1):
        raise GramianError(
            f'ar must be 1, not {ar!r:.40}. For longer memory, use fit with se="hac".'
        )
    if covariance is not None and weights is not None:
        raise GramianError("A covariance holds each row's variance, so it takes no weights.")


@documented
def gls(
    data: Data,
    source: Data = None,
    /,
    *,
    ar: Literal[1] | None = None,
    time: Data = None,
    by: Data = None,
    step: str | float | None = None,
    covariance: Data = None,
    method: Literal["reml", "ml"] = "reml",
    **options: Unpack[RowKeywords],
) -> Gls:
    """Fit by generalised least squares, with AR(1) noise or a known covariance.

    Parameters
    ----------
    data, source
        A formula and a source, or arrays X and y.
    ar
        1, for noise whose correlation over k periods is rho to the power k.
    time
        The column of times, or an array. A period with no row is a gap. By default the rows are
        taken to be in order, one period apart.
    by
        The column of a panel's units, or an array. Different units are independent.
    step
        The length of a period, such as 2 or "1 month", or "row". By default the times show it.
    covariance
        The noise's covariance up to a factor: a dense or sparse matrix with a line for each row.
    method
        Maximise the restricted likelihood, whose rho has less bias, or the plain one.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"y": [1, 3, 4, 4, 3, 3, 5, 8, 9, 9, 8, 9], "x": list(range(12))}
    >>> round(gr.gls("y ~ x", rows, ar=1, method="ml").rho, 2)
    0.45
    """
    refuse_parts(data, "gls")
    if isinstance(by, list | tuple) and len(by) == 1 and isinstance(by[0], str):
        (by,) = by
    settings, parsed, order = (
        GlsSettings(method),
        options_of(options),
        {"time": time, "by": by, "step": step},
    )
    if isinstance(data, Gram):
        return settings.solve(data, Threads())
    _checked_noise(ar, covariance, parsed.weights)
    require_precisions(parsed.weight_kind, "gls", False)
    if uses_lags(data, parsed):
        parsed = options_of({**options, **order})
    elif ar is None and (given := [name for name, value in order.items() if value is not None]):
        raise GramianError(f"{given[0]}= is for AR(1) noise, and a known covariance needs none.")
    matrix = None if covariance is None else covariance_matrix(covariance)
    request = requested_order(None, None, *(order.values() if ar else [None] * 3))
    rows = rows_of(data, source, parsed, request.in_source).for_several_passes()
    require_responses(rows.encoder.formula)
    require_aligned(source if isinstance(data, str) else data, request.vectors)
    require_repeatable(rows.source, _NEED)
    files, threads = file_states(rows.source.paths), executor_of(parsed)
    gram = summarized(rows, data, parsed)
    ordinary, rows = (
        solve(gram, None, True, threads),
        for_second_pass(gram, without_ones(rows, gram), request),
    )
    columns = orthonormal_columns(ordinary)
    whitening = whitening_of(ordinary, rows.encoder, bool(parsed.exact))
    correlation, scale = (math.nan, math.nan), 1.0
    try:
        if matrix is None:
            panel = Panel(rows, whitening, request.errors.order)
            sums = panel.read(partial(GapSums, whitening)).closed()
            correlation = sums.maximum(settings.method == "reml")
            products, log_volumes = sums.at(np.array(correlation[:1]))
            products, log_volume = widened(products[0]), float(log_volumes[0])
            settings = replace(settings, order=request.errors.order._replace(step=panel.step))
        else:
            values, log_volume, scale = decorrelated(
                matrix, *whitened_rows(rows, whitening), gram.counts.read
            )
            products = cross_products(values)
    finally:
        require_unchanged(files, _NEED)
    root = np.ascontiguousarray(factor_of(products, 0.0).lower)
    noise = Noise(generalized_moments(ordinary, columns, root), log_volume)
    return Gls(gram, settings, threads, noise, correlation, scale)._solved()
