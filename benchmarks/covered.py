"""The suites on queries that included columns answer."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from airflow_provider_ariadne.core import IndexCatalog, Regular
from airflow_provider_ariadne.core.scan import in_files
from benchmarks import lakes, peers
from benchmarks.counting_proxy import counting_proxy
from benchmarks.latency import on_s3
from benchmarks.measure import alone, peak_of, process, race, record, warm
from benchmarks.suites import (
    COUNTS,
    INDEXES,
    airflow_environment,
    built,
    catalog,
    created,
    digested,
    keys,
    race_lookups,
)

WITHOUT = "without include"
ALL = Regular("id", include="*")

rng = np.random.default_rng(7)


def many_keys(count, among=lakes.ROWS):
    return lambda: rng.choice(among, count, replace=False)


def _with_and_without(index, column="id"):
    return {
        "Ariadne": lambda wanted: index.lookup({column: wanted}),
        WITHOUT: lambda wanted: in_files(index).lookup({column: wanted}),
    }


def covered_lookups():
    lake = lakes.by_spark()
    index, lance = built("covered", lake, ALL), peers.lance_lookup(lakes.by_pyarrow())
    for count in COUNTS:
        warm(lake, INDEXES / "covered", lakes.HOME / "lance")
        contenders = _with_and_without(index) | {"Lance": lance}
        race(f"covered: lookup of {count} keys", contenders, keys(count), 21 if count <= 100 else 5)
    for count in (100_000, 1_000_000):
        warm(lake, INDEXES / "covered")
        race_lookups(f"covered: lookup of {count} keys", index, lake, many_keys(count), rounds=3)


def covered_joins():
    lake = lakes.by_spark()
    index, schema = built("covered", lake, ALL), peers.spark().read.parquet(str(lake)).schema

    def in_sql(probe):
        probe.createOrReplaceTempView("wanted")
        return catalog.sql("SELECT * FROM ariadne.covered JOIN wanted USING (id)")

    joins = {
        "Ariadne": lambda probe: index.join(probe, "id"),
        "Ariadne SQL": in_sql,
        "plain Spark": lambda probe: peers.spark_rows(schema, lake).join(probe, "id"),
    }
    contenders, table = {who: digested(join) for who, join in joins.items()}, str(lakes.facts())
    race("covered: join of 100000 keys", contenders, lambda: peers.frame(many_keys(100_000)()), 3)
    race("covered: join of a stored table", contenders, lambda: peers.spark().read.parquet(table).toDF("id", *"abc"), 1)


_JOIN_TASK = """
import sys
from airflow_provider_ariadne.operators.query import AriadneJoinOperator
paths = {"output_path": sys.argv[1], "keys_path": sys.argv[2]}
AriadneJoinOperator(task_id="t", index_name="covered", on="id", **paths).execute({})
"""
_SPARK_TASK = """
import sys
from airflow.sdk import BaseOperator
from airflow_provider_ariadne.core.engines.spark.session import start_embedded
spark = start_embedded({"spark.driver.memory": "8g", "spark.sql.shuffle.partitions": "8"})
keys = spark.read.parquet(sys.argv[3]).toDF("id", "keys_account", "keys_amount", "keys_fee")
keys.join(spark.read.parquet(sys.argv[1]), "id").write.mode("overwrite").parquet(sys.argv[2])
"""


def covered_task():
    """Each contender is a new process that joins a stored table of 5 million keys, and writes a folder."""
    lake, facts, env = lakes.by_spark(), lakes.facts(), airflow_environment()
    built("covered", lake, ALL)
    with tempfile.TemporaryDirectory(dir=lakes.HOME) as folder:
        ours, theirs = (
            (sys.executable, "-c", _JOIN_TASK, f"{folder}/a"),
            (sys.executable, "-c", _SPARK_TASK, lake, f"{folder}/b"),
        )
        contenders = {"the join operator": process(*ours, env=env), "plain Spark in a task": process(*theirs, env=env)}
        race("covered: a join task of 5 million keys", contenders, lambda: facts, 1)
        sums = [np.sort(pq.read_table(f"{folder}/{name}", columns=["account"])["account"]) for name in "ab"]
        assert np.array_equal(*sums)
        record("covered: that task's memory", {"peak MB": peak_of(*ours, facts, env=env)})


def covered_tpch():
    lake, columns = lakes.tpch() / "lineitem", ["l_orderkey", "l_quantity", "l_extendedprice", "l_shipdate"]
    scan = built("covered_lineitem", lake, Regular("l_partkey", include=columns)).select("l_partkey", *columns)
    contenders = _with_and_without(scan, "l_partkey") | {
        "DuckDB": peers.duckdb_lookup(lake, "l_partkey", columns=["l_partkey", *columns]),
        "Polars": peers.polars_lookup(lake, "l_partkey", columns=["l_partkey", *columns]),
    }
    for count in COUNTS[1:]:
        race(f"covered: tpch, {count} l_partkey", contenders, keys(count, range(1, 1_000_000)), 3)


def covered_shapes():
    """Text keys, wide text, and an index that many small updates have built."""
    index, present = built("covered_uuids", lakes.uuid_orders(), ALL), lakes.uuids(5_000_000)
    for count in (10, 10_000):
        without = {WITHOUT: _with_and_without(index)[WITHOUT]}
        race_lookups(
            f"covered: {count} text keys", index, lakes.uuid_orders(), keys(count, present), rounds=3, **without
        )
    index = built("covered_wide", lakes.wide(), ALL)
    for count in (10, 10_000):
        race(f"covered: {count} keys of 1.5 KB rows", _with_and_without(index), keys(count, range(1_000_000)), 2)
    with tempfile.TemporaryDirectory(dir=lakes.HOME) as lake:
        index = created("covered_daily", Path(lake), ALL)
        for day, ids in enumerate(np.split(rng.permutation(5_000_000), 100)):
            pq.write_table(lakes.orders(ids, day), f"{lake}/{day}.parquet")
            index.update()
        for count in (10, 10_000):
            race(f"covered: {count} keys after 100 updates", _with_and_without(index), keys(count, range(5_000_000)))


def covered_from_disk():
    """Each lookup is a new process, with neither the index nor the lake in the page cache."""
    lake = lakes.by_spark()
    built("covered", lake, ALL)
    for count in (10, 10_000):
        figures = {}
        for who, scan in (("Ariadne", "index"), (WITHOUT, "in_files(index)")):
            for file in (
                each for folder in (lake, INDEXES / "covered") for each in folder.rglob("*") if each.is_file()
            ):
                with file.open("rb") as opened:
                    os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            figures[who] = alone(catalog, "covered", f"lookup({{'id': {keys(count)()}}})", scan)["seconds"]
        record(f"covered: seconds for {count} keys from disk", figures)


def covered_on_s3():
    files = sorted(lakes.by_spark().glob("*.parquet"))[:4]
    present = pa.concat_tables(pq.read_table(file, columns=["id"]) for file in files)["id"].to_numpy()
    with (
        on_s3(files, ALL) as (server, bucket),
        counting_proxy(int(server.endpoint.rpartition(":")[2]), delay=0.02) as (endpoint, _),
    ):
        index = IndexCatalog(f"{bucket}/indexes", storage_options=server.storage_options | {"endpoint": endpoint}).get(
            "t"
        )
        for count in (10, 1000, 100_000):
            race(f"covered: {count} keys on S3", _with_and_without(index), many_keys(count, present), 3)


COVERED = [covered_lookups, covered_joins, covered_task, covered_tpch, covered_shapes, covered_from_disk, covered_on_s3]
