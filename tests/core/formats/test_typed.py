"""ORC and Avro. Spark needs a jar for Avro, so tests/integration runs those cases, with it in ARIADNE_TEST_JARS."""

import io
import os
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest
from pyarrow import orc

from airflow_provider_ariadne.core import (
    IndexCatalog,
    InvalidArgumentError,
    Regular,
    SparkUnavailableError,
    StorageError,
    Temporal,
    UnreadableFileError,
)
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.formats.base import ReadSettings
from airflow_provider_ariadne.core.storage.base import DataFile, RangeReader
from airflow_provider_ariadne.core.storage.storage import Storage
from tests.support.lakes import assert_same, files_read, ids, write
from tests.support.spark import needs_spark_4

HAS_JAR = "spark-avro" in os.environ.get("ARIADNE_TEST_JARS", "")
needs_jar = pytest.mark.skipif(not HAS_JAR, reason="tests/integration runs it")
both = pytest.mark.parametrize("format_", ["orc", "avro"] if HAS_JAR else ["orc"])


def avro_bytes(fields, rows=(), **options):
    fields = [{"name": name, "type": type_} for name, type_ in fields.items()]
    schema = {"type": "record", "name": "row", "namespace": "shop", "fields": fields}
    fastavro.writer(file := io.BytesIO(), schema, rows, **options)
    return file.getvalue()


def orc_bytes(**columns):
    orc.write_table(pa.table(columns), file := pa.BufferOutputStream())
    return file.getvalue().to_pybytes()


def ids_bytes(format_, count):
    rows = [{"id": each} for each in range(count)]
    return orc_bytes(id=range(count)) if format_ == "orc" else avro_bytes({"id": "long"}, rows)


def land(spark, lake, format_, columns):
    """One file of one row."""
    before = set(lake.glob("part-*"))
    spark.sql(f"SELECT {columns}").write.save(str(lake), format_, "append")
    return str(*set(lake.glob("part-*")) - before)


def assert_is_sparks(spark, index, lake, format_):
    ours, plain = index.to_df(), spark.read.load(str(lake), format_)
    assert ours.dtypes == plain.dtypes
    assert_same(*(each.selectExpr("CAST(struct(*) AS STRING) AS row") for each in (ours, plain)))


@both
def test_every_type_that_spark_writes_is_inferred_as_spark_does(spark, catalog, lake, format_):
    columns = """1L AS id, true AS b, 1Y AS y, 1S AS s, 1 AS i, 1.5F AS f, 1.5D AS d, 1.25 AS n, 'é' AS t, X'41' AS x,
        CAST(1 AS DECIMAL(38,10)) AS wide, DATE '2024-02-29' AS day, TIMESTAMP '2024-01-01 01:02:03.456789' AS at,
        TIMESTAMP_NTZ '2024-01-01 01:02:03' AS local, INTERVAL '1-2' YEAR TO MONTH AS months, INTERVAL '3' DAY AS days,
        array(named_struct('a', 1, 'At', TIMESTAMP_NTZ '2024-01-01')) AS list,
        array(TIMESTAMP_NTZ '2024-01-01') AS times, map('k', TIMESTAMP_NTZ '2024-01-01') AS map"""
    land(spark, lake, format_, columns)
    assert_is_sparks(spark, catalog.create("t", format=format_, sources=[lake]), lake, format_)


def test_orc_of_another_writer_is_inferred_as_spark_does(spark, catalog, lake):
    columns = {
        "id": pa.array([1], pa.int8()),
        "naive": [datetime(2024, 1, 1)],
        "price": [Decimal("1.50")],
        "tags": pa.array([[("a", [1.5])]], pa.map_(pa.string(), pa.list_(pa.float32()))),
        "a.b c": [{"Day": date(2024, 1, 1)}],
        "empty": pa.array([{}], pa.struct([])),
    }
    (lake / "a.orc").write_bytes(orc_bytes(**columns))
    assert_is_sparks(spark, catalog.create("t", format="orc", sources=[lake]), lake, "orc")


