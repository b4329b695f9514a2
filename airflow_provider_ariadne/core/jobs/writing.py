"""Writes a query's rows into a folder, as Parquet, CSV or JSON: by Spark, or with no JVM where they are here."""

import json
import logging
import math
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from airflow_provider_ariadne.core.engines.arrow.writer import WriteSpec, folder_name, partitioned
from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.errors import ColumnNotFoundError, InvalidArgumentError
from airflow_provider_ariadne.core.formats.textual import FULL_TIMES
from airflow_provider_ariadne.core.jobs.formulas import escape_frame, escape_table, warn_if_escaped
from airflow_provider_ariadne.core.jobs.job import Destination
from airflow_provider_ariadne.core.jobs.output import Output
from airflow_provider_ariadne.core.schema.arrow import schema_of
from airflow_provider_ariadne.core.schema.model import INTEGERS, Schema, describe, kind
from airflow_provider_ariadne.core.segments.keys import is_key_type
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel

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
_SPELLED_HERE = (*INTEGERS, "double", "decimal", "string", "boolean", "date", "timestamp", "timestamp_ntz")
# Past this, Spark writes text sooner, its start included.
_MOST_CELLS_SPELLED_HERE = 5_000_000
_ROWS_PER_FILE = 1_000_000
_NEEDS_QUOTES = re.compile(r'^$|^[\s#]|\s$|[",\r\n]')


class Writer:
    """Writes a query's rows to an output folder. Afterwards, `cells_escaped` counts the CSV formulas it escaped."""

    def __init__(self, output: Output, spark: SparkProvider, destination: Destination) -> None:
        self.output, self.spark = output, spark
        self.format, self.partition_by = destination.format, destination.partition_by
        self.escapes_formulas = destination.escape_formulas and self.format == "csv"
        self.cells_escaped = 0

    def write_table(self, table: pa.Table) -> int:
        """Publish the rows, and count them."""
        partitioning = self._partitioning(schema_of(table.schema))
        escaped, changed = escape_table(table, partitioning) if self.escapes_formulas else (table, 0)
        arrangement = WriteSpec(schema_of(escaped.schema), partitioning, [], _ROWS_PER_FILE)
        if (files := self._files(escaped, arrangement)) is None:
            session = self.spark.session()
            from airflow_provider_ariadne.core.engines.spark.reader import from_arrow

            return self.write_frame(from_arrow(session, table))
        with self.output.staging() as staged:
            # Each attempt's files have their own names, so that a swap never overwrites.
            suffix = f"{staged.split('/')[-2]}.{self.format}"
            urls = {f"{staged}/{folder}part-{at:05}-{suffix}": data for at, (folder, data) in enumerate(files)}
            requests_in_parallel(lambda url: self.output.storage.put(url, urls[url]), urls, staged)
            return self._publish(staged, len(table), changed)

    def write_frame(self, rows: "DataFrame", check: Callable[[bool], None] = lambda _: None) -> int:
        """`check` is told whether Spark's write succeeded, and may raise before anything is published."""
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
                    rest.write.options(**options).save(f"{url}/{_no_partition(partitioning)}", self.format)
            except Exception:
                check(False)
                raise
            check(True)
            if self.format == "parquet" or not self.output.data_files(staged):
                return self.output.publish(staged)
            # Text has no footer that counts its rows.
            reader = session.read.options(**_CSV, multiLine=self.format == "csv", recursiveFileLookup=True)
            written = reader.load(escape_globs(url), self.format, "_ STRING").count()
            return self._publish(staged, written, count_escaped(written))

    def _publish(self, staged: str, rows: int, cells_escaped: int) -> int:
        self.output.publish(staged, rows)
        self.cells_escaped = cells_escaped
        warn_if_escaped(cells_escaped)
        return rows

    def _partitioning(self, schema: Schema) -> list[str]:
        """The partition columns as the rows spell them. Raises for rows that can't be written as asked."""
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
            if each.type == "binary" or not isinstance(each.type, str):
                raise InvalidArgumentError(
                    f"CSV can't hold {each.name!r}, which is {describe(each.type)}. Leave it out, or write JSON."
                )
        return names

    def _files(self, table: pa.Table, arrangement: WriteSpec) -> list[tuple[str, bytes]] | None:
        """Each file's folder and contents. None where Spark should write them."""
        is_spelled_here = len(table) * table.num_columns <= _MOST_CELLS_SPELLED_HERE and all(
            kind(each.type) in _SPELLED_HERE for each in arrangement.schema.fields
        )
        if not arrangement.is_writable_by_arrow or not (self.format == "parquet" or is_spelled_here):
            return None
        empty = (_no_partition(arrangement.partitioning), table.drop_columns(arrangement.partitioning))
        encode = {"parquet": _parquet, "csv": _csv, "json": _json}[self.format]
        try:
            return [(folder, encode(rows)) for folder, rows in [*partitioned(table, arrangement)] or [empty]]
        except (UnicodeError, OverflowError):  # Invalid UTF-8, or a year that Python lacks.
            return None


def _no_partition(partitioning: Sequence[str]) -> str:
    """Where no rows go, so that readers still find a file, and at the usual depth."""
    return "".join(folder_name(name, None) for name in partitioning)


def _parquet(table: pa.Table) -> bytes:
    pq.write_table(table, sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def _csv(table: pa.Table) -> bytes:
    def cell(value: object) -> str:
        text = "" if value is None else _text(value)
        # A lone NULL would be a blank line, which readers skip.
        is_bare = table.num_columns > 1 and (value is None or not _NEEDS_QUOTES.search(text))
        return text if is_bare else '"{}"'.format(text.replace('"', '""'))

    return "".join(",".join(map(cell, row)) + "\n" for row in (table.column_names, *_rows(table))).encode()


def _json(table: pa.Table) -> bytes:
    def member(name: str, value: object) -> str:
        is_bare = isinstance(value, int | Decimal) or (isinstance(value, float) and math.isfinite(value))
        text = "null" if value is None else _text(value) if is_bare else json.dumps(_text(value), ensure_ascii=False)
        return f"{name}:{text}"

    names = [json.dumps(name, ensure_ascii=False) for name in table.column_names]
    return "".join("{" + ",".join(map(member, names, row)) + "}\n" for row in _rows(table)).encode()


def _rows(table: pa.Table) -> Iterator[tuple[object, ...]]:
    return zip(*(column.to_pylist() for column in table.columns), strict=True)


def _text(value: object) -> str:
    """As Spark writes it, or in a spelling that reads back the same."""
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
