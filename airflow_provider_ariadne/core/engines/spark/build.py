"""Has Spark read keys and stage them as Parquet beside the index, and loads the staged keys into sorters."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, SparkSession, Window
from pyspark.sql import functions as F

from airflow_provider_ariadne.core.engines.sink import KeySink
from airflow_provider_ariadne.core.engines.spark.compat import error_text
from airflow_provider_ariadne.core.engines.spark.reader import (
    BLOCK,
    PATH,
    ROW_NUMBER,
    SPARK_ERRORS,
    column,
    decode_path,
    field_of,
    read_files,
    struct_type,
)
from airflow_provider_ariadne.core.engines.spark.session import is_cluster, separate_session, setting_of, spark_url
from airflow_provider_ariadne.core.errors import AriadneError, BadFileError, FilesChangedError
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.included.model import Covering, IncludedColumn
from airflow_provider_ariadne.core.kinds.base import ColumnIndex, Extraction
from airflow_provider_ariadne.core.lake.files import LakeFile
from airflow_provider_ariadne.core.lake.folder import list_visible
from airflow_provider_ariadne.core.log.definition import Definition, RunOwner
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.schema.arrays import conform, elements_of
from airflow_provider_ariadne.core.schema.model import Schema, SparkType, quoted, with_leaves
from airflow_provider_ariadne.core.segments import addresses
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.threads import in_parallel
from airflow_provider_ariadne.core.storage.urls import is_local

_FAILED_FILE = re.compile(r"Encountered error while reading file (\S+?)\.(?:\s|$)")
_DATA_ERROR = re.compile(r"\[[A-Z_.]+\][^\n]*SQLSTATE: 22")
# Included dates and timestamps can be nested at any depth, so the writer is told to keep their numbers.
_EXACT_TIMES = {
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
}
_KEY_BATCH_ROWS, _VALUE_BATCH_BYTES = 512 * 1024, 16 * 2**20


@dataclass(frozen=True)
class Staging:
    """Which keys to stage, and how."""

    owners: Sequence[RunOwner]
    has_addresses: bool
    # Whether executors will load them, and whether each file's keys must then be in one part.
    is_for_executors: bool
    keeps_files_whole: bool

    @property
    def coverings(self) -> list[Covering]:
        return [each for each in self.owners if isinstance(each, Covering)]


@dataclass(frozen=True)
class StagedKeys:
    parts: list[DataFile] = field(default_factory=list)
    failures: dict[DataFile, Exception] = field(default_factory=dict)


@contextmanager
def staged_keys(
    spark: SparkSession, snapshot: Snapshot, files: Sequence[LakeFile], staging: Staging
) -> Iterator[StagedKeys]:
    definition, folder, staged = snapshot.definition, snapshot.stored.folder, StagedKeys()
    settings = definition.build_settings | {"spark.sql.caseSensitive": "false"}
    settings |= _EXACT_TIMES if staging.coverings else {}
    if any(setting_of(spark, name) != value for name, value in settings.items()):
        spark = separate_session(spark, settings)
    # Spark can't pin an object's version, so compare stats afterwards. Only the time shows a change that was undone.
    remote = [each.file for each in files if not is_local(each.url)]
    before, waiting = folder.storage.stat_existing(file.url for file in remote), [list(files)]
    with ExitStack() as cleanup:
        cleanup.callback(snapshot.require_no_vacuum)
        while waiting:
            batch, url = waiting.pop(), folder.new_staging_url()
            cleanup.callback(folder.clear_staging, url)
            try:
                _stage(spark, snapshot, batch, staging, url)
                staged.parts.extend(_parts_in(folder.storage, url))
            except SPARK_ERRORS as error:
                snapshot.require_no_vacuum()
                waiting += filter(None, _isolate_failure(folder.storage, batch, error, staged.failures))
        after = folder.storage.stat_existing(file.url for file in remote)
        for file in remote:
            if before.get(file.url) != after.get(file.url) or not file.matches(before.get(file.url)):
                staged.failures[file] = FilesChangedError(file.url)
        yield staged


def _isolate_failure(
    storage: Storage, batch: list[LakeFile], error: Exception, failures: dict[DataFile, Exception]
) -> list[list[LakeFile]]:
    """Record the files that made a Spark job fail, and return the batches to retry. Raise if no file did."""
    text = error_text(error)
    blamed = blamed_files(error, storage, (each.url for each in batch))
    culprits = [each for each in batch if each.url in blamed]
    if not culprits and _DATA_ERROR.search(text):
        if len(batch) > 1:
            return [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
        culprits = batch
    culprits = culprits or [each for each in batch if not storage.is_unchanged(each.file)]
    if not culprits:
        raise error
    failures |= {each.file: BadFileError(_root_cause(text)) for each in culprits}
    return [[each for each in batch if each not in culprits]]


def blamed_files(error: Exception, storage: Storage, urls: Iterable[str]) -> dict[str, str]:
    """Return those of the files that a failed Spark job says it couldn't read, each with the cause."""
    text = error_text(error)
    named = {decode_path(path) for path in _FAILED_FILE.findall(text)}
    return {url: _root_cause(text) for url in urls if spark_url(url, storage) in named}


