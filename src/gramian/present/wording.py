"""The sentences that say how to read a least-squares fit: its columns, errors and terms."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from gramian.errors import counted, listed
from gramian.formula.algebra import Formula
from gramian.formula.names import Names
from gramian.formula.nodes import shorten
from gramian.formula.terms import term_label
from gramian.gram.gram import Gram
from gramian.gram.summation.one_pass import describe_dropped
from gramian.inference.estimate import Estimate
from gramian.inference.sandwich import ErrorKind, Sandwich
from gramian.io.chunk import StandIn
from gramian.io.skipped import Skip, Skipped
from gramian.present.summary import degrees

_FEW_CLUSTERS = 30
_MANY_LEVELS = 100


def errors_name(errors: ErrorKind | None) -> str:
    if errors is None:
        return "classical"
    kind, cluster, lags, time, by, step, counts = errors
    steps = f", in steps of {'one row' if step == 'row' else step} of {time}" if time else ""
    if kind == "dk":
        return f"Driscoll-Kraay, {counted(lags or 0, 'lag')}{steps} ({counts[0]:,} periods)"
    if kind == "hac":
        return (
            f"Newey-West (HAC), {counted(lags or 0, 'lag')}{f' within {by}' if by else ''}{steps}"
        )
    if not cluster:
        return f"{kind.upper()}, robust to unequal variance"
    ways = zip(cluster, counts, strict=True)
    name = "CR3 (jackknife)" if kind == "cr3" else "CR1"
    return f"{name}, clustered by " + " and ".join(f"{n} ({count:,} clusters)" for n, count in ways)


def errors_in_brief(errors: ErrorKind | None, label: Callable[[str], str]) -> str:
    """For a cell of a table."""
    if errors is None:
        return "classical"
    if errors.cluster:
        return f"{'CR3 ' * (errors.kind == 'cr3')}by {', '.join(map(label, errors.cluster))}"
    name = {"hac": "Newey-West", "dk": "Driscoll-Kraay"}.get(errors.kind)
    return f"{name} ({errors.lags})" if name else errors.kind.upper()


def robust_notes(sandwich: Sandwich, undefined: list[str], f: float) -> list[str]:
    notes = []
    if undefined:
        reason = "the residuals say nothing of its variance, as when it rests on one row or cluster"
        if sandwich.unknown.size and sandwich.errors.cluster:
            reason = "without one of the clusters, the others do not determine it"
        elif sandwich.unknown.size:
            reason = "it rests on a row of leverage 1, which has no residual to judge it by"
        elif sandwich.overlap.size:
            reason = "the two-way estimate of its variance is not positive"
        notes.append(f"The standard error of {listed(undefined)} is undefined: {reason}.")
    if math.isnan(f):
        units = "periods" if sandwich.errors.kind == "dk" else "clusters"
        too_few = f"there are too few {units} to test so many coefficients at once, or "
        cause = too_few if sandwich.errors.counts else ""
        notes.append(f"F is undefined: {cause}the robust covariance is singular.")
    if min(sandwich.errors.counts, default=_FEW_CLUSTERS) < _FEW_CLUSTERS:
        few = {"cluster": "clusters, clustered", "dk": "periods, Driscoll-Kraay"}
        if words := few.get(sandwich.errors.kind):
            notes.append(f"With under {_FEW_CLUSTERS} {words} errors tend to be too small.")
    return notes


def submodel_notes(within: Formula | None, chosen_by: str | None) -> list[str]:
    notes = []
    if within is not None:
        notes.append(f"Fitted to the rows used by the larger model {shorten(within.text, 200)}.")
    if chosen_by is not None:
        notes.append(
            f"The terms were chosen by {chosen_by}, on these same rows, so the tests and intervals "
            "are too optimistic."
        )
    return notes


def aliased_caution(
    aliased: Mapping[str, Sequence[str]], too_few_rows: int | None, absorbed: bool
) -> str:
    causes = {n: [*others, *["the absorbed effects"] * absorbed] for n, others in aliased.items()}
    reasons = [
        f"{name} is explained by {listed(others, 50)}" if others else f"{name} is all zero"
        for name, others in causes.items()
    ]
    few = "" if too_few_rows is None else f"only {counted(too_few_rows, 'row')}, so "
    more = f"; and {len(reasons) - 12:,} more" if len(reasons) > 12 else ""
    return (
        f"Collinear columns: {few}{'; '.join(reasons[:12])}{more}. "
        f"{'It is' if len(reasons) == 1 else 'They are'} aliased: left out, with NaN."
    )


def crossed_truths_notes(gram: Gram, names: Names, aliased: Iterable[str]) -> list[str]:
    """In treated:post | firm + year, R's rule keeps the cell FALSE:FALSE and not TRUE:TRUE."""
    hit = {names.terms[number] for name in aliased for number in names.exact[name]}
    truths = {"FALSE", "TRUE"}
    return [
        f"{term_label(term)} crosses columns of TRUE and FALSE, so it has a cell for each "
        f"combination. For one coefficient, write I({' & '.join(a.input.text for a in term)})."
        for term in gram.formula.terms
        if len(term) > 1
        and term_label(term) in hit
        and all(p.level in truths for j in names.exact[term_label(term)] for p in names.pieces[j])
    ]


def crossing_lags_cautions(gram: Gram) -> list[str]:
    timeline, keys = gram.recipe.timeline, gram.formula.keys
    if timeline is None or timeline.columns or not keys:
        return []
    return [
        f"The lags go by the rows' order, so they reach from one level of {keys[0].label} into the "
        "next. If the rows are a panel, give its units in by= (--by), and time= (--time)."
    ]


