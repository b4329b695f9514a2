"""Indexes that released versions wrote must open whole. Run this file to write the fixture of a new format version."""

import os
import shutil
from datetime import date
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pytest

from airflow_provider_ariadne.core import (
    Bloom,
    Computed,
    CorruptIndexError,
    Exploded,
    IndexCatalog,
    Range,
    Regular,
    StorageError,
    Temporal,
    Text,
    UnreadableFileError,
    UnsupportedFormatVersionError,
)
from airflow_provider_ariadne.core.lake import files
from airflow_provider_ariadne.core.lake.listing import is_version, list_files
from airflow_provider_ariadne.core.log import manifest, version1
from airflow_provider_ariadne.core.log.commit import Change, commit
from airflow_provider_ariadne.core.log.membership import TakenOut
from airflow_provider_ariadne.core.log.snapshot import StoredIndex
from airflow_provider_ariadne.core.storage.folder import IndexFolder
from airflow_provider_ariadne.core.storage.local import LocalStore
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.upkeep import rebuild
from tests.support.included import included_rows
from tests.support.lakes import ids, numbered, write

FIXTURES = Path(__file__).parent / "stored"
LAKE = "/tmp/ariadne-fixture"


def write_fixture():
    shutil.rmtree(LAKE, ignore_errors=True)
    catalog = IndexCatalog(FIXTURES / f"v{manifest.FORMAT_VERSION}")
    kinds = [Regular("id"), Bloom("name"), Range("day"), Computed("loud", "upper(name)"), Exploded("tags", None, "tag")]
    for n in range(4):
        write(
            f"{LAKE}/lake/{n}.pq", id=[n, 9], name=[f"n{n}", None], day=[date(2024, 1, n + 1)] * 2, tags=[[n / 2], []]
        )
        for name, columns in (("kinds", kinds), ("latest", [Temporal("id", "day")])):
            catalog.create(name, sources=[f"{LAKE}/lake"], columns=columns).update()
        catalog.create(
            "included", sources=[f"{LAKE}/lake"], columns=[Regular("id", include="*"), Text("name")]
        ).update()
    with mock.patch.object(files, "LEAST_ADDRESSED_BYTES", 0):
        rows = pa.table({"id": range(30_000), "tag": [f"t{n // 7}" for n in range(30_000)]})
        write(f"{LAKE}/large/0.pq", rows)
        catalog.create("pages", sources=[f"{LAKE}/large"], exclude="**/manifest", columns=[Bloom("tag")]).update()
    write_words_fixture(catalog)
    index = catalog.get("kinds")
    index.add_file(write(f"{LAKE}/single.pq", id=[7]))
    index.delete_files(f"{LAKE}/lake/0.pq")
    index.update()
    for name in catalog.list():
        catalog.get(name).vacuum(0)


def write_words_fixture(catalog):
    for n in range(2):
        labels = pa.array([[("pod", f"p{n}")]], pa.map_(pa.string(), pa.string()))
        write(f"{LAKE}/logs/{n}.pq", message=[f"Straße{n} ann{n}@x 10.0.0.{n}"], labels=labels)
    catalog.create("words", sources=[f"{LAKE}/logs"], columns=[Text("message"), "labels"]).update()


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("v*")), ids=lambda path: path.name)
def test_a_stored_index_opens_whole(tmp_path, fixture):
    catalog = IndexCatalog(shutil.copytree(fixture, tmp_path / "moved"))
    kinds, latest = catalog.get("kinds"), catalog.get("latest")
    for _ in ("as stored", "compacted"):
        for column, key in {"id": 2, "name": "n2", "day": date(2024, 1, 3), "loud": "N2", "tag": 1.0}.items():
            assert kinds.indexed_only().locate_files({column: key}) == {f"{LAKE}/lake/2.pq"}
        assert kinds.indexed_only().locate_files({"id": [0, 7]}) == {f"{LAKE}/single.pq"}
        assert latest.indexed_only().locate_files({"id": 9}) == {f"{LAKE}/lake/3.pq"}
        kinds.compact(), latest.compact()
    membership = StoredIndex(IndexFolder(Storage(), kinds.url)).snapshot().membership
    assert (membership.added, membership.taken_out.keys()) == ({f"{LAKE}/single.pq"}, {f"{LAKE}/lake/0.pq"})
    assert str(kinds.schema) == "id: long, name: string, day: date, tags: array<double>"
    assert kinds.history()[-1].operation == "create"


def test_stored_addresses_and_page_maps_open(tmp_path):
    index = IndexCatalog(shutil.copytree(FIXTURES / "v2", tmp_path / "moved")).get("pages")
    (task,) = index.indexed_only().explain({"tag": "t4000"}).tasks
    assert (task.ranges.tolist(), task.page_map.rows, index.stats().exclude) == (
        [[24576, 28672]],
        30_000,
        ["**/manifest"],
    )


