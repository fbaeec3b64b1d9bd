"""The model file: versioned JSON that holds a Gram to the bit, and an estimator's settings."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gramian.design.formula import Formula, resolve
from gramian.design.layout import CATEGORY, MAX_COLUMNS, NUMBER, TIME, layout_of
from gramian.design.syntax import parse
from gramian.errors import GramianError
from gramian.gram.algebra import Floats
from gramian.gram.gram import Counts, Gram, Recipe
from gramian.gram.sums import Sums
from gramian.kernels.frame import EXPONENT, ROUNDING
from gramian.sources.formats import named_format
from gramian.sources.writing import atomic_path, require_path

FORMAT, VERSION = "gramian-model", 1
WEIGHT_KINDS = ("precision", "frequency", "sampling")
StrPath = str | os.PathLike[str]


def packed(values: Floats) -> str:
    return base64.b64encode(values.astype("<f8").tobytes()).decode()


def unpacked(text: str, *shape: int) -> Floats:
    values = np.frombuffer(base64.b64decode(text, validate=True), "<f8").astype(np.float64)
    require(np.isfinite(values).all(), "a number is not finite")
    return values.reshape(shape)


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _texts(values: Any) -> tuple[str, ...]:
    require(isinstance(values, list) and all(isinstance(v, str) for v in values), "expected names")
    require(len(set(values)) == len(values), "a name stands twice")
    return tuple(values)


def _sums_to_json(sums: Sums | None) -> dict[str, Any] | None:
    if sums is None:
        return None
    return {
        "kinds": sums.layout.kinds,
        "levels": sums.levels,
        "declared": sums.declared,
        "frame": packed(sums.frame),
        "moments": packed(sums.moments[:, np.tri(sums.moments.shape[1], dtype=bool)]),
    }


def _sums_from_json(fields: dict[str, Any] | None, formula: Formula) -> Sums | None:
    if fields is None:
        return None
    kinds = tuple(fields["kinds"])
    require(set(kinds) <= {NUMBER, TIME, CATEGORY}, "a variable is of an unknown kind")
    triangle = unpacked(fields["moments"], 2, -1)
    size = math.isqrt(2 * triangle.shape[1])
    layout = layout_of(formula, kinds, max(MAX_COLUMNS, size))
    levels, declared = (tuple(map(_texts, fields[key])) for key in ("levels", "declared"))
    require(len(levels) == len(declared) == len(layout.factors) and all(levels), "wrong levels")
    require(layout.numbering(tuple(map(len, levels))).size == size, "the moments do not fit")
    moments, lower = np.empty((2, size, size)), np.tri(size, dtype=bool)
    moments[:, lower] = moments.transpose(0, 2, 1)[:, lower] = triangle
    frame = unpacked(fields["frame"], 4, -1)
    in_range = np.abs(frame[EXPONENT]).max() <= 1023 and frame[ROUNDING].min() >= 0
    require(in_range and moments[0, 0, 0] > 0 and abs(moments).max() < 1e200, "impossible sums")
    return Sums(layout, levels, declared, frame, moments)


def _gram_to_json(gram: Gram) -> dict[str, Any]:
    return {
        "formula": gram.formula.text,
        "dot": gram.formula.dot,
        **gram.recipe._asdict(),
        **gram.counts._asdict(),
        "dropped_by": gram.dropped_by,
        "sums": _sums_to_json(gram.sums),
        "unweighted": _sums_to_json(gram.unweighted),
    }


def _gram_from_json(fields: dict[str, Any]) -> Gram:
    formula = resolve(fields["formula"], _texts(fields["dot"]))
    recipe = Recipe(*(fields[key] for key in Recipe._fields[:3]))
    require(all(item is None or isinstance(item, str) for item in recipe[:3]), "expected text")
    require(recipe.weight_kind in (None, *WEIGHT_KINDS), "an unknown kind of weights")
    if recipe.where is not None:
        parse(recipe.where)
    by_column = tuple((name, int(count)) for name, count in fields["dropped_by"].items())
    weights = float(fields["weight"]), float(fields["log_weight"])
    counts = Counts(
        int(fields["rows"]),
        *weights,
        int(fields["dropped"]),
        by_column,
        int(fields["rows"]) + int(fields["dropped"]),
    )
    sums = _sums_from_json(fields["sums"], formula)
    require(math.isfinite(sum(weights)) and counts.dropped >= 0, "impossible counts")
    require(
        0 < counts.rows < 2**63 and counts.weight > 0 if sums else not counts.rows, "wrong counts"
    )
    return Gram(formula, recipe, counts, sums, _sums_from_json(fields["unweighted"], formula))


def checksum(document: dict[str, Any]) -> str:
    content = {key: value for key, value in document.items() if key != "sha256"}
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _holds_rows(path: Path) -> bool:
    with suppress(OSError):
        if named_format(path) and path.is_file():
            with path.open("rb") as file:
                return bool(start := file.read(64)) and FORMAT.encode() not in start
    return False


def write(path: StrPath, estimator: str, gram: Gram, settings: dict[str, Any]) -> None:
    # A model does not know what it was fitted to, so no file of rows is ever replaced.
    if _holds_rows(Path(require_path(path))):
        raise GramianError(f"{path} is a data file. Save the model under another name.")
    document = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": estimator,
        "settings": settings,
        "gram": _gram_to_json(gram),
    }
    document["sha256"] = checksum(document)
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n", "ascii")


DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
"""What reading a document of the wrong shape can raise."""


def damaged(path: StrPath, error: Exception) -> GramianError:
    problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
    return GramianError(f"{path} is damaged, or is not a Gramian model file: {problem}.")


def read(path: StrPath) -> tuple[str, Gram, dict[str, Any]]:
    """The estimator's name, the Gram and the settings."""
    require_path(path)
    try:
        with Path(path).open("rb") as file:
            require(file.peek(64).lstrip(b"\xef\xbb\xbf \r\n\t")[:1] == b"{", "it is not JSON")
            document = json.load(file)
        require("coef" not in document, "--json prints a result, and --save writes a model")
        require(document["format"] == FORMAT, "its format has another name")
        if (version := document["version"]) <= VERSION:
            require(version == VERSION, f"there is no format version {version}")
            require(document["sha256"] == checksum(document), "its checksum does not match")
            gram = _gram_from_json(document["gram"])
            return str(document["estimator"]), gram, dict(document["settings"])
    except OSError as error:
        raise GramianError(f"Cannot read {path}: {error.strerror}.") from None
    except DAMAGE as error:
        raise damaged(path, error) from None
    raise GramianError(
        f"{path} has model-file format version {version}, newer than the version {VERSION} that "
        "this Gramian reads. Upgrade Gramian to open it."
    )
