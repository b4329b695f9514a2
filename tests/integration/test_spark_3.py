"""Spark 3.5, in an environment with no Airflow. ARIADNE_TEST_SPARK_3=tests/core/sql runs other tests there."""

import os
import re
import shlex
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from tests.integration.servers.process import BIN, REPOSITORY, TOOLS
from tests.integration.servers.spark import spark_environment
from tests.integration.test_package import run
from tests.support.lakes import numbered
from tests.support_airflow import execute

VERSION = "3.5.10"
PAGE = (REPOSITORY / "docs/own-spark.md").read_text()
QUERY_TESTS = """
    tests/core/engines/spark/test_compat.py tests/core/formats/test_typed.py tests/core/query/test_join.py
    tests/core/sql/test_statements.py tests/core/test_activation.py
"""


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """The `bin` of an environment that had its own PySpark and pandas 1.5, after the manual's commands."""
    folder = tmp_path_factory.mktemp("spark3")
    pins = folder / "constraints.txt"
    pins.write_text(re.sub(r"(?m)^(numpy|pandas|pyspark)==.*", "", (REPOSITORY / "constraints.txt").read_text()))
    run(BIN / "uv", "venv", "--python", sys.executable, folder / "venv")
    runtime = f"pyspark=={VERSION} numpy==1.26.4 pandas==1.5.3 duckdb fastavro pytest pytest-timeout"
    for packages in (runtime, *re.findall(r"(?m)^pip install (.*)", PAGE)):
        install = [BIN / "uv", "pip", "install", "--python", folder / "venv/bin/python", "--constraint", pins]
        run(*install, *shlex.split(packages), cwd=REPOSITORY)
    return folder / "venv/bin"


@pytest.fixture
def env(scripts, tmp_path):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "PY"))}
    own = {"PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}", "PYSPARK_PYTHON": str(scripts / "python")}
    return inherited | spark_environment(tmp_path, class_path="") | own


def test_the_librarys_query_tests_pass(scripts, env):
    tests = os.environ.get("ARIADNE_TEST_SPARK_3", QUERY_TESTS).split()
    jars = {"ARIADNE_TEST_JARS": str(TOOLS / f"jars/avro/spark-avro_2.12-{VERSION}.jar")}
    run(scripts / "python", "-m", "pytest", "-q", *tests, cwd=REPOSITORY, env=env | jars)


def test_the_manuals_example_and_the_command_work_with_no_airflow(scripts, env, tmp_path, lake):
    files = numbered(lake)
    (tmp_path / "job.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])
    assert "[Row(id=7, name='n7')]" in run(scripts / "spark-submit", "job.py", cwd=tmp_path, env=env)
    located = run(scripts / "ariadne", "locate", "orders", "id=42", "--storage-path", "indexes", cwd=tmp_path, env=env)
    assert located.split() == [files[4]]
    assert subprocess.run([scripts / "python", "-c", "import airflow"], env=env, capture_output=True).returncode


def test_an_operator_submits_to_it(scripts, tmp_path, orders, connect, monkeypatch):
    from airflow_provider_ariadne.operators.query import AriadneSqlOperator

    for name, value in spark_environment(tmp_path, class_path="").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(next(scripts.parent.glob("lib/*/site-packages/pyspark/bin"))), prepend=os.pathsep)
    connect("old", "spark", host="local[2]")
    connect("ariadne_default", "ariadne", extra={"storage_path": str(tmp_path / "indexes"), "spark_conn_id": "old"})
    sql = "SELECT o.id, split(version(), ' ')[0] AS spark FROM ariadne.orders o JOIN range(3, 4) r ON customer = r.id"
    execute(AriadneSqlOperator, sql=sql, output_path=str(tmp_path / "found"))
    assert pq.read_table(tmp_path / "found").sort_by("id").to_pydict() == {
        "id": [*range(15, 20)],
        "spark": [VERSION] * 5,
    }
