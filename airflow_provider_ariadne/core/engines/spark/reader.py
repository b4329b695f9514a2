"""Builds a Spark scan of exactly the given files, with the index's schema, options and partition values."""

import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, reduce
from typing import NamedTuple
from urllib.parse import unquote
from weakref import WeakSet

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, StructType

from airflow_provider_ariadne.core.engines.spark.compat import is_spark_3, scala_version, to_frame
from airflow_provider_ariadne.core.engines.spark.session import spark_url
from airflow_provider_ariadne.core.engines.spark.tables import BITS, FILE_NUMBER, WORD, deleted_words, table_scan
from airflow_provider_ariadne.core.errors import SparkUnavailableError
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.formats.base import Format, ReadSettings, SparkScan
from airflow_provider_ariadne.core.formats.textual import SPARK_CHARSETS, parsing_all
from airflow_provider_ariadne.core.lake.files import LakeFile
from airflow_provider_ariadne.core.lake.inspection import read_settings
from airflow_provider_ariadne.core.lake.partitions import partition_value
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.log.layout import Layout
from airflow_provider_ariadne.core.planning.planner import BLOCK, PATH, ROW_NUMBER
from airflow_provider_ariadne.core.schema.arrow import schema_of, to_arrow
from airflow_provider_ariadne.core.schema.model import Field, Path, Schema, quoted
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.folder import checksum
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.urls import is_local

# What a failed Spark call raises. Classic PySpark converts only some of the JVM's exceptions.
SPARK_ERRORS = (PySparkException, Py4JJavaError)
_VALUE = "__ariadne_partition_"
_IS_LIVE = f"{BITS} IS NULL OR bit_get({BITS}, int({ROW_NUMBER} & 63)) = 0"
_MOST_BASES = 8
_MOST_WORDS_BROADCAST = 2_000_000

STRICT_OPTIONS = {"ignoreCorruptFiles": "false", "ignoreMissingFiles": "false"}
_DISCOVERY = "spark.sql.sources.parallelPartitionDiscovery."
_PATHS_LISTED_SERIALLY = 32
_settings_lock = threading.Lock()
_has_avro: WeakSet[SparkSession] = WeakSet()
_CHARSETS = (*SPARK_CHARSETS, "UTF-32")
_JAVA_CHARSETS = "spark.sql.legacy.javaCharsets"


def escape_globs(url: str) -> str:
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", url)


def decode_path(path: str) -> str:
    """Convert a `_metadata.file_path` to the form that `spark_url` returns."""
    return re.sub("^file:/+", "/", unquote(path))


def column(path: Path) -> Column:
    return F.col(quoted(path))


def field_of(value: Column, path: Path) -> Column:
    return reduce(lambda struct, name: struct.getField(name), path, value)


def struct_type(schema: Schema) -> StructType:
    return StructType.fromJson(schema.type)


def cast_as(value: Column, field: StructField) -> Column:
    """Give a value a field's type and name."""
    if " collate " in field.dataType.simpleString():
        # PySpark 4.0 drops a cast's collation, unless it is that of a struct's field.
        return F.struct(value).cast(StructType([field]))[field.name].alias(field.name)
    return value.cast(field.dataType).alias(field.name)


def from_arrow(spark: SparkSession, table: pa.Table) -> DataFrame:
    # The schema is spelled out, or a timestamp with no zone would be taken as one in the session's.
    return to_frame(spark, table, struct_type(schema_of(table.schema)))


def from_fetched(spark: SparkSession, table: pa.Table, definition: Definition, extra: Sequence[str]) -> DataFrame:
    """Turn rows fetched by Arrow into a DataFrame like a scan's. Columns that weren't fetched are NULL."""
    fetched = definition.schema.only(table.column_names)
    # The rows are smaller than one file split, and in one partition they need no shuffle.
    frame = from_arrow(spark, table.select([*fetched.names, *extra])).coalesce(1)
    return with_all_columns(frame, fetched, definition, extra)


def with_all_columns(frame: DataFrame, fetched: Schema, definition: Definition, extra: Sequence[str]) -> DataFrame:
    if fetched != definition.schema:
        columns = (
            column((each.name,)) if fetched.find(each.name) else cast_as(F.lit(None), each)
            for each in struct_type(definition.schema)
        )
        frame = frame.select(*columns, *extra)
    return _padded(frame, definition.schema)


def _padded(frame: DataFrame, schema: Schema) -> DataFrame:
    """Pad CHAR(n) columns as Spark's scan does, and set the metadata that makes it pad compared values."""
    for each in schema.only(name for (name,) in schema.widths).fields:
        name = quoted([each.name])
        value = F.expr(f"rpad({name}, greatest({each.width}, length({name})))")
        frame = frame.withColumn(each.name, value).withMetadata(each.name, each.metadata)
    return frame


