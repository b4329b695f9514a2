"""The `spark` route: Spark's own scan of whole files. It can answer every query."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from airflow_provider_ariadne.core.engines.spark.session import spark_url
from airflow_provider_ariadne.core.expressions.tree import TRUE
from airflow_provider_ariadne.core.planning.plan import ReadTask
from airflow_provider_ariadne.core.planning.planner import (
    BLOCK,
    PATH,
    ROW_NUMBER,
    SPARK_SCAN,
    Offer,
    ReadSpec,
    RouteRequest,
)
from airflow_provider_ariadne.core.routes.base import CLUSTER_COST, SparkRoute
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.urls import is_local, split_bucket

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# Spark scans files that are smaller than this in all as quickly as it takes their rows from us.
_LEAST_BYTES_WORTH_FETCHING = 4 * 2**20


class SparkScanRoute(SparkRoute):
    name = SPARK_SCAN
    least_cost = -1

    def offer(self, request: RouteRequest) -> Offer:
        draft = request.draft
        sizes = [task.file.file.size for task in draft.tasks]
        cost, reason = (CLUSTER_COST + 1, "") if request.has_cluster else (sys.float_info.max, "")
        if request.has_cluster and draft.bytes_read > CLUSTER_COST:
            reason = f"the cluster reads {draft.bytes_read:,} bytes sooner than this process"
        if request.why_spark:
            is_narrowed = request.read.filter != TRUE or any(task.ranges is not None for task in draft.tasks)
            if sum(sizes) < _LEAST_BYTES_WORTH_FETCHING:
                cost, reason = -1, f"{request.why_spark}, and the files are small"
            elif not (is_narrowed and any(each.pruned for each in draft.columns.values())):
                cost, reason = -1, f"{request.why_spark}, and nothing within the files can be skipped"
        # Spark's reader can't be told which rows to read.
        return Offer(cost, tuple(map(ReadTask, (task.file for task in draft.tasks), sizes)), reason)

    def frame(self, spark: "SparkSession", storage: Storage, tasks: Sequence[ReadTask], spec: ReadSpec) -> "DataFrame":
        from pyspark.sql import functions as F

        from airflow_provider_ariadne.core.engines.spark.reader import read_files

        files = [task.file for task in tasks]
        if not spec.with_position:
            return read_files(spark, storage, spec.definition, files)
        # Spark's paths are percent-encoded but for `+`, and have Hadoop's schemes.
        url = F.regexp_replace(F.url_decode(F.replace(F.col(PATH), F.lit("+"), F.lit("%2B"))), "^file:/+", "/")
        for bucket in {split_bucket(file.url)[0] for file in files if not is_local(file.url)}:
            theirs = spark_url(f"{bucket}/", storage)
            url = F.when(url.startswith(theirs), F.overlay(url, F.lit(f"{bucket}/"), 1, len(theirs))).otherwise(url)
        return read_files(spark, storage, spec.definition, files, (PATH, BLOCK, ROW_NUMBER)).withColumn(PATH, url)