def test_a_struct_with_no_fields_is_not_included(catalog, lake):
    (lake / "a.orc").write_bytes(orc_bytes(id=[1], name=["a"], empty=pa.array([{}], pa.struct([]))))
    index = catalog.create("t", format="orc", sources=[lake], columns=[Regular("id", include="*")])
    index.update()
    assert [index.select(name).where("id = 1").explain().route for name in ("name", "empty")] == ["covering", "spark"]


@needs_jar
def test_avro_of_another_writer_is_inferred_as_spark_does(spark, catalog, lake):
    place = {"type": "record", "name": "geo.place", "fields": [{"name": "x", "type": ["null", "float"]}]}
    moment = datetime(2024, 1, 1, tzinfo=UTC)
    cases = {
        "id": (["long", "null"], 1),
        "nothing": ("null", None),
        "empty": ({"type": "record", "name": "empty", "fields": []}, {}),
        "colour": ({"type": "enum", "name": "colour", "symbols": ["red"]}, "red"),
        "colours": ({"type": "map", "values": ["null", "colour"]}, {"a": "red"}),
        "code": ({"type": "fixed", "name": "code", "size": 2}, b"ab"),
        "home": (place, {"x": 1.5}),
        "visits": ({"type": "array", "items": "geo.place"}, [{"x": None}]),
        "whole": (["null", "long", "int"], 5),
        "real": (["float", "double"], 0.5),
        "either": (["string", "null", "int"], 7),
        "alone": (["string"], "a"),
        "price": ({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}, Decimal("1.50")),
        "count": ({"type": "fixed", "name": "n", "size": 4, "logicalType": "decimal", "precision": 5}, Decimal(3)),
        "uuid": ({"type": "string", "logicalType": "uuid"}, "0" * 32),
        "millis": ({"type": "long", "logicalType": "timestamp-millis"}, moment),
        "local": ({"type": "long", "logicalType": "local-timestamp-millis"}, 5),
        "clock": ({"type": "int", "logicalType": "time-millis"}, 5),
        "unknown": ({"type": "int", "logicalType": "other"}, 5),
    }
    fields, row = ({name: case[part] for name, case in cases.items()} for part in (0, 1))
    (lake / "a.avro").write_bytes(avro_bytes(fields, [row], codec="deflate"))
    assert_is_sparks(spark, catalog.create("t", format="avro", sources=[lake]), lake, "avro")


@both
@needs_spark_4
def test_a_type_that_only_some_sparks_infer_is_read(spark, catalog, lake, format_, set_conf):
    set_conf("spark.sql.session.timeZone", "Asia/Tokyo")
    row = {"at": datetime(2024, 1, 1, tzinfo=UTC)} if format_ == "orc" else {"clock": 5, "nanos": 6}
    types = {"clock": "time-micros", "nanos": "timestamp-nanos"}
    fields = {name: {"type": "long", "logicalType": logical} for name, logical in types.items()}
    (lake / "a").write_bytes(orc_bytes(at=[row["at"]]) if format_ == "orc" else avro_bytes(fields, [row]))
    assert catalog.create("t", format=format_, sources=[lake]).to_df().toArrow().to_pylist() == [row]


