"""Files that break, grow, vanish and come back."""

import logging
import os
import threading
import time
from datetime import timedelta

import pyarrow as pa
import pytest

from airflow_provider_ariadne.core import (
    Bloom,
    IndexCatalog,
    InvalidArgumentError,
    LimitExceededError,
    SourceNotFoundError,
    Temporal,
    UnreadableFileError,
)
from airflow_provider_ariadne.core.engines import budget as engines
from airflow_provider_ariadne.core.engines.spark import rows as spark_rows
from airflow_provider_ariadne.core.query import frame_join
from airflow_provider_ariadne.core.storage.local import LocalStore
from tests.support.lakes import ids, write


def test_a_good_delivery_ends_a_files_time_out(catalog, lake, index):
    (lake / "late.parquet").write_text("half")
    with pytest.raises(UnreadableFileError, match="delete_files"):
        index.update()
    assert index.delete_files(lake / "late.parquet") == 1
    os.chmod(lake / "late.parquet", 0o600)
    assert (index.update().files_added, catalog.describe("t").files_taken_out) == (0, [str(lake / "late.parquet")])
    write(lake / "late.parquet", id=[70], name=["late"])
    assert ids(index.lookup({"id": 70})) == [70]
    assert (index.update().files_added, catalog.describe("t").files_taken_out) == (1, [])


@pytest.mark.parametrize("glob", ["**/manifest", "{manifest,day=*/manifest}", "{lake}/**/manifest"])
def test_excluded_paths_are_never_data(catalog, lake, glob):
    (lake / "day=1").mkdir()
    (lake / "day=1" / "a.json").write_text('{"id": 1}\n')
    for folder in (lake, lake / "day=1"):
        (folder / "manifest").write_text('{"entries": [{"url": "a.json"}]}\n')
    index = catalog.create("t", format="json", sources=[lake], columns=["id"])
    index.update()
    glob = glob.replace("{lake}", str(lake))
    catalog.create("t", exclude=[glob])
    assert index.to_df().toArrow().to_pylist() == [{"id": 1, "day": 1}]
    assert (catalog.describe("t").exclude, len(index.files()), index.pending().is_empty) == ([glob], 1, True)


def test_sync_makes_the_stored_definition_the_given_one(tmp_path, catalog, lake, files):
    other = write(tmp_path / "other" / "a.pq", id=[3], name=["other"])
    index = catalog.create("t", sources=[lake, tmp_path / "other"], exclude="f0.*", columns=["id", "name"])
    index.update()
    with pytest.raises(InvalidArgumentError, match="sync=True"):
        catalog.create("t", columns=[Bloom("id")])
    for _ in ("changed", "repeated"):
        catalog.create("t", sources=[lake], columns=[Bloom("id")], sync=True)
    summary = catalog.describe("t")
    assert (summary.sources, summary.exclude, summary.columns, summary.version) == (
        [str(lake)],
        [],
        {"bloom": ["id"]},
        3,
    )
    assert (ids(index.lookup({"id": 3}), "name"), index.has_file(other)) == (["n3"], False)
    index.update()
    assert index.locate_files({"id": 3}) == {files[0]}


@pytest.mark.parametrize("source", ["ordres", "orders/*.parqet"])
def test_a_mistyped_source_fails_queries_and_upkeep_waits(caplog, tmp_path, spark, catalog, source):
    write(tmp_path / "orders" / "a.parquet", id=[1])
    with caplog.at_level(logging.WARNING):
        index = catalog.create("t", sources=[tmp_path / source], columns=["id"])
    assert "doesn't exist yet" in caplog.text
    assert index.update().missing_sources == index.pending().missing_sources == [str(tmp_path / source)]
    for query in (
        lambda: index.lookup({"id": 1}),
        lambda: index.join(spark.range(2), "id"),
        lambda: catalog.sql("SELECT * FROM ariadne.t"),
    ):
        with pytest.raises(SourceNotFoundError, match="remove_source"):
            query()
    index.remove_source(tmp_path / source)
    assert ids(catalog.create("t", sources=[tmp_path / "orders"]).lookup({"id": 1})) == [1]


def test_an_emptied_folder_beside_a_full_one_is_just_empty(tmp_path, catalog):
    incoming = write(tmp_path / "incoming" / "a.pq", id=[1])
    write(tmp_path / "archive" / "old.pq", id=[2])
    index = catalog.create("t", sources=[tmp_path / "incoming", tmp_path / "archive"], columns=["id"])
    index.update()
    os.rename(incoming, tmp_path / "archive" / "a.pq")
    assert ids(index.lookup({"id": [1, 2]})) == [1, 2]
    assert index.update().files_removed == 1
    os.rmdir(tmp_path / "incoming")
    assert ids(index.lookup({"id": [1, 2]})) == [1, 2]


