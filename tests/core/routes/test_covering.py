"""Queries that included columns answer, on a lake that keeps changing, against plain Spark."""

import random
import subprocess
import sys
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core import IndexCatalog, Regular, Temporal, join
from airflow_provider_ariadne.core.engines.budget import Budget
from airflow_provider_ariadne.core.engines.spark import executors
from airflow_provider_ariadne.core.engines.spark.compat import is_connect
from airflow_provider_ariadne.core.engines.spark.reader import from_arrow
from airflow_provider_ariadne.core.jobs import queries
from airflow_provider_ariadne.core.jobs.job import Destination, JoinJob, KeyFile
from airflow_provider_ariadne.core.planning import planner
from airflow_provider_ariadne.core.planning.planner import COVERING_ON_EXECUTORS
from airflow_provider_ariadne.core.query import covered, executor, table_join
from airflow_provider_ariadne.core.query.lookup import lookup
from airflow_provider_ariadne.core.routes import covering
from airflow_provider_ariadne.core.routes.base import RouteError
from airflow_provider_ariadne.core.scan import spec_of
from tests.support.lakes import assert_same, bag, files_read, write
from tests.support.routes import has_join, preferring
from tests.support.spark import needs_spark_4

KEYS = pa.table({"id": [1, 1, 12, 25, 33, 41, 77, None], "tag": list("abcdefgh")})


def part(lake, name, ids):
    return write(
        lake / f"{name}.parquet",
        id=pa.array(ids, pa.int64()),
        code=[f"c{each}" for each in ids],
        place=[None if each == 25 else {"zip": each, "city": name} for each in ids],
        note=[name] * len(ids),
    )


@pytest.fixture(scope="module")
def live(spark, tmp_path_factory):
    """An index, with a file that has since changed, one that has gone, one that was taken out, and a new one."""
    root = tmp_path_factory.mktemp("covering")
    lake = root / "lake"
    for n, name in enumerate(["kept", "changed", "gone", "out"]):
        part(lake, name, [*range(10 * n, 10 * n + 10), 1, 25, None])
    columns = [Regular("id", include=["code", "place.zip"]), Regular("code", include="*")]
    catalog = IndexCatalog(root / "indexes", spark=spark)
    index = catalog.create("t", sources=[lake], columns=columns)
    index.update()
    part(lake, "changed", [12, 12, 41])
    (lake / "gone.parquet").unlink()
    index.delete_files(str(lake / "out.parquet"))
    part(lake, "new", [1, 77])
    return catalog, index, spark.read.parquet(*(str(lake / f"{name}.parquet") for name in ["kept", "changed", "new"]))


def names(plan):
    return [url.rpartition("/")[2].removesuffix(".parquet") for url in plan.files]


@pytest.mark.parametrize(
    "where", ["id = 1", "id BETWEEN 5 AND 30 AND place.zip <> 7", "code LIKE 'c1%'", "id > 3 AND code <> 'c5'"]
)
def test_equality_ranges_and_prefixes_read_only_the_files_that_are_not_covered(live, where):
    catalog, index, plain = live
    scan = index.select("id", "place.zip", "code").where(where)
    assert (scan.explain().route, names(scan.explain())) == ("covering", ["changed", "new"])
    assert_same(scan.to_df(), plain.where(where).select("id", "place.zip", "code"))
    frame, (plan,) = catalog.run_sql(f"SELECT id, code FROM ariadne.t WHERE {where.split(' AND place')[0]}", None)
    assert plan.route == "covering"
    assert_same(frame, plain.where(where.split(" AND place")[0]).select("id", "code"))


def test_the_plan_names_the_column_that_is_not_included(live):
    _, index, plain = live
    rows, plan = index.select("note", "place.zip").run_lookup({"id": [1]})
    assert plan.route == "pages"
    assert "doesn't include 'note'. include=['code', 'place.zip', 'note'] and update() would help" in str(plan)
    assert bag(rows) == bag(plain.where("id = 1").select("note", "place.zip").toArrow())
    assert index.select("place").explain({"id": [1]}).route == "pages"
    assert index.select("code").using("code").explain({"id": [1]}).route == "pages"


