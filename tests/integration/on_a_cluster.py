"""Builds, probes and fetches on two workers, which are killed meanwhile. `test_cluster.py` runs this."""

import json
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from airflow_provider_ariadne.core import Bloom, Computed, Exploded, IndexCatalog, Range, Regular, Temporal
from airflow_provider_ariadne.core.engines import workers
from airflow_provider_ariadne.core.engines.budget import Budget
from airflow_provider_ariadne.core.engines.spark import checkpoint, executors
from airflow_provider_ariadne.core.keys import frames as join_keys
from airflow_provider_ariadne.core.query import executor
from airflow_provider_ariadne.core.storage.storage import Storage
from tests.integration.servers.process import wait_for
from tests.integration.servers.spark import connect_server, spark_cluster, spark_environment
from tests.support.lakes import assert_same, files_read, numbered

FILES, ROWS = 4, 300_000


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def cluster(home):
    with spark_cluster(home) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def spark(home, cluster):
    (home / "events").mkdir()
    master = f"spark://127.0.0.1:{cluster.port}"
    conf = {"spark.eventLog.enabled": "true", "spark.eventLog.dir": home / "events", "spark.eventLog.compress": "false"}
    with ExitStack() as stack:
        if os.environ["ARIADNE_TEST_SESSION"] == "connect":
            builder = SparkSession.builder.remote(stack.enter_context(connect_server(home, master, conf)).url)
        else:
            os.environ.update(spark_environment(home))
            builder = SparkSession.builder.master(master).config(map={name: str(each) for name, each in conf.items()})
        stack.callback((session := builder.getOrCreate()).stop)
        yield session


@pytest.fixture(autouse=True)
def both_workers_are_used(monkeypatch, spark, caplog):
    monkeypatch.setattr(workers, "MIN_TASK_SECONDS", 1e-9)
    assert executors.can_work(spark, Storage(), [])
    wait_for_both(spark)
    yield
    assert not [record for record in caplog.get_records("call") if "executors could share" in record.getMessage()]


