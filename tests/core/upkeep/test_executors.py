"""Upkeep on Spark's executors, cut into as many tasks as a large lake's would be."""

import logging
import os
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from airflow_provider_ariadne.core import Bloom, CorruptIndexError, IndexCatalog, Range, Regular, UnreadableFileError
from airflow_provider_ariadne.core.engines import workers
from airflow_provider_ariadne.core.engines.spark import executors
from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.log.snapshot import StoredIndex
from airflow_provider_ariadne.core.segments import writer
from airflow_provider_ariadne.core.segments.merging import KeyRange, LiveIds
from airflow_provider_ariadne.core.segments.model import Run
from airflow_provider_ariadne.core.segments.reader import SegmentReader
from airflow_provider_ariadne.core.segments.sorting import shifted, sort_entries
from airflow_provider_ariadne.core.storage.folder import IndexFolder
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.upkeep import compact
from tests.support.lakes import bag, ids, write


@pytest.fixture
def many_tasks(monkeypatch):
    monkeypatch.setattr(workers, "MIN_TASK_SECONDS", 1e-9)


def stored(index):
    return StoredIndex(IndexFolder(Storage(), index.url))


def entries(index):
    snapshot = stored(index).snapshot()
    urls = dict(zip(snapshot.files.ids.tolist(), snapshot.files.urls, strict=True))
    return sorted(
        (run.column_id, run.shift, entry["key"], urls[entry["file"]], entry["block"])
        for run in snapshot.state.runs
        for batch in snapshot.stored.segments.scan(run)
        for entry in batch.to_pylist()
    )


def test_executors_write_the_entries_that_threads_do(many_tasks, catalog, lake, caplog):
    rng = random.Random(0)
    files = [
        write(lake / f"{n}.pq", id=rng.sample(range(10**5), 3000), text=[f"t{n}-{row % 900}" for row in range(3000)])
        for n in range(4)
    ]
    (lake / "bad.pq").write_bytes(b"not Parquet")
    there, here = (catalog.create(name, sources=[lake], columns=[Regular("id"), Bloom("text")]) for name in "ab")
    with caplog.at_level(logging.INFO), pytest.raises(UnreadableFileError, match="bad.pq"):
        there.update("spark")
    assert "read 5 of 5 files" in caplog.text and "The driver does" not in caplog.text
    assert {len(run.segments) for run in stored(there).snapshot().state.runs} == {2}
    with pytest.raises(UnreadableFileError):
        here.update("arrow")
    assert entries(there) == entries(here)
    # No piece is left.
    assert len(os.listdir(f"{there.url}/data")) == len(list(stored(there).snapshot().state.blobs))

    os.remove(lake / "bad.pq"), os.remove(files[1])
    there.update("arrow"), here.update("arrow"), here.compact("arrow")
    assert there.compact("spark").segments_after == 4
    assert entries(there) == entries(here)


def test_executors_check_text_files_and_report_damage(many_tasks, catalog, lake):
    for n in range(3):
        (lake / f"{n}.csv").write_text("id,name\n" + "".join(f"{n * 10 + row},n{row}\n" for row in range(10)))
    index = catalog.create("t", sources=[lake], columns=[Range("id")], format="csv")
    assert index.update("spark").engine == "spark"
    assert index.locate_files({"id": 15}) == {str(lake / "1.csv")}
    assert index.verify("spark").ok
    segment = stored(index).snapshot().state.runs[0].segments[0]
    Path(index.url, segment.blob.path).write_bytes(b"damaged")
    (problem,) = index.verify("spark").problems
    assert segment.blob.path in problem


