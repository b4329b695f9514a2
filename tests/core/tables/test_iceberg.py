"""Finding an Iceberg table's current version, and reading files that other writers made."""

import gzip
import json
import shutil
import uuid
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core.errors import (
    InvalidArgumentError,
    StorageError,
    UnreadableFileError,
    UnsupportedSourceError,
)
from airflow_provider_ariadne.core.storage.storage import Storage
from tests.support.lakes import assert_same, ids, write

GUESS = {"guess_version": "true"}


def metadata_files(iceberg):
    return sorted(iceberg.path.glob("metadata/*.metadata.json"))


def as_hadoop_table(iceberg):
    for version, file in enumerate(metadata_files(iceberg), 1):
        file.rename(file.with_name(f"v{version}.metadata.json"))


def test_a_catalogs_table_is_refused_by_folder_and_both_ways_out_reindex_nothing(iceberg, indexes, monkeypatch):
    iceberg.append({"id": [1, 2]})
    with pytest.raises(UnsupportedSourceError, match="read_options={'catalog'.*'guess_version': 'true'"):
        indexes.create("t", sources=[iceberg.path], columns=["id"])
    # An index that was made when the folder was trusted.
    names = {file: file.with_name(f"v{at}.metadata.json") for at, file in enumerate(metadata_files(iceberg))}
    for old, new in names.items():
        old.rename(new)
    index = indexes.create("t", sources=[iceberg.path], columns=["id"])
    index.update()
    for old, new in names.items():
        new.rename(old)
    with pytest.raises(UnsupportedSourceError, match="belongs to a catalog"):
        index.lookup({"id": [1]})

    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", iceberg.uri)
    in_catalog = {"sources": ["shop.orders"], "read_options": {"catalog": "lake"}, "columns": ["id"], "sync": True}
    by_folder = in_catalog | {"sources": [iceberg.path], "read_options": GUESS}
    for way_out in ({"read_options": GUESS}, in_catalog, by_folder, in_catalog):
        indexes.create("t", **way_out)
        assert not index.locate_files({"id": [3]})
        assert index.update().engine == "none" and ids(index.lookup({"id": [1]})) == [1]
    with pytest.raises(InvalidArgumentError, match="keep 'catalog' in read_options"):
        indexes.create("t", read_options=GUESS)


def test_only_a_hadoop_tables_folder_is_trusted(iceberg, indexes):
    iceberg.append({"id": [1]})
    as_hadoop_table(iceberg)
    latest = metadata_files(iceberg)[-1]
    # A commit's draft, whose random name happens to start with digits.
    latest.with_name(f"12345678{str(uuid.uuid4())[8:]}.metadata.json").write_text("{")
    index = indexes.create("t", sources=[iceberg.path], columns=["id"])
    assert ids(index.lookup({"id": [1]})) == [1]

    registered = shutil.copy(latest, latest.with_name(f"00000-{uuid.uuid4()}.metadata.json"))
    with pytest.raises(UnsupportedSourceError, match="belongs to a catalog"):
        index.lookup({"id": [1]})
    registered.unlink()
    relocated = json.loads(latest.read_text()) | {"properties": {"write.metadata.path": "/elsewhere"}}
    latest.with_name("v9.metadata.json").write_text(json.dumps(relocated))
    with pytest.raises(UnsupportedSourceError, match="belongs to a catalog"):
        index.lookup({"id": [1]})


def test_a_file_that_two_commits_added_is_refused_by_name(iceberg, indexes, lake):
    iceberg.append({"id": [1]})
    file = write(lake / "twice.parquet", id=[2])
    iceberg.table.add_files([file])
    index = indexes.create("t", sources=[iceberg.path], read_options=GUESS, columns=["id"])
    index.update()
    iceberg.table.add_files([f"file://{file}"], check_duplicate_files=False)
    with pytest.raises(UnsupportedSourceError, match=f"{file} twice"):
        index.lookup({"id": [2]})


def test_a_name_mapping_is_case_sensitive(iceberg, catalog, lake):
    iceberg.append({"id": [1], "note": ["a"], "nest": [{"a": 1, "b": 1}]})
    file = write(lake / "added.parquet", id=[2], note=["b"], nest=[{"a": 2, "b": 2}])
    size = (lake / "added.parquet").stat().st_size
    iceberg.table.add_files([file])
    # pyiceberg refuses to add such a file, which Spark's add_files takes.
    write(file, id=[2], NOTE=["b"], nest=[{"a": 2, "B": 2}])
    assert (lake / "added.parquet").stat().st_size == size
    index = catalog.create("t", sources=[iceberg.path], read_options=GUESS, columns=["id", "note"])
    index.update()
    expected = pa.table({"id": [1, 2], "note": ["a", None], "nest": [{"a": 1, "b": 1}, {"a": 2, "b": None}]})
    assert_same(index.lookup({"id": [1, 2]}), expected)
    assert_same(index.to_df(), expected)


