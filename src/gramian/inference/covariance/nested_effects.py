"""Which absorbed effects are nested in clusters: each of their levels lies within one cluster."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from gramian.linalg.matrices import Floats
from gramian.rows.encoder import Block
from gramian.rows.keys import Codes, Keys, coded, joined

_FIRST_LOOK = 2000

Members = tuple[Codes, np.ndarray]
"""Some levels, and the cluster of each."""


def _members(levels: Codes, clusters: Codes) -> tuple[Codes, Codes] | None:
    """The distinct levels and their clusters; None if one lies in two."""
    codes, distinct = coded(levels)
    owners = np.empty(len(distinct), clusters.dtype)
    owners[codes] = clusters
    return (distinct, owners) if np.array_equal(owners[codes], clusters) else None


@dataclass
class Nesting:
    members: dict[tuple[int, str], list[Members] | None] = field(default_factory=dict)
    """By effect and clustering column, until the rows show that it is not nested."""

    @classmethod
    def of(cls, block: Block, weights: Floats | None, ways: Mapping[str, Keys]) -> Nesting:
        found, used = cls(), slice(None) if weights is None else weights > 0
        for number, effect in enumerate(block.functions[0].formula.effects):
            for name, way in ways.items():
                if any(key.kind == "name" and key.value == name for key in effect.keys):
                    found.members[number, name] = []
                    continue
                levels, clusters = block.located[number].codes[used], way.codes[used]
                own = _members(levels[:_FIRST_LOOK], clusters[:_FIRST_LOOK])
                own = own and _members(levels, clusters)
                found.members[number, name] = own and [(own[0], way.values[own[1]])]
        return found

    def add(self, other: Nesting) -> None:
        for key, theirs in other.members.items():
            own = self.members.get(key, [])
            self.members[key] = None if own is None or theirs is None else own + theirs

    def nested(self) -> set[tuple[int, str]]:
        """Each effect that is nested, with the clustering column that holds it."""
        return {key for key, parts in self.members.items() if _agree(parts)}


def _agree(parts: list[Members] | None) -> bool:
    if parts is None or len(parts) < 2:
        return parts is not None
    levels, names = zip(*parts, strict=True)
    return _members(np.concatenate(levels), coded(joined(names)).codes) is not None
