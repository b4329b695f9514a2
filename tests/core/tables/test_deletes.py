"""Rows that are deleted from files that stay."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from airflow_provider_ariadne.core import Temporal
from airflow_provider_ariadne.core.errors import UnreadableFileError
from airflow_provider_ariadne.core.jobs import job as jobs
from airflow_provider_ariadne.core.jobs.runner import run
from tests.support.lakes import assert_same, ids


@pytest.mark.parametrize("storage", ["u", "i", "p"])
def test_deleting_and_restoring_rows_indexes_nothing(delta, indexes, storage):
    delta.append({"id": range(10)})
    index = indexes.create("t", sources=[delta.path], columns=["id"])
    delta.set_deleted(0, [2, 9], storage)
    index.update()
    for deleted in ([2, 3, 9], range(10), []):
        delta.set_deleted(0, deleted, storage)
        assert ids(index.lookup({"id": range(10)})) == ids(delta.rows()) == sorted({*range(10)} - {*deleted})
        assert index.count() == index.to_batches().read_all().num_rows == 10 - len(deleted)
        assert run(indexes, jobs.KeysPresentJob("t", {"id": [3]})).done == (not deleted)
        assert index.update().engine == "none"


def test_a_deleted_version_neither_stays_nor_hides_an_older_one(delta, indexes):
    for time in range(4):
        delta.append({"key": ["a", "b"], "time": [time, time]})
    index = indexes.create("t", sources=[delta.path], columns=[Temporal("key", "time")])
    index.update()
    delta.set_deleted(3, [0])
    delta.set_deleted(2, [0])
    assert ids(index.lookup({"key": ["a"]}), "time") == [1] and ids(index.lookup({"key": ["b"]}), "time") == [3]
    assert ids(index.lookup({"time": [0, 1]}), "key") == ["a"]
    # The oldest file is superseded by one that has lost no rows.
    assert len(index.locate_files({"key": ["a"]})) == 3
    delta.set_deleted(3, [])
    assert ids(index.lookup({"key": ["a", "b"]}), "time") == [3, 3]


def test_a_deleted_version_in_a_large_file_leaves_the_one_in_another_block(delta, indexes):
    rows = np.arange(300_000)
    noise = np.random.default_rng(1).random(len(rows))
    delta.append({"shop": rows % 2, "key": rows % 100_000, "time": rows, "noise": noise})
    index = indexes.create("t", sources=[delta.path], columns=[Temporal(("shop", "key"), "time")])
    index.update()
    index.compact()
    delta.set_deleted(0, [200_007])
    keys = pa.table({"shop": [1, 0], "key": [7, 8]})
    assert ids(index.lookup(keys), "time") == [100_007, 200_008] and index.explain(keys).tasks[0].ranges is not None


def test_only_the_vectors_of_files_that_are_read_are_loaded_and_a_damaged_one_is_an_error(delta, indexes):
    delta.append({"id": [1, 2]})
    delta.append({"id": [3, 4]})
    index = indexes.create("t", sources=[delta.path], columns=["id"])
    vector = delta.set_deleted(0, [0])
    vector.write_bytes(vector.read_bytes()[:-5] + b"\1" * 5)
    index.update()
    assert ids(index.lookup({"id": [3]})) == [3]
    with pytest.raises(UnreadableFileError, match="fails its checksum"):
        index.lookup({"id": [1]})
    vector.unlink()
    with pytest.raises(UnreadableFileError, match="deleted rows is missing"):
        index.lookup({"id": [1]})


def test_pages_and_sparks_scan_leave_out_the_same_rows(delta, catalog, spark):
    chance = np.random.default_rng(3)
    keys = chance.permutation(400_000)
    delta.append({"id": keys, "noise": chance.random(len(keys)), "part": np.ones(len(keys), np.int32)}, ["part"])
    index = catalog.create("t", sources=[delta.path], columns=["id"])
    index.update()
    delta.set_deleted(0, [0, 63, 64, *range(200_001, 400_000, 3)])
    rows, wanted = delta.rows(), keys[[0, 1, 63, 64, 65, 200_001, 200_002]].tolist()
    expected = rows.filter(pc.field("id").isin(wanted))
    plan = index.explain({"id": wanted})
    assert len(expected) == 3 and plan.tasks[0].method == "pages" and 0 < plan.bytes_read < plan.bytes_total / 2
    assert_same(index.lookup({"id": wanted}), expected)
    assert_same(index.join(spark.createDataFrame(pa.table({"id": wanted})), "id"), expected)
    totals = catalog.sql("SELECT count(*), sum(id), sum(part) FROM ariadne.t").first()
    assert tuple(totals) == (len(rows), pc.sum(rows["id"]).as_py(), len(rows))


def test_a_deleted_value_fails_no_cast(delta, catalog):
    delta.append({"id": [1, 2], "amount": ["n/a", "7"]})
    delta.set_deleted(0, [0])
    index = catalog.create("t", sources=[delta.path], columns=["id"])
    assert ids(index.to_df().where("CAST(amount AS INT) = 7")) == [2]
    assert ids(catalog.sql("SELECT a.id FROM range(4) a, LATERAL (SELECT 1 FROM ariadne.t WHERE t.id = a.id)")) == [2]
