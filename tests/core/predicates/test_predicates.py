"""The files that each form of predicate reads. That none leaves out a match is for test_random_predicates.py."""

from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from airflow_provider_ariadne.core import (
    Bloom,
    Computed,
    Exploded,
    IndexCatalog,
    LimitExceededError,
    Range,
    Regular,
    Temporal,
)
from airflow_provider_ariadne.core.lake.partitions import NULL_FOLDER
from airflow_provider_ariadne.core.predicates.binder import named_columns
from tests.support.lakes import assert_same, files_read, ids, write

ALL = "0123"
KEYS = ("id", "name", "cost", "ratio", "day", "at", "flag", "place.zip")


@pytest.fixture(scope="module")
def indexes(tmp_path_factory, spark):
    """File n has the ids 10n and 10n + 5, and is in the partition n % 2."""
    root = tmp_path_factory.mktemp("predicates")
    for n in range(4):
        write(
            root / f"lake/part={n % 2}/{n}.parquet",
            id=[10 * n, 10 * n + 5],
            name=["abcd"[n] + "_x", "abcd"[n] + "'y"],
            cost=pa.array([Decimal(f"{n}.10"), None], pa.decimal128(9, 2)),
            ratio=[[-0.0, 1.0, 2.0, float("nan")][n]] * 2,
            day=[date(2024, 1, n + 1)] * 2,
            at=[datetime(2024, 1, 1, 5 * n, tzinfo=UTC)] * 2,
            flag=[n == 0] * 2,
            place=[{"zip": n}] * 2,
            items=[[{"sku": f"s{n}"}], []],
            plain=[n, n],
        )
    catalog = IndexCatalog(root / "indexes", spark=spark)
    derived = [Exploded("items", "sku", "sku"), Computed("initial", "substr(name, 1, 1)")]
    kinds = {"exact": [*map(Regular, KEYS), *derived], "range": map(Range, KEYS), "bloom": map(Bloom, KEYS)}
    for name, columns in kinds.items():
        catalog.create(name, sources=[root / "lake"], columns=columns).update()
    return catalog


def read(scan):
    return "".join(sorted(Path(file).stem for file in scan.explain().files))


@pytest.mark.parametrize("kind", ["exact", "range"])
@pytest.mark.parametrize(
    ("predicate", "files"),
    {
        "id = 15": "1",
        "25 == `ID`": "2",
        "id <=> 15": "1",
        "id IN (0, NULL, 35, 99)": "03",
        "id = NULL": "",
        "id < 10": "0",
        "id <= 10": "01",
        "25 < id": "3",
        "id >= 24.5": "23",
        "id = '015'": "1",
        "id = 1.5e1": "1",
        "id = 15.5": "",
        "id < 99999999999999999999 AND id > 30": "3",
        "id BETWEEN 15 AND 20": "12",
        "id > 5 AND id < 10": "",
        "id NOT BETWEEN 6 AND 29": "03",
        "NOT (id < 30 OR id IS NULL)": "3",
        "id = 3 * 5": "1",
        "name LIKE 'b%'": "1",
        r"name LIKE 'c\_%'": "2",
        "name LIKE 'd!_x' ESCAPE '!'": "3",
        "name LIKE ANY ('a%', 'd_y')": "03",
        "startswith(name, 'c')": "2",
        r"name = 'b\'y'": "1",
        'name >= "d"': "3",
        "cost = 2.1": "2",
        "cost > 1": "123",
        "ratio = 0": "0",
        "ratio > 1.5": "23",
        "day = '2024-01-02'": "1",
        "day > DATE '2024-02-02' - INTERVAL 1 MONTH": "23",
        "day < TIMESTAMP '2024-01-02 00:00:01'": "01",
        "at >= '2024-01-01 10:00'": "23",
        "at = TIMESTAMP '2024-01-01 06:00:00+01:00'": "1",
        "date(at) = '2024-01-02'": "",
        "CAST(at AS DATE) <= DATE '2024-01-01' AND to_date(day) = '2024-01-03'": "2",
        "flag": "0",
        "NOT flag": "123",
        "place.zip = 2": "2",
        "part = 1": "13",
        "part < 1 AND (id = 0 OR name = 'b_x' OR (cost = 2.1 AND plain = 7))": "02",
        "(id, name) IN ((0, 'a_x'), (10, 'b_x'))": "01",
        "array_contains(array(5, 25), id)": "02",
        "id = 5 -- OR id = 15 \\\n OR id = 25\n OR id = 35 /* OR true */": "03",
    }.items(),
)
def test_files_read(indexes, kind, predicate, files):
    assert read(indexes.get(kind).where(predicate)) == files


