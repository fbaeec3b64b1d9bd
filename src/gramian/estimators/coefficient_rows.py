"""Several models' coefficients, matched by name, chosen and renamed for a table or a picture."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from gramian.errors import unknown_name
from gramian.estimators.model import Model
from gramian.formula.names import Piece, Pieces, identity
from gramian.formula.nodes import NAME


@dataclass(eq=False)
class Row:
    label: str
    term: str
    pieces: Pieces
    may_fold: bool
    numbers: dict[int, int] = field(default_factory=dict)
    """By model, the coefficient's number."""


class _Rows:
    """a:b and b:a share a row, as C(g) and g do."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._models, self._of_model = models, list[list[Row]]()
        found, terms = dict[frozenset[Piece], Row](), dict[frozenset[Piece], str]()
        for number, model in enumerate(models):
            names, own = model._names, []
            columns = zip(names.names, names.terms, names.pieces, names.folds, strict=True)
            for column, (name, term, pieces, fold) in enumerate(columns):
                term = terms.setdefault(identity(tuple(Piece(p.label) for p in pieces)), term)
                row = found.setdefault(identity(pieces), new := Row(name, term, pieces, bool(fold)))
                if number in row.numbers:  # as for both x and C(x)
                    row = found.setdefault(frozenset([Piece(name, "")]), new)
                row.numbers[number] = column
                own.append(row)
            self._of_model.append(own)
        self.all = list(found.values())

    def named(self, text: str) -> list[Row]:
        """Those of a coefficient or a term."""
        pairs = zip(self._models, self._of_model, strict=True)
        return list(dict.fromkeys(own[j] for model, own in pairs for j in model._names.find(text)))

    def matching(self, text: str) -> list[Row]:
        """Text that is no name is a regular expression."""
        with suppress(re.error, Warning):
            if found := self.named(text) or [row for row in self.all if re.search(text, row.label)]:
                return found
        raise self._unknown(text)

    def _unknown(self, text: str) -> Exception:
        names = [*(row.label for row in self.all), *(row.term for row in self.all)]
        return unknown_name("coefficient or term", text, list(dict.fromkeys(names)), "these models")

    def rename(self, labels: Mapping[str, str]) -> None:
        """A label for x or g also stands in x:g[b]. Labels of terms that no model has are idle."""
        by_piece = {identity((Piece(name),)): label for name, label in labels.items()}

        def renamed(piece: Piece) -> str:
            label = by_piece.get(identity((Piece(piece.label),)))
            if label is None and "(" in piece.label:  # as in I(x^2)
                label = re.sub(
                    rf"{NAME}(?![\w(])", lambda word: labels.get(word[0], word[0]), piece.label
                )
            return labels.get(str(piece)) or str(piece._replace(label=label or piece.label))

        whole = {
            own[0]: label for name, label in labels.items() if len(own := self.named(name)) == 1
        }
        for row in self.all:
            parts = list(map(renamed, row.pieces))
            if parts != list(map(str, row.pieces)):
                row.label = " × ".join(parts)
            row.label, row.term = whole.get(row, row.label), labels.get(row.term, row.term)


def rows_of_models(
    models: Sequence[Model],
    keep: Sequence[str] = (),
    drop: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
) -> list[Row]:
    """In the order of `keep`, or else of their first appearance. What is kept is not folded."""
    rows = _Rows(models)
    kept = list(dict.fromkeys(row for text in keep for row in rows.matching(text)))
    dropped = {row for text in drop for row in rows.matching(text)}
    for row in kept:
        row.may_fold = False
    if labels:
        rows.rename(labels)
    return [row for row in kept or rows.all if row not in dropped]
