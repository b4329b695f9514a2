"""Reads keys from a Parquet, CSV or JSON file, or from a folder of them."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from airflow_provider_ariadne.core.engines.spark.compat import to_table
from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.errors import (
    BadFileError,
    ColumnNotFoundError,
    InvalidArgumentError,
    SourceNotFoundError,
    UnreadableFileError,
)
from airflow_provider_ariadne.core.formats.json.records import JsonRecords
from airflow_provider_ariadne.core.formats.parquet.decoding import leaf_types
from airflow_provider_ariadne.core.formats.text import extension, open_text
from airflow_provider_ariadne.core.keys.convert import BadKeyError, Zone, typed_keys
from airflow_provider_ariadne.core.keys.sheets import read_sheet, with_apparent_type
from airflow_provider_ariadne.core.lake.folder import is_hidden
from airflow_provider_ariadne.core.lake.partitions import partition_of
from airflow_provider_ariadne.core.log.source import SourcePath
from airflow_provider_ariadne.core.schema.arrow import to_arrow, to_spark
from airflow_provider_ariadne.core.schema.model import INTEGERS, SparkType, describe, with_leaves
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.urls import PathLike, canonical

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Parquet keys past this size are read by Spark, and their other columns never pass through the driver's memory.
DRIVER_BYTES = 32 * 2**20
_BATCH_ROWS = 64 * 1024

_EXTENSIONS = {
    "parquet": (".parquet", ".parq", ".pq"),
    "csv": (".csv", ".tsv", ".psv", ".txt"),
    "json": (".json", ".jsonl", ".ndjson"),
}
# What a spreadsheet makes of a long number, such as a barcode.
_ROUNDED = r"^\d([.,]\d{1,5})?E\+\d\d$"


def is_large(storage: Storage, root: str, format: str | None) -> bool:
    """Return whether the keys are so many that Spark should read them."""
    formats = _list(storage, root, format)
    return {*formats.values()} == {"parquet"} and sum(file.size for file in formats) > DRIVER_BYTES


def read_in_spark(provider: SparkProvider, root: str, types: Mapping[str, SparkType]) -> "DataFrame":
    spark = provider.session([root])
    from pyspark.sql.types import StringType

    from airflow_provider_ariadne.core.engines.spark.reader import column, escape_globs, from_arrow

    reader = spark.read.options(mergeSchema=True, ignoreCorruptFiles=False)
    keys = reader.parquet(escape_globs(provider.url(root)))
    for name, type_ in types.items():
        stored = next((each for each in keys.schema if each.name.lower() == name.lower()), None)
        if stored is None:
            raise ColumnNotFoundError(f"{root} has no column {name!r}. It has: {', '.join(keys.columns)}.")
        keys = keys.withColumnRenamed(stored.name, name)
        if stored.dataType == StringType() and type_ != "string":
            # Spark's own cast reads fewer spellings, so the distinct texts are converted here, as a small file's are.
            texts = to_table(keys.select(column((name,))).distinct()).column(0)
            with _errors_naming(root):
                typed = _as_key(name, texts, type_, provider.zone_rules, lambda _: "a record")
            meanings = from_arrow(spark, pa.table({"_ariadne_text": texts, "_ariadne_key": typed}))
            keys = keys.join(meanings, column((name,)) == meanings["_ariadne_text"], "left")
            keys = keys.withColumn(name, meanings["_ariadne_key"]).drop(*meanings.columns)
    return keys


@contextmanager
def _errors_naming(url: str) -> Iterator[None]:
    try:
        yield
    except ColumnNotFoundError as error:
        raise ColumnNotFoundError(f"Can't read keys from {url}: {error}.") from None
    except (BadFileError, pa.ArrowException, OSError, UnicodeError) as error:
        raise UnreadableFileError(f"Can't read keys from {url}: {error}.", {url: str(error)}) from None


def _list(storage: Storage, root: str, format: str | None) -> dict[DataFile, str]:
    """Return the key files with their formats."""

    def skip(parent: str, name: str) -> bool:
        # Excel keeps such a lock file beside one that is open.
        return is_hidden(name) or name.startswith("~$")

    found = {root: stat} if (stat := storage.stat(root)) else storage.list(root, skip)
    if not found:
        raise SourceNotFoundError(f"There is no key file at {root}. Give a file, or a folder that holds some.")
    files = [DataFile(url, size, token) for url, (size, token, _) in sorted(found.items())]
    # Spark writes empty parts. A single empty file is a failed export, unless it is JSON with no records.
    return {file: _format_of(file, format) for file in [each for each in files if each.size] or files[:1]}


def _format_of(file: DataFile, given: str | None) -> str:
    if given is not None:
        if given.lower() not in _EXTENSIONS:
            raise InvalidArgumentError(f"Unknown key file format {given!r}. Use one of: {', '.join(_EXTENSIONS)}.")
        return given.lower()
    for name, extensions in _EXTENSIONS.items():
        if extension(file.url) in extensions:
            return name
    problem = "its extension doesn't say Parquet, CSV or JSON. Save it as one of those, or give the format"
    with _errors_naming(file.url):
        raise BadFileError(problem)


class KeyFileReader:
    """Reads key files in this process. The columns in `types` take its names and, if they are text, its types."""

    def __init__(
        self, storage: Storage, path: PathLike, types: Mapping[str, SparkType], zone: Zone, format: str | None = None
    ) -> None:
        self.storage, self.root, self.types, self.zone = storage, canonical(path), types, zone
        self.formats = _list(storage, self.root, format)
        # Each column's first spelling, so that files line up.
        self.spellings = {name.lower(): name for name in types}
        self.separators: set[str] = set()

    def read_all(self) -> pa.Table:
        table = self._combined([part for file in self.formats for part in self._read(file)])
        for at, name in enumerate(table.column_names if {*self.formats.values()} == {"csv"} else ()):
            if name not in self.types:
                table = table.set_column(at, name, with_apparent_type(table[name], self.zone, ";" in self.separators))
        return table

    def stream(self) -> Iterator[pa.RecordBatch]:
        """Yield the rows of `read_all`. Text files are read whole, since any value can decide a column's type."""
        if {*self.formats.values()} != {"parquet"}:
            yield from self.read_all().to_batches(_BATCH_ROWS)
            return
        no_rows = self._combined([next(self._read(file)) for file in self.formats])
        for file in self.formats:
            for part in self._read(file):
                yield from self._combined([no_rows, part]).to_batches()

    def _read(self, file: DataFile) -> Iterator[pa.Table]:
        """Yield a file's rows in parts. A Parquet file's first part has its columns and no rows."""
        partition = partition_of(file.url, (SourcePath(self.root),))
        folders = {} if file.url == self.root else dict(partition.pairs)
        stored_keys = [name for name in self.types if name.lower() not in map(str.lower, folders)]
        with _errors_naming(file.url):
            if self.formats[file] == "csv":
                with open_text(self.storage, file) as text:
                    sheet = read_sheet(text.read(), stored_keys)
                yield self._typed(sheet.table, folders, lambda row: f"line {sheet.lines[row]}", sheet.separator)
                return
            is_json, done = self.formats[file] == "json", 0
            for part in [_read_json(self.storage, file, stored_keys)] if is_json else _read_parquet(self.storage, file):
                yield self._typed(part, folders, partial(_record, done), "")
                done += len(part)

    def _combined(self, parts: list[pa.Table]) -> pa.Table:
        with _errors_naming(self.root):
            return pa.concat_tables(parts, promote_options="permissive")

    def _typed(
        self, table: pa.Table, folders: Mapping[str, str | None], place: Callable[[int], str], separator: str
    ) -> pa.Table:
        self.separators.add(separator)
        columns = {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if (spelling := self.spellings.setdefault(name.lower(), name)) in columns:
                raise BadFileError(f"it has two columns named {name!r}. Rename or remove one")
            columns[spelling] = column
        for name, value in folders.items():
            repeated = pa.repeat(pa.scalar(value, pa.string()), len(table))
            columns[self.spellings.setdefault(name.lower(), name)] = pa.chunked_array([repeated])
        for name, type_ in self.types.items():
            if name not in columns:
                raise ColumnNotFoundError(f"there is no column {name!r}. The columns are: {', '.join(columns)}")
            columns[name] = _as_key(name, columns[name], type_, self.zone, place, separator == ";")
        return pa.table(columns)


def _record(before: int, row: int) -> str:
    return f"record {before + row + 1}"


def _as_key(
    name: str,
    column: pa.ChunkedArray,
    type_: SparkType,
    zone: Zone,
    place: Callable[[int], str],
    decimal_comma: bool = False,
) -> pa.Array | pa.ChunkedArray:
    """Convert a text column of keys. One that the type can't hold is an error, since a join would write it as NULL."""
    stored = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if stored == pa.uuid():
        return typed_keys(name, column, type_, zone)
    if stored not in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        return column
    texts = column.cast(pa.string())
    try:
        if type_ in ("string", *INTEGERS) and len(rounded := texts.filter(pc.match_substring_regex(texts, _ROUNDED))):
            problem = "a spreadsheet has rounded. Format the column as text, and export it again"
            raise BadKeyError(name, rounded[0].as_py(), problem)
        keys = typed_keys(name, texts, type_, zone, decimal_comma=decimal_comma)
        for text in texts.filter(keys.is_null()).drop_null().to_pylist():
            if text.strip():
                raise BadKeyError(name, text, f"doesn't fit the column's type, {describe(type_)}")
    except BadKeyError as error:
        where = place(pc.index(texts, error.value).as_py())
        raise BadFileError(f"{where}, column {name!r}, has {error.value!r:.80}, which {error.problem}") from None
    return keys


def _read_parquet(storage: Storage, file: DataFile) -> Iterator[pa.Table]:
    with storage.open(file) as source:
        parquet = pq.ParquetFile(source, coerce_int96_timestamp_unit="us", buffer_size=2**20, pre_buffer=False)
        physical_types = (leaf.physical_type for leaf in parquet.schema)
        schema = pa.schema(_with_instants(each, physical_types) for each in parquet.schema_arrow)
        yield pa.Table.from_batches([], schema)
        # A batch of nested columns can't span two row groups.
        for group in range(parquet.num_row_groups):
            for batch in parquet.iter_batches(_BATCH_ROWS, [group], use_threads=False):
                yield pa.table(batch).cast(schema)


def _with_instants(column: pa.Field, physical_types: Iterator[str]) -> pa.Field:
    """Mark a column's INT96 leaves as instants. Spark writes them so, and Arrow takes them for times with no zone."""
    own = [next(physical_types) for _ in leaf_types(column.type)]
    if "INT96" not in own:
        return column
    type_ = with_leaves(to_spark(column.type), lambda leaf: "timestamp" if own.pop(0) == "INT96" else leaf)
    return column.with_type(to_arrow(type_))


class _Fraction(float):
    """A JSON number that keeps its digits, which a decimal or a text key needs."""

    def __init__(self, digits: str) -> None:
        self.digits = digits


def _read_json(storage: Storage, file: DataFile, keys: list[str]) -> pa.Table:
    with open_text(storage, file) as text:
        records = list(JsonRecords(text, {}, parse_float=_Fraction))
    names: dict[str, str] = {} if records else {key.lower(): key for key in keys}
    columns: dict[str, list[object]] = {name: [] for name in names}
    for row, record in enumerate(records):
        if len({name.lower() for name in record}) < len(record):
            raise BadFileError(f"record {row + 1} has fields that differ only in case. Rename or remove one")
        for name, value in record.items():
            if name.lower() not in names:
                names[name.lower()], columns[name.lower()] = name, [None] * len(records)
            columns[name.lower()][row] = value
    wanted = {key.lower() for key in keys}
    return pa.table({names[name]: _json_column(name, values, name in wanted) for name, values in columns.items()})


def _json_column(name: str, values: list[object], is_key: bool) -> pa.Array:
    if not is_key:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    elif any(isinstance(value, dict | list) for value in values):
        raise BadFileError(f"the key {name!r} holds an object or an array. Give one key a record")
    texts = (
        value if value is None or isinstance(value, str) else getattr(value, "digits", None) or json.dumps(value)
        for value in values
    )
    return pa.array(texts, pa.string())
