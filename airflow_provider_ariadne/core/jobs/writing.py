"""Writes a query's rows to a folder as Parquet, CSV or JSON: Arrow tables in this process, DataFrames in Spark."""

import itertools
import json
import logging
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from airflow_provider_ariadne.core.engines.arrow.writer import WriteSpec, folder_name, partitioned, worth_a_dictionary
from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.errors import ColumnNotFoundError, InvalidArgumentError
from airflow_provider_ariadne.core.formats.textual import FULL_TIMES
from airflow_provider_ariadne.core.jobs.formulas import escape_frame, escape_table, warn_if_escaped
from airflow_provider_ariadne.core.jobs.job import Destination
from airflow_provider_ariadne.core.jobs.output import Output
from airflow_provider_ariadne.core.jobs.values import rows_of
from airflow_provider_ariadne.core.query.executor import SparkRequiredError
from airflow_provider_ariadne.core.schema.arrow import schema_of
from airflow_provider_ariadne.core.schema.model import INTEGERS, Schema, describe, kind
from airflow_provider_ariadne.core.schema.scalars import ScalarType
from airflow_provider_ariadne.core.segments.keys import is_key_type
from airflow_provider_ariadne.core.storage.threads import one_behind, requests_in_parallel

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

log = logging.getLogger(__name__)

_TIMES = FULL_TIMES | {"timeZone": "UTC"}
# RFC 4180, with nothing trimmed. Spark's defaults would drop spaces, and escape with backslashes.
_CSV = {"header": "true", "escape": '"', "charToEscapeQuoteEscaping": "\uffff"}
_SPARK_OPTIONS: dict[str, dict[str, str]] = {
    "parquet": {},
    "csv": _TIMES | _CSV | {"ignoreLeadingWhiteSpace": "false", "ignoreTrailingWhiteSpace": "false"},
    "json": _TIMES | {"ignoreNullFields": "false"},
}
# The types that this process can write as CSV or JSON.
_TEXT_TYPES = (*INTEGERS, "double", "decimal", "string", "boolean", "date", "timestamp", "timestamp_ntz")
# Above this, Spark writes CSV and JSON faster, even counting its start-up.
_MAX_TEXT_CELLS = 5_000_000
_ROWS_PER_FILE, _SAMPLE_ROWS = 1_000_000, 8192
_NEEDS_QUOTES = re.compile(r'^$|^[\s#]|\s$|[",\r\n]')


