"""The library's one error and one warning, and helpers that word them."""

import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class GramianError(ValueError):
    """Bad input. The message names the cause and the place."""

    def __str__(self) -> str:
        return printable(super().__str__())


class GramianWarning(UserWarning):
    """A result stands, but something about the data changes how to read it."""


HELD_WARNINGS: ContextVar[list[str] | None] = ContextVar("held", default=None)
"""Where a worker keeps warnings, to be given in the user's process."""


def warn(message: str) -> None:
    """Issue a `GramianWarning`, attributed to the first caller outside this package."""
    if (held := HELD_WARNINGS.get()) is not None:
        held.append(message)
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("gramian."):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), GramianWarning, stacklevel=level)


def muted(items: Iterator[Item]) -> Iterator[Item]:
    """The items of a pass whose warnings another pass gives."""
    while True:
        before = HELD_WARNINGS.set([])
        try:
            item = next(items)
        except StopIteration:
            return
        finally:
            HELD_WARNINGS.reset(before)
        yield item


def listed(items: Iterable[str], most: int = 12) -> str:
    """The first few items with commas between them, and a count of the rest."""
    every = list(items)
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest


def nearest(name: str, known: Iterable[str]) -> str:
    """A question that suggests the known name most like this one, or nothing."""
    from difflib import get_close_matches

    by_folded = {candidate.casefold(): candidate for candidate in known}
    found = get_close_matches(name.casefold(), by_folded, n=1)
    return f"Did you mean {by_folded[found[0]]!r}?" if found else ""


def unknown_name(kind: str, name: str, known: Sequence[str], where: str) -> GramianError:
    """The error for a name that `where` does not have, with the nearest one that it does."""
    hint = nearest(name, known) or f"It has: {listed(known)}."
    if kind == "column":
        for longer in known:
            if longer.startswith(name) and longer[len(name) : len(name) + 1] in tuple("-/ ("):
                hint = f"Did you mean {longer!r}? In a formula, write `{longer}`."
    return GramianError(f"There is no {kind} {name!r} in {where}. {hint}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