def test_a_half_written_file_fails_only_queries_that_may_need_it(catalog, lake):
    for day in (1, 2):
        write(lake / f"day={day}" / "a.pq", id=[day])
    (lake / "day=2" / "half.pq").write_bytes(b"PAR1")
    index = catalog.create("t", sources=[lake], columns=["id"])
    for fails in (index.update, lambda: index.lookup({"id": 1}), index.where("day > 1").to_df):
        assert ids(index.where("day = 1").to_df()) == ids(index.lookup({"day": 1})) == [1]
        assert ids(catalog.sql("SELECT * FROM ariadne.t WHERE day <> 2")) == [1]
        with pytest.raises(UnreadableFileError, match="half.pq"):
            fails()


def test_under_a_pinned_schema_a_query_lists_only_its_partitions(monkeypatch, catalog, lake):
    for day in range(3):
        for region in ("eu", "us"):
            write(lake / f"day={day}" / f"region={region}" / "a.pq", id=[day])
    write(lake / "day=1" / "region=xx.pq", id=[7], region=["eu"])
    index = catalog.create("t", sources=[lake], columns=["id"], schema="id long, day int, region string")
    listed, list_ = set(), LocalStore.list
    index.update()
    write(lake / "day=1" / "region=eu" / "new.pq", id=[8])

    def spy(*arguments):
        listed.update(found := list_(*arguments))
        return found

    monkeypatch.setattr(LocalStore, "list", spy)
    rows, plan = index.run_lookup({"day": 1, "region": "eu"})
    assert (ids(rows), plan.files_total) == ([1, 7, 8], 8)
    assert ids(index.where("day > 0 AND day < 2 AND region IN ('eu')").to_df()) == [1, 7, 8]
    query = "SELECT * FROM ariadne.t WHERE day = 1 AND region = 'eu'"
    assert ids(catalog.sql(query)) == [1, 7, 8]
    assert listed == set(plan.files)
    assert ids(catalog.sql("SELECT id FROM ariadne.t WHERE day = 0 UNION SELECT id FROM ariadne.t WHERE day = 2")) == [
        0,
        2,
    ]
    write(lake / "day=1" / "region=eu" / "hour=5" / "a.pq", id=[9])
    assert ids(catalog.sql(f"{query} AND hour = 5")) == ids(index.where("day = 1").lookup({"hour": 5})) == [9]


def test_an_unlisted_file_is_not_read_even_if_an_index_cannot_rule_it_out(catalog, lake):
    paths = [write(lake / f"day={day}" / "a.pq", id=[day]) for day in (1, 2)]
    index = catalog.create("t", sources=[lake], schema="id long, day int")
    index.update()
    index.add_index("day")
    os.unlink(paths[1])
    assert ids(index.lookup({"day": iter([1])})) == [1]


def test_a_growing_log_fails_no_lookup(catalog, lake):
    (lake / "old.json").write_text('{"id": -1}\n')
    (lake / "log.json").write_text('{"id": 0}\n')
    index, stop = catalog.create("t", format="json", sources=[lake], columns=["id"]), threading.Event()
    index.update()

    def grow():
        with open(lake / "log.json", "ab", buffering=0) as log:
            while not stop.wait(0.02):
                log.write(b'{"id": 5}\n')

    (writer := threading.Thread(target=grow)).start()
    try:
        while index.pending().is_empty:
            time.sleep(0.01)
        assert ids(index.lookup({"id": [-1, 0]})) == [-1, 0]
        index.update()
        assert set(ids(index.lookup({"id": [-1, 5]}))) == {-1, 5}
    finally:
        stop.set()
        writer.join()


def test_a_new_owner_or_mode_changes_no_file(files, index):
    before = index.stats()
    for path in files:
        os.chmod(path, 0o640)
    kept = os.stat(files[0])
    write(files[0], id=[0, 1, 2, 3, 4, 5, 6, 7, 8, 99], name=[f"n{n}" for n in range(10)])
    os.utime(files[0], ns=(kept.st_atime_ns, kept.st_mtime_ns))
    assert os.stat(files[0]).st_size == kept.st_size
    assert (index.pending().changed, index.locate_files({"id": 15})) == ([files[0]], {files[0], files[1]})
    assert index.update().files_changed == 1
    for path in files:
        os.chmod(path, 0o644)
    report, version = index.update(), before.version + 2
    assert (report.files_changed, report.engine, index.stats().data_version) == (0, "none", version)
    assert (index.update().version, ids(index.indexed_only().lookup({"id": [9, 15, 99]}))) == (
        report.version,
        [15, 99],
    )


