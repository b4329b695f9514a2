"""Spark pads a CHAR(n) column's values, and the text that it compares them with."""

import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core import UnreadableFileError
from tests.support.lakes import assert_same, ids, write
from tests.support.spark import needs_spark_4

DECLARED = {"__CHAR_VARCHAR_TYPE_STRING": "char(4)"}


def write_declared(path, **columns):
    """As Spark notes the type. Not every writer pads."""
    fields = [("id", "long", {}), ("code", "string", DECLARED)]
    note = [{"name": name, "type": type_, "nullable": True, "metadata": notes} for name, type_, notes in fields]
    metadata = {"org.apache.spark.sql.parquet.row.metadata": json.dumps({"type": "struct", "fields": note})}
    pq.write_table(pa.table(columns, metadata=metadata), path, row_group_size=1)
    return str(path)


@needs_spark_4
@pytest.mark.parametrize("is_fetched", [False, True])
def test_filters_joins_and_lookups_give_sparks_rows(request, spark, catalog, lake, is_fetched):
    if is_fetched:
        request.getfixturevalue("small_blocks")
    first = write_declared(lake / "a.pq", id=[1, 2, 3], code=["ab", "é   ", None])
    write_declared(lake / "b.pq", id=[4, 5], code=["abcd", ""])
    index, plain = catalog.create("t", sources=[lake], columns=["id", "code"]), spark.read.parquet(str(lake))
    index.update()
    for predicate in ("code = 'ab'", "code IN ('é', 'abcd  ')", "code <= 'ab'", "code LIKE 'ab %'", "code <> ''"):
        expected = plain.where(predicate).toArrow()
        assert_same(index.where(predicate).to_df(), expected)
        assert_same(index.where(predicate).lookup({"id": range(9)}), expected)
    assert_same(catalog.sql("SELECT * FROM ariadne.t WHERE code = 'ab'"), plain.where("code = 'ab'"))
    assert_same(index.lookup({"code": ["ab", "é     "]}), plain.where("code IN ('ab', 'é')"))
    assert index.locate_files({"code": "ab"}) == {first}
    texts = spark.createDataFrame(pa.table({"code": ["ab", "é   "]}))
    for keys in (texts, texts.withMetadata("code", {"__CHAR_VARCHAR_TYPE_STRING": "char(2)"})):
        assert ids(index.join(keys, "code")) == ids(plain.join(keys, "code"))


def test_a_column_that_stops_being_char_is_indexed_anew(catalog, lake):
    declared = write_declared(lake / "a.pq", id=[1], code=["a"])
    write(lake / "b.pq", id=[2], code=["b"])
    index = catalog.create("t", sources=[lake], columns=["code"])
    index.update()
    assert index.lookup({"code": "b"})["code"].to_pylist() == ["b   "]
    os.unlink(declared)
    assert index.lookup({"code": "b"})["code"].to_pylist() == ["b"]


def test_hives_orc_is_padded_and_a_nested_char_is_refused(spark, catalog, lake):
    if not hasattr(spark, "_jsc"):
        pytest.skip("Only ORC's own Java writer stores CHAR.")
    from py4j.java_gateway import get_field, set_field

    def write_orc(name, type_):
        orc = spark._jvm.org.apache.orc
        schema = orc.TypeDescription.fromString(f"struct<id:int,tags:array<int>,code:char(4){type_}>")
        options = orc.OrcFile.writerOptions(spark._jsc.hadoopConfiguration()).setSchema(schema)
        writer = orc.OrcFile.createWriter(spark._jvm.org.apache.hadoop.fs.Path(str(lake / name)), options)
        get_field(batch := schema.createRowBatch(), "cols")[2].setVal(0, b"ab")
        set_field(batch, "size", 1)
        writer.addRowBatch(batch)
        writer.close()

    write_orc("a.orc", "")
    index = catalog.create("t", format="orc", sources=[lake], columns=["code"])
    index.update()
    assert_same(index.where("code = 'ab'").to_df(), spark.read.orc(str(lake)).where("code = 'ab'"))
    assert index.lookup({"code": "ab"})["code"].to_pylist() == ["ab  "]
    write_orc("b.orc", ",codes:array<char(2)>")
    with pytest.raises(UnreadableFileError, match="'codes': it has a CHAR inside"):
        index.update()