def test_locating_and_sampling_still_name_the_files(live):
    _, index, _ = live
    assert any(url.endswith("kept.parquet") for url in index.locate_files({"code": ["c3"]}))
    assert index.where("code = 'c3'").sample(5).count() == 1


@pytest.mark.parametrize(
    ("side", "how"),
    [*(("right", how) for how in ("inner", "left", "semi", "anti")), *(("left", how) for how in ("inner", "semi"))],
)
@preferring(COVERING_ON_EXECUTORS)
def test_executors_join_their_own_rows(spark, live, side, how):
    _, index, plain = live
    theirs, ours = from_arrow(spark, KEYS).repartition(2), plain.select("id", "code")
    frame, plan = index.select("id", "code").run_join(theirs, "id", how, side)
    assert_same(frame, theirs.join(ours, "id", how) if side == "right" else ours.join(theirs, "id", how))
    assert plan.route == "covering"
    if (side, how) != ("left", "semi"):
        assert not (has_join(frame) or files_read(frame))
        # On Connect, no join's result can be named through the other side.
        assert is_connect(spark) or frame.select(theirs["id"], theirs["tag"]).columns == ["id", "tag"]


@pytest.mark.parametrize("other", ["1 AS `a.b`", "NULL AS nothing", "array() AS empty", "struct(1 AS x, 2 AS X) AS s"])
@preferring(COVERING_ON_EXECUTORS)
def test_the_other_sides_odd_columns_pass_through_a_join_on_the_executors(spark, live, other):
    _, index, plain = live
    theirs = from_arrow(spark, KEYS).coalesce(1).selectExpr("id", other)
    frames = join(theirs, index.select("id", "code"), "id"), theirs.join(plain.select("id", "code"), "id")
    ours, expected = ((frame.dtypes, sorted(map(repr, frame.collect()))) for frame in frames)
    assert ours == expected


@needs_spark_4
def test_a_field_beside_a_variant_is_read_from_the_files(spark, tmp_path):
    lake = str(tmp_path / "lake")
    spark.sql("SELECT id, struct(id + 5 AS a, parse_json('1') AS v) AS s FROM range(0, 3, 1, 1)").write.parquet(lake)
    catalog = IndexCatalog(tmp_path / "indexes", spark=spark)
    index = catalog.create("t", sources=[lake], columns=[Regular("id", include=["s.a"])])
    index.update()
    assert index.select("s.a").lookup({"id": [1]}).to_pylist() == [{"a": 6}]


def test_too_many_latest_versions_make_the_chunks_smaller(catalog, lake, tmp_path, monkeypatch):
    write(lake / "0.parquet", id=range(8), at=[1] * 8, gone=[each == 5 for each in range(8)])
    catalog.create("t", sources=[lake], columns=[Temporal("id", "at", "gone", "*")]).update()
    monkeypatch.setattr(table_join, "_CHUNK_BUDGET", Budget(rows=3))
    write(tmp_path / "keys/0.parquet", id=range(8))
    keys, output = KeyFile(str(tmp_path / "keys"), {"id": "id"}), Destination(str(tmp_path / "out"))
    queries.join(catalog, JoinJob(index_name="t", keys=keys, output=output, how="inner"))
    assert sorted(pq.read_table(output.path)["id"].to_pylist()) == [0, 1, 2, 3, 4, 6, 7]
    assert len([*(tmp_path / "out").glob("*.parquet")]) > 1


@needs_spark_4
@preferring(COVERING_ON_EXECUTORS)
def test_a_sql_join_and_a_join_that_arrow_cannot_finish_scan_only_the_new_files(spark, live):
    catalog, index, plain = live
    theirs = from_arrow(spark, KEYS).selectExpr("id AS wanted", "make_interval(0, 1) AS period", "tag")
    theirs.createOrReplaceTempView("covering_keys")
    expected = plain.join(theirs, plain.id == theirs.wanted).select("code", "tag")
    by_sql = catalog.sql("SELECT code, tag FROM ariadne.t JOIN covering_keys ON id = wanted")
    for frame in by_sql, index.select("code").join(theirs, {"id": "wanted"}).select("code", "tag"):
        assert_same(frame, expected)
        assert not any(name.endswith("kept.parquet") for name in files_read(frame))


