"""Hive partition values: the `name=value` folders between a source and a file, typed as Spark types them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.expressions.tree import ColumnRef, Expression, evaluate, restrict
from airflow_provider_ariadne.core.log.definition import NO_SCHEMA
from airflow_provider_ariadne.core.log.source import SourcePath
from airflow_provider_ariadne.core.schema.arrow import is_arrow_type, to_arrow
from airflow_provider_ariadne.core.schema.model import (
    INTEGER_RANGES,
    INTEGERS,
    Field,
    Schema,
    SparkType,
    common_decimal,
    kind,
)
from airflow_provider_ariadne.core.schema.scalars import LOCAL_TIMESTAMP, DecimalType, ScalarType
from airflow_provider_ariadne.core.schema.zones import KNOWN_YEARS, known_years, zone_named
from airflow_provider_ariadne.core.storage.urls import is_within

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"[+-]?\d+")
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,9})?"
# What Java's parseDouble takes.
_DOUBLE = re.compile(
    rf"\s*(?:[+-]?(?:NaN|Infinity)|(?:{_NUMBER}|[+-]?0[xX](?:[\da-fA-F]+\.?[\da-fA-F]*|\.[\da-fA-F]+)[pP][+-]?\d+)[fFdD]?)\s*",
    re.ASCII,
)
_TIME = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d)?)?", re.ASCII)


@dataclass(frozen=True)
class Partition:
    # Each folder's name and value, the outermost first. None is NULL.
    pairs: tuple[tuple[str, str | None], ...] = ()
    # The observed type of each.
    schema: Schema = NO_SCHEMA
    # The folder under which Spark finds all of these values by itself, if there is one.
    base: str = ""

    @cached_property
    def values(self) -> dict[str, str | None]:
        """The folders' values, by lower-case column name."""
        return {name.lower(): value for name, value in self.pairs}


NO_PARTITION = Partition()


class PartitionValues:
    """One partition column's value in each of some folders, as Spark's scan would give it."""

    def __init__(self, column: ColumnRef, values: Sequence[pa.Scalar | None]) -> None:
        """None stands for a value that only Spark can tell."""
        self._column, self.known = column, np.array([value is not None for value in values], bool)
        typed = pa.array(values, to_arrow(column.type))
        self.values = pc.utf8_rpad(typed, column.width) if column.width else typed

    def might_pass(self, predicate: Expression) -> np.ndarray:
        """Return whether the rows in each folder could pass the predicate."""
        own = restrict(predicate, lambda column: column == self._column)
        return ~self.known | evaluate(own, pa.table([self.values], self._column.path))


def partition_of(url: str, sources: tuple[SourcePath, ...]) -> Partition:
    return partition_in(url.rpartition("/")[0], sources) if "=" in url else NO_PARTITION


@lru_cache(2**16)
def partition_in(folder: str, sources: tuple[SourcePath, ...]) -> Partition:
    """Return the partition of the files directly inside a folder."""
    names = folder.split("/")
    roots = [source.root for source in sources if is_within(folder, source.root)]
    # A file outside every source has only the run of folders directly above it.
    plain = (depth + 1 for depth, name in enumerate(names) if "=" not in name)
    top = min(roots, key=len).count("/") + 1 if roots else max(plain, default=1)
    depths = [depth for depth in range(top, len(names)) if "=" in names[depth]]
    if not depths:
        return NO_PARTITION
    raw = [(unescaped(name), text) for name, _, text in (names[depth].partition("=") for depth in depths)]
    fields = {name.lower(): Field(name, _observed_type(text)) for name, text in raw}
    is_unbroken = depths[-1] - depths[0] == len(fields) - 1 == len(depths) - 1
    return Partition(
        tuple((name, None if text == NULL_FOLDER else unescaped(text)) for name, text in raw),
        Schema.of(fields.values()),
        ("/".join(names[: depths[0]]) or "/") if is_unbroken else "",
    )


def unescaped(text: str) -> str:
    # Hive escapes single characters, not UTF-8 bytes.
    return unquote(text, "latin-1")


def _observed_type(raw: str) -> ScalarType:
    if raw == NULL_FOLDER:
        return "void"
    if fitting := [type_ for type_ in ("integer", "long") if _fits(raw, type_)]:
        return fitting[0]
    if re.fullmatch(_NUMBER, raw):
        _, digits, exponent = Decimal(raw).as_tuple()
        if 0 <= int(exponent) <= 38 - len(digits):
            return DecimalType(len(digits) + int(exponent))
    if _DOUBLE.fullmatch(raw):
        return "double"
    # Python has no year 0, which is a leap year as 2000 is.
    raw = re.sub("^0000", "2000", raw)
    if len(raw) == len("2024-01-31"):
        return "date" if _time(raw) else "string"
    return LOCAL_TIMESTAMP if " " in unescaped(raw) and _time(unescaped(raw)) else "string"


def widen_partition(first: SparkType, second: SparkType) -> SparkType:
    """Return the narrowest type that holds both, as Spark widens partition columns. String is the fallback."""
    pair = {first, second}
    if all(kind(each) in ("integer", "long", "decimal") for each in pair):
        return "long" if pair == {"integer", "long"} else common_decimal(pair)
    if pair == {"integer", "double"}:
        return "double"
    return LOCAL_TIMESTAMP if pair == {"date", LOCAL_TIMESTAMP} else "string"


def check_partition(partition: Partition, pinned: Schema | None) -> None:
    for name, text in partition.pairs:
        if text == "" or not name:
            raise BadFileError(f"Spark can't read the partition folder {name}={text}, which lacks a name or a value")
        wanted = pinned and pinned.find(name)
        if text and wanted and wanted.type in INTEGERS and not _fits(text, kind(wanted.type)):
            raise BadFileError(f"the partition value {name}={text} doesn't fit the type {wanted.type}")


@lru_cache(2**16)
def partition_value(text: str | None, type_: SparkType, zone: str) -> pa.Scalar | None:
    """Parse a folder's value, or return None if only Spark can say what it means."""
    if not is_arrow_type(type_):
        return None
    if text is None or type_ == "string":
        return pa.scalar(text, to_arrow(type_))
    with suppress(ValueError, ArithmeticError):
        if (value := _parsed(text, kind(type_), zone)) is not None:
            return pa.scalar(value, to_arrow(type_))
    return None


def _parsed(text: str, type_: str, zone: str) -> int | float | Decimal | date | None:
    if type_ in INTEGERS:
        return int(text) if _fits(text, type_) else None
    if type_ in ("double", "decimal"):
        return (float if type_ == "double" else Decimal)(text) if re.fullmatch(_NUMBER, text, re.ASCII) else None
    time = _time(text)
    if time is None or (type_ == "date" and " " in text):
        return None
    if type_ == "timestamp":
        # Later years follow the last one's rule, which only Arrow's kernels lack.
        rules, is_known = zone_named(zone), min(time.year, KNOWN_YEARS[-1]) in known_years(zone)
        return time.replace(tzinfo=rules).astimezone(UTC) if rules and is_known else None
    return {"date": time.date(), "timestamp_ntz": time}.get(type_)


def _fits(text: str, type_: str) -> bool:
    return bool(_INTEGER.fullmatch(text)) and int(text) in INTEGER_RANGES[type_]


def _time(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text) if _TIME.fullmatch(text) else None
    return None
