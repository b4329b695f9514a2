"""Writes appended rows with Spark, through a staging folder beside the index."""

import re
from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from airflow_provider_ariadne.core.engines.arrow.writer import EMPTY_PARTITION, WriteSpec, as_schema
from airflow_provider_ariadne.core.engines.spark.compat import error_text
from airflow_provider_ariadne.core.engines.spark.failures import SPARK_ERRORS
from airflow_provider_ariadne.core.engines.spark.reader import column, from_arrow, struct_type
from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.engines.spark.sources import require_source
from airflow_provider_ariadne.core.engines.spark.text_writing import with_round_trip_checks
from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.formats.base import ReadSettings
from airflow_provider_ariadne.core.lake.folder import list_visible
from airflow_provider_ariadne.core.lake.inspection import read_settings
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.schema.model import Schema
from airflow_provider_ariadne.core.storage.base import DataFile

# Extracts the message of a `raise_error` from Spark's exception.
_REFUSAL = re.compile(r"\[USER_RAISED_EXCEPTION\] (.*?) SQLSTATE")


def with_empty_partition_check(rows: DataFrame, schema: Schema, partitioning: list[str]) -> DataFrame:
    for name in partitioning:
        if schema.resolve(name)[1] == "string":
            refusal = F.raise_error(f"{EMPTY_PARTITION}: {name!r}.")
            rows = rows.withColumn(name, F.when(column((name,)) == "", refusal).otherwise(column((name,))))
    return rows


def staged_files(
    sparks: SparkProvider, origin: Snapshot, data: DataFrame | pa.Table, spec: WriteSpec
) -> Iterator[tuple[str, str, bytes]]:
    """Write the rows with Spark, and yield each output file's partition folder, suffix and bytes."""
    folder, definition, schema = origin.stored.folder, origin.definition, spec.schema
    spark = sparks.session([folder.url], getattr(data, "sparkSession", None))
    rows = from_arrow(spark, as_schema(data, schema)) if isinstance(data, pa.Table) else data
    rows = with_empty_partition_check(rows.to(struct_type(schema)), schema, spec.partitioning)
    for each in schema.only(schema.defaults).fields:
        # The metadata that `to` sets doesn't reach the footer.
        rows = rows.withMetadata(each.name, each.metadata)
    if order := [*(column((name,)) for name in spec.partitioning), *map(column, spec.order)]:
        rows = rows.repartitionByRange(*order).sortWithinPartitions(*order)
    format_ = format_named(definition.format)
    require_source(spark, format_.name)
    options = format_.write_options(read_settings(definition))
    if not format_.is_typed:
        rows = with_round_trip_checks(
            rows, definition.format, schema.without(spec.partitioning), dict(read_settings(definition).options)
        )
    staging = folder.new_staging_url()
    try:
        writer = rows.write.options(**options).option("maxRecordsPerFile", spec.rows_per_file)
        writer.save(sparks.url(staging), definition.format, partitionBy=spec.partitioning)
        for url, stat in sorted(list_visible(folder.storage, staging).items()):
            inner, _, name = url[len(staging) + 1 :].rpartition("/")
            # Spark writes a file even for no rows.
            file = DataFile(url, stat.size, stat.token)
            if stat.size and not (format_.is_typed and format_.inspect(folder.storage, file, ReadSettings()).rows == 0):
                yield inner and inner + "/", name[name.index(".") :].removeprefix(".c000"), folder.storage.read(url)
    except SPARK_ERRORS as error:
        if refused := _REFUSAL.search(error_text(error)):
            raise InvalidArgumentError(refused[1]) from error
        raise
    finally:
        folder.clear_staging(staging)
        origin.require_no_vacuum()
