"""One summary, in every format."""

from abc import ABC, abstractmethod

from gramian.present import markup
from gramian.present.summary import Summary


class Shown(ABC):
    """A result that prints as a table, renders in notebooks, and exports to documents."""

    @abstractmethod
    def summary(self) -> Summary:
        """What `print` shows, as plain values."""

    def __repr__(self) -> str:
        return repr(self.summary())

    def to_html(self) -> str:
        """A fragment of HTML, as a notebook shows it."""
        return markup.html(self.summary())

    def to_markdown(self) -> str:
        return markup.markdown(self.summary())

    def to_latex(self) -> str:
        """A `table` environment, which needs no package."""
        return markup.latex(self.summary())

    def _repr_html_(self) -> str:
        return self.to_html()
