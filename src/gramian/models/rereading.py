"""Opening a fit's own rows again, and the options that ask for robust errors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gramian.design.periods import BY_ROW, step_of
from gramian.errors import GramianError, listed
from gramian.gram.gram import Gram
from gramian.inference.robust import sandwich_of
from gramian.inference.sandwich import KINDS, Errors, Sandwich
from gramian.inference.whitening import Rereader, Whitening, whitening_of
from gramian.models.inputs import new_rows, require_aligned
from gramian.models.opening import is_table
from gramian.models.options import SourceOptions, choice, whole
from gramian.passes import Rows
from gramian.solvers.least_squares import Solution
from gramian.sources.arrays import WEIGHTS, Beside, as_responses, as_vector, is_bare
from gramian.sources.chunk import Source, StandIn

Vectors = dict[str, Any]
"""Columns given as arrays, under the names that stand for them."""
_STAND_INS = (StandIn("(cluster)"), StandIn("(cluster 2)"))


class RowOptions(SourceOptions, total=False):
    """How to read a fit's rows again. Arrays that the fit was given must be given once more."""

    weights: Any


class RobustRowOptions(RowOptions, total=False):
    cluster: Any
    time: Any
    by: Any


def named(given: Any, stand_in: str, vectors: Vectors) -> str | None:
    """A column's name, or for an array the name under which it is put in `vectors`."""
    if given is None or isinstance(given, str):
        return given
    vectors[StandIn(stand_in)] = as_vector(given, stand_in.strip("()"))
    return StandIn(stand_in)


def _cluster_columns(cluster: Any) -> list[Any]:
    if cluster is None or isinstance(cluster, str):
        return [] if cluster is None else [cluster]
    if isinstance(cluster, list | tuple):
        few = len(cluster) < 5 and all(hasattr(item, "__len__") for item in cluster)
        return list(cluster) if few and cluster else [cluster]
    return list(as_responses(cluster).values()) if getattr(cluster, "ndim", 2) == 2 else [cluster]


def errors_of(
    se: Any, cluster: Any, lags: Any, time: Any, by: Any, step: Any, weight_kind: Any
) -> tuple[Errors | None, Vectors]:
    """What the options of `fit` ask for; None for classical errors."""
    if se is not None:
        se = choice("se", se.lower() if isinstance(se, str) else se, ("classical", *KINDS))
    if se != "hac" and (
        extra := [
            n
            for n, v in (("lags", lags), ("time", time), ("by", by), ("step", step))
            if v is not None
        ]
    ):
        raise GramianError(
            f'{extra[0]}= is for Newey-West errors, so it needs se="hac" (--se hac).'
        )
    ways, vectors = _cluster_columns(cluster), Vectors()
    if len(ways) > 2:
        raise GramianError(f"cluster takes one column or two, not {len(ways)}.")
    if ways:
        if se not in (None, "cluster", "hc1"):
            raise GramianError(f"Clustered errors are CR1, so cluster= cannot go with se={se!r}.")
        names = [
            named(way, name, vectors) or "" for way, name in zip(ways, _STAND_INS, strict=False)
        ]
        return Errors("cluster", tuple(dict.fromkeys(names))), vectors
    if se == "cluster":
        raise GramianError('se="cluster" needs the column that names the clusters, in cluster=.')
    se = se or ("hc1" if weight_kind == "sampling" else "classical")
    if se == "classical":
        return None, vectors
    lags = None if lags is None else whole("lags", lags, 0)
    time, by = named(time, "(time)", vectors), named(by, "(by)", vectors)
    return Errors(se, (), lags, time, by, _checked_step(step, time)), vectors


def _checked_step(step: object, time: str | None) -> str | None:
    if step is None:
        return None
    if (found := step_of(step)) is not None and time is None:
        raise GramianError("step= is a span of time, so it needs time= (--time).")
    return str(found or BY_ROW)


def vectors_again(errors: Errors, options: dict[str, Any]) -> Vectors:
    """Take from `options` the arrays that a robust fit was first given."""
    vectors = Vectors()
    for way, name in zip(
        _cluster_columns(options.pop("cluster", None)), _STAND_INS[:2], strict=False
    ):
        named(way, name, vectors)
    for name in ("time", "by"):
        named(options.pop(name, None), f"({name})", vectors)
    if absent := [
        name for name in errors.columns if isinstance(name, StandIn) and name not in vectors
    ]:
        option = absent[0].strip("( 2)")
        raise GramianError(
            f"The fit's {option}= was an array, which it does not keep. Pass it again."
        )
    return vectors


