"""What the one query path promises, whichever call uses it: one listing, no needless JVM, fallbacks and limits."""

from datetime import datetime, timedelta

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql.types import StructType

from airflow_provider_ariadne.core import (
    Exploded,
    IndexCatalog,
    InvalidArgumentError,
    LimitExceededError,
    Temporal,
    UnreadableFileError,
    join,
)
from airflow_provider_ariadne.core.engines import budget
from airflow_provider_ariadne.core.engines.spark.reader import SPARK_ERRORS, from_arrow
from airflow_provider_ariadne.core.jobs import runner
from airflow_provider_ariadne.core.jobs.job import Destination, JoinJob, KeyFile, LookupJob
from airflow_provider_ariadne.core.lake.folder import FolderSource
from airflow_provider_ariadne.core.query.latest import arrow as latest_in_arrow
from airflow_provider_ariadne.core.routes.pages import PagesRoute
from tests.support.lakes import assert_same, ids, write
from tests.support.routes import preferring
from tests.support.spark import needs_spark_4


@pytest.fixture
def without_spark(tmp_path):
    return IndexCatalog(tmp_path / "indexes", spark=lambda: pytest.fail("Spark was started."))


def indexed(catalog, lake, *columns, **options):
    index = catalog.create("t", sources=[lake], columns=columns, **options)
    index.update()
    return index


@pytest.mark.parametrize("predicate", ["id = '7'", "id IN ('7', '99')", "(id, day) IN ((7, 0), (8, 1))", "id <> '8'"])
def test_what_prunes_exactly_needs_no_jvm(without_spark, lake, predicate):
    write(lake / "0.parquet", id=pa.array([7, 8], pa.int32()), day=pa.array([0, 0], pa.int32()))
    rows, plan = indexed(without_spark, lake, "id", "day").where(predicate).run_lookup({"day": 0})
    assert (ids(rows), plan.route, plan.is_handed_over) == ([7], "pages", False)


def test_a_query_lists_once_however_many_columns_its_keys_have(monkeypatch, without_spark, lake, tmp_path):
    write(lake / "0.parquet", a=[1, 2], b=["x", "y"], c=[b"\xff", b"\xfe"])
    index, listings, list_ = indexed(without_spark, lake, "a", "b"), [], FolderSource.list
    monkeypatch.setattr(FolderSource, "list", lambda *given: listings.append(1) or list_(*given))
    (tmp_path / "keys.csv").write_text("a,b,c\n2,y,0xfe\n")
    keys = KeyFile(str(tmp_path / "keys.csv"), {name: name for name in "abc"})
    assert len(index.join([{"a": "2", "b": "y", "c": "0xfe"}], ["a", "b", "c"])) == 1
    assert runner.run(without_spark, LookupJob("t", keys)).rows == 1
    result = runner.run(without_spark, JoinJob("t", keys, Destination(str(tmp_path / "out"))))
    assert (result.rows, result.to_dict()["route"], len(listings)) == (1, "pages", 3)


def test_a_folder_that_the_query_rules_out_can_still_change_the_answer(spark, catalog, lake):
    for folder in ("p=1/q=01", "p=1/q=1", "p=2/q=1"):
        write(lake / folder / "0.parquet", id=[1])
    index = indexed(catalog, lake, "id")
    write(lake / "p=2/q=x/0.parquet", id=[1], late=["x"])
    plain = spark.read.option("mergeSchema", True).parquet(str(lake)).where("p = 1 AND q = '1'").toArrow()
    assert len(plain) == 1
    assert_same(index.lookup({"p": 1, "q": "1"}), plain)
    assert_same(index.where("p = 1 AND q = '1'").to_df(), plain)
    assert_same(catalog.sql("SELECT * FROM ariadne.t WHERE p = 1 AND q = '1'"), plain)


@needs_spark_4
@pytest.mark.parametrize("predicate", ["c = 'ab'", "c IN ('ab  ', 'x')", "c <> 'cd'", "c LIKE 'ab %'"])
def test_a_char_partition_is_padded_for_the_listing_and_the_probe(spark, catalog, lake, predicate):
    declared = {"__CHAR_VARCHAR_TYPE_STRING": "char(4)"}
    write(lake / "c=ab/0.parquet", id=[1])
    write(lake / "c=cd/0.parquet", id=[2])
    index = indexed(catalog, lake, "id", schema=StructType().add("id", "long").add("c", "string", True, declared))
    assert ids(index.where(predicate).to_df()) == ids(index.lookup({"c": "ab"})) == [1]
    assert index.where("c = 'ab'").explain().files == [str(lake / "c=ab/0.parquet")]