def read_files(
    spark: SparkSession,
    storage: Storage,
    definition: Definition,
    files: Sequence[LakeFile],
    carry: Sequence[str] = (),
    whole_rows: bool = False,
) -> DataFrame:
    """Scan the files for the schema's columns, plus those of `PATH`, `BLOCK` and `ROW_NUMBER` in `carry`.

    With `whole_rows`, as when building, a malformed field fails the read even if no later step selects it.
    """
    if not files:
        carried = Schema.of(Field(name, "string" if name == PATH else "long") for name in carry)
        # Unlike createDataFrame([]), this needs no Python on the executors. JSON takes every type, even void.
        return spark.read.schema(struct_type(definition.schema + carried)).load([], "json")
    groups: dict[tuple[SparkScan, Schema, bool], list[LakeFile]] = {}
    for file in files:
        groups.setdefault((*_scan_of(definition, file), file.has_deletes), []).append(file)
    frames = []
    for (scan, partition, _), alike in groups.items():
        # Spark drops files or partition values when one scan has several base paths.
        by_base: dict[str, list[LakeFile]] = {}
        for file in alike:
            by_base.setdefault(file.partition.base, []).append(file)
        is_discoverable = len(by_base) <= _MOST_BASES and "" not in by_base
        for base, batch in by_base.items() if is_discoverable else [("", alike)]:
            group = _ScanGroup(scan, partition, base, batch, whole_rows)
            frames.append(_read_group(spark, storage, definition, group, carry))
    while len(frames) > 1:
        # Pairwise, as each union analyses all that is under it.
        frames = [reduce(lambda left, right: left.union(right), frames[at : at + 2]) for at in range(0, len(frames), 2)]
    return _padded(frames[0], definition.schema)


class _ScanGroup(NamedTuple):
    scan: SparkScan
    # The partition columns, and the `basePath` under which Spark discovers them. Without one they are joined on.
    partition: Schema
    base: str
    files: list[LakeFile]
    whole_rows: bool


def _scan_of(definition: Definition, file: LakeFile) -> tuple[SparkScan, Schema]:
    if file.mapping and definition.table:
        return table_scan(definition.table, file.layout, (*file.mapping.constants,))
    partition = tuple(file.partition.values)
    return _scan(definition.format, read_settings(definition), definition.schema, file.layout, partition)


@lru_cache(1024)
def _scan(
    format_: str, settings: ReadSettings, schema: Schema, layout: Layout, partition: tuple[str, ...]
) -> tuple[SparkScan, Schema]:
    pinned = settings.pinned and settings.pinned.without(partition)
    settings = replace(settings, pinned=pinned, spark_widens=not is_spark_3())
    scan = format_named(format_).spark_scan(layout, schema.without(partition), settings)
    return scan, Schema.of(each for name in partition if (each := schema.find(name)))


def _read_group(
    spark: SparkSession, storage: Storage, definition: Definition, group: _ScanGroup, carry: Sequence[str]
) -> DataFrame:
    scan, format_, files = group.scan, format_named(definition.format), [each.file for each in group.files]
    require_source(spark, format_.name)
    _require_charset(spark, dict(scan.options).get("encoding", "UTF-8"))
    # Spark would answer from a cached DataFrame of the same paths and options, even after the files have changed.
    options = dict(scan.options) | STRICT_OPTIONS | {"ariadneTokens": checksum(repr(files).encode())}
    options |= {"basePath": spark_url(group.base, storage)} if group.base else {}
    loaded = scan.schema + group.partition if group.base else scan.schema
    has_deletes = group.files[0].has_deletes
    is_joined = has_deletes or (bool(group.partition.fields) and not group.base)
    with _quick_listing(spark, files):
        reader = spark.read.schema(struct_type(loaded)).options(**options)
        frame = reader.load([escape_globs(spark_url(file.url, storage)) for file in files], format_.name)
        if len(files) > _PATHS_LISTED_SERIALLY:
            # Spark Connect would otherwise list after the settings are restored.
            frame.schema  # noqa: B018
        paths = frame.inputFiles() if is_joined else []
    if carry or is_joined:
        needed = dict.fromkeys([*carry, *[PATH] * is_joined, *[ROW_NUMBER] * has_deletes])
        frame = frame.selectExpr("*", *_source_columns_sql(loaded, format_, needed))
    if group.whole_rows and not format_.is_typed and scan.schema.fields:
        frame = frame.where(parsing_all(scan.schema))
    if scan.condition:
        frame = frame.where(scan.condition)
    sources = {name.lower(): quoted([name]) for name in loaded.names}
    sources |= {name.lower(): sql for name, sql in scan.columns}
    if is_joined:
        frame = _with_file_values(frame, paths, storage, group.files, _file_values(group, definition.time_zone))
        if has_deletes:
            frame = _without_deleted(frame, deleted_words(storage, group.files))
            # Spark would move a user's filter below the join, where a deleted row's value could fail a cast.
            sources = {name: f"IF({_IS_LIVE}, {sql}, NULL)" for name, sql in sources.items()}
        sources |= {name.lower(): f"{_VALUE}{place}" for place, name in enumerate(group.partition.names)}
    elif loaded == definition.schema and not scan.columns and not group.base:
        return frame
    wanted = struct_type(definition.schema)
    return frame.select(
        *(cast_as(F.expr(sources.get(each.name.lower(), "NULL")), each) for each in wanted),
        *carry,
    )


