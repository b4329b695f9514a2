"""Paths, partitions and Parquet files on which Spark and Arrow would otherwise differ."""

import os
from datetime import UTC, date, datetime
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core import (
    FilesChangedError,
    IndexCatalog,
    InvalidArgumentError,
    Regular,
    SourceNotFoundError,
    UnreadableFileError,
    UnsupportedSourceError,
)
from airflow_provider_ariadne.core.routes.pages import PagesRoute
from tests.support.lakes import assert_same, bag, files_read, ids, numbered, write

both_engines = pytest.mark.parametrize("engine", ["arrow", "spark"])


def build(catalog, *sources, engine="auto", column="id", **arguments):
    index = catalog.create("t", sources=sources, columns=[Regular(column)], **arguments)
    index.update(engine)
    return index


def assert_engines_agree(index):
    everything = index.to_df().toArrow()
    assert_same(index.lookup({"id": everything["id"]}), everything)
    return everything


@both_engines
def test_names_with_glob_and_url_characters(spark, catalog, tmp_path, engine):
    lake = tmp_path / "sales [2024] 100%"
    names = ["a[1].pq", "a1.pq", "b*.pq", "c{x,y}.pq", "d\\e.pq", "f g+h,é#1?.pq", "%41.pq", "k=v [1]/it's.pq"]
    files = [write(lake / name, id=[n]) for n, name in enumerate(names)]
    index = build(catalog, lake, engine=engine)
    for n in (0, 4, 7):
        assert files_read(index.join(spark.range(n, n + 1), "id")) == {files[n]}
    assert [index.locate_files({"id": n}) for n in range(8)] == [{file} for file in files]
    assert ids(assert_engines_agree(index)) == list(range(8))


@both_engines
def test_files_that_spark_skips_are_skipped(catalog, lake, engine):
    kept = write(lake / "a.parquet", id=[1])
    no_keys = write(lake / "no_keys.parquet", id=pa.array([], pa.int64()))
    for name in ("_x.parquet", ".x.parquet", "x._COPYING_", "_temporary/0/x.parquet"):
        write(lake / name, id=[1])
    (lake / "empty.parquet").touch()
    index = build(catalog, lake, lake, f"file://{lake}/", engine=engine)
    index.add_file(kept)
    assert index.files() == [kept, no_keys]
    assert index.pending().is_empty
    assert ids(assert_engines_agree(index)) == [1]


def test_globs_choose_files_and_folders(catalog, lake):
    files = [write(lake / name, id=[1]) for name in ("a/x.pq", "b/deep/y.pq", "c/x.pq", "d/x.pq", "d/x.bak")]
    assert build(catalog, f"{lake}/{{a,b}}", f"{lake}/[d]/*.pq").files() == [files[0], files[1], files[3]]


@both_engines
def test_hive_partitions_keep_their_types_in_any_subset(spark, catalog, lake, engine):
    for n, folder in enumerate(
        ["code=01/day=2024-01-01", "code=x%3Ay/day=2024-01-02", "code=__HIVE_DEFAULT_PARTITION__/day=2024-01-02"]
    ):
        write(lake / folder / "a.parquet", id=[n], code=["overridden"])
    index = build(catalog, lake, engine=engine)
    index.add_index("day")
    index.update(engine)
    assert_same(assert_engines_agree(index), spark.read.parquet(str(lake)))
    assert bag(index.join(spark.range(1), "id")) == bag(
        pa.table({"id": [0], "code": ["01"], "day": [date(2024, 1, 1)]})
    )
    assert ids(index.lookup({"day": date(2024, 1, 2)})) == [1, 2]
    assert index.locate_files({"code": "x:y"}) == {str(lake / "code=x%3Ay/day=2024-01-02/a.parquet")}


def test_mixed_layouts_and_several_roots(catalog, tmp_path):
    places = ["one/a.pq", "one/p=1/a.pq", "one/plain/a.pq", "one/p=2/sub/a.pq", "one/p=3/sub/q=z/a.pq", "two/p=4/a.pq"]
    for n, place in enumerate(places):
        write(tmp_path / place, id=[n])
    everything = assert_engines_agree(build(catalog, tmp_path / "one", tmp_path / "two")).sort_by("id")
    assert everything["p"].to_pylist() == [None, 1, None, 2, 3, 4]
    assert everything["q"].to_pylist() == [None, None, None, None, "z", None]


def test_a_partition_value_that_does_not_fit_a_given_type_is_an_error(catalog, lake):
    write(lake / "p=1/a.pq", id=[1])
    index = build(catalog, lake, schema="id BIGINT, p INT")
    write(lake / "p=x/a.pq", id=[1])
    with pytest.raises(UnreadableFileError, match="p=x doesn't fit the type integer"):
        index.lookup({"id": 1})


