"""Models that warn, when they are fitted, of what changes how to read them."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import Self

from gramian.errors import warn
from gramian.models.model import Model


class CautiousModel(Model):
    @abstractmethod
    def _cautions(self) -> list[str]:
        """Each is a warning at the fit, and a note ever after."""

    @cached_property
    def _found_cautions(self) -> list[str]:
        return self._cautions()

    def _warned(self) -> Self:
        for caution in self._found_cautions:
            warn(caution)
        return self

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self._found_cautions, *super().notes)