def _root_cause(text: str) -> str:
    """Extract the root cause from Spark's error. It is stored, so a malformed record's own text is removed."""
    lines = re.findall(r"^Caused by: (?:[\w.$]+: )+(.*)", text, re.MULTILINE) or text.strip().splitlines()[:1]
    return re.sub(r"(Malformed (?:CSV )?records?)\b.*", r"\1", lines[-1])[:300]


def _stage(spark: SparkSession, snapshot: Snapshot, files: list[LakeFile], staging: Staging, url: str) -> None:
    definition = snapshot.definition
    carry, numbers = _row_numbers(definition, staging)
    values = [F.col(PATH), *([] if numbers is None else [numbers.alias(ROW_NUMBER)])]
    for covering in staging.coverings:
        values += [_value_column(each).alias(f"value{covering.id}_{at}") for at, each in enumerate(covering.columns)]
    for each in (each for each in staging.owners if isinstance(each, ColumnIndex)):
        where = definition.extractions[each.id]
        values.append(_key_column(where, definition.schema).alias(f"key{each.id}"))
        if where.time:
            time_type = definition.schema.resolve(quoted(where.time))[1]
            values.append(_calendar_free(column(where.time), time_type).alias(f"time{each.id}"))
    rows = read_files(spark, snapshot.stored.storage, definition, files, carry, whole_rows=True).select(*values)
    if staging.is_for_executors:
        rows = rows.repartition(PATH) if staging.keeps_files_whole else rows
    elif is_cluster(spark) and not staging.coverings:
        # On one machine the driver drops repeats more cheaply than a shuffle does.
        rows = rows.distinct()
    writer = rows.write.option("compression", "snappy").option("parquet.block.size", 16 * 2**20)
    writer.option("maxRecordsPerFile", 0).parquet(spark_url(url, snapshot.stored.storage))


def _row_numbers(definition: Definition, staging: Staging) -> tuple[list[str], Column | None]:
    """Return the source columns to read, and each row's number where the entries need one."""
    number = F.col(ROW_NUMBER)
    if staging.coverings and format_named(definition.format).has_row_numbers:
        return [PATH, ROW_NUMBER], number
    if any(each.is_versioned for each in staging.coverings):
        # This format's row numbers only give the order within a split, so count the file's records.
        return [PATH, BLOCK, ROW_NUMBER], F.row_number().over(Window.partitionBy(PATH).orderBy(BLOCK, ROW_NUMBER)) - 1
    return ([PATH, ROW_NUMBER], number - number % addresses.BLOCK_ROWS) if staging.has_addresses else ([PATH], None)


