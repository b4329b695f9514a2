import pyarrow as pa
import pytest

from airflow_provider_ariadne.core import (
    Bloom,
    Computed,
    FormatMismatchError,
    IndexCatalog,
    IndexNotFoundError,
    IndexNotFoundInNewSchemaError,
    InvalidArgumentError,
    Regular,
    SchemaMismatchError,
    SourceNotFoundError,
    UnreadableFileError,
)
from airflow_provider_ariadne.core.schema.parse import parse_schema
from tests.support.lakes import ids, numbered, write
from tests.support.tables import Delta


def test_repeating_create_changes_nothing_and_extras_are_added(catalog, lake):
    numbered(lake)
    for arguments in (
        {"sources": [lake], "columns": [Regular("id")]},
        {},
        {"sources": lake, "format": "PARQUET", "read_options": {}},
    ):
        assert catalog.create("t", **arguments).stats().version == 1
    assert catalog.create("t", columns=[Bloom("name")]).indexes == {"id", "name"}
    with pytest.raises(FormatMismatchError, match="parquet files, not csv"):
        catalog.create("t", format="csv")


def test_the_catalog_describes_its_indexes(spark, tmp_path, catalog, lake):
    numbered(lake)
    catalog.create("b")
    catalog.create("a", sources=[lake], columns=[Regular("id")]).update()
    summary = catalog.describe("a")
    assert (summary.file_count, summary.columns, summary.segment_count) == (5, {"regular": ["id"]}, 1)
    assert summary.data_bytes == sum(path.stat().st_size for path in lake.iterdir())
    assert [(row.name, row.file_count) for row in catalog.to_df().collect()] == [("a", 5), ("b", 0)]
    spark.conf.set("spark.ariadne.storagePath", str(tmp_path / "indexes"))
    assert IndexCatalog(spark=spark).list() == ["a", "b"]
    spark.conf.unset("spark.ariadne.storagePath")
    for call in (catalog.get, catalog.describe, catalog.remove):
        with pytest.raises(IndexNotFoundError, match="'c'"):
            call("c")


