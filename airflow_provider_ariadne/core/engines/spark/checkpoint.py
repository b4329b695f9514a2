"""Checkpoints a DataFrame, so that pruning and joining see the same rows even if an executor is lost.

A cache would recompute lost rows, and they could then have keys whose files were pruned.
"""

from contextlib import suppress

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from airflow_provider_ariadne.core.engines.spark.compat import replicated_checkpoint, to_frame, to_table
from airflow_provider_ariadne.core.engines.spark.estimates import count_and_size
from airflow_provider_ariadne.core.engines.spark.session import is_cluster
from airflow_provider_ariadne.core.schema.arrow import is_arrow_type
from airflow_provider_ariadne.core.schema.model import Schema

MOST_ROWS_ON_THE_DRIVER, _MOST_BYTES_ON_THE_DRIVER = 200_000, 32 * 2**20


def checkpointed(frame: DataFrame, eager: bool = True) -> DataFrame:
    """Return a checkpoint of the DataFrame. Spark frees it once no DataFrame refers to it."""
    spark = frame.sparkSession
    if not is_cluster(spark):
        return frame.localCheckpoint(eager)
    stored = replicated_checkpoint(frame)
    rows, size = count_and_size(stored)
    if rows <= MOST_ROWS_ON_THE_DRIVER and size <= _MOST_BYTES_ON_THE_DRIVER and (copy := _on_the_driver(stored)):
        # A union has its first part's columns, so references to the caller's stay valid. Spark drops the empty part.
        return stored.limit(0).union(copy)
    return stored.checkpoint() if spark.conf.get("spark.checkpoint.dir", None) else stored


def _on_the_driver(stored: DataFrame) -> DataFrame | None:
    """Return a copy of the rows that is held on the driver, or None if Arrow can't represent them exactly."""
    rows = stored.toDF(*(f"c{place}" for place in range(len(stored.columns))))
    if not rows.columns:
        return stored.sparkSession.range(stored.count()).select()
    if is_arrow_type(Schema.from_json(rows.schema.jsonValue())):
        with suppress(PySparkException, pa.ArrowException):
            return to_frame(stored.sparkSession, to_table(rows), rows.schema)
    return None
