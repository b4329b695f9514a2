"""Replaying Delta's log: checkpoints, cleanup and partition values."""

import json
import random
import shutil
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from airflow_provider_ariadne.core.errors import StorageError, UnsupportedSourceError
from airflow_provider_ariadne.core.storage.storage import Storage
from tests.support.lakes import assert_same, ids


@pytest.mark.parametrize(
    ("old", "type_", "new"),
    [
        (pa.scalar(5, pa.int32()), "decimal(12,2)", pa.scalar(Decimal("5.00"), pa.decimal128(12, 2))),
        (pa.scalar(-5, pa.int16()), "long", pa.scalar(-5)),
        (pa.scalar(5, pa.int32()), "double", pa.scalar(5.0)),
        (pa.scalar(Decimal("1.50")), "decimal(8,4)", pa.scalar(Decimal("1.5000"), pa.decimal128(8, 4))),
        (pa.scalar(date(2024, 2, 29)), "timestamp_ntz", pa.scalar(datetime(2024, 2, 29))),
    ],
    ids=str,
)
def test_a_widened_partition_column_keeps_its_values(delta, indexes, old, type_, new):
    delta.append({"id": [1, 2], "part": pa.array([old.as_py(), None], old.type)}, ["part"])
    index = indexes.create("t", sources=[delta.path], columns=["id"])
    index.update()
    (metadata,) = delta.actions("metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"][1]["type"] = type_
    widened = metadata | {"schemaString": json.dumps(schema)}
    delta.commit(delta.require("typeWidening", "timestampNtz"), {"metaData": widened})
    assert index.lookup({"id": [1, 2]}).sort_by("id")["part"].chunk(0)[0] == new
    assert ids(index.lookup({"part": [new.as_py()]})) == [1]
    assert len(index.locate_files({"part": [new.as_py()]})) == 1


def test_any_history_of_checkpoints_and_cleanups_gives_deltalakes_rows(delta, indexes):
    chance = random.Random(2)
    delta.append({"id": [0], "part": [0]}, ["part"])
    index = indexes.create("t", sources=[delta.path], columns=["id"])
    for step in range(1, 12):
        delta.append({"id": [step, -step], "part": [step % 3] * 2}, ["part"])
        delta.delete(f"id = {chance.randrange(step)}")
        if chance.random() < 0.4:
            DeltaTable(delta.path).create_checkpoint()
            if chance.random() < 0.7:
                clean_log(delta)
        assert_same(index.lookup({"id": range(-12, 12)}), delta.rows())


def clean_log(delta):
    """Deletes what the latest checkpoint replaces."""
    latest = max(delta.path.glob("_delta_log/*.checkpoint.parquet"))
    for file in sorted(delta.path.glob("_delta_log/0*")):
        if file.name[:20] < latest.name[:20]:
            file.unlink()


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_log_that_is_cleaned_during_a_read_is_read_again(delta, indexes, monkeypatch, has_checkpoint):
    delta.append({"id": [1]})
    index = indexes.create("t", sources=[delta.path], columns=["id"])
    if has_checkpoint:
        DeltaTable(delta.path).create_checkpoint()
    delta.append({"id": [2]})
    real = Storage.list

    def list_then_clean(self, folder, *more):
        listed = real(self, folder, *more)
        if folder.endswith("_delta_log"):
            monkeypatch.undo()
            delta.append({"id": [3]})
            DeltaTable(delta.path).create_checkpoint()
            clean_log(delta)
        return listed

    monkeypatch.setattr(Storage, "list", list_then_clean)
    assert ids(index.lookup({"id": [1, 2, 3]})) == [1, 2, 3]


def test_unfinished_checkpoints_are_ignored_and_a_lost_commit_is_an_error(delta, indexes):
    delta.append({"id": [1]})
    DeltaTable(delta.path).create_checkpoint()
    delta.append({"id": [2]})
    delta.append({"id": [3]})
    log = delta.path / "_delta_log"
    first = log / f"{0:020}.checkpoint.parquet"
    shutil.copy(first, log / f"{2:020}.checkpoint.{1:010}.{2:010}.parquet")
    (log / f"{1:020}.checkpoint.parquet").write_bytes(first.read_bytes()[:500])
    index = indexes.create("t", sources=[delta.path], columns=["id"])
    assert ids(index.lookup({"id": [1, 2, 3]})) == [1, 2, 3]

    (log / f"{1:020}.checkpoint.parquet").unlink()
    delta.append({"id": [4]})
    (log / f"{2:020}.json").unlink()
    with pytest.raises(StorageError, match="commit 2 is missing"):
        index.lookup({"id": [1]})


def test_a_file_that_is_listed_twice_is_refused_by_name(delta, indexes):
    delta.append({"id": [1, 2]})
    index = indexes.create("t", sources=[delta.path], columns=["id"])
    (added,) = delta.actions("add")
    delta.commit({"add": added})
    assert ids(index.lookup({"id": [1, 2]})) == [1, 2]
    delta.set_deleted(0, [0])
    delta.commit({"add": added})
    with pytest.raises(UnsupportedSourceError, match=f"{added['path']} twice"):
        index.lookup({"id": [1]})
