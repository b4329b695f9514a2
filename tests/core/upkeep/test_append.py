import shutil
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core import InvalidArgumentError, Regular, SchemaMismatchError, StorageError
from airflow_provider_ariadne.core.engines.spark.reader import from_arrow
from airflow_provider_ariadne.core.lake.folder import FolderSource
from airflow_provider_ariadne.core.lake.sources import Listing
from airflow_provider_ariadne.core.storage.local import LocalStore
from airflow_provider_ariadne.core.upkeep import append
from tests.support.lakes import assert_same, ids, numbered, write


@pytest.fixture(params=["table", "frame"])
def rows(request, spark):
    return lambda **columns: pa.table(columns) if request.param == "table" else from_arrow(spark, pa.table(columns))


def test_rows_are_clustered_into_files(catalog, lake, rows):
    index = catalog.create("t", sources=[lake], columns=[Regular("id")])
    assert index.append(rows(id=[n * 37 % 100 for n in range(100)]), rows_per_file=25).files_added == 4
    assert len(index.locate_files({"id": range(25)})) == 1
    assert (index.pending().is_empty, ids(index.to_df())) == (True, list(range(100)))


def test_the_first_sources_partitioning_is_kept(spark, catalog, lake, rows):
    write(lake / "city=Oslo/day=2024-01-01/a.parquet", id=[0])
    index = catalog.create("t", sources=[lake], columns=[Regular("id")])
    index.append(rows(DAY=[date(2024, 1, 2)] * 3, city=["a/b:c", None, "Oslo"], id=pa.array([1, 2, 3], pa.int8())))
    assert {path.name for path in lake.iterdir()} == {"city=Oslo", "city=a%2Fb%3Ac", "city=__HIVE_DEFAULT_PARTITION__"}
    assert_same(index.lookup({"id": range(4)}), spark.read.parquet(str(lake)))
    with pytest.raises(Exception, match="read back as NULL"):
        index.append(rows(day=[date(2024, 1, 2)], city=[""], id=[4]))


def test_a_finished_append_id_is_a_no_op(catalog, lake):
    index = catalog.create("t", sources=[lake])
    assert [index.append(pa.table({"id": [1]}), append_id="run-1").files_added for _ in range(2)] == [1, 0]
    assert ids(index.lookup({"id": 1})) == [1]


def test_a_failed_append_is_never_seen_and_is_vacuumed(monkeypatch, catalog, lake):
    files = numbered(lake, 1)
    index = catalog.create("t", sources=[lake], columns=[Regular("id")])
    data = pa.table({"id": [50, 51], "name": ["a", "b"]})

    def fail(*_):
        raise StorageError("injected")

    with monkeypatch.context() as faulty, pytest.raises(StorageError):
        faulty.setattr(append, "_index_and_commit", fail)
        index.append(data, rows_per_file=1)
    assert (len(list(lake.iterdir())), index.update().files_added, ids(index.lookup({"id": [50, 51]}))) == (3, 1, [])
    index.append(data)
    index.vacuum(0)
    assert ids(index.lookup({"id": [50, 51]})) == [50, 51]
    assert sorted(map(str, lake.iterdir())) == index.files()
    assert files[0] in index.files()


@pytest.mark.parametrize(
    "columns", [{"id": [1]}, {"id": [1.5], "name": ["a"]}, {"id": [1], "name": ["a"], "more": [1]}]
)
def test_data_that_does_not_fit_is_refused(catalog, lake, columns):
    numbered(lake, 1)
    with pytest.raises(SchemaMismatchError, match="doesn't fit"):
        catalog.create("t", sources=[lake]).append(pa.table(columns))
    assert len(list(lake.iterdir())) == 1


@pytest.mark.parametrize("place", ["field", "element", "key", "value"])
def test_a_nested_field_that_the_index_lacks_is_refused(catalog, lake, place):
    def rows(**fields):
        inner, offsets = pa.array([fields]), [0, 1]
        nested = {
            "field": inner,
            "element": pa.ListArray.from_arrays(offsets, inner),
            "key": pa.MapArray.from_arrays(offsets, inner, pa.array([0])),
            "value": pa.MapArray.from_arrays(offsets, pa.array([0]), inner),
        }
        return pa.table({"nested": nested[place]})

    index = catalog.create("t", sources=[lake])
    index.append(rows(a=1))
    with pytest.raises(SchemaMismatchError, match="no column 'nested.b'"):
        index.append(rows(a=1, b=2))


