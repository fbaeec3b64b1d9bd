"""Summaries as HTML, Markdown and LaTeX. In each, every character of a name stays text."""

import re
from html import escape

from gramian.errors import printable
from gramian.present.summary import Summary

_MARKDOWN = {
    **{ord(c): f"\\{c}" for c in "\\`*_[]{}#!"},
    **{ord(c): f"&#{ord(c)};" for c in "<>&|$~^@"},
}
_ACTIVE = r":(?=//)|www\.|^([-+=]+|\d+[.)])(?= |$)"
"""What would start a link or, at the head of a line, a list. Its last character is escaped."""
_LATEX = str.maketrans(
    {
        **{c: f"\\{c}" for c in "&%$#_{}"},
        **{c: f"{{{c}}}" for c in "[]*"},  # after \\ these would be its arguments
        **{c: f"${c}$" for c in "<>|"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "²": "$^2$",
        "×": r"$\times$",
        **{
            c: rf"$\{name}$"
            for c, name in zip("χ≤≥≠±", ("chi", "le", "ge", "ne", "pm"), strict=True)
        },
    }
)


def _html(text: str) -> str:
    return escape(printable(text))


def html_table(summary: Summary) -> str:
    left, right = (f' style="text-align:{side}"' for side in ("left", "right"))
    head = "".join(
        f'<th scope="col"{right if i else left}>{_html(cell)}</th>'
        for i, cell in enumerate(summary.header)
    )
    body = "\n".join(
        f'<tr><th scope="row"{left}>{_html(name)}</th>'
        f"{''.join(f'<td{right}>{_html(cell)}</td>' for cell in cells)}</tr>"
        for name, *cells in summary.rows
    )
    return f"<table>\n<thead><tr>{head}</tr></thead>\n<tbody>\n{body}\n</tbody>\n</table>"


def html(summary: Summary) -> str:
    above = "<br>".join([f"<strong>{_html(summary.title)}</strong>", *map(_html, summary.lead)])
    below = [summary.facts, *([f"Note: {note}"] for note in summary.notes)]
    parts = [f"<p>{above}</p>", html_table(summary)]
    parts += [f"<p>{'<br>'.join(map(_html, lines))}</p>" for lines in below if lines]
    # These classes keep a notebook from setting what stands between dollar signs as mathematics.
    return "\n".join(['<div class="gramian tex2jax_ignore mathjax_ignore">', *parts, "</div>"])


def _markdown(text: str) -> str:
    escaped = printable(text).strip().translate(_MARKDOWN)
    return re.sub(_ACTIVE, lambda mark: f"{mark[0][:-1]}&#{ord(mark[0][-1])};", escaped)


def markdown(summary: Summary) -> str:
    rule = [":--", *["--:"] * (len(summary.header) - 1)]
    rows = [list(map(_markdown, row)) for row in (summary.header, *summary.rows)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], rule, *rows[1:]))
    below = [summary.facts, *([f"Note: {note}"] for note in summary.notes)]
    lead, *rest = ("  \n".join(map(_markdown, lines)) for lines in (summary.lead, *below))
    return "\n\n".join(filter(None, [f"**{_markdown(summary.title)}**", lead, table, *rest])) + "\n"


def _latex(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", printable(text).translate(_LATEX))


def _latex_number(cell: str) -> str:
    found = re.fullmatch(r"(-?)(\d[^*]*)(\**)", cell)
    if found is None:
        return _latex(cell)
    sign, digits, stars = found.groups()
    if power := re.fullmatch(r"([\d.]+)e([-+]\d+)", digits):
        return rf"${sign}{power[1]} \times 10^{{{int(power[2])}}}${stars}"
    return "$-$" * len(sign) + _latex(digits) + (rf"\rlap{{$^{{{stars}}}$}}" if stars else "")


def latex(summary: Summary) -> str:
    def line(name: str, *numbers: str) -> str:
        return " & ".join([_latex(name), *map(_latex_number, numbers)]) + r" \\"

    body = [line(*row) for row in summary.rows]
    if summary.footer:
        body.insert(-summary.footer, r"\hline")
    below = [*summary.lead, *summary.facts, *(f"Note: {note}" for note in summary.notes)]
    lines = [
        r"\begin{table}[ht]",
        r"\centering",
        rf"\caption{{{_latex(summary.title)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(summary.header) - 1)}}}",
        *(r"\hline", line(*summary.header), r"\hline"),
        *body,
        *(r"\hline", r"\end{tabular}", r"\par\smallskip\footnotesize"),
        *(rf"{_latex(text)}\par" for text in below),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
