"""Analyses a computed column with Spark, to find its type and the session settings that affect its values."""

from dataclasses import replace
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from airflow_provider_ariadne.core.engines.spark.reader import cast_as, struct_type
from airflow_provider_ariadne.core.engines.spark.session import separate_session, setting_of
from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.kinds.base import ColumnIndex
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.schema.model import Schema, describe
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE

_PARSER_POLICY = "spark.sql.legacy.timeParserPolicy"
# An expression depends on a setting if these two values give it different plans.
_TRIAL_VALUES = {TIME_ZONE: ("UTC", "Asia/Tokyo"), "spark.sql.ansi.enabled": ("true", "false")}


def analysed_column(spark: SparkSession, definition: Definition, column: ColumnIndex[Any]) -> ColumnIndex[Any]:
    # A separate session also hides the caller's UDFs, which later updates wouldn't have.
    can_separate = hasattr(spark, "newSession")
    session = separate_session(spark, {}) if can_separate else spark
    # Not createDataFrame, which would make this session the active one.
    rows = session.range(0).select(*(cast_as(F.lit(None), each) for each in struct_type(definition.schema)))

    def select() -> DataFrame:
        return rows.select(F.expr(column.spec.sql_expression).alias("value"))

    try:
        result = Schema.from_json(select().schema.jsonValue())
        # Spark refuses a non-deterministic expression, an aggregate or a generator inside an aggregate.
        rows.agg(F.count(F.expr(column.spec.sql_expression))).schema  # noqa: B018
    except AnalysisException as error:
        cause = str(error).splitlines()[0]
        raise InvalidArgumentError(
            f"Can't compute {column.name!r} from {column.spec.sql_expression!r}, which must be a deterministic "
            f"expression of built-in functions over one row: {cause}"
        ) from None

    def depends_on(name: str) -> bool:
        plans = set()
        for value in _TRIAL_VALUES[name]:
            session.conf.set(name, value)
            plans.add(select().semanticHash())
        return len(plans) > 1

    names = [name for name in _TRIAL_VALUES if not can_separate or depends_on(name)]
    if TIME_ZONE in names:
        names.append(_PARSER_POLICY)
    # All of an index's columns are built in one session, so earlier columns' settings win.
    settings = {name: definition.build_settings.get(name) or setting_of(spark, name) for name in names}
    return replace(column, computed_type=describe(result.resolve("value")[1]), settings=settings)
