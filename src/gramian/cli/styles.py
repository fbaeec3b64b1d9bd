"""Results on standard output, as text or as part of a document."""

from typing import Any, Literal

Style = Literal["text", "markdown", "latex", "html"]


def styled(result: Any, style: Style) -> str:
    return str(result) if style == "text" else str(getattr(result, f"to_{style}")()).rstrip()
