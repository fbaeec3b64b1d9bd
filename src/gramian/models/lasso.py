"""The lasso and the elastic net, with scikit-learn's objective."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np

from gramian.errors import GramianError, listed
from gramian.gram import storage
from gramian.gram.algebra import Floats
from gramian.gram.gram import Gram, frozen
from gramian.inference.validation import penalised
from gramian.models.centred import CentredModel, by_name, numbers, per_slope
from gramian.models.folds import Folds, Scores, are_grams, folds_of
from gramian.models.inputs import gram_of
from gramian.models.model import Model, plain
from gramian.models.opening import executor_of
from gramian.models.options import Options, real
from gramian.models.penalties import PenaltyPath, given_or_counted, not_negative
from gramian.passes import Threads
from gramian.present.summary import Summary, number
from gramian.solvers.centred import Centred, centred_of, rescaled
from gramian.solvers.constrained import ElasticNet, undetermined


def elastic_net(l1_ratio: Any, standardize: Any, positive: Any) -> ElasticNet:
    if real("l1_ratio", l1_ratio) > 1:
        raise GramianError(f"l1_ratio must lie from 0 to 1, not {l1_ratio!r}.")
    return ElasticNet(float(l1_ratio), bool(standardize), bool(positive))


def _kind(net: ElasticNet) -> str:
    return "Lasso" if net.l1_ratio == 1 else "Elastic net"


def _terms(net: ElasticNet) -> str:
    columns = "standardised" if net.standardize else "raw"
    return f"on {columns} columns, l1_ratio {net.l1_ratio:g}" + ", no slope negative" * net.positive


class Lasso(CentredModel):
    """A lasso or elastic-net fit. The data chose its terms, so it shows no tests."""

    estimator, title = "lasso", "Lasso"
    reported = (*Model.reported, "penalty", "l1_ratio", "selected", "sse", "r2")
    penalty: Any
    """One number; or, if the slopes' differ, one for each coefficient."""
    cv: Scores | None
    """The cross-validation that chose the penalty; None if it was given."""
    _net: ElasticNet

    def __init__(
        self, centred: Centred, penalty: Any, net: ElasticNet, cv: Scores | None = None
    ) -> None:
        each = per_slope("penalty", penalty, centred)
        one = not isinstance(penalty, Mapping) and np.ndim(penalty) == 0
        penalty = float(penalty) if one else frozen(np.append(np.zeros(centred.first), each))
        state = {"_centred": centred, "_slopes": net.slopes(centred, each[None])[:, :, 0]}
        super().__init__(centred.gram, **state, penalty=penalty, cv=cv, _net=net)

    def _settings(self) -> dict[str, Any]:
        return {**self._request(), "cv": self.cv and self.cv.to_dict()}

    @classmethod
    def _restore(cls, gram: Gram, settings: dict[str, Any]) -> Lasso:
        net, cv = elastic_net(*(settings[name] for name in ElasticNet._fields)), settings["cv"]
        if cv is not None:
            models, folds = (tuple(map(str, cv[name])) for name in ("models", "folds"))
            cv = Scores(
                models,
                not_negative("penalties", cv["penalties"]).reshape(len(models)),
                folds,
                not_negative("weights", cv["fold_weights"]).reshape(len(folds)),
                numbers("errors", cv["fold_rmse"]).reshape(len(models), len(folds)),
            )
            storage.require(models and len(folds) > 1 and cv.fold_weights.all(), "wrong folds")
        not_negative("penalty", settings["penalty"])
        return cls(centred_of(gram), settings["penalty"], net, cv)

    def _request(self) -> dict[str, Any]:
        """The penalty even if it was chosen, since the folds are gone."""
        penalty = self.penalty
        if np.ndim(penalty):
            penalty = dict(zip(self.names, penalty.tolist(), strict=True))
        return {"penalty": penalty, **self._net._asdict()}

    def _refit(self, gram: Gram) -> Lasso:
        return lasso(gram, **self._request())

    @property
    def l1_ratio(self) -> float:
        return self._net.l1_ratio

    @property
    def selected(self) -> tuple[str, ...]:
        """The names of the slopes that are not zero."""
        return tuple(self._centred.names[j] for j in np.flatnonzero(self._slopes[0]))

    def _cautions(self) -> list[str]:
        held = per_slope("penalty", self.penalty, self._centred) > 0
        if not (names := undetermined(self._centred, held)):
            return []
        return [
            f"Collinear columns: earlier ones explain {listed(names)}, and no penalty settles the "
            "matter. Other coefficients may fit as well as these."
        ]

    @property
    def notes(self) -> tuple[str, ...]:
        notes = list(super().notes)
        if self.cv and self.cv.best == len(self.cv.penalties) - 1:
            notes.append("The least penalty tried was the best, so least squares may do as well.")
        return tuple(notes)

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), **self._net._asdict(), "cv": self.cv and self.cv.to_dict()}

    def summary(self) -> Summary:
        penalty = f"Penalty {self.penalty!r}"
        if np.ndim(self.penalty):
            penalty = f"Penalties {listed(map(number, self.penalty[self._centred.first :]))}"
        facts = [f"{penalty} {_terms(self._net)}"]
        if cv := self.cv:
            facts.append(
                f"Chosen by cross-validation on {len(cv.folds):,} folds, with RMSE "
                f"{number(cv.rmse[cv.best])} (standard error {number(cv.stderr[cv.best], 3)})"
            )
        facts.append(f"{len(self.selected):,} of {self._centred.size:,} slopes are not zero")
        facts.append(f"SSE {number(self.sse)}, R² {number(self.r2)}")
        return super().summary()._replace(title=f"{_kind(self._net)}: {self.formula}", facts=facts)