@pytest.mark.parametrize("format_", ["parquet", "orc", "avro"] if HAS_JAR else ["parquet", "orc"])
def test_columns_come_and_widen(spark, catalog, lake, format_, set_conf):
    set_conf("spark.sql.session.timeZone", "Asia/Tokyo")
    old = """1 AS id, 1.5F AS f, 1.25 AS n, DATE '2024-01-01' AS day, array(named_struct('a', 1)) AS list, X'61' AS t,
        TIMESTAMP_NTZ '2024-01-01 00:00:00.5' AS at"""
    new = """5000000000 AS ID, 0.1D AS f, 123 AS n, TIMESTAMP_NTZ '2024-01-02 03:00:00' AS day,
        array(named_struct('b', 'x', 'A', 2L)) AS list, 'b' AS t, TIMESTAMP '2024-01-02 00:00:00Z' AS at, 'n' AS note"""
    first = os.path.join(lake, "a")
    os.rename(land(spark, lake, format_, old), first)
    index = catalog.create("t", format=format_, sources=[lake], columns=["id"])
    index.update()
    land(spark, lake, format_, new)
    expected = spark.sql("""SELECT * FROM VALUES
        (1L, 1.5D, 1.25, TIMESTAMP_NTZ '2024-01-01', array(named_struct('a', 1L, 'b', NULL)), 'a',
            TIMESTAMP '2024-01-01 00:00:00.5Z', NULL),
        (5000000000, 0.1D, 123, TIMESTAMP_NTZ '2024-01-02 03:00:00', array(named_struct('a', 2L, 'b', 'x')), 'b',
            TIMESTAMP '2024-01-02 00:00:00Z', 'n') AS t(id, f, n, day, list, t, at, note)""")
    assert index.to_df().dtypes == expected.dtypes
    assert_same(index.to_df(), expected)
    assert "changed id from integer to long" in index.update().schema_changes
    assert_same(index.lookup({"id": 1}), expected.where("id = 1"))
    assert index.locate_files({"id": 1}) == {first}


@pytest.mark.parametrize("format_", ["parquet", "orc"])
def test_the_fields_of_map_keys_match_by_name(spark, catalog, lake, format_):
    for name, key in {"a": "'x', 1, 'y', 2", "b": "'y', 2, 'x', 1", "c": "'y', 2, 'x', 1"}.items():
        os.rename(land(spark, lake, format_, f"map(named_struct({key}), 0) AS m"), lake / name)
    ours = catalog.create("t", format=format_, sources=[lake]).to_df()
    plain = spark.read.load(str(lake), format_, mergeSchema=True)
    assert ours.toArrow().to_pylist() == plain.toArrow().to_pylist() == [{"m": [({"x": 1, "y": 2}, 0)]}] * 3
    # Spark doesn't merge ORC files in order of path, so its fields may come in either order.
    assert ours.dtypes == [("m", "map<struct<x:int,y:int>,int>")] and (format_ == "orc" or ours.dtypes == plain.dtypes)


@both
def test_a_pinned_schema_reads_instants_as_times_in_utc(spark, catalog, lake, format_, set_conf):
    set_conf("spark.sql.session.timeZone", "Asia/Tokyo")
    land(spark, lake, format_, "1 AS id, TIMESTAMP '2024-01-02 03:04:05.678901Z' AS at, 'x' AS other")
    index = catalog.create("t", format=format_, sources=[lake], schema="at TIMESTAMP_NTZ, id BIGINT")
    assert index.to_df().toArrow().to_pylist() == [{"at": datetime(2024, 1, 2, 3, 4, 5, 678901), "id": 1}]


@both
def test_queries_read_only_the_files_with_the_keys_and_see_appended_rows(spark, catalog, lake, format_):
    rows = "SELECT id, id * 2 AS v, CAST(id DIV 10 AS INT) AS p FROM range(0, 30, 1, 1)"
    spark.sql(rows).write.save(str(lake), format_, "append", partitionBy="p")
    index = catalog.create("t", format=format_, sources=[lake], columns=["id"])
    assert index.update().files_added == 3
    assert index.append(pa.table({"id": [77], "v": [1], "p": pa.array([7], pa.int32())})).files_added == 1
    keys, plain = spark.sql("SELECT explode(array(3L, 77L, 99L)) AS id"), spark.read.load(str(lake), format_)
    found = index.join(keys, "id")
    assert_same(found, plain.join(keys, "id"))
    assert ids(found) == [3, 77]
    assert files_read(found) == {str(file) for part in (0, 7) for file in lake.glob(f"p={part}/[!.]*.{format_}")}
    assert_same(catalog.sql("SELECT * FROM ariadne.t WHERE id = 12"), plain.where("id = 12"))


