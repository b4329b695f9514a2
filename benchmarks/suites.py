"""Each function is one suite of `make bench`."""

import json
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from pyspark.sql import functions as F

from airflow_provider_ariadne.core import Bloom, IndexCatalog, Range, Regular
from benchmarks import lakes, peers
from benchmarks.measure import alone, process, race, record, timed, warm

SCHEMA = "id BIGINT, account BIGINT, amount DOUBLE, fee DOUBLE"
COUNTS = (1, 10, 100, 1000, 10_000)
INDEXES = lakes.HOME / "indexes"

catalog = IndexCatalog(INDEXES, spark=peers.spark)
rng = random.Random(7)


def keys(count, among=range(lakes.ROWS)):
    return lambda: rng.sample(among, count)


def created(name, lake, *columns, **arguments):
    shutil.rmtree(INDEXES / name, ignore_errors=True)
    warm(lake)
    return catalog.create(name, sources=[lake], columns=columns or [Regular("id")], **arguments)


def built(name, lake, *columns, **arguments):
    index = catalog.create(name, sources=[lake], columns=columns or [Regular("id")], **arguments)
    index.update()
    warm(lake, INDEXES / name)
    return index


def size_of(index, count):
    return {"bytes a key": index.stats().index_bytes / count}


def race_lookups(name, index, lake, new_keys, column="id", rounds=5, **others):
    contenders = {
        "Ariadne": lambda wanted: index.lookup({column: wanted}),
        "DuckDB": peers.duckdb_lookup(lake, column),
        "Polars": peers.polars_lookup(lake, column),
    }
    race(name, contenders | others, new_keys, rounds)


def race_joins(name, index, lake, new_keys, column="id", rounds=5, **options):
    schema = SCHEMA if options else peers.spark().read.parquet(str(lake)).schema
    statement = f"SELECT t.* FROM ariadne.{index.name} t JOIN wanted USING ({column})"

    def new_frame():
        frame = peers.frame(new_keys(), column)
        frame.createOrReplaceTempView("wanted")
        return frame

    contenders = {
        "Ariadne": lambda probe: index.join(probe, column),
        "plain Spark": lambda probe: peers.spark_rows(schema, lake, **options).join(F.broadcast(probe), column),
        "Ariadne SQL": lambda _: catalog.sql(statement),
    }
    race(name, {who: digested(join) for who, join in contenders.items()}, new_frame, rounds)


def digested(join):
    return lambda probe: peers.digest(join(probe))


def lookups():
    for lake in (lakes.by_spark(), lakes.by_pyarrow()):
        index = built(lake.name, lake)
        others = {"Lance": peers.lance_lookup(lakes.by_pyarrow())} if lake.name == "by_spark" else {}
        for count in COUNTS:
            rounds = 7 if count <= 100 else 3
            race_lookups(f"{lake.name}: lookup of {count} keys", index, lake, keys(count), rounds=rounds, **others)


def joins():
    for lake in (lakes.by_spark(), lakes.by_pyarrow()):
        index = built(lake.name, lake)
        warm_up(index)
        for count in COUNTS[1:]:
            race_joins(f"{lake.name}: join of {count} keys", index, lake, keys(count), rounds=5 if count <= 100 else 3)


def warm_up(index):
    """The JVM compiles Spark's planner only after many queries. That helps both sides."""
    for _ in range(30):
        (frame := peers.frame(keys(10)())).createOrReplaceTempView("wanted")
        peers.digest(index.join(frame, "id"))
        peers.digest(catalog.sql(f"SELECT t.* FROM ariadne.{index.name} t JOIN wanted USING (id)"))


def large_joins():
    lake = lakes.by_spark()
    index, schema = built(lake.name, lake), peers.spark().read.parquet(str(lake)).schema
    contenders = {
        "Ariadne": digested(lambda probe: index.join(probe, "id")),
        "plain Spark": digested(lambda probe: peers.spark_rows(schema, lake).join(probe, "id")),
    }
    table = str(lakes.facts())
    race(
        "by_spark: join of a stored table",
        contenders,
        lambda: peers.spark().read.parquet(table).toDF("id", "a", "b", "c"),
        2,
    )


