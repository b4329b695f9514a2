"""Regular expressions for the text that Spark parses as each type, and for local number and date formats.

The patterns suit both Python's `re` and Arrow's RE2.
"""

import re
import zoneinfo
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from typing import NamedTuple

from airflow_provider_ariadne.core.log.layout import Pairs
from airflow_provider_ariadne.core.schema.model import INTEGER_RANGES, INTEGERS, SparkType, kind
from airflow_provider_ariadne.core.schema.scalars import LOCAL_TIMESTAMP, DecimalType

# The names of spellings. Any other is a day's pattern, which `CLOCK` may follow.
SPARK, ISO, POINT, COMMA = "", "ISO", "en-US", "de-DE"
CLOCK = "[ h:mm[:ss] a][ H:mm[:ss[.SSSSSS]]]"
TWO_WAY_DAYS = ("d/M/yyyy", "M/d/yyyy", "d-M-yyyy", "M-d-yyyy")
DAYS: tuple[str, ...] = (*TWO_WAY_DAYS, "yyyy/M/d", "d.M.yyyy", "d-MMM-yyyy")
DAYS += ("d MMM yyyy", "d MMMM yyyy", "MMM d, yyyy", "MMMM d, yyyy")
FORMAT_OPTIONS = {"date": "dateFormat", "timestamp": "timestampFormat", "timestamp_ntz": "timestampNTZFormat"}
# Full-width digits, minus signs and the full-width point, their plain forms, and what may stand between thousands.
WIDE, PLAIN = "".join(map(chr, range(0xFF10, 0xFF1A))) + "\uff0d\u2212\uff0e", "0123456789--."
SPACES = "\xa0\u202f\u2019'"
ANYTHING = "(?s:.*)"
_LOCALES = {
    **dict.fromkeys(("en", "en-us", "en-gb", "en-ca", "en-au"), ".,"),
    **dict.fromkeys(("de", "de-de", "es", "es-es", "it", "it-it", "nl", "nl-nl", "pt-br"), ",."),
    **dict.fromkeys(("pl", "pl-pl", "cs", "cs-cz", "ru", "ru-ru"), ",\xa0"),
    **dict.fromkeys(("fr", "fr-fr"), ",\u202f"),
}
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
# Days, the months that have them, and the years.
_CALENDAR = (
    (r"{0}[1-9]|1\d|2[0-8]", range(1, 13), r"\d{4}"),
    ("29|30", (1, *range(3, 13)), r"\d{4}"),
    ("31", (1, 3, 5, 7, 8, 10, 12), r"\d{4}"),
    ("29", (2,), rf"\d\d{_FOURTH}|(?:00|{_FOURTH})00"),
)
_OFFSET = r"[+-](?:(?:0?\d|1[0-7])(?::[0-5]?\d)?|(?:0\d|1[0-7])(?:(?:[0-5]\d){1,2}|(?::[0-5]\d){2})|18(?::?00)?)"
_JAVA_ZONES = "ACT|AET|AGT|ART|AST|BET|BST|CAT|CNT|CST|CTT|EAT|ECT|IET|IST|JST|MIT|NET|NST|PLT|PNT|PRT|PST|SST|VST"
_TOKEN = r"'[^']*'|([A-Za-z])\1*|."
_PAD, _WHOLE = r"[\x00-\x20]*", r"(?:0|[1-9]\d*)"


class TypePattern(NamedTuple):
    """A regular expression for text that parses as `type`."""

    type: SparkType
    pattern: str
    # Whether it can match no separator, quote or line end.
    is_simple: bool = False


def marks_of(locale: str) -> str:
    """Return a locale's decimal separator and thousands separator, or "" if only Spark knows the locale."""
    return _LOCALES.get(locale.lower(), "")


def day_order(options: Mapping[str, str]) -> str:
    """Return `d` or `M` if the options' date formats start with the day or the month, and else an empty string."""
    starts = (options.get(name, "")[:1] for name in FORMAT_OPTIONS.values())
    return next((each for each in starts if each in ("d", "M")), "")


@lru_cache(256)
def spellings(given: Pairs, pinned: SparkType | None) -> dict[str, list[TypePattern]]:
    """Return the patterns of each format that a column may be in: Spark's format first, and narrowest type first."""
    options = dict(given)
    found = {SPARK: _as_pinned(options, pinned) if pinned else _as_inferred(options)}
    if pinned and options.get("mode") == "DROPMALFORMED":
        return found
    if not pinned or kind(pinned) in ("float", "double", "decimal"):
        digits, plain = (max(pinned.whole_digits, 1), []) if isinstance(pinned, DecimalType) else (38, _plain_numbers())
        found[POINT] = [*plain, *_local_numbers(f"[.{WIDE[-1]}]", ",", digits, plain[3:])]
        found[COMMA] = [*plain[:2], *_local_numbers(",", r"\.", digits, [])]
    if not pinned or pinned in FORMAT_OPTIONS:
        if options.keys() & FORMAT_OPTIONS.values():
            found[ISO] = _as_pinned({}, pinned) if pinned else _iso_times()
        for day in (day for day in DAYS if day not in TWO_WAY_DAYS or day.startswith(day_order(options))):
            patterns = [TypePattern("date", _formatted(day)), TypePattern(LOCAL_TIMESTAMP, _formatted(day + CLOCK))]
            found[day] = patterns[:1] if pinned == "date" else patterns
    return found