@preferring(COVERING_ON_EXECUTORS)
def test_without_python_on_the_executors_the_driver_looks_up_the_keys(spark, live, monkeypatch):
    _, index, plain = live
    monkeypatch.setattr(executors, "can_work", lambda *_: False)
    frame, plan = index.select("id", "code").run_join(theirs := from_arrow(spark, KEYS), "id")
    assert_same(frame, plain.select("id", "code").join(theirs, "id"))
    assert plan.route == "covering"
    assert "executors" not in plan.route_reason


@pytest.mark.parametrize("how", ["inner", "left", "anti"])
def test_a_task_joins_and_writes_a_chunk_at_a_time(spark, live, tmp_path, monkeypatch, how):
    catalog, _, plain = live
    monkeypatch.setattr(covering, "_CHUNK_BYTES", 1)
    monkeypatch.setattr(table_join, "_CHUNK_BUDGET", Budget(rows=3))
    (tmp_path / "keys").mkdir()
    pq.write_table(KEYS, tmp_path / "keys/0.parquet", row_group_size=3)
    write(tmp_path / "keys/1.parquet", id=[2, 99], late=[True, False])
    keys, output = KeyFile(str(tmp_path / "keys"), {"id": "id"}), Destination(str(tmp_path / "out"))
    result = queries.join(catalog, JoinJob(index_name="t", keys=keys, output=output, how=how, select=("code",)))
    theirs = spark.read.option("mergeSchema", True).parquet(keys.path)
    assert_same(spark.read.parquet(output.path), expected := theirs.join(plain.select("id", "code"), "id", how))
    assert (result.engine, result.rows) == ("arrow", expected.count())
    assert len([*(tmp_path / "out").glob("*.parquet")]) > 1


@pytest.mark.parametrize("seed", range(3))
def test_versions_give_the_same_rows_as_from_the_files(spark, tmp_path, seed):
    rng, lake = random.Random(seed), tmp_path / "lake"

    def column(count, values, type_=None):
        return pa.array(rng.choices(values, k=count), type_)

    def add(name):
        shop, id_, at = column(60, ["a", "b", None]), column(60, [*range(8), None]), column(60, range(9))
        write(lake / f"{name}.parquet", shop=shop, id=id_, at=at, gone=column(60, [False, False, True]), n=range(60))

    for name in "ac":
        add(name)
    key = Temporal(["shop", "id"], "at", "gone", "*")
    index = IndexCatalog(tmp_path / "indexes", spark=spark).create("t", sources=[lake], columns=[key])
    index.update()
    add("b")
    labels = pa.table({"shop": column(30, ["a", "b"]), "id": column(30, range(9)), "t": column(30, [*range(9), None])})
    calls = [
        lambda: index.with_source().lookup({"shop": ["a"]}),
        lambda: index.as_of(4).where("n % 3 > 0").lookup(labels.select(["shop", "id"])),
        lambda: index.all_versions().lookup({"shop": ["b"], "id": [1, 2]}),
        lambda: join(labels, index, ["shop", "id"], "left", as_of="t"),
    ]
    with preferring("pages"):
        expected = [bag(call()) for call in calls]
    assert [bag(call()) for call in calls] == expected
    assert names(index.explain({"shop": ["a"]})) == ["b"]
    scan = index.where("xxhash64(n) IS NOT NULL") if seed % 2 else index
    with preferring(COVERING_ON_EXECUTORS):
        frame = join(from_arrow(spark, labels), scan, ["shop", "id"], "left", as_of="t")
        assert bag(frame.toArrow()) == expected[-1]


