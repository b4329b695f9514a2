"""Parses the literals and parameters whose values are certain without Spark. Spark evaluates all other constants."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from airflow_provider_ariadne.core.expressions.lexer import Token
from airflow_provider_ariadne.core.predicates.syntax.parsed import Parsed, marker_name
from airflow_provider_ariadne.core.schema.scalars import DecimalType, ScalarType
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE, instant_of

MOST_DECIMAL_DIGITS = 38
# A decimal number of so many digits survives a round trip through a double.
DOUBLE_DIGITS = 15
DAY = 86_400_000_000

Setting = Callable[[str], str]

_NUMBER = re.compile(r"([0-9.]{1,39})(e[+-]?[0-9]{1,2})?(bd|[lsyd])?", re.IGNORECASE)
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME = re.compile(_DATE + r"([ T][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?(Z|[+-](0[0-9]|1[0-7]):[0-5][0-9])?)?)?")
_KEEPS_ESCAPES = "spark.sql.parser.escapedStringLiterals"
_ESCAPE = re.compile(r"""\\([\\'"%_nrt])""")
_ESCAPED = {"%": r"\%", "_": r"\_", "n": "\n", "r": "\r", "t": "\t"}
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Constant:
    """A typed value: text as UTF-8 bytes, a date as days since 1970, a time as microseconds, and NULL as None."""

    type: ScalarType
    value: Any


NULL = Constant("void", None)


def is_on(setting: Setting, name: str) -> bool:
    return setting(name).lower() == "true"


def read_literal(tokens: Sequence[Token], parsed: Parsed, setting: Setting) -> Constant | None:
    match tokens:
        case [Token(kind="number") as number]:
            return _number(number.text, "")
        case [Token(text="-" | "+") as sign, Token(kind="number") as number]:
            return _number(number.text, sign.text)
        case [Token(kind="string") as string] if (text := _plain(string, setting)) is not None:
            return _of_python(text)
        case [Token(kind="name") as name]:
            return {"null": NULL, "true": _of_python(True), "false": _of_python(False)}.get(name.keyword)
        case [Token(kind="name") as type_, Token(kind="string") as string] if text := _plain(string, setting):
            return _typed(type_.keyword, text, setting)
    return _of_python(_argument(tokens, parsed))


def read_list(tokens: Sequence[Token], parsed: Parsed) -> list[Constant | None] | None:
    """Return the elements of a list parameter, or None if the tokens are anything else."""
    value = _argument(tokens, parsed)
    return [*map(_of_python, value)] if type(value) is list else None


def _argument(tokens: Sequence[Token], parsed: Parsed) -> Any:
    match tokens:
        case [Token(text="?") as token] | [Token(text=":"), Token() as token]:
            return parsed.named_arguments.get(token.name or marker_name(token), ...)
    return ...


def read_time(text: str) -> Constant | None:
    """Parse ISO text as a date, a timestamp with no zone or an instant."""
    with suppress(ValueError):
        if found := _TIME.fullmatch(text):
            time = datetime.fromisoformat(text)
            if not found[1]:
                return _of_python(time.date())
            micros = (time - _EPOCH.replace(tzinfo=time.tzinfo and UTC)) // timedelta(microseconds=1)
            return Constant("timestamp" if time.tzinfo else "timestamp_ntz", micros)
    return None


def _plain(string: Token, setting: Setting) -> str | None:
    """Return a string's text, unless it has doubled quotes or rare escapes, whose meaning depends on the version."""
    quote, text = string.text[0], string.text[1:-1]
    if quote in "rR":
        return None if is_on(setting, _KEEPS_ESCAPES) else text[1:]
    if quote == '"' and is_on(setting, "spark.sql.ansi.doubleQuotedIdentifiers"):
        return None
    unescaped = _ESCAPE.sub("", text)
    if quote in unescaped or "\\" in unescaped or (unescaped != text and is_on(setting, _KEEPS_ESCAPES)):
        return None
    return _ESCAPE.sub(lambda found: _ESCAPED.get(found[1], found[1]), text)


def read_local_time(tokens: Sequence[Token], setting: Setting) -> Constant | None:
    """Parse a TIMESTAMP literal that has no offset, by this machine's rules for the session's time zone."""
    match tokens:
        case [Token(kind="name") as type_, Token(kind="string") as string] if type_.keyword == "timestamp":
            is_instant = setting("spark.sql.timestampType").upper() != "TIMESTAMP_NTZ"
            return in_zone(read_time(string.text[1:-1]), setting) if is_instant and _plain(string, setting) else None
    return None


def in_zone(time: Constant | None, setting: Setting) -> Constant | None:
    """Cast a date, a local time or ISO text to an instant, by this machine's rules for the session's time zone."""
    if time and time.type == "string" and time.value is not None:
        time = read_time(time.value.decode(errors="replace"))
    if time is None or time.value is None or time.type == "timestamp":
        return time
    micros = instant_of(time.value * DAY if time.type == "date" else time.value, setting(TIME_ZONE))
    return None if micros is None else Constant("timestamp", micros)


def _typed(type_: str, text: str, setting: Setting) -> Constant | None:
    time = read_time(text)
    if time is None or time.type == type_ != "timestamp":
        return time
    if type_ != "timestamp" or setting("spark.sql.timestampType").upper() == "TIMESTAMP_NTZ":
        return None
    return in_zone(time, setting) if time.type == "timestamp" or setting(TIME_ZONE) == "UTC" else None


def _number(text: str, sign: str) -> Constant | None:
    found = _NUMBER.fullmatch(text)
    if found is None:
        return None
    digits, exponent, suffix = found[1], found[2] or "", (found[3] or "").lower()
    if suffix == "d" or (exponent and not suffix):
        # A legacy setting makes `1e3` a decimal, which is the same number while it is short.
        return _of_python(float(sign + digits + exponent)) if len(digits) <= DOUBLE_DIGITS else None
    if suffix == "bd" or "." in digits:
        return _of_python(Decimal(sign + digits + exponent))
    number = int(sign + digits)
    return Constant("long", number) if suffix == "l" else _of_python(number) or _of_python(Decimal(number))


def _of_python(value: Any) -> Constant | None:
    """Convert a parameter by its exact type. Spark has its own rules for subclasses such as numpy's numbers."""
    if value is None:
        return NULL
    if type(value) is bool or type(value) is float:
        return Constant("boolean" if type(value) is bool else "double", value)
    if type(value) is int and abs(value) < 2**63:
        return Constant("integer" if abs(value) < 2**31 else "long", value)
    if type(value) is str and "${" not in value:
        with suppress(UnicodeEncodeError):
            return Constant("string", value.encode())
    if type(value) is Decimal and value.is_finite():
        scale = max(-int(value.as_tuple().exponent), 0)
        precision = max(value.adjusted() + 1, 0) + scale
        return Constant(DecimalType(precision, scale), value) if precision <= MOST_DECIMAL_DIGITS else None
    return Constant("date", (value - _EPOCH.date()).days) if type(value) is date else None