def _as_inferred(options: Mapping[str, str]) -> list[TypePattern]:
    """Return the patterns of Spark's type inference.

    Unlike Spark, they keep 00123 as text, and 10:30 too, which Spark puts on the day of each query.
    """
    numbers = [*_plain_numbers(), TypePattern("double", _java_double(_WHOLE, options))]
    times = _iso_times()
    if day := options.get("dateFormat"):
        times = [TypePattern("date", _formatted(day, options.get("locale"))), *_iso_times(has_days=False)]
    if "timestampFormat" in options:
        times = [times[0], *_as_pinned(options, "timestamp")]
    return [*numbers, *times, TypePattern("boolean", "(?i:true|false)", True)]


def _as_pinned(options: Mapping[str, str], type_: SparkType) -> list[TypePattern]:
    if type_ in INTEGERS:
        return [TypePattern(type_, _integer(kind(type_), "0*"), True)]
    if type_ in ("float", "double"):
        return [_plain_numbers()[-1], TypePattern(type_, _java_double(r"\d+", options))]
    if isinstance(type_, DecimalType) and (marks := marks_of(options.get("locale", "en"))):
        # Spark drops group marks anywhere, so that 12,5 would become 125.
        (point, group), whole = map(re.escape, marks), type_.whole_digits
        plain = rf"[+-]?(?:0*\d{{0,{whole}}}{point}\d+|0*\d{{1,{max(whole, 1)}}}{point}?)"
        other = rf"[+-]?(?:[1-9]\d{{0,2}}(?:{group}\d{{3}})+(?:{point}\d*)?|\d*{point}?\d+[eE][+-]?\d+)"
        return [TypePattern(type_, plain, point != ","), TypePattern(type_, f"{plain}|{other}")]
    if type_ not in FORMAT_OPTIONS:
        return [TypePattern(type_, "(?i:true|false)", True) if type_ == "boolean" else TypePattern(type_, ANYTHING)]
    rest = r"(?:[ T](?s:.*))?" if type_ == "date" else f"(?:[ T]{_time()})?"
    lenient = rf"[+-]?\d{{4,6}}(?:-(?:0?[1-9]|1[0-2]))?|(?:[+-]?\d{{0,2}})(?:{_formatted('yyyy-M-d')}){rest}"
    lenient = f"{_PAD}(?:{lenient}{'' if type_ == 'date' else f'|T?{_time(True)}'}){_PAD}"
    iso = [*_iso_times()[: 1 if type_ == "date" else None], TypePattern(LOCAL_TIMESTAMP, lenient)]
    if (pattern := options.get(FORMAT_OPTIONS[kind(type_)])) is None:
        return iso
    has_zone = re.search("[VzOXxZ]", re.sub(r"'[^']*'|\[.*\]", "", pattern))
    own = TypePattern("timestamp" if has_zone else LOCAL_TIMESTAMP, _formatted(pattern, options.get("locale")))
    return [own, *(iso if options.get("enableDateTimeParsingFallback") == "true" else ())]


@cache
def _plain_numbers() -> list[TypePattern]:
    # Java takes 1.5E1 for a whole number, as it has as many decimals as its exponent.
    shifted = "|".join(rf"[1-9]\.\d{{{count}}}[eE]\+?0*{count}" for count in range(1, 18))
    return [
        TypePattern("integer", _integer("integer"), True),
        TypePattern("long", _integer("long"), True),
        TypePattern("decimal", rf"[+-]?(?:{_WHOLE}\.?(?:[eE][+-]?0+)?|{shifted})"),
        TypePattern("double", rf"[+-]?(?:{_WHOLE}(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", True),
    ]


def _java_double(whole: str, options: Mapping[str, str]) -> str:
    number = rf"(?:{whole}(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?|0[xX][\da-fA-F]+\.?[\da-fA-F]*[pP][+-]?\d+"
    words = {"nanValue": "NaN", "positiveInf": "Inf", "negativeInf": "-Inf"}
    special = "|".join(re.escape(options.get(name, word)) for name, word in words.items())
    return f"{_PAD}[+-]?(?:(?:{number})[dDfF]?|NaN|Infinity){_PAD}|{special}"