@pytest.mark.parametrize(
    "name", ["", ".", "..", "a/b", "../a", "a..b", "a*", "it's", "é", "a b", "x" * 200, "a\n", None]
)
def test_names_that_could_leave_the_folder_are_refused(catalog, name):
    for call in (catalog.create, catalog.remove):
        with pytest.raises(InvalidArgumentError, match="can't name an index"):
            call(name)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ({"format": "xml"}, "parquet, orc, avro, csv, json"),
        ({"columns": [7]}, "Regular"),
        ({"schema": "id NUMBERISH"}, "as a schema"),
        ({"schema": "id INT, ID INT"}, "more than case"),
        ({"read_options": {"pathGlobFilter": "*.x"}}, "globs choose"),
        ({"read_options": {"fs.s3a.secret.key": "x"}}, "storage_options"),
    ],
)
def test_bad_arguments_create_nothing(catalog, arguments, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        catalog.create("t", **arguments)
    assert catalog.list() == []


def test_a_source_inside_the_storage_path_is_refused(catalog):
    with pytest.raises(InvalidArgumentError, match="inside the storage path"):
        catalog.create("t", sources=[f"{catalog.storage_path}/t"])


def test_ddl_means_what_it_means_to_spark(spark):
    ddl = (
        "`a b` LONG NOT NULL, b byte, c short, d integer, e real, f double, g dec(9,2), h decimal, "
        "i timestamp, p varchar(9), "
        "j timestamp_ntz, k date, l binary, m boolean, "
        "n array<struct<x: string, y: map<string, bigint>>>, o timestamp_ltz"
    )
    assert parse_schema(ddl) == parse_schema(spark.read.schema(ddl.replace("varchar(9)", "string")).json([]).schema)
    assert parse_schema(pa.schema({"a": pa.uint32(), "b": pa.large_string()})) == parse_schema("a bigint, b string")


class TestEvolution:
    @pytest.fixture
    def index(self, catalog, lake):
        write(lake / "old.pq", id=pa.array([1], pa.int32()), score=pa.array([2], pa.int32()), gone=["x"])
        index = catalog.create(
            "t",
            sources=[lake],
            schema="id INT, score INT, gone STRING",
            columns=[Regular("id"), Regular("score"), Computed("twice", "id * 2")],
        )
        index.update()
        return index

    def test_added_columns_and_wider_types(self, catalog, lake, index):
        new = write(lake / "new.pq", id=[2**40], score=[2.5], note=["n"])
        with pytest.raises(UnreadableFileError, match="a schema that fits"):
            index.update()
        schema = "id BIGINT, score DOUBLE, note STRING"
        with pytest.raises(SchemaMismatchError, match="allow_schema_mismatch"):
            catalog.create("t", schema=schema)
        catalog.create("t", schema=schema, allow_schema_mismatch=True)
        covered = {name: each.files_covered for name, each in index.stats().column_stats.items()}
        assert covered == {"id": 1, "score": 0, "twice": 0}
        for _ in range(2):
            assert index.lookup({"score": 2.0}).to_pylist() == [{"id": 1, "score": 2.0, "note": None, "twice": 2}]
            assert ids(index.lookup({"twice": 2**41})) == [2**40]
            index.update()
        assert index.locate_files({"score": 2.5}) == {new}

    @pytest.mark.parametrize(
        "schema, error",
        [("id INT, gone STRING", IndexNotFoundInNewSchemaError), ("id SMALLINT, score INT", SchemaMismatchError)],
    )
    def test_losing_an_indexed_column_or_narrowing_is_refused(self, catalog, index, schema, error):
        with pytest.raises(error, match="score|widen"):
            catalog.create("t", schema=schema, allow_schema_mismatch=True)
        assert index.schema.names == ["id", "score", "gone"]


def test_changing_read_options_indexes_anew(catalog, lake):
    (lake / "a.csv").write_text("id,name\n1,NA\n2,b\n")
    index = catalog.create("t", format="csv", sources=[lake], columns=[Regular("name")])
    index.update()
    assert ids(index.lookup({"name": "NA"})) == [1]
    catalog.create("t", read_options={"nullValue": "NA"})
    assert (index.pending().backfill, ids(index.lookup({"name": "NA"}))) == (1, [])
    index.update()
    assert index.locate_files({"name": "NA"}) == set()


@pytest.mark.parametrize("typo", ["laek", "lake/*.parqet"])
@pytest.mark.parametrize("keeps_another", [False, True])
def test_sync_refuses_to_replace_a_source_with_a_missing_one(tmp_path, lake, typo, keeps_another):
    catalog, other = IndexCatalog(tmp_path / "indexes"), tmp_path / "other"
    numbered(lake)
    write(other / "a.parquet", id=[100])
    index = catalog.create("t", sources=[lake, other], columns=["id"])
    version = index.update().version
    with pytest.raises(SourceNotFoundError, match=r"would drop .*lake.* doesn't exist.*remove_source"):
        catalog.create("t", sources=[tmp_path / typo, *[other] * keeps_another], columns=["id"], sync=True)
    assert (index.stats().version, len(index.files())) == (version, 6)
    index.remove_source(lake)
    assert len(catalog.create("t", sources=[tmp_path / typo, other], columns=["id"], sync=True).files()) == 1


def test_sync_corrects_a_typo_but_refuses_to_keep_only_the_typo(tmp_path, lake):
    catalog, typo = IndexCatalog(tmp_path / "indexes"), tmp_path / "laek"
    numbered(lake)
    catalog.create("t", sources=[typo, lake], columns=["id"]).update()
    with pytest.raises(SourceNotFoundError, match="laek doesn't exist"):
        catalog.create("t", sources=[typo], columns=["id"], sync=True)
    assert len(catalog.create("t", sources=[lake], columns=["id"], sync=True).files()) == 5


def test_sync_refuses_to_replace_a_table_with_a_missing_one(tmp_path, lake):
    catalog, table = IndexCatalog(tmp_path / "indexes"), Delta(lake)
    table.append({"id": [1]})
    index = catalog.create("t", sources=[table.path], columns=["id"])
    index.update()
    with pytest.raises(SourceNotFoundError):
        catalog.create("t", sources=[lake / "typo"], columns=["id"], sync=True)
    assert len(index.files()) == 1
