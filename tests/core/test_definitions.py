"""Definitions files, and applying them."""

from dataclasses import asdict
from typing import get_args

import pytest
import yaml

from airflow_provider_ariadne.core import Bloom, Computed, Exploded, IndexCatalog, Range, Regular, Temporal
from airflow_provider_ariadne.core.definitions import column_spec, read_definitions
from airflow_provider_ariadne.core.errors import InvalidArgumentError, SchemaMismatchError
from airflow_provider_ariadne.core.kinds.specs import ColumnSpec, spec_to_json
from tests.support.lakes import ids, numbered, write


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "indexes.yaml").write_text(text)
        return read_definitions(tmp_path / "indexes.yaml")

    return read_text


@pytest.fixture
def indexes(tmp_path):
    return IndexCatalog(tmp_path / "indexes", spark=lambda: pytest.fail("Spark was started."))


def test_every_kind_reads_back_from_its_form_in_a_file(read):
    special = [
        Regular("id", include=["total", "day"]),
        Bloom("url", 1e-3),
        Temporal(("user", "tenant"), ("ts", "lsn"), "op = 'd'"),
        Computed("day", "to_date(ts)"),
        Exploded("items", "sku", "sku"),
    ]
    plain = [kind(kind.__name__) for kind in get_args(ColumnSpec) if kind not in map(type, special)]
    columns = [spec_to_json(spec) for spec in special + plain]
    text = yaml.safe_dump({"indexes": {"t": {"sources": "/lake", "columns": columns}}})
    assert read(text)["t"].columns == special + plain
    assert column_spec({"kind": "exploded", "array_column": "tags", "as_column": "tag"}) == Exploded(
        "tags", None, "tag"
    )


def test_names_and_options_stay_as_written_and_anchors_work(read):
    found = read("""
indexes:
  2024: &csv
    sources: 2024-01-01
    read_options: {header: true, nullValue: NO, sep: "\\t", comment: 007}
    columns: [on, 010, {kind: bloom, column: no, fpr: 1e-3}]
  copy: {<<: *csv, sync: false}
""")
    first = found["2024"]
    assert (first.sources, first.columns) == (["2024-01-01"], [Regular("on"), Regular("010"), Bloom("no", 0.001)])
    assert first.read_options == {"header": "true", "nullValue": "NO", "sep": "\t", "comment": "007"}
    assert asdict(found["copy"]) == asdict(first) | {"sync": False}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{source: a}", "Unknown field 'source'. Did you mean 'sources'?"),
        ("{columns: [id]}", "The field 'sources' is missing"),
        ("{sources: []}", "sources: Give at least one"),
        ("{sources: ['{{ var.value.lake }}/a']}", "sources: .* is a template"),
        ("{sources: [{a: b}]}", "sources: .* wrong type"),
        ("[a]", "Give its arguments"),
        ("{sources: a, sync: maybe}", "sync: 'maybe' has the wrong type"),
        ("{sources: a, read_options: {nullValue: NULL}}", "read_options: nullValue has no value"),
        ("{sources: a, columns: [id, {column: url}]}", r"columns\[1\]: .* needs a `kind`"),
        (
            "{sources: a, columns: [{kind: blom, column: url}]}",
            r"columns\[0\]: Unknown kind 'blom'. Did you mean 'bloom'",
        ),
        ("{sources: a, columns: [{kind: range, column: a, fpr: 0.1}]}", r"columns\[0\]: Unknown field 'fpr'"),
        ("{sources: a, columns: [{kind: bloom, column: a, fpr: low}]}", r"columns\[0\]: fpr: 'low'"),
        ("{sources: a, columns: [{kind: bloom, column: a, fpr: 2}]}", r"columns\[0\]: fpr of 'a' must be between"),
        ("{sources: a, columns: [{kind: temporal, column: a}]}", r"columns\[0\]: The field 'timestamp_column' is"),
        ("{sources: a, columns: [[a, b]]}", r"columns\[0\]: .* is not a column index"),
        ("{sources: a, columns: [id, {kind: range, column: ID}]}", "columns: 'id' is there twice"),
    ],
)
def test_a_mistake_names_the_index_and_the_field(read, arguments, message):
    with pytest.raises(InvalidArgumentError, match=f"indexes.yaml: Index 'orders': {message}"):
        read(f"indexes:\n  fine: {{sources: a}}\n  orders: {arguments}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must start with `indexes:`"),
        ("indexes:", "must map each index's name"),
        ("indexes: {a: {sources: a}}\ndefaults: {}", "Unknown field 'defaults'"),
        ("indexes:\n  a: {sources: a}\n  a: {sources: b}", "Line 3: 'a' is there twice"),
        ("indexes:\n  a:\n    exclude: [**/x]", "Line 3: "),
        ("indexes: {a/b: {sources: a}}", "'a/b' can't name an index"),
        ("indexes: !!python/name:os.getcwd", "Line 1: could not determine a constructor"),
    ],
)
def test_a_file_of_the_wrong_shape(read, text, message):
    with pytest.raises(InvalidArgumentError, match=message):
        read(text)


