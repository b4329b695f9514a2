"""`cached()` may be as old as it says, and is never wrong about the files that it reads."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Event, Thread
from types import SimpleNamespace

import pyarrow as pa
import pytest

from airflow_provider_ariadne.core import CorruptIndexError, FilesChangedError, IndexCatalog, InvalidArgumentError
from airflow_provider_ariadne.core.lake import recent
from airflow_provider_ariadne.core.lake.folder import FolderSource
from airflow_provider_ariadne.core.segments import reader
from airflow_provider_ariadne.core.storage.local import LocalStore
from tests.core.test_forks import in_a_child
from tests.support.lakes import ids, write
from tests.support.tables import Delta


@pytest.fixture
def listings(monkeypatch, index):
    made, list_ = [], FolderSource.list
    monkeypatch.setattr(FolderSource, "list", lambda *given: made.append(1) or list_(*given))
    return made


@pytest.fixture
def elsewhere(catalog, index):
    """The same index, as another process has it."""
    return IndexCatalog(catalog.storage_path).get("t")


def found(scan, *keys):
    return ids(scan.lookup({"id": keys}))


@pytest.mark.parametrize("max_age", [60, timedelta(minutes=1)])
def test_the_view_lasts_as_long_as_each_scan_allows(monkeypatch, index, lake, listings, max_age):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(recent, "time", clock)
    assert found(index.cached(max_age), 7, 99) == [7]
    write(lake / "new.parquet", id=[99], name=["new"])
    clock.monotonic = lambda: 59
    with monkeypatch.context() as no_manifest:
        no_manifest.setattr(LocalStore, "read", None)
        assert found(index.cached(max_age).select("id"), 7, 99) == [7] and len(listings) == 1
    assert found(index, 7, 99) == [7, 99]
    clock.monotonic = lambda: 61
    assert found(index.cached(600), 7, 99) == [7]
    assert found(index.cached(max_age), 7, 99) == [7, 99]


def test_a_commit_through_the_same_catalog_is_seen_at_once(index):
    scan = index.cached(600)
    assert found(scan, 99) == []
    index.append(pa.table({"id": [99], "name": ["new"]}))
    assert found(scan, 99) == [99]


@pytest.mark.parametrize("read", ["lookup", "to_df"])
def test_a_rewritten_or_deleted_file_refreshes_it(index, files, read):
    def names(key):
        scan = index.cached(600)
        rows = scan.lookup({"id": key}) if read == "lookup" else scan.where(f"id = {key}").to_df()
        return ids(rows, "name")

    assert names(7) == ["n7"]
    write(files[0], id=[17], name=["moved"])
    write(files[1], id=[7], name=["rewritten"])
    assert (names(7), names(17)) == (["rewritten"], ["moved"])
    os.remove(files[2])
    assert names(27) == []


def test_a_vacuum_refreshes_it_and_damage_raises(monkeypatch, tmp_path, index, elsewhere, lake):
    monkeypatch.setattr(reader, "WHOLE_BYTES", 0)
    scan = index.cached(600)
    assert found(scan, 7) == [7]
    write(lake / "new.parquet", id=[99], name=["new"])
    elsewhere.update(), elsewhere.compact(), elsewhere.vacuum(0)
    assert found(scan, 7, 99) == [7, 99]
    for segment in (tmp_path / "indexes/t/data").glob("*.parquet"):
        segment.write_bytes(b"")
    with pytest.raises(CorruptIndexError):
        found(scan, 7)


def test_without_a_listing_it_follows_an_update(index, elsewhere, files, listings):
    scan = index.indexed_only().cached(600)
    assert found(scan, 7) == [7] and not listings
    write(files[0], id=[7, 7], name=["a", "b"])
    with pytest.raises(FilesChangedError, match="update"):
        found(scan, 7)
    elsewhere.update()
    assert found(scan, 7) == [7, 7]


def test_threads_share_one_listing(index, listings):
    with ThreadPoolExecutor(8) as pool:
        answers = [*pool.map(lambda key: found(index.cached(600), key), range(50))]
    assert answers == [[key] for key in range(50)] and len(listings) == 1


def test_a_child_forked_during_a_refresh_lists_for_itself(monkeypatch, index):
    parent, is_listing, may_end, list_ = os.getpid(), Event(), Event(), FolderSource.list

    def stall(*given):
        if os.getpid() == parent:
            is_listing.set()
            may_end.wait()
        return list_(*given)

    monkeypatch.setattr(FolderSource, "list", stall)
    (thread := Thread(target=found, args=(index.cached(600), 7))).start()
    is_listing.wait()
    try:
        assert in_a_child(lambda: found(index.cached(600), 7)) == [7]
    finally:
        may_end.set()
        thread.join()
    assert found(pickle.loads(pickle.dumps(index.cached(600))), 7) == [7]


def test_a_table_keeps_its_snapshot(catalog, lake):
    table = Delta(lake)
    table.append({"id": [1]})
    index = catalog.create("table", sources=[table.path], columns=["id"])
    assert found(index.cached(600), 1, 2) == [1]
    table.append({"id": [2]})
    assert (found(index.cached(600), 1, 2), found(index.cached(0), 1, 2)) == ([1], [1, 2])


@pytest.mark.parametrize("max_age", [-1, float("nan"), "5", None, True, timedelta(seconds=-1)])
def test_only_a_duration_is_accepted(index, max_age):
    with pytest.raises(InvalidArgumentError, match="0 or more seconds"):
        index.cached(max_age)
