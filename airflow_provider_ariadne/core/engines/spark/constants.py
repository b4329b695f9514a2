"""Asks Spark for the values of constant expressions."""

from collections.abc import Callable, Sequence

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import DataType, StringType

from airflow_provider_ariadne.core.engines.spark.compat import to_table
from airflow_provider_ariadne.core.engines.spark.reader import SPARK_ERRORS
from airflow_provider_ariadne.core.predicates.literals import NULL, Constant
from airflow_provider_ariadne.core.schema.model import TIMES, SparkType, type_from_json
from airflow_provider_ariadne.core.segments.keys import is_key_type, to_ordinals

_CONSTANTS_PER_QUERY = 1000


def evaluate(sql: Callable[[str], DataFrame], texts: Sequence[str]) -> list[Constant | None]:
    """Evaluate constant SQL expressions in Spark, giving None for each whose type can't be a key.

    If one fails, all are None, and the query itself reports the error.
    """
    constants: list[Constant | None] = []
    try:
        for start in range(0, len(texts), _CONSTANTS_PER_QUERY):
            batch = texts[start : start + _CONSTANTS_PER_QUERY]
            frame = sql("SELECT " + ", ".join(f"({text}) AS c{place}" for place, text in enumerate(batch)))
            types = [_type_name(each.dataType) for each in frame.schema]
            constants += map(_constant, types, to_table(frame).columns)
    except SPARK_ERRORS:
        return [None] * len(texts)
    return constants


def _type_name(type_: DataType) -> SparkType:
    """Convert a PySpark type to ours, keeping a string's collation, which PySpark 4.0's JSON form omits."""
    return type_.simpleString() if isinstance(type_, StringType) else type_from_json(type_.jsonValue())


def _constant(type_: SparkType, values: pa.ChunkedArray) -> Constant | None:
    if not is_key_type(type_):
        return NULL if type_ == "void" else None
    return Constant(type_, (to_ordinals(values) if type_ in (*TIMES, "string") else values)[0].as_py())
