"""Spark's type coercion between a column and constants, wherever it is the same with and without ANSI mode."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from airflow_provider_ariadne.core.predicates.literals import (
    DAY,
    DOUBLE_DIGITS,
    MOST_DECIMAL_DIGITS,
    Constant,
    Setting,
    is_on,
    read_time,
)
from airflow_provider_ariadne.core.schema.model import INTEGERS, TIMES, SparkType, common_decimal, kind
from airflow_provider_ariadne.core.schema.scalars import DecimalType
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE

Scalar = int | Fraction | float | bytes

_EXACT_NUMBERS = {*INTEGERS, "decimal"}
# The constants that Spark compares with each kind of column in one way, whatever its settings.
_COMPARABLE = (
    {name: {*_EXACT_NUMBERS, "double"} for name in (*_EXACT_NUMBERS, "float", "double")}
    | {name: {*TIMES, "string"} for name in TIMES}
    | {name: {name} for name in ("string", "binary", "boolean")}
)
TIMES_AS_TEXT = "spark.sql.legacy.typeCoercion.datetimeToString.enabled"
_WIDEST_ZONE_OFFSET = 18 * 3_600_000_000
_INTEGER_TEXT = re.compile(r"[+-]?[0-9]{1,19}")
_NUMBER_TEXT = re.compile(rf"[+-]?(?=.{{1,{DOUBLE_DIGITS}}}\Z)[0-9]+(\.[0-9]+)?")


@dataclass(frozen=True)
class Bounds:
    """Every value below `low` is less than the constant, and every value above `high` is greater.

    They are floats or bytes for such columns. For all others they count the column's smallest steps.
    """

    low: Scalar
    high: Scalar

    @property
    def is_point(self) -> bool:
        # NaN differs from itself.
        return self.low is self.high or self.low == self.high


def bounds_of(constants: Sequence[Constant], type_: SparkType, setting: Setting) -> list[Bounds] | None:
    """Place constants that Spark coerces together, such as an IN list, among a column's values.

    NULLs are left out. Returns None if the coercion isn't certain.
    """
    types = {constant.type for constant in constants} - {"void"}
    families = {"exact" if _is_exact(each) else each for each in types}
    if (len(families) > 1 and (type_, families) != ("double", {"exact", "double"})) or _loses_digits({type_, *types}):
        return None
    found = [_bound(constant, type_, setting) for constant in constants if constant.value is not None]
    return None if None in found else [bound for bound in found if bound]


def compares_exactly(constant: Constant, type_: SparkType, is_list: bool) -> bool:
    """Return whether comparing with the constant's bounds gives exactly Spark's result, and not just a superset."""
    if constant.type == "string" and type_ in INTEGERS and constant.value is not None:
        # Without ANSI mode, IN compares as text, and text that overflows the column's type is cast to NULL.
        text, limit = constant.value.decode(errors="replace"), 2 ** ((8 << INTEGERS.index(type_)) - 1)
        fits = bool(_INTEGER_TEXT.fullmatch(text)) and -limit <= int(text) < limit
        return fits and (not is_list or str(int(text)) == text)
    if constant.type == "string" and kind(type_) in ("decimal", "float", "double", "boolean", "binary"):
        return constant.value is not None and not is_list
    # Without ANSI mode, IN compares times as text too. A date that we parse has one spelling.
    is_textual = is_list and constant.type == "string" and type_ in ("timestamp", "timestamp_ntz")
    return constant.value is not None and not is_textual and kind(constant.type) in _COMPARABLE[kind(type_)]


def _is_exact(type_: SparkType) -> bool:
    return kind(type_) in _EXACT_NUMBERS


def _loses_digits(types: set[SparkType]) -> bool:
    """Return whether the types' common decimal would pass 38 digits, in which case Spark rounds."""
    return common_decimal([*filter(_is_exact, types)]).precision > MOST_DECIMAL_DIGITS


def _bound(constant: Constant, type_: SparkType, setting: Setting) -> Bounds | None:
    if type_ in TIMES:
        return _time_bound(constant, type_, setting)
    if _is_exact(type_):
        value: Any = _steps(constant, type_)
    elif type_ in ("float", "double"):
        value = _double(constant, type_)
    elif (constant.type, type_) == ("string", "boolean"):
        value = {b"true": True, b"false": False}.get(constant.value.lower())
    else:
        value = constant.value if constant.type == type_ or (constant.type, type_) == ("string", "binary") else None
    return None if value is None else Bounds(value, value)


def _steps(constant: Constant, type_: SparkType) -> int | Fraction | None:
    """Return a number as a multiple of the smallest step of an integer or decimal type, if the coercion is certain."""
    value = constant.value
    precision, scale = (type_.precision, type_.scale) if isinstance(type_, DecimalType) else (0, 0)
    if constant.type == "string":
        text = value.decode(errors="replace")
        if type_ in INTEGERS:
            return int(text) if _INTEGER_TEXT.fullmatch(text) else None
        # Spark compares a decimal with text as doubles.
        value = Decimal(text) if _NUMBER_TEXT.fullmatch(text) and precision <= DOUBLE_DIGITS else None
    elif constant.type in ("float", "double"):
        # The column is cast to the constant's type, which must keep its values near the constant apart.
        limit = 2**24 if constant.type == "float" else 2**53
        value = Decimal(repr(value)) if abs(value) < limit and precision <= DOUBLE_DIGITS else None
    elif not _is_exact(constant.type):
        return None
    elif type_ in INTEGERS and not -(2**63) <= value < 2**63 - (constant.type not in INTEGERS):
        # Spark folds a comparison with a decimal past the longs to true or false, even for a NULL.
        return None
    if value is None:
        return None
    return value * 10**scale if isinstance(value, int) else Fraction(value) * 10**scale


def _double(constant: Constant, type_: SparkType) -> float | None:
    is_number_text = constant.type == "string" and _NUMBER_TEXT.fullmatch(constant.value.decode(errors="replace"))
    if not (is_number_text or _is_exact(constant.type) or constant.type in ("float", "double")):
        return None
    value = float(constant.value)
    # A float meets an integer or text as a float, or in ANSI mode as a double.
    if type_ == "float" and constant.type in (*INTEGERS, "string") and float(np.float32(value)) != value:
        return None
    return math.nan if math.isnan(value) else value


def _time_bound(constant: Constant, type_: SparkType, setting: Setting) -> Bounds | None:
    if constant.type == "string":
        time = read_time(constant.value.decode(errors="replace"))
        # The cast to the column's type would drop a time of day or a zone.
        if time is None or time.type not in ("date", type_, "timestamp_ntz" if type_ == "timestamp" else ""):
            return None
        if is_on(setting, TIMES_AS_TEXT):
            return None
        constant = time
    if constant.type not in TIMES:
        return None
    micros = constant.value * DAY if constant.type == "date" else constant.value
    slack, step = zone_slack(constant.type, type_, setting), DAY if type_ == "date" else 1
    return Bounds(Fraction(micros - slack, step), Fraction(micros + slack, step))


def zone_slack(one: SparkType, other: SparkType, setting: Setting) -> int:
    """Return how many microseconds a cast between two time types may move a value in the session's zone."""
    is_zoned = (one == "timestamp") != (other == "timestamp") and setting(TIME_ZONE) != "UTC"
    return _WIDEST_ZONE_OFFSET if is_zoned else 0
