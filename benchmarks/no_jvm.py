"""Filters with no keys, through Arrow, Polars and DuckDB, on the main lake."""

import random

import duckdb
import polars

from airflow_provider_ariadne.core import IndexCatalog
from benchmarks import lakes
from benchmarks.measure import alone, race, record, warm

catalog = IndexCatalog(lakes.HOME / "no_jvm")
rng = random.Random(23)


def main_index():
    index = catalog.create("by_spark", sources=[lakes.by_spark()], columns=["id"])
    index.update()
    warm(lakes.by_spark())
    return index, f"{lakes.by_spark()}/*.parquet"


def engines():
    index, files = main_index()
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET parquet_metadata_cache = true; SET enable_progress_bar = false")
    frame = index.to_polars()
    index.to_duckdb("orders", connection)

    def in_duckdb(table):
        return lambda keys: connection.sql(f"SELECT * FROM {table} WHERE {_among(keys)}").to_arrow_table()

    def in_polars(rows):
        return lambda keys: rows().filter(polars.col("id").is_in(keys)).collect().to_arrow()

    for count in (1, 10, 100):
        contenders = {
            "lookup": lambda keys: index.lookup({"id": keys}),
            "to_arrow": lambda keys: index.where(_among(keys)).to_arrow(),
        }
        race(f"A filter of {count} keys", contenders, lambda count=count: _keys(count), 21)
    contenders = {"to_polars": in_polars(lambda: frame), "Polars": in_polars(lambda: polars.scan_parquet(files))}
    race("10 keys through Polars", contenders, lambda: _keys(10), 3)
    race(
        "10 keys through DuckDB",
        {"to_duckdb": in_duckdb("orders"), "DuckDB": in_duckdb(f"'{files}'")},
        lambda: _keys(10),
        3,
    )


def unpruned():
    index, files = main_index()
    column = polars.col
    filters = {
        "amount > 0.99999": column("amount") > 0.99999,
        f"account = {2**61}": column("account") == 2**61,
        "status = 'paid' AND fee < 0.01": (column("status") == "paid") & (column("fee") < 0.01),
        "status LIKE '%urn%' AND fee < 0.01": column("status").str.contains("urn", literal=True)
        & (column("fee") < 0.01),
        "amount < fee AND fee < 0.01": (column("amount") < column("fee")) & (column("fee") < 0.01),
        "upper(status) = 'LOST'": column("status").str.to_uppercase() == "LOST",
        "length(status) = 3": column("status").str.len_chars() == 3,
    }
    for text, expression in filters.items():
        contenders = {
            "Polars": lambda _, test=expression: polars.scan_parquet(files).filter(test).collect().to_arrow(),
            "to_arrow": lambda _, text=text: index.where(text).to_arrow(),
            "to_polars": lambda _, test=expression: index.to_polars().filter(test).collect().to_arrow(),
        }
        race(f"Nothing pruned: {text}", contenders, lambda: None, 2)


def streaming():
    index, _ = main_index()
    record("Streaming every row", alone(catalog, index.name, "name and sum(map(len, index.to_batches()))"))
    filtered = "name and sum(map(len, index.where('amount > 0.5').to_batches()))"
    record("Streaming half of the rows", alone(catalog, index.name, filtered))
    record("Counting every row", alone(catalog, index.name, "count()"))


def _keys(count):
    return rng.sample(range(lakes.ROWS), count)


def _among(keys):
    return f"id IN ({', '.join(map(str, keys))})"