def order_of(errors: Errors | None, given: Mapping[str, Any]) -> tuple[Errors, Vectors]:
    """The time and the units that were given, or else the columns that the fit's errors used."""
    vectors, names = Vectors(), []
    for option in ("time", "by"):
        fitted = getattr(errors, option, None)
        name = named(given[option], f"({option})", vectors)
        names.append(name or (None if isinstance(fitted, StandIn) else fitted))
    step = given["step"]
    if step is None and errors is not None and names[0] is not None and names[0] == errors.time:
        step = errors.step
    return Errors("hac", (), None, names[0], names[1], _checked_step(step, names[0])), vectors


def require_repeatable(source: Source) -> None:
    if not source.repeatable:
        raise GramianError(
            "Robust standard errors take a second pass over the rows, but an iterator or a pipe "
            "can be read only once. Give a file, a table or a list of tables."
        )


def file_states(paths: Sequence[str]) -> dict[str, tuple[int, int]]:
    return {path: ((found := Path(path).stat()).st_size, found.st_mtime_ns) for path in paths}


def require_unchanged(before: dict[str, tuple[int, int]]) -> None:
    now = file_states([path for path in before if Path(path).exists()])
    if changed := [path for path in before if now.get(path) != before[path]]:
        raise GramianError(
            f"{listed(changed)} changed between the two passes that robust standard errors take. "
            "Fit again when nothing is writing to it."
        )


def without_ones(rows: Rows, gram: Gram) -> Rows:
    """A bare array less its leading column, if that turned out to be the intercept."""
    source: Any = rows.source
    if is_bare(source) and source.matrix.shape[1] == len(gram.formula.dot) + 1:
        return rows._replace(source=source.with_matrix(source.matrix[:, 1:]))
    return rows


def _required(gram: Gram, rows: Rows) -> tuple[str, ...]:
    """Columns outside the formula for which the model that chose the rows dropped some."""
    conditions = rows.encoder.where.columns() if rows.encoder.where else ()
    return tuple(name for name, _ in gram.counts.dropped_by if name not in conditions)


def prepared(
    solution: Solution, rows: Rows, exact: bool, errors: Errors | None = None, vectors: Any = None
) -> tuple[Rows, Whitening]:
    """The rows as a further pass reads them, with the columns that `errors` names."""
    encoder = Rereader.of(
        rows.encoder,
        required=_required(solution.gram, rows),
        beside=errors.columns if errors else (),
        categories=errors.categories if errors else frozenset(),
    )
    whitening = whitening_of(solution, encoder, exact)
    source = Beside(rows.source, vectors) if vectors else rows.source
    return rows._replace(encoder=whitening.encoder, source=source), whitening


def reopened(
    gram: Gram,
    source: Any,
    y: Any,
    options: Mapping[str, Any],
    wanted: Sequence[str] = (),
    vectors: Any = None,
) -> Rows:
    """Open a source, or arrays X and y, as they were opened for this Gram."""
    if source is None or isinstance(source, Gram):
        raise GramianError(
            "This needs the rows, which a fit or a Gram does not hold. Give its source."
        )
    if y is None and isinstance(source, tuple) and len(source) == 2 and not is_table(source[1]):
        source, y = source
    if y is None and not is_table(source):
        raise GramianError("Give the response too: pass X and y, or the pair (X, y).")
    weights, kind, where = gram.recipe[:3]
    if (weights := options.get("weights", weights)) is not None and kind is None:
        raise GramianError("The fit has no weights, so its rows take none.")
    if isinstance(weights, str) and weights == WEIGHTS:
        raise GramianError(
            "The fit's weights were an array, which it does not keep. Pass weights=."
        )
    require_aligned(source, vectors or {})
    dropped_by = (name for name, _ in gram.counts.dropped_by)
    others = [name for name in (*wanted, *dropped_by) if name not in (vectors or ())]
    known = gram.filled.known()
    settings = {**options, "weights": weights, "weight_kind": kind, "where": where}
    return new_rows(gram, known, source, settings, y, True, others)


def sandwich_for(
    solution: Solution, rows: Rows, exact: bool, errors: Errors, vectors: Vectors
) -> Sandwich:
    rows, whitening = prepared(solution, rows, exact, errors, vectors)
    return sandwich_of(solution, rows, whitening, errors, exact)
