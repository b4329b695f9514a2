import gc
import time

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from airflow_provider_ariadne.core import (
    AriadneError,
    ColumnNotFoundError,
    Regular,
    Temporal,
    UnsupportedJoinTypeError,
    join,
)
from airflow_provider_ariadne.core.engines.spark import estimates
from airflow_provider_ariadne.core.keys import frames as join_keys
from airflow_provider_ariadne.core.probing import frames as frame_probe
from airflow_provider_ariadne.core.query import file_pairs
from tests.support.lakes import assert_same, files_read, ids, write


@pytest.fixture
def keys(spark):
    return spark.sql("SELECT * FROM VALUES (3L, 'a'), (3L, 'b'), (27L, 'c'), (999L, 'd'), (NULL, 'e') AS t(id, tag)")


@pytest.mark.parametrize("how", ["inner", "CROSS", "right", "Right_Outer", "left_semi", "semi"])
def test_index_on_the_left(spark, lake, files, index, keys, how):
    ours = index.join(keys, "id", how)
    assert_same(ours, spark.read.parquet(str(lake)).join(keys, "id", how.replace("CROSS", "inner")))
    assert files_read(ours) == {files[0], files[2]}


@pytest.mark.parametrize("how", ["inner", "left", "leftouter", "left_semi", "anti"])
def test_index_on_the_right(spark, lake, files, index, keys, how):
    ours = join(keys, index, ["id"], how)
    assert_same(ours, keys.join(spark.read.parquet(str(lake)), "id", how))
    assert files_read(ours) == {files[0], files[2]}


def test_joins_that_keep_unmatched_index_rows_are_refused(index, keys):
    for how in ("left", "full", "outer", "left_anti", "sideways"):
        with pytest.raises(UnsupportedJoinTypeError, match="inner, right, left_semi"):
            index.join(keys, "id", how)
    for how in ("right", "full_outer"):
        with pytest.raises(UnsupportedJoinTypeError):
            join(keys, index, "id", how)


def test_columns_of_other_names_and_unselected_keys(index, keys):
    renamed = keys.withColumnRenamed("id", "wanted")
    assert index.join(renamed, {"id": "wanted"}).columns == ["id", "name", "wanted", "tag"]
    assert index.select("name").join(renamed, {"id": "wanted"}).columns == ["name", "wanted", "tag"]
    assert index.select("name").join(keys, "ID").columns == ["id", "name", "tag"]
    semi = index.select("name").join(keys, "id", "left_semi")
    assert (semi.columns, ids(semi, "name")) == (["name"], ["n27", "n3"])


def test_unknown_columns_are_named(index, keys):
    with pytest.raises(ColumnNotFoundError, match="no column 'tag'. Its columns: id, name"):
        index.join(keys, "tag")
    with pytest.raises(ColumnNotFoundError, match="The DataFrame has no column 'name'"):
        index.join(keys, "name")


def test_misused_calls_say_what_to_do(spark, index, keys):
    stream = spark.readStream.format("rate").load()
    for call, advice in [
        (lambda: index.route(pa.table({"id": [1]}), "id"), "lookup"),
        (lambda: index.route(index, "id"), "to_df"),
        (lambda: index.join(keys, keys.id == 1), "index_column: df_column"),
        (lambda: index.join(stream, {"id": "value"}), "join_stream"),
        (lambda: index.join_stream(keys, "id", "inner", print), "streaming DataFrame"),
        (lambda: index.join_stream(stream, {"id": "value"}, "inner", "console"), "function as the sink"),
        (lambda: index.join_stream(stream, "id", "inner", print), "no column 'id'"),
        (lambda: index.append(stream), "foreachBatch"),
        (lambda: index.sample(2**31), "number of rows"),
    ]:
        with pytest.raises(AriadneError, match=advice):
            call()


def test_an_unindexed_column_joins_without_pruning(spark, files, index):
    names = spark.sql("SELECT 'n12' AS name")
    assert ids(index.join(names, "name")) == [12]
    plan = index.explain(names)
    assert plan.files == files
    assert "add_index('name')" in plan.columns["name"].reason