def test_pieces_are_merged_in_rounds_and_a_lost_one_is_noticed(monkeypatch, index):
    monkeypatch.setattr(compact, "MAX_MERGE_INPUTS", 2)
    snapshot, local = stored(index).snapshot(), workers.Workers(SparkProvider(None, Storage()), "arrow")

    def piece(number):
        table = pa.table({"key": [number, number + 5], **{name: np.zeros(2, np.int32) for name in ("file", "block")}})
        return Run(snapshot.state.runs[0].column_id, writer.write_segments(snapshot.stored.folder, [table], pa.int64()))

    pieces = [piece(number) for number in range(5)]
    (run,) = compact.merge_pieces(snapshot, local, pieces, 0)
    assert pa.concat_tables(snapshot.stored.segments.scan(run))["key"].to_pylist() == list(range(10))
    with pytest.raises(CorruptIndexError, match="is missing"):
        compact.merge_pieces(snapshot, local, pieces, 0)


@pytest.mark.parametrize("kind", ["integers", "long text", "hashes", "one key"])
def test_ranges_hold_each_live_entry_once_and_in_order(monkeypatch, tmp_path, kind):
    monkeypatch.setattr(writer, "GROUP_ENTRIES", 8)
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 3000)
    monkeypatch.setattr("airflow_provider_ariadne.core.segments.reader.WHOLE_BYTES", 0)
    rng, folder, runs, wanted = np.random.default_rng(1), IndexFolder(Storage(), str(tmp_path)), [], []
    live, shift = np.array([1, 2, 3, 7, 9]), 4 * (kind == "hashes")
    for number in range(3):
        keys = pa.array(rng.integers(-400, 400, 500) * (kind != "one key"))
        if kind == "long text":
            keys = pa.array([b"x" * 254 + str(key).encode() for key in keys.to_pylist()], pa.large_binary())
        table = pa.table({"key": keys, **{name: rng.integers(0, 10, 500, np.int32) for name in ("file", "block")}})
        own = shift * (number % 2)
        runs.append(Run(1, writer.write_segments(folder, [shifted(sort_entries(table), own)], keys.type), shift=own))
        wanted.append(shifted(table, shift).filter(np.isin(table["file"], live)))
    reader = SegmentReader(folder)
    ranges = KeyRange(runs, shift).cut(reader, 5)
    found = pa.concat_tables(batch for each in ranges for batch in each.entries(reader, LiveIds.of(live)))
    assert len(ranges) == (2 if kind == "one key" else 5)
    assert bag(found) == bag(pa.concat_tables(wanted))
    assert found["key"].to_pylist() == ids(found, "key")
    assert LiveIds.of(live).ranks(live).tolist() == [0, 1, 2, 3, 4]


def test_without_python_on_the_executors_spark_still_builds(monkeypatch, spark, tmp_path, lake, files, caplog):
    if not hasattr(spark, "_jsc"):
        pytest.skip("A Connect server chooses its own Python.")
    monkeypatch.setattr(executors, "_sessions", {})
    monkeypatch.setattr(spark.sparkContext, "pythonExec", str(tmp_path / "no-python"))
    index = IndexCatalog(tmp_path / "indexes", spark=spark).create("t", sources=[lake], columns=["id"])
    assert index.update("spark").engine == "spark"
    assert index.verify("spark").ok and index.locate_files({"id": 15}) == {files[1]}
    (line,) = [message for message in caplog.messages if "executors" in message]
    assert "no-python" in line and "pyarrow>=21" in line


@pytest.mark.parametrize(("cores", "seconds", "is_remote"), [(200, 3600, True), (200, 1, False), (1, 3600, False)])
def test_auto_takes_a_cluster_only_where_it_is_quicker(monkeypatch, spark, index, cores, seconds, is_remote):
    monkeypatch.setattr(executors, "core_count", lambda _: cores)
    chooser, snapshot = workers.Workers(SparkProvider(spark, Storage(), cluster=True)), stored(index).snapshot()
    chooser.expect(snapshot, seconds)
    pool = chooser.pool(snapshot, seconds)
    assert (pool.is_remote, pool.tasks) == ((True, 400) if is_remote else (False, 1))
