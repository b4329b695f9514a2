"""Files that Spark reads in another way than pyarrow does, or that only Spark reads."""

import base64
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc
from pyarrow.parquet import encryption

from airflow_provider_ariadne.core import (
    IndexCatalog,
    SparkUnavailableError,
    UnreadableFileError,
    UnsupportedSourceError,
)
from airflow_provider_ariadne.core.engines import workers
from tests.support.lakes import assert_same, ids, write
from tests.support.spark import needs_spark_4


def merged(spark, lake):
    return spark.read.option("mergeSchema", True).parquet(str(lake))


def write_as_spark(path, fields, **columns):
    """Write a file whose footer has Spark's schema, from a type and metadata for each name."""
    fields = [{"name": name, "type": type_, "nullable": True, "metadata": notes} for name, type_, notes in fields]
    note = {"org.apache.spark.sql.parquet.row.metadata": json.dumps({"type": "struct", "fields": fields})}
    write(path, pa.table(columns, metadata=note))


@needs_spark_4
def test_old_rows_get_the_default_of_an_added_column(spark, catalog, lake):
    spark.sql(f"CREATE TABLE defaults (id INT) USING parquet LOCATION '{lake}'")
    spark.sql("INSERT INTO defaults VALUES (1)")
    spark.sql("ALTER TABLE defaults ADD COLUMNS (c INT DEFAULT 5, a STRING DEFAULT 'it\\'s')")
    spark.sql("INSERT INTO defaults VALUES (2, NULL, NULL)")
    spark.sql("DROP TABLE defaults")
    index, plain = catalog.create("t", sources=[lake], columns=["c"]), merged(spark, lake)
    assert_same(index.to_df(), plain)
    assert index.lookup({"c": 5}).to_pylist() == [{"id": 1, "c": 5, "a": "it's"}]
    index.update()
    assert_same(index.lookup({"c": 5}), plain.where("c = 5"))
    assert len(index.locate_files({"c": 5})) == 1

    before = set(lake.rglob("*.parquet"))
    index.append(pa.table({"id": pa.array([3], pa.int32()), "c": pa.array([6], pa.int32()), "a": ["b"]}))
    (appended,) = set(lake.rglob("*.parquet")) - before
    assert spark.read.parquet(str(appended)).schema["c"].metadata["EXISTS_DEFAULT"] == "5"


def test_the_first_file_with_a_column_gives_its_default_and_a_change_makes_keys_stale(spark, catalog, lake):
    write(lake / "a.parquet", id=[1])
    write(lake / "y.parquet", id=[2], c=[2])
    write(lake / "z.parquet", id=[3], c=[3])
    index = catalog.create("t", sources=[lake], columns=["c"])
    index.update()
    write_as_spark(lake / "b.parquet", [("id", "long", {}), ("c", "long", {"EXISTS_DEFAULT": "5"})], id=[4], c=[4])
    assert ids(index.lookup({"c": 5})) == ids(merged(spark, lake).where("c = 5")) == [1]
    index.update()
    assert ids(index.lookup({"c": 5})) == [1]
    write(lake / "aa.parquet", id=[5], c=[6])
    assert ids(index.lookup({"c": 5})) == ids(merged(spark, lake).where("c = 5")) == []


def test_a_stale_spark_schema_does_not_hide_the_files_columns(spark, catalog, lake):
    write_as_spark(lake / "a.parquet", [("id", "long", {}), ("old", "string", {})], id=[1], new=["x"])
    assert merged(spark, lake).columns == ["id", "old"]
    assert catalog.create("t", sources=[lake]).lookup({"id": 1}).to_pylist() == [{"id": 1, "new": "x"}]


def test_an_orc_decimal_with_no_precision_has_ten_decimals(spark, catalog, lake):
    value, type_ = Decimal("1.123456789"), pa.decimal128(37, 9)
    nested = pa.struct({"s": pa.decimal128(5, 2), "l": pa.list_(type_)})
    table = pa.table({"n": pa.array([{"s": 1, "l": [value]}], nested), "d": pa.array([value], type_)})
    orc.write_table(table, sink := pa.BufferOutputStream(), compression="uncompressed")
    # The precision and the scale become fields that no reader knows.
    (lake / "a.orc").write_bytes(sink.getvalue().to_pybytes().replace(b"\x28\x25\x30\x09", b"\x70\x25\x78\x09"))
    index, plain = catalog.create("t", format="orc", sources=[lake], columns=["d"]), spark.read.orc(str(lake))
    index.update()
    assert index.to_df().dtypes == plain.dtypes
    assert plain.dtypes[1] == ("d", "decimal(38,10)")
    assert_same(index.lookup({"d": value}), plain)