def test_several_columns_must_agree_on_one_probe_row(spark, catalog, lake):
    crossed = write(lake / "crossed.parquet", a=[1], b=["y"])
    wanted = write(lake / "wanted.parquet", a=[2], b=["y"])
    index = catalog.create("t", sources=[lake], columns=[Regular("a"), Regular("b")])
    index.update()
    pairs = spark.sql("SELECT * FROM VALUES (1, 'x'), (2, 'y') AS t(a, b)")
    assert files_read(index.join(pairs, ["a", "b"])) == {wanted}
    assert index.locate_files(pairs.toArrow()) == {wanted}
    assert index.locate_files({"a": [1, 2], "b": ["x", "y"]}) == {crossed, wanted}


def test_a_probe_that_changes_between_evaluations_is_evaluated_once(spark, index):
    drifting = spark.range(0, 1, 1, 1).select(
        F.expr("pmod(xxhash64(reflect('java.lang.System', 'nanoTime')), 50) AS id")
    )
    for _ in range(4):
        (row,) = index.join(drifting, "id", "right").collect()
        assert row.name == f"n{row.id}"


def test_probes_too_large_for_the_driver(monkeypatch, spark, lake, files, index):
    monkeypatch.setattr(join_keys, "DRIVER_KEYS", 8)
    late = write(lake / "late.parquet", id=[1000], name=["late"])
    many = spark.range(10).union(spark.range(49, 60)).union(spark.range(1000, 1001))
    ours = index.join(many, "id")
    assert_same(ours, spark.read.parquet(str(lake)).join(many, "id"))
    assert files_read(ours) == {files[0], files[4], late}
    monkeypatch.setattr(frame_probe, "MOST_SLICES", 2)
    assert "over 16 keys" in index.explain(many).columns["id"].reason


def test_a_large_probe_that_touches_every_file_stops_planning(monkeypatch, spark, index):
    monkeypatch.setattr(join_keys, "DRIVER_KEYS", 8)
    plan = index.explain(spark.range(0, 500, 5, 1))
    assert len(plan.files) == 5
    assert "stopped early" in plan.columns["id"].reason


@pytest.mark.parametrize(
    "spread, rows_worth_keeping, reason",
    [(50, 5000, "stopped early"), (10, 3000, "larger than this index"), (10, 5000, "2 of 5 files")],
)
def test_a_large_table_is_copied_only_if_pruning_can_pay(
    monkeypatch, tmp_path, spark, lake, files, index, spread, rows_worth_keeping, reason
):
    monkeypatch.setattr(estimates, "BYTES_ALWAYS_WORTH_READING", 0)
    monkeypatch.setattr(estimates, "ROWS_ALWAYS_WORTH_KEEPING", rows_worth_keeping)
    path = write(tmp_path / "facts.parquet", id=[n % spread for n in range(3000)] + [45], n=range(3001))
    ours, plan = index.run_join(spark.read.parquet(path), "id")
    assert_same(ours, spark.read.parquet(str(lake)).join(spark.read.parquet(path), "id"))
    assert reason in plan.columns["id"].reason
    assert files_read(ours) == ({files[0], files[4]} if plan.columns["id"].pruned else {*files, path})


def test_cached_frames_stay_cached(spark, catalog, index):
    keys, everything = spark.range(3).cache(), index.to_df().cache()
    keys.createOrReplaceTempView("cached_keys")
    assert ids(index.join(keys, "id")) == ids(catalog.sql("SELECT * FROM ariadne.t JOIN cached_keys USING (id)"))
    assert catalog.sql("SELECT * FROM ariadne.t").count() == 50
    assert (keys.storageLevel.useMemory, everything.storageLevel.useMemory) == (True, True)
    everything.unpersist()
    spark.catalog.dropTempView("cached_keys")


def test_using_and_indexed_only(lake, files, index, keys):
    late = write(lake / "late.parquet", id=[3], name=["late"])
    assert files_read(index.using().join(keys, "id")) == {*files, late}
    assert files_read(index.using("id").join(keys, "id")) == {files[0], files[2], late}
    assert files_read(index.indexed_only().join(keys, "id")) == {files[0], files[2]}


