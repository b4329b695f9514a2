"""Replays histories that the real connectors wrote, and expects those connectors' rows at every step."""

import os
import random
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core import Bloom, Range, Regular, Temporal
from airflow_provider_ariadne.core.schema.arrow import schema_of
from tests.integration.servers.process import TOOLS
from tests.support.lakes import assert_same

SEED = int(os.environ.get("ARIADNE_TEST_SEED", "1"))
HISTORIES = [
    *("delta", "delta_widened", "delta_converted", "delta_typed_partitions", "delta_local_times", "delta_padded"),
    *("delta_widened_partitions", "delta_multipart_checkpoint"),
    *("iceberg_v2", "iceberg_v3", "iceberg_migrated", "iceberg_other_case"),
]
# These commits add no data file, and leave every indexed column's values as they were.
NOTHING_TO_INDEX = ("delete", "delete-equal", "rename")


@pytest.fixture(scope="module")
def histories(tmp_path_factory):
    if written := os.environ.get("ARIADNE_TEST_HISTORIES"):
        return Path(written)
    folder, connectors = tmp_path_factory.mktemp("histories"), TOOLS / "connectors"
    env = {"PYTHONPATH": f"{connectors}/python", "SPARK_HOME": f"{connectors}/python/pyspark"}
    command = [sys.executable, Path(__file__).with_name("write_histories.py"), connectors / "jars", folder, str(SEED)]
    subprocess.run(command, env=os.environ | env, check=True, cwd=folder)
    return folder


def replay(step, table):
    """Makes the table's folder what it was at that step. Iceberg's paths are absolute, so it can't move."""
    for source in sorted((step / "table").rglob("*")):
        target = table / source.relative_to(step / "table")
        if source.is_file() and not (target.exists() and target.read_bytes() == source.read_bytes()):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)


def having(rows, column, values):
    return rows.filter(pc.is_in(rows[column], pa.array(values, rows[column].type)))


def latest(rows):
    newest = rows.group_by("key").aggregate([("at", "max")])
    return having(rows, "at", newest["at_max"].to_pylist())


def assert_rows(ours, expected):
    ours = ours if isinstance(ours, pa.Table) else ours.toArrow()
    assert_same(ours, expected)
    assert schema_of(ours.schema) == schema_of(expected.schema)


@pytest.mark.parametrize("name", HISTORIES)
def test_history(name, histories, catalog, spark, set_conf):
    if name == "delta_local_times":
        set_conf("spark.sql.session.timeZone", "America/New_York")
    table, chance = histories / "tables" / name, random.Random(SEED)
    shutil.rmtree(table)
    # Every file in which the connector has seen an id. An index keeps a deleted row's entry.
    ever_in = defaultdict(set)
    for step in sorted((histories / "steps" / name).iterdir()):
        replay(step, table)
        rows = pq.read_table(step / "rows.parquet")
        paths = [each.removeprefix("file:") for each in rows["connector_file"].to_pylist()]
        now_in = dict(zip(rows["id"].to_pylist(), map(unquote, paths) if "delta" in name else paths, strict=True))
        for id_, file in now_in.items():
            ever_in[id_].add(file)
        rows = rows.drop_columns("connector_file")
        if step.name.startswith("00"):
            others = (
                [Range("n"), Regular("price"), Bloom("other"), Regular("nest.a")] if "n" in rows.schema.names else []
            )
            others += ["day"] if "day" in rows.schema.names else []
            index = catalog.create("everything", sources=[table], columns=["id", "key", *others])
            current = catalog.create("newest", sources=[table], columns=[Temporal("key", "at"), "id"])
        ids = [*chance.sample(sorted(ever_in), 8), 9000]
        for is_updated in (False, True):
            print(step.name, "after" if is_updated else "before", "the update")
            check_lookups(index, current, rows, ids)
            check_spark(catalog, spark, rows, ids, is_whole=is_updated)
            pending = index.pending()
            read = set(index.locate_files({"id": ids[:2]}))
            assert {now_in[id_] for id_ in ids[:2] if id_ in now_in} <= read
            assert read <= {file for id_ in ids[:2] for file in ever_in[id_]} | set(pending.added)
            if is_updated or step.name[3:] in NOTHING_TO_INDEX:
                assert (pending.added, pending.changed, pending.backfill, pending.bytes) == ([], [], 0, 0)
            assert pending.is_empty == is_updated
            assert index.update().files_added == len(pending.added)
            current.update()
    dropped = set(index.purge().dropped_files)
    assert {file for files in ever_in.values() for file in files} - set(index.files()) <= dropped
    assert dropped.isdisjoint(index.files())
    assert index.verify().ok and current.verify().ok


def check_lookups(index, current, rows, ids):
    if "payload" in rows.schema.names:
        # A variant would send each lookup to Spark, which the joins cover.
        rows = rows.drop_columns("payload")
        index, current = (each.select(*rows.schema.names) for each in (index, current))
    assert_rows(index.lookup({"id": ids}), having(rows, "id", ids))
    for column in rows.schema:
        if not pa.types.is_nested(column.type):
            values = pc.unique(rows[column.name]).drop_null().to_pylist()
            values = [*values[:2], *values[-1:]]
            assert_rows(index.lookup({column.name: values}), having(rows, column.name, values))
    if "nest" in rows.schema.names and rows["nest"].type.get_field_index("a") >= 0:
        assert_rows(index.lookup({"nest.a": [1, 2]}), rows.filter(pc.field("nest", "a").isin([1, 2])))
    keys = [f"k{number}" for number in range(90)] + ["moved"]
    assert_rows(current.lookup({"key": keys}), latest(rows))
    for key in keys[:12]:
        assert_rows(current.lookup({"key": [key]}), having(latest(rows), "key", [key]))
    assert_rows(current.lookup({"id": ids}), having(latest(rows), "id", ids))


def check_spark(catalog, spark, rows, ids, is_whole):
    wanted = spark.createDataFrame(pa.table({"id": ids}))
    assert_rows(catalog.get("everything").join(wanted, "id"), having(rows, "id", ids))
    if is_whole:
        assert_rows(catalog.sql("SELECT * FROM ariadne.everything"), rows)
    else:
        keys = ["k1", "k2", "k3", "k4", "moved"]
        found = catalog.sql(f"SELECT * FROM ariadne.newest WHERE key IN {(*keys,)}")
        assert_rows(found, having(latest(rows), "key", keys))