def path_rmse(folds: Folds, penalties: Floats, net: ElasticNet, threads: Threads) -> Floats:
    return folds.rmse(partial(penalised, net.slopes, penalties[:, None]), threads)


def lasso(
    data: Any,
    source: Any = None,
    /,
    *,
    penalty: Any = None,
    l1_ratio: float = 1.0,
    standardize: bool = False,
    positive: bool = False,
    folds: Any = None,
    seed: int | None = None,
    **options: Unpack[Options],
) -> Lasso:
    """Minimise SSE / 2n + penalty (l1_ratio Σ|w| + (1 - l1_ratio) Σw² / 2) over the slopes w.

    `penalty` is a number, one for each slope, or a dict by name. With `standardize` it applies to
    the slopes of columns scaled to unit variance. With no `penalty`, cross-validation chooses one
    in the same pass; `folds` and `seed` are as for `cross_validate`.
    """
    net, cv = elastic_net(l1_ratio, standardize, positive), None
    if penalty is not None:
        not_negative("penalty", penalty := by_name(penalty))
    if penalty is not None and folds is None and seed is None and not are_grams(data):
        centred = centred_of(gram_of(data, source, options))
    else:
        parts = folds_of(data, source, folds, seed, options)
        centred = centred_of(parts.total)
        if penalty is None:
            penalties = net.grid(centred)
            rmse = path_rmse(parts, penalties, net, executor_of(options))
            models = (parts.total.formula.text,) * len(penalties)
            cv = Scores(models, penalties, parts.labels, parts.weights, rmse)
            penalty = cv.penalty
    return Lasso(centred, penalty, net, cv)._warned()


@dataclass(frozen=True, eq=False, repr=False)
class LassoPath(PenaltyPath):
    """Fits at many penalties. Each array has a row for each, and `path[i]` is a whole `Lasso`."""

    names: tuple[str, ...]
    penalties: Floats
    coef: Floats
    _centred: Centred
    _slopes: Floats
    _net: ElasticNet

    @property
    def nonzero(self) -> np.ndarray:
        """How many slopes are not zero."""
        return np.asarray(np.count_nonzero(self._slopes[0], axis=0))

    @cached_property
    def sse(self) -> Floats:
        return frozen(rescaled(self._centred.sse(self._slopes), 2 * self._centred.exponent))

    def __len__(self) -> int:
        return len(self.penalties)

    def __getitem__(self, place: int) -> Lasso:
        return Lasso(self._centred, self.penalties[place], self._net)

    def __iter__(self) -> Iterator[Lasso]:
        return map(self.__getitem__, range(len(self)))

    def to_dict(self) -> dict[str, Any]:
        names = ("names", "penalties", "coef", "nonzero", "sse")
        return {name: plain(getattr(self, name)) for name in names} | self._net._asdict()

    def summary(self) -> Summary:
        title = f"{_kind(self._net)} path: {self._centred.gram.formula}"
        return self._summary(title, f"Penalties {_terms(self._net)}", {"not zero": self.nonzero})


def lasso_path(
    data: Any,
    source: Any = None,
    /,
    *,
    penalties: Any = None,
    count: int | None = None,
    l1_ratio: float = 1.0,
    standardize: bool = False,
    positive: bool = False,
    **options: Unpack[Options],
) -> LassoPath:
    """`lasso` at each of `penalties`, each fit starting from the last.

    With no `penalties`, `count` of them run from the empty fit down to nearly least squares.
    """
    net = elastic_net(l1_ratio, standardize, positive)
    penalties, count = given_or_counted(penalties, count)
    centred = centred_of(gram_of(data, source, options))
    penalties = net.grid(centred, count) if penalties is None else penalties
    slopes = net.slopes(centred, penalties[:, None])
    coef = frozen(centred.coef(slopes))
    return LassoPath(centred.gram.names, frozen(penalties), coef, centred, slopes, net)
