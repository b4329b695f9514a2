"""Local times, where this machine's copy of the tz database may differ from the JVM's."""

import zoneinfo
from datetime import UTC, date, datetime
from importlib.resources import files

import pyarrow as pa
import pytest

from airflow_provider_ariadne.core import Computed, IndexCatalog
from airflow_provider_ariadne.core.expressions.kernels import InexactError, local_time
from airflow_provider_ariadne.core.lake.partitions import partition_value
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE, instant_of, known_years
from tests.support.lakes import write


@pytest.mark.parametrize(
    ("zone", "year", "is_known"),
    [
        ("America/New_York", 2026, True),
        ("+05:30", 2026, True),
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
