"""Converts an Iceberg schema to the columns and types that Iceberg's Spark connector gives."""

import uuid
from collections.abc import Collection, Iterable
from dataclasses import replace

import pyarrow as pa
from pyiceberg import types
from pyiceberg.schema import prune_columns
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.name_mapping import MappedField

from airflow_provider_ariadne.core.schema.arrow import to_arrow
from airflow_provider_ariadne.core.schema.columns import Column, TableSchema
from airflow_provider_ariadne.core.schema.model import Array, Field, Map, Schema, SparkType
from airflow_provider_ariadne.core.schema.scalars import DecimalType
from airflow_provider_ariadne.core.tables.snapshot import unsupported

_SPARK_TYPES = {name: name for name in ("boolean", "long", "float", "double", "date", "string", "binary")} | {
    "int": "integer",
    "timestamp": "timestamp_ntz",
    "timestamptz": "timestamp",
    "uuid": "string",
    "unknown": "void",
}


def current_schema(metadata: TableMetadata) -> TableSchema:
    columns = _columns(metadata.location, metadata.schema().fields, metadata.name_mapping() or ())
    # A version 1 table may have no UUID, and pyiceberg then generates a new one at each read.
    table_id = metadata.table_uuid if "table_uuid" in metadata.model_fields_set else metadata.location
    return TableSchema(str(table_id), _struct_of(columns), columns)


def equality_columns(metadata: TableMetadata, ids: Collection[int]) -> tuple[Column, ...]:
    """Return the columns that an equality delete compares. They may come from an old schema, if since dropped."""
    for schema in [metadata.schema(), *sorted(metadata.schemas, key=lambda each: -each.schema_id)]:
        if set(ids) <= set(schema.field_ids):
            return _columns(metadata.location, prune_columns(schema, set(ids)).fields, metadata.name_mapping() or ())
    raise unsupported(metadata.location, f"an equality delete on the field ids {ids}, which no schema has together,")


def _struct_of(columns: Iterable[Column]) -> Schema:
    return Schema.of(Field(each.name, each.type) for each in columns)


def to_scalar(value: object, column: Column) -> pa.Scalar:
    """Convert a partition value or a default from Iceberg's representation to Arrow's."""
    if column.is_uuid and value is not None:
        value = str(uuid.UUID(bytes=value) if isinstance(value, bytes) else value)
    return pa.scalar(value, to_arrow(column.type))


def _columns(table: str, fields: Iterable[types.NestedField], mapping: Iterable[MappedField]) -> tuple[Column, ...]:
    mapped = {each.field_id: each for each in mapping}
    return tuple(_column(table, each, mapped.get(each.field_id, MappedField(names=[]))) for each in fields)


def _column(table: str, field: types.NestedField, mapped: MappedField) -> Column:
    members: tuple[Column, ...] = ()
    type_: SparkType
    match stored := field.field_type:
        case types.StructType():
            members = _columns(table, stored.fields, mapped.fields)
            type_ = _struct_of(members)
        case types.ListType():
            members = _columns(table, [stored.element_field], mapped.fields)
            type_ = Array(members[0].type)
        case types.MapType():
            members = _columns(table, [stored.key_field, stored.value_field], mapped.fields)
            type_ = Map(members[0].type, members[1].type)
        case types.DecimalType():
            type_ = DecimalType(stored.precision, stored.scale)
        case types.FixedType():
            type_ = "binary"
        case _ if str(stored) in _SPARK_TYPES:
            type_ = _SPARK_TYPES[str(stored)]
        case _:
            raise unsupported(table, f"the type {stored} of its column {field.name!r}")
    column = Column(
        field.name,
        type_,
        identity=str(field.field_id),
        field_id=field.field_id,
        stored_names=tuple(mapped.names),
        is_uuid=isinstance(stored, types.UUIDType),
        members=members,
    )
    if field.initial_default is None:
        return column
    default = to_scalar(field.initial_default, column)
    return replace(column, default=default.as_py().hex() if type_ == "binary" else default.cast(pa.string()).as_py())
