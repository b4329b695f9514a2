import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from airflow_provider_ariadne.core import Bloom, IndexCatalog, InvalidArgumentError, Range, Regular, Temporal
from airflow_provider_ariadne.core.engines import sink
from airflow_provider_ariadne.core.segments import addresses
from airflow_provider_ariadne.core.upkeep import compact
from tests.support.lakes import ids, write


@pytest.fixture
def catalog(tmp_path):
    return IndexCatalog(tmp_path / "indexes", spark=lambda: pytest.fail("Spark was started"))


def test_locate_files_allows_for_any_time_zone_until_the_session_starts(catalog, lake):
    tokyo_midnight = write(lake / "a.parquet", id=[1], at=[datetime(2023, 12, 31, 15, tzinfo=UTC)])
    write(lake / "b.parquet", id=[1], at=[datetime(2024, 6, 1, tzinfo=UTC)])
    index = catalog.create("t", sources=[lake], columns=[Regular("at")])
    index.update()
    assert index.where("at = '2024-01-01 00:00:00'").locate_files({"id": 1}) == {tokyo_midnight}


def counts(report):
    return report.files_added, report.files_changed, report.files_removed


def test_an_update_handles_what_is_pending_and_nothing_twice(lake, files, index):
    new = write(lake / "new.parquet", id=[100], name=["x"], extra=[1])
    write(files[0], id=[101], name=["y"])
    os.unlink(files[1])
    pending = index.pending()
    assert (pending.added, pending.changed, pending.removed) == ([new], [files[0]], [files[1]])
    assert ids(index.lookup({"id": [0, 10, 20, 100, 101]})) == [20, 100, 101]
    report = index.update()
    assert (counts(report), report.engine, report.schema_changes) == ((1, 1, 1), "arrow", ["added extra: long"])
    again = index.update()
    assert (counts(again), again.engine, again.version) == ((0, 0, 0), "none", report.version)
    assert [(each.operation, each.file_count) for each in index.history()] == [
        ("update", 5),
        ("define", 5),
        ("update", 5),
        ("create", 0),
    ]


def test_files_wait_for_a_quiet_period_or_a_marker(lake, index):
    (lake / "_SUCCESS").touch()
    time.sleep(0.02)
    new = write(lake / "day" / "new.parquet", id=[100], name=["x"])
    assert index.pending(quiet_period=3600).waiting == index.pending(marker="_SUCCESS").waiting == [new]
    assert counts(index.update(quiet_period=3600)) == (0, 0, 0)
    (lake / "_SUCCESS").touch()
    assert counts(index.update(marker="_SUCCESS")) == (1, 0, 0)


def test_deleted_files_stay_out_until_they_are_added(tmp_path, files, index):
    assert (index.delete_files(files[0], tmp_path / "unknown"), index.delete_files(files[0])) == (1, 0)
    assert counts(index.update()) == (0, 0, 0)
    assert (index.has_file(files[0]), os.path.exists(files[0]), ids(index.lookup({"id": 0}))) == (False, True, [])
    index.add_file(files[0])
    assert (index.has_file(files[0]), ids(index.lookup({"id": 0}))) == (True, [0])


def test_a_file_is_one_file_however_it_is_spelled(tmp_path, catalog, lake, files, index):
    (tmp_path / "link").symlink_to(lake)
    for spelling in (f"file://{files[0]}", lake / "x" / ".." / "f0.parquet", tmp_path / "link" / "f0.parquet"):
        assert catalog.find_indexes(spelling) == ["t"]
        index.add_file(spelling)
    assert ids(index.lookup({"id": 0})) == [0]


def test_removing_a_source_forgets_its_files(tmp_path, catalog, lake, files, index):
    other = write(tmp_path / "other" / "a.parquet", id=[0], name=["other"])
    with pytest.raises(InvalidArgumentError, match="remove_source"):
        catalog.create("t", sources=[tmp_path / "other"])
    catalog.create("t", sources=[lake, tmp_path / "other"]).update()
    index.remove_source(lake)
    assert (index.files(), ids(index.lookup({"id": 0}), "name")) == ([other], ["other"])