@both_engines
def test_columns_match_without_case_and_types_widen(catalog, lake, engine):
    write(
        lake / "a.pq",
        id=[1],
        s=[{"x": 1, "y": [{"z": 1}]}],
        note=["a"],
        _metadata=["m"],
        m=pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int64())),
    )
    narrow = pa.struct({"Y": pa.list_(pa.struct({"Z": pa.int8()}))})
    write(
        lake / "b.pq",
        ID=pa.array([2, 3], pa.uint8()),
        S=pa.array([{"Y": [{"Z": 2}]}, None], narrow),
        note=[None, None],
        m=pa.array([[("k", 2)], None], pa.map_(pa.string(), pa.int32())),
    )
    write(lake / "c.pq", id=[4], note=pa.array(["c"]).dictionary_encode())
    everything = assert_engines_agree(build(catalog, lake, engine=engine)).sort_by("id")
    assert everything["s"].to_pylist() == [{"x": 1, "y": [{"z": 1}]}, {"x": None, "y": [{"z": 2}]}, None, None]
    assert everything["note"].to_pylist() == ["a", None, None, "c"]


@both_engines
def test_nested_and_oddly_named_columns(spark, catalog, lake, engine):
    files = [write(lake / f"{n}.pq", {"user": [{"id": n}, None], "a.b `c'": [n, n]}) for n in range(2)]
    index = build(catalog, lake, engine=engine, column="user.id")
    index.add_index("a.b `c'")
    index.update(engine)
    assert files_read(index.join(spark.range(1, 2), {"user.id": "id"})) == {files[1]}
    assert index.select("USER.id").lookup({"user.id": 1}).to_pydict() == {"id": [1]}
    odd = index.join(spark.range(1).toDF("a.b `c'"), "a.b `c'")
    assert (odd.count(), files_read(odd)) == (2, {files[0]})


@both_engines
def test_int96_outside_the_nanosecond_range(catalog, lake, engine):
    moments = [datetime(1000, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)]
    pq.write_table(
        pa.table({"id": [0, 1], "at": moments}), lake / "a.pq", use_deprecated_int96_timestamps=True, store_schema=False
    )
    index = build(catalog, lake, engine=engine, column="at")
    assert assert_engines_agree(index)["at"].to_pylist() == moments
    assert ids(index.lookup({"at": moments[:1]})) == [0]


def test_files_in_the_old_calendar_are_left_to_spark(spark, set_conf, catalog, lake):
    set_conf("spark.sql.parquet.datetimeRebaseModeInWrite", "LEGACY")
    spark.sql("SELECT 1 AS id, DATE'1000-01-01' AS day").write.mode("append").parquet(str(lake))
    index = catalog.create("t", sources=[lake], columns=[Regular("day")])
    with pytest.raises(InvalidArgumentError, match="old calendar"):
        index.update("arrow")
    assert index.update().engine == "spark"
    assert index.lookup({"day": date(1000, 1, 1)}).to_pydict() == {"id": [1], "day": [date(1000, 1, 1)]}


@pytest.mark.parametrize(
    "name, columns, cause",
    [
        ("b.pq", {"id": [300]}, "'id' is long, but the index's schema has byte"),
        ("b.pq", {"at": pa.array([1], pa.timestamp("ns"))}, "nanosecond"),
        ("b:c.pq", {"id": pa.array([1], pa.int8())}, "colon"),
    ],
)
def test_files_that_spark_would_misread_or_refuse(catalog, lake, name, columns, cause):
    index = build(catalog, lake, schema="id TINYINT, at TIMESTAMP_NTZ")
    write(lake / name, columns)
    for call in (index.to_df, lambda: index.lookup({"id": 44}), index.update):
        with pytest.raises(UnreadableFileError, match=cause):
            call()


@both_engines
def test_a_bad_file_does_not_block_the_rest(set_conf, catalog, lake, engine):
    set_conf("spark.sql.files.ignoreCorruptFiles", "true")
    files = numbered(lake, 4)
    index = catalog.create("t", sources=[lake], columns=[Regular("id")])
    (lake / "f1.parquet").write_bytes(b"not parquet")
    with open(files[2], "r+b") as file:
        file.seek(4)
        file.write(b"\xff" * 40)
    for _ in range(2):
        with pytest.raises(UnreadableFileError, match="delete_files") as raised:
            index.update(engine)
        assert sorted(raised.value.files) == index.pending().unreadable == files[1:3]
    assert (index.stats().file_count, index.stats().version, index.pending().added) == (2, 2, [])
    with pytest.raises(UnreadableFileError, match="f1.parquet"):
        index.lookup({"id": 0})
    write(files[1], id=[10])
    assert index.pending().changed == [files[1]]
    assert index.delete_files(files[2]) == 1
    assert index.update(engine).files_added == 1
    assert ids(index.lookup({"id": [0, 10, 20, 30]})) == [0, 10, 30]


def test_a_cached_frame_does_not_serve_old_rows(spark, catalog, lake):
    path = write(lake / "a.pq", id=[1])
    index = build(catalog, lake)
    cached = index.to_df().cache(), spark.read.parquet(path).cache()
    assert [frame.count() for frame in cached] == [1, 1]
    write(path, id=[2])
    assert ids(index.to_df()) == [2]
    spark.catalog.clearCache()


