"""Infers a Parquet file's schema as Spark does, and refines it from the column statistics."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from airflow_provider_ariadne.core.errors import UnsupportedTypeError
from airflow_provider_ariadne.core.formats.base import Inspection
from airflow_provider_ariadne.core.formats.parquet.decoding import as_bad_file_error, decoder, leaf_types
from airflow_provider_ariadne.core.formats.parquet.page_map import MAGIC, TAIL_BYTES
from airflow_provider_ariadne.core.formats.parquet.thrift import read_struct
from airflow_provider_ariadne.core.formats.typed import check_columns
from airflow_provider_ariadne.core.log.layout import Layout, Pairs
from airflow_provider_ariadne.core.schema.arrays import leaf_arrays
from airflow_provider_ariadne.core.schema.arrow import to_spark
from airflow_provider_ariadne.core.schema.columns import FieldIds, field_ids
from airflow_provider_ariadne.core.schema.merging import declared
from airflow_provider_ariadne.core.schema.model import TIMES, Field, Path, Schema, kind, leaves, with_leaves
from airflow_provider_ariadne.core.schema.scalars import SMALL_LONG, AllNull, ScalarType
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage

_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_VARIANT = re.compile(r"^  \w+ group field_id=-?\d+ (.*) \(Variant.*\{$", re.MULTILINE)
# From parquet.thrift: the converted types MAP and MAP_KEY_VALUE, and two repetitions.
_MAP_TYPES, _OPTIONAL, _REPEATED = (1, 2), 1, 2


@dataclass(frozen=True)
class _ConvertedSchema:
    schema: Schema
    # Why Spark can't read a column, by its name.
    problems: Pairs
    # The leaf numbers of the longs, and the names of the unnested columns by leaf number.
    longs: tuple[int, ...]
    flat: dict[int, str]
    field_ids: FieldIds


@dataclass(frozen=True)
class Footer:
    metadata: pq.FileMetaData
    # If not, use only the schema: pyarrow aborts the process on column metadata that it can't parse.
    is_read_by_arrow: bool
    encrypted_columns: tuple[str, ...]

    @property
    def row_groups(self) -> list[pq.RowGroupMetaData]:
        return [*map(self.metadata.row_group, range(self.metadata.num_row_groups))] if self.is_read_by_arrow else []


def inspect_footer(storage: Storage, file: DataFile, pinned: Schema | None, is_rebased: bool) -> Inspection:
    """Infer a file's layout. `is_rebased` says that the read options make Spark take dates as in the old calendar."""
    with storage.open(file) as source, as_bad_file_error(file.url):
        footer = read_footer(source)
        parquet = pq.ParquetFile(source, metadata=footer.metadata, coerce_int96_timestamp_unit="us")
        groups, stored, key_values = footer.row_groups, parquet.schema, footer.metadata.metadata or {}
        columns = _convert_schema(
            parquet.schema_arrow.remove_metadata().serialize().to_pybytes(),
            str(stored).partition("\n")[2],
            tuple(_spark_override(stored.column(leaf)) for leaf in range(len(stored))),
            key_values.get(_SPARK_SCHEMA, b""),
        )
        schema = columns.schema
        if footer.is_read_by_arrow:
            small = tuple(leaf for leaf in columns.longs if _is_exact_as_double(parquet, groups, leaf))
            empty = tuple(name for leaf, name in columns.flat.items() if all(_is_null(each, leaf) for each in groups))
            schema = _annotated(schema, columns.longs, small, empty)
    written_by = key_values.get(b"org.apache.spark.version", b"9")
    is_old = written_by < b"3.1" or any(key.startswith(b"org.apache.spark.legacy") for key in key_values)
    # Even where Spark has the keys, an index would store the column's values in the clear.
    problems = (*columns.problems, *((name, "it is encrypted") for name in footer.encrypted_columns))
    layout = _layout(schema, columns.field_ids, problems, is_old or is_rebased, pinned)
    layout = layout if footer.is_read_by_arrow else replace(layout, needs_spark=True)
    return Inspection(layout, footer.metadata.num_rows)


