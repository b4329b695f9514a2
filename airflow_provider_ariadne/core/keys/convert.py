"""Converts a column of keys to the type of the dataset's column.

Text may use any one convention for numbers or dates. If two conventions fit it and disagree, it is refused.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, datetime, time, tzinfo
from decimal import Context, Decimal
from functools import cache, partial
from typing import TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.formats.spellings import DAYS, PLAIN, SPACES, WIDE
from airflow_provider_ariadne.core.schema.arrays import conform, flat
from airflow_provider_ariadne.core.schema.arrow import to_arrow, to_spark
from airflow_provider_ariadne.core.schema.model import INTEGER_RANGES, INTEGERS, TIMES, SparkType, describe, kind
from airflow_provider_ariadne.core.schema.scalars import BINARY_TEXT, DecimalType, ScalarType
from airflow_provider_ariadne.core.schema.zones import is_disputed, zone_named
from airflow_provider_ariadne.core.segments.keys import is_key_type, shares_ordinals

# The name of the session's time zone, or a function that gives its rules for the year of a time with no offset.
Zone: TypeAlias = str | Callable[[int], tzinfo | None]
Parser: TypeAlias = Callable[[str], object]

_EXACT = (*INTEGERS, "decimal")
_FLOATS = ("float", "double")
_PLAIN_CHARACTERS = str.maketrans(WIDE + "\uff0c\uff0b", PLAIN + ",+")
_EVERY_DIGIT = Context(prec=200)
_EXAMPLES = (
    dict.fromkeys(INTEGERS, "42")
    | dict.fromkeys((*_FLOATS, "decimal"), "1234.5")
    | {
        "string": "'abc'",
        "boolean": "true",
        "binary": "0x1f2e",
        "date": "2024-01-31",
        "timestamp": "2024-01-31 10:00:00+01:00",
        "timestamp_ntz": "2024-01-31 10:00:00",
    }
)
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False, "yes": True, "no": False}
# The spellings that sources may have, as `strptime` formats.
_STRPTIME = {"yyyy": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d"}
_DAY_FORMATS = [re.sub(r"y+|M+|d", lambda field: _STRPTIME[field[0]], day) for day in ("yyyy-M-d", *DAYS)]
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
# Spellings with one meaning, which Arrow converts in bulk.
_UNAMBIGUOUS = dict.fromkeys(INTEGERS, r"^-?\d+$") | {
    "date": r"^\d{4}-\d\d-\d\d$",
    "double": r"^-?\d+(\.\d\d?|\.\d{4,})?$",
}
_HEX = re.compile(r"(0x)?((?:[0-9a-f]{2})+)|\{?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\}?", re.IGNORECASE)
# Fewer digits than this may well be a word or a number, as "cafe" and "2024" are.
_UNMISTAKABLE_HEX_DIGITS = 16


class BadKeyError(InvalidArgumentError):
    """One key can't be converted. A key file adds the line that `value` stands on."""

    def __init__(self, name: str, value: object, problem: str) -> None:
        super().__init__(f"The keys for {name!r} hold {value!r:.80}, which {problem}.")
        self.value, self.problem = value, problem


def typed_keys(name: str, given: object, type_: SparkType, zone: Zone, *, decimal_comma: bool = False) -> pa.Array:
    """Convert each given value to the column's type, which is "void" if it isn't known yet.

    A number that the type can't hold becomes NULL, which matches nothing. A type of another family is left to Spark.
    `decimal_comma` says that `1.234` may be a thousand and more, as in a sheet with semicolons.
    """
    find_zone, holds_text = cache(partial(_zone_of, name, zone)), type_ == BINARY_TEXT
    type_ = "binary" if holds_text else type_
    try:
        values = to_array(given, type_, find_zone)
        if pa.types.is_timestamp(values.type) and values.type.unit == "ns":
            # Spark has microseconds, so a finer time equals none of its values.
            values = pc.if_else(pc.equal(pc.floor_temporal(values, unit="microsecond"), values), values, None)
        theirs = to_spark(values.type)
        values = conform(values, to_arrow(theirs))
    except InvalidArgumentError:
        raise
    except (pa.ArrowException, ArithmeticError, TypeError, ValueError):
        wanted = _expected(type_) if is_key_type(type_) else "one type"
        found = getattr(given, "type", None) or getattr(given, "dtype", None) or f"{given!r:.80}"
        raise InvalidArgumentError(f"The keys for {name!r} must all be of {wanted}, unlike {found}.") from None
    if not is_key_type(type_) or shares_ordinals(theirs, type_):
        return values
    if theirs == "void":
        return pa.nulls(len(values), to_arrow(type_))
    if theirs == "string" and type_ == "binary":
        return _map_distinct(values, _text_bytes if holds_text else partial(_bytes, name), type_)
    if theirs == "string":
        return _from_text(name, values, type_, find_zone, decimal_comma)
    if theirs == "timestamp_ntz" and type_ == "timestamp":
        return _map_distinct(values, lambda naive: _instant(naive, find_zone), type_)
    # pandas turns whole numbers into floats to hold a NULL. Up to 2^53, a float equals one whole number at most.
    is_exact_double = theirs == "double" and type_ in INTEGERS and (pc.max(pc.abs(values)).as_py() or 0) < 2**53
    if is_exact_double or (kind(theirs) in _EXACT and kind(type_) in _EXACT):
        return _map_distinct(values, lambda number: _fit_number(type_, Decimal(number)), type_)
    return values.cast(pa.float64(), safe=False) if theirs in INTEGERS and type_ in _FLOATS else values


