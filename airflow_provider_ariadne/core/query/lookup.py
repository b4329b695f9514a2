"""The queries that return a scan's rows: as an Arrow table, or as a DataFrame."""

from typing import TYPE_CHECKING

import pyarrow as pa

from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.query.arrow_rows import project
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.executor import Consumer, execute

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

AS_FRAME = Consumer(lambda scan, rows, plan: rows)


def lookup(scan: BoundScan) -> tuple[pa.Table, Plan]:
    """Return the scan's rows, with no JVM wherever Arrow gives Spark's values."""
    return execute(scan, as_table(scan))


def as_table(scan: BoundScan) -> Consumer[pa.Table]:
    return Consumer(_collected, lambda scan, rows: project(rows, scan.output), limit=scan.spec.limit)


def _collected(scan: BoundScan, rows: "DataFrame", plan: Plan) -> pa.Table:
    from airflow_provider_ariadne.core.engines.spark.rows import collect

    return collect(rows)
