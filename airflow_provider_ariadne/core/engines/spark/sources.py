"""Checks that a session has the jar or the setting that a file format needs."""

from weakref import WeakSet

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from airflow_provider_ariadne.core.engines.spark.compat import is_spark_3, scala_version
from airflow_provider_ariadne.core.errors import SparkUnavailableError
from airflow_provider_ariadne.core.formats.textual import SPARK_CHARSETS

_has_avro: WeakSet[SparkSession] = WeakSet()
_CHARSETS = (*SPARK_CHARSETS, "UTF-32")
_JAVA_CHARSETS = "spark.sql.legacy.javaCharsets"


def require_charset(spark: SparkSession, encoding: str) -> None:
    if not (is_spark_3() or encoding.upper() in _CHARSETS or str(spark.conf.get(_JAVA_CHARSETS)).lower() == "true"):
        raise SparkUnavailableError(
            f"Spark reads {encoding} only with {_JAVA_CHARSETS}=true. Set that in the session, an operator's conf "
            "or --conf, for updates and queries alike."
        )


def require_source(spark: SparkSession, name: str) -> None:
    """Raise if the format is Avro, which Spark doesn't bundle, and the session lacks its jar."""
    if name != "avro" or spark in _has_avro:
        return
    try:
        spark.read.schema("id INT").load([], name).schema  # noqa: B018
    except AnalysisException:
        package = f"org.apache.spark:spark-{name}_{scala_version(spark)}:{spark.version}"
        raise SparkUnavailableError(
            f"Spark needs a jar for {name} files. Start it with spark.jars.packages={package}, or with that jar's "
            "path in spark.jars: in the session's builder, an operator's conf, --conf or spark-defaults.conf."
        ) from None
    _has_avro.add(spark)
