"""The DataFrame on the other side of a join, and how its keys are brought to the driver."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructField

from airflow_provider_ariadne.core.engines.spark.checkpoint import checkpointed
from airflow_provider_ariadne.core.engines.spark.compat import most_rows, to_table
from airflow_provider_ariadne.core.engines.spark.estimates import Estimate
from airflow_provider_ariadne.core.engines.spark.reader import cast_as, column, from_arrow, struct_type
from airflow_provider_ariadne.core.errors import ColumnNotFoundError, InvalidArgumentError
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.planning.planner import AS_OF
from airflow_provider_ariadne.core.schema.arrow import to_arrow
from airflow_provider_ariadne.core.schema.model import Path, Schema, SparkType, find_path, quoted
from airflow_provider_ariadne.core.schema.scalars import CollatedString
from airflow_provider_ariadne.core.segments.keys import to_ordinals
from airflow_provider_ariadne.core.segments.selection import as_numpy

DRIVER_KEYS = 1_000_000
FEW_ROWS, _BYTES_OF_FEW_ROWS = 2000, 32 * 1024
_HELD = "_held"
# collect() would shift timestamps and mangle invalid UTF-8.
_COLLECTED_AS: dict[SparkType, SparkType] = {"integer": "long", "long": "long", "string": "binary"}


@dataclass(frozen=True)
class JoinColumn:
    """A join column: its name in the index, and its path and type in the DataFrame."""

    name: str
    path: Path
    type: SparkType
    alias: str
    # The n of CHAR(n).
    width: int


def join_columns(frame: DataFrame, on: Mapping[str, str]) -> list[JoinColumn]:
    if not isinstance(frame, DataFrame):
        raise InvalidArgumentError(
            f"The keys must be a Spark DataFrame, not {type(frame)}. lookup() takes a pyarrow.Table, "
            "and to_df() makes a DataFrame of an index."
        )
    schema, columns = Schema.from_json(frame.schema.jsonValue()), []
    for place, (name, theirs) in enumerate(on.items()):
        if not (found := find_path(schema, theirs)):
            raise ColumnNotFoundError(
                f"The DataFrame has no column {theirs!r}. Its columns: {', '.join(schema.names)}."
            )
        columns.append(JoinColumn(name, *found, f"__ariadne_key{place}", schema.widths.get(found[0], 0)))
    return columns


class FrameKeys:
    """A DataFrame to join with. Asking for its keys checkpoints `frame`, so that the probe and the join agree."""

    def __init__(
        self, frame: DataFrame, on: Mapping[str, str], is_stored: bool = False, as_of: str | None = None
    ) -> None:
        """`is_stored` says that the frame is a checkpoint, which needs no estimate and no other copy."""
        self.columns = join_columns(frame, on)
        if frame.isStreaming:
            raise InvalidArgumentError("A streaming DataFrame has no keys to prune with yet. Use join_stream().")
        if as_of:
            frame = frame.withColumn(AS_OF, column(join_columns(frame, {AS_OF: as_of})[0].path))
        self.original = self.frame = frame
        self._is_stored = is_stored
        self._few: pa.Table | None = None
        # The keys, once all are on the driver.
        self.collected: pa.Table | None = None

    @classmethod
    def of_table(cls, spark: SparkSession, keys: pa.Table, definition: Definition) -> "FrameKeys":
        """Wrap a lookup's keys, whose columns have the index's names."""
        aliases = {name: f"key{place}" for place, name in enumerate(keys.column_names)}
        frame = from_arrow(spark, keys.rename_columns(list(aliases.values())))
        for name, alias in aliases.items():
            if definition.type_of(name) == CollatedString():
                # Spark refuses to compare columns of two collations.
                type_: Any = struct_type(definition.schema)
                for part in definition.path_of(name):
                    type_ = type_[part].dataType
                frame = frame.withColumn(alias, cast_as(frame[alias], StructField(alias, type_)))
        result = cls(frame, aliases, is_stored=True)
        result._few = keys.rename_columns([each.alias for each in result.columns])
        return result

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.columns]

    @cached_property
    def _frozen(self) -> DataFrame:
        if not (self._is_stored or self.original.isLocal()):
            self.frame = checkpointed(self.original, eager=False)
        return self.frame

    @property
    def are_probed(self) -> bool:
        """Whether a probe has read all the keys. It leaves alone a side that is too large to prune."""
        return self.collected is not None or "_frozen" in vars(self)

    def values(self, columns: Sequence[JoinColumn]) -> DataFrame:
        return _projected(self._frozen, columns)

    def matches(self, definition: Definition) -> Column:
        """Return the join condition between the dataset's rows and `values`."""
        return reduce(and_, (column(definition.path_of(each.name)) == F.col(each.alias) for each in self.columns))

    def estimate(self, columns: Sequence[JoinColumn]) -> Estimate | None:
        """Return Spark's estimate of the keys, or None if they are checkpointed or on the driver already."""
        return None if self._is_stored or self.original.isLocal() else Estimate.of(_projected(self.original, columns))

    def peek(self, columns: Sequence[JoinColumn], count: int) -> pa.Table | None:
        """Return a sample of the keys without a checkpoint. Another evaluation may give different ones."""
        return _first_rows(self.original, columns, count)

    def few(self, columns: Sequence[JoinColumn]) -> pa.Table | None:
        """Return all the keys if they are few and `collect` leaves them intact, or else None."""
        if self._few is not None:
            return self._few.select([each.alias for each in columns])
        return _few_rows(self._frozen, columns)

    def fetch_if_few(self) -> bool:
        """Collect the keys of a checkpointed frame in one job, and return whether they were few."""
        self._few = _few_rows(self.frame.coalesce(1), self.columns)
        return self._few is not None

    def are_surely_few(self, columns: Sequence[JoinColumn]) -> bool:
        """Return whether the keys are known to be few, without reading any table."""
        if self._few is not None:
            return len(self._few) <= FEW_ROWS
        if (bound := most_rows(self.original)) is not None and (bound <= FEW_ROWS or self.original.isLocal()):
            return bound <= FEW_ROWS
        if self.original.isLocal():
            return self.original.limit(FEW_ROWS + 1).offset(FEW_ROWS).isEmpty()
        return bool((estimate := self.estimate(columns)) and 0 < estimate.stored_bytes <= _BYTES_OF_FEW_ROWS)

    @property
    def are_few_and_local(self) -> bool:
        return self.collected is not None and len(self.collected) <= FEW_ROWS and self.original.isLocal()

    def translated(self, columns: Sequence[JoinColumn], held: Mapping[JoinColumn, DataFrame]) -> DataFrame:
        """Pair each key with the indexed (`held`) keys of another type that Spark's coercion makes equal to it."""
        values = self.values(columns)
        for each in columns:
            if each in held:
                theirs = held[each].select(F.col("key").alias(each.alias + _HELD))
                values = values.where(f"{each.alias} IS NOT NULL").distinct()
                values = values.join(theirs, F.col(each.alias) == F.col(each.alias + _HELD), "left").distinct()
        return values