def builds():
    for lake in (lakes.by_spark(), lakes.by_pyarrow(), lakes.small_files(), lakes.random_keys()):
        created(lake.name, lake)
        figures = alone(catalog, lake.name, "update('arrow')")
        record(f"{lake.name}: Arrow build", figures | size_of(catalog.get(lake.name), lakes.ROWS))
    record("by_spark: Spark build", {"seconds": timed(lambda: created("t", lakes.by_spark()).update("spark"))[0]})


def scale():
    created("five_times", lakes.five_times())
    figures = alone(catalog, "five_times", "update('arrow')")
    main, larger = built("by_pyarrow", lakes.by_pyarrow()), built("five_times", lakes.five_times())
    record("five_times: Arrow build", figures | size_of(larger, 5 * lakes.ROWS))
    contenders = {
        "main lake": lambda wanted: len(main.lookup({"id": [key // 5 for key in wanted]})),
        "5 times the rows": lambda wanted: len(larger.lookup({"id": wanted})),
    }
    for count in COUNTS[:3]:
        race(f"five_times: lookup of {count} keys", contenders, keys(count, range(0, 5 * lakes.ROWS, 5)), 41)


def small_files():
    lake = lakes.small_files()
    index = built(lake.name, lake)
    for count in COUNTS:
        cached = {"Ariadne, cached": lambda wanted: index.cached(3600).lookup({"id": wanted})}
        rounds = 7 if count <= 100 else 3
        race_lookups(f"small_files: lookup of {count} keys", index, lake, keys(count), rounds=rounds, **cached)
    warm_up(index)
    for count in (10, 100, 10_000):
        race_joins(f"small_files: join of {count} keys", index, lake, keys(count), rounds=3)


def tiny_files():
    lake = lakes.tiny_files()
    index = built(lake.name, lake)
    contenders = {
        "listing with stat": lambda _: len([entry.stat() for entry in os.scandir(lake)]) * 0,
        "update": lambda _: index.update().files_added,
        "update in a new catalog": lambda _: IndexCatalog(INDEXES).get(lake.name).update().files_added,
    }
    race("tiny_files: update with no change", contenders, lambda: None, 3)
    race_lookups("tiny_files: lookup of 10 keys", index, lake, keys(10, range(1_000_000)), rounds=1)


def wide():
    built("wide", lakes.wide())
    record("wide: lookup of 1 key", alone(catalog, "wide", "lookup({'id': 7})"))


def uuids():
    lake = lakes.uuid_keys()
    for name, column in (("bloom", Bloom("id")), ("exact", Regular("id"))):
        index = created(name, lake, column)
        record(f"uuid_keys: {name} index", {"seconds": timed(index.update)[0]} | size_of(index, 5_000_000))
    files = rng.sample(sorted(lake.glob("*.parquet")), 500)
    present = [key for file in files for key in pq.read_table(file)["id"][:5].to_pylist()]
    race_lookups("uuid_keys: lookup of 10 keys", index, lake, keys(10, present))


def tpch():
    lake = lakes.tpch() / "lineitem"
    index = built("lineitem", lake, Range("l_orderkey"), Regular("l_partkey"))
    for column, among in (("l_orderkey", range(1, 30_000_000, 32)), ("l_partkey", range(1, 1_000_000))):
        for count in (1, 10, 100, 10_000):
            race_lookups(f"tpch: lookup of {count} {column}", index, lake, keys(count, among), column)
        race_joins(f"tpch: join of 10 {column}", index, lake, keys(10, among), column, rounds=3)


def csv():
    lake = lakes.gzipped_csv()
    index = created("csv", lake, format="csv", schema=SCHEMA)
    peers.spark()
    record("gzipped_csv: build", {"seconds": timed(index.update)[0]})
    new_keys = keys(10, range(2_000_000))
    race_joins("gzipped_csv: join of 10 keys", index, lake, new_keys, rounds=3, header=True)
    contenders = {
        "Ariadne": lambda wanted: index.lookup({"id": wanted}),
        "DuckDB": peers.duckdb_lookup(lake, reader="read_csv", suffix="csv.gz"),
    }
    race("gzipped_csv: lookup of 10 keys", contenders, new_keys)


_OPERATOR = """
import sys
from airflow_provider_ariadne.operators.query import AriadneLookupOperator
assert AriadneLookupOperator(task_id="t", index_name="by_spark", keys={"id": int(sys.argv[1][3:])}).execute({})
"""
_DUCKDB = (
    "import duckdb, sys; print(duckdb.sql(f'FROM read_parquet(\"{sys.argv[1]}\") WHERE {sys.argv[2]}').fetchall())"
)


def cold():
    """Each contender is a new process, imports and all."""
    lake = lakes.by_spark()
    built(lake.name, lake)
    env = airflow_environment()
    contenders = {
        "ariadne lookup": process("ariadne", "lookup", "--storage-path", INDEXES, lake.name),
        "DuckDB": process(sys.executable, "-c", _DUCKDB, lake / "*.parquet"),
        "the lookup operator": process(sys.executable, "-c", _OPERATOR, env=env),
        "importing Airflow alone": process(sys.executable, "-c", "from airflow.sdk import BaseOperator", env=env),
    }
    race("by_spark: 1 key from a new process", contenders, lambda: f"id={rng.randrange(lakes.ROWS)}", 3)


_JOIN_TASK = """
import sys
from airflow_provider_ariadne.operators.query import AriadneJoinOperator
paths = {"output_path": sys.argv[1], "keys_path": sys.argv[2]}
AriadneJoinOperator(task_id="t", index_name="by_spark", on="id", **paths).execute({})
"""
_SPARK_JOB = """
import sys
from pyspark.sql import SparkSession
local = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1", "spark.ui.enabled": "false"}
spark = SparkSession.builder.config(map=local).getOrCreate()
keys = spark.read.csv(sys.argv[3], "id BIGINT", header=True).hint("broadcast")
keys.join(spark.read.parquet(sys.argv[1]), "id").write.mode("overwrite").parquet(sys.argv[2])
"""


def cold_join():
    """Each contender is a new process that reads a key file and writes a folder. A task also imports Airflow."""
    lake = lakes.by_spark()
    built(lake.name, lake)
    with tempfile.TemporaryDirectory(dir=lakes.HOME) as folder:
        ours, theirs, key_file = (Path(folder, name) for name in ("ours", "theirs", "keys.csv"))

        def new_keys():
            key_file.write_text("id\n" + "\n".join(map(str, keys(100)())))
            return key_file

        def writing(output, *command):
            run = process(*command, env=airflow_environment())
            return lambda given: run(given) or pq.read_table(output)

        as_task = "from airflow.sdk import BaseOperator\n" + _SPARK_JOB
        contenders = {
            "the join operator": writing(ours, sys.executable, "-c", _JOIN_TASK, ours),
            "plain Spark in a task": writing(theirs, sys.executable, "-c", as_task, lake, theirs),
        }
        race("by_spark: a join task of 100 keys in a new process", contenders, new_keys, 3)
        options = ("--storage-path", INDEXES, "--on", "id", "--output-path", ours, "--keys-path")
        contenders = {
            "ariadne join": writing(ours, "ariadne", "join", lake.name, *options),
            "plain Spark": writing(theirs, sys.executable, "-c", _SPARK_JOB, lake, theirs),
        }
        race("by_spark: a join command of 100 keys in a new process", contenders, new_keys, 3)


def airflow_environment():
    connection = json.dumps({"conn_type": "ariadne", "extra": {"storage_path": str(INDEXES)}})
    return os.environ | {"AIRFLOW_HOME": str(lakes.HOME / "airflow"), "AIRFLOW_CONN_ARIADNE_DEFAULT": connection}


SUITES = [
    builds,
    lookups,
    scale,
    wide,
    uuids,
    cold,
    cold_join,
    tiny_files,
    joins,
    small_files,
    tpch,
    csv,
    large_joins,
]
