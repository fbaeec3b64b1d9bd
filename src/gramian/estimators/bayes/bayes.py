"""Bayesian linear regression, with the posterior in closed form."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, Unpack, cast, get_args

import numpy as np

from gramian.errors import GramianError, counted, listed, warn
from gramian.estimators.base import Settings, immutable
from gramian.estimators.bayes.on_rows import RowCovariance
from gramian.estimators.bayes.posterior import (
    Conjugate,
    Noise,
    conjugate_posterior,
    flat_posterior,
    log_evidence,
    noise_after,
)
from gramian.estimators.bayes.priors import GaussianPrior, NormalInverseGamma, Prior
from gramian.estimators.inputs import gram_of, refuse_parts
from gramian.estimators.matrix.progress import DeclinedError, Progress
from gramian.estimators.model import ModelWithIntervals
from gramian.estimators.ridge.criteria import penalty_by_evidence
from gramian.estimators.ridge.on_rows import about_mean
from gramian.estimators.wide.model import Part, WideModel
from gramian.estimators.wide.problem import Problem
from gramian.estimators.wide.routing import by_shape
from gramian.execution.open_data import executor_of
from gramian.execution.rows import Rows
from gramian.gram.gram import Gram, WithheldError
from gramian.gram.projection.predictor import Predictor
from gramian.gram.solutions.centred import Centred, centred_of
from gramian.gram.solutions.shrinkage import scaled_penalties, shrink
from gramian.gram.solutions.solution import solve
from gramian.gram.solutions.spectrum import spectrum_of
from gramian.inference import distributions
from gramian.inference.intervals import Intervals
from gramian.io.chunk import StandIn
from gramian.io.codec import Document
from gramian.io.output import StrPath
from gramian.linalg.lapack import one_thread
from gramian.linalg.matrices import Floats, frozen, row_products
from gramian.options import (
    Data,
    IntervalKind,
    Keywords,
    Unseen,
    WeightedKeywords,
    choice,
    documented,
    options_of,
    refuses_alpha,
    whole,
)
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


def _require_likelihood(gram: Gram) -> None:
    if gram.recipe.weight_kind == "sampling":
        raise GramianError(
            "Sampling weights have no likelihood, and so no posterior. Use fit, whose robust "
            "errors allow for them."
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
        _require_likelihood(gram)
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
    _reported: ClassVar[tuple[str, ...]] = (
        "stderr",
        "vcov",
        "sigma",
        "df",
        "log_evidence",
        "chosen_penalty",
    )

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
        count = whole("count", count, 0)
        rng = np.random.default_rng(None if seed is None else whole("seed", seed, 0))
        sigmas = np.full((count, 1), self.sigma)
        if math.isfinite(self.df):
            sigmas *= np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        draws: Floats = self.coef + sigmas * self._unit_draws(rng, count)
        return np.hstack([draws, sigmas**2]) if with_noise else draws

    def _unit_draws(self, rng: np.random.Generator, count: int) -> Floats:
        root = self._solution.root
        with one_thread():
            return rng.standard_normal((count, root.shape[1])) @ root.T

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
        _, stderr, low, high = self._columns(0.95).values()
        certainty = "known" if math.isinf(self.df) else f"on {self.df:,.10g} degrees of freedom"
        facts = [
            self._prior_in_words(),
            f"Noise standard deviation {number(self.sigma)}, {certainty}",
            f"Log evidence {number(self.log_evidence)}",
        ]
        header = ("term", "mean", "std. dev.", "2.5%", "97.5%")
        return self._summary(facts, stderr=stderr, low=low, high=high)._replace(header=header)

    def to_dict(self) -> Document:
        return {**super().to_dict(), **self.settings.request}


class WidePosterior(WideModel, Posterior):
    """It keeps a copy of the rows, for its intervals. A file or a pickle does not."""

    _covariance: RowCovariance | None = None
    _reported: ClassVar = tuple(name for name in Posterior._reported if name != "vcov")

    @classmethod
    def solving(cls, settings: BayesSettings, problem: Problem) -> Posterior:
        prior, outline, route = settings.prior, problem.outline, problem.route
        _require_likelihood(outline)
        if min(problem.data.X.shape) > problem.limit:
            raise GramianError(
                f"With {outline.counts.rows:,} rows and {problem.size:,} columns, both past the "
                f"limit of {problem.limit:,}, the posterior is out of reach. Use ridge instead."
            )
        is_plain = isinstance(prior, Prior) and {
            np.shape(prior.variance),
            np.shape(prior.mean),
        } <= {(), (problem.size,)}
        if prior is not None and not is_plain:
            if problem.summarize:
                raise DeclinedError
            raise GramianError(
                f"Past the limit of {problem.limit:,} columns, a prior must have one variance, or "
                f"one for each of the {problem.size:,} slopes."
            )
        (mean, y), noise, solver, penalty = (
            about_mean(problem, None),
            Noise(),
            route.solver(True),
            None,
        )
        if isinstance(prior, Prior):
            (mean, y), noise = about_mean(problem, prior.mean), prior._noise
            variances = np.broadcast_to(np.asarray(prior.variance, float), problem.size)
            penalty = (noise.sigma or 1.0) ** 2 / float(variances.max())
            solver = route.solver_for(variances / variances.max())
        if noise == Noise():
            _require_rows(outline, problem.first)
        spectrum, rows = solver.spectrum(y, outline.nobs), outline.nobs - problem.first
        chosen = penalty_by_evidence(spectrum) if penalty is None else None
        (taken,), _ = spectrum.shares(own := np.array([penalty or chosen]))
        root = math.sqrt(spectrum.least_sse + taken @ spectrum.effects**2)
        volume = (
            outline.log_weights - problem.first * math.log(route.Z.weight) + np.log(taken).sum()
        )
        sigma, degrees = noise_after(noise, rows, root)
        return cls.of(
            problem,
            settings,
            mean + spectrum.slopes(own)[0],
            Progress(),
            sigma=sigma,
            _degrees=degrees,
            log_evidence=log_evidence(noise, rows, root, float(volume)),
            chosen_penalty=chosen,
            _covariance=RowCovariance(solver, float(own[0])),
        )

    @cached_property
    def _solution(self) -> Conjugate:
        return cast(Conjugate, self._on_gram._solution)

    @cached_property
    def _scales(self) -> Floats:
        assert self._covariance is not None
        return self.sigma * np.sqrt(self._covariance.of_coefficients)

    def _unit_draws(self, rng: np.random.Generator, count: int) -> Floats:
        return (
            self._covariance.draws(rng, count)
            if self._covariance
            else super()._unit_draws(rng, count)
        )

    def _spreads(self, part: Part, kind: str) -> Floats:
        """The scale of each row's distribution."""
        choice("The kind of interval", kind, get_args(IntervalKind))
        if self._covariance is None:
            raise WithheldError(
                "Intervals need the rows or their Gram, which a file or pickle of so wide a model "
                "does not have. Under max_columns, save it with sums=True (--save-sums)."
            )
        if part.X is None:
            return np.full(len(part.usable), np.nan)
        with np.errstate(divide="ignore"):
            own = 1 / part.weights if kind == "prediction" else 0.0
        return self.sigma * np.sqrt(self._covariance.of_rows(part.X) + own)

    @property
    def _by_gram(self) -> bool:
        """Whether intervals come from the Gram, as after loading."""
        return self._covariance is None and "gram" in vars(self)

    def _bounds(self, part: Part, kind: str, level: float) -> Floats:
        half = distributions.critical_value(level, self.df) * self._spreads(part, kind)
        return np.asarray(self._means(part)[:, None] + np.multiply.outer(half, [-1, 1]))

    def _predicted(
        self,
        new: Data,
        out: StrPath | None,
        kept: tuple[str, ...],
        interval: str | None,
        *others: Any,
    ) -> Floats | None:
        model: Any = self._on_gram if interval and self._by_gram else super()
        return cast("Floats | None", model._predicted(new, out, kept, interval, *others))

    @refuses_alpha
    def interval(
        self,
        new: Data,
        level: float = 0.95,
        kind: IntervalKind = "prediction",
        *,
        unseen: Unseen = "error",
        **options: Any,
    ) -> Floats:
        if self._by_gram:
            return cast(
                Floats,
                self._on_gram.interval(new, level=level, kind=kind, unseen=unseen, **options),
            )
        parts = self._new_parts(new, options_of(options, WeightedKeywords), unseen)[1]
        return np.concatenate(
            [np.zeros((0, 2)), *(self._bounds(part, kind, level) for part in parts)]
        )

    def distribution(self, new: Data, *, unseen: Unseen = "error", **options: Any) -> Any:
        if self._by_gram:
            return self._on_gram.distribution(new, unseen=unseen, **options)
        parts = self._new_parts(new, options_of(options, WeightedKeywords), unseen)[1]
        means, scales = np.hstack([(self._means(p), self._spreads(p, "prediction")) for p in parts])
        return distributions.student(means, scales, self.df)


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

    def from_gram(rows: Rows | None) -> Posterior:
        return settings.solve(gram_of(data, source, parsed, rows=rows), executor_of(parsed))

    on_rows = partial(WidePosterior.solving, settings)
    return by_shape(data, source, parsed, on_rows, from_gram, suits=operator.lt, detach=True)
