"""The suites on reading a change log as of a time."""

from datetime import UTC, datetime

import duckdb
import numpy as np
import polars
import pyarrow as pa
from pyspark.sql import functions as F

from airflow_provider_ariadne.core import Temporal, join
from airflow_provider_ariadne.core.scan import in_files
from benchmarks import lakes, peers
from benchmarks.measure import race
from benchmarks.suites import built, digested, keys

KEYS = lakes.ROWS // 10

rng = np.random.default_rng(7)


def _index():
    return built("versions", lakes.versions(), Temporal("id", "changed_at", include="*"))


def _labels(count=200_000):
    times = pa.array(rng.integers(lakes.ROWS, size=count) * 10**6, pa.timestamp("us", "UTC"))
    return pa.table({"id": rng.integers(KEYS, size=count), "at": times, "label": np.arange(count)})


def _in_polars(labels):
    """Polars at its best: only the labels' keys are kept and sorted."""
    left = polars.from_arrow(labels).lazy()
    right = polars.scan_parquet(f"{lakes.versions()}/*.parquet").filter(polars.col("id").is_in(labels["id"].to_numpy()))
    joined = left.sort("at").join_asof(
        right.sort("changed_at"), left_on="at", right_on="changed_at", by="id", check_sortedness=False
    )
    return joined.collect().to_arrow()


def _in_duckdb(labels):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    connection.register("labels", labels)
    versions = f"(FROM '{lakes.versions()}/*.parquet' WHERE id IN (SELECT id FROM labels))"
    return connection.sql(
        f"SELECT l.*, changed_at, score, tier FROM labels l ASOF LEFT JOIN {versions} v "
        "ON l.id = v.id AND l.at >= v.changed_at"
    ).to_arrow_table()


def as_of():
    index = _index()
    contenders = {
        "Ariadne": lambda labels: join(labels, index, "id", "left", as_of="at"),
        "without include": lambda labels: join(labels, in_files(index), "id", "left", as_of="at"),
        "Polars": _in_polars,
        "DuckDB": _in_duckdb,
    }
    race("versions: 200,000 labels", contenders, _labels, 3)
    middle = datetime.fromtimestamp(lakes.ROWS // 2, UTC)
    for name, scan in (("included", index), ("from the files", in_files(index))):
        contenders = {
            "latest": lambda wanted, scan=scan: len(scan.lookup({"id": wanted})) > 0,
            "as_of": lambda wanted, scan=scan: len(scan.as_of(middle).lookup({"id": wanted})) > 0,
        }
        race(f"versions: 10 keys, {name}", contenders, keys(10, range(KEYS)), 21)


def as_of_in_spark():
    index, spark = _index(), peers.spark()

    def by_window(labels):
        """Plain Spark at its best: the labels are broadcast, and only their keys' versions are ranked."""
        pairs = spark.read.parquet(str(lakes.versions())).join(F.broadcast(labels), "id").where("changed_at <= at")
        ranked = pairs.selectExpr("*", "row_number() OVER (PARTITION BY label ORDER BY changed_at DESC) AS rank")
        return ranked.where("rank = 1").drop("rank")

    joins = {
        "Ariadne": lambda labels: join(labels, index, "id", as_of="at"),
        "without include": lambda labels: join(labels, in_files(index), "id", as_of="at"),
        "a window join": by_window,
    }
    contenders = {who: digested(each) for who, each in joins.items()}
    race("versions: 200,000 labels in Spark", contenders, lambda: spark.createDataFrame(_labels()), 2)