@pytest.mark.parametrize("through_spark", [False, True])
def test_an_empty_partition_value_is_refused(spark, catalog, lake, through_spark):
    numbered(lake / "p=a", 1)
    data = pa.table({"id": [50], "name": ["a"], "p": [""]})
    with pytest.raises(InvalidArgumentError, match="^An empty string in a partition column .*: 'p'.$"):
        catalog.create("t", sources=[lake]).append(spark.createDataFrame(data) if through_spark else data)
    assert len(list(lake.rglob("*.parquet"))) == 1


def test_a_repeated_batch_id_writes_no_file(lake, index):
    reports = [index.append(pa.table({"id": [50], "name": ["a"]}), append_id=7) for _ in range(2)]
    assert [report.files_added for report in reports] == [1, 0]
    assert sorted(map(str, lake.iterdir())) == index.files()


def test_a_commit_whose_reply_is_lost_across_a_vacuum_applies_once(monkeypatch, index):
    create = LocalStore.create
    # Something for the vacuum to take.
    index.update(rebuild=True)

    def lose_the_reply(store, url, data):
        create(store, url, data)
        if b'"operation": "append"' in data:
            monkeypatch.undo()
            index.vacuum(0)
            assert store.read(url) != data
            raise StorageError("injected")

    monkeypatch.setattr(LocalStore, "create", lose_the_reply)
    index.append(pa.table({"id": [50], "name": ["a"]}))
    assert ids(index.lookup({"id": 50})) == [50]


def test_no_rows_add_no_file(spark, lake, files, index):
    empty = spark.read.parquet(str(lake)).where("id < 0")
    assert [index.append(data).files_added for data in (empty, empty.toArrow())] == [0, 0]
    assert sorted(map(str, lake.iterdir())) == files


def test_there_must_be_a_folder_to_write_to(catalog):
    with pytest.raises(InvalidArgumentError, match="first source"):
        catalog.create("t").append(pa.table({"id": [1]}))


def test_an_append_that_starts_after_a_query_read_the_manifest_is_left_out_whole(monkeypatch, catalog, lake):
    numbered(lake, 1)
    index, list_source = catalog.create("t", sources=[lake]), FolderSource.list

    def list_half_of_an_append(*arguments):
        monkeypatch.undo()
        index.append(pa.table({"id": [50, 51], "name": ["a", "b"]}), rows_per_file=1)
        files = list_source(*arguments).files
        return Listing(files.where([not url.endswith("00001.parquet") for url in files]))

    monkeypatch.setattr(FolderSource, "list", list_half_of_an_append)
    assert [ids(index.lookup({"id": [50, 51]})) for _ in range(2)] == [[], [50, 51]]


def test_a_copy_of_the_index_sees_what_the_original_appends(tmp_path, catalog, lake):
    numbered(lake, 1)
    index = catalog.create("t", sources=[lake])
    shutil.copytree(tmp_path / "indexes" / "t", tmp_path / "indexes" / "copy")
    index.append(pa.table({"id": [50], "name": ["a"]}))
    assert ids(catalog.get("copy").lookup({"id": 50})) == [50]


def test_a_column_that_has_had_no_value_takes_the_appended_type(catalog, lake):
    write(lake / "a.pq", id=[1], amount=pa.nulls(1, pa.string()))
    index = catalog.create("t", sources=[lake], columns=["id"])
    index.append(pa.table({"id": [2], "amount": [1.5]}))
    assert index.lookup({"id": 2}).to_pylist() == [{"id": 2, "amount": 1.5}]


def test_one_key_reads_a_small_page_of_each_column(catalog, lake, rows, small_blocks):
    random, count = np.random.default_rng(0), 200_000
    columns = {"id": random.permutation(count), "amount": random.random(count), "fee": random.random(count)}
    index = catalog.create("t", sources=[lake], columns=[Regular("id")])
    index.append(rows(**columns, status=np.array(["paid", "placed"])[random.integers(2, size=count)]))
    for key in (7, 150_000):
        found, plan = index.run_lookup({"id": key})
        assert found["fee"].to_pylist() == columns["fee"][columns["id"] == key].tolist()
        assert plan.bytes_read < 100_000
    group = pq.read_metadata(index.files()[0]).row_group(0)
    assert [group.column(leaf).has_dictionary_page for leaf in range(4)] == [False, False, False, True]
