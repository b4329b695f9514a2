"""Indexes on columns that their table renames, widens and drops."""

import pyarrow as pa
import pytest
from pyiceberg.types import LongType, StringType

from airflow_provider_ariadne.core import Computed, Exploded, Regular, Temporal, Text
from airflow_provider_ariadne.core.errors import IndexNotFoundInNewSchemaError
from tests.support.included import included_rows
from tests.support.lakes import assert_same, ids


@pytest.fixture
def change(iceberg):
    for n in range(3):
        columns = {"a": [n], "b": [10 + n], "small": pa.array([n], pa.int32())}
        iceberg.append(columns | {"nest": [{"x": n}], "items": [[{"sku": f"s{n}"}]]})
    return lambda: iceberg.table.update_schema()


def test_indexes_follow_their_columns_and_keep_their_entries(iceberg, change, indexes):
    columns = [Temporal("a", "b"), "small", "nest.x", Exploded("items", "sku", "sku")]
    index = indexes.create("t", sources=[iceberg.path], read_options=iceberg.read_options, columns=columns)
    index.update()
    change().rename_column("a", "spare").commit()
    change().rename_column("b", "a").rename_column("nest.x", "y z").rename_column("items.sku", "code").commit()
    change().rename_column("spare", "b").rename_column("items", "lines").update_column("small", LongType()).commit()
    for _ in range(2):
        for keys in ({"b": [1]}, {"small": [1]}, {"nest.`y z`": [1]}, {"sku": ["s1"]}):
            assert len(index.locate_files(keys)) == 1
            assert ids(index.lookup(keys), "a") == [11]
        assert_same(index.lookup({"a": [10, 11, 12]}), iceberg.rows())
        assert index.update().engine == "none"
    assert sorted(index.indexes) == ["b", "nest.`y z`", "sku", "small"]
    assert index.verify().ok


def test_included_columns_follow_renames_and_are_built_again_for_a_new_column(iceberg, change, indexes):
    spec = Regular("a", include=["b", "small", "nest.x"])
    index = indexes.create("t", sources=[iceberg.path], read_options=iceberg.read_options, columns=[spec])
    index.update()
    change().rename_column("b", "spare").rename_column("nest.x", "y").update_column("small", LongType()).commit()
    change().rename_column("small", "b").commit()
    assert index.update().engine == "none"
    stored = included_rows(index, [1])
    assert (stored.to_pylist(), stored["b"].type) == ([{"a": 1, "spare": 11, "b": 1, "nest.y": 1}], pa.int64())
    change().delete_column("b").commit()
    change().add_column("b", LongType()).commit()
    assert index.update().engine == "arrow"
    assert included_rows(index, [1]).to_pylist() == [{"a": 1, "spare": 11, "b": None, "nest.y": 1}]
    assert index.verify().ok


def test_a_column_that_is_added_again_is_another_column(iceberg, change, indexes):
    index = indexes.create("t", sources=[iceberg.path], read_options=iceberg.read_options, columns=["a", "b", "small"])
    index.update()
    change().delete_column("a").delete_column("small").commit()
    change().rename_column("b", "a").add_column("small", StringType()).commit()
    for _ in range(2):
        assert ids(index.lookup({"a": [1, 11]}), "a") == [11] and len(index.locate_files({"a": [1, 11]})) == 1
        assert not index.lookup({"small": ["1"]})
        index.update()
    assert sorted(index.indexes) == ["a", "small"] and not index.locate_files({"small": ["1"]})
    change().delete_column("small").commit()
    assert index.lookup({"a": [11]}).column_names == ["a", "nest", "items"]
    assert index.update().schema_changes == ["removed small"] and list(index.indexes) == ["a"]


def test_an_index_that_decides_the_rows_is_never_dropped_in_silence(iceberg, change, indexes):
    index = indexes.create("t", sources=[iceberg.path], read_options=iceberg.read_options, columns=[Temporal("a", "b")])
    change().delete_column("b").commit()
    with pytest.raises(IndexNotFoundInNewSchemaError, match=r"drop_column_index\('a'\)"):
        index.lookup({"a": [1]})
    index.drop_column_index("a")
    index.add_temporal_index("a", "small")
    assert ids(index.lookup({"a": [1]}), "a") == [1]


def test_a_computed_index_goes_by_names_and_is_built_again(iceberg, change, catalog):
    index = catalog.create(
        "t", sources=[iceberg.path], read_options=iceberg.read_options, columns=[Computed("twice", "a * 2")]
    )
    index.update()
    change().rename_column("a", "c").commit()
    change().rename_column("b", "a").commit()
    assert ids(index.lookup({"twice": [2, 22]}), "a") == [11]
    assert index.update().engine == "spark" and len(index.locate_files({"twice": [2, 22]})) == 1


def test_a_change_log_follows_its_tie_breaks_and_needs_the_names_in_its_predicate(iceberg, change, indexes):
    log = Temporal(("a", "nest.x"), ("nest.x", "small"), deleted="b = 11")
    index = indexes.create("t", sources=[iceberg.path], read_options=iceberg.read_options, columns=[log])
    index.update()
    change().rename_column("small", "seq").rename_column("nest.x", "y").commit()
    assert ids(index.lookup({"a": [1, 2], "nest.y": [1, 2]}), "seq") == [2]
    assert index.update().engine == "none"
    change().rename_column("b", "c").commit()
    with pytest.raises(IndexNotFoundInNewSchemaError, match="b = 11"):
        index.lookup({"a": [1]})


def test_a_text_index_and_an_exact_one_both_follow_their_column(iceberg, indexes):
    for n in range(3):
        iceberg.append({"id": [n], "message": [f"order x{n}y failed"]})
    columns = [Text("message"), "message"]
    index = indexes.create("t", sources=[iceberg.path], read_options=iceberg.read_options, columns=columns)
    index.update()
    iceberg.table.update_schema().rename_column("message", "body").commit()
    assert len(index.where("body LIKE '%1y%'").explain().tasks) == 1
    assert (index.update().engine, [*index.stats().column_stats]) == ("none", ["body (text)", "body"])