def to_array(given: object, type_: SparkType = "void", zone: Callable[[int], tzinfo] = lambda _: UTC) -> pa.Array:
    """Convert a value, a list or a Series to Arrow. `type_` only settles how UUIDs and local times are taken."""
    if hasattr(given, "iloc"):  # A pandas Series, in which NaN, NA and NaT are NULL.
        given = given.where(given.notna(), None).tolist() if given.dtype == object else pa.array(given)  # type: ignore[attr-defined]
    elif hasattr(given, "__arrow_c_stream__"):
        given = pa.chunked_array(given)
    elif isinstance(given, np.ndarray) and given.ndim == 1 and given.dtype.kind in "iu" and given.dtype.isnative:
        given = pa.array(given)
    if isinstance(given, pa.Array | pa.ChunkedArray):
        values = flat(given)
        if isinstance(values, pa.ExtensionArray):
            is_text_uuid = values.type == pa.uuid() and type_ != "binary"
            return to_array(values.to_pylist(), type_, zone) if is_text_uuid else values.storage
        if not pa.types.is_dictionary(values.type):
            return values
        # Polars' categories are string views, which Arrow can't take from.
        is_view = values.dictionary.type == pa.string_view()
        return (values.dictionary.cast(pa.string()) if is_view else values.dictionary).take(values.indices)

    def plain(value: object) -> object:
        if isinstance(value, UUID):
            return value.bytes if type_ == "binary" and not has_text else str(value)
        # Arrow would take a time with no zone as UTC, if it stood among others that have one.
        return _instant(value, zone) if isinstance(value, datetime) and type_ == "timestamp" else value

    listed: list = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes | bytearray) else [given]
    )
    types = set(map(type, listed))
    has_text = any(issubclass(each, str) for each in types)
    if has_text and type_ == "binary":
        # Arrow would take text that stands among bytes as its UTF-8.
        listed = [f"0x{value.hex()}" if isinstance(value, bytes) and value else value for value in listed]
    if any(issubclass(each, UUID | datetime) for each in types):
        listed = [*map(plain, listed)]
    try:
        # Inferring a type takes longer than converting a few keys.
        return pa.array(listed, pa.int64() if types == {int} else None)
    except OverflowError:
        return pa.array([None if value is None else Decimal(value) for value in listed])


def _map_distinct(values: pa.Array, convert: Callable, type_: SparkType) -> pa.Array:
    distinct = pc.unique(values).drop_null()
    return pa.array(map(convert, distinct.to_pylist()), to_arrow(type_)).take(pc.index_in(values, distinct))


