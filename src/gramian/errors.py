"""The library's one error and one warning, and helpers that word them."""

import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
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
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("gramian.", "contextlib")
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), GramianWarning, stacklevel=level)


@contextmanager
def quietly() -> Iterator[list[str]]:
    """For a pass whose warnings another pass gives. They go into the list."""
    held: list[str] = []
    before = HELD_WARNINGS.set(held)
    try:
        yield held
    finally:
        HELD_WARNINGS.reset(before)


@contextmanager
def warning_unless(failure: type[Exception]) -> Iterator[None]:
    """For an attempt that is made again in another way if it fails so. Its warnings come last."""
    try:
        with quietly() as held:
            yield
    except failure:
        held.clear()
        raise
    finally:
        for message in held:
            warn(message)


def muted(items: Iterator[Item]) -> Iterator[Item]:
    """The same for a pass that is read bit by bit."""
    while True:
        with quietly():
            try:
                item = next(items)
            except StopIteration:
                return
        yield item


def listed(items: Iterable[str], most: int = 12) -> str:
    """The first few items with commas between them, and a count of the rest."""
    every = list(items)
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest


def nearest(name: str, known: Iterable[str]) -> str:
    """A question that suggests the known name which this one may be a slip for, or nothing."""
    from difflib import SequenceMatcher

    def likeness(candidate: str) -> float:
        a, b = name.casefold(), candidate.casefold()
        if set(a) == set(b) or (len(a) > 2 and b.startswith(a)):
            return max(0.8, SequenceMatcher(None, a, b).ratio())
        return SequenceMatcher(None, a, b).ratio() if max(len(a), len(b)) < 200 else a == b

    best = max(known, key=likeness, default="")
    return f"Did you mean {best!r}?" if best and likeness(best) >= 0.75 else ""


def _other_notation(name: str) -> str:
    """Stata's and R's words, which read as a column's name."""
    if found := re.fullmatch(r"([LFD])(\d*)\.(.+)", name, re.IGNORECASE):
        function = {"l": "lag", "f": "lead", "d": "diff"}[found[1].lower()]
        if function == "diff" and found[2]:
            return f"For a difference of differences, write diff(diff({found[3]}))."
        return f"In a formula, write {function}({found[3]}{', ' * bool(found[2])}{found[2]})."
    if found := re.fullmatch(r"([ic])\.(.+)", name):
        return f"In a formula, write {f'C({found[2]})' if found[1] == 'i' else found[2]}."
    if name.startswith("contr."):
        return "Contrasts are written C(g, Sum), C(g, Helmert) or C(g, Poly)."
    return "For the number, write np.pi." if name == "pi" else ""


def unknown_name(kind: str, name: str, known: Sequence[str], where: str) -> GramianError:
    """The error for a name that `where` does not have, with the nearest one that it does."""
    hint = nearest(name, known) or f"It has: {listed(known)}."
    if kind == "column":
        hint = _other_notation(name) or hint
        for longer in known:
            if longer.startswith(name) and longer[len(name) : len(name) + 1] in tuple("-/ ("):
                hint = f"Did you mean {longer!r}? In a formula, write `{longer}`."
    return GramianError(f"There is no {kind} {name!r} in {where}. {hint}")


def counted(count: float, noun: str) -> str:
    return f"{round(count, 2):,} {noun}{'' if count == 1 else 's'}"
