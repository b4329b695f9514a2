"""Writes appended rows with Spark, through a staging folder beside the index."""

import codecs
import json
import re
from collections.abc import Iterator, Mapping

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from airflow_provider_ariadne.core.engines.arrow.writer import DICTIONARY_BYTES, EMPTY_PARTITION, WriteSpec, as_schema
from airflow_provider_ariadne.core.engines.spark.compat import error_text
from airflow_provider_ariadne.core.engines.spark.reader import (
    SPARK_ERRORS,
    column,
    from_arrow,
    require_source,
    struct_type,
)
from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.formats.base import ReadSettings
from airflow_provider_ariadne.core.formats.spellings import FORMAT_OPTIONS
from airflow_provider_ariadne.core.formats.textual import FULL_TIMES
from airflow_provider_ariadne.core.lake.folder import list_visible
from airflow_provider_ariadne.core.lake.inspection import read_settings
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.schema.model import Field, Schema, SparkType, describe, kind, quoted
from airflow_provider_ariadne.core.segments.addresses import BLOCK_ROWS
from airflow_provider_ariadne.core.storage.base import DataFile

# Extracts the message of a `raise_error` from Spark's exception.
_REFUSAL = re.compile(r"\[USER_RAISED_EXCEPTION\] (.*?) SQLSTATE")
# A page for each block of rows. Spark's writer itself drops a dictionary that doesn't shrink the first page.
_FOR_LOOKUPS = {"parquet.page.row.count.limit": str(BLOCK_ROWS), "parquet.dictionary.page.size": str(DICTIONARY_BYTES)}
_HIGHEST_CHARACTER = {"ascii": r"\x7f", "iso8859-1": r"\xff"}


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
    settings = read_settings(definition)
    options = format_.write_options(settings)
    if format_.has_row_numbers:
        options = _FOR_LOOKUPS | options
    if not format_.is_typed:
        stored = schema.without(spec.partitioning)
        rows = _with_round_trip_checks(rows, definition.format, stored, dict(settings.options))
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


def _with_round_trip_checks(rows: DataFrame, format: str, schema: Schema, options: Mapping[str, str]) -> DataFrame:
    """Add checks that fail the write on any value that CSV or JSON wouldn't read back unchanged."""
    for each in schema.fields:
        name, value = each.name, F.col(quoted([each.name]))
        for is_lost, why in _losses(value, each.type, format, options):
            refusal = F.raise_error(F.lit(f"append() can't keep a value of the column {name!r}: {why}."))
            rows = rows.withColumn(name, F.when(is_lost, refusal).otherwise(value))
        if format == "csv" and kind(each.type) in ("float", "double", "decimal"):
            # 1.125 could be read as having a thousands separator, so write it as 1.1250.
            rows = rows.withColumn(name, F.regexp_replace(value.cast("string"), r"^(-?[1-9]\d{0,2}\.\d{3})$", "$10"))
    return rows


def _losses(value: Column, type_: SparkType, format: str, options: Mapping[str, str]) -> Iterator[tuple[Column, str]]:
    if format == "csv" and type_ == "string":
        null = options.get("nullValue", "")
        yield value == null, f"CSV reads {null!r} as NULL. Make it NULL, or choose another read option nullValue"
    if format == "csv" and type_ == "binary":
        yield value.isNotNull(), "CSV has no form for bytes. Encode them as text"
    if format == "csv" and kind(type_) == "decimal" and not options.get("locale", "en").startswith("en"):
        yield value.cast("string").contains("."), "Spark writes decimals with a point, whatever the read option locale"
    as_json = F.to_json(F.struct(value.alias("value")), FULL_TIMES)
    encoding = codecs.lookup(options.get("encoding", "UTF-8")).name
    if not encoding.startswith("utf"):
        # Every other encoding that is in use for data holds ASCII.
        highest = _HIGHEST_CHARACTER.get(encoding, r"\x7f")
        yield as_json.rlike(rf"[^\x00-{highest}]"), f"it has a character that {options['encoding']} may lack"
    formats = {option: options[option] for option in FORMAT_OPTIONS.values() if option in options}
    if formats and any(name in describe(type_) for name in FORMAT_OPTIONS):
        settings = FULL_TIMES | formats | {name: options[name] for name in ("timeZone", "locale") if name in options}
        wrapper = Schema.of([Field("value", type_)])
        back = F.from_json(F.to_json(F.struct(value.alias("value")), settings), json.dumps(wrapper.type), settings)
        yield ~F.to_json(back, FULL_TIMES).eqNullSafe(as_json), f"the read options {formats} would round it"
