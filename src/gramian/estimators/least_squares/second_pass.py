"""A further pass over a fit's own rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gramian.errors import GramianError, listed
from gramian.estimators.inputs import require_aligned
from gramian.estimators.least_squares.error_options import ErrorRequest
from gramian.estimators.new_rows import own_rows
from gramian.execution.rows import Rows
from gramian.gram.gram import Gram
from gramian.gram.projection.whitening import Rereader
from gramian.gram.projection.within_rows import (
    WithinWhitening,
    can_whiten,
    space_of,
    within_effects,
)
from gramian.gram.summation.one_pass import summarize_rows
from gramian.inference.diagnostics.influence import Influence
from gramian.inference.estimate import Estimate
from gramian.io.chunk import Source
from gramian.io.memory.arrays import WithVectors, is_bare
from gramian.options import Data, Options
from gramian.threads import Threads


def require_repeatable(source: Source, need: str = "Robust standard errors take") -> None:
    if not source.repeatable:
        raise GramianError(
            f"{need} a second pass over the rows, but an iterator or a "
            "pipe can be read only once. Give a file, a table or a list of tables."
        )


def file_states(paths: Sequence[str]) -> dict[str, tuple[int, int]]:
    return {path: ((found := Path(path).stat()).st_size, found.st_mtime_ns) for path in paths}


def require_unchanged(
    before: dict[str, tuple[int, int]], need: str = "robust standard errors take"
) -> None:
    now = file_states([path for path in before if Path(path).exists()])
    if changed := [path for path in before if now.get(path) != before[path]]:
        raise GramianError(
            f"{listed(changed)} changed between the two passes that {need}. "
            "Fit again when nothing is writing to it."
        )


def without_ones(rows: Rows, gram: Gram) -> Rows:
    """A bare array less its leading column, if that turned out to be the intercept."""
    source: Any = rows.source
    if is_bare(source) and source.matrix.shape[1] == len(gram.formula.dot) + 1:
        return rows._replace(source=source.with_matrix(source.matrix[:, 1:]))
    return rows


def for_second_pass(gram: Gram, rows: Rows, request: ErrorRequest | None = None) -> Rows:
    """The rows as a further pass reads them."""
    conditions = rows.encoder.conditions
    # The model that chose the rows may have dropped some for columns outside this one's formula.
    required = tuple(name for name, _ in gram.counts.dropped_by if name not in conditions)
    encoder = Rereader.of(rows.encoder, required=required)
    if request is None:
        return rows._replace(encoder=encoder)
    encoder = replace(encoder, beside=request.errors.columns, categories=request.errors.categories)
    source = WithVectors(rows.source, request.vectors) if request.vectors else rows.source
    return rows._replace(encoder=encoder, source=source)


def reopened(gram: Gram, source: Data, y: Data, options: Options, request: ErrorRequest) -> Rows:
    if gram.counts.forgotten:
        raise GramianError(
            "This fit's rows were discounted, and which counts for how much is not kept. So it has "
            "no diagnostics; use residuals or score."
        )
    require_aligned(source[0] if isinstance(source, tuple) and source else source, request.vectors)
    return own_rows(gram, source, y, options, request.in_source)


def summed_again(gram: Gram, rows: Rows) -> Gram:
    """A loaded model lacks the links between its absorbed levels, which its rows have."""
    rows = for_second_pass(gram, rows)
    again = summarize_rows(rows._replace(encoder=replace(rows.encoder, known=None)), True)
    again = again.absorbed(Threads(rows.executor.count))
    same = (again.nobs, again.absorbed_rank, again.names) == (
        gram.nobs,
        gram.absorbed_rank,
        gram.names,
    )
    if not (same and np.allclose(again.fingerprint, gram.fingerprint, rtol=1e-9, atol=0)):
        raise GramianError(
            "These are not the rows that were fitted. The data have changed since, or this is "
            "another source. For other rows, use predict or score."
        )
    return again


def influence_of(
    estimate: Estimate, rows: Rows, request: ErrorRequest | None = None
) -> tuple[Rows, Influence]:
    gram, exact = estimate.summed, True
    rows = for_second_pass(gram, rows, request)
    whitening = within_effects(estimate.whitening(rows.encoder), gram)
    if isinstance(whitening, WithinWhitening):
        absorption = gram.absorption
        exact = can_whiten(absorption, absorption.leading)
        if request is None:  # a pass in order of time needs no leverage
            whitening = replace(whitening, space=space_of(absorption, absorption.leading, exact))
    influence = Influence(whitening, estimate.df_resid, gram.absorbed_rank, exact)
    return rows._replace(encoder=whitening.encoder), influence