@lru_cache(256)
def _layout(schema: Schema, ids: FieldIds, problems: Pairs, is_rebased: bool, pinned: Schema | None) -> Layout:
    check_columns(schema, problems, pinned)
    has_times = any(kind(declared(leaf)) in TIMES for _, leaf in leaves(schema))
    return Layout(schema, needs_spark=is_rebased and has_times, field_ids=ids)


def bounds_of(storage: Storage, file: DataFile, path: Path) -> list[bytes]:
    """Return each row group's minimum and maximum of a binary column, where the footer has them."""
    with storage.open(file) as source, as_bad_file_error(file.url):
        chunks = (group.column(leaf) for group in read_footer(source).row_groups for leaf in range(group.num_columns))
        statistics = [chunk.statistics for chunk in chunks if chunk.path_in_schema.lower() == ".".join(path).lower()]
        return [bound for each in statistics if each and each.has_min_max for bound in (each.min_raw, each.max_raw)]


@contextmanager
def opened(storage: Storage, file: DataFile) -> Iterator[pq.ParquetFile]:
    """Open a file to read its rows with Arrow. Any fault in its contents raises `BadFileError`."""
    with storage.open(file) as source, as_bad_file_error(file.url):
        yield pq.ParquetFile(source, coerce_int96_timestamp_unit="us")


def read_footer(source: pa.NativeFile) -> Footer:
    """Read a file's footer, even if only Spark can decode its rows."""
    size = source.size()
    tail = source.read_at(min(size, TAIL_BYTES), max(size - TAIL_BYTES, 0))
    length = int.from_bytes(tail[-8:-4], "little")
    if len(tail) < length + 8 <= size and tail.endswith(MAGIC):
        tail = source.read_at(length + 8, size - length - 8)
    try:
        metadata = decoder(pa.BufferReader(tail)).metadata
    except pa.ArrowInvalid:
        metadata = None
    # A signature follows the plaintext footer of an encrypted file.
    is_ordinary = metadata is not None and metadata.serialized_size == length
    patched, encrypted = (tail, ()) if is_ordinary else _parse_unusual(tail, length)
    if metadata is None:
        metadata = decoder(pa.BufferReader(patched)).metadata
    return Footer(metadata, patched == tail and not encrypted, encrypted)


def _parse_unusual(tail: bytes, length: int) -> tuple[bytes, tuple[str, ...]]:
    """Return the file's tail with all map keys declared as required, and the names of its encrypted columns.

    Trino and Athena have written optional map keys, which Spark reads and pyarrow refuses. The numbers are field ids
    from parquet.thrift.
    """
    try:
        footer, _ = read_struct(tail[-8 - length :], verbatim=2)
        encoded = list(footer[2])
        elements = [read_struct(each)[0] for each in encoded]
        for at, (outer, entries, key) in enumerate(zip(elements, elements[1:], elements[2:], strict=False)):
            is_map = outer.get(6) in _MAP_TYPES or 2 in outer.get(10, {})
            if is_map and (entries.get(3), key.get(3)) == (_REPEATED, _OPTIONAL):
                # The repetition is the last byte before the header of the name.
                encoded[at + 2] = encoded[at + 2].replace(b"\x02\x18", b"\x00\x18", 1)
        chunks = (chunk for group in footer[4] for chunk in group[1])
        # A chunk's crypto metadata has its path, unless it uses the footer's key.
        paths = (chunk[8][2][1] if 2 in chunk[8] else chunk[3][3] for chunk in chunks if 8 in chunk)
        encrypted = tuple(dict.fromkeys(path[0].decode() for path in paths))
        return tail.replace(b"".join(footer[2]), b"".join(encoded)), encrypted
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        # pyarrow's own error names the damage.
        return tail, ()


