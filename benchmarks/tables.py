"""The main lake as a Delta and as an Iceberg table. Both are links to its files, with a log beside them."""

import shutil

import polars
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, convert_to_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.expressions import In
from pyiceberg.table import StaticTable

from airflow_provider_ariadne.core import IndexCatalog
from benchmarks import lakes, peers
from benchmarks.measure import race
from benchmarks.suites import keys

HOME = lakes.HOME / "tables"


def _linked(name):
    folder = HOME / name
    folder.mkdir(parents=True)
    for file in lakes.by_spark().glob("*.parquet"):
        (folder / file.name).symlink_to(file)
    return folder


def _delta():
    folder = _linked("delta")
    convert_to_deltalake(folder)
    table = DeltaTable(folder)
    return folder, {
        "Polars": lambda wanted: _matching(polars.scan_delta(table), wanted),
        "deltalake": lambda wanted: pa.table(table.scan(predicate=f"id IN {(*wanted,)}").read_all()),
    }


def _iceberg():
    folder, catalog = _linked("iceberg"), SqlCatalog("bench", uri=f"sqlite:///{HOME}/catalog.db")
    files = sorted(map(str, folder.iterdir()))
    catalog.create_namespace("bench")
    written = catalog.create_table("bench.orders", pq.read_schema(files[0]), str(folder))
    written.add_files(files)
    table = StaticTable.from_metadata(written.metadata_location)
    return folder, {
        "Polars": lambda wanted: _matching(polars.scan_iceberg(table), wanted),
        "pyiceberg": lambda wanted: table.scan(row_filter=In("id", wanted)).to_arrow(),
    }


def _matching(rows, wanted):
    return rows.filter(polars.col("id").is_in(wanted)).collect().to_arrow()


def tables():
    """Ariadne checks the log at each lookup. The others are given a loaded table, or the bare Parquet files."""
    shutil.rmtree(HOME, ignore_errors=True)
    catalog = IndexCatalog(HOME / "indexes")
    for folder, readers in (_delta(), _iceberg()):
        options = {"guess_version": "true"} if folder.name == "iceberg" else {}
        index = catalog.create(folder.name, sources=[folder], columns=["id"], read_options=options)
        index.update()
        contenders = {
            "Ariadne": lambda wanted, index=index: index.lookup({"id": wanted}),
            **readers,
            "Polars on the files": peers.polars_lookup(folder),
            "DuckDB on the files": peers.duckdb_lookup(folder),
        }
        race(f"{folder.name}: lookup of 10 keys", contenders, keys(10), rounds=7)
