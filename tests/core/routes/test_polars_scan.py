"""A scan through Polars gives Spark's rows, and whatever Polars can't be trusted with is read by pyarrow."""

import datetime
import decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core import LimitExceededError, Range
from airflow_provider_ariadne.core.engines import budget
from airflow_provider_ariadne.core.lake import files as lake_files
from airflow_provider_ariadne.core.routes import polars_scan
from tests.support.lakes import assert_same
from tests.support.routes import preferring
from tests.support.tables import Delta


@pytest.fixture(autouse=True)
def scanned(monkeypatch):
    """The columns that each scan gave, or None where it failed."""
    seen, scan = [], polars_scan._scan

    def spy(tasks, spec, take):
        columns = set()
        seen.append(None)
        scan(tasks, spec, lambda batch: (columns.update(batch.table.column_names), take(batch)))
        seen[-1] = columns

    monkeypatch.setattr(polars_scan, "_BATCH_ROWS", 7)
    monkeypatch.setattr(polars_scan, "_HELD_BYTES", 2000)
    monkeypatch.setattr(polars_scan, "_scan", spy)
    with preferring("polars"):
        yield seen


def flat(ids):
    def column(value, type_):
        return pa.array([None if each % 7 == 3 else value(each) for each in ids], type_)

    return {
        "id": column(int, pa.int64()),
        "small": column(lambda n: n % 100, pa.int8()),
        "^te.t$": column(lambda n: f"é{n}\0", pa.string()),
        "day": column(lambda n: n * 997 - 100_000, pa.date32()),
        "real": column(lambda n: [-0.0, float("inf"), 1.5][n % 3], pa.float32()),
        "flag": column(lambda n: n % 2 == 0, pa.bool_()),
        "raw": column(lambda n: bytes([255, n % 256]), pa.binary()),
        "money": column(lambda n: decimal.Decimal(n) / -8, pa.decimal128(30, 3)),
        "at": column(lambda n: datetime.datetime(1600 + 2 * n, 1, 1), pa.timestamp("us", "UTC")),
    }


def indexed(catalog, lake, *columns):
    index = catalog.create("t", sources=[lake], columns=columns)
    index.update()
    return index


@pytest.mark.parametrize("has_page_maps", [False, True])
def test_flat_columns_come_from_polars(spark, catalog, lake, scanned, monkeypatch, has_page_maps):
    monkeypatch.setattr(lake_files, "LEAST_ADDRESSED_BYTES", 0 if has_page_maps else 2**20)
    for number in range(3):
        pq.write_table(pa.table(flat(range(number, 300, 3))), lake / f"[{number}].pq", row_group_size=40)
    index, everything = indexed(catalog, lake, "id", "small"), spark.read.parquet(str(lake)).toArrow()
    for names in (["id"], ["small"], ["day"], ["^te.t$"], ["small", "id"]):
        keys = everything.select(names).drop_null()[::4]
        expected = everything.join(keys.group_by(names).aggregate([]), names, join_type="left semi")
        assert_same(index.lookup(keys), expected.select(everything.column_names))
    assert index.lookup({"small": [5, 1000]})["id"].to_pylist() == [105, 205, 5]
    pattern = "`^te.t$` LIKE '%é1_5%'"
    assert_same(index.where(pattern).to_df(), spark.read.parquet(str(lake)).where(pattern))
    assert scanned == [set(everything.column_names)] * 7


def test_polars_narrows_by_any_simple_filter(catalog, lake, scanned):
    table = pa.table(flat(range(300)) | {"real": pa.array([-0.0, float("nan"), 1.5, None, 0.1] * 60, pa.float32())})
    pq.write_table(table, lake / "0.pq", row_group_size=4)
    index = indexed(catalog, lake, "id").using()
    filters = [
        *("id BETWEEN 5 AND 20", "small > 1000 OR id = 7", "small < 1000", "id IS NULL", "day >= '2001-01-01'"),
        *("real >= real", "id <> id OR id = 1", "upper(`^te.t$`) IN ('É5\0', 'x')", "small > -1000"),
        *("real > 2", "real >= 0", "real <= 0", "real < 0.1D OR id < 0", "at = '1610-01-01'", "at > '2100-01-01'"),
        *("`^te.t$` > 'é2'", "`^te.t$` LIKE 'é1%'", "`^te.t$` ILIKE '%É2_'", "(id, day) IN ((1L, DATE '1698-12-09'))"),
    ]
    for text in filters:
        with preferring("pages"):
            expected = index.where(text).to_arrow()
        assert_same(index.where(text).to_arrow(), expected)
        assert len(expected), text
    assert scanned == [set(table.column_names)] * len(filters)