def semi_joined(rows: DataFrame, joins: Sequence[FrameKeys], definition: Definition) -> DataFrame:
    for keys in joins:
        rows = rows.join(keys.values(keys.columns), keys.matches(definition), "left_semi")
    return rows


def slice_count(values: DataFrame) -> int:
    distinct_keys = to_table(values.agg(F.approx_count_distinct(F.xxhash64(*values.columns))))[0][0].as_py()
    return max(math.ceil(distinct_keys / DRIVER_KEYS), 1)


def slices(values: DataFrame, count: int) -> Iterator[pa.Table]:
    number = F.pmod(F.xxhash64(*values.columns), F.lit(count))
    return (to_table(values.where(number == each).distinct()) for each in range(count))


def key_ordinals(values: pa.Table, columns: Sequence[JoinColumn]) -> dict[JoinColumn, pa.Array]:
    """Return the ordinals of keys that Spark has collected, or of their translations where they have some."""
    if any(values[each.alias].null_count for each in columns):
        # A row with a NULL key joins nothing.
        values = values.filter(np.logical_and.reduce([as_numpy(values[each.alias].is_valid()) for each in columns]))
    names = {each: each.alias + _HELD if each.alias + _HELD in values.column_names else each.alias for each in columns}
    return {each: to_ordinals(values[name]) for each, name in names.items()}


def _projected(frame: DataFrame, columns: Sequence[JoinColumn]) -> DataFrame:
    return frame.selectExpr(*(f"{quoted(each.path)} AS {each.alias}" for each in columns))


def _few_rows(frame: DataFrame, columns: Sequence[JoinColumn]) -> pa.Table | None:
    most = min(FEW_ROWS, DRIVER_KEYS)
    first = _first_rows(frame, columns, most + 1)
    return first if first is not None and len(first) <= most else None


def _first_rows(frame: DataFrame, columns: Sequence[JoinColumn], count: int) -> pa.Table | None:
    """Collect the first keys, or return None if their type wouldn't survive. Unlike `toArrow`, it needs no shuffle."""
    if any(each.type not in _COLLECTED_AS for each in columns):
        return None
    types = {each: _COLLECTED_AS[each.type] for each in columns}
    rows = frame.selectExpr(*(f"CAST({quoted(each.path)} AS {types[each]})" for each in columns)).take(count)
    arrays = [pa.array([row[place] for row in rows], to_arrow(types[each])) for place, each in enumerate(columns)]
    return pa.table(arrays, [each.alias for each in columns])