def _spark_override(leaf: pq.ColumnSchema) -> str:
    """Return the type that Spark gives a leaf column where it differs from Arrow's, or else ""."""
    if leaf.physical_type == "BYTE_ARRAY":
        return "string" if leaf.converted_type in ("ENUM", "JSON") else ""
    return "timestamp" if leaf.physical_type == "INT96" else ""


@lru_cache(256)
def _convert_schema(arrow: bytes, text: str, overrides: tuple[str, ...], spark: bytes) -> _ConvertedSchema:
    """Convert a file's stored schema to Spark's. Cached, as many files share one."""
    by_spark = Schema()
    # Spark also falls back to Parquet's types if it can't parse its own schema in the footer.
    with suppress(ValueError, LookupError, TypeError):
        by_spark = Schema.from_json(json.loads(spark))
    fields, problems, longs, flat, first = [], [], [], {}, 0
    for column in (schema := pa.ipc.read_schema(pa.py_buffer(arrow))):
        stored = leaf_types(column.type)
        try:
            found = _field(column, iter(overrides[first:]))
            found = by_spark.find(column.name) or (
                Field(column.name, "variant") if column.name in _VARIANT.findall(text) else found
            )
        except UnsupportedTypeError as error:
            found = Field(column.name, "void")
            problems.append((column.name, str(error)))
        types = [leaf for _, leaf in leaves(found.type)]
        # -1 marks a long with no leaf of its own to take statistics from, as in a variant.
        longs += [first + at if len(types) == len(stored) else -1 for at, leaf in enumerate(types) if leaf == "long"]
        if isinstance(found.type, ScalarType) and found.type != "void" and len(stored) == 1:
            flat[first] = column.name
        fields.append(found)
        first += len(stored)
    return _ConvertedSchema(Schema.of(fields), tuple(problems), tuple(longs), flat, tuple(field_ids(schema)))


def _field(column: pa.Field, overrides: Iterator[str]) -> Field:
    if any(pa.types.is_timestamp(leaf) and leaf.unit == "ns" for leaf in leaf_types(column.type)):
        raise UnsupportedTypeError("Spark can't read nanosecond timestamps, only microseconds")
    return Field(column.name, with_leaves(to_spark(column.type), lambda leaf: next(overrides) or leaf))


def _is_exact_as_double(parquet: pq.ParquetFile, groups: list[pq.RowGroupMetaData], leaf: int) -> bool:
    for number, group in enumerate(groups if leaf >= 0 else ()):
        statistics = group.column(leaf).statistics
        if statistics is not None and statistics.has_min_max:
            bounds = [statistics.min_raw, statistics.max_raw]
        elif _is_null(group, leaf):
            continue
        else:
            try:
                bounds = _read_bounds(parquet, number, leaf)
            except (pa.ArrowException, OSError):
                # Spark may still decode it.
                return False
        if any(abs(bound or 0) > 2**53 for bound in bounds):
            return False
    return leaf >= 0


def _read_bounds(parquet: pq.ParquetFile, group: int, leaf: int) -> list[int | None]:
    values = parquet.reader.read_row_groups([group], [leaf], use_threads=False)[0].combine_chunks()
    numbers = next(leaf_arrays([getattr(values, "storage", values)]))
    return list(pc.min_max(numbers.cast(pa.int64())).as_py().values())


def _is_null(group: pq.RowGroupMetaData, leaf: int) -> bool:
    statistics = group.column(leaf).statistics
    return not group.num_rows or (statistics is not None and statistics.null_count == group.num_rows)


@lru_cache(1024)
def _annotated(schema: Schema, longs: tuple[int, ...], small: tuple[int, ...], empty: tuple[str, ...]) -> Schema:
    """Annotate the longs that a double holds exactly, and the columns that are all NULL."""
    numbers = iter(longs)
    noted = with_leaves(schema, lambda leaf: SMALL_LONG if leaf == "long" and next(numbers) in small else leaf)
    return Schema.of(
        replace(each, type=AllNull(each.type)) if each.name in empty and isinstance(each.type, ScalarType) else each
        for each in noted.fields
    )
