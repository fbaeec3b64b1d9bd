"""Bayesian linear regression, with the posterior in closed form."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Unpack

import numpy as np

from gramian.errors import GramianError, counted, listed, warn
from gramian.estimators.base import Settings, immutable
from gramian.estimators.bayes.posterior import Conjugate, Noise, conjugate_posterior, flat_posterior
from gramian.estimators.bayes.priors import GaussianPrior, NormalInverseGamma, Prior
from gramian.estimators.inputs import gram_of, refuse_parts
from gramian.estimators.model import ModelWithIntervals
from gramian.estimators.ridge.criteria import penalty_by_evidence
from gramian.execution.open_data import executor_of
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import Predictor
from gramian.gram.solutions.centred import Centred, centred_of
from gramian.gram.solutions.shrinkage import scaled_penalties, shrink
from gramian.gram.solutions.solution import solve
from gramian.gram.solutions.spectrum import spectrum_of
from gramian.inference.intervals import Intervals
from gramian.io.chunk import StandIn
from gramian.io.codec import Document
from gramian.linalg.lapack import one_thread
from gramian.linalg.matrices import Floats, frozen, row_products
from gramian.options import Data, Keywords, documented, options_of, whole
from gramian.pickles import portable
from gramian.present.summary import Summary, number
from gramian.threads import Threads


def _require_rows(gram: Gram, free: int) -> None:
    if gram.nobs <= free:
        raise GramianError(
            f"With {counted(gram.nobs, 'row')} and {counted(free, 'free coefficient')}, nothing is "
            "known of the noise. Give more rows, a GaussianPrior, or a NormalInverseGamma prior "
            "with a shape and a scale."
        )


@portable
@dataclass(frozen=True)
class BayesSettings(Settings):
    prior: Prior | Literal["flat"] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.prior, Prior | None) or str(self.prior) == "flat"):
            raise GramianError(
                'prior must be a GaussianPrior, a NormalInverseGamma, "flat" or None, '
                f"not {self.prior!r:.60}."
            )

    def to_json(self) -> Document:
        return {"prior": self.prior.to_dict() if isinstance(self.prior, Prior) else self.prior}

    @classmethod
    def from_json(cls, saved: Document) -> BayesSettings:
        if not isinstance(prior := saved["prior"], dict):
            return cls(prior)
        kinds = {kind.kind: kind for kind in (GaussianPrior, NormalInverseGamma)}
        return cls(kinds[prior["kind"]](**{k: v for k, v in prior.items() if k != "kind"}))

    def solve(self, gram: Gram, threads: Threads) -> Posterior:
        if gram.recipe.weight_kind == "sampling":
            raise GramianError(
                "Sampling weights have no likelihood, and so no posterior. Use fit, whose robust "
                "errors allow for them."
            )
        return Posterior(gram, self, threads)._solved()


@immutable
class Posterior(ModelWithIntervals):
    """The coefficients' posterior: multivariate Student, or normal if the noise is known."""

    settings: BayesSettings

    estimator, title = "bayes", "Bayesian posterior"
    _stored = (
        *ModelWithIntervals._stored,
        "_scales",
        "stderr",
        "sigma",
        "log_evidence",
        "chosen_penalty",
    )
    _reported = ("stderr", "vcov", "sigma", "df", "log_evidence", "chosen_penalty")

    @property
    def prior(self) -> Prior | str | None:
        """The prior that was given; None for the default one."""
        return self.settings.prior

    @cached_property
    def _centred(self) -> Centred:
        return centred_of(self.gram)

    @cached_property
    def chosen_penalty(self) -> float | None:
        """For the default prior, σ² over the variance of a standardised slope; else None."""
        if self.prior is not None:
            return None
        return penalty_by_evidence(spectrum_of(self._centred, True, None, self._threads))

    @cached_property
    def _solution(self) -> Conjugate:
        gram, prior, threads = self.gram, self.prior, self._threads
        if isinstance(prior, str):
            solution = solve(gram, None, False, threads)
            _require_rows(gram, solution.rank + gram.absorbed_rank)
            return flat_posterior(solution)
        if prior is None:
            penalties = scaled_penalties(self._centred, self.chosen_penalty or 0.0, True)
            mode, noise = shrink(self._centred, penalties, None, threads), Noise()
        else:
            mode, noise = prior._mode(gram, threads), prior._noise
        if noise == Noise():
            _require_rows(gram, mode.centred.free)
        if mode.undetermined:
            raise GramianError(
                f"Earlier columns explain {listed(mode.undetermined)}, and the prior is too wide "
                "to settle the matter in 30 digits. Give it a smaller variance."
            )
        return conjugate_posterior(mode, noise)

    @documented
    def update(self, new: Data, y: Data = None, **options: Unpack[Keywords]) -> Posterior:
        """The posterior after further rows.

        It equals one fit on all the rows, so the default prior's strength is chosen afresh, and
        the fit's `where` applies unless another, or None, is given.

        Parameters
        ----------
        new, y
            A source, arrays X and y, or a Gram.

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> gr.bayes("y ~ x", rows).update({"x": [7, 8], "y": [13.6, 16.4]}).nobs
        8
        """
        inherited = None if "where" in options or isinstance(new, Gram) else self.gram.recipe.where
        inherited = None if isinstance(inherited, StandIn) else inherited
        added = self._gram_of_new(new, y, {"where": inherited, **options}, False)
        if inherited and not added.nobs:
            warn(f"No new row meets the fit's condition {inherited}. To use all, pass where=None.")
        return self.settings.solve(self.gram + added, self._threads)

    @cached_property
    def coef(self) -> Floats:
        """The posterior mean, which is also its mode."""
        return frozen(self._solution.coef)

    @property
    def df(self) -> float:
        """The Student distributions' degrees of freedom; infinite if the noise is known."""
        return float(self._degrees)

    @cached_property
    def sigma(self) -> float:
        """The noise's standard deviation if it is known, and else E[1/σ²] to the power -1/2."""
        return self._solution.sigma

    @cached_property
    def log_evidence(self) -> float:
        """log p(y | X), the likelihood averaged over the prior; NaN for the flat prior."""
        return self._solution.log_evidence

    @property
    def _widening(self) -> float:
        """A Student distribution's standard deviation over its scale."""
        return 1 / math.sqrt(1 - 2 / self.df) if self.df > 2 else math.nan

    @cached_property
    def stderr(self) -> Floats:
        """Posterior standard deviations; NaN where `df` is 2 or less."""
        return frozen(self._scales * self._widening)

    @cached_property
    def vcov(self) -> Floats:
        """The posterior covariance. For predictions use `interval`, which keeps its digits."""
        root = self._solution.root * (self.sigma * self._widening)
        with np.errstate(over="ignore", invalid="ignore"):
            return frozen(row_products(root, Threads()))

    def sample(self, count: int, seed: int | None = None, *, with_noise: bool = False) -> Floats:
        """Draws of the coefficients, a row each.

        Parameters
        ----------
        count
            How many.
        seed
            For NumPy's generator.
        with_noise
            Add a last column of σ².

        Examples
        --------
        >>> import gramian as gr
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
        >>> gr.bayes("y ~ x", rows).sample(1000, seed=0).shape
        (1000, 2)
        """
        count, root = whole("count", count, 0), self._solution.root
        rng = np.random.default_rng(None if seed is None else whole("seed", seed, 0))
        sigmas = np.full((count, 1), self.sigma)
        if math.isfinite(self.df):
            sigmas *= np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        normals = rng.standard_normal((count, root.shape[1]))
        with one_thread():
            draws: Floats = self.coef + sigmas * (normals @ root.T)
        return np.hstack([draws, sigmas**2]) if with_noise else draws

    @cached_property
    def _degrees(self) -> float:
        return self._solution.degrees

    @cached_property
    def _scales(self) -> Floats:
        return np.asarray(self.sigma * np.hypot.reduce(np.abs(self._solution.root), axis=1))

    @cached_property
    def _predictor(self) -> Predictor:
        return self._solution.predictor

    @cached_property
    def _intervals(self) -> Intervals:
        self._require_no_effects()
        return Intervals.of(self._predictor, self._solution.whitener, self.sigma, self.df)

    @cached_property
    def _cautions(self) -> list[str]:
        if not (aliased := [self.names[j] for j in np.flatnonzero(np.isnan(self.coef))]):
            return []
        return [
            f"Collinear columns: earlier ones explain {listed(aliased)}, which the flat prior "
            "cannot settle. Each is aliased: left out, with NaN. Any other prior keeps them."
        ]

    def _columns(self, level: float) -> dict[str, Floats]:
        low, high = self.conf_int(level=level).T
        return {"estimate": self.coef, "std_error": self.stderr, "conf_low": low, "conf_high": high}

    def _prior_in_words(self) -> str:
        if self.chosen_penalty is not None:
            penalty = number(self.chosen_penalty)
            return f"Prior: Gaussian on standardised slopes; evidence chose the penalty {penalty}"
        kinds = {GaussianPrior: "Gaussian", NormalInverseGamma: "normal-inverse-gamma"}
        return f"Prior: {kinds.get(type(self.prior), 'flat')}"

    def summary(self) -> Summary:
        columns = zip(self.names, *self._columns(0.95).values(), strict=True)
        rows = [(name, *map(number, values)) for name, *values in columns]
        certainty = "known" if math.isinf(self.df) else f"on {self.df:,.10g} degrees of freedom"
        facts = [
            self._prior_in_words(),
            f"Noise standard deviation {number(self.sigma)}, {certainty}",
            f"Log evidence {number(self.log_evidence)}",
        ]
        header = ("term", "mean", "std. dev.", "2.5%", "97.5%")
        return self._summary(facts)._replace(header=header, rows=rows)

    def to_dict(self) -> Document:
        return {**super().to_dict(), **self.settings.request}


@documented
def bayes(
    data: Data,
    source: Data = None,
    /,
    *,
    prior: Prior | Literal["flat"] | None = None,
    **options: Unpack[Keywords],
) -> Posterior:
    """The posterior of the coefficients.

    Parameters
    ----------
    data, source
        A formula and a source, arrays X and y, or a Gram alone.
    prior
        A `GaussianPrior`, a `NormalInverseGamma`, or "flat", which gives the least-squares
        intervals. By default the standardised slopes share a Gaussian prior whose variance
        maximises the evidence, among those that the rows can tell from 0; the intercept and the
        noise are free.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> gr.bayes("y ~ x", rows).conf_int()[1].round(2)
    array([1.76, 2.27])
    """
    refuse_parts(data, "bayes", effects=False)
    settings, parsed = BayesSettings(prior), options_of(options)
    return settings.solve(gram_of(data, source, parsed), executor_of(parsed))
