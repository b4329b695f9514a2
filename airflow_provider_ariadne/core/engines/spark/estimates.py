"""Estimates whether a join's other side is worth reading first. Pruning saves at most the size of the index's files."""

import re
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql.types import (
    BinaryType,
    BooleanType,
    DataType,
    DateType,
    NumericType,
    StringType,
    TimestampNTZType,
    TimestampType,
)

from airflow_provider_ariadne.core.engines.spark.views import Views

BYTES_ALWAYS_WORTH_READING = 64 << 20
ROWS_ALWAYS_WORTH_KEEPING = 1_000_000
TOO_LARGE = "is larger than this index, so reading it first can't pay"

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
# Spark reports 8 EiB for a source of unknown size. That unit isn't matched, so such a source counts as 0.
_TABLE_SIZE = re.compile(rf"Relation.*Statistics\(sizeInBytes=([0-9.]+) ({'|'.join(_UNITS)})\b")


def is_worth_reading(side_bytes: float, index_bytes: int = 0) -> bool:
    return side_bytes <= max(BYTES_ALWAYS_WORTH_READING, index_bytes)


@dataclass(frozen=True)
class Estimate:
    rows: DataFrame
    # The total size of the tables that it reads, before any filter.
    stored_bytes: float
    has_shuffle: bool
    # Whether Spark has the rows without running a job.
    is_on_driver: bool

    @classmethod
    def of(cls, rows: DataFrame) -> "Estimate":
        views = Views(rows.sparkSession)
        plan = views.sql(f"EXPLAIN COST SELECT * FROM {views.add(rows)}").collect()[0][0]
        sizes = (float(number) * 1024 ** _UNITS.index(unit) for number, unit in _TABLE_SIZE.findall(plan))
        return cls(rows, sum(sizes), "- Exchange " in plan, "== Physical Plan ==\nLocalTableScan" in plan)

    def is_worth_keeping(self, index_bytes: int) -> bool:
        """Return whether the rows are worth a checkpoint. Spark's sizes ignore filters, so a large side is counted."""
        return is_worth_reading(self.stored_bytes, index_bytes) or self.rows.offset(ROWS_ALWAYS_WORTH_KEEPING).isEmpty()


def count_and_size(rows: DataFrame) -> tuple[int, int]:
    """Return the number of rows and their approximate size in bytes."""
    rows = rows.toDF(*(f"c{place}" for place in range(len(rows.columns))))
    sizes = (_width(each.name, each.dataType) for each in rows.schema)
    ((count, size),) = rows.selectExpr("count(1)", f"sum({' + '.join(['0L', *sizes])})").collect()
    return count, size or 0


def _width(name: str, type_: DataType) -> str:
    if has_fixed_width(type_):
        return "8"
    text = name if isinstance(type_, StringType | BinaryType) else f"CAST({name} AS STRING)"
    return f"4 + coalesce(octet_length({text}), 0)"


def has_fixed_width(type_: DataType) -> bool:
    return isinstance(type_, NumericType | BooleanType | DateType | TimestampType | TimestampNTZType)
