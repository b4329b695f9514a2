"""Upkeep and queries leave the active Spark session, and its settings, as they were."""

from datetime import UTC, date, datetime

import pyarrow as pa
from pyspark.sql import SparkSession

from airflow_provider_ariadne.core import Computed, IndexCatalog
from airflow_provider_ariadne.core.engines.spark.compat import all_settings
from airflow_provider_ariadne.core.engines.spark.reader import from_arrow
from airflow_provider_ariadne.core.engines.spark.session import separate_session
from tests.support.lakes import ids, write

ZONE, ANSI = "spark.sql.session.timeZone", "spark.sql.ansi.enabled"
EVENING = datetime(2024, 3, 11, 20, tzinfo=UTC)


def day_index(tmp_path, lake):
    """An index whose catalog is given no session, and so finds the active one on every call."""
    write(lake / "a.parquet", id=[1], t=[EVENING])
    write(lake / "b.parquet", id=[2], t=[EVENING.replace(day=20)])
    index = IndexCatalog(tmp_path / "indexes").create("t", sources=[lake], columns=[Computed("day", "to_date(t)")])
    index.update()
    return index


def test_a_computed_column_leaves_the_active_session_alone(spark, tmp_path, lake):
    before = all_settings(spark)
    index = day_index(tmp_path, lake)
    assert SparkSession.active() is spark and all_settings(spark) == before
    assert ids(index.lookup({"day": "2024-03-11"})) == [1]
    assert index.explain({"day": date(2024, 3, 11)}).files == [str(lake / "a.parquet")]


def test_rows_given_to_another_session_do_not_activate_it(spark):
    other = separate_session(spark, {ZONE: "Asia/Tokyo"})
    assert ids(from_arrow(other, pa.table({"id": [1]}))) == [1]
    assert SparkSession.active() is spark


def test_a_rebuild_replaces_the_stored_session_settings(spark, set_conf, tmp_path, lake):
    ansi = spark.conf.get(ANSI)
    set_conf(ZONE, "Asia/Tokyo")
    set_conf(ANSI, "false")
    index = day_index(tmp_path, lake)
    set_conf(ZONE, "UTC")
    set_conf(ANSI, ansi)
    assert len(index.explain({"day": date(2024, 3, 11)}).files) == 2
    index.update(rebuild=True)
    assert index.explain({"day": date(2024, 3, 11)}).files == [str(lake / "a.parquet")]
    assert ids(index.lookup({"day": date(2024, 3, 11)})) == [1]
