"""One summary, in every format."""

from __future__ import annotations

from abc import ABC, abstractmethod

from gramian.io.codec import Document
from gramian.present import markup
from gramian.present.summary import Summary


class Sections(ABC):
    """A result that prints as tables, renders in notebooks, and exports to documents."""

    @abstractmethod
    def _summaries(self) -> list[Summary]: ...

    @abstractmethod
    def to_dict(self) -> Document:
        """The attributes as `--json` prints them, with None for NaN."""

    def __repr__(self) -> str:
        return "\n\n\n".join(map(repr, self._summaries()))

    def to_html(self) -> str:
        """A fragment of HTML, as a notebook shows it."""
        return "\n".join(map(markup.html, self._summaries()))

    def to_markdown(self) -> str:
        """The table in Markdown."""
        return "\n".join(map(markup.markdown, self._summaries()))

    def to_latex(self) -> str:
        """A `table` environment, which needs no package."""
        return "\n".join(map(markup.latex, self._summaries()))

    def _repr_html_(self) -> str:
        return self.to_html()


class Printable(Sections):
    """A result with one table."""

    @abstractmethod
    def summary(self) -> Summary:
        """What `print` shows, as plain values."""

    def _summaries(self) -> list[Summary]:
        return [self.summary()]