@pytest.mark.parametrize("predicate", ["id > 0", "id % 2 = 1"], ids=["in Arrow", "in Spark"])
def test_the_keys_other_columns_pass_through(index, predicate):
    moment = pd.Timestamp("2024-01-01 00:00:00.000000001")
    keys = pl.DataFrame(
        {"id": [7, 999], "wait": [timedelta(seconds=90)] * 2, "clock": [datetime(2024, 1, 1).time()] * 2}
    )
    keys = pa.table(keys.with_columns(kind=pl.lit("a", pl.Categorical))).append_column(
        "at", pa.array([moment] * 2, pa.timestamp("ns"))
    )
    rows = join(keys, index.where(predicate), "id", "left").sort_by("id").to_pylist()
    others = {"wait": timedelta(seconds=90), "clock": datetime(2024, 1, 1).time(), "kind": "a", "at": moment}
    assert rows == [{"id": 7, **others, "name": "n7"}, {"id": 999, **others, "name": None}]


def test_categorical_and_nanosecond_keys_match(without_spark, lake):
    write(lake / "0.parquet", id=[1], name=["a"], at=pa.array([datetime(2024, 1, 1)], pa.timestamp("us")))
    index = indexed(without_spark, lake, "name")
    assert ids(index.join(pl.DataFrame({"name": pl.Series(["a", "b"], dtype=pl.Categorical)}), "name")) == [1]
    times = pd.DataFrame({"at": pd.to_datetime(["2024-01-01 00:00:00.000000000", "2024-01-01 00:00:00.000000001"])})
    assert join(times, index, "at", "left")["id"].to_pylist() == [1, None]


def test_a_filter_that_would_lose_rows_with_no_elements_is_refused(catalog, lake):
    write(lake / "0.parquet", id=[1, 2, 3], src=["x", "x", "y"], ips=[[], ["a", "b"], ["x", "y"]])
    index = indexed(catalog, lake, "src", Exploded("ips", None, "ip"))
    for predicate in ("src = 'x' OR ip = 'x'", "NOT (src <> 'x' AND ip <> 'x')", "'x' IN (src, ip)"):
        with pytest.raises(InvalidArgumentError, match=r"array_contains\(ips"):
            index.where(predicate).to_df()
        with pytest.raises(InvalidArgumentError, match=r"array_contains\(ips"):
            catalog.sql(f"SELECT id FROM ariadne.t WHERE {predicate}")
    for unanalysed in ("SELECT id FROM ariadne.t TABLESAMPLE (100 PERCENT) WHERE {}", "FROM ariadne.t |> WHERE {}"):
        with pytest.raises(InvalidArgumentError, match=r"array_contains\(ips"):
            catalog.sql(unanalysed.format("src = 'x' OR ip = 'x'"))
    assert ids(index.where("src = 'x' OR array_contains(ips, 'x')").to_df()) == [1, 2, 3]
    assert ids(index.select("id", "ip").where("src = 'x' OR ip = 'x'").to_df()) == [2, 2, 3]
    assert (
        ids(index.where("upper(src) = upper(ip)").to_df())
        == ids(index.where("ip LIKE '%y' OR ip = 'z'").to_df())
        == [3]
    )


@pytest.mark.parametrize("route", ["pages", "spark"])
def test_a_delete_with_no_time_is_an_error_that_names_its_file(catalog, lake, route):
    def changes(name, *rows):
        columns = zip(
            ("id", "at", "seq", "op"),
            (pa.int64(), pa.int64(), pa.int64(), pa.string()),
            zip(*rows, strict=True),
            strict=True,
        )
        return write(lake / name, {column: pa.array(values, type_) for column, type_, values in columns})

    changes("0.parquet", (1, 1, 1, "i"), (2, 5, 1, "i"), (3, None, None, "i"), (4, 9, 1, "i"), (5, 9, 1, "d"))
    changes(
        "1.parquet",
        (1, 2, 1, "u"),
        (1, None, None, "d"),
        (2, 5, None, "d"),
        (3, None, None, "d"),
        (4, 1, None, "d"),
        (5, None, None, "d"),
    )
    changes("2.parquet", (1, 3, 1, "u"))
    index = indexed(catalog, lake, Temporal("id", ("at", "seq"), deleted="op = 'd'"))
    with preferring(route):
        for key in (1, 2):
            with pytest.raises(UnreadableFileError, match=r"1 file.*/1\.parquet: it has a delete.*commit time"):
                index.lookup({"id": key})
        assert ids(index.where("id > 2").lookup({"id": [3, 4, 5]})) == [4]
        with pytest.raises((UnreadableFileError, *SPARK_ERRORS), match="1.parquet: it has a delete"):
            index.where("id = 1").to_df().collect()