@pytest.mark.parametrize("folder", ["moved", "base_0000005", "delete_delta_0000002_0000002_0000"])
def test_a_hive_transactional_table_is_refused_by_name(tmp_path, lake, folder):
    names = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction"]
    acid = dict.fromkeys(names, (0,)) | {"row": [{"id": 1}]}
    (lake / folder).mkdir()
    orc.write_table(pa.table(acid if folder == "moved" else {"id": [1]}), lake / folder / "bucket_00000")
    with pytest.raises(UnsupportedSourceError, match="Hive transactional.*export it"):
        IndexCatalog(tmp_path / "indexes").create("t", format="orc", sources=[lake])


def test_a_csv_file_with_no_header_may_lack_the_last_columns(spark, catalog, lake):
    for name, text in {"a": "1\n", "b": "2,b\n3,c\n", "c": "4,d,7\n"}.items():
        (lake / f"{name}.csv").write_text(text)
    schema = "id INT, name STRING, n INT"
    index = catalog.create("t", format="csv", sources=[lake], schema=schema, read_options={"header": "false"})
    assert_same(index.to_df(), spark.read.csv(str(lake), schema))


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("other", ['c \\"q\\" \\\\', "c\\|d \\\\"])
def test_redshifts_escaped_line_breaks_are_read_as_by_spark(spark, csv_source, end, other):
    file = csv_source.write(f'"id"|"v"{end}"1"|"a\\\nb"{end}"2"|"{other}"{end}"3"|"e\\\r\\\nf"{end}')
    plain = spark.read.csv(file.url, "id INT, v STRING", sep="|", header=True, multiLine=True)
    assert csv_source.rows(file) == [tuple(row) for row in plain.collect()]


class PlainKeys(encryption.KmsClient):
    def __init__(self, _):
        super().__init__()

    def wrap_key(self, key, _):
        return base64.b64encode(key)


@pytest.fixture
def encrypted(lake):
    write(lake / "a.parquet", id=[1], secret=["a"])
    config = encryption.EncryptionConfiguration("footer", column_keys={"key": ["secret"]}, plaintext_footer=True)
    properties = encryption.CryptoFactory(PlainKeys).file_encryption_properties(
        encryption.KmsConnectionConfig(), config
    )
    pq.write_table(pa.table({"id": [2], "secret": ["b"]}), lake / "b.parquet", encryption_properties=properties)


def test_an_encrypted_column_makes_a_bad_file_and_does_not_abort_the_process(tmp_path, lake, encrypted):
    program = f"""from airflow_provider_ariadne.core import IndexCatalog
IndexCatalog({str(tmp_path / "indexes")!r}).create("t", sources=[{str(lake)!r}]).lookup({{"id": 1}})"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "b.parquet: column 'secret': it is encrypted" in done.stderr


def test_an_encrypted_file_that_replaced_an_indexed_one_does_not_abort_the_process(tmp_path, lake, encrypted):
    (lake / "b.parquet").rename(tmp_path / "encrypted")
    program = f"""import os
from airflow_provider_ariadne.core import IndexCatalog
index = IndexCatalog({str(tmp_path / "indexes")!r}).create("t", sources=[{str(lake)!r}], columns=["id"])
index.update()
os.replace({str(tmp_path / "encrypted")!r}, {str(lake / "a.parquet")!r})
index.indexed_only().lookup({{"id": 1}})"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "a.parquet" in done.stderr.splitlines()[-1]


def test_a_schema_can_leave_out_an_encrypted_column(spark, catalog, lake, encrypted, small_blocks):
    index = catalog.create("t", sources=[lake], schema="id BIGINT", columns=["id"])
    index.update()
    assert_same(index.lookup({"id": 2}), merged(spark, lake).select("id").where("id = 2"))
    assert index.locate_files({"id": 1}) == {str(lake / "a.parquet")}


def test_optional_map_keys_are_read_by_spark(spark, catalog, lake, small_blocks):
    entries = pa.list_(pa.field("element", pa.struct({"key": pa.string(), "value": pa.int64()}), nullable=False))
    maps = pa.array([[{"key": "a", "value": 1}, {"key": "b", "value": None}], None, []], entries)
    write(lake / "a.parquet", id=[1, 2, 3])
    (lake / "b.parquet").write_bytes(with_optional_map_keys(maps))
    with pytest.raises(pa.ArrowInvalid, match="Map keys must be annotated as required"):
        pq.read_table(lake / "b.parquet")
    index, plain = catalog.create("t", sources=[lake], columns=["id"]), merged(spark, lake)
    assert plain.dtypes == index.to_df().dtypes == [("id", "bigint"), ("m", "map<string,bigint>")]
    assert_same(index.lookup({"id": [1, 4, 5, 6]}), plain.where("id IN (1, 4, 5, 6)"))
    index.update()
    assert index.lookup({"id": 4}).to_pylist() == [{"id": 4, "m": [("a", 1), ("b", None)]}]
    assert index.locate_files({"id": 1}) == {str(lake / "a.parquet")}