def near_caution(near: Mapping[str, Sequence[str]]) -> str:
    reasons = [f"{name} by {listed(others, 50)}" for name, others in near.items()]
    return (
        f"Nearly collinear columns, explained to 7 digits: {'; '.join(reasons[:12])}. R "
        "would drop them; they are kept, but small errors in the data will move their "
        "coefficients far. To drop them, pass rank_tol=1e-7 (--rank-tol)."
    )


def _place(skip: Skip, with_file: bool) -> str:
    lines = str(skip.first) if skip.first == skip.last else f"{skip.first}-{skip.last}"
    return f"{skip.file} {lines} ({skip.cause})" if with_file else f"{lines} ({skip.cause})"


def skipped_lines(skipped: Skipped) -> list[str]:
    """A line on the lines, and one on the files, that were not rows."""
    lines, several = [], len({place.file for place in skipped.places}) > 1
    if skipped.lines:
        places = (_place(skip, several) for skip in skipped.places)
        lines.append(f"{counted(skipped.lines, 'line')} skipped: {listed(places, 4)}")
    if skipped.files:
        files = (f"{file} ({cause})" for file, cause in skipped.files)
        lines.append(f"{counted(len(skipped.files), 'file')} not read: {listed(files, 4)}")
    return lines


def rows_account(gram: Gram, errors: ErrorKind | None = None) -> list[str]:
    """The lines above a table, which account for every row."""
    recipe, counts = gram.recipe, gram.counts
    weights, kind, where = recipe.weights, recipe.weight_kind, recipe.where
    line = f"{counted(counts.rows, 'row')} used, {counts.dropped:,} dropped"
    if counts.dropped:
        line += f" for missing {describe_dropped(gram)}"
    if gram.excluded:
        causes = [
            text for text, given in (("the condition", where), ("a weight of zero", kind)) if given
        ]
        line += f", {gram.excluded:,} excluded by {' or '.join(causes) or 'a condition'}"
    if gram.singletons:
        line += f", {counted(gram.singletons, 'singleton')} dropped"
    lines = [line, *skipped_lines(counts.skipped)]
    if counts.forgotten:
        lines.append(f"Older rows are discounted, so that all count as {degrees(gram.nobs)}")
    if where:
        lines.append(
            "Only rows that a mask chose"
            if isinstance(where, StandIn)
            else f"Only rows where {where}"
        )
    if timeline := recipe.timeline:
        advice = "" if timeline.time else ", since no time= was given"
        lines.append(f"Lags go by {timeline}{advice}")
    if kind:
        source = "" if isinstance(weights, StandIn) else f": {weights}"
        total = (
            f", standing for {counted(gram.nobs, 'row')}"
            if kind == "frequency" and not counts.forgotten
            else ""
        )
        lines.append(f"{kind.capitalize()} weights{source}{total}")
    if gram.within is not None:
        pairs = zip(gram.formula.effects, gram.within.levels, strict=True)
        lines += [
            f"Absorbed: {effect.label} ({counted(count, 'level')})" for effect, count in pairs
        ]
    if errors is not None:
        lines.append(f"Standard errors: {errors_name(errors)}")
    return lines


def heading(gram: Gram, errors: ErrorKind | None) -> tuple[str, ...]:
    """The lines above a table of tests."""
    return (f"Model: {shorten(gram.formula.text, 200)}", *rows_account(gram, errors))


def f_test_notes(estimate: Estimate, undefined: bool) -> tuple[str, ...]:
    if not estimate.sse:
        return ("The fit is perfect, so tests are undefined.",)
    if estimate.sandwich is None:
        return ()
    note = (
        f"F is a Wald test with the robust covariance, on {degrees(estimate.degrees)} residual df."
    )
    return (note, *robust_notes(estimate.sandwich, [], math.nan if undefined else 0.0))


def inference_notes(estimate: Estimate, r2: float, f: float) -> list[str]:
    """Why some errors and tests are undefined, or not to be trusted."""
    if estimate.df_resid <= 0:
        return [
            "There are no more rows than coefficients, so the fit passes through every row and "
            "says nothing of its own error: standard errors and tests are undefined."
        ]
    if math.isnan(r2):
        return ["The response is constant, so R², tests and likelihood are undefined."]
    if not estimate.sse:
        return ["The fit is perfect, so tests and the likelihood are undefined."]
    if estimate.sandwich is None:
        return []
    names = np.array(estimate.names, object)
    undefined = np.isnan(estimate.stderr) & estimate.kept
    notes = robust_notes(estimate.sandwich, list(names[undefined]), f)
    if estimate.sandwich.errors.cluster and len(shrunken := names[estimate.widening < 0.2]):
        notes.append(
            "Clustering leaves under a fifth of the classical standard error of "
            f"{listed(shrunken, 4)}. Where a coefficient rests on one or two clusters, as a level "
            "of the clustering column does, its error and test mean nothing."
        )
    return notes


def effect_notes(gram: Gram) -> list[str]:
    """Of absorbed effects, or of a factor that should be one."""
    if gram.within is not None:
        note = (
            f"The effects' rank is at most {gram.within.rank:,}, which is taken as its value. So "
            "the degrees of freedom may be too few, and the errors a little too large."
        )
        return [] if gram.within.exact_rank else [note]
    layout, levels = gram.fitted()[:2]
    alone = {term[0].input.text: term[0].label for term in gram.formula.exogenous if len(term) == 1}
    return [
        f"{alone[node.text]} has {len(names):,} levels. If you do not need their coefficients, "
        f"absorb them, which is much faster: y ~ x | {node.text}."
        for node, names in zip(layout.factors, levels, strict=True)
        if len(names) >= _MANY_LEVELS and node.text in alone
    ]