def _local_numbers(point: str, group: str, digits: int, doubles: list[TypePattern]) -> list[TypePattern]:
    """Return the patterns of numbers with these separators, and up to `digits` digits before the point.

    Accountants' (4.50) and 4.50- are negative, but (212) may be text.
    """
    digit, first = f"[0-9{WIDE[:10]}]", f"[1-9{WIDE[1:10]}]"

    def whole(most: int) -> str:
        groups = f"(?:[{group}{SPACES}]{digit}{{3}}){{0,{(most - 1) // 3}}}"
        return f"(?:[0{WIDE[0]}]|{first}{digit}{{0,{most - 1}}}|{first}{digit}{{0,{min(most - 1, 2)}}}{groups})"

    sign, fraction = f"[+{WIDE[10:12]}-]?", f"{whole(digits)}{point}{digit}+"
    also = "".join(f"|{each.pattern}" for each in doubles)
    return [
        TypePattern("integer", sign + whole(min(digits, 9))),
        TypePattern("long", sign + whole(min(digits, 18))),
        TypePattern(
            "double", rf"{sign}(?:{whole(digits)}|{fraction}(?:[eE][+-]?\d+)?)|\({fraction}\)|{fraction}-{also}"
        ),
    ]


def _integer(type_: str, zeros: str = "") -> str:
    """Return a pattern for the integers that fit in one of Spark's integer types."""
    top = str(INTEGER_RANGES[type_].stop)
    below = (
        rf"{top[:at]}[{int(at == 0)}-{int(digit) - 1}]\d{{{len(top) - at - 1}}}"
        for at, digit in enumerate(top)
        if int(digit) > (at == 0)
    )
    return rf"[+-]?{zeros}(?:0|[1-9]\d{{0,{len(top) - 2}}}|{'|'.join(below)})|-{zeros}{top}"


@cache
def _iso_times(has_days: bool = True) -> list[TypePattern]:
    day, any_day, optional = _formatted("yyyy-MM-dd"), _formatted("yyyy-M-d"), "?" * has_days
    clock = r"[ T](?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?"
    month = r"|\d{4}-(?:0?[1-9]|1[0-2])" * has_days
    return [
        *[TypePattern("date", day, True)] * has_days,
        TypePattern("timestamp", f"{day}{clock}(?:Z|{_OFFSET})", True),
        TypePattern(LOCAL_TIMESTAMP, f"{day}{clock}", True),
        TypePattern("timestamp", f"{_PAD}{any_day}[ T]{_time(has_zone=True)}{_PAD}"),
        TypePattern(LOCAL_TIMESTAMP, f"{_PAD}(?:{any_day}(?:[ T]{_time()}){optional}{month}){_PAD}"),
    ]


@cache
def _time(has_minutes: bool = False, has_zone: bool = False) -> str:
    """Return a pattern for a time of day. Spark accepts a time zone only after the seconds."""
    names = "|".join(sorted(map(re.escape, zoneinfo.available_timezones() - {"localtime", "Factory", "ROC"})))
    zone = f" *(?:Z|UT|(?:UTC?|GMT)?{_OFFSET}|{_JAVA_ZONES}|{names})"
    hour, sixty = r"(?:[01]?\d|2[0-3])", r":[0-5]?\d"
    if has_zone:
        return rf"{hour}{sixty}{sixty}(?:\.\d*)?{zone}"
    return rf"{hour}(?:{sixty}(?:{sixty}(?:\.\d*)?(?:{zone})?)?){'' if has_minutes else '?'}"


def _formatted(pattern: str, locale: str | None = None) -> str:
    """Translate one of Spark's datetime patterns to a regular expression that matches only valid dates."""

    def part(days: str, months: tuple[int, ...], years: str, found: re.Match[str]) -> str:
        text, letter = found[0], found[1]
        if not letter:
            return {"[": "(?:", "]": ")?"}.get(text) or re.escape(text.strip("'") or "'")
        zero = "0" if len(text) > 1 else "0?"
        names = "|".join(_MONTHS[month - 1][: 3 if len(text) == 3 else None] for month in months)
        numbers = "|".join(f"{zero * (month < 10)}{month}" for month in months)
        parts = {
            "y": years if len(text) == 4 else r"\d\d" if len(text) == 2 else r"\d+",
            "M": numbers if len(text) < 3 else names if (locale or "en").startswith("en") else r"\S+",
            "d": days.format(zero),
            "H": rf"{zero}\d|1\d|2[0-3]",
            "h": f"{zero}[1-9]|1[0-2]",
            **dict.fromkeys("ms", rf"{zero}\d|[1-5]\d"),
            "S": rf"\d{{1,{len(text)}}}",
            **dict.fromkeys("DkK", r"\d+"),
        }
        return f"(?i:{parts.get(letter) or ('[ap]m' if letter == 'a' and not locale else '[^,;|]+')})"

    return f"(?:{'|'.join(re.sub(_TOKEN, partial(part, *each), pattern) for each in _CALENDAR)})"
