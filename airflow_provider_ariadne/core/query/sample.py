"""Takes some rows from as few files as possible."""

import math
from dataclasses import replace

from pyspark.sql import DataFrame

from airflow_provider_ariadne.core.expressions.tree import TRUE
from airflow_provider_ariadne.core.keys.frames import FrameKeys
from airflow_provider_ariadne.core.planning.planner import SPARK_SCAN
from airflow_provider_ariadne.core.query import spark_rows
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.executor import execute, explain
from airflow_provider_ariadne.core.query.latest.pruning import matching_versions
from airflow_provider_ariadne.core.query.latest.spark import distinct_keys
from airflow_provider_ariadne.core.query.lookup import AS_FRAME
from airflow_provider_ariadne.core.query.probed import read_spec


def sample(scan: BoundScan, count: int) -> DataFrame:
    """Scan the largest files first, and more of them until they give enough rows."""
    count = min(count, count if scan.spec.limit is None else scan.spec.limit)
    plan = replace(explain(scan.with_spec(included=None), AS_FRAME), route=SPARK_SCAN)
    tasks, taken = sorted(plan.tasks, key=lambda task: -task.file.file.size), 1
    while True:
        some = replace(plan, tasks=tuple(tasks[:taken]))
        if scan.latest and taken < len(tasks):
            # These files' rows may be superseded in others, so only their keys are taken.
            versions = matching_versions(scan)
            keys = distinct_keys(versions, spark_rows.of_route(versions, some, read_spec(versions, TRUE))).limit(count)
            on = dict(zip((each.name for each in scan.temporal_key), keys.columns, strict=True))
            frame = execute(scan.with_join(FrameKeys(keys, on)), AS_FRAME)[0]
        elif scan.latest:
            frame = execute(scan.with_spec(included=None), AS_FRAME)[0]
        else:
            frame = spark_rows.result(scan, spark_rows.of_route(scan, some, read_spec(scan, TRUE)))
        if taken >= len(tasks) or (found := frame.limit(count).count()) == count:
            return frame.limit(count)
        taken = max(taken + 1, math.ceil(taken * count / found) if found else 2 * taken)
