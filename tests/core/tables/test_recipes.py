"""Change logs, erasure and advice, where the source is a table."""

import json
from pathlib import Path

from deltalake import DeltaTable

from airflow_provider_ariadne.cli.main import main
from airflow_provider_ariadne.core import Temporal
from tests.support.lakes import ids, write


def test_a_deleted_row_supersedes_nothing_under_a_composite_key(delta, indexes):
    for at in range(2):
        delta.append({"tenant": [1, 2], "id": [7, 7], "at": [at, at]})
    index = indexes.create("t", sources=[delta.path], columns=[Temporal(("tenant", "id"), "at")])
    index.update()
    delta.set_deleted(1, [0])
    assert ids(index.lookup({"tenant": 1, "id": 7}), "at") == [0]
    assert ids(index.lookup({"tenant": [1, 2]}), "at") == [0, 1]


def test_a_key_that_the_table_has_rewritten_away_is_purged(table, indexes):
    table.append({"email": ["ann", "zoe@example.org"]})
    index = indexes.create("t", sources=[table.path], read_options=table.read_options, columns=["email"])
    index.update()

    def holds_key():
        return any(b"zoe@example.org".hex() in path.read_text() for path in Path(index.url).rglob("*.json"))

    assert holds_key()
    table.delete("email = 'zoe@example.org'")
    index.purge()
    assert not holds_key()
    assert ids(index.lookup({"email": ["ann", "zoe@example.org"]}), "email") == ["ann"]


def test_purge_names_dropped_files_until_storage_has_lost_them(table, indexes, caplog):
    table.append({"email": ["ann", "zoe"], "shop": ["a", "a"]}, ["shop"])
    index = indexes.create("t", sources=[table.path], read_options=table.read_options, columns=["email"])
    index.update()
    (old,) = index.files()
    assert index.purge().retained_file_count == 0 and "dropped file" not in caplog.text
    table.delete("email = 'zoe'")
    # The index itself no longer knows the file.
    index.update()
    orphan = write(table.path / "_change_data/shop=a/0.parquet", email=["zoe"])
    for _ in range(2):
        assert index.purge().dropped_files == sorted([old, orphan])
    assert "2 dropped file(s)" in caplog.text
    for file in (old, orphan):
        Path(file).unlink()
    assert index.purge().retained_file_count == 0


def test_purge_names_a_dropped_file_outside_the_tables_folder(table, indexes, lake):
    table.append({"email": ["ann"]})
    outside = write(lake / "elsewhere/part-0", email=["zoe"])
    if table.format == "delta":
        added = table.actions("add")[0] | {"path": Path(outside).as_uri(), "size": Path(outside).stat().st_size}
        table.commit({"add": added})
        table.commit({"remove": added})
    else:
        table.table.add_files([outside])
        table.delete("email = 'zoe'")
    index = indexes.create("t", sources=[table.path], read_options=table.read_options, columns=["email"])
    assert index.purge().dropped_files == [outside]


def test_the_purge_command_names_hidden_rows_until_the_table_has_erased_them(delta, indexes, monkeypatch, capfd):
    delta.append({"email": ["ann", "zoe"]})
    index = indexes.create("t", sources=[delta.path], columns=["email"])
    index.update()
    (old,) = index.files()
    delta.set_deleted(0, [1])
    monkeypatch.setenv("ARIADNE_STORAGE_PATH", indexes.storage_path)

    def purge(*options):
        assert main(["purge", "t", *options]) == 0
        return capfd.readouterr().out

    assert json.loads(purge("--json"))["files_with_deleted_rows"] == [old]
    delta.delete("email = 'ann'")
    assert f"Dropped, but still stored: {old}" in purge()
    DeltaTable(delta.path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert json.loads(purge("--json"))["retained_file_count"] == 0


def test_advice_finds_the_format_and_the_partitions(table, indexes):
    table.append({"id": range(8), "region": [*"abcdabcd"]}, partition_by=["region"])
    advice = indexes.advise(table.path, read_options=table.read_options)
    assert [(each.name, each.kind, each.distinct_keys) for each in sorted(advice.columns, key=lambda it: it.name)] == [
        ("id", "regular", 8),
        ("region", "partition", 4),
    ]
    assert f"--format {table.format} " in advice.command and advice.command.endswith("--index id")