@pytest.mark.parametrize("on", [["a", "b", "c"], ["c", "b"], ["b", "c"]])
def test_a_row_of_keys_stays_paired_beyond_a_composite_key(spark, catalog, lake, on):
    write(lake / "0.parquet", a=[1, 2, 2], b=[1, 2, 3], at=[1, 1, 1], c=["x", "y", "z"])
    index = catalog.create("t", sources=[lake], columns=[Temporal(("a", "b"), "at", include="*")])
    index.update()
    keys = pa.table({"a": [1, 2, 2], "b": [1, 2, 3], "c": ["y", "x", "z"]}).select(on)
    scan = index.all_versions() if "a" in on else index.all_versions().where("a IN (1, 2)")
    rows, plan = scan.run_lookup(keys)
    assert plan.route == "covering"
    assert_same(rows, spark.read.parquet(str(lake)).where("c = 'z'"))


def test_a_text_lake_answers_with_no_jvm_until_its_times_would_differ(spark, tmp_path):
    (lake := tmp_path / "lake").mkdir()
    (lake / "0.csv").write_text("id,name,at\n1,a,2024-01-01 10:00:00\n2,b,2024-01-02 10:00:00\n")
    catalog, options = IndexCatalog(tmp_path / "indexes", spark=spark), {"header": "true", "inferSchema": "true"}
    index = catalog.create("t", sources=[lake], format="csv", read_options=options, columns=[Regular("id", "*")])
    index.update()
    program = f"""
import sys
import polars as pl
from airflow_provider_ariadne.core import IndexCatalog
scan = IndexCatalog({str(tmp_path / "indexes")!r}).get("t").select("id", "name")
print(scan.select("name").lookup({{"id": [2]}}).to_pylist())
assert scan.to_polars().filter(pl.col("id") == 2).collect().rows() == [(2, "b")]
assert "pyspark" not in sys.modules"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[{'name': 'b'}]\n"
    zone = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        plain = spark.read.options(**options).csv(str(lake)).where("id = 2").toArrow()
        assert index.lookup({"id": [2]})["at"].to_pylist() == plain["at"].to_pylist()
        assert plain["at"].to_pylist() == [datetime(2024, 1, 2, 1, tzinfo=UTC)]
    finally:
        spark.conf.set("spark.sql.session.timeZone", zone)
    (lake / "1.csv").write_text("id,name,at\n2,c,2024-01-03 10:00:00\n")
    assert sorted(index.lookup({"id": [2]})["name"].to_pylist()) == ["b", "c"]


def test_few_keys_are_looked_up_on_the_driver(spark, live, monkeypatch):
    if is_connect(spark):
        pytest.skip("Only a classic session shows a bound on a plan's rows.")
    _, index, _ = live
    monkeypatch.setattr(covered, "LEAST_BYTES_FOR_EXECUTORS", 0)
    plans = [index.select("code").explain(spark.range(count)) for count in (10, 10_000)]
    assert [(plan.route, "executors" in plan.route_reason) for plan in plans] == [
        ("covering", False),
        ("covering", True),
    ]


@pytest.mark.parametrize(
    ("where", "is_in_doubt", "fails", "route", "probes"),
    [
        ("id IN (1, 12)", False, False, "covering", 0),
        ("id < 13", False, False, "covering", 0),
        ("id < 13", True, False, "covering", 1),
        ("id IN (1, 12)", False, True, "pages", 1),
        ("id < 13", True, True, "pages", 1),
    ],
)
def test_the_files_are_probed_once_and_only_if_they_may_be_read(
    live, monkeypatch, where, is_in_doubt, fails, route, probes
):
    def fail(*_):
        raise RouteError("it is broken")

    (_, index, plain), seen, probe = live, [], executor.probe
    monkeypatch.setattr(executor, "probe", lambda *given: seen.append(1) or probe(*given))
    if is_in_doubt:
        monkeypatch.setattr(planner, "_LEAST_COST_OF_FILES", 0)
    if fails:
        monkeypatch.setattr(covering.CoveringRoute, "read", fail)
    rows, plan = executor.run(spec_of(index.select("id", "code").where(where)), lookup)
    assert_same(rows, plain.select("id", "code").where(where).toArrow())
    assert (plan.route, len(seen)) == (route, probes)