def wait_for_both(spark):
    def parents():
        return set(executors.map_tasks(spark, lambda _: os.getppid(), range(2)))

    wait_for(lambda: len(parents()) == 2, "an executor on each worker")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Files whose entries address pages."""
    folder, rng = tmp_path_factory.mktemp("large"), random.Random(0)
    for n in range(FILES):
        ids = range(n * ROWS, (n + 1) * ROWS)
        at = pa.array(ids, pa.timestamp("us", "UTC"))
        rows = pa.table({"id": ids, "at": at, "noise": [rng.random() for _ in ids]})
        pq.write_table(rows, folder / f"{n}.parquet", use_dictionary=False, data_page_size=2**16)
    return folder


@pytest.fixture(scope="module")
def paged(tmp_path_factory, spark, large):
    index = IndexCatalog(tmp_path_factory.mktemp("paged"), spark=spark).create("t", sources=[large], columns=["id"])
    index.update("arrow")
    return index


def test_executors_run_the_drivers_own_code(spark):
    (path,) = executors.map_tasks(spark, lambda name: import_module(name).__file__, [workers.__name__])
    assert "/ariadne_core_" in path


def write_json(table, path):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))


FORMATS = {
    "parquet": (pq.write_table, [Regular("id"), Bloom("text"), Range("at"), Exploded("tags", None, "tag")]),
    "csv": (lambda table, path: pyarrow.csv.write_csv(table.drop_columns("tags"), path), [Temporal("id", "at")]),
    "json": (write_json, [Computed("twice", "id * 2")]),
    "orc": (pyarrow.orc.write_table, [Regular("text")]),
}
KEYS = {"id": [3, 77, 230], "text": ["t3", "t160"], "at": [5, 301], "tag": [1000, 1250], "twice": [6, 300]}


@pytest.mark.parametrize("format_", FORMATS)
def test_every_kind_and_format_answers_as_a_local_build(catalog, lake, format_):
    write, columns = FORMATS[format_]
    for n in range(FILES):
        ids, times = range(n * 50, n * 50 + 100), range(n * 100, n * 100 + 100)
        rows = {"id": ids, "text": [f"t{id_}" for id_ in ids], "at": times, "tags": [[1000 + at] for at in times]}
        write(pa.table(rows), str(lake / f"{n}.{format_}"))
    there, here = (catalog.create(name, sources=[lake], columns=columns, format=format_) for name in ("there", "here"))
    assert there.update("spark").engine == "spark"
    here.update()
    for column in columns:
        keys = {column.name: KEYS[column.name]}
        assert 0 < len(there.locate_files(keys)) < FILES
        assert there.locate_files(keys) == here.locate_files(keys)
    assert there.verify("spark" if format_ in ("parquet", "csv") else "auto").ok


def test_a_build_outlives_a_worker(spark, cluster, catalog, large):
    index = catalog.create("t", sources=[large], columns=["id", Bloom("noise")])
    with ThreadPoolExecutor(1) as pool:
        building = pool.submit(index.update, "spark")
        wait_for(lambda: building.done() or [*Path(index.url).glob("data/*.pages")], "a task's output", pause=0.01)
        cluster.replace_worker()
        assert not building.done()
        assert building.result().files_added == FILES
    index.vacuum(0)
    assert index.verify("arrow").ok
    # A worker that dies in the middle of a write leaves a temporary file, which vacuum keeps for an hour.
    stored = [path for path in Path(index.url).glob("data/*") if path.suffix != ".tmp"]
    assert sum(path.stat().st_size for path in stored) <= index.stats().index_bytes
    assert index.lookup({"id": [5, ROWS + 5]})["id"].to_pylist() == [5, ROWS + 5]


def test_joins_with_changing_keys_outlive_a_worker(monkeypatch, spark, cluster, paged):
    clock = F.expr(f"pmod(xxhash64(id, reflect('java.lang.System', 'nanoTime')), {FILES * ROWS})")
    keys = spark.range(0, 8, 1, 8).select(clock.alias("key"), F.col("id").alias("n"))
    results = [paged.join(keys, {"id": "key"}, "right")]
    monkeypatch.setattr(checkpoint, "MOST_ROWS_ON_THE_DRIVER", 0)
    results.append(paged.join(keys, {"id": "key"}, "right"))
    before = [each.toArrow() for each in results]
    cluster.replace_worker()
    for result, rows in zip(results, before, strict=True):
        assert len(rows) == 8 and rows["id"] == rows["key"]
        assert_same(result.select("*"), rows)


def test_keys_kept_on_the_driver_have_their_types_and_columns(spark, large, paged):
    others = "CAST(X'FF' AS STRING) AS raw, named_struct('on', DATE'0001-01-01') AS nested, 1.50 AS price, NULL AS none"
    keys = spark.sql(f"SELECT id, {others}, TIMESTAMP_NTZ'2020-03-29 02:30' AS local FROM range(3)")
    ours, plain = paged.join(keys, "id"), spark.read.parquet(str(large)).join(keys, "id")
    assert ours.schema == plain.schema
    assert_same(*(each.withColumn("raw", F.hex("raw")) for each in (ours, plain)))
    if os.environ["ARIADNE_TEST_SESSION"] == "classic":
        assert ours.select(keys["price"]).count() == 3


def test_executors_fetch_the_pages_of_many_keys(monkeypatch, spark, large, paged):
    monkeypatch.setattr(join_keys, "DRIVER_KEYS", 1000)
    monkeypatch.setattr(executor, "HANDED_OVER", Budget(10, 10**9))
    keys = spark.range(1500).union(spark.range(3 * ROWS, 3 * ROWS + 1500))
    ours, plan = paged.with_source().run_join(keys, "id")
    assert plan.files == [str(large / "0.parquet"), str(large / "3.parquet")]
    assert plan.route == "executors" and not files_read(ours)
    assert_same(ours.drop("_file", "_row"), spark.read.parquet(str(large)).join(keys, "id"))


def test_credentials_reach_the_executors_and_no_log(home, spark, s3, lake):
    bucket = s3.new_bucket()
    catalog = IndexCatalog(f"{bucket}/indexes", spark=spark, storage_options=s3.storage_options)
    assert s3.secret_key.encode() in pickle.dumps(catalog.storage)
    for path in numbered(lake):
        catalog.storage.put(f"{bucket}/lake/{Path(path).name}", Path(path).read_bytes())
    index = catalog.create("t", sources=[f"{bucket}/lake"], columns=["id"])
    assert index.update("spark").engine == "spark"
    assert index.lookup({"id": 15})["name"].to_pylist() == ["n15"]
    # Ending a job flushes the event log.
    spark.range(1).count()
    logs = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    assert any(b"MapInArrow" in text for text in logs)
    assert not any(s3.secret_key[7:].encode() in text for text in logs)
