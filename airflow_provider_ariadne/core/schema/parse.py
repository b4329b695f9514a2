"""Parses a user's schema from a `StructType`, DDL text or a `pyarrow.Schema`."""

from typing import Any

import pyarrow as pa
from sqlglot import exp, parse_one
from sqlglot.errors import SqlglotError

from airflow_provider_ariadne.core.errors import InvalidArgumentError, UnsupportedTypeError
from airflow_provider_ariadne.core.schema.arrow import schema_of
from airflow_provider_ariadne.core.schema.model import Array, Field, Map, Schema, SparkType
from airflow_provider_ariadne.core.schema.scalars import DecimalType

_SCALARS = {
    "BOOLEAN": "boolean",
    "TINYINT": "byte",
    "SMALLINT": "short",
    "INT": "integer",
    "BIGINT": "long",
    "FLOAT": "float",
    "DOUBLE": "double",
    "TEXT": "string",
    "VARCHAR": "string",
    "CHAR": "string",
    "BINARY": "binary",
    "DATE": "date",
    "TIMESTAMPTZ": "timestamp",
    "TIMESTAMPLTZ": "timestamp",
    "TIMESTAMPNTZ": "timestamp_ntz",
    "VARIANT": "variant",
}


def parse_schema(given: Any) -> Schema:
    try:
        if isinstance(given, Schema):
            schema = given
        elif isinstance(given, str):
            ddl = given if given.lstrip().lower().startswith("struct<") else f"struct<{given}>"
            schema = _struct(parse_one(ddl, dialect="spark", into=exp.DataType))
        elif isinstance(given, pa.Schema):
            schema = schema_of(given)
        else:
            schema = Schema.from_json(given.jsonValue())
    except (SqlglotError, UnsupportedTypeError, TypeError, AttributeError, KeyError) as error:
        cause = str(error).splitlines()[0]
        raise InvalidArgumentError(
            f"Can't use {given!r} as a schema ({cause}). Give a StructType, a pyarrow.Schema "
            "or DDL text such as 'id BIGINT, name STRING'."
        ) from None
    if not schema.names or len({name.lower() for name in schema.names}) < len(schema.names):
        raise InvalidArgumentError(f"A schema needs columns whose names differ in more than case, not: {schema}")
    return schema


def _struct(type_: Any) -> Schema:
    if type_.find(exp.CollateColumnConstraint):
        raise UnsupportedTypeError("a collation needs a StructType")
    return Schema.of(Field(column.name, _from_ddl(column.args["kind"])) for column in type_.expressions)


def _from_ddl(type_: Any) -> SparkType:
    if type_.args.get("collate"):
        raise UnsupportedTypeError("a collation needs a StructType")
    inner = type_.expressions
    match type_.this.name:
        case "STRUCT":
            return _struct(type_)
        case "ARRAY":
            return Array(_from_ddl(inner[0]))
        case "MAP":
            return Map(_from_ddl(inner[0]), _from_ddl(inner[1]))
        case "DECIMAL":
            return DecimalType(*[int(each.name) for each in inner] or [10])
        case name if name in _SCALARS:
            return _SCALARS[name]
    raise UnsupportedTypeError(f"unknown type {type_.sql()}")
