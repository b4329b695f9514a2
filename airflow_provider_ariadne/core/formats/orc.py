"""The ORC format: infers a file's schema from its footer, as Spark does. Spark reads the rows."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import pyarrow as pa
from pyarrow import orc

from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.formats.base import Inspection, ReadSettings, SparkScan
from airflow_provider_ariadne.core.formats.parquet.thrift import read_varint
from airflow_provider_ariadne.core.formats.typed import (
    SPARK_TYPE,
    TypedFormat,
    annotated_type,
    check_columns,
    convert_columns,
    hive_acid_error,
    parse_error,
)
from airflow_provider_ariadne.core.log.layout import Layout
from airflow_provider_ariadne.core.schema.arrow import to_spark
from airflow_provider_ariadne.core.schema.model import Array, Field, Map, Schema, SparkType
from airflow_provider_ariadne.core.schema.scalars import DecimalType
from airflow_provider_ariadne.core.storage.base import DataFile, RangeReader
from airflow_provider_ariadne.core.storage.storage import Storage

# From orc_proto.proto: field numbers of FileTail, Footer and Type, and the `Type.Kind` of CHAR.
_FOOTER, _TYPES, _KIND, _SUBTYPES, _MAXIMUM_LENGTH, _PRECISION, _SCALE, _CHAR = 2, 4, 1, 2, 4, 5, 6, 17
_ACID_COLUMNS = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]
# A protobuf message: the values of each field, by its number.
_Message = dict[int, list[Any]]


class Orc(TypedFormat):
    name, title = "orc", "ORC"

    def inspect(self, storage: Storage, file: DataFile, settings: ReadSettings) -> Inspection:
        columns, rows, tail = _read_footer(storage, file)
        if columns.names == _ACID_COLUMNS:
            raise hive_acid_error(file.url)
        declared = _declared_types(tail)
        schema, problems = convert_columns(
            ((column.name, (column, iter(types))) for column, types in zip(columns, declared, strict=True)),
            lambda pair: _spark_type(*pair),
        )
        widths = [(each, [*map(_char_width, types)]) for each, types in zip(schema.fields, declared, strict=True)]
        problems += tuple((each.name, "it has a CHAR inside") for each, (_, *inner) in widths if any(inner))
        schema = Schema.of(replace(each, width=own) for each, (own, *_) in widths)
        check_columns(schema, problems, settings.pinned)
        if settings.pinned and _has_positional_names(schema) and not settings.pinned.only(schema.names).fields:
            raise BadFileError(
                "its columns are only numbered, as _col0, and the schema's names would match none. "
                "Call create() with schema='infer', and use those names"
            )
        return Inspection(Layout(schema), rows)

    def spark_scan(self, layout: Layout, wanted: Schema, settings: ReadSettings) -> SparkScan:
        scan = super().spark_scan(layout, wanted, settings)
        return replace(scan, schema=layout.schema) if _has_positional_names(layout.schema) else scan


def _read_footer(storage: Storage, file: DataFile) -> tuple[pa.Schema, int, bytes]:
    # The ORC library turns a store's failure into its own error, which would blame the file.
    failures: list[Exception] = []

    def fetch(start: int, length: int) -> bytes:
        try:
            return source.read_at(length, start)
        except Exception as error:
            failures.append(error)
            raise

    with storage.open(file) as source:
        try:
            footer = orc.ORCFile(pa.PythonFile(RangeReader(fetch, file.size), mode="r"))
            return footer.schema, footer.nrows, footer.reader.serialized_file_tail()
        except (pa.ArrowException, OSError) as error:
            raise failures[0] if failures else parse_error(file.url, Orc.title, error) from None


def _declared_types(tail: bytes) -> list[list[_Message]]:
    """Return each column's ORC types, depth first. pyarrow hides CHAR, and invents a decimal's missing scale."""
    (footer,) = _protobuf(tail)[_FOOTER]
    root, *types = map(_protobuf, _protobuf(footer)[_TYPES])
    packed, at, starts = b"".join(root[_SUBTYPES]), 0, []
    while at < len(packed):
        number, at = read_varint(packed, at)
        starts.append(number - 1)
    return [types[start:stop] for start, stop in pairwise([*starts, len(types)])]


def _char_width(declared: _Message) -> int:
    return declared.get(_MAXIMUM_LENGTH, [256])[0] if declared[_KIND] == [_CHAR] else 0


def _protobuf(message: bytes) -> _Message:
    """Decode a protobuf message that holds only integers and bytes, as a footer's do."""
    fields, at = defaultdict[int, list[Any]](list), 0
    while at < len(message):
        tag, at = read_varint(message, at)
        number, at = read_varint(message, at)
        fields[tag >> 3].append(message[at : (at := at + number)] if tag & 7 else number)
    return fields


def _has_positional_names(schema: Schema) -> bool:
    """Tell whether the columns are `_col0`, `_col1`..., as in old Hive files. Spark matches those by position."""
    return bool(schema.fields) and all(name.startswith("_col") for name in schema.names)


def _spark_type(column: pa.Field, declared: Iterator[_Message]) -> SparkType:
    type_, own = column.type, next(declared)
    if pa.types.is_struct(type_):
        return Schema.of(Field(each.name, _spark_type(each, declared)) for each in type_)
    if pa.types.is_map(type_):
        return Map(_spark_type(type_.key_field, declared), _spark_type(type_.item_field, declared))
    if pa.types.is_list(type_):
        return Array(_spark_type(type_.value_field, declared))
    if pa.types.is_decimal(type_):
        # Old Hive wrote neither number, and Spark then takes those of ORC's Java library.
        return DecimalType(own.get(_PRECISION, [38])[0], own.get(_SCALE, [10])[0])
    if noted := annotated_type((column.metadata or {}).get(SPARK_TYPE.encode(), b"").decode()):
        return noted
    return "timestamp" if pa.types.is_timestamp(type_) else to_spark(type_)


FORMAT = Orc()
