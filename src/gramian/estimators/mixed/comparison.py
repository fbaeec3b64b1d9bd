"""The likelihood-ratio test of two models, of which one or both are mixed."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gramian.errors import GramianError, quietly
from gramian.estimators.least_squares.result import Fit
from gramian.estimators.mixed.mixed import Mixed
from gramian.formula.algebra import term_identity
from gramian.gram.gram import Gram
from gramian.inference.diagnostics.residual_tests import chi_squared
from gramian.present.result_tables import LikelihoodRatio


def _count(model: Fit | Mixed) -> int:
    return model.rank + (model._parameters if isinstance(model, Mixed) else 0)


def _facts(gram: Gram) -> list[float]:
    response = gram.mean_and_spread(gram.layout.first_response)
    return [gram.nobs, gram.counts.weight, gram.counts.log_weight, *response]


def _fixed_terms(gram: Gram) -> set[str]:
    return {*map(term_identity, gram.formula.terms), *["Intercept"] * gram.formula.intercept}


def _require_nested(small: Fit | Mixed, large: Fit | Mixed) -> None:
    own, theirs = small.gram.formula, large.gram.formula
    means = [[node.text for node in (*each.responses, *each.offsets)] for each in (own, theirs)]
    if means[0] != means[1]:
        raise GramianError("The fits have different responses or offsets, so there is no test.")
    facts = [_facts(each.gram) for each in (small, large)]
    if not np.allclose(facts[0], facts[1], rtol=1e-9, atol=1e-12 * facts[0][-1]):
        raise GramianError(
            f"The fits are not on the same rows and weights: they have {small.nobs:,} and "
            f"{large.nobs:,} rows. If one drops some as missing, exclude those with where=."
        )
    holds = all(
        any(
            a.key_texts == b.key_texts and {*a.term_names} <= {*b.term_names} for b in theirs.random
        )
        for a in own.random
    )
    if not (holds and _fixed_terms(small.gram) <= _fixed_terms(large.gram)):
        raise GramianError(
            f"The terms of {small.formula} are not within those of {large.formula}, so there is "
            'no test between them. Fit both with method="ml", and compare their AIC or BIC.'
        )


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
    if df > large.rank - small.rank:
        notes.append(
            "A variance cannot be negative, so for random terms this p is too large: about twice, "
            "if one variance is tested."
        )
    logliks = _loglik(small, method), _loglik(large, method)
    ratio = max(2 * (logliks[1] - logliks[0]), 0.0)
    lead = f"Smaller: {small.formula}", f"Larger: {large.formula}", *large._heading[1:]
    return LikelihoodRatio(lead, tuple(notes), method, logliks, df, ratio, chi_squared(ratio, df).p)