@pytest.mark.parametrize(
    ("safe", "rebased"),
    [
        (date(1582, 10, 15), date(1582, 10, 14)),
        (datetime(1900, 1, 1, tzinfo=UTC), datetime(1899, 12, 31, tzinfo=UTC)),
        ({"days": [date(2024, 1, 1)]}, {"days": [None, date(1, 1, 1)]}),
    ],
    ids=["date", "timestamp", "nested"],
)
def test_a_julian_file_is_refused_by_name_only_if_the_calendar_matters(iceberg, indexes, lake, safe, rebased):
    def add(name, id_, value):
        rows = pa.table({"id": [id_], "at": [value]}, metadata={"org.apache.spark.legacyDateTime": ""})
        pq.write_table(rows, lake / name)
        iceberg.table.add_files([str(lake / name)])

    iceberg.append({"id": [1], "at": [rebased]})
    add("safe.parquet", 2, safe)
    index = indexes.create("t", sources=[iceberg.path], read_options=GUESS, columns=["id"])
    index.update()
    assert_same(index.lookup({"id": [1, 2]}), pa.table({"id": [1, 2], "at": [rebased, safe]}))
    add("julian.parquet", 3, rebased)
    for call in (lambda: index.lookup({"id": [3]}), index.update):
        with pytest.raises(UnreadableFileError, match="julian.parquet: column 'at' .* Julian calendar"):
            call()


@pytest.mark.parametrize("way", ["folder", "gzip", "catalog"])
def test_a_version_1_snapshot_may_name_its_manifests(iceberg, indexes, monkeypatch, way):
    rows = pa.table({"id": [1, 2], "shop": ["a", "b"]})
    iceberg.catalog.create_table("shop.orders", rows.schema, str(iceberg.path), properties={"format-version": "1"})
    iceberg.append(rows[:1])
    iceberg.table.update_spec().add_identity("shop").commit()
    iceberg.append(rows[1:])
    table, latest = iceberg.table, metadata_files(iceberg)[-1]
    metadata = json.loads(latest.read_text())
    for stored, snapshot in zip(metadata["snapshots"], table.snapshots(), strict=True):
        stored["manifests"] = [each.manifest_path for each in snapshot.manifests(table.io)]
        del stored["manifest-list"]
    latest.write_text(json.dumps(metadata))
    if way == "gzip":
        latest.with_name("99-a.gz.metadata.json").write_bytes(gzip.compress(latest.read_bytes()))
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", iceberg.uri)
    source, options = ("shop.orders", {"catalog": "lake"}) if way == "catalog" else (iceberg.path, GUESS)
    index = indexes.create("t", sources=[source], read_options=options, columns=["id"])
    index.update()
    assert_same(index.lookup({"id": [1, 2]}), rows)
    assert len(index.locate_files({"shop": ["a"]})) == 1


def test_a_moved_or_incomplete_table_is_named_as_such(iceberg, indexes, lake):
    iceberg.append({"id": [1]})
    moved = iceberg.path.rename(lake / "moved")
    with pytest.raises(UnsupportedSourceError, match=f"was moved from {iceberg.path}"):
        indexes.create("t", sources=[moved], read_options=GUESS, columns=["id"])
    moved.rename(iceberg.path)
    next(iceberg.path.glob("metadata/snap-*")).unlink()
    with pytest.raises(StorageError, match="is incomplete .*snap-"):
        indexes.create("t", sources=[iceberg.path], read_options=GUESS, columns=["id"])


def test_metadata_that_is_cleaned_during_a_read_is_read_again(iceberg, indexes, monkeypatch):
    iceberg.append({"id": [1]})
    index = indexes.create("t", sources=[iceberg.path], read_options=GUESS, columns=["id"])
    iceberg.append({"id": [2]})
    real = Storage.list

    def list_then_clean(self, folder, *more):
        listed = real(self, folder, *more)
        if folder.endswith("/metadata"):
            monkeypatch.undo()
            iceberg.append({"id": [3]})
            for file in metadata_files(iceberg)[:-1]:
                file.unlink()
        return listed

    monkeypatch.setattr(Storage, "list", list_then_clean)
    assert ids(index.lookup({"id": [1, 2, 3]})) == [1, 2, 3]
