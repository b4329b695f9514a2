"""Applies the query's operators to a route's stored rows in Spark."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from airflow_provider_ariadne.core.engines.spark.build import blamed_files
from airflow_provider_ariadne.core.engines.spark.reader import SPARK_ERRORS, from_fetched
from airflow_provider_ariadne.core.engines.spark.rows import with_derived
from airflow_provider_ariadne.core.errors import UnreadableFileError
from airflow_provider_ariadne.core.expressions.tree import TRUE, to_sql
from airflow_provider_ariadne.core.keys.frames import semi_joined
from airflow_provider_ariadne.core.planning.plan import Plan, ReadTask
from airflow_provider_ariadne.core.planning.planner import BLOCK, PATH, ROW_NUMBER, SPARK_SCAN, ReadSpec
from airflow_provider_ariadne.core.query.bound import FILE, ROW, BoundScan
from airflow_provider_ariadne.core.query.latest import UnorderedDeleteError
from airflow_provider_ariadne.core.query.latest.spark import at_or_before, latest_versions, of_wanted_keys
from airflow_provider_ariadne.core.query.probed import read_spec
from airflow_provider_ariadne.core.routes import ROUTES
from airflow_provider_ariadne.core.routes.base import SparkRoute
from airflow_provider_ariadne.core.schema.model import Path, quoted


def of_route(scan: BoundScan, plan: Plan, read: ReadSpec, matching_keys: pa.Table | None = None) -> DataFrame:
    """Return the rows that pass the scan's predicates, from a route that gives a DataFrame."""
    rows = _stored_rows(scan, plan.route, plan.tasks, read)
    if scan.latest and plan.tasks and plan.bytes_read < plan.bytes_total:
        rows = of_wanted_keys(rows.where(to_sql(read.filter)), scan, matching_keys)
    return _from_stored(scan, at_or_before(rows, scan.as_of) if scan.as_of else rows, read.with_position)


def of_table(scan: BoundScan, table: pa.Table) -> DataFrame:
    """Return the rows that pass the scan's predicates, from those that a local route has fetched."""
    spark = scan.spec.spark.session(given=scan.session)
    if not scan.hands_over_all_versions:
        return _finished(scan, from_fetched(spark, table, scan.definition, scan.source_columns))
    table = table.drop_columns(PATH).append_column(PATH, table[PATH].cast(pa.string()))
    rows = from_fetched(spark, table, scan.definition, (PATH, ROW_NUMBER))
    return _from_stored(scan, of_wanted_keys(rows, scan, None).withColumn(BLOCK, F.lit(0)), True)


def _from_stored(scan: BoundScan, rows: DataFrame, has_position: bool) -> DataFrame:
    if scan.latest:
        rows = latest_versions(rows, scan)
    if scan.source_columns:
        sources = {FILE: PATH, ROW: ROW_NUMBER}
        rows = rows.withColumns({name: F.col(sources[name]) for name in scan.source_columns})
    return _finished(scan, rows.drop(PATH, BLOCK, ROW_NUMBER) if has_position else rows)


def no_rows(scan: BoundScan) -> DataFrame:
    """Return an empty DataFrame with the dataset's columns."""
    rows = _stored_rows(scan, SPARK_SCAN, (), replace(read_spec(scan, TRUE), with_position=False))
    return with_derived(rows, scan.definition, ())


def can_read(scan: BoundScan, tasks: Sequence[ReadTask]) -> bool:
    """Return whether Spark's scan gets through the query's columns of some files."""
    try:
        rows = _stored_rows(scan, SPARK_SCAN, tasks, read_spec(scan, TRUE))
        selected(rows, [*zip(scan.stored_columns)]).write.format("noop").mode("overwrite").save()
    except SPARK_ERRORS:
        return False
    return True


def raise_if_file_is_to_blame(scan: BoundScan, plan: Plan, error: Exception) -> None:
    """Raise `UnreadableFileError` in place of a Spark job's error that names one of the plan's files."""
    if unordered := UnorderedDeleteError.reported_by_spark(scan.dataset.name, error):
        raise unordered from None
    if isinstance(error, SPARK_ERRORS) and (causes := blamed_files(error, scan.dataset.storage, plan.files)):
        raise UnreadableFileError.listing(scan.dataset.name, causes) from None


def result(scan: BoundScan, rows: DataFrame) -> DataFrame:
    """Return the scan's output: the rows that have a match in each of its joins, up to its limit."""
    return limited(scan, selected(semi_joined(rows, scan.joins, scan.definition), scan.output))


def selected(rows: DataFrame, paths: Sequence[Path], *more: str) -> DataFrame:
    return rows.selectExpr(*map(quoted, paths), *more)


def limited(scan: BoundScan, rows: DataFrame) -> DataFrame:
    return rows if scan.spec.limit is None else rows.limit(scan.spec.limit)


def _stored_rows(scan: BoundScan, name: str, tasks: Sequence[ReadTask], read: ReadSpec) -> DataFrame:
    route = ROUTES[name]
    assert isinstance(route, SparkRoute)
    scanned = (task.file.url for task in tasks if name == SPARK_SCAN or read.cover)
    return route.frame(scan.spec.spark.session(scanned, scan.session), scan.dataset.storage, tasks, read)


def _finished(scan: BoundScan, rows: DataFrame) -> DataFrame:
    if scan.latest and scan.latest.spec.deleted:
        rows = rows.where(F.coalesce(~F.expr(scan.latest.spec.deleted), F.lit(True)))
    rows = with_derived(rows, scan.definition, scan.exploded, scan.stored_columns)
    tests: tuple[str | Column, ...] = (*scan.spec.predicates, *scan.spec.filters)
    return reduce(lambda frame, test: frame.where(test), tests, rows)