@pytest.mark.parametrize(
    ("predicate", "files"),
    {
        "id BETWEEN 11 AND 14": "",
        "initial = 'b'": "1",
        "SUBSTR(name,1,1) > 'b'": "23",
        "sku LIKE 's2%'": "2",
        "array_contains(items.sku, 's3')": "3",
        "array_contains(items.sku, 's0') OR arrays_overlap(items.sku, array('s1', 'x'))": "01",
    }.items(),
)
def test_files_read_through_exact_indexes(indexes, predicate, files):
    assert read(indexes.get("exact").where(predicate)) == files


@pytest.mark.parametrize(
    ("kind", "predicate", "reason"),
    [
        ("exact", "plain = 1", "add_index('plain')"),
        ("exact", "id = 5 OR plain = 1", "under an OR"),
        ("exact", "id NOT IN (5)", "NOT rules out"),
        ("exact", "id != 5", "inequality"),
        ("exact", "id IS NULL", "no index holds NULLs"),
        ("exact", "id <=> '5'", "may match NULL"),
        ("exact", "name = 5", "type mismatch: it is string"),
        ("exact", "id IN ('5', 15)", "type mismatch"),
        ("exact", "id = 9007199254740992D", "type mismatch"),
        ("exact", "name = 'A_X' COLLATE UTF8_LCASE", "constant"),
        ("exact", "id + 1 = 6", "add_computed_index"),
        ("exact", "id = plain", "not compared with a constant"),
        ("exact", "flag = true IN (false)", "flag: did not prune"),
        ("exact", "nothing = 1", "no such column"),
        ("exact", "day < current_date()", "Pass the value itself"),
        ("exact", "day = DATE 'today'", "Pass the value itself"),
        ("exact", "name LIKE '%x'", "add_text_index('name')"),
        ("exact", "name = '${spark.master}'", "substitutes"),
        ("exact", "id !> 5", "id: did not prune"),
        ("exact", "(" * 150 + "id = 5" + ")" * 150, "can't parse"),
        ("range", "array_contains(items.sku, 's1')", "add_exploded_field_index"),
        ("bloom", "id > 5", "a bloom index can't answer"),
    ],
)
def test_why_a_predicate_does_not_prune(indexes, kind, predicate, reason):
    plan = indexes.get(kind).where(predicate).explain()
    assert len(plan.files) == 4
    assert reason in str(plan)


@pytest.fixture(scope="module")
def partitioned(tmp_path_factory, spark):
    """File 2 has a NULL region, and file 3 no folder for it."""
    root = tmp_path_factory.mktemp("partitioned")
    for n, folder in enumerate(["n=0/region=eu", "n=1/region=us", f"n=1/region={NULL_FOLDER}", "n=2"]):
        write(root / f"lake/{folder}/{n}.parquet", id=[n], user=["~"])
    catalog = IndexCatalog(root / "indexes", spark=spark)
    catalog.create("t", sources=[root / "lake"], columns=[Regular("n"), Regular("user")]).update()
    return catalog


@pytest.mark.parametrize(
    ("predicate", "files"),
    {
        "region <> 'eu'": "13",
        "NOT region IN ('eu', 'us')": "3",
        "region IS NULL": "23",
        "region IS NOT NULL": "013",
        "n NOT IN (1, 2.5)": "03",
        "NOT (n = 0 OR region IS NOT NULL)": "23",
        "NOT region <=> 'eu'": "123",
        "n NOT IN ('01')": ALL,
    }.items(),
)
def test_partitions_prune_on_what_they_are_not(partitioned, predicate, files):
    assert read(partitioned.get("t").where(predicate)) == files


