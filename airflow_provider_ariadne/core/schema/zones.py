"""Parses the time zone names of Spark sessions."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

TIME_ZONE = "spark.sql.session.timeZone"
# Earlier, the copies of the time zone database disagree. Later, Arrow's has no rules.
KNOWN_YEARS = range(1970, 2037)

_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_OFFSET = re.compile(r"(?:UTC|GMT|UT)?([+-])(\d\d?)(?::?(\d\d))?")


def zone_named(name: str) -> tzinfo | None:
    """Return the named time zone, or None for a name that only Java knows, such as PST."""
    if name in ("UTC", "Z"):
        return UTC
    if found := _OFFSET.fullmatch(name):
        sign, hours, minutes = found.groups("0")
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name)
    return None


def instant_of(local_micros: int, name: str) -> int | None:
    """Return the instant at which a zone's clocks show a time, or None if only Spark can tell.

    As in Java, a time that is skipped or repeated has the offset from before the change.
    """
    if name == "UTC":
        return local_micros
    first, last = ((datetime(year, 1, 1) - _EPOCH) // _MICROSECOND for year in (KNOWN_YEARS.start, KNOWN_YEARS.stop))
    zone = zone_named(name) if first <= local_micros < last else None
    offset = zone.utcoffset(_EPOCH + local_micros * _MICROSECOND) if zone else None
    return None if offset is None else local_micros - offset // _MICROSECOND