def _from_text(
    name: str, texts: pa.Array, type_: ScalarType, zone: Callable[[int], tzinfo], decimal_comma: bool
) -> pa.Array:
    if type_ in _UNAMBIGUOUS and pc.all(pc.match_substring_regex(texts, _UNAMBIGUOUS[kind(type_)])).as_py():
        with suppress(pa.ArrowInvalid):
            return texts.cast(to_arrow(type_))
    cells = pc.unique(texts).drop_null().to_pylist()
    decimal_comma = decimal_comma or type_ in INTEGERS or any("," in cell for cell in cells)
    results = [_parse_until_failure(parser, cells) for parser in _parsers(type_, zone, decimal_comma)]
    best = max(results, key=lambda values: (len(values), -values.count(None)))
    if len(best) < len(cells):
        raise BadKeyError(name, cells[len(best)], f"doesn't fit {_expected(type_)}")
    # A convention under which the type holds fewer of the values is no rival: 1,234 is a whole number.
    for other in (values for values in results if (len(values), values.count(None)) == (len(best), best.count(None))):
        for cell, first, second in zip(cells, best, other, strict=True):
            if first != second and str(first) != str(second):  # NaN differs from itself.
                advice = f"Write it like {_EXAMPLES[kind(type_)]}"
                raise BadKeyError(name, cell, f"could mean {first} or {second}. {advice}")
    return _map_distinct(texts, dict(zip(cells, best, strict=True)).get, type_)


def _parsers(type_: ScalarType, zone: Callable[[int], tzinfo], decimal_comma: bool) -> list[Parser]:
    """Return a parser for each convention that text of the type may follow."""
    if type_ == "boolean":
        return [lambda text: _BOOLEANS[text.lower()]]
    if kind(type_) in (*_EXACT, *_FLOATS):
        return [partial(_parse_number, type_, *marks) for marks in ((".,", ",.") if decimal_comma else (".,",))]
    return [partial(_parse_time, type_, zone, day_format) for day_format in (None, *_DAY_FORMATS)]


def _parse_until_failure(parser: Parser, cells: Sequence[str]) -> list[object]:
    values: list[object] = []
    for cell in map(str.strip, cells):
        try:
            values.append(parser(cell) if cell else None)
        except InvalidArgumentError:
            raise
        except (ValueError, ArithmeticError, KeyError):
            break
    return values


def _parse_number(type_: ScalarType, point: str, group: str, text: str) -> Decimal | float | None:
    # Accountants write -5 as (5) or 5-.
    text = re.sub(r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2", text.translate(_PLAIN_CHARACTERS))
    whole, mark, fraction = text.partition(point)
    if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}([{group}\s{SPACES}]\d{{3}})+", whole):
        whole = re.sub(rf"[{group}\s{SPACES}]", "", whole)
    if group in whole or "_" in text:
        raise ValueError(text)
    number = Decimal(f"{whole}.{fraction}" if mark else whole)
    if type_ not in _FLOATS and not number.is_finite():
        raise ValueError(text)
    return float(number) if type_ in _FLOATS else _fit_number(type_, number)


def _fit_number(type_: ScalarType, number: Decimal) -> int | Decimal | None:
    if not number.is_finite():
        return None
    if not isinstance(type_, DecimalType):
        fitting = INTEGER_RANGES[kind(type_)]
        return int(number) if fitting.start <= number < fitting.stop and number == int(number) else None
    if number.copy_abs() >= 10**type_.whole_digits:
        return None
    scaled = number.quantize(Decimal(1).scaleb(-type_.scale), context=_EVERY_DIGIT)
    return scaled if scaled == number else None


def _parse_time(type_: ScalarType, zone: Callable[[int], tzinfo], day_format: str | None, text: str) -> object:
    found = None if day_format else datetime.fromisoformat(re.sub(r" ?UTC$", "Z", text))
    for time_format in _TIME_FORMATS if day_format else ():
        with suppress(ValueError):
            found = found or datetime.strptime(text, f"{day_format}{time_format}")
    if found is None or (type_ == "date" and found.time() != time()) or (type_ != "timestamp" and found.tzinfo):
        raise ValueError(text)
    return _instant(found, zone) if type_ == "timestamp" else found.date() if type_ == "date" else found


def _instant(moment: datetime, zone: Callable[[int], tzinfo]) -> datetime:
    """Convert a time to UTC. As in Spark, a repeated or skipped hour has the offset from before the clocks changed."""
    if not moment.tzinfo:
        # A plain datetime, because pandas' own refuses such hours.
        moment = datetime.combine(moment.date(), moment.time(), zone(moment.year))
    return moment.astimezone(UTC)