def test_stored_included_columns_and_words_open(tmp_path):
    index = IndexCatalog(shutil.copytree(FIXTURES / "v3", tmp_path / "moved")).get("included")
    assert included_rows(index, [2]).to_pylist() == [{"id": 2, "name": "n2", "day": date(2024, 1, 3), "tags": [1.0]}]
    assert index.indexed_only().where("name LIKE '%n2%'").locate_files({"id": 9}) == {f"{LAKE}/lake/2.pq"}


def test_stored_words_and_map_entries_open(tmp_path):
    index = IndexCatalog(shutil.copytree(FIXTURES / "v3", tmp_path / "moved")).get("words").indexed_only()
    searches = (f"message LIKE '%{text}%'" for text in ("aße1", "ann1@", "10.0.0.1"))
    for predicate in (*searches, "labels.pod = 'p1'"):
        assert [task.file.url for task in index.where(predicate).explain().tasks] == [f"{LAKE}/logs/1.pq"]


def test_this_format_has_a_fixture():
    assert (FIXTURES / f"v{manifest.FORMAT_VERSION}").is_dir()


@pytest.fixture
def catalog(tmp_path):
    return IndexCatalog(tmp_path / "indexes")


@pytest.fixture
def index(catalog, lake):
    first, *_ = numbered(lake)
    index = catalog.create("t", sources=[lake], columns=[Regular("id")])
    index.delete_files(first)
    index.update()
    return index


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_newer_format_is_refused_before_anything_is_written(monkeypatch, catalog, index):
    monkeypatch.setattr(manifest, "FORMAT_VERSION", 99)
    newer = catalog.create("newer")
    monkeypatch.undo()
    before, catalog = contents(newer.url), IndexCatalog(catalog.storage_path)
    for call in (catalog.get, catalog.create, catalog.remove, catalog.describe):
        with pytest.raises(UnsupportedFormatVersionError, match="version 99"):
            call("newer")
    assert (contents(newer.url), catalog.list()) == (before, ["newer", "t"])


def test_a_moved_index_still_works(tmp_path, index):
    os.renames(index.url, tmp_path / "elsewhere" / "renamed")
    moved = IndexCatalog(tmp_path / "elsewhere").get("renamed")
    assert (ids(moved.lookup({"id": [0, 10]})), moved.update().engine, moved.verify().ok) == ([10], "none", True)


def test_a_file_that_version_1_refused_is_named_until_an_update(index, lake):
    bad = write(lake / "z.parquet", id=["x"])
    with pytest.raises(UnreadableFileError):
        index.update()
    # It opens with no layouts and no errors.
    commit(
        StoredIndex(IndexFolder(Storage(), index.url)), "update", lambda at: Change(at.state, at.files.uninspected())
    )
    with pytest.raises(UnreadableFileError, match=f"{bad}.*'id' is string"):
        index.indexed_only().lookup({"id": 10})
    assert [problem.split()[0] for problem in index.verify().problems] == [bad]


def test_a_file_that_version_1_excluded_stays_out_until_its_contents_change(lake):
    url = write(lake / "a.pq", id=[1])
    os.utime(url, (100, 100))
    excluded = TakenOut(
        *version1.membership({"added": [], "excluded": [url], "finished_appends": []}, 200)["taken_out"][url]
    )
    assert is_version(Storage(), url, Storage().stat(url), excluded)
    write(url, id=[2])
    assert not is_version(Storage(), url, Storage().stat(url), excluded)


@pytest.mark.parametrize("lost", [("data/*.json",), ("head.json", "log/*3.json")])
def test_a_rebuild_refuses_when_both_copies_are_lost(catalog, index, lost):
    for pattern in lost:
        for path in Path(index.url).glob(pattern):
            path.write_text("lost")
    with pytest.raises(CorruptIndexError, match="both copies"):
        index.update(rebuild=True)
    assert catalog.remove("t")
    assert catalog.create("t").stats().version == 5


def test_a_rebuild_starts_again_if_a_vacuum_takes_its_version(monkeypatch, index, lake):
    def after_a_vacuum(snapshot):
        monkeypatch.undo()
        index.update(rebuild=True)
        index.vacuum(0)
        return list_files(snapshot)

    monkeypatch.setattr(rebuild, "list_files", after_a_vacuum)
    index.update(rebuild=True)
    assert (ids(index.lookup({"id": [0, 10]})), index.verify().ok) == ([10], True)


def test_a_lagging_head_finds_the_newest_version(index):
    shutil.copy(min(Path(index.url, "log").iterdir()), Path(index.url, "head.json"))
    assert index.stats().version == 3


def test_a_store_that_ignores_conditional_writes_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(LocalStore, "create", LocalStore.put)
    with pytest.raises(StorageError, match="ignores conditional writes"):
        IndexFolder(Storage(), str(tmp_path)).require_atomic_create()


if __name__ == "__main__":
    write_fixture()
