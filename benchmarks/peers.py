"""The same keyed read through each tool, with its listing included."""

from functools import cache

import duckdb
import lance
import polars
import pyarrow as pa
import pyarrow.dataset
from pyspark.sql import functions as F

from airflow_provider_ariadne.core.engines.spark.session import start_embedded
from benchmarks.lakes import HOME

_PATHS_LISTED_SERIALLY = "spark.sql.sources.parallelPartitionDiscovery.threshold"


@cache
def spark():
    session = start_embedded({"spark.driver.memory": "8g", "spark.sql.shuffle.partitions": "8"})
    session.sparkContext.setLogLevel("ERROR")
    session.conf.set(_PATHS_LISTED_SERIALLY, 10**6)
    return session


def frame(keys, column="id"):
    return spark().createDataFrame(pa.table({column: keys}))


def duckdb_lookup(lake, column="id", reader="read_parquet", suffix="parquet", columns=("*",)):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET parquet_metadata_cache = true; SET enable_progress_bar = false")
    rows = f"SELECT {', '.join(columns)} FROM {reader}('{lake}/*.{suffix}') WHERE {column} IN "

    def lookup(keys):
        # A short list is pushed into the scan. A long one is quicker as a semi-join.
        if len(keys) <= 100:
            return connection.sql(rows + f"({', '.join(map(repr, keys))})").to_arrow_table()
        connection.register("wanted", pa.table({"key": keys}))
        return connection.sql(rows + "(SELECT key FROM wanted)").to_arrow_table()

    return lookup


def polars_lookup(lake, column="id", columns=("*",), **options):
    def lookup(keys):
        rows = polars.scan_parquet(f"{lake}/*.parquet", **options).select(*columns)
        wanted = polars.col(column) == keys[0] if len(keys) == 1 else polars.col(column).is_in(keys)
        return rows.filter(wanted).collect().to_arrow()

    return lookup


def lance_lookup(lake):
    """For reference only: Lance reads a copy of the rows in its own format, through a B-tree."""
    copy = HOME / "lance" / lake.name
    if not (copy / "_SUCCESS").exists():
        lance.write_dataset(pyarrow.dataset.dataset(lake), copy, mode="overwrite").create_scalar_index("id", "BTREE")
        (copy / "_SUCCESS").touch()
    dataset = lance.dataset(copy)
    return lambda keys: dataset.to_table(filter=f"id IN ({', '.join(map(str, keys))})")


def digest(joined):
    """Reads every column of every row, and brings back one row."""
    return joined.agg(F.count("*"), F.bit_xor(F.xxhash64(*sorted(joined.columns)))).collect()


def spark_rows(schema, lake, **options):
    """Plain Spark at its best: the schema given, and a quick listing."""
    return spark().read.schema(schema).options(**options).load(str(lake), "csv" if options else "parquet")
