"""Adds a dataset's derived columns to a DataFrame of stored rows, and collects DataFrames within a budget."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from airflow_provider_ariadne.core.engines.budget import Budget
from airflow_provider_ariadne.core.engines.spark.compat import to_table
from airflow_provider_ariadne.core.engines.spark.estimates import count_and_size
from airflow_provider_ariadne.core.engines.spark.reader import column, field_of
from airflow_provider_ariadne.core.kinds.base import ColumnIndex
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.schema.model import Path

# The driver's JVM holds several copies of what it collects.
MOST_COLLECTED_BYTES = 256 * 2**20
_ROWS_COLLECTED_UNMEASURED = 1000
_ELEMENT = "__ariadne_element"


def with_derived(
    rows: DataFrame, definition: Definition, exploded: Collection[ColumnIndex[Any]], read: Collection[str] | None = None
) -> DataFrame:
    """Add the computed and exploded columns, leaving out those whose inputs weren't `read` and so are all NULL."""
    schema = definition.schema
    if computed := [each for each in definition.computed if read is None or {*each.inputs(schema).names} <= {*read}]:
        rows = rows.select("*", *(F.expr(each.spec.sql_expression).alias(each.name) for each in computed))
    by_array: dict[Path, list[ColumnIndex[Any]]] = {}
    for each in exploded:
        by_array.setdefault(definition.extractions[each.id].array, []).append(each)
    for array, columns in by_array.items():
        fields = [field_of(F.col(_ELEMENT), definition.extractions[each.id].path).alias(each.name) for each in columns]
        rows = rows.select("*", F.explode(column(array)).alias(_ELEMENT)).select("*", *fields).drop(_ELEMENT)
    return rows


def collect_lazily(rows: DataFrame) -> Iterator[pa.Table]:
    """Yield an empty table, and then all the rows. The driver holds one partition at a time, compressed."""

    # Nested, so that it is pickled whole and the executors need only pyarrow.
    def serialized(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            buffer = pa.BufferOutputStream()
            with pa.ipc.new_stream(buffer, batch.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
                writer.write_batch(batch)
            yield pa.record_batch({"batch": [buffer.getvalue().to_pybytes()]})

    yield (empty := to_table(rows.limit(0)))
    distinct_names = rows.toDF(*(f"c{place}" for place in range(empty.num_columns)))
    for (data,) in distinct_names.mapInArrow(serialized, "batch binary").toLocalIterator():
        yield pa.ipc.open_stream(data).read_all().rename_columns(empty.column_names).cast(empty.schema)


def collect(rows: DataFrame) -> pa.Table:
    """Bring the rows to the driver. A large answer is measured first, as running out of memory would end the JVM."""
    table, budget = to_table(rows.limit(_ROWS_COLLECTED_UNMEASURED + 1)), Budget()
    if len(table) > _ROWS_COLLECTED_UNMEASURED:
        replace(budget, bytes=min(budget.bytes, MOST_COLLECTED_BYTES)).check(*count_and_size(rows))
        table = to_table(rows)
    budget.check(len(table), table.nbytes)
    return table
