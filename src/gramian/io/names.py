"""Match the column names that a formula mentions to those that a table has."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterable, Sequence

from gramian.errors import GramianError, listed, unknown_name


def folded(name: str) -> str:
    """A name without what the eye overlooks: case, padding and Unicode composition."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def locate(names: Sequence[str], wanted: Iterable[str], where: str) -> dict[str, int]:
    """The position in `names` of each wanted name: as spelled or, failing that, as folded."""
    exact = {name: position for position, name in enumerate(names)}
    repeats = len(exact) < len(names)
    found = {}
    for name in wanted:
        if name in exact and not (repeats and names.count(name) > 1):
            found[name] = exact[name]
            continue
        alike = [i for i, other in enumerate(names) if folded(other) == folded(name)]
        if not alike:
            raise unknown_name("column", name, names, where)
        if len(alike) > 1:
            raise GramianError(
                f"Several columns of {where} could be {name!r}: "
                f"{listed(f'{names[i]!r} (column {i + 1})' for i in alike)}. Rename all but one."
            )
        found[name] = alike[0]
    if len(set(found.values())) < len(found):
        # `x` and `X` are two variables, so one column cannot stand for both.
        taken = list(found.values())
        name = next(n for n, i in found.items() if taken.count(i) > 1 and n != names[i])
        raise unknown_name("column", name, names, where)
    return found


def respelled(
    names: Sequence[str], wanted: Iterable[str], where: str, unlisted: Collection[str] = ()
) -> tuple[str, ...]:
    """`names`, with the wanted ones spelled as they were asked for, and no other `unlisted`."""
    asked = {position: name for name, position in locate(names, wanted, where).items()}
    return tuple(
        asked.get(at, name) for at, name in enumerate(names) if at in asked or name not in unlisted
    )
