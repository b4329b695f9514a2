"""Change logs, erasure and advice, where the source is a table."""

from pathlib import Path

from airflow_provider_ariadne.core import Temporal
from tests.support.lakes import ids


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


def test_advice_finds_the_format_and_the_partitions(table, indexes):
    table.append({"id": range(8), "region": [*"abcdabcd"]}, partition_by=["region"])
    advice = indexes.advise(table.path, read_options=table.read_options)
    assert [(each.name, each.kind, each.distinct_keys) for each in sorted(advice.columns, key=lambda it: it.name)] == [
        ("id", "regular", 8),
        ("region", "partition", 4),
    ]
    assert f"--format {table.format} " in advice.command and advice.command.endswith("--index id")
