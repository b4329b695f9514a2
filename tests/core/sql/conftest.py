"""A small shop, as indexes and as plain views of the same files."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import pytest
from pyspark.errors import AnalysisException

from airflow_provider_ariadne.core import Computed, Exploded, IndexCatalog, Range, Regular, Temporal
from airflow_provider_ariadne.core.engines.spark.compat import is_spark_3
from tests.support.lakes import assert_same, files_read, write
from tests.support.routes import preferring

VIEWS = {
    "keys": "SELECT * FROM VALUES (3L, 'a'), (3L, 'b'), (27L, 'b'), (99L, 'c'), (NULL, 'a') AS t(k, tag)",
    "wanted": "SELECT * FROM VALUES (12L), (41L) AS t(id)",
    "orders": "SELECT *, nvl(customer, -1) % 2 AS parity FROM parquet.`{root}/orders`",
    "tagged": "SELECT *, explode(tags) AS tag FROM orders",
    "customers": "SELECT * FROM parquet.`{root}/customers`",
    "prices": "SELECT id, at, price, shop FROM (SELECT *, row_number() OVER (PARTITION BY id ORDER BY at DESC) AS n "
    "FROM parquet.`{root}/prices`) WHERE n = 1 OR id IS NULL",
}


@dataclass(frozen=True)
class Shop:
    catalog: IndexCatalog
    root: Path

    def check(self, query, args=None, plain=None):
        """Asserts plain Spark's rows, and gives the numbers of the files that each reference reads."""
        try:
            expected = self.catalog.spark.sql(plain or query.replace("ariadne.", ""), args)
        except AnalysisException:
            if is_spark_3():
                pytest.skip("Spark 3.5 itself refuses the statement.")
            raise
        # Half the statements get fetched rows in place of a scan.
        with preferring(("pages", "spark")[zlib.crc32(query.encode()) % 2]):
            ours, plans = self.catalog.run_sql(query, args)
        assert_same(ours, expected)
        indexed = {file for file in files_read(ours) if Path(file).parent.name in {plan.index for plan in plans}}
        assert indexed <= {file for plan in plans for file in plan.files}
        return ["".join(Path(file).stem for file in plan.files) for plan in plans]


@pytest.fixture(scope="package")
def shop_files(tmp_path_factory, spark):
    """File n of orders has the ids from 10n and the customers 2n and 2n + 1, who are in file n of customers."""
    root = tmp_path_factory.mktemp("shop")
    for n in range(5):
        ids = range(10 * n, 10 * n + 10)
        write(
            root / f"orders/{n}.parquet",
            id=list(ids),
            customer=[None if i % 10 == 9 else i // 5 for i in ids],
            total=[i * 1.5 for i in ids],
            note=[f"n{i % 7}" for i in ids],
            tags=[[[f"t{n}", "a"], [], None][i % 3] for i in ids],
            place=[{"city": f"c{n}"} for _ in ids],
        )
        write(root / f"customers/{n}.parquet", id=[2 * n, 2 * n + 1], name=[f"c{2 * n}", f"c{2 * n + 1}"])
    write(root / "prices/0.parquet", id=[3, 12, None], at=[1, 1, 1], price=[10, 20, 30], shop=["x", "x", "x"])
    write(root / "prices/1.parquet", id=[3, 27], at=[2, 2], price=[11, 40], shop=["y", "y"])
    write(root / "prices/2.parquet", id=[27, 41], at=[3, 3], price=[10, 50], shop=["z", "z"])
    catalog = IndexCatalog(root / "indexes", spark=spark)
    derived = [Computed("parity", "nvl(customer, -1) % 2"), Exploded("tags", None, "tag")]
    for name, columns in {
        "orders": [Regular("id"), Regular("customer"), Range("total"), Regular("place.city"), *derived],
        "customers": [Regular("id")],
        "prices": [Temporal("id", "at"), Regular("price")],
    }.items():
        catalog.create(name, sources=[root / name], columns=columns).update()
    return Shop(catalog, root)


@pytest.fixture(scope="module")
def shop(spark, shop_files):
    for name, query in VIEWS.items():
        spark.sql(query.format(root=shop_files.root)).createOrReplaceTempView(name)
    yield shop_files
    for name in VIEWS:
        spark.catalog.dropTempView(name)