def test_no_matching_file_gives_no_rows_with_the_right_columns(spark, lake, index):
    absent = spark.range(900, 901)
    assert_same(join(absent, index, "id", "left"), absent.join(spark.read.parquet(str(lake)), "id", "left"))
    assert index.join(absent.limit(0), "id").count() == 0


def test_route_pairs_each_row_with_its_files(lake, files, index, keys):
    late = write(lake / "late.parquet", id=[5], name=["late"])
    routed = {(row.tag, row.file) for row in index.route(keys, "id").collect()}
    assert routed == {("a", files[0]), ("b", files[0]), ("c", files[2])} | {(tag, late) for tag in "abcd"}


def test_route_does_not_count_rows_with_a_null_key_towards_its_limit(monkeypatch, set_conf, spark, files, index):
    monkeypatch.setattr(file_pairs, "DRIVER_KEYS", 4)
    # Spark's first hash map would put a few keys with no NULL ahead of all the others.
    set_conf("spark.sql.codegen.aggregate.map.twolevel.enabled", "false")
    index.add_index("name")
    index.update()
    keys = spark.sql("SELECT id, IF(id IN (3, 27, 44), concat('n', id), NULL) AS name FROM range(0, 50, 1, 1)")
    routed = {(row.id, row.file) for row in index.route(keys, ["id", "name"]).collect()}
    assert routed == {(3, files[0]), (27, files[2]), (44, files[4])}


def test_sample_reads_few_files(index):
    assert [(frame.count(), len(files_read(frame))) for frame in map(index.sample, (4, 25, 99))] == [
        (4, 1),
        (25, 3),
        (50, 5),
    ]


def test_a_stream_sees_files_that_arrive_between_batches(spark, tmp_path, lake, index):
    out = str(tmp_path / "out")
    write(tmp_path / "in" / "1.parquet", id=[3, 70])
    stream = spark.readStream.schema("id long").parquet(str(tmp_path / "in"))
    writer = index.join_stream(stream, "id", "inner", lambda rows, _: rows.write.mode("append").parquet(out))
    query = writer.option("checkpointLocation", str(tmp_path / "checkpoint")).start()
    try:
        query.processAllAvailable()
        write(lake / "late.parquet", id=[70], name=["late"])
        write(tmp_path / "2.parquet", id=[70])
        (tmp_path / "2.parquet").rename(tmp_path / "in" / "2.parquet")
        query.processAllAvailable()
    finally:
        query.stop()
    assert ids(spark.read.parquet(out), "name") == ["late", "n3"]


def test_stored_keys_are_freed_with_their_dataframes(spark, catalog, index):
    if not hasattr(spark, "_jsc"):
        pytest.skip("Only a classic session shows what it stores.")

    def stored():
        return {each.id() for each in spark._jsc.sc().getRDDStorageInfo()}

    before = stored()
    results = [index.join(spark.range(3), "id"), catalog.sql("SELECT * FROM ariadne.t JOIN range(3) USING (id)")]
    assert [ids(each) for each in results] == [[0, 1, 2]] * 2
    assert stored() - before
    del results
    for _ in range(100):
        gc.collect(), spark._jvm.System.gc(), time.sleep(0.1)
        if not stored() - before:
            break
    assert not stored() - before


def test_a_filter_of_latest_versions_does_not_copy_a_large_table(monkeypatch, tmp_path, spark, catalog, lake, files):
    monkeypatch.setattr(estimates, "BYTES_ALWAYS_WORTH_READING", 0)
    index = catalog.create("latest", sources=[lake], columns=[Temporal("id", "name")])
    index.update()
    path = write(tmp_path / "facts.parquet", id=[n % 50 for n in range(3000)], n=range(3000))
    ours = index.where("id = 7").join(spark.read.parquet(path), "id")
    assert (ours.count(), files_read(ours)) == (60, {files[0], path})