def _file_values(group: _ScanGroup, zone: str | None) -> pa.Table:
    """Return a table with each file's number and partition values."""
    table = {FILE_NUMBER: pa.array(range(len(group.files)), pa.int64())}
    for place, each in enumerate(group.partition.fields):
        texts = [file.partition.values.get(each.name.lower()) for file in group.files]
        typed = [
            file.mapping.constants[each.name] if file.mapping else partition_value(text, each.type, zone or "")
            for file, text in zip(group.files, texts, strict=True)
        ]
        is_known = all(value is not None for value in typed)
        table[f"{_VALUE}{place}"] = pa.array(typed, to_arrow(each.type)) if is_known else pa.array(texts, pa.string())
    return pa.table(table)


def _with_file_values(
    frame: DataFrame, paths: list[str], storage: Storage, files: Sequence[LakeFile], values: pa.Table
) -> DataFrame:
    """Join per-file values to the rows by path, so that one scan serves any number of folders."""
    numbers = {spark_url(each.url, storage): number for number, each in enumerate(files)}
    # A local path is spelled with one slash or with three.
    spelled = list({spelling: None for path in paths for spelling in (path, path.replace("file:///", "file:/", 1))})
    table = values.take([numbers[decode_path(path)] for path in spelled]).append_column(f"{_VALUE}path", [spelled])
    known = from_arrow(frame.sparkSession, table).hint("broadcast")
    joined = frame.join(known, F.col(PATH) == F.col(f"{_VALUE}path"), "left")
    lost = f"raise_error(concat('Spark read a file that it was not given: ', {PATH}))"
    return joined.withColumns(
        {name: F.expr(f"IF({_VALUE}path IS NULL, {lost}, {name})") for name in values.column_names}
    )


def _without_deleted(frame: DataFrame, words: pa.Table) -> DataFrame:
    deleted = from_arrow(frame.sparkSession, words)
    deleted = deleted.hint("broadcast") if len(words) <= _MOST_WORDS_BROADCAST else deleted
    joined = frame.withColumn(WORD, F.shiftright(ROW_NUMBER, 6)).join(deleted, [FILE_NUMBER, WORD], "left")
    return joined.where(_IS_LIVE)


def _source_columns_sql(schema: Schema, format_: Format, names: Iterable[str]) -> list[str]:
    # Spark renames its hidden column when a stored one has the same name.
    metadata = "_metadata"
    while schema.find(metadata):
        metadata = "_" + metadata
    row = f"{metadata}.row_index" if format_.has_row_numbers else "monotonically_increasing_id()"
    sources = {PATH: f"{metadata}.file_path", BLOCK: f"{metadata}.file_block_start", ROW_NUMBER: row}
    return [f"{sources[name]} AS {name}" for name in names]


@contextmanager
def _quick_listing(spark: SparkSession, files: list[DataFile]) -> Iterator[None]:
    """Tune Spark's file listing, which starts a task for each path past 32. Local files need no tasks."""
    if len(files) <= _PATHS_LISTED_SERIALLY:
        yield
        return
    name, value = ("threshold", 2**31 - 1) if is_local(files[0].url) else ("parallelism", 8 + len(files) // 100)
    with _settings_lock:
        before = spark.conf.get(_DISCOVERY + name)
        spark.conf.set(_DISCOVERY + name, str(value))
        try:
            yield
        finally:
            spark.conf.set(_DISCOVERY + name, str(before))


def _require_charset(spark: SparkSession, encoding: str) -> None:
    if not (is_spark_3() or encoding.upper() in _CHARSETS or str(spark.conf.get(_JAVA_CHARSETS)).lower() == "true"):
        raise SparkUnavailableError(
            f"Spark reads {encoding} only with {_JAVA_CHARSETS}=true. Set that in the session, an operator's conf "
            "or --conf, for updates and queries alike."
        )


def require_source(spark: SparkSession, name: str) -> None:
    """Raise if the format is Avro, which Spark doesn't bundle, and the session lacks its jar."""
    if name != "avro" or spark in _has_avro:
        return
    try:
        spark.read.schema("id INT").load([], name).schema  # noqa: B018
    except AnalysisException:
        package = f"org.apache.spark:spark-{name}_{scala_version(spark)}:{spark.version}"
        raise SparkUnavailableError(
            f"Spark needs a jar for {name} files. Start it with spark.jars.packages={package}, or with that jar's "
            "path in spark.jars: in the session's builder, an operator's conf, --conf or spark-defaults.conf."
        ) from None
    _has_avro.add(spark)