@pytest.mark.parametrize(("store_schema", "differences"), [(True, set()), (False, {"at", "coded"})])
def test_other_columns_come_from_pyarrow(spark, catalog, lake, scanned, store_schema, differences):
    for number in range(4):
        ids = range(number, 300, 4)
        others = {
            "tags": [[each] * (each % 3) for each in ids],
            "widened": pa.array(ids, pa.int64() if number else pa.int32()),
            "coded": pa.array(map(str, ids)).dictionary_encode(),
            "unsigned": pa.array(ids, pa.uint32()),
            "p": np.full(len(ids), 99, np.int32),
        }
        (lake / f"p={number % 2}").mkdir(exist_ok=True)
        table = pa.table(flat(ids) | others | ({"late": list(ids)} if number == 1 else {}))
        pq.write_table(
            table, lake / f"p={number % 2}/{number}.pq", use_deprecated_int96_timestamps=True, store_schema=store_schema
        )
    index, keys = indexed(catalog, lake, "id"), {"id": list(range(0, 300, 5))}
    found = index.with_source().lookup(keys)
    assert scanned == [set(flat([])) ^ differences]
    assert found["_row"].to_pylist() == [each // 4 for each in found["id"].to_pylist()]
    plain = spark.read.schema(index.to_df().schema).parquet(str(lake)).where("id % 5 = 0")
    assert_same(found.select(plain.columns), plain.toArrow())


@pytest.mark.parametrize("odd", [pa.array([b"\xff"]).view(pa.string()), pa.array(["b"]).dictionary_encode()])
def test_a_file_that_polars_refuses_is_still_read(catalog, lake, scanned, odd):
    pq.write_table(pa.table({"id": [1], "text": ["a"]}), lake / "1.pq")
    pq.write_table(pa.table({"id": [2], "text": odd}), lake / "2.pq")
    found = indexed(catalog, lake, "id").lookup({"id": [1, 2]})
    assert found["text"].cast(pa.binary()).to_pylist() == [b"a", *odd.cast(pa.string()).cast(pa.binary()).to_pylist()]
    assert scanned == [None]


def test_a_scan_keeps_to_the_budget(catalog, lake, monkeypatch):
    pq.write_table(pa.table({"id": [1] * 1000}), lake / "1.pq")
    index = indexed(catalog, lake, "id")
    monkeypatch.setattr(budget, "MOST_BYTES", 1000)
    with pytest.raises(LimitExceededError):
        index.lookup({"id": 1})
    assert len(index.limit(5).lookup({"id": 1})) == 5


@pytest.mark.parametrize(("column", "method"), [("id", "pages"), (Range("id"), "row groups")])
def test_the_cheaper_way_is_chosen(catalog, lake, monkeypatch, column, method):
    monkeypatch.setattr(lake_files, "LEAST_ADDRESSED_BYTES", 0)
    monkeypatch.setattr(polars_scan.PolarsRoute, "least_cost", 0)
    options = {"row_group_size": 50_000, "data_page_size": 10_000, "use_dictionary": False}
    pq.write_table(pa.table({"id": np.arange(200_000)}), lake / "1.pq", **options)
    index = indexed(catalog, lake, column)
    for keys, expected in (([70_000], method), (list(range(0, 200_000, 5000)), "scan")):
        with preferring(None):
            rows, plan = index.run_lookup({"id": keys})
        assert rows["id"].to_pylist() == keys
        assert (plan.tasks[0].method, plan.route) == (expected, "pages" if expected == "pages" else "polars")


def test_a_table_is_scanned_unless_it_has_deleted_rows(catalog, lake, scanned):
    delta = Delta(lake)
    delta.append({"id": range(100), "shop": ["a", "b"] * 50, "amount": np.arange(100) * 2}, ["shop"])
    index, keys = indexed(catalog, delta.path, "id"), {"id": list(range(100))}
    assert_same(index.lookup(keys), delta.rows())
    delta.set_deleted(0, [3])
    assert_same(index.lookup(keys), delta.rows())
    assert scanned == [{"id", "amount"}]