def test_relative_sources_start_at_the_root_but_a_tables_name_stays():
    given = {
        "a": {"sources": ["x", "./y", "/z", "s3://b/k"]},
        "b": {"sources": "db.t", "read_options": {"catalog": "c"}},
    }
    files, table = read_definitions({"indexes": given}).values()
    assert files.under("s3://lake/").sources == ["s3://lake/x", "s3://lake/y", "/z", "s3://b/k"]
    assert table.under("s3://lake").sources == ["db.t"]


def test_create_takes_columns_in_the_files_form(indexes, lake):
    numbered(lake)
    indexes.create("t", sources=lake, columns=[{"kind": "bloom", "column": "name"}, "id"])
    assert indexes.describe("t").columns == {"bloom": ["name"], "regular": ["id"]}


def test_a_dry_run_writes_nothing_and_predicts_what_the_update_reads(indexes, lake, tmp_path):
    def stored():
        return {path: path.read_bytes() for path in (tmp_path / "indexes").rglob("*") if path.is_file()}

    numbered(lake / "a", files=3)
    write(lake / "b/0.parquet", id=[100], name=["b"])
    steps = [
        ({"sources": "a", "columns": ["id"]}, ("create", 3, 0, 0, [])),
        ({"sources": "a", "columns": ["id"]}, ("unchanged", 0, 0, 0, [])),
        ({"sources": "a", "columns": [Regular("id", include="*")]}, ("change", 0, 0, 3, ["id (included)"])),
        ({"sources": ["a", "b"], "columns": ["id", "name"]}, ("change", 1, 0, 3, ["name"])),
        ({"sources": ["a", "b"], "columns": [Range("id")], "exclude": "f0*"}, ("change", 0, 1, 3, ["id"])),
        ({"sources": "a", "columns": [Range("id")], "schema": "id BIGINT"}, ("change", 1, 1, 2, [])),
        ({"sources": "a", "columns": [Range("id")]}, ("change", 0, 0, 3, [])),
    ]
    for definition, expected in steps:
        before = stored()
        [planned] = indexes.apply({"t": definition}, source_root=lake, dry_run=True)
        assert stored() == before
        counts = planned.files_added, planned.files_removed, planned.files_reindexed
        assert (planned.action, *counts, planned.columns_reindexed) == expected
        assert indexes.apply({"t": definition}, source_root=lake) == [planned]
        pending = indexes.get("t").pending()
        assert (len(pending.added), pending.backfill) == (planned.files_added, planned.files_reindexed)
        assert pending.bytes == planned.bytes_to_index
        indexes.get("t").update()
    assert planned.changes == ["infer schema"]
    assert ids(indexes.get("t").lookup({"id": [3, 100]}), "name") == ids(indexes.get("t").lookup({"id": 3}), "name")


def test_options_that_leave_the_file_leave_the_index_unless_sync_is_off(indexes, lake):
    lake.mkdir(exist_ok=True)
    (lake / "a.csv").write_text("id,n\n1,2\n")
    csv = {"sources": lake, "format": "csv"}
    indexes.apply({"t": csv | {"read_options": {"nullValue": "-"}, "columns": ["id"], "schema": "id INT, n INT"}})
    assert indexes.apply({"t": csv | {"sync": False}})[0].action == "unchanged"
    with pytest.raises(SchemaMismatchError):
        indexes.apply({"t": csv | {"schema": "id BIGINT, n INT", "allow_schema_mismatch": False}})
    assert indexes.apply({"t": csv})[0].changes == [
        "drop read option nullValue=-",
        "drop column id (regular)",
        "infer schema",
    ]
