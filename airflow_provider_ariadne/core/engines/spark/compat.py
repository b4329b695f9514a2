"""Checks PySpark's version, and holds every use of its internals: for Spark 3.5, and for the JVM after a fork."""

import logging
import os
import re
import sys
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any

from airflow_provider_ariadne.core.errors import SparkUnavailableError

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType

log = logging.getLogger(__name__)

# Spark 4's defaults where 3.5 has others. Work with no session assumes them.
SPARK_4_DEFAULTS = {"spark.sql.ansi.enabled": "true", "spark.sql.legacy.timeParserPolicy": "CORRECTED"}
_RAISE_ERROR = re.compile(r"java\.lang\.RuntimeException: (.*)(?=\n\tat org\.apache\.spark\.sql\.catalyst\.)")


def is_spark_3() -> bool:
    from pyspark.version import __version__

    return __version__.startswith("3.")


def is_connect(spark: "SparkSession") -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def most_rows(frame: "DataFrame") -> int | None:
    """Return a bound on a DataFrame's rows, if its plan has one and the session is a classic one."""
    bound = None if is_connect(frame.sparkSession) else frame._jdf.queryExecution().analyzed().maxRows()
    return int(bound.get()) if bound and bound.isDefined() else None


def require_supported(spark: "SparkSession") -> None:
    """Raise `SparkUnavailableError` for a Spark that is too old."""
    version = tuple(map(int, spark.version.split(".")[:2])) if not (is_connect(spark) and is_spark_3()) else (3,)
    if is_connect(spark) and version < (4, 0):
        raise SparkUnavailableError(
            "Spark Connect needs Spark 4.0 or newer, in the client and the server. "
            "On Spark 3.5, use a classic session or spark-submit."
        )
    if version < (3, 5):
        raise SparkUnavailableError(f"This is Spark {spark.version}. Upgrade it to 3.5 or newer.")


def require_matching_pyspark() -> None:
    """Raise if `pyspark` and `pyspark-client` differ in version, unless pyspark has been imported successfully."""
    if (problem := mixed_versions()) and "pyspark" not in sys.modules:
        raise SparkUnavailableError(problem)


@cache
def mixed_versions() -> str:
    """Return a message if the versions differ, or "". It logs one warning, since work without Spark can go on."""
    try:
        full, client = metadata.version("pyspark"), metadata.version("pyspark-client")
    except metadata.PackageNotFoundError:
        return ""
    if full == client:
        return ""
    problem = (
        f"pyspark {full} and pyspark-client {client} have overwritten each other's files. Install one version "
        f"of both: pip install --force-reinstall --no-deps pyspark=={full} pyspark-client=={full}"
    )
    log.warning("%s", problem)
    return problem


def error_text(error: Exception) -> str:
    """Return an error's message in Spark 4's format, with a SQLSTATE and an error class for `raise_error`."""
    if not is_spark_3():
        return str(error)
    from pyspark import SparkContext

    jvm: Any = SparkContext._jvm

    def with_state(line: re.Match[str]) -> str:
        state = jvm.org.apache.spark.SparkThrowableHelper.getSqlState(line[1])
        return f"{line[0]} SQLSTATE: {state}" if state else line[0]

    text = re.sub(r"\[([A-Z_.]+)\] .*", with_state, str(error))
    return _RAISE_ERROR.sub(r"[USER_RAISED_EXCEPTION] \1 SQLSTATE: P0001", text)


def scala_version(spark: "SparkSession") -> str:
    """Return the Scala version in the names of Spark's jars. Spark 3.5 is built for both 2.12 and 2.13."""
    jvm: Any = spark._jvm if is_spark_3() else None
    return jvm.scala.util.Properties.versionNumberString().rpartition(".")[0] if jvm else "2.13"


def to_table(frame: "DataFrame") -> "pa.Table":
    """Collect a DataFrame as an Arrow table."""
    if not is_spark_3():
        return frame.toArrow()
    import pyarrow as pa
    from pyspark.sql.pandas.types import to_arrow_schema

    schema, batches = to_arrow_schema(frame.schema), frame._collect_as_arrow()  # type: ignore[operator]
    return pa.Table.from_batches(batches).cast(schema) if batches else schema.empty_table()


def to_frame(spark: "SparkSession", table: "pa.Table", schema: "StructType") -> "DataFrame":
    """Convert an Arrow table to a DataFrame without changing which session is active."""
    if is_connect(spark):
        return spark.createDataFrame(table, schema)
    if not is_spark_3():
        from pyspark.sql.pandas.conversion import SparkConversionMixin

        # A classic session's own method calls this one, after making itself the active session.
        return SparkConversionMixin.createDataFrame(spark, table, schema)
    from pyspark.sql import DataFrame
    from pyspark.sql.pandas.serializers import ArrowStreamSerializer
    from pyspark.sql.pandas.types import to_arrow_schema

    jvm: Any = spark._jvm
    table = table.rename_columns(schema.names).cast(to_arrow_schema(schema))
    rows_per_batch = int(spark.conf.get("spark.sql.execution.arrow.maxRecordsPerBatch") or 0)
    batches = table.to_batches(rows_per_batch if rows_per_batch > 0 else None)
    sent = spark.sparkContext._serialize_to_jvm(
        batches, ArrowStreamSerializer(), jvm.PythonSQLUtils.readArrowStreamFromFile, jvm.ArrowIteratorServer
    )
    return DataFrame(jvm.PythonSQLUtils.toDataFrame(sent, schema.json(), spark._jsparkSession), spark)


def all_settings(spark: "SparkSession") -> dict[str, str]:
    """Return every setting that is set in the session."""
    if not is_spark_3():
        return spark.conf.getAll
    jvm: Any = spark._jvm
    return dict(jvm.scala.collection.JavaConverters.mapAsJavaMap(spark._jsparkSession.conf().getAll()))


def replicated_checkpoint(frame: "DataFrame") -> "DataFrame":
    """Return a lazy local checkpoint, replicated on two executors except on Spark 3.5, which can't."""
    from pyspark import StorageLevel

    if is_spark_3():
        return frame.localCheckpoint(False)
    return frame.localCheckpoint(False, StorageLevel.MEMORY_AND_DISK_2)


def _drop_inherited_connections() -> None:
    """Make a forked child open its own connections to the JVM. On shared ones it would read its parent's replies."""
    context = getattr(sys.modules.get("pyspark"), "SparkContext", None)
    connections = context._gateway._gateway_client.deque if context and context._gateway else []
    while connections:
        connection = connections.pop()
        if connection.socket is not None:
            # py4j's own close() would shut the socket down for the parent too.
            os.close(connection.socket.detach())
            connection.socket = None


os.register_at_fork(after_in_child=_drop_inherited_connections)
