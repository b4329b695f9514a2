"""Parses the time zone names of Spark sessions, and says when this machine's rules can stand in for the JVM's."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

TIME_ZONE = "spark.sql.session.timeZone"
# Earlier, the copies of the time zone database disagree. Later, Arrow's has no rules.
KNOWN_YEARS = range(1970, 2037)
# The database's releases from 2021a, which Java 17 first had, to 2026f disagree about these zones before 2009.
_CORRECTED = """
    America/Bahia_Banderas America/Bogota America/Cambridge_Bay America/Cancun America/Ensenada America/Guyana
    America/Hermosillo America/Inuvik America/Iqaluit America/Mazatlan America/Merida America/Nipigon
    America/Pangnirtung America/Rainy_River America/Rankin_Inlet America/Resolute America/Santa_Isabel
    America/Thunder_Bay America/Tijuana America/Yellowknife Antarctica/Vostok Asia/Choibalsan Asia/Kuala_Lumpur
    Asia/Manila Asia/Singapore Asia/Tehran Atlantic/Azores Atlantic/Madeira EET Europe/Kiev Europe/Lisbon
    Europe/Simferopol Europe/Uzhgorod Europe/Zaporozhye Iran Mexico/BajaNorte Mexico/BajaSur Pacific/Niue Portugal
    Singapore WET
""".split()  # noqa: SIM905
# And about these from 2021 on.
_CHANGED = """
    Africa/Cairo Africa/Casablanca Africa/El_Aaiun America/Asuncion America/Bahia_Banderas America/Chihuahua
    America/Edmonton America/Godthab America/Havana America/Inuvik America/Mazatlan America/Merida America/Mexico_City
    America/Monterrey America/Nuuk America/Ojinaga America/Rainy_River America/Santiago America/Scoresbysund
    America/Vancouver America/Winnipeg America/Yellowknife Antarctica/Casey Antarctica/Vostok Asia/Almaty Asia/Amman
    Asia/Beirut Asia/Damascus Asia/Gaza Asia/Hebron Asia/Qostanay Asia/Tehran Canada/Central Canada/Mountain
    Canada/Pacific Chile/Continental Chile/EasterIsland Cuba Egypt Europe/Chisinau Europe/Tiraspol Iran Mexico/BajaSur
    Mexico/General Pacific/Apia Pacific/Easter Pacific/Fiji
""".split()  # noqa: SIM905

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


@cache
def known_years(name: str) -> range:
    """Return the years in which this machine and any JVM agree on a zone's offsets, as far as can be told."""
    if (zone := zone_named(name)) is None:
        return KNOWN_YEARS
    # The machine may know of a change that the list doesn't. The calendar repeats after 400 years, so the rule should.
    days = (datetime(2021, 1, 1, 12) + timedelta(number) for number in range(365))
    has_changed = name in _CHANGED or any(zone.utcoffset(day) != zone.utcoffset(day.replace(2421)) for day in days)
    return range(2009 if name in _CORRECTED else KNOWN_YEARS.start, 2021 if has_changed else KNOWN_YEARS.stop)


def is_disputed(name: str, year: int) -> bool:
    """Return whether releases of the tz database disagree on a zone in a year, so that only the JVM's rules count."""
    zone, years = zone_named(name), known_years(name)
    is_fixed = zone is None or zone.utcoffset(None) is not None
    # The rule of the last known year holds ever after.
    return not is_fixed and min(year, KNOWN_YEARS[-1]) not in years


def instant_of(local_micros: int, name: str) -> int | None:
    """Return the instant at which a zone's clocks show a time, or None if only Spark can tell.

    As in Java, a time that is skipped or repeated has the offset from before the change.
    """
    if name == "UTC":
        return local_micros
    years = known_years(name)
    first, last = ((datetime(year, 1, 1) - _EPOCH) // _MICROSECOND for year in (years.start, years.stop))
    zone = zone_named(name) if first <= local_micros < last else None
    offset = zone.utcoffset(_EPOCH + local_micros * _MICROSECOND) if zone else None
    return None if offset is None else local_micros - offset // _MICROSECOND
