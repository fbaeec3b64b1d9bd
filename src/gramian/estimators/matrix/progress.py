"""When an iteration stops, and what it then says of itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from threading import Event
from typing import NamedTuple, TypeVar

from gramian.linalg.interrupts import interruptibly
from gramian.threads import Threads

Item = TypeVar("Item")
Returned = TypeVar("Returned")


class DeclinedError(Exception):
    """Doubles cannot give the answer's digits, so the Gram must."""


class Progress(NamedTuple):
    iterations: int = 1
    distance: float = 0.0
    """A bound on the way left to the minimum, in the units of the tolerance."""
    converged: bool = True

    def joined(self, other: Progress) -> Progress:
        iterations, distance = max(self[0], other[0]), max(self[1], other[1])
        return Progress(iterations, distance, self.converged and other.converged)


@dataclass(frozen=True)
class Stop:
    tolerance: float | None = None
    """None asks for all the digits that are in reach."""
    iterations: int | None = None
    has_gram: bool = False
    """Whether the Gram is there to take over."""
    _abandoned: Event = field(default_factory=Event)

    def check(self) -> None:
        if self._abandoned.is_set():
            raise KeyboardInterrupt

    def each(
        self, threads: Threads, work: Callable[[Item], Returned], items: Iterable[Item]
    ) -> list[Returned]:
        """As `Threads.each`; but after Ctrl-C or an error, the other threads leave off too."""
        try:
            return interruptibly(partial(threads.each, work, items), math.inf)
        except BaseException:
            self._abandoned.set()
            raise