def _value_column(included: IncludedColumn) -> Column:
    # Parquet can't hold `void`.
    writable = with_leaves(Schema((included.field,)), lambda leaf: "boolean" if leaf == "void" else leaf)
    return column(included.path).cast(struct_type(writable)[0].dataType)


def _parts_in(storage: Storage, url: str) -> list[DataFile]:
    listed = list_visible(storage, url)
    parts = [DataFile(part, size, token) for part, (size, token, _) in listed.items() if part.endswith(".parquet")]
    if not parts:
        raise AriadneError(
            f"Spark's output didn't appear in {url}. The driver and the executors must share that storage."
        )
    return parts


def _key_column(where: Extraction, schema: Schema) -> Column:
    if where.parts:
        parts = (_calendar_free(column(path), schema.resolve(quoted(path))[1]) for path in where.parts)
        return F.struct(*(part.alias(str(place)) for place, part in enumerate(parts)))
    if where.entry_types:
        typed = [*zip(("key", "value"), where.entry_types, strict=True)]
        return F.transform(
            F.map_entries(column(where.array)),
            lambda entry: F.struct(*(_calendar_free(entry[name], type_).alias(name) for name, type_ in typed)),
        )
    if not where.array:
        return _calendar_free(F.expr(where.expression) if where.expression else column(where.path), where.type)
    return F.transform(column(where.array), lambda element: _calendar_free(field_of(element, where.path), where.type))


def _calendar_free(value: Column, type_: SparkType) -> Column:
    """Convert dates and timestamps to numbers, which no calendar setting of the Parquet writer can shift."""
    return F.unix_micros(value) if type_ == "timestamp" else F.unix_date(value) if type_ == "date" else value


def load_staged(
    storage: Storage, definition: Definition, parts: Sequence[DataFile], sink: KeySink, threads: int
) -> None:
    urls = {spark_url(url, storage): url for url in sink.file_ids}
    has_row_numbers = format_named(definition.format).has_row_numbers

    def add(url: str, rows: pa.RecordBatch) -> None:
        numbers = rows[ROW_NUMBER].to_numpy() if ROW_NUMBER in rows.schema.names else np.zeros(len(rows), np.int64)
        for covering in sink.coverings:
            columns = enumerate(covering.columns)
            values = [conform(rows[f"value{covering.id}_{at}"], each.arrow_type) for at, each in columns]
            sink.add_rows(covering, url, numbers * (has_row_numbers or covering.is_versioned), values)
        for each in sink.columns:
            where, keys = definition.extractions[each.id], rows[f"key{each.id}"]
            parents, keys = elements_of(keys) if where.array else (slice(None), keys)
            sink.add(each, url, numbers[parents], keys, rows[f"time{each.id}"] if where.time else None)

    def load(part: DataFile) -> None:
        with storage.open(part) as source:
            parquet = pq.ParquetFile(source, read_dictionary=[PATH])
            for group in range(parquet.num_row_groups):
                held = parquet.metadata.row_group(group)
                # A dictionary hides how wide the values are, so their batches are short too.
                value_rows = min(held.num_rows * _VALUE_BATCH_BYTES // max(held.total_byte_size, 1) + 1, 16 * 1024)
                size = value_rows if sink.coverings else _KEY_BATCH_ROWS
                for batch in parquet.iter_batches(size, [group], use_threads=False):
                    for path, rows in _by_file(batch):
                        add(urls[decode_path(path)], rows)

    in_parallel(load, parts, threads)


def _by_file(batch: pa.RecordBatch) -> list[tuple[str, pa.RecordBatch]]:
    codes = batch[PATH].indices.to_numpy()
    if (np.diff(codes) < 0).any():
        batch, codes = batch.take(codes.argsort()), np.sort(codes)
    bounds = [0, *(np.flatnonzero(np.diff(codes)) + 1).tolist(), len(codes)]
    return [(batch[PATH][start].as_py(), batch[start:end]) for start, end in pairwise(bounds)]
