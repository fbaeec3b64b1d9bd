"""New rows' labels that spell a fitted level in another way."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal


def _value(label: str) -> Decimal | None:
    with suppress(ArithmeticError):
        value = Decimal({"TRUE": "1", "FALSE": "0"}.get(label, label))
        return value if value.is_finite() else None
    return None


def whole_value(label: str) -> int | None:
    """The number that a label spells, if it is whole and fits 64 bits."""
    value = _value(label)
    return int(value) if value is not None and abs(value) < 2**63 and value == int(value) else None


def respellings(
    names: list[str], levels: Sequence[str], by_value: bool, date_format: str | None
) -> dict[str, int]:
    """The code of each name that spells one level in another way: the same date, or number."""
    found: dict[str, int] = {}
    if by_value:
        values = list(map(_value, levels))
        counts, codes = Counter(values), {value: code for code, value in enumerate(values)}
        found = {n: codes[v] for n in names if (v := _value(n)) is not None and counts[v] == 1}
    if any(re.match(r"\d{4}-\d\d-\d\d", name) for name in (names[0], *levels[:1])):
        from gramian.io.text.dates import as_labels, formats_for

        def as_dates(words: list[str]) -> list[str]:
            forms = formats_for(words, date_format, True)
            return as_labels(words, forms[0]) if len(forms) == 1 else words

        days = {day: code for code, day in enumerate(as_dates(list(levels)))}
        found |= {
            n: days[day] for n, day in zip(names, as_dates(names), strict=True) if day in days
        }
    return found
