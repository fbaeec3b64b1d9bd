"""Version 1 model files, which held a Gram and settings, and were solved on loading."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gramian.estimators.base import Result
from gramian.estimators.bayes.bayes import BayesSettings, Posterior
from gramian.estimators.descent.descent import Descent, DescentSettings
from gramian.estimators.descent.walk import History, Outcome
from gramian.estimators.folds import Scores
from gramian.estimators.inputs import require_responses
from gramian.estimators.lasso.bounded import Bounded, BoundedSettings
from gramian.estimators.lasso.lasso import Lasso, LassoSettings
from gramian.estimators.least_squares.responses import Fits
from gramian.estimators.least_squares.result import Fit, FitSettings
from gramian.estimators.model import Model
from gramian.estimators.ridge.ridge import Ridge, RidgeSettings
from gramian.formula.algebra import Formula
from gramian.gram.gram import Gram
from gramian.gram.loading import gram_from
from gramian.gram.solutions.solution import solve
from gramian.inference.sandwich import ErrorKind, Sandwich
from gramian.io.codec import Document, Json, decoded, encoded, require
from gramian.linalg.matrices import Floats, frozen
from gramian.options import real
from gramian.rows.periods import BY_ROW
from gramian.threads import Threads

_STAND_INS = ("(weights)", "(cluster)", "(cluster 2)", "(time)", "(by)")


def _name(name: Json) -> Json:
    """Version 1 did not mark the names that stand for arrays."""
    return {"array": name} if name in _STAND_INS else name


def _array(text: str, *shape: int) -> Document:
    return {"shape": shape, "base64": text}


def _doubles(text: str, *shape: int) -> Floats:
    values: Floats = decoded(Floats, _array(text, *shape))
    require(np.isfinite(values).all(), "a number is not finite")
    return frozen(values)


def _formula(saved: Document) -> Document:
    return {"text": saved["formula"], "dot": saved["dot"]}


def _gram(saved: Document, pivots: bool) -> Gram:
    counts = {key: saved[key] for key in ("rows", "weight", "log_weight", "dropped")}
    counts["read"] = saved["rows"] + saved["dropped"]
    counts["dropped_by"] = [[_name(name), count] for name, count in saved["dropped_by"].items()]
    recipe = {key: _name(saved[key]) for key in ("weights", "weight_kind", "where")}
    recipe["in_utc"] = True
    gram = {"formula": _formula(saved), "recipe": recipe, "counts": counts, "pivots": pivots}
    for key in ("sums", "unweighted"):
        if (sums := saved[key]) is not None:
            arrays = {
                "frame": _array(sums["frame"], 4, -1),
                "moments": _array(sums["moments"], 2, -1),
            }
            gram[key] = (
                sums | arrays | {"formula": _formula(saved), "stored_as": [], "cell_rows": None}
            )
    require(saved["sums"] is not None or not saved["rows"], "wrong counts")
    return gram_from(gram)


def _sandwich(saved: Document, rank: int) -> Sandwich:
    errors = {key: _name(saved[key]) for key in ("kind", "lags", "time", "by")}
    errors |= {"cluster": list(map(_name, saved["cluster"])), "counts": saved["clusters"]}
    errors["step"] = BY_ROW if saved["time"] else None
    flat = (_doubles(saved[key], -1) for key in ("root", "overlap", "unknown"))
    roots = (values.reshape(rank, len(values) // max(rank, 1)) for values in flat)
    return Sandwich(decoded(ErrorKind, errors), *roots)


def _least_squares(gram: Gram, saved: Document) -> Fit | Fits:
    settings = FitSettings(saved["rank_tol"], bool(saved["exact"]))
    rank = solve(gram, settings.rank_tol, settings.exact, Threads()).rank
    sandwiches = tuple(_sandwich(each, rank) for each in saved.get("sandwiches", ()))
    require(len(sandwiches) in (0, len(gram.formula.responses)), "wrong covariances")
    if sandwiches:
        settings = replace(settings, errors=sandwiches[0].errors)
    if len(gram.formula.responses) > 1:
        return Fits(gram, settings, _sandwiches=sandwiches)
    within = saved.get("within") and Formula.from_json(_formula(saved["within"]))
    chosen_by = saved.get("chosen_by") and str(saved["chosen_by"])
    return Fit(gram, settings, Threads(), next(iter(sandwiches), None), within or None, chosen_by)


def _descent(gram: Gram, saved: Document) -> Descent:
    step, size = np.array(saved["step"].split(), np.int64), len(gram.names)
    history = History(
        step, _doubles(saved["cost"], len(step)), _doubles(saved["coef"], len(step), size)
    )
    rule = real("rate", saved["rate"]), real("momentum", saved["momentum"])
    outcome = Outcome(
        _doubles(saved["dependency"], 2, size + 1), history, *rule, bool(saved["converged"])
    )
    settings = DescentSettings(**saved["asked"])
    return Descent(gram, settings, coordinates=saved["coordinates"], _outcome=outcome)


def _model(estimator: str, gram: Gram, saved: Document) -> Model:
    chosen, cv = saved.pop("chosen_penalty", None), saved.pop("cv", None)
    chosen = None if chosen is None else real("penalty", chosen, strictly=estimator == "bayes")
    if estimator == "ridge":
        return Ridge(gram, RidgeSettings(**saved))._with(
            **({"chosen_penalty": chosen} if chosen else {})
        )
    if estimator == "bayes":
        posterior = Posterior(gram, BayesSettings.from_json(saved))
        return posterior._with(chosen_penalty=chosen) if chosen else posterior
    if estimator == "lasso":
        if cv is not None:
            cv = decoded(Scores, cv | {"fold_rmse": encoded(np.array(cv["fold_rmse"], float))})
        return Lasso(gram, LassoSettings(**saved), cv=cv)
    if estimator == "bounded":
        return Bounded(gram, BoundedSettings(**saved))
    require(estimator == "descent", f"there is no estimator {estimator!r}")
    return _descent(gram, saved)


def migrated(document: Document) -> Gram | Result:
    estimator, saved = document["estimator"], dict(document["settings"])
    # A descent's end and a robust covariance are in the working columns of their time.
    gram = _gram(document["gram"], estimator != "descent" and not saved.get("sandwiches"))
    if estimator == "gram":
        return gram
    require_responses(gram.formula, several=estimator == "least_squares")
    if estimator == "least_squares":
        return _least_squares(gram, saved)
    model = _model(estimator, gram, saved)
    _ = model.coef  # settings that do not fit the Gram are damage, and must show now
    return model
