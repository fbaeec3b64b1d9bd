"""Options that take one number, a list of them, or numbers by coefficient."""

from typing import Annotated, Any

from cyclopts import Parameter

from gramian.errors import GramianError

Numbers = Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)]
Standardize = Annotated[bool | None, Parameter(negative="--no-standardize")]


def _number(option: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise GramianError(f"{option} takes numbers, not {text!r}.") from None


def numbers(option: str, texts: list[str] | None) -> Any:
    """One number, or a list if the option has commas or is repeated."""
    values = [_number(option, part) for text in texts or () for part in text.split(",")]
    return values[0] if len(values) == 1 else values or None


def by_coefficient(option: str, texts: list[str] | None) -> Any:
    """One number, a list as in 1,0,5, or a dict from NAME=NUMBER repeated."""
    pairs = [text.rpartition("=") for text in texts or ()]
    if len(pairs) < 2 and not any(name for name, _, _ in pairs):
        return numbers(option, texts)
    values = {name.strip(): _number(option, value) for name, _, value in pairs}
    if len(values) < len(pairs) or "" in values:
        raise GramianError(
            f"Give {option} one number, a list with commas, or NAME=NUMBER once for each "
            "coefficient."
        )
    return values
