"""Bayesian linear regression, with the posterior in closed form."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from gramian.errors import GramianError, listed, warn
from gramian.gram.algebra import Floats, row_products
from gramian.gram.gram import Gram, frozen
from gramian.inference.posterior import Belief, Noise, conjugate_belief, flat_belief
from gramian.inference.prediction import Predictor
from gramian.models.cautions import CautiousModel
from gramian.models.inputs import gram_of
from gramian.models.model import Model, plain
from gramian.models.opening import executor_of
from gramian.models.options import Options, real, whole
from gramian.models.priors import GaussianPrior, NormalInverseGamma, Prior, prior_from
from gramian.models.uncertain import UncertainModel
from gramian.passes import Threads
from gramian.present.summary import Summary, counted, number
from gramian.solvers.centred import centred_of
from gramian.solvers.choosing import penalty_by_evidence
from gramian.solvers.lapack import one_thread
from gramian.solvers.least_squares import solve
from gramian.solvers.ridge import scaled_penalties, shrink
from gramian.solvers.spectrum import spectrum_of

__all__ = ["GaussianPrior", "NormalInverseGamma", "Posterior", "bayes"]


def _require_rows(gram: Gram, free: int) -> None:
    if gram.nobs <= free:
        raise GramianError(
            f"With {counted(gram.nobs, 'row')} and {counted(free, 'free coefficient')}, nothing is "
            "known of the noise. Give more rows, a GaussianPrior, or a NormalInverseGamma prior "
            "with a shape and a scale."
        )


def _infer(
    gram: Gram, prior: Prior | str | None, chosen: float | None, threads: Threads
) -> tuple[Belief, float | None]:
    """The posterior, and the strength chosen for the default prior."""
    if isinstance(prior, str):
        solution = solve(gram, None, False, threads)
        _require_rows(gram, solution.rank)
        return flat_belief(solution), None
    if prior is None:
        centred, noise = centred_of(gram), Noise()
        if chosen is None:
            chosen = penalty_by_evidence(spectrum_of(centred, True, None, threads))
        shrunk = shrink(centred, scaled_penalties(centred, chosen, True), None, threads)
    else:
        shrunk, noise = prior.shrunk(gram, threads), prior.noise
    if noise == Noise():
        _require_rows(gram, shrunk.centred.first)
    if shrunk.undetermined:
        raise GramianError(
            f"Earlier columns explain {listed(shrunk.undetermined)}, and the prior is too wide to "
            "settle the matter in 30 digits. Give it a smaller variance."
        )
    return conjugate_belief(shrunk, noise), chosen


class Posterior(CautiousModel, UncertainModel):
    """The coefficients' posterior: multivariate Student, or normal if the noise is known."""

    estimator, title = "bayes", "Bayesian posterior"
    reported = (*Model.reported, "stderr", "vcov", "sigma", "df", "log_evidence", "chosen_penalty")
    prior: Prior | str | None
    chosen_penalty: float | None
    """For the default prior, σ² over the variance of a standardised slope; else None."""
    _belief: Belief

    def __init__(
        self, gram: Gram, prior: Any, threads: Threads, chosen: float | None = None
    ) -> None:
        if not (prior is None or isinstance(prior, Prior) or str(prior) == "flat"):
            raise GramianError(
                'prior must be a GaussianPrior, a NormalInverseGamma, "flat" or None, '
                f"not {prior!r:.60}."
            )
        if gram.recipe.weight_kind == "sampling":
            raise GramianError(
                "Sampling weights have no likelihood, and so no posterior. Use fit, whose robust "
                "errors allow for them."
            )
        belief, chosen = _infer(gram, prior, chosen, threads)
        super().__init__(gram, prior=prior, chosen_penalty=chosen, _belief=belief)

    def _settings(self) -> dict[str, Any]:
        return {**self._request(), "chosen_penalty": self.chosen_penalty}

    @classmethod
    def _restore(cls, gram: Gram, settings: dict[str, Any]) -> Posterior:
        chosen = settings["chosen_penalty"]
        chosen = None if chosen is None else real("penalty", chosen, strictly=True)
        return cls(gram, prior_from(settings["prior"]), Threads(), chosen)

    def _request(self) -> dict[str, Any]:
        return {"prior": self.prior.to_dict() if isinstance(self.prior, Prior) else self.prior}

    def _refit(self, gram: Gram) -> Posterior:
        return bayes(gram, prior=self.prior)

    def update(self, new: Any, y: Any = None, **options: Unpack[Options]) -> Posterior:
        """The posterior after further rows: a source, arrays X and y, or a Gram.

        It equals one fit on all the rows, so the default prior's strength is chosen afresh, and
        the fit's `where` applies unless another, or None, is given.
        """
        inherited = None if "where" in options or isinstance(new, Gram) else self.gram.recipe.where
        added = self._gram_of_new(new, y, {"where": inherited, **options}, False)
        if inherited and not added.nobs:
            warn(f"No new row meets the fit's condition {inherited}. To use all, pass where=None.")
        return self._refit(self.gram + added)

    @property
    def coef(self) -> Floats:
        """The posterior mean, which is also its mode."""
        return frozen(self._belief.coef)

    @property
    def df(self) -> float:
        """The Student distributions' degrees of freedom; infinite if the noise is known."""
        return self._belief.degrees

    @property
    def sigma(self) -> float:
        """The noise's standard deviation if it is known, and else E[1/σ²] to the power -1/2."""
        return self._belief.sigma

    @property
    def log_evidence(self) -> float:
        """log p(y | X), the likelihood averaged over the prior; NaN for the flat prior."""
        return self._belief.log_evidence

    @property
    def _widening(self) -> float:
        """A Student distribution's standard deviation over its scale."""
        return 1 / math.sqrt(1 - 2 / self.df) if self.df > 2 else math.nan

    @property
    def stderr(self) -> Floats:
        """Posterior standard deviations; NaN where `df` is 2 or less."""
        return frozen(self._coef_scale * self._widening)

    @cached_property
    def vcov(self) -> Floats:
        """The posterior covariance. For predictions use `interval`, which keeps its digits."""
        root = self._belief.root * (self.sigma * self._widening)
        with np.errstate(over="ignore", invalid="ignore"):
            return frozen(row_products(root, Threads()))

    def sample(self, count: int, seed: int | None = None, *, with_noise: bool = False) -> Floats:
        """`count` draws of the coefficients, a row each; `with_noise` adds a last column of σ²."""
        count, root = whole("count", count, 0), self._belief.root
        rng = np.random.default_rng(None if seed is None else whole("seed", seed, 0))
        sigmas = np.full((count, 1), self.sigma)
        if math.isfinite(self.df):
            sigmas *= np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        normals = rng.standard_normal((count, root.shape[1]))
        with one_thread():
            draws: Floats = self.coef + sigmas * (normals @ root.T)
        return np.hstack([draws, sigmas**2]) if with_noise else draws

    @property
    def _degrees(self) -> float:
        return self.df

    @cached_property
    def _coef_scale(self) -> Floats:
        scale: Floats = self.sigma * np.hypot.reduce(np.abs(self._belief.root), axis=1)
        return scale

    @property
    def _noise_scale(self) -> float:
        return self.sigma

    @property
    def _predictor(self) -> Predictor:
        return self._belief.predictor

    def _whitener(self) -> Floats:
        return self._belief.whitener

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
        return super().summary()._replace(header=header, rows=rows, facts=facts)

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "conf_int": plain(self.conf_int()), **self._request()}


def bayes(
    data: Any,
    source: Any = None,
    /,
    *,
    prior: Prior | str | None = None,
    **options: Unpack[Options],
) -> Posterior:
    """The posterior of the coefficients: `bayes(formula, source)`, `bayes(X, y)` or `bayes(gram)`.

    `prior` is a `GaussianPrior`, a `NormalInverseGamma`, or "flat", which gives the least-squares
    intervals. By default the standardised slopes share a Gaussian prior whose variance maximises
    the evidence, among those that the rows can tell from 0; the intercept and the noise are free.
    """
    return Posterior(gram_of(data, source, options), prior, executor_of(options))._warned()
