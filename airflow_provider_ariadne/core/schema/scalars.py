"""Scalar types. A plain one is its name in Spark's JSON form, such as "long". All others are values of a class.

`str()` gives the form that Spark's JSON and the index's files have, and `scalar_from_json` alone parses it.
"""

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class DecimalType:
    precision: int
    scale: int = 0
    name = "decimal"

    @property
    def whole_digits(self) -> int:
        return self.precision - self.scale

    def __str__(self) -> str:
        return f"decimal({self.precision},{self.scale})"


@dataclass(frozen=True)
class Parameterized:
    """A type that only Spark reads, such as `time(6)` or `geometry(OGC:CRS84)`."""

    name: str
    parameters: str

    def __str__(self) -> str:
        return f"{self.name}({self.parameters})"


@dataclass(frozen=True)
class CollatedString:
    """A string that doesn't compare by its bytes. A schema stores its collation in `Field.collations` instead."""

    name = "collated string"

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Refined:
    """A plain type, with a fact that was observed about its values."""

    name: str
    note: Literal["53", "local", "date", "text"]

    def __str__(self) -> str:
        return f"{self.name}({self.note})"


@dataclass(frozen=True)
class AllNull:
    """The observed type of a column that a file declares, but has no value in."""

    declared: "ScalarType"
    name = "void"

    def __str__(self) -> str:
        return f"void({self.declared})"


ScalarType: TypeAlias = str | DecimalType | Parameterized | CollatedString | Refined | AllNull

# Longs that a double holds exactly.
SMALL_LONG = Refined("long", "53")
# Timestamps of which some have no offset, so that their instants depend on the session's time zone.
LOCAL_TIMESTAMP = Refined("timestamp", "local")
# A `timestamp_ntz` widened from dates. Unlike a stored one, it can't widen further to `timestamp`.
DATES_AND_TIMES = Refined("timestamp_ntz", "date")
BINARY_TEXT = Refined("binary", "text")
_REFINED = {str(each): each for each in (SMALL_LONG, LOCAL_TIMESTAMP, DATES_AND_TIMES, BINARY_TEXT)}


def scalar_from_json(stored: str) -> ScalarType:
    """Parse a scalar type. CHAR and VARCHAR become "string"."""
    match found.groups() if (found := re.fullmatch(r"(\w+)\((.*)\)", stored)) else None:
        case "char" | "varchar", _:
            return "string"
        case "decimal", digits:
            return DecimalType(*map(int, digits.split(",")))
        case "void", declared:
            return AllNull(scalar_from_json(declared))
        case name, parameters:
            return _REFINED.get(stored) or Parameterized(name, parameters)
    return stored
