"""One summary, in every format."""

from __future__ import annotations

from abc import ABC, abstractmethod

from gramian.io.codec import Document
from gramian.present import markup
from gramian.present.summary import Summary, as_text


class Sections(ABC):
    """A result that prints as tables, renders in notebooks, and exports to documents."""

    @abstractmethod
    def _summaries(self) -> list[Summary]: ...

    @abstractmethod
    def to_dict(self) -> Document:
        """The attributes as `--json` prints them, with None for NaN."""

    def _shown(self, fold: bool) -> list[Summary]:
        return [each.folded() for each in self._summaries()] if fold else self._whole_summaries()

    def _whole_summaries(self) -> list[Summary]:
        return self._summaries()

    def __repr__(self) -> str:
        return self.to_text()

    def to_text(self, fold: bool = True) -> str:
        """What `print` shows.

        Parameters
        ----------
        fold
            Whether a term of over 20 coefficients becomes one line.

        Examples
        --------
        >>> import gramian as gr
        >>> gr.fit("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 5]}).to_text()[:13]
        'Least squares'
        """
        summaries = self._summaries() if fold else self._whole_summaries()
        return "\n\n\n".join(as_text(each, fold) for each in summaries)

    def to_html(self, fold: bool = True) -> str:
        """A fragment of HTML, as a notebook shows it.

        Parameters
        ----------
        fold
            Whether a term of over 20 coefficients becomes one line.

        Examples
        --------
        >>> import gramian as gr
        >>> gr.fit("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 5]}).to_html()[:4]
        '<div'
        """
        return "\n".join(map(markup.html, self._shown(fold)))

    def to_markdown(self, fold: bool = True) -> str:
        """The table in Markdown.

        Parameters
        ----------
        fold
            Whether a term of over 20 coefficients becomes one line.

        Examples
        --------
        >>> import gramian as gr
        >>> gr.fit("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 5]}).to_markdown()[:15]
        '**Least squares'
        """
        return "\n".join(map(markup.markdown, self._shown(fold)))

    def to_latex(self, fold: bool = True) -> str:
        """A `table` environment, which needs no package.

        Parameters
        ----------
        fold
            Whether a term of over 20 coefficients becomes one line.

        Examples
        --------
        >>> import gramian as gr
        >>> gr.fit("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 5]}).to_latex()[:13]
        '\\\\begin{table}'
        """
        return "\n".join(map(markup.latex, self._shown(fold)))

    def _repr_html_(self) -> str:
        return self.to_html()


class Printable(Sections):
    """A result with one table."""

    @abstractmethod
    def summary(self) -> Summary:
        """What `print` shows, as plain values."""

    def _summaries(self) -> list[Summary]:
        return [self.summary()]
