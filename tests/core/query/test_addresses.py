"""Blocks and pages, with sizes shrunk so that small files have many of both."""

import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

from airflow_provider_ariadne.core import Bloom, Computed, CorruptIndexError, Exploded, Range, Regular, Temporal, join
from airflow_provider_ariadne.core.engines.budget import Budget
from airflow_provider_ariadne.core.engines.spark.compat import is_spark_3
from airflow_provider_ariadne.core.lake import files as lake_files
from airflow_provider_ariadne.core.query import executor
from airflow_provider_ariadne.core.segments import addresses
from airflow_provider_ariadne.core.storage.local import LocalStore
from tests.support.lakes import assert_same, files_read, ids

ROWS = 3000


@pytest.fixture(autouse=True)
def tiny_blocks(monkeypatch, small_blocks):
    monkeypatch.setattr(addresses, "BLOCK_ROWS", 16)
    # Executors wouldn't see these patches. Without them, engine="spark" takes the row numbers from Spark's reader.
    monkeypatch.setattr("airflow_provider_ariadne.core.engines.spark.executors.can_work", lambda *_: False)


def paged(path, **columns):
    options = {"row_group_size": 1000, "data_page_size": 200, "write_batch_size": 25, "use_dictionary": False}
    pq.write_table(pa.table(columns), path, **options)
    return str(path)


@pytest.fixture
def files(lake):
    rng = random.Random(0)
    return [
        paged(
            lake / f"{n}.pq",
            id=rng.sample(range(n, 3 * ROWS, 3), ROWS),
            k=[
                rng.choice([rng.randrange(4000), rng.randrange(4000), rng.randrange(4000), 7, None])
                for _ in range(ROWS)
            ],
            at=[rng.choice([None, *range(3)]) for _ in range(ROWS)],
            row=range(n * ROWS, (n + 1) * ROWS),
            tags=[[f"t{rng.randrange(9000)}" for _ in range(rng.randrange(3))] for _ in range(ROWS)],
        )
        for n in range(3)
    ]


KINDS = {
    "exact": (Regular("k"), "k", [3, 7, 500, 3999]),
    "bloom": (Bloom("k"), "k", [3, 500, 3999]),
    "range": (Range("row"), "row", [0, 999, 4500]),
    "temporal": (Temporal("k", "at"), "k", [3, 7, 500, 3999]),
    "computed": (Computed("twice", "id * 2"), "twice", [0, 10, 17998]),
    "exploded": (Exploded("tags", None, "tag"), "tag", ["t1", "t500", "t8000"]),
}


@pytest.mark.parametrize(
    "kind, engine",
    [*((kind, "auto") for kind in KINDS), ("exact", "spark"), ("temporal", "spark"), ("exploded", "spark")],
)
def test_every_kind_gives_sparks_rows_from_fewer_bytes(spark, catalog, lake, files, kind, engine):
    spec, name, values = KINDS[kind]
    index = catalog.create("t", sources=[lake], columns=[spec])
    index.update(engine)
    plain = spark.read.parquet(str(lake))
    if kind == "temporal":
        rank = F.row_number().over(Window.partitionBy("k").orderBy(F.desc_nulls_last("at"), F.desc("row")))
        plain = plain.withColumn("n", rank).where("n = 1 OR k IS NULL").drop("n")
    derived = {"computed": F.col("id") * 2, "exploded": F.explode("tags")}
    plain = plain.withColumn(name, derived[kind]) if kind in derived else plain
    expected, keys = plain.where(F.col(name).isin(values)).toArrow(), spark.createDataFrame(pa.table({name: values}))
    assert_same(index.lookup({name: values}), expected)
    joined, plan = index.run_join(keys, name, "left_semi")
    assert_same(joined.select(*expected.column_names), expected)
    assert (plan.is_handed_over, files_read(joined)) == (True, set())
    assert index.explain({name: values[:1]}).bytes_read < plan.bytes_total / 6
    assert index.verify().problems == []


@pytest.fixture
def index(catalog, lake, files):
    index = catalog.create("t", sources=[lake], columns=["id", "k"])
    index.update()
    return index


def test_explain_gives_the_bytes_that_are_fetched(monkeypatch, index):
    fetched, read = [], LocalStore.read_ranges

    def spy(self, file, starts, buffers):
        fetched.extend(map(len, buffers))
        return read(self, file, starts, buffers)

    monkeypatch.setattr(LocalStore, "read_ranges", spy)
    _, plan = index.select("row").run_lookup({"id": [5, 4000]})
    assert "It fetches pages of 2 file(s)" in str(plan)
    most = index.select("row").explain({"id": [5, 4000]}).bytes_read
    assert most / 2 <= sum(fetched) == plan.bytes_read <= most < plan.bytes_total / 100
    assert {task.method for task in index.explain({"k": 7}).tasks} == {"scan"}


def test_columns_intersect_their_blocks(index):
    one = index.select("id", "k").limit(1).lookup({"k": 7})
    (task,) = index.explain(one).tasks
    assert (task.ranges[:, 1] - task.ranges[:, 0]).tolist() == [16]


