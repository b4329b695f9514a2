"""The package as users get it: installed into a new environment, and run outside the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from email import message_from_bytes

import pyarrow.parquet as pq
import pytest

from tests.integration.servers.process import BIN, REPOSITORY
from tests.support.lakes import ids, numbered

PACKAGE = "airflow_provider_ariadne"
DAG = """
from airflow.sdk import DAG
from airflow_provider_ariadne.operators.index import AriadneUpdateIndexOperator
from airflow_provider_ariadne.operators.query import AriadneJoinOperator

with DAG("recall", default_args={"index_name": "orders"}) as dag:
    update = AriadneUpdateIndexOperator(task_id="update")
    update >> AriadneJoinOperator(task_id="join", keys_path="keys.csv", on="id", output_path="found")

if __name__ == "__main__":
    from airflow import plugins_manager
    from airflow.utils.db import initdb

    assert "ariadne" in {plugin["name"] for plugin in plugins_manager.get_plugin_info()}
    initdb()
    assert dag.test().state == "success"
"""


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that a file missing from that shows too."""
    folder = tmp_path_factory.mktemp("dist")
    run(BIN / "uv", "build", "--python", sys.executable, "--out-dir", folder, REPOSITORY)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package_and_the_extras(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        metadata = message_from_bytes(archive.read(next(name for name in names if name.endswith("/METADATA"))))
    tracked = set(run("git", "ls-files", PACKAGE, cwd=REPOSITORY).splitlines())
    assert {f"{PACKAGE}/{name}" for name in ("py.typed", "ui/static/page.css", "ui/templates/base.html")} <= tracked
    assert tracked <= names
    assert all(name.startswith(PACKAGE) for name in names)
    assert {"amazon", "azure", "google", "openlineage"} <= set(metadata.get_all("Provides-Extra"))


def test_a_new_environment_indexes_and_joins(wheel, tmp_path, lake):
    scripts = tmp_path / "venv/bin"
    run(BIN / "uv", "venv", "--python", sys.executable, scripts.parent)
    pins = REPOSITORY / "constraints.txt"
    run(BIN / "uv", "pip", "install", "--python", scripts / "python", "--constraint", pins, wheel, cwd=tmp_path)

    env = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "PY", "SPARK_HOME"))}
    env |= {
        "PATH": f"{scripts}{os.pathsep}{env['PATH']}",
        "ARIADNE_STORAGE_PATH": "indexes",
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_CONN_ARIADNE_DEFAULT": json.dumps({"conn_type": "ariadne", "extra": {"storage_path": "indexes"}}),
    }

    def installed(program, *arguments):
        return run(scripts / program, *arguments, cwd=tmp_path, env=env)

    assert installed("python", "-c", f"import {PACKAGE} as ours; print(ours.__file__)").startswith(str(tmp_path))
    files = numbered(lake)
    (tmp_path / "keys.csv").write_text("id\n7\n42\n")
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/recall.py").write_text(DAG)
    installed("ariadne", "create", "orders", "--source", "lake", "--index", "id")
    installed("python", "dags/recall.py")
    assert ids(pq.read_table(tmp_path / "found")) == [7, 42]
    located = installed("ariadne", "locate", "orders", "--keys-path", "keys.csv", "--on", "id")
    assert located.splitlines() == [files[0], files[4]]
