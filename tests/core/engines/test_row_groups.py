"""A lookup passes over the row groups whose statistics rule its keys out."""

from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from airflow_provider_ariadne.core import Regular, Temporal
from airflow_provider_ariadne.core.formats.parquet import reader
from tests.support.lakes import assert_same, ids

DAYS = [date(1969 + year, 1, 1) for year in range(6)]


@pytest.fixture
def decoded(monkeypatch):
    groups, read = set(), reader._RowGroupReader._read

    def spy(self, group, *arguments):
        groups.add(group)
        return read(self, group, *arguments)

    monkeypatch.setattr(reader._RowGroupReader, "_read", spy)
    return groups


@pytest.mark.parametrize(
    "stored, declared, key, options, groups",
    [
        (pa.array(range(-3, 3)), "BIGINT", -1, {}, {1}),
        (pa.array(range(6), pa.int8()), "BIGINT", 5, {}, {2}),
        (pa.array([None, None, 2, None, 4, 5]), "BIGINT", 2, {}, {0, 1}),
        (pa.array(["", "a", "a\0", "z", "é", "😀"]), "STRING", "é", {}, {2}),
        (pa.array(["a", "b", "c" * 9000, "d", "e", "f"]), "STRING", "c" * 9000, {}, {1}),
        (pa.array(DAYS), "DATE", DAYS[0], {}, {0}),
        (pa.array(range(6)), "BIGINT", 3, {"write_statistics": False}, {0, 1, 2}),
        (pa.array([0, 1, 2, 2**32 - 2, 2**32 - 1, None], pa.uint32()), "BIGINT", 2**32 - 2, {}, {0, 1, 2}),
        (pa.array(range(6), pa.int32()), "DOUBLE", 3.0, {}, {0, 1, 2}),
        (pa.array(DAYS), "TIMESTAMP_NTZ", datetime(1972, 1, 1), {}, {0, 1, 2}),
    ],
    ids=lambda value: repr(value)[:20] if isinstance(value, str) else "",
)
def test_only_bounds_that_are_proof_skip(spark, catalog, lake, decoded, stored, declared, key, options, groups):
    pq.write_table(pa.table({"K": stored, "id": range(6)}), lake / "a.parquet", row_group_size=2, **options)
    schema = f"k {declared}, id BIGINT"
    found = catalog.create("t", sources=[lake], schema=schema).lookup({"k": [key]})
    keys = spark.createDataFrame([(key,)], f"key {declared}")
    plain = spark.read.parquet(str(lake)).selectExpr(f"CAST(K AS {declared}) AS k", "id")
    assert_same(found, plain.join(keys, F.expr("k = key"), "left_semi"))
    assert (len(found), decoded) == (1, groups)


def test_a_folder_overrides_the_bounds_of_a_stored_column(catalog, lake):
    (lake / "k=7").mkdir()
    pq.write_table(pa.table({"k": range(4), "id": range(4)}), lake / "k=7/a.parquet", row_group_size=2)
    assert ids(catalog.create("t", sources=[lake]).lookup({"k": [7]})) == [0, 1, 2, 3]


def test_a_successor_is_found_in_a_row_group_that_the_filter_rules_out(catalog, lake):
    rows = pa.table({"id": [1, 2, 1, 3], "at": [1, 1, 2, 1], "state": ["new", "new", "paid", "paid"]})
    pq.write_table(rows, lake / "a.parquet", row_group_size=2)
    index = catalog.create("t", sources=[lake], columns=[Temporal("id", "at"), Regular("state")])
    index.update()
    assert ids(index.lookup({"state": ["new"]})) == [2]
