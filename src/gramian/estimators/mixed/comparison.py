"""The likelihood-ratio test of two models, of which one or both are mixed."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

from gramian.errors import GramianError, quietly
from gramian.estimators.least_squares.comparison import hypothesis_of
from gramian.estimators.least_squares.result import Fit, FitSettings
from gramian.estimators.mixed.mixed import Mixed
from gramian.formula.parts import Effect
from gramian.inference.diagnostics.residual_tests import chi_squared
from gramian.options import DEFAULTS
from gramian.present.result_tables import LikelihoodRatio


def _count(model: Fit | Mixed) -> int:
    return model.rank + (model._parameters if isinstance(model, Mixed) else 0)


def _fixed_part(model: Fit | Mixed) -> Fit:
    if isinstance(model, Fit):
        return model
    return Fit(model.gram.reduced_to(model.gram.formula.fixed), FitSettings(), model._threads)


def _holds(model: Mixed, block: Effect, other: Effect) -> bool:
    """Whether a block can stand for another. One with all a factor's levels also has its cells."""
    if other.key_texts == block.key_texts and {*other.term_names} <= {*block.term_names}:
        return True
    for source, levels in model.settings.levels.items():
        own = {f"as.numeric({source} == {level})" for level in levels}
        if len(own & {slope.text for slope in block.slopes}) + block.intercept >= len(own):
            cells = other.key_texts - {source} == block.key_texts
            if cells and {slope.text for slope in other.slopes} <= own:
                return True
    return False


def _require_nested(small: Fit | Mixed, large: Fit | Mixed) -> None:
    plain, whole = _fixed_part(small), _fixed_part(large)
    blocks, others = (each.gram.formula.random for each in (large, small))
    holds = all(any(_holds(cast(Mixed, large), a, b) for a in blocks) for b in others)
    if not holds or plain.rank > whole.rank:
        raise GramianError(
            f"The terms of {small.formula} are not within those of {large.formula}, so there is "
            'no test between them. Fit both with method="ml", and compare their AIC or BIC.'
        )
    with quietly():
        hypothesis_of(plain, whole, None, DEFAULTS)  # which refuses other rows and other spans
    if isinstance(small, Mixed) and isinstance(large, Mixed):
        for name, count in small.groups.items():
            if large.groups.get(name, count) != count:
                raise GramianError(f"The fits are not on the same rows: their {name} differs.")


def _loglik(model: Fit | Mixed, method: str) -> float:
    if isinstance(model, Fit) or model.method == method:
        return model.loglik
    with quietly():
        return replace(model.settings, method=method).solve(model.gram, model._threads).loglik


def likelihood_ratio(first: object, second: object) -> LikelihoodRatio:
    """Restricted likelihoods compare only models with the same fixed terms; others are refitted."""
    if not isinstance(first, Fit | Mixed) or not isinstance(second, Fit | Mixed):
        raise GramianError("A mixed model is compared with another, or with a least-squares fit.")
    small, large = sorted([first, second], key=_count)
    for each in (small, large):
        formula = each.gram.formula
        if isinstance(each, Fit) and (
            each.se != "classical" or formula.effects or formula.instruments
        ):
            raise GramianError(
                "To be compared with a mixed model, a least-squares fit must have classical "
                "errors, and neither absorbed effects nor instruments."
            )
    _require_nested(small, large)
    if not (df := _count(large) - _count(small)):
        raise GramianError("The two fits are the same model, so there is nothing to test.")
    methods = {each.method if isinstance(each, Mixed) else "ml" for each in (small, large)}
    same_columns = set(small.names) == set(large.names)
    method, notes = "reml" if methods == {"reml"} and same_columns else "ml", []
    if method == "ml" and "reml" in methods:
        notes.append("Refitted by ML: REML compares only mixed models of the same fixed terms.")
    counts = [sum(block.terms for block in each.gram.formula.random) for each in (small, large)]
    if counts[1] > counts[0]:
        notes.append(
            "A variance cannot be negative, so for random terms this p is too large: about twice, "
            "if one variance is tested."
        )
    logliks = _loglik(small, method), _loglik(large, method)
    if (ratio := 2 * (logliks[1] - logliks[0])) < -1e-6 - 1e-12 * abs(logliks[0]):
        raise GramianError(
            "The larger model has the lower likelihood, so it does not hold the smaller. Do their "
            "columns have the same values?"
        )
    ratio = max(ratio, 0.0)
    lead = f"Smaller: {small.formula}", f"Larger: {large.formula}", *large._heading[1:]
    return LikelihoodRatio(lead, tuple(notes), method, logliks, df, ratio, chi_squared(ratio, df).p)