@pytest.mark.parametrize("rule", [{"marker": "_SUCCESS"}, {"quiet_period": timedelta(hours=1)}])
def test_a_rebuild_waits_for_incomplete_files(lake, files, index, rule):
    (lake / "half.parquet").write_bytes(b"PAR1")
    assert index.update(rebuild=True, **rule).files_added == len(files)
    assert (index.files(), index.pending(**rule).waiting) == (files, [str(lake / "half.parquet")])


def test_superseded_rows_do_not_count_towards_the_limit(monkeypatch, catalog, lake):
    for n in range(3):
        write(lake / f"{n}.pq", id=[1, 2] * 50, at=range(100 * n, 100 * n + 100), state=["open"] * 100)
    index = catalog.create("t", sources=[lake], columns=[Temporal("id", "at")])
    monkeypatch.setattr(engines, "MOST_ROWS", 2)
    assert ids(index.lookup({"id": [1, 2]}), "at") == ids(index.lookup({"state": "open"}), "at") == [298, 299]


@pytest.mark.parametrize(
    "scan",
    [lambda index: index, lambda index: index.where("length(text) > 0"), lambda index: index.where("hash(text) <> 0")],
    ids=["keys", "arrow", "spark"],
)
def test_a_lookup_has_a_limit_in_bytes_and_its_advice_works(monkeypatch, catalog, lake, scan):
    write(lake / "a.pq", id=[1] * 2000, text=["x" * 1000] * 2000)
    index = scan(catalog.create("t", sources=[lake]))
    monkeypatch.setattr(engines, "MOST_BYTES", 10**6)
    monkeypatch.setattr(spark_rows, "MOST_COLLECTED_BYTES", 10**6)
    with pytest.raises(LimitExceededError, match=r"1,000,000 bytes. Use select\(\) or limit\(\)"):
        index.lookup({"id": 1})
    assert (len(index.select("id").lookup({"id": 1})), len(index.limit(5).lookup({"id": 1}))) == (2000, 5)


def test_wide_keys_are_not_forced_into_a_broadcast(monkeypatch, spark, set_conf, index):
    set_conf("spark.sql.autoBroadcastJoinThreshold", "-1")
    monkeypatch.setattr(frame_join, "_LEAST_BYTES_WORTH_A_BROADCAST", 0)
    for width, is_broadcast in ((10, True), (2**20, False)):
        joined = index.join(spark.range(40).selectExpr("id", f"repeat('x', {width}) AS payload"), "id")
        joined.createOrReplaceTempView("joined")
        assert ("Broadcast" in spark.sql("EXPLAIN SELECT * FROM joined").first()[0]) == is_broadcast


def stored_bytes(index):
    return sum(os.path.getsize(f"{folder}/{name}") for folder, _, names in os.walk(index.url) for name in names)


@pytest.mark.parametrize("call", ["add_file", "append"])
def test_many_small_commits_store_about_linear_bytes(tmp_path, lake, call):
    """Rewriting the whole file table or membership would make the second half three times the first."""
    index, sizes = IndexCatalog(tmp_path / "indexes").create("t", sources=[lake]), []
    long = "".join(os.urandom(100).hex() + "/" for _ in range(4))
    for n in range(120):
        if call == "append":
            index.append(pa.table({"id": [n]}), append_id=f"{n}{long}")
        else:
            index.add_file(write(tmp_path / "loose" / long / f"{n}.pq", id=[n]))
        sizes.append(stored_bytes(index) if n % 60 == 59 else 0)
    assert sizes[119] - sizes[59] < 1.5 * sizes[59]
    assert ids(IndexCatalog(tmp_path / "indexes").get("t").lookup({"id": range(200)})) == list(range(120))


def test_a_query_of_one_partition_sees_the_columns_of_a_new_one(catalog, lake):
    for day in (1, 2):
        write(lake / f"day={day}" / "a.pq", id=[day], v=[10])
    index = catalog.create("t", sources=[lake], columns=["id"])
    index.update()
    write(lake / "day=2" / "b.pq", id=[5], v=[1], phone=["555"])
    assert index.select("id", "phone").lookup({"day": 1}).to_pylist() == [{"id": 1, "phone": None}]
    assert index.lookup({"day": 1, "phone": "555"}).num_rows == 0
    write(lake / "day=3" / "a.pq", id=[3], v=[1.5])
    assert index.lookup({"day": 1}).schema.field("v").type == pa.float64()