def with_optional_map_keys(entries):
    """Write a list of required structs, which has the same levels, and declare it as a map in the footer."""
    table = pa.table({"id": [4, 5, 6], "m": entries})
    pq.write_table(table, sink := pa.BufferOutputStream(), store_schema=False)
    data = sink.getvalue().to_pybytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = data[start:-8]
    for old, new in {
        # The number of schema elements; the annotations; the element's group; the columns' paths.
        b"\x19\x7c\x35": b"\x19\x6c\x35",
        b"\x15\x06\x4c\x3c": b"\x15\x02\x4c\x2c",
        b"\x04list\x15\x02\x00\x35\x00\x18\x07element": b"\x09key_value",
        b"\x48\x01m\x04list\x07element": b"\x38\x01m\x09key_value",
    }.items():
        assert old in footer
        footer = footer.replace(old, new)
    return data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1"


@pytest.fixture
def duckdb_v2(lake):
    """Arrow decodes the first row group of `ip`, and fails on the second."""
    ip = "(CASE WHEN range < 2048 THEN range ELSE hash(range) % 4294967296 END)::UINTEGER"
    options = "parquet_version V2, row_group_size 2048"
    duckdb.sql(f"COPY (SELECT range k, {ip} ip FROM range(5000)) TO '{lake}/a.parquet' ({options})")
    write(lake / "b.parquet", k=[-1], ip=[-1])
    with pytest.raises(OSError, match="end of stream"):
        pq.read_table(lake / "a.parquet")
    return duckdb.sql(f"SELECT ip FROM '{lake}/a.parquet' WHERE k = 4999").fetchall()[0][0]


@pytest.mark.parametrize("engine", ["auto", "spark"])
def test_spark_indexes_a_file_that_arrow_cannot_decode(
    spark, catalog, lake, duckdb_v2, small_blocks, monkeypatch, engine
):
    monkeypatch.setattr(workers, "MIN_TASK_SECONDS", 0.001)
    index = catalog.create("t", sources=[lake], columns=["ip"])
    report = index.update(engine=engine)
    assert (report.files_added, report.engine, index.verify().ok) == (2, "spark", True)
    assert_same(index.lookup({"ip": [7, duckdb_v2]}), merged(spark, lake).where(f"ip IN (7, {duckdb_v2})"))
    assert index.locate_files({"ip": -1}) == {str(lake / "b.parquet")}


def test_advice_samples_a_file_that_arrow_cannot_decode(catalog, lake, duckdb_v2):
    advice = catalog.advise(lake, columns=["ip"])
    assert [column.distinct_keys for column in advice.columns] == [pytest.approx(5001, rel=0.1)]


def test_a_file_that_spark_cannot_decode_either_is_bad(catalog, lake):
    write(lake / "a.parquet", id=[1])
    data = Path(write(lake / "b.parquet", id=range(1000))).read_bytes()
    (lake / "b.parquet").write_bytes(data[:4] + bytes(100) + data[104:])
    index = catalog.create("t", sources=[lake], columns=["id"])
    with pytest.raises(UnreadableFileError) as caught:
        index.update()
    assert caught.value.files.keys() == index.pending().errors.keys() == {str(lake / "b.parquet")}
    assert index.stats().total_added == 1


def no_java():
    raise SparkUnavailableError("Java is missing.")


@pytest.mark.parametrize(("engine", "way_out"), [("arrow", "engine='auto'"), ("auto", "Java is missing")])
def test_without_spark_such_a_file_is_named_and_the_others_are_indexed(tmp_path, lake, duckdb_v2, engine, way_out):
    index = IndexCatalog(tmp_path / "indexes", spark=no_java).create("t", sources=[lake], columns=["ip"])
    with pytest.raises(UnreadableFileError, match=f"1 file.*a.parquet.*Spark may read it.*{way_out}"):
        index.update(engine=engine)
    assert index.stats().total_added == 1


@pytest.mark.parametrize("is_indexed", [False, True])
def test_a_query_reads_a_column_that_arrow_cannot_decode(spark, catalog, lake, duckdb_v2, small_blocks, is_indexed):
    index = catalog.create("t", sources=[lake], columns=["k"])
    if is_indexed:
        assert index.update().engine == "arrow"
    keys, plain = spark.range(4998, 5002).toDF("k"), merged(spark, lake)
    assert_same(index.lookup({"k": 4999}), plain.where("k = 4999"))
    assert_same(index.join(keys, "k"), plain.join(keys, "k"))
