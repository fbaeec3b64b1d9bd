"""What a user can ask of a gradient descent, and the plan that it amounts to."""

from __future__ import annotations

from typing import Any, NamedTuple

from gramian.errors import GramianError
from gramian.models.options import choice, real, whole
from gramian.solvers.descent import MOST_STEPS, Plan
from gramian.solvers.stochastic_descent import steps_per_epoch

METHODS = ("batch", "minibatch", "stochastic")
_BATCH_SIZE = 32


class Asked(NamedTuple):
    method: str
    rate: float | None
    steps: int | None
    epochs: int | None
    batch_size: int | None
    start: list[float] | None
    seed: int
    momentum: float | None
    standardize: bool | None
    tol: float | None
    shuffle: bool

    def checked(self) -> Asked:
        values: dict[str, Any] = self._asdict() | {"seed": whole("seed", self.seed, 0)}
        choice("method", self.method, METHODS)
        for name in ("rate", "tol", "momentum"):
            if values[name] is not None:
                values[name] = real(name, values[name], strictly=name != "momentum")
        for name in ("steps", "epochs", "batch_size"):
            if values[name] is not None:
                values[name] = min(whole(name, values[name], name == "batch_size"), MOST_STEPS)
        if (values["momentum"] or 0) >= 1:
            raise GramianError(f"momentum must be under 1, not {self.momentum!r}.")
        if self.steps is not None and self.epochs is not None:
            raise GramianError("Give steps or epochs, not both.")
        if self.batch_size is not None and self.method != "minibatch":
            raise GramianError(f'batch_size is for method="minibatch", not for "{self.method}".')
        for name in ("standardize", "shuffle"):
            values[name] = None if values[name] is None else bool(values[name])
        return Asked(**values)

    def plan(self, rows: int) -> Plan:
        sizes = {"batch": rows, "minibatch": self.batch_size or _BATCH_SIZE, "stochastic": 1}
        size, steps = min(sizes[self.method], rows), self.steps
        if self.epochs is not None:
            steps = min(self.epochs * steps_per_epoch(rows, size), MOST_STEPS)
        return Plan(self.rate, self.momentum, steps, self.tol, size)
