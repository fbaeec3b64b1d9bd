"""The options that ask for robust standard errors, and for an order of the rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, cast, get_args

from gramian.errors import GramianError
from gramian.estimators.inputs import named
from gramian.execution.open_data import Vectors
from gramian.inference.sandwich import ErrorKind, RobustKind
from gramian.io.chunk import StandIn
from gramian.io.memory.arrays import as_responses
from gramian.options import Data, choice, whole
from gramian.rows.lags import Timeline
from gramian.rows.periods import checked_step

_CLUSTERS = (StandIn("(cluster)"), StandIn("(cluster 2)"))
_TIME, _BY = StandIn("(time)"), StandIn("(by)")


class ErrorRequest(NamedTuple):
    """The columns that a further pass reads beside the model's own."""

    errors: ErrorKind
    vectors: Vectors

    @property
    def in_source(self) -> list[str]:
        return [name for name in self.errors.columns if name not in self.vectors]


def _cluster_columns(cluster: Data) -> list[Data]:
    if cluster is None:
        return []
    if isinstance(cluster, str):
        return [cluster]
    if isinstance(cluster, list | tuple):
        are_columns = 0 < len(cluster) < 5 and all(hasattr(item, "__len__") for item in cluster)
        return list(cluster) if are_columns else [cluster]
    return list(as_responses(cluster).values()) if getattr(cluster, "ndim", 2) == 2 else [cluster]


def _named(cluster: Data, time: Data, by: Data) -> ErrorRequest:
    vectors, ways = dict[str, Data](), _cluster_columns(cluster)
    if len(ways) > 2:
        raise GramianError(f"cluster takes one column or two, not {len(ways)}.")
    names = [named(way, name, vectors) or "" for way, name in zip(ways, _CLUSTERS, strict=False)]
    order = named(time, _TIME, vectors), named(by, _BY, vectors)
    return ErrorRequest(ErrorKind("cluster", tuple(dict.fromkeys(names)), None, *order), vectors)


def requested_errors(
    se: object, cluster: Data, lags: object, order: Mapping[str, Data], sampled: bool, lagged: bool
) -> ErrorRequest | None:
    """What the options of `fit` ask for; None for classical errors.

    `order` has time, by and step. If the formula is `lagged`, they have a use in any case.
    """
    if se is not None:
        spelling = se.lower() if isinstance(se, str) else se
        se = choice("se", spelling, ("classical", *get_args(RobustKind)))
    used = {
        name: order[name] if se == "hac" or (se == "dk" and name != "by") else None
        for name in order
    }
    time, by, step = used.values()
    for name, value in (("lags", lags), *({} if lagged else order).items()):
        if value is not None and se != "hac" and (se != "dk" or name == "by"):
            others = "" if name == "by" else ' Driscoll-Kraay errors (se="dk") take it too.'
            raise GramianError(
                f'{name}= is for Newey-West errors, so it needs se="hac" (--se hac).{others}'
                + ("" if name == "lags" else " So do lag, lead and diff in a formula.")
            )
    if cluster is not None:
        if se not in (None, "cluster", "hc1", "cr3"):
            raise GramianError(
                f"Clustered errors are CR1, or with se='cr3' the jackknife, so cluster= cannot go "
                f"with se={se!r}."
            )
        errors, vectors = _named(cluster, None, None)
        return ErrorRequest(errors._replace(kind="cr3" if se == "cr3" else "cluster"), vectors)
    if se in ("cluster", "cr3"):
        raise GramianError(f'se="{se}" needs the column that names the clusters, in cluster=.')
    if se == "dk" and time is None:
        raise GramianError('se="dk" needs the column of times, in time= (--time).')
    if se == "classical" or (se is None and not sampled):
        return None
    errors, vectors = _named(None, time, by)
    lags = None if lags is None else whole("lags", lags, 0)
    kind = cast(RobustKind, se or "hc1")
    return ErrorRequest(
        errors._replace(kind=kind, lags=lags, step=checked_step(step, errors.time)), vectors
    )


def errors_again(errors: ErrorKind, cluster: Data, time: Data, by: Data) -> ErrorRequest:
    """A robust fit's own kind of errors. Any arrays that it was given must be given once more."""
    vectors = _named(cluster, time, by).vectors
    for name in errors.columns:
        if isinstance(name, StandIn) and name not in vectors:
            option = "cluster" if name in _CLUSTERS else name.strip("()")
            raise GramianError(
                f"The fit's {option}= was an array, which it does not keep. Pass it again."
            )
    return ErrorRequest(errors, vectors)


def requested_order(
    fitted: ErrorKind | None, lags: Timeline | None, time: Data, by: Data, step: object
) -> ErrorRequest:
    """The time and the units that were given, or else those of the fit's errors or its lags."""
    if lags is not None and len(lags.by) < 2:
        fitted = ErrorKind("hac", (), None, lags.time, next(iter(lags.by), None), lags.step)
    if fitted is not None and fitted.kind != "dk":  # its periods have many rows, and no units
        if time is None and not isinstance(fitted.time, StandIn):
            time = fitted.time
        if by is None and not isinstance(fitted.by, StandIn):
            by = fitted.by
    errors, vectors = _named(None, time, by)
    if step is None and fitted and errors.time is not None and errors.time == fitted.time:
        step = fitted.step
    return ErrorRequest(errors._replace(kind="hac", step=checked_step(step, errors.time)), vectors)
