"""Included columns hold plain Spark's values through builds, schema changes, merges and erasure."""

import os
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from airflow_provider_ariadne.core import ColumnNotFoundError, InvalidArgumentError, Regular, Temporal
from tests.support.included import included_rows, snapshot_of
from tests.support.lakes import assert_same, bag, ids, numbered, write

ROWS = """
    SELECT IF(id = 3, NULL, id % 7) AS id, concat('n', id) AS name, CAST(id / 7 AS DECIMAL(9, 2)) AS price,
        date_add(DATE'2024-01-01', int(id)) AS day, timestamp_seconds(id * 1000) AS at, id % 2 AS part
        {} FROM range(20)
"""
NESTED = ", IF(id = 5, NULL, struct(array(id, NULL) AS xs, DATE'1500-01-01' AS old)) AS nested"


def covering_id(index):
    return snapshot_of(index).definition.coverings[0].id


@pytest.mark.parametrize(
    ("format_", "engine"),
    [("parquet", "arrow"), ("parquet", "spark"), ("orc", "auto"), ("json", "auto"), ("csv", "auto")],
)
def test_every_format_stores_sparks_values(spark, catalog, lake, format_, engine):
    rows = spark.sql(
        ROWS.format("" if format_ == "csv" else NESTED.replace("1500", "1600" if format_ == "parquet" else "1500"))
    )
    rows.write.partitionBy("part").save(str(lake), format_, "overwrite", header=True)
    index = catalog.create("t", sources=[lake], format=format_, columns=[Regular("id", include="*")])
    index.update(engine=engine)
    plain = spark.read.load(str(lake), format_, header=True, inferSchema=True).where("id IS NOT NULL").toArrow()
    stored = included_rows(index).select(index.schema.names)
    assert_same(stored, plain)
    assert [str(each.type) for each in stored.columns] == [str(each.type) for each in plain.columns]
    assert index.verify().ok


def test_a_change_log_in_text_keeps_every_version_with_its_record_number(spark, catalog, lake):
    lake.mkdir(exist_ok=True)
    (lake / "0.csv").write_text("shop,id,at,op,total,note\n1,b,5,u,10,x\n1,b,5,d,20,y\n1,,4,u,30,z\n,a,1,u,40,w\n")
    spec = Temporal(("shop", "id"), "at", deleted="op = 'd'", include="total")
    index = catalog.create("t", sources=[lake], format="csv", columns=[spec])
    index.update()
    stored = included_rows(index, [1], with_row=True).sort_by("_row")
    assert stored.to_pydict() == {
        "shop": [1, 1, 1], "id": ["b", "b", None], "total": [10, 20, 30], "at": [5, 5, 4], "op": ["u", "d", "u"],
        "_row": [0, 1, 2],
    }  # fmt: skip
    assert index.verify().ok


def test_changing_the_list_backfills_only_the_included_columns(catalog, lake):
    write(lake / "0.parquet", id=[1, 2], name=["a", "b"], shop=[{"city": "Oslo", "zip": 1}, None])
    index = catalog.create("t", sources=[lake], columns=["id"])
    index.update()
    keys = snapshot_of(index).state.runs
    for include, expected in ((["SHOP.city"], {"shop.city": ["Oslo", None]}), ("name", {"name": ["a", "b"]})):
        index.add_index("id", include=include)
        assert (index.pending().backfill, snapshot_of(index).state.runs) == (1, keys)
        index.update()
        assert included_rows(index).to_pydict() == {"id": [1, 2]} | expected
    assert covering_id(catalog.create("t", columns=["id"])) == covering_id(index)
    catalog.create("t", sources=[lake], columns=["id"], sync=True)
    assert (snapshot_of(index).definition.coverings, snapshot_of(index).state.runs) == ((), keys)
    with pytest.raises(ColumnNotFoundError, match="nmae"):
        index.add_index("id", include=["nmae"])
    with pytest.raises(InvalidArgumentError, match="list of column names"):
        Regular("id", include=[1])


def test_wider_types_and_new_columns_need_no_backfill_until_a_column_goes(catalog, lake):
    write(lake / "0.parquet", id=pa.array([1], pa.int32()), x=pa.array([0.5], pa.float32()), s=[{"a": Decimal("1.5")}])
    index = catalog.create("t", sources=[lake], columns=[Regular("id", include="*")])
    index.update()
    before = covering_id(index)
    newer = write(lake / "1.parquet", id=[2**40], x=[0.1], s=[{"a": Decimal("22.25"), "b": 1}], day=[date(2024, 1, 1)])
    index.update()
    old = {"id": 1, "x": 0.5, "s": {"a": Decimal("1.50"), "b": None}, "day": None}
    assert (covering_id(index), included_rows(index, [1]).to_pylist(), index.verify().ok) == (before, [old], True)
    assert bag(included_rows(index)) == bag(index.lookup({"id": [1, 2**40]}))
    os.remove(newer)
    index.update()
    assert covering_id(index) != before
    assert included_rows(index).to_pylist() == [{"id": 1, "x": 0.5, "s": {"a": Decimal("1.5")}}]


def test_a_column_that_a_pinned_schema_hid_is_backfilled(catalog, lake):
    numbered(lake, 1, 2)
    index = catalog.create("t", sources=[lake], schema="id long", columns=[Regular("id", include="*")])
    index.update()
    catalog.create("t", schema="infer").update()
    assert included_rows(index).to_pydict() == {"id": [0, 1], "name": ["n0", "n1"]}


def test_purge_erases_the_values_of_removed_files(catalog, lake):
    for n in range(3):
        write(lake / f"{n}.parquet", id=[n], secret=[f"secret of {n}"])
    index = catalog.create("t", sources=[lake], columns=[Regular("id", include="*")])
    index.update()

    def stored_secrets():
        stored = b"".join(path.read_bytes() for path in Path(index.url).rglob("*") if path.is_file())
        return [n for n in range(3) if f"secret of {n}".encode() in stored]

    assert stored_secrets() == [0, 1, 2]
    os.remove(lake / "1.parquet")
    index.purge()
    assert (stored_secrets(), ids(included_rows(index))) == ([0, 2], [0, 2])
