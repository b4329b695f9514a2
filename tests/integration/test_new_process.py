"""Each kind and format, started as users start it: in a new process that is given no Spark session.

Avro needs a jar, and is in `test_avro.py`.
"""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import orc

from tests.support.lakes import write
from tests.support.tables import Delta, Iceberg

# In Tokyo these evenings are already the next day.
ROWS = [
    {"id": n, "name": f"n{n}", "n": n, "tags": [f"t{n}"], "t": datetime(2024, 3, 10 + n, 20, tzinfo=UTC)}
    for n in (1, 2)
]
DEFINITIONS = """
import json, sys
from airflow_provider_ariadne.core import *

sources = json.loads(sys.argv[1])
def arguments(format):
    columns = [Computed("day", "to_date(t)"), "id"]
    if format == "parquet":
        columns = [columns[0], Temporal("id", "t"), Bloom("name"), Range("n"), Exploded("tags", None, "tag")]
    options = {"csv": {"header": "true"}, "iceberg": {"guess_version": "true"}}.get(format)
    return {"format": format, "sources": [sources[format]], "columns": columns, "read_options": options}
probes = [(format, {"day": "2024-03-11"}) for format in sources]
probes += [("parquet", keys) for keys in ({"id": 1}, {"name": "n1"}, {"n": 1}, {"tag": "t1"})]
"""
LIBRARY = """
catalog = IndexCatalog(sys.argv[2])
for format in sources:
    catalog.create(format, **arguments(format)).update()
for name, keys in probes:
    index = catalog.get(name)
    assert index.lookup(keys)["id"].to_pylist() == [1], (name, keys)
    plan = index.all_versions().explain(keys) if name == "parquet" else index.explain(keys)
    assert len(plan.files) == 1, plan
conf = catalog.spark.conf
assert (conf.get("spark.sql.session.timeZone")[-3:], conf.get("spark.sql.ansi.enabled")) == ("UTC", "true")
"""
OPERATORS = """
import os
sys.path.append(sys.argv[3])
from tests.support_airflow import run_dag
from airflow.sdk import DAG, chain
from airflow_provider_ariadne.operators.index import AriadneCreateIndexOperator, AriadneUpdateIndexOperator
from airflow_provider_ariadne.operators.query import AriadneLookupOperator

connection = {"conn_type": "ariadne", "extra": {"storage_path": sys.argv[2]}}
os.environ["AIRFLOW_CONN_ARIADNE_DEFAULT"] = json.dumps(connection)
with DAG("every_format") as dag:
    for name, keys in probes[:len(sources)]:
        chain(
            AriadneCreateIndexOperator(task_id=f"create_{name}", index_name=name, **arguments(name)),
            AriadneUpdateIndexOperator(task_id=f"update_{name}", index_name=name),
            AriadneLookupOperator(task_id=name, index_name=name, keys=keys),
        )
run = run_dag(dag)
assert run.state == "success", run.states
for name, keys in probes[:len(sources)]:
    assert [row["id"] for row in run.results[name]["records"]] == [1], run.results[name]
    assert len(IndexCatalog(sys.argv[2]).get(name).all_versions().explain(keys).files) == 1
"""


@pytest.fixture
def sources(lake):
    """By format, a source with one file for each row."""
    for format_ in ("parquet", "orc", "csv", "json", "delta", "iceberg"):
        (lake / format_).mkdir()
    tables = {"delta": Delta(lake / "delta"), "iceberg": Iceberg(lake / "iceberg")}
    for row in ROWS:
        table, name = pa.Table.from_pylist([row]), f"{row['id']}"
        write(lake / "parquet" / f"{name}.parquet", table)
        orc.write_table(table, lake / "orc" / f"{name}.orc")
        (lake / "csv" / f"{name}.csv").write_text(f"id,t\n{name},{row['t'].isoformat()}\n")
        (lake / "json" / f"{name}.json").write_text(json.dumps({"id": row["id"], "t": row["t"].isoformat()}))
        for each in tables.values():
            each.append(table)
    folders = {format_: lake / format_ for format_ in ("parquet", "orc", "csv", "json")}
    return {format_: str(path) for format_, path in (folders | {k: v.path for k, v in tables.items()}).items()}


@pytest.fixture
def run(tmp_path):
    """Runs a command in UTC, with its indexes and Airflow's home in the test's folder, and returns its output."""
    indexes = str(tmp_path / "indexes")
    environment = os.environ | {
        "TZ": "UTC",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "ARIADNE_STORAGE_PATH": indexes,
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
    }

    def run_(*command):
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    return run_


def test_the_library(run, sources, tmp_path):
    run(sys.executable, "-c", DEFINITIONS + LIBRARY, json.dumps(sources), tmp_path / "indexes")


def test_the_operators(run, sources, tmp_path):
    (script := tmp_path / "every_format.py").write_text(DEFINITIONS + OPERATORS)
    run(sys.executable, script, json.dumps(sources), tmp_path / "indexes", Path(__file__).parents[2])


def test_the_command(run, sources):
    ariadne = Path(sys.executable).with_name("ariadne")
    kinds = ["--computed", "day=to_date(t)", "--temporal", "id=t", "--bloom", "name", "--range", "n"]
    run(ariadne, "create", "t", "--source", sources["parquet"], *kinds, "--exploded", "tag=tags")
    run(ariadne, "update", "t")
    rows = json.loads(run(ariadne, "lookup", "t", "day=2024-03-11", "--json"))
    assert [(row["id"], row["day"]) for row in rows] == [(1, "2024-03-11")]
    for keys in ("day=2024-03-11", "id=1", "name=n1", "n=1", "tag=t1"):
        plan = json.loads(run(ariadne, "explain", "t", keys, "--all-versions", "--json"))
        assert plan["files"] == [f"{sources['parquet']}/1.parquet"], plan