class Writer:
    """Writes a query's rows to an output folder. Afterwards, `cells_escaped` counts the CSV formulas it escaped."""

    def __init__(self, output: Output, spark: SparkProvider, destination: Destination) -> None:
        self.output, self.spark = output, spark
        self.format, self.partition_by = destination.format, destination.partition_by
        self.escapes_formulas = destination.escape_formulas and self.format == "csv"
        self.cells_escaped = 0

    def write_table(self, table: pa.Table) -> int:
        """Write and publish an Arrow table, and return its row count."""
        if self.format == "parquet" or len(table) * table.num_columns <= _MAX_TEXT_CELLS:
            with suppress(SparkRequiredError):
                return self.write_stream([table])
        session = self.spark.session()
        from airflow_provider_ariadne.core.engines.spark.reader import from_arrow

        return self.write_frame(from_arrow(session, table))

    def write_stream(self, tables: Iterable[pa.Table]) -> int:
        """Write one or more tables as they come, and publish them. Raises `SparkRequiredError` if Arrow can't."""
        tables = iter(tables)
        no_rows = (first := next(tables)).schema.empty_table()
        partitioning, numbers = self._partitioning(schema_of(first.schema)), itertools.count()
        tables, first = itertools.chain([first], tables), no_rows
        with self.output.staging() as staged:
            # Each attempt's files have their own names, so that a swap never overwrites.
            suffix = f"{staged.split('/')[-2]}.{self.format}"

            def write(table: pa.Table) -> tuple[int, int]:
                if table.schema != no_rows.schema:
                    raise SparkRequiredError("the types of the keys' columns depend on their values")
                escaped, changed = escape_table(table, partitioning) if self.escapes_formulas else (table, 0)
                files = self._serialize(escaped, WriteSpec(schema_of(escaped.schema), partitioning, [], _ROWS_PER_FILE))
                urls = {f"{staged}/{folder}part-{next(numbers):05}-{suffix}": data for folder, data in files}
                requests_in_parallel(lambda url: self.output.storage.put(url, urls[url]), urls, staged)
                return len(table), changed

            counts = [*one_behind(write, filter(len, tables))] or [write(no_rows)]
            return self._publish(staged, *map(sum, zip(*counts, strict=True)))

    def write_frame(self, rows: "DataFrame", check: Callable[[bool], None] = lambda _: None) -> int:
        """Write and publish a DataFrame, and return its row count.

        `check` is called with whether Spark's write succeeded, and may raise to prevent publishing.
        """
        from airflow_provider_ariadne.core.engines.spark.reader import escape_globs
        from airflow_provider_ariadne.core.engines.spark.writer import with_empty_partition_check

        schema = Schema.from_json(rows.schema.jsonValue())
        partitioning = self._partitioning(schema)
        options = _SPARK_OPTIONS[self.format] | {"quoteAll": str(len(schema.fields) - len(partitioning) == 1)}
        rows = with_empty_partition_check(rows, schema, partitioning)
        rows, count_escaped = escape_frame(rows, partitioning) if self.escapes_formulas else (rows, lambda _: 0)
        with self.output.staging() as staged:
            log.info("Writing to %s", self.output.url)
            session, url = self.spark.session([staged], rows.sparkSession), self.spark.url(staged)
            try:
                rows.write.options(**options).save(url, self.format, partitionBy=partitioning or None)
                if partitioning and not self.output.data_files(staged) and rows.isEmpty():
                    rest = rows.limit(0).drop(*partitioning)
                    rest.write.options(**options).save(f"{url}/{_null_partition(partitioning)}", self.format)
            except Exception:
                check(False)
                raise
            check(True)
            if self.format == "parquet" or not self.output.data_files(staged):
                return self.output.publish(staged)
            # CSV and JSON have no footer with a row count, so read them back.
            reader = session.read.options(**_CSV, multiLine=self.format == "csv", recursiveFileLookup=True)
            written = reader.load(escape_globs(url), self.format, "_ STRING").count()
            return self._publish(staged, written, count_escaped(written))

    def _publish(self, staged: str, rows: int, cells_escaped: int) -> int:
        self.output.publish(staged, rows)
        self.cells_escaped = cells_escaped
        warn_if_escaped(cells_escaped)
        return rows

    def _partitioning(self, schema: Schema) -> list[str]:
        """Validate that the rows can be written as asked, and return the partition columns in the schema's case."""
        if len({name.lower() for name in schema.names}) < len(schema.names):
            raise InvalidArgumentError(f"A file can't hold a name twice. Rename one of: {', '.join(schema.names)}.")
        names = []
        for name in self.partition_by:
            if (found := schema.find(name)) is None:
                raise ColumnNotFoundError(f"partition_by names {name!r}, and the rows have: {', '.join(schema.names)}.")
            if not is_key_type(found.type) or found.type == "binary":
                raise InvalidArgumentError(f"A folder's name can't hold {name!r}, which is {describe(found.type)}.")
            names.append(found.name)
        if len(names) != len(set(names)) or len(names) == len(schema.fields):
            raise InvalidArgumentError("partition_by must name each column once at most, and leave one for the files.")
        for each in schema.fields if self.format == "csv" else ():
            if each.type == "binary" or not isinstance(each.type, ScalarType):
                raise InvalidArgumentError(
                    f"CSV can't hold {each.name!r}, which is {describe(each.type)}. Leave it out, or write JSON."
                )
        return names

    def _serialize(self, table: pa.Table, spec: WriteSpec) -> list[tuple[str, bytes]]:
        """Serialize the table, and return each file's folder and bytes."""
        can_format = self.format == "parquet" or all(kind(each.type) in _TEXT_TYPES for each in spec.schema.fields)
        if not (spec.is_writable_by_arrow and can_format):
            raise SparkRequiredError("only Spark writes these types")
        empty = (_null_partition(spec.partitioning), table.drop_columns(spec.partitioning))
        encode = {"parquet": _to_parquet, "csv": _to_csv, "json": _to_json}[self.format]
        try:
            return [(folder, encode(rows)) for folder, rows in [*partitioned(table, spec)] or [empty]]
        except (UnicodeError, OverflowError):
            raise SparkRequiredError("only Spark writes invalid UTF-8, or a year that Python lacks") from None


def _null_partition(partitioning: Sequence[str]) -> str:
    """Return the NULL partition's folder. An empty result goes there, so readers find a file at the usual depth."""
    return "".join(folder_name(name, None) for name in partitioning)


def _to_parquet(table: pa.Table) -> bytes:
    # Trying a dictionary on numbers that seldom repeat takes longer than writing them.
    pq.write_table(table, sink := pa.BufferOutputStream(), use_dictionary=worth_a_dictionary(table[:_SAMPLE_ROWS]))
    return sink.getvalue().to_pybytes()


def _to_csv(table: pa.Table) -> bytes:
    def cell(value: object) -> str:
        text = "" if value is None else _format_value(value)
        # A lone NULL would be a blank line, which readers skip.
        is_unquoted = table.num_columns > 1 and (value is None or not _NEEDS_QUOTES.search(text))
        return text if is_unquoted else '"{}"'.format(text.replace('"', '""'))

    return "".join(",".join(map(cell, row)) + "\n" for row in (table.column_names, *rows_of(table))).encode()


def _to_json(table: pa.Table) -> bytes:
    def member(name: str, value: object) -> str:
        if value is None:
            return f"{name}:null"
        text = _format_value(value)
        is_unquoted = isinstance(value, int | Decimal) or (isinstance(value, float) and math.isfinite(value))
        return f"{name}:{text if is_unquoted else json.dumps(text, ensure_ascii=False)}"

    names = [json.dumps(name, ensure_ascii=False) for name in table.column_names]
    return "".join("{" + ",".join(map(member, names, row)) + "}\n" for row in rows_of(table)).encode()


def _format_value(value: object) -> str:
    """Format a value as Spark does, or in a form that Spark reads back as the same value."""
    match value:
        case bool() | float():
            return json.dumps(value)
        case Decimal():
            return f"{value:f}"
        case datetime():
            return value.isoformat(timespec="microseconds").replace("+00:00", "Z")
        case date():
            return value.isoformat()
    return str(value)