def _zone_of(name: str, zone: Zone, year: int) -> tzinfo:
    if isinstance(zone, str) and is_disputed(zone, year):
        raise InvalidArgumentError(
            f"The keys for {name!r} hold a time with no offset, and only Spark has its rules for {zone} in {year}. "
            f"Write it like {_EXAMPLES['timestamp']}."
        )
    if found := zone_named(zone) if isinstance(zone, str) else zone(year):
        return found
    raise InvalidArgumentError(
        f"The keys for {name!r} hold a time with no offset, and the Spark session's time zone isn't known here. "
        f"Write it like {_EXAMPLES['timestamp']}, or set spark.sql.session.timeZone to a name such as Europe/Paris."
    )


def is_text(value: bytes) -> bool:
    return value.isascii() and value.decode().isprintable()


def _text_bytes(text: str) -> bytes:
    """Encode a key for a binary column that holds text. Hex is decoded only where Ariadne would have printed it."""
    prefix, digits, _ = found.groups() if (found := _HEX.fullmatch(text)) else (None, None, None)
    is_printed = digits and (prefix or len(digits) > 4 * _UNMISTAKABLE_HEX_DIGITS) and is_text(bytes.fromhex(digits))
    return bytes.fromhex(digits) if digits and is_printed else text.encode()


def _bytes(name: str, text: str) -> bytes:
    """Encode a key for a binary column: hex digits and UUIDs as the bytes that they spell, other text as UTF-8."""
    if not (found := _HEX.fullmatch(text.strip())):
        if text.lower().startswith("0x"):
            raise BadKeyError(name, text, f"doesn't fit {_expected('binary')}")
        if typo := uuid_typo(text):
            raise BadKeyError(name, text, f"{typo}. If it is meant as text, write 0x{text.encode().hex()}")
        return text.encode()
    prefix, digits, uuid = found.groups()
    if digits and not prefix and len(digits) < _UNMISTAKABLE_HEX_DIGITS:
        ways = f"Write 0x{digits} for the former, or 0x{text.encode().hex()} for the latter"
        raise BadKeyError(name, text, f"could mean hex digits or text in this binary column. {ways}")
    return bytes.fromhex(digits or uuid.replace("-", ""))


def uuid_typo(text: str) -> str:
    """Say what is wrong with text that is nearly a UUID, or return an empty string."""
    text = text.strip().strip("{}")
    digits = text.replace("-", "")
    if not (re.fullmatch(r"[0-9a-f]{30,34}", digits, re.IGNORECASE) and text.count("-") in (0, 3, 4, 5)):
        return ""
    if len(digits) != 32:
        return f"looks like a UUID, but has {len(digits)} hex digits and not 32"
    return "" if _HEX.fullmatch(text) else "looks like a UUID, but its dashes are misplaced"


def _expected(type_: SparkType) -> str:
    return f"the column's type, {describe(type_)} (such as {_EXAMPLES[kind(type_)]})"


def typed_times(name: str, given: object, type_: SparkType, zone: Zone) -> pa.Array:
    """Convert `as_of` times as keys are converted, but round down a time that is finer than the column's type."""
    values = to_array(given)
    if pa.types.is_timestamp(values.type) and values.type.unit == "ns":
        values = pc.floor_temporal(values, unit="microsecond")
    if pa.types.is_date(values.type) and type_ in ("timestamp", "timestamp_ntz"):
        values = values.cast(pa.timestamp("us"))
    if pa.types.is_temporal(values.type) and type_ == "string":
        # ISO text counts as its instant.
        values = values.cast(pa.string())
    with suppress(InvalidArgumentError) if type_ in TIMES else nullcontext():
        times = typed_keys(name, values, type_, zone)
        if shares_ordinals(to_spark(times.type), type_) and times.null_count <= _blank_count(values):
            return times
    if type_ in TIMES and (instants := typed_keys(name, values, "timestamp", zone)).type == to_arrow("timestamp"):
        # As in Spark's cast, the session's zone says on which day, and at what time of it, an instant falls.
        rules = cache(partial(_zone_of, name, zone))
        local = [each and each.astimezone(rules(each.year)).replace(tzinfo=None) for each in instants.to_pylist()]
        return pa.array([each and each.date() for each in local] if type_ == "date" else local, to_arrow(type_))
    raise InvalidArgumentError(f"as_of takes times of the type of {name!r}, {describe(type_)}, unlike {given!r:.80}.")


def _blank_count(values: pa.Array) -> int:
    if values.type not in (pa.string(), pa.large_string()):
        return int(values.null_count)
    return int(pc.equal(pc.utf8_trim_whitespace(values.fill_null("")), "").true_count)