def test_nulls_of_an_outer_join_are_not_the_partitions(partitioned):
    joined = "SELECT r.id FROM range(2) r LEFT JOIN ariadne.t ON t.id = r.id WHERE region IS NULL"
    rolled_up = "SELECT n FROM (SELECT region, count(*) n FROM ariadne.t GROUP BY ROLLUP(region)) WHERE region IS NULL"
    assert (ids(partitioned.sql(joined)), ids(partitioned.sql(rolled_up), "n")) == ([], [2, 4])


def test_user_may_be_a_function(partitioned, set_conf):
    scan = partitioned.get("t").where("user <> '' AND user < '~'")
    assert read(scan) == ""
    set_conf("spark.sql.ansi.enforceReservedKeywords", "true")
    assert read(scan) == ALL


def test_separate_calls_narrow_one_span(indexes):
    assert read(indexes.get("exact").where("id > 10").where("id < 15")) == ""


def test_spark_reads_the_planned_files(spark, indexes):
    predicate, index = "id IN (5, 20) AND plain > 0", indexes.get("bloom")
    ours = index.where(predicate).to_df()
    assert_same(ours, spark.read.parquet(index.sources[0].root).where(predicate))
    assert files_read(ours) == set(index.where(predicate).explain().files)
    assert read(index.where(predicate)) == "02"


def test_local_times_follow_the_sessions_zone(indexes, set_conf):
    set_conf("spark.sql.session.timeZone", "America/New_York")
    for constant in ("'2024-01-01'", "DATE '2024-01-01'", "TIMESTAMP '2024-01-01 00:00:00'"):
        assert read(indexes.get("bloom").where(f"at = {constant}")) == "1"


def test_settings_that_change_what_a_literal_means(indexes, set_conf):
    index = indexes.get("exact")
    set_conf("spark.sql.parser.escapedStringLiterals", "true")
    assert read(index.where(r"name = '\u0061_x'")) == ""
    set_conf("spark.sql.ansi.enabled", "true")
    set_conf("spark.sql.ansi.doubleQuotedIdentifiers", "true")
    assert read(index.where('name = "name"')) == ALL
    set_conf("spark.sql.legacy.typeCoercion.datetimeToString.enabled", "true")
    assert read(index.where("at > '2024-01-01T01:00'")) == ALL


def test_long_predicates(indexes):
    index = indexes.get("exact")
    assert read(index.where(" OR ".join(f"id = {n}" for n in range(30, 3030)))) == "3"
    with pytest.raises(LimitExceededError, match="join with it"):
        index.where(f"id IN ({'1, ' * 700_000}1)").explain()


def test_a_filter_never_brings_back_a_superseded_row(catalog, lake):
    write(lake / "0.parquet", id=[1, 2], version=[1, 1], score=[-0.0, 5.0], tags=[["a"], ["a"]])
    write(lake / "1.parquet", id=[1], version=[2], score=[9.0], tags=[["b"]])
    write(lake / "2.parquet", id=[3], version=[1], score=[7.0], tags=[["c"]])
    columns = [Temporal("id", "version"), Regular("score"), Exploded("tags", None, "tag")]
    index = catalog.create("t", sources=[lake], columns=columns)
    index.update()
    for predicate, rows, files in [("score = 0", [], "1"), ("array_contains(tags, 'a')", [2], "01")]:
        assert (ids(index.where(predicate).to_df()), read(index.where(predicate))) == (rows, files)


def test_a_decimal_past_the_longs_lets_nulls_pass(spark, catalog, lake):
    write(lake / "0.parquet", id=[1])
    write(lake / "1.parquet", id=pa.array([None], pa.int64()))
    index = catalog.create("t", sources=[lake], columns=[Regular("id")])
    index.update()
    for predicate in ("id < 9223372036854775807.5", "NOT id >= 9223372036854775808", "-9223372036854775809 < id"):
        assert_same(index.where(predicate).to_df(), spark.read.parquet(str(lake)).where(predicate))


def test_named_columns():
    assert named_columns("A.b = 'c' AND exists(d, E -> e > `f g`) AND h IN (SELECT i FROM j)") == {"a", "d", "f g", "h"}
    assert named_columns("a.b !> upper(c) OR exists(c, x -> x)") - {"or"} == {"a", "c"}
