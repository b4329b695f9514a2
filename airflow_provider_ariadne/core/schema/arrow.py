"""Converts between Spark's types and Arrow's."""

import pyarrow as pa

from airflow_provider_ariadne.core.errors import UnsupportedTypeError
from airflow_provider_ariadne.core.schema.model import Array, Field, Map, Schema, SparkType, kind
from airflow_provider_ariadne.core.schema.scalars import DecimalType

_ARROW = {
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "void": pa.null(),
}
_SPARK: dict[pa.DataType, SparkType] = {
    **{arrow: name for name, arrow in _ARROW.items()},
    pa.uint8(): "short",
    pa.uint16(): "integer",
    pa.uint32(): "long",
    pa.uint64(): DecimalType(20),
    pa.large_string(): "string",
    pa.string_view(): "string",
    pa.large_binary(): "binary",
    pa.binary_view(): "binary",
    pa.date64(): "date",
}


def is_arrow_type(type_: SparkType) -> bool:
    """Tell whether Arrow reads this type as Spark does. It doesn't for a variant or a collated string."""
    match type_:
        case Schema(fields):
            return all(is_arrow_type(each.type) and not each.collations for each in fields)
        case Array(element):
            return is_arrow_type(element)
        case Map(key, value):
            return is_arrow_type(key) and is_arrow_type(value)
    return type_ in _ARROW or kind(type_) == "decimal"


def to_arrow(type_: SparkType) -> pa.DataType:
    match type_:
        case Schema(fields) if not any(each.collations for each in fields):
            return pa.struct([(each.name, to_arrow(each.type)) for each in fields])
        case Array(element):
            return pa.list_(pa.field("element", to_arrow(element)))
        case Map(key, value):
            return pa.map_(to_arrow(key), to_arrow(value))
        case DecimalType(precision, scale):
            return pa.decimal128(precision, scale)
        case str() if type_ in _ARROW:
            return _ARROW[type_]
    raise UnsupportedTypeError(f"only Spark reads the type {kind(type_)}")


def schema_of(arrow: pa.Schema | pa.StructType) -> Schema:
    return Schema.of(Field(each.name, to_spark(each.type)) for each in arrow)


def to_spark(type_: pa.DataType) -> SparkType:
    types = pa.types
    if isinstance(type_, pa.BaseExtensionType):
        return to_spark(type_.storage_type)
    if types.is_dictionary(type_):
        return to_spark(type_.value_type)
    if types.is_struct(type_):
        return schema_of(type_)
    if types.is_map(type_):
        return Map(to_spark(type_.key_type), to_spark(type_.item_type))
    if types.is_nested(type_) and not types.is_union(type_):
        return Array(to_spark(type_.value_type))
    if types.is_decimal(type_) and type_.precision <= 38:
        return DecimalType(type_.precision, type_.scale)
    if types.is_timestamp(type_):
        return "timestamp" if type_.tz else "timestamp_ntz"
    if types.is_duration(type_):
        return "long"
    if types.is_fixed_size_binary(type_):
        return "binary"
    if type_ not in _SPARK:
        raise UnsupportedTypeError(f"Spark has no type for {type_}")
    return _SPARK[type_]
