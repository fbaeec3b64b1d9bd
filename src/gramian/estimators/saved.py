"""Model files back into results."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast, get_type_hints

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.base import Result, Settings
from gramian.estimators.least_squares.fit import fit
from gramian.estimators.least_squares.responses import Fits
from gramian.estimators.least_squares.result import Fit
from gramian.estimators.model import Model
from gramian.estimators.wide.model import Shape
from gramian.gram.gram import Gram
from gramian.gram.loading import gram_from
from gramian.gram.model_file import damaged, read_document
from gramian.io.codec import DAMAGE, Document, decoded, fields_of, require
from gramian.io.output import StrPath
from gramian.pickles import find
from gramian.threads import Threads

_RESULTS = {
    "least_squares": "Fit",
    "ridge": "Ridge",
    "lasso": "Lasso",
    "bounded": "Bounded",
    "bayes": "Posterior",
    "descent": "Descent",
    "gls": "Gls",
    "mixed": "Mixed",
}


def _saved_values(kind: type[Model], saved: Document) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields, and the cached properties."""
    state, known = {}, {}
    for name, hint in fields_of(kind).items():
        if name not in ("gram", "settings") and name.lstrip("_") in saved:
            state[name] = decoded(hint, saved[name.lstrip("_")])
    for name in kind._stored:
        if (key := name.lstrip("_")) in saved:
            known[name] = decoded(get_type_hints(getattr(kind, name).func)["return"], saved[key])
    lengths = {value.shape for value in known.values() if isinstance(value, np.ndarray)}
    lengths |= {(len(known["names"]),)} if "names" in known else set()
    require(len(lengths) < 2, "its table is ragged")
    return state, known


def _model(kind: type[Model], gram: Gram, settings: Settings, saved: Document) -> Model:
    state, known = _saved_values(kind, saved)
    model = kind(gram, settings, **state)._with(**known)
    model._require_sound()
    return model


def _wide_model(document: Document) -> Model:
    require(document["estimator"] in ("ridge", "lasso", "bayes", "descent"), "a wrong estimator")
    kind, (saved,) = find(f"Wide{_RESULTS[document['estimator']]}"), document["results"]
    shape, (state, known) = decoded(Shape, document["shape"]), _saved_values(kind, saved)
    require(known.keys() >= set(kind._stored) - set(kind._unsaved), "it lacks some results")
    first, count = (
        shape.outline.formula.intercept,
        len(shape.terms.names) if shape.terms else shape.slopes,
    )
    require(len(known["coef"]) - first == count == shape.slopes, "its table is ragged")
    require(all(0 <= slope < count for slope in shape.largest), "its table is ragged")
    gram_from(document["shape"]["outline"])  # which checks it
    if document["gram"] is not None:
        known["gram"] = gram_from(document["gram"])
    settings = decoded(fields_of(kind)["settings"], document["settings"])
    return cast(Model, kind.made(shape, settings, **state, **known))


def from_document(document: Document) -> Gram | Result:
    """A document of the wrong shape raises one of `DAMAGE`."""
    if document["version"] == 1:
        from gramian.estimators.version_1 import migrated

        return migrated(document)
    if "shape" in document:
        return _wide_model(document)
    estimator, gram = document["estimator"], gram_from(document["gram"])
    if estimator == "gram":
        return gram
    require(estimator in _RESULTS, f"there is no estimator {estimator!r}")
    kind = find(_RESULTS[estimator])
    settings = decoded(fields_of(kind)["settings"], document["settings"])
    pairs = zip(gram.by_response(), document["results"], strict=True)
    models = [_model(kind, own, settings, saved) for own, saved in pairs]
    if len(models) == 1:
        return models[0]
    require(kind is Fit and models, "wrong responses")
    return Fits(gram, settings, _made=dict(enumerate(cast(list[Fit], models))))


def load(path: StrPath) -> Any:
    """The fitted model, or the Gram, that was saved at `path`. Nothing in the file is run.

    Parameters
    ----------
    path
        A file that `save` or --save wrote, in this release or any earlier one.

    Examples
    --------
    >>> import gramian as gr
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [2.3, 4.1, 5.6, 8.4, 9.7, 12.5]}
    >>> import tempfile
    >>> path = tempfile.mkdtemp() + "/model.json"
    >>> gr.ridge("y ~ x", rows, penalty=1).save(path)
    >>> gr.load(path).coef.round(2)
    array([0.42, 1.91])
    """
    document = read_document(path)
    try:
        return from_document(document)
    except DAMAGE as error:
        raise damaged(path, error) from None


def _require_alike(first: Result, other: Result) -> None:
    if (first.estimator, first.settings.request) != (other.estimator, other.settings.request):
        asked = [f"{each.estimator} with {each.settings.request}" for each in (first, other)]
        raise GramianError(f"The first is {asked[0]}, and the second {asked[1]}.")


def merge_files(paths: Sequence[StrPath]) -> Result:
    """The one fit on the rows of several saved models. A bare Gram takes the others' estimator."""
    if not paths:
        raise GramianError("Name the model files to merge.")
    total: Gram | None = None
    first: Result | None = None
    for number, path in enumerate(paths):
        loaded = load(path)
        gram = loaded if isinstance(loaded, Gram) else loaded.gram
        if any(Path(path).samefile(other) for other in paths[:number]):
            raise GramianError(f"{path} is named twice, which would count its rows twice.")
        try:
            if isinstance(loaded, Result):
                first = first or loaded
                _require_alike(first, loaded)
            total = gram if total is None else total + gram
        except GramianError as error:
            raise GramianError(f"Cannot merge {paths[0]} with {path}. {error}") from None
    assert total is not None
    if first is None:
        return fit(total)
    if isinstance(first, Fits):
        return Fits(total, first.settings.for_new_rows())._solved()
    return first.settings.solve(total, Threads())
