"""Local times, where this machine's copy of the tz database may differ from the JVM's."""

import zoneinfo
from datetime import UTC, date, datetime
from functools import partial
from importlib.resources import files

import pyarrow as pa
import pytest

from airflow_provider_ariadne.core import Computed, IndexCatalog, Temporal
from airflow_provider_ariadne.core.engines.spark.zones import jvm_zone
from airflow_provider_ariadne.core.errors import InvalidArgumentError, SparkUnavailableError
from airflow_provider_ariadne.core.expressions.kernels import InexactError, local_time
from airflow_provider_ariadne.core.keys.convert import typed_keys
from airflow_provider_ariadne.core.lake.partitions import partition_value
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE, instant_of, is_disputed, known_years
from tests.support.lakes import assert_same, write


@pytest.mark.parametrize(
    ("zone", "year", "is_known"),
    [
        ("America/New_York", 2026, True),
        ("Etc/GMT+5", 2026, True),
        ("America/Vancouver", 2020, True),
        ("America/Vancouver", 2026, False),
        ("Asia/Singapore", 1981, False),
        ("Asia/Singapore", 2026, True),
    ],
)
def test_times_on_which_releases_disagree_are_left_to_spark(zone, year, is_known):
    noon = pa.array([datetime(year, 12, 1, 12, tzinfo=UTC)])
    assert (instant_of(noon[0].value, zone) is not None) == is_known
    assert (partition_value(f"{year}-12-01 12:00:00", "timestamp", zone) is not None) == is_known
    if is_known:
        assert local_time(noon, zone)[0].as_py().date() == date(year, 12, 1)
    else:
        with pytest.raises(InexactError, match=zone):
            local_time(noon, zone)


def test_a_fixed_offset_and_an_unchanged_zones_future_need_no_jvm():
    assert not any(is_disputed(*each) for each in [("UTC", 1900), ("Etc/GMT+5", 1900), ("America/New_York", 9999)])


def test_a_change_that_only_the_machine_knows(tmp_path):
    # Iran gave up summer time in 2022.
    (tmp_path / "Unlisted").write_bytes(files("tzdata").joinpath("zoneinfo/Asia/Tehran").read_bytes())
    zoneinfo.reset_tzpath([tmp_path])
    try:
        assert known_years("Unlisted") == range(1970, 2021)
    finally:
        zoneinfo.reset_tzpath()


def test_spark_gives_the_dates_in_a_changed_zone(spark, tmp_path, set_conf):
    set_conf(TIME_ZONE, "America/Vancouver")
    # It is 23:30 on the day before by the old rules, and 00:30 by the new ones.
    write(tmp_path / "lake/a.parquet", {"at": pa.array([datetime(2026, 12, 2, 7, 30, tzinfo=UTC)])})
    catalog = IndexCatalog(tmp_path / "indexes", spark=spark)
    index = catalog.create("days", sources=[tmp_path / "lake"], columns=[Computed("day", "to_date(at)")])
    index.update()
    (day,) = spark.read.parquet(str(tmp_path / "lake")).selectExpr("to_date(at)").first()
    assert index.where(f"day = '{day}'").to_arrow()["day"].to_pylist() == [day]


@pytest.mark.parametrize(
    ("zone", "year"),
    [("America/Vancouver", 2026), ("America/Vancouver", 9999), ("Africa/Casablanca", 2040), ("Europe/Oslo", 1946)],
)
def test_the_jvms_rules_give_the_instants_of_sparks_cast(spark, set_conf, zone, year):
    assert is_disputed(zone, year)
    set_conf(TIME_ZONE, zone)
    # Every half hour of a year, so the skipped and the repeated ones too.
    local = f"timestamp_ntz'{year}-01-01' + make_dt_interval(0, 0, cast(30 * id AS int))"
    times = spark.range(364 * 48).selectExpr(f"{local} AS local", "cast(local AS timestamp) AS at").toArrow()
    instants = typed_keys("at", times["local"].to_pylist(), "timestamp", partial(jvm_zone, spark, zone))
    assert instants.to_pylist() == times["at"].to_pylist()


def test_keys_and_as_of_take_the_jvms_rules_in_a_changed_zone(spark, catalog, lake, set_conf):
    set_conf(TIME_ZONE, "America/Vancouver")
    # Midnight is the first of these by the new rules, and the second by the old ones.
    write(lake / "a.parquet", id=[1, 1], at=[datetime(2026, 12, 2, hour, tzinfo=UTC) for hour in (7, 8)])
    index = catalog.create("t", sources=[lake], columns=[Temporal("id", "at")])
    midnight = spark.read.parquet(str(lake)).where("at = '2026-12-02 00:00'")
    assert_same(index.all_versions().lookup({"at": "2026-12-02 00:00"}), midnight)
    assert_same(index.as_of("2026-12-02 00:00").to_arrow(), midnight)


def test_with_no_session_a_time_in_a_changed_zone_needs_its_offset():
    with pytest.raises(InvalidArgumentError, match="only Spark has its rules for America/Vancouver in 2026"):
        typed_keys("at", "2026-12-02 00:00", "timestamp", "America/Vancouver")
    (instant,) = typed_keys("at", "2026-12-02 00:00-08:00", "timestamp", "America/Vancouver").to_pylist()
    assert instant == datetime(2026, 12, 2, 8, tzinfo=UTC)


def test_where_spark_cannot_start_the_error_says_why_it_is_needed(tmp_path, lake):
    def no_java():
        raise SparkUnavailableError("Java is missing.")

    write(lake / "a.parquet", id=[1])
    index = IndexCatalog(tmp_path / "indexes", spark=no_java).create("t", sources=[lake], columns=["id"])
    with pytest.raises(SparkUnavailableError, match=r"missing\. Spark is needed as only Spark evaluates the predicate"):
        index.where("hash(id) = 1").to_arrow()