def test_a_rewrite_that_keeps_size_and_mtime_is_seen(catalog, lake):
    path = write(lake / "a.pq", id=[1])
    index, before = build(catalog, lake), os.stat(path)
    write(path, id=[2])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.stat(path).st_size == before.st_size
    assert ids(index.lookup({"id": [1, 2]})) == [2]


def test_a_lookup_starts_again_when_a_file_changes_under_it(monkeypatch, catalog, lake):
    files = numbered(lake, 2)
    index, fetch = build(catalog, lake), PagesRoute.read

    def move_the_key_then_fetch(*arguments):
        monkeypatch.undo()
        write(files[0], id=[99], name=["x"])
        write(files[1], id=[3], name=["moved"])
        return fetch(*arguments)

    monkeypatch.setattr(PagesRoute, "read", move_the_key_then_fetch)
    assert ids(index.lookup({"id": 3}), "name") == ["moved"]


def test_many_paths_leave_the_session_as_it_was(spark, catalog, lake):
    numbered(lake, 40, 1)
    assert build(catalog, lake).to_df().count() == 40
    assert spark.conf.get("spark.sql.sources.parallelPartitionDiscovery.threshold") == "32"


def test_what_has_vanished_is_an_error_until_confirmed(catalog, tmp_path, lake):
    path, single = write(lake / "a.pq", id=[1]), write(tmp_path / "single.pq", id=[2])
    index = build(catalog, lake)
    index.add_file(single)
    for gone in (path, single):
        os.unlink(gone)
        for call in (index.update, index.pending, lambda: index.lookup({"id": 5})):
            with pytest.raises(SourceNotFoundError, match="delete_files"):
                call()
        assert index.delete_files(gone) == 1
    assert ids(index.lookup({"id": [1, 2]})) == []


def test_a_source_that_never_held_files_is_empty(spark, catalog, tmp_path):
    (tmp_path / "later").mkdir()
    index = build(catalog, tmp_path / "later")
    assert (index.locate_files({"id": 1}), len(index.lookup({"id": 1}))) == (set(), 0)
    assert (index.join(spark.range(2), "id", "right").count(), index.to_df().count()) == (2, 0)
    write(tmp_path / "later" / "a.pq", id=[1], name=["first"])
    assert index.lookup({"id": 1}).to_pylist() == [{"id": 1, "name": "first"}]
    assert index.update().files_added == 1


def test_the_storage_path_may_be_inside_a_source_under_a_hidden_name(spark, catalog, tmp_path):
    path = write(tmp_path / "a.pq", id=[1])
    with pytest.raises(InvalidArgumentError, match=f"Use {tmp_path}/_indexes"):
        build(catalog, tmp_path)
    index = build(IndexCatalog(tmp_path / "_indexes"), tmp_path)
    assert ids(spark.read.parquet(str(tmp_path))) == [1]
    assert (index.files(), index.pending().is_empty) == ([path], True)


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/x", "_spark_metadata/0", "metadata/v1.metadata.json"])
def test_the_raw_files_of_tables_and_streaming_sinks_are_refused(catalog, tmp_path, lake, log):
    write(lake / "data" / "a.pq", id=[1])
    earlier = catalog.create("earlier", sources=[lake])
    write(lake / log, id=[1])
    as_files = partial(catalog.create, "t", format="parquet", sources=[lake])
    for call in (earlier.update, as_files, lambda: build(catalog, lake / "data")):
        with pytest.raises(UnsupportedSourceError, match="dead rows"):
            call()


def test_bad_first_files_are_recorded_and_do_not_hide_a_good_one(catalog, lake):
    for n in range(70):
        (lake / f"{n:02d}.pq").write_text("not parquet")
    index = catalog.create("t", sources=[lake], columns=[Regular("id")])
    with pytest.raises(UnreadableFileError, match="70 file"):
        index.update()
    assert (index.pending().added, len(index.pending().unreadable)) == ([], 70)
    write(lake / "01.pq", id=[1])
    with pytest.raises(UnreadableFileError, match="69 file"):
        index.update()
    index.delete_files(*index.pending().unreadable)
    assert ids(index.lookup({"id": 1})) == [1]


def test_a_name_that_is_not_utf8_is_refused(catalog, lake):
    index = build(catalog, lake, schema="id BIGINT")
    write(lake / os.fsdecode(b"\xff.pq"), id=[1])
    with pytest.raises(UnreadableFileError, match="not UTF-8"):
        index.update()


def test_a_forgotten_format_is_named(catalog, lake):
    (lake / "orders.csv").write_text("id\n1\n")
    with pytest.raises(UnreadableFileError, match="create it with format csv"):
        build(catalog, lake)


def test_an_object_that_changes_and_changes_back_is_not_taken_for_bad(monkeypatch, catalog, lake):
    path = write(lake / "a.pq", id=[1])
    index = catalog.create("t", sources=[lake], columns=[Regular("id")])

    def refuse_the_old_etag(file, *_):
        raise FilesChangedError(file.url)

    with monkeypatch.context() as faulty:
        faulty.setattr(catalog.storage, "open", refuse_the_old_etag)
        assert index.update().files_added == 0
    assert index.pending().added == [path]
