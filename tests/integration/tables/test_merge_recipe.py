"""The MERGE recipe, with the real Delta connector in a process and a Spark of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.integration.servers.process import TOOLS
from tests.support.recipes import recipe

JOB = """
import json, sys
from pathlib import Path
from pyspark.sql import SparkSession
from airflow_provider_ariadne.core import IndexCatalog

spark = SparkSession.builder.master("local[2]").config(map={
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraClassPath": f"{sys.argv[1]}/*",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": "2",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}).getOrCreate()
spark.sql("CREATE DATABASE shop")
spark.sql('''CREATE TABLE shop.orders USING delta PARTITIONED BY (day) AS
    SELECT id, 'old' AS state, date_add(DATE'2026-01-01', int(nullif(id % 10, 0))) AS day FROM range(0, 100, 1, 1)''')
orders = IndexCatalog("indexes", spark=spark).create("orders", sources="spark-warehouse/shop.db/orders", columns=["id"])
orders.update()
# A MERGE that opens a file of another partition now fails.
others = Path("spark-warehouse/shop.db/orders").glob("day=2026-01-*/*.parquet")
hidden = {file: file.read_bytes() for file in others if file.parent.name != "day=2026-01-04"}
assert len(hidden) == 8
for file in hidden:
    file.write_bytes(b"x" * len(hidden[file]))
# Id 3 changes its partition, 20 leaves the NULL one, and the others are new.
for ids in ("3L, 20L, 500L", "600L"):
    merge(spark, orders, spark.sql(f"SELECT explode(array({ids})) AS id, 'new' AS state, DATE'2026-02-01' AS day"))
for file, contents in hidden.items():
    file.write_bytes(contents)
Path("result.json").write_text(json.dumps(spark.sql("SELECT id, state FROM shop.orders").collect()))
"""


def test_the_merge_reads_only_the_keys_partitions_and_repeats_no_row(tmp_path):
    connectors = TOOLS / "connectors"
    env = {
        "PYTHONPATH": f"{connectors}/python:{Path(__file__).parents[3]}",
        "SPARK_HOME": f"{connectors}/python/pyspark",
    }
    command = [sys.executable, "-c", "".join([*recipe("delta-merge"), JOB]), connectors / "jars"]
    subprocess.run(command, env=os.environ | env, check=True, cwd=tmp_path)
    rows = json.loads((tmp_path / "result.json").read_text())
    assert sorted(rows) == [[n, "new" if n in (3, 20, 500, 600) else "old"] for n in (*range(100), 500, 600)]
