"""Instants on the clock of their own time zone."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gramian.errors import GramianError
from gramian.io.chunk import Times

SECONDS_PER_DAY = 86_400
NANOSECONDS_PER_DAY = SECONDS_PER_DAY * 10**9

Ticks = NDArray[np.int64]


def _converted(column: Times, zone: str, to_local: bool) -> Ticks:
    """Offsets are whole seconds, so the rest of each tick stays as it is."""
    if zone == "UTC":
        return column.ticks
    import pyarrow as pa
    import pyarrow.compute as pc

    per_second = max(column.ticks_per_day // SECONDS_PER_DAY, 1)
    ticks = column.ticks if column.missing is None else np.where(column.missing, 0, column.ticks)
    seconds, rest = np.divmod(ticks, per_second)
    try:
        if to_local:
            moved = pc.local_timestamp(pa.array(seconds, pa.timestamp("s", zone)))
        else:
            naive = pa.array(seconds, pa.timestamp("s"))
            moved = pc.assume_timezone(naive, zone, ambiguous="earliest", nonexistent="latest")
    except pa.ArrowException as error:
        raise GramianError(f"Cannot use the time zone {zone!r}: {error}") from None
    converted: Ticks = moved.cast(pa.int64()).to_numpy() * per_second + rest
    return converted


def on_wall_clock(column: Times) -> Times:
    """What the zone's clocks showed, as times without a zone."""
    if column.zone is None:
        return column
    if isinstance(column.zone, str):
        return column._replace(ticks=_converted(column, column.zone, True), zone=None)
    return column._replace(ticks=column.ticks + column.zone, zone=None)


def in_zone(column: Times, zone: str) -> Times:
    """Times without a zone as the instants at which this zone's clocks showed them."""
    if (factor := SECONDS_PER_DAY // column.ticks_per_day) > 1:
        column = column._replace(ticks=column.ticks * factor, ticks_per_day=SECONDS_PER_DAY)
    return column._replace(ticks=_converted(column, zone, False), zone=zone)


def time_labels(column: Times) -> list[str]:
    """Such as 2024-01-31 or 2024-01-31T09:30, on the zone's clock.

    The offset is added where the clock alone could name two instants.
    """
    wall, per_day = on_wall_clock(column), column.ticks_per_day
    days, rest = np.divmod(wall.ticks, per_day)
    labels: list[str] = np.datetime_as_string(days.astype("M8[D]")).tolist()
    timed = np.flatnonzero(rest)
    clocks = (rest[timed] * (NANOSECONDS_PER_DAY // per_day)).astype("M8[ns]")
    for row, clock in zip(timed.tolist(), np.datetime_as_string(clocks, "auto"), strict=True):
        labels[row] += str(clock)[10:]
    ahead = wall.ticks - column.ticks
    if isinstance(column.zone, str):
        marked = in_zone(wall, column.zone).ticks != column.ticks
    else:
        marked = (ahead != 0) & (rest != 0)
    for row in np.flatnonzero(marked).tolist():
        hours, minutes = divmod(abs(int(ahead[row])) * 1440 // per_day, 60)
        labels[row] += f"{'-' if ahead[row] < 0 else '+'}{hours:02}:{minutes:02}"
    return labels


def times_from_days(days: NDArray[np.float64], zone: str | None, dated: bool = True) -> Times:
    """To the microsecond."""
    per_day = NANOSECONDS_PER_DAY // 1000
    return Times(np.rint(days * per_day).astype(np.int64), per_day, None, dated, zone)