def test_a_route_that_fails_falls_back_to_sparks_scan(monkeypatch, index):
    def fail(*_):
        raise pa.ArrowInvalid("no such kernel")

    monkeypatch.setattr(PagesRoute, "read", fail)
    rows, plan = index.run_lookup({"id": 7})
    assert (ids(rows), plan.route, "no such kernel" in plan.route_reason) == ([7], "spark", True)


@pytest.mark.parametrize("route", ["pages", "spark"])
def test_a_file_that_spark_cannot_read_either_is_named(catalog, lake, route):
    path = write(lake / "0.parquet", id=[1], text=["a" * 100])
    start = pq.read_metadata(path).row_group(0).column(1).dictionary_page_offset
    with open(path, "r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 20)
    with preferring(route), pytest.raises(UnreadableFileError, match="can't read 1 file.*0.parquet"):
        indexed(catalog, lake, "id").lookup({"id": 1})


def test_a_join_is_measured_by_the_rows_that_it_repeats(monkeypatch, without_spark, lake, tmp_path):
    write(lake / "0.parquet", id=range(1000), text=["x" * 300_000] + [""] * 999)
    indexed(without_spark, lake, "id")
    keys = write(tmp_path / "keys.parquet", id=[0] * 8000 + [*range(1000)])
    job = JoinJob("t", KeyFile(keys, {"id": "id"}), Destination(str(tmp_path / "out")), engine="arrow")
    with pytest.raises(InvalidArgumentError, match="too large for this process's memory. Use engine='auto'"):
        runner.run(without_spark, job)


def test_one_column_joined_twice_matches_only_equal_keys(index):
    keys = pa.table({"x": [1, 2, 3, None], "y": [2, 1, 3, None]})
    for how in ("inner", "left_semi"):
        assert ids(index.join(keys, {"id": "x", "ID": "y"}, how)) == [3]


def test_a_not_inside_like_any_is_not_cancelled(spark, lake, index):
    predicate = "NOT (name NOT LIKE ANY ('n1%', 'n%2'))"
    assert_same(index.where(predicate).lookup({"id": range(50)}), spark.read.parquet(str(lake)).where(predicate))


def test_a_read_of_no_columns_keeps_its_rows(catalog, index):
    with preferring("pages"):
        assert catalog.sql("SELECT count(*) FROM ariadne.t").first()[0] == 50


def test_a_key_and_a_partition_must_match_in_one_row_of_the_keys(spark, catalog, lake):
    for folder in ("p=1", "p=2", "p=3", "p=__HIVE_DEFAULT_PARTITION__"):
        write(lake / folder / "0.parquet", id=[1, 2])
        write(lake / folder / "1.parquet", id=[3, 4])
    index, keys = indexed(catalog, lake, "id"), pa.table({"id": [1, 4, 2], "p": pa.array([1, 2, None], pa.int32())})
    write(lake / "p=2/new.parquet", id=[4])
    expected = spark.read.parquet(str(lake)).join(from_arrow(spark, keys), ["id", "p"]).toArrow()
    for rows, plan in (index.run_lookup(keys), index.run_join(from_arrow(spark, keys), ["id", "p"])):
        assert_same(rows, expected)
        assert plan.files == [str(lake / name) for name in ("p=1/0.parquet", "p=2/1.parquet", "p=2/new.parquet")]


def test_more_latest_versions_than_the_budget_go_to_spark_if_the_answer_may_fit(monkeypatch, catalog, lake):
    for version in range(3):
        write(lake / f"{version}.parquet", a=[0] * 20, b=range(20), version=[version] * 20, w=[version + 5] + [0] * 19)
    index = indexed(catalog, lake, Temporal(("a", "b"), "version"))
    monkeypatch.setattr(latest_in_arrow, "_BYTES_HELD", 0)
    assert index.lookup({"a": 0})["version"].to_pylist() == [2] * 20
    monkeypatch.setattr(budget, "MOST_ROWS", 10)
    rows, plan = index.run_lookup({"a": 0, "w": [5, 7]})
    assert (rows.to_pylist(), plan.route) == ([{"a": 0, "b": 0, "version": 2, "w": 7}], "spark")
    with pytest.raises(LimitExceededError):
        index.lookup({"a": 0})
