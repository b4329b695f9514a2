"""The `executors` route: Spark's executors read by pages, for an answer that is too large for the driver."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from airflow_provider_ariadne.core.expressions.tree import total_part
from airflow_provider_ariadne.core.lake.changes import require_unchanged
from airflow_provider_ariadne.core.planning.plan import ReadTask
from airflow_provider_ariadne.core.planning.planner import BLOCK, PATH, ROW_NUMBER, Offer, ReadSpec, RouteRequest
from airflow_provider_ariadne.core.routes.base import CLUSTER_COST, RouteError, SparkRoute, why_only_spark_reads
from airflow_provider_ariadne.core.routes.pages import batch_to_table, matching_rows, open_task, required_keys
from airflow_provider_ariadne.core.schema.model import Field, Schema
from airflow_provider_ariadne.core.storage.storage import Storage

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# Spark's own reader is quicker for each byte, as its rows needn't pass through Python.
_MOST_SHARE_OF_THE_FILES = 0.25
_BYTES_FOR_A_TASK = 128 * 2**20
# Each Spark task is sent all the read tasks.
_MOST_FILES = 4096
ROWS_IN_A_BATCH = 10_000
_POSITION = Schema.of([Field(ROW_NUMBER, "long"), Field(PATH, "string"), Field(BLOCK, "long")])


class ExecutorsRoute(SparkRoute):
    name = "executors"
    least_cost = CLUSTER_COST

    def offer(self, request: RouteRequest) -> Offer | str:
        tasks, size = request.draft.tasks, request.draft.bytes_read
        if why := why_only_spark_reads(request):
            return why
        # Deleted rows need packages that executors may lack.
        has_deletes = any(task.file.has_deletes for task in tasks)
        if not request.why_spark or not 0 < len(tasks) <= _MOST_FILES or has_deletes:
            return "the executors can't read these files by pages"
        scanned = sum(task.bytes for task in tasks if task.method == "scan")
        is_sparse = 2 * scanned <= size <= _MOST_SHARE_OF_THE_FILES * sum(task.file.file.size for task in tasks)
        cost = CLUSTER_COST if is_sparse and request.has_cluster else math.inf
        return Offer(cost, tasks, "the answer is too large for the driver, yet a small part of its files")

    def frame(self, spark: "SparkSession", storage: Storage, tasks: Sequence[ReadTask], spec: ReadSpec) -> "DataFrame":
        """Return a lazy DataFrame whose executors read the pages. An action fails if a file has changed by then."""
        from airflow_provider_ariadne.core.engines.spark.executors import can_work, core_count, numbered

        if not can_work(spark, storage, [tasks[0].file.url]):
            raise RouteError("the executors can't run our code")
        # Spark applies the whole predicate afterwards, and an executor can't fall back on another route.
        spec, size = replace(spec, filter=total_part(spec.filter)), sum(task.bytes for task in tasks)
        count = min(len(tasks), max(core_count(spark), math.ceil(size / _BYTES_FOR_A_TASK)))
        shares = [pickle.dumps(tasks[start::count]) for start in range(count)]
        return fetch_on_executors(partial(_read_share, storage, spec, shares), numbered(spark, count, size), spec)


def fetch_on_executors(
    fetch: Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]], work: "DataFrame", spec: ReadSpec
) -> "DataFrame":
    """Return a DataFrame like a scan's, of the rows that a function fetches for each partition of the work."""
    from airflow_provider_ariadne.core.engines.spark.reader import struct_type, with_all_columns

    fetched, position = spec.definition.schema.only(spec.columns), _POSITION if spec.with_position else Schema()
    rows = work.mapInArrow(fetch, struct_type(fetched + position))
    return with_all_columns(rows, fetched, spec.definition, position.names)


def to_spark_batches(rows: pa.Table, spec: ReadSpec) -> list[pa.RecordBatch]:
    """Convert a local route's rows to what `fetch_on_executors` expects."""
    if spec.with_position:
        rows = rows.set_column(rows.num_columns - 1, PATH, rows[PATH].cast(pa.string()))
        rows = rows.append_column(BLOCK, pa.repeat(0, len(rows)))
    return rows.to_batches(ROWS_IN_A_BATCH)


def _read_share(
    storage: Storage, spec: ReadSpec, shares: Sequence[bytes], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    from airflow_provider_ariadne.core.engines.spark.executors import number_in

    tasks: Sequence[ReadTask] = pickle.loads(shares[number_in(batches)])
    for task in tasks:
        try:
            with open_task(storage, task, spec) as reader:
                for batch in matching_rows(reader, spec, required_keys(spec.filter)):
                    yield from to_spark_batches(batch_to_table(batch, spec, task.file.url), spec)
        finally:
            require_unchanged(storage, [task.file])