def test_small_updates_leave_few_runs(lake, index):
    for n in range(100, 130):
        write(lake / f"{n}.parquet", id=[n], name=["x"])
        index.update()
        assert index.stats().column_stats["id"].runs <= compact.MAX_RUNS
    assert len(index.indexed_only().locate_files({"id": range(200)})) == 35


def test_compaction_drops_dead_entries_and_vacuum_their_files(tmp_path, files, index):
    write(files[0], id=[100], name=["x"])
    index.update()
    report = index.compact()
    assert (report.segments_before, report.segments_after, index.stats().column_stats["id"].entries) == (2, 1, 41)
    assert index.compact().version == report.version
    assert index.vacuum().files_deleted == 0
    assert index.vacuum(0).files_deleted == 4  # Two segments, and two layers of the file table.
    assert len(os.listdir(tmp_path / "indexes" / "t" / "data")) == 2
    assert ids(index.lookup({"id": [0, 10, 100]})) == [10, 100]
    assert [each.operation for each in index.history()] == ["vacuum", *["compact"] * 2, *["update"] * 2, "create"]


def test_vacuum_and_remove_touch_only_their_own_files(tmp_path, catalog, lake, files, index):
    folder = tmp_path / "indexes" / "t"
    strangers = [
        write(folder / name, id=[1]) for name in ("notes.txt", "data/mine.parquet", "staging/x/y", "../t2/data/a")
    ]
    index.vacuum(0)
    assert (catalog.remove("t"), catalog.remove("t"), catalog.exists("t")) == (True, False, False)
    assert all(map(os.path.exists, strangers + files))
    assert os.listdir(folder / "data") == ["mine.parquet"]
    assert catalog.create("t").stats().version == 4


def test_verify_finds_keys_at_the_wrong_address(monkeypatch, small_blocks, catalog, lake, files):
    index, add = catalog.create("t", sources=[lake], columns=[Regular("id")]), sink.KeySink.add

    def swap_two_blocks(self, column, url, rows, keys, times):
        add(self, column, url, rows[[2, 3, 0, 1, *range(4, 10)]] if url == files[2] else rows, keys, times)

    monkeypatch.setattr(addresses, "BLOCK_ROWS", 2)
    with monkeypatch.context() as faulty:
        faulty.setattr(sink.KeySink, "add", swap_two_blocks)
        index.update()
    (problem,) = index.verify().problems
    assert files[2] in problem


@pytest.mark.parametrize("column", [Regular("id"), Bloom("id"), Range("id"), Temporal("id", "name")])
def test_verify_finds_keys_that_the_index_lacks(monkeypatch, catalog, lake, files, column):
    index, add = catalog.create("t", sources=[lake], columns=[column]), sink.KeySink.add

    def lose_a_key(self, column, url, rows, keys, times):
        cut = int(url == files[2])
        add(self, column, url, rows[cut:], keys[cut:], times and times[cut:])

    with monkeypatch.context() as faulty:
        faulty.setattr(sink.KeySink, "add", lose_a_key)
        index.update()
    (problem,) = index.verify().problems
    assert files[2] in problem
    assert counts(index.update(rebuild=True)) == (5, 0, 0)
    assert (index.verify().ok, index.verify().files_checked) == (True, 5)


def test_threads_share_an_index(lake, index):
    def add_and_find(n):
        write(lake / f".{n}", id=[n], name=["x"])
        os.rename(lake / f".{n}", lake / f"{n}.parquet")
        return index.update().files_added, ids(index.lookup({"id": n}))

    with ThreadPoolExecutor(6) as pool:
        added, found = zip(*pool.map(add_and_find, range(100, 118)), strict=True)
    assert (sum(added), found) == (18, tuple([n] for n in range(100, 118)))


def test_parquet_upkeep_and_lookups_never_import_spark(tmp_path, lake, files):
    program = """
import sys
from airflow_provider_ariadne.core import IndexCatalog, Regular
index = IndexCatalog(sys.argv[1]).create("t", sources=[sys.argv[2]], columns=[Regular("id")])
index.update(), index.compact(), index.vacuum(), index.verify()
print(len(index.lookup({"id": 3})), sorted({"pyspark", "airflow"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "other", lake], text=True) == "1 []\n"
