"""Keys that Spark compares differently from Arrow."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyspark.sql.types import ArrayType, StringType, StructType

from airflow_provider_ariadne.core import Bloom, InvalidArgumentError, LimitExceededError, Regular
from airflow_provider_ariadne.core.engines import budget as engines
from tests.support.lakes import assert_same, files_read, ids, write
from tests.support.spark import needs_spark_4


@pytest.fixture
def indexed(catalog, lake):
    def build(values, type_=None, kind=Regular):
        files = [write(lake / f"{n}.parquet", k=pa.array([value], type_), id=[n]) for n, value in enumerate(values)]
        index = catalog.create("t", sources=[lake], columns=[kind("k")])
        index.update()
        return index, files

    return build


@pytest.mark.parametrize("ansi", ["true", "false"])
@pytest.mark.parametrize(
    "values, probe, matching",
    [
        (["01", "1", "2"], "1", [0, 1]),
        (["2020-1-1", "2020-01-02"], "DATE'2020-01-01'", [0]),
        ([2**53, 2**53 + 1, 5], "9007199254740992D", [0, 1]),
        ([7, 8], "'07'", [0]),
        ([7, 8], "7.0", [0]),
        ([date(2024, 1, 1), date(2024, 1, 2)], "TIMESTAMP'2024-01-02 00:00:00'", [1]),
    ],
)
def test_spark_casts_either_side(spark, set_conf, lake, indexed, ansi, values, probe, matching):
    index, files = indexed(values)
    set_conf("spark.sql.ansi.enabled", ansi)
    keys = spark.sql(f"SELECT {probe} AS k")
    ours = index.join(keys, "k")
    assert_same(ours, spark.read.parquet(str(lake)).join(keys, "k"))
    assert ids(ours) == matching
    assert files_read(ours) == {files[n] for n in matching}


def test_hashes_cannot_prune_through_a_cast(spark, indexed):
    index, files = indexed(["01", "2"], kind=Bloom)
    keys = spark.sql("SELECT 1 AS k")
    assert ids(index.join(keys, "k")) == ids(index.lookup({"k": [1]})) == [0]
    assert "type mismatch" in index.explain(keys).columns["k"].reason
    assert index.locate_files({"k": [1]}) == set(files)


def test_a_deleted_key_that_fails_a_cast_does_not_fail_the_join(spark, lake, indexed):
    index, _ = indexed(["1", "not a number"])
    (lake / "1.parquet").unlink()
    assert ids(index.join(spark.sql("SELECT 1 AS k"), "k")) == [0]


@needs_spark_4
def test_a_collated_probe_does_not_prune(spark, indexed):
    index, files = indexed(["a", "A", "b"])
    assert index.explain(spark.sql("SELECT 'a' COLLATE UTF8_LCASE AS k")).files == files


@needs_spark_4
@pytest.mark.parametrize("folder", [".", "day=1"])
def test_a_collated_column_is_not_indexed_and_is_left_to_spark(catalog, lake, folder):
    write(lake / folder / "a.parquet", k=["a", "A", "b"], id=[0, 1, 2])
    index = catalog.create(
        "t", sources=[lake], schema=StructType().add("k", StringType("UTF8_LCASE")).add("id", "long")
    )
    with pytest.raises(InvalidArgumentError, match="collated string"):
        index.add_index("k")
    assert ids(index.where("k = 'a'").to_df()) == ids(index.lookup({"k": ["a"]})) == [0, 1]


@needs_spark_4
def test_collated_elements_are_not_indexed(catalog):
    index = catalog.create("t", schema=StructType().add("tags", ArrayType(StringType("UTF8_LCASE"))))
    with pytest.raises(InvalidArgumentError, match="collated string"):
        index.add_exploded_field_index("tags", None, "tag")


@pytest.mark.parametrize("engine", ["arrow", "spark"])
def test_invalid_utf8_is_a_key_like_any_other(spark, catalog, lake, engine):
    files = [
        write(lake / f"{n}.parquet", k=pa.array([raw]).view(pa.string()), id=[n])
        for n, raw in enumerate([b"\xff", b"\xfe"])
    ]
    index = catalog.create("t", sources=[lake], columns=[Regular("k")])
    index.update(engine)
    ours = index.join(spark.read.parquet(files[0]).select("k"), "k")
    assert (ids(ours.select("id")), files_read(ours)) == ([0], {files[0]})


def test_timestamps_do_not_follow_the_session_zone(spark, set_conf, indexed):
    moment = datetime(2024, 11, 3, 8, 30, tzinfo=UTC)
    index, files = indexed([moment, moment.replace(hour=9)], pa.timestamp("ms", "UTC"))
    set_conf("spark.sql.session.timeZone", "America/Los_Angeles")
    assert files_read(index.join(spark.sql("SELECT TIMESTAMP'2024-11-03 08:30:00Z' AS k"), "k")) == {files[0]}
    assert ids(index.lookup({"k": [moment]})) == [0]


@pytest.mark.parametrize(
    "type_, values, keys, matching",
    [
        (pa.int8(), [44, 1], [300, 1, None, 2**70], [1]),
        (pa.int64(), [7, 8], ["007", "8.5"], [0]),
        (pa.uint64(), [2**64 - 1, 1], [2**64 - 1], [0]),
        (pa.decimal128(5, 2), [Decimal("1.5"), Decimal(2)], [Decimal("1.500"), Decimal("2.001"), Decimal(10**9)], [0]),
        (pa.float64(), [1.0, 2.5], [1], [0]),
        (pa.date32(), [date(2024, 1, 1), date(2024, 1, 2)], "2024-01-02", [1]),
        (pa.string(), ["ab", "a"], "ab", [0]),
        (pa.string(), ["a", None], [], []),
        (pa.string(), ["a", None], [None], []),
    ],
)
def test_lookup_keys_take_the_columns_type_without_loss(indexed, type_, values, keys, matching):
    index, files = indexed(values, type_)
    assert ids(index.lookup({"k": keys})) == matching
    assert index.locate_files({"k": keys}) == {files[n] for n in matching}


@pytest.mark.parametrize("keys", [{"k": ["seven"]}, {"k": [1, "x"]}, {}, [1]])
def test_unusable_keys_are_refused(indexed, keys):
    with pytest.raises(InvalidArgumentError, match="keys"):
        indexed([7])[0].lookup(keys)


def test_a_lookup_refuses_too_many_rows(monkeypatch, indexed):
    monkeypatch.setattr(engines, "MOST_ROWS", 2)
    with pytest.raises(LimitExceededError, match="at most 2 rows.*join"):
        indexed([7, 7, 7])[0].lookup({"k": 7})
