"""The in-memory side of a join. Its columns pass through to the result, even those of types that Spark lacks."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.errors import ColumnNotFoundError, InvalidArgumentError
from airflow_provider_ariadne.core.keys.convert import to_array
from airflow_provider_ariadne.core.schema.arrays import conform
from airflow_provider_ariadne.core.schema.arrow import schema_of, to_arrow, to_spark
from airflow_provider_ariadne.core.schema.model import Field, Path, Schema, find_path

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_DURATION = pa.duration("us")
# In Spark, a struct with one such field stands in for a column. The field holds the row's number.
_STAND_IN = "__ariadne_column"


def to_result_column(name: str, given: object) -> pa.Array:
    """Convert a column to the type that Spark would give it, or leave it as it is if that would change a value."""
    try:
        values = to_array(given)
    except (pa.ArrowException, ArithmeticError, TypeError, ValueError):
        raise InvalidArgumentError(f"The keys' column {name!r} must hold values of one type.") from None
    with suppress(InvalidArgumentError, TypeError, pa.ArrowException):
        return conform(values, _spark_type(values.type))
    return values


def _spark_type(type_: pa.DataType) -> pa.DataType:
    if pa.types.is_duration(type_):
        return _DURATION
    # `to_spark` takes a duration as Parquet stores it, which is as a number.
    if "duration[" in str(type_):
        raise TypeError(type_)
    # Files have no type for a column of nothing but NULLs.
    return pa.string() if type_ == pa.null() else to_arrow(to_spark(type_))


def _is_spark_type(type_: pa.DataType) -> bool:
    with suppress(InvalidArgumentError, TypeError):
        return bool(_spark_type(type_) == type_)
    return False


def path_in(table: pa.Table, name: str) -> Path:
    """Resolve a join column of the other side."""
    fields = (Field(each.name, to_spark(each.type) if _is_spark_type(each.type) else "void") for each in table.schema)
    if found := find_path(Schema.of(fields), name):
        return found[0]
    raise ColumnNotFoundError(f"The keys have no column {name!r}. Their columns: {', '.join(table.column_names)}.")


def require_spark_types(table: pa.Table) -> None:
    for each in table.schema:
        if not _is_spark_type(each.type):
            raise InvalidArgumentError(
                f"Spark has no type that holds the keys' column {each.name!r}, {each.type}. Cast it, or leave it out."
            )


def other_side_frame(spark: "SparkSession", table: pa.Table, on: Mapping[str, str]) -> "DataFrame":
    """Return the table as a DataFrame, with a stand-in for each column that Spark can't hold."""
    from airflow_provider_ariadne.core.engines.spark.compat import to_frame
    from airflow_provider_ariadne.core.engines.spark.reader import struct_type

    require_spark_types(table.select([path_in(table, name)[0] for name in on.values()]))
    for place, each in enumerate(table.schema):
        if not _is_spark_type(each.type):
            rows = pa.StructArray.from_arrays([pa.array(np.arange(len(table)))], [f"{_STAND_IN}{place}"])
            table = table.set_column(place, each.name, rows)
    fields = (
        replace(each, type="interval day to second") if type_ == _DURATION else each
        for each, type_ in zip(schema_of(table.schema).fields, table.schema.types, strict=True)
    )
    return to_frame(spark, table, struct_type(Schema.of(fields)))


def without_stand_ins(joined: pa.Table, other_side: pa.Table) -> pa.Table:
    """Put the other side's own columns back into the result of a join in Spark."""
    for place, each in enumerate(joined.schema):
        if pa.types.is_struct(each.type) and each.type.num_fields and each.type[0].name.startswith(_STAND_IN):
            rows = joined.column(place).flatten()[0]
            original = other_side.column(int(each.type[0].name.removeprefix(_STAND_IN)))
            joined = joined.set_column(place, each.name, original.take(rows))
    return joined