def test_where_and_sql_get_fetched_rows(spark, catalog, lake, index):
    spark.read.parquet(str(lake)).createOrReplaceTempView("plain")
    spark.range(0, 9000, 1500).createOrReplaceTempView("wanted")
    for text in (
        "SELECT row FROM {} WHERE id IN (5, 6) AND at IS NOT NULL",
        "SELECT count(*), max(size(tags)) FROM {} JOIN wanted USING (id)",
        "SELECT hash(*) FROM {} WHERE id BETWEEN 10 AND 14",
        "SELECT c FROM {} AS t(a, b, c, d, e) JOIN wanted ON id = a WHERE a = 1500",
        "SELECT w.id, t.* FROM wanted w LEFT JOIN {} t ON t.k = w.id",
    ):
        ours, (plan,) = catalog.run_sql(text.format("ariadne.t"))
        assert_same(ours, spark.sql(text.format("plain")))
        assert plan.is_handed_over or "t(a" in text
    for predicate in ["id < 9 AND `AT` = 1"] + ([] if is_spark_3() else ["id < 9 AND hash(*) % 2 = 0"]):
        ours = index.select("row").where(predicate).to_df()
        assert_same(ours, spark.table("plain").where(predicate).select("row"))
        assert files_read(ours) == set()


def test_a_query_that_asks_for_file_names_scans_the_files(catalog, files, index):
    named = catalog.sql("SELECT input_file_name() FROM ariadne.t WHERE id = 3").first()[0]
    assert named.endswith(files[0])
    assert ids(index.where("id = 3 AND input_file_name() LIKE '%0.pq'").to_df()) == [3]


def test_a_large_answer_is_left_to_sparks_scan(monkeypatch, spark, lake, files, index):
    monkeypatch.setattr(executor, "HANDED_OVER", Budget(10**6, 100))
    keys = spark.range(0, 90, 3)
    ours, plan = index.run_join(keys, "id", "left", "right")
    assert_same(ours, keys.join(spark.read.parquet(str(lake)), "id", "left"))
    assert (plan.is_handed_over, files_read(ours), plan.bytes_read) == (
        False,
        {files[0]},
        Path(files[0]).stat().st_size,
    )


def test_keys_of_another_type_still_match_a_new_file(spark, catalog, lake):
    paged(lake / "a.pq", code=[str(n) for n in range(ROWS)])
    index = catalog.create("t", sources=[lake], columns=["code"])
    index.update()
    paged(lake / "b.pq", code=["007"])
    assert ids(index.join(spark.range(7, 8), {"code": "id"}), "code") == ["007", "7"]


def test_limit_stops_the_read(monkeypatch, index):
    opened, read = set(), LocalStore.read_ranges
    monkeypatch.setattr("airflow_provider_ariadne.core.routes.pages.workers", lambda _: 1)
    monkeypatch.setattr(
        LocalStore, "read_ranges", lambda self, file, *rest: (opened.add(file), read(self, file, *rest))[1]
    )
    assert (len(index.limit(3).lookup({"k": 7})), len(opened)) == (3, 1)
    assert (index.limit(3).to_df().count(), len(index.limit(0).lookup({"k": 7}))) == (3, 0)


def test_all_versions_say_where_they_lie(spark, catalog, lake, files):
    index = catalog.create("t", sources=[lake], columns=[Temporal("k", "at")])
    index.update()
    source = (
        F.regexp_replace("_metadata.file_path", "^file:", "").alias("_file"),
        F.col("_metadata.row_index").alias("_row"),
    )
    expected, scan = (
        spark.read.parquet(str(lake)).where("k IN (3, 7, 500)").select("k", *source),
        index.all_versions().with_source().select("k"),
    )
    assert_same(scan.lookup({"k": [3, 7, 500]}), expected)
    for each in (scan, scan.using()):
        assert_same(each.where("k IN (3, 7, 500)").to_df(), expected)


def test_page_maps_are_checked_kept_and_vacuumed(catalog, lake, files, index):
    (blob,) = Path(index.url).glob("data/*.pages")
    index.compact(), index.vacuum(0)
    whole = blob.read_bytes()
    blob.write_bytes(whole[:20] + bytes([whole[20] ^ 1]) + whole[21:])
    with pytest.raises(CorruptIndexError, match="checksum"):
        index.lookup({"id": range(3)})
    assert "fails its checksum" in index.verify().problems[0]
    index.update(rebuild=True), index.vacuum(0)
    assert (blob.exists(), index.verify().ok, ids(index.lookup({"id": range(3)}))) == (False, True, [0, 1, 2])


def test_files_indexed_whole_say_that_a_rebuild_would_refine_them(monkeypatch, catalog, lake, files):
    with monkeypatch.context() as before:
        before.setattr(lake_files, "LEAST_ADDRESSED_BYTES", 2**40)
        index = catalog.create("t", sources=[lake], columns=["id"])
        index.update()
    assert ("rebuild=True" in str(index.explain({"id": 5})), index.verify().ok) == (True, True)
    index.update(rebuild=True)
    assert "rebuild" not in str(index.explain({"id": 5}))


@pytest.mark.parametrize("how", ["inner", "left", "left_semi", "left_anti"])
def test_a_few_local_keys_join_with_no_shuffle(spark, lake, index, how):
    keys = spark.createDataFrame(pa.table({"id": [5, 4000, -1, None]}))
    ours = join(keys, index, "id", how)
    assert_same(ours, keys.join(spark.read.parquet(str(lake)), "id", how))
    if not keys.isLocal():
        pytest.skip("Spark Connect has no local DataFrames.")
    ours.createOrReplaceTempView("joined")
    plan = spark.sql("EXPLAIN SELECT * FROM joined").first()[0]
    assert ("Exchange" if how in ("inner", "left") else "Exchange hash") not in plan
