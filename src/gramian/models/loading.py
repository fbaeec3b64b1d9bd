"""Model files back into results."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from gramian.errors import GramianError
from gramian.gram import storage
from gramian.models.least_squares import fit
from gramian.models.model import Model
from gramian.models.responses import Fits

_CLASSES = {
    "least_squares": "Fit",
    "ridge": "Ridge",
    "lasso": "Lasso",
    "bounded": "Bounded",
    "bayes": "Posterior",
    "descent": "Descent",
}
"""Each estimator's result, which stands in the module named after the estimator."""


def load(path: storage.StrPath) -> Any:
    """The fitted model, or the Gram, that was saved at `path`. Nothing in the file is run."""
    estimator, gram, settings = storage.read(path)
    if estimator == "gram":
        return gram
    try:
        storage.require(estimator in _CLASSES, f"there is no estimator {estimator!r}")
        storage.require(gram.formula.responses, "its formula has no response")
        module = import_module(f"gramian.models.{estimator}")
        return getattr(module, _CLASSES[estimator])._restore(gram, settings)
    except storage.DAMAGE as error:
        raise storage.damaged(path, error) from None


def merge_files(paths: Sequence[storage.StrPath]) -> Any:
    """The one fit on the rows of several saved models. A bare Gram takes the others' estimator."""
    if not paths:
        raise GramianError("Name the model files to merge.")
    total, first = None, None
    for number, path in enumerate(paths):
        loaded = load(path)
        if any(Path(path).samefile(other) for other in paths[:number]):
            raise GramianError(f"{path} is named twice, which would count its rows twice.")
        try:
            if isinstance(loaded, Model | Fits):
                model = loaded if isinstance(loaded, Model) else next(iter(loaded.values()))
                first = first or model
                if (first.estimator, first._request()) != (model.estimator, model._request()):
                    asked = [f"{m.estimator} with {m._request()}" for m in (first, model)]
                    raise GramianError(f"The first is {asked[0]}, and the second {asked[1]}.")
                loaded = loaded.gram
            total = loaded if total is None else total + loaded
        except GramianError as error:
            raise GramianError(f"Cannot merge {paths[0]} with {path}. {error}") from None
    assert total is not None
    return first._refit(total) if first else fit(total)