@both
def test_the_later_row_of_a_file_wins_a_tie_and_no_rows_make_no_file(spark, catalog, lake, format_):
    rows = spark.sql("SELECT id % 2 AS id, 0 AS at, id AS v FROM range(0, 6, 1, 1)")
    rows.write.save(str(lake), format_, "append")
    index = catalog.create("t", format=format_, sources=[lake], columns=[Temporal("id", "at")])
    assert index.append(rows.where("v < 0")).files_added == 0
    assert ids(index.to_df(), "v") == [4, 5]


def test_orc_columns_that_are_only_numbered_keep_their_values(catalog, lake):
    (lake / "a.orc").write_bytes(orc_bytes(_col0=[1], _col1=[2]))
    second = catalog.create("second", format="orc", sources=[lake], schema="_col1 BIGINT")
    assert ids(second.to_df(), "_col1") == [2]
    with pytest.raises(UnreadableFileError, match="only numbered.*schema='infer'"):
        catalog.create("t", format="orc", sources=[lake], schema="a BIGINT, b BIGINT").to_df()
    inferred = catalog.create("t", schema="infer", allow_schema_mismatch=True)
    assert inferred.to_df().toArrow().to_pylist() == [{"_col0": 1, "_col1": 2}]


@pytest.mark.parametrize("format_", ["orc", "avro"])
def test_bad_files_are_named_with_no_jvm(tmp_path, lake, format_):
    good = ids_bytes(format_, 1000)
    text = orc_bytes(id=["a"]) if format_ == "orc" else avro_bytes({"id": "string"}, [{"id": "a"}])
    contents = {"a": good, "b": good, "cut": good[:-5], "stub": good[:9], "junk": b"id\n1\n", "text": text}
    for name, content in contents.items():
        (lake / name).write_bytes(content)
    write(lake / "other.parquet", id=[1])
    catalog = IndexCatalog(tmp_path / "indexes", spark=lambda: pytest.fail("Spark was started."))
    with pytest.raises(UnreadableFileError) as caught:
        catalog.create("t", format=format_, sources=[lake]).update()
    causes = {os.path.basename(url): cause for url, cause in caught.value.files.items()}
    assert causes.keys() == {"cut", "stub", "junk", "text", "other.parquet"}
    assert all("can't be read as" in causes[name] for name in ("cut", "stub", "junk"))
    assert "is string, but it is long" in causes["text"]
    assert "create it with format parquet" in causes["other.parquet"]


@pytest.mark.parametrize("format_", ["orc", "avro"])
def test_a_failing_store_is_not_the_files_fault(monkeypatch, format_):
    def fail(start, length):
        raise StorageError("The store is down.")

    monkeypatch.setattr(Storage, "open", lambda *_: pa.PythonFile(RangeReader(fail, 999), mode="r"))
    with pytest.raises(StorageError, match="is down"):
        format_named(format_).inspect(Storage(), DataFile("/a", 999, ""), ReadSettings())


def test_an_avro_column_that_spark_cannot_read_can_be_left_out(catalog, lake):
    (lake / "a.avro").write_bytes(avro_bytes({"id": "long", "next": ["null", "row"]}, [{"id": 1, "next": None}]))
    with pytest.raises(UnreadableFileError, match="'next'.*holds itself.*a schema without the column"):
        catalog.create("t", format="avro", sources=[lake]).update()
    with pytest.raises(InvalidArgumentError, match="Make it an INT"):
        catalog.create("u", format="avro", sources=[lake], schema="id TINYINT")
    index = catalog.create("u", format="avro", sources=[lake], schema="id BIGINT")
    index.update()
    assert catalog.describe("u").left_out_columns == ["next"]
    if HAS_JAR:
        assert ids(index.to_df()) == [1]
    else:
        with pytest.raises(SparkUnavailableError, match=r"spark.jars.packages=org.apache.spark:spark-avro_2\.1\d:\d"):
            index.to_df()
