"""Spark's functions on Arrow arrays. Each gives Spark's value with or without ANSI mode, or raises `InexactError`."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.errors import AriadneError
from airflow_provider_ariadne.core.schema.zones import known_years, zone_named

# The characters whose case Arrow, Java and ICU all map alike, whatever their neighbours and the version of Unicode.
_SAME_CASES = (
    r"\x00-\x{12f}\x{131}-\x{148}\x{14a}-\x{19a}\x{19c}-\x{1ef}\x{1f1}-\x{24f}\x{2b0}-\x{344}\x{346}-\x{38f}"
    r"\x{391}-\x{3a2}\x{3a4}-\x{3af}\x{3b1}-\x{586}\x{588}-\x{109f}\x{1100}-\x{139f}\x{1400}-\x{1c7f}\x{1e00}-\x{1e95}"
    r"\x{1ea0}-\x{1eff}\x{2000}-\x{2bff}\x{2e00}-\x{a4cf}\x{ac00}-\x{d7ff}\x{e000}-\x{faff}\x{fb1d}-\x{ffff}"
    r"\x{1f000}-\x{1faff}\x{20000}-\x{10ffff}"
)
_DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([ T]|$)"


class InexactError(AriadneError):
    """Arrow might not give Spark's result for some value, so Spark has to answer."""


def require_utf8(texts: pa.Array) -> pa.Array:
    """Return the strings if they are valid UTF-8. Spark has its own ways to count and cut other bytes."""
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        raise InexactError("a string is not valid UTF-8") from None
    return texts


def lower(texts: pa.Array) -> pa.Array:
    return pc.ascii_lower(texts) if _is_ascii(texts) else pc.utf8_lower(_require_same_cases(texts))


def upper(texts: pa.Array) -> pa.Array:
    if _is_ascii(texts):
        return pc.ascii_upper(texts)
    return pc.utf8_upper(pc.replace_substring(_require_same_cases(texts), "ß", "SS"))


def _is_ascii(texts: pa.Array) -> bool:
    _, offsets, data = texts.buffers()
    start, stop = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]] if data else (0, 0)
    return bool(np.frombuffer(data or b"", np.uint8)[start:stop].max(initial=0) < 0x80)


def _require_same_cases(texts: pa.Array) -> pa.Array:
    unusual = require_utf8(texts).filter(pc.invert(pc.string_is_ascii(texts)))
    if pc.any(pc.match_substring_regex(unusual, f"[^{_SAME_CASES}]")).as_py():
        raise InexactError("a string has a letter whose case Spark maps by rules of its own")
    return texts


def length(texts: pa.Array) -> pa.Array:
    return pc.utf8_length(require_utf8(texts))


def substring(texts: pa.Array, position: int, count: int = 2**31 - 1) -> pa.Array:
    start = position - (position > 0)
    stop = start + max(count, 0)
    # A stop that is counted from the end has no way to say "the end".
    return pc.utf8_slice_codeunits(require_utf8(texts), start, 2**31 if start < 0 <= stop else stop)


def split_part(texts: pa.Array, delimiter: str, number: int) -> pa.Array:
    parts = pc.split_pattern(require_utf8(texts), delimiter, max_splits=number if number > 0 else None)
    offsets = parts.offsets.to_numpy().astype(np.int64)
    starts, stops = offsets[:-1], offsets[1:]
    places = starts + number - 1 if number > 0 else stops + number
    found = parts.values.take(pa.array(places, mask=(places < starts) | (places >= stops)))
    return pc.if_else(texts.is_valid(), found.fill_null(""), None)


def concat(*parts: pa.Array | str | int) -> pa.Array:
    return pc.binary_join_element_wise(*(pc.cast(each, pa.string()) for each in parts), "")


def parse_integer(texts: pa.Array) -> pa.Array:
    # Without ANSI mode, a longer number may overflow the type that it is cast to.
    _require_all_match(texts, "^-?[0-9]{1,9}$", "a string that is compared with a number is not a plain integer")
    return texts.cast(pa.int64())


def parse_date(texts: pa.Array) -> pa.Array:
    _require_all_match(texts, _DATE, "a string that is cast to a date doesn't start with yyyy-mm-dd")
    try:
        return pc.utf8_slice_codeunits(texts, 0, len("yyyy-mm-dd")).cast(pa.date32())
    except pa.ArrowInvalid:
        raise InexactError("a string that is cast to a date names no day") from None


def _require_all_match(texts: pa.Array, pattern: str, otherwise: str) -> None:
    if not pc.all(pc.match_substring_regex(texts, pattern), min_count=0).as_py():
        raise InexactError(otherwise)


def local_time(instants: pa.Array, zone: str) -> pa.Array:
    """Convert instants to local times in the zone."""
    if zone == "UTC":
        return instants.cast(pa.timestamp("us"))
    years = known_years(zone)
    first, last = (pa.scalar(datetime(year, 1, 1, tzinfo=UTC)) for year in (years.start, years.stop))
    if pc.any(pc.or_(pc.less(instants, first), pc.greater_equal(instants, last))).as_py():
        raise InexactError(f"Spark's rules for {zone} may differ outside the years {years[0]} to {years[-1]}")
    return pc.local_timestamp(instants.cast(pa.timestamp("us", _arrow_zone(zone))))


@cache
def _arrow_zone(name: str) -> str:
    """Return Arrow's name for a zone. Arrow may lack it, or ignore the recurring rules of a compact zone file."""
    if zone := zone_named(name):
        years = known_years(name)
        times = [datetime(year, month, 1, tzinfo=UTC).astimezone(zone) for year in years for month in (1, 7)]
        with suppress(pa.ArrowInvalid):
            if pc.local_timestamp(pa.array(times)).to_pylist() == [each.replace(tzinfo=None) for each in times]:
                return str(pa.array(times).type.tz)
    raise InexactError(f"Arrow doesn't know the rules of the time zone {name!r}")
