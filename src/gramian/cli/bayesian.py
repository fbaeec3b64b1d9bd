"""The command for the Bayesian posterior."""

from dataclasses import dataclass
from typing import Literal

from cyclopts import Parameter

import gramian as gr
from gramian.cli.common import COMMON, Common, Files, FormulaText, given
from gramian.cli.numbers import Numbers, numbers
from gramian.errors import GramianError


@Parameter(name="*", group="Prior (by default, the one that maximises the evidence)")
@dataclass(frozen=True)
class PriorOptions:
    prior: Literal["flat", "gaussian", "normal-inverse-gamma"] | None = None
    """The kind; flat gives the least-squares intervals. The options below imply the other two."""
    prior_variance: Numbers = None
    """The slopes' variance: one number, or one for each. Unless the noise is known, over σ²."""
    prior_mean: Numbers = None
    """The slopes' mean: one number, or one for each. 0 by default."""
    noise_variance: float | None = None
    """σ², if it is known, for the Gaussian prior."""
    noise_shape: float | None = None
    """The shape of the inverse-gamma prior on σ², if it is not known."""
    noise_scale: float | None = None
    """The scale of that prior."""

    def built(self) -> object:
        stated = set(given(self)) - {"prior"}
        if not stated and self.prior in (None, "flat"):
            return self.prior
        kind = self.prior or ("gaussian" if "noise_variance" in stated else "normal-inverse-gamma")
        slopes = {"prior_variance", "prior_mean"}
        takes = {"flat": set(), "gaussian": {*slopes, "noise_variance"}}
        if extra := stated - takes.get(kind, {*slopes, "noise_shape", "noise_scale"}):
            raise GramianError(f"The {kind} prior takes no --{min(extra).replace('_', '-')}.")
        needs = {"prior_variance", "noise_variance"} if kind == "gaussian" else {"prior_variance"}
        if lacking := needs - stated:
            raise GramianError(f"The {kind} prior needs --{min(lacking).replace('_', '-')}.")
        variance = numbers("--prior-variance", self.prior_variance)
        fields = {"variance": variance, "mean": numbers("--prior-mean", self.prior_mean) or 0.0}
        if self.noise_variance is not None:
            return gr.GaussianPrior(**fields, noise_variance=self.noise_variance)
        return gr.NormalInverseGamma(**fields, shape=self.noise_shape, scale=self.noise_scale)


PRIOR = PriorOptions()


def bayes(
    formula: FormulaText,
    /,
    *files: Files,
    belief: PriorOptions = PRIOR,
    common: Common = COMMON,
) -> None:
    """Give the coefficients' posterior, with credible intervals and the evidence.

    Example: gramian bayes "price ~ area" homes.csv --prior-variance 4 --noise-variance 100
    """
    common.run(gr.bayes, formula, files, prior=belief.built())
